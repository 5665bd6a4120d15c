use mage_tests::Desk;

const GRANITE: &str = "../mage-policy/tests/fixtures/granitemoehybrid";

/// A short run of a small random Granite, on its defaults.
fn train(desk: &Desk, more: &str) -> mage_tests::Ran {
    let model = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(GRANITE);
    let mut command = desk.command(&format!(
        "train kuhn --backend cpu --set meta.episodes=2 --set policy.note_tokens=6 \
        --set train.schedule_updates=6 --set train.group=4 --set train.learning_rate=0.05 \
        --set eval.validation_tasks=4 --set eval.tasks=8 {more}"
    ));
    let ran = desk.finish(command.arg("--set").arg(format!("policy.model={}", model.display())));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran
}

#[test]
fn a_run_forecasts_its_time_and_sets_its_notes_beside_its_starts() {
    let desk = Desk::default();
    let ran =
        train(&desk, "--set train.updates=6 --set eval.every=6 --set eval.temperature=1 --out run");
    assert!(ran.err.contains("its test included"), "{}", ran.err);
    for shown in ["with its start's notes", "Before RL it wrote:", "Its own notes gain"] {
        assert!(ran.out.contains(shown), "{}", ran.out);
    }
    let results: serde_json::Value =
        serde_json::from_slice(&desk.read("run/results.json")).unwrap();
    let control = desk.json("eval run --backend cpu --json --memory-control untrained");
    assert_eq!(control["episodes"], results["untrained"]["episodes"]);
    assert!(
        results["notes"].as_array().unwrap().iter().any(|pair| pair["before"] != pair["after"])
    );
}

#[test]
fn under_the_untrained_control_the_start_writes_and_the_trained_agent_acts() {
    let desk = Desk::default();
    train(&desk, "--set train.updates=6 --set eval.tasks=0 --out run");
    let [trained, start, control] = [
        ("trained", ""),
        ("start", "--checkpoint start"),
        ("control", "--memory-control untrained"),
    ]
    .map(|(name, flag)| {
        let sampled = "--tasks 30 --set eval.temperature=1";
        desk.ok(&format!("eval run --backend cpu {sampled} --transcripts {name}.jsonl {flag}"));
        desk.lines(&format!("{name}.jsonl"))
    });
    let note = |played: &serde_json::Value| {
        let turns = played["turns"].as_array().unwrap();
        turns.iter().find(|turn| turn["kind"] == "reflect").unwrap().clone()
    };
    let mut compared = 0;
    for ((trained, start), control) in trained.iter().zip(&start).zip(&control) {
        assert_eq!(control["turns"][0], trained["turns"][0]);
        assert_ne!(note(control), note(trained));
        if note(control)["prompt"] == note(start)["prompt"] {
            assert_eq!(note(control), note(start));
            compared += 1;
        }
    }
    assert!(compared > 0);
    desk.refuses("eval kuhn --backend cpu --memory-control untrained", "needs a run's agent");
    desk.refuses(
        "eval run --tasks 1 --set meta.memory=history --memory-control untrained",
        "memory of notes",
    );
}

#[test]
fn a_quantised_run_resumes_to_the_same_bits_before_and_after_it_turns_to_notes() {
    let desk = Desk::default();
    let quantised = "--set policy.precision=int8 --set eval.tasks=0";
    train(&desk, &format!("{quantised} --set train.updates=6 --out whole"));
    train(&desk, &format!("{quantised} --set train.updates=2 --out parts"));
    for updates in [3, 5, 6] {
        desk.ok(&format!("train --resume parts --backend cpu --set train.updates={updates}"));
    }
    let [whole, parts] = ["whole", "parts"]
        .map(|run| desk.read(&format!("{run}/checkpoints/update-000006/weights.safetensors")));
    assert!(whole == parts);
}
