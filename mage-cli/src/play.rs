//! `mage play`: a person against a trained agent, or in the agent's place.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, Write};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use mage_context::{EpisodeRecord, match_action};
use mage_env::{Env, Game, Reset, Seat, Split};
use mage_population::{Arena, ArenaVisitor, ChaCha8Rng, GameKind, Opponent};
use mage_train::{Checkpoint, Config, Error, Run, Trainer, World};

use crate::output::inert;
use crate::progress::Progress;
use crate::{Result, args, input, output, tables};

/// Raised when the person leaves, which is no error.
static LEFT: AtomicBool = AtomicBool::new(false);

pub fn run(args: args::Play) -> Result<()> {
    let mut overrides = args.overrides.set;
    overrides.extend(args.episodes.map(|episodes| format!("meta.episodes={episodes}")));
    let task = args.task.unwrap_or_else(|| RandomState::new().hash_one(0) as u32 >> 1);
    let seat = args
        .seat
        .map(|seat| if seat.eq_ignore_ascii_case("first") { Seat::First } else { Seat::Second });
    let result = match input::run(&args.source)? {
        Some(run) => against_agent(&run, overrides, task, seat, &args.backend.name),
        None => {
            overrides.extend(seat.map(|seat| format!("population.seat={seat}")));
            alone(&input::config(Some(&args.source), &overrides)?, task)
        }
    };
    if LEFT.load(Ordering::Relaxed) { Ok(()) } else { result }
}

/// Outside a game there is no seat for the person, who watches instead.
fn against_agent(
    run: &Run,
    mut overrides: Vec<String>,
    task: u32,
    seat: Option<Seat>,
    backend: &str,
) -> Result<()> {
    overrides.extend(seat.map(|seat| format!("eval.seat={}", seat.other())));
    let env = &run.config().recipe().env;
    let game = GameKind::named(&env.name, env.same_deal);
    if game.is_some() {
        // The person takes this opponent's name. A win of the agent's does not end their fun.
        overrides
            .splice(..0, ["eval.opponents=['random']".into(), "meta.stop_on_win=false".into()]);
    }
    let config = run.config_with(&overrides)?;
    let world = match game {
        Some(game) => World::new(move || Ok(game.visit(WithPerson))),
        None => World::of(&config)?,
    };
    let settings = config.playing_settings(backend.parse()?);
    let mut model = run.load(Checkpoint::Last, &settings, &mut Progress::default())?;

    let number = AtomicU32::new(1);
    say(&match game {
        Some(_) => format!("Task {task}. Type a move, or `quit`."),
        None => format!("Task {task}. This is no two-player game, so the agent plays alone."),
    });
    Trainer::new(&config, &world).exhibit(&mut model, task, &|episode: &EpisodeRecord| {
        let number = number.fetch_add(1, Ordering::Relaxed);
        match (&game, &episode.note) {
            (None, _) => say(&tables::episode(number, episode)),
            (Some(_), Some(note)) => say(&format!("The agent's note: \"{note}\"")),
            (Some(_), None) => {}
        }
    })
}

struct WithPerson;

impl ArenaVisitor<Box<dyn Env>> for WithPerson {
    fn visit<G: Game>(self, arena: Arena<G>) -> Box<dyn Env> {
        Box::new(arena.register("random", |request: &Reset| Person {
            seat: request.seat.unwrap_or(Seat::First).other(),
            unannounced: Some(request.episode),
        }))
    }
}

struct Person {
    seat: Seat,
    /// The episode's number, until its heading has been shown.
    unannounced: Option<u32>,
}

impl Person {
    fn look(&mut self, game: &impl Game) {
        match self.unannounced.take() {
            Some(1) => say(&format!("{}\n\nEpisode 1", game.rules())),
            Some(episode) => say(&format!("\nEpisode {episode}")),
            None => {}
        }
        say(&game.view(self.seat));
    }
}

impl<G: Game> Opponent<G> for Person {
    fn choose(
        &mut self,
        game: &G,
        _: &mut ChaCha8Rng,
    ) -> std::result::Result<G::Move, mage_env::Error> {
        self.look(game);
        let legal: Vec<String> = game.moves().map(|choice| game.spell(choice)).collect();
        let typed = ask(&legal)?;
        game.moves().find(|&choice| game.spell(choice) == typed).ok_or(mage_env::Error::NoEpisode)
    }

    fn finish(&mut self, game: &G) {
        self.look(game);
    }
}

fn alone(config: &Config, task: u32) -> Result<()> {
    let world = World::of(config)?;
    let (mut env, mut request) = (world.seated(config)?, Reset::new(Split::Test, task));
    request.seed = task.into();
    say(&format!("Task {task}. Type an action, or `quit`."));
    for number in 1..=config.recipe().meta.episodes {
        request.episode = number;
        let mut episode = EpisodeRecord::new(env.reset(&request)?);
        if number == 1 {
            say(&episode.opening.instructions);
        }
        say(&format!("\nEpisode {number}\n{}", episode.observation().text));
        while !episode.done() {
            let action = ask(episode.observation().actions.as_deref().unwrap_or_default())?;
            let step = env.step(&action)?;
            say(&step.observation.text);
            episode.push(action, step);
        }
        say(&format!("Your reward: {}", episode.reward_text()));
    }
    Ok(())
}

/// Reads lines until one is among `legal`. With none listed, any text will do.
fn ask(legal: &[String]) -> std::result::Result<String, mage_env::Error> {
    let options = if legal.is_empty() { "".into() } else { format!(" ({})", legal.join(", ")) };
    loop {
        let _ = write!(io::stdout(), "Your move{}: ", inert(&options)).and(io::stdout().flush());
        let mut line = Vec::new();
        let read = io::stdin().lock().read_until(b'\n', &mut line).unwrap_or(0);
        let line = String::from_utf8_lossy(&line);
        let (typed, action) = (line.trim(), match_action(line.trim(), legal));
        match action {
            Some(action) => return Ok(action),
            None if read == 0 || typed.eq_ignore_ascii_case("quit") => {
                LEFT.store(true, Ordering::Relaxed);
                say("");
                return Err(mage_env::Error::Failed(Error::Interrupted.to_string()));
            }
            None if legal.is_empty() && !typed.is_empty() => return Ok(typed.into()),
            None => say(&format!("`{typed}` is not a move here.")),
        }
    }
}

/// A person who can no longer read will soon stop typing, so a failure here is left to that.
fn say(text: &str) {
    let _ = output::show(&inert(text));
}
