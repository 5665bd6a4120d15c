//! The operations that the decoder is written in, each with its backward pass.
//!
//! [`portable`] builds them from Burn's tensor operations and runs on every back end. [`fused`] is
//! the tuned CPU version, tested against it.

pub(crate) mod fused;
pub(crate) mod portable;

use crate::error::Result;
use crate::shape::Heads;
use crate::tree::Slice;
use crate::{AdamW, Sampling};

/// Stands in for the logit of a token that is not allowed. Finite, so that 0 × it is 0.
pub(crate) const MASKED: f32 = -1e30;

/// A matrix as one side of a product.
pub(crate) enum Side<'a, M> {
    Plain(&'a M),
    Transposed(&'a M),
}

/// What an uploaded matrix is for, which lets the kernels choose how to store it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Any operation may read or change it.
    General,
    /// A weight that never changes, and is only multiplied or gathered from.
    Frozen,
}

/// One layer's keys and values, each `[rows, kv_heads × head_dim]`.
pub(crate) struct KeyValue<M> {
    pub keys: M,
    pub values: M,
}

/// One entry of a matrix of log-probabilities.
#[derive(Clone, Copy)]
pub(crate) struct Pick {
    pub row: u32,
    pub column: u32,
}

/// A request for one sample from a row of log-probabilities.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub row: u32,
    /// In `[0, 1)`.
    pub uniform: f32,
}

/// One AdamW step's constants.
pub(crate) struct AdamStep<'a> {
    pub settings: &'a AdamW,
    /// Applied to the gradient: the global clip.
    pub scale: f32,
    /// `1 − βᵗ` for the two moments.
    pub corrections: [f32; 2],
}

pub(crate) trait Kernels: Clone + Send + Sync + 'static {
    /// Row-major, with a row for each token.
    type Mat: Clone + Send + Sync;
    /// Who attends to whom, prepared once for all layers.
    type Plan: Send + Sync;

    /// The row count that `rows` is padded to, so that a device sees few shapes.
    fn padded(&self, rows: usize) -> usize;
    /// How many slices are best run side by side, and the kernels that each of them uses.
    fn lanes(&self) -> (usize, Self);

    fn upload(&self, values: Vec<f32>, shape: [usize; 2], role: Role) -> Self::Mat;
    /// The matrices' values, one after another, at the cost of one synchronisation.
    fn download(&self, mats: &[&Self::Mat]) -> Result<Vec<f32>>;
    fn zeros(&self, shape: [usize; 2]) -> Self::Mat;
    fn shape(&self, x: &Self::Mat) -> [usize; 2];
    /// Room for rows that [`Kernels::write_rows`] fills in order.
    fn reserve(&self, shape: [usize; 2]) -> Self::Mat;
    /// Copies `x`, less its first `skip` rows, to the rows from `at`.
    fn write_rows(&self, out: &mut Self::Mat, at: usize, x: &Self::Mat, skip: usize);
    fn gather(&self, x: &Self::Mat, rows: &[u32]) -> Self::Mat;
    fn scatter_add(&self, out: &mut Self::Mat, rows: &[u32], x: &Self::Mat);

    /// `out += x`, where a single row of `x` is added to every row.
    fn add(&self, out: &mut Self::Mat, x: &Self::Mat);
    fn add_column_sums(&self, out: &mut Self::Mat, x: &Self::Mat);
    fn scale(&self, x: &mut Self::Mat, factor: f32);
    fn matmul(&self, a: Side<'_, Self::Mat>, b: Side<'_, Self::Mat>) -> Self::Mat;
    fn matmul_add(&self, out: &mut Self::Mat, a: Side<'_, Self::Mat>, b: Side<'_, Self::Mat>);

    /// Normalises each run of `weight`'s width: a whole row, or one head.
    fn rms_norm(&self, x: &Self::Mat, weight: &Self::Mat, eps: f32) -> Self::Mat;
    fn rms_norm_back(
        &self,
        x: &Self::Mat,
        weight: &Self::Mat,
        eps: f32,
        d_out: Self::Mat,
        d_weight: Option<&mut Self::Mat>,
    ) -> Self::Mat;
    /// Split-half rotation of each head. `angles` is `[rows, head_dim]`: cosines, then sines.
    /// `direction` −1 undoes it, which is also its backward pass.
    fn rope(&self, x: &mut Self::Mat, angles: &Self::Mat, direction: f32);
    fn swiglu(&self, gate: &Self::Mat, up: &Self::Mat) -> Self::Mat;
    /// The gradients of `gate` and `up`.
    fn swiglu_back(&self, gate: Self::Mat, up: Self::Mat, d_out: &Self::Mat) -> [Self::Mat; 2];

    /// Plans attention for the nodes `queries` of a slice.
    fn plan(&self, slice: &Slice<'_>, queries: &[u32]) -> Self::Plan;
    fn attend(
        &self,
        plan: &Self::Plan,
        heads: Heads,
        queries: &Self::Mat,
        own: &KeyValue<Self::Mat>,
        cache: Option<&KeyValue<Self::Mat>>,
    ) -> Self::Mat;
    fn attend_back(
        &self,
        plan: &Self::Plan,
        heads: Heads,
        queries: &Self::Mat,
        own: &KeyValue<Self::Mat>,
        d_out: &Self::Mat,
    ) -> (Self::Mat, KeyValue<Self::Mat>);

    /// Row-wise log-softmax of `logits / temperature + mask`.
    fn log_softmax(
        &self,
        logits: Self::Mat,
        temperature: f32,
        mask: Option<&Self::Mat>,
    ) -> Self::Mat;
    /// `[picks, 2]`: each pick's log-probability and its row's entropy. Picks are sorted by row.
    fn pick(&self, logprobs: &Self::Mat, picks: &[Pick]) -> Self::Mat;
    /// The gradient of the logits, given that of [`Kernels::pick`]'s result.
    fn pick_back(
        &self,
        logprobs: Self::Mat,
        temperature: f32,
        picks: &[Pick],
        d_picks: &[[f32; 2]],
    ) -> Self::Mat;
    /// `[draws, 2]`: each sampled column and its log-probability. Draws are sorted by row.
    fn draw(&self, logprobs: &Self::Mat, draws: &[Draw], sampling: &Sampling) -> Self::Mat;

    /// `[1, 1]`.
    fn sum_of_squares(&self, x: &Self::Mat) -> Self::Mat;
    fn adamw(
        &self,
        weight: &mut Self::Mat,
        moments: [&mut Self::Mat; 2],
        gradient: &Self::Mat,
        step: &AdamStep<'_>,
    );
}

/// Pads `items` with `filler` to a length that `kernels` likes.
pub(crate) fn pad<T: Clone>(kernels: &impl Kernels, mut items: Vec<T>, filler: T) -> Vec<T> {
    items.resize(kernels.padded(items.len()), filler);
    items
}
