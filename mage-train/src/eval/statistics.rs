//! 95% intervals.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Standard errors in half of a 95% interval, for a large sample.
pub(super) const Z: f64 = 1.96;
/// From this many tasks on, Student's t is within 2% of [`Z`].
const LARGE: u32 = 60;

fn student(count: f64) -> Option<f64> {
    StudentsT::new(0.0, 1.0, count - 1.0).ok().map(|t| t.inverse_cdf(0.975))
}

/// Half the interval of a mean of `count` values, whose squared deviations sum to `spread`.
///
/// Equal values leave room for others that were not drawn: as large a share as would be missed one
/// time in twenty, at a distance of `span`.
fn mean_margin(count: u32, spread: f64, span: f64) -> f64 {
    let n = f64::from(count);
    match count {
        0 => 0.0,
        _ if spread == 0.0 => span * (1.0 - 0.05_f64.powf(1.0 / n)),
        _ => student(n).filter(|_| count < LARGE).unwrap_or(Z) * (spread / (n - 1.0) / n).sqrt(),
    }
}

/// The distance from a `share` of `count` to the farther end of its Wilson interval.
pub(super) fn share_margin(count: u32, share: f64) -> f64 {
    let pull = Z * Z / f64::from(count);
    let radius = (pull * share * (1.0 - share) + pull * pull / 4.0).sqrt();
    (radius + pull * (0.5 - share).abs()) / (1.0 + pull)
}

/// A running mean and spread, by Welford's method.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moments {
    pub count: u32,
    pub mean: f64,
    /// The sum of squared deviations.
    spread: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        let before = self.mean;
        self.count += 1;
        self.mean += (value - before) / f64::from(self.count);
        self.spread += (value - before) * (value - self.mean);
    }

    pub fn deviation(self) -> f64 {
        (self.spread / f64::from(self.count.max(1))).sqrt()
    }

    /// `span` is as in [`mean_margin`].
    pub fn interval(self, span: f64) -> Interval {
        Interval { mean: self.mean, ci95: mean_margin(self.count, self.spread, span) }
    }
}

/// A mean over tasks, with its interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interval {
    /// The mean.
    pub mean: f64,
    /// Half the width of its 95% interval.
    pub ci95: f64,
}

impl Interval {
    /// Of `values`, unless there are none.
    pub(super) fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let (mut moments, mut span) = (Moments::default(), 1.0_f64);
        for value in values {
            moments.add(value);
            span = span.max(value.abs());
        }
        (moments.count > 0).then(|| moments.interval(span))
    }

    /// Of `ours` less `theirs`, over the tasks that both have. What is luck of the task cancels.
    pub(super) fn paired(ours: &[Option<f64>], theirs: &[Option<f64>]) -> Option<Self> {
        Self::of(ours.iter().zip(theirs).filter_map(|(&ours, &theirs)| Some(ours? - theirs?)))
    }

    pub(super) fn is_gain(self) -> bool {
        self.mean > self.ci95
    }
}

impl std::fmt::Display for Interval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:+.3} ± {:.3}", self.mean, self.ci95)
    }
}

/// A mean over seeds, with Student's interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The mean.
    pub mean: f64,
    /// Half the width of its 95% interval. One seed gives none.
    pub ci95: Option<f64>,
}

impl Estimate {
    /// `None` of no values.
    pub fn of(values: &[f64]) -> Option<Self> {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance =
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        (count > 0.0)
            .then(|| Self { mean, ci95: student(count).map(|t| t * (variance / count).sqrt()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_samples_get_students_intervals() {
        // t is 4.303 with two degrees of freedom, and the standard error here is 1 / √3.
        let over_seeds = Estimate::of(&[1.0, 2.0, 3.0]).and_then(|estimate| estimate.ci95);
        for margin in [over_seeds.unwrap(), mean_margin(3, 2.0, 2.0)] {
            assert!((margin - 2.484).abs() < 1e-3);
        }
        assert_eq!(Estimate::of(&[1.0]), Some(Estimate { mean: 1.0, ci95: None }));
        assert_eq!(Estimate::of(&[]), None);
    }

    #[test]
    fn equal_rewards_are_not_taken_for_certainty() {
        // Three wins in three leave a true rate as low as 0.368.
        assert!((mean_margin(3, 0.0, 1.0) - 0.632).abs() < 1e-3);
        assert!(mean_margin(100_000, 0.0, 1.0) < 1e-4);
    }
}
