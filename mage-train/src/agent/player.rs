//! An agent in an environment that its caller runs.

use mage_context::EpisodeRecord;
use mage_env::{Opening, Split, Step};

use super::{Agent, Prompter, ask};
use crate::error::Result;
use crate::{Config, Error, Kind, Turn};

/// One task's episodes, with the prompts, memory and decoding of training. Shown what a test task
/// shows, it gives the responses that an evaluation gets. A call that fails changes nothing.
pub struct Player<'a> {
    config: &'a Config,
    prompter: Prompter<'a>,
    seed: u64,
    episodes: Vec<EpisodeRecord>,
    /// The action whose result is awaited.
    action: Option<String>,
}

impl<'a> Player<'a> {
    /// A player with an empty memory. `task` seeds its draws.
    pub fn new(config: &'a Config, task: u32) -> Result<Self> {
        let seed = Prompter::reset_seed(Prompter::evaluation_seed(config, Split::Test, task));
        Ok(Self {
            config,
            prompter: Prompter::new(config)?,
            seed,
            episodes: Vec::new(),
            action: None,
        })
    }

    /// Begins the next episode, and gives its first action.
    pub fn start(&mut self, agent: &mut dyn Agent, opening: Opening) -> Result<Turn> {
        if self.action.is_some() {
            return Err(Error::Input("an episode is under way: end it with `done` first".into()));
        }
        self.episodes.push(EpisodeRecord::new(opening));
        self.take_turn(agent, Kind::Act).inspect_err(|_| drop(self.episodes.pop()))
    }

    /// Shows the last action's result. Gives the next action or, once the episode is over, a note if
    /// the memory takes them.
    pub fn step(&mut self, agent: &mut dyn Agent, step: Step) -> Result<Option<Turn>> {
        let (Some(action), Some(episode)) = (self.action.take(), self.episodes.last_mut()) else {
            return Err(Error::Input("no episode is under way: start one first".into()));
        };
        let kind = if step.done { Kind::Reflect } else { Kind::Act };
        episode.push(action, step);
        if kind == Kind::Reflect && !self.prompter.memory.takes_notes() {
            return Ok(None);
        }
        self.take_turn(agent, kind).map(Some).inspect_err(|_| {
            let undone = self.episodes.last_mut().and_then(|episode| episode.steps.pop());
            self.action = undone.map(|step| step.action);
        })
    }

    fn take_turn(&mut self, agent: &mut dyn Agent, kind: Kind) -> Result<Turn> {
        let (number, seed) =
            (self.episodes.len(), self.prompter.turn_seed(self.seed, &self.episodes));
        let (episode, earlier) = self.episodes.split_last_mut().expect("an episode has begun");
        let mut turn = self.prompter.open(
            kind,
            earlier,
            (number, episode),
            Some(&|text| agent.tokens(text)),
        )?;
        let question = self.prompter.question(&turn, episode.observation(), seed);
        let response = ask(agent, &[question], &self.config.eval_sampling())?.remove(0);
        self.prompter.read(&mut turn, episode.observation(), response);
        match kind {
            Kind::Act => self.action = Some(turn.content.clone()),
            Kind::Reflect => episode.note = turn.valid.then(|| turn.content.clone()),
        }
        Ok(turn)
    }
}
