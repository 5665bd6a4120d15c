//! The rules of a two-player game, apart from whoever plays it.

use rand_chacha::ChaCha8Rng;

use crate::{Error, Seat};

/// A position in a turn-based game for two. `mage-population` seats an opponent at one and makes
/// it an [`Env`](crate::Env).
pub trait Game: Clone + Send + 'static {
    /// What a player does in one turn.
    type Move: Copy + Send;

    /// The rules, as a player reads them.
    fn rules(&self) -> &str;

    /// How many turns a player gets, invalid ones included, before it must [resign](Self::resign).
    fn max_turns(&self) -> usize;

    /// A new game with this one's settings. All of a game's chance events are sampled here.
    fn deal(&self, rng: &mut ChaCha8Rng) -> Self;

    /// Whose turn it is, or `None` once the game is over.
    fn to_move(&self) -> Option<Seat>;

    /// The legal moves: at least one until the game is over, and none after.
    fn moves(&self) -> impl Iterator<Item = Self::Move>;

    /// The text by which a player names a move.
    fn format_move(&self, choice: Self::Move) -> String;

    /// Plays a move. One that is not legal is an error, and changes nothing.
    fn play(&mut self, choice: Self::Move) -> Result<(), Error>;

    /// Ends the game as a loss for the player to move. A finished game stays as it is.
    fn resign(&mut self);

    /// What `seat` has won: positive for a win, negative for a loss, and 0 until the game is over.
    fn payoff(&self, seat: Seat) -> f64;

    /// What `seat` is told on its turn, or at the end. It may build on that seat's earlier views,
    /// and must hold nothing that is hidden from it.
    fn view(&self, seat: Seat) -> String;

    /// Identifies all that `seat` knows. Override it where [`view`](Self::view) only tells the
    /// news.
    fn anchor(&self, seat: Seat) -> String {
        self.view(seat)
    }

    /// The facts of a finished game as `seat` saw them, in the first person and with no advice.
    fn summary(&self, _seat: Seat) -> Option<String> {
        None
    }
}
