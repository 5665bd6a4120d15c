//! The model that starts from nothing.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The dimensions of a model that starts from random weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Tiny {
    /// Transformer layers.
    pub layers: usize,
    /// The width of the residual stream (`hidden_size`).
    pub width: usize,
    /// Query heads.
    pub heads: usize,
    /// Key-value heads, a divisor of `heads`.
    pub kv_heads: usize,
    /// The width of one head; 0 means `width / heads`.
    pub head_dim: usize,
    /// The width of the feed-forward block (`intermediate_size`).
    pub ffn: usize,
    /// Rows of the embedding, where more are wanted than the tokenizer has tokens.
    pub vocabulary: usize,
    /// Normalise queries and keys, as Qwen3 does.
    pub qk_norm: bool,
    /// The base of the rotary frequencies. A low one tells near positions apart more sharply.
    pub rope_theta: f64,
    /// Initialise some heads as induction heads, which copy what followed an earlier occurrence of
    /// the latest tokens. That takes two layers and two key-value heads. With three layers and four
    /// such heads, others look up what came soon after a word. Those work best with a `rope_theta`
    /// of a million.
    pub induction: bool,
}

/// The default of `mage train`: the smallest model with room for every [circuit](Tiny::induction).
impl Default for Tiny {
    fn default() -> Self {
        Self {
            layers: 3,
            width: 96,
            heads: 4,
            kv_heads: 4,
            head_dim: 24,
            ffn: 96,
            vocabulary: 0,
            qk_norm: false,
            rope_theta: 1e6,
            induction: true,
        }
    }
}

impl Tiny {
    pub(crate) fn config(&self, tokens: usize, stop: u32) -> Value {
        let (model_type, class) = if self.qk_norm {
            ("qwen3", "Qwen3ForCausalLM")
        } else {
            ("llama", "LlamaForCausalLM")
        };
        json!({
            "architectures": [class],
            "model_type": model_type,
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": if self.head_dim == 0 { self.width / self.heads.max(1) } else { self.head_dim },
            "intermediate_size": self.ffn,
            "vocab_size": tokens.max(self.vocabulary),
            "hidden_act": "silu",
            "rms_norm_eps": 1e-5,
            "rope_theta": self.rope_theta,
            "max_position_embeddings": crate::settings::MAX_CONTEXT,
            "tie_word_embeddings": true,
            "bos_token_id": null,
            "eos_token_id": stop,
        })
    }
}
