//! Gemma 3's text models: sliding and global layers, norms around each branch, and GeGLU.

use super::llama::{self, USUAL, Usual};
use super::multimodal;
use crate::model::architecture::{Norm, Norms, Parsed};
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    if c.flag("use_bidirectional_attention")? {
        return Err("an encoder (`use_bidirectional_attention`) is not supported".into());
    }
    if c.get("attn_logit_softcapping").is_some() {
        return Err("a cap on attention (`attn_logit_softcapping`) is not supported".into());
    }
    let mut model = llama::base(c, Usual { head_dim: Some(256), tied: true, ..USUAL })?;
    model.norm = Norm::RmsFromOne;
    model.rename = multimodal::rename;
    model.embedding_scale = (model.width as f32).sqrt();
    let cap = "final_logit_softcapping";
    model.logit_cap = c.get(cap).map(|_| c.positive(cap, None)).transpose()?;

    let thetas =
        [c.positive("rope_local_base_freq", Some(1e4))?, c.positive("rope_theta", Some(1e6))?];
    llama::alternate(&mut model, c, c.size("sliding_window_pattern", Some(6), 256)?, thetas)?;
    let scale = c.positive("query_pre_attn_scalar", Some(256.0))?.sqrt().recip();
    for (_, attention) in model.attention_mut() {
        attention.heads.scale = scale;
        attention.norms = Some(llama::QK_NORMS);
    }
    let activation = llama::activation(c, "hidden_activation", "gelu_pytorch_tanh")?;
    for block in &mut model.layers {
        block.mixer_norms.after = Some("post_attention_layernorm");
        block.mlp_norms = Norms {
            before: Some("pre_feedforward_layernorm"),
            after: Some("post_feedforward_layernorm"),
        };
        block.mlp.activation = activation;
    }
    Ok(model)
}
