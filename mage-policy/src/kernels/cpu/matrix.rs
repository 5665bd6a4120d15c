//! A matrix in host memory, and its products.

use rayon::prelude::*;

use super::tile::{Strided, TALL, Target, WIDE, product};
use crate::kernels::Side;

/// The depth of a block: one panel of it fits the first-level cache.
const DEEP: usize = 256;
/// The height of a block: its rows fit the second-level cache.
const HIGH: usize = 48 * TALL;
/// Multiplications below which waking other threads costs more than it saves.
const WORTH_SHARING: usize = 1 << 21;

#[derive(Clone)]
pub(crate) struct Matrix {
    pub(super) data: Vec<f32>,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// Row-major if false. If true, laid out `[rows / WIDE, columns, WIDE]`, which `x · selfᵀ`
    /// reads straight through. A decoding step would otherwise spend much of its time rearranging
    /// weights.
    panelled: bool,
}

impl Matrix {
    pub(super) fn new(data: Vec<f32>, [rows, columns]: [usize; 2]) -> Self {
        assert_eq!(data.len(), rows * columns);
        Self { data, rows, columns, panelled: false }
    }

    pub(super) fn zeros(shape: [usize; 2]) -> Self {
        Self::new(vec![0.0; shape[0] * shape[1]], shape)
    }

    pub(super) fn into_panels(self) -> Self {
        let mut data = vec![0.0; self.rows.next_multiple_of(WIDE) * self.columns];
        for (i, panel) in data.chunks_mut(WIDE * self.columns).enumerate() {
            self.fill_panel(true, 0, i * WIDE, panel.as_chunks_mut().0);
        }
        Self { data, panelled: true, ..self }
    }

    pub(super) fn row(&self, i: usize) -> &[f32] {
        &self.data[i * self.columns..][..self.columns]
    }

    pub(super) fn row_mut(&mut self, i: usize) -> &mut [f32] {
        &mut self.data[i * self.columns..][..self.columns]
    }

    /// Appends row `i` to `out`, in either layout.
    pub(super) fn append_row(&self, i: usize, out: &mut Vec<f32>) {
        if self.panelled {
            out.extend(self.panel(i)[..self.columns].iter().map(|run| run[i % WIDE]));
        } else {
            out.extend_from_slice(self.row(i));
        }
    }

    /// The panel that holds row `i`.
    fn panel(&self, i: usize) -> &[[f32; WIDE]] {
        &self.data.as_chunks().0[i / WIDE * self.columns..][..self.columns]
    }

    /// Copies the block at (`p`, `j`) of this matrix, or of its transpose, into `out`.
    fn fill_panel(&self, transposed: bool, p: usize, j: usize, out: &mut [[f32; WIDE]]) {
        if transposed {
            for c in 0..WIDE.min(self.rows - j) {
                for (out, &value) in out.iter_mut().zip(&self.row(j + c)[p..]) {
                    out[c] = value;
                }
            }
        } else if self.panelled {
            for (block, out) in out.chunks_mut(WIDE).enumerate() {
                for (c, run) in self.panel(p + block * WIDE)[j..].iter().take(WIDE).enumerate() {
                    for (out, &value) in out.iter_mut().zip(run) {
                        out[c] = value;
                    }
                }
            }
        } else {
            for (i, out) in out.iter_mut().enumerate() {
                let row = &self.row(p + i)[j..];
                match row.first_chunk() {
                    Some(run) => *out = *run,
                    None => out[..row.len()].copy_from_slice(row),
                }
            }
        }
    }
}

impl<'a> Side<'a, Matrix> {
    pub(super) fn shape(&self) -> [usize; 2] {
        match self {
            Self::Plain(x) => [x.rows, x.columns],
            Self::Transposed(x) => [x.columns, x.rows],
        }
    }

    fn strided(&self) -> Strided<'a> {
        let (Self::Plain(x) | Self::Transposed(x)) = self;
        assert!(!x.panelled, "a frozen weight is only ever the right side of a product");
        let rows = Strided::rows(&x.data, x.columns);
        if matches!(self, Self::Plain(_)) { rows } else { rows.transposed() }
    }
}

/// `out += a · b`. Each entry is summed in the same order whatever the number of threads.
pub(super) fn multiply_add(
    out: &mut Matrix,
    a: Side<'_, Matrix>,
    b: Side<'_, Matrix>,
    threads: usize,
) {
    let ([m, k], [inner, n]) = (a.shape(), b.shape());
    assert_eq!([out.rows, out.columns, inner], [m, n, k]);
    let a = a.strided();
    if threads == 1 || m * n * k < WORTH_SHARING {
        return blocks(&mut out.data, a, &b, 0, [m, n, k]);
    }
    if m >= n {
        let share = m.div_ceil(threads).next_multiple_of(TALL);
        out.data.par_chunks_mut(share * n).enumerate().for_each(|(part, out)| {
            blocks(out, a.from(part * share, 0), &b, 0, [out.len() / n, n, k]);
        });
        return;
    }
    // Few rows meet a large weight: share the columns, so that the weight is read only once.
    let share = n.div_ceil(threads).next_multiple_of(WIDE);
    let mut strips: Vec<Vec<&mut [f32]>> = (0..n.div_ceil(share)).map(|_| Vec::new()).collect();
    for row in out.data.chunks_mut(n) {
        strips.iter_mut().zip(row.chunks_mut(share)).for_each(|(strip, run)| strip.push(run));
    }
    strips.into_par_iter().enumerate().for_each(|(part, strip)| {
        let width = strip[0].len();
        let mut sums = strip.concat();
        blocks(&mut sums, a, &b, part * share, [m, width, k]);
        strip.into_iter().zip(sums.chunks(width)).for_each(|(run, sums)| run.copy_from_slice(sums));
    });
}

/// Adds to `out` the `n` columns of `a · b` that start at `first`.
fn blocks(out: &mut [f32], a: Strided<'_>, b: &Side<'_, Matrix>, first: usize, size: [usize; 3]) {
    let [m, n, k] = size;
    let deep = k.div_ceil(k.div_ceil(DEEP)).next_multiple_of(WIDE);
    let high = m.div_ceil(m.div_ceil(HIGH)).next_multiple_of(TALL);
    let mut buffer = [[0.0; WIDE]; DEEP];
    for i in (0..m).step_by(high) {
        for p in (0..k).step_by(deep) {
            let depth = deep.min(k - p);
            for j in (0..n).step_by(WIDE) {
                let panel = match b {
                    Side::Transposed(b) if b.panelled => &b.panel(first + j)[p..],
                    Side::Plain(x) | Side::Transposed(x) => {
                        let transposed = matches!(b, Side::Transposed(_));
                        x.fill_panel(transposed, p, first + j, &mut buffer[..depth]);
                        &buffer
                    }
                };
                let target = Target { data: &mut out[i * n + j..], stride: n, add: true };
                let size = [high.min(m - i), WIDE.min(n - j), depth];
                product(target, a.from(i, p), panel.as_flattened(), WIDE, size);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(shape: [usize; 2], salt: usize) -> Matrix {
        Matrix::new(
            (0..shape[0] * shape[1]).map(|i| ((i * 7 + salt) % 11) as f32 - 5.0).collect(),
            shape,
        )
    }

    #[test]
    fn every_layout_and_edge_gives_the_exact_product() {
        for [m, n, k] in [[1, 1, 1], [7, 17, 3], [13, 530, 310], [301, 33, 270]] {
            for case in 0..16 {
                let [flip_a, flip_b, panelled, shared] = [1, 2, 4, 8].map(|bit| case & bit != 0);
                let a = filled(if flip_a { [k, m] } else { [m, k] }, 1);
                let b = filled(if flip_b { [n, k] } else { [k, n] }, 2);
                let side = |x, flip| if flip { Side::Transposed(x) } else { Side::Plain(x) };
                let at = |x: &Matrix, flip, i, j| if flip { x.row(j)[i] } else { x.row(i)[j] };
                let entry =
                    |i, j| (0..k).map(|p| at(&a, flip_a, i, p) * at(&b, flip_b, p, j)).sum::<f32>();
                let mut out = filled([m, n], 3);
                let expected: Vec<f32> =
                    (0..m * n).map(|e| out.data[e] + entry(e / n, e % n)).collect();
                let stored = if panelled { b.clone().into_panels() } else { b.clone() };
                multiply_add(
                    &mut out,
                    side(&a, flip_a),
                    side(&stored, flip_b),
                    if shared { 3 } else { 1 },
                );
                assert_eq!(out.data, expected, "{m}×{n}×{k}, case {case}");
            }
        }
    }
}
