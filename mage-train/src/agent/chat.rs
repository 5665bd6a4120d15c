//! A prompt's turns and tools, in the form that chat templates and chat servers share.

use mage_context::{EpisodeRecord, Message};
use mage_env::Tool;
use mage_policy::Chat;
use serde_json::{Value, json};

/// `messages` show the latest steps of `episode`. Each of the agent's own actions opens with `lead`,
/// as it did when it was written.
pub(super) fn chat(messages: &[Message], episode: &EpisodeRecord, lead: &str) -> Chat {
    let shown = messages.iter().filter(|message| !matches!(message, Message::User(_))).count();
    let mut echoes =
        episode.steps[episode.steps.len() - shown..].iter().map(|step| step.echo.clone());
    let mut said = || echoes.next().flatten().unwrap_or(json!({"role": "assistant"}));
    let mut all = Vec::from_iter(episode.opening.messages.iter().map(|said| json!(said)));
    for (number, message) in messages.iter().enumerate() {
        match message {
            Message::User(text) => all.push(json!({"role": "user", "content": text})),
            Message::Action(text) => {
                let mut said = said();
                said.as_object_mut().map(|fields| fields.shift_remove("tool_calls"));
                said["content"] = format!("{lead}{text}").into();
                all.push(said);
            }
            Message::Call(call, result) => {
                let mut said = said();
                let mut own =
                    said["tool_calls"].get(0).cloned().unwrap_or(json!({"type": "function"}));
                if !said["content"].is_string() || said["tool_calls"].is_null() {
                    said["content"] = "".into();
                }
                if own["id"].is_null() {
                    // Mistral's templates want nine letters and digits.
                    own["id"] = format!("call{number:05}").into();
                }
                own["function"] = json!(call);
                if call.has_long_numbers() {
                    own["function"]["arguments"] = call.arguments_text().into();
                }
                let result = json!({"role": "tool", "tool_call_id": own["id"], "name": call.name, "content": result});
                said["tool_calls"] = json!([own]);
                all.extend([said, result]);
            }
        }
    }
    Chat { messages: all, tools: functions(&episode.opening.tools) }
}

pub(crate) fn functions(tools: &[Tool]) -> Vec<Value> {
    tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect()
}
