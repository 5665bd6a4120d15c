//! Every entrant against every other, from both seats.

use mage_env::Seat;
use mage_population::Seats;
use serde::{Deserialize, Serialize};

use super::ratings::{Pairing, ratings};
use super::statistics::Interval;
use crate::error::Result;
use crate::opponents::Name;
use crate::recipe::{EvalSeat, OpponentSampling};
use crate::{Config, Error, Evaluation, Event, Report, Run, Session, public_name};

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
    /// Those that no figure counts, which is none: a task that cannot be played is an error.
    pub dropped: u32,
    /// In the order given.
    pub entrants: Vec<Entrant>,
}

/// One row of a [`Tournament`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entrant {
    /// The [public form](public_name) of what was given.
    pub name: String,
    /// On Elo's scale, with a mean of 0 over the entrants. It is by how far each outscores the other.
    pub rating: Interval,
    /// Its reward against each entrant, and `None` against itself.
    pub against: Vec<Option<Interval>>,
    /// The share of its episodes that it ended with an invalid action.
    #[serde(default)]
    pub forfeits: f64,
}

/// How two entrants fared against each other, from both seats.
struct Match {
    /// Their places in the order of names.
    players: [usize; 2],
    /// Each one's, by task.
    rewards: [Vec<f64>; 2],
    forfeits: [f64; 2],
}

impl Match {
    /// From the reports of the first of `players`.
    fn of(players: [usize; 2], [first, second]: &[Report; 2]) -> Self {
        let mean = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a.midpoint(*b)).collect();
        Self {
            players,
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

    fn leads(&self) -> impl Iterator<Item = f64> {
        self.rewards[0].iter().zip(&self.rewards[1]).map(|(own, other)| own - other)
    }
}

impl Tournament {
    /// Of the `entrants` that are runs, the first in the order of their names.
    pub fn first_run(entrants: &[String]) -> Result<Option<Run>> {
        let mut names: Vec<String> = entrants.iter().map(|name| resolved(name)).collect();
        names.sort();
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
        // Playing in the order of names leaves nothing to the order given.
        let mut sorted: Vec<&str> = names.iter().map(String::as_str).collect();
        sorted.sort_unstable();
        let game = facing(config, config, &sorted, Seat::First)?;
        session.world.rivals().tournament = Some(game.clone());
        let matches = play_all(&game, &sorted, session);
        session.world.rivals().tournament = None;

        let matches = matches?;
        let rows = rows(&sorted, &matches, config.recipe.seed);
        let places: Vec<usize> = names
            .iter()
            .map(|name| sorted.partition_point(|other| *other < name.as_str()))
            .collect();
        let entrant = |(name, &own): (&String, &usize)| Entrant {
            name: public_name(name.as_str()),
            against: places.iter().map(|&other| rows[own].against[other]).collect(),
            ..rows[own]
        };
        Ok(Self {
            environment: config.environment(),
            episodes: config.recipe.meta.episodes,
            tasks: matches[0].rewards[0].len() as u32,
            dropped: 0,
            entrants: entrants.iter().zip(&places).map(entrant).collect(),
        })
    }
}

fn play_all(game: &Config, names: &[&str], session: &mut Session<'_>) -> Result<Vec<Match>> {
    for name in names.iter().filter(|name| Name::parse(name).is_some()) {
        session.world.rivals().find(name, game)?;
    }
    session.world.check_opponents(game)?;
    let mut matches = Vec::new();
    for (a, b) in (0..names.len()).flat_map(|b| (0..b).map(move |a| (a, b))) {
        // A script moves inside the environment, and so cannot be the one that meets an agent.
        let players = if Name::parse(names[a]).is_some() { [a, b] } else { [b, a] };
        matches.push(Match::of(players, &meet(game, players.map(|place| names[place]), session)?));
    }
    Ok(matches)
}

/// A row for each of `names`.
fn rows(names: &[&str], matches: &[Match], seed: u64) -> Vec<Entrant> {
    let leads = matches.iter().flat_map(Match::leads);
    let largest = leads.fold(f64::MIN_POSITIVE, |most, lead| lead.abs().max(most));
    let pairing = |played: &Match| {
        let shares = played.leads().map(|lead| 0.5 + lead / largest / 2.0);
        (played.players[0], played.players[1], shares.collect())
    };
    let pairings: Vec<Pairing> = matches.iter().map(pairing).collect();
    let row = |(name, rating): (&&str, _)| Entrant {
        name: public_name(name),
        rating,
        against: vec![None; names.len()],
        forfeits: 0.0,
    };
    let mut rows: Vec<Entrant> =
        names.iter().zip(ratings(names.len(), &pairings, seed)).map(row).collect();
    for (played, side) in matches.iter().flat_map(|played| [(played, 0), (played, 1)]) {
        let row = &mut rows[played.players[side]];
        row.against[played.players[1 - side]] = Interval::of(played.rewards[side].iter().copied());
        row.forfeits += played.forfeits[side] / (names.len() - 1) as f64;
    }
    rows
}

/// `name` as a configuration would hold it. Here any run's folder will do without `run:`.
fn resolved(name: &str) -> String {
    let here = std::path::Path::new("");
    let bare = || Name::anchored(&format!("run:{name}"), here);
    Name::anchored(name, here).or_else(bare).unwrap_or_else(|| name.into())
}

/// `own`'s settings for meeting `opponents` from `seat` in `game`.
fn facing(own: &Config, game: &Config, opponents: &[&str], seat: Seat) -> Result<Config> {
    let opponents =
        mage_population::Pool::new(opponents.iter().map(|&name| (name, 1.0)), Seats::Both)?
            .opponents()
            .to_vec();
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
fn meet(game: &Config, [own, other]: [&str; 2], session: &mut Session<'_>) -> Result<[Report; 2]> {
    let world = session.world;
    let what = &format!("{} against {}", public_name(own), public_name(other));
    world.rivals().unload();
    let rival = Name::parse(own).map(|_| world.rivals().find(own, game)).transpose()?;
    let mut agent = rival.as_ref().map(|_| world.rivals().load(own, game)).transpose()?;
    let mut from = |seat: Seat| {
        let config =
            facing(rival.as_ref().map_or(game, |rival| &rival.config), game, &[other], seat)?;
        let evaluation = Evaluation { stop: Some(session.stop), ..Evaluation::test(&config) };
        let (trainer, tasks) = (session.trainer(&config), 2 * evaluation.tasks);
        session.observer.observe(Event::Testing {
            what,
            done: seat as u32 * evaluation.tasks,
            tasks,
        });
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
