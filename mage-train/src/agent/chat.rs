//! A prompt's turns and tools, in the form that chat templates and chat servers share.

use mage_context::Message;
use mage_env::Tool;
use mage_policy::Chat;
use serde_json::{Value, json};

/// Each of the agent's own actions opens with `lead`, as it did when it was written.
pub(super) fn chat(messages: &[Message], tools: &[Tool], lead: &str) -> Chat {
    let mut all = Vec::new();
    for (number, message) in messages.iter().enumerate() {
        match message {
            Message::User(text) => all.push(json!({"role": "user", "content": text})),
            Message::Action(text) => {
                all.push(json!({"role": "assistant", "content": format!("{lead}{text}")}));
            }
            Message::Call(call, result) => {
                // Mistral's templates want nine letters and digits.
                let id = format!("call{number:05}");
                let calls = json!([{"type": "function", "id": id, "function": call}]);
                all.push(json!({"role": "assistant", "content": "", "tool_calls": calls}));
                all.push(json!({"role": "tool", "tool_call_id": id, "name": call.name, "content": result}));
            }
        }
    }
    Chat { messages: all, tools: functions(tools) }
}

pub(super) fn functions(tools: &[Tool]) -> Vec<Value> {
    tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect()
}
