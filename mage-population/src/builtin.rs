//! The built-in games, chosen at run time.

use mage_env::{Env, Error, Game};

use crate::{Arena, Decision, Pool, kuhn, kuhn_best_reply, kuhn_reference};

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

/// Work on the arena of a game that is chosen at run time: see [`GameKind::visit`].
pub trait ArenaVisitor<T> {
    /// Does the work.
    fn visit<G: Game>(self, arena: Arena<G>) -> T;
}

impl GameKind {
    /// Every built-in game's name.
    pub const NAMES: &[&str] = &["kuhn", "tictactoe"];

    /// The game called `name`. With `same_deal`, one that deals cards replays a task's first deal.
    pub fn named(name: &str, same_deal: bool) -> Option<Self> {
        match name {
            "kuhn" => Some(Self::Kuhn { same_deal }),
            "tictactoe" => Some(Self::TicTacToe),
            _ => None,
        }
    }

    /// Gives `visitor` this game's arena, with all of its named opponents.
    pub fn visit<T>(self, visitor: impl ArenaVisitor<T>) -> T {
        match self {
            Self::Kuhn { same_deal } => visitor.visit(Arena::kuhn().same_deal(same_deal)),
            Self::TicTacToe => visitor.visit(Arena::tictactoe()),
        }
    }

    /// The exact baselines against `pool`, named as in [`KuhnReference`](crate::KuhnReference),
    /// where any are known. A task is played for `episodes` episodes or, with `stop_on_win`, until
    /// a win.
    pub fn exact_values(
        self,
        pool: &Pool,
        episodes: u32,
        stop_on_win: bool,
    ) -> Result<Vec<(&'static str, f64)>, Error> {
        let Self::Kuhn { same_deal } = self else { return Ok(Vec::new()) };
        let exact = kuhn_reference(pool, episodes)?;
        Ok(match (same_deal, stop_on_win) {
            (true, _) if exact.winnable.is_nan() => Vec::new(),
            (true, _) => vec![("winnable", exact.winnable)],
            (false, true) => Vec::new(),
            (false, false) => {
                [("no_memory", exact.no_memory), ("known_opponent", exact.known_opponent)]
                    .into_iter()
                    .chain(exact.best_adaptive.map(|value| ("best_adaptive", value)))
                    .collect()
            }
        })
    }

    /// Every decision of a first episode, from both seats, in a game whose
    /// [`exploitability`](Self::exploitability) is known. Any other has none.
    pub fn decisions(self) -> Result<Vec<Decision>, Error> {
        match self {
            Self::Kuhn { same_deal } => kuhn::decisions(same_deal),
            Self::TicTacToe => Ok(Vec::new()),
        }
    }

    /// What a best response wins in an episode, as a mean over its two seats, from a player who
    /// takes the action of each of the [`decisions`](Self::decisions) with these `chances`. It is 0
    /// at an equilibrium.
    pub fn exploitability(self, chances: &[f64]) -> Option<f64> {
        kuhn::exploitability(chances).filter(|_| matches!(self, Self::Kuhn { .. }))
    }

    /// The expected reward of a best response to `pool` in the last of `episodes`, where that is
    /// known exactly.
    pub fn best_reply(self, pool: &Pool, episodes: u32) -> Result<Option<f64>, Error> {
        matches!(self, Self::Kuhn { .. }).then(|| kuhn_best_reply(pool, episodes)).transpose()
    }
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
