//! What one update reports: a line of `metrics.jsonl`.

use serde::{Deserialize, Serialize};

use crate::{Group, Kind, Report};

/// One update's figures.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// Counted from 1.
    pub update: u32,
    /// The mean loss of its optimiser steps.
    pub loss: f64,
    /// The largest difference between a token's log-prob in the rollout and in the first step.
    pub logprob_gap: f64,
    /// Tokens in all prompts and responses.
    pub tokens: usize,
    /// Distinct prefixes among them, counted on each rank apart.
    pub distinct_tokens: usize,
    /// Its wall time.
    pub seconds: f64,
    /// The part of that spent playing.
    pub rollout_seconds: f64,
    /// The mean reward in each episode, over the meta-episodes that played it.
    pub rewards: Vec<f64>,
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
    /// The share of groups in which every advantage was 0.
    pub no_signal: f64,
    /// The mean norm of the gradient, before clipping.
    pub grad_norm: f64,
    /// The learning rate.
    pub learning_rate: f64,
    /// Steps left out because their gradient was not finite.
    pub skipped_steps: u32,
    /// The validation that followed it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<Report>,
}

/// One rank's part of an update's [`Metrics`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// By step, like `norm`. A step's loss is the sum of the ranks' parts.
    pub loss: Mean,
    pub norm: Mean,
    /// By [`Kind`].
    pub entropy: [Mean; 2],
    pub kl: Mean,
    pub clipped: Mean,
    pub first_gap: Option<f64>,
    pub skipped: u32,
    pub distinct_tokens: usize,
    tokens: usize,
    rewards: Vec<Mean>,
    invalid: Mean,
    trimmed: Mean,
    no_signal: Mean,
}

impl Tally {
    pub fn add_group(&mut self, group: &Group, no_signal: bool) {
        self.no_signal.add(no_signal);
        for member in &group.members {
            self.rewards.resize(self.rewards.len().max(member.episodes.len()), Mean::default());
            for (mean, episode) in self.rewards.iter_mut().zip(&member.episodes) {
                mean.add(episode.reward());
            }
            for turn in &member.turns {
                self.tokens += turn.prompt_ids.len() + turn.response.tokens.len();
                self.invalid.add(!turn.valid);
                self.trimmed.add(turn.trimmed);
            }
        }
    }

    pub fn metrics(ranks: &[Self]) -> Metrics {
        let mean = |part: &dyn Fn(&Self) -> Mean| ranks.iter().map(part).sum::<Mean>().get();
        let played = ranks.iter().map(|rank| rank.rewards.len()).max().unwrap_or(0);
        let reward = |n: usize| mean(&|rank| rank.rewards.get(n).copied().unwrap_or_default());
        Metrics {
            loss: ranks.iter().map(|rank| rank.loss.get()).sum(),
            logprob_gap: ranks.iter().filter_map(|rank| rank.first_gap).fold(0.0, f64::max),
            tokens: ranks.iter().map(|rank| rank.tokens).sum(),
            distinct_tokens: ranks.iter().map(|rank| rank.distinct_tokens).sum(),
            rewards: (0..played).map(reward).collect(),
            action_entropy: mean(&|rank| rank.entropy[Kind::Act as usize]),
            note_entropy: mean(&|rank| rank.entropy[Kind::Reflect as usize]),
            kl: mean(&|rank| rank.kl),
            clipped: mean(&|rank| rank.clipped),
            invalid: mean(&|rank| rank.invalid),
            trimmed: mean(&|rank| rank.trimmed),
            no_signal: mean(&|rank| rank.no_signal),
            grad_norm: mean(&|rank| rank.norm),
            skipped_steps: ranks.iter().map(|rank| rank.skipped).max().unwrap_or(0),
            ..Metrics::default()
        }
    }
}

/// A running mean, which is 0 of nothing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Mean {
    total: f64,
    count: usize,
}

impl std::iter::Sum for Mean {
    fn sum<I: Iterator<Item = Self>>(means: I) -> Self {
        let merge = |a: Self, b: Self| Self { total: a.total + b.total, count: a.count + b.count };
        means.fold(Self::default(), merge)
    }
}

impl Mean {
    pub fn add(&mut self, value: impl Into<f64>) {
        self.total += value.into();
        self.count += 1;
    }

    pub fn get(self) -> f64 {
        self.total / self.count.max(1) as f64
    }
}
