//! Consent follows where each value came from.

use std::fs;

use mage_tests::{Desk, QUICK};

/// A desk with `run`, which someone else trained with `settings`.
fn received(settings: &str) -> Desk {
    let desk = Desk::default();
    desk.ok(&format!("train kuhn {QUICK} --set train.updates=0 --out run {settings}"));
    let _ = fs::remove_dir_all(desk.path(".state"));
    desk
}

#[test]
fn a_runs_interpreter_is_asked_about_wherever_it_would_start() {
    let desk = received("--set env.python=their-python");
    desk.ok("eval run --backend cpu");
    for line in [
        "eval run --on frozenlake",
        "play run --on frozenlake",
        "eval run --set env.name=textarena",
    ] {
        desk.refuses(line, "start the program [\"their-python\"]");
    }
    let own = desk.run("eval run --on frozenlake --set env.python=my-python");
    assert!(own.err.contains("my-python") && !own.err.contains("--trust"), "{}", own.err);
}

#[test]
fn setting_one_value_gives_no_consent_to_the_others() {
    let desk = received("");
    let theirs =
        "config gymnasium --all --set env.id=theirs:Game-v0 --set env.options.plugin=theirs";
    fs::write(desk.path("run/config.toml"), desk.ok(theirs)).unwrap();
    desk.refuses("eval run --set env.options.size=big", "theirs:Game-v0");
    desk.refuses("eval run --set env.options.size=big --set env.id=Taxi-v4", "with plugin");
}
