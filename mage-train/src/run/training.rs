//! The training loop.

use std::sync::atomic::Ordering;
use std::time::Duration;

use mage_policy::Policy;

use super::checkpoint::{Best, Stage, State};
use super::journal::Journal;
use super::snapshots::Snapshots;
use super::{Event, Run, Session};
use crate::agent::Borrowed;
use crate::error::Result;
use crate::tasks::budget;
use crate::{Config, Error, Evaluation, Group, Metrics, Report, Trainer};

/// Updates in a row without any signal before a warning is given.
const SILENT_UPDATES: u32 = 5;
/// Updates in a row without a step before the run is given up.
const STUCK_UPDATES: u32 = 20;

pub(super) struct Training<'a, 's> {
    run: &'a Run,
    session: &'a mut Session<'s>,
    trainer: Trainer<'a>,
    /// Only the rank that writes has one.
    journal: Option<Journal>,
    state: State,
    /// Whether a checkpoint holds `state`.
    is_saved: bool,
    /// The latest updates in a row that had no signal, and that took no step.
    silent: u32,
    stuck: u32,
}

impl<'a, 's> Training<'a, 's> {
    pub fn new(
        run: &'a Run,
        session: &'a mut Session<'s>,
        journal: Option<Journal>,
        state: State,
    ) -> Self {
        let mut trainer = session.trainer(&run.config);
        trainer.priorities = state.priorities.clone();
        trainer.league = state.league.clone().unwrap_or_default();
        trainer.planned_groups = state.planned_groups;
        Self { run, session, trainer, journal, state, is_saved: true, silent: 0, stuck: 0 }
    }

    pub fn run(mut self, policy: &mut dyn Policy) -> Result<()> {
        if let Stage::WarmStep(taken) = self.state.stage {
            self.warm_start(policy, taken)?;
        }
        if let Some(metrics) = self.state.unvalidated.take() {
            self.conclude(policy, metrics, &[], true)?;
        }
        let (config, Stage::Update(done)) = (&self.run.config, self.state.stage) else {
            return Ok(());
        };
        if done == 0 && (1..=config.recipe.train.updates).contains(&config.recipe.eval.every) {
            let report = self.validate(policy)?;
            self.journal.iter_mut().try_for_each(|journal| journal.record_start(&report))?;
            self.session.observer.observe(Event::Start(&report));
        }
        let mut pace = Pace::default();
        for update in done + 1..=config.recipe.train.updates {
            let batch = self.trainer.collect(&mut Borrowed(policy), update);
            let batch = self.or_save(policy, batch)?;
            let credits = self.or_save(policy, self.trainer.credits(&batch))?;
            let metrics = self.trainer.learn(policy, update, &batch, &credits)?;
            self.session.observer.observe(Event::Forecast(pace.forecast(config, &metrics)));
            self.tend_league(policy, update)?;
            (self.state.stage, self.is_saved) = (Stage::Update(update), false);
            self.state.priorities = self.trainer.priorities.clone();
            self.state.planned_groups = self.trainer.planned_groups;
            let due = update == config.recipe.train.updates
                || update.is_multiple_of(config.recipe.train.checkpoint_every);
            self.conclude(policy, metrics, &batch.groups, due)?;
        }
        Ok(())
    }

    /// Takes a snapshot if one is due after `update`.
    fn tend_league(&mut self, policy: &dyn Policy, update: u32) -> Result<()> {
        let (config, league) = (&self.run.config, &mut self.trainer.league);
        if config.has_league() && update.is_multiple_of(config.recipe.league.every) {
            let left = league.admit(update, config.recipe.league.size);
            self.session.world.rivals().keep_snapshots(|kept| Some(kept) != left);
            if self.journal.is_some() {
                let snapshots = Snapshots::of(&self.run.dir);
                snapshots.add(update, policy)?;
                left.map(|update| snapshots.remove(update)).transpose()?;
            }
            // No rank meets it before rank 0 has written it.
            self.session.team.gather(())?;
        }
        self.state.league = Some(league.clone()).filter(|league| !league.snapshots.is_empty());
        Ok(())
    }

    fn warm_start(&mut self, policy: &mut dyn Policy, taken: u32) -> Result<()> {
        let (steps, every) =
            (self.run.config.warm_steps(), self.run.config.recipe.train.checkpoint_every);
        for step in taken + 1..=steps {
            let lesson = self.or_save(policy, self.trainer.lesson(policy, step))?;
            let loss = self.trainer.imitate(policy, step, lesson)?;
            self.session.warn(self.trainer.fault_warning());
            self.session.observer.observe(Event::WarmStep { step, steps, loss });
            (self.state.stage, self.is_saved) = (Stage::WarmStep(step), false);
            self.checkpoint(policy, step < steps && step.is_multiple_of(every))?;
        }
        policy.freeze_reference();
        self.state.stage = Stage::Update(0);
        self.checkpoint(policy, true)
    }

    /// Validates an update if it is time to, records it, and saves it if that is `due`.
    fn conclude(
        &mut self,
        policy: &mut dyn Policy,
        mut metrics: Metrics,
        groups: &[Group],
        mut due: bool,
    ) -> Result<()> {
        let (config, update) = (&self.run.config, metrics.update);
        if update.is_multiple_of(config.recipe.eval.every) {
            self.state.unvalidated = Some(metrics.clone());
            let report = self.validate(policy)?;
            let score = report.score(config.recipe.meta.stop_on_win).mean;
            if self.state.best.is_none_or(|best| score > best.score) {
                (self.state.best, due) = (Some(Best { update, score }), true);
            }
            (metrics.validation, self.state.unvalidated) = (Some(report), None);
        }
        if let Some(journal) = &mut self.journal {
            if (due || update == 1) && !groups.is_empty() {
                journal.transcribe(update, groups)?;
            }
            journal.record(&metrics)?;
        }
        let updates = config.recipe.train.updates;
        self.session.observer.observe(Event::Update { metrics: &metrics, updates });
        self.warn(&metrics);
        self.checkpoint(policy, due)?;
        if self.stuck >= STUCK_UPDATES.min(updates) {
            return Err(Error::Failed(format!(
                "the last {} updates took no step: each had a gradient that was not finite, or lost every group to faults",
                self.stuck
            )));
        }
        Ok(())
    }

    fn validate(&mut self, policy: &mut dyn Policy) -> Result<Report> {
        let evaluation = Evaluation {
            stop: Some(self.session.stop),
            ..Evaluation::validation(&self.run.config)
        };
        let report =
            self.trainer.evaluate_agent(&mut Borrowed(policy), &evaluation, &mut |_| Ok(()));
        self.or_save(policy, report)
    }

    /// For work that leaves the weights alone: if it has failed, what came before it is saved.
    fn or_save<T>(&mut self, policy: &dyn Policy, result: Result<T>) -> Result<T> {
        if result.is_err()
            && !self.is_saved
            && let Err(error) = self.save(policy)
        {
            self.session.warn(format!("the last step could not be saved: {error}"));
        }
        result
    }

    /// Saves if one is `due`, or if any rank has been told to stop.
    fn checkpoint(&mut self, policy: &dyn Policy, due: bool) -> Result<()> {
        let stopping =
            self.session.team.gather(self.session.stop.load(Ordering::Relaxed))?.contains(&true);
        if due || stopping {
            self.save(policy)?;
        }
        if stopping { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn save(&mut self, policy: &dyn Policy) -> Result<()> {
        if let Some(journal) = &self.journal {
            journal.sync()?;
            self.run.checkpoints.save(&self.state, policy, &Snapshots::of(&self.run.dir))?;
            self.run.checkpoints.prune(self.state.stage, self.run.config.recipe.train.keep)?;
        }
        self.is_saved = true;
        Ok(())
    }

    fn warn(&mut self, metrics: &Metrics) {
        self.session.warn(self.trainer.fault_warning());
        self.silent = if metrics.no_signal == 1.0 { self.silent + 1 } else { 0 };
        self.stuck = if metrics.steps == 0 { self.stuck + 1 } else { 0 };
        if self.silent == SILENT_UPDATES {
            self.session.warn(format!(
                "for {SILENT_UPDATES} updates every member of every group has had the same rewards, so \
                 there is nothing to learn from. The task may be too hard or too easy, or the \
                 temperature or the group too small"
            ));
        }
        if metrics.skipped_steps > 0 {
            let (steps, update) = (metrics.skipped_steps, metrics.update);
            self.session.warn(format!(
                "update {update} skipped {steps} steps whose gradient was not finite"
            ));
        }
    }
}

/// The time and the work of the updates so far.
#[derive(Default)]
struct Pace {
    seconds: f64,
    work: f64,
}

impl Pace {
    /// The time that the updates after the `latest` will take. Under a budget they differ in size,
    /// so work is counted in distinct tokens.
    fn forecast(&mut self, config: &Config, latest: &Metrics) -> Duration {
        let train = &config.recipe.train;
        let (work, left) = match train.token_budget {
            0 => (1.0, train.updates.saturating_sub(latest.update).into()),
            _ => (latest.distinct_tokens.max(1) as f64, budget::left(config, latest.update)),
        };
        (self.seconds, self.work) = (self.seconds + latest.seconds, self.work + work);
        Duration::try_from_secs_f64(self.seconds * left / self.work).unwrap_or(Duration::MAX)
    }
}
