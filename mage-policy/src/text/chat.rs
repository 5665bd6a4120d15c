//! A chat as its template takes it: with tools written into its messages where the template shows
//! none, and with no text that spells a special token.

use serde_json::Value;

use super::calls::CallForm;
use super::json::{literal, spaced};
use crate::policy::Chat;

const HOW: &str =
    r#"To call one of these tools, reply with only {"name": NAME, "arguments": {…}}."#;

impl Chat {
    /// The same with each user's message that comes straight after a tool's result joined to that
    /// result. Some templates and servers take no other order.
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

    /// The same with whatever a template of this `form` would not show written into its messages.
    pub(super) fn adapted(mut self, form: &CallForm) -> Self {
        let shows = form.shows;
        for message in self.messages.iter_mut().filter(|_| !shows.calls) {
            let Some(fields) = message.as_object_mut() else { continue };
            let calls = fields.remove("tool_calls").unwrap_or_default();
            for call in calls.as_array().into_iter().flatten().map(|call| &call["function"]) {
                let said = message["content"].as_str().unwrap_or_default();
                let call =
                    form.spell(call["name"].as_str().unwrap_or_default(), &call["arguments"]);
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

/// The spellings of the reserved tokens, the longest first, and which bytes they start with.
pub(super) struct Marks(Vec<String>, [bool; 256]);

impl Marks {
    pub fn new(mut all: Vec<String>) -> Self {
        all.retain(|mark| !mark.is_empty());
        all.sort_by_key(|mark| std::cmp::Reverse(mark.len()));
        let starts = std::array::from_fn(|byte| {
            all.iter().any(|own| usize::from(own.as_bytes()[0]) == byte)
        });
        Self(all, starts)
    }

    /// Each that `text` spells, with its place. None overlaps an earlier one.
    pub fn find_in(&self, text: &str) -> impl Iterator<Item = (usize, &str)> {
        let mut end = 0;
        let starts = text.bytes().enumerate().filter(|&(_, byte)| self.1[usize::from(byte)]);
        starts.filter_map(move |(at, _)| {
            let mark =
                self.0.iter().find(|own| at >= end && text[at..].starts_with(own.as_str()))?;
            end = at + mark.len();
            Some((at, mark.as_str()))
        })
    }
}

/// Starts a stand-in for a special token's spelling, which then has its number and another of these.
const ESCAPE: char = '\u{e001}';

/// `value` with no text that spells one of `marks`.
pub(super) fn escaped(value: &Value, marks: &Marks) -> Value {
    let escape = |text: &str| {
        if !text.contains(ESCAPE) && marks.find_in(text).next().is_none() {
            return text.to_owned();
        }
        let text = text.replace(ESCAPE, &format!("{ESCAPE}{ESCAPE}"));
        let hide = |text: String, (number, mark): (usize, &String)| match text.contains(mark) {
            true => text.replace(mark, &format!("{ESCAPE}{number}{ESCAPE}")),
            false => text,
        };
        marks.0.iter().enumerate().fold(text, hide)
    };
    match value {
        Value::String(text) => escape(text).into(),
        Value::Array(items) => items.iter().map(|item| escaped(item, marks)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (escape(name), escaped(value, marks))).collect()
        }
        plain => plain.clone(),
    }
}

/// Undoes [`escaped`], in a part of the rendered text.
pub(super) fn restored(text: &str, marks: &Marks) -> String {
    let piece = |(place, piece): (usize, &str)| match place % 2 {
        0 => piece.to_owned(),
        _ => piece
            .parse()
            .ok()
            .and_then(|at: usize| marks.0.get(at).cloned())
            .unwrap_or(ESCAPE.into()),
    };
    text.split(ESCAPE).enumerate().map(piece).collect()
}
