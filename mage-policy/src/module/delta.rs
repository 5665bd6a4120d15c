//! Gated DeltaNet (Yang et al., 2024), as Qwen3.5 has it.
//!
//! Each head keeps a matrix S from keys to values. A token decays it by e^g, and then moves what it
//! gives for its key k a share β of the way to its value v: S += k δᵀ, with δ = β (v − Sᵀk).

use burn::module::{Module, Param};
use burn::tensor::Tensor;
use burn::tensor::activation::{log_sigmoid, sigmoid, silu};
use burn::tensor::backend::Backend;

use super::context::{Context, matrix};
use super::convolution::Filters;
use super::layers::{Normaliser, Projection, split};
use super::matmul::matmul;
use super::outliner::Outliner;
use crate::model::architecture::{Delta, Norm};
use crate::model::spec::Kind;

/// How many tokens are solved for at once. A backward pass keeps a state for each such run.
const RUN: usize = 64;

#[derive(Module, Debug)]
pub struct DeltaNet<B: Backend> {
    input: Projection<B>,
    gate: Projection<B>,
    share: Projection<B>,
    decay: Projection<B>,
    decay_bias: Param<Tensor<B, 1>>,
    log_rate: Param<Tensor<B, 1>>,
    filters: Filters<B>,
    norm: Normaliser<B>,
    output: Projection<B>,
    #[module(skip)]
    plan: Delta,
}

impl<B: Backend> DeltaNet<B> {
    pub(super) fn new(outliner: &mut Outliner<'_, B>, plan: Delta, width: usize) -> Self {
        let heads = plan.value_heads;
        let values = heads * plan.value_dim;
        let channels = 2 * plan.key_heads * plan.key_dim + values;
        Self {
            input: outliner.projection("linear_attn.in_proj_qkv", width, channels, false),
            gate: outliner.projection("linear_attn.in_proj_z", width, values, false),
            share: outliner.projection("linear_attn.in_proj_b", width, heads, false),
            decay: outliner.projection("linear_attn.in_proj_a", width, heads, false),
            decay_bias: outliner.tensor("linear_attn.dt_bias", [heads], Kind::Other),
            log_rate: outliner.tensor("linear_attn.A_log", [heads], Kind::Other),
            filters: Filters::new(outliner, "linear_attn.conv1d", channels, plan.taps, false),
            norm: outliner.norm_of_kind("linear_attn.norm", plan.value_dim, Norm::Rms),
            output: outliner.projection("linear_attn.out_proj", values, width, false),
            plan,
        }
    }

    pub fn forward(&self, x: Tensor<B, 3>, context: &mut Context<B>) -> Tensor<B, 3> {
        let [rows, length, _] = x.dims();
        let Delta { key_heads, key_dim, value_heads: heads, value_dim, .. } = self.plan;
        let filtered = silu(self.filters.forward(self.input.forward(x.clone()), context));
        let keys_width = key_heads * key_dim;
        let [queries, keys, values] = split(filtered, [keys_width, keys_width, heads * value_dim]);
        let [queries, keys] = [queries, keys].map(|y| {
            let y = y.reshape([rows, length * key_heads, 1, key_dim]);
            let unit = y.clone() / ((y.clone() * y).sum_dim(3) + 1e-6).sqrt();
            Tensor::cat(vec![unit; heads / key_heads], 2).reshape([rows, length, heads * key_dim])
        });

        // Padding neither decays the state nor writes to it.
        let mask = context.token_mask();
        let shares = sigmoid(self.share.forward(x.clone())) * mask.clone();
        let steps = self.decay.forward(x.clone()) + self.decay_bias.val().unsqueeze();
        let decays = log_sigmoid(steps.neg()) * self.log_rate.val().exp().unsqueeze() * mask;

        let by_head = [queries / (key_dim as f32).sqrt(), keys, values, shares, decays].map(|y| {
            let dim = y.dims()[2] / heads;
            y.reshape([rows, length, heads, dim]).swap_dims(1, 2)
        });
        let mixed = context.recur([heads, key_dim, value_dim], |mut state| {
            let run = |start: usize| {
                let inputs = by_head.clone().map(|y| y.narrow(2, start, RUN.min(length - start)));
                advance(&mut state, inputs)
            };
            (Tensor::cat((0..length).step_by(RUN).map(run).collect(), 2), state)
        });
        let mixed = mixed.swap_dims(1, 2).reshape([rows, length, heads * value_dim]);
        self.output.forward(self.norm.forward(mixed) * silu(self.gate.forward(x)))
    }
}

/// Takes `state` through a run of tokens, `[rows, heads, length, _]`, and returns each one's Sᵀq.
///
/// With G the running sum of g, token i sees token j's write decayed by D = e^(Gᵢ − Gⱼ). So the δs
/// solve (I + L) δ = β (v − e^G Sᵀk), where Lᵢⱼ = βᵢ Dᵢⱼ kᵢ·kⱼ for j < i.
fn advance<B: Backend>(
    state: &mut Tensor<B, 4>,
    [queries, keys, values, shares, decays]: [Tensor<B, 4>; 5],
) -> Tensor<B, 4> {
    let length = keys.dims()[2];
    let device = keys.device();
    let ones_where = |holds: &dyn Fn(usize, usize) -> bool| {
        let entry = |index: usize| f32::from(holds(index / length, index % length));
        let ones = matrix::<B>((0..length * length).map(entry).collect(), [length; 2], &device);
        ones.reshape([1, 1, length, length])
    };
    let totals = decays.cumsum(2);
    let causal = ones_where(&|i, j| j <= i);
    // Masked before the exponential too, which would overflow above the diagonal.
    let between = ((totals.clone() - totals.clone().transpose()) * causal.clone()).exp() * causal;
    let since_start = totals.clone().exp();
    let recalled = matmul(keys.clone(), state.clone()) * since_start.clone();
    let mut deltas = (values - recalled) * shares.clone();

    if length > 1 {
        // (I + L)⁻¹ is exact on diagonal blocks whose size doubles. A series in L would cancel badly.
        let overlaps = matmul(keys.clone(), keys.clone().transpose()) * between.clone() * shares;
        let joining =
            |size: usize| overlaps.clone() * ones_where(&|i, j| j < i && (i ^ j) / size == 1);
        let mut inverse = ones_where(&|i, j| i == j) - joining(1);
        for size in (1..).map(|level| 1 << level).take_while(|&size| size < length) {
            inverse = inverse.clone() - matmul(matmul(inverse.clone(), joining(size)), inverse);
        }
        deltas = matmul(inverse, deltas);
    }

    let within =
        matmul(matmul(queries.clone(), keys.clone().transpose()) * between, deltas.clone());
    let output = matmul(queries, state.clone()) * since_start + within;
    let total = totals.clone().narrow(2, length - 1, 1);
    let written = matmul((keys * (total.clone() - totals).exp()).transpose(), deltas);
    *state = state.clone() * total.exp() + written;
    output
}
