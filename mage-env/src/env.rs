//! The [`Env`] trait.

use crate::{Error, Opening, Position, Reset, Step};

/// An environment that an agent plays through text. One instance plays one episode at a time.
pub trait Env: Send {
    /// Starts an episode. Equal requests, followed by equal actions, give equal episodes. A game
    /// that is over before the agent's first turn gives [`Error::Ended`].
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error>;

    /// Plays one turn. Any text is accepted: an action that is not legal uses up the turn, changes
    /// nothing else, and comes back with [`Step::valid`] false.
    fn step(&mut self, action: &str) -> Result<Step, Error>;

    /// Starts an episode of a two-player game in which the caller moves for both seats. `None`
    /// means that there is no seat to hand over, or that the environment plays
    /// [`Reset::opponent`] itself.
    fn reset_both(&mut self, _request: &Reset) -> Result<Option<Position>, Error> {
        Ok(None)
    }

    /// After [`reset_both`](Self::reset_both), plays for the seat whose turn it is. An action that
    /// is not legal is treated as in [`step`](Self::step).
    fn step_both(&mut self, _action: &str) -> Result<Position, Error> {
        Err(Error::NoEpisode)
    }

    /// Gives notice of the very next call, so that an environment in another process can start on
    /// it while its siblings are given theirs.
    fn announce(&mut self, _next: NextCall<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// An expert's action for the warm start (supervised fine-tuning) to imitate, judged only from
    /// what a player has seen. Games have none: their strategy is for reinforcement learning to
    /// find. Asked for a [`Reset::player`], they give that one's move.
    fn teacher(&mut self) -> Option<String> {
        None
    }
}

/// The method of an [`Env`] that is about to be called: see [`Env::announce`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum NextCall<'a> {
    /// [`Env::reset`] with this request.
    Reset(&'a Reset),
    /// [`Env::step`] or [`Env::step_both`] with this action.
    Step(&'a str),
    /// [`Env::reset_both`] with this request.
    ResetBoth(&'a Reset),
}
