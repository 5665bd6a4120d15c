//! How a chat template shows tools and calls, and a plain way for one that does not.

use serde_json::{Value, json};

use super::json::spaced;
use super::template::Template;
use crate::policy::Chat;

const NAME: &str = "zq_name";
const ARGUMENTS: &str = r#"{"zq_key": "zq_value"}"#;
const TAGS: [&str; 2] = ["<tool_call>", "</tool_call>"];
const HOW: &str =
    r#"To call one of these tools, reply with only {"name": NAME, "arguments": {…}}."#;

/// The text around a call's name and its arguments.
pub(crate) struct CallForm {
    pub before: String,
    pub between: String,
    /// It may go on past the end of the turn.
    pub after: String,
    /// Whether the template shows the tools.
    shows_tools: bool,
    /// Whether it shows the calls too, and their results.
    shows_calls: bool,
}

impl CallForm {
    /// Found by having `template` show a call. `has_mark` tells a text that has a special token.
    pub fn of(template: &Template, has_mark: impl Fn(&str) -> bool) -> Self {
        let arguments: Value = serde_json::from_str(ARGUMENTS).expect("it is JSON");
        let schema = json!({"type": "object", "properties": {"zq_key": {"type": "string", "description": "A key."}}});
        let tool = json!({"name": NAME, "description": "A tool.", "parameters": schema});
        let mut chat = Chat {
            messages: vec![json!({"role": "user", "content": "Hello."})],
            tools: vec![json!({"type": "function", "function": tool})],
        };
        let asked = template.render_chat(&chat, true).unwrap_or_default();
        let function = json!({"name": NAME, "arguments": arguments});
        let call = json!({"type": "function", "id": "call00001", "function": function});
        chat.messages.push(json!({"role": "assistant", "content": "", "tool_calls": [call]}));
        let answered = template.render_chat(&chat, false).unwrap_or_default();

        let shared = asked.char_indices().zip(answered.chars()).take_while(|((_, a), b)| a == b);
        let turn = &answered[shared.last().map_or(0, |((at, own), _)| at + own.len_utf8())..];
        // A response has its own way to write any thinking.
        let turn = turn.rsplit_once("</think>").map_or(turn, |(_, rest)| rest.trim_start());
        let parts = turn.rsplit_once(ARGUMENTS).and_then(|(start, after)| {
            let (before, between) = start.rsplit_once(NAME)?;
            (!has_mark(between) && !before.contains(NAME)).then_some([before, between, after])
        });
        let shows_tools = asked.contains(NAME);
        // Some ask for calls as JSON in tags, and leave it to the caller to show them so.
        let wants_tags = shows_tools && asked.contains(TAGS[0]) && !turn.contains(NAME);
        let tagged = [format!("{}\n{{\"name\": \"", TAGS[0]), format!("}}\n{}", TAGS[1])];
        let between = r#"", "arguments": "#;
        let parts = parts.filter(|_| shows_tools);
        let [before, between, after] = match parts {
            Some(parts) => parts,
            None if wants_tags => [&tagged[0], between, &tagged[1]],
            None => [r#"{"name": ""#, between, "}"],
        }
        .map(String::from);
        let shows_calls = parts.is_some();
        Self { before, between, after, shows_tools: shows_calls || wants_tags, shows_calls }
    }

    /// `chat` with whatever the template would not show written into its messages.
    pub fn adapt(&self, mut chat: Chat) -> Chat {
        for message in chat.messages.iter_mut().filter(|_| !self.shows_calls) {
            let Some(fields) = message.as_object_mut() else { continue };
            let calls = fields.remove("tool_calls").unwrap_or_default();
            for call in calls.as_array().into_iter().flatten().map(|call| &call["function"]) {
                let Self { before, between, after, .. } = self;
                let name = call["name"].as_str().unwrap_or_default();
                let said = message["content"].as_str().unwrap_or_default();
                let call = format!("{before}{name}{between}{}{after}", spaced(&call["arguments"]));
                message["content"] = format!("{said}\n{call}").trim_start().into();
            }
            if message["role"] == "tool" && !self.shows_tools {
                message["role"] = "user".into();
            }
        }
        if self.shows_tools || chat.tools.is_empty() {
            return chat;
        }
        let tools: Vec<String> = chat.tools.iter().map(|tool| spaced(&tool["function"])).collect();
        if let Some(first) = chat.messages.iter_mut().find(|message| message["role"] == "user") {
            let said = first["content"].as_str().unwrap_or_default();
            first["content"] = format!("{HOW}\n{}\n\n{said}", tools.join("\n")).into();
        }
        // Many such templates want the roles to take turns.
        chat.messages.dedup_by(|next, last| {
            let is_same = next["role"] == last["role"];
            if let (true, Some(a), Some(b)) =
                (is_same, last["content"].as_str(), next["content"].as_str())
            {
                last["content"] = format!("{a}\n{b}").into();
            }
            is_same
        });
        Chat { messages: chat.messages, tools: Vec::new() }
    }
}

/// Starts a stand-in for a special token's spelling, which then has its number and another of these.
const ESCAPE: char = '\u{e001}';

/// `value` with no text that spells one of `marks`.
pub(super) fn escaped(value: &Value, marks: &[String]) -> Value {
    let escape = |text: &str| {
        let text = text.replace(ESCAPE, &format!("{ESCAPE}{ESCAPE}"));
        let hide = |text: String, (number, mark): (usize, &String)| match text.contains(mark) {
            true => text.replace(mark, &format!("{ESCAPE}{number}{ESCAPE}")),
            false => text,
        };
        marks.iter().enumerate().fold(text, hide)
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
pub(super) fn restored(text: &str, marks: &[String]) -> String {
    let piece = |(place, piece): (usize, &str)| match place % 2 {
        0 => piece.to_owned(),
        _ => {
            piece.parse().ok().and_then(|at: usize| marks.get(at).cloned()).unwrap_or(ESCAPE.into())
        }
    };
    text.split(ESCAPE).enumerate().map(piece).collect()
}
