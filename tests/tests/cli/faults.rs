//! A user's own environment, and its faults.

use std::fs;

use mage_tests::{Desk, QUICK};

fn desk(share: f64) -> Desk {
    let desk = Desk::default();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/flaky.py"), desk.path("flaky.py"))
        .unwrap();
    let config = format!(
        "preset = 'process'\nmeta.max_turns = 3\nenv.timeout = 3\nenv.command = ['python3', 'flaky.py', '{share}']"
    );
    fs::write(desk.path("my.toml"), config).unwrap();
    desk
}

#[test]
#[ignore = "needs Python"]
fn module_faults_of_every_kind_are_survived_counted_and_told_of_once() {
    let desk = desk(0.03);
    let ran = desk.run(&format!("train my.toml {QUICK} --set train.updates=40 --set eval.tasks=0 --set eval.every=0 --out run"));
    assert!(
        ran.code == Some(0) && ran.err.matches("a meta-episode failed").count() == 1,
        "{}",
        ran.err
    );
    assert!(desk.lines("run/metrics.jsonl").iter().any(|line| line["faults"] != 0));
}

#[test]
#[ignore = "needs Python"]
fn module_metrics_reach_the_tables_and_the_report_and_check_finds_a_broken_rule() {
    let desk = desk(0.0);
    assert!(desk.ok("check my.toml").contains("It conforms"));
    let out = desk.ok(&format!("train my.toml {QUICK} --set eval.reference.best=1 --out run"));
    assert!(out.contains("  opened red") && out.contains("  best   1.000"), "{out}");
    for file in ["run/metrics.jsonl", "run/report.html", "run/tensorboard/events.out.tfevents.mage"]
    {
        assert!(String::from_utf8_lossy(&desk.read(file)).contains("opened red"), "{file}");
    }

    let script = String::from_utf8(desk.read("flaky.py")).unwrap();
    let never_the_same = script.replace("request.task_rng().choice(DOORS)", "chance.random()");
    fs::write(desk.path("flaky.py"), never_the_same).unwrap();
    let ran = desk.run("check my.toml");
    assert!(ran.code == Some(1) && ran.err.contains("a replay"), "{}", ran.err);
}

#[test]
#[ignore = "needs Python"]
fn module_edits_are_seen_by_resume_and_by_compare() {
    let desk = desk(0.0);
    let experiment = [&desk.read("my.toml")[..], b"\nseeds = [0]\n[variants.a]"].concat();
    fs::write(desk.path("e.toml"), experiment).unwrap();
    let compare =
        || desk.run(&format!("compare e.toml --out . {QUICK}")).err.contains("already done");
    assert_eq!([compare(), compare()], [false, true]);

    fs::write(desk.path("flaky.py"), [&b"# Edited.\n"[..], &desk.read("flaky.py")].concat())
        .unwrap();
    desk.refuses("train --resume runs/a-0 --backend cpu", "flaky.py has changed");
    desk.ok("train --resume runs/a-0 --backend cpu --accept-changes");
    assert_eq!([compare(), compare()], [false, true]);
    assert!(desk.path("runs/a-0-2").exists());
}

#[test]
#[ignore = "needs Python"]
fn module_a_run_of_someone_elses_starts_its_program_only_with_consent() {
    let desk = desk(0.0);
    desk.ok(&format!("train my.toml {QUICK} --out run"));
    desk.ok("eval run --backend cpu");
    fs::remove_dir_all(desk.path(".state")).unwrap();
    for line in ["eval run", "play run", "train --resume run", "tournament run random"] {
        desk.refuses(line, "add --trust");
    }
    desk.ok("report run");
    desk.ok("eval run --backend cpu --trust");
    desk.ok("eval run --backend cpu");
}

#[test]
fn a_key_that_an_error_says_to_raise_can_be_raised_and_not_lowered() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    let raised = "--set prompt.max_tokens=600 --set meta.max_turns=2000 --set env.max_faults=0.5";
    desk.ok(&format!("train --resume run --backend cpu --set train.updates=7 {raised}"));
    desk.refuses("train --resume run --set prompt.max_tokens=599", "cannot change within a run");
}

#[test]
#[cfg(target_os = "linux")]
fn a_batch_that_cannot_fit_is_refused() {
    let line = "train --backend cpu --set train.tasks=65536 --set train.group=16 --set meta.episodes=256 \
        --set meta.memory=history --set prompt.max_tokens=20000 --set policy.model=base";
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --set train.updates=0 --out first"));
    desk.ok("export first --out base");
    desk.refuses(line, "the prompts of 1048576 meta-episodes take");
}
