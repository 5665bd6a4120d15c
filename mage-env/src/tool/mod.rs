//! Tools that an agent calls in place of choosing from a list.

mod inventor;
mod strings;

use std::fmt;

use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, Map, Value, json};

use self::inventor::Inventor;

/// A `Value` may round a number of more digits than this.
const EXACT_DIGITS: usize = 15;
/// Opens a string that stands for such a number.
const LONG_NUMBER: char = '\u{e002}';

/// A function that the agent may call. Its action is then the text of a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tool {
    /// The name by which a call refers to the tool.
    pub name: String,
    /// What the tool does, for the agent to read.
    #[serde(default)]
    pub description: String,
    /// The JSON schema of its arguments, which are an object.
    pub parameters: Value,
}

impl Tool {
    /// A tool with this `name` and `description`, whose arguments follow the JSON schema
    /// `parameters`.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }

    /// A call with random arguments. A string is one of `words`, unless its schema asks for more.
    pub fn random_call(&self, words: &[&str], rng: &mut ChaCha8Rng) -> ToolCall {
        let made = Inventor::new(&self.parameters, words, rng).value(&self.parameters, 0);
        let arguments = if let Value::Object(arguments) = made { arguments } else { Map::new() };
        ToolCall { name: self.name.clone(), arguments, exact: None }
    }
}

/// A call to a [`Tool`]. It displays as `{"name": "refund", "arguments": {"order": 7}}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The name of the tool.
    pub name: String,
    /// The arguments, by name. An integer past 64 bits is rounded here, and exact in the call's
    /// text.
    #[serde(alias = "parameters")]
    pub arguments: Map<String, Value>,
    /// The arguments with a string for each long number, if they have one.
    #[serde(skip)]
    exact: Option<Value>,
}

impl ToolCall {
    /// The first call in `text`, whatever stands around it.
    ///
    /// ```
    /// let text = r#"<tool_call>{"name":"refund","arguments":{"order":7}}</tool_call>"#;
    /// let call = mage_env::ToolCall::find(text).unwrap();
    /// assert_eq!(call.to_string(), r#"{"name": "refund", "arguments": {"order": 7}}"#);
    /// ```
    pub fn find(text: &str) -> Option<Self> {
        let has_long = text.split(|c: char| !is_numeral(c)).any(is_long);
        let read = |(at, _)| {
            let hidden = has_long.then(|| hide_long_numbers(&text[at..]));
            let text = hidden.as_deref().unwrap_or(&text[at..]);
            Deserializer::from_str(text).into_iter::<Self>().next()?.ok()
        };
        let mut call = text.match_indices('{').find_map(read)?;
        let exact = Value::from(call.arguments.clone());
        call.arguments.values_mut().for_each(round_long_numbers);
        call.exact = Some(exact).filter(|exact| exact.as_object() != Some(&call.arguments));
        Some(call)
    }

    /// The arguments as JSON, with every digit that was written.
    pub fn arguments_text(&self) -> String {
        let arguments = Value::from(self.arguments.clone());
        // A program may have changed them since they were read.
        let is_current = |exact: &&Value| {
            let mut rounded = Value::clone(exact);
            round_long_numbers(&mut rounded);
            rounded == arguments
        };
        spaced(self.exact.as_ref().filter(is_current).unwrap_or(&arguments))
    }

    /// Whether [`arguments`](Self::arguments) may have lost a digit.
    pub fn has_long_numbers(&self) -> bool {
        self.exact.is_some()
    }
}

impl fmt::Display for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"{{"name": {}, "arguments": {}}}"#, json!(self.name), self.arguments_text())
    }
}

/// It displays as one line of JSON.
impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&spaced(&json!(self)))
    }
}

/// JSON as Python writes it, which is how chat models have met it.
fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(spaced).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let field = |(name, value)| format!("{}: {}", json!(name), spaced(value));
            format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        plain => long_number(plain).map_or_else(|| plain.to_string(), String::from),
    }
}

fn is_numeral(c: char) -> bool {
    c.is_ascii_digit() || "+-.eE".contains(c)
}

fn is_long(numeral: &str) -> bool {
    numeral.bytes().filter(u8::is_ascii_digit).count() > EXACT_DIGITS
        && serde_json::from_str::<serde::de::IgnoredAny>(numeral).is_ok()
}

/// The digits of the number that `value` stands for, if it is such a string.
fn long_number(value: &Value) -> Option<&str> {
    value
        .as_str()?
        .strip_prefix(LONG_NUMBER)
        .filter(|rest| rest.chars().all(is_numeral) && is_long(rest))
}

/// `json` with a string in place of each long number.
fn hide_long_numbers(json: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let piece = |piece: &str| {
        let numeral = piece.trim_end_matches(|c| !is_numeral(c));
        let mark = &piece[numeral.len()..];
        let shown = match !is_quoted && is_long(numeral) {
            true => format!("\"{LONG_NUMBER}{numeral}\"{mark}"),
            false => piece.to_owned(),
        };
        let is_bare = !is_escaped || !numeral.is_empty();
        is_quoted ^= mark == "\"" && is_bare;
        is_escaped = mark == "\\" && is_bare;
        shown
    };
    json.split_inclusive(|c| !is_numeral(c)).map(piece).collect()
}

/// Makes each string that stands for a number the nearest number, or its digits if there is none.
fn round_long_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(round_long_numbers),
        Value::Object(fields) => fields.values_mut().for_each(round_long_numbers),
        _ => {
            if let Some(digits) = long_number(value) {
                *value = serde_json::from_str(digits).unwrap_or(digits.into());
            }
        }
    }
}
