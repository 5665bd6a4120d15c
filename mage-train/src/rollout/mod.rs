//! Playing meta-episodes. They advance together, so that the agent sees one batch a turn.

mod faults;
mod table;

use std::sync::atomic::{AtomicBool, Ordering};

use mage_context::EpisodeRecord;
use mage_env::{Outcome, seed};
use mage_policy::{Policy, Sampling};
use rayon::prelude::*;

pub(crate) use self::faults::{Ledger, Played};
pub(crate) use self::table::Assignment;
use self::table::{Fault, Table};
use crate::agent::{self, Prompter, Tokens, script};
use crate::data::outcome;
use crate::error::Result;
use crate::{Agent, Config, Error, Kind, MetaEpisode, Question, Turn, World};

/// The steps of an episode whose whole prompts a corpus holds. Later ones add only their
/// observations, so that it grows no faster than the turns.
const CORPUS_STEPS: usize = 32;

/// Who answers the prompts.
pub(crate) enum Actor<'a> {
    Agent(&'a mut dyn Agent, Sampling),
    /// The warm start's script, spelled in this policy's tokens. With none, it plays for a corpus.
    Script(Option<&'a dyn Policy>),
}

/// Whose earlier episodes a prompt shows.
#[derive(Clone, Copy)]
pub(crate) enum Recall<'a> {
    Own,
    Nothing,
    /// Those of the meta-episode at the same index here.
    Borrowed(&'a [&'a MetaEpisode]),
}

/// A spectator of finished episodes.
pub(crate) type Watch<'a> = dyn Fn(&EpisodeRecord) + Sync + 'a;

#[derive(Clone, Copy)]
pub(crate) struct Rollout<'a> {
    pub config: &'a Config,
    pub world: &'a World,
    pub episodes: u32,
    pub stop_on_win: bool,
    pub turn_limit: Option<usize>,
    pub recall: Recall<'a>,
    pub stop: Option<&'a AtomicBool>,
    pub watch: Option<&'a Watch<'a>>,
}

/// The tables that are still playing.
type Live<'t> = Vec<&'t mut Table>;

impl<'a> Rollout<'a> {
    /// Meta-episodes as an evaluation plays them.
    pub fn new(config: &'a Config, world: &'a World) -> Self {
        let meta = &config.recipe.meta;
        Self {
            config,
            world,
            episodes: meta.episodes,
            stop_on_win: meta.stop_on_win,
            turn_limit: config.turn_limit(u32::MAX),
            recall: Recall::Own,
            stop: None,
            watch: None,
        }
    }

    /// Plays each table to its end, or to its first fault.
    fn play_once(&self, tables: &mut [Table], actor: &mut Actor<'_>) -> Result<()> {
        let prompter = Prompter::new(self.config)?;
        let mut live: Live<'_> = tables.iter_mut().collect();
        for episode in 1..=self.episodes {
            in_turn(&mut live, |table| table.announce_reset(episode));
            each(&mut live, Table::begin)?;
            self.play_episode(&prompter, &mut live, actor)?;
            let goes_on = |table: &&mut Table| {
                let won = outcome(table.episode()) == Outcome::Win;
                episode < self.episodes && !(self.stop_on_win && won)
            };
            // A spectator also reads the notes that no later episode will.
            live.retain(|table| self.watch.is_some() || goes_on(table));
            if prompter.memory.takes_notes() && matches!(self.recall, Recall::Own) {
                self.answer(&prompter, Kind::Reflect, &mut live, actor)?;
                for table in &mut live {
                    let (turn, episode) = table.open();
                    episode.note = turn.valid.then(|| turn.content.clone());
                }
            }
            if let Some(watch) = self.watch {
                live.iter().for_each(|table| watch(table.episode()));
                live.retain(goes_on);
            }
        }
        Ok(())
    }

    fn play_episode(
        &self,
        prompter: &Prompter<'_>,
        tables: &mut Live<'_>,
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        let mut live: Live<'_> = tables.iter_mut().map(|table| &mut **table).collect();
        let max_turns = self.config.recipe.meta.max_turns;
        for turn in 1..=max_turns {
            if live.is_empty() {
                break;
            }
            self.answer(prompter, Kind::Act, &mut live, actor)?;
            in_turn(&mut live, Table::announce_step);
            each(&mut live, |table| table.step(self.turn_limit == Some(turn)))?;
            live.retain(|table| !table.episode().done());
        }
        in_turn(&mut live, |table| {
            Err(Fault::Own(Error::Failed(format!(
                "an episode of task {} is not over after {max_turns} turns: raise meta.max_turns, \
                 or end such episodes with meta.turn_limit",
                table.reset.task
            ))))
        });
        tables.retain(|table| table.fault.is_none());
        Ok(())
    }

    /// Opens a turn at each table, and fills in its response and what that says.
    fn answer(
        &self,
        prompter: &Prompter<'_>,
        kind: Kind,
        tables: &mut Live<'_>,
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        self.check_stop()?;
        let (agent, sampling) = match actor {
            Actor::Agent(agent, sampling) => (agent, sampling),
            Actor::Script(policy) => {
                return each(tables, |table| self.follow_script(prompter, kind, table, *policy));
            }
        };
        let tokens = |text: &str| agent.tokens(text);
        each(tables, |table| self.open_turn(prompter, kind, table, Some(&tokens)))?;
        if tables.is_empty() {
            return Ok(());
        }
        let questions = tables.iter().map(|table| {
            let seed = prompter.turn_seed(table.reset.seed, &table.played.episodes);
            Question {
                stop: self.stop,
                ..prompter.question(table.turn(), table.episode().observation(), seed)
            }
        });
        let responses = agent::ask(&mut **agent, &questions.collect::<Vec<_>>(), sampling);
        self.check_stop()?;
        for (table, response) in tables.iter_mut().zip(responses?) {
            let (turn, episode) = table.open();
            prompter.read(turn, episode.observation(), response);
        }
        Ok(())
    }

    fn check_stop(&self) -> Result<()> {
        let raised = self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        if raised { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn follow_script(
        &self,
        prompter: &Prompter<'_>,
        kind: Kind,
        table: &mut Table,
        policy: Option<&dyn Policy>,
    ) -> std::result::Result<(), Fault> {
        match policy {
            Some(policy) => {
                self.open_turn(prompter, kind, table, Some(&|text| agent::tokens(policy, text)))?
            }
            None if kind == Kind::Act && table.episode().steps.len() > CORPUS_STEPS => {
                let prompt = table.episode().observation().text.clone();
                table.played.turns.push(Turn { prompt, ..Turn::default() });
            }
            None => self.open_turn(prompter, kind, table, None)?,
        }
        let warm_start = &self.config.recipe.warm_start;
        let advice =
            if kind == Kind::Act && warm_start.teacher { table.env.teacher() } else { None };
        let mut rng =
            seed::rng("script", &[prompter.turn_seed(table.reset.seed, &table.played.episodes)]);
        let (turn, episode) = table.open();
        let (taught, played) = match kind {
            Kind::Act => script::action(episode, advice, warm_start.noise, &mut rng),
            Kind::Reflect => {
                let note = script::note(episode, &warm_start.note);
                (note.clone(), note)
            }
        };
        prompter.spell(turn, episode.observation(), &taught, policy).map_err(Fault::Own)?;
        turn.content = played;
        Ok(())
    }

    fn open_turn(
        &self,
        prompter: &Prompter<'_>,
        kind: Kind,
        table: &mut Table,
        tokens: Option<&Tokens<'_>>,
    ) -> std::result::Result<(), Fault> {
        let number = table.played.episodes.len();
        let earlier = match self.recall {
            Recall::Own => &table.played.episodes[..number - 1],
            Recall::Nothing => &[],
            Recall::Borrowed(others) => &others[table.index].episodes[..number - 1],
        };
        let turn = prompter.open(kind, earlier, (number, table.episode()), tokens);
        table.played.turns.push(turn.map_err(Fault::Own)?);
        Ok(())
    }
}

/// Runs `work` at every table, on all cores. Those at which it fails leave.
fn each(
    tables: &mut Live<'_>,
    work: impl Fn(&mut Table) -> std::result::Result<(), Fault> + Sync,
) -> Result<()> {
    tables.par_iter_mut().for_each(|table| table.fault = work(table).err());
    for table in tables.iter() {
        if let Some(Fault::Fatal(error)) = &table.fault {
            return Err(error.clone());
        }
    }
    tables.retain(|table| table.fault.is_none());
    Ok(())
}

/// The same in order, for work that does not wait.
fn in_turn(tables: &mut Live<'_>, work: impl Fn(&mut Table) -> std::result::Result<(), Fault>) {
    tables.retain_mut(|table| {
        table.fault = work(table).err();
        table.fault.is_none()
    });
}
