//! Shortening an optimiser step that moves the policy too far.
//!
//! One learning rate means very different steps to different models. So the step is taken, its KL
//! divergence is measured on some of its own turns, and it is scaled back along the same line.

use std::collections::HashSet;

use mage_policy::{Policy, Sample};

use super::metrics::Mean;
use crate::error::Result;
use crate::{Config, Error, Kind, Team, Turn};

/// The distinct drawn tokens of each kind that the divergence is measured on.
const PROBED_TOKENS: usize = 32;
/// Within this many times the limit, the divergence is taken to grow as the square of the step.
const QUADRATIC: f64 = 4.0;
/// The most times that a step is measured.
const ROUNDS: usize = 8;
/// The most that one round shortens it by, since far from the start the square law overshoots.
const LEAST_SHARE: f64 = 0.2;

/// The weights before a step, which it may have to be drawn back towards.
pub(super) struct StepLimit {
    before: Vec<f32>,
}

impl StepLimit {
    /// `None` if `config` sets no limit.
    pub fn before_step(config: &Config, policy: &mut dyn Policy) -> Result<Option<Self>> {
        if config.recipe.train.max_step_kl == 0.0 {
            return Ok(None);
        }
        let mut before = Vec::new();
        policy.edit_weights(&mut |weights| before = weights.into()).map_err(Error::caused)?;
        Ok(Some(Self { before }))
    }

    /// Returns the share of the step that is left. Each of `turns` comes with its drawn tokens'
    /// log-probs before the step.
    pub fn enforce(
        self,
        config: &Config,
        team: &Team,
        policy: &mut dyn Policy,
        turns: &[Scored<'_>],
    ) -> Result<f64> {
        let probe: Vec<_> =
            [Kind::Act, Kind::Reflect].into_iter().flat_map(|kind| probe(turns, kind)).collect();
        let mut left = 1.0;
        for _ in 0..ROUNDS {
            let excess =
                divergence(config, team, policy, &probe)? / config.recipe.train.max_step_kl;
            if excess <= 1.0 {
                break;
            }
            let share = excess.sqrt().recip().max(LEAST_SHARE);
            let mut shorten = |weights: &mut [f32]| {
                for (weight, before) in weights.iter_mut().zip(&self.before) {
                    *weight = before + share as f32 * (*weight - before);
                }
            };
            policy.edit_weights(&mut shorten).map_err(Error::caused)?;
            left *= share;
            if excess <= QUADRATIC {
                break;
            }
        }
        Ok(left)
    }
}

/// A turn, and each of its tokens' scores before the step.
pub(super) type Scored<'a> = (&'a Turn, &'a [mage_policy::Score]);

/// Every turn of `kind` that has one of the first few prompts. Repeats cost nothing, and weigh each
/// response by how often it was drawn.
fn probe<'a>(turns: &[Scored<'a>], kind: Kind) -> Vec<Scored<'a>> {
    let mut prompts = HashSet::new();
    let mut responses = HashSet::new();
    let mut tokens = 0;
    let mut is_probed = |turn: &'a Turn| {
        if tokens < PROBED_TOKENS {
            prompts.insert(&turn.prompt_ids);
        }
        let is_probed = prompts.contains(&turn.prompt_ids);
        if is_probed && responses.insert((&turn.prompt_ids, &turn.response.tokens)) {
            tokens += turn.response.drawn().count();
        }
        is_probed
    };
    turns.iter().copied().filter(|(turn, _)| turn.kind == kind && is_probed(turn)).collect()
}

/// The mean for a token, over all ranks, of whichever kind moved further.
fn divergence(
    config: &Config,
    team: &Team,
    policy: &mut dyn Policy,
    probe: &[Scored<'_>],
) -> Result<f64> {
    let samples: Vec<Sample<'_>> = probe.iter().map(|(turn, _)| turn.sample()).collect();
    let temperature = config.recipe.policy.temperature as f32;
    let after = policy.score(&samples, temperature).map_err(Error::caused)?;
    let mut means = [Mean::default(); 2];
    for ((turn, before), after) in probe.iter().zip(after) {
        for index in turn.response.drawn() {
            let change = f64::from(after[index].logprob - before[index].logprob);
            // `min` also turns a NaN into a divergence that is far too large.
            means[turn.kind as usize].add((change.exp_m1() - change).min(1e6));
        }
    }
    let ranks = team.gather(means)?;
    let of_kind = |kind: usize| ranks.iter().map(|means| means[kind]).sum::<Mean>().get();
    Ok(of_kind(0).max(of_kind(1)))
}
