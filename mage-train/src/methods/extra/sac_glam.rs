//! SAC-GLAM (arXiv 2410.12481): discrete soft actor-critic over the listed actions, from a replay
//! buffer, with hindsight.
//!
//! Targets span three steps, and the entropy's weight is fixed. The critic reads the model's last
//! hidden states, and its loss trains the model too. Half of the replayed episodes are retold as if
//! they had asked for a goal that they met, which pays 1 whatever the environment's own reward.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use mage_context::EpisodeRecord;
use mage_env::{ChaCha8Rng, SLOT};
use mage_policy::Critic;
use rand::RngExt;
use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};

use crate::data::{Experience, Turn};
use crate::error::{Error, Result};
use crate::methods::builtin::BuiltinMethod;
use crate::methods::grpo;
use crate::methods::method::Parts;
use crate::parts::{Learning, Situation, Student};
use crate::recipe::{Recipe, Section};

const PRESET: &str = "\
# SAC-GLAM: soft actor-critic from a replay buffer, with hindsight.
preset = 'keypad'
train.method = 'sac-glam'";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    keys: Keys::keys,
    uses: &["method.ablated"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("sac-glam", parts)
};

section! {
    Keys {
        /// The most notes, cases, tasks or episodes that are kept. The oldest make way.
        capacity: usize = 2000_usize => within(1.0, 1e6),
        /// sac-glam: the weight of the entropy in the soft value.
        alpha: f64 = 0.1,
        /// sac-glam: optimiser steps in an update.
        replays: u32 = 4_u32 => within(1.0, 65_536.0),
    }
}

fn parts(recipe: &Recipe) -> Parts {
    let learning = SoftActorCritic {
        keys: recipe.method.own.get(),
        has_hindsight: !recipe.method.ablated,
        gamma: recipe.credit.gamma_step,
        scale: recipe.credit.reward_scale,
        learned: Learned::default(),
    };
    Parts { learning: Some(Arc::new(learning)), ..grpo::parts(recipe) }
}

/// Transitions in a step.
const BATCH: usize = 128;
/// Rewards in a target, before the critic's value.
const HORIZON: usize = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Learned {
    buffer: VecDeque<EpisodeRecord>,
    critic: Option<Critic>,
}

#[derive(Clone)]
struct SoftActorCritic {
    keys: Keys,
    has_hindsight: bool,
    gamma: f64,
    scale: f64,
    learned: Learned,
}

persists_by!(SoftActorCritic, learned);

/// A step from the buffer. Its ranges are of a batch's turns, one for each listed action.
struct Replay {
    choices: Range<usize>,
    taken: usize,
    reward: f64,
    /// The choices at the horizon, unless the episode has ended by then.
    later: Option<Range<usize>>,
}

/// `episode` as if its goal had been one of those that it reached, which it then ends on.
fn in_hindsight(episode: &EpisodeRecord, rng: &mut ChaCha8Rng) -> Option<EpisodeRecord> {
    let goal = episode
        .opening
        .goal
        .as_ref()
        .filter(|goal| episode.opening.instructions.contains(*goal))?;
    let reached =
        episode.steps.iter().filter_map(|step| step.result.reached.as_ref()).choose(rng)?;
    let last =
        episode.steps.iter().position(|step| step.result.reached.as_ref() == Some(reached))?;
    let mut retold = episode.after(last + 1);
    retold.opening.instructions = episode.opening.instructions.replace(goal, reached);
    for (at, step) in retold.steps.iter_mut().enumerate() {
        step.result.reward = f64::from(at == last);
    }
    Some(retold)
}

/// Adds a turn for each action that `episode` listed after `steps`, and gives their places.
fn list(
    student: &dyn Student,
    episode: &EpisodeRecord,
    steps: usize,
    turns: &mut Vec<Turn>,
) -> Result<Range<usize>> {
    let situation = Situation { earlier: &[], episode: episode.after(steps) };
    let actions = situation.episode.observation().actions.as_deref().unwrap_or_default();
    if actions.is_empty() || actions.iter().any(|action| action.contains(SLOT)) {
        return Err(Error::Input("sac-glam needs every action listed, with no free text".into()));
    }
    let first = turns.len();
    for action in actions {
        turns.push(student.saying(&situation, action)?);
    }
    Ok(first..turns.len())
}

/// The soft value Σ π (Q − α ln π), and its gradient in each log-prob. π is their softmax.
fn soft_value(logprobs: &[f64], values: &[f32], alpha: f64) -> (f64, Vec<f64>) {
    let most = logprobs.iter().copied().fold(f64::MIN, f64::max);
    let total = most + logprobs.iter().map(|logprob| (logprob - most).exp()).sum::<f64>().ln();
    let each = logprobs.iter().zip(values).map(|(logprob, &value)| {
        ((logprob - total).exp(), f64::from(value) - alpha * (logprob - total))
    });
    let mean: f64 = each.clone().map(|(chance, soft)| chance * soft).sum();
    (mean, each.map(|(chance, soft)| chance * (soft - mean)).collect())
}

impl SoftActorCritic {
    /// Half are retold in hindsight. `None` is a step whose action was not on its list.
    fn draw(
        &self,
        student: &dyn Student,
        turns: &mut Vec<Turn>,
        rng: &mut ChaCha8Rng,
    ) -> Result<Option<Replay>> {
        let buffer = &self.learned.buffer;
        let played = &buffer[rng.random_range(0..buffer.len())];
        let retold =
            (self.has_hindsight && rng.random()).then(|| in_hindsight(played, rng)).flatten();
        let episode = retold.as_ref().unwrap_or(played);
        let at = rng.random_range(0..episode.steps.len());
        let choices = list(student, episode, at, turns)?;
        let taken = choices.clone().find(|&turn| turns[turn].content == episode.steps[at].action);
        let rewards = episode.steps[at..].iter().take(HORIZON).rev();
        let reward =
            rewards.fold(0.0, |later, step| self.scale * step.result.reward + self.gamma * later);
        let goes_on = at + HORIZON < episode.steps.len();
        let later = goes_on.then(|| list(student, episode, at + HORIZON, turns)).transpose()?;
        Ok(taken.map(|taken| Replay { choices, taken, reward, later }))
    }

    fn replay(&mut self, student: &mut dyn Student, rng: &mut ChaCha8Rng) -> Result<()> {
        let mut turns = Vec::new();
        let mut batch = Vec::new();
        for _ in 0..BATCH {
            batch.extend(self.draw(student, &mut turns, rng)?);
        }
        if batch.is_empty() {
            return Ok(());
        }
        let logprobs = student.logprobs(&turns)?;
        let states = student.hidden(&turns)?;
        let critic = self.learned.critic.get_or_insert_with(|| Critic::new(&states, rng));
        let soft = |values: &[f32], choices: &Range<usize>| {
            soft_value(&logprobs[choices.clone()], &values[choices.clone()], self.keys.alpha)
        };
        let later_values = critic.target_values(&states);
        let target = |Replay { reward, later, .. }: &Replay| {
            let value = later.as_ref().map_or(0.0, |later| soft(&later_values, later).0);
            (reward + self.gamma.powi(HORIZON as i32) * value) as f32
        };
        let targets = Vec::from_iter(batch.iter().map(target));
        let inputs = Vec::from_iter(batch.iter().map(|replay| states[replay.taken].clone()));
        let taken = Vec::from_iter(batch.iter().map(|replay| turns[replay.taken].clone()));
        student.hidden_backward(&taken, &critic.input_gradients(&inputs, &targets))?;
        critic.fit(&inputs, &targets);

        let values = critic.values(&states);
        let share = 1.0 / batch.len() as f64;
        let mut loss = 0.0;
        let mut gradients = Vec::new();
        for Replay { choices, .. } in &batch {
            let (value, own) = soft(&values, choices);
            loss -= share * value;
            gradients.extend(own.iter().map(|slope| -share * slope));
        }
        let chosen = batch.iter().flat_map(|replay| replay.choices.clone());
        student.step(
            &Vec::from_iter(chosen.map(|at| std::mem::take(&mut turns[at]))),
            &gradients,
            loss,
        )
    }
}

impl Learning for SoftActorCritic {
    fn learn(
        &mut self,
        student: &mut dyn Student,
        groups: &[Vec<Experience>],
        rng: &mut ChaCha8Rng,
    ) -> Result<()> {
        let buffer = &mut self.learned.buffer;
        let episodes = groups.iter().flatten().flat_map(|member| &member.episodes);
        let has_acted =
            |episode: &&EpisodeRecord| episode.done() && !episode.steps[0].action.is_empty();
        buffer.extend(episodes.filter(has_acted).cloned());
        buffer.drain(..buffer.len().saturating_sub(self.keys.capacity));
        let replays = if buffer.is_empty() { 0 } else { self.keys.replays };
        (0..replays).try_for_each(|_| self.replay(student, rng))
    }
}

#[cfg(test)]
mod tests {
    use mage_env::{Observation, Opening, Step, seed};

    use super::*;

    #[test]
    fn the_soft_value_adds_the_entropy_and_has_no_slope_at_the_softmax_of_the_values() {
        let (value, gradients) = soft_value(&[-3.0, -3.0], &[1.0, 0.0], 0.5);
        assert!((value - (0.5 + 0.5 * 2.0_f64.ln())).abs() < 1e-12);
        assert!((gradients[0] - 0.25).abs() < 1e-12 && (gradients[1] + 0.25).abs() < 1e-12);
        assert!(
            soft_value(&[-1.0, -3.0], &[1.0, 0.0], 0.5).1.iter().all(|slope| slope.abs() < 1e-12)
        );
    }

    #[test]
    fn hindsight_asks_for_the_goal_that_was_reached_and_ends_there() {
        let seen = || Observation::new("A hall.");
        let mut played = EpisodeRecord::new(
            Opening::new("Be quick. Find gold.", seen()).with_goal("Find gold."),
        );
        played.push("west", Step::new(seen(), -0.1));
        played.push("down", Step::new(seen(), 0.0).with_reached("Find coal."));
        played.push("east", Step::new(seen(), 0.0).truncate());
        let mut rng = seed::rng("test", &[]);
        let retold = in_hindsight(&played, &mut rng).unwrap();
        assert_eq!(retold.opening.instructions, "Be quick. Find coal.");
        assert_eq!(Vec::from_iter(retold.steps.iter().map(|step| step.result.reward)), [0.0, 1.0]);
        played.opening.goal = None;
        assert!(in_hindsight(&played, &mut rng).is_none());
    }
}
