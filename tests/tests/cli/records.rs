//! What a run folder says is true, and nothing of the user's is lost.

use std::fs;
use std::process::Stdio;

use mage_tests::{Desk, QUICK};

#[test]
fn a_run_that_has_lost_a_part_is_refused_and_left_alone() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    for (name, cause) in
        [("run/config.toml", "it lacks `"), ("run/metrics.jsonl", "it lacks update")]
    {
        let whole = String::from_utf8(desk.read(name)).unwrap();
        let lines: Vec<&str> = whole.split_inclusive('\n').collect();
        for kept in [lines.len() / 2, lines.len() - 1] {
            fs::write(desk.path(name), lines[..kept].concat()).unwrap();
            desk.refuses("train --resume run", cause);
        }
        fs::write(desk.path(name), whole).unwrap();
    }
    fs::remove_dir_all(desk.path("run/checkpoints")).unwrap();
    desk.refuses("train --resume run", "it has made 6 updates, and has no checkpoint");
    assert_eq!(desk.lines("run/metrics.jsonl").len(), 6);
}

#[test]
fn a_run_started_from_another_records_the_model_that_it_has() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --set policy.tiny.layers=1 --out first"));
    let line = format!("train {QUICK} --set train.init_from=first");
    for ignored in ["policy.tiny.layers=4", "policy.model=a/b", "policy.lora_rank=2"] {
        desk.refuses(&format!("{line} --set {ignored}"), "a run keeps its own model");
    }
    let ran = desk
        .run(&format!("{line} --set train.init_checkpoint=4 --set train.updates=0 --out second"));
    assert!(ran.err.contains("whose tokenizer is kept"), "{}", ran.err);
    assert!(String::from_utf8(desk.read("second/config.toml")).unwrap().contains("\nlayers = 1\n"));
    let weights = |checkpoint| desk.read(&format!("{checkpoint}/weights.safetensors"));
    assert!(
        weights("second/checkpoints/update-000000") == weights("first/checkpoints/update-000004")
    );
}

#[test]
fn compare_crosses_a_grid_runs_the_controls_and_does_not_retrain_for_an_eval_key() {
    let desk = Desk::default();
    let grid =
        "seeds = [0]\n[grid]\nmeta.memory = ['history', 'none']\n'eval.temperature' = [0.1, 1]";
    fs::write(desk.path("e.toml"), grid).unwrap();
    let table = desk.json(&format!("compare e.toml --out . --json {QUICK}"));
    let rows = table["rows"].as_array().unwrap();
    assert_eq!((rows.len(), fs::read_dir(desk.path("runs")).unwrap().count()), (4, 2));
    assert_eq!(rows[1]["variant"], "meta.memory=history, eval.temperature=1");

    let folder = rows[1]["runs"][0]["folder"].as_str().unwrap();
    let alone = desk.json(&format!(
        "eval {folder} --backend cpu --json --set eval.temperature=1 --memory-control blank"
    ));
    assert_eq!(rows[1]["episodes"][2]["blank"]["mean"], alone["episodes"][2]["reward"]);
    assert!(rows[3]["episodes"][2]["blank"].is_null());
}

#[test]
fn compare_trains_nothing_if_a_later_variant_or_a_users_file_is_in_the_way() {
    let desk = Desk::default();
    fs::write(
        desk.path("e.toml"),
        "seeds = [0]\n[variants.a]\n[variants.b]\npolicy.tiny.kv_heads = 3",
    )
    .unwrap();
    desk.refuses(&format!("compare e.toml --out . {QUICK}"), "the variant `b`: ");
    fs::write(desk.path("e.md"), "My notes.").unwrap();
    desk.refuses(&format!("compare e.toml --out . {QUICK}"), "e.md exists and is not");
    assert!(desk.read("e.md") == b"My notes." && !desk.path("runs").exists());
}

#[test]
fn what_a_kill_or_a_failure_leaves_does_not_block_the_retry() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    fs::create_dir_all(desk.path("model/.partial")).unwrap();
    fs::write(desk.path("model/.partial/model.safetensors"), "half").unwrap();
    desk.ok("export run --out model");
    assert!(desk.path("model/config.json").exists() && !desk.path("model/.partial").exists());

    desk.refuses(
        "eval run --set prompt.max_tokens=20 --transcripts t.jsonl",
        "raise prompt.max_tokens",
    );
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 2);
}

#[test]
#[cfg(unix)]
fn eval_works_beside_training_that_keeps_one_checkpoint() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --set train.keep=1 --set train.checkpoint_every=1 --set eval.every=0 --out run"));
    let mut training = desk.command("train --resume run --backend cpu --set train.updates=100000");
    let mut training = training.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let results: Vec<_> = (0..20).map(|_| desk.run("eval run --backend cpu --tasks 1")).collect();
    training.kill().unwrap();
    training.wait().unwrap();
    results.iter().for_each(|ran| {
        assert!(ran.code == Some(0) && !ran.err.contains("warning"), "{}", ran.err)
    });
}

#[test]
#[cfg(unix)]
fn a_signal_cuts_a_validation_short_and_the_update_is_kept() {
    let desk = Desk::default();
    let endless = "--set eval.validation_tasks=100000000";
    desk.ok(&format!("train {QUICK} {endless} --set train.updates=1 --out run"));
    let mut child = desk
        .command("train --resume run --backend cpu --set train.updates=6")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let lines = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
    while !fs::read(desk.path("run/metrics.jsonl")).is_ok_and(|bytes| lines(&bytes) == 2) {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    std::process::Command::new("sh")
        .args(["-c", "kill -INT $0", &child.id().to_string()])
        .status()
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    desk.ok("eval run --backend cpu");
}
