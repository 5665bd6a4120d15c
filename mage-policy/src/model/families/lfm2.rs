//! LFM2: short gated convolutions between layers of attention.

use serde_json::Value;

use super::llama::{self, USUAL, Usual};
use crate::model::architecture::{Activation, Mixer, Mlp, Norms, Parsed};
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let width = mlp_width(c)?;
    let mut config = c.0.clone();
    config["intermediate_size"] = width.into();
    let mut model = llama::base(Fields(&config), Usual { theta: 1e6, tied: true, ..USUAL })?;
    model.names.norm = "model.embedding_norm";
    model.eps = c.positive("norm_eps", Some(1e-5))?;
    model.tied = c.flag_or("tie_embedding", model.tied)?;
    for (_, attention) in model.attention_mut() {
        attention.input_bias = false;
        attention.output = "self_attn.out_proj";
        attention.output_bias = false;
        attention.norms = Some(["self_attn.q_layernorm", "self_attn.k_layernorm"]);
    }

    let attending = c.get("full_attn_idxs").and_then(Value::as_array);
    let usual = |index: usize| attending.is_some_and(|all| !all.contains(&index.into()));
    let convolves = llama::other_layers(c, model.layers.len(), "conv", usual)?;
    let taps = c.size("conv_L_cache", Some(3), 64)?;
    let bias = c.flag("conv_bias")?;
    for (block, convolves) in model.layers.iter_mut().zip(convolves) {
        if convolves {
            block.mixer = Mixer::Convolution { taps, bias };
        }
        block.mixer_norms = Norms::before("operator_norm");
        block.mlp_norms = Norms::before("ffn_norm");
        block.mlp = Mlp {
            inputs: &["feed_forward.w1", "feed_forward.w3"],
            output: "feed_forward.w2",
            activation: Activation::Silu,
            ..block.mlp
        };
    }
    Ok(model)
}

fn mlp_width(c: Fields<'_>) -> Result<usize, String> {
    let key = if c.get("block_ff_dim").is_some() { "block_ff_dim" } else { "intermediate_size" };
    let stated = c.size(key, Some(12_288), 131_072)?;
    if !c.flag_or("block_auto_adjust_ff_dim", true)? {
        return Ok(stated);
    }
    let key = "block_ffn_dim_multiplier";
    if c.0.get(key) == Some(&Value::Null) {
        return Ok(2 * stated / 3);
    }
    let scaled = c.read(key, Some(1.0), "a number", Value::as_f64)? * (2 * stated / 3) as f64;
    let multiple = c.size("block_multiple_of", Some(256), 131_072)?;
    Ok((scaled as u32 as usize).next_multiple_of(multiple))
}
