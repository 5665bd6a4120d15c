//! Every entrant against every other, and ratings from the whole table.

use std::fmt::Display;

use mage_env::Error;
use serde::{Deserialize, Serialize};

use crate::ratings::{Pairing, ratings};
use crate::statistics::{Bounds, Interval};

/// How two players fared against each other.
#[derive(Clone, Debug, Default)]
pub struct MatchResult {
    /// Each player's reward in each task. Every match of a tournament plays the same tasks.
    pub rewards: [Vec<f64>; 2],
    /// For each player, the share of episodes that it ended with an invalid action.
    pub forfeits: [f64; 2],
}

impl MatchResult {
    fn leads(&self) -> impl Iterator<Item = f64> {
        self.rewards[0].iter().zip(&self.rewards[1]).map(|(own, other)| own - other)
    }
}

/// One row of a tournament's table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entrant<N> {
    /// The entrant's name, as it was given to [`round_robin`].
    pub name: N,
    /// The entrant's rating on Elo's scale, with a mean of 0 over the entrants. It is fitted to how
    /// far each outscores the others.
    pub rating: Interval,
    /// Its reward against each entrant, and `None` against itself.
    pub against: Vec<Option<Interval>>,
    /// The bounds of a reward, to which those intervals are clipped.
    #[serde(default)]
    pub bounds: Bounds,
    /// The share of its episodes that it ended with an invalid action.
    #[serde(default)]
    pub forfeits: f64,
}

/// Has `play` play each pair once, and gives a row for each of `names`, in their order. Pairs meet
/// in sorted order, so the order given changes no figure. `seed` seeds the resampling behind the
/// ratings' intervals.
pub fn round_robin<N: Clone + Display + Ord, E: From<Error>>(
    names: &[N],
    seed: u64,
    mut play: impl FnMut([&N; 2]) -> Result<MatchResult, E>,
) -> Result<Vec<Entrant<N>>, E> {
    let refuse = |cause: String| Err(Error::Input(cause).into());
    let mut sorted: Vec<&N> = names.iter().collect();
    sorted.sort();
    if sorted.len() < 2 {
        return refuse("a tournament needs at least two entrants".into());
    }
    if let Some(twice) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        return refuse(format!("`{}` is entered twice", twice[0]));
    }

    let mut matches: Vec<([usize; 2], MatchResult)> = Vec::new();
    for places in (0..sorted.len()).flat_map(|b| (0..b).map(move |a| [a, b])) {
        let result = play(places.map(|place| sorted[place]))?;
        let tasks = matches.first().map_or(&result, |(_, first)| first).rewards[0].len();
        let is_whole = |own: &Vec<f64>| own.len() == tasks && own.iter().all(|r| r.is_finite());
        if tasks == 0 || !result.rewards.iter().all(is_whole) {
            return refuse("every match must give finite rewards for the same tasks".into());
        }
        matches.push((places, result));
    }

    let mut rows = table(&sorted, &matches, seed);
    let places: Vec<usize> =
        names.iter().map(|name| sorted.partition_point(|other| *other < name)).collect();
    for row in &mut rows {
        row.against = places.iter().map(|&place| row.against[place]).collect();
    }
    Ok(places.iter().map(|&place| rows[place].clone()).collect())
}

fn table<N: Clone>(
    names: &[&N],
    matches: &[([usize; 2], MatchResult)],
    seed: u64,
) -> Vec<Entrant<N>> {
    let leads = matches.iter().flat_map(|(_, result)| result.leads());
    let largest = leads.fold(f64::MIN_POSITIVE, |most, lead| lead.abs().max(most));
    let pairing = |([first, second], result): &([usize; 2], MatchResult)| {
        let shares = result.leads().map(|lead| 0.5 + lead / largest / 2.0);
        (*first, *second, shares.collect())
    };
    let pairings: Vec<Pairing> = matches.iter().map(pairing).collect();
    let rewards = matches.iter().flat_map(|(_, result)| result.rewards.iter().flatten());
    let bounds = rewards.fold(Bounds::SHARE, |all, &reward| all.or(Bounds(reward, reward)));
    let row = |(&name, rating): (&&N, _)| Entrant {
        name: name.clone(),
        rating,
        against: vec![None; names.len()],
        bounds,
        forfeits: 0.0,
    };
    let mut rows: Vec<_> =
        names.iter().zip(ratings(names.len(), &pairings, seed)).map(row).collect();
    for (places, result) in matches {
        for side in 0..2 {
            let row = &mut rows[places[side]];
            row.against[places[1 - side]] = Interval::of(result.rewards[side].iter().copied());
            row.forfeits += result.forfeits[side] / (names.len() - 1) as f64;
        }
    }
    rows
}
