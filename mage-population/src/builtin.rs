//! The built-in games, chosen at run time.

use mage_env::kuhn::Kuhn;
use mage_env::tictactoe::TicTacToe;
use mage_env::{Env, Error};

use crate::{Arena, kuhn, tictactoe};

/// A built-in game.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GameKind {
    /// Kuhn poker.
    Kuhn {
        /// Whether every episode of a task replays one deal.
        same_deal: bool,
    },
    /// Tic-tac-toe.
    TicTacToe,
}

/// An environment for `kind` with all of its named opponents. It costs one allocation.
pub fn arena(kind: GameKind) -> Box<dyn Env> {
    match kind {
        GameKind::Kuhn { same_deal } => Box::new(Arena::kuhn().same_deal(same_deal)),
        GameKind::TicTacToe => Box::new(Arena::tictactoe()),
    }
}

/// Checks that `name` is an opponent at `kind`. The error names the nearest that is.
pub fn check_opponent(kind: GameKind, name: &str) -> Result<(), Error> {
    match kind {
        GameKind::Kuhn { .. } => Arena::kuhn().check_opponent(name),
        GameKind::TicTacToe => Arena::tictactoe().check_opponent(name),
    }
}

impl Arena<Kuhn> {
    /// Kuhn poker against `conservative`, `aggressive`, `intermediate`, `maniac`, `station`,
    /// `folder`, `bluffer`, `random`, `cfr`, `cfr-greedy`, `family`, `traits-A,C` or
    /// `odds-J,Q,K,J,Q,K` (the probabilities of betting, then of calling, with each card).
    pub fn kuhn() -> Self {
        Self::with_roster(Kuhn::default(), kuhn::ROSTER)
    }
}

impl Arena<TicTacToe> {
    /// Tic-tac-toe against `random`, `minimax`, `mcts-N`, `family` or `preferred-ORDER` (the cells
    /// 0 to 8, most preferred first).
    pub fn tictactoe() -> Self {
        Self::with_roster(TicTacToe::default(), tictactoe::ROSTER)
    }
}
