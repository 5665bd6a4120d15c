//! The keys that describe a model, which a run's weights have already settled.

use super::Config;
use crate::error::Result;
use crate::recipe::{KEYS, Key};

impl Config {
    /// This configuration for the weights of a run that had `theirs`. Keys of the model that were
    /// left to a preset become that run's. One that was set otherwise would be ignored, so it is
    /// refused.
    pub(crate) fn inherit(&self, theirs: &Self) -> Result<Self> {
        let mut layer = self.layer.clone();
        let is_tiny = theirs.recipe.policy.model == "tiny";
        let matters = |key: &Key| {
            let unused = (!is_tiny
                && (key.name.starts_with("policy.tiny.") || key.name == "policy.known_words"))
                || (["policy.lora_alpha", "policy.lora_layers"].contains(&key.name.as_str())
                    && theirs.recipe.policy.lora_rank == 0);
            key.of_model && !unused
        };
        if layer.has_tiny_model() && !layer.entries["policy.model"].is_chosen() {
            let model = theirs.layer.entries["policy.model"].value.clone();
            layer.entries.entry("policy.model").and_modify(|entry| entry.value = model);
            layer.follow_model()?;
        }
        for key in KEYS.iter().filter(|key| matters(key)) {
            let name = key.name.as_str();
            if layer.entries[name].value == *theirs.value(key) {
                continue;
            }
            if layer.entries[name].is_chosen() {
                let value = theirs.value(key);
                return Err(
                    self.error(name, format!("a run keeps its own model, which has {value}"))
                );
            }
            layer.entries.entry(name).and_modify(|entry| entry.value = theirs.value(key).clone());
        }
        self.of_layer(layer)
    }
}
