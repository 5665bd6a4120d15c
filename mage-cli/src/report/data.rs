//! What a report shows of one run, read from its folder.

use std::fs;
use std::path::{Path, PathBuf};

use mage_train::Run;
use serde_json::{Map, Value, json};

use super::Entry;
use crate::Result;
use crate::results::Results;

/// The most points on a curve. Longer runs are averaged down to it.
const POINTS: usize = 50;
/// The most updates whose transcripts are shown.
const UPDATES: usize = 12;
const SETTINGS: [&str; 6] =
    ["env.name", "policy.model", "train.method", "meta.memory", "meta.episodes", "seed"];
const HEALTH: [&str; 8] = [
    "update",
    "action_entropy",
    "note_entropy",
    "kl",
    "clipped",
    "invalid",
    "no_signal",
    "trimmed",
];

pub fn of(entry: &Entry) -> Result<Value> {
    let run = Run::open(&entry.dir)?;
    let metrics = json_lines(&entry.dir.join("metrics.jsonl"));
    let last = metrics.last().and_then(|line| line["update"].as_u64()).unwrap_or(0);
    let results = Results::load(&entry.dir).filter(|results| results.update == last);
    let tests = results.iter().flat_map(Results::rows);
    let test = |(name, report): (&str, _)| json!({"name": name.trim(), "report": report});
    let validated = metrics.iter().filter(|line| line["validation"].is_object());
    let validation = |line: &Value| json!({"update": line["update"], "report": line["validation"]});
    let bins = metrics.chunks(metrics.len().div_ceil(POINTS).max(1));
    Ok(json!({
        "name": entry.name,
        "group": entry.group,
        "updates": last,
        "settings": SETTINGS.map(|key| (key, run.config().get(key))),
        "training": bins.map(point).collect::<Vec<_>>(),
        "validations": validated.map(validation).collect::<Vec<_>>(),
        "tests": tests.map(test).collect::<Vec<_>>(),
        "transcripts": transcripts(&entry.dir, last),
    }))
}

/// The lines that parse: a run under way may be part-way through its last.
fn json_lines(path: &Path) -> Vec<Value> {
    let bytes = fs::read(path).unwrap_or_default();
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

/// The means of neighbouring updates.
fn point(lines: &[Value]) -> Value {
    let mean = |of: &dyn Fn(&Value) -> &Value| {
        let values: Vec<f64> = lines.iter().filter_map(|line| of(line).as_f64()).collect();
        values.iter().sum::<f64>() / values.len() as f64
    };
    let mut point: Map<_, _> =
        HEALTH.iter().map(|&key| (key.into(), mean(&|line| &line[key]).into())).collect();
    let speed = mean(&|line| &line["tokens"]) / mean(&|line| &line["seconds"]);
    let episodes = lines.iter().filter_map(|line| line["rewards"].as_array()).map(Vec::len).max();
    let rewards = (0..episodes.unwrap_or(0)).map(|n| mean(&|line| &line["rewards"][n]));
    point.extend([("speed".into(), speed.into()), ("rewards".into(), rewards.collect())]);
    point.into()
}

/// Samples from evenly spaced updates up to `last`, without their token ids.
fn transcripts(run: &Path, last: u64) -> Vec<Value> {
    let numbered = |path: PathBuf| {
        let update = path.file_stem()?.to_str()?.strip_prefix("update-")?.parse::<u64>().ok()?;
        (update <= last).then_some((update, path))
    };
    let files = fs::read_dir(run.join("transcripts")).into_iter().flatten().flatten();
    let mut files: Vec<_> = files.filter_map(|entry| numbered(entry.path())).collect();
    files.sort();
    let shown = files.len().min(UPDATES);
    let spaced = (0..shown).map(|n| &files[n * (files.len() - 1) / (shown - 1).max(1)]);
    let sample = |update: u64, played: Value| {
        let turns = played["turns"].as_array().map_or(&[][..], Vec::as_slice);
        let turn = |turn: &Value| {
            let kept = ["episode", "kind", "response", "action", "note", "valid"];
            kept.iter().map(|&key| (key.to_owned(), turn[key].clone())).collect::<Map<_, _>>()
        };
        json!({
            "update": update,
            "task": played["task"],
            "opponent": played["opponent"],
            "seat": played["seat"],
            "episodes": played["episodes"],
            "turns": turns.iter().map(turn).collect::<Vec<_>>(),
            "prompt": turns.last().map(|turn| &turn["prompt"]),
        })
    };
    spaced
        .flat_map(|(update, path)| {
            json_lines(path).into_iter().map(|played| sample(*update, played))
        })
        .collect()
}
