//! From rewards to scores, returns and advantages.

use mage_policy::Support;

use super::estimator::GroupRelative;
use crate::error::Result;
use crate::recipe::{Answering, CreditKind};
use crate::{Config, Error, Group, Kind, MetaEpisode, Turn};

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
    /// What the estimator makes of those: by default, its episode and step advantages, weighted.
    pub advantage: f64,
}

/// The credit of each turn of `group`, member after member.
pub fn credit(config: &Config, group: &Group) -> Result<Vec<Credit>> {
    let mut credits: Vec<Credit> =
        group.members.iter().flat_map(|member| returns(config, member)).collect();
    if !credits.iter().all(|credit| credit.score.is_finite() && credit.returns.is_finite()) {
        return Err(Error::Failed("a reward, or a sum of rewards, is not finite".into()));
    }
    blame_failures(config, group, &mut credits);
    let recipe = &config.recipe;
    let own = config.part(
        "parts.estimator",
        &recipe.parts.estimator,
        config.parts.estimator.as_deref(),
    )?;
    if credits.is_empty() {
        return Ok(credits);
    }
    let standard = GroupRelative { settings: &recipe.advantage, method: recipe.train.method };
    let advantages = own.unwrap_or(&standard).advantages(group, &credits);
    if advantages.len() != credits.len()
        || !advantages.iter().all(|advantage| advantage.is_finite())
    {
        let (name, turns) = (&recipe.parts.estimator, credits.len());
        return Err(Error::Failed(format!(
            "the estimator {name:?} must give a finite advantage for each of a group's {turns} turns"
        )));
    }
    credits.iter_mut().zip(advantages).for_each(|(credit, advantage)| credit.advantage = advantage);
    Ok(credits)
}

/// Puts every turn of a member that failed below all those of the others, so that no action gains by
/// breaking the environment.
fn blame_failures(config: &Config, group: &Group, credits: &mut [Credit]) {
    if group.members.iter().all(|member| !member.failed) {
        return;
    }
    let failed =
        || group.members.iter().flat_map(|member| member.turns.iter().map(|_| member.failed));
    let sound = credits.iter().zip(failed()).filter(|(_, failed)| !failed);
    let values = sound.flat_map(|(credit, _)| [credit.score, credit.returns, credit.causal]);
    let (least, most) =
        values.fold((0.0_f64, 0.0_f64), |(a, b), value| (a.min(value), b.max(value)));
    let worst = least - if most > least { most - least } else { config.recipe.credit.reward_scale };
    for (credit, _) in credits.iter_mut().zip(failed()).filter(|(_, failed)| *failed) {
        (credit.score, credit.returns, credit.causal) = (worst, worst, worst);
    }
}

/// Each turn's score and return, walking backwards.
fn returns(config: &Config, member: &MetaEpisode) -> Vec<Credit> {
    let (settings, kind) = (&config.recipe.credit, config.credit_kind());
    // `totals[n]` is R(n), and R(0) is 0.
    let mut totals =
        vec![0.0; member.turns.iter().map(|turn| turn.episode as usize + 1).max().unwrap_or(0)];
    member
        .turns
        .iter()
        .for_each(|turn| totals[turn.episode as usize] += settings.reward_scale * turn.reward);

    let mut credits = vec![Credit::default(); member.turns.len()];
    let (mut next_return, mut settled, mut next_episode) = (0.0, 0.0, None);
    for (turn, credit) in member.turns.iter().zip(&mut credits).rev() {
        if turn.kind == Kind::Act {
            let (n, is_last) = (turn.episode as usize, next_episode != Some(turn.episode));
            let own = settings.reward_scale * turn.reward;
            let (score, reward, across) = match kind {
                CreditKind::Differential => {
                    let gain = totals[n] - totals[n.saturating_sub(1)];
                    (gain, if is_last { gain } else { 0.0 }, settings.gamma_traj)
                }
                CreditKind::Cumulative => (totals[n], own, settings.gamma_traj),
                CreditKind::Single | CreditKind::Auto => (totals[n], own, 0.0),
            };
            next_return = reward + if is_last { across } else { settings.gamma_step } * next_return;
            if kind == CreditKind::Differential {
                let previous = totals[n.saturating_sub(1)];
                settled = if is_last { -previous } else { settings.gamma_step * settled };
            }
            (credit.score, next_episode) = (score, Some(turn.episode));
        }
        let penalty = penalty(config, turn);
        (credit.returns, credit.causal) = (next_return, next_return - settled - penalty);
        (credit.score, credit.penalty) = (credit.score - penalty, penalty);
    }
    credits
}

fn penalty(config: &Config, turn: &Turn) -> f64 {
    let (settings, policy) = (&config.recipe.credit, &config.recipe.policy);
    let half =
        if turn.kind == Kind::Act { policy.action_tokens } else { policy.note_tokens } as f64 / 2.0;
    let excess = ((turn.response.tokens.len() as f64 - half) / half).clamp(0.0, 1.0);
    let is_free =
        policy.decoding == Answering::Free || turn.response.supports.contains(&Support::Any);
    let long = if is_free { settings.length_penalty * excess } else { 0.0 };
    long + if turn.valid { 0.0 } else { settings.invalid_penalty }
}
