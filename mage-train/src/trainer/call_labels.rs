//! Labels for tool calls, from replays of the policy's own play.
//!
//! Random calls never get far in an episode of several, and an entropy bonus large enough to keep its last
//! choice open spoils the calls before it. A replay tries the other choices without the policy's help.

use mage_env::seed;

use super::Trainer;
use crate::agent::{Learner, functions};
use crate::data::{Batch, Group, Kind, MetaEpisode, Turn};
use crate::error::Result;

impl Trainer {
    /// Takes one step of imitation on the labels of `batch`, if any rank has found one.
    pub(super) fn imitate_better_calls(
        &self,
        learner: &mut dyn Learner,
        batch: &Batch,
        learning_rate: f64,
    ) -> Result<()> {
        let mut turns = Vec::new();
        for (group, place) in batch.groups.iter().zip(self.places(batch)) {
            turns.extend(self.labelled_calls(learner, place, group)?);
        }
        match self.ranks.gather(turns.is_empty())?.contains(&false) {
            true => self.imitation_step(learner, &turns, learning_rate).map(drop),
            false => Ok(()),
        }
    }

    /// The turns of the member that got furthest, with each label in place of its call. The calls
    /// that led up to a label are kept as they were.
    fn labelled_calls(
        &self,
        learner: &dyn Learner,
        place: usize,
        group: &Group,
    ) -> Result<Vec<Turn>> {
        let longest = |member: &&MetaEpisode| {
            let later = member.episodes.iter().skip(1).filter(|own| !own.opening.tools.is_empty());
            later.map(|episode| episode.steps.len()).max().unwrap_or(0)
        };
        let sound = group.members.iter().filter(|member| !member.failed);
        let Some(member) = sound.max_by_key(longest).filter(|member| longest(member) > 0) else {
            return Ok(Vec::new());
        };
        let shares_env_seed = self.plan.recipe.advantage.anchor_by_prompt;
        let reset_seed = if shares_env_seed { group.members[0].seed } else { member.seed };
        let rng = seed::rng("replays", &[reset_seed]);
        let labels = self.environments[place].labels_after(member, reset_seed, rng)?;
        let prompter = self.prompter(place)?;
        let mut turns = Vec::new();
        for own in labels.chunk_by(|a, b| a.earlier == b.earlier) {
            let episode = &member.episodes[own[0].earlier];
            let is_call = |turn: &&Turn| {
                turn.kind == Kind::Act && turn.episode as usize == own[0].earlier + 1
            };
            let calls = member.turns.iter().filter(is_call).take(own[own.len() - 1].step + 1);
            for (step, mut turn) in calls.cloned().enumerate() {
                let label = own.iter().find(|label| label.step == step);
                let action = label.map_or(&episode.steps[step].action, |label| &label.action);
                turn.tools = functions(&episode.opening.tools);
                // A call that no schema allows gives no lesson.
                if prompter
                    .dictate(&mut turn, episode.after(step).observation(), action, Some(learner))
                    .is_ok()
                {
                    turns.push(turn);
                }
            }
        }
        Ok(turns)
    }
}
