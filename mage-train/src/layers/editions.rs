//! Reading a whole file. One that `mage` wrote keeps its meaning, whatever the keys and their defaults
//! have since become.

use std::path::Path;
use std::sync::LazyLock;

use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use super::layer::{Entry, Layer};
use super::origin::Origin;
use super::read::{read_seeds, take};
use super::source::Source;
use super::table::{KEYS, RETIRED, key};
use crate::error::{Error, Result};
use crate::recipe::Key;

/// The keys that each edition added, with their values before it.
static EDITIONS: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let mut table: Table = include_str!("editions.toml").parse().expect("it is TOML");
    table.remove("edition").and_then(|all| all.try_into().ok()).expect("it lists tables")
});

/// A user's file. Of an experiment, this is what its variants share, with its first seed.
pub(crate) fn read_file(path: &Path) -> Result<Layer> {
    let source = Source::read(path)?;
    let mut table = source.table()?;
    let seeds = read_seeds(&source, &mut table)?;
    for part in ["variants", "grid", "tests"] {
        take(&mut table, part);
    }
    let retired = take_retired(&mut table);
    let mut layer = Layer::read(&source, table)?;
    if let Some((seeds, origin)) = seeds {
        let seed = key("seed").and_then(|key| key.check(&(seeds[0] as i64).into()));
        let seed = seed.map_err(|cause| Error::Input(format!("{origin}: {cause}")))?;
        layer.entries.entry("seed").or_insert(Entry::new(seed, origin));
    }
    // Only a file that `mage` wrote has every key of the first edition.
    if KEYS.iter().all(|key| edition_of(key).is_some() || layer.has(&key.name)) {
        layer.migrate(&source, retired);
    } else if let Some((retired, advice)) = retired.zip(key(RETIRED).err()) {
        return Err(source.error(retired.span().start, advice));
    } else if layer.entries.is_empty() && layer.presets.is_empty() {
        return Err(Error::read(path, "it sets nothing"));
    }
    Ok(layer)
}

/// A run's `config.toml`, which gives every key. No preset and no default of today's enters it.
pub(crate) fn read_stored(path: &Path) -> Result<Layer> {
    let source = Source { kind: Origin::Stored, ..Source::read(path)? };
    let mut table = source.table()?;
    let retired = take_retired(&mut table);
    let mut layer = Layer::read(&source, table)?;
    let edition = layer.edition();
    if let Some(lost) = KEYS.iter().find(|key| edition_of(key) <= edition && !layer.has(&key.name))
    {
        return Err(Error::read(path, format!("it is damaged: it lacks `{}`", lost.name)));
    }
    layer.migrate(&source, retired);
    Ok(layer)
}

fn take_retired<'de>(mut table: &mut DeTable<'de>) -> Option<Spanned<DeValue<'de>>> {
    let (sections, name) = RETIRED.rsplit_once('.')?;
    for section in sections.split('.') {
        let DeValue::Table(inner) = table.get_mut(section)?.get_mut() else { return None };
        table = inner;
    }
    take(table, name)
}

impl Layer {
    /// Adds the keys that are newer than it, and puts today's in place of the one that is `retired`.
    fn migrate(&mut self, source: &Source, retired: Option<Spanned<DeValue<'_>>>) {
        let own = self.edition();
        let has_only_ppo = !self.has("loss.objective");
        for key in KEYS.iter() {
            if let Some(edition) = edition_of(key).filter(|&edition| Some(edition) > own) {
                let before = key.check(&EDITIONS[edition][&key.name]).expect("it suits its key");
                let origin = (source.kind)(source.name.as_str().into());
                self.entries.insert(&key.name, Entry::new(before, origin));
            }
        }
        if has_only_ppo && self["loss.clip"].value.as_float() == Some(0.2) {
            self.change("loss.clip", |_| "auto".into());
        }
        // Until the same edition, `train.muon` left adapters alone.
        if has_only_ppo && self["policy.lora_rank"].value.as_integer() != Some(0) {
            self.change("train.muon", |_| false.into());
        }
        if retired.is_some_and(|value| value.get_ref().as_bool() == Some(true)) {
            let is_meta = matches!(self["train.method"].text(), "mage" | "lamer");
            let episodes = self["meta.episodes"].value.as_integer().filter(|_| is_meta);
            for name in ["loss.note.entropy", "loss.note.kl"] {
                self.change(name, |value| divided(value, episodes.unwrap_or(1) as f64));
            }
        }
    }

    /// `None` is the first.
    fn edition(&self) -> Option<usize> {
        EDITIONS.iter().rposition(|added| added.keys().any(|name| self.has(name)))
    }

    fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    fn change(&mut self, name: &'static str, change: impl FnOnce(&Value) -> Value) {
        self.entries.entry(name).and_modify(|entry| entry.value = change(&entry.value));
    }
}

/// `None` is the first.
fn edition_of(key: &Key) -> Option<usize> {
    EDITIONS.iter().position(|added| added.contains_key(&key.name))
}

fn divided(schedule: &Value, by: f64) -> Value {
    match schedule {
        Value::Array(ends) => Value::Array(ends.iter().map(|end| divided(end, by)).collect()),
        number => (number.as_float().unwrap_or(0.0) / by).into(),
    }
}
