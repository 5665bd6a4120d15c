//! The model families that the decoder runs, and how each differs from Llama.

use serde_json::Value;

use super::fields::Fields;
use super::shape::Shape;

const FAMILIES: [&str; 7] =
    ["llama", "mistral", "qwen2", "qwen3", "smollm3", "granite", "granitemoehybrid"];

pub(super) fn refuse_unsupported(c: Fields<'_>, family: &str) -> Result<(), String> {
    if !FAMILIES.contains(&family) {
        let known = FAMILIES.join(", ");
        return Err(format!("the architecture `{family}` is not supported (these are: {known})"));
    }
    let names = |key| c.list(key).filter_map(Value::as_str);
    let mut layer_types = names("layer_types").chain(names("layers_block_type")).peekable();
    let activation = c.read("hidden_act", Some("silu"), "text", Value::as_str)?;
    // Where this family's file is silent, transformers builds Mamba layers and experts.
    let is_hybrid = family == "granitemoehybrid";
    let has_experts = is_hybrid && c.get("num_local_experts").and_then(Value::as_u64) != Some(0);
    let is_attention = |kind: &str| ["full_attention", "attention"].contains(&kind);
    let is_mamba = |kind: &str| is_hybrid && ["mamba", "linear_attention"].contains(&kind);
    let has_mamba = is_hybrid && layer_types.peek().is_none();
    let other_layer = layer_types.find(|kind| !is_attention(kind));
    let feature =
        if let Some(class) = names("architectures").find(|class| !class.ends_with("ForCausalLM")) {
            format!("the model class `{class}`")
        } else if has_mamba || other_layer.is_some_and(is_mamba) {
            "a Mamba layer (`mamba` in `layer_types`)".into()
        } else if let Some(kind) = other_layer {
            format!("the layer type `{kind}`")
        } else if has_experts {
            "a mixture of experts (`num_local_experts`)".into()
        } else if c.flag("use_sliding_window")? {
            "sliding-window attention (`use_sliding_window`)".into()
        } else if c.get("quantization_config").is_some() {
            "quantisation (`quantization_config`)".into()
        } else if !["silu", "swish"].contains(&activation) {
            format!("the activation `{activation}`")
        } else {
            return Ok(());
        };
    Err(format!("{feature} is not supported"))
}

/// Turns `shape` from what a Llama would make of the file into what `family` does.
pub(super) fn specialise(shape: &mut Shape, c: Fields<'_>, family: &str) -> Result<(), String> {
    match family {
        "mistral" => mistral(shape, c)?,
        "qwen2" => {
            shape.qkv_bias = true;
            shape.output_bias = false;
        }
        "qwen3" => shape.qk_norm = true,
        "smollm3" => smollm3(shape, c)?,
        "granite" => granite(shape, c)?,
        "granitemoehybrid" => {
            granite(shape, c)?;
            shape.fused_mlp = true;
            shape.ffn = c.size("shared_intermediate_size", Some(1024), 131_072)?;
            let positions = c.get("position_embedding_type").and_then(Value::as_str);
            shape.rotates.fill(positions == Some("rope"));
        }
        _ => {}
    }
    shape.mlp_bias &= ["llama", "smollm3", "granite"].contains(&family);
    Ok(())
}

fn mistral(shape: &mut Shape, c: Fields<'_>) -> Result<(), String> {
    shape.qkv_bias = false;
    shape.output_bias = false;
    // A window hides nothing from a context that it covers. There is one unless it is null.
    if c.0.get("sliding_window") != Some(&Value::Null) {
        shape.positions = shape.positions.min(c.size("sliding_window", Some(4096), 1 << 30)?);
    }
    Ok(())
}

fn smollm3(shape: &mut Shape, c: Fields<'_>) -> Result<(), String> {
    shape.tied = c.read("tie_word_embeddings", Some(true), "true or false", Value::as_bool)?;
    let interval = c.size("no_rope_layer_interval", Some(4), 256)?;
    let by_interval = (1..=shape.layers).map(|layer| layer % interval != 0).collect();
    // Despite the key's name, 1 marks a layer that rotates.
    let listed = |value: &Value| {
        let flags = value.as_array()?.get(..shape.layers)?;
        flags.iter().map(|flag| Some(flag.as_u64()? != 0)).collect()
    };
    shape.rotates = c.read("no_rope_layers", Some(by_interval), "a 0 or 1 a layer", listed)?;
    Ok(())
}

/// Granite multiplies each branch's output by `residual_multiplier`. The decoder instead holds the
/// residual stream divided by that, which a norm cannot tell once its ε is scaled to match.
fn granite(shape: &mut Shape, c: Fields<'_>) -> Result<(), String> {
    let multiplier = |key| c.positive(key, Some(1.0));
    let residual = multiplier("residual_multiplier")?;
    shape.embedding_scale = multiplier("embedding_multiplier")? / residual;
    shape.eps /= residual * residual;
    shape.heads.scale = multiplier("attention_multiplier")?;
    shape.logit_divisor = multiplier("logits_scaling")?;
    Ok(())
}
