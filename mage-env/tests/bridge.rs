//! The bridge, with `sh` scripts and this test binary as its children.
#![cfg(unix)]

use std::fs::{self, OpenOptions};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use mage_env::{Bridge, Env, Error, Minesweeper, NextCall, Reset, Split, conformance, serve};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

#[expect(dead_code, reason = "the example's `main` is not called here")]
#[path = "../examples/guess.rs"]
mod guess;

const PATIENT: Duration = Duration::from_secs(30);
const OPENING: &str = r#"{"id":0,"instructions":"Rules.","observation":"Start."}"#;

fn request() -> Reset {
    Reset::new(Split::Train, 71)
}

fn sh(script: &str, arguments: &[&str], timeout: Duration) -> Bridge {
    Bridge::start(&[&["sh", "-c", script, "sh"], arguments].concat(), 1, timeout).unwrap()
}

/// The error from a child that opens an episode, reads a step and then runs `script`.
fn failure(script: &str, timeout: Duration) -> String {
    let script = format!("read -r _; echo \"$1\"; read -r _; echo last words >&2; {script}");
    let mut env = sh(&script, &[OPENING], timeout).env();
    env.reset(&request()).unwrap();
    let start = Instant::now();
    let Err(Error::Failed(message)) = env.step("jump") else { panic!("{script} did not fail") };
    assert!(start.elapsed() < Duration::from_secs(10), "{script}");
    assert!(message.contains(r#"{"type":"step","id":0,"action":"jump"}"#), "{message}");
    assert!(message.len() < 6000);
    message
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENT, "{what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Does its work only in a copy of this binary that one of the tests below has started.
#[test]
#[ignore = "a child process for the other tests"]
fn helper() {
    if env::var_os("HELPER_SERVES").is_some() {
        let replies = OpenOptions::new().write(true).open("/dev/fd/3").unwrap();
        serve(|| Ok(Box::new(Minesweeper::new())), io::stdin(), replies).unwrap();
    } else if let Ok(folder) = env::var("HELPER_FOLDER") {
        let _bridge = sh(STUBBORN, &[&folder], PATIENT);
        thread::sleep(PATIENT);
    }
}

fn minesweeper(workers: usize) -> Bridge {
    // The test harness prints on standard output, so the replies take another descriptor.
    let script = "HELPER_SERVES=1 exec \"$0\" --ignored --exact helper 3>&1 >&2";
    let binary = env::current_exe().unwrap();
    Bridge::start(&["sh", "-c", script, binary.to_str().unwrap()], workers, PATIENT).unwrap()
}

#[test]
fn a_served_environment_conforms_and_plays_as_it_does_directly() {
    let bridge = minesweeper(2);
    conformance::check(|| bridge.env(), (0..10).map(|task| Reset::new(Split::Test, task))).unwrap();
    thread::scope(|scope| {
        for task in 0..8 {
            let mut far = bridge.env();
            let mut near = Minesweeper::new();
            scope.spawn(move || {
                let mut request = Reset::new(Split::Validation, task);
                request.seed = u64::MAX;
                assert_eq!(far.reset(&request).unwrap(), near.reset(&request).unwrap());
                while let Some(action) = far.teacher() {
                    assert_eq!(far.step(&action).unwrap(), near.step(&action).unwrap());
                }
                assert!(near.teacher().is_none());
            });
        }
    });
}

#[test]
fn more_announcements_than_a_pipe_holds_do_not_deadlock() {
    let bridge = minesweeper(1);
    let mut envs: Vec<_> = (0..2000).map(|_| bridge.env()).collect();
    envs.iter_mut().for_each(|env| env.announce(NextCall::Reset(&request())).unwrap());
    let expected = Minesweeper::new().reset(&request()).unwrap();
    assert!(envs.iter_mut().rev().all(|env| env.reset(&request()).unwrap() == expected));
    envs[0].announce(NextCall::Step("A1")).unwrap();
    assert!(envs[0].step("A2").unwrap_err().to_string().contains("was announced"));
}

#[test]
fn requests_are_pipelined_and_replies_may_come_in_any_order() {
    let second = r#"{"id":1,"instructions":"Second.","observation":"","extra":1,"actions":null}"#;
    let script = r#"read -r _; read -r _; printf '%s\r\n\n%s\n' "$2" "$1""#;
    let bridge = sh(script, &[OPENING, second], PATIENT);
    let mut envs = [bridge.env(), bridge.env()];
    envs.iter_mut().for_each(|env| env.announce(NextCall::Reset(&request())).unwrap());
    let rules = envs.map(|mut env| env.reset(&request()).unwrap().instructions);
    assert_eq!(rules, ["Rules.", "Second."]);
}

#[test]
fn time_in_the_queue_does_not_count_against_a_request() {
    let script = r#"for id in 0 1 2 3 4 5 6 7 8 9; do read -r _; sleep 0.3
        echo '{"id":'$id',"instructions":"","observation":""}'; done"#;
    let bridge = sh(script, &[], Duration::from_secs(2));
    let mut envs: Vec<_> = (0..10).map(|_| bridge.env()).collect();
    envs.iter_mut().for_each(|env| env.announce(NextCall::Reset(&request())).unwrap());
    assert!(envs[9].reset(&request()).is_ok());
}

#[test]
fn a_broken_child_is_reported_with_the_request_and_its_last_words() {
    let step = |fields: &str| format!(r#"echo '{{"id":0,"observation":"",{fields}}}'"#);
    for (script, expected) in [
        ("exit 3".into(), "exit status: 3"),
        ("sleep 60 & exit 4".into(), "exit status: 4"),
        ("exec >&-; sleep 60".into(), "closed its standard output"),
        ("echo hello".into(), "not a reply"),
        (r#"echo '{"id":9}'"#.into(), "matches no waiting request"),
        (r#"echo '{"id":0,"error":"no floor"}'"#.into(), "reported an error: no floor"),
        ("cat /dev/zero".into(), "longer than 4 MiB"),
        (step(r#""reward":NaN,"done":true"#), "not finite"),
        (step(r#""reward": -Infinity,"done":true"#), "not finite"),
        (step(r#""reward":1e999,"done":true"#), "out of range"),
        (step(r#""reward":null,"done":true"#), "without a finite `reward`"),
        (step(r#""reward":1"#), "without `done`"),
        (step(r#""reward":1,"done":false,"actions":[]"#), "no `actions`"),
        (step(r#""reward":1,"done":false,"actions":["……"]"#), "more than one"),
        (step(r#""reward":1,"done":false,"outcome":"win""#), "`outcome`"),
    ] {
        let message = failure(&script, PATIENT);
        assert!(message.contains(expected) && message.ends_with("last words"), "{message}");
    }
}

#[test]
fn a_restarting_bridge_blames_one_instance_and_serves_later_ones() {
    // It answers a first reset, unless its task is 13.
    let script = r#"read -r line; case $line in *'"task":13'*) exit 3;; esac
        echo '{"id":2,"instructions":"","observation":"Again."}'; cat >/dev/null"#;
    let bridge = sh(script, &[], Duration::from_secs(60)).restarting();
    let mut culprit = bridge.env();
    let mut neighbour = bridge.env();
    assert!(matches!(culprit.reset(&Reset::new(Split::Train, 13)), Err(Error::Failed(_))));
    assert!(matches!(neighbour.reset(&request()), Err(Error::Lost(_))));
    assert_eq!(bridge.env().reset(&request()).unwrap().observation.text, "Again.");
}

#[test]
fn an_episode_that_is_over_at_its_reset_is_refused() {
    let script = r#"read -r _; echo '{"id":0,"instructions":"","observation":"","done":true}'"#;
    let error = sh(script, &[], Duration::from_secs(60)).env().reset(&request()).unwrap_err();
    assert!(error.to_string().contains("`done` to a reset"), "{error}");
}

#[test]
fn a_chat_or_tools_that_cannot_be_read_are_refused_and_other_values_are_the_childs_own() {
    let reset = |field: &str| {
        let reply = format!(r#"{{"id":0,"instructions":"","observation":"Go.",{field}}}"#);
        sh(r#"read -r _; echo "$1""#, &[&reply], Duration::from_secs(60)).env().reset(&request())
    };
    let chat = reset(r#""messages":[{"role":"system","content":"Hi."}]"#).unwrap().messages;
    assert_eq!(chat[0].content, "Hi.");
    for name in ["messages", "tools"] {
        let error = reset(&format!(r#""{name}":["Hi.",{{"role":"user"}}]"#)).unwrap_err();
        assert!(error.to_string().contains(&format!("`{name}` that cannot be read")), "{error}");
        assert!(reset(&format!(r#""{name}":3"#)).is_ok());
    }
}

#[test]
fn a_child_that_hangs_times_out_even_while_it_floods_standard_error() {
    for script in ["sleep 60", "yes noise >&2"] {
        assert!(failure(script, Duration::from_secs(1)).contains("did not answer within 1 s"));
    }
}

#[test]
fn a_child_that_never_reads_cannot_block_a_large_request() {
    let mut request = request();
    request.opponent = Some("x".repeat(1 << 20));
    let bridge = sh("sleep 60", &[], Duration::from_millis(200));
    let first = bridge.env().reset(&request).unwrap_err().to_string();
    assert!(first.contains("did not answer") && first.len() < 1000);
    assert_eq!(bridge.env().reset(&request).unwrap_err().to_string(), first);
}

#[test]
fn bad_settings_are_input_errors_and_no_shell_reads_the_command() {
    let cases: [(&[&str], _, _); 5] = [
        (&[], 1, PATIENT),
        (&["cat"], 0, PATIENT),
        (&["cat"], 257, PATIENT),
        (&["cat"], 1, Duration::ZERO),
        (&["true; true"], 1, PATIENT),
    ];
    for (command, workers, timeout) in cases {
        assert!(matches!(Bridge::start(command, workers, timeout), Err(Error::Input(_))));
    }
    let reply = r#"{"id":0,"error":"no $HOME; *","bad_input":true}"#;
    let result = sh("read -r _; echo \"$1\"", &[reply], PATIENT).env().reset(&request());
    assert!(matches!(result, Err(Error::Input(message)) if message == "no $HOME; *"));
}

/// A child that ignores the end of its input, and has a child of its own.
const STUBBORN: &str = r#"sleep 60 & echo $$ $! >"$1/draft"; mv "$1/draft" "$1/pids"; wait"#;

fn family(folder: &Path) -> Vec<String> {
    eventually("the child never started", || folder.join("pids").exists());
    fs::read_to_string(folder.join("pids")).unwrap().split_whitespace().map(Into::into).collect()
}

/// A live process's group. A zombie counts as gone, since not every container reaps them.
fn group(pid: &str) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    fields[2].parse().ok().filter(|_| fields[0] != "Z")
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn children_end_with_the_last_instance() {
    let folder = tempfile::tempdir().unwrap();
    let env = sh(STUBBORN, &[folder.path().to_str().unwrap()], PATIENT).env();
    let pids = family(folder.path());
    assert!(pids.iter().all(|pid| group(pid).is_some()));
    drop(env);
    eventually("a process outlived the bridge", || pids.iter().all(|pid| group(pid).is_none()));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn children_are_out_of_reach_of_ctrl_c_but_end_when_the_parent_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    let mut parent = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "--exact", "helper"])
        .env("HELPER_FOLDER", folder.path())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .unwrap();
    let pids = family(folder.path());
    // A terminal signals the foreground process group.
    assert!(pids.iter().all(|pid| group(pid).is_some_and(|group| group != parent.id())));
    parent.kill().unwrap();
    parent.wait().unwrap();
    eventually("a process outlived its parent", || pids.iter().all(|pid| group(pid).is_none()));
}

fn served(requests: &[u8]) -> Vec<Value> {
    let mut replies = Vec::new();
    serve(|| Ok(Box::new(guess::Guess::default())), requests, &mut replies).unwrap();
    serde_json::Deserializer::from_slice(&replies).into_iter().map(Result::unwrap).collect()
}

#[test]
fn the_server_answers_bad_requests_and_goes_on() {
    let replies = served(
        br#"hello
        {"type":"dance","id":1}
        {"type":"step","id":2,"action":"1"}
        {"type":"reset","id":3,"split":"train","task":2147483648,"episode":1}
        {"type":"reset","id":4,"split":"test","task":0,"episode":1}
        {"type":"close","id":4}
        {"type":"step","id":4,"action":"1"}"#,
    );
    let ids: Vec<_> = replies.iter().map(|reply| reply["id"].clone()).collect();
    assert_eq!(json!(ids), json!([null, 1, 2, 3, 4, 4, 4]));
    let failed: Vec<_> = replies.iter().map(|reply| reply["error"].is_string()).collect();
    assert_eq!(failed, [true, true, true, true, false, false, true]);
    assert_eq!(replies[5], json!({"id": 4}));
}

#[test]
fn the_rust_example_conforms_and_can_be_won() {
    let requests = || (0..50).map(|task| Reset::new(Split::Train, task));
    conformance::check(|| Box::new(guess::Guess::default()), requests()).unwrap();
    let mut env = guess::Guess::default();
    let wins = (1..=7).filter(|guess| {
        env.reset(&request()).unwrap();
        env.step(&guess.to_string()).unwrap().reward == 1.0
    });
    assert_eq!(wins.count(), 1);
}

/// Raw bytes, or a sound reply in which some fields have been replaced or added.
fn lines() -> impl Strategy<Value = Vec<u8>> {
    let key = "id|type|observation|reward|done|actions|outcome|valid|error|bad_input|task";
    let value = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        (-1..2).prop_map(Value::from),
        "win|step|close|.{0,400}".prop_map(Value::from),
        prop::collection::vec("[a…]{0,3}", 0..3).prop_map(Value::from),
    ];
    let near_miss = prop::collection::vec((key, value), 0..3).prop_map(|changes| {
        let mut line = json!({"id": 0, "observation": "", "reward": 0, "done": false});
        changes.into_iter().for_each(|(key, value)| line[key] = value);
        line.to_string().into_bytes()
    });
    prop_oneof![prop::collection::vec(any::<u8>(), 1..200), near_miss]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn any_reply_gives_a_sound_step_or_an_error(line in lines()) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &line).unwrap();
        let script = "read -r _; echo \"$1\"; read -r _; cat \"$2\"";
        let mut env = sh(script, &[OPENING, file.path().to_str().unwrap()], PATIENT).env();
        env.reset(&request()).unwrap();
        match env.step("jump") {
            Ok(step) => prop_assert!(step.reward.is_finite() && (step.done || step.outcome.is_none())),
            Err(Error::Failed(message)) => prop_assert!(message.contains("jump")),
            Err(error) => prop_assert!(matches!(error, Error::Input(_))),
        }
    }

    #[test]
    fn the_server_answers_every_line_once(line in lines()) {
        let lines = line.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        prop_assert_eq!(served(&line).len(), lines.count());
    }
}

#[test]
fn a_position_is_read_or_its_flaw_is_named() {
    let start = |reply: Value| {
        let bridge = sh("read -r _; echo \"$1\"; read -r _", &[&reply.to_string()], PATIENT);
        bridge.env().reset_both(&request()).map_err(|error| error.to_string())
    };
    let seats =
        json!([{"observation": "Hidden.", "instructions": "Yours."}, {"observation": "Go."}]);
    let sound = json!({"id": 0, "instructions": "Rules.", "turn": "second", "seats": seats});
    let [first, second] = start(sound.clone()).unwrap().unwrap().views;
    assert_eq!([first.instructions, first.observation.text], ["Yours.", ""]);
    assert_eq!([second.instructions, second.observation.text], ["Rules.", "Go."]);

    for (field, value, cause) in [
        ("turn", json!(1), "`turn` that is not"),
        ("turn", json!(null), "gave no `turn`"),
        ("seats", json!([{}]), "each of two `seats`"),
        ("seats", json!([{}, {}]), "without an `observation`"),
        ("seats", json!([{"outcome": "win"}, {}]), "gave an `outcome`"),
        ("instructions", json!(null), "`instructions` for both"),
    ] {
        let mut reply = sound.clone();
        reply[field] = value;
        assert!(start(reply).unwrap_err().contains(cause), "{cause}");
    }
    // A child for one player may have used these names for ends of its own.
    let own =
        json!({"id": 0, "instructions": "Rules.", "observation": "Go.", "turn": 1, "seats": 4});
    assert_eq!(start(own), Ok(None));
}
