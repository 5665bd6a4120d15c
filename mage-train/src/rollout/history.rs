//! The memory of `meta.history_share`.

use mage_context::{EpisodeRecord, Layout, Memory, MemoryKind, Piece};

/// Each earlier episode's history on one line, where its note would be. What the agent learns of
/// reading these then carries over to notes.
pub(super) struct HistoryLines;

impl MemoryKind for HistoryLines {
    fn recall(&self, earlier: &[EpisodeRecord], layout: &Layout) -> Vec<Piece> {
        let mut layout = layout.clone();
        layout.wording.episode = layout.wording.note.clone();
        let histories = Memory::History.recall(earlier, &layout);
        histories.iter().map(|history| Piece::line(history.text())).collect()
    }
}
