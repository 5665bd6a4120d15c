//! The choice of a kernel for each matmul.

use cubecl::prelude::*;

use super::form::Fusion;
use crate::kernels::Operand;
use crate::kernels::gpu::cost::{self, Cost};
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::fragment::WIDE;
use crate::kernels::gpu::memory::{Mat, Number};
use crate::kernels::gpu::operands::Matmul;

/// Matmuls with fewer columns, or fewer terms in each sum, would leave the library's tiles empty.
const LARGE: usize = 64;
/// From this many rows, it pays to widen a quantised weight for the library.
const WIDENING_ROWS: usize = 512;

impl<R: Runtime> Gpu<R> {
    /// `a · b`, in f32.
    pub fn matmul(&self, a: Operand<'_, Mat>, b: Operand<'_, Mat>) -> Mat {
        let out = self.aligned(Number::F32, [a.size()[0], b.size()[1]]);
        self.one_matmul(Matmul { out: &out, a, b }, 1.0, false);
        out
    }

    /// `out += factor × a · b`.
    pub fn matmul_add(&self, out: &Mat, a: Operand<'_, Mat>, b: Operand<'_, Mat>, factor: f32) {
        self.one_matmul(Matmul { out, a, b }, factor, true);
    }

    /// Whether a quantised weight is widened for a matmul of this many `rows`. Its adapter's A goes
    /// with it, and has a 16-bit copy only where there are tensor cores.
    pub fn widens(&self, rows: usize) -> bool {
        self.library.is_some() && self.cores.is_some() && rows >= WIDENING_ROWS
    }

    /// `out (+)= factor × a · b`, by the library if it is large.
    pub fn one_matmul(&self, matmul: Matmul<'_>, factor: f32, add: bool) {
        let Matmul { out, a, b } = &matmul;
        // The head's long sums would keep few blocks busy. Its strips take no more than a layer's.
        if let (Operand::Plain(a), Operand::Plain(codes)) = (a, b)
            && codes.bits().is_some()
            && self.widens(a.rows)
        {
            let step = (2 * self.design.shape.ffn).next_multiple_of(WIDE);
            for first in (0..codes.rows).step_by(step) {
                let strip = codes.rows(first, step.min(codes.rows - first));
                let wide = self.aligned(self.number, strip.shape());
                self.gather_codes(&wide, &strip, None, 1.0);
                let a = Operand::Plain(&a.columns(first, strip.rows));
                self.one_matmul(
                    Matmul { out, a, b: Operand::Plain(&wide) },
                    factor,
                    add || first > 0,
                );
            }
            return;
        }
        let is_large = b.size().iter().all(|&size| size >= LARGE);
        if self.library.is_some() && is_large && [a, b].iter().all(|x| self.is_aligned(x.mat())) {
            self.library_matmul(&matmul, factor, add);
        } else {
            self.matmuls(&[matmul], factor, add);
        }
    }

    pub fn library_matmul(&self, matmul: &Matmul<'_>, factor: f32, add: bool) {
        cost::record("library", || Cost::of_matmuls(std::slice::from_ref(matmul), add, true));
        let library = self.library.as_ref().expect("the caller has found it");
        if let Err(cause) = library.multiply(matmul, factor, add) {
            self.fault.record(&cause);
        }
    }

    /// Up to three matmuls in one launch, each times `factor`. They share their three buffers and
    /// strides.
    pub fn matmuls(&self, matmuls: &[Matmul<'_>], factor: f32, add: bool) {
        if matmuls.iter().all(|p| self.suits_tensor_cores(&p.a, &p.b)) {
            self.tensor_matmuls(matmuls, factor, add, &Fusion::default());
        } else {
            self.ordinary_matmuls(matmuls, factor, add);
        }
    }
}
