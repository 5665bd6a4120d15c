//! Several environments in one run, and an agent in an environment that it never met.

use std::fs;

use mage_tests::{Desk, QUICK, binary};
use serde_json::{Value, json};

/// With `mix.toml`: a game, a bridged task whose name is markup, and one that is held out.
pub fn desk() -> Desk {
    let desk = Desk::default();
    let bridged = format!(
        "env.command = {}\nmeta.episodes = 2\neval.reference = {{ no_memory = 0.25, best_adaptive = 1 }}",
        json!([binary(), "serve-env", "witness"])
    );
    fs::write(desk.path("bridged.toml"), bridged).unwrap();
    let mix = "preset = 'small'\ntrain.follow_progress = true\n\
        [[mix]]\nuse = 'kuhn'\npopulation.sampling = 'prioritised'\n\
        [[mix]]\nuse = 'bridged.toml'\nname = '<b>'\nweight = 2\n\
        [[mix]]\nuse = 'family'\nname = 'told'\nenv.structure = 'told'\nheld_out = true";
    fs::write(desk.path("mix.toml"), mix).unwrap();
    desk
}

fn names(of: &Value) -> Vec<&str> {
    of["by_environment"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn a_mix_is_tested_by_environment_and_resumes_exactly() {
    let desk = desk();
    let out = desk.ok(&format!("train mix.toml {QUICK} --out whole"));
    assert!(out.contains("told (held out)") && out.contains("of the 1 held out"), "{out}");
    let last = desk.lines("whole/metrics.jsonl").pop().unwrap();
    assert_eq!([names(&last), names(&last["validation"])], [["<b>", "kuhn"]; 2]);
    let results: Value = serde_json::from_slice(&desk.read("whole/results.json")).unwrap();
    for part in ["trained", "shuffled", "blank", "start", "verdict"] {
        assert_eq!(names(&results[part]), ["<b>", "kuhn", "told"]);
        assert!(results[part]["by_environment"]["told"]["room"].is_f64());
    }
    assert_eq!(desk.json("eval whole --backend cpu --json"), results["trained"]);

    // The run needs neither file again.
    desk.ok(&format!(
        "train mix.toml {QUICK} --set train.updates=3 --set train.schedule_updates=6 --out parts"
    ));
    ["mix.toml", "bridged.toml"].iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());
    desk.refuses("train --resume parts --set mix=[{use='kuhn'}]", "cannot change within a run");
    desk.ok("train --resume parts --backend cpu --set train.updates=6");
    for name in [
        "results.json",
        "checkpoints/update-000006/weights.safetensors",
        "checkpoints/update-000006/state.json",
    ] {
        assert!(
            desk.read(&format!("whole/{name}")) == desk.read(&format!("parts/{name}")),
            "{name}"
        );
    }

    let moved = desk.json("eval whole --on told --backend cpu --json");
    assert_eq!(moved["blank"]["episodes"], results["blank"]["by_environment"]["told"]["episodes"]);
    assert!(desk.ok("play whole --on told --task 1 --backend cpu").contains("Its note"));
    desk.ok("eval kuhn --opponent run:whole --tasks 2 --backend cpu");
    desk.refuses("play whole", "choose an environment with --on");
    desk.refuses("tournament whole cfr", "needs one environment");
    fs::remove_dir_all(desk.path(".state")).unwrap();
    desk.refuses("eval whole", "add --trust");
    desk.ok("eval whole --on oracle --backend cpu");
}

#[test]
fn an_agent_is_tested_on_any_other_environment_with_every_control() {
    let desk = desk();
    desk.ok(&format!("train kuhn {QUICK} --out run"));
    let before = desk.read("run/results.json");
    let own = desk.json("eval run --on kuhn --backend cpu --json");
    let results: Value = serde_json::from_slice(&before).unwrap();
    assert_eq!(own["episodes"], results["trained"]["episodes"]);
    ["shuffled", "blank", "start"].iter().for_each(|part| assert_eq!(own[part], results[part]));

    let other = desk
        .json("eval run --on bridged.toml --tasks 7 --backend cpu --json --transcripts t.jsonl");
    assert_eq!(other["reference"], json!({"no_memory": 0.25, "best_adaptive": 1.0}));
    assert_eq!(
        (other["blank"]["episodes"].as_array().unwrap().len(), desk.lines("t.jsonl").len()),
        (2, 7)
    );
    assert!(other["verdict"]["over_blank"]["mean"].is_f64() && other["by_opponent"] == json!({}));
    let blank = "eval run --on bridged.toml --tasks 7 --backend cpu --json --memory-control";
    assert_eq!(desk.json(&format!("{blank} blank")), other["blank"]);
    desk.ok(&format!("{blank} untrained"));
    assert_eq!(names(&desk.json("eval run --on mix.toml --backend cpu --json")).len(), 3);
    assert!(desk.ok("eval run --on bandit --backend cpu").contains("Verdict: the agent"));
    assert!(desk.read("run/results.json") == before);
    // Its rules are long, and every word of them is new.
    desk.ok("eval run --on minesweeper --tasks 2 --set meta.turn_limit=2 --backend cpu");
    desk.refuses("eval kuhn --on bandit", "--on needs a run");
    desk.refuses("eval run --on bandt", "did you mean `bandit`?");
}

#[test]
fn an_experiment_has_a_row_for_each_environment() {
    let desk = desk();
    let mix = String::from_utf8(desk.read("mix.toml")).unwrap();
    fs::write(
        desk.path("e.toml"),
        format!("seeds = [1]\ngrid.train.method = ['mage', 'lamer']\n{mix}"),
    )
    .unwrap();
    let line = format!("compare e.toml {QUICK} --set train.updates=1 --json");
    let table = desk.json(&line);
    let tests = table["rows"].as_array().unwrap().iter().map(|row| row["test"].as_str().unwrap());
    assert_eq!(Vec::from_iter(tests), ["kuhn", "<b>", "told"].repeat(2));
    assert!(table["rows"][5]["lead"]["mean"].is_f64());
    assert_eq!(desk.json(&line), table);
}
