//! What an environment's fault costs: a meta-episode is played once more, and then dropped.

use std::collections::VecDeque;

use super::table::{Assignment, Fault, Table};
use super::{Actor, Rollout};
use crate::error::Result;
use crate::{Config, Error, MetaEpisode};

/// How often a meta-episode may fail before it is dropped.
const ATTEMPTS: u32 = 2;
/// Rounds in a row that may finish nothing before all that are left are dropped.
const BARREN_ROUNDS: u32 = 16;
/// The groups over which training's share of faults is judged.
const WINDOW: usize = 200;

/// What came of some assignments.
pub(crate) struct Played {
    /// One for each, unless it was dropped.
    pub all: Vec<Option<MetaEpisode>>,
    /// How often one failed by its own environment's fault.
    pub faults: u32,
    /// The latest of those faults.
    pub cause: Option<Error>,
}

impl Rollout<'_> {
    /// Plays every assignment. One that fails is played again from its start, with the same seed.
    pub fn play(&self, assignments: &[Assignment], actor: &mut Actor<'_>) -> Result<Played> {
        let mut played = Played { all: vec![None; assignments.len()], faults: 0, cause: None };
        // A person at the table has seen the first attempt.
        let attempts = if self.watch.is_some() { 1 } else { ATTEMPTS };
        let (mut left, mut barren) = (vec![attempts; assignments.len()], 0);
        let mut rounds = vec![Vec::from_iter(0..assignments.len())];
        while let Some(round) = rounds.pop().filter(|_| barren < BARREN_ROUNDS) {
            let seat = |&index: &usize| Table::new(self.world, index, &assignments[index]);
            let mut tables = round.iter().map(seat).collect::<Result<Vec<_>>>()?;
            if let Actor::Named(name) = actor {
                tables.iter_mut().for_each(|table| table.reset.player = Some((*name).into()));
            }
            self.play_once(&mut tables, actor)?;
            let (mut again, mut lost) = (Vec::new(), Vec::new());
            barren += 1;
            for mut table in tables {
                let index = table.index;
                match table.fault.take() {
                    None => (played.all[index], barren) = (Some(table.finish()), 0),
                    Some(Fault::Fatal(error)) => return Err(error),
                    Some(Fault::Lost(error)) => {
                        played.cause.get_or_insert(error);
                        lost.push(index);
                    }
                    Some(Fault::Own(error)) => {
                        (played.faults, played.cause) = (played.faults + 1, Some(error));
                        left[index] -= 1;
                        again.extend((left[index] > 0).then_some(index));
                    }
                }
            }
            // A crash takes its neighbours with it. In halves, fewer meet the next one.
            let half = lost.split_off(lost.len() / 2);
            rounds.extend([again, half, lost].into_iter().filter(|round| !round.is_empty()));
        }
        Ok(played)
    }
}

/// The faults that a trainer has met.
#[derive(Default)]
pub(crate) struct Ledger {
    /// Whether each of the latest groups was dropped.
    recent: VecDeque<bool>,
    cause: Option<Error>,
    told: bool,
}

impl Ledger {
    pub fn note(&mut self, cause: Option<Error>) {
        self.cause = cause.or(self.cause.take());
    }

    /// Takes in which of a step's groups were dropped, over all ranks. Too many is an error.
    pub fn judge(&mut self, config: &Config, dropped: Vec<bool>) -> Result<()> {
        let window = WINDOW.max(dropped.len());
        self.recent.extend(dropped);
        self.recent.drain(..self.recent.len().saturating_sub(window));
        let count = self.recent.iter().filter(|&&dropped| dropped).count();
        self.check(config, count, window, &format!("of the last {} groups", self.recent.len()))
    }

    /// An error in the environment's own words, if `dropped` of `total` is too many.
    pub fn check(&self, config: &Config, dropped: usize, total: usize, of: &str) -> Result<()> {
        if dropped as f64 <= config.recipe.env.max_faults * total as f64 && dropped < total {
            return Ok(());
        }
        let cause =
            self.cause.clone().unwrap_or(Error::Failed("another rank has the cause".into()));
        Err(cause.within(format!("faults cost {dropped} {of}, past env.max_faults. The latest")))
    }

    /// A warning, the first time that there is a fault to tell of.
    pub fn warning(&mut self) -> Option<String> {
        let cause = self.cause.as_ref().filter(|_| !self.told)?;
        self.told = true;
        Some(format!(
            "a meta-episode failed. Each that does is played once more and then dropped, and \
             is counted in the metrics and the report: {cause}"
        ))
    }
}
