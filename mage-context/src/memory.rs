//! The kinds of memory.

use serde::{Deserialize, Serialize};

use crate::layout::write_episode;
use crate::text::{last_tokens, one_line, push_words, rough_tokens, words};
use crate::{EpisodeRecord, Layout, rewritten};

/// Decides what earlier episodes leave in a prompt. [`Memory`] has the built-in kinds.
pub trait MemoryKind: Send + Sync {
    /// What a prompt shows of the `earlier` episodes, in order. Over budget, a prompt loses its
    /// blocks, then the episode's own steps, and then its lines, each from the first.
    fn recall(&self, earlier: &[EpisodeRecord], layout: &Layout) -> Vec<Piece>;

    /// Whether the agent writes a note after each episode.
    fn takes_notes(&self) -> bool {
        false
    }
}

/// A part of the memory, which a prompt shows whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Without its last line end.
    pub(crate) text: String,
    pub(crate) is_block: bool,
}

impl Piece {
    /// A piece of one line, such as a note. Any line ends in `text` become spaces.
    pub fn line(text: &str) -> Self {
        Self { text: one_line(text).unwrap_or_default(), is_block: false }
    }

    /// A piece of several lines, such as an episode's history.
    pub fn block(text: &str) -> Self {
        Self { text: text.trim_end().into(), is_block: true }
    }

    /// The text that a prompt shows for this piece.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// The built-in kinds of memory: what a prompt shows of earlier episodes on the same task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Memory {
    /// The notes that the agent wrote after each earlier episode.
    #[default]
    Reflection,
    /// Each earlier episode's actions and observations.
    History,
    /// Each earlier episode's actions and observations, and then its note.
    Both,
    /// One text of fixed size, which each note [rewrites](Layout::rewrite).
    Rewrite,
    /// The end of the history, as far back as [`Layout::memory_tokens`] allows.
    Window,
    /// Nothing of earlier episodes.
    None,
}

impl Memory {
    /// Whether notes are shown, and so whether the agent takes reflection turns.
    pub fn has_notes(self) -> bool {
        matches!(self, Self::Reflection | Self::Both | Self::Rewrite)
    }

    /// Whether moves and outcomes are shown.
    pub fn has_history(self) -> bool {
        matches!(self, Self::History | Self::Both | Self::Window)
    }
}

impl MemoryKind for Memory {
    fn recall(&self, earlier: &[EpisodeRecord], layout: &Layout) -> Vec<Piece> {
        match self {
            Self::Rewrite => return recall_rewritten(earlier, layout),
            Self::Window => return recall_window(earlier, layout),
            _ => {}
        }
        let mut pieces = Vec::new();
        for (index, episode) in earlier.iter().enumerate() {
            let numbered = |heading: &str| heading.replace("{n}", &(index + 1).to_string());
            if self.has_history() {
                let mut text = numbered(&layout.wording.episode) + "\n";
                write_episode(&mut text, layout, episode, episode.steps.len());
                text.pop();
                pieces.push(Piece { text, is_block: true });
            }
            let note = episode.note.as_deref().unwrap_or_default();
            if self.has_notes() && words(note).next().is_some() {
                let mut text = numbered(&layout.wording.note);
                push_words(&mut text, note);
                pieces.push(Piece { text, is_block: false });
            }
        }
        pieces
    }

    fn takes_notes(&self) -> bool {
        self.has_notes()
    }
}

/// `heading` without its number. A memory of fixed size reads the same in every episode, so that an
/// agent can play longer matches than it was trained on.
fn unnumbered(heading: &str) -> String {
    heading.replace(" {n}", "").replace("{n}", "")
}

fn recall_rewritten(earlier: &[EpisodeRecord], layout: &Layout) -> Vec<Piece> {
    let entries = rewritten(earlier);
    let memory = (!entries.is_empty())
        .then(|| format!("{} {}", unnumbered(&layout.wording.note), entries.join(" ")));
    let lines = one_line(&layout.wording.rewriting).into_iter().chain(memory);
    lines.map(|line| Piece::line(&line)).collect()
}

fn recall_window(earlier: &[EpisodeRecord], layout: &Layout) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut room = layout.memory_tokens;
    for episode in earlier.iter().rev() {
        let mut text = one_line(&unnumbered(&layout.wording.episode))
            .map_or_else(String::new, |heading| heading + "\n");
        write_episode(&mut text, layout, episode, episode.steps.len());
        let Some(left) = room.checked_sub(rough_tokens(&text)) else {
            let end = last_tokens(&text, room).trim();
            pieces.extend((!end.is_empty()).then(|| Piece::block(end)));
            break;
        };
        room = left;
        pieces.push(Piece::block(&text));
    }
    pieces.reverse();
    pieces
}
