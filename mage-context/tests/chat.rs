//! An episode as turns of a chat.

use mage_context::{Ask, EpisodeRecord, Layout, Message, Piece, Style};
use mage_env::{Observation, Opening, Outcome, Step, Tool, ToolCall};
use serde_json::json;

const CALL: &str = r#"{"name": "open", "arguments": {"door": 2}}"#;

fn layout(max_tokens: usize) -> Layout {
    let mut layout = Layout::default();
    layout.wording.reading.clear();
    layout.wording.answer_bare = "Answer.".into();
    layout.max_tokens = max_tokens;
    layout
}

/// Each message counts as a token.
fn chat(episode: &EpisodeRecord, ask: Ask<'_>, most: usize) -> Vec<Message> {
    let memory = [Piece::line("A note.")];
    layout(most).chat(&memory, episode, &[], ask, |_, all| all.len()).unwrap().messages
}

fn user(text: &str) -> Message {
    Message::User(text.into())
}

#[test]
fn each_prompt_goes_on_from_the_last_until_the_budget_takes_the_oldest_step() {
    let seen = |text| Observation::new(text).with_actions(["x", "y"]);
    let mut episode = EpisodeRecord::new(Opening::new("Rules.", seen("One.")));
    let first = user("Rules.\nAnswer.\n\nA note.\nOne.\nOptions: x, y");
    assert_eq!(chat(&episode, Ask::Action, 9), std::slice::from_ref(&first));
    episode.push("x", Step::new(seen("Two."), 0.0));
    let second = [first, Message::Action("x".into()), user("Two.\nOptions: x, y")];
    assert_eq!(chat(&episode, Ask::Action, 9), second);
    episode.push("y", Step::new(seen("End."), 1.0).finish(Outcome::Win));
    let last = [Message::Action("y".into()), user("End.\nReward: 1\nWrite your note.")];
    assert_eq!(chat(&episode, Ask::Note, 9), [&second[..], &last].concat());
    let cut = [user("Rules.\nAnswer.\n\nA note.\nTwo.\nOptions: x, y")];
    assert_eq!(chat(&episode, Ask::Note, 3), [&cut[..], &last].concat());
}

#[test]
fn a_calls_result_is_a_turn_of_its_own() {
    let tool = Tool::new("open", "Opens.", json!({"type": "object"}));
    let opening = Opening::new("Rules.", Observation::new("Go.")).with_tools([tool]);
    let mut episode = EpisodeRecord::new(opening);
    episode.push("Hm.", Step::new(Observation::new("No call."), 0.0).invalid());
    episode.push(CALL, Step::new(Observation::new("Empty."), 0.0));
    let expected = [
        user("Rules.\nAnswer.\n\nA note.\nGo.\nYour action?"),
        Message::Action("Hm.".into()),
        user("No call.\nYour action?"),
        Message::Call(ToolCall::find(CALL).unwrap(), "Empty.".into()),
    ];
    assert_eq!(chat(&episode, Ask::Action, 9), expected);
    let text = layout(999).prompt(&[], &episode, &[], Ask::Action, str::len).unwrap().text;
    let listed = r#"{"name": "open", "description": "Opens.", "parameters": {"type": "object"}}"#;
    assert!(text.starts_with(&format!("Rules.\n{listed}\n")), "{text}");
}

#[test]
fn a_call_in_the_thinking_is_not_made() {
    let response =
        format!("<think>{}</think><tool_call>\n{CALL}</tool_call>", CALL.replace('2', "1"));
    assert_eq!(Style::Tagged.read_call(&response).unwrap().to_string(), CALL);
    assert_eq!(Style::Bare.read_call(r#"{"name": "open"}"#), None);
}
