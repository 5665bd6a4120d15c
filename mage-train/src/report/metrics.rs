//! What one update reports: a line of `metrics.jsonl`.

use std::collections::BTreeMap;

use mage_population::League;
use serde::{Deserialize, Serialize};

use super::evaluation::Report;
use super::mean::{Mean, Named};
use crate::data::{self, Group, Kind};

/// One update's figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Metrics {
    /// The update's number, counted from 1.
    pub update: u32,
    /// The mean loss of its optimiser steps.
    pub loss: f64,
    /// The largest difference between a token's log-prob in the rollout and in the first optimiser
    /// step. In f32, more than 1e-4 is a bug.
    pub logprob_gap: f64,
    /// Tokens in all prompts and responses.
    pub tokens: usize,
    /// Distinct prefixes among them, which are what is computed. Each rank counts its own.
    pub distinct_tokens: usize,
    /// Its wall time, without validation.
    pub seconds: f64,
    /// The part of that spent playing.
    pub rollout_seconds: f64,
    /// The mean reward in each episode, over the meta-episodes that played it. A mix has none,
    /// since each environment pays in units of its own.
    pub rewards: Vec<f64>,
    /// In an update on replays, which has no rewards, the mean probability of a label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_probability: Option<f64>,
    /// The mean entropy of an action's token.
    pub action_entropy: f64,
    /// The mean entropy of a note's token.
    pub note_entropy: f64,
    /// The mean KL term, over the tokens that have one.
    pub kl: f64,
    /// The share of tokens whose ratio was clipped.
    pub clipped: f64,
    /// The share of responses that were invalid.
    pub invalid: f64,
    /// The share of prompts that were trimmed.
    pub trimmed: f64,
    /// The share of actions that their limit cut short.
    pub cut_actions: f64,
    /// The share of notes, plans and other free turns that their limit cut short.
    pub cut_notes: f64,
    /// The mean number of tokens in an action's response.
    pub action_length: f64,
    /// The mean number of tokens in a note, a plan or another free turn.
    pub note_length: f64,
    /// The share of groups whose members all fared alike, or in which every advantage was 0.
    pub no_signal: f64,
    /// The mean norm of the gradient, before clipping.
    pub grad_norm: f64,
    /// The learning rate, less what `train.max_step_kl` cut from the steps.
    pub learning_rate: f64,
    /// Optimiser steps left out because their gradient was not finite.
    pub skipped_steps: u32,
    /// Optimiser steps that were taken.
    pub steps: u32,
    /// How often a meta-episode failed, whether or not playing it again mended that.
    pub faults: u32,
    /// Groups left out because every member failed twice.
    pub dropped: u32,
    /// Groups with no signal that `dapo` replaced by new ones. The figures of play count them too.
    pub resampled: u32,
    /// The share of episodes that a limit cut short.
    pub truncated: f64,
    /// The mean of each of the environment's own metrics, over the episodes that gave it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
    /// In a mix, the play in each environment that is not held out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_environment: BTreeMap<String, PlayMetrics>,
    /// The league's standings after it, once there is a snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub league: Option<League<u32>>,
    /// The validation that followed it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<Report>,
}

/// One environment's part of an update. The fields that [`Metrics`] has too mean the same there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "`Metrics` explains them")]
pub struct PlayMetrics {
    /// The share of groups that was meant for it.
    pub share: f64,
    /// The groups that it had.
    pub groups: u32,
    pub rewards: Vec<f64>,
    pub invalid: f64,
    pub trimmed: f64,
    pub no_signal: f64,
    pub faults: u32,
    pub dropped: u32,
    pub truncated: f64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
}

impl Metrics {
    /// These metrics with the play and the validation of the environment `name` alone, if it was trained on.
    pub fn of_environment(&self, name: &str) -> Option<Self> {
        let validation = self.validation.as_ref().and_then(|all| all.by_environment.get(name));
        let whole = Self {
            by_environment: BTreeMap::new(),
            validation: validation.cloned(),
            ..self.clone()
        };
        Some(whole.with_play(self.by_environment.get(name)?.clone()))
    }

    fn with_play(self, play: PlayMetrics) -> Self {
        let PlayMetrics {
            rewards,
            invalid,
            trimmed,
            no_signal,
            faults,
            dropped,
            truncated,
            metrics,
            ..
        } = play;
        Self { rewards, invalid, trimmed, no_signal, faults, dropped, truncated, metrics, ..self }
    }
}

/// One rank's part of an update's [`Metrics`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UpdateTally {
    /// By step, like `norm`. A step's loss is the sum of the ranks' parts.
    pub loss: Mean,
    pub norm: Mean,
    /// The share of each step that its limit cut, which is the same on every rank.
    pub cut: Mean,
    /// For actions, and for notes.
    pub entropy: [Mean; 2],
    pub kl: Mean,
    pub labels: Mean,
    pub clipped: Mean,
    pub first_gap: Option<f64>,
    pub skipped: u32,
    pub resampled: u32,
    pub distinct_tokens: usize,
    pub play: PlayTally,
    pub by_environment: BTreeMap<String, PlayTally>,
}

/// One rank's part of some [`PlayMetrics`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PlayTally {
    pub share: f64,
    pub dropped: u32,
    faults: u32,
    truncated: Mean,
    metrics: Named,
    tokens: usize,
    rewards: Vec<Mean>,
    invalid: Mean,
    trimmed: Mean,
    /// For actions, and for notes.
    cut: [Mean; 2],
    length: [Mean; 2],
    no_signal: Mean,
}

impl PlayTally {
    /// Adds up `groups`, each of which comes with whether all its advantages were 0.
    pub fn of<'a>(groups: impl Iterator<Item = (&'a Group, bool)>, faults: u32) -> Self {
        let mut tally = Self { faults, ..Self::default() };
        groups.for_each(|(group, no_advantage)| tally.add(group, no_advantage));
        tally
    }

    fn add(&mut self, group: &Group, no_advantage: bool) {
        if group.members.is_empty() {
            return self.dropped += 1;
        }
        self.no_signal.add(no_advantage || !group.has_signal());
        for member in &group.members {
            self.rewards.resize(self.rewards.len().max(member.episodes.len()), Mean::default());
            for (mean, episode) in self.rewards.iter_mut().zip(&member.episodes) {
                mean.add(episode.reward());
                self.truncated.add(data::is_truncated(episode));
                self.metrics.add(data::metrics(episode));
            }
            for turn in &member.turns {
                self.tokens += turn.prompt_ids.len() + turn.response.tokens.len();
                self.invalid.add(!turn.valid);
                self.trimmed.add(turn.trimmed);
                self.cut[turn.kind as usize].add(turn.response.truncated);
                self.length[turn.kind as usize].add(turn.response.tokens.len() as f64);
            }
        }
    }

    fn metrics(ranks: &[&Self]) -> PlayMetrics {
        let mean =
            |part: &dyn Fn(&Self) -> Mean| ranks.iter().map(|rank| part(rank)).sum::<Mean>().get();
        let played = ranks.iter().map(|rank| rank.rewards.len()).max().unwrap_or(0);
        let reward = |n: usize| mean(&|rank| rank.rewards.get(n).copied().unwrap_or_default());
        PlayMetrics {
            share: ranks[0].share,
            groups: ranks.iter().map(|rank| rank.no_signal.count as u32 + rank.dropped).sum(),
            rewards: (0..played).map(reward).collect(),
            invalid: mean(&|rank| rank.invalid),
            trimmed: mean(&|rank| rank.trimmed),
            no_signal: mean(&|rank| rank.no_signal),
            faults: ranks.iter().map(|rank| rank.faults).sum(),
            dropped: ranks.iter().map(|rank| rank.dropped).sum(),
            truncated: mean(&|rank| rank.truncated),
            metrics: Named::means(ranks.iter().map(|rank| &rank.metrics)),
        }
    }
}

impl UpdateTally {
    pub fn metrics(ranks: &[Self]) -> Metrics {
        let mean = |part: &dyn Fn(&Self) -> Mean| ranks.iter().map(part).sum::<Mean>().get();
        let of_environment = |name: &String| {
            let parts: Vec<_> =
                ranks.iter().filter_map(|rank| rank.by_environment.get(name)).collect();
            (name.clone(), PlayTally::metrics(&parts))
        };
        let by_environment: BTreeMap<_, _> =
            ranks[0].by_environment.keys().map(of_environment).collect();
        let mut play = PlayTally::metrics(&Vec::from_iter(ranks.iter().map(|rank| &rank.play)));
        if !by_environment.is_empty() {
            play.rewards.clear();
            play.metrics.clear();
        }
        let metrics = Metrics {
            loss: ranks.iter().map(|rank| rank.loss.get()).sum(),
            logprob_gap: ranks.iter().filter_map(|rank| rank.first_gap).fold(0.0, f64::max),
            tokens: ranks.iter().map(|rank| rank.play.tokens).sum(),
            distinct_tokens: ranks.iter().map(|rank| rank.distinct_tokens).sum(),
            action_entropy: mean(&|rank| rank.entropy[Kind::Act as usize]),
            note_entropy: mean(&|rank| rank.entropy[Kind::Reflect as usize]),
            cut_actions: mean(&|rank| rank.play.cut[Kind::Act as usize]),
            cut_notes: mean(&|rank| rank.play.cut[Kind::Reflect as usize]),
            action_length: mean(&|rank| rank.play.length[Kind::Act as usize]),
            note_length: mean(&|rank| rank.play.length[Kind::Reflect as usize]),
            label_probability: ranks
                .iter()
                .any(|rank| rank.labels.count > 0)
                .then(|| mean(&|rank| rank.labels)),
            kl: mean(&|rank| rank.kl),
            clipped: mean(&|rank| rank.clipped),
            grad_norm: mean(&|rank| rank.norm),
            skipped_steps: ranks.iter().map(|rank| rank.skipped).max().unwrap_or(0),
            steps: ranks.iter().map(|rank| rank.norm.count as u32).max().unwrap_or(0),
            resampled: ranks.iter().map(|rank| rank.resampled).sum(),
            by_environment,
            ..Metrics::default()
        };
        metrics.with_play(play)
    }
}
