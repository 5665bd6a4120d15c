//! An agent in an environment that its caller runs.

use mage_context::EpisodeRecord;
use mage_env::{Opening, Split, Step};
use mage_policy::Sampling;

use super::{Agent, Prompter, ask, reader};
use crate::data::{Kind, Turn};
use crate::error::{Error, Result};
use crate::plan::Plan;

/// One task's episodes, with the prompts, memory and decoding of training. Shown what a test task
/// shows, it gives the responses that an evaluation gets. A call that fails changes nothing.
pub struct Player {
    prompter: Prompter,
    sampling: Sampling,
    seed: u64,
    episodes: Vec<EpisodeRecord>,
    /// The action whose result is awaited, with its response's echo.
    action: Option<(String, Option<serde_json::Value>)>,
}

impl Player {
    /// A player with an empty memory. `task` seeds its sampling.
    pub fn new(plan: &impl AsRef<Plan>, task: u32) -> Result<Self> {
        let plan = plan.as_ref();
        let seed =
            Prompter::reset_seed(Prompter::evaluation_seed(plan.recipe.seed, Split::Test, task));
        Ok(Self {
            prompter: Prompter::of(plan)?,
            sampling: plan.eval_sampling(),
            seed,
            episodes: Vec::new(),
            action: None,
        })
    }

    /// The finished episodes that it remembers, each with its note.
    pub fn memory(&self) -> &[EpisodeRecord] {
        &self.episodes[..self.episodes.len() - usize::from(self.action.is_some())]
    }

    /// Replaces those, between episodes. Where the memory shows only notes, the rest of a record is not read.
    pub fn set_memory(&mut self, mut episodes: Vec<EpisodeRecord>) -> Result<()> {
        self.refuse_under_way()?;
        self.prompter.replay_notes(&mut episodes);
        self.episodes = episodes;
        Ok(())
    }

    fn refuse_under_way(&self) -> Result<()> {
        match self.action {
            Some(_) => {
                Err(Error::Input("an episode is under way: end it with `done` first".into()))
            }
            None => Ok(()),
        }
    }

    /// Begins the next episode, and gives its first action.
    pub fn start(&mut self, agent: &mut dyn Agent, opening: Opening) -> Result<Turn> {
        self.refuse_under_way()?;
        self.episodes.push(EpisodeRecord::new(opening));
        let turn = self.take_turns(agent).inspect_err(|_| drop(self.episodes.pop()))?;
        Ok(turn.expect("an episode that goes on has an action"))
    }

    /// Shows the last action's result. Gives the next action or, once the episode is over, a note if
    /// the memory takes them.
    pub fn step(&mut self, agent: &mut dyn Agent, step: Step) -> Result<Option<Turn>> {
        let (Some((action, echo)), Some(episode)) = (self.action.take(), self.episodes.last_mut())
        else {
            return Err(Error::Input("no episode is under way: start one first".into()));
        };
        episode.push(action, step);
        episode.set_echo(echo);
        let asides = episode.asides.len();
        self.take_turns(agent).inspect_err(|_| {
            let episode = self.episodes.last_mut().expect("an episode has begun");
            (episode.note, episode.memory) = (None, None);
            episode.asides.truncate(asides);
            self.action = episode.steps.pop().map(|step| (step.action, step.echo));
        })
    }

    /// Takes every turn that the latest observation calls for, and gives the action or the note.
    fn take_turns(&mut self, agent: &mut dyn Agent) -> Result<Option<Turn>> {
        let prompter = &self.prompter;
        let number = self.episodes.len();
        let mut taken = Vec::new();
        while let Some(cue) = prompter.cue(&self.episodes[number - 1], &taken, true)? {
            let seed = prompter.turn_seed(self.seed, &self.episodes, taken.len());
            let (episode, earlier) = self.episodes.split_last_mut().expect("an episode has begun");
            let mut turn = prompter.open(&cue, earlier, (number, episode), Some(&reader(agent)))?;
            let question = prompter.question(&turn, episode.observation(), seed);
            let response = ask(agent, &[question], &self.sampling)?.remove(0);
            prompter.read(&mut turn, episode.observation(), response);
            match cue.kind {
                Kind::Act => {
                    self.action = Some((turn.content.clone(), turn.response.echo.clone()));
                    return Ok(Some(turn));
                }
                Kind::Reflect => prompter.keep_text(&turn, earlier, episode),
            }
            taken.push(turn);
        }
        Ok(taken.into_iter().rfind(Turn::is_note))
    }
}
