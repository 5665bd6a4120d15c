//! A run: the loop that fills a folder, the test that ends it, and experiments made of many.

mod capacity;
mod comparison;
mod forecast;
mod journal;
mod notes;
mod results;
mod row;
mod start;
mod tensorboard;
mod training;
mod verdict;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use mage_policy::{Blueprint, Device, Model, Precision, Settings};

pub use self::notes::NoteSample;
pub use self::results::{NotePair, Results};
pub use self::row::{Row, Tested};
pub use self::verdict::{Finding, Verdict};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::folder::{Inputs, RunFolder, files};
use crate::layers::{KEYS, Layer};
use crate::names::Checkpoint;
use crate::opponents::SharedOpponents;
use crate::parts::Role;
use crate::plan::Plan;
use crate::ranks::Ranks;
use crate::recipe::{Change, Key, Recipe};
use crate::session::{Event, Observer};
use crate::trainer::Trainer;
use crate::world::World;

const LOCK: &str = ".lock";

/// A run folder, and the loop that fills it.
pub struct Run {
    folder: RunFolder,
    /// Starts from the folder's plan.
    config: Config,
    ranks: Ranks,
    opponents: SharedOpponents,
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
        let run = Self::of(RunFolder::new(dir, Plan::clone(&*config.for_run()?)), false);
        run.check_vacant()?;
        Ok(run)
    }

    fn of(folder: RunFolder, exists: bool) -> Self {
        Self {
            config: folder.plan.clone().into(),
            folder,
            ranks: Ranks::ALONE,
            opponents: SharedOpponents::default(),
            exists,
            has_new_arguments: false,
            accepts_changes: false,
        }
    }

    /// Has all of `ranks` train and test it. Every one must see the folder; only rank 0 writes.
    pub fn with_ranks(self, ranks: Ranks) -> Self {
        Self { ranks, ..self }
    }

    /// The run in `dir` if there is one, which must be of `config`, and otherwise a new one. It
    /// has `config`'s parts.
    pub fn at(dir: &Path, config: &Config) -> Result<Self> {
        if !Self::is_in(dir) {
            return Self::new(dir, config);
        }
        let mut run = Self::open(dir)?;
        let pinned = run.config.recipe.train.schedule_updates;
        let keep_schedules = |recipe: &mut Recipe| {
            let span = &mut recipe.train.schedule_updates;
            *span = if *span == 0 { pinned } else { *span };
        };
        let mut config = config.edit(keep_schedules)?.for_run()?.fitted_as(&run.config)?;
        // Training checks that the learner that it is given is the same.
        if let Some(learner) = run.config.recipe.parts.get(Role::Learner.name()) {
            config = config.naming(Role::Learner, learner)?;
        }
        run.adopt(config)?;
        Ok(run)
    }

    /// Makes `plan` the run's.
    fn set_plan(&mut self, plan: &Plan) {
        self.config = plan.clone().into();
        self.folder.plan = plan.clone();
    }

    /// A folder in `parent` that is not yet taken: `NAME`, or else `NAME-2` and so on.
    pub fn vacant_folder(parent: &Path, name: &str) -> PathBuf {
        let plain = |c: char| if c.is_alphanumeric() || c == '_' { c } else { '-' };
        let name: String = name.to_lowercase().chars().map(plain).take(60).collect();
        let numbered =
            |n: u64| parent.join(if n == 1 { name.clone() } else { format!("{name}-{n}") });
        (1..).map(numbered).find(|dir| !dir.exists()).expect("some number is free")
    }

    /// Makes such a folder, which no other process can then take, and gives it to all of `ranks`.
    pub fn claim_folder(parent: &Path, name: &str, ranks: Ranks) -> Result<PathBuf> {
        let claim = || loop {
            let dir = Self::vacant_folder(parent, name);
            match fs::create_dir_all(parent).and_then(|()| fs::create_dir(&dir)) {
                // Another process has just taken it, or has removed `parent`.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && dir.exists() => {}
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound
                        && fs::create_dir_all(parent).is_ok() => {}
                Err(error) => {
                    return Err(Error::Input(format!(
                        "{} cannot hold a run: {error}",
                        dir.display()
                    )));
                }
                Ok(()) => return Ok(dir),
            }
        };
        let own = ranks.agree(if ranks.rank() == 0 { claim() } else { Ok(PathBuf::new()) })?;
        Ok(ranks.gather(own)?.swap_remove(0))
    }

    /// Whether `config`'s `world` plays as the run's environment did, if that can be told.
    pub fn plays_alike(&self, config: &impl AsRef<Plan>, world: &World) -> Option<bool> {
        let config = config.as_ref();
        Inputs::recorded(self.dir()).ok()?.plays_alike(&Inputs::of(config, world))
    }

    /// The run in `dir`.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self::of(RunFolder::open(dir)?, true))
    }

    /// Whether `dir` holds a run.
    pub fn is_in(dir: &Path) -> bool {
        RunFolder::is_in(dir)
    }

    /// Changes settings for the rest of the run. Those that would make it another experiment are
    /// refused: start a new run with `train.init_from` instead.
    pub fn amend(&mut self, overrides: &[impl AsRef<str>]) -> Result<()> {
        self.reconfigure(|config| config.with(overrides))
    }

    /// Changes the configuration as [`amend`](Self::amend) does, for example to give it its parts again.
    pub fn reconfigure(&mut self, change: impl FnOnce(&Config) -> Result<Config>) -> Result<()> {
        self.adopt(change(self.config())?)
    }

    /// Lets it train on although its environment, or a file or a run that it depends on, has changed.
    pub fn accept_changes(&mut self) {
        self.accepts_changes = true;
    }

    fn adopt(&mut self, amended: Config) -> Result<()> {
        let old = &self.config;
        if amended.describe_mix() != old.describe_mix() {
            return Err(amended.error("mix", "its entries and weights cannot change within a run"));
        }
        let mut pairs = old.environments().iter().zip(amended.environments());
        pairs.try_for_each(|(old, new)| Self::check_change(old, new))?;
        amended.check_base_of(old)?;
        self.has_new_arguments |= amended.arguments() != old.arguments();
        let span = amended.schedule_updates();
        self.set_plan(&amended.edited(|recipe| recipe.train.schedule_updates = span)?);
        Ok(())
    }

    fn check_change(old: &Plan, amended: &Plan) -> Result<()> {
        let is_raised = |key: &Key| amended.value(key).as_integer() > old.value(key).as_integer();
        let refused = |key: &&Key| match key.change {
            Change::Fixed => true,
            Change::Raisable => !is_raised(key),
            Change::Free | Change::Local => false,
        };
        if let Some(key) = amended.differences(old).find(refused) {
            let names = |kinds: &[Change]| {
                let keys =
                    KEYS.iter().filter(|key| kinds.contains(&key.change) && key.name != "mix");
                keys.map(|key| key.name.as_str()).collect::<Vec<_>>().join(", ")
            };
            let free = names(&[Change::Free, Change::Local]);
            let raisable = names(&[Change::Raisable]);
            let was = old.value(key);
            let cause = format!(
                "it is {was} here, and it cannot change within a run (these can: {free}; and these can rise: {raisable})"
            );
            return Err(amended.error(&key.name, cause));
        }
        Ok(())
    }

    /// The run's configuration with `overrides`, for playing its model. Overrides that describe another
    /// model are refused.
    pub fn config_with(&self, overrides: &[impl AsRef<str>]) -> Result<Config> {
        self.config.evaluating(Layer::overrides(overrides)?)?.with_weights_of(&self.config)
    }

    /// The configuration for playing its model [in `other`'s environment](Config::on), with `overrides`.
    pub fn config_on(
        &self,
        other: &impl AsRef<Plan>,
        overrides: &[impl AsRef<str>],
    ) -> Result<Config> {
        let other = other.as_ref();
        let dir = self.dir().to_string_lossy().into();
        let moved = self.config.moved_to(other)?.edited(|recipe| recipe.train.init_from = dir)?;
        let moved = Config::from(moved.with_fixed_test()?);
        moved.evaluating(Layer::overrides(overrides)?)?.with_weights_of(&self.config)
    }

    /// The run's folder.
    pub fn dir(&self) -> &Path {
        &self.folder.dir
    }

    /// The run's configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The run's configuration, with the task source and the memory as one checkpoint has them.
    pub fn config_at(&self, checkpoint: Checkpoint) -> Result<Config> {
        self.recalling(self.config(), checkpoint)
    }

    /// Gives one checkpoint's task source and memory to a `config` from [`config_with`](Self::config_with)
    /// or [`config_on`](Self::config_on), whose memory would otherwise be empty.
    pub fn recalling(&self, config: &Config, checkpoint: Checkpoint) -> Result<Config> {
        if self.exists {
            Ok(self.folder.recalling(config, checkpoint)?.into())
        } else {
            Ok(config.clone())
        }
    }

    /// The folder of one checkpoint, once it has been verified. It holds what the learner saved.
    pub fn checkpoint(
        &self,
        checkpoint: Checkpoint,
        observer: &mut dyn Observer,
    ) -> Result<PathBuf> {
        self.folder.checkpoint(checkpoint, &mut |damage| observer.observe(Event::Warning(damage)))
    }

    /// The weights of one checkpoint, once it has been verified.
    pub fn blueprint(
        &self,
        checkpoint: Checkpoint,
        observer: &mut dyn Observer,
    ) -> Result<Blueprint> {
        self.folder.blueprint(checkpoint, observer)
    }

    /// Loads the weights of one checkpoint. Training may go on in the folder meanwhile.
    pub fn load(
        &self,
        checkpoint: Checkpoint,
        settings: &Settings,
        observer: &mut dyn Observer,
    ) -> Result<Model> {
        let _held = self.folder.checkpoints.hold();
        Ok(Model::load(self.blueprint(checkpoint, observer)?, settings)?)
    }

    /// Writes a checkpoint into the existing folder `dir`: as a Hugging Face model, or its `adapter`
    /// alone. It holds one tensor at a time.
    pub fn export(
        &self,
        checkpoint: Checkpoint,
        dir: &Path,
        adapter: bool,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let _held = self.folder.checkpoints.hold();
        let mut settings = self.config().settings(Device::cpu());
        let is_rounded = self.config().has_rounded_base();
        settings.precision = if is_rounded { Precision::Int4 } else { Precision::F32 };
        let write = if adapter { Blueprint::export_adapter } else { Blueprint::export };
        Ok(write(&self.blueprint(checkpoint, observer)?, &settings, dir)?)
    }

    /// One of its ranks' trainers, which meets its opponents.
    fn trainer(&self, config: &Plan, world: &World) -> Trainer {
        Trainer::among(config, world, &self.opponents).with_ranks(self.ranks)
    }

    fn check_vacant(&self) -> Result<()> {
        let dir = self.folder.dir.display();
        if Self::is_in(&self.folder.dir) {
            return Err(Error::Input(format!(
                "{dir} already holds a run: choose another folder, or resume that run"
            )));
        }
        // What a run that was killed before it had its configuration may have left.
        let is_ours = |name: &str| {
            name == LOCK || name.starts_with(".config") && name.ends_with(files::PARTIAL)
        };
        match fs::read_dir(&self.folder.dir).map(|entries| {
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
        let dir = self.folder.dir.display();
        let file = fs::create_dir_all(&self.folder.dir)
            .and_then(|()| File::create(self.folder.dir.join(LOCK)));
        let file =
            file.map_err(|error| Error::Input(format!("{dir} cannot hold a run: {error}")))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                Err(Error::Input(format!("another process is training in {dir}")))
            }
            Err(TryLockError::Error(error)) => {
                Err(Error::write(&self.folder.dir.join(LOCK), error))
            }
        }
    }
}
