//! The keys that describe a model, which a run's weights have already settled.

use mage_policy::Precision;

use super::{Config, NOTE_FORM};
use crate::error::Result;
use crate::recipe::{KEYS, Key, Scope};

const PRECISION: &str = "policy.precision";

impl Config {
    /// Whether its adapter is trained on a base so rounded that it is another model.
    pub fn has_rounded_base(&self) -> bool {
        self.recipe.policy.precision == Precision::Int4 && self.recipe.policy.lora_rank > 0
    }

    /// This configuration to train on from the weights of a run that had `theirs`.
    pub(crate) fn on_base_of(&self, theirs: &Self) -> Result<Self> {
        if !theirs.has_rounded_base() {
            return Ok(self.clone());
        }
        let config = self.defaulting(PRECISION, "int4".into())?;
        let cause = "the run's adapter belongs with its base as int4 rounds it. To go on in another \
            precision, `mage export` it and train that model";
        if config.has_rounded_base() { Ok(config) } else { Err(self.error(PRECISION, cause)) }
    }

    /// This configuration for the weights of a run that had `theirs`. Keys of the model that were
    /// left to a preset become that run's. One that was set otherwise would be ignored, so it is
    /// refused.
    pub(crate) fn inherit(&self, theirs: &Self) -> Result<Self> {
        let mut layer = self.layer.clone();
        let is_tiny = theirs.recipe.policy.model == "tiny";
        let matters = |key: &Key| {
            let unused = (key.name.starts_with("policy.tiny.") && !is_tiny)
                || (["policy.lora_alpha", "policy.lora_layers"].contains(&key.name.as_str())
                    && theirs.recipe.policy.lora_rank == 0);
            key.of_model && !unused
        };
        if layer.has_tiny_model() && !layer.entries["policy.model"].is_chosen() {
            let model = theirs.layer.entries["policy.model"].value.clone();
            layer.entries.entry("policy.model").and_modify(|entry| entry.value = model);
            layer.follow_model(true)?;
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
        if !self.is_chosen(NOTE_FORM) {
            let form = theirs.layer.entries[NOTE_FORM].value.clone();
            layer.entries.entry(NOTE_FORM).and_modify(|entry| entry.value = form);
        }
        // A mix's own prompt keys are of no one environment, but of how its agent reads.
        let is_wording =
            |key: &&Key| key.name.starts_with("prompt.") && key.scope() == Scope::Either;
        for key in KEYS.iter().filter(is_wording).filter(|_| theirs.is_mix()) {
            let own = layer.entries.get_mut(key.name.as_str()).filter(|own| own.is_default());
            own.into_iter().for_each(|own| own.value = theirs.value(key).clone());
        }
        self.of_layer(layer)
    }
}
