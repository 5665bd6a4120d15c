//! What a report shows of one run.

use std::collections::{BTreeMap, BTreeSet};

use mage_train::{Metrics, Plan, Report, Results, Run, Transcript, TranscriptTurn, public_name};
use serde_json::{Value, json};

use super::ShownRun;
use super::evaluations::{self, Kept};
use crate::{Result, tables};

/// The most points on a curve of training. Neighbouring updates are averaged down to it.
const POINTS: usize = 50;
/// The most updates whose transcripts are shown.
const UPDATES: usize = 12;
/// The most episodes of a transcript that are shown.
const EPISODES: usize = 20;
const SETTINGS: [&str; 6] =
    ["env.name", "policy.model", "train.method", "meta.memory", "meta.episodes", "seed"];

/// A run as the page shows it. A mix is shown as a run for each environment.
pub fn of(entry: &ShownRun) -> Result<Vec<Value>> {
    let run = Run::open(&entry.dir)?;
    let metrics = run.metrics()?;
    let last = metrics.last().map_or(0, |metrics| metrics.update);
    let results = run.results()?.filter(|results| results.update == last);
    let first = run.first_validation()?;
    let all = Figures { last, metrics, results, first };
    let transcripts = transcripts(&run, last)?;
    let environment = |config: &Plan| {
        let Some(name) = config.entry().map(|entry| entry.name.as_str()) else {
            return shown(entry, config, &all, &transcripts);
        };
        let own = Figures {
            last,
            metrics: all.metrics.iter().filter_map(|line| line.of_environment(name)).collect(),
            results: all.results.as_ref().map(|results| results.of_environment(name)),
            first: all.first.as_ref().and_then(|first| first.by_environment.get(name).cloned()),
        };
        let mut shown = shown(entry, config, &own, &transcripts);
        shown["environment"] = json!(name);
        shown
    };
    let mut shown: Vec<Value> = run.config().environments().iter().map(environment).collect();
    let notes = run.note_samples()?;
    let evaluations = later_evaluations(&run)?;
    for own in &mut shown {
        let name = own["environment"].as_str();
        let kept =
            notes.iter().filter(|note| note.environment.as_deref() == name && note.update <= last);
        own["checkpoint_notes"] = json!(Vec::from_iter(kept));
        own["evaluations"] = json!(evaluations);
    }
    if let Some(results) = all.results.filter(|_| !run.config().recipe().mix.is_empty()) {
        let table = tables::by_environment(&Vec::from_iter(tables::tests(&results)));
        shown[0]["mix"] =
            json!({"verdict": results.verdict.map(|own| own.to_string()), "table": table});
    }
    Ok(shown)
}

/// What `mage eval` has found, with a row for each environment of a mix.
fn later_evaluations(run: &Run) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for Kept { name, report } in evaluations::read(run.dir())? {
        let each =
            report.by_environment.iter().map(|(within, own)| (format!("{name}, in {within}"), own));
        let whole = report.by_environment.is_empty().then_some((name.clone(), &report));
        rows.extend(
            each.chain(whole).map(|(name, report)| json!({"name": name, "report": report})),
        );
    }
    Ok(rows)
}

/// What a run's folder holds, as far as its `last` update.
struct Figures {
    last: u32,
    metrics: Vec<Metrics>,
    results: Option<Results>,
    /// The validation as RL began.
    first: Option<Report>,
}

fn shown(
    entry: &ShownRun,
    config: &Plan,
    figures: &Figures,
    transcripts: &[(u32, Transcript)],
) -> Value {
    let Figures { last, metrics, results, first } = figures;
    let environment = config.entry().map(|entry| &entry.name);
    let samples =
        transcripts.iter().filter(|(_, played)| played.environment.as_ref() == environment);
    let test = |(name, report): (&str, _)| json!({"name": name.trim(), "report": report});
    let later = metrics.iter().map(|line| (line.update, &line.validation));
    let validations = [(0, first)].into_iter().chain(later).filter(|(_, report)| report.is_some());
    let validations =
        validations.map(|(update, report)| json!({"update": update, "report": report}));
    let verdict = results.as_ref().and_then(|results| results.verdict.as_ref());
    let bins = metrics.chunks(metrics.len().div_ceil(POINTS).max(1));
    let total =
        |of: fn(&Metrics) -> u32| metrics.iter().map(|line| u64::from(of(line))).sum::<u64>();
    json!({
        "name": entry.name,
        "group": entry.group,
        "updates": last,
        "stop_on_win": config.recipe().meta.stop_on_win,
        "stand_in": config.stand_in(),
        "faults": total(|line| line.faults),
        "dropped": total(|line| line.dropped),
        "settings": SETTINGS.map(|key| (key, config.get(key).as_deref().map(public_name))),
        "league": metrics.last().map(|line| &line.league),
        "training": bins.map(point).collect::<Vec<_>>(),
        "validations": validations.collect::<Vec<_>>(),
        "verdict": verdict.map(ToString::to_string),
        "losses": results.iter().flat_map(tables::tests).take(1).flat_map(|(_, report)| tables::losses(report)).collect::<Vec<_>>(),
        "tests": results.iter().flat_map(tables::tests).map(test).collect::<Vec<_>>(),
        "notes": results.iter().flat_map(|results| &results.notes).collect::<Vec<_>>(),
        "transcripts": samples.map(|(update, played)| sample(*update, played)).collect::<Vec<_>>(),
    })
}

/// The means of neighbouring updates.
fn point(lines: &[Metrics]) -> Value {
    let known = |of: &dyn Fn(&Metrics) -> Option<f64>| {
        let values: Vec<f64> = lines.iter().filter_map(of).collect();
        values.iter().sum::<f64>() / values.len() as f64
    };
    let mean = |of: fn(&Metrics) -> f64| known(&|line| Some(of(line)));
    let episodes = lines.iter().map(|line| line.rewards.len()).max().unwrap_or(0);
    let names: BTreeSet<&String> = lines.iter().flat_map(|line| line.metrics.keys()).collect();
    let metric = |name| (name, known(&|line| line.metrics.get(name).copied()));
    json!({
        "update": mean(|line| line.update.into()),
        "action_entropy": mean(|line| line.action_entropy),
        "note_entropy": mean(|line| line.note_entropy),
        "label_probability": known(&|line| line.label_probability),
        "kl": mean(|line| line.kl),
        "clipped": mean(|line| line.clipped),
        "invalid": mean(|line| line.invalid),
        "no_signal": mean(|line| line.no_signal),
        "trimmed": mean(|line| line.trimmed),
        "cut_actions": mean(|line| line.cut_actions),
        "cut_notes": mean(|line| line.cut_notes),
        "action_length": mean(|line| line.action_length),
        "note_length": mean(|line| line.note_length),
        "truncated": mean(|line| line.truncated),
        "faults": mean(|line| line.faults.into()),
        "rating": known(&|line| Some(line.league.as_ref()?.rating.rating)),
        "speed": mean(|line| line.distinct_tokens as f64) / mean(|line| line.seconds),
        "rewards": Vec::from_iter((0..episodes).map(|n| known(&|line| line.rewards.get(n).copied()))),
        "metrics": BTreeMap::<&String, f64>::from_iter(names.into_iter().map(metric)),
    })
}

/// Samples from evenly spaced updates up to `last`, each with its update.
fn transcripts(run: &Run, last: u32) -> Result<Vec<(u32, Transcript)>> {
    let updates: Vec<u32> =
        run.transcribed().into_iter().filter(|&update| update <= last).collect();
    let shown = updates.len().min(UPDATES);
    let mut samples = Vec::new();
    for update in (0..shown).map(|n| updates[n * (updates.len() - 1) / (shown - 1).max(1)]) {
        samples.extend(run.transcripts(update)?.into_iter().map(|played| (update, played)));
    }
    Ok(samples)
}

/// Without its tokens.
fn sample(update: u32, played: &Transcript) -> Value {
    let turn = |turn: &TranscriptTurn| {
        json!({
            "episode": turn.episode,
            "kind": turn.kind,
            "aside": turn.aside,
            "response": turn.response,
            "action": turn.action,
            "note": turn.note,
            "valid": turn.valid,
            "advantage": turn.advantage,
        })
    };
    let episodes = played
        .episodes
        .iter()
        .take(EPISODES)
        .map(|seen| json!({"observations": seen.observations, "reward": seen.reward}));
    let turns = played.turns.iter().filter(|turn| turn.episode as usize <= EPISODES);
    json!({
        "update": update,
        "task": played.task,
        "opponent": played.opponent,
        "seat": played.seat,
        "episodes": episodes.collect::<Vec<_>>(),
        "turns": turns.map(turn).collect::<Vec<_>>(),
        "prompt": played.turns.last().map(|turn| &turn.prompt),
    })
}
