//! A run folder on disk: its configuration, its checkpoints, and what it depends on.

mod checkpoint;
pub(crate) mod files;
mod inputs;
mod snapshots;
mod state;

use std::fs::File;
use std::path::{Path, PathBuf};

use mage_policy::{Blueprint, OnDownload};

use self::checkpoint::Checkpoints;
pub(crate) use self::inputs::{Inputs, test_opponents};
pub(crate) use self::snapshots::Snapshots;
pub(crate) use self::state::{Best, EnvironmentState, RunState, Stage, TrainerState};
use crate::error::{Error, Result};
use crate::layers::read_stored;
use crate::names::{Checkpoint, RUN_CONFIG};
use crate::parts::Role;
use crate::plan::{Plan, Program};
use crate::session::{Event, Observer};

const CHECKPOINTS: &str = "checkpoints";

pub(crate) struct RunFolder {
    pub dir: PathBuf,
    pub plan: Plan,
    pub checkpoints: Checkpoints,
}

impl RunFolder {
    /// Reads and writes nothing.
    pub fn new(dir: &Path, plan: Plan) -> Self {
        Self { dir: dir.into(), plan, checkpoints: Checkpoints(dir.join(CHECKPOINTS)) }
    }

    pub fn is_in(dir: &Path) -> bool {
        dir.join(RUN_CONFIG).is_file()
    }

    pub fn open(dir: &Path) -> Result<Self> {
        if !Self::is_in(dir) {
            let dir = dir.display();
            return Err(Error::Input(format!("{dir} is not a run folder: it has no {RUN_CONFIG}")));
        }
        let plan = read_stored(&dir.join(RUN_CONFIG))
            .and_then(|values| Plan::new(values, Program::default()));
        let plan = plan.or_else(|error| {
            // A newer format explains keys that are unknown here.
            Checkpoints(dir.join(CHECKPOINTS)).latest(&mut drop)?;
            Err(error)
        })?;
        Ok(Self::new(dir, plan))
    }

    /// The run that `plan` starts from, if it names one.
    pub fn source_of(plan: &Plan) -> Result<Option<Self>> {
        let dir = Some(&plan.recipe.train.init_from).filter(|dir| !dir.is_empty());
        let open = |dir: &String| Self::open(dir.as_ref());
        dir.map(open).transpose().map_err(|error| plan.error("train.init_from", error))
    }

    /// The state of one checkpoint, once that has been verified. `warn` hears of damaged ones.
    pub fn state(&self, checkpoint: Checkpoint, warn: &mut dyn FnMut(String)) -> Result<RunState> {
        let lacks = |what: &str| Error::Input(format!("{} has no {what}", self.dir.display()));
        let mut latest = || self.checkpoints.latest(warn)?.ok_or_else(|| lacks("checkpoint yet"));
        let update = match checkpoint {
            Checkpoint::Last => return latest(),
            Checkpoint::Update(update) => update,
            Checkpoint::Best => {
                let never = || lacks("best checkpoint: it was never validated (eval.every)");
                latest()?.best.ok_or_else(never)?.update
            }
        };
        let stages = self.checkpoints.stages();
        if !stages.contains(&Stage::Update(update)) {
            let names: Vec<String> = stages.iter().rev().map(|stage| stage.name()).collect();
            return Err(lacks(&format!(
                "checkpoint at update {update}, only: {}",
                names.join(", ")
            )));
        }
        self.checkpoints.verify(Stage::Update(update))?.map_err(Error::Input)
    }

    /// `plan`, with the parts that change as that checkpoint has them, if its method is this run's.
    pub fn recalling(&self, plan: &Plan, checkpoint: Checkpoint) -> Result<Plan> {
        let mut plan = plan.clone();
        if plan.recipe.train.free_notes_from > 0
            && let Stage::Update(update) = self.state(checkpoint, &mut drop)?.stage
        {
            plan = plan.after_update(update)?;
        }
        let is_same = plan.recipe.train.method == self.plan.recipe.train.method;
        match is_same && plan.has_changing_parts() {
            true => plan.restored(&self.state(checkpoint, &mut drop)?.trainer.parts),
            false => Ok(plan),
        }
    }

    /// That checkpoint's folder.
    pub fn checkpoint(
        &self,
        checkpoint: Checkpoint,
        warn: &mut dyn FnMut(String),
    ) -> Result<PathBuf> {
        Ok(self.checkpoints.path(self.state(checkpoint, warn)?.stage))
    }

    /// That checkpoint's weights.
    pub fn blueprint(
        &self,
        checkpoint: Checkpoint,
        observer: &mut dyn Observer,
    ) -> Result<Blueprint> {
        let dir =
            self.checkpoint(checkpoint, &mut |damage| observer.observe(Event::Warning(damage)))?;
        Ok(self.plan.saved_blueprint(&dir, &observer.on_download())?.weights_only())
    }

    /// Its folder, and a file that keeps it from being pruned until that is dropped.
    pub fn pinned(&self, checkpoint: Checkpoint) -> Result<(PathBuf, Option<File>)> {
        let _all = self.checkpoints.hold();
        let dir = self.checkpoint(checkpoint, &mut drop)?;
        let pin = checkpoint::hold(&dir);
        Ok((dir, pin))
    }
}

impl Plan {
    /// The model that a run with this configuration saved in `dir`.
    pub(crate) fn saved_blueprint(
        &self,
        dir: &Path,
        on_download: &OnDownload,
    ) -> Result<Blueprint> {
        self.require(&[Role::Learner])?;
        // The configuration's model, unless the weights came from another run, which knows its own.
        let recipe = &self.recipe;
        let base = recipe.train.init_from.is_empty().then_some(recipe.policy.model.as_str());
        Ok(Blueprint::saved(dir, base, on_download)?)
    }
}
