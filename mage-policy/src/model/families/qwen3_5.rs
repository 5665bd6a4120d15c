//! Qwen3.5's dense models, less their vision: Gated DeltaNet between layers of gated attention.

use super::llama::{self, USUAL, Usual};
use super::multimodal;
use crate::model::architecture::{Delta, Mixer, Norm, Parsed};
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let mut model = llama::base(c, Usual { head_dim: Some(256), rotated: Some(0.25), ..USUAL })?;
    model.norm = Norm::RmsFromOne;
    model.rename = multimodal::rename;
    for (_, attention) in model.attention_mut() {
        attention.norms = Some(llama::QK_NORMS);
        attention.gated = true;
    }

    let delta = Delta {
        key_heads: c.size("linear_num_key_heads", Some(16), 512)?,
        key_dim: c.size("linear_key_head_dim", Some(128), 1024)?,
        value_heads: c.size("linear_num_value_heads", Some(32), 512)?,
        value_dim: c.size("linear_value_head_dim", Some(128), 1024)?,
        taps: c.size("linear_conv_kernel_dim", Some(4), 64)?,
    };
    if !delta.value_heads.is_multiple_of(delta.key_heads) {
        return Err(format!(
            "{} key heads do not divide {} value heads",
            delta.key_heads, delta.value_heads
        ));
    }
    let period = c.size("full_attention_interval", Some(4), 256)?;
    let usual = |index: usize| !(index + 1).is_multiple_of(period);
    let recurs = llama::other_layers(c, model.layers.len(), "linear_attention", usual)?;
    for (block, _) in model.layers.iter_mut().zip(recurs).filter(|(_, recurs)| *recurs) {
        block.mixer = Mixer::Delta(delta);
    }
    Ok(model)
}
