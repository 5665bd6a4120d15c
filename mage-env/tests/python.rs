//! The Python module and its adapters. `MAGE_PYTHON` names the interpreter, by default `python3`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use mage_env::python::{MODULE, TextArena};
use mage_env::{Bridge, Error, NextCall, Outcome, Reset, Split, conformance};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");

fn python() -> PathBuf {
    env::var_os("MAGE_PYTHON").map_or("python3".into(), PathBuf::from)
}

fn start(command: &[OsString], workers: usize) -> Bridge {
    Bridge::start(command, workers, Duration::from_secs(120)).unwrap()
}

fn example(workers: usize) -> Bridge {
    start(&[python().into(), format!("{SOURCES}/guess.py").into()], workers)
}

fn tasks(count: u32) -> impl Iterator<Item = Reset> {
    (0..count).map(|task| Reset::new(Split::Test, task))
}

fn input_error(command: &[OsString]) -> String {
    match start(command, 1).env().reset(&Reset::new(Split::Test, 0)) {
        Err(Error::Input(message)) => message,
        other => panic!("{other:?}"),
    }
}

#[test]
#[ignore = "needs Python"]
fn module_runs_the_example() {
    let bridge = example(2);
    conformance::check(|| bridge.env(), tasks(50)).unwrap();
    let mut env = bridge.env();
    let wins = (1..=9).filter(|guess| {
        env.reset(&Reset::new(Split::Train, 0)).unwrap();
        env.step(&guess.to_string()).unwrap().outcome == Some(Outcome::Win)
    });
    assert_eq!(wins.count(), 1);
}

#[test]
#[ignore = "needs Python"]
fn module_keeps_stray_output_apart_and_reports_exceptions() {
    let source = r#"
from mage_bridge import Opening, Step, serve
import os, subprocess, sys
os.write(1, b"while loading\n")
class Noisy:
    def reset(self, request):
        print("a print", flush=True)
        subprocess.run([sys.executable, "-c", "import sys; print('a child', sys.stdin.read())"])
        return Opening("Rules.", "Café.")
    def step(self, action):
        return Step("", float(action))
serve(Noisy)
"#;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mage_bridge.py"), MODULE).unwrap();
    fs::write(folder.path().join("noisy.py"), source).unwrap();
    let command = [python(), "-B".into(), folder.path().join("noisy.py")].map(OsString::from);
    let mut env = start(&command, 1).env();
    let request = Reset::new(Split::Train, 0);
    assert_eq!(env.reset(&request).unwrap().observation.text, "Café.");
    assert_eq!(env.step("2.5").unwrap().reward, 2.5);
    let message = env.step("much").unwrap_err().to_string();
    for part in ["ValueError", "Traceback", "while loading", "a print", "a child"] {
        assert!(message.contains(part), "{message}");
    }
    env.reset(&request).unwrap();
    assert!(env.step("nan").unwrap_err().to_string().contains("not finite"));
}

#[test]
#[ignore = "needs Python"]
fn module_needs_no_copy_and_gives_each_episode_its_own_luck() {
    let source = r#"
from mage_bridge import Opening, Step, serve
class Dice:
    def reset(self, request):
        return Opening(str(request.task_rng().random()), str(request.episode_rng().random()), tasks=7)
    def step(self, action):
        return Step("", action == "yes", truncated=True, metrics={"length": len(action)})
serve(Dice)
"#;
    let mut env = start(&[python().into(), "-c".into(), source.into()], 1).env();
    let [first, second] = [1, 2].map(|episode| {
        let mut request = Reset::new(Split::Train, 0);
        request.episode = episode;
        env.reset(&request).unwrap()
    });
    assert!(first.instructions == second.instructions && first.observation != second.observation);
    let step = env.step("yes").unwrap();
    assert_eq!((first.tasks, step.reward, step.metrics["length"]), (Some(7), 1.0, 3.0));
    assert!(step.done && step.truncated);
}

#[test]
#[ignore = "needs Python, and is a timing"]
fn speed_of_the_bridge() {
    const STEPS: usize = 38_400;
    for (workers, instances) in [(1, 1), (1, 128), (2, 128)] {
        let bridge = example(workers);
        let mut envs: Vec<_> = (0..instances).map(|_| bridge.env()).collect();
        let request = Reset::new(Split::Train, 0);
        envs.iter_mut().for_each(|env| drop(env.reset(&request).unwrap()));
        let start = Instant::now();
        for _ in 0..STEPS / instances / 3 {
            envs.iter_mut().for_each(|env| env.announce(NextCall::Reset(&request)).unwrap());
            envs.iter_mut().for_each(|env| drop(env.reset(&request).unwrap()));
            for turn in 1..=3 {
                envs.iter_mut().for_each(|env| env.announce(NextCall::Step("0")).unwrap());
                assert!(envs.iter_mut().all(|env| env.step("0").unwrap().done == (turn == 3)));
            }
        }
        let rate = STEPS as f64 / start.elapsed().as_secs_f64();
        println!("{workers} workers, {instances} instances: {rate:.0} steps/s, resets included");
    }
}

fn textarena(game: &str) -> Vec<OsString> {
    let mut settings = TextArena::new(game);
    settings.python = python();
    settings.command()
}

#[test]
#[ignore = "needs the textarena package"]
fn textarena_games_conform() {
    // Every single-player game that needs no download, key or further package.
    let games = "2048 Bandit Blackjack Countdown Crosswords Cryptarithm FifteenPuzzle FrozenLake \
        GuessTheNumber LightsOut LogicPuzzle Mastermind Minesweeper PegJump RushHour Secretary Set \
        Slitherlink Sokoban Sudoku ThreeCardMonte TowerOfHanoi";
    for game in games.split(' ') {
        let bridge = start(&textarena(&format!("{game}-v0")), 2);
        conformance::check(|| bridge.env(), tasks(3)).unwrap_or_else(|e| panic!("{game}: {e}"));
    }
    assert!(input_error(&textarena("GuesTheNumber-v0")).contains("`GuessTheNumber-v0`?"));
    assert!(input_error(&textarena("TicTacToe-v0")).contains("one player"));
}

#[test]
#[ignore = "needs the textarena package"]
fn textarena_ends_at_a_mine_and_pays_for_progress_at_the_cap() {
    let mut env = start(&textarena("Minesweeper-v0"), 1).env();
    env.reset(&Reset::new(Split::Test, 0)).unwrap();
    let mut steps = (0..64).map(|cell| env.step(&format!("{} {}", cell / 8, cell % 8)).unwrap());
    let last = steps.find(|step| step.done).unwrap();
    assert!(last.valid && !last.truncated && last.summary.unwrap().starts_with("You hit a mine"));

    let mut settings = TextArena::new("GuessTheNumber-v0");
    settings.python = python();
    settings.turns = 1;
    let mut env = start(&settings.command(), 1).env();
    env.reset(&Reset::new(Split::Test, 0)).unwrap();
    let last = env.step("10").unwrap();
    assert!(last.truncated && last.reward > 0.0 && last.reward < 1.0, "{last:?}");
}

#[test]
#[ignore = "needs the textarena package"]
fn textarena_is_won_by_bisection() {
    let mut env = start(&textarena("GuessTheNumber-v0"), 1).env();
    for request in tasks(10) {
        env.reset(&request).unwrap();
        let mut low = 1;
        let mut high = 20;
        let last = loop {
            let guess = (low + high) / 2;
            let step = env.step(&format!("[{guess}]")).unwrap();
            assert!(step.valid);
            if step.done {
                break step;
            }
            let higher = step.observation.text.contains("higher");
            (low, high) = if higher { (guess + 1, high) } else { (low, guess - 1) };
        };
        assert_eq!((last.reward, last.outcome), (1.0, Some(Outcome::Win)));
    }
}
