//! The host's environment and functions, as parts of a method.

use mage_train::parts::{Objective, Scored, Term};
use mage_train::{Config, Credit, Estimator, Group, Run, World};
use serde_json::{Value, json};

use super::{Host, host};
use crate::Result;

/// Whether the host holds the environment.
pub fn has_environment() -> bool {
    host().is_some_and(|host| host.offer.environment.is_some())
}

/// Whether the host's environment plays as `run`'s did, if it had one of a host's and that can be told.
pub fn plays_as(run: &Run) -> Option<bool> {
    run.config().recipe().parts.get("environment").filter(|_| has_environment())?;
    let config = equip(run.config()).ok()?;
    run.plays_alike(&config, &World::of(&config).ok()?)
}

/// `config` with whatever the host offers.
pub fn equip(config: &Config) -> Result<Config> {
    equip_as(config, None)
}

/// `run`'s `config` with whatever the host offers. An environment that plays as the run's did takes
/// the name of the run's.
pub fn equip_run(run: &Run, config: &Config) -> Result<Config> {
    let own = config.recipe().parts.get("environment");
    equip_as(config, own.filter(|_| plays_as(run) == Some(true)))
}

fn equip_as(config: &Config, environment: Option<&String>) -> Result<Config> {
    let mut config = config.clone();
    let Some(host) = host() else { return Ok(config) };
    if let Some(name) = &host.offer.environment {
        config = config.with_environment(environment.unwrap_or(name), || Ok(host.bridge.env()))?;
    }
    if let Some(name) = &host.offer.advantage {
        config = config.with_estimator(name, HostFunction(host))?;
    }
    if let Some(name) = &host.offer.objective {
        config = config.with_objective(name, HostFunction(host))?;
    }
    Ok(config)
}

/// Where the host's function fails, this gives no numbers, and that ends the run.
struct HostFunction(&'static Host);

impl Estimator for HostFunction {
    fn advantages(&self, group: &Group, credits: &[Credit]) -> Vec<f64> {
        let members = group.members.iter().enumerate();
        let turns = members
            .flat_map(|(member, played)| played.turns.iter().map(move |turn| (member, turn)));
        let row = |((member, turn), credit): ((usize, &mage_train::Turn), &Credit)| {
            json!({
                "member": member, "episode": turn.episode, "is_note": turn.is_note(),
                "valid": turn.valid, "anchor": turn.anchor, "reward": turn.reward,
                "score": credit.score, "returns": credit.returns, "causal": credit.causal,
                "penalty": credit.penalty,
            })
        };
        let turns: Vec<Value> = turns.zip(credits).map(row).collect();
        let answer = self.0.call(json!({"type": "advantage", "turns": turns}));
        serde_json::from_value(answer).unwrap_or_default()
    }
}

impl Objective for HostFunction {
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term> {
        let Scored { turn, advantage, logprobs, old, reference, .. } = *scored;
        let answer = self.0.call(json!({
            "type": "objective", "episode": turn.episode, "is_note": turn.is_note(),
            "advantage": advantage, "logprobs": logprobs, "old": old, "reference": reference,
        }));
        let [losses, gradients]: [Vec<f64>; 2] = serde_json::from_value(answer).unwrap_or_default();
        losses
            .into_iter()
            .zip(gradients)
            .map(|(loss, slope)| Term { loss, slope, clipped: false })
            .collect()
    }

    fn reads_reference(&self) -> bool {
        true
    }
}
