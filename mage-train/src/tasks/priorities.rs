//! Prioritised sampling: training meets most often those against whom it falls furthest short.

use std::collections::BTreeMap;

use mage_env::Outcome;
use mage_population::Pool;
use serde::{Deserialize, Serialize};

use crate::data::outcome;
use crate::error::Result;
use crate::opponents::{LEAGUE, Name};
use crate::{Config, Group};

/// The share of draws that keep the configured weights, so that no opponent is forgotten.
const UNIFORM: f64 = 0.25;
/// A running mean spans about this many groups.
const SPAN: u32 = 500;

/// How the agent has lately done against each opponent. A checkpoint holds it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Priorities(BTreeMap<String, Record>);

/// Of what a [`Meeting`] holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Record {
    groups: u32,
    mean: f64,
    highest: f64,
}

/// One group's result.
#[derive(Serialize, Deserialize)]
pub(crate) struct Meeting {
    pub opponent: String,
    /// Each member's reward in its last episode. Where a win ends play, 1 if it won and else 0.
    pub rewards: Vec<f64>,
}

impl Meeting {
    /// None for a group that was dropped.
    pub fn of(config: &Config, group: &Group) -> Option<Self> {
        let last = group.members.iter().filter_map(|member| member.episodes.last());
        let result = |episode| match config.recipe.meta.stop_on_win {
            true => f64::from(outcome(episode) == Outcome::Win),
            false => episode.reward(),
        };
        let opponent = group.members.first()?.opponent.clone().unwrap_or_default();
        let opponent = own_name(&opponent).to_owned();
        Some(Self { opponent, rewards: last.map(result).collect() })
    }
}

impl Priorities {
    pub fn record(&mut self, Meeting { opponent, rewards }: Meeting) {
        let record =
            self.0.entry(opponent).or_insert(Record { groups: 0, mean: 0.0, highest: f64::MIN });
        record.groups = SPAN.min(record.groups + 1);
        let mean = rewards.iter().sum::<f64>() / rewards.len() as f64;
        record.mean += (mean - record.mean) / f64::from(record.groups);
        record.highest = rewards.into_iter().fold(record.highest, f64::max);
    }

    /// `pool` with each weight scaled by the shortfall against that opponent.
    pub fn reweigh(&self, config: &Config, pool: &Pool) -> Result<Pool> {
        let mut shortfalls = Vec::new();
        for member in pool.opponents() {
            let shortfall = |record: &Record| -> Result<f64> {
                let most = best_reply(config, pool, &member.name)?.unwrap_or(record.highest);
                Ok((most - record.mean).max(0.0))
            };
            shortfalls.push(self.0.get(own_name(&member.name)).map(shortfall).transpose()?);
        }
        // One not yet met counts as the hardest.
        let worst = shortfalls.iter().flatten().fold(0.0, |a: f64, &b| a.max(b));
        let members = || pool.opponents().iter().zip(shortfalls.iter().map(|s| s.unwrap_or(worst)));
        let usual = members().map(|(member, shortfall)| member.weight * shortfall).sum::<f64>()
            / pool.opponents().iter().map(|member| member.weight).sum::<f64>();
        let scale = |shortfall: f64| {
            if usual > 0.0 { UNIFORM + (1.0 - UNIFORM) * shortfall / usual } else { 1.0 }
        };
        let weights = members().map(|(member, s)| (member.name.as_str(), member.weight * scale(s)));
        Ok(Pool::new(weights, pool.seats())?)
    }
}

/// A league's snapshots count as one opponent.
fn own_name(name: &str) -> &str {
    let is_snapshot = matches!(Name::parse(name), Some(Name::Snapshot(_)));
    if is_snapshot || name.eq_ignore_ascii_case(LEAGUE) { LEAGUE } else { name }
}

/// The most that the last episode can bring against `name` on average, where that is known exactly.
fn best_reply(config: &Config, pool: &Pool, name: &str) -> Result<Option<f64>> {
    let is_known = !config.recipe.meta.stop_on_win && Name::parse(name).is_none();
    let Some(game) = config.game().filter(|_| is_known) else {
        return Ok(None);
    };
    let alone = Pool::new([(name, 1.0)], pool.seats())?;
    Ok(game.best_reply(&alone, config.training_episodes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(preset: &str, opponents: &str, results: &[(&str, &[f64])]) -> Vec<f64> {
        let config =
            Config::preset(preset, &[format!("population.opponents={opponents}")]).unwrap();
        let mut priorities = Priorities::default();
        for (opponent, rewards) in results {
            priorities
                .record(Meeting { opponent: opponent.to_string(), rewards: rewards.to_vec() });
        }
        let pool = priorities.reweigh(&config, &config.pool().unwrap().unwrap()).unwrap();
        pool.opponents().iter().map(|member| (member.weight * 1e9).round() / 1e9).collect()
    }

    #[test]
    fn in_kuhn_the_shortfall_is_from_the_exact_best_reply() {
        // The best replies win 1 from the folder, and 1/3 from the station.
        let results: [(&str, &[f64]); 2] = [("folder", &[0.5]), ("station", &[0.4])];
        assert_eq!(weights("kuhn", "['folder', 'station']", &results), [1.75, 0.25]);
    }

    #[test]
    fn where_a_win_ends_play_it_is_the_share_never_won() {
        let results: [(&str, &[f64]); 2] = [("folder", &[1.0, 1.0]), ("station", &[1.0, 0.0])];
        assert_eq!(weights("kuhn-paper", "['folder', 'station']", &results), [0.25, 1.75]);
    }

    #[test]
    fn elsewhere_it_is_from_the_best_reward_seen_and_a_stranger_counts_as_the_hardest() {
        let results: [(&str, &[f64]); 2] = [("random", &[1.0, -1.0]), ("minimax", &[0.0, 0.0])];
        let pool = "['random', 'minimax', 'mcts-5']";
        assert_eq!(weights("tictactoe", pool, &results), [1.375, 0.25, 1.375]);
        assert_eq!(weights("tictactoe", pool, &[]), [1.0; 3]);
    }
}
