//! A game in progress, played through text.

use mage_env::{Error, Game, Observation, Outcome, Position, Seat, Step, View};

pub(crate) struct TextGame<G: Game> {
    pub game: G,
    /// Those that each seat has used through [`TextGame::play`], invalid ones included.
    turns: [usize; 2],
}

impl<G: Game> TextGame<G> {
    pub fn new(game: G) -> Self {
        Self { game, turns: [0; 2] }
    }

    /// Plays `action` for the seat to move, and then `reply`. Returns whether it was legal. A seat
    /// that comes to move with no turns left resigns.
    pub fn play(
        &mut self,
        action: &str,
        reply: impl FnOnce(&mut G) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        self.turns[self.game.to_move().ok_or(Error::NoEpisode)? as usize] += 1;
        let named =
            |&choice: &G::Move| self.game.format_move(choice).eq_ignore_ascii_case(action.trim());
        let choice = self.game.moves().find(named);
        if let Some(choice) = choice {
            self.game.play(choice)?;
            reply(&mut self.game)?;
        }
        if self
            .game
            .to_move()
            .is_some_and(|seat| self.turns[seat as usize] >= self.game.max_turns())
        {
            self.game.resign();
        }
        Ok(choice.is_some())
    }

    pub fn observation(&self, seat: Seat) -> Observation {
        Observation::new(self.game.view(seat))
            .with_actions(self.game.moves().map(|choice| self.game.format_move(choice)))
            .with_anchor(self.game.anchor(seat))
    }

    /// For `seat` on its turn or at the end, after an action of its own that was `valid` or not.
    pub fn view(&self, seat: Seat, valid: bool) -> View {
        let mut view = View::new(self.observation(seat));
        if !valid {
            view.observation.text.insert_str(0, "Invalid action. ");
        }
        if self.game.to_move().is_none() {
            view.reward = self.game.payoff(seat);
            view.summary = self.game.summary(seat);
            view.outcome = Some(match view.reward {
                won if won > 0.0 => Outcome::Win,
                lost if lost < 0.0 => Outcome::Loss,
                _ => Outcome::Draw,
            });
        }
        view
    }

    /// [`TextGame::view`], for a caller that has only `seat`.
    pub fn step(&self, seat: Seat, valid: bool) -> Step {
        let view = self.view(seat, valid);
        let mut step = Step::new(view.observation, view.reward);
        step.valid = valid;
        step.summary = view.summary;
        let Some(outcome) = view.outcome else { return step };
        step.joint_reward = view.reward + self.game.payoff(seat.other());
        step.finish(outcome)
    }

    pub fn position(&self, valid: bool) -> Position {
        let turn = self.game.to_move();
        let view = |seat| match turn {
            Some(mover) if mover != seat => View::new(Observation::new("")),
            _ => self.view(seat, valid || turn.is_none()),
        };
        let mut position = Position::new(turn, [Seat::First, Seat::Second].map(view));
        position.valid = valid;
        position
    }
}
