//! Whom training and evaluation meet.

use mage_population::{Member, Pool, Seats, check_opponent};

use super::Config;
use crate::error::Result;
use crate::names::{FORMS, LEAGUE, Name};
use crate::recipe::{EvalSeat, OpponentSampling};

impl Config {
    pub(crate) fn is_prioritised(&self) -> bool {
        self.recipe.population.sampling == OpponentSampling::Prioritised
    }

    /// Whom training meets.
    pub(crate) fn pool(&self) -> Result<Option<Pool>> {
        let population = &self.recipe.population;
        self.pool_of("population.opponents", &population.opponents, population.seat)
    }

    /// Whom update `update` meets.
    pub(crate) fn pool_at(&self, update: u32) -> Result<Option<Pool>> {
        let population = &self.recipe.population;
        if update > population.early_updates || population.early_opponents.is_empty() {
            return self.pool();
        }
        self.pool_of("population.early_opponents", &population.early_opponents, population.seat)
    }

    /// Whom evaluation meets.
    pub(crate) fn eval_pool(&self) -> Result<Option<Pool>> {
        let own = &self.recipe.eval;
        let training = &self.recipe.population;
        let seats = if let EvalSeat::Own(seats) = own.seat { seats } else { training.seat };
        let opponents = if own.opponents.is_empty() { &training.opponents } else { &own.opponents };
        self.pool_of("eval.opponents", opponents, seats)
    }

    /// Whether its environment may have an opponent.
    fn has_seats(&self) -> bool {
        self.game().is_some() || self.is_game_package() || self.recipe.env.name == "process"
    }

    fn pool_of(&self, key: &str, opponents: &[Member], seats: Seats) -> Result<Option<Pool>> {
        if opponents.is_empty() {
            return Ok(None);
        }
        let name = &self.recipe.env.name;
        let mut members = Vec::new();
        for member in opponents {
            let agent = Name::parse(&member.name);
            members.push(match self.game() {
                _ if member.name.eq_ignore_ascii_case(LEAGUE) && self.has_seats() => {
                    (LEAGUE.into(), member.weight)
                }
                Some(_) if agent.is_some() => (member.name.clone(), member.weight),
                Some(game) => {
                    check_opponent(game, &member.name)
                        .map_err(|error| self.error(key, format!("in {name}, {error}. {FORMS}")))?;
                    (member.name.to_lowercase(), member.weight)
                }
                None if self.has_seats() => (member.name.clone(), member.weight),
                None => return Err(self.error(key, format!("{name} has no opponents"))),
            });
        }
        Pool::new(members, seats).map(Some).map_err(|error| self.error(key, error))
    }

    /// The same with a test against opponents that stay the same. An agent always draws with itself.
    pub(crate) fn with_fixed_test(&self) -> Result<Self> {
        if self.is_mix() {
            let mut mix = self.recipe.mix.clone();
            for (entry, own) in mix.iter_mut().zip(self.mixed.iter()) {
                let fixed = own.with_fixed_test()?.recipe.eval.opponents;
                if !fixed.is_empty() {
                    entry.keys.insert("eval.opponents".into(), serde_json::json!(fixed));
                }
            }
            return self.edit(|recipe| recipe.mix = mix);
        }
        let is_fixed = |member: &&Member| Name::parse(&member.name) != Some(Name::Itself);
        let own = &self.recipe.eval.opponents;
        let training = &self.recipe.population.opponents;
        if !own.is_empty() && !own.iter().any(|member| is_fixed(&member)) {
            let cause = "a test against itself alone cannot show what an agent has learned";
            return Err(self.error("eval.opponents", cause));
        }
        if !own.is_empty() || training.iter().all(|member| is_fixed(&member)) {
            return Ok(self.clone());
        }
        let mut fixed: Vec<Member> = training.iter().filter(is_fixed).cloned().collect();
        if fixed.is_empty() {
            fixed = Pool::new([("random", 1.0)], Seats::Both)?.opponents().to_vec();
        }
        self.edit(|recipe| recipe.eval.opponents = fixed)
    }
}
