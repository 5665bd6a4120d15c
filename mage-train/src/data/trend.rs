//! How large an environment's rewards are in training, and whether they are changing.

use mage_population::statistics::Spread;
use serde::{Deserialize, Serialize};

/// What an update leaves of the weight of all before it, in the spread of rewards.
const MEMORY: f64 = 0.9;
/// The decay of a quick and of a slow mean of the last episode's reward.
const MEMORIES: [f64; 2] = [0.9, 0.97];

/// Running figures of the rewards in one environment of a mix.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RewardTrend {
    episodes: f64,
    mean: f64,
    variance: f64,
    last: Option<[f64; 2]>,
}

impl RewardTrend {
    /// Takes in an update's meta-episodes, each as its episodes' rewards.
    pub fn add(&mut self, played: &[&Vec<f64>]) {
        let [mut all, mut last] = [Spread::default(); 2];
        for rewards in played {
            rewards.iter().for_each(|&reward| all.add(reward));
            rewards.last().into_iter().for_each(|&reward| last.add(reward));
        }
        let episodes = MEMORY * self.episodes + f64::from(all.count);
        let share = f64::from(all.count) / episodes;
        let shift = all.mean - self.mean;
        let variance = (1.0 - share) * (self.variance + share * shift * shift)
            + share * all.deviation().powi(2);
        // No reward at all, or one that overflows, tells nothing.
        if all.count > 0 && variance.is_finite() {
            let before = self.last.unwrap_or([last.mean; 2]);
            let means = [0, 1].map(|at| last.mean + MEMORIES[at] * (before[at] - last.mean));
            *self = Self { episodes, mean: self.mean + share * shift, variance, last: Some(means) };
        }
    }

    pub fn deviation(&self) -> f64 {
        self.variance.sqrt()
    }

    /// How far the last episode's reward has lately moved, up or down, in deviations.
    pub fn progress(&self) -> f64 {
        let moved = self.last.map_or(0.0, |[quick, slow]| (quick - slow).abs());
        if self.variance > 0.0 { moved / self.deviation() } else { 0.0 }
    }
}
