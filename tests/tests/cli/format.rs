//! Stored runs, none of which may be made again or edited. Commit `e5a63f1` wrote `fixtures/format-1`.
//! `league` holds a league, and `316a407` made `league-update-3.safetensors` from it. That commit also
//! wrote `release-316a407`, with the keys that it added turned on. `b40b309` wrote `release-b40b309`: a mix,
//! trained by `graph-memory`.

use std::fs;
use std::path::Path;

use mage_tests::Desk;
use mage_train::{Checkpoint, Config, Run};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let from = entry.path();
        let to = to.join(entry.file_name());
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
    // Where the embedder was when a fixture was written.
    let embedder = concat!(env!("CARGO_MANIFEST_DIR"), "/../mage-policy/tests/fixtures/bert");
    let config = String::from_utf8(desk.read("run/config.toml")).unwrap();
    fs::write(
        desk.path("run/config.toml"),
        config.replace("\"/tmp/bert\"", &format!("{embedder:?}")),
    )
    .unwrap();
    desk
}

#[test]
fn a_released_mix_opens_whole_and_goes_on_with_its_neighbours_memory() {
    let desk = copy_of("release-b40b309");
    let then = desk.lines("run/results.json").remove(0);
    let now = desk.json("eval run --backend cpu --json");
    for name in ["helpdesk", "kuhn", "oracle"] {
        assert_eq!(
            now["by_environment"][name]["episodes"],
            then["trained"]["by_environment"][name]["episodes"]
        );
    }
    desk.ok("report run");
    desk.ok("export run --out model");

    let state = || -> serde_json::Value {
        serde_json::from_slice(&desk.read("run/checkpoints/update-000004/state.json")).unwrap()
    };
    let paths = |state: &serde_json::Value| {
        Vec::from_iter(state["parts"]["memory"]["paths"].as_object().unwrap().keys().cloned())
    };
    let then = state();
    fs::remove_dir_all(desk.path("run/checkpoints/update-000004")).unwrap();
    desk.ok("train --resume run --backend cpu");
    assert!(paths(&then).len() > 2 && paths(&state()) == paths(&then));
    assert_eq!(state()["by_environment"], then["by_environment"]);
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

/// The values in a safetensors file of f32.
fn weights(bytes: &[u8]) -> Vec<f32> {
    let header = u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    bytes[8 + header..].as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect()
}

/// Another processor rounds differently, so the test allows a thousandth of the distance moved.
#[test]
fn a_stored_run_resumes_to_the_weights_that_its_release_gave() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let file = |update: u32| format!("checkpoints/update-{update:06}/weights.safetensors");
    for (name, last, released) in [
        ("format-1", 4, format!("format-1/{}", file(4))),
        ("league", 3, "league-update-3.safetensors".into()),
        ("release-316a407", 4, format!("release-316a407/{}", file(4))),
        ("release-b40b309", 4, format!("release-b40b309/{}", file(4))),
    ] {
        let desk = copy_of(name);
        let _ = fs::remove_dir_all(desk.path("run/checkpoints/update-000004"));
        let before = weights(&desk.read(&format!("run/{}", file(2))));
        desk.ok("train --resume run --backend cpu");
        let now = weights(&desk.read(&format!("run/{}", file(last))));
        let then = weights(&fs::read(fixtures.join(released)).unwrap());
        let distance =
            |from: &[f32]| from.iter().zip(&then).map(|(a, b)| (a - b).abs()).sum::<f32>();
        assert_eq!(now.len(), then.len());
        assert!(distance(&now) < 1e-3 * distance(&before), "{name}: {}", distance(&now));
    }
}

#[test]
fn a_released_run_opens_whole_and_its_configuration_still_means_the_same() {
    let desk = copy_of("release-316a407");
    let stored = Run::open(&desk.path("run")).unwrap();
    let get = |config: &Config| {
        ["loss.note.entropy", "loss.note.kl", "loss.clip"].map(|key| config.get(key).unwrap())
    };
    assert_eq!(get(stored.config()), ["[0.1, 0.05]", "0.3", "auto"]);
    let as_a_file = Config::file(&desk.path("run/config.toml"), &[""; 0]).unwrap();
    assert_eq!(as_a_file.to_toml(), stored.config().to_toml());

    let then = &desk.lines("run/results.json")[0]["trained"]["episodes"];
    let now = &desk.json("eval run --backend cpu --json")["episodes"];
    assert_eq!(now[1]["reward"], then[1]["reward"]);
    desk.ok("report run");
    desk.ok("export run --out model");

    // In that release, Muon left adapters alone.
    let text = String::from_utf8(desk.read("run/config.toml")).unwrap();
    fs::write(desk.path("run/config.toml"), text.replace("lora_rank = 0", "lora_rank = 2"))
        .unwrap();
    assert!(stored.config().recipe().train.muon);
    assert!(!Run::open(&desk.path("run")).unwrap().config().recipe().train.muon);
}

/// A key that no edition lists would be taken for one that every stored run has lost.
#[test]
fn every_key_that_the_first_format_lacks_is_in_the_table_of_editions() {
    let desk = fixture();
    Run::open(&desk.path("run")).unwrap();
    let text = String::from_utf8(desk.read("run/config.toml")).unwrap();
    fs::write(desk.path("run/config.toml"), text.replace("gamma_step =", "# ")).unwrap();
    desk.refuses("report run", "it lacks `credit.gamma_step`");
}

#[test]
fn a_format_1_run_opens_whole() {
    let desk = fixture();
    let results = desk.lines("run/results.json");
    let metrics = desk.lines("run/metrics.jsonl");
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
    assert_eq!(moments(&Config::preset("webshop-qwen3", &[""; 0]).unwrap()), "bf16");
}
