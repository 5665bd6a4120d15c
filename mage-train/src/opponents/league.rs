//! The learner's past selves: which are kept, how they are rated, and whom a group meets.

use std::path::{Path, PathBuf};

use rand::Rng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use skillratings::Outcomes;
use skillratings::glicko2::{Glicko2Config, Glicko2Rating, expected_score, glicko2_rating_period};

use super::{LEAGUE, Name};
use crate::recipe::LeagueSampling;
use crate::{Group, MetaEpisode};

/// Added to every weight, so that no snapshot is forgotten.
const FLOOR: f64 = 0.05;
/// A running shortfall spans about this many groups.
const SPAN: u32 = 200;

/// A league's standings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Standings {
    /// The learner's.
    pub rating: Rating,
    /// The oldest first.
    pub snapshots: Vec<Snapshot>,
}

/// The learner as it was after one update.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// That update.
    pub update: u32,
    /// It starts as the learner's was then.
    pub rating: Rating,
    /// How many groups have met it.
    pub groups: u32,
    /// The recent share of them that the learner lost, with a draw as a half.
    pub shortfall: f64,
}

/// A Glicko-2 rating. A game is one group's last episodes, and a rating period is one update.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rating {
    /// 1,500 at the start.
    pub rating: f64,
    /// Its standard deviation.
    pub deviation: f64,
    /// How fast it is taken to change.
    pub volatility: f64,
}

impl Default for Rating {
    fn default() -> Self {
        Self::of(Glicko2Rating::new())
    }
}

impl Rating {
    fn of(Glicko2Rating { rating, deviation, volatility }: Glicko2Rating) -> Self {
        Self { rating, deviation, volatility }
    }

    fn glicko(self) -> Glicko2Rating {
        Glicko2Rating {
            rating: self.rating,
            deviation: self.deviation,
            volatility: self.volatility,
        }
    }

    /// After games against these, by these leads.
    fn after(self, games: impl Iterator<Item = (Self, f64)>) -> Self {
        let outcome = |lead: f64| match lead {
            lead if lead > 0.0 => Outcomes::WIN,
            lead if lead < 0.0 => Outcomes::LOSS,
            _ => Outcomes::DRAW,
        };
        let games: Vec<_> = games.map(|(other, lead)| (other.glicko(), outcome(lead))).collect();
        Self::of(glicko2_rating_period(&self.glicko(), &games, &Glicko2Config::new()))
    }
}

/// One group's result against a snapshot.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bout {
    snapshot: u32,
    /// The learner's reward in the last episodes, less the snapshot's.
    lead: f64,
}

impl Bout {
    /// One for each snapshot that `group` met.
    pub fn of(group: &Group, stop_on_win: bool) -> Vec<Self> {
        let lead = |member: &MetaEpisode| {
            // Where the learner's win ends play, only the first episode is fair to both.
            let judged = if stop_on_win { 0 } else { member.episodes.len().checked_sub(1)? };
            let [own, theirs] = [&member.episodes, &member.opponent_episodes];
            Some(own.get(judged)?.reward() - theirs.get(judged)?.reward())
        };
        let sets = group.members.chunk_by(|a, b| a.opponent == b.opponent);
        let bout = |set: &[MetaEpisode]| match Name::parse(set[0].opponent.as_deref()?)? {
            Name::Snapshot(snapshot) => {
                Some(Self { snapshot, lead: set.iter().filter_map(lead).sum() })
            }
            _ => None,
        };
        sets.filter_map(bout).collect()
    }
}

/// Where a league in `dir` keeps the snapshot of `update`.
pub(crate) fn snapshot_folder(dir: &Path, update: u32) -> PathBuf {
    dir.join(format!("update-{update:06}"))
}

impl Standings {
    /// The name of a snapshot to meet, unless there is none yet.
    pub(crate) fn draw(&self, sampling: LeagueSampling, rng: &mut impl Rng) -> Option<String> {
        let weight = |snapshot: &Snapshot| match sampling {
            LeagueSampling::Rating => {
                FLOOR + expected_score(&snapshot.rating.glicko(), &self.rating.glicko()).0.powi(2)
            }
            LeagueSampling::Shortfall => FLOOR + snapshot.shortfall.powi(2),
            LeagueSampling::Uniform => 1.0,
        };
        let drawn = self.snapshots.choose_weighted(rng, weight).ok()?;
        Some(format!("{LEAGUE}@{}", drawn.update))
    }

    /// Takes in one update's results.
    pub(crate) fn record(&mut self, bouts: &[Bout]) {
        let (before, mut games) = (self.rating, Vec::new());
        for snapshot in &mut self.snapshots {
            let own = bouts.iter().filter(|bout| bout.snapshot == snapshot.update);
            let leads: Vec<f64> = own.map(|bout| bout.lead).collect();
            games.extend(leads.iter().map(|&lead| (snapshot.rating, lead)));
            snapshot.rating = snapshot.rating.after(leads.iter().map(|lead| (before, -lead)));
            for lead in leads {
                snapshot.groups = snapshot.groups.saturating_add(1);
                let lost = if lead == 0.0 { 0.5 } else { f64::from(lead < 0.0) };
                snapshot.shortfall +=
                    (lost - snapshot.shortfall) / f64::from(snapshot.groups.min(SPAN) + 1);
            }
        }
        if !games.is_empty() {
            self.rating = before.after(games.into_iter());
        }
    }

    /// Adds the learner as it is after `update`. In a league of `size` the lowest rated makes way,
    /// and its update is returned.
    pub(crate) fn admit(&mut self, update: u32, size: usize) -> Option<u32> {
        let rating = |index: &usize| self.snapshots[*index].rating.rating;
        let weakest = (0..self.snapshots.len()).min_by(|a, b| rating(a).total_cmp(&rating(b)));
        let weakest = weakest.filter(|_| self.snapshots.len() >= size);
        let left = weakest.map(|index| self.snapshots.remove(index).update);
        self.snapshots.push(Snapshot { update, rating: self.rating, groups: 0, shortfall: 0.5 });
        left
    }
}

#[cfg(test)]
mod tests {
    use mage_env::seed;

    use super::*;

    /// The learner always beats snapshot 1, and always loses to 2.
    fn lopsided() -> Standings {
        let mut league = Standings::default();
        assert_eq!([league.admit(1, 2), league.admit(2, 2)], [None; 2]);
        for _ in 0..30 {
            league.record(&[Bout { snapshot: 1, lead: 2.0 }, Bout { snapshot: 2, lead: -0.5 }]);
        }
        league
    }

    #[test]
    fn ratings_follow_results_and_the_weakest_makes_way() {
        let mut league = lopsided();
        let [weak, strong] = [0, 1].map(|index| league.snapshots[index].rating.rating);
        assert!(weak + 300.0 < league.rating.rating && league.rating.rating + 300.0 < strong);
        assert_eq!(league.admit(3, 2), Some(1));
        assert_eq!(Vec::from_iter(league.snapshots.iter().map(|kept| kept.update)), [2, 3]);
    }

    #[test]
    fn the_hard_are_met_most_and_the_easy_are_not_forgotten() {
        let (league, mut rng) = (lopsided(), seed::rng("test", &[]));
        let mut easy = |sampling| {
            (0..2000).filter(|_| league.draw(sampling, &mut rng).unwrap() == "league@1").count()
        };
        assert!((50..200).contains(&easy(LeagueSampling::Rating)));
        assert!((50..200).contains(&easy(LeagueSampling::Shortfall)));
        assert!((900..1100).contains(&easy(LeagueSampling::Uniform)));
        assert_eq!(Standings::default().draw(LeagueSampling::Rating, &mut rng), None);
    }
}
