//! SmolLM3: a Llama in which some layers have no rotation.

use serde_json::Value;

use super::llama::{self, USUAL, Usual};
use crate::model::architecture::Parsed;
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let mut model = llama::uniform(c, Usual { theta: 2e6, tied: true, ..USUAL })?;
    let layers = model.layers.len();
    let interval = c.size("no_rope_layer_interval", Some(4), 256)?;
    let by_interval: Vec<bool> = (1..=layers).map(|layer| layer % interval != 0).collect();
    // Despite the key's name, 1 marks a layer that rotates.
    let listed = |value: &Value| {
        let flags = value.as_array()?.get(..layers)?;
        flags.iter().map(|flag| Some(flag.as_u64()? != 0)).collect()
    };
    let rotates = c.read("no_rope_layers", Some(by_interval), "a 0 or 1 a layer", listed)?;
    for (index, attention) in model.attention_mut() {
        attention.rotary.take_if(|_| !rotates[index]);
    }
    let bias = c.flag("mlp_bias")?;
    model.layers.iter_mut().for_each(|block| block.mlp.bias = bias);
    Ok(model)
}
