//! Ratings from a whole cross-table at once, by the Bradley–Terry model.

use mage_env::seed;
use rand::RngExt;

use crate::statistics::{Interval, Z};

/// Resamplings of the tasks behind an interval.
const RESAMPLES: usize = 200;
/// Tasks of unknown result among those that are resampled, so that equal results are not taken for
/// certainty.
const UNKNOWN: usize = 2;
const ITERATIONS: usize = 500;

/// Two entrants, and the first's share of each task: 1 for a win, and 0 for a loss.
pub(crate) type Pairing = (usize, usize, Vec<f64>);

/// On Elo's scale, where a lead of 400 is odds of ten to one, and with a mean of 0.
pub(crate) fn ratings(entrants: usize, pairings: &[Pairing], seed: u64) -> Vec<Interval> {
    let tasks = pairings.iter().map(|(.., shares)| shares.len()).min().unwrap_or(0);
    let mut rng = seed::rng("ratings", &[seed]);
    // Every pairing played the same tasks, so they are resampled together.
    let resample = |_| {
        let drawn: Vec<usize> = (0..tasks).map(|_| rng.random_range(0..tasks + UNKNOWN)).collect();
        let of_pairing = |(first, second, shares): &Pairing| {
            let share = |&task: &usize| {
                if task < tasks { shares[task] } else { rng.random::<bool>().into() }
            };
            (*first, *second, drawn.iter().map(share).collect())
        };
        fit(entrants, &Vec::from_iter(pairings.iter().map(of_pairing)))
    };
    let fits: Vec<Vec<f64>> = (0..RESAMPLES).map(resample).collect();
    let interval = |(entrant, mean): (usize, f64)| {
        let squares: f64 = fits.iter().map(|fit| (fit[entrant] - mean).powi(2)).sum();
        Interval { mean, ci95: Z * (squares / RESAMPLES as f64).sqrt() }
    };
    fit(entrants, pairings).into_iter().enumerate().map(interval).collect()
}

/// Each pairing gains one drawn game, so that an entrant who never loses has a finite rating.
fn fit(entrants: usize, pairings: &[Pairing]) -> Vec<f64> {
    let mut results = vec![Vec::new(); entrants];
    for (first, second, shares) in pairings {
        let (won, games) =
            shares.iter().fold((0.5, 1.0), |(won, games), share| (won + share, games + 1.0));
        results[*first].push((*second, won, games - won));
        results[*second].push((*first, games - won, won));
    }
    // Newman's iteration, which stays fast where the strengths are far apart.
    let mut strengths = vec![1.0_f64; entrants];
    for own in (0..entrants).cycle().take(entrants * ITERATIONS) {
        let mut up = 0.0;
        let mut down = 0.0;
        for &(other, won, lost) in &results[own] {
            let both = strengths[own] + strengths[other];
            up += won * strengths[other] / both;
            down += lost / both;
        }
        strengths[own] = up / down;
    }
    let mean = strengths.iter().map(|strength| strength.log10()).sum::<f64>() / entrants as f64;
    strengths.iter().map(|strength| 400.0 * (strength.log10() - mean)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_that_follow_the_model_give_its_ratings_back() {
        // Odds of 3, 3 and 9, over 10,000 tasks.
        let shares = |odds: usize| (0..10_000).map(|n| f64::from(n % (odds + 1) > 0)).collect();
        let found = ratings(3, &[(0, 1, shares(3)), (1, 2, shares(3)), (0, 2, shares(9))], 0);
        let step = 400.0 * 3_f64.log10();
        for (found, expected) in found.iter().zip([step, 0.0, -step]) {
            assert!((found.mean - expected).abs() < 0.2, "{found}, not {expected}");
            assert!(found.ci95 < 10.0, "{found}");
        }
    }

    #[test]
    fn the_interval_of_two_is_that_of_their_share() {
        // A share of 0.5 ± 0.031 is a lead of 0 ± 21.5, and each has half of it.
        let even = (0..1000).map(|n| f64::from(n % 2)).collect();
        let found = ratings(2, &[(0, 1, even)], 0)[0];
        assert!(found.mean.abs() < 1e-6 && (found.ci95 - 10.8).abs() < 1.5, "{found}");
        for tasks in [1, 2, 50] {
            let unbeaten = ratings(2, &[(0, 1, vec![1.0; tasks])], 0)[0];
            assert!(unbeaten.mean.is_finite() && unbeaten.ci95 > 50.0, "{unbeaten}");
        }
    }
}
