//! A request for a chat completion, read and checked.

use std::hash::{BuildHasher, RandomState};

use mage_policy::{Chat, Sampling};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{Answer, Refusal};

const MOST_CHOICES: usize = 16;
const MOST_TOOLS: usize = 128;
const MOST_STOPS: usize = 16;
/// The fields that are followed, beside those of [`RequestFields`], and those that only label a
/// request.
const OTHER_FIELDS: [&str; 8] = [
    "tool_choice",
    "stop",
    "model",
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "service_tier",
];

/// Whether the field `name`, which is not followed, asks for nothing with this `value`.
fn is_neutral(name: &str, value: &Value) -> bool {
    value.is_null()
        || match name {
            "frequency_penalty" | "presence_penalty" | "min_p" | "top_logprobs" => {
                value.as_f64() == Some(0.0)
            }
            "repetition_penalty" | "best_of" => value.as_f64() == Some(1.0),
            "store" | "echo" => *value == false,
            "logit_bias" => *value == json!({}),
            "response_format" => *value == json!({"type": "text"}),
            "modalities" => *value == json!(["text"]),
            _ => false,
        }
}

pub(super) struct ChatRequest {
    pub chat: Chat,
    /// The tools that the answer may call, and whether it must.
    pub callable: Vec<Value>,
    pub must_call: bool,
    pub may_call_several: bool,
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    /// One for each choice.
    pub seeds: Vec<u64>,
    pub stops: Vec<String>,
    pub is_streamed: bool,
    /// Whether a stream ends with a chunk that has the usage.
    pub streams_usage: bool,
    pub wants_logprobs: bool,
}

#[derive(Deserialize)]
struct RequestFields {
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
    stream_options: Option<Map<String, Value>>,
    logprobs: Option<bool>,
    parallel_tool_calls: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

fn require(holds: bool, rule: &str) -> Answer<()> {
    if holds { Ok(()) } else { Err(Refusal::invalid(rule)) }
}

impl ChatRequest {
    /// Whether a call may have to be held to its schema.
    pub fn may_be_held(&self) -> bool {
        self.must_call || self.callable.iter().any(|tool| tool["function"]["strict"] == true)
    }

    pub fn read(body: &[u8]) -> Answer<Self> {
        let unreadable = |error| Refusal::invalid(format!("not a chat request: {error}"));
        let all: Value = serde_json::from_slice(body).map_err(unreadable)?;
        let fields = RequestFields::deserialize(&all).map_err(unreadable)?;
        let is_ignored = |(name, value): &(&String, &Value)| {
            !OTHER_FIELDS.contains(&name.as_str()) && !is_neutral(name, value)
        };
        if let Some((name, _)) = fields.others.iter().find(is_ignored) {
            return Err(Refusal::invalid(format!("`{name}` is not supported")));
        }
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
        // At 0 the likeliest token is taken, and its log-prob is the model's own.
        let mut sampling =
            Sampling::new(if temperature == 0.0 { 1.0 } else { temperature.max(1e-3) });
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
        let mut stops = match &all["stop"] {
            Value::String(one) => vec![one.clone()],
            several => {
                Option::<Vec<String>>::deserialize(several).map_err(unreadable)?.unwrap_or_default()
            }
        };
        stops.retain(|stop| !stop.is_empty());
        require(stops.len() <= MOST_STOPS, "`stop` may have at most 16 texts")?;
        let messages = fields.messages.into_iter().map(message).collect::<Answer<_>>()?;
        Ok(Self {
            chat: Chat { messages, tools },
            callable,
            must_call,
            may_call_several: fields.parallel_tool_calls.unwrap_or(true),
            sampling,
            max_tokens,
            seeds: (0..choices as u64)
                .map(|choice| mage_env::seed::derive("chat", &[seed, choice]))
                .collect(),
            stops,
            is_streamed: fields.stream.unwrap_or(false),
            streams_usage: fields
                .stream_options
                .is_some_and(|own| own.get("include_usage") == Some(&json!(true))),
            wants_logprobs: fields.logprobs.unwrap_or(false),
        })
    }
}

/// As a template takes it: with its content as one text, and each call's arguments as an object's.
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
        let text = call["function"]["arguments"].as_str().map(str::trim);
        let text = text.map(|text| if text.is_empty() { "{}" } else { text });
        let is_object =
            |text: &&str| text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
        let unfit = || Refusal::invalid("a call's `arguments` must be a JSON object, as text");
        call["function"]["arguments"] = text.filter(is_object).ok_or_else(unfit)?.to_owned().into();
    }
    Ok(message)
}
