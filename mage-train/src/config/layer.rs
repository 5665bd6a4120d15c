//! One source of settings: a preset, a file, or the command line.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::Value;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::keys::{KEYS, Key};
use super::source::Source;
use crate::Error;
use crate::error::Result;

/// A checked value, and where it was written.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub value: Value,
    pub origin: String,
}

impl Entry {
    pub fn default_of(key: &Key) -> Self {
        Self { value: key.default.clone(), origin: "the defaults".into() }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layer {
    /// The presets that it builds on, the later over the earlier.
    pub bases: Vec<String>,
    pub entries: BTreeMap<&'static str, Entry>,
}

impl Layer {
    /// Relative paths in the file resolve against its folder.
    pub fn file(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        let layer = source.layer(source.table()?)?;
        if layer.entries.is_empty() && layer.bases.is_empty() {
            return Err(Error::read(path, "it sets nothing"));
        }
        Ok(layer)
    }

    pub fn preset(name: &str) -> Result<Self> {
        let source = Source::builtin(format!("preset {name}"), super::presets::text(name)?);
        source.layer(source.table()?)
    }

    /// From `KEY=VALUE` texts, the later over the earlier. Text needs no quotes.
    pub fn overrides(overrides: &[impl AsRef<str>]) -> Result<Self> {
        let mut layer = Self::default();
        for text in overrides.iter().map(AsRef::as_ref) {
            let fail = |cause: String| Error::Input(format!("--set {text}: {cause}"));
            let (name, written) =
                text.split_once('=').ok_or_else(|| fail("expected KEY=VALUE".into()))?;
            let (key, written) =
                (Key::find(&name.trim().to_lowercase()).map_err(fail)?, written.trim());
            let parsed = written.parse::<Value>().or_else(|_| written.to_lowercase().parse());
            let value = parsed
                .ok()
                .filter(|value| value.is_str() || !key.default.is_str())
                .unwrap_or(written.into());
            let entry =
                Entry { value: key.check(&value).map_err(fail)?, origin: format!("--set {text}") };
            layer.entries.insert(&key.name, entry);
        }
        layer.anchor(Path::new(""));
        Ok(layer)
    }

    pub fn take(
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
            let key = Key::find(&name).map_err(fail)?;
            let entry =
                Entry { value: key.check(&value).map_err(fail)?, origin: origin_here.clone() };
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
                ("env.python", value) => absolute(value, &|_, path| path.is_file()),
                ("policy.model", value) => {
                    absolute(value, &|text, path| text != "tiny" && path.is_dir())
                }
                (_, value) => absolute(value, &|_, _| Key::find(name).is_ok_and(Key::is_path)),
            }
        }
    }
}
