//! One source of settings: a preset, a file, or the command line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml::{Spanned, Table, Value};

use super::entries;
use super::mix::MIX;
use super::source::Source;
use crate::error::{Error, Result};
use crate::names::Name;
use crate::recipe::{KEYS, Key, RETIRED};

/// The most seeds, variants or tests.
pub(super) const MAX_ITEMS: usize = 1000;
const DEFAULTS: &str = "the defaults";
const PRESET: &str = "preset ";

/// A checked value, and where it was written.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub value: Value,
    pub origin: String,
    /// Whether it was written for another model than the one that now plays, or by another command.
    pub is_inherited: bool,
    /// In a table that is not, the names that it keeps from one that was.
    pub inherited_names: Vec<String>,
}

impl Entry {
    pub fn new(value: Value, origin: String) -> Self {
        Self { value, origin, is_inherited: false, inherited_names: Vec::new() }
    }

    /// A value that nobody wrote.
    pub fn unwritten(value: Value) -> Self {
        Self::new(value, DEFAULTS.into())
    }

    pub fn is_default(&self) -> bool {
        self.origin == DEFAULTS
    }

    /// Whether its table's value for `name` is inherited.
    pub fn inherits(&self, name: &str) -> bool {
        self.is_inherited || self.inherited_names.iter().any(|own| own == name)
    }

    /// The name of the preset that wrote it, if one did.
    pub fn preset(&self) -> Option<&str> {
        self.origin.strip_prefix(PRESET)?.split(':').next()
    }

    /// Whether the user wrote it, and not a preset.
    pub fn is_chosen(&self) -> bool {
        !self.is_default() && !self.origin.starts_with(PRESET)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layer {
    /// The presets that it builds on, the later over the earlier.
    pub bases: Vec<String>,
    pub entries: BTreeMap<&'static str, Entry>,
    /// What it sets of the keys that are gone.
    pub retired: BTreeMap<&'static str, Entry>,
}

impl Layer {
    /// Relative paths in the file resolve against its folder. Of an experiment, this is what its
    /// variants share, with its first seed.
    pub fn file(source: Source) -> Result<Self> {
        let mut common = DeTable::new();
        let mut first_seed = None;
        for (key, value) in source.table()? {
            let origin = source.origin(key.span().start);
            match key.get_ref().to_lowercase().as_str() {
                "seeds" => first_seed = Some((read_seeds(value, &origin)?[0], origin)),
                "variants" | "grid" | "tests" => {}
                _ => drop(common.insert(key, value)),
            }
        }
        let mut layer = Self::of(&source, common)?;
        if let Some((seed, origin)) = first_seed {
            let value = Key::find("seed").and_then(|key| key.check(&(seed as i64).into()));
            let value = value.map_err(|cause| Error::Input(format!("{origin}: {cause}")))?;
            layer.entries.entry("seed").or_insert(Entry::new(value, origin));
        }
        if layer.entries.is_empty() && layer.bases.is_empty() && layer.retired.is_empty() {
            return Err(Error::read(source.name().as_ref(), "it sets nothing"));
        }
        Ok(layer)
    }

    /// The same of a user's file. One that `mage` wrote in full means what it did then.
    pub fn written(source: Source) -> Result<Self> {
        let mut layer = Self::file(source)?;
        if layer.is_whole() {
            layer.migrate();
        }
        layer.current()
    }

    /// Takes `name`, in any letter case, out of `table`.
    pub fn remove<'de>(table: &mut DeTable<'de>, name: &str) -> Option<Spanned<DeValue<'de>>> {
        let key = table.keys().find(|key| key.get_ref().trim().eq_ignore_ascii_case(name))?.clone();
        table.remove(&key)
    }

    /// The settings in `table`, which is all of `source` or a part.
    pub fn of(source: &Source, mut table: DeTable<'_>) -> Result<Self> {
        let mut layer = Self::default();
        if let Some(list) = Self::remove(&mut table, MIX) {
            layer.entries.insert(MIX, entries::read(source, list)?);
        }
        layer.take(table, "", &|offset| source.origin(offset))?;
        if let Some(dir) = &source.dir {
            layer.anchor(dir);
        }
        Ok(layer)
    }

    /// Itself, unless it sets a key that is gone.
    pub fn current(self) -> Result<Self> {
        for (name, entry) in &self.retired {
            Key::find(name)
                .map_err(|advice| Error::Input(format!("{}: {advice}", entry.origin)))?;
        }
        Ok(self)
    }

    pub fn preset(name: &str) -> Result<Self> {
        let source = Source::builtin(format!("{PRESET}{name}"), super::presets::text(name)?);
        Self::of(&source, source.table()?)
    }

    /// From `KEY=VALUE` texts, the later over the earlier. Text needs no quotes, and a section takes a
    /// table.
    pub fn overrides(overrides: &[impl AsRef<str>]) -> Result<Self> {
        let mut layer = Self::default();
        for text in overrides.iter().map(AsRef::as_ref) {
            // An address may hold a secret.
            let shown = text.split_once('=').filter(|(_, value)| value.contains("://"));
            let origin = format!("the setting {}", shown.map_or(text, |(name, _)| name));
            let fail = |cause: String| Error::Input(format!("{origin}: {cause}"));
            let (name, written) =
                text.split_once('=').ok_or_else(|| fail("expected KEY=VALUE".into()))?;
            let name = name.trim();
            let written = written.trim();
            let lower = name.to_lowercase();
            let is_section = KEYS.iter().any(|key| key.name.starts_with(&format!("{lower}.")));
            if lower == MIX || (is_section && written.starts_with('{')) {
                let mut source = Source::builtin(
                    format!("the setting {lower}"),
                    &format!("{lower} = {written}"),
                );
                source.dir = Some("".into());
                layer.extend(Self::of(&source, source.table()?)?.current()?.entries);
                continue;
            }
            let within = |key: &&Key| {
                key.is_table() && name.to_lowercase().starts_with(&format!("{}.", key.name))
            };
            if let Some(key) = KEYS.iter().find(within) {
                let own = name.get(key.name.len() + 1..).unwrap_or_default();
                let value = written.parse::<Value>().unwrap_or(written.into());
                let value =
                    key.check(&Table::from_iter([(own.into(), value)]).into()).map_err(fail)?;
                layer.extend([(key.name.as_str(), Entry::new(value, origin))]);
                continue;
            }
            let key = Key::find(&name.to_lowercase()).map_err(fail)?;
            let parsed = written.parse::<Value>().or_else(|_| written.to_lowercase().parse());
            let value = parsed
                .ok()
                .filter(|value| value.is_str() || !key.is_text())
                .unwrap_or(written.into());
            let entry = Entry::new(key.check(&value).map_err(fail)?, origin);
            layer.entries.insert(&key.name, entry);
        }
        layer.anchor(Path::new(""));
        Ok(layer)
    }

    /// Takes out `eval.reference`, if `top` is about to make it another task's.
    pub fn forget_reference_under(&mut self, top: &Self) {
        let changes_task = top.entries.iter().any(|(name, entry)| {
            let old = self.entries.get(name);
            is_of_the_task(name) && old.is_none_or(|old| old.value != entry.value)
        });
        if changes_task {
            self.entries.entry("eval.reference").and_modify(|old| old.value = Table::new().into());
        }
    }

    /// Puts `entries` over its own. A table gains the other's names, and keeps the rest of its own.
    pub fn extend(&mut self, entries: impl IntoIterator<Item = (&'static str, Entry)>) {
        for (name, mut entry) in entries {
            if let Some(under @ Entry { value: Value::Table(old), .. }) = self.entries.get(name)
                && let Value::Table(new) = &mut entry.value
            {
                let kept =
                    old.keys().filter(|name| under.inherits(name) && !new.contains_key(*name));
                entry.inherited_names = kept.cloned().collect();
                let both: BTreeMap<_, _> = old.clone().into_iter().chain(new.clone()).collect();
                *new = both.into_iter().collect();
            }
            self.entries.insert(name, entry);
        }
    }

    fn take(
        &mut self,
        table: DeTable<'_>,
        prefix: &str,
        origin: &dyn Fn(usize) -> String,
    ) -> Result<()> {
        for (name, value) in table {
            let origin_here = origin(name.span().start);
            let fail = |cause: String| Error::Input(format!("{origin_here}: {cause}"));
            let name = format!("{prefix}{}", name.get_ref().trim().to_lowercase());
            if let DeValue::Table(inner) = value.get_ref()
                && !KEYS.iter().any(|key| key.name == name)
            {
                self.take(inner.clone(), &format!("{name}."), origin)?;
                continue;
            }
            let value = Value::deserialize(ValueDeserializer::from(value))
                .map_err(|e| fail(format!("`{name}`: {}", e.message())))?;
            if name == "preset" {
                let names = if value.is_array() { value } else { Value::Array(vec![value]) };
                self.bases = names
                    .try_into()
                    .map_err(|_| fail("`preset` must be a name, or a list of names".into()))?;
                self.bases
                    .iter()
                    .try_for_each(|base| super::presets::text(base).map(drop))
                    .map_err(|e| fail(e.to_string()))?;
                continue;
            }
            if let Some((gone, _)) = RETIRED.iter().find(|(gone, _)| *gone == name) {
                self.retired.insert(gone, Entry::new(value, origin_here.clone()));
                continue;
            }
            let key = Key::find(&name).map_err(fail)?;
            let entry = Entry::new(key.check(&value).map_err(fail)?, origin_here.clone());
            if let Some(earlier) = self.entries.insert(&key.name, entry) {
                return Err(fail(format!("`{name}` is also set at {}", earlier.origin)));
            }
        }
        Ok(())
    }

    /// Makes paths absolute, so that a run resumes from any folder. A model, an interpreter or a
    /// word of a command is a path only if there is such a file in `dir`.
    pub fn anchor(&mut self, dir: &Path) {
        let absolute = |value: &mut Value, is_path: &dyn Fn(&str, &Path) -> bool| {
            let Value::String(text) = value else { return };
            if let Ok(path) = std::path::absolute(dir.join(&*text))
                && !text.is_empty()
                && is_path(text, &path)
            {
                *text = path.to_string_lossy().into();
            }
        };
        for (&name, entry) in &mut self.entries {
            match (name, &mut entry.value) {
                ("env.command", Value::Array(words)) => {
                    words.iter_mut().for_each(|word| absolute(word, &|_, path| path.is_file()))
                }
                (
                    "population.opponents" | "population.early_opponents" | "eval.opponents",
                    Value::Array(members),
                ) => {
                    for name in members.iter_mut().filter_map(|member| member.get_mut("name")) {
                        if let Some(whole) = name.as_str().and_then(|own| Name::anchored(own, dir))
                        {
                            *name = whole.into();
                        }
                    }
                }
                ("env.python", value) => absolute(value, &|_, path| path.is_file()),
                ("method.embedder", value) => absolute(value, &|_, path| path.is_dir()),
                ("policy.model", value) => {
                    absolute(value, &|text, path| text != "tiny" && path.is_dir())
                }
                (_, value) => absolute(value, &|_, _| Key::find(name).is_ok_and(Key::is_path)),
            }
        }
    }
}

pub(super) fn read_seeds(value: Spanned<DeValue<'_>>, origin: &str) -> Result<Vec<u64>> {
    let seeds = Vec::<u64>::deserialize(ValueDeserializer::from(value)).ok().filter(|seeds| {
        (1..=MAX_ITEMS).contains(&seeds.len()) && BTreeSet::from_iter(seeds).len() == seeds.len()
    });
    let wanted = format!("1 to {MAX_ITEMS} different whole numbers, such as [0, 1, 2]");
    seeds.ok_or_else(|| Error::Input(format!("{origin}: `seeds` must be {wanted}")))
}

/// Whether the key bears on what an evaluation's rewards can be.
pub(super) fn is_of_the_task(name: &str) -> bool {
    const OTHERS: [&str; 7] = [
        "meta.episodes",
        "meta.stop_on_win",
        "meta.turn_limit",
        "population.opponents",
        "population.seat",
        "eval.opponents",
        "eval.seat",
    ];
    const INCIDENTAL: [&str; 4] = ["env.python", "env.workers", "env.timeout", "env.max_faults"];
    OTHERS.contains(&name) || (name.starts_with("env.") && !INCIDENTAL.contains(&name))
}
