//! Playing meta-episodes. They advance together, so that the agent sees one batch a turn.

mod faults;
mod history;
mod table;
mod turns;

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};

use mage_context::EpisodeRecord;
use mage_env::{Outcome, seed};
use mage_policy::{Policy, Sampling};
use rayon::prelude::*;

pub(crate) use self::faults::{Ledger, Played};
use self::history::HistoryLines;
pub(crate) use self::table::Assignment;
use self::table::{Fault, Side, Table};
use crate::agent::Prompter;
use crate::data::{is_win_or_loss, outcome};
use crate::error::Result;
use crate::{Agent, Config, Error, Kind, MetaEpisode, World};

/// Who answers the prompts.
pub(crate) enum Actor<'a> {
    Agent(&'a mut dyn Agent, Sampling),
    /// The warm start's script, spelled in this policy's tokens. With none, it plays for a corpus.
    Script(Option<&'a dyn Policy>),
    /// One of the environment's scripted opponents.
    Named(&'a str),
}

/// Whose earlier episodes a prompt shows.
#[derive(Clone, Copy)]
pub(crate) enum Recall<'a> {
    Own,
    /// Its own, as histories whatever the kind of memory.
    History,
    /// Its own, with notes that the agent of this name writes for it.
    WrittenBy(&'a str),
    Nothing,
    /// Those of the meta-episode at the same index here.
    Borrowed(&'a [&'a MetaEpisode]),
}

/// Has all who meet one prompt for a note choose among a few draws. Each still gets a true sample
/// of the policy.
#[derive(Clone, Copy)]
pub(crate) struct SharedNotes {
    pub per_prompt: NonZero<u32>,
    pub seed: u64,
}

impl SharedNotes {
    /// What replaces a turn's `own` seed.
    fn seed(self, own: u64, prompt: &str) -> u64 {
        let choice = own % u64::from(self.per_prompt.get());
        seed::derive(prompt, &[self.seed, choice])
    }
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
    pub notes: Option<SharedNotes>,
    /// How often a meta-episode is played before its fault is taken to last.
    pub attempts: u32,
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
            notes: None,
            attempts: 2,
            stop: None,
            watch: None,
        }
    }

    /// Plays each table to its end, or to its first fault.
    fn play_once(&self, tables: &mut [Table], actor: &mut Actor<'_>) -> Result<()> {
        let mut prompter = Prompter::new(self.config)?;
        if let Recall::History = self.recall {
            prompter.memory = &HistoryLines;
        }
        let mut live: Live<'_> = tables.iter_mut().collect();
        for episode in 1..=self.episodes {
            in_turn(&mut live, |table| table.announce_reset(episode));
            each(&mut live, Table::begin)?;
            self.play_episode(&prompter, &mut live, actor)?;
            if self.stop_on_win {
                live.iter()
                    .try_for_each(|table| self.check_outcome(table.episode(Side::Learner)))?;
            }
            let goes_on = |table: &&mut Table| {
                let won = outcome(table.episode(Side::Learner)) == Outcome::Win;
                episode < self.episodes && !(self.stop_on_win && won)
            };
            // A spectator also reads the notes that no later episode will.
            live.retain(|table| self.watch.is_some() || goes_on(table));
            self.learner_turn(&prompter, Kind::Reflect, &mut live, actor)?;
            if let Some(watch) = self.watch {
                live.iter().for_each(|table| watch(table.episode(Side::Learner)));
                live.retain(goes_on);
            }
            self.rival_turn(Kind::Reflect, &mut live, actor)?;
        }
        Ok(())
    }

    /// Rivals move until it is the learner's turn at every table, so that its batches stay whole.
    fn play_episode(
        &self,
        prompter: &Prompter<'_>,
        tables: &mut Live<'_>,
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        let waits = |table: &Table, side| table.fault.is_none() && table.mover == Some(side);
        let is_due = |tables: &Live<'_>, side| tables.iter().any(|table| waits(table, side));
        while let Some(side) = [Side::Rival, Side::Learner].into_iter().find(|&s| is_due(tables, s))
        {
            let all = tables.iter_mut().map(|table| &mut **table);
            let mut due: Live<'_> = all.filter(|table| waits(table, side)).collect();
            in_turn(&mut due, |table| self.check_length(table, side));
            match side {
                Side::Learner => self.learner_turn(prompter, Kind::Act, &mut due, actor)?,
                Side::Rival => self.rival_turn(Kind::Act, &mut due, actor)?,
            }
            in_turn(&mut due, |table| table.announce_step(side));
            each(&mut due, |table| table.step(side, self.turn_limit))?;
        }
        tables.retain(|table| table.fault.is_none());
        Ok(())
    }

    fn check_length(&self, table: &Table, side: Side) -> std::result::Result<(), Fault> {
        let max_turns = self.config.recipe.meta.max_turns;
        if table.moves[side as usize] < max_turns {
            return Ok(());
        }
        Err(Fault::Own(Error::Failed(format!(
            "an episode of task {} is not over after {max_turns} turns: raise meta.max_turns, \
             or end such episodes with meta.turn_limit",
            table.reset.task
        ))))
    }

    /// A reward that is merely positive does not tell whether play is to end.
    fn check_outcome(&self, episode: &EpisodeRecord) -> Result<()> {
        let reward = episode.reward();
        if episode.outcome().is_some() || is_win_or_loss(episode) || reward < 0.0 {
            return Ok(());
        }
        let cause = format!(
            "an episode paid {reward} and named no `outcome`, so it is not known to be won"
        );
        Err(self.config.error("meta.stop_on_win", cause))
    }

    fn check_stop(&self) -> Result<()> {
        let raised = self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        if raised { Err(Error::Interrupted) } else { Ok(()) }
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
