//! Llama, which the other families are told as changes to.

use serde_json::Value;

use crate::model::architecture::{Activation, Architecture, Attention, Block, Heads, Mixer, Mlp};
use crate::model::architecture::{Names, Norm, Norms, Parsed};
use crate::model::fields::Fields;
use crate::model::rotary::{self, Rotary};

pub const NAMES: Names = Names {
    embedding: "model.embed_tokens",
    positions: None,
    layers: "model.layers",
    norm: "model.norm",
};
pub const NORMS: [Norms; 2] =
    [Norms::before("input_layernorm"), Norms::before("post_attention_layernorm")];
pub const QKV: &[&str] = &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"];
pub const QK_NORMS: [&str; 2] = ["self_attn.q_norm", "self_attn.k_norm"];
pub const GATE_UP: &[&str] = &["mlp.gate_proj", "mlp.up_proj"];
/// Granite 4's.
pub const FUSED_GATE_UP: &[&str] = &["shared_mlp.input_linear"];

/// What a family takes where its file is silent.
#[derive(Clone, Copy)]
pub(super) struct Usual {
    pub head_dim: Option<usize>,
    pub eps: f32,
    pub theta: f32,
    /// The share of a head that is rotated, in a family that may rotate only a part.
    pub rotated: Option<f32>,
    pub tied: bool,
}

pub(super) const USUAL: Usual =
    Usual { head_dim: None, eps: 1e-6, theta: 1e4, rotated: None, tied: false };

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let mut model = uniform(c, USUAL)?;
    let bias = c.flag("mlp_bias")?;
    model.layers.iter_mut().for_each(|block| block.mlp.bias = bias);
    Ok(model)
}

/// [`base`], for a family whose every layer attends to all earlier tokens.
pub(super) fn uniform(c: Fields<'_>, usual: Usual) -> Parsed {
    let kinds = c.list("layer_types").chain(c.list("layers_block_type")).filter_map(Value::as_str);
    if let Some(kind) =
        kinds.into_iter().find(|kind| !["full_attention", "attention"].contains(kind))
    {
        return Err(format!("the layer type `{kind}` is not supported"));
    }
    if c.flag("use_sliding_window")? {
        return Err("sliding-window attention (`use_sliding_window`) is not supported".into());
    }
    base(c, usual)
}

/// What a Llama would make of the file.
pub(super) fn base(c: Fields<'_>, usual: Usual) -> Parsed {
    let width = c.size("hidden_size", None, 32_768)?;
    let block = Block {
        mixer: Mixer::Attention(attention(c, width, usual)?),
        mixer_norms: NORMS[0],
        mlp: Mlp {
            inputs: GATE_UP,
            output: "mlp.down_proj",
            width: c.size("intermediate_size", None, 131_072)?,
            gated: true,
            bias: false,
            activation: activation(c, "hidden_act", "silu")?,
        },
        mlp_norms: NORMS[1],
    };
    Ok(Architecture {
        width,
        vocabulary: c.size("vocab_size", None, 1 << 20)?,
        positions: c.size("max_position_embeddings", Some(2048), 1 << 30)?,
        names: NAMES,
        norm: Norm::Rms,
        eps: c.positive("rms_norm_eps", Some(usual.eps))?,
        layers: vec![block; c.size("num_hidden_layers", None, 256)?],
        tied: c.flag_or("tie_word_embeddings", usual.tied)?,
        transposed: false,
        embedding_scale: 1.0,
        residual_scale: 1.0,
        logit_divisor: 1.0,
        logit_cap: None,
        rename: |name| (!name.ends_with("rotary_emb.inv_freq")).then(|| name.into()),
    })
}

fn attention(c: Fields<'_>, width: usize, usual: Usual) -> Result<Attention, String> {
    let queries = c.size("num_attention_heads", None, 512)?;
    let dim = c.size("head_dim", usual.head_dim.or(Some(width / queries)), 1024)?;
    let key_values = c.size("num_key_value_heads", Some(queries), 512)?;
    if !queries.is_multiple_of(key_values) {
        return Err(format!("{key_values} key-value heads do not divide {queries} query heads"));
    }
    let rope = rotary::settings(c);
    let share = rotary::number(c, rope, "partial_rotary_factor", usual.rotated.unwrap_or(1.0))?;
    if share > 1.0 || (share < 1.0 && usual.rotated.is_none()) {
        return Err(format!("a `partial_rotary_factor` of {share} is not supported"));
    }
    let theta = rotary::number(c, rope, "rope_theta", usual.theta)?;
    let bias = c.flag("attention_bias")?;
    Ok(Attention {
        heads: Heads { queries, key_values, dim, scale: (dim as f32).sqrt().recip() },
        inputs: QKV,
        input_bias: bias,
        output: "self_attn.o_proj",
        output_bias: bias,
        norms: None,
        norms_span_heads: false,
        rotary: Some(Rotary::read(c, rope, (dim as f32 * share) as usize, theta)?),
        window: None,
        gated: false,
    })
}

pub(super) fn activation(
    c: Fields<'_>,
    key: &str,
    usual: &'static str,
) -> Result<Activation, String> {
    match c.read(key, Some(usual), "text", Value::as_str)? {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_pytorch_tanh" => Ok(Activation::GeluTanh),
        other => Err(format!("the activation `{other}` is not supported")),
    }
}

/// Whether each layer is of the `other` kind, and not `full_attention`. Without `layer_types`, the
/// `usual` rule decides from its index.
pub(super) fn other_layers(
    c: Fields<'_>,
    layers: usize,
    other: &str,
    usual: impl Fn(usize) -> bool,
) -> Result<Vec<bool>, String> {
    let listed = |value: &Value| {
        let kinds = value.as_array().filter(|kinds| kinds.len() == layers)?;
        let is_other =
            |kind: &Value| (kind == other || kind == "full_attention").then(|| kind == other);
        kinds.iter().map(is_other).collect()
    };
    let wanted = format!("`{other}` or `full_attention` for each of {layers} layers");
    c.read("layer_types", Some((0..layers).map(usual).collect()), &wanted, listed)
}

/// Makes all but every `period`-th layer slide, unless the file lists them. Each kind has a rotation
/// of its own, with these usual `thetas`: the sliding layers', and the others'.
pub(super) fn alternate(
    model: &mut Architecture,
    c: Fields<'_>,
    period: usize,
    thetas: [f32; 2],
) -> Result<(), String> {
    let usual = |index: usize| !(index + 1).is_multiple_of(period);
    let slides = other_layers(c, model.layers.len(), "sliding_attention", usual)?;
    let window = c.size("sliding_window", Some(4096), 1 << 30)?;
    for (index, attention) in model.attention_mut() {
        let (kind, shared, theta) = match slides[index] {
            true => ("sliding_attention", Fields(&Value::Null), thetas[0]),
            false => ("full_attention", rotary::settings(c), thetas[1]),
        };
        let rope = c.get("rope_parameters").and_then(|all| all.get(kind)).map_or(shared, Fields);
        let theta = rope.positive("rope_theta", Some(theta))?;
        attention.rotary = Some(Rotary::read(c, rope, attention.heads.dim, theta)?);
        attention.window = slides[index].then_some(window);
    }
    Ok(())
}
