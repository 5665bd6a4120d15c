//! Granite: a Llama with four multipliers. Granite 4 runs where it has no Mamba layer and no expert.

use serde_json::Value;

use super::llama;
use crate::model::architecture::Parsed;
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let mut model = llama::read(c)?;
    let multiplier = |key| c.positive(key, Some(1.0));
    model.residual_scale = multiplier("residual_multiplier")?;
    model.embedding_scale = multiplier("embedding_multiplier")?;
    model.logit_divisor = multiplier("logits_scaling")?;
    let scale = multiplier("attention_multiplier")?;
    model.attention_mut().for_each(|(_, attention)| attention.heads.scale = scale);
    Ok(model)
}

pub(super) fn read_hybrid(c: Fields<'_>) -> Parsed {
    // Where the file is silent, transformers builds Mamba layers and experts.
    let kinds: Vec<&Value> = c.list("layer_types").chain(c.list("layers_block_type")).collect();
    if kinds.is_empty() || kinds.iter().any(|&kind| kind == "mamba" || kind == "linear_attention") {
        return Err("a Mamba layer (`mamba` in `layer_types`) is not supported".into());
    }
    if c.get("num_local_experts").and_then(Value::as_u64) != Some(0) {
        return Err("a mixture of experts (`num_local_experts`) is not supported".into());
    }
    let mut model = read(c)?;
    let width = c.size("shared_intermediate_size", Some(1024), 131_072)?;
    for block in &mut model.layers {
        block.mlp.inputs = llama::FUSED_GATE_UP;
        block.mlp.output = "shared_mlp.output_linear";
        block.mlp.width = width;
        block.mlp.bias = false;
    }
    if c.get("position_embedding_type").and_then(Value::as_str) != Some("rope") {
        model.attention_mut().for_each(|(_, attention)| attention.rotary = None);
    }
    Ok(model)
}
