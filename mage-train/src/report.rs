//! An evaluation's figures, by episode, opponent and seat.

use std::collections::BTreeMap;

use mage_env::Outcome;
use serde::{Deserialize, Serialize};

use crate::MetaEpisode;
use crate::data::outcome;
use crate::metrics::Mean;

/// Standard errors in half of a 95% interval.
const Z: f64 = 1.96;

/// What `mage eval --json` prints. Rewards are in the environment's own units.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Over all tasks.
    #[serde(flatten)]
    pub all: Figures,
    /// In a game, by `opponent/seat`.
    pub by_opponent: BTreeMap<String, Figures>,
    /// The share of responses that were invalid.
    pub invalid: f64,
    /// Exact values to compare with, where there are any.
    pub reference: Option<Reference>,
}

/// The figures of one set of tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// How many tasks.
    pub tasks: u32,
    /// One entry for each episode.
    pub episodes: Vec<EpisodeFigures>,
}

/// `pass` is over all tasks. The rest are over those that played this episode, and 0 if none did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpisodeFigures {
    /// Counted from 1.
    pub episode: u32,
    /// How many tasks played it.
    pub played: u32,
    /// The mean reward.
    pub reward: f64,
    /// Half the width of its 95% interval; 0 for a single task.
    pub reward_ci95: f64,
    /// The share won.
    pub win: f64,
    /// The share drawn.
    pub draw: f64,
    /// The share of tasks won at least once so far.
    pub pass: f64,
    /// The distance from `pass` to the farther end of its 95% Wilson interval.
    pub pass_ci95: f64,
}

/// Exact values for Kuhn poker against the pool that was played.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reference {
    /// The most chips a hand without memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_memory: Option<f64>,
    /// The most chips in the last hand with a perfect memory, unless that is too long to compute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_adaptive: Option<f64>,
    /// The most chips a hand if the opponent's name were known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_opponent: Option<f64>,
    /// Where one deal is replayed, the share of deals that can be won at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub winnable: Option<f64>,
}

/// All that the figures need of one meta-episode.
#[derive(Serialize, Deserialize)]
pub(crate) struct Scorecard {
    /// `opponent/seat`.
    matchup: Option<String>,
    /// Each one's reward and outcome.
    episodes: Vec<(f64, Outcome)>,
    invalid: Mean,
}

impl Scorecard {
    pub fn of(played: &MetaEpisode) -> Self {
        let (matchup, mut invalid) = (played.opponent.as_ref().zip(played.seat), Mean::default());
        played.turns.iter().for_each(|turn| invalid.add(!turn.valid));
        Self {
            matchup: matchup.map(|(opponent, seat)| format!("{opponent}/{seat}")),
            episodes: played.episodes.iter().map(|e| (e.reward(), outcome(e))).collect(),
            invalid,
        }
    }
}

#[derive(Clone, Default)]
struct Sums {
    played: u32,
    mean: f64,
    /// The sum of squared deviations, by Welford's method.
    spread: f64,
    wins: u32,
    draws: u32,
    passed: u32,
}

#[derive(Clone)]
struct Tally {
    tasks: u32,
    episodes: Vec<Sums>,
}

impl Tally {
    fn add(&mut self, played: &Scorecard) {
        self.tasks += 1;
        let mut won = false;
        for (index, sums) in self.episodes.iter_mut().enumerate() {
            if let Some(&(reward, outcome)) = played.episodes.get(index) {
                let before = sums.mean;
                sums.played += 1;
                sums.mean += (reward - before) / f64::from(sums.played);
                sums.spread += (reward - before) * (reward - sums.mean);
                sums.wins += u32::from(outcome == Outcome::Win);
                sums.draws += u32::from(outcome == Outcome::Draw);
                won |= outcome == Outcome::Win;
            }
            sums.passed += u32::from(won);
        }
    }

    fn figures(&self) -> Figures {
        let tasks = f64::from(self.tasks);
        let episode = |(episode, sums): (u32, &Sums)| {
            let (n, pass) = (f64::from(sums.played.max(1)), f64::from(sums.passed) / tasks);
            let pull = Z * Z / tasks;
            let radius = (pull * pass * (1.0 - pass) + pull * pull / 4.0).sqrt();
            EpisodeFigures {
                episode,
                played: sums.played,
                reward: sums.mean,
                reward_ci95: Z * (sums.spread / (n - 1.0).max(1.0) / n).sqrt(),
                win: f64::from(sums.wins) / n,
                draw: f64::from(sums.draws) / n,
                pass,
                pass_ci95: (radius + pull * (0.5 - pass).abs()) / (1.0 + pull),
            }
        };
        Figures { tasks: self.tasks, episodes: (1..).zip(&self.episodes).map(episode).collect() }
    }
}

pub(crate) struct Tallies {
    empty: Tally,
    all: Tally,
    by_opponent: BTreeMap<String, Tally>,
    invalid: Mean,
}

impl Tallies {
    pub fn new(episodes: u32) -> Self {
        let empty = Tally { tasks: 0, episodes: vec![Sums::default(); episodes as usize] };
        Self { all: empty.clone(), empty, by_opponent: BTreeMap::new(), invalid: Mean::default() }
    }

    pub fn add(&mut self, played: &Scorecard) {
        self.all.add(played);
        if let Some(matchup) = played.matchup.clone() {
            self.by_opponent.entry(matchup).or_insert_with(|| self.empty.clone()).add(played);
        }
        self.invalid = [self.invalid, played.invalid].into_iter().sum();
    }

    pub fn report(self, reference: Option<Reference>) -> Report {
        let by_opponent =
            self.by_opponent.into_iter().map(|(name, tally)| (name, tally.figures())).collect();
        Report { all: self.all.figures(), by_opponent, invalid: self.invalid.get(), reference }
    }
}
