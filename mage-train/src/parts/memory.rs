//! What a prompt recalls.

use std::sync::Arc;

use mage_context::{EpisodeRecord, Layout, Memory, MemoryKind, Piece};
use serde_json::Value;

use super::Persistent;
use crate::data::Experience;
use crate::error::Result;

/// A memory that sees the present, and may outlive a task. One that needs neither is simpler as a
/// [`MemoryKind`].
///
/// It changes only between updates and only by training tasks, so no test leaks into it. The
/// controls take away a task's earlier episodes, and leave what it has stored.
pub trait MemoryStore: Persistent {
    /// What the next prompt shows.
    fn recall(&self, query: &Query<'_>) -> Vec<Piece>;

    /// Whether the agent writes a note after each episode but the last.
    fn takes_notes(&self) -> bool {
        false
    }

    /// Whether it keeps anything from task to task. The warm start then fills a copy with made-up
    /// play, to teach the agent to read it, and throws that away.
    fn outlives_tasks(&self) -> bool {
        false
    }

    /// Loads whatever [`recall`](Self::recall) needs. It is called before any play.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Hears of an update's groups, from every rank, once it has been learned from.
    fn commit(&mut self, _groups: &[Vec<Experience>]) {}
}

/// What a [`MemoryStore`] may go by: all that the agent has seen in this task.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Query<'a> {
    /// The task's earlier episodes, with their notes.
    pub earlier: &'a [EpisodeRecord],
    /// This one so far.
    pub episode: &'a EpisodeRecord,
    /// How prompts are worded.
    pub layout: &'a Layout,
    /// In an update, the meta-episode's [seed](Experience::seed), for a memory that explores.
    pub seed: Option<u64>,
}

/// `kind` as a store that keeps nothing from one task to the next.
pub fn within_task(kind: impl MemoryKind + 'static) -> Arc<dyn MemoryStore> {
    Arc::new(WithinTask(Arc::new(kind)))
}

#[derive(Clone)]
struct WithinTask(Arc<dyn MemoryKind>);

impl MemoryStore for WithinTask {
    fn recall(&self, query: &Query<'_>) -> Vec<Piece> {
        self.0.recall(query.earlier, query.layout)
    }

    fn takes_notes(&self) -> bool {
        self.0.takes_notes()
    }
}

impl Persistent for WithinTask {
    fn save(&self) -> Result<Value> {
        Ok(Value::Null)
    }

    fn load(&mut self, _: Value) -> Result<()> {
        Ok(())
    }
}

/// The memory of `meta.history_share`: each earlier episode's history on one line, where its note
/// would be. What the agent learns of reading these then carries over to notes.
pub(crate) struct HistoryLines;

impl MemoryKind for HistoryLines {
    fn recall(&self, earlier: &[EpisodeRecord], layout: &Layout) -> Vec<Piece> {
        let mut layout = layout.clone();
        layout.wording.episode = layout.wording.note.clone();
        let histories = Memory::History.recall(earlier, &layout);
        histories.iter().map(|history| Piece::line(history.text())).collect()
    }
}
