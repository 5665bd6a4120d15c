//! Reading a layer from TOML, or from `KEY=VALUE` settings.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml::{Spanned, Table, Value};

use super::layer::{Entry, Layer};
use super::origin::Origin;
use super::source::Source;
use super::table::{KEYS, key};
use crate::error::{Error, Result};
use crate::recipe::{Key, MIX};

/// The most seeds, variants or tests.
pub(crate) const MAX_ITEMS: usize = 1000;
const MAX_ENTRIES: usize = 256;
/// In an entry of a mix, the preset or the file that it uses, until that has been written out.
pub(crate) const USE: &str = "use";

/// Takes `name`, in any letter case, out of `table`.
pub(crate) fn take<'de>(table: &mut DeTable<'de>, name: &str) -> Option<Spanned<DeValue<'de>>> {
    let key = table.keys().find(|key| key.get_ref().trim().eq_ignore_ascii_case(name))?.clone();
    table.remove(&key)
}

/// Takes the field `name` out of `table`, as a type that `wanted` describes.
fn field<'de, T: Deserialize<'de>>(
    source: &Source,
    table: &mut DeTable<'de>,
    name: &str,
    wanted: &str,
) -> Result<Option<T>> {
    let read = |value: Spanned<DeValue<'de>>| {
        let at = value.span().start;
        T::deserialize(ValueDeserializer::from(value))
            .map_err(|_| source.error(at, format!("`{name}` must be {wanted}")))
    };
    take(table, name).map(read).transpose()
}

/// Takes an experiment's `seeds` out of `table`, with their origin.
pub(crate) fn read_seeds(
    source: &Source,
    table: &mut DeTable<'_>,
) -> Result<Option<(Vec<u64>, Origin)>> {
    let Some(value) = take(table, "seeds") else { return Ok(None) };
    let at = value.span().start;
    let seeds = Vec::<u64>::deserialize(ValueDeserializer::from(value)).ok().filter(|seeds| {
        (1..=MAX_ITEMS).contains(&seeds.len()) && BTreeSet::from_iter(seeds).len() == seeds.len()
    });
    let wanted =
        format!("`seeds` must be 1 to {MAX_ITEMS} different whole numbers, such as [0, 1, 2]");
    Ok(Some((seeds.ok_or_else(|| source.error(at, wanted))?, source.origin(at))))
}

impl Layer {
    /// The settings in `table`, which is all of `source` or a part.
    pub fn read(source: &Source, mut table: DeTable<'_>) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Names {
            One(String),
            Several(Vec<String>),
        }
        let named = table.keys().find(|key| key.get_ref().trim().eq_ignore_ascii_case("preset"));
        let presets_origin = named.map(|key| source.origin(key.span().start));
        let presets = match field(source, &mut table, "preset", "a name, or a list of names")? {
            Some(Names::One(name)) => vec![name],
            Some(Names::Several(names)) => names,
            None => Vec::new(),
        };
        let mut layer = Self { presets, presets_origin, ..Self::default() };
        if let Some(list) = take(&mut table, MIX) {
            layer.entries.insert(MIX, read_mix(source, &list)?);
        }
        layer.read_section(source, table, "")?;
        source.dir.iter().for_each(|dir| layer.anchor(dir));
        Ok(layer)
    }

    fn read_section(&mut self, source: &Source, table: DeTable<'_>, prefix: &str) -> Result<()> {
        for (name, value) in table {
            let at = name.span().start;
            let fail = |cause: String| source.error(at, cause);
            let name = format!("{prefix}{}", name.get_ref().trim().to_lowercase());
            if let DeValue::Table(inner) = value.get_ref()
                && !KEYS.iter().any(|key| key.name == name)
            {
                self.read_section(source, inner.clone(), &format!("{name}."))?;
                continue;
            }
            let value = Value::deserialize(ValueDeserializer::from(value))
                .map_err(|error| fail(format!("`{name}`: {}", error.message())))?;
            let key = key(&name).map_err(fail)?;
            let entry = Entry::new(key.check(&value).map_err(fail)?, source.origin(at));
            if let Some(earlier) = self.entries.insert(&key.name, entry) {
                return Err(fail(format!("`{name}` is also set at {}", earlier.origin)));
            }
        }
        Ok(())
    }

    /// From `KEY=VALUE` texts, the later over the earlier. Text needs no quotes, and a section takes a table.
    pub fn overrides(overrides: &[impl AsRef<str>]) -> Result<Self> {
        let mut layer = Self::default();
        for text in overrides {
            layer.extend(Self::setting(text.as_ref())?);
        }
        layer.anchor(Path::new(""));
        Ok(layer)
    }

    fn setting(text: &str) -> Result<Self> {
        // An address may hold a secret.
        let shown = text.split_once('=').filter(|(_, value)| value.contains("://"));
        let origin = Origin::Setting(shown.map_or(text, |(name, _)| name).into());
        let fail = |cause: String| Error::Input(format!("{origin}: {cause}"));
        let (name, written) =
            text.split_once('=').ok_or_else(|| fail("expected KEY=VALUE".into()))?;
        let (name, written) = (name.trim(), written.trim());
        let lower = name.to_lowercase();
        let is_section = KEYS.iter().any(|key| key.name.starts_with(&format!("{lower}.")));
        if lower == MIX || (is_section && written.starts_with('{')) {
            let text = format!("{lower} = {written}");
            let source = Source { name: lower, text, dir: Some("".into()), kind: Origin::Setting };
            return Self::read(&source, source.table()?);
        }
        let holds = |key: &&Key| key.is_table() && lower.starts_with(&format!("{}.", key.name));
        let (key, value) = if let Some(key) = KEYS.iter().find(holds) {
            let within = name.get(key.name.len() + 1..).unwrap_or_default();
            let value = written.parse::<Value>().unwrap_or(written.into());
            (key, Table::from_iter([(within.into(), value)]).into())
        } else {
            let key = key(&lower).map_err(fail)?;
            let parsed = written.parse::<Value>().or_else(|_| written.to_lowercase().parse()).ok();
            (key, parsed.filter(|value| value.is_str() || !key.is_text()).unwrap_or(written.into()))
        };
        let value = key.check(&value).map_err(fail)?;
        Ok(Self::from_iter([(key.name.as_str(), Entry::new(value, origin))]))
    }
}

fn read_mix(source: &Source, list: &Spanned<DeValue<'_>>) -> Result<Entry> {
    let at = list.span().start;
    let tables = list.get_ref().as_array().filter(|all| all.len() <= MAX_ENTRIES).and_then(|all| {
        all.iter().map(|one| Some((one.span().start, one.get_ref().as_table()?))).collect()
    });
    let wanted = format!("up to {MAX_ENTRIES} tables `[[mix]]`, each with `use` and a `weight`");
    let tables: Vec<_> =
        tables.ok_or_else(|| source.error(at, format!("`mix` must be {wanted}")))?;
    let entries = tables.into_iter().map(|(at, table)| read_entry(source, at, table.clone()));
    Ok(Entry::new(entries.collect::<Result<Vec<_>>>()?, source.origin(at)))
}

/// An entry of a mix, with its keys by their whole names. A file that it uses gets its folder.
fn read_entry(source: &Source, at: usize, mut table: DeTable<'_>) -> Result<Table> {
    let used: Option<String> = field(source, &mut table, USE, "a preset or a file, in quotes")?;
    let name: Option<String> = field(source, &mut table, "name", "text in quotes")?;
    let weight = field(source, &mut table, "weight", "a number")?.unwrap_or(1.0_f64);
    let held_out = field(source, &mut table, "held_out", "true or false")?.unwrap_or(false);
    let keys = Layer::read(source, table)?;
    if !keys.presets.is_empty() || (used.is_none() && name.is_none()) {
        return Err(source.error(at, "an entry needs `use`: a preset or a file"));
    }
    for (name, entry) in &keys.entries {
        let allowed = key(name).and_then(Key::check_in_entry);
        allowed.map_err(|cause| Error::Input(format!("{}: {cause}", entry.origin)))?;
    }
    let stem = || Some(Path::new(used.as_ref()?).file_stem()?.to_string_lossy().into_owned());
    let name = name.or_else(stem).unwrap_or_default();
    let mut all: Table = toml::toml! { name = name weight = weight held_out = held_out };
    if let Some(used) = used {
        let path = source.dir.clone().unwrap_or_default().join(&used);
        all.insert(USE.into(), vec![used, path.to_string_lossy().into()].into());
    }
    all.extend(keys.entries.into_iter().map(|(key, entry)| (key.into(), entry.value)));
    Ok(all)
}
