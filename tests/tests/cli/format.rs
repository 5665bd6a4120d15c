//! `fixtures/format-1` is a run that the first release wrote. `fixtures/league` is one whose
//! checkpoints hold a league. Neither may be made again or edited.

use std::fs;
use std::path::Path;

use mage_tests::Desk;
use mage_train::{Checkpoint, Config, Run};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

fn fixture() -> Desk {
    copy_of("format-1")
}

fn copy_of(name: &str) -> Desk {
    let desk = Desk::default();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name), &desk.path("run"));
    desk
}

#[test]
fn a_run_with_a_league_goes_on_with_the_same_snapshots_and_ratings() {
    let desk = copy_of("league");
    let then = desk.lines("run/metrics.jsonl");
    desk.ok("report run");
    desk.ok("train --resume run --backend cpu");
    let now = desk.lines("run/metrics.jsonl");
    assert_eq!((now.len(), &now[2]["rewards"]), (3, &then[2]["rewards"]));
    let [then, now] = [then, now].map(|lines| lines[2]["league"]["snapshots"][0].clone());
    let rating = |snapshot: &serde_json::Value| snapshot["rating"]["rating"].as_f64().unwrap();
    assert!(then["groups"] == now["groups"] && (rating(&then) - rating(&now)).abs() < 1e-6);
}

#[test]
fn a_format_1_run_opens_whole() {
    let desk = fixture();
    let (results, metrics) = (desk.lines("run/results.json"), desk.lines("run/metrics.jsonl"));
    for (checkpoint, row) in [("last", "trained"), ("start", "start")] {
        let report = desk.json(&format!("eval run --backend cpu --json --checkpoint {checkpoint}"));
        let mut then = results[0][row]["episodes"].clone();
        for episode in 0..3 {
            // That release's intervals were too short for 20 tasks.
            let margin = &report["episodes"][episode]["reward_ci95"];
            let ratio = margin.as_f64().unwrap() / then[episode]["reward_ci95"].as_f64().unwrap();
            assert!((1.067..1.5).contains(&ratio), "{ratio}");
            then[episode]["reward_ci95"] = margin.clone();
        }
        assert_eq!(report["episodes"], then);
    }
    assert_ne!(results[0]["trained"], results[0]["start"]);
    desk.ok("export run --checkpoint best --out model");
    desk.ok("report run");

    // Making its last updates again needs the optimiser, the reference and the priorities.
    fs::remove_dir_all(desk.path("run/checkpoints/update-000004")).unwrap();
    desk.ok("train --resume run --backend cpu");
    let again = desk.lines("run/metrics.jsonl");
    assert_eq!((again.len(), &again[3]["rewards"]), (4, &metrics[3]["rewards"]));
    for key in ["loss", "grad_norm", "kl"] {
        let [then, now] = [&metrics, &again].map(|lines| lines[3][key].as_f64().unwrap());
        assert!((then - now).abs() <= 1e-3 * then.abs(), "{key} was {then}, and is {now}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    /// The manifest is emptied, so that the text gets past the checksums to the readers.
    #[test]
    fn any_text_in_a_checkpoint_is_read_or_refused(
        file in any::<prop::sample::Index>(),
        at in any::<prop::sample::Index>(),
        text in prop_oneof![".{0,40}", "[0-9]{1,3}", "[-0-9e.]{1,25}"],
        whole in prop::bool::weighted(0.2),
    ) {
        let desk = fixture();
        let dir = desk.path("run/checkpoints/update-000004");
        fs::write(dir.join("manifest.json"), r#"{"format": 1, "files": {}}"#).unwrap();
        let mut files: Vec<_> = fs::read_dir(&dir).unwrap().flatten().map(|e| e.path()).collect();
        files.sort();
        let mut bytes = fs::read(file.get(&files)).unwrap();
        let start = if whole { 0 } else { at.index(bytes.len().min(1500)) };
        let end = if whole { bytes.len() } else { bytes.len().min(start + text.len()) };
        bytes.splice(start..end, text.bytes());
        fs::write(file.get(&files), bytes).unwrap();

        let run = Run::open(&desk.path("run")).unwrap();
        let settings = run.config().settings(mage_policy::Device::cpu());
        let loaded = run.blueprint(Checkpoint::Update(4), &mut ())
            .and_then(|blueprint| Ok(mage_policy::Model::load(blueprint, &settings)?));
        let name = file.get(&files).file_name().unwrap();
        let vital = ["config.json", "weights.safetensors", "state.json", "manifest.json"];
        prop_assert!(!(whole && loaded.is_ok() && vital.iter().any(|vital| name == *vital)));
    }
}

#[test]
fn a_key_that_a_run_lacks_keeps_its_old_meaning_whatever_the_preset_says() {
    let desk = fixture();
    let config = String::from_utf8(desk.read("run/config.toml")).unwrap();
    let (_, population) = config.split_once("[population]").unwrap();
    let opponents = population.lines().find(|line| line.starts_with("opponents")).unwrap();
    let config = config.replace("name = \"kuhn\"", "name = \"webshop\"");
    let config =
        config.replace(opponents, "opponents = []").replace("\"prioritised\"", "\"fixed\"");
    fs::write(desk.path("run/config.toml"), config).unwrap();
    let moments = |config: &Config| config.get("policy.moments").unwrap();
    assert_eq!(moments(Run::open(&desk.path("run")).unwrap().config()), "f32");
    assert_eq!(moments(&Config::preset("webshop", &[""; 0]).unwrap()), "bf16");
}
