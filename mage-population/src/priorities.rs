//! Prioritised sampling: a learner meets most often those against whom it falls furthest short.

use std::collections::BTreeMap;

use mage_env::Error;
use serde::{Deserialize, Serialize};

use crate::Pool;

/// The share of samples that keep the pool's weights, so that no opponent is forgotten.
const UNIFORM: f64 = 0.25;
/// A running mean spans about this many groups.
const SPAN: u32 = 500;

/// Prioritised opponent sampling: a record of the learner's recent rewards against each opponent,
/// which moves a [`Pool`] towards the hardest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Priorities(BTreeMap<String, RecentRewards>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct RecentRewards {
    groups: u32,
    mean: f64,
    highest: f64,
}

impl Priorities {
    /// Records the learner's `rewards` in one group of games against `opponent`.
    pub fn record(&mut self, opponent: &str, rewards: &[f64]) {
        if rewards.is_empty() {
            return;
        }
        let unmet = RecentRewards { groups: 0, mean: 0.0, highest: f64::MIN };
        let form = self.0.entry(opponent.into()).or_insert(unmet);
        form.groups = SPAN.min(form.groups + 1);
        let mean = rewards.iter().sum::<f64>() / rewards.len() as f64;
        form.mean += (mean - form.mean) / f64::from(form.groups);
        form.highest = rewards.iter().copied().fold(form.highest, f64::max);
    }

    /// `pool` with each weight scaled by the learner's shortfall against that opponent. That is
    /// measured from the mean reward of the `best` response to it or, where that is not known, from
    /// the highest seen.
    pub fn reweigh(
        &self,
        pool: &Pool,
        best: impl Fn(&str) -> Result<Option<f64>, Error>,
    ) -> Result<Pool, Error> {
        let mut shortfalls = Vec::new();
        for member in pool.opponents() {
            let shortfall = |form: &RecentRewards| {
                let most = best(&member.name)?.unwrap_or(form.highest);
                Ok::<_, Error>((most - form.mean).max(0.0))
            };
            shortfalls.push(self.0.get(&member.name).map(shortfall).transpose()?);
        }
        // One not yet met counts as the hardest.
        let worst = shortfalls.iter().flatten().fold(0.0, |a: f64, &b| a.max(b));
        let members = || pool.opponents().iter().zip(shortfalls.iter().map(|s| s.unwrap_or(worst)));
        let weighted = members().map(|(member, shortfall)| member.weight * shortfall);
        let usual = weighted.sum::<f64>() / pool.total_weight();
        let scale = |shortfall: f64| {
            if usual > 0.0 { UNIFORM + (1.0 - UNIFORM) * shortfall / usual } else { 1.0 }
        };
        let weights = members().map(|(member, s)| (member.name.as_str(), member.weight * scale(s)));
        Pool::new(weights, pool.seats())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Seats;

    fn weights(priorities: &Priorities, best: Option<f64>) -> Vec<f64> {
        let pool = Pool::new(["a", "b", "stranger"].map(|name| (name, 1.0)), Seats::First).unwrap();
        let pool = priorities.reweigh(&pool, |_| Ok(best)).unwrap();
        pool.opponents().iter().map(|member| member.weight).collect()
    }

    #[test]
    fn the_shortfall_is_from_the_best_reply_or_the_best_seen_and_a_stranger_is_the_hardest() {
        let mut priorities = Priorities::default();
        assert_eq!(weights(&priorities, None), [1.0; 3]);
        priorities.record("a", &[1.0, -1.0]);
        priorities.record("b", &[0.0, 0.0]);
        assert_eq!(weights(&priorities, None), [1.375, 0.25, 1.375]);
        assert_eq!(weights(&priorities, Some(1.0)), [1.0; 3]);
    }
}
