//! A chat as its template takes it: with tools written into its messages where the template shows
//! none, and with no text that would be read as a special token.

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use serde_json::Value;

use super::calls::CallForm;
use super::json::{literal, spaced};
use crate::policy::Chat;

const HOW: &str =
    r#"To call one of these tools, reply with only {"name": NAME, "arguments": {…}}."#;
/// A stand-in for a reserved token's text is its number between two of these.
const ESCAPE: &str = "\u{e001}";

impl Chat {
    /// Merges each user message that directly follows a tool result into that result. Some chat
    /// templates and servers refuse a user message in that place.
    pub fn without_user_after_result(mut self) -> Self {
        self.join_messages(|last, next| last == "tool" && next == "user");
        self
    }

    /// Joins each message to the one before, where their roles are `joined`.
    fn join_messages(&mut self, joined: fn(&Value, &Value) -> bool) {
        self.messages.dedup_by(|next, last| {
            let both = last["content"].as_str().zip(next["content"].as_str());
            let both = both.filter(|_| joined(&last["role"], &next["role"]));
            both.map(|(a, b)| format!("{a}\n{b}"))
                .map(|text| last["content"] = text.into())
                .is_some()
        });
    }

    pub(super) fn has_tools(&self) -> bool {
        let is_of_tool = |own: &Value| own["role"] == "tool" || own.get("tool_calls").is_some();
        !self.tools.is_empty() || self.messages.iter().any(is_of_tool)
    }

    fn arguments(&mut self) -> impl Iterator<Item = &mut Value> {
        let calls =
            self.messages.iter_mut().filter_map(|own| own.get_mut("tool_calls")?.as_array_mut());
        calls.flatten().filter_map(|call| call.pointer_mut("/function/arguments"))
    }

    /// Makes objects of any arguments that are text. True if there were any.
    pub(super) fn read_arguments(&mut self) -> bool {
        let read = |own: &mut Value| {
            *own = literal(own.as_str()?)?.0;
            Some(())
        };
        self.arguments().filter_map(read).count() > 0
    }

    /// Writes into the messages whatever a template of this `form` would not show.
    pub(super) fn adapted(mut self, form: &CallForm) -> Self {
        let shows = form.shows;
        for message in self.messages.iter_mut().filter(|_| !shows.calls) {
            let Some(fields) = message.as_object_mut() else { continue };
            let calls = fields.remove("tool_calls").unwrap_or_default();
            for call in calls.as_array().into_iter().flatten().map(|call| &call["function"]) {
                let said = message["content"].as_str().unwrap_or_default();
                let call =
                    form.format(call["name"].as_str().unwrap_or_default(), &call["arguments"]);
                message["content"] = format!("{said}\n{call}").trim_start().into();
            }
            if message["role"] == "tool" && !shows.tools {
                message["role"] = "user".into();
            }
        }
        self.arguments().filter(|_| shows.only_text).for_each(|own| *own = spaced(own).into());
        if shows.tools {
            return if shows.no_user_after_result {
                self.without_user_after_result()
            } else {
                self
            };
        }
        let tools = Vec::from_iter(self.tools.drain(..).map(|tool| spaced(&tool["function"])));
        let first = self.messages.iter_mut().find(|message| message["role"] == "user");
        if let Some(first) = first.filter(|_| !tools.is_empty()) {
            let said = first["content"].as_str().unwrap_or_default();
            first["content"] = format!("{HOW}\n{}\n\n{said}", tools.join("\n")).into();
        }
        // Many such templates want the roles to take turns.
        self.join_messages(|last, next| last == next);
        self
    }
}

/// Finds the texts of the reserved tokens.
pub(super) struct Marks {
    /// [`ESCAPE`] comes last.
    texts: Vec<String>,
    finder: AhoCorasick,
}

impl Marks {
    pub fn new(mut texts: Vec<String>) -> Result<Self, BuildError> {
        texts.retain(|text| !text.is_empty());
        texts.push(ESCAPE.into());
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&texts)?;
        Ok(Self { texts, finder })
    }

    /// Each reserved token's text within `text`, with its offset. None overlaps an earlier one.
    pub fn find_in<'t>(&self, text: &'t str) -> impl Iterator<Item = (usize, &'t str)> {
        let found = self.finder.find_iter(text).map(|found| (found.start(), &text[found.range()]));
        found.filter(|(_, mark)| *mark != ESCAPE)
    }

    /// `value` with a stand-in for the text of each reserved token.
    pub fn escape(&self, value: &Value) -> Value {
        let escape = |text: &str| {
            let mut escaped = String::with_capacity(text.len());
            self.finder.replace_all_with(text, &mut escaped, |found, _, out| {
                out.extend([ESCAPE, &found.pattern().as_usize().to_string(), ESCAPE]);
                true
            });
            escaped
        };
        match value {
            Value::String(text) => escape(text).into(),
            Value::Array(items) => items.iter().map(|item| self.escape(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| (escape(name), self.escape(value))).collect()
            }
            plain => plain.clone(),
        }
    }

    /// Undoes [`escape`](Self::escape), in a part of the rendered text.
    pub fn restore(&self, text: &str) -> String {
        let mark = |number: &str| Some(self.texts.get(number.parse::<usize>().ok()?)?.as_str());
        let piece = |(at, piece)| if at % 2 == 0 { piece } else { mark(piece).unwrap_or(ESCAPE) };
        text.split(ESCAPE).enumerate().map(piece).collect()
    }
}
