//! One memory of fixed size, which each note rewrites.

use crate::passages::first_sentence;
use crate::text::{last_tokens, one_line, rough_tokens};
use crate::{EpisodeRecord, Layout};

/// In a note that rewrites the memory, this stands for as much of the old memory as still fits.
pub const KEEP: &str = "[keep]";

/// The entries of the memory that the `earlier` episodes have left, oldest first.
pub fn rewritten(earlier: &[EpisodeRecord]) -> &[String] {
    earlier.iter().rev().find_map(|episode| episode.memory.as_deref()).unwrap_or_default()
}

impl Layout {
    /// The memory that `note` makes of the `old` one, as entries of at most
    /// [`memory_tokens`](Self::memory_tokens) in all. An entry is a sentence, or one of the `passages`
    /// that the note may quote.
    ///
    /// The note replaces the old memory, unless it has [`KEEP`]. Then its entries follow the old ones.
    /// An entry that is repeated moves to the end, and the oldest make way for the rest.
    ///
    /// ```
    /// let mut layout = mage_context::Layout::default();
    /// layout.memory_tokens = 9;
    /// let old = layout.rewrite(&[], "Ann bluffs. Bob folds. Eve calls.", &[]);
    /// assert_eq!(layout.rewrite(&old, "All fold.", &[]), ["All fold."]);
    /// assert_eq!(
    ///     layout.rewrite(&old, "[keep] Ann bluffs. Sam bets.", &[]),
    ///     ["Eve calls.", "Ann bluffs.", "Sam bets."]
    /// );
    /// ```
    pub fn rewrite(&self, old: &[String], note: &str, passages: &[String]) -> Vec<String> {
        let note = one_line(note).unwrap_or_default();
        let mut written = entries(&note, old.iter().chain(passages).map(|known| known.trim()));
        if written.contains(&KEEP) {
            written.retain(|&entry| entry != KEEP);
            written.splice(..0, old.iter().map(String::as_str));
        }
        let mut kept: Vec<String> = Vec::new();
        let mut room = self.memory_tokens;
        for entry in written.into_iter().rev() {
            if kept.iter().any(|later| later == entry) {
                continue;
            }
            let Some(left) = room.checked_sub(rough_tokens(entry)) else {
                // The end of a single long sentence is better than no memory.
                kept.extend(one_line(last_tokens(entry, room)).filter(|_| kept.is_empty()));
                break;
            };
            room = left;
            kept.push(entry.into());
        }
        kept.reverse();
        kept
    }
}

/// Cuts `note` into the longest of the `known` entries that stand in it, [`KEEP`], and other sentences.
fn entries<'a, 'k>(
    mut note: &'a str,
    known: impl Iterator<Item = &'k str> + Clone,
) -> Vec<&'a str> {
    let mut all = Vec::new();
    while !note.is_empty() {
        let opens = |entry: &&str| {
            let rest = note.strip_prefix(entry).filter(|_| !entry.is_empty());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        let quoted = known.clone().filter(opens).map(str::len).max();
        let length = quoted.or(note.starts_with(KEEP).then_some(KEEP.len()));
        let (entry, rest) = note.split_at(length.unwrap_or_else(|| first_sentence(note).0));
        all.push(entry.trim_end());
        note = rest.trim_start();
    }
    all
}
