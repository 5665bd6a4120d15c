//! Tic-tac-toe. In code the cells are 0 to 8, row by row; a player reads and writes them as 1 to 9.

use rand_chacha::ChaCha8Rng;

use crate::{Error, Game, Seat};

const RULES: &str = "Play tic-tac-toe. X moves first, then O. The board shows each empty cell as \
    its digit; give a digit to mark that cell. Three of your marks in a row, column or diagonal \
    win.";

/// Sets of cells, a bit for each. In octal, a digit is a row.
const LINES: [u16; 8] = [0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124];
const BOARD: u16 = 0o777;

/// A game of tic-tac-toe, in which the first seat is X. A win pays 1 and a loss −1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TicTacToe {
    marks: [u16; 2],
    order: [u8; 9],
    played: u8,
    winner: Option<Seat>,
}

impl TicTacToe {
    /// Whose mark is in `cell`, if anyone's.
    pub fn owner(&self, cell: u8) -> Option<Seat> {
        let holds = |seat: &Seat| cell < 9 && self.marks[*seat as usize] >> cell & 1 == 1;
        [Seat::First, Seat::Second].into_iter().find(holds)
    }

    #[inline]
    fn playable(&self) -> u16 {
        if self.winner.is_some() { 0 } else { BOARD & !(self.marks[0] | self.marks[1]) }
    }

    fn symbol(&self, cell: u8) -> char {
        self.owner(cell).map_or(digit(cell), mark)
    }

    /// Writes a sentence such as "They played 5 1. " for `seat`'s first moves, if it made any.
    fn recount(&self, text: &mut String, who: &str, seat: Seat, at_most: usize) {
        let cells = self.order[..self.played.into()].iter().skip(seat as usize).step_by(2);
        if cells.len() > 0 {
            text.extend([who, " played"]);
            text.extend(cells.take(at_most).flat_map(|&cell| [' ', digit(cell)]));
            text.push_str(". ");
        }
    }
}

fn mark(seat: Seat) -> char {
    ['X', 'O'][seat as usize]
}

fn digit(cell: u8) -> char {
    char::from_digit(u32::from(cell) + 1, 10).unwrap_or('?')
}

impl Game for TicTacToe {
    type Move = u8;

    fn rules(&self) -> &str {
        RULES
    }

    fn max_turns(&self) -> usize {
        8
    }

    fn deal(&self, _rng: &mut ChaCha8Rng) -> Self {
        Self::default()
    }

    #[inline]
    fn to_move(&self) -> Option<Seat> {
        (self.playable() != 0).then_some([Seat::First, Seat::Second][usize::from(self.played % 2)])
    }

    #[inline]
    fn moves(&self) -> impl Iterator<Item = u8> {
        let mut free = self.playable();
        std::iter::from_fn(move || {
            let cell = free.trailing_zeros() as u8;
            free &= free.checked_sub(1)?;
            Some(cell)
        })
    }

    fn format_move(&self, cell: u8) -> String {
        digit(cell).into()
    }

    #[inline]
    fn play(&mut self, cell: u8) -> Result<(), Error> {
        let free = cell < 9 && self.playable() >> cell & 1 == 1;
        let Some(seat) = self.to_move().filter(|_| free) else {
            return Err(Error::Input(format!("cell {cell}, counting from 0, cannot be marked")));
        };
        let marks = &mut self.marks[seat as usize];
        *marks |= 1 << cell;
        if LINES.iter().any(|line| line & !*marks == 0) {
            self.winner = Some(seat);
        }
        self.order[usize::from(self.played)] = cell;
        self.played += 1;
        Ok(())
    }

    fn resign(&mut self) {
        if let Some(seat) = self.to_move() {
            self.winner = Some(seat.other());
        }
    }

    #[inline]
    fn payoff(&self, seat: Seat) -> f64 {
        self.winner.map_or(0.0, |winner| if winner == seat { 1.0 } else { -1.0 })
    }

    fn view(&self, seat: Seat) -> String {
        let mut text = String::with_capacity(64);
        text.push_str("You are ");
        text.extend([mark(seat), '.']);
        for cell in 0..9 {
            if cell % 3 == 0 {
                text.push('\n');
            }
            // A space leads every cell, so that a symbol is the same token in every column.
            text.extend([' ', self.symbol(cell)]);
        }
        if self.to_move().is_none() {
            text.push('\n');
            // The last board has lost the order of their moves, and a prompt may show no other.
            self.recount(&mut text, "They", seat.other(), usize::MAX);
            text.push_str(match self.winner {
                Some(winner) if winner == seat => "You win.",
                Some(_) => "You lose.",
                None => "You draw.",
            });
        }
        text
    }

    fn anchor(&self, _seat: Seat) -> String {
        (0..9).map(|cell| self.symbol(cell)).collect()
    }

    fn summary(&self, seat: Seat) -> Option<String> {
        let mut text = String::with_capacity(48);
        for mover in [Seat::First, Seat::Second] {
            self.recount(&mut text, if mover == seat { "I" } else { "They" }, mover, 2);
        }
        text.push_str(match self.winner {
            Some(winner) if winner == seat => "I won.",
            Some(_) => "I lost.",
            None => "I drew.",
        });
        Some(text)
    }
}
