//! The register tile under every matmul.
//!
//! | Instructions | Tile | Registers that its sums take |
//! |---|---|---|
//! | AVX-512 | 8 × 32 | 16 of 32 |
//! | AVX2 | 6 × 16 | 12 of 16 |
//! | NEON, and any other | 6 × 16 | 24 of 32 |
//!
//! Each entry is summed in the same order on all of them. This module needs only `std`, so that its
//! test can be built for another processor by itself.
#![expect(unsafe_code, reason = "bounds checks inside a tile would spill its sums")]

mod lanes;

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m512, _MM_HINT_T1, _mm_prefetch};

use self::lanes::BaselineLanes;
pub(super) use self::lanes::{Lanes, WIDE};

/// A multiple of every tile's rows.
pub(super) const TALL: usize = 24;

/// How far ahead of a 16-bit weight the next are fetched: about one block of a panel.
const AHEAD: usize = 192 * WIDE;

/// Starts bringing the line at `address` into the cache. It need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it reads nothing.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// What the right side of a matmul may be stored as.
pub(super) trait Element: Copy {
    fn widen(self) -> f32;

    /// # Safety
    ///
    /// As for [`Lanes::load`].
    unsafe fn load<V: Lanes>(from: *const Self) -> V;
}

impl Element for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    unsafe fn load<V: Lanes>(from: *const Self) -> V {
        unsafe { V::load(from) }
    }
}

/// The bits of a bf16.
impl Element for u16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self) << 16)
    }

    #[inline(always)]
    unsafe fn load<V: Lanes>(from: *const Self) -> V {
        prefetch(from.wrapping_add(AHEAD));
        unsafe { V::load_bf16(from) }
    }
}

/// A matrix read through strides: entry (i, j) is `data[i × row + j × column]`.
#[derive(Clone, Copy)]
pub(super) struct Strided<'a> {
    pub data: &'a [f32],
    pub row: usize,
    pub column: usize,
}

impl<'a> Strided<'a> {
    pub fn rows(data: &'a [f32], stride: usize) -> Self {
        Self { data, row: stride, column: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }

    pub fn from(self, i: usize, j: usize) -> Self {
        Self { data: &self.data[i * self.row + j * self.column..], ..self }
    }
}

/// The right side of a matmul: entry (p, j) is `data[j / WIDE × panel + p × row + j % WIDE]`. The
/// last panel is readable to its end.
#[derive(Clone, Copy)]
pub(super) struct Panels<'a, E = f32> {
    pub data: &'a [E],
    pub row: usize,
    pub panel: usize,
}

impl<'a> Panels<'a> {
    pub fn rows(data: &'a [f32], stride: usize) -> Self {
        Self { data, row: stride, panel: WIDE }
    }
}

/// The place that a matmul is written to.
pub(super) struct Target<'a> {
    pub data: &'a mut [f32],
    pub stride: usize,
    /// Add to what is there, or else replace it.
    pub add: bool,
}

/// `out[m, n] (+)= a[m, k] · b[k, n]`.
pub(super) fn matmul(
    out: Target<'_>,
    a: Strided<'_>,
    b: Panels<'_, impl Element>,
    size: [usize; 3],
) {
    let [m, n, k] = size;
    let whole = n / WIDE * WIDE;
    let rest = n % WIDE;
    if whole > 0 {
        tiles(Target { data: out.data, ..out }, a, b, [m, whole, k]);
    }
    for i in (0..m).step_by(TALL).take_while(|_| rest > 0) {
        let mut sums = [[0.0; WIDE]; TALL];
        let rows = TALL.min(m - i);
        let edge = Target { data: sums.as_flattened_mut(), stride: WIDE, add: false };
        let last = Panels { data: &b.data[whole / WIDE * b.panel..], ..b };
        tiles(edge, a.from(i, 0), last, [rows, WIDE, k]);
        for (r, sums) in sums[..rows].iter().enumerate() {
            for (entry, sum) in
                out.data[(i + r) * out.stride + whole..][..rest].iter_mut().zip(sums)
            {
                *entry = if out.add { *entry + sum } else { *sum };
            }
        }
    }
}

/// [`matmul`] where `n` is a multiple of [`WIDE`].
fn tiles(out: Target<'_>, a: Strided<'_>, b: Panels<'_, impl Element>, size: [usize; 3]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        // SAFETY: the processor has what the function asks for.
        return unsafe { avx512(out, a, b, size) };
    } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: the same.
        return unsafe { avx2(out, a, b, size) };
    }
    // SAFETY: every processor has these.
    unsafe { narrow::<BaselineLanes>(out, a, b, size) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn avx512(mut out: Target<'_>, a: Strided<'_>, b: Panels<'_, impl Element>, size: [usize; 3]) {
    let panels = size[1] / WIDE;
    // SAFETY: this function has the instructions.
    unsafe {
        for pair in 0..panels / 2 {
            column::<[__m512; 1], 8, 2>(&mut out, a, b, 2 * pair, size);
        }
        if panels % 2 == 1 {
            column::<[__m512; 1], 8, 1>(&mut out, a, b, panels - 1, size);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2(out: Target<'_>, a: Strided<'_>, b: Panels<'_, impl Element>, size: [usize; 3]) {
    // SAFETY: this function has the instructions.
    unsafe { narrow::<[__m256; 2]>(out, a, b, size) };
}

/// # Safety
///
/// The processor must have `V`'s instructions.
#[inline(always)]
unsafe fn narrow<V: Lanes>(
    mut out: Target<'_>,
    a: Strided<'_>,
    b: Panels<'_, impl Element>,
    size: [usize; 3],
) {
    for panel in 0..size[1] / WIDE {
        unsafe { column::<V, 6, 1>(&mut out, a, b, panel, size) };
    }
}

/// The tiles of up to `R` rows by `P` panels, from `panel` on.
///
/// # Safety
///
/// The processor must have `V`'s instructions.
#[inline(always)]
unsafe fn column<V: Lanes, const R: usize, const P: usize>(
    out: &mut Target<'_>,
    a: Strided<'_>,
    b: Panels<'_, impl Element>,
    panel: usize,
    [m, _, k]: [usize; 3],
) {
    let last = panel + P - 1;
    assert!(m > 0 && k > 0 && (m - 1) * a.row + (k - 1) * a.column < a.data.len());
    assert!(last * b.panel + (k - 1) * b.row + WIDE <= b.data.len());
    assert!((m - 1) * out.stride + (last + 1) * WIDE <= out.data.len());
    let mut i = 0;
    while i < m {
        // The last two tiles share their rows evenly: one of a row or two waits on its own sums.
        let rows = if m - i <= R { m - i } else { R.min((m - i).div_ceil(2)) };
        // SAFETY: each tile lies within the bounds that were asserted above.
        unsafe {
            match R.min(rows) {
                1 => tile::<V, _, 1, P>(out, a, b, [i, panel], k),
                2 => tile::<V, _, 2, P>(out, a, b, [i, panel], k),
                3 => tile::<V, _, 3, P>(out, a, b, [i, panel], k),
                4 => tile::<V, _, 4, P>(out, a, b, [i, panel], k),
                5 => tile::<V, _, 5, P>(out, a, b, [i, panel], k),
                6 => tile::<V, _, 6, P>(out, a, b, [i, panel], k),
                7 => tile::<V, _, 7, P>(out, a, b, [i, panel], k),
                _ => tile::<V, _, R, P>(out, a, b, [i, panel], k),
            }
        }
        i += rows;
    }
}

/// # Safety
///
/// Rows `i..i + R` of `out` and `a`, `P` panels from `panel` on of `out` and `b`, and `k` steps of
/// the inner dimension must all be in bounds, and the processor must have `V`'s instructions.
#[inline(always)]
unsafe fn tile<V: Lanes, E: Element, const R: usize, const P: usize>(
    out: &mut Target<'_>,
    a: Strided<'_>,
    b: Panels<'_, E>,
    [i, panel]: [usize; 2],
    k: usize,
) {
    // SAFETY: every offset is within the bounds that the caller vouches for.
    unsafe {
        for r in 0..R {
            prefetch(out.data.as_ptr().add((i + r) * out.stride + panel * WIDE));
        }
        let mut sums = [[V::splat(0.0); P]; R];
        let a_start = a.data.as_ptr().add(i * a.row);
        let b_start = b.data.as_ptr().add(panel * b.panel);
        for p in 0..k {
            let mut runs = [V::splat(0.0); P];
            for (q, run) in runs.iter_mut().enumerate() {
                *run = E::load(b_start.add(q * b.panel + p * b.row));
            }
            for (r, sums) in sums.iter_mut().enumerate() {
                let a = V::splat(a_start.add(r * a.row + p * a.column).read());
                for q in 0..P {
                    sums[q] = a.mul_add(runs[q], sums[q]);
                }
            }
        }
        for (r, sums) in sums.iter().enumerate() {
            for (q, &sum) in sums.iter().enumerate() {
                let run = out.data.as_mut_ptr().add((i + r) * out.stride + (panel + q) * WIDE);
                if out.add { V::splat(1.0).mul_add(V::load(run), sum) } else { sum }.store(run);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Path<E> = fn(Target<'_>, Strided<'_>, Panels<'_, E>, [usize; 3]);

    /// Against one fused sum after another, to the last bit.
    fn check<E: Element>(path: Path<E>, columns: &[usize], store: fn(f32) -> E) {
        let values = |count: usize| (0..count).map(|i| (i as f32 * 0.7).sin());
        for (m, &n) in (1..=26).flat_map(|m| columns.iter().map(move |n| (m, n))) {
            let k = 1 + m * 5 % 37;
            let stride = n.next_multiple_of(WIDE);
            let a: Vec<f32> = values(m * k).collect();
            let b: Vec<E> = values(k * stride).map(store).collect();
            let mut out: Vec<f32> = values(m * n).collect();
            let term = |e: usize, sum, p: usize| {
                a[e / n * k + p].mul_add(b[p * stride + e % n].widen(), sum)
            };
            let entry = |e: usize| out[e] + (0..k).fold(0.0, |sum, p| term(e, sum, p));
            let expected: Vec<f32> = (0..m * n).map(entry).collect();
            let target = Target { data: &mut out, stride: n, add: true };
            let panels = Panels { data: &b, row: stride, panel: WIDE };
            path(target, Strided::rows(&a, k), panels, [m, n, k]);
            assert_eq!(out, expected, "{m}×{n}×{k}");
        }
    }

    #[test]
    fn the_processors_own_tile_and_the_narrow_one_give_the_same_bits() {
        let bf16 = |x: f32| (x.to_bits() >> 16) as u16;
        check(matmul, &[1, 16, 17, 32, 53], |x| x);
        check(matmul, &[1, 16, 17, 32, 53], bf16);
        // SAFETY: every processor has these.
        check(
            |out, a, b, size| unsafe { narrow::<BaselineLanes>(out, a, b, size) },
            &[16, 48],
            |x| x,
        );
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the processor has what the function asks for.
            check(|out, a, b, size| unsafe { avx2(out, a, b, size) }, &[16, 48], bf16);
        }
    }
}
