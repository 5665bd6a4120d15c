//! Qwen2, whose queries, keys and values have biases, and Qwen3, which normalises each head.

use super::llama::{self, USUAL, Usual};
use crate::model::architecture::Parsed;
use crate::model::fields::Fields;

pub(super) fn read_2(c: Fields<'_>) -> Parsed {
    let mut model = llama::uniform(c, USUAL)?;
    for (_, attention) in model.attention_mut() {
        attention.input_bias = true;
        attention.output_bias = false;
    }
    Ok(model)
}

pub(super) fn read_3(c: Fields<'_>) -> Parsed {
    let mut model = llama::uniform(c, Usual { head_dim: Some(128), ..USUAL })?;
    model.attention_mut().for_each(|(_, attention)| attention.norms = Some(llama::QK_NORMS));
    Ok(model)
}
