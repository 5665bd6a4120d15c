//! The training loop.

use std::sync::atomic::{AtomicBool, Ordering};

use mage_policy::{Device, Model, Policy};

use super::checkpoint::{Best, Stage, State};
use super::journal::Journal;
use super::loading::load;
use super::{Event, Observer, Run};
use crate::error::Result;
use crate::team::ALONE;
use crate::{Config, Error, Evaluation, Metrics, Report, Team, Trainer, World};

/// Updates in a row without any advantage before a warning is given.
const SILENT_UPDATES: u32 = 5;

impl Run {
    /// Trains to the end, from the last checkpoint if there is one, and returns the trained model.
    ///
    /// Once `stop` is raised, it finishes the step under way, saves a checkpoint and returns
    /// [`Error::Interrupted`].
    pub fn train(
        &mut self,
        world: &World,
        device: Device,
        stop: &AtomicBool,
        observer: &mut dyn Observer,
    ) -> Result<Model> {
        self.train_in(&ALONE, world, device, stop, observer)
    }

    /// [`Run::train`] as one rank of `team`. Every rank must see the folder; only rank 0 writes.
    pub fn train_in(
        &mut self,
        team: &Team,
        world: &World,
        device: Device,
        stop: &AtomicBool,
        observer: &mut dyn Observer,
    ) -> Result<Model> {
        let writes = team.rank() == 0;
        let held = (writes && self.exists).then(|| self.lock()).transpose()?;
        let saved =
            self.checkpoints.latest(&mut |damage| observer.observe(Event::Warning(damage)))?;
        let fresh = State { stage: Stage::WarmStep(0), best: None, priorities: Default::default() };
        let mut state = saved.clone().unwrap_or(fresh);
        let done = if let Stage::Update(done) = state.stage { done } else { 0 };
        if done > self.config.values.train.updates {
            return Err(self
                .config
                .error("train.updates", format!("the run has already made {done} updates")));
        }
        let blueprint = match saved {
            Some(state) => self.saved(state.stage, observer)?,
            None => Trainer::new(&self.config, world).blueprint(observer)?,
        };
        let mut model = load(blueprint, &self.config, device, observer)?;
        Trainer::new(&self.config, world).rehearse(&model)?;

        // This also holds rank 0 back from writing until every rank has read the folder.
        if team.gather(state.stage)?.iter().any(|&stage| stage != state.stage) {
            let dir = self.dir.display();
            return Err(Error::Input(format!("the ranks see different checkpoints in {dir}")));
        }
        let _held = match held {
            None if writes => {
                Some(self.lock().and_then(|held| self.check_vacant().map(|()| held))?)
            }
            held => held,
        };
        if writes {
            self.write_config()?;
        }
        self.exists = true;
        let priorities = state.priorities.clone();
        let mut session = Session {
            run: self,
            trainer: Trainer { config: &self.config, world, team, priorities },
            journal: writes.then(|| Journal::open(&self.dir, done)).transpose()?,
            stop,
            observer,
        };
        if let Stage::WarmStep(taken) = state.stage {
            session.warm_start(&mut model, &mut state, taken)?;
        }
        session.reinforce(&mut model, &mut state, done)?;
        // No rank goes on to read a checkpoint that rank 0 is still writing.
        team.gather(())?;
        Ok(model)
    }
}

struct Session<'a> {
    run: &'a Run,
    trainer: Trainer<'a>,
    /// Only the rank that writes has one.
    journal: Option<Journal>,
    stop: &'a AtomicBool,
    observer: &'a mut dyn Observer,
}

impl Session<'_> {
    fn warm_start(&mut self, model: &mut Model, state: &mut State, taken: u32) -> Result<()> {
        let (steps, every) =
            (self.run.config.warm_steps(), self.run.config.values.train.checkpoint_every);
        for step in taken + 1..=steps {
            let loss = self.trainer.warm_step(model, step)?;
            self.observer.observe(Event::WarmStep { step, steps, loss });
            state.stage = Stage::WarmStep(step);
            self.checkpoint(model, state, step < steps && step.is_multiple_of(every))?;
        }
        model.freeze_reference();
        state.stage = Stage::Update(0);
        self.checkpoint(model, state, true)
    }

    fn reinforce(&mut self, model: &mut Model, state: &mut State, done: u32) -> Result<()> {
        let config = &self.run.config;
        let (train, mut silent) = (&config.values.train, 0);
        for update in done + 1..=train.updates {
            let (mut metrics, groups) = self.trainer.update(model, update)?;
            (state.stage, state.priorities) =
                (Stage::Update(update), self.trainer.priorities.clone());
            let mut due = update == train.updates || update.is_multiple_of(train.checkpoint_every);
            if update.is_multiple_of(config.values.eval.every) {
                let report =
                    self.trainer
                        .evaluate(model, &Evaluation::validation(config), &mut |_| Ok(()))?;
                let score = score(config, &report);
                if state.best.is_none_or(|best| score > best.score) {
                    (state.best, due) = (Some(Best { update, score }), true);
                }
                metrics.validation = Some(report);
            }
            if let Some(journal) = &mut self.journal {
                if due || update == 1 {
                    journal.transcribe(update, &groups)?;
                }
                journal.record(&metrics)?;
            }
            self.observer.observe(Event::Update { metrics: &metrics, updates: train.updates });
            silent = if metrics.no_signal == 1.0 { silent + 1 } else { 0 };
            self.warn(&metrics, silent);
            self.checkpoint(model, state, due)?;
        }
        Ok(())
    }

    /// Saves if one is `due`, or if any rank has been told to stop.
    fn checkpoint(&self, model: &Model, state: &State, due: bool) -> Result<()> {
        let stopping = self.trainer.team.gather(self.stop.load(Ordering::Relaxed))?.contains(&true);
        if let Some(journal) = self.journal.as_ref().filter(|_| due || stopping) {
            journal.sync()?;
            self.run.checkpoints.save(state, model)?;
            self.run.checkpoints.prune(state.stage, self.run.config.values.train.keep)?;
        }
        if stopping { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn warn(&mut self, metrics: &Metrics, silent: u32) {
        if silent == SILENT_UPDATES {
            self.observer.observe(Event::Warning(format!(
                "for {silent} updates every member of every group has had the same rewards, so \
                 there is nothing to learn from. The task may be too hard or too easy, or the \
                 temperature or the group too small"
            )));
        }
        if metrics.skipped_steps > 0 {
            let (steps, update) = (metrics.skipped_steps, metrics.update);
            self.observer.observe(Event::Warning(format!(
                "update {update} skipped {steps} steps whose gradient was not finite"
            )));
        }
    }
}

/// What `best` maximises: the last episode's reward, or where a win ends play, the share ever won.
fn score(config: &Config, report: &Report) -> f64 {
    report
        .all
        .episodes
        .last()
        .map_or(0.0, |last| if config.values.meta.stop_on_win { last.pass } else { last.reward })
}
