//! Tools that an agent calls in place of choosing from a list.

use std::fmt;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, Map, Value, json};

/// How deep a made-up value may nest, since a schema can refer to itself.
const DEEPEST: usize = 16;
/// The most items or letters that a made-up value is given to meet a minimum.
const LONGEST: u64 = 64;

/// A function that the agent may call. Its action is then the text of a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tool {
    /// What a call names.
    pub name: String,
    /// What it does, for the agent to read.
    #[serde(default)]
    pub description: String,
    /// The JSON schema of its arguments, which are an object.
    pub parameters: Value,
}

impl Tool {
    /// From its parts.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }

    /// A call with random arguments. A string is one of `words`, unless its schema gives examples.
    pub fn random_call(&self, words: &[&str], rng: &mut ChaCha8Rng) -> ToolCall {
        let made = Inventor { root: &self.parameters, words, rng }.value(&self.parameters, 0);
        let arguments = if let Value::Object(arguments) = made { arguments } else { Map::new() };
        ToolCall { name: self.name.clone(), arguments }
    }
}

/// One call. It displays as `{"name": "refund", "arguments": {"order": 7}}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool's.
    pub name: String,
    /// By their names.
    #[serde(alias = "parameters")]
    pub arguments: Map<String, Value>,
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
        let read = |(at, _)| Deserializer::from_str(&text[at..]).into_iter().next()?.ok();
        text.match_indices('{').find_map(read)
    }
}

impl fmt::Display for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&spaced(&json!(self)))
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
        plain => plain.to_string(),
    }
}

/// Makes up values of a schema. It does not follow a `pattern` or a `format`.
struct Inventor<'a> {
    root: &'a Value,
    words: &'a [&'a str],
    rng: &'a mut ChaCha8Rng,
}

impl Inventor<'_> {
    fn value(&mut self, schema: &Value, depth: usize) -> Value {
        if depth > DEEPEST {
            return Value::Null;
        }
        let given = || self.any(&schema["enum"]).or_else(|| self.any(&schema["examples"]));
        if let Some(value) = schema.get("const").or_else(given) {
            return value.clone();
        }
        let root = self.root;
        let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
        let mut others = ["anyOf", "oneOf", "allOf"].into_iter();
        if let Some(inner) = referred.or_else(|| others.find_map(|key| self.any(&schema[key]))) {
            return self.value(inner, depth + 1);
        }
        let least = |key: &str| schema[key].as_u64().unwrap_or(0).min(LONGEST) as usize;
        let most = |key: &str| schema[key].as_u64().unwrap_or(LONGEST) as usize;
        match self.any(&schema["type"]).unwrap_or(&schema["type"]).as_str() {
            Some("null") => Value::Null,
            Some("boolean") => self.rng.random::<bool>().into(),
            Some("integer" | "number") => self.number(schema),
            Some("array") => {
                let count = least("minItems").max(1).min(most("maxItems"));
                (0..count).map(|_| self.value(&schema["items"], depth + 1)).collect()
            }
            Some("object") => self.object(schema, depth),
            None if schema["properties"].is_object() => self.object(schema, depth),
            _ => {
                let word = self.words.choose(self.rng).copied().unwrap_or("a");
                let length = word.chars().count().max(least("minLength")).min(most("maxLength"));
                word.chars().cycle().take(length).collect::<String>().into()
            }
        }
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let mut fields = Map::new();
        for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
            if required.contains(&json!(name)) || (depth == 0 && self.rng.random()) {
                fields.insert(name.clone(), self.value(inner, depth + 1));
            }
        }
        fields.into()
    }

    /// A whole number if one is in range.
    fn number(&mut self, schema: &Value) -> Value {
        let [from, above, to, below] =
            ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"]
                .map(|key| schema[key].as_f64());
        let least = from.map(f64::ceil).or(above.map(|bound| bound.floor() + 1.0));
        let most = to.map(f64::floor).or(below.map(|bound| bound.ceil() - 1.0));
        let least = least.unwrap_or(most.map_or(0.0, |most| most.min(0.0)));
        let most = most.unwrap_or(least + 9.0);
        if least > most {
            return from.or(above).unwrap_or(least).midpoint(to.or(below).unwrap_or(most)).into();
        }
        self.rng.random_range(least as i64..=most as i64).into()
    }

    fn any<'v>(&mut self, list: &'v Value) -> Option<&'v Value> {
        list.as_array()?.choose(self.rng)
    }
}
