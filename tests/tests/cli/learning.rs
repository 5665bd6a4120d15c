use mage_tests::Desk;

/// No policy without memory wins more than 0.083 in the last hand, and these figures are ± 0.02.
#[test]
fn a_short_run_learns_to_adapt_and_needs_its_own_notes_to() {
    let desk = Desk::default();
    desk.ok("train --backend cpu --set train.updates=160 --set train.tasks=256 --set \
        eval.every=0 --set eval.tasks=0");
    let last_hand = |flags: &str| {
        let report = desk.json(&format!(
            "eval runs/kuhn --backend cpu --validation --tasks 20000 --json {flags}"
        ));
        report["episodes"][2]["reward"].as_f64().unwrap()
    };
    let own = last_hand("");
    assert!(own > 0.13, "the trained agent wins {own}");
    for flags in ["--memory-control shuffled", "--memory-control blank", "--checkpoint start"] {
        let reward = last_hand(flags);
        assert!(reward < 0.11, "with {flags} it wins {reward}");
    }
}

/// Sampled as in training, since the likeliest note of a warm start may be the right one by luck.
#[test]
fn rl_teaches_the_agent_what_to_note() {
    let desk = Desk::default();
    let ran = desk.run("train witness --backend cpu --out run --set eval.temperature=1");
    assert!(ran.err.contains("% of the notes are right"), "{}", ran.err);
    let results = desk.lines("run/results.json").remove(0);
    let [start, trained] =
        ["start", "trained"].map(|row| results[row]["episodes"][1]["reward"].as_f64().unwrap());
    // With notes that quote anyone, the most is 7/16.
    assert!(start < 0.5 && trained > 0.55, "{}", ran.out);
    assert!(ran.out.contains("Verdict: the agent"), "{}", ran.out);
}

#[test]
#[ignore = "needs Python"]
fn module_in_the_guide_conforms_and_is_learned_by_rl() {
    let desk = Desk::default();
    let guide = include_str!("../../../docs/tasks.md");
    for name in ["doors.py", "doors.toml"] {
        let block = guide.split_once(&format!(" {name}\n")).unwrap().1.split_once("```").unwrap().0;
        std::fs::write(desk.path(name), block).unwrap();
    }
    desk.ok("check doors.toml");
    desk.ok("train doors.toml --backend cpu --out run");
    let verdict = &desk.lines("run/results.json")[0]["verdict"];
    assert_eq!(verdict["finding"], "adapts", "{verdict}");
}

#[test]
fn a_run_that_wrecks_its_start_says_so_and_keeps_the_start_as_its_best() {
    let desk = Desk::default();
    let out = desk.ok("train keypad --backend cpu --out run --set warm_start.teacher=true --set \
        warm_start.steps=150 --set train.updates=4 --set train.learning_rate=1 --set eval.every=2 \
        --set eval.validation_tasks=64 --set eval.tasks=64");
    assert!(out.contains("ends below its start") && out.contains("--checkpoint start"), "{out}");
    let [best, start] = ["best", "start"]
        .map(|own| desk.json(&format!("eval run --backend cpu --json --checkpoint {own}")));
    assert_eq!(best, start);
}
