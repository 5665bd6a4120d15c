//! A run folder: its configuration, its checkpoints, and the loop that fills it.

mod checkpoint;
mod journal;
mod loading;
mod tensorboard;
mod training;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use mage_env::seed;
use mage_policy::{Blueprint, Memory, OnDownload};

use self::checkpoint::{Checkpoints, Stage, sync_folder};
use crate::error::Result;
use crate::{Config, Error, Metrics, Trainer};

const CONFIG: &str = "config.toml";
const LOCK: &str = ".lock";
const NEW_CONFIG: &str = ".config.partial";

/// Which of a run's checkpoints. Parse one from `last`, `best`, `start` or an update's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checkpoint {
    /// The newest sound one.
    Last,
    /// The one that did best in validation.
    Best,
    /// The one after this update; 0 is the policy as RL began.
    Update(u32),
}

impl FromStr for Checkpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "last" => Ok(Self::Last),
            "best" => Ok(Self::Best),
            "start" => Ok(Self::Update(0)),
            other => other.parse().map(Self::Update).map_err(|_| {
                Error::Input("expected last, best, start or an update's number".into())
            }),
        }
    }
}

/// What a run tells whoever watches it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The model is about to be loaded, and will take this much memory.
    Memory(Memory),
    /// A step of the warm start was taken.
    WarmStep {
        /// Counted from 1.
        step: u32,
        /// How many there will be.
        steps: u32,
        /// Its loss.
        loss: f64,
    },
    /// An update was made.
    Update {
        /// Its figures.
        metrics: &'a Metrics,
        /// How many updates there will be.
        updates: u32,
    },
    /// Something is wrong, but the run goes on.
    Warning(String),
}

/// Follows a run's progress. The unit type ignores it.
pub trait Observer {
    /// Called at each event.
    fn observe(&mut self, event: Event<'_>);

    /// What to tell of a download.
    fn on_download(&self) -> OnDownload {
        std::sync::Arc::new(|_, _, _| {})
    }
}

impl Observer for () {
    fn observe(&mut self, _: Event<'_>) {}
}

/// A run folder.
pub struct Run {
    dir: PathBuf,
    config: Config,
    checkpoints: Checkpoints,
    /// Whether the folder was found with a run in it.
    exists: bool,
}

impl Run {
    /// A run that will go in `dir`, which must be empty or absent. Nothing is written until
    /// [`Run::train`] has loaded the model.
    pub fn new(dir: &Path, config: &Config) -> Result<Self> {
        // Pinned now, so that a run that is later extended keeps its schedules.
        let config =
            config.with(&[format!("train.schedule_updates={}", config.schedule_updates())])?;
        let run = Self {
            dir: dir.into(),
            config,
            checkpoints: Checkpoints(dir.join("checkpoints")),
            exists: false,
        };
        run.check_vacant()?;
        Ok(run)
    }

    /// The run in `dir`.
    pub fn open(dir: &Path) -> Result<Self> {
        if !Self::is_in(dir) {
            return Err(Error::Input(format!(
                "{} is not a run folder: it has no {CONFIG}",
                dir.display()
            )));
        }
        let checkpoints = Checkpoints(dir.join("checkpoints"));
        let config = Config::of_run(&dir.join(CONFIG)).or_else(|error| {
            // A newer format explains keys that are unknown here.
            checkpoints.latest(&mut drop)?;
            Err(error)
        })?;
        Ok(Self { dir: dir.into(), config, checkpoints, exists: true })
    }

    /// Whether `dir` holds a run.
    pub fn is_in(dir: &Path) -> bool {
        dir.join(CONFIG).is_file()
    }

    /// Changes settings for the rest of the run. Those that would make it another experiment are
    /// refused: start a new run with `train.init_from` instead.
    pub fn amend(&mut self, overrides: &[impl AsRef<str>]) -> Result<()> {
        const FREE: &[&str] = &[
            "train.updates",
            "train.checkpoint_every",
            "train.keep",
            "eval.every",
            "eval.tasks",
            "eval.batch",
            "env.workers",
            "env.timeout",
            "env.data",
            "env.python",
            "env.command",
            "policy.micro_batch",
            "policy.cache_tokens",
            "policy.recompute",
            "policy.portable",
            "policy.precision",
            "policy.moments",
        ];
        let amended = self.config.with(overrides)?;
        if let Some(key) = amended.differences(&self.config).find(|key| !FREE.contains(key)) {
            return Err(amended.error(
                key,
                format!("it cannot change within a run (these can: {})", FREE.join(", ")),
            ));
        }
        self.config =
            amended.with(&[format!("train.schedule_updates={}", amended.schedule_updates())])?;
        Ok(())
    }

    /// The run's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The run's configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The weights of one checkpoint, once it has been verified.
    pub fn blueprint(
        &self,
        checkpoint: Checkpoint,
        observer: &mut dyn Observer,
    ) -> Result<Blueprint> {
        let mut latest = || {
            let state =
                self.checkpoints.latest(&mut |damage| observer.observe(Event::Warning(damage)))?;
            state.ok_or_else(|| {
                Error::Input(format!("{} has no checkpoint yet", self.dir.display()))
            })
        };
        let update = match checkpoint {
            Checkpoint::Last => return Ok(self.saved(latest()?.stage, observer)?.weights_only()),
            Checkpoint::Update(update) => update,
            Checkpoint::Best => {
                let never = || {
                    Error::Input(format!(
                        "{} has no best checkpoint: it was never validated (eval.every)",
                        self.dir.display()
                    ))
                };
                latest()?.best.ok_or_else(never)?.update
            }
        };
        let (stage, stages) = (Stage::Update(update), self.checkpoints.stages());
        if !stages.contains(&stage) {
            let names: Vec<String> = stages.iter().rev().map(|stage| stage.name()).collect();
            return Err(Error::Input(format!(
                "{} has no checkpoint at update {update}, only: {}",
                self.dir.display(),
                names.join(", ")
            )));
        }
        self.checkpoints.verify(stage)?.map_err(Error::Input)?;
        Ok(self.saved(stage, observer)?.weights_only())
    }

    fn saved(&self, stage: Stage, observer: &dyn Observer) -> Result<Blueprint> {
        // The configuration's model, unless the weights came from another run, which knows its own.
        let base = self
            .config
            .values
            .train
            .init_from
            .is_empty()
            .then_some(self.config.values.policy.model.as_str());
        Ok(Blueprint::saved(&self.checkpoints.path(stage), base, &observer.on_download())?)
    }

    fn check_vacant(&self) -> Result<()> {
        let dir = self.dir.display();
        if Self::is_in(&self.dir) {
            return Err(Error::Input(format!(
                "{dir} already holds a run: choose another folder, or continue it with --resume"
            )));
        }
        match fs::read_dir(&self.dir).map(|entries| {
            entries
                .flatten()
                .any(|entry| ![LOCK, NEW_CONFIG].map(Some).contains(&entry.file_name().to_str()))
        }) {
            Ok(true) => Err(Error::Input(format!("{dir} is not empty: choose another folder"))),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Error::Input(format!("{dir} cannot hold a run: {error}")))
            }
            _ => Ok(()),
        }
    }

    /// Takes the folder for this process, until the file is dropped or the process dies.
    fn lock(&self) -> Result<File> {
        let dir = self.dir.display();
        let file = fs::create_dir_all(&self.dir).and_then(|()| File::create(self.dir.join(LOCK)));
        let file =
            file.map_err(|error| Error::Input(format!("{dir} cannot hold a run: {error}")))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                Err(Error::Input(format!("another process is training in {dir}")))
            }
            Err(TryLockError::Error(error)) => Err(Error::write(&self.dir.join(LOCK), error)),
        }
    }

    fn write_config(&self) -> Result<()> {
        let (scratch, path) = (self.dir.join(NEW_CONFIG), self.dir.join(CONFIG));
        let write = || {
            let mut file = File::create(&scratch)?;
            file.write_all(self.config.to_toml().as_bytes())?;
            file.sync_all()?;
            fs::rename(&scratch, &path)?;
            sync_folder(&self.dir)
        };
        write().map_err(|error| Error::write(&path, error))
    }
}

impl Trainer<'_> {
    /// The weights that the configuration starts from.
    pub fn blueprint(&self, observer: &mut dyn Observer) -> Result<Blueprint> {
        let values = &self.config.values;
        if !values.train.init_from.is_empty() {
            let from = Run::open(values.train.init_from.as_ref())
                .and_then(|run| run.blueprint(Checkpoint::Last, observer));
            return from.map_err(|error| self.config.error("train.init_from", error));
        }
        if values.policy.model != "tiny" {
            return Ok(Blueprint::pretrained(&values.policy.model, &observer.on_download())?);
        }
        let corpus = self.corpus()?;
        Ok(Blueprint::tiny(
            &values.policy.tiny,
            corpus.iter().map(String::as_str),
            seed::derive("weights", &[values.seed]),
        )?)
    }
}
