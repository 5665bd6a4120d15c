//! Every fixed sentence of a prompt.

use serde::{Deserialize, Serialize};

/// The fixed sentences of a prompt. The defaults do not depend on the kind of memory, so that runs
/// can share a warm start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Wording {
    /// Follows the rules, and says how to read the rest.
    pub reading: String,
    /// Says how to answer in the [`Bare`](crate::Style::Bare) style.
    pub answer_bare: String,
    /// Says how to answer in the [`Tagged`](crate::Style::Tagged) style.
    pub answer_tagged: String,
    /// Heads an earlier episode's history. `{n}` is its number.
    pub episode: String,
    /// Starts an earlier episode's note. `{n}` is its number.
    pub note: String,
    /// Comes before a memory that is rewritten, and says how.
    pub rewriting: String,
    /// Separates the histories from this episode.
    pub now: String,
    /// Starts the line of an action that was played.
    pub action: String,
    /// Ends a finished episode, where its reward is shown. `{reward}` is the total.
    pub reward: String,
    /// Starts the list of legal actions.
    pub options: String,
    /// Asks for an action where none are listed. If it is empty, and there are no rules or other
    /// sentences to open with, a first prompt is the observation alone.
    pub ask_action: String,
    /// Asks for a note.
    pub ask_note: String,
}

impl Default for Wording {
    fn default() -> Self {
        Self {
            reading: "Below is your memory, if any, then this episode; > marks your actions."
                .into(),
            answer_bare: "Reply with only your action or, when asked, a short note to help you \
                next episode."
                .into(),
            answer_tagged: "Put your action in <action></action> or, when asked, a short note to \
                help you next episode in <remark></remark>."
                .into(),
            episode: "Episode {n}:".into(),
            note: "Note {n}:".into(),
            rewriting: "Each note replaces your last one, unless it starts with [keep].".into(),
            now: "Now:".into(),
            action: ">".into(),
            reward: "Reward: {reward}".into(),
            options: "Options:".into(),
            ask_action: "Your action?".into(),
            ask_note: "Write your note.".into(),
        }
    }
}
