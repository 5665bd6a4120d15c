//! Matmuls with a quantised weight, as dot products of bytes.
//!
//! The left side is rounded to 8 bits, with a scale for each 256 values of a row. So a row's result
//! depends on no other row, and on no number of threads. A weight that is not rotated meets the
//! activations' outliers, and so multiplies what the rounding left over as well.

mod rotation;
mod segment;
mod sums;
mod tile;
mod vector;
mod weight;

use std::cell::RefCell;

use multiversion::multiversion;
use rayon::prelude::*;

use self::segment::{DEEP, GROUP, Segment, Unrounded};
use self::sums::Run;
use self::tile::{MOST_PANELS, Tiles};
use self::vector::vectorised;
pub(crate) use self::weight::Quantised;
use self::weight::WeightBlock;
use super::rows::column_strips;
use super::simd;
use super::tile::WIDE;

/// The depth that is summed in one pass over the result.
const STAGE: usize = 8 * DEEP;
/// The segments that are held at once: they fit the second-level cache.
const SEGMENTS: usize = 768;
/// The columns that are multiplied together.
const STRIP: usize = MOST_PANELS * WIDE;
/// With fewer rows than this for each, threads share the columns, so that the weight is read once.
const ROWS_A_THREAD: usize = 96;
/// Columns are dealt in several shares, so that a thread that starts late takes fewer.
const SHARES_A_THREAD: usize = 4;
/// With fewer rows than this, one thread rounds them all.
const ROWS_TO_SHARE: usize = 8;

thread_local! {
    /// Panels that are unpacked or transposed. It is kept, since clearing it would be much of a small
    /// matmul.
    static PANELS: RefCell<Vec<WeightBlock>> =
        RefCell::new(vec![[Run([[0; 4]; WIDE]); WIDE / 4]; MOST_PANELS * STAGE / WIDE]);
}

/// Adds `x · w`, or `x · wᵀ`, to `out`. Both are row-major.
pub(super) fn multiply_add(
    out: &mut [f32],
    x: &[f32],
    w: &Quantised,
    transposed: bool,
    threads: usize,
) {
    let [k, n] = match transposed {
        true => [w.column_scales.len(), w.row_scales.len()],
        false => [w.row_scales.len(), w.column_scales.len()],
    };
    let m = x.len() / k;
    let by_rows = if m >= threads * ROWS_A_THREAD { threads } else { 1 };
    let product = Product { w, transposed, k, threads: threads / by_rows };
    let most_rows = SEGMENTS / (k.min(STAGE).div_ceil(DEEP) * product.parts());
    let high = m.div_ceil(m.div_ceil(most_rows).next_multiple_of(by_rows).max(1)).max(1);
    let ones = vec![1.0; if transposed { 0 } else { w.padded_columns() }];
    let band = |(out, x): (&mut [f32], &[f32])| {
        if transposed {
            return product.add_to(out, x, &w.row_scales);
        }
        let mut sums = vec![0.0; x.len() / k * ones.len()];
        product.add_to(&mut sums, x, &ones);
        for (out, sums) in out.chunks_mut(n).zip(sums.chunks_mut(ones.len())) {
            weight::restore_row(w, sums);
            simd::add(out, sums);
        }
    };
    match by_rows {
        1 => out.chunks_mut(high * n).zip(x.chunks(high * k)).for_each(band),
        _ => out.par_chunks_mut(high * n).zip(x.par_chunks(high * k)).for_each(band),
    }
}

/// A matmul with a weight's integers, or with their transpose.
#[derive(Clone, Copy)]
struct Product<'a> {
    w: &'a Quantised,
    transposed: bool,
    /// The inner dimension.
    k: usize,
    /// How many share the columns.
    threads: usize,
}

impl Product<'_> {
    /// The segments that stand for the same values of the left side.
    fn parts(self) -> usize {
        if self.w.is_rotated { 1 } else { 2 }
    }

    /// Adds the product of a few rows `x` to `out`, with a factor for each column.
    fn add_to(self, out: &mut [f32], x: &[f32], scales: &[f32]) {
        let n = scales.len();
        let count = if self.threads == 1 { 1 } else { SHARES_A_THREAD * self.threads };
        let share = n.div_ceil(count).next_multiple_of(STRIP);
        let mut shares = column_strips(out, n, share);
        let mut segments = Vec::new();
        for start in (0..self.k).step_by(STAGE) {
            self.round(x, start, &mut segments);
            let add = |(part, out): (usize, &mut Vec<&mut [f32]>)| {
                let first = part * share;
                self.add_stage(
                    out,
                    &segments,
                    [start, first],
                    &scales[first..n.min(first + share)],
                );
            };
            match &mut shares[..] {
                [all] => add((0, all)),
                shares => shares.par_iter_mut().enumerate().for_each(add),
            }
        }
    }

    /// Rounds the stage of `x` from column `start` on, into `[depths, parts, rows]`.
    fn round(self, x: &[f32], start: usize, segments: &mut Vec<Segment>) {
        let how = self.w.rounding(self.transposed);
        let rows = x.len() / self.k;
        let per_depth = self.parts() * rows;
        segments.resize(STAGE.min(self.k - start).div_ceil(DEEP) * per_depth, Segment::ZERO);
        let round = |(depth, segments): (usize, &mut [Segment])| {
            let mut values = Unrounded([0.0; DEEP]);
            vectorised!(simd => for (i, row) in x.chunks(self.k).enumerate() {
                how.prepare(simd, row, start + depth * DEEP, &mut values);
                for part in 0..self.parts() {
                    if part > 0 {
                        values.subtract(&segments[i]);
                    }
                    how.round(simd, &values, &mut segments[part * rows + i]);
                }
            });
        };
        match self.threads > 1 && rows >= ROWS_TO_SHARE {
            true => segments.par_chunks_mut(per_depth).enumerate().for_each(round),
            false => segments.chunks_mut(per_depth).enumerate().for_each(round),
        }
    }

    /// Adds to `out` the product of `segments` and the right side from (`p`, `j`) on.
    fn add_stage(
        self,
        out: &mut [&mut [f32]],
        segments: &[Segment],
        [p, j]: [usize; 2],
        scales: &[f32],
    ) {
        let groups = STAGE.min(self.k - p).div_ceil(GROUP);
        for (first, scales) in (0..).step_by(STRIP).zip(scales.chunks(STRIP)) {
            let mut multiply = |blocks: &[WeightBlock], columns: usize| {
                let (row_stride, parts) = (out.len(), self.parts());
                let (runs, panel_stride) = (blocks.as_flattened(), columns / 4);
                Tiles {
                    out,
                    first,
                    scales,
                    rows: segments,
                    row_stride,
                    parts,
                    runs,
                    panel_stride,
                    groups,
                }
                .multiply();
            };
            match self.transposed.then(|| self.w.in_place(j + first, p)).flatten() {
                Some(blocks) => multiply(blocks, self.w.padded_columns()),
                None => PANELS.with_borrow_mut(|panels| {
                    let panels = &mut panels[..scales.len().div_ceil(WIDE) * groups * GROUP / WIDE];
                    lay_out(self, [p, j + first], groups * GROUP / WIDE, panels);
                    multiply(panels, groups * GROUP);
                }),
            }
        }
    }
}

/// Copies panels of `depth` blocks into `out`, from (`p`, `j`) of the right side on.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx2+fma", "x86_64+avx2+fma"))]
fn lay_out(product: Product<'_>, at: [usize; 2], depth: usize, out: &mut [WeightBlock]) {
    let Product { w, transposed, .. } = product;
    for block in 0..depth {
        for panel in 0..out.len() / depth {
            let [p, j] = [at[0] + block * WIDE, at[1] + panel * WIDE];
            out[panel * depth + block] =
                if transposed { w.block(j, p) } else { weight::transpose(&w.block(p, j)) };
        }
    }
}
