use mage_tests::Desk;

/// No policy without memory wins more than 0.083 in the last hand, and these figures are ± 0.02.
#[test]
fn a_short_run_learns_to_adapt_and_needs_its_own_notes_to() {
    let desk = Desk::default();
    desk.ok("train --backend cpu --set train.updates=350 --set train.schedule_updates=600 --set \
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
