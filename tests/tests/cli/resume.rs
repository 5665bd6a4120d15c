use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use mage_tests::{Desk, QUICK};
use serde_json::Value;

use crate::population::LEAGUE;

/// Prioritised sampling gives the loop a state of its own to restore.
const LONGER: &str = "--set train.updates=40 --set population.sampling=prioritised";

/// A run's last weights and optimiser, and its metrics without their timings.
pub fn result(desk: &Desk, run: &str, update: u32) -> ([Vec<u8>; 2], Vec<Value>) {
    let files = ["weights", "adam_square"]
        .map(|name| desk.read(&format!("{run}/checkpoints/update-{update:06}/{name}.safetensors")));
    let mut metrics = desk.lines(&format!("{run}/metrics.jsonl"));
    metrics
        .iter_mut()
        .for_each(|line| line.as_object_mut().unwrap().retain(|key, _| !key.ends_with("seconds")));
    (files, metrics)
}

/// Starts a command, and returns once `file` exists.
fn start(desk: &Desk, line: &str, file: &str) -> Child {
    let mut child = desk.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !desk.path(file).exists() {
        assert!(
            child.try_wait().unwrap().is_none() || desk.path(file).exists(),
            "{line} never wrote {file}"
        );
        std::thread::sleep(Duration::from_millis(2));
    }
    child
}

#[test]
fn a_killed_run_resumes_to_the_same_bits() {
    kill_and_resume(LONGER);
}

#[test]
fn a_killed_league_resumes_to_the_same_bits() {
    // Snapshots come and go between checkpoints.
    kill_and_resume(&format!("{LONGER} {LEAGUE} --set train.checkpoint_every=5"));
}

fn kill_and_resume(settings: &str) {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} {settings} --out unbroken"));
    let resume = "train --resume killed --backend cpu";
    for (line, file) in [
        (format!("train {QUICK} {settings} --out killed"), "killed/config.toml"),
        (resume.into(), "killed/checkpoints/update-000000"),
        (resume.into(), "killed/transcripts/update-000010.jsonl"),
    ] {
        let mut child = start(&desk, &line, file);
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success());
    }
    desk.ok(resume);
    assert!(result(&desk, "killed", 40) == result(&desk, "unbroken", 40));
}

#[test]
#[cfg(unix)]
fn a_signal_saves_and_exits_and_meanwhile_the_folder_is_locked() {
    for signal in ["-INT", "-TERM"] {
        let desk = Desk::default();
        let line = format!(
            "train {QUICK} --set train.updates=100000 --set train.checkpoint_every=100000 --set \
             eval.every=0 --out run"
        );
        let mut child = start(&desk, &line, "run/transcripts");
        let second = desk.run("train --resume run --backend cpu");
        Command::new("sh")
            .args(["-c", "kill $0 $1", signal, &child.id().to_string()])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(second.code == Some(2) && second.err.contains("another process"), "{}", second.err);
        assert!(
            desk.path(format!(
                "run/checkpoints/update-{:06}",
                desk.lines("run/metrics.jsonl").len()
            ))
            .exists()
        );
    }
}

#[test]
fn a_damaged_checkpoint_falls_back_to_the_one_before() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    let expected = result(&desk, "run", 6);
    for name in ["weights.safetensors", "state.json", "manifest.json", "tokenizer.json"] {
        let name = format!("run/checkpoints/update-000006/{name}");
        let mut bytes = desk.read(&name);
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(desk.path(&name), bytes).unwrap();
        desk.refuses("eval run --checkpoint 6", "is damaged");
        let ran = desk.run("train --resume run --backend cpu");
        assert!(ran.code == Some(0) && ran.err.contains("update-000006 is damaged"), "{}", ran.err);
        assert!(result(&desk, "run", 6) == expected);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    fs::write(desk.path("run/checkpoints/update-000006/manifest.json"), r#"{"format": 2}"#)
        .unwrap();
    desk.refuses("train --resume run", "it has format 2");
    desk.refuses("eval run", "it has format 2");
}

#[test]
fn an_extended_run_holds_its_final_schedule_and_keeps_few_checkpoints() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    desk.ok("train --resume run --backend cpu --set train.updates=20");
    let metrics = desk.lines("run/metrics.jsonl");
    assert_eq!(metrics.len(), 20);
    assert!(
        metrics[4]["learning_rate"] != metrics[5]["learning_rate"]
            && metrics[5]["learning_rate"] == metrics[19]["learning_rate"]
    );
    assert!(fs::read_dir(desk.path("run/checkpoints")).unwrap().count() <= 6);
    for checkpoint in ["start", "best", "16", "last"] {
        desk.ok(&format!("eval run --backend cpu --checkpoint {checkpoint}"));
    }
}

#[test]
fn a_run_on_the_burn_module_says_so_and_resumes_to_the_same_bits() {
    let desk = Desk::default();
    let train = |run: &str, updates: u32| {
        format!(
            "train {QUICK} --set policy.portable=true --set eval.tasks=0 --set train.learning_rate=0.001 \
             --set train.schedule_updates=3 --set train.updates={updates} --out {run}"
        )
    };
    let said = desk.command(&train("whole", 3)).output().unwrap().stderr;
    assert!(String::from_utf8(said).unwrap().contains("It runs as a Burn module."));
    desk.ok(&train("broken", 1));
    desk.ok("train --resume broken --backend cpu --set train.updates=3");
    assert!(result(&desk, "whole", 3).0 == result(&desk, "broken", 3).0);
}

#[test]
fn a_checkpoint_moves_from_the_tuned_engine_to_the_burn_module() {
    let desk = Desk::default();
    let seventh_loss = |run: &str, portable: bool| {
        desk.ok(&format!("train {QUICK} --set policy.cache_tokens=4096 --out {run}"));
        desk.ok(&format!(
            "train --resume {run} --backend cpu --set train.updates=7 --set \
            eval.tasks=0 --set policy.portable={portable}"
        ));
        desk.lines(&format!("{run}/metrics.jsonl"))[6]["loss"].as_f64().unwrap()
    };
    assert!((seventh_loss("tuned", false) - seventh_loss("portable", true)).abs() < 1e-4);
}
