//! A run folder: its configuration, its checkpoints, and the loop that fills it.

mod checkpoint;
mod comparison;
mod files;
mod inputs;
mod journal;
mod loading;
mod results;
mod row;
mod session;
mod snapshots;
mod start;
mod tensorboard;
mod training;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use self::checkpoint::{Checkpoints, Stage};
pub use self::results::{NotePair, Results};
pub use self::row::{Row, Tested};
pub use self::session::{Event, Observer, Session};
use crate::error::Result;
use crate::recipe::{Change, KEYS, Key};
use crate::tasks::fit;
use crate::{Config, Error};

const CONFIG: &str = "config.toml";
const CHECKPOINTS: &str = "checkpoints";
const LOCK: &str = ".lock";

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

/// A run folder.
pub struct Run {
    dir: PathBuf,
    config: Config,
    checkpoints: Checkpoints,
    /// Whether the folder was found with a run in it.
    exists: bool,
    /// Whether `env.command` has been given other arguments than those that it trained with.
    has_new_arguments: bool,
    accepts_changes: bool,
}

impl Run {
    /// A run that will go in `dir`, which must be empty or absent. Nothing is written until
    /// [`Run::train`] has loaded the model.
    pub fn new(dir: &Path, config: &Config) -> Result<Self> {
        let run = Self::of(dir, Self::settled(config)?, false);
        run.check_vacant()?;
        Ok(run)
    }

    fn of(dir: &Path, config: Config, exists: bool) -> Self {
        let checkpoints = Checkpoints(dir.join(CHECKPOINTS));
        Self {
            dir: dir.into(),
            config,
            checkpoints,
            exists,
            has_new_arguments: false,
            accepts_changes: false,
        }
    }

    /// The run in `dir` if there is one, which must be of `config`, and otherwise a new one. It
    /// has `config`'s parts.
    pub fn at(dir: &Path, config: &Config) -> Result<Self> {
        if !Self::is_in(dir) {
            return Self::new(dir, config);
        }
        let mut run = Self::open(dir)?;
        let pinned = run.config.recipe.train.schedule_updates;
        let keep_schedules = |recipe: &mut crate::recipe::Recipe| {
            let span = &mut recipe.train.schedule_updates;
            *span = if *span == 0 { pinned } else { *span };
        };
        let mut config = Self::settled(&config.edit(keep_schedules)?)?;
        for key in [fit::PROMPT, fit::NOTE] {
            let fitted = run.config.value(Key::find(key).map_err(Error::Input)?);
            config = config.defaulting(key, fitted.clone())?;
        }
        run.adopt(config)?;
        Ok(run)
    }

    /// `config` as a run records it.
    fn settled(config: &Config) -> Result<Config> {
        config.refuse_served()?;
        // Pinned now, so that a run that is later extended keeps its schedules.
        let config = config
            .with(&[format!("train.schedule_updates={}", config.schedule_updates())])?
            .with_fixed_test()?;
        Self::source_of(&config)?
            .map_or_else(|| Ok(config.clone()), |run| config.inherit(&run.config))
    }

    /// A folder in `parent` that is not yet taken: `NAME`, or else `NAME-2` and so on.
    pub fn vacant_folder(parent: &Path, name: &str) -> PathBuf {
        let plain = |c: char| if c.is_alphanumeric() || c == '_' { c } else { '-' };
        let name: String = name.to_lowercase().chars().map(plain).take(60).collect();
        let numbered =
            |n: u64| parent.join(if n == 1 { name.clone() } else { format!("{name}-{n}") });
        (1..).map(numbered).find(|dir| !dir.exists()).expect("some number is free")
    }

    /// The run in `dir`.
    pub fn open(dir: &Path) -> Result<Self> {
        if !Self::is_in(dir) {
            return Err(Error::Input(format!(
                "{} is not a run folder: it has no {CONFIG}",
                dir.display()
            )));
        }
        let config = Config::of_run(&dir.join(CONFIG)).or_else(|error| {
            // A newer format explains keys that are unknown here.
            Checkpoints(dir.join(CHECKPOINTS)).latest(&mut drop)?;
            Err(error)
        })?;
        Ok(Self::of(dir, config, true))
    }

    /// Whether `dir` holds a run.
    pub fn is_in(dir: &Path) -> bool {
        dir.join(CONFIG).is_file()
    }

    /// Changes settings for the rest of the run. Those that would make it another experiment are
    /// refused: start a new run with `train.init_from` instead.
    pub fn amend(&mut self, overrides: &[impl AsRef<str>]) -> Result<()> {
        self.adopt(self.config.with(overrides)?)
    }

    /// Lets it train on although its environment, or a file or a run that it depends on, has changed.
    pub fn accept_changes(&mut self) {
        self.accepts_changes = true;
    }

    fn adopt(&mut self, amended: Config) -> Result<()> {
        let is_raised =
            |key: &Key| amended.value(key).as_integer() > self.config.value(key).as_integer();
        let refused = |key: &&Key| match key.change {
            Change::Fixed => true,
            Change::Raisable => !is_raised(key),
            Change::Free | Change::Local => false,
        };
        if let Some(key) = amended.differences(&self.config).find(refused) {
            let names = |kinds: &[Change]| {
                let keys = KEYS.iter().filter(|key| kinds.contains(&key.change));
                keys.map(|key| key.name.as_str()).collect::<Vec<_>>().join(", ")
            };
            let (free, raisable) =
                (names(&[Change::Free, Change::Local]), names(&[Change::Raisable]));
            let cause = format!(
                "it cannot change within a run (these can: {free}; and these can rise: {raisable})"
            );
            return Err(amended.error(&key.name, cause));
        }
        self.has_new_arguments |= amended.arguments() != self.config.arguments();
        self.config =
            amended.with(&[format!("train.schedule_updates={}", amended.schedule_updates())])?;
        Ok(())
    }

    /// The run's configuration with `overrides`, for playing its model. Those that describe another
    /// model are refused.
    pub fn config_with(&self, overrides: &[impl AsRef<str>]) -> Result<Config> {
        let config = self.config.evaluating(overrides)?;
        if config.recipe.policy.url.is_empty() { config.inherit(&self.config) } else { Ok(config) }
    }

    /// The run's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The run's configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The folder of one checkpoint, once it has been verified. It holds what
    /// [`Policy::save`](mage_policy::Policy::save) wrote.
    pub fn checkpoint(
        &self,
        checkpoint: Checkpoint,
        observer: &mut dyn Observer,
    ) -> Result<PathBuf> {
        let mut latest = || {
            let state =
                self.checkpoints.latest(&mut |damage| observer.observe(Event::Warning(damage)))?;
            state.ok_or_else(|| {
                Error::Input(format!("{} has no checkpoint yet", self.dir.display()))
            })
        };
        let update = match checkpoint {
            Checkpoint::Last => return Ok(self.checkpoints.path(latest()?.stage)),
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
        Ok(self.checkpoints.path(stage))
    }

    /// [`Run::checkpoint`], and a file that keeps it from being pruned until that is dropped.
    pub(crate) fn pinned(&self, checkpoint: Checkpoint) -> Result<(PathBuf, Option<File>)> {
        let _all = self.checkpoints.hold();
        let dir = self.checkpoint(checkpoint, &mut ())?;
        let pin = checkpoint::hold(&dir);
        Ok((dir, pin))
    }

    fn check_vacant(&self) -> Result<()> {
        let dir = self.dir.display();
        if Self::is_in(&self.dir) {
            return Err(Error::Input(format!(
                "{dir} already holds a run: choose another folder, or resume that run"
            )));
        }
        // What a run that was killed before it had its configuration may have left.
        let is_ours = |name: &str| {
            name == LOCK || name.starts_with(".config") && name.ends_with(files::PARTIAL)
        };
        match fs::read_dir(&self.dir).map(|entries| {
            entries.flatten().any(|entry| !entry.file_name().to_str().is_some_and(is_ours))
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
}
