//! The named opponents at Kuhn poker.

use std::ops::RangeInclusive;

use mage_env::kuhn::Kuhn;
use mage_env::{Error, Reset, Seat};

use super::cfr;
use super::families::{OpponentFamily, TRAITS};
use super::strategy::Strategy;
use crate::Arena;
use crate::opponent::{BoxedOpponent, Roster, malformed};

impl Arena<Kuhn> {
    /// Kuhn poker against `conservative`, `aggressive`, `intermediate`, `maniac`, `station`,
    /// `folder`, `bluffer`, `random`, `cfr`, `cfr-greedy`, `family`, `wide`, `habits`, `traits-A,C` or
    /// `odds-J,Q,K,J,Q,K` (the probabilities of betting, then of calling, with each card).
    pub fn kuhn() -> Self {
        Self::with_roster(Kuhn::default(), ROSTER)
    }
}

pub(super) const ROSTER: Roster<Kuhn> = Roster {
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
        "family",
        "wide",
        "habits",
        "traits-0.5,0.5",
        "odds-0,0,1,0,0,1",
    ],
    build,
};

fn build(name: &str, request: &Reset) -> Result<Option<BoxedOpponent<Kuhn>>, Error> {
    let strategy = match OpponentFamily::named(name) {
        Some(family) => Some(family.member(request.split, request.task)),
        None => fixed(name, request.seat.unwrap_or(Seat::First).other())?,
    };
    Ok(strategy.map(|strategy| Box::new(strategy) as BoxedOpponent<Kuhn>))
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
