//! The player across the played.

use mage_env::{Error, Game, Reset};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// Chooses moves for one episode of `G`.
pub trait Opponent<G: Game>: Send {
    /// A legal move for the seat whose turn it is. `game` is the whole position, so a fair player
    /// reads only what its seat may see. Sample from `rng` alone, or replays will differ.
    fn choose(&mut self, game: &G, rng: &mut ChaCha8Rng) -> Result<G::Move, Error>;

    /// Shows the opponent how its game ended.
    fn finish(&mut self, _game: &G) {}
}

/// The opponents that come with a game.
pub(crate) struct Roster<G> {
    /// The names to suggest, with an example of each that takes parameters.
    pub names: &'static [&'static str],
    pub build: Build<G>,
}

/// Builds the opponent with a lower-case name, or gives `None` for an unknown one.
type Build<G> = fn(&str, &Reset) -> Result<Option<BoxedOpponent<G>>, Error>;

pub(crate) type BoxedOpponent<G> = Box<dyn Opponent<G>>;

/// Plays any legal move with equal probability.
pub(crate) struct Random;

impl<G: Game> Opponent<G> for Random {
    fn choose(&mut self, game: &G, rng: &mut ChaCha8Rng) -> Result<G::Move, Error> {
        let pick = rng.random_range(0..game.moves().count().max(1));
        game.moves().nth(pick).ok_or_else(no_move)
    }
}

pub(crate) fn no_move() -> Error {
    Error::Failed("an opponent was asked to move where no move is legal".into())
}

/// The error for a name whose parameters are wrong.
pub(crate) fn malformed(name: &str, expected: &str) -> Error {
    Error::Input(format!("opponent `{name}`: expected {expected}"))
}
