//! A meta-episode under way, and its calls to its environment.

use mage_context::EpisodeRecord;
use mage_env::{Env, NextCall, Observation, Perspective, Position, Reset, Seat, Split, Step, seed};
use mage_policy::Response;
use mage_population::Matchup;

use crate::agent::Prompter;
use crate::data::{MetaEpisode, Turn};
use crate::error::{Error, Result};
use crate::names::Name;
use crate::world::{World, unseated};

/// One meta-episode to play.
pub(crate) struct Assignment {
    /// Its place among the trainer's.
    pub environment: usize,
    pub split: Split,
    pub task: u32,
    pub matchup: Option<Matchup>,
    /// Seeds the policy's sampling.
    pub seed: u64,
    /// Seeds the environment and the opponent.
    pub env_seed: u64,
}

impl Assignment {
    /// How many different tasks its split has, if its first opening says.
    pub fn available_tasks(&self, world: &World) -> Result<Option<u32>> {
        let Match { mut env, reset, other, .. } = Match::new(world, 0, self)?;
        if other.is_some() && env.reset_both(&reset)?.is_some() {
            return Ok(None);
        }
        match env.reset(&reset) {
            Err(mage_env::Error::Ended(ended)) => Ok(ended.0.tasks),
            opening => Ok(opening?.tasks),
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
            mage_env::Error::Input(_) => Self::Fatal(error.into()),
            mage_env::Error::Lost(_) => Self::Lost(error.into()),
            _ => Self::Own(error.into()),
        }
    }
}

/// Where a match stands.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// The next episode is to begin.
    Reset,
    /// The mover is to take turns until it acts, unless the episode is over.
    Turns,
    /// Its action is to be played.
    Step,
    /// The episode is over, and this side may write.
    Notes(Side),
}

/// A meta-episode under way.
pub(super) struct Match {
    /// Its assignment's place.
    pub index: usize,
    pub environment: usize,
    pub env: Box<dyn Env>,
    pub reset: Reset,
    pub played: MetaEpisode,
    /// The other seat, where an agent has it.
    other: Option<OtherSeat>,
    /// Who is to move, or `None` between episodes.
    pub mover: Option<Side>,
    /// The actions of each [`Side`] in this episode.
    pub moves: [usize; 2],
    pub phase: Phase,
    /// How many turns each had taken at its latest observation.
    seen_at: [usize; 2],
    pub fault: Option<Fault>,
    /// The learner's turns in an earlier attempt, which a fault ended.
    pub earlier: Vec<Turn>,
}

/// One of a match's players.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Learner,
    Opponent,
}

struct OtherSeat {
    played: MetaEpisode,
    /// By [`Side`].
    perspectives: [Perspective; 2],
}

pub(super) type Done = std::result::Result<(), Fault>;

impl Match {
    pub fn new(world: &World, index: usize, assignment: &Assignment) -> Result<Self> {
        let Assignment { environment, split, task, ref matchup, seed, env_seed } = *assignment;
        let (opponent, seat) =
            matchup.clone().map(|matchup| (matchup.opponent, matchup.seat)).unzip();
        let mut reset = Reset::new(split, task);
        reset.seed = Prompter::reset_seed(env_seed);
        reset.opponent = opponent.clone();
        reset.seat = seat;
        let other = opponent.as_deref().and_then(Name::parse).map(|_| OtherSeat {
            played: MetaEpisode::default(),
            perspectives: perspectives(&reset),
        });
        Ok(Self {
            index,
            environment,
            env: world.env()?,
            reset,
            played: MetaEpisode {
                split: Some(split),
                task,
                seed: Prompter::reset_seed(seed),
                opponent,
                seat,
                ..MetaEpisode::default()
            },
            other,
            mover: None,
            moves: [0; 2],
            phase: Phase::Reset,
            seen_at: [0; 2],
            fault: None,
            earlier: Vec::new(),
        })
    }

    /// The name of the agent in the other seat, if one is.
    pub fn opponent(&self) -> Option<&str> {
        self.other.as_ref().and(self.reset.opponent.as_deref())
    }

    pub fn side(&self, side: Side) -> &MetaEpisode {
        match (side, &self.other) {
            (Side::Opponent, Some(other)) => &other.played,
            _ => &self.played,
        }
    }

    pub fn side_mut(&mut self, side: Side) -> &mut MetaEpisode {
        match (side, &mut self.other) {
            (Side::Opponent, Some(other)) => &mut other.played,
            _ => &mut self.played,
        }
    }

    /// Seeds all of `side`'s sampling.
    pub fn seed(&self, side: Side) -> u64 {
        match side {
            Side::Learner => self.played.seed,
            Side::Opponent => seed::derive("rival", &[self.reset.meta_seed()]),
        }
    }

    pub fn episode(&self, side: Side) -> &EpisodeRecord {
        self.side(side).episodes.last().expect("an episode is reset before its first turn")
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

    /// The turns that `side` has taken since its latest observation.
    pub fn fresh_turns(&self, side: Side) -> &[Turn] {
        &self.side(side).turns[self.seen_at[side as usize]..]
    }

    pub fn push_turn(&mut self, side: Side, turn: Turn) {
        self.side_mut(side).turns.push(turn);
    }

    /// The open turn, the episode that it belongs to, and those before it.
    pub fn open(&mut self, side: Side) -> (&mut Turn, &mut EpisodeRecord, &[EpisodeRecord]) {
        let MetaEpisode { turns, episodes, .. } = self.side_mut(side);
        let (turn, (episode, earlier)) =
            turns.last_mut().zip(episodes.split_last_mut()).expect("a turn is open");
        (turn, episode, earlier)
    }

    pub fn finish(self) -> MetaEpisode {
        let opponent_episodes = self.other.map(|other| other.played.episodes).unwrap_or_default();
        MetaEpisode { opponent_episodes, ..self.played }
    }

    /// Goes on to the next episode.
    pub fn move_on(&mut self) {
        self.reset.move_to(self.reset.episode + 1);
        self.phase = Phase::Reset;
    }

    /// Gives the environment notice of the next [`call`](Self::call).
    pub fn announce(&mut self) {
        let action = self.mover.map(|side| self.turn(side).content.clone());
        let call = match &action {
            Some(action) => NextCall::Step(action),
            None if self.other.is_some() => NextCall::ResetBoth(&self.reset),
            None => NextCall::Reset(&self.reset),
        };
        self.fault = self.env.announce(call).err().map(Fault::from);
    }

    /// Plays the mover's action or, between episodes, resets. The episode ends where the learner
    /// would pass `limit` turns.
    pub fn call(&mut self, limit: Option<usize>) {
        if self.fault.is_some() {
            return;
        }
        self.fault = match self.mover {
            Some(side) => self.step(side, limit).err(),
            None => self.begin().err(),
        };
        // No turn of the opponent's is learned from, and only its last awaits a result.
        if let Some(OtherSeat { played, .. }) = &mut self.other {
            played.turns.drain(..played.turns.len().saturating_sub(1));
        }
        self.seen_at = [Side::Learner, Side::Opponent].map(|side| self.side(side).turns.len());
        self.phase = Phase::Turns;
    }

    fn begin(&mut self) -> Done {
        self.moves = [0; 2];
        if let Some(other) = &mut self.other {
            other.perspectives = perspectives(&self.reset);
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

    fn step(&mut self, side: Side, limit: Option<usize>) -> Done {
        let action = self.turn(side).content.clone();
        self.moves[side as usize] += 1;
        if self.other.is_some() {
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
            position.turn = None;
            position.truncated = true;
            position.views[own.other() as usize].observation = Observation::new("Out of turns.");
        }
        self.mover =
            position.turn.map(|seat| if seat == own { Side::Learner } else { Side::Opponent });
        for side in [Side::Learner, Side::Opponent] {
            let other =
                self.other.as_mut().expect("positions come only with an agent in the other seat");
            let (opening, step) = other.perspectives[side as usize].see(&position);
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
            let task = self.reset.task;
            let reward = step.reward;
            let cause = format!("task {task} gave the reward {reward} for `{action}`");
            return Err(Fault::Own(Error::Failed(cause)));
        }
        let MetaEpisode { turns, episodes, .. } = self.side_mut(side);
        let mut echo = None;
        if let Some(turn) = turns.last_mut().filter(|_| has_moved) {
            echo.clone_from(&turn.response.echo);
            turn.valid = turn.valid && step.valid;
            turn.reward = step.reward;
        }
        let episode = episodes.last_mut().expect("an opening comes first");
        episode.push(action, step);
        episode.set_echo(echo);
        Ok(())
    }
}

fn perspectives(reset: &Reset) -> [Perspective; 2] {
    let own = reset.seat.unwrap_or(Seat::First);
    [own, own.other()].map(Perspective::new)
}
