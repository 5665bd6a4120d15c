//! Each way to multiply 16-bit matrices on tensor cores, at sizes that fit no tile.

use cubecl::prelude::*;

use crate::error::Result;
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::fragment::WIDE;
use crate::kernels::gpu::memory::{Mat, Number};
use crate::kernels::gpu::operands::Matmul;
use crate::kernels::{Operand, StrategyCheck};

/// Rows, columns and terms of each sum, and whether each side is transposed: as in a forward pass,
/// an input's gradient and a weight's. The terms are an odd or even number of 16s, 32s and 64s, or
/// no whole number of them.
const MATMULS: [([usize; 3], [bool; 2]); 12] = [
    ([131, 136, 80], [false, true]),
    ([131, 136, 96], [false, true]),
    ([131, 136, 128], [false, true]),
    ([131, 136, 192], [false, true]),
    ([3, 301, 70], [false, true]),
    ([131, 136, 80], [false, false]),
    ([131, 136, 96], [false, false]),
    ([131, 136, 192], [false, false]),
    ([136, 72, 77], [true, false]),
    ([136, 72, 80], [true, false]),
    ([136, 72, 96], [true, false]),
    ([136, 72, 192], [true, false]),
];
/// The rows below each matrix, and the columns beside it, that are not its own. With none it ends
/// where its buffer does, so that a sanitizer sees even a read whose value goes unused.
const MARGINS: [usize; 2] = [64, 0];
/// What surrounds a result. No sum of whole numbers gives it.
const UNTOUCHED: f32 = 0.5;

/// Runs a matmul, if it suits.
type Multiply<'a> = &'a dyn Fn(Matmul<'_>) -> Option<()>;

/// A matrix's place in a larger one, which fills a buffer.
struct Frame {
    shape: [usize; 2],
    whole: [usize; 2],
    top: usize,
}

impl Frame {
    fn new(shape @ [rows, columns]: [usize; 2], margin: usize) -> Self {
        let height = (rows + margin).next_multiple_of(32);
        let whole = [height, (columns + margin).next_multiple_of(WIDE)];
        Self { shape, whole, top: height - margin - rows }
    }

    fn values(&self, entry: impl Fn(usize, usize) -> f32, outside: f32) -> Vec<f32> {
        let value = |at: usize| {
            let row = (at / self.whole[1]).wrapping_sub(self.top);
            let column = at % self.whole[1];
            if row < self.shape[0] && column < self.shape[1] { entry(row, column) } else { outside }
        };
        (0..self.whole[0] * self.whole[1]).map(value).collect()
    }

    fn inner(&self, whole: &Mat) -> Mat {
        whole.rows(self.top, self.shape[0]).columns(0, self.shape[1])
    }
}

/// A small whole number, so that every sum of products is exact in any order.
fn entry(side: usize, outer: usize, term: usize) -> f32 {
    (((outer * 7919 + term * 104_729) ^ (outer * term + side)) % 9) as f32 - 4.0
}

impl<R: Runtime> Gpu<R> {
    pub fn try_strategies(&self) -> Result<Vec<StrategyCheck>> {
        let check = |name: &str, strategy: Multiply<'_>| {
            let mut check = StrategyCheck { name: name.into(), matmuls: 0, wrong: 0 };
            for (matmul, margin) in MARGINS.iter().flat_map(|&m| MATMULS.map(|p| (p, m))) {
                if let Some(right) = self.try_matmul(strategy, matmul, margin)? {
                    check.matmuls += 1;
                    check.wrong += usize::from(!right);
                }
            }
            Ok(check)
        };
        let library: Multiply<'_> = &|matmul| {
            self.library_matmul(&matmul, 1.0, false);
            Some(())
        };
        let own: Multiply<'_> = &|matmul| {
            self.suits_tensor_cores(&matmul.a, &matmul.b)
                .then(|| self.matmuls(&[matmul], 1.0, false))
        };
        let library = self.library.as_ref().map(|_| check("cuBLAS", library));
        library.into_iter().chain(self.cores.map(|_| check("our kernel", own))).collect()
    }

    fn framed(&self, number: Number, frame: &Frame, values: &[f32]) -> Mat {
        let whole = self.pool.exact(number, frame.whole);
        self.write(&whole, values);
        whole
    }

    /// Whether the result is exact, amid NaN, and nothing around it changed. `None` if the strategy
    /// is not for this size.
    fn try_matmul(
        &self,
        strategy: Multiply<'_>,
        ([rows, columns, terms], transposed): ([usize; 3], [bool; 2]),
        margin: usize,
    ) -> Result<Option<bool>> {
        let sides = [(0, rows), (1, columns)].map(|(side, outer)| {
            let by_term = transposed[side] == (side == 0);
            let frame = Frame::new(if by_term { [terms, outer] } else { [outer, terms] }, margin);
            let stored = |i, j| if by_term { entry(side, j, i) } else { entry(side, i, j) };
            let whole = self.framed(self.number, &frame, &frame.values(stored, f32::NAN));
            frame.inner(&whole)
        });
        let frame = Frame::new([rows, columns], margin);
        let out = self.framed(Number::F32, &frame, &frame.values(|_, _| UNTOUCHED, UNTOUCHED));
        let side = |i: usize| Operand::new(&sides[i], transposed[i]);
        if strategy(Matmul { out: &frame.inner(&out), a: side(0), b: side(1) }).is_none() {
            return Ok(None);
        }
        let sum = |i, j| (0..terms).map(|term| entry(0, i, term) * entry(1, j, term)).sum();
        Ok(Some(self.read(&out)? == frame.values(sum, UNTOUCHED)))
    }
}
