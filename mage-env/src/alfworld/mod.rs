//! ALFWorld as an [`Env`]: its splits, turns and rewards.

mod census;
#[cfg(test)]
mod counting;
mod games;
mod generate;
mod goals;
mod pddl;
mod room;
mod state;
mod teacher;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;
use std::sync::Arc;

use rand::RngExt;

use self::games::AlfGame;
use self::generate::Variant;
use self::room::{Goal, Room};
use self::state::{Command, State};
use self::teacher::{Seen, Teacher};
use crate::{Env, Error, Observation, Opening, Outcome, Reset, Split, Step, split};

const WIN: f64 = 10.0;

/// Where a split's games come from.
#[derive(Clone, Debug)]
enum Source {
    Generated,
    Curriculum,
    Files(Arc<[AlfGame]>),
}

/// ALFWorld (Shridhar et al., 2021): household tasks in text, such as `put a hot mug in cabinet`.
///
/// It plays the games that `alfworld-download` fetches, with the original's observations,
/// admissible commands and wins, or else rooms and goals that it generates. A win pays 10. Its
/// [teacher](Env::teacher) knows only what the agent has seen in this meta-episode. Clones share
/// the games that have been read.
///
/// ```
/// use mage_env::{AlfWorld, Env, Reset, Split};
///
/// let mut env = AlfWorld::generated().with_turns(50);
/// env.reset(&Reset::new(Split::Test, 0))?;
/// let mut reward = 0.0;
/// while let Some(command) = env.teacher() {
///     reward += env.step(&command)?.reward;
/// }
/// assert_eq!(reward, 10.0);
/// # Ok::<(), mage_env::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AlfWorld {
    /// By [`Split`].
    sources: [Source; 3],
    turns: u32,
    new_goals: bool,
    /// The latest episode, which stays after its end for the sake of the next.
    episode: Option<AlfEpisode>,
}

#[derive(Clone, Debug)]
struct AlfEpisode {
    request: Reset,
    room: Arc<Room>,
    /// With new goals, all that the room allows, in the order of the task's episodes.
    goals: Arc<[Goal]>,
    state: State,
    seen: Seen,
    /// The admissible commands but the walks, sorted.
    commands: Vec<(String, Command)>,
    turns_left: u32,
}

impl AlfWorld {
    /// The name of a split of generated rooms.
    pub const GENERATED: &str = "generated";
    /// The name of a training split whose generated rooms have every size, from only what the goal
    /// needs up to a whole room. Random play wins some of the smallest.
    pub const CURRICULUM: &str = "curriculum";

    /// Generated rooms in every split, with the paper's 10 turns.
    pub fn generated() -> Self {
        Self {
            sources: [(); 3].map(|()| Source::Generated),
            turns: 10,
            new_goals: false,
            episode: None,
        }
    }

    /// Trains on the split named `train` and tests on that named `test`. A name is
    /// [`GENERATED`](Self::GENERATED), [`CURRICULUM`](Self::CURRICULUM), or one in the folder `data`,
    /// such as `train` or `valid_unseen`. Validation takes every tenth training game, or else whole
    /// generated rooms.
    pub fn load(data: impl AsRef<Path>, train: &str, test: &str) -> Result<Self, Error> {
        let source = |name| match name {
            Self::GENERATED => Ok(Source::Generated),
            Self::CURRICULUM => Ok(Source::Curriculum),
            _ if train == test => {
                Err(Error::Input(format!("ALFWorld cannot both train and test on {name}")))
            }
            _ => games::load(data.as_ref(), name).map(|games| Source::Files(games.into())),
        };
        let test = source(test)?;
        let sources = match source(train)? {
            Source::Files(games) if games.len() < 10 => {
                let cause = "validation takes every tenth";
                return Err(Error::Input(format!("{train} has fewer than 10 games, and {cause}")));
            }
            Source::Files(games) => {
                let part = |is_validation| {
                    let own =
                        games.iter().enumerate().filter(|(at, _)| (at % 10 == 9) == is_validation);
                    Source::Files(own.map(|(_, game)| game.clone()).collect())
                };
                [part(false), part(true), test]
            }
            generated => [generated, Source::Generated, test],
        };
        Ok(Self { sources, ..Self::generated() })
    }

    /// Sets the turns in an episode, of which there is at least one.
    pub fn with_turns(self, turns: u32) -> Self {
        Self { turns: turns.max(1), ..self }
    }

    /// Gives each episode of a task another goal, drawn from all that its room allows. Every episode
    /// finds the things where the first did. Its summary then tells what each receptacle was seen to
    /// hold, and the metric `steps` counts its turns.
    pub fn with_new_goals(self, new_goals: bool) -> Self {
        Self { new_goals, ..self }
    }

    /// The file of a task's game, unless it is generated.
    pub fn file(&self, split: Split, task: u32) -> Option<&Path> {
        let Source::Files(games) = &self.sources[split as usize] else { return None };
        Some(&games[task as usize % games.len()].0)
    }

    fn room(&self, request: &Reset) -> Arc<Room> {
        let mut rng = split::task_rng("alfworld", request);
        let variant = match &self.sources[request.split as usize] {
            Source::Files(games) => return games[request.task as usize % games.len()].1.clone(),
            // Most goals are found within a few turns, and would teach little of a long search.
            Source::Generated => {
                Variant { share: 1.0, hides: request.split == Split::Train && rng.random_bool(0.7) }
            }
            Source::Curriculum => {
                Variant { share: (1.7 * rng.random::<f64>()).min(1.0).powi(3), hides: false }
            }
        };
        Arc::new(generate::room(variant, &mut rng))
    }
}

impl AlfEpisode {
    /// Shows `text`, with the commands that are now admissible.
    fn observe(&mut self, text: String) -> Observation {
        let Self { room, state, .. } = &*self;
        let with_text = |command| (text::command(room, command), command);
        let mut commands = Vec::from_iter(state.commands(room).into_iter().map(with_text));
        commands.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        commands.dedup_by(|a, b| a.0 == b.0);

        let (before, after) = commands.split_at(commands.partition_point(|own| &*own.0 < "go"));
        let mut actions = Vec::with_capacity(commands.len() + room.walks.len());
        actions.extend(before.iter().map(|own| own.0.clone()));
        actions.extend(self.walks().map(|own| own.0.clone()));
        actions.extend(after.iter().map(|own| own.0.clone()));
        let anchor = Some(state.anchor(room));
        self.commands = commands;
        Observation { text, actions: Some(actions), anchor }
    }

    fn walks(&self) -> impl Iterator<Item = &(String, usize)> {
        let is_away = |at: usize| self.room.receptacles[at].location != self.state.location;
        self.room.walks.iter().filter(move |walk| is_away(walk.1))
    }

    /// The admissible command that `action` names, whatever its letter case and spacing.
    fn command(&self, action: &str) -> Option<Command> {
        let find = |action: &str| {
            let walk = self.walks().find(|own| own.0 == action).map(|own| Command::Go(own.1));
            walk.or_else(|| self.commands.iter().find(|own| own.0 == action).map(|own| own.1))
        };
        let tidy = || Vec::from_iter(action.split_whitespace()).join(" ").to_lowercase();
        find(action).or_else(|| find(&tidy()))
    }
}

impl Env for AlfWorld {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let is_same_task = |last: &AlfEpisode| {
            (last.request.split, last.request.task) == (request.split, request.task)
        };
        let last = self.episode.take().filter(is_same_task);
        let (mut room, goals) = match &last {
            Some(last) => (last.room.clone(), last.goals.clone()),
            None => {
                let room = self.room(request);
                let mut rng = split::task_rng("alfworld goals", request);
                let goals = self.new_goals.then(|| goals::shuffled(&room, &mut rng));
                (room, goals.unwrap_or_default().into())
            }
        };
        if let Some(place) = (request.episode.saturating_sub(1) as usize).checked_rem(goals.len()) {
            Arc::make_mut(&mut room).goal = goals[place].clone();
        }
        let last = last.filter(|last| request.follows(&last.request));
        let seen = last.map(|last| last.seen.next_episode()).unwrap_or_default();

        let instructions = format!(
            "You are in a house. Do the task within {} turns, giving one command a turn.\nTask: {}",
            self.turns, room.goal.text
        );
        let state = State::new(&room);
        let text = text::opening(&room, &state);
        let goal = Some(room.goal.text.clone());
        let request = request.clone();
        let tasks = match &self.sources[request.split as usize] {
            Source::Files(games) => games.len().try_into().ok(),
            _ => None,
        };
        let (commands, turns_left) = (Vec::new(), self.turns);
        let episode = AlfEpisode { request, room, goals, state, seen, commands, turns_left };
        Ok(Opening {
            tasks,
            goal,
            ..Opening::new(instructions, self.episode.insert(episode).observe(text))
        })
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let episode =
            self.episode.as_mut().filter(|own| own.turns_left > 0).ok_or(Error::NoEpisode)?;
        let command = episode.command(action);
        let AlfEpisode { room, state, seen, turns_left, .. } = episode;
        let text = command.map_or("Nothing happens.".into(), |command| {
            state.apply(room, command);
            seen.record(room, state, command);
            text::feedback(room, state, command)
        });
        let is_won = state.meets(room, &room.goal.object, &room.goal.target);
        let reached = command.and_then(|command| state.reached(room, command));
        let steps = self.turns - *turns_left + 1;
        *turns_left = if is_won { 0 } else { *turns_left - 1 };
        let mut step = match (*turns_left, is_won) {
            (0, true) => Step::new(Observation::new(text), WIN).finish(Outcome::Win),
            (0, false) => Step::new(Observation::new(text), 0.0).finish(Outcome::Loss),
            _ => Step::new(episode.observe(text), 0.0),
        };
        if step.done && self.new_goals {
            step.summary = Some(episode.seen.inventory(&episode.room));
            step.metrics.insert("steps".into(), steps.into());
        } else if step.done {
            step.summary = Some(episode.seen.summary(&episode.room));
        }
        Ok(Step { valid: command.is_some(), reached, ..step })
    }

    fn teacher(&mut self) -> Option<String> {
        let AlfEpisode { room, state, seen, .. } =
            self.episode.as_ref().filter(|own| own.turns_left > 0)?;
        Some(text::command(room, Teacher { room, state, seen }.advice()))
    }
}
