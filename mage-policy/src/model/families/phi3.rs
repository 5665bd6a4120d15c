//! Phi-3 and Phi-4-mini: fused projections, and a rotation of part of each head.

use super::llama::{self, USUAL, Usual};
use crate::model::architecture::Parsed;
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let mut model = llama::uniform(c, Usual { eps: 1e-5, rotated: Some(1.0), ..USUAL })?;
    let key = "sliding_window";
    let window = c.get(key).map(|_| c.size(key, None, 1 << 30)).transpose()?;
    for (_, attention) in model.attention_mut() {
        attention.inputs = &["self_attn.qkv_proj"];
        attention.input_bias = false;
        attention.output_bias = false;
        attention.window = window;
    }
    model.layers.iter_mut().for_each(|block| block.mlp.inputs = &["mlp.gate_up_proj"]);
    Ok(model)
}
