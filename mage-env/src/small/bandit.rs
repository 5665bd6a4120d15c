//! A Bernoulli bandit.

use std::collections::BTreeMap;

use rand::RngExt;

use super::{COLOURS, choice, ending, wasted};
use crate::{Env, Error, Observation, Opening, Reset, Step, seed};

const RULES: &str = "Each arm pays 1 with a hidden chance.";
const ARMS: usize = 5;
/// Past this many pulls, the exact values take more than a moment.
const SOLVED_PULLS: u32 = 16;

/// Five arms, each paying 1 with a probability sampled from U(0, 1). An episode is one pull.
///
/// A pull's luck follows from the task and the episode's number, as a deal of cards does, so the
/// members of a group differ only by their choices.
#[derive(Clone, Debug, Default)]
pub struct Bandit {
    /// Which arms would pay in this episode.
    paying: Option<[bool; ARMS]>,
}

impl Bandit {
    /// The best expected rewards, by name: `no_memory` and `best_adaptive` for the last pull,
    /// without memory and with it, and `no_memory_total` and `best_total` for the total of all
    /// `episodes`. The best are given for up to 16 pulls.
    pub fn exact_values(episodes: u32) -> Vec<(&'static str, f64)> {
        let mut values = vec![("no_memory", 0.5), ("no_memory_total", 0.5 * f64::from(episodes))];
        if episodes <= SOLVED_PULLS {
            let best = |early| best(Pulls::default(), episodes, early, &mut BTreeMap::new());
            values.extend([("best_adaptive", best(0.0)), ("best_total", best(1.0))]);
        }
        values
    }
}

/// Each arm's losses and wins so far. Arms are alike, so it is kept sorted.
type Pulls = [[u8; 2]; ARMS];

/// The most that `pulls` more can win, where each but the last counts `early` times.
fn best(record: Pulls, pulls: u32, early: f64, known: &mut BTreeMap<Pulls, f64>) -> f64 {
    if pulls == 0 {
        return 0.0;
    }
    if let Some(&value) = known.get(&record) {
        return value;
    }
    let weight = if pulls == 1 { 1.0 } else { early };
    let mut most = 0.0_f64;
    for (arm, [losses, wins]) in record.into_iter().enumerate() {
        let chance = f64::from(wins + 1) / f64::from(losses + wins + 2);
        let [lost, won] = [0, 1].map(|result| {
            let mut next = record;
            next[arm][result] += 1;
            next.sort_unstable();
            best(next, pulls - 1, early, known)
        });
        most = most.max(chance * (weight + won) + (1.0 - chance) * lost);
    }
    known.insert(record, most);
    most
}

impl Env for Bandit {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let chances: [f64; ARMS] = request.task_rng().random();
        let path = [request.split as u64, request.task.into(), request.episode.into()];
        let luck: f64 = seed::rng("pull", &path).random();
        self.paying = Some(chances.map(|chance| luck < chance));
        Ok(Opening::new(RULES, Observation::new("Pull.").with_actions(COLOURS[..ARMS].to_vec())))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let paying = self.paying.take().ok_or(Error::NoEpisode)?;
        let Some(arm) = choice(action, &COLOURS[..ARMS]) else { return Ok(wasted()) };
        let (text, reward, verb) =
            if paying[arm] { ("Won.", 1.0, "won") } else { ("Lost.", 0.0, "lost") };
        Ok(ending(text, reward, format!("{verb} {}", COLOURS[arm])))
    }
}
