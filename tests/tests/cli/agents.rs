//! `serve-agent`, and served models.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use mage_tests::{Desk, QUICK, binary};
use serde_json::{Value, json};

/// What a program that runs the environment would send, to show `played` to the agent.
fn requests(played: &Value) -> Vec<Value> {
    let id = &played["task"];
    let mut requests = Vec::new();
    for episode in played["episodes"].as_array().unwrap() {
        let observations = episode["observations"].as_array().unwrap();
        for (index, observation) in observations.iter().enumerate() {
            requests.push(json!({
                "type": if index == 0 { "start" } else { "step" }, "id": id, "task": id,
                "instructions": episode["instructions"], "observation": observation,
                "actions": episode["actions"][index], "done": index + 1 == observations.len(),
            }));
        }
    }
    // An evaluation takes no note after the last episode.
    *requests.last_mut().unwrap() = json!({"type": "close", "id": id});
    requests
}

#[test]
fn serve_agent_gives_the_responses_of_eval() {
    serves_as_eval_plays("");
    serves_as_eval_plays(
        "--set meta.memory=rewrite --set policy.notes=quotes --set meta.episodes=5",
    );
}

fn serves_as_eval_plays(settings: &str) {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} {settings} --out run"));
    let flags = "run --backend cpu --set eval.temperature=1";
    desk.ok(&format!("eval {flags} --tasks 100 --transcripts t.jsonl"));
    let played = desk.lines("t.jsonl");
    let lines: String =
        played.iter().flat_map(requests).map(|request| format!("{request}\n")).collect();
    fs::write(
        desk.path("in"),
        format!("nonsense\n{{\"type\":\"step\",\"id\":\"a\",\"observation\":\"\"}}\n{lines}"),
    )
    .unwrap();

    let ran = desk.finish(
        desk.command(&format!("serve-agent {flags}")).stdin(File::open(desk.path("in")).unwrap()),
    );
    let replies: Vec<Value> =
        ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        replies[0]["error"].is_string()
            && replies[1]["error"].is_string()
            && replies[1]["id"] == "a"
    );
    let said = |turn: &Value| ["response", "action", "note"].map(|key| turn[key].clone());
    let served: Vec<_> =
        replies.iter().filter(|reply| reply["response"].is_string()).map(said).collect();
    let turns = played.iter().flat_map(|played| played["turns"].as_array().unwrap());
    assert_eq!(served, turns.map(said).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs Python"]
fn module_plays_a_run_from_python() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    fs::write(desk.path("mage_bridge.py"), desk.ok("python-module")).unwrap();
    let script = r#"
import sys
from mage_bridge import Agent, Opening, Step
with Agent("run", "--backend", "cpu", mage=sys.argv[1]) as agent:
    for task in range(2):
        assert agent.start(Opening("Play.", "You hold a king.", ["bet", "check"])) in ("bet", "check")
        assert agent.step(Step("They bet.", actions=["call"])) == "call"
        print(type(agent.step(Step("You win 2.", 2, done=True))).__name__)
        memory = agent.recall()
        agent.forget()
        assert agent.recall() == []
        agent.remember([*memory, "They bluff."])
        assert [one["note"] for one in agent.recall()] == [memory[0]["note"], "They bluff."]
        agent.forget()
"#;
    let ran = desk.finish(
        Command::new("python3").args(["-c", script]).arg(binary()).current_dir(desk.path("")),
    );
    assert_eq!(ran.out, "str\nstr\n", "{}", ran.err);
}

#[test]
fn a_served_model_is_not_trained_and_its_key_is_sent_but_never_shown() {
    let desk = Desk::default();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let served = format!(
        "kuhn --set policy.url=http://{}/v1 --set policy.model=m",
        listener.local_addr().unwrap()
    );
    desk.refuses(&format!("train {served}"), "can be evaluated, but not trained");
    let server = std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
        let echo = lines.find(|line| line.starts_with("authorization")).unwrap();
        write!(stream, "HTTP/1.1 401 No\r\nContent-Length: {}\r\n\r\n{echo}", echo.len()).unwrap();
        lines.for_each(drop);
    });
    let ran = desk.finish(
        desk.command(&format!("eval {served} --tasks 1")).env("OPENAI_API_KEY", "sk-secret"),
    );
    assert!(ran.err.contains("Bearer [the key]") && !ran.err.contains("sk-secret"), "{}", ran.err);
    drop(server.join());
}
