//! Runs that must be refused, kept apart, or judged with a caveat.

use std::fs;
use std::process::Stdio;

use mage_tests::{Desk, QUICK};

#[test]
fn trainings_that_start_together_get_a_folder_each() {
    let desk = Desk::default();
    let line = format!("train kuhn {QUICK} --set train.updates=1");
    let start =
        |_| desk.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    assert!([(); 3].map(start).iter_mut().all(|child| child.wait().unwrap().success()));
    assert_eq!(fs::read_dir(desk.path("runs")).unwrap().count(), 3);
}

#[test]
fn a_teacher_that_never_speaks_is_an_error() {
    let desk = Desk::default();
    desk.refuses(
        &format!("train bandit {QUICK} --set warm_start.teacher=true"),
        "teacher never gave",
    );
    assert!(!desk.path("runs").exists());
}

#[test]
fn an_adapter_trained_in_int4_stays_with_its_rounded_base() {
    let desk = Desk::default();
    desk.ok(&format!("train kuhn {QUICK} --set train.updates=0 --out first"));
    desk.ok("export first --out base");
    let rounded = "--set policy.model=base --set policy.precision=int4 --set policy.lora_rank=4";
    desk.ok(&format!("train kuhn {QUICK} {rounded} --set train.updates=2 --out run"));
    desk.refuses("export run --adapter --out adapter", "export it merged");
    desk.refuses("train --resume run --set policy.precision=f32", "as int4 rounds it");
    desk.ok(&format!("train kuhn {QUICK} --set train.init_from=run --out next"));
    assert!(
        String::from_utf8(desk.read("next/config.toml")).unwrap().contains("precision = \"int4\"")
    );

    desk.ok("export run --out merged");
    let sources = ["run", "run/config.toml --set policy.model=merged --set policy.precision=f32"];
    let [trained, merged] = [0, 1].map(|at| {
        let once = "--backend cpu --tasks 1 --set eval.temperature=1";
        desk.ok(&format!("eval {} {once} --transcripts {at}.jsonl", sources[at]));
        let logprobs = desk.lines(&format!("{at}.jsonl"))[0]["turns"][0]["logprobs"].take();
        logprobs.as_array().unwrap().iter().filter_map(|own| own.as_f64()).sum::<f64>()
    });
    assert!(trained < 0.0 && (trained - merged).abs() < 1e-3, "{trained} {merged}");
}

#[test]
fn a_test_on_a_mix_says_what_was_trained_on() {
    let desk = crate::mix::desk();
    desk.ok(&format!("train kuhn {QUICK} --out run"));
    let tested = desk.json("eval run --on mix.toml --backend cpu --json");
    let is_held_out = |name| tested["verdict"]["by_environment"][name]["held_out"] == true;
    assert_eq!(["kuhn", "<b>", "told"].map(is_held_out), [false, true, true]);
    assert!(desk.ok("eval run --on mix.toml --validation --backend cpu").contains("Verdict"));
}
