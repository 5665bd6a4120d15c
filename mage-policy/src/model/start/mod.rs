//! The weights of a model that starts from nothing: random, but for an optional circuit.
//!
//! A pretrained model has heads that quote and that look things up. A tiny one does not find them in
//! thousands of steps, so it may start with them. They know no word and no task, and they train like
//! any other weights.

mod circuit;
mod induction;
mod lookup;

use serde::{Deserialize, Serialize};

use self::circuit::Circuit;
use crate::model::layout::Tensors;
use crate::model::shape::Shape;
use crate::model::spec::Id;

/// What is left of the random weights that write to the residual stream, which would drown the codes.
const BESIDE: f32 = 0.2;

/// All that a tiny model's first weights depend on, apart from its shape.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Start {
    pub seed: u64,
    #[serde(default)]
    pub induction: bool,
    /// Kept apart from `induction`, since some stored models began with only that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lookup: bool,
}

impl Start {
    /// The starting values of tensor `id`.
    pub fn values(self, shape: &Shape, layout: &Tensors, id: Id) -> Vec<f32> {
        let spec = &layout.tensors[id];
        let mut values = spec.initial(self.seed);
        let (parts, wire): (_, fn(&mut Circuit<'_>)) = if self.lookup && lookup::has_room(shape) {
            (lookup::PARTS, lookup::wire)
        } else if self.induction && induction::has_room(shape) {
            (induction::PARTS, induction::wire)
        } else {
            return values;
        };
        let layers = &layout.layers;
        if layers.iter().any(|layer| id == layer.output.weight || id == layer.down.weight) {
            values.iter_mut().for_each(|value| *value *= BESIDE);
        }
        let part = shape.width / parts;
        let columns = spec.shape[1];
        let mut circuit = Circuit { shape, layers, part, id, values: &mut values, columns };
        if id == layout.embedding {
            circuit.embed();
        }
        wire(&mut circuit);
        values
    }
}
