//! [`Config`], the builder of a run's settings. `resolve.rs` has the passes that make a [`Plan`] of it.

mod experiment;
mod fit;
mod limits;
mod mix;
mod parts;
mod presets;
mod resolve;
mod sizes;
mod stack;

use std::ops::Deref;
use std::path::Path;

use mage_policy::{Backend, Device};

pub use self::experiment::Experiment;
pub use self::presets::{presets, task_presets};
use self::resolve::{Sources, resolve};
use self::stack::{Base, Stack};
use crate::error::Result;
use crate::folder::RunFolder;
use crate::layers::{Layer, Origin, read_file};
use crate::plan::Plan;
use crate::recipe::{Key, Recipe};

/// A run's settings, as a preset, a file and overrides give them. Its keys are those that
/// `mage config` prints. It is always checked, and dereferences to the [`Plan`] that it resolves to.
#[derive(Clone)]
pub struct Config {
    sources: Sources,
    plan: Plan,
}

// Its parts are only ever read, so a panic leaves it whole.
impl std::panic::UnwindSafe for Config {}
impl std::panic::RefUnwindSafe for Config {}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.plan.fmt(f)
    }
}

impl Deref for Config {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl AsRef<Plan> for Config {
    fn as_ref(&self) -> &Plan {
        &self.plan
    }
}

/// A configuration that starts from the plan's values, and consults no preset again.
impl From<Plan> for Config {
    fn from(plan: Plan) -> Self {
        let stack = Stack::new(Base::Values(plan.values.clone()));
        Self { sources: Sources::new(stack, plan.program.clone()), plan }
    }
}

impl Config {
    /// A preset, with `KEY=VALUE` overrides.
    pub fn preset(name: &str, overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::of([
            Layer { presets: vec![name.into()], ..Layer::default() },
            Layer::overrides(overrides)?,
        ])
    }

    /// A TOML file, with overrides. It builds on the preset that its key `preset` names, or else on
    /// its environment's. A file that `mage` wrote in full means what it did then.
    pub fn file(path: &Path, overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::of([read_file(path)?, Layer::overrides(overrides)?])
    }

    /// The overrides, on the preset of the environment that they name. That is `process` if they
    /// give only `env.command` or a `mix`, and `kuhn` if they give neither.
    pub fn new(overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::of([Layer::overrides(overrides)?])
    }

    /// The user's `layers`, the later over the earlier.
    fn of(layers: impl IntoIterator<Item = Layer>) -> Result<Self> {
        let layers = layers.into_iter().map(mix::written_out).collect::<Result<_>>()?;
        Self::resolved(Sources::new(Stack::of(layers)?, Default::default()))
    }

    fn resolved(sources: Sources) -> Result<Self> {
        Ok(Self { plan: resolve(&sources)?, sources })
    }

    /// Resolves it again, once `change` has changed its sources.
    fn changed(&self, change: impl FnOnce(&mut Sources)) -> Result<Self> {
        let mut sources = self.sources.clone();
        change(&mut sources);
        Self::resolved(sources)
    }

    /// Adds `KEY=VALUE` overrides.
    pub fn with(&self, overrides: &[impl AsRef<str>]) -> Result<Self> {
        let top = mix::written_out(Layer::overrides(overrides)?)?;
        self.changed(|sources| sources.stack.amend(top))
    }

    /// Adds the changes that `change` makes to the recipe. They are checked as a file's would be.
    ///
    /// ```
    /// let config = mage_train::Config::preset("kuhn", &[""; 0])?.edit(|recipe| recipe.meta.episodes = 5)?;
    /// assert_eq!(config.get("meta.episodes").as_deref(), Some("5"));
    /// assert!(config.edit(|recipe| recipe.train.group = 0).is_err());
    /// # Ok::<(), mage_train::Error>(())
    /// ```
    pub fn edit(&self, change: impl FnOnce(&mut Recipe)) -> Result<Self> {
        let top = self.changes(change)?;
        self.changed(|sources| sources.stack.amend(top))
    }

    /// Adds a layer that may change the task, whose known values then no longer hold.
    pub(crate) fn evaluating(&self, top: Layer) -> Result<Self> {
        let top = mix::written_out(top)?;
        self.changed(|sources| sources.stack.push(top))
    }

    /// Takes the batch and test sizes that suit `device`, where a pretrained model's recipe set them.
    pub fn on_device(&self, device: &Device) -> Result<Self> {
        self.changed(|sources| sources.on_gpu = device.backend != Backend::Cpu && !device.software)
    }

    /// Puts the agent in `other`'s environment, or in those of its mix. It keeps its own wording
    /// wherever `other` sets none.
    ///
    /// ```
    /// use mage_train::Config;
    ///
    /// let [kuhn, bandit] = ["kuhn", "bandit"].map(|name| Config::preset(name, &[""; 0]).unwrap());
    /// let moved = kuhn.on(&bandit)?;
    /// assert_eq!(moved.recipe().meta.episodes, 10);
    /// assert_eq!(moved.get("policy.tiny.rope_theta"), kuhn.get("policy.tiny.rope_theta"));
    /// # Ok::<(), mage_train::Error>(())
    /// ```
    pub fn on(&self, other: &impl AsRef<Plan>) -> Result<Self> {
        let other = other.as_ref();
        Ok(self.moved_to(other)?.into())
    }

    /// Takes the keys that describe the model from `run`, whose weights it is to play.
    pub(crate) fn with_weights_of(&self, run: &Plan) -> Result<Self> {
        self.changed(|sources| sources.weights = Some(run.clone()))
    }

    /// Resolves it as a run records it, with the model of any run that it starts from.
    pub(crate) fn for_run(&self) -> Result<Self> {
        if self.method.trains_weights() {
            self.refuse_served()?;
        }
        let weights = RunFolder::source_of(self)?.map(|run| run.plan);
        let config = self.changed(|sources| (sources.weights, sources.is_run) = (weights, true))?;
        Ok(config.plan.into())
    }

    /// The keys that a newcomer needs, and any that the presets do not give, as a commented file that
    /// gives this configuration back.
    pub fn to_brief_toml(&self) -> String {
        let Base::Presets(names) = &self.sources.stack.base else { return self.to_toml() };
        let is_shown = |key: &Key| match self.origin(&key.name) {
            Origin::Default | Origin::ModelRecipe(_) | Origin::Preset(_) => {
                key.is_basic && self.uses(key)
            }
            _ => true,
        };
        let names = if let [name] = &names[..] {
            name.as_str().into()
        } else {
            toml::Value::from(names.clone())
        };
        let head = "The other keys are this preset's. --why shows those in effect and their origins, and --all every key.";
        format!("# {head}\npreset = {names}\n{}", self.list(is_shown, false))
    }
}
