//! The named opponents at tic-tac-toe.

use std::sync::LazyLock;

use mage_env::tictactoe::TicTacToe;
use mage_env::{Error, Game, Reset, Split, seed};
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use crate::Arena;
use crate::Mcts;
use crate::opponent::{BoxedOpponent, Opponent, Random, Roster, malformed, no_move};

impl Arena<TicTacToe> {
    /// Tic-tac-toe against `random`, `minimax`, `mcts-N`, `family` or `preferred-ORDER` (the cells
    /// 0 to 8, most preferred first).
    pub fn tictactoe() -> Self {
        Self::with_roster(TicTacToe::default(), ROSTER)
    }
}

const ROSTER: Roster<TicTacToe> =
    Roster { names: &["random", "minimax", "family", "mcts-100", "preferred-402681357"], build };

fn build(name: &str, request: &Reset) -> Result<Option<BoxedOpponent<TicTacToe>>, Error> {
    Ok(Some(match name.split_once('-').unwrap_or((name, "")) {
        _ if name == "random" => Box::new(Random),
        _ if name == "minimax" => Box::new(Minimax),
        _ if name == "family" => Box::new(Preferred::of_family(request.split, request.task)),
        ("mcts", simulations) => {
            let expected = || malformed(name, "a number of simulations, as in `mcts-100`");
            Box::new(Mcts::new(simulations.parse().map_err(|_| expected())?)?)
        }
        ("preferred", order) => Box::new(Preferred::parse(order).ok_or_else(|| {
            malformed(name, "each of the cells 0 to 8 once, as in `preferred-402681357`")
        })?),
        _ => return Ok(None),
    }))
}

/// Takes the first free cell of a fixed order.
struct Preferred([u8; 9]);

impl Preferred {
    fn parse(digits: &str) -> Option<Self> {
        let digits: [u8; 9] = digits.as_bytes().try_into().ok()?;
        let complete = (b'0'..=b'8').all(|digit| digits.contains(&digit));
        complete.then(|| Self(digits.map(|digit| digit - b'0')))
    }

    /// A hash of an order gives it to one split, so no two splits share an opponent.
    fn of_family(split: Split, task: u32) -> Self {
        let mut rng = seed::rng("tictactoe family", &[split as u64, task.into()]);
        let mut order = [0, 1, 2, 3, 4, 5, 6, 7, 8];
        loop {
            order.shuffle(&mut rng);
            let owner = match seed::derive("tictactoe order", &order.map(u64::from)) % 10 {
                0 => Split::Test,
                1 => Split::Validation,
                _ => Split::Train,
            };
            if owner == split {
                return Self(order);
            }
        }
    }
}

impl Opponent<TicTacToe> for Preferred {
    fn choose(&mut self, game: &TicTacToe, _: &mut ChaCha8Rng) -> Result<u8, Error> {
        self.0.into_iter().find(|&cell| game.owner(cell).is_none()).ok_or_else(no_move)
    }
}

/// Plays perfectly, choosing at random among equally good moves.
struct Minimax;

/// A position's value to the player to move, and the moves that achieve it.
type Solution = (f64, Vec<u8>);

/// Every position's solution, by [`index`].
static SOLVED: LazyLock<Vec<Option<Solution>>> = LazyLock::new(|| {
    let mut played = vec![None; 3usize.pow(9)];
    solve(&TicTacToe::default(), &mut played);
    played
});

fn index(game: &TicTacToe) -> usize {
    (0..9).fold(0, |index, cell| 3 * index + game.owner(cell).map_or(0, |seat| 1 + seat as usize))
}

/// The value of an unfinished `game` to the player to move.
fn solve(game: &TicTacToe, played: &mut [Option<Solution>]) -> f64 {
    if let Some((value, _)) = played[index(game)] {
        return value;
    }
    let mut best = f64::MIN;
    let mut cells = Vec::new();
    for cell in game.moves() {
        let mut next = *game;
        let (Some(mover), Ok(())) = (game.to_move(), next.play(cell)) else { continue };
        let value =
            if next.to_move().is_some() { -solve(&next, played) } else { next.payoff(mover) };
        if value > best {
            best = value;
            cells.clear();
        }
        if value == best {
            cells.push(cell);
        }
    }
    played[index(game)] = Some((best, cells));
    best
}

impl Opponent<TicTacToe> for Minimax {
    fn choose(&mut self, game: &TicTacToe, rng: &mut ChaCha8Rng) -> Result<u8, Error> {
        let solution = SOLVED[index(game)].as_ref();
        solution.and_then(|(_, cells)| cells.choose(rng)).copied().ok_or_else(no_move)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn splits_share_no_member_of_the_family() {
        let orders = |split| (0..5000).map(|task| Preferred::of_family(split, task).0).collect();
        let [train, validation, test]: [HashSet<_>; 3] =
            [Split::Train, Split::Validation, Split::Test].map(orders);
        assert!(train.len() > 4500 && validation.len() > 4500 && test.len() > 4500);
        assert!(train.is_disjoint(&validation) && train.is_disjoint(&test));
        assert!(validation.is_disjoint(&test));
    }
}
