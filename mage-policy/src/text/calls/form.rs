//! How a chat template writes a call, found by having it show some.

use serde_json::{Map, Value, json};

use crate::policy::Chat;
use crate::text::json::{long_number, spaced};
use crate::text::template::Template;

const NAME: &str = "zq_name";
const ASKED: &str = "Hello.";
const TAGS: [&str; 2] = ["<tool_call>", "</tool_call>"];
/// LFM2's first templates show no calls, and its models write them between these tokens.
const LFM2: [&str; 2] = ["<|tool_call_start|>", "<|tool_call_end|>"];
const JSON_BETWEEN: &str = r#"", "arguments": "#;

/// A call is `before`, a tool's name, its arguments and `after`.
#[derive(Clone, Debug)]
pub(crate) struct CallForm {
    pub before: String,
    pub syntax: Syntax,
    /// It may go on past the end of the turn.
    pub after: String,
    pub shows: Shows,
}

/// What a template does with tools.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shows {
    pub tools: bool,
    /// Calls, and their results.
    pub calls: bool,
    /// It takes a call's arguments only as text.
    pub only_text: bool,
    /// It refuses a user's message straight after a tool's result.
    pub no_user_after_result: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Syntax {
    /// This text, and then one object.
    Json(String),
    Keyed(Keyed),
}

/// Arguments one by one, as XML's elements or Python's keywords. Each is its key, `assign`, its
/// value and `end`.
#[derive(Clone, Debug)]
pub(crate) struct Keyed {
    /// What stands in place of no arguments.
    pub none: String,
    /// Before the first, and before each later one.
    pub open: String,
    pub separator: String,
    pub assign: String,
    pub end: String,
    /// What a string stands between. Without one, `end` tells where it ends.
    pub quote: Option<char>,
    /// Whether it writes `True` and `None`.
    pub is_python: bool,
}

impl CallForm {
    /// `has_mark` tells whether a text holds a special token. The error is why the template fails.
    pub fn of(template: &Template, has_mark: impl Fn(&str) -> bool) -> Result<Self, String> {
        let mut probe = Probe::new(template)?;
        if !probe.asked.contains(NAME) {
            return Ok(Self::json([r#"{"name": ""#, "}"], Shows::default()));
        }
        let argument = json!({"zq_key": "zq_value"});
        let turn = probe.turn(&argument).or_else(|cause| {
            probe.only_text = true;
            probe.turn(&argument).map_err(|_| cause)
        })?;
        let shows = Shows {
            tools: true,
            calls: turn.contains(NAME),
            only_text: probe.only_text,
            no_user_after_result: probe.refuses_user_after_result(),
        };
        let whole = turn.rsplit_once(&spaced(&argument)).and_then(|(start, after)| {
            let (before, between) = start.rsplit_once(NAME)?;
            let syntax = Syntax::Json(between.into());
            (!before.contains(NAME)).then(|| (before.into(), syntax, after.into()))
        });
        let found = whole.or_else(|| {
            probe.keyed(&turn).filter(
                |(_, syntax, _)| !matches!(syntax, Syntax::Keyed(keyed) if has_mark(&keyed.end)),
            )
        });
        if let Some((before, syntax, after)) = found {
            return Ok(Self { before, syntax, after, shows });
        }
        // Some leave it to the caller to show calls.
        if !shows.calls && probe.asked.contains(TAGS[0]) {
            let [open, close] = TAGS;
            return Ok(Self::json(
                [&format!("{open}\n{{\"name\": \""), &format!("}}\n{close}")],
                shows,
            ));
        }
        if !shows.calls && has_mark(LFM2[0]) {
            let [none, open, separator, assign, end] = ["(", "(", ", ", "=", ""].map(String::from);
            let keyed =
                Keyed { none, open, separator, assign, end, quote: Some('"'), is_python: true };
            let (before, after) = (format!("{}[", LFM2[0]), format!(")]{}", LFM2[1]));
            return Ok(Self { before, syntax: Syntax::Keyed(keyed), after, shows });
        }
        log::warn!(
            "the chat template's form of calls is not known, so tools are listed in the first \
             message and called in plain JSON"
        );
        Ok(Self::json([r#"{"name": ""#, "}"], Shows::default()))
    }

    fn json([before, after]: [&str; 2], shows: Shows) -> Self {
        Self {
            before: before.into(),
            syntax: Syntax::Json(JSON_BETWEEN.into()),
            after: after.into(),
            shows,
        }
    }

    /// A whole call, for a template that shows none.
    pub fn format(&self, name: &str, arguments: &Value) -> String {
        [&*self.before, name, &self.syntax.format(arguments), &self.after].concat()
    }

    /// What ends a string.
    pub fn string_end(&self) -> u8 {
        match &self.syntax {
            Syntax::Json(_) => b'"',
            Syntax::Keyed(keyed) => {
                keyed.quote.map_or_else(|| keyed.end.as_bytes()[0], |c| c as u8)
            }
        }
    }
}

impl Syntax {
    /// All that stands between a call's name and its form's `after`.
    pub fn format(&self, arguments: &Value) -> String {
        let keyed = match self {
            Self::Json(between) => return [between, &*spaced(arguments)].concat(),
            Self::Keyed(keyed) => keyed,
        };
        let all = arguments.as_object().into_iter().flat_map(Map::iter);
        let one =
            |(key, value)| format!("{key}{}{}{}", keyed.assign, keyed.format(value), keyed.end);
        match &Vec::from_iter(all.map(one))[..] {
            [] => keyed.none.clone(),
            all => [&*keyed.open, &all.join(&keyed.separator)].concat(),
        }
    }
}

impl Keyed {
    pub fn format(&self, value: &Value) -> String {
        let json = spaced(value);
        match (value, self.quote) {
            (Value::String(text), _) if long_number(text).is_some() => json,
            (Value::String(text), None) => text.clone(),
            (Value::String(_), Some('\'')) => {
                format!("'{}'", json[1..json.len() - 1].replace("\\\"", "\"").replace('\'', "\\'"))
            }
            (Value::Bool(true), _) if self.is_python => "True".into(),
            (Value::Bool(false), _) if self.is_python => "False".into(),
            (Value::Null, _) if self.is_python => "None".into(),
            _ => json,
        }
    }
}

/// Has a template show calls to one tool.
struct Probe<'t> {
    template: &'t Template,
    tools: Vec<Value>,
    /// The prompt before any call.
    asked: String,
    only_text: bool,
}

impl<'t> Probe<'t> {
    fn new(template: &'t Template) -> Result<Self, String> {
        let key = json!({"type": "string", "description": "A key."});
        let schema =
            json!({"type": "object", "properties": {"zq_key": key}, "required": ["zq_key"]});
        let tool = json!({"name": NAME, "description": "A tool.", "parameters": schema});
        let tools = vec![json!({"type": "function", "function": tool})];
        let mut probe = Self { template, tools, asked: String::new(), only_text: false };
        probe.asked = probe.render([], true)?;
        // A finished turn need not have the thinking that an open one begins with.
        let last = probe.asked.rfind(ASKED).unwrap_or(0);
        if let Some(at) = probe.asked[last..].find("<think>") {
            probe.asked.truncate(last + at);
        }
        Ok(probe)
    }

    fn render(
        &self,
        later: impl IntoIterator<Item = Value>,
        is_open: bool,
    ) -> Result<String, String> {
        let messages =
            [json!({"role": "user", "content": ASKED})].into_iter().chain(later).collect();
        self.template.render_chat(&Chat { messages, tools: self.tools.clone() }, is_open)
    }

    fn calling(&self, arguments: &Value) -> Value {
        let arguments = if self.only_text { spaced(arguments).into() } else { arguments.clone() };
        let function = json!({"name": NAME, "arguments": arguments});
        let call = json!({"type": "function", "id": "call00001", "function": function});
        json!({"role": "assistant", "content": "", "tool_calls": [call]})
    }

    /// What the model would have written for a call with these `arguments`.
    fn turn(&self, arguments: &Value) -> Result<String, String> {
        let answered = self.render([self.calling(arguments)], false)?;
        let shared =
            self.asked.char_indices().zip(answered.chars()).take_while(|((_, a), b)| a == b);
        let turn = &answered[shared.last().map_or(0, |((at, own), _)| at + own.len_utf8())..];
        // A response has its own way to write any thinking.
        Ok(turn.rsplit_once("</think>").map_or(turn, |(_, rest)| rest.trim_start()).into())
    }

    fn refuses_user_after_result(&self) -> bool {
        let result =
            json!({"role": "tool", "tool_call_id": "call00001", "name": NAME, "content": "Done."});
        let user = json!({"role": "user", "content": "Go on."});
        self.render([self.calling(&json!({"zq_key": "zq_value"})), result, user], true).is_err()
    }

    /// The parts of a form with keyed arguments. `turn` is that of a call with one string.
    fn keyed(&self, turn: &str) -> Option<(String, Syntax, String)> {
        let two = self.turn(&json!({"zq_a": true, "zq_b": 72})).ok()?;
        let (before, rest) = two.split_once(NAME)?;
        let (open, rest) = rest.split_once("zq_a")?;
        let is_python = rest.contains("True");
        let (assign, rest) = rest.split_once(if is_python { "True" } else { "true" })?;
        let (separator, rest) = rest.split_once(&format!("zq_b{assign}"))?;
        let close = rest.strip_prefix("72")?;

        let quote = turn.split_once(&format!("zq_key{assign}"))?.1.split_once("zq_value")?.0;
        let (quote, end) = match quote {
            "" => (None, separator.split_inclusive('>').next().filter(|end| end.ends_with('>'))?),
            "'" | "\"" => (quote.chars().next(), ""),
            _ => return None,
        };
        let after = close.strip_prefix(end)?;
        let bare = self.turn(&json!({})).ok()?;
        let none = bare.split_once(NAME)?.1.strip_suffix(after)?;
        let [none, open, separator, assign, end] =
            [none, open, &separator[end.len()..], assign, end].map(String::from);
        let keyed = Keyed { none, open, separator, assign, end, quote, is_python };
        Some((before.into(), Syntax::Keyed(keyed), after.into()))
    }
}
