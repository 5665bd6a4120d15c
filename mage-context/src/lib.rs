//! Memory, prompts under a token budget, and response parsing for language agents.
//!
//! An [`EpisodeRecord`] holds what happened in one episode. A [`MemoryKind`] picks what to show
//! of earlier episodes, such as the *note* that the agent wrote after each. A [`Layout`] turns that
//! and the current episode into a [`Prompt`]. A [`Style`] reads the action or the note out of the
//! response. [`SpareWords`] let a small vocabulary stand for any word. Nothing here knows a model or
//! a tokenizer.
//!
//! ```
//! use mage_context::{Ask, EpisodeRecord, Layout, Memory, MemoryKind, Style};
//! use mage_env::{Observation, Opening, Outcome, Step};
//!
//! let doors = Observation::new("You see two doors.").with_actions(["left", "right"]);
//! let opening = Opening::new("Find the prize.", doors);
//! let words = |text: &str| text.split_whitespace().count();
//! let mut layout = Layout::default();
//! layout.style = Style::Tagged;
//!
//! let mut first = EpisodeRecord::new(opening.clone());
//! let action = layout.style.read_action("I guess <action> Left </action>", first.observation());
//! assert_eq!(action.as_deref(), Some("left"));
//! first.push("left", Step::new(Observation::new("Nothing."), 0.0).finish(Outcome::Loss));
//! first.note = layout.style.read_note("<remark>Left is empty.</remark>");
//!
//! let memory = Memory::Reflection.recall(&[first], &layout);
//! let prompt = layout.prompt(&memory, &EpisodeRecord::new(opening), &[], Ask::Action, words)?;
//! assert!(prompt.text.ends_with("Note 1: Left is empty.\nYou see two doors.\nOptions: left, right"));
//! # Ok::<(), mage_context::Error>(())
//! ```

mod error;
mod layout;
mod legal;
mod memory;
mod passages;
mod prompt;
mod record;
mod render;
mod response;
mod rewrite;
mod spare;
mod text;
mod wording;

pub use error::Error;
pub use layout::Layout;
pub use legal::match_action;
pub use memory::{Memory, MemoryKind, Piece};
pub use passages::brief_action;
pub use prompt::Prompt;
pub use record::{EpisodeRecord, StepRecord};
pub use render::{Ask, Message};
pub use response::Style;
pub use rewrite::{KEEP, rewritten};
pub use spare::{KnownWords, SpareWords};
pub use text::{least_tokens, rough_tokens};
pub use wording::Wording;
