//! From rewards to scores and returns.

use super::Reward;
use crate::data::{Kind, MetaEpisode};

/// Decides how much of a meta-episode's reward each of its turns answers for.
pub trait Returns: Send + Sync {
    /// A credit for each turn of `member`, with no advantage yet. `rewards` has one for each too.
    fn credits(&self, member: &MetaEpisode, rewards: &[Reward]) -> Vec<Credit>;
}

/// What one turn is credited with, in scaled rewards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Credit {
    /// Its episode's score, less its own penalties.
    pub score: f64,
    /// Its discounted return.
    pub returns: f64,
    /// The part of that which it can change, less its own penalties. A differential return also
    /// holds the previous episode's reward, which was settled before the turn.
    pub causal: f64,
    /// Its own penalties.
    pub penalty: f64,
    /// What the estimator makes of those.
    pub advantage: f64,
}

impl Credit {
    /// The credit of a turn that can change all of its return.
    pub fn new(score: f64, returns: f64, penalty: f64) -> Self {
        Self { score: score - penalty, returns, causal: returns - penalty, penalty, advantage: 0.0 }
    }
}

/// MAGE's returns: an episode scores its gain over the one before, on its last action.
#[derive(Clone, Copy, Debug)]
pub struct Differential {
    /// The discount within an episode.
    pub gamma_step: f64,
    /// The discount across episodes.
    pub gamma_traj: f64,
}

impl Returns for Differential {
    fn credits(&self, member: &MetaEpisode, rewards: &[Reward]) -> Vec<Credit> {
        let mut later = Later::default();
        backwards(member, rewards, |action| {
            let gain = action.total - action.previous_total;
            later = match action.ends_episode {
                true => Later {
                    score: gain,
                    returns: gain + self.gamma_traj * later.returns,
                    settled: -action.previous_total,
                },
                false => Later {
                    score: gain,
                    returns: self.gamma_step * later.returns,
                    settled: self.gamma_step * later.settled,
                },
            };
            later
        })
    }
}

/// LaMer's returns: an action earns its own reward. With no discount across episodes, GiGPO's.
#[derive(Clone, Copy, Debug)]
pub struct Cumulative {
    /// The discount within an episode.
    pub gamma_step: f64,
    /// The discount across episodes.
    pub gamma_traj: f64,
}

impl Returns for Cumulative {
    fn credits(&self, member: &MetaEpisode, rewards: &[Reward]) -> Vec<Credit> {
        let mut returns = 0.0;
        backwards(member, rewards, |action| {
            let discount = if action.ends_episode { self.gamma_traj } else { self.gamma_step };
            returns = action.reward + discount * returns;
            Later { score: action.total, returns, settled: 0.0 }
        })
    }
}

/// An action's reward, and the totals of its episode and of the one before.
struct Action {
    reward: f64,
    total: f64,
    previous_total: f64,
    ends_episode: bool,
}

/// What an action and all after it come to.
#[derive(Clone, Copy, Default)]
struct Later {
    score: f64,
    returns: f64,
    /// The part of the return that no turn from here on can change.
    settled: f64,
}

/// Asks `credit` about each action, from the last. Any other turn has the return of the action that
/// follows it, and that one's score too if they are of one episode.
fn backwards(
    member: &MetaEpisode,
    rewards: &[Reward],
    mut credit: impl FnMut(Action) -> Later,
) -> Vec<Credit> {
    let turns = || member.turns.iter().zip(rewards);
    // `totals[n]` is R(n), and R(0) is 0.
    let episodes = member.turns.iter().map(|turn| turn.episode as usize).max().unwrap_or(0);
    let mut totals = vec![0.0; episodes + 1];
    for (turn, reward) in turns().filter(|(turn, _)| turn.kind == Kind::Act) {
        totals[turn.episode as usize] += reward.value;
    }

    let mut credits = Vec::with_capacity(rewards.len());
    let mut later = Later::default();
    let mut next_episode = None;
    for (turn, reward) in turns().rev() {
        let n = turn.episode as usize;
        let mut kept = reward.value;
        if turn.kind == Kind::Act {
            later = credit(Action {
                reward: std::mem::take(&mut kept),
                total: totals[n],
                previous_total: totals[n.saturating_sub(1)],
                ends_episode: next_episode != Some(n),
            });
            next_episode = Some(n);
        }
        let score = if next_episode == Some(n) { later.score } else { 0.0 };
        let returns = later.returns + kept;
        let causal = returns - later.settled - reward.penalty;
        credits.push(Credit { causal, ..Credit::new(score + kept, returns, reward.penalty) });
    }
    credits.reverse();
    credits
}
