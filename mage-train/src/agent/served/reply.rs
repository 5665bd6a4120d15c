//! Reading a chat server's completion.

use mage_policy::Response;
use serde_json::{Deserializer, Value};

use crate::agent::Question;
use crate::data::Kind;

/// No server's context is shorter, so a smaller count is of something else, such as uncached tokens.
const SHORTEST_CONTEXT: u64 = 256;

/// Why a completion is not the model's answer to the prompt.
pub(super) enum Unusable {
    /// The server failed.
    Broken,
    Filtered,
    PromptCut {
        tokens: u64,
        words: u64,
    },
}

pub(super) fn read(completion: &Value, question: &Question<'_>) -> Result<Response, Unusable> {
    let choice = &completion["choices"][0];
    let message = &choice["message"];
    let has_error = [completion, choice].iter().any(|part| !part["error"].is_null());
    match choice["finish_reason"].as_str() {
        Some("content_filter") => return Err(Unusable::Filtered),
        Some("error" | "abort") => return Err(Unusable::Broken),
        _ if has_error || !message.is_object() => return Err(Unusable::Broken),
        _ => {}
    }
    // A word is at least one token.
    let words = question.prompt.split_whitespace().count() as u64;
    let tokens = completion["usage"]["prompt_tokens"].as_u64().unwrap_or(0);
    if (SHORTEST_CONTEXT..words).contains(&tokens) {
        return Err(Unusable::PromptCut { tokens, words });
    }

    let has_tools = question.chat.is_some_and(|chat| !chat.tools.is_empty());
    let call = call(message).filter(|_| has_tools && question.kind == Kind::Act);
    let content = call.or_else(|| content(message)).ok_or(Unusable::Broken)?;
    let mut response = Response::from(content.clone());
    if let Some(action) = question.decoding.choices.and_then(|_| action(&content)) {
        response.answer = action;
    }
    if let Some(thinking) = message["reasoning_content"].as_str().or(message["reasoning"].as_str())
    {
        response.text = format!("<think>{thinking}</think>{content}");
    }
    response.truncated = choice["finish_reason"] == "length";
    response.echo = question.chat.and_then(|_| echo(message));
    Ok(response)
}

/// `message` without its empty fields, and with only the call that is played. It may hold a signature
/// or thinking that the server needs back.
fn echo(message: &Value) -> Option<Value> {
    let mut fields = message.as_object()?.clone();
    fields
        .retain(|_, value| !value.is_null() && value.as_array().is_none_or(|all| !all.is_empty()));
    fields.insert("role".into(), "assistant".into());
    if let Some(Value::Array(calls)) = fields.get_mut("tool_calls") {
        calls.truncate(1);
        calls[0].as_object_mut()?.shift_remove("index");
    }
    Some(fields.into())
}

/// The first of a message's calls, with its arguments as they were written.
fn call(message: &Value) -> Option<String> {
    let function = &message["tool_calls"][0]["function"];
    let arguments = match &function["arguments"] {
        Value::String(text) if !text.trim().is_empty() => text.clone(),
        object @ Value::Object(_) => object.to_string(),
        _ => "{}".into(),
    };
    Some(format!(r#"{{"name": {}, "arguments": {arguments}}}"#, function.get("name")?))
}

/// A message's text, or its text parts, or else the arguments of the tool that it calls.
fn content(message: &Value) -> Option<String> {
    fn text(part: &Value) -> Option<&str> {
        let is_text = matches!(part["type"].as_str(), None | Some("text" | "output_text"));
        part.as_str().or(part["text"].as_str().filter(|_| is_text))
    }
    let written: String = match &message["content"] {
        Value::Null => String::new(),
        Value::Array(parts) => parts.iter().filter_map(text).collect(),
        other => text(other)?.into(),
    };
    let call = message["tool_calls"][0]["function"]["arguments"].as_str();
    Some(call.filter(|_| written.trim().is_empty()).map_or(written, str::to_owned))
}

/// That of the last JSON object after any thinking, whatever stands around it.
fn action(content: &str) -> Option<String> {
    let spoken = content.rsplit_once("</think>").map_or(content, |(_, after)| after);
    let spoken = spoken.split_once("<think>").map_or(spoken, |(before, _)| before);
    spoken.rmatch_indices('{').find_map(|(at, _)| {
        let object = Deserializer::from_str(&spoken[at..]).into_iter::<Value>().next()?.ok()?;
        match &object["action"] {
            Value::String(action) => Some(action.clone()),
            Value::Number(action) => Some(action.to_string()),
            _ => None,
        }
    })
}
