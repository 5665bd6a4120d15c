//! From scores and returns to advantages.

use std::collections::BTreeMap;

use crate::recipe::{Advantage, Method};
use crate::{Credit, Group, Kind};

/// Decides how much better than expected each turn was. Give one to
/// [`Config::with_estimator`](crate::Config::with_estimator).
pub trait Estimator: Send + Sync {
    /// The advantage of each turn of `group`, member after member. `credits` has their scores and
    /// returns in the same order.
    fn advantages(&self, group: &Group, credits: &[Credit]) -> Vec<f64>;
}

/// GiGPO's estimator: a turn's score against its group's, plus its return against those of the
/// turns in the same state. Without the second it is GRPO's.
pub(super) struct GroupRelative<'a> {
    pub settings: &'a Advantage,
    pub method: Method,
}

impl Estimator for GroupRelative<'_> {
    fn advantages(&self, group: &Group, credits: &[Credit]) -> Vec<f64> {
        let settings = self.settings;
        let is_optional = self.method.is_meta();
        let weight = if is_optional || settings.episode != 0.0 { settings.episode } else { 1.0 };
        // Where neither advantage would hold the penalties, they are compared by themselves.
        let (weight, part): (f64, fn(&Credit) -> f64) = match weight == 0.0 && !settings.causal {
            true => (1.0, |credit| -credit.penalty),
            false => (weight, |credit| credit.score),
        };
        let scores: Vec<f64> = credits.iter().map(part).collect();
        let mut advantages: Vec<f64> =
            centre(&scores, settings.normalise).map(|centred| weight * centred).collect();
        if !self.method.has_step_advantage() {
            return advantages;
        }

        let mut anchors: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let mut episodes: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let turns = group
            .members
            .iter()
            .flat_map(|member| member.turns.iter().map(move |turn| (member, turn)));
        for (index, (member, turn)) in turns.enumerate() {
            let opponent = member.opponent.as_deref().filter(|_| settings.anchor_by_opponent);
            let state = match settings.anchor_by_prompt {
                true => Some(turn.prompt.as_str()),
                false => (turn.kind == Kind::Act).then_some(turn.anchor.as_str()),
            };
            let episode = settings.anchor_by_episode.then_some(turn.episode);
            anchors.entry((opponent, state, episode)).or_default().push(index);
            // Unless prompts part them, notes share one anchor, and none is alone.
            if settings.fallback && state.is_some() {
                episodes
                    .entry((opponent, turn.episode, turn.kind as usize))
                    .or_default()
                    .push(index);
            }
        }
        let compared =
            |credit: Credit| if settings.causal { credit.causal } else { credit.returns };
        // An anchor of two or more comes later, and so overrides its turns' episode.
        let mut steps = vec![0.0; credits.len()];
        for indices in episodes.values().chain(anchors.values().filter(|set| set.len() > 1)) {
            let returns: Vec<f64> = indices.iter().map(|&index| compared(credits[index])).collect();
            for (&index, centred) in indices.iter().zip(centre(&returns, settings.normalise)) {
                steps[index] = settings.step * centred;
            }
        }
        advantages.iter_mut().zip(steps).for_each(|(advantage, step)| *advantage += step);
        advantages
    }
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
