//! Boxes, and advice that has a price.

use rand::RngExt;

use super::{COLOURS, choice, ending, wasted};
use crate::{Env, Error, Observation, Opening, Reset, Step};

const ASK: &str = "ask";
const BOXES: f64 = COLOURS.len() as f64;

/// One of six boxes pays 1. An episode opens a box, or pays a price to be told which. The
/// teacher asks until it knows.
#[derive(Clone, Debug)]
pub struct Oracle {
    price: f64,
    prize: Option<usize>,
    /// Whether an earlier episode of this meta-episode has shown the box.
    is_known: bool,
}

impl Oracle {
    /// An environment in which asking costs `price`, which is at least 0.
    pub fn new(price: f64) -> Self {
        Self { price, prize: None, is_known: false }
    }

    /// The best expected reward in the last of `episodes`, by name: `no_memory` for an agent
    /// without memory, `best_adaptive` for one with it, and `never_asking` for one that only tries
    /// boxes.
    pub fn exact_values(episodes: u32) -> Vec<(&'static str, f64)> {
        vec![
            ("no_memory", 1.0 / BOXES),
            ("best_adaptive", if episodes > 1 { 1.0 } else { 1.0 / BOXES }),
            ("never_asking", (f64::from(episodes) / BOXES).min(1.0)),
        ]
    }
}

impl Env for Oracle {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.is_known &= request.episode > 1;
        self.prize = Some(request.task_rng().random_range(0..COLOURS.len()));
        let rules = format!("One box pays 1. Open a box, or pay {} to ask which.", self.price);
        let actions = COLOURS.into_iter().chain([ASK]);
        Ok(Opening::new(rules, Observation::new("Choose.").with_actions(actions)))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let prize = self.prize.take().ok_or(Error::NoEpisode)?;
        let pays = format!("{} pays", COLOURS[prize]);
        let asked = choice(action, &[ASK]).is_some();
        let step = match choice(action, &COLOURS) {
            Some(opened) if opened == prize => ending("It pays.", 1.0, pays),
            Some(opened) => ending("It is empty.", 0.0, format!("{} is empty", COLOURS[opened])),
            None if asked => ending(&format!("Only {pays}."), 0.0 - self.price, pays),
            None => wasted(),
        };
        self.is_known |= asked || step.reward > 0.0;
        Ok(step.with_metric("asked", asked.into()))
    }

    fn teacher(&mut self) -> Option<String> {
        self.prize.map(|prize| if self.is_known { COLOURS[prize] } else { ASK }.into())
    }
}
