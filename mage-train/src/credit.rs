//! From rewards to scores, returns and advantages.

use std::collections::BTreeMap;

use crate::config::values::{CreditKind, Decoding, Method};
use crate::error::Result;
use crate::{Config, Error, Group, Kind, MetaEpisode, Turn};

/// What one turn is credited with, in scaled rewards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Credit {
    /// Its episode's score, less its own penalties.
    pub score: f64,
    /// Its discounted return.
    pub returns: f64,
    /// The weighted sum of its episode and step advantages.
    pub advantage: f64,
}

/// The credit of each turn of `group`, member after member.
pub fn credit(config: &Config, group: &Group) -> Result<Vec<Credit>> {
    let settings = &config.values.advantage;
    let mut credits: Vec<Credit> =
        group.members.iter().flat_map(|member| returns(config, member)).collect();
    if !credits.iter().all(|credit| credit.score.is_finite() && credit.returns.is_finite()) {
        return Err(Error::Failed("a reward, or a sum of rewards, is not finite".into()));
    }

    let scores: Vec<f64> = credits.iter().map(|credit| credit.score).collect();
    for (credit, centred) in credits.iter_mut().zip(centre(&scores, settings.normalise)) {
        credit.advantage = settings.episode * centred;
    }
    if config.values.train.method == Method::Grpo {
        return Ok(credits);
    }

    let mut anchors: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    let turns =
        group.members.iter().flat_map(|member| member.turns.iter().map(move |turn| (member, turn)));
    for (index, (member, turn)) in turns.enumerate() {
        let opponent = member.opponent.as_deref().filter(|_| settings.anchor_by_opponent);
        let state = (turn.kind == Kind::Act).then_some(turn.anchor.as_str());
        anchors
            .entry((opponent, state, settings.anchor_by_episode.then_some(turn.episode)))
            .or_default()
            .push(index);
    }
    for indices in anchors.values() {
        let returns: Vec<f64> = indices.iter().map(|&index| credits[index].returns).collect();
        for (&index, centred) in indices.iter().zip(centre(&returns, settings.normalise)) {
            credits[index].advantage += settings.step * centred;
        }
    }
    Ok(credits)
}

/// Each turn's score and return, walking backwards.
fn returns(config: &Config, member: &MetaEpisode) -> Vec<Credit> {
    let (settings, kind) = (&config.values.credit, config.credit_kind());
    // `totals[n]` is R(n), and R(0) is 0.
    let mut totals =
        vec![0.0; member.turns.iter().map(|turn| turn.episode as usize + 1).max().unwrap_or(0)];
    member
        .turns
        .iter()
        .for_each(|turn| totals[turn.episode as usize] += settings.reward_scale * turn.reward);

    let mut credits = vec![Credit::default(); member.turns.len()];
    let (mut next_return, mut next_episode) = (0.0, None);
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
            (credit.score, next_episode) = (score, Some(turn.episode));
        }
        credit.returns = next_return;
        credit.score -= penalty(config, turn);
    }
    credits
}

fn penalty(config: &Config, turn: &Turn) -> f64 {
    let (settings, policy) = (&config.values.credit, &config.values.policy);
    let half =
        if turn.kind == Kind::Act { policy.action_tokens } else { policy.note_tokens } as f64 / 2.0;
    let excess = ((turn.response.tokens.len() as f64 - half) / half).clamp(0.0, 1.0);
    let long =
        if policy.decoding == Decoding::Free { settings.length_penalty * excess } else { 0.0 };
    long + if turn.valid { 0.0 } else { settings.invalid_penalty }
}

/// `values` less their mean. Equal values give exactly 0, where subtraction would leave rounding.
fn centre(values: &[f64], normalise: bool) -> impl Iterator<Item = f64> {
    let (count, equal) = (values.len() as f64, values.iter().all(|&value| value == values[0]));
    let mean = values.iter().sum::<f64>() / count;
    let deviation =
        || (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
    let scale = if normalise { deviation() + 1e-6 } else { 1.0 };
    values.iter().map(move |value| if equal { 0.0 } else { (value - mean) / scale })
}
