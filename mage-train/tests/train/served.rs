//! A served model's failures, against a mock on the loopback address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use mage_train::{
    Checkpoint, Concurrent, Control, Error, MetaEpisode, Report, Run, Served, Session, Trainer,
    World,
};
use serde_json::{Value, json};

use crate::common::*;

/// A status with any further headers, and a body.
type Reply = (&'static str, String);

fn completion(request: &Value) -> Reply {
    let first =
        &request["response_format"]["json_schema"]["schema"]["properties"]["action"]["enum"][0];
    let content =
        if first.is_null() { "A note.".into() } else { json!({"action": first}).to_string() };
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2});
    ("200 OK", json!({"choices": [{"message": {"content": content}}], "usage": usage}).to_string())
}

/// The address of a server that gives `reply` each request and its number.
fn mock(reply: impl Fn(usize, &Value) -> Reply + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1/", listener.local_addr().unwrap());
    let reply = Arc::new(reply);
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let reply = reply.clone();
            std::thread::spawn(move || serve(&stream.unwrap(), |request| reply(number, request)));
        }
    });
    url
}

fn against(
    overrides: &[&str],
    control: Option<Control>,
    reply: impl Fn(usize, &Value) -> Reply + Send + Sync + 'static,
) -> Result<(Report, Vec<MetaEpisode>), Error> {
    let url = format!("policy.url={}", mock(reply));
    let config =
        config("process", &[&[&url, "policy.model=mock", "eval.tasks=4"], overrides].concat());
    evaluate(
        &config,
        &doors(None, |_, step| Ok(step)),
        &mut Concurrent::new(Served::new(&config)?),
        control,
    )
}

fn serve(mut stream: &TcpStream, reply: impl Fn(&Value) -> Reply) {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    assert!(head[0].starts_with("POST /v1/chat/completions "));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let (status, body) = reply(&serde_json::from_reader(reader.take(length.unwrap())).unwrap());
    let length = body.len();
    let _ = write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    );
}

#[test]
fn it_plays_with_every_memory_and_control_and_counts_its_tokens() {
    for (memory, control, requests) in [
        ("reflection", None, 20),
        ("both", Some(Control::Blank), 12),
        ("history", Some(Control::Shuffled), 24),
        ("rewrite", None, 20),
        ("rewrite", Some(Control::Shuffled), 32),
        ("window", Some(Control::Blank), 12),
        ("none", None, 12),
    ] {
        let overrides = [&format!("meta.memory={memory}"), "prompt.system=Be brief."];
        let (report, _) = against(&overrides, control, |_, request| {
            assert_eq!(
                (&request["model"], &request["messages"][0]["content"]),
                (&json!("mock"), &json!("Be brief."))
            );
            completion(request)
        })
        .unwrap();
        let usage = report.usage.unwrap();
        assert_eq!((usage.requests, usage.prompt_tokens), (requests, 10 * requests));
        assert_eq!((report.invalid, report.all.episodes[2].reward), (0.0, 0.5));
    }
}

#[test]
fn no_more_requests_are_under_way_than_it_is_allowed() {
    let now = AtomicUsize::new(0);
    let result = against(&["policy.concurrency=2", "policy.retries=0"], None, move |_, request| {
        let busy = now.fetch_add(1, SeqCst) >= 2;
        std::thread::sleep(Duration::from_millis(5));
        now.fetch_sub(1, SeqCst);
        if busy { ("503 Busy", String::new()) } else { completion(request) }
    });
    assert_eq!(result.unwrap().0.usage.unwrap().retries, 0);
}

#[test]
fn passing_failures_are_retried_no_sooner_than_the_server_asks() {
    let start = Instant::now();
    let (report, _) = against(
        &["policy.concurrency=1", "policy.note_tokens=20"],
        None,
        move |number, request| match number {
            0 => ("429 Slow down\r\nRetry-After: 1", String::new()),
            _ if start.elapsed() < Duration::from_secs(1) => ("400 Too soon", String::new()),
            3 => ("502 Bad gateway\r\nRetry-After: Wed, 21 Oct 2015 07:28:00 GMT", String::new()),
            5 => ("200 OK", "<html>".into()),
            _ if request["max_tokens"].is_number() => {
                ("400 No", "Use max_completion_tokens.".into())
            }
            _ => completion(request),
        },
    )
    .unwrap();
    assert_eq!(report.usage.unwrap().retries, 3);
}

#[test]
fn lasting_failures_are_named() {
    for (status, is_input, cause) in [
        ("401 Unauthorized", true, "OPENAI_API_KEY"),
        ("404 Not found", true, "404 Not Found: its words"),
        ("307 Moved\r\nLocation: /elsewhere", true, "307"),
        ("500 Broken", false, "its words (2 tries)"),
        ("429 Later\r\nRetry-After: 86400", false, "a wait of 86400 s"),
    ] {
        let error = against(&["policy.retries=1"], None, move |_, _| (status, "its words".into()))
            .unwrap_err();
        assert!(error.is_input() == is_input && error.to_string().contains(cause), "{error}");
    }
    let error = against(&["policy.retries=0", "policy.timeout=0.05"], None, |_, request| {
        std::thread::sleep(Duration::from_secs(60));
        completion(request)
    });
    assert!(error.unwrap_err().to_string().contains("within policy.timeout"));
}

#[test]
fn a_served_model_takes_the_other_seat() {
    let play = |url: String| {
        let config =
            config("kuhn", &[&format!("eval.opponents=['served:Mock@{url}']"), "eval.tasks=4"]);
        evaluate(&config, &World::of(&config).unwrap(), &mut Blind, None)
    };
    let (_, played) = play(mock(|_, request| {
        assert_eq!(request["model"], "Mock");
        completion(request)
    }))
    .unwrap();
    for theirs in played.iter().map(|played| &played.opponent_episodes[0]) {
        assert!(["check", "call"].contains(&theirs.steps[0].action.as_str()));
        assert_eq!(theirs.note.as_deref(), Some("A note."));
    }
    let refusal = play(mock(|_, _| ("404 Not Found", "{}".into()))).unwrap_err().to_string();
    assert!(refusal.starts_with("opponent `served:Mock@"), "{refusal}");
}

#[test]
fn a_served_opponent_is_tried_before_any_play() {
    let check = |url: String| {
        let config = config("kuhn", &[&format!("eval.opponents=['served:Mock@{url}']")]);
        Trainer::new(&config, &World::of(&config).unwrap()).check_opponents()
    };
    check(mock(|_, request| completion(request))).unwrap();
    let refusal = check(mock(|_, _| ("404 Not Found", "no such model".into()))).unwrap_err();
    assert!(refusal.is_input() && refusal.to_string().contains("no such model"), "{refusal}");
}

#[test]
fn every_ordinary_shape_of_reply_is_read() {
    let answer = r#"{"action": "left"}"#;
    for message in [
        json!({"content": [{"type": "thinking", "text": "right"}, {"type": "text", "text": answer}]}),
        json!({"content": format!("Here it is:\n```json\n{answer}\n```")}),
        json!({"content": format!(r#"<think>{{"action": "right"}}?</think>{answer}"#)}),
        json!({"content": null, "tool_calls": [{"function": {"arguments": answer}}]}),
    ] {
        let body = json!({"choices": [{"message": message}]}).to_string();
        let (_, played) =
            against(&["meta.episodes=1"], None, move |_, _| ("200 OK", body.clone())).unwrap();
        assert!(played.iter().all(|one| one.turns[0].content == "left"), "{message}");
    }
}

#[test]
fn an_error_with_status_200_is_retried_and_never_scored() {
    let (report, _) = against(&["policy.concurrency=1"], None, |number, request| match number {
        2 => (
            "200 OK",
            json!({"choices": [{"message": {"content": ""}, "finish_reason": "error"}]})
                .to_string(),
        ),
        _ => completion(request),
    })
    .unwrap();
    assert_eq!((report.invalid, report.usage.unwrap().retries), (0.0, 1));
}

#[test]
fn only_the_fields_that_were_set_are_sent() {
    let only = |names: &'static str| {
        move |_, request: &Value| {
            let mut sent: Vec<_> = request.as_object().unwrap().keys().cloned().collect();
            sent.sort();
            match sent.join(" ") == names {
                true => completion(request),
                false => ("404 Not Found", sent.join(" ")),
            }
        }
    };
    against(&["meta.episodes=1"], None, only("messages model response_format seed")).unwrap();
    let own = [
        "meta.episodes=1",
        "eval.top_k=5",
        "policy.action_tokens=9",
        "policy.request.effort='low'",
    ];
    against(&own, None, only("effort max_tokens messages model response_format seed top_k"))
        .unwrap();
}

#[test]
fn a_prompt_that_the_server_cut_is_noticed() {
    let config = config("process", &["policy.model=mock", "meta.episodes=1"]);
    let url = mock(|_, _| {
        let usage = json!({"prompt_tokens": 256});
        (
            "200 OK",
            json!({"choices": [{"message": {"content": "left"}}], "usage": usage}).to_string(),
        )
    });
    let wordy = format!("prompt.wording.reading={}", "word ".repeat(300));
    let config = config.with(&[format!("policy.url={url}"), wordy]).unwrap();
    let played = evaluate(
        &config,
        &doors(None, |_, step| Ok(step)),
        &mut Concurrent::new(Served::new(&config).unwrap()),
        None,
    );
    assert!(played.unwrap_err().to_string().contains("read only 256 tokens"));
}

#[test]
fn tools_travel_in_the_apis_own_fields() {
    let url = mock(|_, request| {
        assert_eq!(request["tools"][0]["function"]["parameters"]["required"], json!(["to", "why"]));
        let messages = request["messages"].as_array().unwrap();
        for pair in messages.windows(2).filter(|pair| pair[0]["role"] == "assistant") {
            let call = &pair[0]["tool_calls"][0];
            assert_eq!(call["function"]["arguments"], r#"{"to":2,"why":"so"}"#);
            assert_eq!(
                pair[1],
                json!({"role": "tool", "tool_call_id": call["id"], "content": "A dial."})
            );
        }
        let function = json!({"name": "turn", "arguments": r#"{"to": 2, "why": "so"}"#});
        let message = match request["tool_choice"].as_str().unwrap() {
            "required" => json!({"content": "Let me see.", "tool_calls": [{"function": function}]}),
            _ => json!({"content": format!("A note on {} messages.", messages.len())}),
        };
        ("200 OK", json!({"choices": [{"message": message}]}).to_string())
    });
    let config =
        config("process", &[&format!("policy.url={url}"), "policy.model=mock", "eval.tasks=2"]);
    let mut agent = Concurrent::new(Served::new(&config).unwrap());
    let (report, played) = evaluate(&config, &crate::tools::dial(), &mut agent, None).unwrap();
    assert_eq!((report.invalid, report.all.episodes[2].reward), (0.0, 2.0));
    assert_eq!(played[0].episodes[0].note.as_deref(), Some("A note on 6 messages."));
}

#[test]
fn it_fills_a_memory_with_its_own_notes_and_is_tested_with_them() {
    let url = format!("policy.url={}", mock(|_, request| completion(request)));
    let embedder =
        GRANITE.replace("policy.model", "method.embedder").replace("granitemoehybrid", "bert");
    let keys = [&url, &embedder, "policy.model=mock", "train.updates=2", "eval.every=0"];
    let config = config("a-mem", &keys);
    let world = World::of(&config).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let mut served = Concurrent::new(Served::new(&config).unwrap());
    let mut run = Run::new(dir.path(), &config).unwrap();
    run.train_with(&mut Session::new(&world), |_| Ok(served.clone())).unwrap();

    let config = Run::open(dir.path()).unwrap().config_at(Checkpoint::Last).unwrap();
    let (_, played) = evaluate(&config, &world, &mut served, None).unwrap();
    let turns = &played[0].turns;
    assert_eq!(
        (turns.len(), turns[0].prompt.matches("Recalled (A note.): A note.").count()),
        (1, 1)
    );
}

#[test]
fn a_server_gets_its_own_message_back_with_one_call_and_in_an_order_that_it_takes() {
    let arguments = r#"{"to": 2, "why": 123456789012345678901234567890}"#;
    let url = mock(move |_, request| {
        assert_eq!(request["parallel_tool_calls"], false);
        let messages = request["messages"].as_array().unwrap();
        if messages.windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user") {
            return (
                "400 No",
                json!({"error": {"message": "Expected role assistant"}}).to_string(),
            );
        }
        let function = json!({"name": "turn", "arguments": arguments});
        let call =
            json!({"id": "abc", "type": "function", "function": function, "signature": "xyz"});
        let said = |calls| json!({"role": "assistant", "content": "So.", "reasoning_content": "Hm.", "tool_calls": calls});
        for pair in messages.windows(2).filter(|pair| pair[0]["role"] == "assistant") {
            assert_eq!((&pair[0], &pair[1]["tool_call_id"]), (&said(json!([call])), &json!("abc")));
        }
        let message = match request["tool_choice"] == "required" {
            true => said(json!([call, call])),
            false => json!({"content": format!("A note on {} messages.", messages.len())}),
        };
        ("200 OK", json!({"choices": [{"message": message}]}).to_string())
    });
    let config =
        config("process", &[&format!("policy.url={url}"), "policy.model=mock", "eval.tasks=2"]);
    let mut agent = Concurrent::new(Served::new(&config).unwrap());
    let (_, played) = evaluate(&config, &crate::tools::dial(), &mut agent, None).unwrap();
    let episode = &played[0].episodes[0];
    assert_eq!(episode.steps[0].action, format!(r#"{{"name": "turn", "arguments": {arguments}}}"#));
    assert_eq!(episode.note.as_deref(), Some("A note on 5 messages."));
}
