//! `mage play`: a person against a trained agent, or in the agent's place.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use mage_context::{EpisodeRecord, match_action};
use mage_env::{Env, Opening, Perspective, Position, Reset, Seat, Split, Step};
use mage_train::{Checkpoint, Config, Error, Run, Trainer, World};

use crate::output::inert;
use crate::progress::Progress;
use crate::{Result, args, input, output, tables};

/// The most bytes that are read as one move.
const MAX_LINE: u64 = 1 << 16;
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
        Some(run) => {
            let on = args.on.as_deref();
            args.trust.check(&run, &input::playing(&run, on, &overrides)?)?;
            against_agent(&run, on, overrides, task, seat, &args.backend.name)
        }
        None if args.on.is_some() => Err(input::needs_run(&args.source)),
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
    on: Option<&str>,
    mut overrides: Vec<String>,
    task: u32,
    seat: Option<Seat>,
    backend: &str,
) -> Result<()> {
    overrides.extend(seat.map(|seat| format!("eval.seat={}", seat.other())));
    let mut config = run.recalling(&input::playing(run, on, &overrides)?, Checkpoint::Last)?;
    if !config.recipe().mix.is_empty() {
        return Err(Error::Input("the run is of a mix, so choose an environment with --on".into()));
    }
    let mut world = World::of(&config)?;
    if on.is_some() {
        config = config.fitted(&world)?;
    }
    let is_game = !config.recipe().population.opponents.is_empty()
        && world.seated(&config)?.reset_both(&Reset::new(Split::Test, task))?.is_some();
    if is_game {
        // The person takes this opponent's place. A win of the agent's does not end their fun.
        overrides
            .splice(..0, ["eval.opponents=['random']".into(), "meta.stop_on_win=false".into()]);
        config = config.with(&overrides)?;
        let game = world;
        world = World::new(move || Ok(Box::new(WithPerson { game: game.env()?, seats: None })));
    }
    let settings = config.playing_settings(backend.parse()?);
    let mut model = run.load(Checkpoint::Last, &settings, &mut Progress::default())?;

    let number = AtomicU32::new(1);
    say(&match is_game {
        true => format!("Task {task}. Type a move, or `quit`."),
        false => format!("Task {task}. This is no two-player game, so the agent plays alone."),
    });
    Trainer::new(&config, &world).exhibit(&mut model, task, &|episode: &EpisodeRecord| {
        let number = number.fetch_add(1, Ordering::Relaxed);
        match (is_game, &episode.memory, &episode.note) {
            (false, ..) => say(&tables::episode(number, episode)),
            (true, Some(memory), _) => {
                say(&format!("The agent's memory: \"{}\"", memory.join(" ")))
            }
            (true, None, Some(note)) => say(&format!("The agent's note: \"{note}\"")),
            (true, None, None) => {}
        }
    })
}

/// A game with the person in the seat across from the agent's.
struct WithPerson {
    game: Box<dyn Env>,
    /// The agent's perspective, and the person's.
    seats: Option<[Perspective; 2]>,
}

type EnvResult<T> = std::result::Result<T, mage_env::Error>;

impl WithPerson {
    /// Lets the person move until the agent has something to see.
    fn advance(&mut self, mut position: Position) -> EnvResult<(Option<Opening>, Option<Step>)> {
        let [agent, person] = self.seats.as_mut().ok_or(mage_env::Error::NoEpisode)?;
        loop {
            let (opening, step) = person.see(&position);
            let seen = step.map(|step| step.observation).or(opening.map(|first| first.observation));
            seen.iter().for_each(|seen| say(&seen.text));
            match (agent.see(&position), seen) {
                ((None, None), Some(seen)) => {
                    position = self.game.step_both(&ask(&seen.actions.unwrap_or_default())?)?
                }
                (news, _) => return Ok(news),
            }
        }
    }
}

impl Env for WithPerson {
    fn reset(&mut self, request: &Reset) -> EnvResult<Opening> {
        let position = self.game.reset_both(request)?.ok_or(mage_env::Error::NoEpisode)?;
        let own = request.seat.unwrap_or(Seat::First);
        if request.episode == 1 {
            say(&position.views[own.other() as usize].instructions);
        }
        say(&format!("\nEpisode {}", request.episode));
        self.seats = Some([own, own.other()].map(Perspective::new));
        match self.advance(position)? {
            (Some(opening), None) => Ok(opening),
            (opening, step) => Err(opening
                .zip(step)
                .map_or(mage_env::Error::NoEpisode, |both| mage_env::Error::Ended(both.into()))),
        }
    }

    fn step(&mut self, action: &str) -> EnvResult<Step> {
        let position = self.game.step_both(action)?;
        self.advance(position)?.1.ok_or(mage_env::Error::NoEpisode)
    }
}

fn alone(config: &Config, task: u32) -> Result<()> {
    let world = World::of(config)?;
    let mut env = world.seated(config)?;
    let mut request = Reset::new(Split::Test, task);
    request.seed = task.into();
    say(&format!("Task {task}. Type an action, or `quit`."));
    for number in 1..=config.recipe().meta.episodes {
        request.move_to(number);
        let (opening, ending) = match env.reset(&request) {
            Err(mage_env::Error::Ended(ended)) => (ended.0, Some(ended.1)),
            opening => (opening?, None),
        };
        let mut episode = EpisodeRecord::new(opening);
        ending.into_iter().for_each(|step| episode.push(String::new(), step));
        if number == 1 {
            say(&episode.opening.instructions);
            episode.opening.tools.iter().for_each(|tool| say(&tool.to_string()));
            if !episode.opening.tools.is_empty() {
                say(r#"Call a tool as {"name": "…", "arguments": {…}}."#);
            }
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
fn ask(legal: &[String]) -> EnvResult<String> {
    let options = if legal.is_empty() { "".into() } else { format!(" ({})", legal.join(", ")) };
    loop {
        let _ = write!(io::stdout(), "Your move{}: ", inert(&options)).and(io::stdout().flush());
        let mut line = Vec::new();
        let read = io::stdin().lock().take(MAX_LINE).read_until(b'\n', &mut line).unwrap_or(0);
        let line = String::from_utf8_lossy(&line);
        let typed = line.trim();
        let action = match_action(line.trim(), legal);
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
