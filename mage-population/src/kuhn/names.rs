//! The named opponents at Kuhn poker.

use std::ops::RangeInclusive;

use mage_env::kuhn::Kuhn;
use mage_env::{Error, Reset, Seat, Split, seed};
use rand::RngExt;

use super::cfr;
use super::strategy::Strategy;
use crate::opponent::{Roster, Seated, malformed};

pub(super) const FAMILY: &str = "family";
const TRAITS: RangeInclusive<f64> = -0.5..=1.5;

pub(crate) const ROSTER: Roster<Kuhn> = Roster {
    names: &[
        "conservative",
        "aggressive",
        "intermediate",
        "maniac",
        "station",
        "folder",
        "bluffer",
        "random",
        "cfr",
        "cfr-greedy",
        FAMILY,
        "traits-0.5,0.5",
        "odds-0,0,1,0,0,1",
    ],
    build,
};

fn build(name: &str, request: &Reset) -> Result<Option<Seated<Kuhn>>, Error> {
    let strategy = match name {
        FAMILY => Some(of_family(request.split, request.task)),
        _ => fixed(name, request.seat.unwrap_or(Seat::First).other())?,
    };
    Ok(strategy.map(|strategy| Box::new(strategy) as Seated<Kuhn>))
}

/// How the opponent called `name` plays from `seat`, if it is the same in every task.
pub(super) fn fixed(name: &str, seat: Seat) -> Result<Option<Strategy>, Error> {
    let (bet, call) = match name {
        "conservative" => ([0.0, 0.0, 1.0], [0.0, 0.0, 1.0]),
        "aggressive" => ([1.0; 3], [0.0, 1.0, 1.0]),
        "intermediate" => ([0.0, 1.0, 1.0], [0.0, 0.0, 1.0]),
        "maniac" => ([1.0; 3], [1.0; 3]),
        "station" => ([0.0; 3], [1.0; 3]),
        "folder" => ([0.0; 3], [0.0; 3]),
        "bluffer" => ([1.0, 0.0, 1.0], [0.0, 0.0, 1.0]),
        "random" => ([0.5; 3], [0.5; 3]),
        "cfr" => return Ok(Some(cfr::equilibrium(seat))),
        "cfr-greedy" => return Ok(Some(cfr::equilibrium(seat).greedy())),
        _ => return with_parameters(name),
    };
    Ok(Some(Strategy { bet, call }))
}

fn with_parameters(name: &str) -> Result<Option<Strategy>, Error> {
    match name.split_once('-').unwrap_or((name, "")) {
        ("traits", list) => match numbers(list, TRAITS).as_deref() {
            Some(&[bet, call]) => Ok(Some(Strategy::from_traits(bet, call))),
            _ => Err(malformed(name, "two numbers from -0.5 to 1.5, as in `traits-0.8,-0.25`")),
        },
        ("odds", list) => match numbers(list, 0.0..=1.0).as_deref() {
            Some(&[a, b, c, d, e, f]) => Ok(Some(Strategy { bet: [a, b, c], call: [d, e, f] })),
            _ => Err(malformed(name, "six probabilities, as in `odds-0.3,0,1,0,0.5,1`")),
        },
        _ => Ok(None),
    }
}

fn numbers(list: &str, range: RangeInclusive<f64>) -> Option<Vec<f64>> {
    list.split(',').map(|item| item.trim().parse().ok().filter(|x| range.contains(x))).collect()
}

/// The midpoint of one of `cells` equal parts of the range of a trait.
pub(super) fn trait_level(cell: u32, cells: u32) -> f64 {
    TRAITS.start() + (TRAITS.end() - TRAITS.start()) * (f64::from(cell) + 0.5) / f64::from(cells)
}

/// Each split owns every third point of a fine grid, so no two splits share an opponent.
fn of_family(split: Split, task: u32) -> Strategy {
    const POINTS: u32 = 1 << 24;
    let mut rng = seed::rng("kuhn family", &[split as u64, task.into()]);
    let mut level = || trait_level(3 * rng.random_range(0..POINTS) + split as u32, 3 * POINTS);
    Strategy::from_traits(level(), level())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn splits_draw_other_members_of_the_same_family() {
        let mut owners = HashSet::new();
        for split in [Split::Train, Split::Validation, Split::Test] {
            let members: Vec<_> = (0..10_000).map(|task| of_family(split, task)).collect();
            let bluffs = members.iter().map(|member| member.bet[0]).sum::<f64>() / 10_000.0;
            assert!((bluffs - 0.25).abs() < 0.01, "{split:?} bets a jack {bluffs} of the time");
            let own: HashSet<_> = members.iter().map(|m| m.bet.map(f64::to_bits)).collect();
            assert!(own.is_disjoint(&owners));
            owners.extend(own);
        }
    }
}
