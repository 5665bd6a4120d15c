//! Starting or resuming a run: what is checked before anything is written.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use mage_policy::{Device, Model, Policy};

use super::checkpoint::{Stage, State};
use super::inputs::Inputs;
use super::journal::{self, Journal};
use super::snapshots::Snapshots;
use super::training::Training;
use super::{CONFIG, Observer, Run, Session, files, loading};
use crate::error::Result;
use crate::recipe::{Change, KEYS};
use crate::team::ALONE;
use crate::{Error, Team, Trainer, World};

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
        world.rivals().device.get_or_insert_with(|| device.clone());
        let load = |run: &Self, saved: Option<&Path>, observer: &mut dyn Observer| {
            let blueprint = match saved {
                Some(dir) => run.config.saved_blueprint(dir, &observer.on_download())?,
                None => Trainer::new(&run.config, world).blueprint(observer)?,
            };
            let settings = loading::plan(&blueprint, &run.config, device, observer)?;
            Ok(Model::load(blueprint, &settings)?)
        };
        self.train_loaded(&mut Session { world, team, stop, observer }, load).map_err(Error::flat)
    }

    /// [`Run::train`] for a policy of your own. `load` is given the folder that
    /// [`Policy::save`] last wrote to, or none at the start.
    pub fn train_with<P: Policy>(
        &mut self,
        session: &mut Session<'_>,
        load: impl FnOnce(Option<&Path>) -> Result<P>,
    ) -> Result<P> {
        self.train_loaded(session, |_, saved, _| load(saved))
    }

    fn train_loaded<P: Policy>(
        &mut self,
        session: &mut Session<'_>,
        load: impl FnOnce(&Self, Option<&Path>, &mut dyn Observer) -> Result<P>,
    ) -> Result<P> {
        let writes = session.team.rank() == 0;
        let held = (writes && self.exists).then(|| self.lock()).transpose()?;
        let saved = self.checkpoints.latest(&mut |damage| session.warn(damage))?;
        let (state, recorded) = self.resume_from(saved.clone())?;
        session.world.rivals().on_download = Some(session.observer.on_download());
        session.world.check_opponents(&self.config)?;
        if !self.exists {
            self.config = self.config.fitted(session.world)?;
        }
        let mut inputs = Inputs::of(&self.config, session.world);
        if saved.is_some() {
            inputs = self.continued(inputs)?;
        }

        let dir = saved.map(|state| self.checkpoints.path(state.stage));
        let mut policy = load(self, dir.as_deref(), session.observer)?;
        let sample = session
            .trainer(&self.config)
            .rehearse(Some(&policy), state.stage < Stage::Update(0))?;
        loading::check_batches(&self.config, &sample, session.team.size())?;
        // This also holds rank 0 back from writing until every rank has read the folder.
        self.check_ranks(session.team, state.stage, &policy, &inputs)?;

        let _held = match held {
            None if writes => {
                Some(self.lock().and_then(|held| self.check_vacant().map(|()| held))?)
            }
            held => held,
        };
        if writes {
            files::replace(&self.dir, CONFIG, self.config.to_toml().as_bytes())?;
            inputs.write(&self.dir)?;
        }
        self.exists = true;
        let journal = writes.then(|| Journal::open(&self.dir, recorded)).transpose()?;
        let snapshots = Snapshots::of(&self.dir);
        if writes {
            snapshots.restore(&self.checkpoints.path(state.stage))?;
        }
        // No rank meets a snapshot before rank 0 has put it in place.
        session.team.gather(())?;
        session.world.rivals().league = Some(snapshots.0.clone());
        let trained = Training::new(self, session, journal, state).run(&mut policy);
        session.world.rivals().keep_snapshots(|_| false);
        let cleared = if writes { snapshots.clear() } else { Ok(()) };
        trained.and(cleared)?;
        // No rank goes on to read a checkpoint that rank 0 is still writing.
        session.team.gather(())?;
        Ok(policy)
    }

    /// The inputs to record, if the run may go on with those of `now`.
    fn continued(&self, now: Inputs) -> Result<Inputs> {
        let before = Inputs::recorded(&self.dir)?;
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
    fn resume_from(&self, saved: Option<State>) -> Result<(State, u32)> {
        let fresh = State {
            stage: Stage::WarmStep(0),
            best: None,
            priorities: Default::default(),
            league: None,
            planned_groups: None,
            unvalidated: None,
        };
        let state = saved.unwrap_or(fresh);
        let Stage::Update(done) = state.stage else {
            return match journal::recorded_updates(&self.dir)? {
                0 => Ok((state, 0)),
                made => Err(Error::read(
                    &self.dir,
                    format!(
                        "it is damaged: it has made {made} updates, and has no checkpoint of any"
                    ),
                )),
            };
        };
        if done > self.config.recipe.train.updates {
            return Err(self
                .config
                .error("train.updates", format!("the run has already made {done} updates")));
        }
        let recorded = done.saturating_sub(state.unvalidated.is_some().into());
        journal::first_updates(&self.dir, recorded)?;
        Ok((state, recorded))
    }

    /// Ranks that began differently would add up the gradients of different runs.
    fn check_ranks(
        &self,
        team: &Team,
        stage: Stage,
        policy: &dyn Policy,
        inputs: &Inputs,
    ) -> Result<()> {
        let shared = KEYS.iter().filter(|key| key.change != Change::Local);
        let keys =
            shared.map(|key| (format!("`{}`", key.name), self.config.value(key).to_string()));
        let others = [
            (format!("the checkpoints that they see in {}", self.dir.display()), stage.name()),
            ("their weights".into(), format!("{:x}", policy.checksum().unwrap_or(0))),
            (
                "their copies of the files that the keys name".into(),
                format!("{:x?}", inputs.checksums()),
            ),
        ];
        let (names, values): (Vec<_>, Vec<_>) = keys.chain(others).unzip();
        let all = team.gather(values)?;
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
