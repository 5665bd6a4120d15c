//! What one update reports: a line of `metrics.jsonl`.

use serde::Serialize;

use crate::Report;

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
    /// Distinct prefixes among them.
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

/// A running mean, which is 0 of nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mean {
    total: f64,
    count: usize,
}

impl Mean {
    pub fn of<T: Into<f64>>(values: impl IntoIterator<Item = T>) -> f64 {
        let mut mean = Self::default();
        values.into_iter().for_each(|value| mean.add(value));
        mean.get()
    }

    pub fn add(&mut self, value: impl Into<f64>) {
        self.total += value.into();
        self.count += 1;
    }

    pub fn get(self) -> f64 {
        self.total / self.count.max(1) as f64
    }
}
