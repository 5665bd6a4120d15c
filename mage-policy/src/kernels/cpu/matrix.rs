//! A matrix in host memory, and its matmuls.

use std::sync::OnceLock;

use multiversion::multiversion;
use rayon::prelude::*;

use super::frozen::{FrozenWeight, either};
use super::integer::{self, Quantised};
use super::rows::{self, add_repeated};
use super::simd;
use super::tile::{Element, Panels, Strided, TALL, Target, WIDE, matmul};
use crate::kernels::Operand;
use crate::model::Bits;

/// The depth of a block: two panels of it fit the first-level cache.
const DEEP: usize = 192;
/// The height of a block: its rows fit the second-level cache.
const HIGH: usize = 16 * TALL;
/// With no more rows than this, a matmul waits on memory.
const FEW: usize = 24;
/// Multiplications below which waking other threads costs more than it saves.
const WORTH_SHARING: usize = 1 << 21;

#[derive(Clone)]
pub(crate) struct Matrix {
    /// Row-major, and empty where the values are held in another form.
    pub data: Vec<f32>,
    pub(super) rows: usize,
    pub(super) columns: usize,
    form: MatrixForm,
}

#[derive(Clone)]
enum MatrixForm {
    /// With any [snapshot](Matrix::snapshot).
    Rows(OnceLock<Box<Matrix>>),
    /// Row-major, in bf16.
    Narrow(Vec<u16>),
    Frozen(FrozenWeight),
    Quantised(Box<Quantised>),
}

impl Matrix {
    pub fn new(data: Vec<f32>, [rows, columns]: [usize; 2]) -> Self {
        assert_eq!(data.len(), rows * columns);
        Self { data, rows, columns, form: MatrixForm::Rows(OnceLock::new()) }
    }

    pub(super) fn zeros(shape: [usize; 2]) -> Self {
        Self::new(vec![0.0; shape[0] * shape[1]], shape)
    }

    pub(super) fn freeze(self, may_narrow: bool) -> Self {
        let form = MatrixForm::Frozen(FrozenWeight::new(&self.data, self.columns, may_narrow));
        Self { data: Vec::new(), form, ..self }
    }

    /// Rounds each value where it stands, as a GPU does.
    pub fn quantise(self, bits: Bits) -> Self {
        let weight = Quantised::new(&self.data, self.columns, bits);
        self.holding(weight)
    }

    /// Rounds to 8 bits after a rotation, for the fastest matmul.
    pub(super) fn quantise_rotated(self) -> Self {
        let weight = Quantised::rotated(&self.data, self.columns);
        self.holding(weight)
    }

    fn holding(self, weight: Quantised) -> Self {
        Self { data: Vec::new(), form: MatrixForm::Quantised(Box::new(weight)), ..self }
    }

    /// Rounds to the nearest bf16. Only its rows can then be read.
    pub(super) fn narrow(self) -> Self {
        Self { form: MatrixForm::Narrow(rows::narrow(&self.data)), data: Vec::new(), ..self }
    }

    /// Its values by rows, from any form.
    pub fn widen(&self) -> Self {
        self.gather(&Vec::from_iter(0..self.rows as u32))
    }

    /// A frozen copy of a weight that trains, which is kept until [`Matrix::values_mut`].
    pub(super) fn snapshot(&self) -> &Self {
        match &self.form {
            MatrixForm::Rows(snapshot) => snapshot
                .get_or_init(|| Box::new(Self::new(self.data.clone(), self.shape()).freeze(false))),
            _ => self,
        }
    }

    /// The values of a weight that is about to change.
    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        self.form = MatrixForm::Rows(OnceLock::new());
        &mut self.data
    }

    pub(super) fn row(&self, i: usize) -> &[f32] {
        &self.data[i * self.columns..][..self.columns]
    }

    pub(super) fn row_mut(&mut self, i: usize) -> &mut [f32] {
        &mut self.data[i * self.columns..][..self.columns]
    }

    pub(super) fn is_zero(&self) -> bool {
        self.data.chunks(64).all(|run| run.iter().fold(0, |bits, x| bits | x.to_bits()) == 0)
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// Adds `x`, which may be a single row for all.
    pub(super) fn add(&mut self, x: &Self) {
        add_repeated(&mut self.data, &x.data);
    }

    pub fn scaled(mut self, factor: f32) -> Self {
        self.data.iter_mut().for_each(|x| *x *= factor);
        self
    }

    pub(super) fn gather(&self, rows: &[u32]) -> Self {
        let mut out = Vec::with_capacity(rows.len() * self.columns);
        rows.iter().for_each(|&row| self.append_row(row as usize, &mut out));
        Self::new(out, [rows.len(), self.columns])
    }

    pub(super) fn scatter_add(&mut self, rows: &[u32], x: &Self) {
        for (i, &row) in rows.iter().enumerate() {
            simd::add(self.row_mut(row as usize), x.row(i));
        }
    }

    /// Appends row `i` to `out`, in any form.
    pub(super) fn append_row(&self, i: usize, out: &mut Vec<f32>) {
        match &self.form {
            MatrixForm::Rows(_) => out.extend_from_slice(self.row(i)),
            MatrixForm::Narrow(bits) => {
                out.extend(bits[i * self.columns..][..self.columns].iter().map(|x| x.widen()));
            }
            MatrixForm::Frozen(frozen) => either!(frozen, x => x.append_row(i, out)),
            MatrixForm::Quantised(quantised) => quantised.append_row(i, out),
        }
    }
}

/// Copies the block at (`p`, `j`) of `b` into `out`.
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
fn fill_panel(b: &Operand<'_, Matrix>, p: usize, j: usize, out: &mut [[f32; WIDE]]) {
    let x = b.mat();
    match (&x.form, b.is_transposed()) {
        (MatrixForm::Frozen(frozen), transposed) => {
            either!(frozen, x => x.fill_panel(transposed, p, j, out))
        }
        (_, true) => {
            for c in 0..WIDE.min(x.rows - j) {
                for (out, &value) in out.iter_mut().zip(&x.row(j + c)[p..]) {
                    out[c] = value;
                }
            }
        }
        (_, false) => {
            for (i, out) in out.iter_mut().enumerate() {
                let row = &x.row(p + i)[j..];
                match row.first_chunk() {
                    Some(run) => *out = *run,
                    None => out[..row.len()].copy_from_slice(row),
                }
            }
        }
    }
}

impl<'a> Operand<'a, Matrix> {
    pub(super) fn shape(&self) -> [usize; 2] {
        self.orient(self.mat().shape())
    }

    fn strided(&self) -> Strided<'a> {
        let x = self.mat();
        assert!(
            matches!(x.form, MatrixForm::Rows(_)),
            "a frozen weight is only ever the right side of a matmul"
        );
        let rows = Strided::rows(&x.data, x.columns);
        if self.is_transposed() { rows.transposed() } else { rows }
    }
}

/// `out += a · b`. Each entry is summed in the same order whatever the number of threads.
pub(super) fn multiply_add(
    out: &mut Matrix,
    a: Operand<'_, Matrix>,
    b: Operand<'_, Matrix>,
    threads: usize,
) {
    let [m, k] = a.shape();
    let [inner, n] = b.shape();
    assert_eq!([out.rows, out.columns, inner], [m, n, k]);
    if let MatrixForm::Quantised(w) = &b.mat().form {
        assert!(!a.is_transposed(), "the left side of a quantised matmul is read by rows");
        let threads = if m.max(FEW) * n * k < WORTH_SHARING { 1 } else { threads };
        return integer::multiply_add(&mut out.data, &a.mat().data, w, b.is_transposed(), threads);
    }
    let a = a.strided();
    if threads == 1 || m * n * k < WORTH_SHARING {
        return blocks(&mut out.data, a, &b, 0, [m, n, k]);
    }
    if m >= n.min(HIGH) || (m > FEW && n * k <= DEEP * HIGH) {
        let share = m.div_ceil(threads).next_multiple_of(TALL);
        out.data.par_chunks_mut(share * n).enumerate().for_each(|(part, out)| {
            blocks(out, a.from(part * share, 0), &b, 0, [out.len() / n, n, k]);
        });
        return;
    }
    // Few rows meet a large weight: share the columns, so that the weight is read only once.
    let share = n.div_ceil(threads).next_multiple_of(WIDE);
    let strips = rows::column_strips(&mut out.data, n, share);
    strips.into_par_iter().enumerate().for_each(|(part, strip)| {
        let width = strip[0].len();
        let mut sums = strip.concat();
        blocks(&mut sums, a, &b, part * share, [m, width, k]);
        strip.into_iter().zip(sums.chunks(width)).for_each(|(run, sums)| run.copy_from_slice(sums));
    });
}

/// Adds to `out` the `n` columns of `a · b` that start at `first`.
fn blocks(
    out: &mut [f32],
    a: Strided<'_>,
    b: &Operand<'_, Matrix>,
    first: usize,
    size: [usize; 3],
) {
    let [m, n, k] = size;
    let transposed = b.is_transposed();
    let in_place = match &b.mat().form {
        MatrixForm::Frozen(frozen) if transposed => Some(frozen),
        _ => None,
    };
    let deep = k.div_ceil(k.div_ceil(DEEP)).next_multiple_of(WIDE);
    let mut buffer = Vec::new();
    let mut block = |a: Strided<'_>, [i, p, j]: [usize; 3], height: usize| {
        let width = (2 * WIDE).min(n - j);
        let depth = deep.min(k - p);
        let target = Target { data: &mut out[i * n + j..], stride: n, add: true };
        let size = [height, width, depth];
        match in_place {
            Some(FrozenWeight::F32(x)) => matmul(target, a, x.transposed(p, first + j), size),
            // With many rows, widening a block once costs less than doing so in each tile.
            Some(FrozenWeight::Bf16(x)) if m <= FEW => {
                matmul(target, a, x.transposed(p, first + j), size)
            }
            _ => {
                buffer.resize(2 * deep + 1, [0.0; WIDE]);
                // A run that straddled two cache lines would cost two loads.
                let floats = buffer.as_flattened_mut();
                let skip = floats.as_ptr().align_offset(size_of::<[f32; WIDE]>()) % WIDE;
                let runs = floats[skip..].as_chunks_mut().0;
                for (at, panel) in (0..width).step_by(WIDE).zip(runs.chunks_mut(depth)) {
                    fill_panel(b, p, first + j + at, panel);
                }
                let b = Panels { data: runs.as_flattened(), row: WIDE, panel: depth * WIDE };
                matmul(target, a, b, size);
            }
        }
    };
    let depths = || (0..k).step_by(deep);
    let columns = || (0..n).step_by(2 * WIDE);
    if in_place.is_some() && m <= 4 * FEW {
        return columns().for_each(|j| depths().for_each(|p| block(a.from(0, p), [0, p, j], m)));
    }
    let high = m.div_ceil(m.div_ceil(HIGH)).next_multiple_of(TALL);
    let mut packed = Vec::new();
    for (i, p) in (0..m).step_by(high).flat_map(|i| depths().map(move |p| (i, p))) {
        let height = high.min(m - i);
        let mut rows = a.from(i, p);
        // Rows that lie a large power of two apart compete for the same few sets of each cache.
        if rows.column == 1 && rows.row.is_multiple_of(256) && n > 4 * WIDE {
            let depth = deep.min(k - p);
            packed.clear();
            (0..height).for_each(|r| packed.extend_from_slice(&rows.data[r * rows.row..][..depth]));
            rows = Strided::rows(&packed, depth);
        }
        columns().for_each(|j| block(rows, [i, p, j], height));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Operand::{Plain, Transposed};

    fn filled(shape: [usize; 2], offset: usize) -> Matrix {
        Matrix::new(
            (0..shape[0] * shape[1]).map(|i| ((i * 7 + offset) % 11) as f32 - 5.0).collect(),
            shape,
        )
    }

    #[test]
    fn a_quantised_weight_multiplies_as_its_rounded_values_do_from_either_side() {
        let noise = |shape: [usize; 2]| {
            let value = |i: usize| ((i * i % 10_007) as f32 * 0.37).sin();
            Matrix::new((0..shape[0] * shape[1]).map(value).collect(), shape)
        };
        for [m, n, k] in [[1, 9, 1], [7, 17, 3], [13, 530, 2100], [401, 33, 600]] {
            for case in 0..6 {
                let transposed = case % 2 == 0;
                let bits = [None, Some(Bits::Eight), Some(Bits::Four)][case / 2];
                let weight = noise(if transposed { [n, k] } else { [k, n] });
                let weight = match bits {
                    Some(bits) => weight.quantise(bits),
                    None => weight.quantise_rotated(),
                };
                let product = |b: &Matrix, threads| {
                    let mut out = filled([m, n], 3).scaled(1e-3);
                    multiply_add(
                        &mut out,
                        Plain(&noise([m, k]).scaled(3.0)),
                        Operand::new(b, transposed),
                        threads,
                    );
                    out.data
                };
                let (found, expected) = (product(&weight, 1), product(&weight.widen(), 1));
                assert_eq!(found, product(&weight, 3), "{m}×{n}×{k}, case {case}");
                let errors = Vec::from_iter(found.iter().zip(&expected).map(|(a, b)| a - b));
                let error =
                    (rows::sum_of_squares(&errors) / rows::sum_of_squares(&expected)).sqrt();
                assert!(
                    error < if bits.is_some() { 1e-3 } else { 0.03 },
                    "{m}×{n}×{k}, case {case}: {error}"
                );
            }
        }
    }

    #[test]
    fn an_outlier_among_the_activations_spoils_no_other() {
        // The weight ignores the outlier, so the product is all in the small values.
        let entry = |e: usize| if e % 300 == 5 { 0.0 } else { ((e * e % 10_007) as f32).sin() };
        let weight = Matrix::new((0..40 * 300).map(entry).collect(), [40, 300]);
        let mut x = Matrix::new((0..300).map(|p| (p as f32).cos()).collect(), [1, 300]);
        x.data[5] = 1e4;
        let [found, expected] = [weight.clone().quantise_rotated(), weight].map(|weight| {
            let mut out = Matrix::zeros([1, 40]);
            multiply_add(&mut out, Plain(&x), Transposed(&weight), 1);
            out.data
        });
        assert!(
            found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 0.5),
            "{found:?}, {expected:?}"
        );
    }

    #[test]
    fn a_value_that_is_not_finite_is_not_rounded_away() {
        let weight = filled([5, 40], 1).quantise_rotated();
        for bad in [f32::NAN, f32::INFINITY] {
            let mut x = Matrix::zeros([2, 40]);
            x.data[7] = bad;
            let mut out = Matrix::zeros([2, 5]);
            multiply_add(&mut out, Plain(&x), Transposed(&weight), 1);
            assert!(out.row(0).iter().all(|value| !value.is_finite()));
            assert_eq!(out.row(1), [0.0; 5]);
        }
    }

    #[test]
    fn every_layout_and_edge_gives_the_exact_product() {
        for [m, n, k] in [[1, 1, 1], [7, 17, 3], [13, 530, 310], [401, 33, 270], [100, 70, 256]] {
            for case in 0..32 {
                let [flip_a, flip_b, frozen, shared, narrow] =
                    [1, 2, 4, 8, 16].map(|bit| case & bit != 0);
                let a = filled(if flip_a { [k, m] } else { [m, k] }, 1);
                let b = filled(if flip_b { [n, k] } else { [k, n] }, 2);
                let at = |x: &Matrix, flip, i, j| if flip { x.row(j)[i] } else { x.row(i)[j] };
                let entry =
                    |i, j| (0..k).map(|p| at(&a, flip_a, i, p) * at(&b, flip_b, p, j)).sum::<f32>();
                let mut out = filled([m, n], 3);
                let expected: Vec<f32> =
                    (0..m * n).map(|e| out.data[e] + entry(e / n, e % n)).collect();
                let stored = if frozen { b.clone().freeze(narrow) } else { b.clone() };
                let threads = if shared { 3 } else { 1 };
                let [left, right] = [Operand::new(&a, flip_a), Operand::new(&stored, flip_b)];
                multiply_add(&mut out, left, right, threads);
                assert_eq!(out.data, expected, "{m}×{n}×{k}, case {case}");
            }
        }
    }
}
