//! The opponents at Kuhn poker that are generated anew for each task.

use std::ops::RangeInclusive;

use mage_env::{Split, seed};
use rand::RngExt;
use rand_distr::Beta;

use super::strategy::Strategy;
use crate::switch;

pub(super) const TRAITS: RangeInclusive<f64> = -0.5..=1.5;
/// `family` stands in as the midpoints of this many cells of each trait.
const CELLS: u32 = 16;
/// Both parameters of the Beta distribution that `wide` samples from.
const SHAPE: f64 = 0.3;
/// For each card, the mean of the Beta distribution that `habits` samples from. Its parameters add up to [`SHAPE`].
const HABITS: [f64; 3] = [0.3, 0.4, 0.75];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OpponentFamily {
    /// Two traits, and bolder with a higher card.
    Traits,
    /// Six independent chances, mostly near 0 or 1.
    Wide,
    /// Six independent chances, nearly all close to 0 or 1, and more often 1 with a higher card.
    Habits,
}

impl OpponentFamily {
    /// The family called `name`, however often its member is drawn again.
    pub fn named(name: &str) -> Option<Self> {
        match switch::redrawn(name).ok()?.0 {
            "family" => Some(Self::Traits),
            "wide" => Some(Self::Wide),
            "habits" => Some(Self::Habits),
            _ => None,
        }
    }

    /// The member that a task meets.
    pub fn member(self, split: Split, task: u32) -> Strategy {
        let path = [split as u64, task.into()];
        match self {
            // Each split owns every third point of a fine grid, so no two splits share an opponent.
            Self::Traits => {
                const POINTS: u32 = 1 << 24;
                let mut rng = seed::rng("kuhn family", &path);
                let mut level =
                    || level(3 * rng.random_range(0..POINTS) + split as u32, 3 * POINTS);
                Strategy::from_traits(level(), level())
            }
            Self::Wide => {
                let mut rng = seed::rng("kuhn wide", &path);
                let beta = Beta::new(SHAPE, SHAPE).expect("the shape is positive");
                let [bet, call] = [(); 2].map(|()| [(); 3].map(|()| rng.sample(beta)));
                Strategy { bet, call }
            }
            Self::Habits => {
                let mut rng = seed::rng("kuhn habits", &path);
                let beta = |mean: f64| Beta::new(SHAPE * mean, SHAPE * (1.0 - mean));
                let betas = HABITS.map(|mean| beta(mean).expect("the shapes are positive"));
                let [bet, call] = [(); 2].map(|()| betas.map(|beta| rng.sample(beta)));
                Strategy { bet, call }
            }
        }
    }

    /// A few members that stand for all, each with its probability.
    ///
    /// For `wide` they are Gauss's three points for each chance. The probability of what `n` hands
    /// show is a polynomial of degree `n` in each, so up to five hands they are exact. `habits` has
    /// only its mean, which is exact for one hand.
    pub fn cases(self) -> Vec<(Strategy, f64)> {
        match self {
            Self::Habits => vec![(Strategy { bet: HABITS, call: HABITS }, 1.0)],
            Self::Traits => {
                let at = |cell| {
                    Strategy::from_traits(level(cell / CELLS, CELLS), level(cell % CELLS, CELLS))
                };
                (0..CELLS.pow(2)).map(|cell| (at(cell), 1.0 / f64::from(CELLS.pow(2)))).collect()
            }
            Self::Wide => {
                let variance = 0.25 / (2.0 * SHAPE + 1.0);
                let square = 0.75 / (2.0 * SHAPE + 3.0);
                let reach = square.sqrt();
                let outer = variance / square / 2.0;
                let points = [(0.5 - reach, outer), (0.5, 1.0 - 2.0 * outer), (0.5 + reach, outer)];
                let case = |number: usize| {
                    let chosen =
                        [0, 1, 2, 3, 4, 5].map(|place| points[number / 3_usize.pow(place) % 3]);
                    let [a, b, c, d, e, f] = chosen.map(|(chance, _)| chance);
                    let weight = chosen.iter().map(|(_, weight)| weight).product();
                    (Strategy { bet: [a, b, c], call: [d, e, f] }, weight)
                };
                (0..3_usize.pow(6)).map(case).collect()
            }
        }
    }
}

/// The midpoint of one of `cells` equal parts of the range of a trait.
fn level(cell: u32, cells: u32) -> f64 {
    TRAITS.start() + (TRAITS.end() - TRAITS.start()) * (f64::from(cell) + 0.5) / f64::from(cells)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn splits_draw_other_members_of_the_same_family() {
        for (family, usual, margin) in
            [(OpponentFamily::Traits, 0.25, 0.01), (OpponentFamily::Wide, 0.5, 0.012)]
        {
            let mut owners = HashSet::new();
            for split in [Split::Train, Split::Validation, Split::Test] {
                let members: Vec<_> = (0..10_000).map(|task| family.member(split, task)).collect();
                let bluffs = members.iter().map(|member| member.bet[0]).sum::<f64>() / 10_000.0;
                assert!(
                    (bluffs - usual).abs() < margin,
                    "{split:?} bets a jack {bluffs} of the time"
                );
                let own: HashSet<_> = members.iter().map(|m| m.bet.map(f64::to_bits)).collect();
                assert!(own.is_disjoint(&owners));
                owners.extend(own);
            }
        }
    }

    #[test]
    fn the_wide_cases_have_the_betas_moments() {
        let cases = OpponentFamily::Wide.cases();
        let mut expected = 1.0;
        for power in 0..=5 {
            let found: f64 =
                cases.iter().map(|(case, weight)| weight * case.call[1].powi(power)).sum();
            assert!((found - expected).abs() < 1e-12, "{power}: {found}, not {expected}");
            expected *= (SHAPE + f64::from(power)) / (2.0 * SHAPE + f64::from(power));
        }
    }
}
