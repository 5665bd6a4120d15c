//! A plan's environments. One environment is a mix of one, and each entry has a whole plan.

use toml::Value;

use super::Plan;
use crate::error::{Error, Result};
use crate::layers::{Entry, Layer, Origin, key};
use crate::recipe::{MIX, MixEntry};

impl Plan {
    /// The plan of each entry of `mix`, or else only this one. It is never empty.
    pub fn environments(&self) -> &[Self] {
        if self.is_mix() { &self.mix } else { std::slice::from_ref(self) }
    }

    /// The environments that are not held out.
    pub(crate) fn trained(&self) -> impl Iterator<Item = &Self> {
        self.environments().iter().filter(|env| !env.is_held_out())
    }

    /// The entry that it stands for, if it is one of a mix's [`environments`](Self::environments).
    pub fn entry(&self) -> Option<&MixEntry> {
        self.entry.as_ref()
    }

    /// A copy that is no entry of a mix.
    pub(crate) fn alone(&self) -> Self {
        Self { entry: None, ..self.clone() }
    }

    /// Whether its environments have names, under which figures and checkpoints keep them apart.
    pub(crate) fn is_mix(&self) -> bool {
        !self.mix.is_empty()
    }

    /// Its name in a mix.
    pub(crate) fn name(&self) -> Option<&str> {
        Some(&self.entry()?.name)
    }

    /// Its weight in training, which is 0 if it is held out.
    pub(crate) fn weight(&self) -> f64 {
        self.entry().map_or(1.0, |entry| if entry.held_out { 0.0 } else { entry.weight })
    }

    pub(crate) fn is_held_out(&self) -> bool {
        self.entry().is_some_and(|entry| entry.held_out)
    }

    /// Each entry's name, weight and whether it is held out, as one text to compare.
    pub(crate) fn describe_mix(&self) -> String {
        let entries =
            self.recipe.mix.iter().map(|entry| (&entry.name, entry.weight, entry.held_out));
        format!("{:?}", Vec::from_iter(entries))
    }

    /// `error`, under its name if it is one of a mix.
    pub(crate) fn charged(&self, error: Error) -> Error {
        match self.name() {
            Some(name) => error.within(format!("the environment `{name}`")),
            None => error,
        }
    }

    /// Fails for a mix, since `what` has only one environment.
    pub(crate) fn refuse_mix(&self, what: &str) -> Result<()> {
        match Vec::from_iter(self.mix.iter().filter_map(Self::name)).join(", ").as_str() {
            "" => Ok(()),
            names => Err(self.error(MIX, format!("{what} needs one environment, not {names}"))),
        }
    }

    /// The checked plan of each entry.
    pub(super) fn plan_entries(&self) -> Result<Vec<Self>> {
        let entries = &self.recipe.mix;
        for (index, MixEntry { name, weight, .. }) in entries.iter().enumerate() {
            let fault = if !(*weight > 0.0 && *weight <= 1e8) {
                "needs a weight above 0, and at most 1e8"
            } else if name.trim().is_empty() || name.trim().contains(char::is_control) {
                "needs a name of one line"
            } else if entries[..index].iter().any(|earlier| earlier.name == *name) {
                "is there twice: give one another `name`"
            } else {
                continue;
            };
            return Err(self.error(MIX, format!("the entry `{}` {fault}", name.escape_debug())));
        }
        if !entries.is_empty() && entries.iter().all(|entry| entry.held_out) {
            return Err(self.error(MIX, "every entry is held out, so there is nothing to train on"));
        }
        entries.iter().map(|entry| self.plan_entry(entry)).collect()
    }

    fn plan_entry(&self, entry: &MixEntry) -> Result<Self> {
        let origin = Origin::MixEntry(entry.name.as_str().into(), self.origin(MIX).clone().into());
        let check = |(name, value): (&String, &serde_json::Value)| {
            let key = key(name)?;
            key.check_in_entry()?;
            let value = key.check(&Value::try_from(value).map_err(|error| error.to_string())?)?;
            Ok((key.name.as_str(), Entry::new(value, origin.clone())))
        };
        let keys: std::result::Result<Layer, String> = entry.keys.iter().map(check).collect();
        let mut keys = keys.map_err(|cause| Error::Input(format!("{origin}: {cause}")))?;
        keys.entries.insert(MIX, Entry::new(Value::Array(Vec::new()), Origin::Default));
        Ok(Self { entry: Some(entry.clone()), ..self.under(keys)? })
    }
}
