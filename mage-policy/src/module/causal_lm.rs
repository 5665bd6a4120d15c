//! What a Burn module needs to be a policy.

use burn::module::{AutodiffModule, Module};
use burn::tensor::backend::{AutodiffBackend, Backend};
use burn::tensor::{Int, Tensor};

use super::context::Context;

/// A stack of layers between an embedding and a head. It is given in pieces, so that each layer
/// can keep a KV cache, and be recomputed under gradient checkpointing.
///
/// A call may hold any run of a sequence's tokens. So a token must see others only through the
/// [`Context`], and nothing may be random, as dropout is.
pub trait CausalLm<B: Backend>: Module<B> + Sync + 'static {
    /// How many layers there are.
    fn layers(&self) -> usize;

    /// From `[rows, length]` to `[rows, length, width]`.
    fn embed(&self, tokens: Tensor<B, 2, Int>, positions: Tensor<B, 2, Int>) -> Tensor<B, 3>;

    /// Runs one layer on `[rows, length, width]`.
    fn layer(&self, index: usize, x: Tensor<B, 3>, context: &mut Context<B>) -> Tensor<B, 3>;

    /// From `[tokens, width]`, as the last layer leaves it, to `[tokens, vocabulary]`.
    fn logits(&self, x: Tensor<B, 2>) -> Tensor<B, 2>;
}

/// A [`CausalLm`] both with autodiff and without. Any that derives `Module`, and is one for every
/// back end, is this too.
pub trait Trainable<B: AutodiffBackend>:
    CausalLm<B> + AutodiffModule<B, InnerModule: CausalLm<B::InnerBackend>>
{
}

impl<B: AutodiffBackend, M> Trainable<B> for M where
    M: CausalLm<B> + AutodiffModule<B, InnerModule: CausalLm<B::InnerBackend>>
{
}
