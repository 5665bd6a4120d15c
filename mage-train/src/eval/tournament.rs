//! Every entrant against every other, from both seats.

use mage_env::Seat;
use mage_population::Seats;
use serde::{Deserialize, Serialize};

use super::ratings::{Pairing, ratings};
use super::statistics::Interval;
use crate::error::Result;
use crate::opponents::Name;
use crate::recipe::{EvalSeat, OpponentSampling};
use crate::{Config, Error, Evaluation, Event, Report, Run, Session};

/// A tournament's results. Its figures are of the last episode of each meta-episode, and take one
/// player's gain for the other's loss.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tournament {
    /// The game.
    pub environment: String,
    /// The episodes of a meta-episode.
    pub episodes: u32,
    /// The test tasks that each pair played, once from each seat.
    pub tasks: u32,
    /// Those of them that faults left out, over all pairs.
    pub dropped: u32,
    /// In the order given.
    pub entrants: Vec<Entrant>,
}

/// One row of a [`Tournament`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entrant {
    /// As it was given.
    pub name: String,
    /// On Elo's scale, with a mean of 0 over the entrants.
    pub rating: Interval,
    /// Its reward against each entrant, and `None` against itself.
    pub against: Vec<Option<Interval>>,
}

impl Tournament {
    /// The first of `entrants` that is a run.
    pub fn first_run(entrants: &[String]) -> Result<Option<Run>> {
        let names: Vec<String> = entrants.iter().map(|name| resolved(name)).collect();
        let dir = names.iter().find_map(|name| match Name::parse(name)? {
            Name::Run(dir, _) => Some(dir),
            _ => None,
        });
        dir.map(Run::open).transpose()
    }

    /// Plays `entrants`, named as opponents are, on `eval.tasks` test tasks of `config`'s game. A
    /// run plays with its own prompts, memory and temperature.
    pub fn play(config: &Config, entrants: &[String], session: &mut Session<'_>) -> Result<Self> {
        let names: Vec<String> = entrants.iter().map(|name| resolved(name)).collect();
        if names.len() < 2 {
            return Err(Error::Input("a tournament needs at least two entrants".into()));
        }
        if let Some(twice) = (1..names.len()).find(|&n| names[..n].contains(&names[n])) {
            return Err(Error::Input(format!("`{}` is entered twice", entrants[twice])));
        }
        for name in &names {
            if Name::parse(name).is_some() {
                session.world.rivals().find(name, config)?;
            }
            let doubts =
                session.world.check_opponents(&facing(config, config, name, Seat::First)?)?;
            doubts.into_iter().next().map_or(Ok(()), |doubt| Err(Error::Input(doubt)))?;
        }

        let mut pairings: Vec<Pairing> = Vec::new();
        for (a, b) in (0..names.len()).flat_map(|b| (0..b).map(move |a| (a, b))) {
            // A script moves inside the environment, and so cannot be the one that meets an agent.
            let (own, other) = if Name::parse(&names[a]).is_some() { (a, b) } else { (b, a) };
            let what = format!("{} against {}", entrants[own], entrants[other]);
            let [first, second] = meet(config, [&names[own], &names[other]], &what, session)?;
            let both = first.scores.iter().zip(&second.scores);
            pairings.push((
                own,
                other,
                both.map(|(a, b)| Some((a.as_ref()? + b.as_ref()?) / 2.0)).collect(),
            ));
        }
        Ok(Self::of(config, entrants, &pairings))
    }

    /// `pairings` hold rewards.
    fn of(config: &Config, names: &[String], pairings: &[Pairing]) -> Self {
        let all = || pairings.iter().flat_map(|(.., rewards)| rewards);
        let largest =
            all().flatten().fold(f64::MIN_POSITIVE, |most, reward| reward.abs().max(most));
        let shares = |(own, other, rewards): &Pairing| {
            let share = |reward: &Option<f64>| reward.map(|reward| 0.5 + reward / largest / 2.0);
            (*own, *other, rewards.iter().map(share).collect())
        };
        let shares: Vec<Pairing> = pairings.iter().map(shares).collect();
        let entrant = |(name, rating): (&String, _)| Entrant {
            name: name.clone(),
            rating,
            against: vec![None; names.len()],
        };
        let ratings = ratings(names.len(), &shares, config.recipe.seed);
        let mut entrants: Vec<Entrant> = names.iter().zip(ratings).map(entrant).collect();
        for (own, other, rewards) in pairings {
            let won = Interval::of(rewards.iter().flatten().copied());
            entrants[*own].against[*other] = won;
            entrants[*other].against[*own] =
                won.map(|won| Interval { mean: 0.0 - won.mean, ..won });
        }
        Self {
            environment: config.environment(),
            episodes: config.recipe.meta.episodes,
            tasks: pairings.first().map_or(0, |(.., rewards)| rewards.len() as u32),
            dropped: all().filter(|reward| reward.is_none()).count() as u32,
            entrants,
        }
    }
}

/// `name` as a configuration would hold it. Here any run's folder will do without `run:`.
fn resolved(name: &str) -> String {
    let here = std::path::Path::new("");
    let bare = || Name::anchored(&format!("run:{name}"), here);
    Name::anchored(name, here).or_else(bare).unwrap_or_else(|| name.into())
}

/// `own`'s settings for meeting `opponent` from `seat` in `game`.
fn facing(own: &Config, game: &Config, opponent: &str, seat: Seat) -> Result<Config> {
    let opponents =
        mage_population::Pool::new([(opponent, 1.0)], Seats::Both)?.opponents().to_vec();
    let game = &game.recipe;
    own.edit(|recipe| {
        (recipe.seed, recipe.env) = (game.seed, game.env.clone());
        let meta = &mut recipe.meta;
        (meta.episodes, meta.max_turns) = (game.meta.episodes, game.meta.max_turns);
        (meta.turn_limit, meta.stop_on_win) = (game.meta.turn_limit, false);
        recipe.population.early_opponents.clear();
        let eval = &mut recipe.eval;
        (eval.tasks, eval.batch, eval.exploitability) = (game.eval.tasks, game.eval.batch, false);
        (eval.opponents, eval.seat) = (opponents.clone(), EvalSeat::Own(seat.into()));
        (recipe.population.opponents, recipe.population.sampling) =
            (opponents, OpponentSampling::Fixed);
    })
}

/// How `own` does against `other` from each seat.
fn meet(
    game: &Config,
    [own, other]: [&str; 2],
    what: &str,
    session: &mut Session<'_>,
) -> Result<[Report; 2]> {
    let world = session.world;
    world.rivals().unload();
    let rival = Name::parse(own).map(|_| world.rivals().find(own, game)).transpose()?;
    let mut agent = rival.as_ref().map(|_| world.rivals().load(own, game)).transpose()?;
    let mut from = |seat: Seat| {
        let config = facing(rival.as_ref().map_or(game, |rival| &rival.config), game, other, seat)?;
        let evaluation = Evaluation { stop: Some(session.stop), ..Evaluation::test(&config) };
        let (trainer, tasks) = (session.trainer(&config), 2 * evaluation.tasks);
        let mut each = |played: &crate::MetaEpisode| {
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
