//! Facts that hold from one task to the next.

use rand::RngExt;

use super::{choice, ending, wasted};
use crate::{Env, Error, Observation, Opening, Reset, Split, Step};

const RULES: &str = "Mend what is broken.";
const FIXES: [&str; 4] = ["restart", "clean", "replace", "update"];
/// Two ways to tell of each fault. The fix for the one at place n is that at n mod 4.
const FAULTS: [[&str; 2]; 8] = [
    ["the router drops out", "the wifi router is down"],
    ["the printer jams", "paper sticks in the printer"],
    ["the battery is dead", "the battery will not charge"],
    ["the browser crashes", "the web browser closes itself"],
    ["the phone freezes", "the phone hangs"],
    ["the fan is loud", "the fan rattles"],
    ["the cable is frayed", "the cable is split"],
    ["the password fails", "the login password is refused"],
];
const CALLERS: [&str; 6] = ["Ann", "Bob", "Eve", "Sam", "Kim", "Joe"];

/// A caller tells of a fault, and one of four fixes is tried. Each fault has the same right fix in
/// every task.
///
/// A caller's faults differ from split to split, so no test task reads as a training task does.
#[derive(Clone, Debug)]
pub struct Helpdesk {
    flukes: f64,
    call: Option<Complaint>,
}

#[derive(Clone, Debug)]
struct Complaint {
    fault: usize,
    words: &'static str,
    luck: f64,
}

impl Helpdesk {
    /// An environment in which a wrong fix works, and the right one fails, with probability
    /// `flukes`.
    pub fn new(flukes: f64) -> Self {
        Self { flukes, call: None }
    }

    /// An episode's expected reward, by name: by `guessing`, and by `knowing` the fix.
    pub fn exact_values(&self) -> Vec<(&'static str, f64)> {
        let fixes = FIXES.len() as f64;
        let knowing = 1.0 - self.flukes;
        vec![("guessing", (knowing + (fixes - 1.0) * self.flukes) / fixes), ("knowing", knowing)]
    }
}

impl Env for Helpdesk {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let mut rng = request.task_rng();
        let fault = rng.random_range(0..FAULTS.len());
        let words = FAULTS[fault][rng.random_range(0..2)];
        let offset = match request.split {
            Split::Test => 0,
            Split::Validation => 1,
            Split::Train => rng.random_range(2..CALLERS.len()),
        };
        let caller = CALLERS[(fault + offset) % CALLERS.len()];
        self.call = Some(Complaint { fault, words, luck: request.episode_rng().random() });
        let seen = Observation::new(format!("{caller} says {words}.")).with_actions(FIXES);
        Ok(Opening::new(RULES, seen))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let Complaint { fault, words, luck } = self.call.take().ok_or(Error::NoEpisode)?;
        Ok(match choice(action, &FIXES) {
            Some(fix) if (fix == fault % FIXES.len()) != (luck < self.flukes) => {
                ending("That works.", 1.0, format!("When {words}, {} works.", FIXES[fix]))
            }
            Some(_) => ending("That fails.", 0.0, format!("When {words}, I failed.")),
            None => wasted(),
        })
    }
}
