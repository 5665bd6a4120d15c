//! ALFWorld on generated rooms, and on the real games against the original.

#[path = "../common/mod.rs"]
mod common;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use common::teachers_passes;
use mage_env::{AlfWorld, Env, Error, Outcome, Reset, Split, conformance};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

const SPLITS: [&str; 3] = ["valid_train", "valid_seen", "valid_unseen"];

#[derive(Deserialize)]
struct Recorded {
    game: PathBuf,
    turns: Vec<Turn>,
}

/// A command, and what the original gave after it. An episode's first has no command.
#[derive(Deserialize)]
struct Turn {
    command: Option<String>,
    text: String,
    commands: Vec<String>,
    won: bool,
}

fn data() -> PathBuf {
    PathBuf::from(env::var_os("MAGE_DATA").expect("set MAGE_DATA")).join("alfworld")
}

/// The real games of `split` as the test's, and how many there are.
fn games(split: &str) -> (AlfWorld, u32) {
    let mut env = AlfWorld::load(data(), AlfWorld::GENERATED, split).unwrap();
    let count = env.reset(&Reset::new(Split::Test, 0)).unwrap().tasks.unwrap();
    (env, count)
}

/// The original's episodes. They take five minutes to play, so they are kept under `target`.
fn recording() -> impl Iterator<Item = Recorded> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("alfworld-original.jsonl");
    if !file.exists() {
        let partial = file.with_extension("partial");
        let mut oracle = Command::new(env::var_os("MAGE_PYTHON").unwrap_or("python3".into()));
        oracle.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/alfworld/oracle.py"));
        oracle.arg("record").arg(data()).arg("200").stdout(File::create(&partial).unwrap());
        assert!(oracle.status().unwrap().success());
        fs::rename(partial, &file).unwrap();
    }
    let lines = BufReader::new(File::open(file).unwrap()).lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

#[test]
#[ignore = "needs the alfworld package and MAGE_DATA"]
fn every_word_and_every_win_is_the_originals() {
    let mut tasks = HashMap::new();
    for (env, count) in SPLITS.map(games) {
        for task in 0..count {
            let file = env.file(Split::Test, task).unwrap().strip_prefix(data()).unwrap();
            tasks.insert(file.to_owned(), (env.clone().with_turns(1000), task, 0));
        }
    }
    let mut verbs: BTreeMap<String, usize> = BTreeMap::new();
    let mut wins = 0;
    for Recorded { game, turns } in recording() {
        let (env, task, steps) = tasks.get_mut(&game).unwrap();
        let opening = env.reset(&Reset::new(Split::Test, *task)).unwrap();
        let (_, goal) = opening.instructions.split_once("Task: ").unwrap();
        let room = &opening.observation.text;
        let intro =
            format!("-= Welcome to TextWorld, ALFRED! =-\n\n{room}\n\nYour task is to: {goal}");
        assert_eq!(intro, turns[0].text, "{game:?}");
        assert_eq!(opening.observation.actions.unwrap(), turns[0].commands, "{game:?}");
        for (at, turn) in turns.iter().enumerate().skip(1) {
            let played = || Vec::from_iter(turns[..=at].iter().flat_map(|turn| &turn.command));
            let command = turn.command.as_ref().unwrap();
            let step = env.step(command).unwrap();
            assert_eq!(step.observation.text, turn.text.trim(), "{game:?} {:?}", played());
            assert_eq!(step.outcome == Some(Outcome::Win), turn.won, "{game:?} {:?}", played());
            assert_eq!(step.valid, turns[at - 1].commands.contains(command));
            if !turn.won {
                assert_eq!(
                    step.observation.actions.unwrap(),
                    turn.commands,
                    "{game:?} {:?}",
                    played()
                );
            }
            *verbs.entry(command.split(' ').next().unwrap().into()).or_default() += 1;
            *steps += 1;
            wins += usize::from(turn.won);
        }
    }
    let steps: usize = verbs.values().sum();
    println!("{steps} steps and {wins} wins in {} games: {verbs:?}", tasks.len());
    assert!(steps >= 100_000 && tasks.values().all(|(.., steps)| *steps > 0));
}

#[test]
#[ignore = "needs MAGE_DATA"]
fn the_teacher_wins_the_real_training_games() {
    let (env, count) = games("valid_train");
    assert!(teachers_passes(&mut env.clone(), Split::Test, count, 3)[2] > 0.97);
    assert_eq!(teachers_passes(&mut env.with_turns(50), Split::Test, count, 1), [1.0]);
}

#[test]
#[ignore = "needs MAGE_DATA"]
fn validation_takes_a_tenth_of_the_training_games() {
    let env = AlfWorld::load(data(), "valid_train", "valid_unseen").unwrap();
    let [train, validation] = [Split::Train, Split::Validation]
        .map(|split| HashSet::<&Path>::from_iter((0..200).flat_map(|task| env.file(split, task))));
    assert_eq!((train.len(), validation.len()), (180, 20));
    assert!(train.is_disjoint(&validation));
}

#[test]
#[ignore = "needs MAGE_DATA"]
fn a_game_with_other_rules_is_refused_by_name_and_one_that_is_only_saved_otherwise_is_not() {
    let (env, _) = games("valid_unseen");
    let json = fs::read_to_string(env.file(Split::Test, 0).unwrap()).unwrap();
    for (old, new, cause) in [
        ("(not (holdsAny ?a))", "", "`pickupobject` in its domain"),
        ("(:action help", "(:action sing", "`sing` in its domain"),
        ("move {o} to {r}", "put {o} in/on {r}", "`PutObject` in its grammar"),
    ] {
        let message = refusal(Some(&json.replace(old, new)));
        assert!(message.contains(cause) && message.contains("game.tw-pddl"), "{message}");
    }
    let mut game: Value = serde_json::from_str(&json).unwrap();
    for part in ["pddl_domain", "grammar", "pddl_problem"] {
        let text = game[part].as_str().unwrap().replace(";; agent", ";; the agent");
        game[part] = text.replace('\n', "\r\n").into();
    }
    let from_windows = format!("\u{feff}{game:#}");
    AlfWorld::load(folder_with(Some(&from_windows)), AlfWorld::GENERATED, "own").unwrap();
}

/// A data folder whose split `own` has one game with these contents.
fn folder_with(game: Option<&str>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let trial = folder.path().join("json_2.1.1/own/task/trial");
    fs::create_dir_all(&trial).unwrap();
    game.into_iter().for_each(|game| fs::write(trial.join("game.tw-pddl"), game).unwrap());
    folder
}

fn refusal(game: Option<&str>) -> String {
    match AlfWorld::load(folder_with(game), AlfWorld::GENERATED, "own") {
        Err(Error::Input(message)) => message,
        other => panic!("{other:?}"),
    }
}

#[test]
fn bad_data_names_its_cause_and_its_source() {
    let game = |solvable| {
        let grammar = "\"Your task is to: sing.\"\n";
        json!({"pddl_domain": "", "grammar": grammar, "pddl_problem": "", "solvable": solvable})
            .to_string()
    };
    for (contents, cause) in [
        (None, "holds no solvable game.tw-pddl (splits found: own)"),
        (Some(game(false)), "holds no solvable game"),
        (Some(game(true)), "`preamble` in its domain is not as in alfworld 0.4.2"),
        (Some("{}".into()), "missing field `pddl_domain`"),
        (Some(String::new()), "not an ALFWorld game"),
    ] {
        let message = refusal(contents.as_deref());
        assert!(message.contains(cause) && message.contains("alfworld-download"), "{message}");
    }
    let same = AlfWorld::load("", "train", "train").unwrap_err();
    assert!(same.to_string().contains("both train and test"));
}

#[test]
fn generated_rooms_conform() {
    let env = AlfWorld::load("", AlfWorld::CURRICULUM, AlfWorld::GENERATED).unwrap();
    let requests =
        (0..60).map(|task| Reset::new([Split::Train, Split::Test][task as usize % 2], task));
    conformance::check(|| Box::new(env.clone()), requests).unwrap();
}

#[test]
fn every_generated_room_can_be_won_and_the_teacher_gains_from_what_it_has_seen() {
    let env = AlfWorld::load("", AlfWorld::CURRICULUM, AlfWorld::GENERATED).unwrap();
    for split in [Split::Train, Split::Test] {
        assert_eq!(teachers_passes(&mut env.clone().with_turns(200), split, 500, 1), [1.0]);
    }
    let passes = teachers_passes(&mut env.clone(), Split::Test, 500, 3);
    assert!(passes[0] > 0.7 && passes[2] > passes[0] + 0.15, "{passes:?}");
}

#[test]
fn no_generated_test_task_opens_as_a_training_task_does() {
    let mut env = AlfWorld::generated();
    let mut layouts = |split| {
        HashSet::<String>::from_iter((0..500).map(|task| {
            let opening = env.reset(&Reset::new(split, task)).unwrap();
            let steps = std::iter::from_fn(|| env.teacher().map(|own| env.step(&own).unwrap()));
            let texts = String::from_iter(steps.map(|step| step.observation.text));
            opening.instructions + &opening.observation.text + &texts
        }))
    };
    let (train, test) = (layouts(Split::Train), layouts(Split::Test));
    assert!(train.len() == 500 && train.is_disjoint(&test));
}
