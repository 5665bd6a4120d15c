//! Which task a group plays.

use mage_env::ChaCha8Rng;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::Persistent;
use crate::data::Experience;

/// Samples training's tasks, and hears how they went: a curriculum, for one. The warm start and
/// evaluations do not ask it.
pub trait TaskSource: Persistent {
    /// The task of one group of update `update`. `rng` is that group's own.
    fn draw(&self, update: u32, rng: &mut ChaCha8Rng) -> Task;

    /// Hears of an update's groups, from every rank, once it has been learned from.
    fn commit(&mut self, _groups: &[Vec<Experience>]) {}
}

/// What a group plays.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    /// A task of the training split. It must be below 2³¹.
    pub number: u32,
    /// In a game, the opponent's name. `None` leaves it to the population.
    pub opponent: Option<String>,
    /// In a mix, the name of an entry that is not held out. `None` leaves it to the weights.
    pub environment: Option<String>,
}

impl From<u32> for Task {
    fn from(number: u32) -> Self {
        Self { number, opponent: None, environment: None }
    }
}

/// Samples tasks uniformly.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Uniform;

impl TaskSource for Uniform {
    fn draw(&self, _: u32, rng: &mut ChaCha8Rng) -> Task {
        rng.random_range(0..1_u32 << 31).into()
    }
}
