//! A game and an opponent, as an environment.

use mage_env::{Env, Error, Game, Observation, Opening, Outcome, Reset, Seat, Split, Step, seed};
use rand_chacha::ChaCha8Rng;

use crate::opponent::{Opponent, Random, Roster, Seated};
use crate::switch;

type Factory<G> = Box<dyn Fn(&Reset) -> Seated<G> + Send>;

/// An [`Env`] in which the agent plays `G` against the opponent that [`Reset::opponent`] names.
///
/// The agent takes [`Reset::seat`], or else the first. The deal depends only on the split, the task
/// and the episode, so that a group shares it. The opponent's draws depend only on [`Reset::seed`]
/// and the episode. The name `A-then-B-from-3` plays as `A`, and as `B` from the third episode on.
///
/// ```
/// use mage_env::tictactoe::TicTacToe;
/// use mage_env::{Env, Error, Game, Reset, Split};
/// use mage_population::{Arena, Opponent};
/// use rand_chacha::ChaCha8Rng;
///
/// struct LastCell;
///
/// impl Opponent<TicTacToe> for LastCell {
///     fn choose(&mut self, game: &TicTacToe, _: &mut ChaCha8Rng) -> Result<u8, Error> {
///         game.moves().last().ok_or(Error::NoEpisode)
///     }
/// }
///
/// let mut env = Arena::tictactoe().register("last-cell", |_| LastCell);
/// let mut request = Reset::new(Split::Train, 0);
/// request.opponent = Some("last-cell".into());
/// env.reset(&request)?;
/// assert_eq!(env.step("5")?.observation.text, "You are X.\n 1 2 3\n 4 X 6\n 7 8 O");
/// # Ok::<(), Error>(())
/// ```
pub struct Arena<G: Game> {
    game: G,
    same_deal: bool,
    roster: Roster<G>,
    registered: Vec<(String, Factory<G>)>,
    table: Option<Table<G>>,
}

impl<G: Game> Arena<G> {
    /// An arena that deals games like `game`, and knows the one opponent `random`.
    pub fn new(game: G) -> Self {
        let roster = Roster {
            names: &["random"],
            build: |name, _| Ok((name == "random").then(|| Box::new(Random) as Seated<G>)),
        };
        Self::with_roster(game, roster)
    }

    pub(crate) fn with_roster(game: G, roster: Roster<G>) -> Self {
        Self { game, same_deal: false, roster, registered: Vec::new(), table: None }
    }

    /// Sets whether every episode of a task replays one deal. By default each has its own.
    pub fn same_deal(mut self, same_deal: bool) -> Self {
        self.same_deal = same_deal;
        self
    }

    /// Adds an opponent, which `make` builds anew for each episode. It replaces any of that name.
    pub fn register<O: Opponent<G> + 'static>(
        mut self,
        name: &str,
        make: impl Fn(&Reset) -> O + Send + 'static,
    ) -> Self {
        let name = name.to_ascii_lowercase();
        self.registered.retain(|(known, _)| *known != name);
        self.registered.push((name, Box::new(move |request| Box::new(make(request)))));
        self
    }

    /// Checks that `name`, in any letter case, is an opponent here. The error names the nearest.
    pub fn check_opponent(&self, name: &str) -> Result<(), Error> {
        let (name, request) = (name.to_ascii_lowercase(), Reset::new(Split::Train, 0));
        let check = |(strategy, _)| self.strategy(strategy, &request).map(drop);
        switch::phases(&name)?.into_iter().try_for_each(check)
    }

    fn opponent(&self, name: &str, request: &Reset) -> Result<Seated<G>, Error> {
        self.strategy(switch::playing(&name.to_ascii_lowercase(), request.episode)?, request)
    }

    fn strategy(&self, name: &str, request: &Reset) -> Result<Seated<G>, Error> {
        if let Some((_, make)) = self.registered.iter().find(|(known, _)| known == name) {
            return Ok(make(request));
        }
        (self.roster.build)(name, request)?
            .ok_or_else(|| Error::unknown("opponent", name, &self.names()))
    }

    fn names(&self) -> Vec<&str> {
        let registered = self.registered.iter().map(|(name, _)| name.as_str());
        self.roster.names.iter().copied().chain(registered).collect()
    }
}

impl<G: Game> Env for Arena<G> {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.table = None;
        let Some(name) = &request.opponent else {
            let known = self.names().join(", ");
            return Err(Error::Input(format!("a game needs an opponent (known: {known})")));
        };
        let deal = if self.same_deal { 1 } else { request.episode };
        let deal = [request.split as u64, request.task.into(), deal.into()];
        let mut table = Table {
            game: self.game.deal(&mut seed::rng("deal", &deal)),
            seat: request.seat.unwrap_or(Seat::First),
            opponent: self.opponent(name, request)?,
            rng: seed::rng("opponent", &[request.seed, request.episode.into()]),
            turns: 0,
        };
        table.let_opponent_move()?;
        if table.game.to_move().is_none() {
            return Err(Error::Failed("the game ended before the agent's first turn".into()));
        }
        let repeats = if self.same_deal { "opponent and deal" } else { "opponent" };
        let instructions = [table.game.rules(), " Every episode has the same ", repeats, "."];
        let opening = Opening::new(instructions.concat(), table.observation());
        self.table = Some(table);
        Ok(opening)
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let step = self.table.as_mut().ok_or(Error::NoEpisode)?.turn(action);
        if !step.as_ref().is_ok_and(|step| !step.done) {
            self.table = None;
        }
        step
    }
}

/// An episode in progress. Between calls it is always the agent's turn.
struct Table<G: Game> {
    game: G,
    seat: Seat,
    opponent: Seated<G>,
    rng: ChaCha8Rng,
    turns: usize,
}

impl<G: Game> Table<G> {
    fn turn(&mut self, action: &str) -> Result<Step, Error> {
        let named = |&choice: &G::Move| self.game.spell(choice).eq_ignore_ascii_case(action.trim());
        let choice = self.game.moves().find(named);
        if let Some(choice) = choice {
            self.game.play(choice)?;
            self.let_opponent_move()?;
        }
        self.turns += 1;
        if self.turns >= self.game.max_turns() {
            self.game.resign();
        }

        let mut step = Step::new(self.observation(), 0.0);
        if choice.is_none() {
            step.observation.text.insert_str(0, "Invalid action. ");
            step = step.invalid();
        }
        if self.game.to_move().is_none() {
            self.opponent.finish(&self.game);
            step.reward = self.game.payoff(self.seat);
            step.summary = self.game.summary(self.seat);
            let outcome = match step.reward {
                won if won > 0.0 => Outcome::Win,
                lost if lost < 0.0 => Outcome::Loss,
                _ => Outcome::Draw,
            };
            step = step.finish(outcome);
        }
        Ok(step)
    }

    fn let_opponent_move(&mut self) -> Result<(), Error> {
        while self.game.to_move() == Some(self.seat.other()) {
            let choice = self.opponent.choose(&self.game, &mut self.rng)?;
            self.game
                .play(choice)
                .map_err(|error| Error::Failed(format!("the opponent broke a rule: {error}")))?;
        }
        Ok(())
    }

    fn observation(&self) -> Observation {
        Observation::new(self.game.view(self.seat))
            .with_actions(self.game.moves().map(|choice| self.game.spell(choice)))
            .with_anchor(self.game.anchor(self.seat))
    }
}
