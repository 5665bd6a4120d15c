//! A meta-episode under way.

use mage_context::EpisodeRecord;
use mage_env::{Call, Env, Observation, Perspective, Position, Reset, Seat, Split, Step, seed};
use mage_policy::Response;
use mage_population::Matchup;

use crate::agent::Prompter;
use crate::error::Result;
use crate::opponents::Name;
use crate::tasks::unseated;
use crate::{Error, MetaEpisode, Turn, World};

/// One meta-episode to play.
pub(crate) struct Assignment {
    pub split: Split,
    pub task: u32,
    pub matchup: Option<Matchup>,
    /// Seeds the policy's draws.
    pub seed: u64,
    /// Seeds the environment's and the opponent's.
    pub luck: u64,
}

impl Assignment {
    /// How many different tasks its split has, if its first opening says.
    pub fn available_tasks(&self, world: &World) -> Result<Option<u32>> {
        let Table { mut env, reset, rival, .. } = Table::new(world, 0, self)?;
        if rival.is_some() && env.reset_both(&reset).map_err(Error::caused)?.is_some() {
            return Ok(None);
        }
        match env.reset(&reset) {
            Err(mage_env::Error::Ended(ended)) => Ok(ended.0.tasks),
            opening => Ok(opening.map_err(Error::caused)?.tasks),
        }
    }
}

/// Why a meta-episode ended early.
pub(super) enum Fault {
    /// Its environment failed.
    Own(Error),
    /// Its environment's process failed on another meta-episode.
    Lost(Error),
    /// The user's settings or data are wrong, so no other would do better.
    Fatal(Error),
}

impl From<mage_env::Error> for Fault {
    fn from(error: mage_env::Error) -> Self {
        match error {
            mage_env::Error::Input(_) => Self::Fatal(Error::caused(error)),
            mage_env::Error::Lost(_) => Self::Lost(Error::caused(error)),
            _ => Self::Own(Error::caused(error)),
        }
    }
}

pub(super) struct Table {
    /// Its assignment's place.
    pub index: usize,
    pub env: Box<dyn Env>,
    pub reset: Reset,
    /// Seeds the learner's draws.
    seed: u64,
    pub played: MetaEpisode,
    /// The other seat, where an agent has it.
    rival: Option<Rival>,
    /// Who is to move, or `None` between episodes.
    pub mover: Option<Side>,
    /// The actions of each [`Side`] in this episode.
    pub moves: [usize; 2],
    pub fault: Option<Fault>,
    /// The learner's turns in an earlier attempt, which a fault ended.
    pub earlier: Vec<Turn>,
}

/// A player at a table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Learner,
    Rival,
}

struct Rival {
    /// Has only its latest turn, since none is learned from.
    played: MetaEpisode,
    /// By [`Side`].
    perspectives: [Perspective; 2],
}

type Done = std::result::Result<(), Fault>;

impl Table {
    pub fn new(world: &World, index: usize, assignment: &Assignment) -> Result<Self> {
        let Assignment { split, task, ref matchup, seed, luck } = *assignment;
        let (opponent, seat) =
            matchup.clone().map(|matchup| (matchup.opponent, matchup.seat)).unzip();
        let mut reset = Reset::new(split, task);
        (reset.seed, reset.opponent, reset.seat) =
            (Prompter::reset_seed(luck), opponent.clone(), seat);
        let rival = opponent
            .as_deref()
            .and_then(Name::parse)
            .map(|_| Rival { played: MetaEpisode::default(), perspectives: perspectives(&reset) });
        Ok(Self {
            index,
            env: world.env().map_err(Error::caused)?,
            reset,
            seed: Prompter::reset_seed(seed),
            played: MetaEpisode {
                split: Some(split),
                task,
                opponent,
                seat,
                ..MetaEpisode::default()
            },
            rival,
            mover: None,
            moves: [0; 2],
            fault: None,
            earlier: Vec::new(),
        })
    }

    /// The name of the agent in the other seat, if one is.
    pub fn rival(&self) -> Option<&str> {
        self.rival.as_ref().and(self.reset.opponent.as_deref())
    }

    pub fn side(&self, side: Side) -> &MetaEpisode {
        match (side, &self.rival) {
            (Side::Rival, Some(rival)) => &rival.played,
            _ => &self.played,
        }
    }

    pub fn side_mut(&mut self, side: Side) -> &mut MetaEpisode {
        match (side, &mut self.rival) {
            (Side::Rival, Some(rival)) => &mut rival.played,
            _ => &mut self.played,
        }
    }

    /// Seeds all of `side`'s draws.
    pub fn seed(&self, side: Side) -> u64 {
        match side {
            Side::Learner => self.seed,
            Side::Rival => seed::derive("rival", &[self.reset.meta_seed()]),
        }
    }

    pub fn episode(&self, side: Side) -> &EpisodeRecord {
        self.side(side).episodes.last().expect("a table is reset before its first turn")
    }

    pub fn turn(&self, side: Side) -> &Turn {
        self.side(side).turns.last().expect("a turn is opened before it is answered")
    }

    /// What an earlier attempt answered to the open turn's prompt. Asking again would give a second
    /// chance to an agent whose mistakes make the environment fail.
    pub fn answered(&self, side: Side) -> Option<Response> {
        let before = self.earlier.get(self.played.turns.len().checked_sub(1)?)?;
        let is_same = side == Side::Learner && before.prompt == self.turn(side).prompt;
        is_same.then(|| before.response.clone())
    }

    pub fn push_turn(&mut self, side: Side, turn: Turn) {
        let turns = &mut self.side_mut(side).turns;
        if side == Side::Rival {
            turns.clear();
        }
        turns.push(turn);
    }

    /// The open turn, the episode that it belongs to, and those before it.
    pub fn open(&mut self, side: Side) -> (&mut Turn, &mut EpisodeRecord, &[EpisodeRecord]) {
        let MetaEpisode { turns, episodes, .. } = self.side_mut(side);
        let (turn, (episode, earlier)) =
            turns.last_mut().zip(episodes.split_last_mut()).expect("a turn is open");
        (turn, episode, earlier)
    }

    pub fn finish(self) -> MetaEpisode {
        let opponent_episodes = self.rival.map(|rival| rival.played.episodes).unwrap_or_default();
        MetaEpisode { opponent_episodes, ..self.played }
    }

    pub fn announce_reset(&mut self, episode: u32) -> Done {
        self.reset.move_to(episode);
        let call = if self.rival.is_some() { Call::ResetBoth } else { Call::Reset };
        Ok(self.env.announce(call(&self.reset))?)
    }

    pub fn begin(&mut self) -> Done {
        self.moves = [0; 2];
        if let Some(rival) = &mut self.rival {
            rival.perspectives = perspectives(&self.reset);
            let name = self.reset.opponent.as_deref().unwrap_or_default();
            let position = self.env.reset_both(&self.reset)?;
            let position = position.ok_or_else(|| Fault::Fatal(unseated(name)))?;
            return self.show(position, None);
        }
        let (opening, ending) = match self.env.reset(&self.reset) {
            Err(mage_env::Error::Ended(ended)) => (ended.0, Some(ended.1)),
            opening => (opening?, None),
        };
        self.played.episodes.push(EpisodeRecord::new(opening));
        self.mover = ending.is_none().then_some(Side::Learner);
        ending.map_or(Ok(()), |step| self.record(Side::Learner, step))
    }

    pub fn announce_step(&mut self, side: Side) -> Done {
        let action = self.turn(side).content.clone();
        Ok(self.env.announce(Call::Step(&action))?)
    }

    /// Plays `side`'s open turn. The episode ends where the learner would pass `limit` turns.
    pub fn step(&mut self, side: Side, limit: Option<usize>) -> Done {
        let action = self.turn(side).content.clone();
        self.moves[side as usize] += 1;
        if self.rival.is_some() {
            let position = self.env.step_both(&action)?;
            return self.show(position, limit);
        }
        let step = self.env.step(&action)?;
        let is_cut = limit == Some(self.moves[side as usize]) && !step.done;
        self.mover = (!step.done && !is_cut).then_some(side);
        self.record(side, if is_cut { step.truncate() } else { step })
    }

    /// Tells each side what it may know of `position`.
    fn show(&mut self, mut position: Position, limit: Option<usize>) -> Done {
        let own = self.reset.seat.unwrap_or(Seat::First);
        if position.turn == Some(own) && limit == Some(self.moves[Side::Learner as usize]) {
            (position.turn, position.truncated) = (None, true);
            position.views[own.other() as usize].observation = Observation::new("Out of turns.");
        }
        self.mover =
            position.turn.map(|seat| if seat == own { Side::Learner } else { Side::Rival });
        for side in [Side::Learner, Side::Rival] {
            let rival = self.rival.as_mut().expect("positions come only with a rival");
            let (opening, step) = rival.perspectives[side as usize].see(&position);
            self.side_mut(side).episodes.extend(opening.map(EpisodeRecord::new));
            step.map(|step| self.record(side, step)).transpose()?;
        }
        Ok(())
    }

    /// Takes in the result of `side`'s open turn, or of an episode that ended before it had one.
    fn record(&mut self, side: Side, step: Step) -> Done {
        let has_moved = self.moves[side as usize] > 0;
        let action = if has_moved { self.turn(side).content.clone() } else { String::new() };
        if !step.reward.is_finite() {
            let (task, reward) = (self.reset.task, step.reward);
            let cause = format!("task {task} gave the reward {reward} for `{action}`");
            return Err(Fault::Own(Error::Failed(cause)));
        }
        let MetaEpisode { turns, episodes, .. } = self.side_mut(side);
        if let Some(turn) = turns.last_mut().filter(|_| has_moved) {
            (turn.valid, turn.reward) = (turn.valid && step.valid, step.reward);
        }
        episodes.last_mut().expect("an opening comes first").push(action, step);
        Ok(())
    }
}

fn perspectives(reset: &Reset) -> [Perspective; 2] {
    let own = reset.seat.unwrap_or(Seat::First);
    [own, own.other()].map(Perspective::new)
}
