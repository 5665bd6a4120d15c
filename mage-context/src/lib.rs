//! Memory, prompts under a token budget, and response parsing for language agents.
//!
//! An [`EpisodeRecord`] holds what happened in one episode. A [`Layout`] turns the earlier records
//! and the current one into a [`Prompt`], showing what its [`MemoryKind`] keeps. A [`Style`] reads
//! the action or the note out of the response. [`SpareWords`] let a small vocabulary stand for any
//! word. Nothing here knows a model or a tokenizer.
//!
//! ```
//! use mage_context::{EpisodeRecord, Layout, Style};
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
//! let prompt = layout.action_prompt(&[first], &EpisodeRecord::new(opening), words)?;
//! assert!(prompt.text.ends_with("Note 1: Left is empty.\nYou see two doors.\nOptions: left, right"));
//! # Ok::<(), mage_context::Error>(())
//! ```

mod error;
mod layout;
mod legal;
mod memory;
mod passages;
mod record;
mod render;
mod response;
mod spare;
mod text;
mod wording;

pub use error::Error;
pub use layout::{Ask, Layout, Message, Prompt};
pub use legal::match_action;
pub use memory::{Memory, MemoryKind, Piece};
pub use passages::brief_action;
pub use record::{EpisodeRecord, StepRecord};
pub use response::Style;
pub use spare::{KnownWords, SpareWords};
pub use wording::Wording;
