//! OLMo 3: sliding and global layers, with norms after each branch and none before.

use super::llama::{self, USUAL, Usual};
use crate::model::architecture::{Norms, Parsed};
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let mut model = llama::base(c, Usual { eps: 1e-5, ..USUAL })?;
    llama::alternate(&mut model, c, 4, [c.positive("rope_theta", Some(5e5))?; 2])?;
    for (_, attention) in model.attention_mut() {
        attention.norms = Some(llama::QK_NORMS);
        attention.norms_span_heads = true;
    }
    for block in &mut model.layers {
        block.mixer_norms = Norms { before: None, after: Some("post_attention_layernorm") };
        block.mlp_norms = Norms { before: None, after: Some("post_feedforward_layernorm") };
    }
    Ok(model)
}
