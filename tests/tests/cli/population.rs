//! Agents as opponents, the league, and tournaments.

use std::collections::BTreeSet;
use std::fs;

use mage_tests::{Desk, QUICK};
use serde_json::Value;

pub const LEAGUE: &str = "--set population.opponents=['league','self','cfr'] --set league.every=2 \
    --set league.size=2 --set population.seat=both --set train.tasks=6";
const LLAMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../mage-policy/tests/fixtures/llama");

fn names(desk: &Desk, dir: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(desk.path(dir)).unwrap().flatten();
    entries.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

fn mean(interval: &Value) -> f64 {
    interval["mean"].as_f64().unwrap()
}

#[test]
fn a_league_is_bounded_rated_met_and_saved() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} {LEAGUE} --set train.updates=9 --out run"));
    let league = &desk.lines("run/metrics.jsonl")[8]["league"];
    let snapshots = league["snapshots"].as_array().unwrap();
    assert_eq!((snapshots.len(), &snapshots[1]["update"]), (2, &8.into()));
    assert!(league["rating"]["deviation"].as_f64().unwrap() < 300.0, "{league}");
    let saved =
        snapshots.iter().map(|kept| format!("update-{:06}", kept["update"].as_u64().unwrap()));
    assert_eq!(names(&desk, "run/checkpoints/update-000009/league"), saved.collect());
    assert!(!desk.path("run/.league").exists());

    let transcripts =
        [4, 6, 8].map(|n| desk.lines(&format!("run/transcripts/update-00000{n}.jsonl")));
    assert!(
        transcripts
            .concat()
            .iter()
            .any(|played| played["opponent"].as_str().unwrap().starts_with("league@"))
    );
}

#[test]
fn a_runs_checkpoint_plays_as_it_would_itself() {
    let desk = Desk::default();
    let lora =
        format!("--set policy.model={LLAMA} --set policy.lora_rank=2 --set prompt.max_tokens=900");
    for (run, model) in [("runs/tiny", ""), ("runs/lora", &lora)] {
        desk.ok(&format!("train {QUICK} {model} --set eval.temperature=1 --set meta.episodes=2 --set policy.note_tokens=3 \
            --set train.learning_rate=0.05 --out {run}"));
        let against = |opponent: &str| {
            let line = format!(
                "eval {run} --backend cpu --json --seat both --tasks 60 --opponent {opponent}"
            );
            desk.json(&line)["episodes"].clone()
        };
        assert_eq!(against(run), against("self"));
        assert_ne!(against(&format!("run:{run}@start")), against("self"));
    }
    let line = format!(
        "eval runs/tiny --backend cpu --json --set prompt.max_tokens=900 --opponent model:{LLAMA}"
    );
    assert_eq!(desk.json(&line)["tasks"], 10);
}

#[test]
fn a_wrong_opponent_is_refused_before_any_training() {
    let desk = Desk::default();
    desk.ok(&format!("train tictactoe {QUICK} --set train.updates=0 --out noughts"));
    for (opponent, cause) in [
        ("run:noughts", "it was trained on tictactoe, not on kuhn"),
        ("run:nowhere", "nowhere is not a run folder"),
        ("runs/typo", "An agent is `self`"),
        ("served:gpt", "served:MODEL@http"),
        ("served:gpt@ftp://host", "expected an address"),
        ("model:./no/such/folder", "neither a folder nor a hub id"),
        ("model:noughts", "config.json"),
        ("league@4", "only in its training"),
    ] {
        desk.refuses(
            &format!("train {QUICK} --set eval.opponents=['{opponent}'] --out run"),
            cause,
        );
        assert!(!desk.path("run").exists());
    }
    desk.refuses("eval noughts --opponent run:noughts@7", "no checkpoint at update 7");
    desk.refuses("eval noughts --exploitability", "not known for tictactoe");
    desk.refuses("eval noughts --player random --opponent self", "needs scripted opponents");
    desk.refuses("train sokoban --set population.opponents=['self']", "has no opponents");
}

#[test]
fn a_tournament_ranks_scripts_by_their_known_strengths() {
    let desk = Desk::default();
    let results =
        desk.json("tournament random minimax mcts-10 --game tictactoe --tasks 150 --json");
    let [random, minimax, mcts] = [0, 1, 2].map(|n| &results["entrants"][n]);
    let ratings = [minimax, mcts, random].map(|entrant| mean(&entrant["rating"]));
    assert!(ratings[0] > ratings[1] + 50.0 && ratings[1] > ratings[2] + 50.0, "{ratings:?}");
    assert!(ratings.iter().sum::<f64>().abs() < 1e-6);
    assert!(minimax["against"][1].is_null() && mean(&minimax["against"][0]) > 0.75);
    assert_eq!(mean(&minimax["against"][0]), -mean(&random["against"][1]));

    // Whoever holds which card, the folder gives up its ante.
    let text = desk.ok("tournament folder maniac --game kuhn --tasks 50");
    assert!(text.contains("1. maniac") && text.contains("+1.000 (0.929 to 1.000)"), "{text}");
}

#[test]
fn a_tournament_seats_runs_checkpoints_and_scripts() {
    let desk = Desk::default();
    desk.ok(&format!("train {QUICK} --out run"));
    let results =
        desk.json("tournament cfr run run@start --tasks 40 --json --out t.html --backend cpu");
    let line = "eval run --opponent cfr --tasks 40 --json --backend cpu --seat";
    let seats = ["first", "second"].map(|seat| {
        desk.json(&format!("{line} {seat}"))["episodes"][2]["reward"].as_f64().unwrap()
    });
    assert!(
        (mean(&results["entrants"][1]["against"][0]) - (seats[0] + seats[1]) / 2.0).abs() < 1e-9
    );
    assert!(String::from_utf8(desk.read("t.html")).unwrap().contains(r#""name":"run@start""#));

    desk.refuses("tournament cfr random", "give --game");
    desk.refuses("tournament run ./run", "entered twice");
    desk.refuses("tournament run self", "opponent `self`");
    desk.refuses("tournament run cfx", "did you mean `cfr`");
    desk.refuses("tournament run random --game tictactoe", "trained on kuhn");
    desk.refuses("tournament run cfr --out run/config.toml", "is not a report");
}
