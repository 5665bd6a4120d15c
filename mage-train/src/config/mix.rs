//! Writing out what each entry of a mix uses, so that a run needs no other file.

use std::path::Path;

use toml::{Table, Value};

use super::presets;
use super::stack::Stack;
use crate::error::{Error, Result};
use crate::layers::{Entry, KEYS, Layer, Origin, USE, key, read_file};
use crate::recipe::{MIX, Scope};

/// `layer`, where each entry of its mix has the keys of what it uses in place of `use`.
pub(super) fn written_out(mut layer: Layer) -> Result<Layer> {
    if let Some(Entry { value: Value::Array(entries), origin, .. }) = layer.entries.get_mut(MIX) {
        for entry in entries.iter_mut().filter_map(Value::as_table_mut) {
            write_out(entry).map_err(|error| error.within(&origin))?;
        }
    }
    Ok(layer)
}

fn write_out(entry: &mut Table) -> Result<()> {
    let used = entry.remove(USE).and_then(|used| used.try_into::<[String; 2]>().ok());
    let Some([name, path]) = used else { return Ok(()) };
    let path = Path::new(&path);
    let is_path = path.is_file() || path.extension().is_some() || name.contains('/');
    let used = match presets::find(&name) {
        Ok(_) => Layer { presets: vec![name], ..Layer::default() },
        Err(unknown) if !is_path => return Err(unknown),
        Err(_) => read_file(path)?,
    };
    let own = entry.iter().filter_map(|(name, value)| {
        Some((key(name).ok()?.name.as_str(), Entry::new(value.clone(), Origin::File("".into()))))
    });
    let values = Stack::of(vec![used, own.collect()])?.values(None)?;
    if has_mix(&values) {
        return Err(Error::Input("an entry cannot use another mix".into()));
    }
    entry.retain(|name, _| key(name).is_err());
    for (name, Entry { value, origin, .. }) in values.entries {
        if !origin.is_default() && key(name).is_ok_and(|key| key.scope() != Scope::Run) {
            entry.insert(name.into(), value);
        }
    }
    Ok(())
}

fn has_mix(values: &Layer) -> bool {
    values[MIX].value.as_array().is_some_and(|entries| !entries.is_empty())
}

/// In a mix, takes out what a preset says of one environment, and refuses what the user does.
pub(super) fn leave_to_entries(values: &mut Layer) -> Result<()> {
    if !has_mix(values) {
        return Ok(());
    }
    for key in KEYS.iter().filter(|key| key.scope() == Scope::Environment) {
        let Entry { value, origin, .. } = &values[&key.name];
        if origin.is_chosen() && !origin.is_stored() && *value != key.default {
            let cause = "in a mix each entry has its own, so set it there";
            return Err(Error::Input(format!("{origin}: `{}`: {cause}", key.name)));
        }
        // A stored run's entries rest on the defaults of its day.
        if !values[MIX].origin.is_stored() {
            values.entries.insert(&key.name, Entry::new(key.default.clone(), Origin::Default));
        }
    }
    Ok(())
}
