//! A prompt, and fitting it to a token budget.

use crate::render::Draft;
use crate::{Ask, EpisodeRecord, Error, Layout, Message, Piece};

/// The prompt of one turn, within its token budget.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// What the agent reads.
    pub text: String,
    /// The length of `text` in tokens, as the caller counted it.
    pub tokens: usize,
    /// Whether anything was left out to meet the budget.
    pub trimmed: bool,
    /// Whether trimming removed a note, or another line of the memory.
    pub lost_notes: bool,
    /// The prompt as chat messages, without the list of tools. Only [`Layout::chat`] fills it.
    pub messages: Vec<Message>,
}

impl Layout {
    /// Builds the prompt that asks for `ask` in `episode`, trimmed to the token budget. `memory` is
    /// what a [`MemoryKind`](crate::MemoryKind) recalls of earlier episodes, and each of `remarks`
    /// is a line between the episode and the request.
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

    /// Builds a [`prompt`](Self::prompt) with this episode's steps as chat messages. Until the
    /// budget trims it, each prompt extends the one before. `count` is given the text and the
    /// messages.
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
