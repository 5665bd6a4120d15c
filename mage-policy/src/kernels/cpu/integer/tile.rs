//! The register tile under every integer matmul. Its sums are exact, so every instruction set gives
//! the same bits.
#![expect(unsafe_code, reason = "bounds checks inside a tile would spill its sums")]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m512i;

#[cfg(target_arch = "x86_64")]
use super::sums::x86::Avx2;
use super::sums::{Baseline, Run, Sums, WIDE};
use crate::kernels::cpu::tile::prefetch;

/// The most steps of the inner dimension in one sum: 512 × 127 × 32,767 is just under 2³¹.
pub(super) const DEEP: usize = 512;

/// Up to [`DEEP`] values of one row of the left side, as multiples of `scale`.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Segment {
    pub pairs: [[i16; 2]; DEEP / 2],
    pub scale: f32,
}

/// What the right side may be stored as. No value is below −127.
pub(super) trait Weight: Sized {
    /// # Safety
    ///
    /// The processor must have `S`'s instructions.
    unsafe fn load<S: Sums>(run: &Run<Self>) -> S::Weights;
}

impl Weight for i16 {
    #[inline(always)]
    unsafe fn load<S: Sums>(run: &Run<Self>) -> S::Weights {
        unsafe { S::load_i16(run) }
    }
}

/// Read where the model holds it, so the next panel is fetched while this one is used.
impl Weight for i8 {
    #[inline(always)]
    unsafe fn load<S: Sums>(run: &Run<Self>) -> S::Weights {
        prefetch(std::ptr::from_ref(run).wrapping_add(DEEP / 2));
        unsafe { S::load_i8(run) }
    }
}

/// The columns of the result that one panel gives.
pub(super) struct Columns<'a> {
    pub data: &'a mut [f32],
    pub stride: usize,
    /// A factor for each column, of which there are at most [`WIDE`].
    pub scales: &'a [f32],
}

/// `out += rows · panel`.
pub(super) fn multiply(out: Columns<'_>, rows: &[Segment], panel: &[Run<impl Weight>]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512bw") {
        // SAFETY: the processor has what the function asks for.
        return unsafe { avx512_vnni(out, rows, panel) };
    } else if is_x86_feature_detected!("avxvnni") {
        // SAFETY: the same.
        return unsafe { avx_vnni(out, rows, panel) };
    } else if is_x86_feature_detected!("avx2") {
        // SAFETY: the same.
        return unsafe { avx2(out, rows, panel) };
    }
    // SAFETY: every processor has these.
    unsafe { tiles::<Baseline, 6>(out, rows, panel) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vnni,avx512bw")]
fn avx512_vnni(out: Columns<'_>, rows: &[Segment], panel: &[Run<impl Weight>]) {
    // SAFETY: this function has the instructions.
    unsafe { tiles::<__m512i, 8>(out, rows, panel) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avxvnni")]
fn avx_vnni(out: Columns<'_>, rows: &[Segment], panel: &[Run<impl Weight>]) {
    // SAFETY: this function has the instructions.
    unsafe { tiles::<Avx2<true>, 6>(out, rows, panel) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2(out: Columns<'_>, rows: &[Segment], panel: &[Run<impl Weight>]) {
    // SAFETY: this function has the instructions.
    unsafe { tiles::<Avx2<false>, 6>(out, rows, panel) };
}

/// Tiles of up to `R` rows.
///
/// # Safety
///
/// The processor must have `S`'s instructions.
#[inline(always)]
unsafe fn tiles<S: Sums, const R: usize>(
    mut out: Columns<'_>,
    rows: &[Segment],
    panel: &[Run<impl Weight>],
) {
    let mut first = 0;
    while first < rows.len() {
        // The last two tiles share their rows evenly: one of a row or two waits on its own sums.
        let left = rows.len() - first;
        let height = if left <= R { left } else { R.min(left.div_ceil(2)) };
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            match R.min(height) {
                1 => tile::<S, 1>(&mut out, rows, first, panel),
                2 => tile::<S, 2>(&mut out, rows, first, panel),
                3 => tile::<S, 3>(&mut out, rows, first, panel),
                4 => tile::<S, 4>(&mut out, rows, first, panel),
                5 => tile::<S, 5>(&mut out, rows, first, panel),
                6 => tile::<S, 6>(&mut out, rows, first, panel),
                7 => tile::<S, 7>(&mut out, rows, first, panel),
                _ => tile::<S, R>(&mut out, rows, first, panel),
            }
        }
        first += height;
    }
}

/// # Safety
///
/// The processor must have `S`'s instructions.
#[inline(always)]
unsafe fn tile<S: Sums, const R: usize>(
    out: &mut Columns<'_>,
    rows: &[Segment],
    first: usize,
    panel: &[Run<impl Weight>],
) {
    let rows: &[Segment; R] = rows[first..].first_chunk().expect("a tile lies within the rows");
    for r in 0..R {
        prefetch(out.data.as_ptr().wrapping_add((first + r) * out.stride));
    }
    // SAFETY: the caller vouches for the instructions.
    let sums = unsafe {
        let mut sums = [S::zero(); R];
        for (p, run) in (0..DEEP / 2).zip(panel) {
            let weights = Weight::load::<S>(run);
            for r in 0..R {
                sums[r] = sums[r].add(rows[r].pairs[p], weights);
            }
        }
        sums
    };
    let width = out.scales.len();
    let mut scales = [0.0; WIDE];
    match out.scales.first_chunk() {
        Some(whole) => scales = *whole,
        None => scales[..width].copy_from_slice(out.scales),
    }
    for r in 0..R {
        // SAFETY: the same.
        let sums = unsafe { sums[r].values() };
        let mut terms = [0.0; WIDE];
        for j in 0..WIDE {
            terms[j] = sums[j] as f32 * rows[r].scale * scales[j];
        }
        let entries = &mut out.data[(first + r) * out.stride..][..width];
        match entries.first_chunk_mut::<WIDE>() {
            Some(whole) => (0..WIDE).for_each(|j| whole[j] += terms[j]),
            None => add_edge(entries, terms),
        }
    }
}

/// Kept apart, or the compiler would merge it with the whole run's loop and vectorise neither.
#[cold]
#[inline(never)]
fn add_edge(entries: &mut [f32], terms: [f32; WIDE]) {
    entries.iter_mut().zip(terms).for_each(|(entry, term)| *entry += term);
}

#[cfg(test)]
mod tests {
    use super::*;

    type Path<E> = fn(Columns<'_>, &[Segment], &[Run<E>]);

    /// Against sums in 64 bits. The first row and column hold the largest values throughout.
    fn check<E: Weight + From<i8>>(path: Path<E>) {
        let left = |i: usize, p: usize| match i {
            0 => i16::MAX,
            _ => ((i * 7919 + p * 104_729) % 65_535).wrapping_sub(32_767) as i16,
        };
        let right = |p: usize, j: usize| match j {
            0 => -127,
            _ => ((p * 31 + j * 17) % 255).wrapping_sub(127) as i8,
        };
        for (height, width, depth) in (1..=18).flat_map(|m| [(m, WIDE, DEEP), (m, m % 15 + 1, 6)]) {
            let segment = |i: usize| Segment {
                pairs: std::array::from_fn(|p| [left(i, 2 * p), left(i, 2 * p + 1)]),
                scale: 0.3 + i as f32,
            };
            let rows: Vec<Segment> = (0..height).map(segment).collect();
            let run = |p| std::array::from_fn(|j| [0, 1].map(|q| E::from(right(2 * p + q, j))));
            let panel: Vec<Run<E>> = (0..depth / 2).map(run).collect();
            let scales: Vec<f32> = (0..width).map(|j| 0.7 - j as f32).collect();
            let entry = |i: usize, j: usize| {
                let terms = (0..depth).map(|p| i64::from(left(i, p)) * i64::from(right(p, j)));
                1.0 + terms.sum::<i64>() as f32 * rows[i].scale * scales[j]
            };
            let expected: Vec<f32> =
                (0..height * width).map(|e| entry(e / width, e % width)).collect();
            let mut out = vec![1.0; height * width];
            path(Columns { data: &mut out, stride: width, scales: &scales }, &rows, &panel);
            assert_eq!(out, expected, "{height}×{width}×{depth}");
        }
    }

    fn check_each_instruction_set<E: Weight + From<i8>>() {
        check::<E>(multiply);
        // SAFETY: every processor has these.
        check::<E>(|out, rows, panel| unsafe { tiles::<[i32; WIDE], 6>(out, rows, panel) });
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has what the function asks for.
            check::<E>(|out, rows, panel| unsafe { avx2(out, rows, panel) });
        }
    }

    #[test]
    fn every_instruction_set_gives_the_exact_sums() {
        check_each_instruction_set::<i8>();
        check_each_instruction_set::<i16>();
    }
}
