//! Playing a tournament's matches, between agents and scripts, from both seats.

use std::collections::BTreeSet;
use std::path::PathBuf;

use mage_env::Seat;
use mage_population::{Entrant, MatchResult, Pool, Seats, round_robin};
use serde::{Deserialize, Serialize};

use super::Evaluation;
use crate::data::MetaEpisode;
use crate::error::{Error, Result};
use crate::names::{Name, public_name};
use crate::opponents::SharedOpponents;
use crate::plan::Plan;
use crate::recipe::{EvalSeat, OpponentSampling};
use crate::report::Report;
use crate::session::{Event, Session};
use crate::trainer::Trainer;

/// A tournament's results. Its figures are of the last episode of each meta-episode.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tournament {
    /// The game.
    pub environment: String,
    /// The episodes of a meta-episode.
    pub episodes: u32,
    /// The test tasks that each pair played, once from each seat.
    pub tasks: u32,
    /// The tasks that no figure counts, which is none: a task that cannot be played is an error.
    pub dropped: u32,
    /// In the order given, under their [public names](public_name).
    pub entrants: Vec<Entrant<String>>,
}

impl Tournament {
    /// The folder of the first of the `entrants` that is a run, in the order of their names.
    pub fn first_run(entrants: &[String]) -> Option<PathBuf> {
        let mut names: Vec<String> = entrants.iter().map(|name| resolved(name)).collect();
        names.sort();
        names.iter().find_map(|name| match Name::parse(name)? {
            Name::Run(dir, _) => Some(dir.into()),
            _ => None,
        })
    }

    /// Plays `entrants`, named as opponents are, on `eval.tasks` test tasks of `plan`'s game. A
    /// run plays with its own prompts, memory and temperature.
    pub fn play(
        plan: &impl AsRef<Plan>,
        entrants: &[String],
        session: &mut Session<'_>,
    ) -> Result<Self> {
        let plan = plan.as_ref();
        plan.refuse_mix("a tournament")?;
        let names: Vec<String> = entrants.iter().map(|name| resolved(name)).collect();
        if names.is_empty() {
            return Err(Error::Input("a tournament needs at least two entrants".into()));
        }
        let distinct = Vec::from_iter(BTreeSet::from_iter(names.iter().map(String::as_str)));
        let game = facing(plan, plan, &distinct, Seat::First)?;
        let opponents = SharedOpponents::default();
        opponents.lock().tournament = Some(game.clone());
        for name in distinct.iter().filter(|name| Name::parse(name).is_some()) {
            opponents.lock().find(name, &game)?;
        }
        Trainer::among(&game, session.world, &opponents).check_opponents()?;

        let mut tasks = 0;
        let mut rows = round_robin(&names, plan.recipe.seed, |[one, other]| {
            // A script moves inside the environment, and so cannot be the one that meets an agent.
            let is_swapped = Name::parse(one).is_none();
            let players = if is_swapped { [other, one] } else { [one, other] };
            let mut result = both_seats(&meet(&game, &opponents, players, session)?);
            if is_swapped {
                result.rewards.reverse();
                result.forfeits.reverse();
            }
            tasks = result.rewards[0].len() as u32;
            Ok::<_, Error>(result)
        })?;
        rows.iter_mut().zip(entrants).for_each(|(row, given)| row.name = public_name(given));
        Ok(Self {
            environment: plan.environment(),
            episodes: plan.recipe.meta.episodes,
            tasks,
            dropped: 0,
            entrants: rows,
        })
    }
}

/// From one player's reports.
fn both_seats([first, second]: &[Report; 2]) -> MatchResult {
    let mean = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a.midpoint(*b)).collect();
    MatchResult {
        rewards: [
            mean(&first.scores, &second.scores),
            mean(&first.opponent_rewards, &second.opponent_rewards),
        ],
        forfeits: [
            first.forfeits.midpoint(second.forfeits),
            first.opponent_forfeits.midpoint(second.opponent_forfeits),
        ],
    }
}

/// `name` as a configuration would hold it. Here any run's folder will do without `run:`.
fn resolved(name: &str) -> String {
    let here = std::path::Path::new("");
    let bare = || Name::anchored(&format!("run:{name}"), here);
    Name::anchored(name, here).or_else(bare).unwrap_or_else(|| name.into())
}

/// `own`'s settings for meeting `opponents` from `seat` in `game`.
fn facing(own: &Plan, game: &Plan, opponents: &[&str], seat: Seat) -> Result<Plan> {
    let opponents =
        Pool::new(opponents.iter().map(|&name| (name, 1.0)), Seats::Both)?.opponents().to_vec();
    let game = &game.recipe;
    own.edited(|recipe| {
        recipe.seed = game.seed;
        recipe.env = game.env.clone();
        let meta = &mut recipe.meta;
        meta.episodes = game.meta.episodes;
        meta.max_turns = game.meta.max_turns;
        meta.turn_limit = game.meta.turn_limit;
        meta.stop_on_win = false;
        recipe.population.early_opponents.clear();
        let eval = &mut recipe.eval;
        eval.tasks = game.eval.tasks;
        eval.batch = game.eval.batch;
        eval.exploitability = false;
        eval.opponents = opponents.clone();
        eval.seat = EvalSeat::Own(seat.into());
        recipe.population.opponents = opponents;
        recipe.population.sampling = OpponentSampling::Fixed;
    })
}

/// How `own` does against `other` from each seat.
fn meet(
    game: &Plan,
    opponents: &SharedOpponents,
    [own, other]: [&String; 2],
    session: &mut Session<'_>,
) -> Result<[Report; 2]> {
    let what = &format!("{} against {}", public_name(own), public_name(other));
    opponents.lock().unload();
    let found = Name::parse(own).map(|_| opponents.lock().find(own, game)).transpose()?;
    let mut agent = found.as_ref().map(|_| opponents.lock().load(own, game)).transpose()?;
    let mut from = |seat: Seat| {
        let plan = facing(found.as_ref().map_or(game, |found| &found.plan), game, &[other], seat)?;
        let evaluation = Evaluation { stop: Some(session.stop), ..Evaluation::test(&plan) };
        let trainer = Trainer::among(&plan, session.world, opponents);
        let tasks = 2 * evaluation.tasks;
        session.observer.observe(Event::Testing {
            what,
            done: seat as u32 * evaluation.tasks,
            tasks,
        });
        let mut each = |played: &MetaEpisode| {
            let done = seat as u32 * evaluation.tasks + played.task + 1;
            session.observer.observe(Event::Testing { what, done, tasks });
            Ok(())
        };
        match &mut agent {
            Some(agent) => trainer.evaluate_agent(&mut **agent, &evaluation, &mut each),
            None => trainer.evaluate_script(own, &evaluation, &mut each),
        }
    };
    Ok([from(Seat::First)?, from(Seat::Second)?])
}
