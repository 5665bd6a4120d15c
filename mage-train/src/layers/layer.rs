//! A set of checked values, and how one set goes over another.

use std::collections::BTreeMap;
use std::ops::Index;
use std::path::Path;

use toml::{Table, Value};

use super::origin::Origin;
use super::table::{KEYS, key};
use crate::error::{Error, Result};
use crate::recipe::{ModelKind, Recipe};

/// A checked value, and where it came from.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub value: Value,
    pub origin: Origin,
    /// In a table that went over a stored one, the names that it keeps from that.
    stored_names: Vec<String>,
}

impl Entry {
    pub fn new(value: impl Into<Value>, origin: Origin) -> Self {
        Self { value: value.into(), origin, stored_names: Vec::new() }
    }

    /// Whether its table's value for `name` came from a run's folder.
    pub fn stores(&self, name: &str) -> bool {
        self.origin.is_stored() || self.stored_names.iter().any(|stored| stored == name)
    }

    pub fn text(&self) -> &str {
        self.value.as_str().unwrap_or_default()
    }
}

/// Values for some keys, as one file or preset gives them, or for all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    /// The presets that it builds on, the later over the earlier.
    pub presets: Vec<String>,
    /// Where it names them, if it is from a file.
    pub presets_origin: Option<Origin>,
    pub entries: BTreeMap<&'static str, Entry>,
}

impl Index<&str> for Layer {
    type Output = Entry;

    fn index(&self, name: &str) -> &Entry {
        &self.entries[name]
    }
}

impl FromIterator<(&'static str, Entry)> for Layer {
    fn from_iter<I: IntoIterator<Item = (&'static str, Entry)>>(entries: I) -> Self {
        Self { entries: entries.into_iter().collect(), ..Self::default() }
    }
}

impl Layer {
    /// Every key's default.
    pub fn defaults() -> Self {
        KEYS.iter()
            .map(|key| (&*key.name, Entry::new(key.default.clone(), Origin::Default)))
            .collect()
    }

    /// Puts `top` over it. A table gains the names of `top`'s, and keeps the rest of its own.
    pub fn extend(&mut self, top: Self) {
        for (name, mut entry) in top.entries {
            if let Some(under @ Entry { value: Value::Table(old), .. }) = self.entries.get(name)
                && let Value::Table(new) = &mut entry.value
                && !matches!(entry.origin, Origin::Edit)
            {
                let kept = old.keys().filter(|name| under.stores(name) && !new.contains_key(*name));
                entry.stored_names = kept.cloned().collect();
                let both: BTreeMap<_, _> = old.clone().into_iter().chain(new.clone()).collect();
                *new = both.into_iter().collect();
            }
            self.entries.insert(name, entry);
        }
    }

    /// Takes those of `offered` whose keys the user has not set.
    pub fn offer(&mut self, offered: Self) {
        for (name, entry) in offered.entries {
            if !self[name].origin.is_chosen() {
                self.entries.insert(name, entry);
            }
        }
    }

    /// Makes its paths absolute, taking them to be relative to `dir`.
    pub fn anchor(&mut self, dir: &Path) {
        for (name, entry) in &mut self.entries {
            key(name).into_iter().for_each(|key| key.anchor(&mut entry.value, dir));
        }
    }

    /// The kind of model, if it has every key.
    pub fn model(&self) -> ModelKind {
        ModelKind::of(self["policy.model"].text(), self["policy.url"].text())
    }

    /// Its values as types, if it has every key.
    pub fn recipe(&self) -> Result<Recipe> {
        let mut table = Value::Table(Table::new());
        for (name, entry) in &self.entries {
            let place = name.split('.').fold(&mut table, |table, part| match table {
                Value::Table(table) => table.entry(part).or_insert(Table::new().into()),
                _ => unreachable!("no key is also a section"),
            });
            *place = entry.value.clone();
        }
        table.try_into().map_err(|error: toml::de::Error| Error::Input(error.message().into()))
    }

    /// The values in which `recipe` differs from it, checked as a file's would be.
    pub fn changes_in(&self, recipe: &Recipe) -> Result<Self> {
        let all = Value::try_from(recipe).map_err(|error| Error::Input(error.to_string()))?;
        let mut changes = Self::default();
        for key in KEYS.iter() {
            let value = key.name.split('.').try_fold(&all, |table, part| table.get(part));
            let value = key.check(value.unwrap_or(&key.default)).map_err(Error::Input)?;
            if value != self[&key.name].value {
                changes.entries.insert(&key.name, Entry::new(value, Origin::Edit));
            }
        }
        // The recipe has an owner's keys by name, where a slip would otherwise go unseen.
        for (section, own) in [("env", &recipe.env.own), ("method", &recipe.method.own)] {
            let known = |name: &String| key(&format!("{section}.{name}")).map(drop);
            own.0.keys().try_for_each(known).map_err(Error::Input)?;
        }
        changes.anchor(Path::new(""));
        Ok(changes)
    }
}
