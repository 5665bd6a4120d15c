//! The kinds of memory.

use serde::{Deserialize, Serialize};

/// What earlier episodes leave in the prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Memory {
    /// The agent's notes.
    #[default]
    Reflection,
    /// Their moves and outcomes.
    History,
    /// Each one's moves and outcome, then its note.
    Both,
    /// Nothing.
    None,
}

impl Memory {
    /// Whether notes are shown, and so whether the agent takes reflection turns.
    pub fn has_notes(self) -> bool {
        matches!(self, Self::Reflection | Self::Both)
    }

    /// Whether moves and outcomes are shown.
    pub fn has_history(self) -> bool {
        matches!(self, Self::History | Self::Both)
    }
}
