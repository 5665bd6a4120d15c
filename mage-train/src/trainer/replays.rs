//! Labels that need no teacher. A random episode is replayed with each other action in one step's
//! place, and the best-paid action is that step's label.
//!
//! A label depends on the hidden task, which a prompt shows only through its notes. So imitating
//! labels teaches the action that the notes make likely, and an even spread where they say nothing.

use mage_context::EpisodeRecord;
use mage_env::{ChaCha8Rng, Env, Reset, SLOT, Tool, ToolCall, seed};
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::Value;

use super::environment::Environment;
use crate::agent::{Prompter, Tokenise, Tokens, script};
use crate::data::{MetaEpisode, Turn};
use crate::error::Result;
use crate::parts::Cue;

/// The most steps of an episode that get a label, and the most actions that are tried at each.
const STEPS: usize = 6;
const ACTIONS: usize = 8;

/// The best-paid action at one step.
pub(super) struct Label {
    /// How many episodes came before the step's own, and how many steps before it there.
    pub earlier: usize,
    pub step: usize,
    pub action: String,
}

impl Environment {
    /// The labels in those episodes of `played` that follow a note. `env_seed` seeded its environment.
    pub(super) fn labels(&self, played: &MetaEpisode, env_seed: u64) -> Result<Vec<Label>> {
        self.labels_after(played, Prompter::reset_seed(env_seed), seed::rng("replays", &[env_seed]))
    }

    /// [`labels`](Self::labels), given the seed of the first reset. `rng` picks what is tried.
    pub(super) fn labels_after(
        &self,
        played: &MetaEpisode,
        reset_seed: u64,
        mut rng: ChaCha8Rng,
    ) -> Result<Vec<Label>> {
        let mut labels = Vec::new();
        // An agent in the other seat would not answer a replay as it answered the episode.
        if !played.opponent_episodes.is_empty() {
            return Ok(labels);
        }
        let env = &mut *self.world.env()?;
        let mut request = Reset::new(self.split(), played.task);
        request.seed = reset_seed;
        request.opponent.clone_from(&played.opponent);
        request.seat = played.seat;
        for (earlier, episode) in played.episodes.iter().enumerate().skip(1) {
            request.move_to(earlier as u32 + 1);
            let mut steps = (0..episode.steps.len()).sample(&mut rng, STEPS);
            steps.sort_unstable();
            for step in steps {
                let action = best_action(env, &request, episode, step, &mut rng);
                labels.extend(action.map(|action| Label { earlier, step, action }));
            }
        }
        Ok(labels)
    }
}

impl Label {
    /// The turn that gives this action, with the notes of `played` in its prompt. It is `None` if
    /// `played` did not come so far.
    pub fn turn(
        &self,
        played: &MetaEpisode,
        prompter: &Prompter,
        (tokens, tokenise): (&Tokens<'_>, &Tokenise<'_>),
    ) -> Result<Option<Turn>> {
        let episode = played.episodes.get(self.earlier).filter(|own| self.step < own.steps.len());
        let Some(so_far) = episode.map(|episode| episode.after(self.step)) else { return Ok(None) };
        let (memory, now) = (&played.episodes[..self.earlier], (self.earlier + 1, &so_far));
        let mut turn = prompter.open(&Cue::act(), memory, now, Some(tokens))?;
        prompter.dictate_by(&mut turn, so_far.observation(), &self.action, Some(tokenise))?;
        Ok(Some(Turn { is_label: true, ..turn }))
    }
}

/// One of the best-paid actions at `step`, unless all pay alike. A replay that fails gives no label:
/// such faults are counted where the episodes are first played.
fn best_action(
    env: &mut dyn Env,
    request: &Reset,
    episode: &EpisodeRecord,
    step: usize,
    rng: &mut ChaCha8Rng,
) -> Option<String> {
    let so_far = episode.after(step);
    let listed = so_far.observation().actions.iter().flatten();
    let mut actions = listed.filter(|action| !action.contains(SLOT)).cloned().sample(rng, ACTIONS);
    if let Some(call) = ToolCall::find(&episode.steps[step].action) {
        let mut others =
            variations(&call, &episode.opening.tools).into_iter().sample(rng, ACTIONS - 1);
        if !others.is_empty() {
            others.push(call);
            actions.extend(others.iter().map(ToolCall::to_string));
        }
    }
    if actions.is_empty() {
        actions.extend((0..ACTIONS).map(|_| script::random_action(&so_far, rng)));
    }
    let pay = |action: &String| replay(env, request, episode, (step, action), rng.clone());
    let rewards = actions.iter().map(pay).collect::<Option<Vec<f64>>>()?;
    let most = rewards.iter().copied().fold(f64::MIN, f64::max);
    let best = Vec::from_iter(actions.iter().zip(&rewards).filter(|(_, reward)| **reward == most));
    best.choose(rng).filter(|_| best.len() < actions.len()).map(|(action, _)| (*action).clone())
}

/// The calls that differ from `call` in one choice: another tool that takes the same arguments, or
/// another of the values that an argument's schema lists.
fn variations(call: &ToolCall, tools: &[Tool]) -> Vec<ToolCall> {
    let mut all = Vec::new();
    for tool in tools {
        let schemas = &tool.parameters["properties"];
        let mut required =
            tool.parameters["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut other = call.clone();
        if tool.name != call.name {
            other.name.clone_from(&tool.name);
            other.arguments.retain(|key, _| !schemas[key].is_null());
            all.extend(required.all(|key| other.arguments.contains_key(key)).then_some(other));
            continue;
        }
        for (key, played) in &call.arguments {
            let flipped = played.as_bool().map(|own| Value::Bool(!own));
            let listed = schemas[key]["enum"].as_array().into_iter().flatten().cloned();
            for value in listed.chain(flipped).filter(|value| value != played) {
                other.arguments[key] = value;
                all.push(other.clone());
            }
            other.arguments[key] = played.clone();
        }
    }
    all
}

/// The reward of `episode`'s actions with one of them changed. If that makes it longer, `rng` draws up
/// to [`STEPS`] more.
fn replay(
    env: &mut dyn Env,
    request: &Reset,
    episode: &EpisodeRecord,
    (changed, action): (usize, &str),
    mut rng: ChaCha8Rng,
) -> Option<f64> {
    let mut again = EpisodeRecord::new(env.reset(request).ok()?);
    while !again.done() && again.steps.len() < episode.steps.len() + STEPS {
        let action = match episode.steps.get(again.steps.len()) {
            _ if again.steps.len() == changed => action.into(),
            Some(played) => played.action.clone(),
            None => script::random_action(&again, &mut rng),
        };
        let step = env.step(&action).ok()?;
        again.push(action, step);
    }
    let reward = again.reward();
    Some(reward).filter(|reward| reward.is_finite())
}
