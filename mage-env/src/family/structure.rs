//! The kinds of hidden structure, and the most that can be won in each.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// In [`Structure::Noisy`], how often the good option pays. Any other pays in the remaining share.
pub(super) const RELIABILITY: f64 = 0.85;
/// In [`Structure::Drift`], how often the right option is still right in the next episode.
pub(super) const STEADINESS: f64 = 0.75;
/// The most episodes of [`Structure::Noisy`] whose best value is worked out.
const MOST_NOISY: u32 = 16;

/// What stays hidden through a task of the [`Family`](crate::Family), and how it can be found out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Structure {
    /// One option is right, and a miss says nothing more.
    Elimination,
    /// A miss names the right option.
    Told,
    /// A miss names the other wrong options.
    Excluded,
    /// Each of several people has an option. All are told, and the next question picks one.
    Lookup,
    /// One option wins 85% of the time, and the others 15%.
    Noisy,
    /// The right option is told after each episode, and then changes one time in four.
    Drift,
    /// An episode can be spent on buying the answer.
    Advice,
    /// The answer is new in each episode. Someone names it, who either always lies or never does.
    Liar,
    /// A miss says whether the right option comes earlier or later in the list.
    Order,
    /// Two choices must be right in turn, and a wrong one ends the episode.
    Combination,
}

impl Structure {
    /// Every structure.
    pub const ALL: [Self; 10] = [
        Self::Elimination,
        Self::Told,
        Self::Excluded,
        Self::Lookup,
        Self::Noisy,
        Self::Drift,
        Self::Advice,
        Self::Liar,
        Self::Order,
        Self::Combination,
    ];

    /// How many options a task may have, with no more than `most` if that is possible.
    pub(super) fn sizes(self, most: usize) -> RangeInclusive<usize> {
        let (least, own) = match self {
            Self::Elimination => (3, 8),
            Self::Told => (2, 8),
            Self::Excluded | Self::Noisy => (3, 4),
            Self::Lookup | Self::Drift => (3, 5),
            Self::Advice => (4, 6),
            Self::Order => (4, 7),
            Self::Liar | Self::Combination => (2, 3),
        };
        least..=most.clamp(least, own)
    }

    /// The best chance of winning the last of `episodes`, among `options`. With one episode it is
    /// the best without memory.
    pub(super) fn best_chance(self, options: usize, episodes: u32) -> Option<f64> {
        let share = |found: f64| (found / options as f64).min(1.0);
        Some(match self {
            Self::Elimination => share(episodes.into()),
            // Each miss halves what is left.
            Self::Order => share(f64::from(episodes).exp2() - 1.0),
            Self::Combination => {
                // Each episode but the winning one tries a wrong option in one of the two places.
                let misses = (0..options).flat_map(|a| (0..options).map(move |b| a + b));
                let won = misses.filter(|&misses| misses < episodes as usize).count();
                won as f64 / options.pow(2) as f64
            }
            Self::Noisy if episodes > MOST_NOISY => return None,
            Self::Noisy => noisy_chance(vec![0; options], episodes, &mut HashMap::new()),
            Self::Liar if episodes == 1 => 0.5,
            // A liar rules out only one option.
            Self::Liar => 0.5 + 0.5 / (options - 1) as f64,
            _ if episodes == 1 => share(1.0),
            Self::Drift => STEADINESS,
            Self::Told | Self::Excluded | Self::Lookup | Self::Advice => 1.0,
        })
    }
}

/// The best chance in the last of the episodes `left`. Each option's wins less its losses, its
/// `lead`, are all that the evidence comes to.
fn noisy_chance(mut leads: Vec<i32>, left: u32, known: &mut HashMap<(Vec<i32>, u32), f64>) -> f64 {
    leads.sort_unstable();
    if let Some(&chance) = known.get(&(leads.clone(), left)) {
        return chance;
    }
    let odds = |lead: i32| (RELIABILITY / (1.0 - RELIABILITY)).powi(lead);
    let total: f64 = leads.iter().map(|&lead| odds(lead)).sum();
    let mut best = 0.0_f64;
    for (option, &lead) in leads.iter().enumerate() {
        let is_good = odds(lead) / total;
        let wins = is_good * RELIABILITY + (1.0 - is_good) * (1.0 - RELIABILITY);
        let mut after = |change: i32| {
            let mut later = leads.clone();
            later[option] += change;
            noisy_chance(later, left - 1, known)
        };
        best = best.max(if left > 1 { wins * after(1) + (1.0 - wins) * after(-1) } else { wins });
    }
    known.insert((leads, left), best);
    best
}
