use std::fs::{self, File};

use mage_tests::{Desk, QUICK};

fn play(desk: &Desk, line: &str, typed: &str) -> String {
    fs::write(desk.path("typed"), typed).unwrap();
    let output =
        desk.command(line).stdin(File::open(desk.path("typed")).unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_person_plays_the_agent_and_reads_a_note_after_every_hand() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    for seat in ["first", "second"] {
        let line = format!("play run --backend cpu --episodes 4 --task 3 --seat {seat}");
        let out = play(&desk, &line, &"chek\nCHECK\ncall\n".repeat(8));
        assert!(out.contains("`chek` is not a move here."), "{out}");
        assert_eq!(out.matches("You hold a").count(), 4, "{out}");
        assert_eq!(out.matches("The agent's note: ").count(), 4, "{out}");
    }
}

#[test]
fn a_person_tries_an_environment_and_may_leave_at_any_time() {
    let desk = Desk::default();
    let line = "play kuhn --task 1 --set population.opponents=['folder']";
    let out = play(&desk, line, "raise\nbet\nbet\nbet\n");
    assert_eq!(out.matches("Your reward: 1\n").count(), 3, "{out}");
    assert_eq!(out.matches("is not a move").count(), 1, "{out}");
    for typed in ["", "quit\n5\n"] {
        let out = play(&desk, "play tictactoe", typed);
        assert_eq!(out.matches("Your move").count(), 1, "{out}");
    }
}

#[test]
fn a_long_match_shows_its_memory_and_is_reported_in_spans_under_every_control() {
    let desk = Desk::default();
    let settings =
        "--set meta.episodes=20 --set warm_start.single_tasks=2 --set policy.notes=quotes";
    let out = desk.ok(&format!("train kuhn-long {QUICK} {settings} --out run"));
    assert!(out.contains("episodes 11-20") && out.contains("Its memory: "), "{out}");
    let out =
        play(&desk, "play run --backend cpu --episodes 4 --task 3", &"check\ncall\n".repeat(8));
    assert_eq!(out.matches("The agent's memory: ").count(), 4, "{out}");
    for control in ["blank", "shuffled", "untrained"] {
        let line = format!("eval run --backend cpu --tasks 2 --memory-control {control}");
        let out = desk.ok(&format!("{line} --set meta.episodes=300"));
        assert!(out.contains("episodes 291-300") && out.lines().count() < 60, "{out}");
    }
}
