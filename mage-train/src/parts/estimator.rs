//! From scores and returns to advantages.

use std::collections::BTreeMap;

use super::Credit;
use crate::data::Group;

/// Decides how much better than expected each turn was.
pub trait Estimator: Send + Sync {
    /// The advantage of each of [`Group::turns`]. `credits` has their scores and returns.
    fn advantages(&self, group: &Group, credits: &[Credit]) -> Vec<f64>;
}

/// GiGPO's estimator: a turn's score against its group's, plus its return against those of the
/// turns in the same state. Without the second it is GRPO's.
#[derive(Clone, Copy, Debug)]
pub struct GroupRelative {
    /// The weight of the episode advantage.
    pub episode: f64,
    /// The weight of the step advantage.
    pub step: f64,
    /// Divide each by its set's standard deviation.
    pub normalise: bool,
    /// The step advantage compares [`Credit::causal`], and not whole returns.
    pub causal: bool,
    /// Which turns the step advantage compares.
    pub anchors: Anchors,
}

/// What two turns must share to be compared, beside the state that they were taken in.
#[derive(Clone, Copy, Debug)]
pub struct Anchors {
    /// Their opponent.
    pub by_opponent: bool,
    /// Their episode's number.
    pub by_episode: bool,
    /// Their whole prompt.
    pub by_prompt: bool,
    /// A turn that is alone is compared with all those of its kind and episode.
    pub fallback: bool,
}

impl Estimator for GroupRelative {
    fn advantages(&self, group: &Group, credits: &[Credit]) -> Vec<f64> {
        // Where neither advantage would hold the penalties, they are compared by themselves.
        let (weight, part): (f64, fn(&Credit) -> f64) = match self.episode == 0.0 && !self.causal {
            true => (1.0, |credit| -credit.penalty),
            false => (self.episode, |credit| credit.score),
        };
        let scores: Vec<f64> = credits.iter().map(part).collect();

        let compared = |credit: Credit| if self.causal { credit.causal } else { credit.returns };
        let mut steps = vec![0.0; credits.len()];
        for indices in self.anchors.sets(group) {
            let returns: Vec<f64> = indices.iter().map(|&index| compared(credits[index])).collect();
            for (&index, centred) in indices.iter().zip(centre(&returns, self.normalise)) {
                steps[index] = self.step * centred;
            }
        }
        let both = centre(&scores, self.normalise).zip(steps);
        both.map(|(centred, step)| weight * centred + step).collect()
    }
}

impl Anchors {
    /// The turns that are compared with one another, by their places. A turn's last set counts.
    fn sets(self, group: &Group) -> Vec<Vec<usize>> {
        let mut anchors: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let mut episodes: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let turns = group.turns_with_members();
        for (index, (member, turn)) in turns.enumerate() {
            let opponent = member.opponent.as_deref().filter(|_| self.by_opponent);
            let state = match self.by_prompt {
                true => Some(turn.prompt.as_str()),
                false => (!turn.is_note()).then_some(turn.anchor.as_str()),
            };
            let episode = self.by_episode.then_some(turn.episode);
            anchors.entry((opponent, state, episode)).or_default().push(index);
            // Unless prompts part them, notes share one anchor, and none is alone.
            if self.fallback && state.is_some() {
                episodes
                    .entry((opponent, turn.episode, turn.kind as u8, turn.is_aside))
                    .or_default()
                    .push(index);
            }
        }
        episodes.into_values().chain(anchors.into_values().filter(|set| set.len() > 1)).collect()
    }
}

/// `values` less their mean. Equal values give exactly 0, where subtraction would leave rounding.
fn centre(values: &[f64], normalise: bool) -> impl Iterator<Item = f64> {
    let count = values.len() as f64;
    let equal = values.iter().all(|&value| value == values[0]);
    let mean = values.iter().sum::<f64>() / count;
    let deviation =
        || (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
    let scale = if normalise { deviation() + 1e-6 } else { 1.0 };
    values.iter().map(move |value| if equal { 0.0 } else { (value - mean) / scale })
}
