//! What the tuned engine asks of a set of kernels.

use std::sync::Arc;

use super::weights::Weights;
use crate::error::Result;
use crate::model::Design;
use crate::model::layout::{GateUp, Layer, Linear};
use crate::model::slice::Slice;
use crate::model::spec::Id;
use crate::policy::Sampling;

/// A matrix as the left or right side of a matmul.
pub(crate) enum Operand<'a, M> {
    Plain(&'a M),
    Transposed(&'a M),
}

impl<'a, M> Operand<'a, M> {
    pub fn new(x: &'a M, transposed: bool) -> Self {
        if transposed { Self::Transposed(x) } else { Self::Plain(x) }
    }

    pub fn mat(&self) -> &'a M {
        let (Self::Plain(x) | Self::Transposed(x)) = self;
        x
    }

    pub fn is_transposed(&self) -> bool {
        matches!(self, Self::Transposed(_))
    }

    /// This side's shape, given its matrix's.
    pub fn orient(&self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        if self.is_transposed() { [columns, rows] } else { [rows, columns] }
    }
}

/// One layer's keys and values, each `[rows, kv_heads × head_dim]`.
#[derive(Clone)]
pub(crate) struct KeyValue<M> {
    pub keys: M,
    pub values: M,
}

/// Attention's inputs.
pub(crate) struct Qkv<M> {
    pub queries: M,
    /// The keys and values of this pass's rows.
    pub current: KeyValue<M>,
    /// Queries and keys before their own norms, where the model has those.
    pub raw: [Option<M>; 2],
}

/// Attention's output.
pub(crate) struct Attended<M> {
    /// The values, averaged by the attention weights.
    pub mixed: M,
    /// Each head's log-sum-exp, for kernels whose backward pass reads it.
    #[cfg_attr(not(feature = "cubecl"), allow(dead_code, reason = "only the GPU's does"))]
    pub lse: Option<M>,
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

/// A row of a [`Head`] to sample from, and the random number that decides the token.
#[derive(Clone, Copy)]
pub(crate) struct SamplePoint {
    pub row: u32,
    /// In `[0, 1)`.
    pub uniform: f32,
}

/// Weights that a set of kernels can run.
pub(crate) trait TunedWeights: Weights {
    /// Row-major, with a row for each token.
    type Mat: Clone + Send + Sync + 'static;
    type Kernels<'a>: Kernels<Mat = Self::Mat, Gradient = Self::Gradient>;

    /// The kernels, bound to the weights that are selected.
    fn kernels(&self) -> Self::Kernels<'_>;
}

/// The decoder's steps, on one model's weights. A `_back` step adds to the gradients of the weights
/// that its forward step read, and returns those of its inputs.
pub(crate) trait Kernels: Copy + Send + Sync {
    type Mat: Clone + Send + Sync;
    type Gradient: Send + Sync;
    /// Some rows' positions and whom they attend to, prepared once for all layers.
    type Plan: Send + Sync;

    /// Whether a download costs more than computing a [`Head`] twice.
    const DOWNLOADS_WAIT: bool;

    fn design(&self) -> &Arc<Design>;
    /// How many slices are best run in parallel, up to `most`, and the kernels that each uses.
    fn lanes(self, _most: usize) -> (usize, Self) {
        (1, self)
    }

    /// A matrix of these `values`, in the type that gradients have.
    fn upload(self, values: Vec<f32>, shape: [usize; 2]) -> Self::Mat;
    /// The matrices' values, one after another, at the cost of one synchronisation.
    fn download(self, mats: &[&Self::Mat]) -> Result<Vec<f32>>;
    fn zeros(self, shape: [usize; 2]) -> Self::Mat;
    fn shape(self, x: &Self::Mat) -> [usize; 2];
    /// Space for one layer's cached keys or values.
    fn reserve(self, shape: [usize; 2]) -> Self::Mat;
    fn gather(self, x: &Self::Mat, rows: &[u32]) -> Self::Mat;
    /// One row of each of several matrices of the same width.
    fn stack(self, rows: &[(&Self::Mat, u32)]) -> Self::Mat {
        let mut out = self.zeros([rows.len(), self.shape(rows[0].0)[1]]);
        for (place, &(x, row)) in (0..).zip(rows) {
            self.scatter_add(&mut out, &[place], &self.gather(x, &[row]));
        }
        out
    }
    /// `x` as it is kept for a backward pass. [`Kernels::stack`] and [`Kernels::restore`] read it.
    fn keep(self, x: Self::Mat) -> Self::Mat {
        x
    }
    fn restore(self, kept: Self::Mat) -> Self::Mat {
        kept
    }
    fn scatter_add(self, out: &mut Self::Mat, rows: &[u32], x: &Self::Mat);
    /// The first half of the columns, and the second.
    fn halves(self, x: Self::Mat) -> [Self::Mat; 2];
    fn join_halves(self, halves: [Self::Mat; 2]) -> Self::Mat;

    /// Plans for the nodes `queries` of a slice, and for their backward pass if it `learns`.
    fn plan(self, slice: &Slice<'_>, queries: &[u32], learns: bool) -> Self::Plan;

    fn embed(self, tokens: &[u32]) -> Self::Mat;
    fn embed_back(self, tokens: &[u32], d_x: &Self::Mat, gradient: &mut Self::Gradient);

    /// `x + delta`, and its RMS norm.
    fn add_norm(self, x: Self::Mat, delta: Option<Self::Mat>, gain: Id) -> [Self::Mat; 2];
    /// The gradient of a norm's input, plus `skip`.
    fn norm_back(
        self,
        norm: (&Self::Mat, Id),
        d_out: Self::Mat,
        skip: Option<&Self::Mat>,
        gradient: &mut Self::Gradient,
    ) -> Self::Mat;

    /// `x · Wᵀ + b + s · (x · Aᵀ) · Bᵀ` for neighbours in one of [`Layer::groups`].
    fn project<const N: usize>(self, x: &Self::Mat, linears: [Linear; N]) -> [Self::Mat; N];
    /// [`Kernels::swiglu`] of a feed-forward block's first projections, where that can be done in
    /// one step that keeps neither.
    fn project_gated(self, _x: &Self::Mat, _: GateUp) -> Option<Self::Mat> {
        None
    }
    fn project_back<const N: usize>(
        self,
        x: &Self::Mat,
        uses: [(Linear, &Self::Mat); N],
        gradient: &mut Self::Gradient,
    ) -> Self::Mat;

    fn swiglu(self, gate: &Self::Mat, up: &Self::Mat) -> Self::Mat;
    /// The gradients of `gate` and `up`.
    fn swiglu_back(self, gate: Self::Mat, up: Self::Mat, d_out: &Self::Mat) -> [Self::Mat; 2];

    /// Applies any QK-norm and RoPE to the queries and keys, whose rows `plans` describe.
    fn rope(
        self,
        layer: &Layer,
        projected: [Self::Mat; 3],
        plans: [&Self::Plan; 2],
        cache: Option<&KeyValue<Self::Mat>>,
    ) -> Qkv<Self::Mat>;
    fn rope_back(
        self,
        layer: &Layer,
        raw: &[Option<Self::Mat>; 2],
        d_qkv: [Self::Mat; 3],
        plans: [&Self::Plan; 2],
        gradient: &mut Self::Gradient,
    ) -> [Self::Mat; 3];

    fn attend(
        self,
        plan: &Self::Plan,
        qkv: &Qkv<Self::Mat>,
        cache: Option<&KeyValue<Self::Mat>>,
    ) -> Attended<Self::Mat>;
    fn attend_back(
        self,
        plan: &Self::Plan,
        qkv: &Qkv<Self::Mat>,
        attended: &Attended<Self::Mat>,
        d_out: &Self::Mat,
    ) -> [Self::Mat; 3];

    /// Sees that the last rows of a pass's `new` keys or values are in the cache's `slots`.
    fn store(self, cache: &mut Self::Mat, slots: &[u32], new: &Self::Mat);

    fn head(self, hidden: Self::Mat, allowed: Option<Allowed>, temperature: f32)
    -> Head<Self::Mat>;
    /// `[points, 2]`: each sampled column and its log-probability. Points are sorted by row.
    fn sample(self, head: &Head<Self::Mat>, points: &[SamplePoint], how: &Sampling) -> Self::Mat;
    /// `[picks, 2]`: each pick's log-probability and its row's entropy. Picks are sorted by row.
    fn pick(self, head: &Head<Self::Mat>, picks: &[Pick]) -> Self::Mat;
    /// Loss scaling. It sees all the gradients that a backward pass starts from, where downloads
    /// wait, and may scale them in a way that `gradient` undoes.
    fn scale_loss(self, _d_outputs: &mut [f32], _temperature: f32, _: &mut Self::Gradient) {}
    /// `d_picks` is the gradient of [`Kernels::pick`]'s result.
    fn head_back(
        self,
        head: Head<Self::Mat>,
        picks: &[Pick],
        d_picks: &[[f32; 2]],
        gradient: &mut Self::Gradient,
    ) -> Self::Mat;
}
