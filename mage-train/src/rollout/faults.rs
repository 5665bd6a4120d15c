//! What an environment's fault costs: a meta-episode is played again, with the answers that it had.

use std::collections::{BTreeMap, VecDeque};

use super::play::{Assignment, Fault, Match};
use super::{Actor, Rollout, Rules};
use crate::data::MetaEpisode;
use crate::error::{Error, Result};

/// Rounds in a row that may finish nothing before all that are left are dropped.
const BARREN_ROUNDS: u32 = 16;
/// The groups over which training's share of faults is judged.
const WINDOW: usize = 200;

/// What came of some assignments.
pub(crate) struct Played {
    /// One for each, unless it never came to its end.
    pub all: Vec<Option<MetaEpisode>>,
    /// By their places, as far as those came that failed every time.
    pub failed: BTreeMap<usize, MetaEpisode>,
    /// By each environment's place.
    pub faults: Vec<Faults>,
}

/// One environment's faults in a rollout.
#[derive(Clone, Default)]
pub(crate) struct Faults {
    /// How often a meta-episode failed by its own fault.
    pub count: u32,
    /// The latest of those.
    pub cause: Option<Error>,
}

impl Faults {
    /// Adds the `later` ones of each environment to `all`.
    pub fn add(all: &mut [Self], later: Vec<Self>) {
        for (own, later) in all.iter_mut().zip(later) {
            own.count += later.count;
            own.cause = later.cause.or(own.cause.take());
        }
    }
}

impl Rollout<'_> {
    /// Plays every assignment. One that fails is played again from its start, with the same seed.
    pub fn play(&self, assignments: &[Assignment], actor: &mut Actor<'_>) -> Result<Played> {
        let all = vec![None; assignments.len()];
        let faults = vec![Faults::default(); self.rules.len()];
        let mut played = Played { all, failed: BTreeMap::new(), faults };
        let mut left = vec![self.attempts; assignments.len()];
        let mut barren = 0;
        let mut earlier = BTreeMap::new();
        let mut rounds = vec![Vec::from_iter(0..assignments.len())];
        while let Some(round) = rounds.pop().filter(|_| barren < BARREN_ROUNDS) {
            let seat = |&index: &usize| {
                let Rules { plan, world, .. } = &self.rules[assignments[index].environment];
                let mut play =
                    Match::new(world, index, &assignments[index]).map_err(|e| plan.charged(e))?;
                play.played.environment = plan.name().map(Into::into);
                Ok(play)
            };
            let mut matches = round.iter().map(seat).collect::<Result<Vec<_>>>()?;
            for play in &mut matches {
                play.earlier = earlier.remove(&play.index).unwrap_or_default();
                if let Actor::Named(name) = actor {
                    play.reset.player = (!name.is_empty()).then(|| (*name).into());
                }
            }
            let matches = self.play_once(matches, actor)?;
            let mut again = Vec::new();
            let mut lost = Vec::new();
            barren += 1;
            for mut play in matches {
                let index = play.index;
                let plan = self.rules_of(&play).plan;
                let faults = &mut played.faults[play.environment];
                match play.fault.take() {
                    None => {
                        played.all[index] = Some(play.finish());
                        barren = 0;
                        continue;
                    }
                    Some(Fault::Fatal(error)) => return Err(plan.charged(error)),
                    Some(Fault::Lost(error)) => {
                        faults.cause.get_or_insert(error);
                        lost.push(index);
                    }
                    Some(Fault::Own(error)) => {
                        faults.count += 1;
                        faults.cause = Some(error);
                        left[index] -= 1;
                        if left[index] == 0 {
                            played
                                .failed
                                .insert(index, MetaEpisode { failed: true, ..play.finish() });
                            continue;
                        }
                        again.push(index);
                    }
                }
                // An attempt that ended sooner than the last keeps the last's answers.
                let attempts = [play.earlier, play.played.turns];
                earlier
                    .extend(attempts.into_iter().max_by_key(Vec::len).map(|turns| (index, turns)));
            }
            // A crash takes its neighbours with it. In halves, fewer meet the next one.
            let half = lost.split_off(lost.len() / 2);
            rounds.extend([again, half, lost].into_iter().filter(|round| !round.is_empty()));
        }
        Ok(played)
    }
}

/// The faults that a trainer has met in one environment.
#[derive(Default)]
pub(crate) struct FaultLog {
    /// Whether each of the latest groups had a member that failed for good.
    recent: VecDeque<bool>,
    cause: Option<Error>,
    told: bool,
}

impl FaultLog {
    pub fn note(&mut self, cause: Option<Error>) {
        self.cause = cause.or(self.cause.take());
    }

    /// Takes in which of a step's groups had such a member, over all ranks. Too many is an error.
    pub fn judge(&mut self, max_faults: f64, dropped: Vec<bool>) -> Result<()> {
        let window = WINDOW.max(dropped.len());
        self.recent.extend(dropped);
        self.recent.drain(..self.recent.len().saturating_sub(window));
        let count = self.recent.iter().filter(|&&dropped| dropped).count();
        if count as f64 <= max_faults * window as f64 && count < window {
            return Ok(());
        }
        let recent = self.recent.len();
        Err(self.error(format!(
            "faults spoiled {count} of the last {recent} groups, past env.max_faults"
        )))
    }

    /// An error that gives the latest fault in the environment's own words, after `what` came of it.
    pub fn error(&self, what: String) -> Error {
        let cause =
            self.cause.clone().unwrap_or(Error::Failed("another rank has the cause".into()));
        cause.within(format!("{what}. The latest fault"))
    }

    /// A warning, the first time that there is a fault to tell of.
    pub fn warning(&mut self) -> Option<Error> {
        let cause = self.cause.as_ref().filter(|_| !self.told)?;
        self.told = true;
        let what = "a meta-episode failed. Each that does is played again, and is counted in the \
            metrics and the report";
        Some(cause.clone().within(what))
    }
}
