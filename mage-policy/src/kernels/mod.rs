//! The steps that the decoder is written in, each with its backward pass, and their two sets.
//!
//! `gpu` fuses each step into a few launches. [`cpu`] composes each from plain operations.

pub(crate) mod cpu;
#[cfg(feature = "cubecl")]
pub(crate) mod gpu;
pub(crate) mod separate;
mod weights;

use serde::Serialize;

pub(crate) use self::weights::{AdamStep, Kept, Offer, ReadTensor, Values, Weights};
use crate::error::Result;
use crate::model::layout::{GateUp, Layer, Linear};
use crate::model::slice::Slice;
use crate::model::spec::Id;
use crate::policy::Sampling;

/// How one way to multiply on tensor cores did on matmuls of ragged sizes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StrategyCheck {
    /// Whose it is.
    pub name: String,
    /// The matmuls that it ran. Some sizes may not suit it.
    pub matmuls: usize,
    /// Those with a wrong result, or a write outside it.
    pub wrong: usize,
}

/// A matrix as one side of a matmul.
pub(crate) enum Side<'a, M> {
    Plain(&'a M),
    Transposed(&'a M),
}

/// One layer's keys and values, each `[rows, kv_heads × head_dim]`.
#[derive(Clone)]
pub(crate) struct KeyValue<M> {
    pub keys: M,
    pub values: M,
}

/// Attention's inputs.
#[derive(Clone)]
pub(crate) struct Qkv<M> {
    pub queries: M,
    pub own: KeyValue<M>,
    /// Queries and keys before their own norms, where the model has those.
    pub raw: [Option<M>; 2],
}

/// Attention's output.
pub(crate) struct Attended<M> {
    pub mixed: M,
    /// Each head's log-sum-exp, for kernels whose backward pass reads it.
    #[cfg_attr(not(feature = "cubecl"), allow(dead_code, reason = "only the GPU's does"))]
    pub log_totals: Option<M>,
}

/// The tokens that any row of a head allows, and what is added to each row's logits for them.
pub(crate) struct Allowed {
    pub tokens: Vec<u32>,
    pub mask: Vec<f32>,
}

/// Distributions over the next token, one a row.
pub(crate) struct Head<M> {
    pub hidden: M,
    /// Logits or log-probabilities, as the kernels prefer.
    pub values: M,
    /// The allowed tokens, and their rows of the head's weight.
    pub allowed: Option<(Vec<u32>, M)>,
    pub temperature: f32,
}

/// One entry of a [`Head`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pick {
    pub row: u32,
    pub column: u32,
}

/// A request for one sample from a row of a [`Head`].
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub row: u32,
    /// In `[0, 1)`.
    pub uniform: f32,
}

/// What every set does with matrices, whatever the weights.
pub(crate) trait Matrices: Clone + Send + Sync + 'static {
    /// Row-major, with a row for each token.
    type Mat: Clone + Send + Sync;

    /// The row count that `rows` is padded to, so that a device sees few shapes.
    fn padded(&self, rows: usize) -> usize;
    /// How many slices are best run side by side, up to `most`, and the kernels that each uses.
    fn lanes(&self, most: usize) -> (usize, Self);
    /// The matrices' values, one after another, at the cost of one synchronisation.
    fn download(&self, mats: &[&Self::Mat]) -> Result<Vec<f32>>;
    /// Whether computing a [`Head`] twice costs less than a download for each.
    fn downloads_wait(&self) -> bool {
        false
    }

    fn zeros(&self, shape: [usize; 2]) -> Self::Mat;
    /// Rows of `values`, as a gradient is held.
    fn matrix(&self, values: Vec<f32>, shape: [usize; 2]) -> Self::Mat;
    fn shape(&self, x: &Self::Mat) -> [usize; 2];
    /// Room for one layer's cached keys or values.
    fn reserve(&self, shape: [usize; 2]) -> Self::Mat;
    fn gather(&self, x: &Self::Mat, rows: &[u32]) -> Self::Mat;
    /// One row of each of several matrices of a width.
    fn stack(&self, rows: &[(&Self::Mat, u32)]) -> Self::Mat {
        let mut out = self.zeros([rows.len(), self.shape(rows[0].0)[1]]);
        for (place, &(x, row)) in (0..).zip(rows) {
            self.scatter_add(&mut out, &[place], &self.gather(x, &[row]));
        }
        out
    }
    fn scatter_add(&self, out: &mut Self::Mat, rows: &[u32], x: &Self::Mat);

    /// The first half of the columns, and the second.
    fn halves(&self, x: Self::Mat) -> [Self::Mat; 2];
    fn join_halves(&self, halves: [Self::Mat; 2]) -> Self::Mat;

    fn swiglu(&self, gate: &Self::Mat, up: &Self::Mat) -> Self::Mat;
    /// The gradients of `gate` and `up`.
    fn swiglu_back(&self, gate: Self::Mat, up: Self::Mat, d_out: &Self::Mat) -> [Self::Mat; 2];
}

/// The decoder's steps. A `_back` step adds to the gradients of the weights that its forward step
/// read, and returns those of its inputs.
pub(crate) trait Kernels: Matrices {
    type Weights: Weights<Gradient = Self::Gradient>;
    type Gradient: Send + Sync;
    /// Some rows' positions and whom they attend to, prepared once for all layers.
    type Plan: Send + Sync;

    /// Tries each way to multiply on tensor cores, if there are any.
    fn strategies(&self) -> Result<Vec<StrategyCheck>> {
        Ok(Vec::new())
    }

    /// Plans for the nodes `queries` of a slice, and for their backward pass if it `learns`.
    fn plan(
        &self,
        w: &Self::Weights,
        slice: &Slice<'_>,
        queries: &[u32],
        learns: bool,
    ) -> Self::Plan;

    fn embed(&self, w: &Self::Weights, tokens: &[u32]) -> Self::Mat;
    fn embed_back(
        &self,
        w: &Self::Weights,
        tokens: &[u32],
        d_x: &Self::Mat,
        gradient: &mut Self::Gradient,
    );

    /// `x + delta`, and its RMS norm.
    fn add_norm(
        &self,
        w: &Self::Weights,
        x: Self::Mat,
        delta: Option<Self::Mat>,
        gain: Id,
    ) -> [Self::Mat; 2];
    /// The gradient of a norm's input, plus `skip`.
    fn norm_back(
        &self,
        w: &Self::Weights,
        norm: (&Self::Mat, Id),
        d_out: Self::Mat,
        skip: Option<&Self::Mat>,
        gradient: &mut Self::Gradient,
    ) -> Self::Mat;

    /// `x · Wᵀ + b + s · (x · Aᵀ) · Bᵀ` for neighbours in one of [`Layer::groups`].
    fn project<const N: usize>(
        &self,
        w: &Self::Weights,
        x: &Self::Mat,
        linears: [Linear; N],
    ) -> [Self::Mat; N];
    /// [`Matrices::swiglu`] of a feed-forward block's first projections, where that can be done in
    /// one step that keeps neither.
    fn project_gated(&self, _: &Self::Weights, _x: &Self::Mat, _: GateUp) -> Option<Self::Mat> {
        None
    }
    fn project_back<const N: usize>(
        &self,
        w: &Self::Weights,
        x: &Self::Mat,
        uses: [(Linear, &Self::Mat); N],
        gradient: &mut Self::Gradient,
    ) -> Self::Mat;

    /// Normalises and rotates each head of the queries and keys, whose rows `plans` describe.
    fn place(
        &self,
        w: &Self::Weights,
        layer: &Layer,
        projected: [Self::Mat; 3],
        plans: [&Self::Plan; 2],
        cache: Option<&KeyValue<Self::Mat>>,
    ) -> Qkv<Self::Mat>;
    fn place_back(
        &self,
        w: &Self::Weights,
        layer: &Layer,
        raw: &[Option<Self::Mat>; 2],
        d_placed: [Self::Mat; 3],
        plans: [&Self::Plan; 2],
        gradient: &mut Self::Gradient,
    ) -> [Self::Mat; 3];

    fn attend(
        &self,
        w: &Self::Weights,
        plan: &Self::Plan,
        qkv: &Qkv<Self::Mat>,
        cache: Option<&KeyValue<Self::Mat>>,
    ) -> Attended<Self::Mat>;
    fn attend_back(
        &self,
        w: &Self::Weights,
        plan: &Self::Plan,
        qkv: &Qkv<Self::Mat>,
        attended: &Attended<Self::Mat>,
        d_out: &Self::Mat,
    ) -> [Self::Mat; 3];

    /// Sees that a pass's `own` keys and values, less the first `skip`, are in the cache's `slots`.
    fn store(
        &self,
        cache: &mut KeyValue<Self::Mat>,
        slots: &[u32],
        own: &KeyValue<Self::Mat>,
        skip: usize,
    );

    fn head(
        &self,
        w: &Self::Weights,
        hidden: Self::Mat,
        allowed: Option<Allowed>,
        temperature: f32,
    ) -> Head<Self::Mat>;
    /// `[draws, 2]`: each sampled column and its log-probability. Draws are sorted by row.
    fn draw(&self, head: &Head<Self::Mat>, draws: &[Draw], sampling: &Sampling) -> Self::Mat;
    /// `[picks, 2]`: each pick's log-probability and its row's entropy. Picks are sorted by row.
    fn pick(&self, head: &Head<Self::Mat>, picks: &[Pick]) -> Self::Mat;
    /// Sees all of a backward pass's `slopes` before it starts, where downloads wait, and may scale
    /// them in a way that `gradient` undoes.
    fn rescale(&self, _slopes: &mut [[f32; 2]], _temperature: f32, _gradient: &mut Self::Gradient) {
    }
    /// `slopes` is the gradient of [`Kernels::pick`]'s result.
    fn head_back(
        &self,
        w: &Self::Weights,
        head: Head<Self::Mat>,
        picks: &[Pick],
        slopes: &[[f32; 2]],
        gradient: &mut Self::Gradient,
    ) -> Self::Mat;
}

/// Pads `items` with `filler` to a length that `kernels` likes.
pub(crate) fn pad<T: Clone>(kernels: &impl Matrices, mut items: Vec<T>, filler: T) -> Vec<T> {
    items.resize(kernels.padded(items.len()), filler);
    items
}
