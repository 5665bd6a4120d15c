//! A run's settings: the defaults, under a preset, under a file, under the command line.

mod derived;
mod experiment;
mod keys;
mod layer;
mod presets;
mod source;
pub(crate) mod values;

use std::fmt::Write;
use std::path::Path;

use toml::{Table, Value};

pub use self::experiment::Experiment;
use self::keys::KEYS;
use self::layer::{Entry, Layer};
pub use self::presets::presets;
use self::values::Values;
use crate::Error;
use crate::error::Result;

/// A whole, checked configuration. Its keys are those that `mage config` prints.
#[derive(Clone, Debug)]
pub struct Config {
    /// Has every key.
    layer: Layer,
    pub(crate) values: Values,
}

impl Config {
    /// A preset, with `KEY=VALUE` overrides.
    pub fn preset(name: &str, overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(Layer { bases: vec![name.into()], ..Layer::default() }, overrides)
    }

    /// A TOML file, with overrides. It builds on the preset that its key `preset` names, or else on
    /// its environment's.
    pub fn file(path: &Path, overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(Layer::file(path)?, overrides)
    }

    /// A run's own file. A key that is newer than the run takes its default, which is what the run
    /// did, whatever a preset now says.
    pub(crate) fn of_run(path: &Path) -> Result<Self> {
        let mut layer = Layer::file(path)?;
        for key in KEYS.iter().filter(|key| keys::SINCE_FORMAT_1.contains(&key.name.as_str())) {
            layer.entries.entry(&key.name).or_insert_with(|| Entry::default_of(key));
        }
        Self::build(layer, &[""; 0])
    }

    /// The preset of the environment that the overrides name, or else `kuhn`, with those overrides.
    pub fn new(overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(Layer::default(), overrides)
    }

    /// The same with more overrides.
    pub fn with(&self, overrides: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(self.layer.clone(), overrides)
    }

    /// The value of `key`, as `KEY=VALUE` would give it.
    pub fn get(&self, key: &str) -> Option<String> {
        let value = &self.layer.entries.get(key)?.value;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// Every key with its value and a comment, as a file that gives this configuration back.
    pub fn to_toml(&self) -> String {
        let (mut text, mut open) = (String::new(), "");
        for key in KEYS.iter() {
            let (section, name) = key.name.rsplit_once('.').unwrap_or(("", &key.name));
            // Writing to a string cannot fail.
            if std::mem::replace(&mut open, section) != section {
                let _ = writeln!(text, "\n[{section}]");
            }
            let _ = writeln!(
                text,
                "# {}\n{name} = {}",
                key.about,
                self.layer.entries[key.name.as_str()].value
            );
        }
        text
    }

    /// The keys whose values differ from `other`'s.
    pub(crate) fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> {
        let differs =
            |name: &&str| self.layer.entries[name].value != other.layer.entries[name].value;
        self.layer.entries.keys().copied().filter(differs)
    }

    /// An error in the value of `key`, which says where that was written.
    pub(crate) fn error(&self, key: &str, cause: impl std::fmt::Display) -> Error {
        Error::Input(format!("{}: `{key}`: {cause}", self.layer.entries[key].origin))
    }

    fn build(mut top: Layer, overrides: &[impl AsRef<str>]) -> Result<Self> {
        top.entries.extend(Layer::overrides(overrides)?.entries);
        if top.bases.is_empty() {
            let named = top.entries.get("env.name").and_then(|entry| entry.value.as_str());
            top.bases.push(named.unwrap_or("kuhn").into());
        }
        let default = |key: &'static keys::Key| (key.name.as_str(), Entry::default_of(key));
        let mut layer = Layer { bases: Vec::new(), entries: KEYS.iter().map(default).collect() };
        apply(&mut layer, top)?;

        let mut table = Value::Table(Table::new());
        for (name, entry) in &layer.entries {
            let place = name.split('.').fold(&mut table, |table, part| match table {
                Value::Table(table) => table.entry(part).or_insert(Table::new().into()),
                _ => unreachable!("no key is also a section"),
            });
            *place = entry.value.clone();
        }
        let values = table
            .try_into()
            .map_err(|error: toml::de::Error| Error::Input(error.message().into()))?;
        let config = Self { layer, values };
        config.check()?;
        Ok(config)
    }
}

fn apply(all: &mut Layer, layer: Layer) -> Result<()> {
    for base in &layer.bases {
        apply(all, Layer::preset(base)?)?;
    }
    all.entries.extend(layer.entries);
    Ok(())
}
