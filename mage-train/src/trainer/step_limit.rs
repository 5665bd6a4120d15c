//! Shortening an optimiser step that moves the policy too far.
//!
//! One learning rate means very different steps to different models. So the step is taken, its KL
//! divergence is measured on some of its own turns, and it is scaled back along the same line.

use std::collections::HashSet;

use mage_policy::Scores;

use super::loss::TotalLoss;
use crate::agent::Learner;
use crate::data::Turn;
use crate::error::Result;
use crate::ranks::Ranks;
use crate::report::Mean;

const KEY: &str = "`train.max_step_kl`";
/// The distinct sampled tokens of each kind that the divergence is measured on.
const PROBED_TOKENS: usize = 32;
/// Fewer are taken once their prompts have this many tokens of their own.
const PROBED_PROMPT_TOKENS: usize = 640;
/// Within this many times the limit, the divergence is taken to grow as the square of the step.
const QUADRATIC: f64 = 4.0;
/// The most times that a step is measured.
const ROUNDS: usize = 8;
/// The most that one round shortens it by, since far from the start the square law overshoots.
const LEAST_SHARE: f64 = 0.2;

/// The weights before a step, which it may have to be drawn back towards.
pub(super) struct StepLimit {
    before: Vec<f32>,
    max_kl: f64,
}

impl StepLimit {
    /// `None` if `max_kl` is 0.
    pub fn before_step(max_kl: f64, learner: &mut dyn Learner) -> Result<Option<Self>> {
        if max_kl == 0.0 {
            return Ok(None);
        }
        let mut before = Vec::new();
        learner.weights_for(KEY)?.edit_weights(&mut |weights| before = weights.into())?;
        Ok(Some(Self { before, max_kl }))
    }

    /// Returns the share of the step that is left. `scores` are those of its `turns` before it.
    pub fn enforce(
        self,
        learner: &mut dyn Learner,
        loss: &TotalLoss<'_>,
        ranks: Ranks,
        turns: &[&Turn],
        scores: &Scores,
    ) -> Result<f64> {
        let turns: Vec<Before<'_>> =
            turns.iter().copied().zip(scores.iter().map(Vec::as_slice)).collect();
        let probe: Vec<_> = (0..2).flat_map(|kind| probe(&turns, kind)).collect();
        let mut left = 1.0;
        for _ in 0..ROUNDS {
            let excess = divergence(learner, loss, ranks, &probe)? / self.max_kl;
            if excess <= 1.0 {
                break;
            }
            let share = excess.sqrt().recip().max(LEAST_SHARE);
            let mut shorten = |weights: &mut [f32]| {
                for (weight, before) in weights.iter_mut().zip(&self.before) {
                    *weight = before + share as f32 * (*weight - before);
                }
            };
            learner.weights_for(KEY)?.edit_weights(&mut shorten)?;
            left *= share;
            if excess <= QUADRATIC {
                break;
            }
        }
        Ok(left)
    }
}

/// A turn, and each of its tokens' scores before the step.
type Before<'a> = (&'a Turn, &'a [mage_policy::Score]);

/// Every turn of `kind` that has one of the first few prompts. Repeats cost nothing, and weigh each
/// response by how often it was sampled.
fn probe<'a>(turns: &[Before<'a>], kind: usize) -> Vec<Before<'a>> {
    let mut prompts = HashSet::new();
    let mut responses = HashSet::new();
    let mut tokens = 0;
    let mut read = 0;
    let mut is_probed = |turn: &'a Turn| {
        if tokens < PROBED_TOKENS && read < PROBED_PROMPT_TOKENS {
            let shared = |other: &&Vec<u32>| {
                other.iter().zip(&turn.prompt_ids).take_while(|(a, b)| a == b).count()
            };
            read += turn.prompt_ids.len() - prompts.iter().map(shared).max().unwrap_or(0);
            prompts.insert(&turn.prompt_ids);
        }
        let is_probed = prompts.contains(&turn.prompt_ids);
        if is_probed && responses.insert((&turn.prompt_ids, &turn.response.tokens)) {
            tokens += turn.response.drawn().count();
        }
        is_probed
    };
    turns
        .iter()
        .copied()
        .filter(|(turn, _)| turn.kind as usize == kind && is_probed(turn))
        .collect()
}

/// The mean for a token, over all ranks, of whichever kind moved further.
fn divergence(
    learner: &mut dyn Learner,
    loss: &TotalLoss<'_>,
    ranks: Ranks,
    probe: &[Before<'_>],
) -> Result<f64> {
    let turns: Vec<&Turn> = probe.iter().map(|(turn, _)| *turn).collect();
    let after =
        loss.pass(&turns, |_, samples, temperature| learner.scores(samples, temperature))?;
    let mut means = [Mean::default(); 2];
    for ((turn, before), after) in probe.iter().zip(after) {
        for index in turn.response.drawn() {
            let change = f64::from(after[index].logprob - before[index].logprob);
            // `min` also turns a NaN into a divergence that is far too large.
            means[turn.kind as usize].add((change.exp_m1() - change).min(1e6));
        }
    }
    let ranks = ranks.gather(means)?;
    let of_kind = |kind: usize| ranks.iter().map(|means| means[kind]).sum::<Mean>().get();
    Ok(of_kind(0).max(of_kind(1)))
}
