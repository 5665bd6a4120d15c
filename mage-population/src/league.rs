//! The learner's past selves: which are kept, how they are rated, and whom a group meets.

use rand::Rng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use skillratings::Outcomes;
use skillratings::glicko2::{Glicko2Config, Glicko2Rating, expected_score, glicko2_rating_period};

/// Added to every weight, so that no snapshot is forgotten.
const FLOOR: f64 = 0.05;
/// A running shortfall spans about this many groups.
const SPAN: u32 = 200;

/// Rated snapshots of a learner, each known by an `N`. It holds no weights: those are the caller's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct League<N> {
    /// The learner's current rating.
    pub rating: Rating,
    /// The learner's past snapshots, the oldest first.
    pub snapshots: Vec<Snapshot<N>>,
}

impl<N> Default for League<N> {
    fn default() -> Self {
        Self { rating: Rating::default(), snapshots: Vec::new() }
    }
}

/// A past version of the learner, which it can meet as an opponent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot<N> {
    /// What the snapshot is known by. In a run's files that is its `update`.
    #[serde(rename = "update")]
    pub name: N,
    /// The snapshot's rating, which starts as the learner's was when it was taken.
    pub rating: Rating,
    /// How many groups of rollouts have played against it.
    pub groups: u32,
    /// The recent share of those groups that the learner lost, with a draw as a half.
    pub shortfall: f64,
}

/// How a [`League`] weights its snapshots when it samples an opponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LeagueSampling {
    /// Favours the snapshots that the ratings expect to beat the learner.
    Rating,
    /// Favours the snapshots that the learner has lately lost to.
    Shortfall,
    /// Gives every snapshot the same probability.
    Uniform,
}

/// A Glicko-2 rating. A game is one result, and a rating period is one [`League::record`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rating {
    /// The rating itself, which starts at 1,500.
    pub rating: f64,
    /// The rating's standard deviation.
    pub deviation: f64,
    /// How fast the rating is expected to change.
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

impl<N: PartialEq> League<N> {
    /// Samples a snapshot to play against, and returns its name. `None` while the league is empty.
    pub fn draw(&self, sampling: LeagueSampling, rng: &mut impl Rng) -> Option<&N> {
        let weight = |snapshot: &Snapshot<N>| match sampling {
            LeagueSampling::Rating => {
                FLOOR + expected_score(&snapshot.rating.glicko(), &self.rating.glicko()).0.powi(2)
            }
            LeagueSampling::Shortfall => FLOOR + snapshot.shortfall.powi(2),
            LeagueSampling::Uniform => 1.0,
        };
        self.snapshots.choose_weighted(rng, weight).ok().map(|drawn| &drawn.name)
    }

    /// Updates the ratings with one period's `results`. Each is a snapshot's name, and the
    /// learner's reward minus that snapshot's.
    pub fn record(&mut self, results: &[(N, f64)]) {
        let before = self.rating;
        let mut games = Vec::new();
        for snapshot in &mut self.snapshots {
            let own = results.iter().filter(|(name, _)| *name == snapshot.name);
            let leads: Vec<f64> = own.map(|(_, lead)| *lead).collect();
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

    /// Adds a snapshot of the learner as it is now. If the league already has `size`, the lowest
    /// rated is removed, and its name is returned.
    pub fn admit(&mut self, name: N, size: usize) -> Option<N> {
        let rating = |index: &usize| self.snapshots[*index].rating.rating;
        let weakest = (0..self.snapshots.len()).min_by(|a, b| rating(a).total_cmp(&rating(b)));
        let weakest = weakest.filter(|_| self.snapshots.len() >= size);
        let left = weakest.map(|index| self.snapshots.remove(index).name);
        self.snapshots.push(Snapshot { name, rating: self.rating, groups: 0, shortfall: 0.5 });
        left
    }
}

#[cfg(test)]
mod tests {
    use mage_env::seed;

    use super::*;

    /// The learner always beats snapshot 1, and always loses to 2.
    fn lopsided() -> League<u32> {
        let mut league = League::default();
        assert_eq!([league.admit(1, 2), league.admit(2, 2)], [None; 2]);
        for _ in 0..30 {
            league.record(&[(1, 2.0), (2, -0.5)]);
        }
        league
    }

    #[test]
    fn ratings_follow_results_and_the_weakest_makes_way() {
        let mut league = lopsided();
        let [weak, strong] = [0, 1].map(|index| league.snapshots[index].rating.rating);
        assert!(weak + 300.0 < league.rating.rating && league.rating.rating + 300.0 < strong);
        assert_eq!(league.admit(3, 2), Some(1));
        assert_eq!(Vec::from_iter(league.snapshots.iter().map(|kept| kept.name)), [2, 3]);
    }

    #[test]
    fn the_hard_are_met_most_and_the_easy_are_not_forgotten() {
        let league = lopsided();
        let mut rng = seed::rng("test", &[]);
        let mut easy =
            |sampling| (0..2000).filter(|_| league.draw(sampling, &mut rng) == Some(&1)).count();
        assert!((50..200).contains(&easy(LeagueSampling::Rating)));
        assert!((50..200).contains(&easy(LeagueSampling::Shortfall)));
        assert!((900..1100).contains(&easy(LeagueSampling::Uniform)));
        assert_eq!(League::<u32>::default().draw(LeagueSampling::Rating, &mut rng), None);
    }
}
