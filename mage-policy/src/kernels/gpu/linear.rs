//! Projections that read one input, as one matmul.
//!
//! A weight that is not quantised is stored with its adapter's A below it, so one matmul
//! gives `x · Aᵀ` in the columns after each output. The gradients are laid out alike, so one matmul
//! gives that of `x`. B is applied apart: merged into a 16-bit weight, an adapter's change would be
//! rounded away.

use cubecl::prelude::*;

use super::device::Gpu;
use super::matmul::{FEW_ROWS, Fusion};
use super::memory::{Mat, Number};
use super::operands::{Matmul, projections};
use super::weights::{Gradient, Slabs};
use crate::device::Half;
use crate::kernels::Operand::{Plain, Transposed};
use crate::model::layout::{GateUp, Linear};
use crate::model::spec::Id;

impl<R: Runtime> Gpu<R> {
    /// Each projection's own columns of `joined`.
    fn outputs<const N: usize>(&self, joined: &Mat, widths: [usize; N]) -> [Mat; N] {
        let mut next = 0;
        widths.map(|width| {
            let first = next;
            next += width + self.design.adapter_rows();
            joined.columns(first, width)
        })
    }

    fn joined_width(&self, widths: &[usize]) -> usize {
        widths.iter().map(|width| width + self.design.adapter_rows()).sum()
    }

    /// Unwritten gradients of projections' outputs, as [`Gpu::linear_back`] takes them with no copy.
    pub(super) fn side_by_side<const N: usize>(&self, rows: usize, widths: [usize; N]) -> [Mat; N] {
        self.outputs(&self.aligned(self.number, [rows, self.joined_width(&widths)]), widths)
    }

    /// Whether `x · weightᵀ` is for our own tensor-core kernel, and not the library's.
    fn is_tiled(&self, x: &Mat, weight: &Mat) -> bool {
        (x.rows <= FEW_ROWS || self.library.is_none() || !self.joins(x, weight))
            && self.suits_tensor_cores(&Plain(x), &Transposed(weight))
    }

    /// Whether projections of `x` by the likes of `weight` can be one matmul.
    fn joins(&self, x: &Mat, weight: &Mat) -> bool {
        weight.bits().is_none() || self.widens(x.rows)
    }

    /// That matmul's weights. Quantised ones are widened, until the result is dropped.
    fn joined_weights(&self, w: &Slabs<R>, linears: &[Linear]) -> Mat {
        let weights = Vec::from_iter(linears.iter().map(|linear| w.get(linear.weight)));
        if weights[0].bits().is_none() {
            return w.joined(linears);
        }
        let rows = self.joined_width(&Vec::from_iter(weights.iter().map(|weight| weight.rows)));
        let joined = self.aligned(self.number, [rows, weights[0].columns]);
        let mut next = 0;
        for (linear, weight) in linears.iter().zip(&weights) {
            self.gather_codes(&joined.rows(next, weight.rows), weight, None, 1.0);
            next += weight.rows;
            if let Some(down) = linear.adapter.map(|[down, _]| w.rounded(down)) {
                self.copy(&joined.rows(next, down.rows), &down);
                next += down.rows;
            }
        }
        joined
    }

    /// The parts that projections of `x` to `widths` leave their sums in.
    fn splits(&self, x: &Mat, widths: &[usize]) -> usize {
        if x.rows <= FEW_ROWS { self.projection_splits(widths, x.columns) } else { 1 }
    }

    pub(super) fn linear<const N: usize>(
        &self,
        w: &Slabs<R>,
        x: &Mat,
        linears: [Linear; N],
    ) -> [Mat; N] {
        let weights = linears.map(|linear| w.get(linear.weight));
        let widths = weights.each_ref().map(|weight| weight.rows);
        let adapters = adapters(&linears);
        let is_fused =
            self.is_tiled(x, &weights[0]) && (adapters.is_none() || self.fuses_adapters(1));
        let on_tensor_cores = self.suits_tensor_cores(&Plain(x), &Transposed(&weights[0]));
        // A projection's outputs could pass f16's range, and those of a few rows are sums in parts.
        let is_narrow =
            self.number == Number::Half(Half::Bf16) && on_tensor_cores && x.rows > FEW_ROWS;
        let number = if is_narrow { self.number } else { Number::F32 };
        let parts = if is_fused { self.splits(x, &widths) } else { 1 };
        let joined =
            self.aligned(number, [parts * x.rows, self.joined_width(&widths)]).into_parts(parts);
        let outputs = self.outputs(&joined, widths);
        if is_fused {
            let adapters = &w.rounded_adapters(&linears);
            let fusion = Fusion { adapters, gated: false };
            self.tensor_matmuls(&projections(&outputs, x, &weights), 1.0, false, &fusion);
        } else {
            let first = adapters.filter(|_| on_tensor_cores);
            first.into_iter().for_each(|adapters| self.write_adapters(w, x, adapters, &outputs));
            let is_joined = self.joins(x, &weights[0]);
            if is_joined {
                let b = Transposed(&self.joined_weights(w, &linears));
                self.one_matmul(Matmul { out: &joined, a: Plain(x), b }, 1.0, first.is_some());
            } else {
                self.matmuls(&projections(&outputs, x, &weights), 1.0, first.is_some());
            }
            if let Some(adapters) = adapters.filter(|_| !on_tensor_cores) {
                self.add_adapters(w, (!is_joined).then_some(x), adapters, &outputs);
            }
        }
        for (linear, y) in linears.iter().zip(&outputs) {
            if let Some(bias) = linear.bias {
                self.add_scaled(&y.first_part(), &w.get(bias).repeated(y.rows), 1.0);
            }
        }
        outputs
    }

    /// SwiGLU of the gate's and the other projection of `x`, if one launch can fill the device with it.
    pub(super) fn gated_linear(&self, w: &Slabs<R>, x: &Mat, gate_up: GateUp) -> Option<Mat> {
        let ffn = self.design.shape.ffn;
        let (linears, firsts) = match gate_up {
            GateUp::Apart(both) => (both, [0, 0]),
            GateUp::Fused(one) => ([one; 2], [0, ffn]),
        };
        let weights = [0, 1].map(|i| w.get(linears[i].weight).rows(firsts[i], ffn));
        let suits = self.is_tiled(x, &weights[0])
            && self.splits(x, &[ffn; 2]) == 1
            && linears[0].bias.is_none()
            && (linears[0].adapter.is_none() || self.fuses_adapters(2));
        suits.then(|| {
            let halves = w.rounded_adapters(&linears).into_iter().zip(firsts);
            let adapters = &Vec::from_iter(halves.map(|([a, b], first)| [a, b.rows(first, ffn)]));
            let out = self.pool.scratch(self.number, [x.rows, ffn]);
            let outs = [out.clone(), out.clone()];
            let fusion = Fusion { adapters, gated: true };
            self.tensor_matmuls(&projections(&outs, x, &weights), 1.0, false, &fusion);
            out
        })
    }

    pub(super) fn linear_back<const N: usize>(
        &self,
        w: &Slabs<R>,
        x: &Mat,
        uses: [(Linear, &Mat); N],
        gradient: &Gradient,
    ) -> Mat {
        let linears = uses.map(|(linear, _)| linear);
        let d_ys = self.join(uses.map(|(_, d_y)| d_y));
        let joined = d_ys[0].columns(0, self.joined_width(&d_ys.each_ref().map(|d_y| d_y.columns)));
        let adapters = adapters(&linears);
        if let Some(adapters) = adapters {
            self.adapters_back(w, x, adapters, &d_ys, gradient);
        }
        if let Some(first) = gradient.get(linears[0].weight) {
            let d_weights = first.part(0, [joined.columns, x.columns]);
            self.matmul_add(&d_weights, Transposed(&joined), Plain(x), gradient.unscale);
        }
        for (linear, d_y) in linears.iter().zip(&d_ys) {
            if let Some(d_bias) = linear.bias.and_then(|bias| gradient.get(bias)) {
                self.add_column_sums(&d_bias, d_y, gradient.unscale);
            }
        }
        let weights = linears.map(|linear| w.get(linear.weight));
        if self.joins(x, &weights[0]) {
            return self.matmul(Plain(&joined), Plain(&self.joined_weights(w, &linears)));
        }
        // Quantised weights have scales of their own, and so cannot be joined.
        let d_x = self.matmul(Plain(&d_ys[0]), Plain(&weights[0]));
        for (d_y, weight) in d_ys.iter().zip(&weights).skip(1) {
            self.matmul_add(&d_x, Plain(d_y), Plain(weight), 1.0);
        }
        for ([down, _], d_y) in adapters.into_iter().flatten().zip(&d_ys) {
            let down = w.get(down);
            self.matmul_add(&d_x, Plain(&d_y.columns(d_y.columns, down.rows)), Plain(&down), 1.0);
        }
        d_x
    }

    /// `d_ys` side by side in the matmuls' number type, copied unless they are so already.
    fn join<const N: usize>(&self, d_ys: [&Mat; N]) -> [Mat; N] {
        let widths = d_ys.map(|d_y| d_y.columns);
        let first = d_ys[0];
        let in_place = first.number == self.number
            && first.offset == 0
            && first.stride >= self.joined_width(&widths)
            && d_ys.iter().all(|d_y| d_y.shares_buffer(first));
        if in_place {
            return d_ys.map(Mat::clone);
        }
        let copies = self.side_by_side(first.rows, widths);
        copies.iter().zip(d_ys).for_each(|(copy, d_y)| self.copy(copy, d_y));
        copies
    }
}

/// Projections that read one input all have adapters, or none has.
fn adapters<const N: usize>(linears: &[Linear; N]) -> Option<[[Id; 2]; N]> {
    linears[0].adapter.map(|_| linears.map(|linear| linear.adapter.expect("all have one")))
}
