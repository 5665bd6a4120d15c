//! A matmul's matrices.

use super::cost::Cost;
use super::memory::Mat;
use crate::kernels::Operand::{self, Plain, Transposed};

/// `out (+)= a · b`.
pub(super) struct Matmul<'a> {
    pub out: &'a Mat,
    pub a: Operand<'a, Mat>,
    pub b: Operand<'a, Mat>,
}

/// A vendor's matmul of 16-bit operands.
pub(super) trait Blas: Send + Sync {
    /// `out (+)= factor × a · b`, in order with the kernels' launches.
    fn multiply(&self, matmul: &Matmul<'_>, factor: f32, add: bool) -> Result<(), String>;
}

impl Operand<'_, Mat> {
    /// The part of the matrix that gives `count` rows of this side, from `first`.
    pub(super) fn rows(&self, first: usize, count: usize) -> Mat {
        match self {
            Self::Plain(x) => x.rows(first, count),
            Self::Transposed(x) => x.columns(first, count),
        }
    }

    pub(super) fn size(&self) -> [usize; 2] {
        self.orient(self.mat().shape())
    }
}

impl Cost {
    /// Of one launch of `matmuls`, which may all have the same left side.
    pub fn of_matmuls(matmuls: &[Matmul<'_>], add: bool, tensor_cores: bool) -> Self {
        let first = matmuls[0].a.mat();
        let lefts = matmuls.iter().map(|p| p.a.mat()).filter(|a| a.offset != first.offset);
        let rest =
            matmuls.iter().flat_map(|p| [p.b.mat(), p.out].into_iter().chain(add.then_some(p.out)));
        let operations = matmuls.iter().map(|p| 2 * p.out.len() * p.a.size()[1]).sum();
        let moved = Self::over(0, lefts.chain([first]).chain(rest));
        Self { rows: matmuls[0].out.rows, ..moved.multiplying(operations, tensor_cores) }
    }
}

pub(super) fn each<'a, const N: usize>(make: impl Fn(usize) -> Matmul<'a>) -> [Matmul<'a>; N] {
    std::array::from_fn(make)
}

/// `outs = x · weightsᵀ`.
pub(super) fn projections<'a, const N: usize>(
    outs: &'a [Mat; N],
    x: &'a Mat,
    weights: &'a [Mat; N],
) -> [Matmul<'a>; N] {
    each(|i| Matmul { out: &outs[i], a: Plain(x), b: Transposed(&weights[i]) })
}
