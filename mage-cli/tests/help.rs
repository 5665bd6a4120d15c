//! The command line's own surface. Having a test here also makes Cargo build `mage` for `tests/`.

use std::process::Command;

fn mage(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_mage")).args(args).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn help_shows_examples() {
    for args in [&["--help"][..], &["train", "--help"], &["eval", "--help"]] {
        assert!(mage(args).contains("Examples:\n  mage "));
    }
}

#[test]
fn completions_know_the_flags() {
    assert!(mage(&["completions", "bash"]).contains("--memory-control"));
}
