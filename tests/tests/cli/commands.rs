use std::fs;
use std::process::Stdio;

use mage_tests::{Desk, QUICK, binary};
use serde_json::{Value, json};

fn logprobs(transcript: &[Value]) -> Vec<f64> {
    let turns = transcript.iter().flat_map(|played| played["turns"].as_array().unwrap());
    turns
        .flat_map(|turn| turn["logprobs"].as_array().unwrap())
        .map(|logprob| logprob.as_f64().unwrap())
        .collect()
}

#[test]
fn training_ends_with_a_table_and_a_sample_and_fills_its_folder() {
    let desk = Desk::default();
    let out = desk.ok(&format!("train {QUICK}"));
    for part in [
        "trained",
        "another task's memory",
        "blanked",
        "as RL began",
        "0.083",
        "0.243",
        "Its note:",
    ] {
        assert!(out.contains(part), "{part} is not in\n{out}");
    }
    let metrics = desk.lines("runs/kuhn/metrics.jsonl");
    for (update, line) in (1..).zip(&metrics) {
        assert_eq!(line["update"], update);
        assert!(
            ["loss", "logprob_gap", "tokens", "distinct_tokens", "seconds", "no_signal"]
                .iter()
                .all(|key| line[key].is_number())
        );
        assert_eq!(line["validation"].is_object(), update % 3 == 0);
    }
    assert_eq!(metrics.len(), 6);
    assert_eq!(desk.lines("runs/kuhn/transcripts/update-000006.jsonl").len(), 2);
    assert!(desk.ok(&format!("train {QUICK} --set train.updates=0")).contains("kuhn-2"));
}

#[test]
fn eval_prints_the_documented_json_and_transcripts() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    let report = desk.json(
        "eval run --backend cpu --json --tasks 30 --opponent cfr --seat \
        second --checkpoint best --transcripts t.jsonl",
    );
    assert_eq!(
        (&report["tasks"], &report["by_opponent"]["cfr/second"]["tasks"]),
        (&json!(30), &json!(30))
    );
    assert!(
        ["episode", "played", "reward", "reward_ci95", "win", "draw", "pass"]
            .iter()
            .all(|key| report["episodes"][2][key].is_number())
    );
    assert!((report["reference"]["known_opponent"].as_f64().unwrap() - 1.0 / 18.0).abs() < 2e-3);

    let transcript = desk.lines("t.jsonl");
    assert_eq!(
        (transcript.len(), &transcript[7]["task"], &transcript[7]["opponent"]),
        (30, &json!(7), &json!("cfr"))
    );
    let turn = &transcript[0]["turns"][0];
    for key in [
        "episode",
        "kind",
        "prompt",
        "response",
        "prompt_ids",
        "response_ids",
        "logprobs",
        "action",
        "valid",
        "reward",
    ] {
        assert!(!turn[key].is_null(), "{key}");
    }
}

#[test]
fn a_printed_preset_trains_as_the_preset_does_and_validation_shifts_nothing() {
    let desk = Desk::default();
    fs::write(desk.path("my.toml"), desk.ok("config tictactoe")).unwrap();
    assert!(desk.ok("config").contains("kuhn-paper"));
    desk.ok(&format!("train tictactoe {QUICK} --out a"));
    desk.ok(&format!("train my.toml {QUICK} --set eval.every=0 --out b"));
    desk.ok(&format!("train my.toml {QUICK} --seed 1 --out c"));
    let [a, b, c] = ["a", "b", "c"]
        .map(|run| desk.read(&format!("{run}/checkpoints/update-000006/weights.safetensors")));
    assert!(a == b && a != c);
}

#[test]
fn an_export_is_a_pretrained_model_that_lora_can_train_and_merge() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out first"));
    desk.ok("export first --out base");
    desk.ok(&format!(
        "train {QUICK} --set policy.model=base --set policy.lora_rank=2 --set \
        policy.recompute=true --out tuned"
    ));
    desk.ok("export tuned --out merged");
    desk.ok("export tuned --out adapter --adapter");
    assert!(desk.path("adapter/adapter_model.safetensors").exists());

    let played = |name: &str, source: &str| {
        desk.ok(&format!(
            "eval {source} --backend cpu --tasks 3 --set eval.temperature=1 \
            --transcripts {name}.jsonl"
        ));
        logprobs(&desk.lines(&format!("{name}.jsonl")))
    };
    let [tuned, merged, base] = [
        played("t", "tuned"),
        played("m", "tuned/config.toml --set policy.model=merged"),
        played("b", "tuned/config.toml --set policy.model=base"),
    ];
    let gap =
        |other: &[f64]| tuned.iter().zip(other).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    assert!(gap(&merged) < 1e-4 && gap(&base) > 1e-2, "{} and {}", gap(&merged), gap(&base));
}

#[test]
fn a_run_can_start_from_anothers_weights() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --set train.updates=0 --out warm"));
    desk.ok(&format!("train {QUICK} --set train.init_from=warm --out shared"));
    desk.ok(&format!("train {QUICK} --out whole"));
    let [shared, whole] = ["shared", "whole"]
        .map(|run| desk.read(&format!("{run}/checkpoints/update-000006/weights.safetensors")));
    assert!(shared == whole);
}

#[test]
fn a_game_trains_the_same_over_the_bridge() {
    let desk = Desk::default();
    fs::write(
        desk.path("bridged.toml"),
        format!(
            "preset = \"kuhn\"\n[env]\nname = \"process\"\nworkers = 2\ncommand = {}",
            json!([binary(), "serve-env", "kuhn"])
        ),
    )
    .unwrap();
    desk.ok(&format!("train bridged.toml {QUICK} --out bridged"));
    desk.ok(&format!("train {QUICK} --out direct"));
    let [bridged, direct] = ["bridged", "direct"]
        .map(|run| desk.read(&format!("{run}/checkpoints/update-000006/weights.safetensors")));
    assert!(bridged == direct);
}

#[test]
fn doctor_finds_the_two_cpu_kernel_sets_in_agreement() {
    let report = Desk::default().json("doctor --backend cpu --json");
    assert_eq!(report["ok"], true);
    assert!(
        report["diagnosis"]["checks"][0]["gradient_error"]
            .as_f64()
            .is_some_and(|error| error > 0.0 && error < 1e-4)
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    let desk = Desk::default();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        desk.command("config kuhn").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_run_with_no_kl_keeps_no_reference() {
    let desk = Desk::default();
    for (kl, kept) in [("0", false), ("[0,0.1]", true)] {
        desk.ok(&format!("train {QUICK} --set loss.note.kl={kl} --out {kept}"));
        let file = format!("{kept}/checkpoints/update-000006/reference.safetensors");
        assert_eq!(desk.path(file).exists(), kept);
    }
}
