//! Each turn's reward and penalty.

use mage_policy::Support;

use super::Persistent;
use crate::data::{Experience, Group, Turn};

/// Changes rewards before they are credited, with a bonus or a step reward. Yours comes after
/// [`Penalties`], and no report shows what it adds.
pub trait Shaping: Send + Sync {
    /// `rewards` has one for each of [`Group::turns`].
    fn shape(&self, group: &Group, rewards: &mut [Reward]);
}

/// A [`Shaping`] that learns, as a curiosity bonus does. It comes after all others.
pub trait LearnedShaping: Shaping + Persistent {
    /// Hears of an update's groups, from every rank, once it has been learned from.
    fn commit(&mut self, groups: &[Vec<Experience>]);
}

/// What one turn earns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reward {
    /// An action's adds to its episode's, and so to earlier turns' returns. Any other turn keeps
    /// its own.
    pub value: f64,
    /// Taken from this turn alone.
    pub penalty: f64,
}

/// Scales the environment's rewards, and penalises responses that are invalid or long.
#[derive(Clone, Copy, Debug)]
pub struct Penalties {
    /// Multiplies every reward.
    pub scale: f64,
    /// The penalty of an invalid response.
    pub invalid: f64,
    /// The penalty of free text or quotes at their limit. It rises from 0 over the limit's second half.
    pub length: f64,
    /// The most tokens of an action, and of a note.
    pub limits: [usize; 2],
    /// Whether every response is free text.
    pub is_free: bool,
}

impl Penalties {
    fn of(&self, turn: &Turn) -> f64 {
        let half = self.limits[turn.kind as usize] as f64 / 2.0;
        let excess = ((turn.response.tokens.len() as f64 - half) / half).clamp(0.0, 1.0);
        let is_free = self.is_free || turn.quotes || turn.response.supports.contains(&Support::Any);
        let long = if is_free { self.length * excess } else { 0.0 };
        long + if turn.valid { 0.0 } else { self.invalid }
    }
}

impl Shaping for Penalties {
    fn shape(&self, group: &Group, rewards: &mut [Reward]) {
        for (turn, reward) in group.turns().zip(rewards) {
            reward.value *= self.scale;
            reward.penalty += self.of(turn);
        }
    }
}
