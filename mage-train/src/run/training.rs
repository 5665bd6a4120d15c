//! The training loop.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Instant;

use mage_policy::{Batching, distinct_tokens};

use super::Run;
use super::forecast::Forecast;
use super::journal::Journal;
use super::notes::{self, NoteSample};
use crate::agent::{Learner, batching};
use crate::data::{Group, Turn};
use crate::error::{Error, Result};
use crate::eval::Evaluation;
use crate::folder::{Best, RunState, Snapshots, Stage};
use crate::parts::Credit;
use crate::report::{Metrics, Report};
use crate::session::{Event, Session};
use crate::trainer::Trainer;

/// Updates in a row without any signal before a warning is given.
const SILENT_UPDATES: u32 = 5;
/// Updates in a row without a step before the run is given up.
const STUCK_UPDATES: u32 = 20;

pub(super) struct Training<'a, 's> {
    run: &'a Run,
    session: &'a mut Session<'s>,
    trainer: &'a mut Trainer,
    /// Only the rank that writes has one.
    journal: Option<Journal>,
    state: RunState,
    /// Whether a checkpoint holds `state`.
    is_saved: bool,
    /// The latest updates in a row that had no signal, and that took no step.
    silent: u32,
    stuck: u32,
    forecast: Forecast,
}

impl<'a, 's> Training<'a, 's> {
    pub fn new(
        run: &'a Run,
        session: &'a mut Session<'s>,
        trainer: &'a mut Trainer,
        journal: Option<Journal>,
        state: RunState,
    ) -> Self {
        let forecast = Forecast::new();
        Self {
            run,
            session,
            trainer,
            journal,
            state,
            is_saved: true,
            silent: 0,
            stuck: 0,
            forecast,
        }
    }

    pub fn run(mut self, learner: &mut dyn Learner) -> Result<()> {
        if let Stage::WarmStep(taken) = self.state.stage {
            self.warm_start(learner, taken)?;
        }
        if let Some(metrics) = self.state.unvalidated.take() {
            self.conclude(learner, metrics, (&[], &[]), true)?;
        }
        let (config, Stage::Update(done)) = (self.run.config(), self.state.stage) else {
            return Ok(());
        };
        if done == 0 && (1..=config.recipe.train.updates).contains(&config.recipe.eval.every) {
            let report = self.validate(learner)?;
            self.journal.iter_mut().try_for_each(|journal| journal.record_start(&report))?;
            self.state.best = Some(Best::of(0, &report));
            self.session.observer.observe(Event::Start(&report));
        }
        for update in done + 1..=config.recipe.train.updates {
            let batch = self.trainer.collect(learner, update);
            let batch = self.or_save(learner, batch)?;
            let credits = self.or_save(learner, self.trainer.credits(&batch))?;
            let metrics = self.trainer.learn(learner, update, &batch, &credits)?;
            self.forecast.time_update(config, &batch, &metrics);
            self.tend_league(learner, update)?;
            self.state.stage = Stage::Update(update);
            self.is_saved = false;
            self.tell_forecast(learner)?;
            let due = update == config.recipe.train.updates
                || update.is_multiple_of(config.recipe.train.checkpoint_every);
            self.conclude(learner, metrics, (&batch.groups, &credits), due)?;
        }
        Ok(())
    }

    /// Tells the observer how long the rest will take, once that is known.
    fn tell_forecast(&mut self, learner: &mut dyn Learner) -> Result<()> {
        let (config, stage) = (self.run.config(), self.state.stage);
        // Each request to a served model may be paid for, so it gets no trials.
        if let Some(is_due) = self.forecast.are_trials_due().filter(|_| !config.is_served())
            && self.run.ranks.gather(is_due)?.contains(&true)
        {
            // Each rank makes its trials alone, so that one that fails cannot hold up another.
            let mut spare = Trainer::among(config, self.session.world, &self.run.opponents);
            self.forecast.make_trials(&mut spare, learner, stage, self.run.ranks.size());
            // When trials are made depends on the clock, so they must leave nothing.
            batching(learner).into_iter().for_each(Batching::clear_cache);
        }
        if let Some(left) = self.forecast.after(config, stage) {
            self.session.observer.observe(Event::Forecast(left));
        }
        Ok(())
    }

    /// Keeps the notes that the policy now writes on a few validation tasks. An environment that
    /// cannot play those leaves none, and training goes on.
    fn sample_notes(&mut self, learner: &mut dyn Learner) -> Result<()> {
        let config = self.run.config();
        let (Some(journal), Stage::Update(update)) = (&self.journal, self.state.stage) else {
            return Ok(());
        };
        // Each request to a served model may be paid for.
        if config.is_served() {
            return Ok(());
        }
        let played = self.trainer.first_notes(learner, notes::TASKS).unwrap_or_default();
        let samples = Vec::from_iter(played.iter().filter_map(|own| NoteSample::of(update, own)));
        if samples.is_empty() { Ok(()) } else { journal.record_notes(update, &samples) }
    }

    /// Takes a snapshot if one is due after `update`.
    fn tend_league(&mut self, learner: &mut dyn Learner, update: u32) -> Result<()> {
        let config = self.run.config();
        let league = &mut self.trainer.league;
        if config.has_league() && update.is_multiple_of(config.recipe.league.every) {
            let left = league.admit(update, config.recipe.league.size);
            self.run.opponents.lock().keep_snapshots(|kept| Some(kept) != left);
            if self.journal.is_some() {
                let snapshots = Snapshots::of(self.run.dir());
                snapshots.add(update, learner.policy_for("a league")?)?;
                left.map(|update| snapshots.remove(update)).transpose()?;
            } else {
                learner.lend_shard()?;
            }
            // No rank meets it before rank 0 has written it.
            self.run.ranks.gather(())?;
        }
        Ok(())
    }

    fn warm_start(&mut self, learner: &mut dyn Learner, taken: u32) -> Result<()> {
        let steps = self.run.config().warm_steps();
        let every = self.run.config().recipe.train.checkpoint_every;
        for step in taken + 1..=steps {
            let start = Instant::now();
            let lesson = self.trainer.lesson(learner, step);
            let mut lesson = self.or_save(learner, lesson)?;
            let played = start.elapsed();
            let loss = self.trainer.imitate(learner, step, &mut lesson)?;
            let tokens = || distinct_tokens(&Vec::from_iter(lesson.iter().map(Turn::sample)));
            self.forecast.time_imitation(start.elapsed() - played, tokens);
            self.forecast.time_warm_step(start.elapsed());
            self.session.warn(self.trainer.fault_warning());
            self.session.observer.observe(Event::WarmStep { step, steps, loss });
            self.state.stage = Stage::WarmStep(step);
            self.is_saved = false;
            self.tell_forecast(learner)?;
            self.checkpoint(learner, step < steps && step.is_multiple_of(every))?;
        }
        learner.begin_rl();
        self.state.stage = Stage::Update(0);
        self.checkpoint(learner, true)
    }

    /// Validates an update if it is time to, records it, and saves it if that is `due`.
    fn conclude(
        &mut self,
        learner: &mut dyn Learner,
        mut metrics: Metrics,
        (groups, credits): (&[Group], &[Vec<Credit>]),
        mut due: bool,
    ) -> Result<()> {
        let config = self.run.config();
        let update = metrics.update;
        if update.is_multiple_of(config.recipe.eval.every) {
            self.state.unvalidated = Some(metrics.clone());
            let report = self.validate(learner)?;
            let latest = Best::of(update, &report);
            if self.state.best.as_ref().is_none_or(|best| latest.beats(best, config)) {
                self.state.best = Some(latest);
                due = true;
            }
            metrics.validation = Some(report);
            self.state.unvalidated = None;
        }
        if let Some(journal) = &mut self.journal {
            if (due || update == 1) && !groups.is_empty() {
                journal.transcribe(update, groups, credits)?;
            }
            journal.record(&metrics)?;
        }
        let updates = config.recipe.train.updates;
        self.session.observer.observe(Event::Update { metrics: &metrics, updates });
        self.warn(&metrics);
        self.checkpoint(learner, due)?;
        if self.stuck >= STUCK_UPDATES.min(updates) {
            return Err(Error::Failed(format!(
                "the last {} updates took no step: each had a gradient that was not finite",
                self.stuck
            )));
        }
        Ok(())
    }

    fn validate(&mut self, learner: &mut dyn Learner) -> Result<Report> {
        let evaluation = Evaluation {
            stop: Some(self.session.stop),
            ..Evaluation::validation(self.run.config())
        };
        let start = Instant::now();
        let report = self.trainer.evaluate_agent(learner, &evaluation, &mut |_| Ok(()));
        let report = self.or_save(learner, report)?;
        self.forecast.time_evaluation(start.elapsed(), report.all.tasks as usize);
        Ok(report)
    }

    /// For work that leaves the weights alone: if it has failed on any rank, what came before it is
    /// saved.
    fn or_save<T>(&mut self, learner: &mut dyn Learner, result: Result<T>) -> Result<T> {
        let result = self.run.ranks.agree(result);
        if result.is_err()
            && !self.is_saved
            && let Err(error) = self.save(learner)
        {
            self.session.warn(format!("the last step could not be saved: {error}"));
        }
        result
    }

    /// Saves if one is `due`, or if any rank has been told to stop.
    fn checkpoint(&mut self, learner: &mut dyn Learner, due: bool) -> Result<()> {
        let stopping =
            self.run.ranks.gather(self.session.stop.load(Ordering::Relaxed))?.contains(&true);
        if due || stopping {
            self.save(learner)?;
        }
        match (stopping, due) {
            (true, _) => Err(Error::Interrupted),
            (_, true) => self.sample_notes(learner),
            _ => Ok(()),
        }
    }

    fn save(&mut self, learner: &mut dyn Learner) -> Result<()> {
        if let Some(journal) = &self.journal {
            journal.sync()?;
            self.state.trainer = self.trainer.state()?;
            let snapshots = Snapshots::of(self.run.dir());
            let fill = |dir: &Path| learner.checkpoint(dir).and_then(|()| snapshots.save(dir));
            self.run.folder.checkpoints.save(&self.state, fill)?;
            self.run
                .folder
                .checkpoints
                .prune(self.state.stage, self.run.config().recipe.train.keep)?;
        } else {
            learner.lend_shard()?;
        }
        // A rank that ends takes the others with it, so none goes on before all is written.
        self.run.ranks.gather(())?;
        self.is_saved = true;
        Ok(())
    }

    fn warn(&mut self, metrics: &Metrics) {
        self.session.warn(self.trainer.fault_warning());
        self.silent = if metrics.no_signal == 1.0 { self.silent + 1 } else { 0 };
        // A method's own way of learning may choose to take no step.
        let has_tried = self.trainer.method().learning.is_none() || metrics.skipped_steps > 0;
        self.stuck = if metrics.steps == 0 && has_tried { self.stuck + 1 } else { 0 };
        if self.silent == SILENT_UPDATES && has_tried {
            self.session.warn(format!(
                "for {SILENT_UPDATES} updates every member of every group has had the same rewards, so \
                 there is nothing to learn from. The task may be too hard or too easy, or the \
                 temperature or the group too small"
            ));
        }
        if metrics.skipped_steps > 0 {
            let steps = metrics.skipped_steps;
            let update = metrics.update;
            self.session.warn(format!(
                "update {update} skipped {steps} steps whose gradient was not finite"
            ));
        }
    }
}
