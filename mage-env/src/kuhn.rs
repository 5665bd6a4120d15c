//! Kuhn poker: three cards, an ante of 1 and one bet of 1.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::{Error, Game, Seat};

const RULES: &str = "Play Kuhn poker. Three cards rank jack, queen, king. Each player holds one \
    and antes 1 chip. Check, or bet 1; facing a bet, call or fold. Unless someone folds, the \
    higher card wins the pot.";

/// A card. As a number it is 0, 1 or 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Card {
    /// The lowest card.
    Jack,
    /// The middle card.
    Queen,
    /// The highest card.
    King,
}

impl Card {
    /// The deck, from low to high.
    pub const ALL: [Self; 3] = [Self::Jack, Self::Queen, Self::King];

    fn name(self) -> &'static str {
        ["jack", "queen", "king"][self as usize]
    }
}

/// A move in Kuhn poker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Stakes nothing more, when there is no bet.
    Check,
    /// Stakes one more chip.
    Bet,
    /// Matches a bet.
    Call,
    /// Gives up the ante.
    Fold,
}

impl Action {
    fn name(self) -> &'static str {
        ["check", "bet", "call", "fold"][self as usize]
    }

    fn past_tense(self) -> &'static str {
        ["checked", "bet", "called", "folded"][self as usize]
    }
}

/// One hand of Kuhn poker. Payoffs are in chips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kuhn {
    cards: [Card; 2],
    actions: [Action; 3],
    played: usize,
}

impl Default for Kuhn {
    /// The first of [`Kuhn::deals`].
    fn default() -> Self {
        Self::numbered(0)
    }
}

impl Kuhn {
    /// The six deals, which are equally likely.
    pub fn deals() -> impl Iterator<Item = Self> {
        (0..6).map(Self::numbered)
    }

    /// The card that `seat` holds.
    pub fn card(&self, seat: Seat) -> Card {
        self.cards[seat as usize]
    }

    /// Whether the player to move must call or fold.
    pub fn facing_bet(&self) -> bool {
        self.history().last() == Some(&Action::Bet)
    }

    fn numbered(deal: usize) -> Self {
        let first = deal / 2;
        let cards = [Card::ALL[first], Card::ALL[(first + 1 + deal % 2) % 3]];
        Self { cards, actions: [Action::Check; 3], played: 0 }
    }

    fn history(&self) -> &[Action] {
        &self.actions[..self.played]
    }

    fn push(&mut self, action: Action) {
        self.actions[self.played] = action;
        self.played += 1;
    }

    fn showdown(&self) -> bool {
        matches!(self.history(), [Action::Check, Action::Check] | [.., Action::Call])
    }

    /// The opponent's card, if `seat` has been shown it.
    fn shown_to(&self, seat: Seat) -> Option<Card> {
        self.showdown().then(|| self.card(seat.other()))
    }
}

/// Who makes the move at this place in the history.
fn mover(turn: usize) -> Seat {
    [Seat::First, Seat::Second][turn % 2]
}

impl Game for Kuhn {
    type Move = Action;

    fn rules(&self) -> &str {
        RULES
    }

    fn max_turns(&self) -> usize {
        6
    }

    fn deal(&self, rng: &mut ChaCha8Rng) -> Self {
        Self::numbered(rng.random_range(0..6))
    }

    fn to_move(&self) -> Option<Seat> {
        let over = self.showdown() || self.history().last() == Some(&Action::Fold);
        (!over).then(|| mover(self.played))
    }

    fn moves(&self) -> impl Iterator<Item = Action> {
        let moves: &[Action] = match self.to_move() {
            None => &[],
            Some(_) if self.facing_bet() => &[Action::Call, Action::Fold],
            Some(_) => &[Action::Check, Action::Bet],
        };
        moves.iter().copied()
    }

    fn format_move(&self, action: Action) -> String {
        action.name().into()
    }

    fn play(&mut self, action: Action) -> Result<(), Error> {
        if !self.moves().any(|legal| legal == action) {
            return Err(Error::Input(format!("`{}` is not legal here", action.name())));
        }
        self.push(action);
        Ok(())
    }

    fn resign(&mut self) {
        if self.to_move().is_some() {
            self.push(Action::Fold);
        }
    }

    fn payoff(&self, seat: Seat) -> f64 {
        let higher = self.card(seat) > self.card(seat.other());
        let (wins, stake) = match self.history() {
            [.., Action::Fold] => (mover(self.played - 1) != seat, 1.0),
            [.., Action::Call] => (higher, 2.0),
            [Action::Check, Action::Check] => (higher, 1.0),
            _ => return 0.0,
        };
        if wins { stake } else { -stake }
    }

    fn view(&self, seat: Seat) -> String {
        let mut sentences = Vec::with_capacity(3);
        if self.played <= seat as usize {
            sentences.push(format!("You hold a {}.", self.card(seat).name()));
        }
        let reply = self.history().last().filter(|_| mover(self.played) == seat);
        sentences.extend(match (reply, self.shown_to(seat)) {
            (Some(action), Some(card)) => {
                Some(format!("They {} with a {}.", action.name(), card.name()))
            }
            (Some(action), None) => Some(format!("They {}.", action.name())),
            (None, Some(card)) => Some(format!("They show a {}.", card.name())),
            (None, None) => None,
        });
        if self.to_move().is_none() {
            let chips = self.payoff(seat);
            let verb = if chips > 0.0 { "win" } else { "lose" };
            sentences.push(format!("You {verb} {}.", chips.abs()));
        }
        sentences.join(" ")
    }

    fn anchor(&self, seat: Seat) -> String {
        let mut anchor = String::with_capacity(24);
        anchor.push_str(self.card(seat).name());
        for action in self.history() {
            anchor.extend([" ", action.name()]);
        }
        anchor
    }

    fn summary(&self, seat: Seat) -> Option<String> {
        let sentences = self.history().iter().enumerate().map(|(turn, &action)| {
            let (who, card) = if mover(turn) == seat {
                ("I", Some(self.card(seat)))
            } else {
                ("They", self.shown_to(seat))
            };
            let did = action.past_tense();
            // A card is named once, at its holder's first move.
            match card.filter(|_| turn < 2).map(Card::name) {
                Some(card) if action == Action::Call => format!("{who} {did} with a {card}."),
                Some(card) => format!("{who} {did} a {card}."),
                None => format!("{who} {did}."),
            }
        });
        Some(sentences.collect::<Vec<_>>().join(" "))
    }
}
