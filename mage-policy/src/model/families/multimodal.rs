//! The language model within a checkpoint that also has vision.

use serde_json::{Value, json};

/// In such a model's configuration, where PEFT finds its layers in the whole checkpoint, unless
/// `AutoModelForCausalLM` gives the language model alone.
pub(crate) const ADAPTED_LAYERS: &str = "mage_adapted_layers";
/// What stands beside the language model.
const OTHERS: [&str; 4] = ["visual.", "vision_tower.", "multi_modal_projector.", "mtp."];

/// The language model's own configuration, if `config` is that of a whole with vision.
pub(crate) fn text_config(config: &Value) -> Option<Value> {
    let (name, class, mut text) = match config["model_type"].as_str()? {
        "qwen3_5" => ("qwen3_5_text", "Qwen3_5ForCausalLM", json!({})),
        // The published files leave out whatever has the default of `Gemma3TextConfig`.
        "gemma3" => (
            "gemma3_text",
            "Gemma3ForCausalLM",
            json!({
                "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216,
                "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                "max_position_embeddings": 131_072, ADAPTED_LAYERS: "model.language_model.",
            }),
        ),
        _ => return None,
    };
    text.as_object_mut()?.extend(config["text_config"].as_object()?.clone());
    text["model_type"] = name.into();
    text["architectures"] = json!([class]);
    for key in ["tie_word_embeddings", "quantization_config", "eos_token_id"] {
        if text.get(key).is_none_or(Value::is_null) && !config[key].is_null() {
            text[key] = config[key].clone();
        }
    }
    Some(text)
}

/// A tensor's name in the language model alone, from its name under transformers 4 or 5.
pub(super) fn rename(name: &str) -> Option<String> {
    let inner = name.strip_prefix("model.").unwrap_or(name);
    let own = name.strip_prefix("language_model.").unwrap_or(name);
    let is_other = OTHERS.iter().any(|other| inner.starts_with(other));
    (!is_other).then(|| own.replacen("model.language_model.", "model.", 1))
}
