//! Short causal convolutions, and LFM2's layer of one.

use burn::module::{Module, Param};
use burn::tensor::Tensor;
use burn::tensor::backend::Backend;

use super::context::Context;
use super::layers::{Projection, split};
use super::outliner::Outliner;
use crate::model::spec::Kind;

/// Each channel has a filter of its own.
#[derive(Module, Debug)]
pub struct Filters<B: Backend> {
    /// `[channels, 1, taps]`, the oldest token's first.
    weight: Param<Tensor<B, 3>>,
    bias: Option<Param<Tensor<B, 1>>>,
}

impl<B: Backend> Filters<B> {
    pub(super) fn new(
        outliner: &mut Outliner<'_, B>,
        name: &str,
        channels: usize,
        taps: usize,
        bias: bool,
    ) -> Self {
        Self {
            weight: outliner.tensor(&format!("{name}.weight"), [channels, 1, taps], Kind::Other),
            bias: bias.then(|| outliner.tensor(&format!("{name}.bias"), [channels], Kind::Bias)),
        }
    }

    pub fn forward(&self, x: Tensor<B, 3>, context: &mut Context<B>) -> Tensor<B, 3> {
        let [_, length, channels] = x.dims();
        let weight = self.weight.val();
        let taps = weight.dims()[2];
        let whole = context.with_history(x, taps - 1);
        let term = |tap| {
            whole.clone().narrow(1, tap, length)
                * weight.clone().narrow(2, tap, 1).reshape([1, 1, channels])
        };
        let bias = self.bias.as_ref().map(|bias| bias.val().reshape([1, 1, channels]));
        (1..taps).map(term).chain(bias).fold(term(0), |sum, term| sum + term)
    }
}

#[derive(Module, Debug)]
pub struct GatedConvolution<B: Backend> {
    filters: Filters<B>,
    input: Projection<B>,
    output: Projection<B>,
}

impl<B: Backend> GatedConvolution<B> {
    pub(super) fn new(
        outliner: &mut Outliner<'_, B>,
        width: usize,
        taps: usize,
        bias: bool,
    ) -> Self {
        Self {
            filters: Filters::new(outliner, "conv.conv", width, taps, bias),
            input: outliner.projection("conv.in_proj", width, 3 * width, bias),
            output: outliner.projection("conv.out_proj", width, width, bias),
        }
    }

    pub fn forward(&self, x: Tensor<B, 3>, context: &mut Context<B>) -> Tensor<B, 3> {
        let width = x.dims()[2];
        let [gate_in, gate_out, x] = split(self.input.forward(x), [width; 3]);
        self.output.forward(gate_out * self.filters.forward(gate_in * x, context))
    }
}
