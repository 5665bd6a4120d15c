//! The opponents in training and in evaluation.

use mage_population::{Member, Pool, Seats, check_opponent};

use super::Plan;
use crate::error::Result;
use crate::layers::Origin;
use crate::names::{FORMS, LEAGUE, Name};
use crate::recipe::{EvalSeat, MIX, OpponentSampling};

impl Plan {
    pub(crate) fn is_prioritised(&self) -> bool {
        self.recipe.population.sampling == OpponentSampling::Prioritised
    }

    /// The opponents in training.
    pub(crate) fn pool(&self) -> Result<Option<Pool>> {
        let population = &self.recipe.population;
        self.pool_of("population.opponents", &population.opponents, population.seat)
    }

    /// The opponents in update `update`.
    pub(crate) fn pool_at(&self, update: u32) -> Result<Option<Pool>> {
        let population = &self.recipe.population;
        if update > population.early_updates || population.early_opponents.is_empty() {
            return self.pool();
        }
        self.pool_of("population.early_opponents", &population.early_opponents, population.seat)
    }

    /// The opponents in evaluation.
    pub(crate) fn eval_pool(&self) -> Result<Option<Pool>> {
        let own = &self.recipe.eval;
        let training = &self.recipe.population;
        let seats = if let EvalSeat::Own(seats) = own.seat { seats } else { training.seat };
        let opponents = if own.opponents.is_empty() { &training.opponents } else { &own.opponents };
        self.pool_of("eval.opponents", opponents, seats)
    }

    fn pool_of(&self, key: &str, opponents: &[Member], seats: Seats) -> Result<Option<Pool>> {
        if opponents.is_empty() {
            return Ok(None);
        }
        let name = &self.recipe.env.name;
        let has_seats = self.builtin().uses("population.opponents");
        let mut members = Vec::new();
        for member in opponents {
            let agent = Name::parse(&member.name);
            members.push(match self.game() {
                _ if member.name.eq_ignore_ascii_case(LEAGUE) && has_seats => {
                    (LEAGUE.into(), member.weight)
                }
                Some(_) if agent.is_some() => (member.name.clone(), member.weight),
                Some(game) => {
                    check_opponent(game, &member.name)
                        .map_err(|error| self.error(key, format!("in {name}, {error}. {FORMS}")))?;
                    (member.name.to_lowercase(), member.weight)
                }
                None if has_seats => (member.name.clone(), member.weight),
                None => return Err(self.error(key, format!("{name} has no opponents"))),
            });
        }
        Pool::new(members, seats).map(Some).map_err(|error| self.error(key, error))
    }

    /// Another plan, whose test is against opponents that stay the same. An agent always draws with itself.
    pub(crate) fn with_fixed_test(&self) -> Result<Self> {
        let fixed =
            self.environments().iter().map(Self::fixed_opponents).collect::<Result<Vec<_>>>()?;
        let mut top = self.changes(|recipe| {
            for (index, fixed) in
                fixed.into_iter().enumerate().filter(|(_, fixed)| !fixed.is_empty())
            {
                match recipe.mix.get_mut(index) {
                    Some(entry) => {
                        drop(entry.keys.insert("eval.opponents".into(), serde_json::json!(fixed)))
                    }
                    None => recipe.eval.opponents = fixed,
                }
            }
        })?;
        for (&name, entry) in &mut top.entries {
            entry.origin = if name == MIX { self.origin(MIX).clone() } else { Origin::Pinned };
        }
        self.under(top)
    }

    /// What `eval.opponents` must become for that, or none if it can stay.
    fn fixed_opponents(&self) -> Result<Vec<Member>> {
        let is_fixed = |member: &&Member| Name::parse(&member.name) != Some(Name::Itself);
        let own = &self.recipe.eval.opponents;
        let training = &self.recipe.population.opponents;
        if !own.is_empty() && !own.iter().any(|member| is_fixed(&member)) {
            let cause = "a test against itself alone cannot show what an agent has learned";
            return Err(self.error("eval.opponents", cause));
        }
        if !own.is_empty() || training.iter().all(|member| is_fixed(&member)) {
            return Ok(Vec::new());
        }
        let mut fixed: Vec<Member> = training.iter().filter(is_fixed).cloned().collect();
        if fixed.is_empty() {
            fixed = Pool::new([("random", 1.0)], Seats::Both)?.opponents().to_vec();
        }
        Ok(fixed)
    }
}
