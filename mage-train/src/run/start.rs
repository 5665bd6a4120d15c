//! Starting or resuming a run: what is checked before anything is written.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use mage_policy::{Device, Model, Policy};

use super::journal::{self, Journal};
use super::training::Training;
use super::{Run, capacity};
use crate::agent::Learner;
use crate::error::{Error, Result};
use crate::folder::{Inputs, RunState, Snapshots, Stage, TrainerState, files};
use crate::layers::KEYS;
use crate::names::RUN_CONFIG;
use crate::parts::Role;
use crate::recipe::Change;
use crate::session::{Observer, Session};
use crate::world::World;

impl Run {
    /// Trains to the end, from the last checkpoint if there is one, and returns the trained model.
    ///
    /// Once `stop` is raised, it finishes the step under way, saves a checkpoint and returns
    /// [`Error::Interrupted`]. Among several ranks the model is [one shard](Model::leave_peers).
    pub fn train(
        &mut self,
        world: &World,
        device: Device,
        stop: &AtomicBool,
        observer: &mut dyn Observer,
    ) -> Result<Model> {
        self.opponents.lock().device = Some(device.clone());
        let load = |run: &Self, saved: Option<&Path>, observer: &mut dyn Observer| {
            let blueprint = match saved {
                Some(dir) => run.config().saved_blueprint(dir, &observer.on_download())?,
                None => run.trainer(run.config(), world).blueprint(observer)?,
            };
            let settings = capacity::plan(&blueprint, run.config(), device, run.ranks, observer)?;
            Ok(Model::load(blueprint, &settings)?)
        };
        let mut model = self.train_loaded(&mut Session { world, stop, observer }, load)?;
        model.leave_peers();
        Ok(model)
    }

    /// [`Run::train`] for a learner of your own. `load` is given the folder that it last saved
    /// itself to, or none at the start.
    pub fn train_with<L: Learner>(
        &mut self,
        session: &mut Session<'_>,
        load: impl FnOnce(Option<&Path>) -> Result<L>,
    ) -> Result<L> {
        self.train_loaded(session, |_, saved, _| load(saved))
    }

    fn train_loaded<L: Learner>(
        &mut self,
        session: &mut Session<'_>,
        load: impl FnOnce(&Self, Option<&Path>, &mut dyn Observer) -> Result<L>,
    ) -> Result<L> {
        let world = session.world;
        let writes = self.ranks.rank() == 0;
        let held = (writes && self.exists).then(|| self.lock()).transpose()?;
        self.config().require_to_train()?;
        let saved = self.folder.checkpoints.latest(&mut |damage| session.warn(damage))?;
        let (state, recorded) = self.resume_from(saved.clone())?;
        self.opponents.lock().on_download = Some(session.observer.on_download());
        self.trainer(self.config(), world).check_opponents()?;
        if !self.exists {
            self.set_plan(&*self.config.fitted_for_training(world)?);
        }
        let mut inputs = Inputs::of(self.config(), world);
        if saved.is_some() {
            inputs = self.continued(inputs)?;
        }

        let checkpoint = self.folder.checkpoints.path(state.stage);
        let mut learner = load(self, saved.map(|_| checkpoint.as_path()), session.observer)?;
        self.name_learner(&mut learner)?;
        let mut trainer = self.trainer(self.config(), world);
        trainer.restore(&state.trainer)?;
        if let Stage::Update(made) = state.stage {
            trainer.updates_made = made;
        }
        // A learner that will imitate nothing need not be able to.
        let can_imitate = self.config().warm_steps() > 0 || learner.policy().is_some();
        let samples =
            trainer.rehearse(can_imitate.then_some(&learner), state.stage < Stage::Update(0))?;
        for (own, sample) in self.config().environments().iter().zip(&samples) {
            capacity::check_batches(own, sample, self.ranks.size())?;
        }
        // This also holds rank 0 back from writing until every rank has read the folder.
        self.check_ranks(state.stage, &mut learner, &inputs)?;

        let _held = match held {
            None if writes => {
                Some(self.lock().and_then(|held| self.check_vacant().map(|()| held))?)
            }
            held => held,
        };
        self.exists = true;
        let snapshots = Snapshots::of(self.dir());
        let mut journal = None;
        if writes {
            files::replace(self.dir(), RUN_CONFIG, self.config().to_toml().as_bytes())?;
            inputs.write(self.dir())?;
            journal = Some(Journal::open(self.dir(), recorded)?);
            snapshots.restore(&checkpoint)?;
        }
        // No rank meets a snapshot before rank 0 has put it in place.
        self.ranks.gather(())?;
        self.opponents.lock().league = Some(snapshots.clone());
        let trained = Training::new(self, session, &mut trainer, journal, state).run(&mut learner);
        self.opponents.lock().keep_snapshots(|_| false);
        let cleared = if writes { snapshots.clear() } else { Ok(()) };
        trained.and(cleared)?;
        self.set_plan(&self.config.restored(&trainer.state()?.parts)?);
        // No rank goes on to read a checkpoint that rank 0 is still writing.
        self.ranks.gather(())?;
        Ok(learner)
    }

    /// Records what `learner` is, or in a run that has begun checks that it is the same.
    fn name_learner(&mut self, learner: &mut dyn Learner) -> Result<()> {
        if self.config().has_league() {
            learner.policy_for("a league")?;
        }
        let named = self.config().naming(Role::Learner, learner.name())?;
        if self.exists && named.recipe.parts != self.config().recipe.parts {
            return Err(self.config().error("parts", "the run was trained with another learner"));
        }
        self.set_plan(&named);
        Ok(())
    }

    /// The inputs to record, if the run may go on with those of `now`.
    fn continued(&self, now: Inputs) -> Result<Inputs> {
        let before = Inputs::recorded(self.dir())?;
        let change =
            now.change_since(&before).or(self.has_new_arguments.then(|| "env.command".into()));
        match change {
            Some(what) if !self.accepts_changes => Err(Error::Input(format!(
                "{what} has changed since this run last trained. Start another from it with \
                 train.init_from, or go on in this one with --accept-changes"
            ))),
            change => Ok(now.after(&before, change.is_some())),
        }
    }

    /// The state to go on from, and the updates that the metrics must hold for it.
    fn resume_from(&self, saved: Option<RunState>) -> Result<(RunState, u32)> {
        let trainer = TrainerState::default();
        let fresh = RunState { stage: Stage::WarmStep(0), best: None, trainer, unvalidated: None };
        let state = saved.unwrap_or(fresh);
        let Stage::Update(done) = state.stage else {
            return match journal::recorded_updates(self.dir())? {
                0 => Ok((state, 0)),
                made => Err(Error::read(
                    self.dir(),
                    format!(
                        "it is damaged: it has made {made} updates, and has no checkpoint of any"
                    ),
                )),
            };
        };
        if done > self.config().recipe.train.updates {
            return Err(self
                .config()
                .error("train.updates", format!("the run has already made {done} updates")));
        }
        let recorded = done.saturating_sub(state.unvalidated.is_some().into());
        journal::first_updates(self.dir(), recorded)?;
        Ok((state, recorded))
    }

    /// Ranks that began differently would add up the gradients of different runs.
    fn check_ranks(&self, stage: Stage, learner: &mut dyn Learner, inputs: &Inputs) -> Result<()> {
        let entries = self.config().environments();
        let shared = KEYS.iter().filter(|key| key.change != Change::Local);
        let keys = shared.map(|key| {
            let values = entries.iter().map(|own| own.value(key).to_string());
            (format!("`{}`", key.name), values.collect::<Vec<_>>().join(", "))
        });
        let keys = [("`mix`".into(), self.config.describe_mix())].into_iter().chain(keys);
        let weights = learner.policy().and_then(Policy::trained_weights);
        let checksum = weights.as_ref().and_then(|own| own.checksum()).unwrap_or(0);
        let is_sharded = weights.is_some_and(|own| own.is_sharded());
        let others = [
            (format!("the checkpoints that they see in {}", self.dir().display()), stage.name()),
            ("their weights".into(), format!("{checksum:x}")),
            ("whether the tuned engine runs the model".into(), is_sharded.to_string()),
            (
                "their copies of the files that the keys name".into(),
                format!("{:x?}", inputs.checksums()),
            ),
        ];
        let (names, values): (Vec<_>, Vec<_>) = keys.chain(others).unzip();
        let all = self.ranks.gather(values)?;
        for (rank, theirs) in all.iter().enumerate() {
            if let Some((name, (a, b))) =
                names.iter().zip(all[0].iter().zip(theirs)).find(|(_, (a, b))| a != b)
            {
                return Err(Error::Input(format!(
                    "ranks 0 and {rank} differ in {name}: {a} and {b}"
                )));
            }
        }
        Ok(())
    }
}
