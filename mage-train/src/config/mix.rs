//! A run's environments: one, or those of a mix. Each has a whole configuration.

use std::borrow::Cow;

use toml::Value;

use super::Config;
use super::layer::{Entry, Layer};
use crate::error::{Error, Result};
use crate::recipe::{KEYS, Key, MixEntry, Scope};

pub(super) const MIX: &str = "mix";
/// The sizes that a new task may outgrow.
pub(crate) const FITTED: [&str; 3] =
    ["prompt.max_tokens", "policy.note_tokens", "policy.action_tokens"];
/// The one switch that it fits too.
pub(crate) const LISTS: &str = "prompt.list_actions";

impl Config {
    /// The configuration of each entry of `mix`, or else only this one.
    pub fn environments(&self) -> Vec<Self> {
        if self.mixed.is_empty() {
            return vec![self.clone()];
        }
        self.mixed.iter().map(|own| own.with_parts_of(self)).collect()
    }

    /// The entry that it stands for, if it is one of a mix's [`environments`](Self::environments).
    pub fn entry(&self) -> Option<&MixEntry> {
        self.entry.as_ref()
    }

    /// The same agent in `other`'s environment, or in those of its mix. It keeps its own wording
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
    pub fn on(&self, other: &Self) -> Result<Self> {
        let mut layer = self.layer.clone();
        for key in KEYS.iter() {
            let theirs = &other.layer.entries[key.name.as_str()];
            let is_taken = match key.scope() {
                Scope::Environment => true,
                Scope::Either => !theirs.is_default(),
                Scope::Run => key.name == MIX || (key.name == "eval.tasks" && theirs.is_chosen()),
            };
            if is_taken {
                layer.entries.insert(&key.name, theirs.clone());
            }
        }
        for key in FITTED {
            let both = [Some(self), Some(other).filter(|other| other.is_chosen(key))];
            let sizes =
                both.into_iter().filter_map(|one| one?.layer.entries[key].value.as_integer());
            layer.entries.insert(key, Entry::unwritten(sizes.max().unwrap_or(1).into()));
        }
        Ok(self.of_layer(layer)?.alone())
    }

    /// The same, as no entry of a mix.
    pub(crate) fn alone(self) -> Self {
        Self { entry: None, ..self }
    }

    /// That of its entry `name`, if it has one, and otherwise itself.
    pub(crate) fn of_environment(&self, name: Option<&str>) -> Cow<'_, Self> {
        let own = self.mixed.iter().find(|own| own.name() == name);
        own.map_or(Cow::Borrowed(self), |own| Cow::Owned(own.with_parts_of(self)))
    }

    pub(crate) fn is_mix(&self) -> bool {
        !self.mixed.is_empty()
    }

    /// Its name in a mix.
    pub(crate) fn name(&self) -> Option<&str> {
        Some(&self.entry()?.name)
    }

    /// What its entry says beside its keys.
    pub(crate) fn listing(&self) -> Option<(&str, f64, bool)> {
        self.entry().map(|entry| (entry.name.as_str(), entry.weight, entry.held_out))
    }

    pub(crate) fn is_held_out(&self) -> bool {
        self.entry().is_some_and(|entry| entry.held_out)
    }

    /// `error`, under its name if it is one of a mix.
    pub(crate) fn charged(&self, error: Error) -> Error {
        match self.name() {
            Some(name) => error.within(format!("the environment `{name}`")),
            None => error,
        }
    }

    pub(crate) fn has_league(&self) -> bool {
        let is_trained = |own: &&Self| !own.is_held_out();
        self.mixed.iter().filter(is_trained).chain([self]).any(|own| own.recipe.has_league())
    }

    /// Fails for a mix, in `what` has only one environment.
    pub(crate) fn refuse_mix(&self, what: &str) -> Result<()> {
        let names: Vec<&str> = self.mixed.iter().filter_map(Self::name).collect();
        match names[..] {
            [] => Ok(()),
            _ => {
                Err(self
                    .error(MIX, format!("{what} needs one environment, not {}", names.join(", "))))
            }
        }
    }

    /// The checked configuration of each entry.
    pub(super) fn of_entries(&self) -> Result<Vec<Self>> {
        let entries = &self.recipe.mix;
        for (place, MixEntry { name, weight, .. }) in entries.iter().enumerate() {
            let fault = match name.trim() {
                _ if !(*weight > 0.0 && *weight <= 1e8) => {
                    "needs a weight above 0, and at most 1e8"
                }
                own if own.is_empty() || own.contains(char::is_control) => {
                    "needs a name of one line"
                }
                _ if entries[..place].iter().any(|earlier| earlier.name == *name) => {
                    "is there twice: give one another `name`"
                }
                _ => continue,
            };
            return Err(self.error(MIX, format!("the entry `{}` {fault}", name.escape_debug())));
        }
        if !entries.is_empty() && entries.iter().all(|entry| entry.held_out) {
            return Err(self.error(MIX, "every entry is held out, so there is nothing to train on"));
        }
        entries.iter().map(|entry| self.of_entry(entry)).collect()
    }

    fn of_entry(&self, entry: &MixEntry) -> Result<Self> {
        let written = &self.layer.entries[MIX];
        let origin = format!("{}, the entry `{}`", written.origin, entry.name);
        let mut layer = self.layer.clone();
        layer.entries.insert(MIX, Entry::unwritten(Value::Array(Vec::new())));
        for (name, value) in &entry.keys {
            let checked = Key::find(name).and_then(own_key).and_then(|key| {
                Ok((key, key.check(&Value::try_from(value).map_err(|error| error.to_string())?)?))
            });
            let (key, value) =
                checked.map_err(|cause| Error::Input(format!("{origin}: {cause}")))?;
            let own =
                Entry { is_inherited: written.is_inherited, ..Entry::new(value, origin.clone()) };
            layer.entries.insert(&key.name, own);
        }
        Ok(Self { entry: Some(entry.clone()), ..Self::checked(layer)? })
    }
}

/// `key`, if an entry may set it.
pub(super) fn own_key(key: &'static Key) -> std::result::Result<&'static Key, String> {
    match key.scope() {
        Scope::Run => {
            Err(format!("`{}` holds for the whole run, so no entry may set it", key.name))
        }
        _ => Ok(key),
    }
}

impl Layer {
    /// In a mix, takes out what a preset says of one environment, and refuses what `top` does.
    pub(super) fn leave_to_entries(&mut self, top: &Self) -> Result<()> {
        let mix = self.entries[MIX].clone();
        if mix.value.as_array().is_none_or(Vec::is_empty) {
            return Ok(());
        }
        for key in KEYS.iter().filter(|key| key.scope() == Scope::Environment) {
            if let Some(own) =
                top.entries.get(key.name.as_str()).filter(|own| own.value != key.default)
            {
                let cause = "in a mix each entry has its own, so set it there";
                return Err(Error::Input(format!("{}: `{}`: {cause}", own.origin, key.name)));
            }
            // A stored run's entries rest on the defaults of its day.
            if !mix.is_inherited {
                self.entries.insert(&key.name, Entry::unwritten(key.default.clone()));
            }
        }
        Ok(())
    }
}
