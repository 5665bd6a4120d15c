//! The first updates of `meta.replay_share`, which judge a note without playing on from it.
//!
//! A group's members all play the same random actions, and each writes its own notes. The policy
//! imitates the [labels](super::replays) of later episodes, and a note's reward is the probability that
//! the policy gives them once it has read the note. That costs one short prompt for each label, where
//! play would cost a whole episode and give a noisy reward.

use std::collections::BTreeMap;

use mage_policy::Policy;
use rayon::prelude::*;

use super::Trainer;
use crate::data::{Group, MetaEpisode, Turn};
use crate::error::{Error, Result};
use crate::parts::Credit;
use crate::plan::Plan;
use crate::report::Mean;

/// What a note that makes its labels certain loses by filling its limit, so that it keeps only what
/// pays. The cost falls as the cube of their probability, since early notes must be long to find anything.
const LENGTH_COST: f64 = 0.15;

impl Trainer {
    /// Puts labelled turns in place of the random actions of `groups`, each of which comes with its
    /// environment's place and its environment seed. A labelled turn's reward is its probability.
    pub(super) fn label(
        &self,
        policy: &mut dyn Policy,
        groups: Vec<(usize, u64, &mut Group)>,
    ) -> Result<()> {
        let reader: &dyn Policy = policy;
        let labelled = groups.into_par_iter().map(|(place, env_seed, group)| {
            self.label_group(reader, (place, env_seed), group).map(|()| group)
        });
        let groups = labelled.collect::<Result<Vec<_>>>()?;
        let members = groups.into_iter().flat_map(|group| &mut group.members);
        let mut turns = Vec::from_iter(members.flat_map(|member| &mut member.turns));
        turns.retain(|turn| turn.is_label);
        if turns.is_empty() {
            return Ok(());
        }
        let samples = Vec::from_iter(turns.iter().map(|turn| turn.sample()));
        let scores = policy.score(&samples, self.plan.recipe.policy.temperature as f32)?;
        for (turn, scores) in turns.into_iter().zip(scores) {
            turn.response.logprobs = scores.iter().map(|score| score.logprob).collect();
            turn.reward = f64::from(turn.response.logprobs.iter().sum::<f32>()).exp();
        }
        Ok(())
    }

    fn label_group(
        &self,
        policy: &dyn Policy,
        (place, env_seed): (usize, u64),
        group: &mut Group,
    ) -> Result<()> {
        let Some(sound) = group.members.iter().find(|member| !member.failed) else { return Ok(()) };
        let labels = self.environments[place].labels(sound, env_seed)?;
        let prompter = self.prompter(place)?;
        let tokens = |text: &str, chat: Option<&_>| {
            let ids = chat.map_or_else(|| policy.encode(text), |chat| policy.encode_chat(chat));
            ids.map(Some).map_err(Error::from)
        };
        let tokenise = |answer: &str, decoding: &mage_policy::Decoding<'_>| {
            Ok(policy.spell(answer, decoding)?)
        };
        for member in &mut group.members {
            member.turns.retain(Turn::is_note);
            for label in &labels {
                let turn = label.turn(member, &prompter, (&tokens, &tokenise))?;
                member.turns.extend(turn);
            }
            // A note comes after its own episode's actions.
            member.turns.sort_by_key(|turn| (turn.episode, turn.is_note()));
        }
        Ok(())
    }
}

/// The credit of each turn of a labelled `group`, which was played under `plan`. Under an advantage
/// of 1, the policy gradient is that of imitation. A note is compared with the others on its episode.
pub(super) fn credits(group: &Group, plan: &Plan) -> Vec<Credit> {
    let rewards = Vec::from_iter(group.members.iter().flat_map(|own| note_rewards(own, plan)));
    let mut by_episode: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
    for (note, &reward) in group.turns().zip(&rewards).filter(|(turn, _)| turn.is_note()) {
        by_episode.entry(note.episode).or_default().push(reward);
    }
    let credit = |(turn, &own): (&Turn, &f64)| {
        if turn.is_label {
            return Credit { advantage: 1.0, ..Credit::default() };
        }
        let mut lead = Mean::default();
        by_episode.get(&turn.episode).into_iter().flatten().for_each(|other| lead.add(own - other));
        Credit { advantage: lead.get(), ..Credit::new(own, own, 0.0) }
    };
    group.turns().zip(&rewards).map(credit).collect()
}

/// What each turn of `member` would earn as a note, from the labels that follow it.
fn note_rewards(member: &MetaEpisode, plan: &Plan) -> Vec<f64> {
    let limit = plan.recipe.policy.note_tokens;
    let mut later = Mean::default();
    let reward = |turn: &Turn| {
        if turn.is_label {
            later.add(turn.reward);
        }
        let probability = later.get();
        if plan.rewrites() {
            // It is paid for every later episode, and pays for its length by what it pushes out.
            return probability * (member.episodes.len() as f64 - f64::from(turn.episode));
        }
        let length = (turn.response.tokens.len() as f64 / limit as f64).min(1.0);
        probability - LENGTH_COST * length * probability.powi(3)
    };
    let mut rewards = Vec::from_iter(member.turns.iter().rev().map(reward));
    rewards.reverse();
    rewards
}
