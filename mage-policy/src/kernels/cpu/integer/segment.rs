//! Rounding activations to bytes.
//!
//! AVX2 sums a group of 32 steps in two 16-bit halves: one for the first two steps of every four, and
//! one for the other two. Neither can overflow, since the Euclidean norms of its two sides are held
//! to a product below 2¹⁵. Every processor rounds alike, so that all give the same bits.

use fearless_simd::prelude::*;
use fearless_simd::{i8x32, i32x8};

use super::rotation;
use super::sums::BIAS;
use super::vector::{self, Vector};

/// The steps of the inner dimension that share a scale.
pub(super) const DEEP: usize = rotation::PIECE;
/// The steps in a group. Both sides of a weight are padded to a multiple of it.
pub(super) const GROUP: usize = 32;
/// The most that rounding adds to the norm of half a group: 0.5 × √16.
const ROUNDING_NORM: f32 = 2.0;

/// Adding 1.5 × 2²³ rounds to an integer and leaves it in the low bits.
pub(super) const ROUND: f32 = 12_582_912.0;

/// Up to [`DEEP`] values of one row of the left side, as multiples of `scale`.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Segment {
    pub bytes: [i8; DEEP],
    /// What cancels the weights' [`BIAS`] in each half of each group, modulo 2¹⁶.
    pub offsets: [[i16; 2]; DEEP / GROUP],
    /// What cancels it in the whole sum.
    pub offset: i32,
    pub scale: f32,
}

impl Segment {
    pub const ZERO: Self =
        Self { bytes: [0; DEEP], offsets: [[0; 2]; DEEP / GROUP], offset: 0, scale: 0.0 };
}

/// How the rows of a matmul's left side are rounded.
#[derive(Clone, Copy)]
pub(super) struct Rounding<'a> {
    /// What each column is multiplied by first.
    pub factors: &'a [f32],
    pub rotates: bool,
    /// The largest norm of half a group of the weights.
    pub weight_norm: f32,
}

/// The values of a segment, on their way to being rounded.
#[repr(align(64))]
pub(super) struct Unrounded(pub [f32; DEEP]);

impl Rounding<'_> {
    /// The segment of `row` that starts at `start`, scaled and rotated.
    #[inline(always)]
    pub fn prepare<S: Simd>(self, simd: S, row: &[f32], start: usize, out: &mut Unrounded) {
        let length = (row.len() - start).min(DEEP);
        let (values, padding) = out.0.split_at_mut(length);
        for ((out, value), factor) in
            values.iter_mut().zip(&row[start..]).zip(&self.factors[start..])
        {
            *out = value * factor;
        }
        padding.fill(0.0);
        if self.rotates {
            rotation::rotate(simd, &mut out.0[..length.next_multiple_of(GROUP)]);
        }
    }

    /// A value that is not finite leaves no result finite.
    #[inline(always)]
    pub fn round<S: Simd>(self, simd: S, Unrounded(values): &Unrounded, out: &mut Segment) {
        let mut most = [Vector::splat(simd, 0.0); 2];
        for lanes in values.as_chunks().0 {
            let x = vector::load(simd, lanes);
            // A pair's sum is bounded too, since AVX2 saturates where it adds two products.
            most = [vector::greater(most[0], x), vector::greater(most[1], vector::pair_sums(x))];
        }
        let largest = vector::greatest(vector::greater(most[0], most[1]));
        let most_norm = f32::from(i16::MAX - 1) / self.weight_norm.max(1.0);
        out.scale = scale(simd, values, largest, most_norm);

        let inverse = Vector::splat(simd, out.scale.recip());
        let mut total = 0_i32;
        let groups = out.bytes.as_chunks_mut::<GROUP>().0.iter_mut().zip(&mut out.offsets);
        for ((bytes, offsets), group) in groups.zip(values.as_chunks::<GROUP>().0) {
            let mut integers = [i32x8::splat(simd, 0); 4];
            for (integers, lanes) in integers.iter_mut().zip(group.as_chunks().0) {
                let shifted = vector::load(simd, lanes) * inverse + ROUND;
                *integers = shifted.to_bits().cast_signed() - ROUND.to_bits().cast_signed();
            }
            let [a, b, c, d] = integers;
            let narrow: i8x32<S> = a.saturating_narrow(b).saturating_narrow(c.saturating_narrow(d));
            narrow.store_array(bytes);
            let sums = vector::half_sums((a + b + c + d).to_float()).to_int::<i32x8<S>>();
            let halves = [sums[0], sums[2]].map(|sum| sum.wrapping_mul(-i32::from(BIAS)));
            *offsets = halves.map(|offset| offset as i16);
            total = total.wrapping_add(halves[0]).wrapping_add(halves[1]);
        }
        out.offset = total;
    }
}

impl Unrounded {
    /// Leaves what `rounded` does not stand for.
    #[inline(always)]
    pub fn subtract(&mut self, rounded: &Segment) {
        for (value, &byte) in self.0.iter_mut().zip(&rounded.bytes) {
            *value -= f32::from(byte) * rounded.scale;
        }
    }
}

/// The largest magnitude among `values`.
#[inline(always)]
pub(super) fn largest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut most = Vector::splat(simd, 0.0);
    for lanes in values.as_chunks().0 {
        most = vector::greater(most, vector::load(simd, lanes));
    }
    vector::greatest(most)
}

/// The least step in which `largest` rounds to at most 127, and no half of a group of `values` to a
/// norm above `most_norm`.
#[inline(always)]
pub(super) fn scale<S: Simd>(simd: S, values: &[f32], largest: f32, most_norm: f32) -> f32 {
    let largest = largest.clamp(1e-30, f32::INFINITY);
    // Divided first, so that no square overflows or vanishes.
    let inverse = Vector::splat(simd, largest.recip());
    let mut most = Vector::splat(simd, 0.0);
    for group in values.as_chunks::<GROUP>().0 {
        let mut squares = Vector::splat(simd, 0.0);
        for lanes in group.as_chunks().0 {
            let x = vector::load(simd, lanes) * inverse;
            squares += x * x;
        }
        most = vector::greater(most, vector::half_sums(squares));
    }
    largest * (vector::greatest(most).sqrt() / (most_norm - ROUNDING_NORM)).max(1.0 / 127.0)
}
