//! The register tile under every integer matmul. Its sums are exact, so every instruction set gives
//! the same bits.
//!
//! | Instructions | Product | Tile |
//! |---|---|---|
//! | AVX-512 VNNI | `vpdpbusd` | 6 × 64, or 8 × 32 for few rows |
//! | AVX-VNNI | `vpdpbusd` | 6 × 16 |
//! | AVX2 | `vpmaddubsw` | 6 × 16 |
//! | NEON with dot products | `sdot` | 6 × 16 |
#![expect(unsafe_code, reason = "bounds checks inside a tile would spill its sums")]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256i, __m512i};

use super::segment::{DEEP, GROUP, Segment};
#[cfg(target_arch = "x86_64")]
use super::sums::x86::Avx2;
use super::sums::{IntegerSums, Run};
use crate::kernels::cpu::tile::{Lanes, WIDE, prefetch};

/// The most panels that one tile spans.
pub(super) const MOST_PANELS: usize = 4;

/// One step of a matmul: `out += rows · panels`.
pub(super) struct Tiles<'a, 'o> {
    /// The rows of the result.
    pub out: &'a mut [&'o mut [f32]],
    /// The column of `out` that the first panel gives.
    pub first: usize,
    /// A factor for each column that is written.
    pub scales: &'a [f32],
    /// Each row's segments, `row_stride` apart. A row may have several `parts` at each depth.
    pub rows: &'a [Segment],
    pub row_stride: usize,
    pub parts: usize,
    /// The right side: panels of `groups` groups, which start `panel_stride` runs apart.
    pub runs: &'a [Run],
    pub panel_stride: usize,
    pub groups: usize,
}

/// The runs in a group.
const RUNS: usize = GROUP / 4;
/// How many runs ahead of their use the weights are fetched.
const AHEAD: usize = 32;

impl Tiles<'_, '_> {
    fn panels(&self) -> usize {
        self.scales.len().div_ceil(WIDE)
    }

    pub fn multiply(self) {
        // SAFETY: each function is called only where the processor has what it asks for.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx512vnni") {
                return avx512_vnni(self);
            } else if is_x86_feature_detected!("avxvnni") {
                return avx_vnni(self);
            } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                return avx2(self);
            }
            #[cfg(target_arch = "aarch64")]
            if std::arch::is_aarch64_feature_detected!("dotprod") {
                return neon(self);
            }
            narrow::<[i32; WIDE]>(self);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vnni")]
fn avx512_vnni(step: Tiles<'_, '_>) {
    // SAFETY: this function has the instructions.
    unsafe { wide::<__m512i>(step) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avxvnni,fma")]
fn avx_vnni(step: Tiles<'_, '_>) {
    // SAFETY: this function has the instructions.
    unsafe { narrow::<[__m256i; 2]>(step) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2(step: Tiles<'_, '_>) {
    // SAFETY: this function has the instructions.
    unsafe { narrow::<Avx2>(step) };
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "dotprod")]
fn neon(step: Tiles<'_, '_>) {
    // SAFETY: this function has the instructions.
    unsafe { narrow::<[std::arch::aarch64::int32x4_t; 4]>(step) };
}

/// For 32 registers that each hold a panel's sums. With those, a tile of one panel would load as
/// often as it multiplies.
///
/// # Safety
///
/// The processor must have `S`'s instructions.
#[cfg(any(test, target_arch = "x86_64"))]
#[inline(always)]
unsafe fn wide<S: IntegerSums>(mut step: Tiles<'_, '_>) {
    let count = step.panels();
    // SAFETY: the caller vouches for the instructions.
    unsafe {
        if count == MOST_PANELS && step.out.len() > 16 {
            return column::<S, 6, MOST_PANELS>(&mut step, 0);
        }
        for pair in 0..count / 2 {
            column::<S, 8, 2>(&mut step, 2 * pair);
        }
        if count % 2 == 1 {
            column::<S, 8, 1>(&mut step, count - 1);
        }
    }
}

/// # Safety
///
/// The processor must have `S`'s instructions.
#[inline(always)]
unsafe fn narrow<S: IntegerSums>(mut step: Tiles<'_, '_>) {
    for panel in 0..step.panels() {
        // SAFETY: the caller vouches for the instructions.
        unsafe { column::<S, 6, 1>(&mut step, panel) };
    }
}

/// The tiles of up to `R` rows by `P` panels, from `panel` on.
///
/// # Safety
///
/// The processor must have `S`'s instructions.
#[inline(always)]
unsafe fn column<S: IntegerSums, const R: usize, const P: usize>(
    step: &mut Tiles<'_, '_>,
    panel: usize,
) {
    let mut first = 0;
    while first < step.out.len() {
        // The last two tiles share their rows evenly: one of a row or two waits on its own sums.
        let left = step.out.len() - first;
        let height = if left <= R { left } else { R.min(left.div_ceil(2)) };
        let at = [first, panel];
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            match R.min(height) {
                1 => tile::<S, 1, P>(step, at),
                2 => tile::<S, 2, P>(step, at),
                3 => tile::<S, 3, P>(step, at),
                4 => tile::<S, 4, P>(step, at),
                5 => tile::<S, 5, P>(step, at),
                6 => tile::<S, 6, P>(step, at),
                7 => tile::<S, 7, P>(step, at),
                _ => tile::<S, R, P>(step, at),
            }
        }
        first += height;
    }
}

/// # Safety
///
/// The processor must have `S`'s instructions.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "rows and panels index several arrays alike")]
unsafe fn tile<S: IntegerSums, const R: usize, const P: usize>(
    step: &mut Tiles<'_, '_>,
    [first, panel]: [usize; 2],
) {
    // SAFETY: the caller vouches for the instructions, `runs` ends with the last one that is read, and
    // each pointer is to an array of `WIDE` floats.
    unsafe {
        for out in &step.out[first..first + R] {
            for q in 0..P {
                prefetch(out.as_ptr().wrapping_add(step.first + (panel + q + 1) * WIDE - 1));
            }
        }
        let zero = S::Floats::splat(0.0);
        let mut totals = [[zero; P]; R];
        let mut rows = &step.rows[first..];
        for start in (0..step.groups).step_by(DEEP / GROUP) {
            let groups = (step.groups - start).min(DEEP / GROUP);
            let runs = &step.runs[panel * step.panel_stride + start * RUNS..];
            let runs = &runs[..(P - 1) * step.panel_stride + groups * RUNS];
            for _ in 0..step.parts {
                let tile = rows.first_chunk::<R>().expect("a tile lies within the rows");
                rows = rows.get(step.row_stride..).unwrap_or_default();
                let sums = sums::<S, R, P>(tile, runs, step.panel_stride, groups);
                for r in 0..R {
                    let scale = S::Floats::splat(tile[r].scale);
                    for q in 0..P {
                        totals[r][q] = sums[r][q].to_floats().mul_add(scale, totals[r][q]);
                    }
                }
            }
        }
        for q in 0..P {
            let start = (panel + q) * WIDE;
            let width = WIDE.min(step.scales.len() - start);
            for r in 0..R {
                let out = &mut step.out[first + r][step.first + start..][..width];
                match (out.first_chunk_mut::<WIDE>(), step.scales[start..].first_chunk::<WIDE>()) {
                    (Some(out), Some(scales)) => {
                        let [scales, old] = [scales.as_ptr(), out.as_ptr()];
                        let sum = totals[r][q].mul_add(Lanes::load(scales), Lanes::load(old));
                        sum.store(out.as_mut_ptr());
                    }
                    _ => {
                        let mut edge = [0.0; WIDE];
                        totals[r][q].store(edge.as_mut_ptr());
                        add_edge(out, edge, &step.scales[start..]);
                    }
                }
            }
        }
    }
}

/// The exact sums of one segment of each row with `P` panels.
///
/// # Safety
///
/// The processor must have `S`'s instructions, and each panel `groups` groups in `runs`.
#[inline(always)]
unsafe fn sums<S: IntegerSums, const R: usize, const P: usize>(
    rows: &[Segment; R],
    runs: &[Run],
    stride: usize,
    groups: usize,
) -> [[S; P]; R] {
    // SAFETY: the caller vouches for both.
    unsafe {
        let mut sums = [[S::splat(0); P]; R];
        for r in (0..R).filter(|_| !S::OFFSETS_GROUPS) {
            sums[r] = [S::splat(rows[r].offset); P];
        }
        for g in 0..groups.min(DEEP / GROUP) {
            let mut open = [[sums[0][0].open(rows[0].offsets[g]); P]; R];
            for r in 0..R {
                for q in 0..P {
                    open[r][q] = sums[r][q].open(rows[r].offsets[g]);
                }
            }
            let runs = runs.as_ptr().add(g * RUNS);
            macro_rules! add {
                ($($p:expr),*) => {{ $(add_run::<S, R, P>(&mut open, rows, g * RUNS + $p, runs.add($p), stride);)* }};
            }
            match S::OFFSETS_GROUPS {
                // With two instructions for each product, there is no slot left for a loop's.
                true => add!(0, 1, 2, 3, 4, 5, 6, 7),
                false => {
                    for p in 0..RUNS {
                        add!(p)
                    }
                }
            }
            for r in 0..R {
                for q in 0..P {
                    sums[r][q].close(open[r][q]);
                }
            }
        }
        sums
    }
}

/// Adds the products of each row's quad `p` with each panel's run.
///
/// # Safety
///
/// The processor must have `S`'s instructions, and `run` must begin `P` runs that lie `stride` apart.
#[inline(always)]
unsafe fn add_run<S: IntegerSums, const R: usize, const P: usize>(
    open: &mut [[S::Group; P]; R],
    rows: &[Segment; R],
    p: usize,
    run: *const Run,
    stride: usize,
) {
    // SAFETY: the caller vouches for both.
    unsafe {
        let mut weights = [*run; P];
        for (q, weights) in weights.iter_mut().enumerate() {
            prefetch(run.wrapping_add(q * stride + AHEAD));
            *weights = *run.add(q * stride);
        }
        for r in 0..R {
            for q in 0..P {
                open[r][q] = S::add(open[r][q], rows[r].bytes.as_chunks().0[p], &weights[q]);
            }
        }
    }
}

#[cold]
#[inline(never)]
fn add_edge(out: &mut [f32], totals: [f32; WIDE], scales: &[f32]) {
    for ((out, total), scale) in out.iter_mut().zip(totals).zip(scales) {
        *out = total.mul_add(*scale, *out);
    }
}

#[cfg(test)]
mod tests {
    use super::super::segment::{Rounding, Unrounded};
    use super::super::sums::BIAS;
    use super::super::vector::vectorised;
    use super::*;

    const GROUPS: usize = 11;
    const DEPTH: usize = GROUPS * GROUP;

    /// The first two columns are as large as `most` allows, and the first rows line up with them, so
    /// that a sum which could overflow does.
    fn right(p: usize, j: usize, most: i8) -> i8 {
        match j {
            0 => most,
            1 => [most, -most][p % 3 % 2],
            _ => {
                (((p * 31 + j * 17) % 255) as i32 % (2 * i32::from(most) + 1) - i32::from(most))
                    as i8
            }
        }
    }

    fn left(i: usize, p: usize) -> f32 {
        match i {
            0 => 1.0,
            1 => -f32::from(right(p, 1, 1)),
            2 => f32::from(p % GROUP < 2),
            _ => ((i * DEPTH + p) as f32 * 0.7).sin().powi(i as i32),
        }
    }

    /// Against sums in 64 bits, to the last bit.
    fn check(path: fn(Tiles<'_, '_>)) {
        let sizes = |m| [(m, MOST_PANELS * WIDE, 127), (m, m * 13 % 63 + 1, 40)];
        for (height, width, most) in (1..=20).flat_map(sizes) {
            let how = Rounding {
                factors: &[1.0; DEPTH],
                rotates: false,
                weight_norm: 4.0 * f32::from(most),
            };
            let segment = |at: usize| {
                let row = Vec::from_iter((0..DEPTH).map(|p| left(at % height, p)));
                let (mut values, mut segment) = (Unrounded([0.0; DEEP]), Segment::ZERO);
                vectorised!(simd => {
                    how.prepare(simd, &row, at / height * DEEP, &mut values);
                    how.round(simd, &values, &mut segment);
                });
                segment
            };
            let rows = Vec::from_iter((0..DEPTH.div_ceil(DEEP) * height).map(segment));
            let panel_stride = GROUPS * RUNS + 1;
            let run = |at: usize| {
                let (p, j) = (4 * (at % panel_stride), at / panel_stride * WIDE);
                let quad = |j| std::array::from_fn(|step| right(p + step, j, most) as u8 ^ BIAS);
                Run(std::array::from_fn(|column| quad(j + column)))
            };
            let runs = Vec::from_iter((0..MOST_PANELS * panel_stride).map(run));
            let scales = Vec::from_iter((0..width).map(|j| 0.7 - j as f32));
            let entry = |i: usize, j: usize| {
                let add = |total: f32, start: usize| {
                    let segment = &rows[start / DEEP * height + i];
                    let steps = (start..DEPTH).zip(segment.bytes);
                    let sum: i64 =
                        steps.map(|(p, byte)| i64::from(byte) * i64::from(right(p, j, most))).sum();
                    (sum as f32).mul_add(segment.scale, total)
                };
                (0..DEPTH).step_by(DEEP).fold(0.0, add).mul_add(scales[j], 1.0)
            };
            let expected = Vec::from_iter((0..height * width).map(|e| entry(e / width, e % width)));
            let mut found = vec![1.0; height * width];
            path(Tiles {
                out: &mut Vec::from_iter(found.chunks_mut(width)),
                first: 0,
                scales: &scales,
                rows: &rows,
                row_stride: height,
                parts: 1,
                runs: &runs,
                panel_stride,
                groups: GROUPS,
            });
            assert_eq!(found, expected, "{height}×{width}, up to {most}");
        }
    }

    #[test]
    fn every_instruction_set_gives_the_exact_sums() {
        check(|step| step.multiply());
        // SAFETY: every processor has these.
        check(|step| unsafe { narrow::<[i32; WIDE]>(step) });
        // SAFETY: every processor has these.
        check(|step| unsafe { wide::<[i32; WIDE]>(step) });
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the processor has what the function asks for.
            check(|step| unsafe { avx2(step) });
        }
    }
}
