//! A game and an opponent, as an environment.

use mage_env::{Env, Error, Game, Opening, Position, Reset, Seat, Split, Step, seed};
use rand_chacha::ChaCha8Rng;

use crate::opponent::{BoxedOpponent, Opponent, Random, Roster};
use crate::switch;
use crate::text_game::TextGame;

type Factory<G> = Box<dyn Fn(&Reset) -> BoxedOpponent<G> + Send>;

/// An [`Env`] in which the agent plays `G` against the opponent that [`Reset::opponent`] names.
///
/// The agent takes [`Reset::seat`], or else the first. The deal depends only on the split, the task
/// and the episode, so that a group shares it. The opponent's random choices depend only on
/// [`Reset::meta_seed`] and the episode. The name `A-then-B-from-3` plays as `A`, and as `B` from
/// the third episode on. Where each task has its own `A`, `A-every-40` changes to another task's at
/// random, on average every 40 episodes. With [`Env::reset_both`], the caller plays the opponent too.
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
    played: Option<TextGame<G>>,
    /// `None` where the caller has both seats.
    seated: Option<Sitting<G>>,
}

impl<G: Game> Arena<G> {
    /// An arena that deals games like `game`, and knows the one opponent `random`.
    pub fn new(game: G) -> Self {
        let roster = Roster {
            names: &["random"],
            build: |name, _| Ok((name == "random").then(|| Box::new(Random) as BoxedOpponent<G>)),
        };
        Self::with_roster(game, roster)
    }

    pub(crate) fn with_roster(game: G, roster: Roster<G>) -> Self {
        Self { game, same_deal: false, roster, registered: Vec::new(), played: None, seated: None }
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
        let name = name.to_ascii_lowercase();
        let request = Reset::new(Split::Train, 0);
        let check = |(strategy, _)| self.strategy(strategy, &request).map(drop);
        switch::phases(&name)?.into_iter().try_for_each(check)
    }

    /// Starts an episode of `game`, with both seats the caller's.
    pub(crate) fn hand_over(&mut self, game: G) -> Position {
        let played = TextGame::new(game);
        let mut position = played.position(true);
        position.views.iter_mut().for_each(|view| view.instructions = self.instructions());
        self.played = Some(played);
        self.seated = None;
        position
    }

    fn deal(&self, request: &Reset) -> G {
        let deal = if self.same_deal { 1 } else { request.episode };
        let path = [request.split as u64, request.task.into(), deal.into()];
        self.game.deal(&mut seed::rng("deal", &path))
    }

    fn instructions(&self) -> String {
        let repeats = if self.same_deal { "opponent and deal" } else { "opponent" };
        [self.game.rules(), " Every episode has the same ", repeats, "."].concat()
    }

    fn opponent(&self, name: &str, request: &Reset) -> Result<BoxedOpponent<G>, Error> {
        self.strategy(switch::playing(&name.to_ascii_lowercase(), request.episode)?, request)
    }

    fn strategy(&self, name: &str, request: &Reset) -> Result<BoxedOpponent<G>, Error> {
        if let Some((_, make)) = self.registered.iter().find(|(known, _)| known == name) {
            return Ok(make(request));
        }
        if let (family, Some(every)) = switch::redrawn(name)? {
            let mut drawn = request.clone();
            drawn.task = switch::drawn_task(request, every);
            return self.strategy(family, &drawn);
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
        self.played = None;
        self.seated = None;
        let Some(name) = &request.opponent else {
            let known = self.names().join(", ");
            return Err(Error::Input(format!("a game needs an opponent (known: {known})")));
        };
        let seat = request.seat.unwrap_or(Seat::First);
        let path = [request.meta_seed(), request.episode.into()];
        // An opponent takes the seat that its request leaves free.
        let player = request.player.as_ref().map(|name| {
            let mut mirrored = request.clone();
            mirrored.seat = Some(seat.other());
            Ok::<_, Error>((self.opponent(name, &mirrored)?, seed::rng("player", &path)))
        });
        let mut seated = Sitting {
            seat,
            opponent: self.opponent(name, request)?,
            rng: seed::rng("opponent", &path),
            player: player.transpose()?,
        };
        let mut played = TextGame::new(self.deal(request));
        seated.let_opponent_move(&mut played.game)?;
        let opening = Opening::new(self.instructions(), played.observation(seat));
        if played.game.to_move().is_none() {
            seated.opponent.finish(&played.game);
            return Err(Error::Ended((opening, played.step(seat, true)).into()));
        }
        self.played = Some(played);
        self.seated = Some(seated);
        Ok(opening)
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let (mut played, seated) =
            self.played.take().zip(self.seated.as_mut()).ok_or(Error::NoEpisode)?;
        let valid = played.play(action, |game| seated.let_opponent_move(game))?;
        let step = played.step(seated.seat, valid);
        match step.done {
            true => seated.opponent.finish(&played.game),
            false => self.played = Some(played),
        }
        Ok(step)
    }

    fn reset_both(&mut self, request: &Reset) -> Result<Option<Position>, Error> {
        let is_named =
            |name: &String| self.registered.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
        let plays_it = request.opponent.as_ref().is_some_and(is_named);
        Ok((!plays_it).then(|| self.hand_over(self.deal(request))))
    }

    fn step_both(&mut self, action: &str) -> Result<Position, Error> {
        let mut played =
            self.played.take().filter(|_| self.seated.is_none()).ok_or(Error::NoEpisode)?;
        let valid = played.play(action, |_| Ok(()))?;
        let position = played.position(valid);
        self.played = position.turn.map(|_| played);
        Ok(position)
    }

    fn teacher(&mut self) -> Option<String> {
        let game = &self.played.as_ref()?.game;
        let (player, rng) = self.seated.as_mut()?.player.as_mut()?;
        player.choose(game, rng).ok().map(|choice| game.format_move(choice))
    }
}

/// Who sits at a played. Between calls it is always the agent's turn.
struct Sitting<G: Game> {
    seat: Seat,
    opponent: BoxedOpponent<G>,
    rng: ChaCha8Rng,
    /// The script that [`Reset::player`] names, and its random number generator.
    player: Option<(BoxedOpponent<G>, ChaCha8Rng)>,
}

impl<G: Game> Sitting<G> {
    fn let_opponent_move(&mut self, game: &mut G) -> Result<(), Error> {
        while game.to_move() == Some(self.seat.other()) {
            let choice = self.opponent.choose(game, &mut self.rng)?;
            game.play(choice)
                .map_err(|error| Error::Failed(format!("the opponent broke a rule: {error}")))?;
        }
        Ok(())
    }
}
