//! Reading an action or a note out of a response, and writing one as a response.

use std::ops::Range;

use mage_env::{Observation, ToolCall};
use serde::{Deserialize, Serialize};

use crate::match_action;
use crate::text::{one_line, words};

struct Tag {
    open: &'static str,
    close: &'static str,
}

const ACTION: Tag = Tag { open: "<action>", close: "</action>" };
const REMARK: Tag = Tag { open: "<remark>", close: "</remark>" };
const THINK: Tag = Tag { open: "<think>", close: "</think>" };

/// How a response holds its action or note.
///
/// In both styles thinking is ignored. It runs from `<think>` to `</think>`, to the end if it is
/// never closed, and from the start if it was never opened, as when a chat template opens it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Style {
    /// The response is the action or the note, as under constrained decoding.
    #[default]
    Bare,
    /// The last `<action>…</action>` or `<remark>…</remark>` counts, as under free decoding.
    Tagged,
}

impl Style {
    /// The action that `response` gives in answer to `observation`, or `None` if it gives none.
    ///
    /// One that [matches](match_action) a legal action comes back exactly as that is listed. Any
    /// other comes back as written, less its outer white space, for the environment to judge.
    pub fn read_action(self, response: &str, observation: &Observation) -> Option<String> {
        let text = self.find(response, &ACTION)?;
        let legal = observation.actions.as_deref().unwrap_or_default();
        match_action(text, legal).or_else(|| words(text).next().map(|_| text.into()))
    }

    /// The first call to a tool in `response` that is not in its thinking, in either style.
    pub fn read_call(self, response: &str) -> Option<ToolCall> {
        let parts = spoken(&response.to_ascii_lowercase());
        parts.into_iter().find_map(|part| ToolCall::find(&response[part]))
    }

    /// The note in `response`, on one line, or `None` if it is missing or empty.
    pub fn read_note(self, response: &str) -> Option<String> {
        one_line(self.find(response, &REMARK)?)
    }

    /// The shortest response that gives `action`.
    pub fn format_action(self, action: &str) -> String {
        self.format(action, &ACTION)
    }

    /// The shortest response that gives `note`.
    pub fn format_note(self, note: &str) -> String {
        self.format(note, &REMARK)
    }

    fn format(self, text: &str, tag: &Tag) -> String {
        match self {
            Self::Bare => text.into(),
            Self::Tagged => [tag.open, text, tag.close].concat(),
        }
    }

    fn find<'a>(self, response: &'a str, tag: &Tag) -> Option<&'a str> {
        if !response.contains('<') {
            return (self == Self::Bare).then_some(response.trim());
        }
        // Lowering ASCII keeps every offset, so a range found in the copy holds in the original.
        let lower = response.to_ascii_lowercase();
        spoken(&lower).into_iter().rev().find_map(|part| {
            let text = &response[part.clone()];
            let lower = &lower[part];
            match self {
                Self::Bare => Some(text.trim()).filter(|text| !text.is_empty()),
                Self::Tagged => last_element(lower, tag).map(|inner| text[inner].trim()),
            }
        })
    }
}

/// The parts of `response` that are not thinking, in order.
fn spoken(response: &str) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let mut start = Some(0);
    for (at, _) in response.match_indices('<') {
        if response[at..].starts_with(THINK.open) {
            parts.extend(start.take().map(|start| start..at));
        } else if response[at..].starts_with(THINK.close) {
            if start.is_some() {
                parts.clear();
            }
            start = Some(at + THINK.close.len());
        }
    }
    parts.extend(start.map(|start| start..response.len()));
    parts
}

/// The inside of the last `tag` that is both opened and closed.
fn last_element(text: &str, tag: &Tag) -> Option<Range<usize>> {
    let start = text[..text.rfind(tag.close)?].rfind(tag.open)? + tag.open.len();
    Some(start..start + text[start..].find(tag.close)?)
}
