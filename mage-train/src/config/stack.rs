//! The first three passes of [`resolve`](super::resolve): presets, the model's recipe, and the user's keys.

use std::sync::Arc;

use toml::Table;

use super::presets;
use crate::error::Result;
use crate::layers::{Entry, KEYS, Layer, Origin, key};
use crate::names::TINY;
use crate::recipe::{Key, MIX, ModelKind, Scope};

const REFERENCE: &str = "eval.reference";

/// The user's layers, and what they go over.
#[derive(Clone)]
pub(super) struct Stack {
    pub base: Base,
    layers: Vec<UserLayer>,
}

#[derive(Clone)]
pub(super) enum Base {
    Presets(Vec<String>),
    /// Every key, as another plan or a stored run has it.
    Values(Arc<Layer>),
}

#[derive(Clone)]
struct UserLayer {
    layer: Layer,
    /// Whether `eval.reference` stays even if the layer changes a key of the task, as a new path does.
    keeps_reference: bool,
}

impl Stack {
    pub fn new(base: Base) -> Self {
        Self { base, layers: Vec::new() }
    }

    /// `layers` on the presets that the last of them to do so names, or else on their environment's.
    pub fn of(layers: Vec<Layer>) -> Result<Self> {
        for layer in &layers {
            if let Some(origin) = &layer.presets_origin {
                let known = layer.presets.iter().try_for_each(|name| presets::find(name).map(drop));
                known.map_err(|error| error.within(origin))?;
            }
        }
        let last = |key| layers.iter().rev().find_map(|layer| layer.entries.get(key));
        let unnamed = if last("env.command").or(last(MIX)).is_some() { "process" } else { "kuhn" };
        let of_environment = vec![last("env.name").map_or(unnamed, Entry::text).into()];
        let named =
            layers.iter().rev().map(|layer| layer.presets.clone()).find(|names| !names.is_empty());
        let mut stack = Self::new(Base::Presets(named.unwrap_or(of_environment)));
        layers.into_iter().for_each(|layer| stack.push(layer));
        Ok(stack)
    }

    /// Adds a layer that may make it another task.
    pub fn push(&mut self, layer: Layer) {
        self.layers.push(UserLayer { layer, keeps_reference: false });
    }

    /// Adds a layer to the same task.
    pub fn amend(&mut self, layer: Layer) {
        self.layers.push(UserLayer { layer, keeps_reference: true });
    }

    /// Every key's value. Unless the user has named a model, the recipe is for `model`, if there is one.
    pub fn values(&self, model: Option<&str>) -> Result<Layer> {
        let mut values = match &self.base {
            Base::Presets(names) => self.preset_values(names, model)?,
            Base::Values(values) => Layer::clone(values),
        };
        for UserLayer { layer, keeps_reference } in &self.layers {
            let changes_task = |(name, entry): (&&str, &Entry)| {
                key(name).is_ok_and(Key::defines_task) && values[name].value != entry.value
            };
            if !keeps_reference && layer.entries.iter().any(changes_task) {
                values.entries.insert(REFERENCE, Entry::new(Table::new(), Origin::Default));
            }
            values.extend(layer.clone());
        }
        Ok(values)
    }

    fn chosen(&self, key: &str) -> Option<&Entry> {
        self.layers.iter().rev().find_map(|chosen| chosen.layer.entries.get(key))
    }

    /// The defaults under the presets `names`, with the recipe for the model that is to train.
    fn preset_values(&self, names: &[String], model: Option<&str>) -> Result<Layer> {
        let mut own = Layer::defaults();
        own.extend(presets::layer(names)?);
        let model = self.chosen("policy.model").map(Entry::text).or(model);
        let url = self.chosen("policy.url").map_or("", Entry::text);
        let kind = ModelKind::of(model.unwrap_or(own["policy.model"].text()), url);
        // Random weights with a pretrained model's vocabulary stand in for it, to measure its recipe.
        let is_stand_in = model == Some(TINY) && self.chosen("policy.tiny.vocabulary").is_some();
        if kind == own.model() || kind == ModelKind::Served || is_stand_in {
            return Ok(own);
        }
        let mut values = Layer::defaults();
        values.extend(presets::layer_for(names, kind)?);
        let of_task =
            KEYS.iter().filter(|key| key.scope() == Scope::Environment || key.name == MIX);
        let mut kept = Vec::from_iter(of_task.map(|key| key.name.as_str()));
        // Whoever sets up a warm start means to have one, and notes of the form that it teaches.
        let sets_one_up = KEYS
            .iter()
            .any(|key| key.split().0 == "warm_start" && self.chosen(&key.name).is_some());
        let has_steps = self.chosen("warm_start.steps").is_none_or(|steps| steps.value != 0.into());
        if kind == ModelKind::Pretrained && sets_one_up && has_steps {
            kept.extend(["warm_start.steps", "policy.note_lead"]);
        }
        values.entries.extend(kept.into_iter().map(|name| (name, own[name].clone())));
        Ok(values)
    }
}
