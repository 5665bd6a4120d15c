//! A run's settings: the defaults, under a preset, under a file, under the command line.

mod check;
mod derived;
mod entries;
mod experiment;
mod inherited;
mod layer;
mod listing;
mod migration;
mod mix;
mod opponents;
mod parts;
mod presets;
mod pretrained;
mod quotes;
mod reach;
mod source;
mod suggested;

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::{Table, Value};

pub use self::experiment::Experiment;
use self::layer::{Entry, Layer};
pub(crate) use self::mix::{FITTED, LISTS};
use self::parts::OwnParts;
pub(crate) use self::parts::{Made, MakeEnv};
pub use self::presets::presets;
pub(crate) use self::quotes::NOTE_FORM;
pub use self::reach::Reach;
use self::source::Source;
use crate::error::{Error, Result};
use crate::recipe::{KEYS, Key, MixEntry, Recipe};

/// A whole, checked configuration. Its keys are those that `mage config` prints.
#[derive(Clone, Debug)]
pub struct Config {
    /// Has every key.
    layer: Layer,
    pub(crate) recipe: Recipe,
    parts: OwnParts,
    /// One for each entry of its mix.
    mixed: Arc<[Config]>,
    /// What it stands for in a mix.
    entry: Option<MixEntry>,
}

impl Config {
    /// A preset, with `KEY=VALUE` overrides.
    pub fn preset(name: &str, overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(Layer { bases: vec![name.into()], ..Layer::default() }, overrides)
    }

    /// A TOML file, with overrides. It builds on the preset that its key `preset` names, or else on
    /// its environment's. One that `mage` wrote in full means what it did then.
    pub fn file(path: &Path, overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(Layer::written(Source::read(path)?)?, overrides)
    }

    /// A run's own file, which no preset and no default of today's enters.
    pub(crate) fn of_run(path: &Path) -> Result<Self> {
        let mut layer = Layer::file(Source::read(path)?)?;
        if let Some(key) = layer.lost_key() {
            return Err(Error::read(path, format!("it is damaged: it lacks `{key}`")));
        }
        layer.migrate();
        layer.entries.values_mut().for_each(|entry| entry.is_inherited = true);
        Self::checked(layer)
    }

    /// The overrides on the preset of the environment that they name. That is `process` if they
    /// give only `env.command` or a `mix`, and `kuhn` if they give neither.
    pub fn new(overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(Layer::default(), overrides)
    }

    /// The same with more overrides.
    pub fn with(&self, overrides: &[impl AsRef<str>]) -> Result<Self> {
        self.under(Layer::overrides(overrides)?)
    }

    /// The settings as types.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The same with the changes that `change` makes, which are checked as a file's would be.
    ///
    /// ```
    /// let config = mage_train::Config::preset("kuhn", &[""; 0])?.edit(|recipe| recipe.meta.episodes = 5)?;
    /// assert_eq!(config.get("meta.episodes").as_deref(), Some("5"));
    /// assert!(config.edit(|recipe| recipe.train.group = 0).is_err());
    /// # Ok::<(), mage_train::Error>(())
    /// ```
    pub fn edit(&self, change: impl FnOnce(&mut Recipe)) -> Result<Self> {
        let mut layer = self.edited(change)?;
        layer.follow_model(self.layer.has_tiny_model())?;
        self.of_layer(layer)
    }

    /// The same for an opponent that is `model`, which `url` may serve. No default follows it.
    pub(crate) fn for_opponent(&self, model: &str, url: &str) -> Result<Self> {
        let mut layer = self.edited(|recipe| {
            let policy = &mut recipe.policy;
            policy.model = model.into();
            policy.url = url.into();
            policy.lora_rank = 0;
            policy.known_words.clear();
            recipe.train.init_from.clear();
            recipe.parts.remove("learner");
        })?;
        for key in ["prompt.max_tokens", "policy.action_tokens", "policy.note_tokens"] {
            layer.entries.entry(key).and_modify(|entry| entry.is_inherited = true);
        }
        self.of_layer(layer)
    }

    /// Whether a file or a setting gave `key`, and not a preset.
    pub(crate) fn is_chosen(&self, key: &str) -> bool {
        self.layer.entries[key].is_chosen()
    }

    /// Whether the user has just given `key`, for the model that is to play.
    pub(crate) fn is_own(&self, key: &str) -> bool {
        self.is_chosen(key) && !self.layer.entries[key].is_inherited
    }

    /// Whether anything has given `key`, a preset included.
    #[cfg(feature = "served")]
    pub(crate) fn is_set(&self, key: &str) -> bool {
        !self.layer.entries[key].is_default()
    }

    /// The same with `value` for `key`, unless that was chosen. It then still counts as a preset's.
    pub(crate) fn defaulting(&self, key: &'static str, value: Value) -> Result<Self> {
        let mut layer = self.layer.clone();
        if !self.is_chosen(key) {
            layer.entries.entry(key).and_modify(|entry| entry.value = value);
        }
        self.of_layer(layer)
    }

    /// The same with at least `least` for `key`, unless that was chosen.
    pub(crate) fn raised(&self, key: &'static str, least: usize) -> Result<Self> {
        let now = self.layer.entries[key].value.as_integer().unwrap_or(0);
        self.defaulting(key, now.max(least as i64).into())
    }

    /// Whether an evaluation of `other` poses the same tasks, against the same opponents.
    pub(crate) fn has_test_of(&self, other: &Self) -> bool {
        let is_pool = |name: &str| name.starts_with("population.") || name.starts_with("eval.");
        let differs = |key: &Key| layer::is_of_the_task(&key.name) && !is_pool(&key.name);
        let pool = |config: &Self| config.eval_pool().ok().flatten();
        !self.differences(other).any(differs)
            && self.recipe.eval.tasks == other.recipe.eval.tasks
            && pool(self) == pool(other)
    }

    /// Whether `other` has the same environment, whatever its opponents and its number of episodes.
    pub(crate) fn has_environment_of(&self, other: &Self) -> bool {
        !self
            .differences(other)
            .any(|key| key.name.starts_with("env.") && layer::is_of_the_task(&key.name))
    }

    /// From a layer that has every key, with this one's parts.
    fn of_layer(&self, layer: Layer) -> Result<Self> {
        Ok(self.carried_to(Self::checked(layer)?))
    }

    /// The same with the parts of a program that `other` has.
    pub(crate) fn with_parts_of(&self, other: &Self) -> Self {
        Self { parts: other.parts.clone(), ..self.clone() }
    }

    fn carried_to(&self, config: Self) -> Self {
        Self { parts: self.parts.clone(), entry: self.entry.clone(), ..config }
    }

    fn edited(&self, change: impl FnOnce(&mut Recipe)) -> Result<Layer> {
        let mut recipe = self.recipe.clone();
        let mut changed = Layer::default();
        change(&mut recipe);
        let all = Value::try_from(recipe).map_err(|error| Error::Input(error.to_string()))?;
        for key in KEYS.iter() {
            let value = key.name.split('.').fold(&all, |table, part| &table[part]);
            let value = key.check(value).map_err(Error::Input)?;
            if value != *self.value(key) {
                changed.entries.insert(&key.name, Entry::new(value, "an edit".into()));
            }
        }
        changed.anchor(Path::new(""));
        let mut layer = self.layer.clone();
        layer.entries.extend(changed.entries);
        Ok(layer)
    }

    /// The table `env.options`, as your own environment's type.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.recipe.env.options.clone().into())
            .map_err(|error| self.error("env.options", error))
    }

    /// The value of `key`, as `KEY=VALUE` would give it.
    pub fn get(&self, key: &str) -> Option<String> {
        let value = &self.layer.entries.get(key)?.value;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    pub(crate) fn value(&self, key: &Key) -> &Value {
        &self.layer.entries[key.name.as_str()].value
    }

    /// The keys whose values differ from `other`'s.
    pub(crate) fn differences(&self, other: &Self) -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(|key| self.value(key) != other.value(key))
    }

    /// An error in the value of `key`, which says where that was written.
    pub(crate) fn error(&self, key: &str, cause: impl std::fmt::Display) -> Error {
        Error::Input(format!("{}: `{key}`: {cause}", self.layer.entries[key].origin))
    }

    fn build(mut top: Layer, overrides: &[impl AsRef<str>]) -> Result<Self> {
        let overrides = Layer::overrides(overrides)?;
        top.forget_reference_under(&overrides);
        top.extend(overrides.entries);
        if top.bases.is_empty() {
            let named = top.entries.get("env.name").and_then(|entry| entry.value.as_str());
            let is_own = ["env.command", mix::MIX].iter().any(|key| top.entries.contains_key(key));
            let unnamed = if is_own { "process" } else { "kuhn" };
            top.bases.push(named.unwrap_or(unnamed).into());
        }
        Self::overlaid(Layer::of_presets(&top.bases)?, top)
    }

    /// The same with the user's keys in `top`.
    fn under(&self, top: Layer) -> Result<Self> {
        Ok(self.carried_to(Self::overlaid(self.layer.clone(), top)?))
    }

    /// The same with overrides that may change the task, whose known values then no longer hold.
    pub(crate) fn evaluating(&self, overrides: &[impl AsRef<str>]) -> Result<Self> {
        self.on_another_task(Layer::overrides(overrides)?)
    }

    fn on_another_task(&self, top: Layer) -> Result<Self> {
        let mut config = self.clone();
        config.layer.forget_reference_under(&top);
        config.under(top)
    }

    /// From a `layer` that has every key, and the user's own.
    fn overlaid(mut layer: Layer, top: Layer) -> Result<Self> {
        let was_tiny = layer.has_tiny_model();
        layer.extend(top.entries.clone());
        layer.leave_to_entries(&top)?;
        layer.follow_model(was_tiny)?;
        Self::checked(layer)
    }

    /// From a layer that has every key.
    fn checked(layer: Layer) -> Result<Self> {
        let mut table = Value::Table(Table::new());
        for (name, entry) in &layer.entries {
            let place = name.split('.').fold(&mut table, |table, part| match table {
                Value::Table(table) => table.entry(part).or_insert(Table::new().into()),
                _ => unreachable!("no key is also a section"),
            });
            *place = entry.value.clone();
        }
        let recipe = table
            .try_into()
            .map_err(|error: toml::de::Error| Error::Input(error.message().into()))?;
        let config =
            Self { layer, recipe, parts: OwnParts::default(), mixed: [].into(), entry: None };
        config.check()?;
        Ok(Self { mixed: config.of_entries()?.into(), ..config })
    }
}

impl Layer {
    /// Every key, as the defaults and then each of `presets` have it.
    fn of_presets(presets: &[String]) -> Result<Self> {
        let default =
            |key: &'static Key| (key.name.as_str(), Entry::unwritten(key.default.clone()));
        let mut layer = Self { entries: KEYS.iter().map(default).collect(), ..Self::default() };
        for name in presets {
            apply(&mut layer, Self::preset(name)?)?;
        }
        Ok(layer)
    }
}

fn apply(all: &mut Layer, layer: Layer) -> Result<()> {
    for base in &layer.bases {
        apply(all, Layer::preset(base)?)?;
    }
    all.extend(layer.entries);
    Ok(())
}
