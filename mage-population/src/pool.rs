//! Weighted pools of opponents' names.

use std::collections::HashSet;

use mage_env::{Error, Seat};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

/// The seats that the agent takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seats {
    /// The agent always takes the first seat.
    #[default]
    First,
    /// The agent always takes the second seat.
    Second,
    /// The agent takes either seat, with equal probability.
    Both,
}

impl Seats {
    /// The seats that can be sampled.
    pub fn as_slice(self) -> &'static [Seat] {
        match self {
            Self::First => &[Seat::First],
            Self::Second => &[Seat::Second],
            Self::Both => &[Seat::First, Seat::Second],
        }
    }
}

impl From<Seat> for Seats {
    fn from(seat: Seat) -> Self {
        match seat {
            Seat::First => Self::First,
            Seat::Second => Self::Second,
        }
    }
}

/// One opponent in a [`Pool`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Member {
    /// The name that the environment knows it by.
    pub name: String,
    /// How often it is sampled, relative to the others. 1 where a file leaves it out.
    #[serde(default = "unit_weight")]
    pub weight: f64,
}

fn unit_weight() -> f64 {
    1.0
}

/// Whom the agent meets, and where it sits, for one group of rollouts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Matchup {
    /// The opponent's name.
    pub opponent: String,
    /// The agent's seat.
    pub seat: Seat,
}

/// Opponents by name and weight, and the agent's seats. It knows no game, so check its names with
/// [`check_opponent`](crate::check_opponent).
///
/// Its serialised form is `seat = "both"`, `opponents = [{ name = "cfr", weight = 2 }]`, and
/// reading that makes the same checks as [`Pool::new`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Pool {
    seat: Seats,
    opponents: Vec<Member>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    #[serde(default)]
    seat: Seats,
    opponents: Vec<Member>,
}

impl TryFrom<Unchecked> for Pool {
    type Error = Error;

    fn try_from(pool: Unchecked) -> Result<Self, Error> {
        Self::new(pool.opponents.into_iter().map(|member| (member.name, member.weight)), pool.seat)
    }
}

impl Pool {
    /// A pool of (name, weight) pairs. Names must differ. Weights must be finite, not negative and
    /// not all 0; they need not add up to 1.
    pub fn new(
        opponents: impl IntoIterator<Item = (impl Into<String>, f64)>,
        seats: Seats,
    ) -> Result<Self, Error> {
        let member = |(name, weight)| Member { name: Into::into(name), weight };
        let pool = Self { seat: seats, opponents: opponents.into_iter().map(member).collect() };
        pool.validate().map_err(Error::Input)?;
        Ok(pool)
    }

    /// The opponents, in the order given.
    pub fn opponents(&self) -> &[Member] {
        &self.opponents
    }

    /// The agent's seats.
    pub fn seats(&self) -> Seats {
        self.seat
    }

    /// Sets the seats that the agent takes, and keeps the opponents.
    pub fn with_seats(mut self, seats: Seats) -> Self {
        self.seat = seats;
        self
    }

    /// Samples an opponent by weight, and a seat.
    pub fn draw(&self, rng: &mut impl Rng) -> Matchup {
        let mut left = rng.random::<f64>() * self.total_weight();
        let mut chosen = "";
        // If rounding leaves some weight over, it falls to the last opponent that has any.
        for member in self.opponents.iter().filter(|member| member.weight > 0.0) {
            chosen = &member.name;
            left -= member.weight;
            if left < 0.0 {
                break;
            }
        }
        let seats = self.seat.as_slice();
        Matchup { opponent: chosen.into(), seat: seats[rng.random_range(0..seats.len())] }
    }

    pub(crate) fn total_weight(&self) -> f64 {
        self.opponents.iter().map(|member| member.weight).sum()
    }

    fn validate(&self) -> Result<(), String> {
        let mut seen = HashSet::new();
        for Member { name, weight } in &self.opponents {
            if name.trim().is_empty() {
                return Err("an opponent's name is empty".into());
            }
            if !seen.insert(name) {
                return Err(format!("opponent `{name}` is listed twice"));
            }
            if !(weight.is_finite() && *weight >= 0.0) {
                return Err(format!(
                    "opponent `{name}` has weight {weight}: expected a finite number, 0 or more"
                ));
            }
        }
        match self.total_weight() {
            0.0 => Err("a pool needs an opponent with a weight above 0".into()),
            f64::INFINITY => Err("the opponents' weights are too large to add up".into()),
            _ => Ok(()),
        }
    }
}
