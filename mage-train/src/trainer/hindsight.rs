//! Demonstrations that no teacher gave: random play, retold as if it had aimed at what it reached.

use std::collections::HashSet;

use mage_context::EpisodeRecord;
use mage_env::{ChaCha8Rng, Env, Reset, SLOT};
use rand::seq::IndexedRandom;

use super::environment::Environment;
use crate::agent::demonstrations::Demonstration;
use crate::agent::script;
use crate::error::Result;

/// Random episodes of one task, after which it is passed over.
const TRIES: usize = 300;

impl Environment {
    /// The first random episode of `request`'s task that reaches any goal, retold with that goal.
    pub(super) fn in_hindsight(
        &self,
        request: &Reset,
        rng: &mut ChaCha8Rng,
    ) -> Result<Vec<Demonstration>> {
        let env = &mut *self.world.seated(&self.plan)?;
        let mut idle = HashSet::new();
        for _ in 0..TRIES {
            let mut episode = EpisodeRecord::new(env.reset(request)?);
            let goal = episode.opening.goal.clone().ok_or_else(|| {
                self.plan.error("warm_start.hindsight", "this environment names no goals")
            })?;
            while !episode.done() && episode.steps.len() < self.plan.recipe.meta.max_turns {
                let action = explore(&episode, &idle, rng);
                let step = env.step(&action)?;
                let is_new = episode.steps.iter().all(|earlier| earlier.action != action);
                if is_new && step.observation.anchor() == episode.observation().anchor() {
                    idle.insert(action.clone());
                }
                let reached = step.reached.clone();
                episode.push(action, step);
                if let Some(reached) = reached {
                    let instructions = &mut episode.opening.instructions;
                    *instructions = instructions.replace(&goal, &reached);
                    return Retelling { env, request, episode, goal: reached }.demonstrations();
                }
            }
        }
        Ok(Vec::new())
    }
}

/// A random action, but none that is known to be `idle` and change nothing. Its first word is drawn
/// first, so that a verb with dozens of objects does not crowd out the others.
fn explore(episode: &EpisodeRecord, idle: &HashSet<String>, rng: &mut ChaCha8Rng) -> String {
    let listed = episode.observation().actions.iter().flatten();
    let mut actions =
        Vec::from_iter(listed.filter(|own| !own.contains(SLOT) && !idle.contains(*own)));
    actions.sort();
    let by_verb = actions.chunk_by(|a, b| a.split(' ').next() == b.split(' ').next());
    let drawn = Vec::from_iter(by_verb).choose(rng).and_then(|actions| actions.choose(rng));
    drawn.map_or_else(|| script::random_action(episode, rng), |&action| action.clone())
}

/// An episode whose last action reached `goal`, which is played again in part to find what mattered.
struct Retelling<'a> {
    env: &'a mut dyn Env,
    request: &'a Reset,
    episode: EpisodeRecord,
    goal: String,
}

impl Retelling<'_> {
    /// For each state of the episode, the next of its needed actions, if those that are left still
    /// reach the goal from there. So the agent also meets the states that mistakes lead to.
    fn demonstrations(mut self) -> Result<Vec<Demonstration>> {
        let mut needed = Vec::from_iter(0..self.episode.steps.len());
        for doubted in 0..self.episode.steps.len() {
            let others = Vec::from_iter(needed.iter().copied().filter(|&at| at != doubted));
            if self.first_move(0, &others)?.is_some() {
                needed = others;
            }
        }
        let mut all = Vec::new();
        for played in 0..self.episode.steps.len() {
            let left = &needed[needed.partition_point(|&at| at < played)..];
            let Some(next) = self.first_move(played, left)? else { continue };
            let mut shown = self.episode.after(played);
            shown.steps.iter_mut().for_each(|step| step.result.valid = false);
            shown.steps.push(self.episode.steps[next].clone());
            all.push(Demonstration(vec![shown]));
        }
        Ok(all)
    }

    /// Plays the episode's first `played` actions, and then those at the places `then`. If that
    /// reaches the goal, this is the first of `then` that was legal.
    fn first_move(&mut self, played: usize, then: &[usize]) -> Result<Option<usize>> {
        self.env.reset(self.request)?;
        let mut first = None;
        for at in (0..played).chain(then.iter().copied()) {
            let step = self.env.step(&self.episode.steps[at].action)?;
            first = first.or((at >= played && step.valid).then_some(at));
            if step.reached.as_ref() == Some(&self.goal) {
                return Ok(first);
            }
            if step.done {
                break;
            }
        }
        Ok(None)
    }
}
