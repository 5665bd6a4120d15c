//! The model families, each of which reads a Hugging Face `config.json` into an
//! [`Architecture`](super::architecture::Architecture).

mod gemma3;
mod gpt2;
mod granite;
mod lfm2;
pub(super) mod llama;
mod mistral;
mod multimodal;
mod olmo3;
mod phi3;
mod qwen;
mod qwen3_5;
mod smollm3;

use serde_json::Value;

pub(crate) use self::multimodal::{ADAPTED_LAYERS, text_config};
use super::architecture::Parsed;
use super::fields::Fields;

type FamilyReader = fn(Fields<'_>) -> Parsed;

/// By their `model_type`.
const FAMILIES: [(&str, FamilyReader); 13] = [
    ("llama", llama::read),
    ("mistral", mistral::read),
    ("qwen2", qwen::read_2),
    ("qwen3", qwen::read_3),
    ("qwen3_5_text", qwen3_5::read),
    ("smollm3", smollm3::read),
    ("granite", granite::read),
    ("granitemoehybrid", granite::read_hybrid),
    ("gpt2", gpt2::read),
    ("gemma3_text", gemma3::read),
    ("phi3", phi3::read),
    ("olmo3", olmo3::read),
    ("lfm2", lfm2::read),
];

/// Accepts the key names of both transformers 4 and 5.
pub(crate) fn read(config: &Value) -> Parsed {
    if let Some(text) = text_config(config) {
        return read(&text);
    }
    let c = Fields(config);
    let name = c.read("model_type", None, "text", Value::as_str)?;
    let Some((_, family)) = FAMILIES.iter().find(|(known, _)| *known == name) else {
        return Err(format!(
            "the architecture `{name}` is not supported (these are: {}). To add one, see \
             docs/models.md#adding-a-family",
            FAMILIES.map(|(known, _)| known).join(", ")
        ));
    };
    let writes = |class: &&str| class.ends_with("ForCausalLM") || class.ends_with("LMHeadModel");
    if let Some(class) = c.list("architectures").filter_map(Value::as_str).find(|c| !writes(c)) {
        return Err(format!("the model class `{class}` is not supported"));
    }
    if c.get("quantization_config").is_some() {
        return Err("quantisation (`quantization_config`) is not supported".into());
    }
    family(c)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::architecture::Mixer;
    use crate::model::tiny::Tiny;

    fn with(changes: Value) -> Parsed {
        let mut config = Tiny { layers: 2, head_dim: 16, ..Tiny::default() }.config(300, 0);
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        read(&config)
    }

    /// Of each layer.
    fn frequencies(changes: Value) -> Vec<Vec<f32>> {
        let of = |mixer| match mixer {
            Mixer::Attention(attention) => attention.rotary.unwrap().frequencies,
            _ => panic!("it attends"),
        };
        with(changes).unwrap().layers.into_iter().map(|block| of(block.mixer)).collect()
    }

    #[test]
    fn both_spellings_of_rope_agree() {
        let scaling = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
            "high_freq_factor": 4, "original_max_position_embeddings": 64});
        let four = frequencies(json!({"rope_theta": 5e5, "rope_scaling": scaling}));
        let mut parameters = scaling;
        parameters["rope_theta"] = json!(5e5);
        assert_eq!(four, frequencies(json!({"rope_theta": null, "rope_parameters": parameters})));
        assert_eq!(four[0][0], 1.0);
        assert_eq!(four[0][4], 5e5_f32.sqrt().recip() / 8.0);
    }

    #[test]
    fn in_transformers_4_only_the_global_layers_are_stretched() {
        for (family, local) in [("gemma3_text", 0.1), ("olmo3", 0.01)] {
            let layers = frequencies(json!({"model_type": family, "rope_theta": 1e4,
                "rope_local_base_freq": 100, "rope_scaling": {"rope_type": "linear", "factor": 4},
                "layer_types": ["sliding_attention", "full_attention"]}));
            assert_eq!([layers[0][4], layers[1][4]], [local, 0.0025], "{family}");
        }
    }

    #[test]
    fn what_is_not_supported_is_refused_by_name() {
        let granite = |layers: Value, experts: u32| json!({"model_type": "granitemoehybrid", "layer_types": layers, "num_local_experts": experts});
        for (changes, name) in [
            (json!({"model_type": "mamba"}), "`mamba` is not supported (these are: llama, "),
            (json!({"model_type": "mamba"}), "docs/models.md#adding-a-family"),
            (
                json!({"architectures": ["LlamaForSequenceClassification"]}),
                "SequenceClassification",
            ),
            (json!({"rope_scaling": {"type": "dynamic"}}), "dynamic"),
            (json!({"rope_scaling": {"type": "longrope", "short_factor": [1]}}), "short_factor"),
            (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
            (json!({"model_type": "phi3", "partial_rotary_factor": 2}), "partial_rotary_factor"),
            (json!({"layer_types": ["sliding_attention"]}), "sliding_attention"),
            (json!({"model_type": "lfm2", "layer_types": ["conv"]}), "layer_types"),
            (granite(json!(["attention", "mamba"]), 0), "Mamba"),
            (granite(Value::Null, 0), "Mamba"),
            (granite(json!(["attention", "attention"]), 64), "experts"),
            (json!({"model_type": "smollm3", "no_rope_layers": [1]}), "no_rope_layers"),
            (json!({"use_sliding_window": true}), "use_sliding_window"),
            (
                json!({"model_type": "gemma3_text", "use_bidirectional_attention": true}),
                "bidirectional",
            ),
            (json!({"quantization_config": {}}), "quantization_config"),
            (json!({"hidden_act": "relu2"}), "relu2"),
            (json!({"hidden_size": 1_u64 << 40}), "hidden_size"),
            (json!({"num_key_value_heads": 3}), "do not divide"),
        ] {
            let cause = with(changes).unwrap_err();
            assert!(cause.contains(name), "{cause}");
        }
    }
}
