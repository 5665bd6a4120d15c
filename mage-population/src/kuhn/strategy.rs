//! A way of playing one seat of Kuhn poker.

use mage_env::kuhn::{Action, Kuhn};
use mage_env::{Error, Game};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::opponent::{Opponent, no_move};

/// The probabilities of betting and of calling, by card. A seat meets no other decision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Strategy {
    pub bet: [f64; 3],
    pub call: [f64; 3],
}

impl Strategy {
    /// The member of the family that is this ready to bet and to call with a queen.
    pub fn from_traits(bet: f64, call: f64) -> Self {
        let by_card = |level: f64| [-0.5, 0.0, 0.5].map(|shift| (level + shift).clamp(0.0, 1.0));
        Self { bet: by_card(bet), call: by_card(call) }
    }

    /// Always takes the likelier action.
    pub fn greedy(self) -> Self {
        Self { bet: self.bet.map(f64::round), call: self.call.map(f64::round) }
    }
}

/// The move that stakes a chip, and the move that does not.
pub(super) fn choices(game: &Kuhn) -> [Action; 2] {
    if game.facing_bet() { [Action::Call, Action::Fold] } else { [Action::Bet, Action::Check] }
}

impl Opponent<Kuhn> for Strategy {
    fn choose(&mut self, game: &Kuhn, rng: &mut ChaCha8Rng) -> Result<Action, Error> {
        let card = game.card(game.to_move().ok_or_else(no_move)?) as usize;
        let odds = if game.facing_bet() { self.call[card] } else { self.bet[card] };
        let [stake, decline] = choices(game);
        Ok(if rng.random::<f64>() < odds { stake } else { decline })
    }
}
