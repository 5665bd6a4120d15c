//! What a decoder computes and what its tensors are called, as plain data.

use super::rotary::Rotary;
use super::spec::{Kind, Spec};

/// What a family makes of a `config.json`. The error is the cause alone, with no file name.
pub(crate) type Parsed = Result<Architecture, String>;

#[derive(Clone, Debug)]
pub(crate) struct Architecture {
    pub width: usize,
    pub vocabulary: usize,
    /// The longest context that it allows.
    pub positions: usize,
    pub names: Names,
    pub norm: Norm,
    pub eps: f32,
    pub layers: Vec<Block>,
    /// Whether the head is the embedding.
    pub tied: bool,
    /// Whether the layers' matrices are stored as `[inputs, outputs]`.
    pub transposed: bool,
    /// Multiplies the embeddings.
    pub embedding_scale: f32,
    /// Multiplies each branch's output.
    pub residual_scale: f32,
    /// Divides the logits.
    pub logit_divisor: f32,
    /// What a tanh keeps the logits within.
    pub logit_cap: Option<f32>,
    /// From a tensor's name in a file to its name here, or to `None` if it is no part of the decoder.
    pub rename: fn(&str) -> Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Names {
    pub embedding: &'static str,
    /// The table of learned positions, if there is one.
    pub positions: Option<&'static str>,
    pub layers: &'static str,
    pub norm: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Norm {
    Rms,
    /// Its gain is 1 + the stored weight.
    RmsFromOne,
    /// It takes out the mean too, and has a bias.
    Layer,
}

/// A layer: two branches, each of which adds to the residual stream.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub mixer: Mixer,
    pub mixer_norms: Norms,
    pub mlp: Mlp,
    pub mlp_norms: Norms,
}

/// The names of the norms around a branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Norms {
    pub before: Option<&'static str>,
    pub after: Option<&'static str>,
}

impl Norms {
    pub const fn before(name: &'static str) -> Self {
        Self { before: Some(name), after: None }
    }
}

/// The branch through which a token sees earlier ones.
#[derive(Clone, Debug)]
pub(crate) enum Mixer {
    Attention(Attention),
    /// LFM2's gated convolution.
    Convolution {
        taps: usize,
        bias: bool,
    },
    /// Qwen3.5's Gated DeltaNet.
    Delta(Delta),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Heads {
    pub queries: usize,
    pub key_values: usize,
    pub dim: usize,
    /// Multiplies the attention scores.
    pub scale: f32,
}

#[derive(Clone, Debug)]
pub(crate) struct Attention {
    pub heads: Heads,
    /// The projections to queries, keys and values: three, or one that gives all.
    pub inputs: &'static [&'static str],
    pub input_bias: bool,
    pub output: &'static str,
    pub output_bias: bool,
    /// The norms of the queries and of the keys.
    pub norms: Option<[&'static str; 2]>,
    /// Whether those span all heads together.
    pub norms_span_heads: bool,
    pub rotary: Option<Rotary>,
    /// How many tokens a token sees, itself included.
    pub window: Option<usize>,
    /// Whether each head's query is followed by a gate for its output.
    pub gated: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delta {
    pub key_heads: usize,
    pub key_dim: usize,
    pub value_heads: usize,
    pub value_dim: usize,
    pub taps: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mlp {
    /// One projection or, if it is gated, two: the gate's, and then the other, perhaps as one.
    pub inputs: &'static [&'static str],
    pub output: &'static str,
    pub width: usize,
    pub gated: bool,
    pub bias: bool,
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Silu,
    Gelu,
    GeluTanh,
}

impl Architecture {
    pub fn embedding(&self) -> Spec {
        let name = format!("{}.weight", self.names.embedding);
        Spec::new(name, &[self.vocabulary, self.width], Kind::Embedding)
    }

    /// Each layer that attends, and its index.
    pub fn attention_mut(&mut self) -> impl Iterator<Item = (usize, &mut Attention)> {
        self.layers.iter_mut().enumerate().filter_map(|(index, block)| match &mut block.mixer {
            Mixer::Attention(attention) => Some((index, attention)),
            _ => None,
        })
    }

    /// The length past which a sequence is rotated by other frequencies, if there is one.
    pub fn long_after(&self) -> Option<usize> {
        self.layers.iter().find_map(|block| match &block.mixer {
            Mixer::Attention(attention) => Some(attention.rotary.as_ref()?.long.as_ref()?.0),
            _ => None,
        })
    }
}
