//! A request for a chat completion, read and checked.

use std::hash::{BuildHasher, RandomState};

use mage_policy::{Chat, Sampling};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Answer, Refusal};

const MOST_CHOICES: usize = 16;
const MOST_TOOLS: usize = 128;
const MOST_STOPS: usize = 16;
/// Fields that would change the answer, and are not offered.
const UNSUPPORTED: [&str; 7] = [
    "logprobs",
    "top_logprobs",
    "logit_bias",
    "frequency_penalty",
    "presence_penalty",
    "functions",
    "audio",
];

pub(super) struct ChatRequest {
    pub chat: Chat,
    /// The tools that the answer may call, and whether it must.
    pub callable: Vec<Value>,
    pub must_call: bool,
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    /// One for each choice.
    pub seeds: Vec<u64>,
    pub stops: Vec<String>,
    pub is_streamed: bool,
}

#[derive(Deserialize)]
struct Fields {
    messages: Vec<Map<String, Value>>,
    tools: Option<Vec<Map<String, Value>>>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<i64>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    n: Option<usize>,
    seed: Option<i64>,
    stream: Option<bool>,
}

fn require(holds: bool, rule: &str) -> Answer<()> {
    if holds { Ok(()) } else { Err(Refusal::invalid(rule)) }
}

impl ChatRequest {
    pub fn read(body: &[u8]) -> Answer<Self> {
        let unreadable = |error| Refusal::invalid(format!("not a chat request: {error}"));
        let all: Value = serde_json::from_slice(body).map_err(unreadable)?;
        let fields = Fields::deserialize(&all).map_err(unreadable)?;
        let is_off = |value: &Value| {
            value.is_null() || *value == false || value.as_f64() == Some(0.0) || *value == json!({})
        };
        if let Some(name) = UNSUPPORTED.iter().find(|name| !is_off(&all[**name])) {
            return Err(Refusal::invalid(format!("`{name}` is not supported")));
        }
        let format = &all["response_format"];
        require(
            format.is_null() || format["type"] == "text",
            "`response_format` is not supported: use a tool",
        )?;
        require(!fields.messages.is_empty(), "`messages` is empty")?;

        let tools = fields.tools.unwrap_or_default();
        require(tools.len() <= MOST_TOOLS, "there may be at most 128 tools")?;
        let tools: Vec<Value> = tools.into_iter().map(Value::from).collect();
        let is_function = |tool: &Value| tool["function"]["name"].is_string();
        require(tools.iter().all(is_function), "each tool must be a function with a name")?;
        let choice = &all["tool_choice"];
        let mut callable = tools.clone();
        callable.retain(|tool| match choice.as_str() {
            None => choice.is_null() || tool["function"]["name"] == choice["function"]["name"],
            Some(word) => ["auto", "required"].contains(&word),
        });
        let must_call = !(choice.is_null() || choice == "auto" || choice == "none");
        require(!must_call || !callable.is_empty(), "`tool_choice` names none of the tools")?;

        let temperature = fields.temperature.unwrap_or(1.0);
        require((0.0..=2.0).contains(&temperature), "`temperature` must be from 0 to 2")?;
        let mut sampling = Sampling::new(temperature.max(1e-3));
        sampling.top_p = fields.top_p.unwrap_or(1.0);
        require((0.0..=1.0).contains(&sampling.top_p), "`top_p` must be from 0 to 1")?;
        sampling.top_k = fields.top_k.unwrap_or(0).max(0) as usize;
        if temperature == 0.0 || sampling.top_p == 0.0 {
            (sampling.top_k, sampling.top_p) = (1, 1.0);
        }

        let max_tokens = fields.max_completion_tokens.or(fields.max_tokens);
        require(max_tokens != Some(0), "the limit on tokens must be at least 1")?;
        let choices = fields.n.unwrap_or(1);
        require((1..=MOST_CHOICES).contains(&choices), "`n` must be from 1 to 16")?;
        let seed = fields.seed.map_or_else(|| RandomState::new().hash_one(0), i64::cast_unsigned);
        let stops = match &all["stop"] {
            Value::String(one) => vec![one.clone()],
            several => {
                Option::<Vec<String>>::deserialize(several).map_err(unreadable)?.unwrap_or_default()
            }
        };
        require(stops.len() <= MOST_STOPS, "`stop` may have at most 16 texts")?;
        let messages = fields.messages.into_iter().map(message).collect::<Answer<_>>()?;
        Ok(Self {
            chat: Chat { messages, tools },
            callable,
            must_call,
            sampling,
            max_tokens,
            seeds: (0..choices as u64)
                .map(|choice| mage_env::seed::derive("chat", &[seed, choice]))
                .collect(),
            stops,
            is_streamed: fields.stream.unwrap_or(false),
        })
    }
}

/// As a template takes it: with its content as one text, and each call's arguments as an object.
fn message(mut fields: Map<String, Value>) -> Answer<Value> {
    fields.retain(|_, value| !value.is_null());
    let mut message = Value::from(fields);
    match message["role"].as_str() {
        Some("developer") => message["role"] = json!("system"),
        Some("system" | "user" | "assistant" | "tool") => {}
        _ => {
            return Err(Refusal::invalid(
                "a message's role must be system, user, assistant or tool",
            ));
        }
    }
    let text = match &message["content"] {
        Value::Null => Some(String::new()),
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        other => other.as_str().map(String::from),
    };
    message["content"] =
        text.ok_or_else(|| Refusal::invalid("a message may hold only text"))?.into();
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        let text = call["function"]["arguments"].as_str();
        let arguments = text.and_then(|text| serde_json::from_str::<Map<_, _>>(text).ok());
        let unfit = || Refusal::invalid("a call's `arguments` must be a JSON object, as text");
        call["function"]["arguments"] = arguments.ok_or_else(unfit)?.into();
    }
    Ok(message)
}
