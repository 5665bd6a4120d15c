//! Defaults that follow from the task, and give way to any key that the user or a preset has set.

use toml::Value;

use super::layer::Layer;
use super::{Config, quotes};
use crate::error::Result;

const CALLS: &str = "pretrained-calls";

impl Config {
    /// The same with the recipe for a pretrained model whose actions are tool calls.
    pub(crate) fn calling(&self) -> Result<Self> {
        self.with_recipe(Layer::preset(CALLS)?)
    }

    /// [Suggests](Self::suggesting) every key of `recipe`.
    pub(super) fn with_recipe(&self, recipe: Layer) -> Result<Self> {
        let values = recipe.entries.into_iter().map(|(key, entry)| (key, entry.value));
        // A new run has pinned its schedules to the number of updates, which may now change.
        let is_pinned = self.recipe.train.schedule_updates == self.recipe.train.updates;
        let config = self.suggesting(values)?;
        match is_pinned {
            true => config.edit(|recipe| recipe.train.schedule_updates = recipe.train.updates),
            false => Ok(config),
        }
    }

    /// Sets those of `values` that neither the user nor a task's preset has set.
    pub(crate) fn suggesting(
        &self,
        values: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> Result<Self> {
        let mut layer = self.layer.clone();
        for (key, value) in values.into_iter().filter(|(key, _)| self.is_open(key)) {
            layer.entries.entry(key).and_modify(|entry| entry.value = value);
        }
        self.of_layer(layer)
    }

    /// The keys that a recipe for quotes or for calls may set.
    pub(crate) fn keys_of_recipes() -> Result<Vec<&'static str>> {
        let layers = [quotes::ANY_MODEL, quotes::PRETRAINED, CALLS].map(Layer::preset);
        let layers = layers.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(layers.into_iter().flat_map(|layer| layer.entries.into_keys()).collect())
    }
}
