//! What a chat server is sent.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mage_env::SLOT;
use mage_policy::Sampling;
use serde_json::{Map, Value, json};

use crate::agent::Question;
use crate::data::Kind;
use crate::plan::Plan;

/// Tokens allowed for the JSON around a constrained action.
const WRAPPING: usize = 128;
/// Each has the key of its name in the section `eval`.
const SAMPLING: [&str; 3] = ["temperature", "top_p", "top_k"];
const LIMIT: &str = "max_tokens";
const NEWER_LIMIT: &str = "max_completion_tokens";
const PARALLEL: &str = "parallel_tool_calls";
/// Fields of its own messages that one server needs back, and another refuses.
const THINKING: [&str; 2] = ["reasoning_content", "reasoning"];
/// Stands for a user's message straight after a tool's result.
const USER_AFTER_RESULT: &str = "role";

/// Writes requests, and learns which fields the server does not take.
pub(super) struct Requests {
    model: String,
    system: String,
    sends_temperature: bool,
    /// For an action and a note, whether the user has limited its length. Other limits are for a small model.
    is_limited: [bool; 2],
    /// The user's own fields.
    extra: Map<String, Value>,
    /// Fields that the user did not ask for, and so that may be left out.
    optional: Vec<&'static str>,
    refused: Mutex<BTreeSet<&'static str>>,
}

impl Requests {
    pub fn new(plan: &Plan) -> Self {
        let unasked = SAMPLING.into_iter().filter(|name| !plan.is_given(&format!("eval.{name}")));
        Self {
            model: plan.recipe.policy.model.clone(),
            system: plan.recipe.prompt.system.clone(),
            sends_temperature: !plan.origin("eval.temperature").is_default(),
            is_limited: ["policy.action_tokens", "policy.note_tokens"]
                .map(|key| plan.is_given(key)),
            extra: plan.recipe.policy.request.clone(),
            optional: unasked.chain(["seed", "tool_choice", PARALLEL]).collect(),
            refused: Mutex::default(),
        }
    }

    pub fn body(&self, question: &Question<'_>, sampling: &Sampling) -> Value {
        let system = json!({"role": "system", "content": self.system});
        let first = question.chat.and_then(|chat| chat.messages.first());
        let has_system = first.is_some_and(|first| first["role"] == "system");
        let system = Some(system).filter(|_| !self.system.is_empty() && !has_system);
        let refused = self.refused();
        let sent = |message| on_the_wire(message, &refused);
        let turns = match question.chat.cloned() {
            Some(chat) if refused.contains(USER_AFTER_RESULT) => {
                chat.without_user_after_result().messages.into_iter().map(sent).collect()
            }
            Some(chat) => chat.messages.into_iter().map(sent).collect(),
            None => vec![json!({"role": "user", "content": question.prompt})],
        };
        let messages = Vec::from_iter(system.into_iter().chain(turns));
        let mut body = json!({"model": self.model, "messages": messages});
        let mut limit = question.decoding.max_tokens + question.decoding.thinking;
        if let Some(choices) = question.decoding.choices {
            body["response_format"] = format_of(choices);
            limit += WRAPPING;
        }
        let tools = question.chat.map(|chat| &chat.tools).filter(|tools| !tools.is_empty());
        if let Some(tools) = tools {
            body["tools"] = json!(tools);
            limit += WRAPPING;
        }
        let choice = match question.kind {
            Kind::Reflect => "none",
            Kind::Act if question.decoding.tools.is_empty() => "auto",
            Kind::Act => "required",
        };
        let is_limited = self.is_limited[question.kind as usize];
        let fields = [
            ("tool_choice", tools.is_some(), json!(choice)),
            (PARALLEL, tools.is_some(), json!(false)),
            ("seed", true, json!(question.seed >> 33)),
            ("temperature", self.sends_temperature, json!(sampling.temperature)),
            ("top_p", sampling.top_p < 1.0, json!(sampling.top_p)),
            ("top_k", sampling.top_k > 0, json!(sampling.top_k)),
            (LIMIT, is_limited, json!(limit)),
            (NEWER_LIMIT, is_limited && refused.contains(LIMIT), json!(limit)),
        ];
        for (name, is_wanted, value) in fields {
            if is_wanted && !refused.contains(name) {
                body[name] = value;
            }
        }
        self.extra.iter().for_each(|(name, value)| body[name] = value.clone());
        body
    }

    /// Takes in the `complaint` about `body`. True if the next request will differ.
    pub fn adapt(&self, body: &Value, complaint: &str) -> bool {
        let optional = self.optional.iter().map(|&name| (name, name));
        let mut at_fault = optional.chain([(LIMIT, NEWER_LIMIT)]).filter(|(name, sign)| {
            body.get(name).is_some() && !self.extra.contains_key(*name) && complaint.contains(sign)
        });
        let messages = body["messages"].as_array().filter(|_| !self.extra.contains_key("messages"));
        let messages = messages.map_or(&[][..], Vec::as_slice);
        let is_sent = |name: &&str| messages.iter().any(|message| message.get(name).is_some());
        let thinking = THINKING.into_iter().filter(is_sent).find(|name| complaint.contains(name));
        let is_after = |pair: &[Value]| pair[0]["role"] == "tool" && pair[1]["role"] == "user";
        let is_of_order =
            ["role", "alternat", "user"].iter().any(|word| complaint.to_lowercase().contains(word));
        let order = (is_of_order && messages.windows(2).any(is_after)).then_some(USER_AFTER_RESULT);
        let name = at_fault.next().map(|(name, _)| name).or(thinking).or(order);
        name.map(|name| self.refused().insert(name)).is_some()
    }

    fn refused(&self) -> MutexGuard<'_, BTreeSet<&'static str>> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the user can do about the `complaint` about `body`.
pub(super) fn hint(body: &Value, complaint: &str) -> String {
    let named = SAMPLING.iter().find(|name| body.get(name).is_some() && complaint.contains(*name));
    match named {
        Some(name) => format!(". To leave that field out, do not set eval.{name}"),
        None if body.get("response_format").is_some() => {
            ". If it cannot follow a JSON schema, set policy.decoding to free".into()
        }
        None => String::new(),
    }
}

/// A server takes a call's arguments as text, and no name beside its result.
fn on_the_wire(mut message: Value, refused: &BTreeSet<&str>) -> Value {
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        let arguments = &mut call["function"]["arguments"];
        if !arguments.is_string() {
            *arguments = arguments.to_string().into();
        }
    }
    let is_unwanted =
        |name: &str| name == "name" || (THINKING.contains(&name) && refused.contains(name));
    message
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|name, _| !is_unwanted(name)));
    message
}

fn format_of(choices: &[String]) -> Value {
    // A slot is free text, so such a list is left to the prompt.
    let action = match choices.iter().any(|choice| choice.contains(SLOT)) {
        true => json!({"type": "string"}),
        false => json!({"type": "string", "enum": choices}),
    };
    let schema = json!({
        "type": "object",
        "properties": {"action": action},
        "required": ["action"],
        "additionalProperties": false,
    });
    json!({"type": "json_schema", "json_schema": {"name": "action", "strict": true, "schema": schema}})
}
