//! The 95% intervals that tournaments and evaluations give.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Standard errors in half of a 95% interval, for a large sample.
pub(crate) const Z: f64 = 1.96;
/// From this many tasks on, Student's t is within 2% of [`Z`].
const LARGE: u32 = 60;

/// Values that differ by no more than this share are equal, but for the rounding of their sums.
const ROUNDING: f64 = 1e-9;

fn student(count: f64) -> Option<f64> {
    StudentsT::new(0.0, 1.0, count - 1.0).ok().map(|t| t.inverse_cdf(0.975))
}

/// The distance from a `share` of `count` to the farther end of its Wilson interval.
pub fn share_margin(count: u32, share: f64) -> f64 {
    let pull = Z * Z / f64::from(count);
    let radius = (pull * share * (1.0 - share) + pull * pull / 4.0).sqrt();
    (radius + pull * (0.5 - share).abs()) / (1.0 + pull)
}

/// A running mean and variance, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    /// How many values there have been.
    pub count: u32,
    /// The mean of the values so far.
    pub mean: f64,
    /// The sum of squared deviations.
    squares: f64,
    /// The lowest value and the highest.
    extremes: Option<[f64; 2]>,
}

impl Spread {
    /// Adds one more value.
    pub fn add(&mut self, value: f64) {
        let before = self.mean;
        self.count += 1;
        self.mean += (value - before) / f64::from(self.count);
        self.squares += (value - before) * (value - self.mean);
        let [lowest, highest] = self.extremes.unwrap_or([value; 2]);
        self.extremes = Some([lowest.min(value), highest.max(value)]);
    }

    /// The population standard deviation of the values so far.
    pub fn deviation(self) -> f64 {
        (self.squares / f64::from(self.count.max(1))).sqrt()
    }

    /// The mean with its 95% confidence interval. If all values are equal, the interval allows for
    /// unseen ones at a distance of `span`: as large a share as a sample would miss one time in
    /// forty.
    pub fn interval(self, span: f64) -> Interval {
        let count = f64::from(self.count);
        let ci95 = match self.extremes {
            None => 0.0,
            Some([lowest, highest]) if highest - lowest <= ROUNDING * span => {
                span * (1.0 - 0.025_f64.powf(1.0 / count))
            }
            Some(extremes) => {
                let factor = student(count).filter(|_| self.count < LARGE).unwrap_or(Z);
                let plain = factor * (self.squares / (count - 1.0) / count).sqrt();
                plain.max(self.padded_margin(extremes))
            }
        };
        Interval { mean: self.mean, ci95 }
    }

    /// The distance to the farther end of Agresti and Coull's interval, which adds about two values
    /// at each extreme. Student's alone is too short where one of those is rare.
    fn padded_margin(self, extremes: [f64; 2]) -> f64 {
        let added = Z * Z / 2.0;
        let count = f64::from(self.count) + Z * Z;
        let offsets = extremes.map(|extreme| extreme - self.mean);
        let shift = added * offsets.iter().sum::<f64>() / count;
        let squares =
            self.squares + added * offsets.iter().map(|offset| offset * offset).sum::<f64>();
        shift.abs() + Z * ((squares / count - shift * shift) / count).sqrt()
    }
}

/// A mean over tasks, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// The mean.
    pub mean: f64,
    /// Half the width of its 95% interval.
    pub ci95: f64,
}

impl Interval {
    /// The mean of `values` with its interval, or `None` if there are no values.
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut spread = Spread::default();
        let mut span = 1.0_f64;
        for value in values {
            spread.add(value);
            span = span.max(value.abs());
        }
        (spread.count > 0).then(|| spread.interval(span))
    }

    /// The interval of the paired differences `ours - theirs`, task by task, in which the tasks'
    /// own difficulty cancels.
    pub fn paired(ours: &[f64], theirs: &[f64]) -> Option<Self> {
        Self::of(ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs))
    }

    /// Clips the interval to `bounds`.
    pub fn within(self, bounds: Bounds) -> Bounded {
        Bounded(self, bounds)
    }

    /// Whether the whole interval is above 0.
    pub fn is_gain(self) -> bool {
        self.mean > self.ci95
    }
}

impl std::fmt::Display for Interval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.within(Bounds::NONE).fmt(f)
    }
}

/// The lowest and the highest value that a statistic can take.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds(pub f64, pub f64);

impl Bounds {
    /// The bounds of a statistic that may have any value.
    pub const NONE: Self = Self(f64::MIN, f64::MAX);
    /// The bounds of a proportion: 0 and 1.
    pub const SHARE: Self = Self(0.0, 1.0);

    /// The bounds of a reward, from the `lowest` and the `highest` that were paid. A small sample
    /// may have missed a plain loss or a plain win, so they always take in 0 and 1.
    pub fn of_rewards(lowest: f64, highest: f64) -> Self {
        Self(lowest.min(0.0), highest.max(1.0))
    }

    /// The narrowest bounds that hold both these and `other`.
    pub fn or(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    /// The bounds of the difference between two statistics that have these bounds.
    pub fn of_lead(self) -> Self {
        let span = (self.1 - self.0).min(f64::MAX);
        Self(-span, span)
    }

    /// The bounds of the sum of `count` statistics that have these bounds.
    pub fn of_sum(self, count: usize) -> Self {
        Self((self.0 * count as f64).max(f64::MIN), (self.1 * count as f64).min(f64::MAX))
    }
}

impl Default for Bounds {
    fn default() -> Self {
        Self::NONE
    }
}

/// A confidence interval, clipped to its [`Bounds`]. It displays as `+0.500 ± 0.031` or, if
/// clipped, as `+1.000 (0.982 to 1.000)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounded(Interval, Bounds);

impl Bounded {
    /// The interval's lower and upper end, after clipping.
    pub fn ends(self) -> [f64; 2] {
        let Self(Interval { mean, ci95 }, Bounds(least, most)) = self;
        // Three places would show a narrower one as no interval at all.
        let ci95 = ci95.max(0.001);
        [(mean - ci95).max(least), (mean + ci95).min(most)]
    }

    /// The interval as it displays, but with no plus sign.
    pub fn unsigned(self) -> String {
        self.to_string().trim_start_matches('+').into()
    }
}

impl std::fmt::Display for Bounded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (mean, [low, high]) = (self.0.mean, self.ends());
        match self.ends() == self.0.within(Bounds::NONE).ends() {
            true => write!(f, "{mean:+.3} ± {:.3}", self.0.ci95.max(0.001)),
            false => write!(f, "{mean:+.3} ({low:.3} to {high:.3})"),
        }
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
    /// The estimate from one value for each seed, or `None` if there are no values.
    pub fn of(values: &[f64]) -> Option<Self> {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance =
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        (count > 0.0)
            .then(|| Self { mean, ci95: student(count).map(|t| t * (variance / count).sqrt()) })
    }

    /// Widens the interval by the sampling error of the test's tasks, which all seeds share and so
    /// cannot show. `margin` is the half-width of the interval from that error alone.
    pub fn with_tasks(self, margin: f64) -> Self {
        Self { ci95: self.ci95.map(|over_seeds| over_seeds.hypot(margin)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    fn margin(values: &[f64]) -> f64 {
        Interval::of(values.iter().copied()).unwrap().ci95
    }

    #[test]
    fn small_samples_get_students_intervals() {
        // t is 4.303 with two degrees of freedom, and the standard error here is 1 / √3.
        let over_seeds = Estimate::of(&[1.0, 2.0, 3.0]).and_then(|estimate| estimate.ci95);
        for found in [over_seeds.unwrap(), margin(&[1.0, 2.0, 3.0])] {
            assert!((found - 2.484).abs() < 1e-3);
        }
        assert_eq!(Estimate::of(&[1.0]), Some(Estimate { mean: 1.0, ci95: None }));
        assert_eq!(Estimate::of(&[]), None);
    }

    #[test]
    fn equal_rewards_are_not_taken_for_certainty() {
        // Three wins in three leave a true rate as low as 0.292.
        assert!((margin(&[1.0; 3]) - 0.708).abs() < 1e-3);
        assert!(margin(&vec![1.0; 100_000]) < 1e-4);
        assert!(margin(&[0.1 + 0.2, 0.3, 0.3]) > 0.7);
    }

    #[test]
    fn an_interval_is_shown_with_some_width_and_within_its_bounds() {
        let shown = |mean, ci95| Interval { mean, ci95 }.within(Bounds::SHARE).to_string();
        assert_eq!(shown(0.5, 0.031), "+0.500 ± 0.031");
        assert_eq!(shown(0.5, 1e-5), "+0.500 ± 0.001");
        assert_eq!(shown(1.0, 0.018), "+1.000 (0.982 to 1.000)");
        assert_eq!(shown(0.5, 6.0), "+0.500 (0.000 to 1.000)");
    }

    #[test]
    fn intervals_cover_the_truth_for_rare_rewards_and_tiny_samples() {
        let mut rng = mage_env::seed::rng("coverage", &[]);
        // The chances of a reward of 1, and of one of −1.
        for (gain, loss) in
            [(0.5, 0.0), (0.1, 0.0), (0.02, 0.0), (0.9, 0.0), (0.05, 0.01), (0.3, 0.3)]
        {
            for count in [2, 3, 5, 10, 30, 100, 300] {
                let mut draw = || {
                    let luck: f64 = rng.random();
                    f64::from(luck < gain) - f64::from(luck > 1.0 - loss)
                };
                let covered = (0..2000).filter(|_| {
                    let found = Interval::of((0..count).map(|_| draw())).unwrap();
                    (found.mean - (gain - loss)).abs() <= found.ci95
                });
                // Two equal values of three kinds cannot show how far apart those are.
                let least = if count < 5 && loss > 0.1 { 1600 } else { 1870 };
                let covered = covered.count();
                assert!(covered >= least, "{covered} of 2000 at {gain}, {loss} and {count}");
            }
        }
    }
}
