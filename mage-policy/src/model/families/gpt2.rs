//! GPT-2: learned positions, LayerNorm, biases, and a feed-forward block with no gate.

use super::llama;
use crate::model::architecture::{Architecture, Attention, Block, Heads, Mixer, Mlp};
use crate::model::architecture::{Names, Norm, Norms, Parsed};
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let width = c.size("n_embd", Some(768), 32_768)?;
    let heads = c.size("n_head", Some(12), 512)?;
    if !width.is_multiple_of(heads) {
        return Err(format!("{heads} heads do not divide a width of {width}"));
    }
    let dim = width / heads;
    let scale =
        if c.flag_or("scale_attn_weights", true)? { (dim as f32).sqrt().recip() } else { 1.0 };
    let by_depth = c.flag("scale_attn_by_inverse_layer_idx")?;
    let mlp = Mlp {
        inputs: &["mlp.c_fc"],
        output: "mlp.c_proj",
        width: c.size("n_inner", Some(4 * width), 131_072)?,
        gated: false,
        bias: true,
        activation: llama::activation(c, "activation_function", "gelu_new")?,
    };
    let block = |depth: usize| Block {
        mixer: Mixer::Attention(Attention {
            heads: Heads {
                queries: heads,
                key_values: heads,
                dim,
                scale: if by_depth { scale / depth as f32 } else { scale },
            },
            inputs: &["attn.c_attn"],
            input_bias: true,
            output: "attn.c_proj",
            output_bias: true,
            norms: None,
            norms_span_heads: false,
            rotary: None,
            window: None,
            gated: false,
        }),
        mixer_norms: Norms::before("ln_1"),
        mlp,
        mlp_norms: Norms::before("ln_2"),
    };
    Ok(Architecture {
        width,
        vocabulary: c.size("vocab_size", Some(50_257), 1 << 20)?,
        positions: c.size("n_positions", Some(1024), 1 << 20)?,
        names: Names {
            embedding: "transformer.wte",
            positions: Some("transformer.wpe"),
            layers: "transformer.h",
            norm: "transformer.ln_f",
        },
        norm: Norm::Layer,
        eps: c.positive("layer_norm_epsilon", Some(1e-5))?,
        layers: (1..=c.size("n_layer", Some(12), 256)?).map(block).collect(),
        tied: c.flag_or("tie_word_embeddings", true)?,
        transposed: true,
        embedding_scale: 1.0,
        residual_scale: 1.0,
        logit_divisor: 1.0,
        logit_cap: None,
        rename,
    })
}

/// The original files hold each layer's causal mask, and some leave out the prefix.
fn rename(name: &str) -> Option<String> {
    if name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") {
        return None;
    }
    let is_whole = name.starts_with("transformer.") || name.starts_with("lm_head.");
    Some(if is_whole { name.into() } else { format!("transformer.{name}") })
}
