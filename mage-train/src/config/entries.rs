//! Reading the entries of `[[mix]]`. What each uses is written out, so a run needs no other file.

use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml::{Spanned, Table, Value};

use super::layer::{Entry, Layer};
use super::mix::own_key;
use super::source::Source;
use super::{Config, presets};
use crate::error::{Error, Result};
use crate::recipe::{Key, Scope};

const MAX_ENTRIES: usize = 256;
const NESTED: &str = "an entry cannot use another mix";

/// The value of the key `mix`.
pub(super) fn read(source: &Source, list: Spanned<DeValue<'_>>) -> Result<Entry> {
    let origin = source.origin(list.span().start);
    let tables = list.get_ref().as_array().filter(|all| all.len() <= MAX_ENTRIES).and_then(|all| {
        all.iter().map(|one| Some((one.span().start, one.get_ref().as_table()?))).collect()
    });
    let wanted = format!("up to {MAX_ENTRIES} tables `[[mix]]`, each with `use` and a `weight`");
    let tables: Vec<_> =
        tables.ok_or_else(|| Error::Input(format!("{origin}: `mix` must be {wanted}")))?;
    if source.is_used && !tables.is_empty() {
        return Err(Error::Input(format!("{origin}: {NESTED}")));
    }
    let entries = tables.into_iter().map(|(at, table)| entry(source, &source.origin(at), table));
    Ok(Entry::new(Value::Array(entries.collect::<Result<_>>()?), origin))
}

fn entry(source: &Source, origin: &str, table: &DeTable<'_>) -> Result<Value> {
    let mut rest = table.clone();
    let used: Option<String> = field(source, &mut rest, "use", "a preset or a file, in quotes")?;
    let name: Option<String> = field(source, &mut rest, "name", "text in quotes")?;
    let weight = field(source, &mut rest, "weight", "a number")?.unwrap_or(1.0_f64);
    let held_out = field(source, &mut rest, "held_out", "true or false")?.unwrap_or(false);
    let mut own = Layer::of(source, rest)?.current()?;
    if !own.bases.is_empty() || (used.is_none() && name.is_none()) {
        return Err(Error::Input(format!("{origin}: an entry needs `use`: a preset or a file")));
    }
    for (name, entry) in &own.entries {
        let allowed = Key::find(name).and_then(own_key);
        allowed.map_err(|cause| Error::Input(format!("{}: {cause}", entry.origin)))?;
    }
    if let Some(used) = &used {
        own = of_environment(source, used, own).map_err(|error| error.within(origin))?;
    }

    let stem = || Some(Path::new(used.as_ref()?).file_stem()?.to_string_lossy().into_owned());
    let name = name.or_else(stem).unwrap_or_default();
    let mut all: Table = toml::toml! { name = name weight = weight held_out = held_out };
    all.extend(own.entries.into_iter().map(|(key, entry)| (key.into(), entry.value)));
    Ok(all.into())
}

/// Takes the field `name` out of an entry.
fn field<'de, T: Deserialize<'de>>(
    source: &Source,
    table: &mut DeTable<'de>,
    name: &str,
    wanted: &str,
) -> Result<Option<T>> {
    let read = |value: Spanned<DeValue<'de>>| {
        let origin = source.origin(value.span().start);
        T::deserialize(ValueDeserializer::from(value))
            .map_err(|_| Error::Input(format!("{origin}: `{name}` must be {wanted}")))
    };
    Layer::remove(table, name).map(read).transpose()
}

/// What the preset or the file `used`, under an entry's `own` keys, says of its environment.
fn of_environment(source: &Source, used: &str, own: Layer) -> Result<Layer> {
    let path = source.dir.clone().unwrap_or_default().join(used);
    let is_path = path.is_file() || path.extension().is_some() || used.contains('/');
    let mut layer = match presets::text(used) {
        Ok(_) => Layer { bases: vec![used.into()], ..Layer::default() },
        Err(unknown) if !is_path => return Err(unknown),
        Err(_) => Layer::written(Source::read(&path)?.used())?,
    };
    layer.forget_reference_under(&own);
    layer.extend(own.entries);
    let config = Config::build(layer, &[""; 0])?;
    if config.is_mix() {
        return Err(Error::Input(NESTED.into()));
    }
    let mut layer = config.layer;
    let is_own = |name: &str| Key::find(name).is_ok_and(|key| key.scope() != Scope::Run);
    layer.entries.retain(|name, entry| is_own(name) && !entry.is_default());
    Ok(layer)
}
