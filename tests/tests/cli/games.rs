//! Two-player games in other processes. `MAGE_PYTHON` names the interpreter, by default `python3`.

use std::fs::{self, File};
use std::process::Command;

use mage_tests::{Desk, QUICK, binary};
use serde_json::json;

fn python() -> String {
    std::env::var("MAGE_PYTHON").unwrap_or("python3".into())
}

/// Writes `game.toml`, for a child that `command` starts.
fn bridged(desk: &Desk, command: serde_json::Value, opponents: &str) {
    let file = format!(
        "preset = 'process'\nenv.command = {command}\n[population]\nseat = 'both'\nopponents = {opponents}"
    );
    fs::write(desk.path("game.toml"), file).unwrap();
}

#[test]
fn a_game_is_the_same_through_the_bridge() {
    let desk = Desk::default();
    bridged(&desk, json!([binary(), "serve-env", "kuhn"]), "['self', 'cfr']");
    desk.ok("check game.toml");
    desk.ok(&format!("train game.toml {QUICK} --out run"));
    let line = "eval run --backend cpu --json --tasks 50";
    let direct = desk.json(&format!("{line} --set env.name=kuhn"));
    assert_eq!(desk.json(line)["by_opponent"], direct["by_opponent"]);
    let line = "tournament cfr bluffer --json --tasks 50 --game";
    assert_eq!(
        desk.json(&format!("{line} game.toml"))["entrants"],
        desk.json(&format!("{line} kuhn"))["entrants"]
    );
}

#[test]
#[ignore = "needs Python"]
fn module_game_is_checked_trained_rated_and_played() {
    let desk = Desk::default();
    let nim = concat!(env!("CARGO_MANIFEST_DIR"), "/../mage-env/python/nim.py");
    bridged(&desk, json!([python(), nim]), "['self', 'random', 'perfect']");
    desk.ok("check game.toml");
    desk.ok(&format!("train game.toml {QUICK} --out run"));
    let results = desk.json("tournament perfect random run --json --tasks 100 --backend cpu");
    assert!(results["entrants"][0]["against"][1]["mean"].as_f64().unwrap() > 0.8, "{results}");
    desk.refuses("eval run --opponent perfekt", "plays no opponent called `perfekt`");

    fs::write(desk.path("typed"), "1\n".repeat(40)).unwrap();
    let mut play = desk.command("play run --backend cpu --seat second");
    let out = desk.finish(play.stdin(File::open(desk.path("typed")).unwrap())).out;
    assert_eq!(out.matches("took the last stone").count(), 3, "{out}");
    assert_eq!(out.matches("The agent's note").count(), 3, "{out}");
}

#[test]
#[ignore = "needs the textarena package"]
fn textarena_games_for_two_conform() {
    let desk = Desk::default();
    let base = format!(
        "--set env.python={} --set population.opponents=['self'] --set population.seat=both",
        python()
    );
    for game in ["TicTacToe", "ConnectFour", "Nim", "KuhnPoker", "IteratedRockPaperScissors"] {
        desk.ok(&format!("check textarena {base} --set env.game={game}-v0 --tasks 4"));
    }
    let base = format!("eval textarena {base} --player random --tasks 20 --json");
    let report = desk.json(&format!("{base} --opponent random --set env.game=TicTacToe-v0"));
    assert!(
        report["invalid"] == 0.0 && report["episodes"][0]["win"].as_f64().unwrap() > 0.1,
        "{report}"
    );
    desk.refuses(&format!("{base} --opponent mcts --set env.game=TicTacToe-v0"), "no bot `mcts`");
    desk.refuses(
        &format!("{base} --opponent random --set env.game=Mastermind-v0"),
        "by two players",
    );
}

#[test]
#[ignore = "needs the open_spiel package"]
fn openspiel_games_conform_and_its_bots_have_their_strengths() {
    let desk = Desk::default();
    let python = format!("--set env.python={}", python());
    for game in [
        "tic_tac_toe",
        "connect_four",
        "kuhn_poker",
        "liars_dice",
        "goofspiel(num_cards=4)",
        "pig(winscore=10)",
    ] {
        desk.ok(&format!("check openspiel {python} --set env.game={game} --tasks 5"));
    }
    desk.ok(&format!("check leduc {python}"));
    desk.ok(&format!("check roshambo {python}"));
    let lead = |game: &str, entrants: &str| {
        let line = format!("tournament {entrants} --game {game} {python} --tasks 100 --json");
        desk.json(&line)["entrants"][0]["against"][1]["mean"].as_f64().unwrap()
    };
    assert!(lead("openspiel --set env.game=tic_tac_toe", "mcts-50 random") > 0.6);
    assert!(lead("leduc", "cfr-20 folder") > 0.1);
    // Only a bot that remembers the earlier episodes can win every throw of the last.
    assert_eq!(lead("roshambo", "freqbot2 rockbot"), 10.0);
    assert!(lead("roshambo", "greenberg rotatebot") > 9.5);
    // A generated bot follows a rule, which a predictor finds and random throws do not.
    assert!(lead("roshambo", "greenberg family") > 4.0 && lead("roshambo", "random family") < 1.0);

    for (settings, cause) in [
        ("env.game=conect_four", "did you mean `connect_four`"),
        ("env.game=kuhn_poker(players=3)", "not for two players"),
        ("env.game=nim(colour=red)", "cannot load"),
        ("env.game=kuhn_poker --set eval.opponents=['mcts']", "would see what is hidden"),
        ("env.game=connect_four --set eval.opponents=['cfr']", "for small games"),
        ("env.game=roshambo --set eval.opponents=['grenberg']", "did you mean `greenberg`"),
    ] {
        desk.refuses(&format!("train openspiel {QUICK} {python} --set {settings}"), cause);
    }
}

#[test]
#[ignore = "needs the open_spiel package"]
fn openspiel_agrees_on_exploitability() {
    let desk = Desk::default();
    desk.ok(&format!(
        "train kuhn-self {QUICK} --set train.updates=20 --set train.tasks=32 --out run"
    ));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/exploitability.py");
    let output = Command::new(python()).arg(script).arg(desk.path("run")).output().unwrap();
    let [ours, theirs]: [f64; 2] = serde_json::from_slice(&output.stdout).unwrap();
    assert!(ours > 0.05 && (ours - theirs).abs() < 1e-9, "{ours} and {theirs}");
}

#[test]
#[cfg(unix)]
#[ignore = "needs Python"]
fn module_names_a_missing_package() {
    let desk = Desk::default();
    let made = Command::new(python())
        .args(["-m", "venv", "--without-pip"])
        .arg(desk.path("bare"))
        .status();
    assert!(made.unwrap().success());
    desk.refuses("train roshambo --set env.python=bare/bin/python", "pip install open_spiel");
}
