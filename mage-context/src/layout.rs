//! What a prompt shows, and fitting it to a budget.

use mage_env::ToolCall;
use serde::{Deserialize, Serialize};

use crate::render::Draft;
use crate::{EpisodeRecord, Error, Memory, MemoryKind, Piece, Style, Wording};

/// What prompts show, and how long they may be.
///
/// A prompt runs from its most shared part to its least: the instructions, how to answer, the
/// memory, this episode, and one line that asks for an action or a note.
///
/// A prompt over [`max_tokens`](Self::max_tokens) loses, oldest first and only as far as it must,
/// the earlier episodes' histories, then this episode's earlier steps, and last their notes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Layout {
    /// What earlier episodes leave in the prompt. Notes by default.
    pub memory: Memory,
    /// How the agent is told to answer. Bare by default.
    pub style: Style,
    /// The most tokens that a prompt may have, as the caller counts them. 4,096 by default.
    pub max_tokens: usize,
    /// How many earlier steps of this episode an action prompt shows. By default all, as a
    /// reflection prompt and history always do.
    pub recent_steps: Option<usize>,
    /// Whether an earlier step shows its observation as well as its action; the latest observation
    /// always shows. On by default. Turn it off where an observation holds the whole state.
    pub earlier_observations: bool,
    /// Whether the last line of an action prompt lists the legal actions. On by default.
    pub list_actions: bool,
    /// Whether a finished episode ends with its total reward. Off by default. Turn it on where the
    /// last observation does not tell how it went.
    pub show_reward: bool,
    /// The fixed sentences.
    pub wording: Wording,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            memory: Memory::default(),
            style: Style::default(),
            max_tokens: 4096,
            recent_steps: None,
            earlier_observations: true,
            list_actions: true,
            show_reward: false,
            wording: Wording::default(),
        }
    }
}

/// What a prompt's last line asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ask<'a> {
    /// The next action.
    Action,
    /// A note on the episode, which has just ended.
    Note,
    /// Whatever these words ask for.
    Text(&'a str),
}

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// What the agent is shown and asked.
    User(String),
    /// An action of its own, in the layout's style.
    Action(String),
    /// A call of its own, and what came of it.
    Call(ToolCall, String),
}

/// The text of one turn, within its budget.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// What the agent reads.
    pub text: String,
    /// The counter's result for `text`.
    pub tokens: usize,
    /// Whether anything was left out to meet the budget.
    pub trimmed: bool,
    /// Whether that was a note, or another line of the memory.
    pub lost_notes: bool,
    /// From [`Layout::chat`], the same as turns of a chat. It has no list of tools.
    pub messages: Vec<Message>,
}

impl Layout {
    /// The prompt for the next action of `episode`, with the layout's own memory of those `earlier`.
    pub fn action_prompt(
        &self,
        earlier: &[EpisodeRecord],
        episode: &EpisodeRecord,
        count: impl FnMut(&str) -> usize,
    ) -> Result<Prompt, Error> {
        self.prompt(&self.memory.recall(earlier, self), episode, &[], Ask::Action, count)
    }

    /// Any prompt. `memory` is what a [`MemoryKind`] recalls, and each of `remarks` is a line
    /// between the episode and the request.
    ///
    /// `count` gives a text's length in tokens. It is called once if the whole prompt fits, and its
    /// last call is always on the prompt returned, so it may keep the tokens that it made.
    pub fn prompt(
        &self,
        memory: &[Piece],
        episode: &EpisodeRecord,
        remarks: &[String],
        ask: Ask<'_>,
        mut count: impl FnMut(&str) -> usize,
    ) -> Result<Prompt, Error> {
        let draft = Draft { layout: self, memory, episode, ask, remarks, is_chat: false };
        self.fit(&draft, |text, _| count(text))
    }

    /// The same with each of this episode's steps as turns of a chat. Within its budget, a prompt
    /// then goes on from the one before. `count` is given the text too.
    pub fn chat(
        &self,
        memory: &[Piece],
        episode: &EpisodeRecord,
        remarks: &[String],
        ask: Ask<'_>,
        count: impl FnMut(&str, &[Message]) -> usize,
    ) -> Result<Prompt, Error> {
        self.fit(&Draft { layout: self, memory, episode, ask, remarks, is_chat: true }, count)
    }

    fn fit(
        &self,
        draft: &Draft<'_>,
        mut count: impl FnMut(&str, &[Message]) -> usize,
    ) -> Result<Prompt, Error> {
        let mut text = String::with_capacity(draft.episode.opening.instructions.len() + 512);
        let mut messages = Vec::new();
        let mut measure = |cuts| {
            draft.write(&mut text, cuts);
            messages = draft.messages(cuts);
            count(&text, &messages)
        };
        let tokens = measure(0);
        if tokens <= self.max_tokens {
            return Ok(Prompt { text, tokens, trimmed: false, lost_notes: false, messages });
        }

        let mut too_few = 0;
        let mut enough = draft.possible_cuts();
        while too_few + 1 < enough {
            let cuts = too_few.midpoint(enough);
            if measure(cuts) <= self.max_tokens {
                enough = cuts;
            } else {
                too_few = cuts;
            }
        }
        let tokens = measure(enough);
        if tokens > self.max_tokens {
            return Err(Error::OverBudget { needed: tokens, budget: self.max_tokens });
        }
        let lost_notes = enough > draft.cuts_before_lines();
        Ok(Prompt { text, tokens, trimmed: true, lost_notes, messages })
    }
}
