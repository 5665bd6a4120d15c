//! Which tokens get the entropy bonus and the unlikelihood, and how much of the second.

use mage_policy::Support;

use super::Trainer;
use crate::data::{Batch, Group, Kind, Turn};
use crate::error::Result;
use crate::report::Mean;

/// Under `loss.action.cap_entropy`, the entropy of an episode's listed actions at which exploration
/// stops. It is just above ln 8, so that one choice among eight never reaches it.
const EPISODE_ENTROPY: f64 = 2.1;

/// The tokens of actions that are explored.
#[derive(Clone, Copy)]
enum Explored {
    All,
    /// Free text has the whole vocabulary to spread over, and a bonus would turn it to noise.
    Listed,
    /// Play is uncertain enough already, and more would wreck its strategy.
    None,
}

/// What one group's turns need to know of the update.
#[derive(Clone, Copy)]
pub(super) struct Exploration {
    /// How far the group's last episodes fell short, from 0 to 1. It is 0 if none had a second action.
    pub shortfall: f64,
    explored: Explored,
}

impl Exploration {
    /// Whether token `index` of `turn`'s response is explored.
    pub fn falls_on(self, turn: &Turn, index: usize) -> bool {
        match self.explored {
            _ if turn.kind != Kind::Act => true,
            Explored::All => true,
            Explored::Listed => turn.response.supports[index] != Support::Any,
            Explored::None => false,
        }
    }
}

impl Trainer {
    /// How each group is explored.
    pub(super) fn explorations(&self, batch: &Batch) -> Result<Vec<Exploration>> {
        let each = self.shortfalls(batch)?.into_iter().zip(self.explored(batch)?);
        Ok(each.map(|(shortfall, explored)| Exploration { shortfall, explored }).collect())
    }

    /// For each group, by the entropy of every rank's episodes in its environment. A start that has
    /// imitated only random actions has no strategy to lose, and needs no cap.
    fn explored(&self, batch: &Batch) -> Result<Vec<Explored>> {
        if !self.plan.recipe.loss.action.cap_entropy || self.plan.starts_at_random() {
            return Ok(vec![Explored::All; batch.groups.len()]);
        }
        let places = self.places(batch);
        let own = places.iter().copied().zip(batch.groups.iter().map(surprise));
        let all = self.ranks.collect(own.collect())?;
        let explored = |place: usize| {
            let entropy: Mean = all.iter().filter(|own| own.0 == place).map(|own| own.1).sum();
            if entropy.get() < EPISODE_ENTROPY { Explored::Listed } else { Explored::None }
        };
        let by_place = Vec::from_iter((0..self.environments.len()).map(explored));
        Ok(places.into_iter().map(|place| by_place[place]).collect())
    }

    /// Where each group's last episodes lie on average, from 0 at the best of every rank's in its
    /// environment to 1 at the worst. It is 0 for a group whose every episode is one action. That goes
    /// by the group, since sparing an episode for being short would pay for ending it early.
    fn shortfalls(&self, batch: &Batch) -> Result<Vec<f64>> {
        let lasts = |group: &Group| -> Vec<f64> {
            let last = group.members.iter().filter_map(|member| member.episodes.last());
            last.map(|episode| episode.reward()).collect()
        };
        let own =
            Vec::from_iter(self.places(batch).into_iter().zip(batch.groups.iter().map(lasts)));
        let all = self.ranks.collect(own.clone())?;
        let shortfall = |(place, lasts): &(usize, Vec<f64>)| {
            let alike = all.iter().filter(|(at, _)| at == place).flat_map(|(_, lasts)| lasts);
            let (worst, best) = alike.fold((f64::MAX, f64::MIN), |(a, b), &x| (a.min(x), b.max(x)));
            let shares = lasts.iter().map(|last| (best - last) / (best - worst));
            // Equal rewards give no number, and so no push.
            Some(shares.sum::<f64>() / lasts.len() as f64)
                .filter(|mean| mean.is_finite())
                .unwrap_or(0.0)
        };
        let is_long = |group: &Group| {
            let mut episodes = group.members.iter().flat_map(|member| &member.episodes);
            episodes.any(|episode| episode.steps.len() > 1)
        };
        let each = |(own, group)| if is_long(group) { shortfall(own) } else { 0.0 };
        Ok(own.iter().zip(&batch.groups).map(each).collect())
    }
}

/// Minus the log-prob of each episode's listed actions, whose mean estimates their entropy.
fn surprise(group: &Group) -> Mean {
    let mut mean = Mean::default();
    for turns in
        group.members.iter().flat_map(|own| own.turns.chunk_by(|a, b| a.episode == b.episode))
    {
        let actions = turns.iter().filter(|turn| turn.kind == Kind::Act);
        let tokens =
            actions.flat_map(|turn| turn.response.supports.iter().zip(&turn.response.logprobs));
        let listed = tokens.filter(|(support, _)| matches!(support, Support::OneOf(_)));
        mean.add(listed.map(|(_, logprob)| -f64::from(*logprob)).sum::<f64>());
    }
    mean
}
