//! The defaults that follow the model, where a preset was made for the other kind.

use mage_policy::{Backend, Device};

use super::Config;
use super::layer::{Layer, is_of_the_task};
use crate::error::Result;

const ON_ANY_DEVICE: &str = "pretrained";
const ON_A_GPU: &str = "pretrained-gpu";

impl Layer {
    pub(super) fn has_tiny_model(&self) -> bool {
        self.entries["policy.model"].value.as_str() == Some("tiny")
    }

    /// If the model has become the tiny one or has ceased to be, the keys that the user has left alone
    /// become those for its kind.
    pub(super) fn follow_model(&mut self, was_tiny: bool) -> Result<()> {
        let is_served = self.entries["policy.url"].value.as_str() != Some("");
        // Random weights with a pretrained model's vocabulary stand in for it, to measure its recipe.
        let is_stand_in = self.entries["policy.tiny.vocabulary"].is_chosen();
        match (was_tiny, self.has_tiny_model()) {
            (true, false) if !is_served => self.suit_pretrained(),
            (false, true) if !is_served && !is_stand_in => self.suit_tiny(),
            _ => Ok(()),
        }
    }

    /// Keeps the task, and takes the rest from its environment's preset for the tiny model.
    fn suit_tiny(&mut self) -> Result<()> {
        let name = self.entries["env.name"].value.as_str().unwrap_or_default();
        let own = Self::of_presets(&[name.into()]).ok().filter(Self::has_tiny_model);
        for (key, entry) in own.map_or_else(|| Self::of_presets(&[]), Ok)?.entries {
            let is_task = is_of_the_task(key)
                || [
                    "env.",
                    "population.",
                    "mix",
                    "eval.reference",
                    "eval.exploitability",
                    "train.method",
                    "method.",
                ]
                .iter()
                .any(|start| key.starts_with(start));
            if !is_task && !self.entries[key].is_chosen() {
                self.entries.insert(key, entry);
            }
        }
        Ok(())
    }

    fn suit_pretrained(&mut self) -> Result<()> {
        // Whoever sets up a warm start means to have one, and notes of the form that it teaches.
        let sets_up_warm_start = self
            .entries
            .iter()
            .any(|(key, entry)| key.starts_with("warm_start.") && entry.is_chosen());
        for (key, entry) in Layer::preset(ON_ANY_DEVICE)?.entries {
            let own = &self.entries[key];
            let is_kept = match key {
                "warm_start.steps" | "policy.note_lead" => sets_up_warm_start,
                "prompt.max_tokens" => own.value.as_integer() > entry.value.as_integer(),
                _ => false,
            };
            if !is_kept && !own.is_chosen() {
                self.entries.insert(key, entry);
            }
        }
        Ok(())
    }
}

impl Config {
    /// Whether `key` has a value that was meant for any task: a default, or a pretrained model's.
    pub(crate) fn is_open(&self, key: &str) -> bool {
        let entry = &self.layer.entries[key];
        entry.is_default() || entry.preset() == Some(ON_ANY_DEVICE)
    }

    /// The same with the sizes that suit `device`, where a pretrained model's defaults set them.
    pub fn on_device(&self, device: &Device) -> Result<Self> {
        if device.backend == Backend::Cpu || device.software {
            return Ok(self.clone());
        }
        let defaults = Layer::preset(ON_ANY_DEVICE)?;
        let mut layer = self.layer.clone();
        for (key, entry) in Layer::preset(ON_A_GPU)?.entries {
            if layer.entries[key].origin == defaults.entries[key].origin {
                layer.entries.insert(key, entry);
            }
        }
        self.of_layer(layer)
    }
}
