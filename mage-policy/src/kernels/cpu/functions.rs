//! Functions of a row and their gradients, for a Burn module on the CPU.

use multiversion::multiversion;

use super::rows::{sigmoid, silu_back};
use super::{head, simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowFunction {
    Softmax,
    LogSoftmax,
    Exp,
    Silu,
}

impl RowFunction {
    /// Whether its gradient is worked out from its input, and not from its output.
    pub fn needs_input(self) -> bool {
        self == Self::Silu
    }
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn forward(function: RowFunction, x: &mut [f32], columns: usize) {
    match function {
        RowFunction::LogSoftmax => head::log_softmax(x, columns, 1.0, None),
        RowFunction::Exp => {
            for x in x {
                *x = simd::exp(*x);
            }
        }
        RowFunction::Silu => {
            for x in x {
                *x *= sigmoid(*x);
            }
        }
        RowFunction::Softmax => {
            for row in x.chunks_exact_mut(columns) {
                let top = simd::max(row);
                for x in row.iter_mut() {
                    *x = simd::exp(*x - top);
                }
                let inverse = simd::sum_by(row, row, |x, _| x).recip();
                row.iter_mut().for_each(|x| *x *= inverse);
            }
        }
    }
}

/// Turns `gradient` from the output's into the input's. `kept` is what the function
/// [needs](RowFunction::needs_input).
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn backward(function: RowFunction, kept: &[f32], gradient: &mut [f32], columns: usize) {
    for (kept, gradient) in kept.chunks_exact(columns).zip(gradient.chunks_exact_mut(columns)) {
        match function {
            RowFunction::Softmax => {
                let mean = simd::dot(kept, gradient);
                gradient.iter_mut().zip(kept).for_each(|(d, y)| *d = y * (*d - mean));
            }
            RowFunction::LogSoftmax => {
                let total = simd::sum_by(gradient, gradient, |d, _| d);
                for (d, &y) in gradient.iter_mut().zip(kept) {
                    *d -= simd::exp(y) * total;
                }
            }
            RowFunction::Exp => gradient.iter_mut().zip(kept).for_each(|(d, y)| *d *= y),
            RowFunction::Silu => {
                for (d, &x) in gradient.iter_mut().zip(kept) {
                    *d = silu_back(x, sigmoid(x), *d);
                }
            }
        }
    }
}
