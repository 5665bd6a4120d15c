//! Eight floats at a time, for the steps that move values between lanes. A compiler does not find
//! those shuffles by itself.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, u8x32};

pub(super) type Vector<S> = f32x8<S>;

/// Runs `$work` with `$simd` bound to the processor's widest instructions.
macro_rules! vectorised {
    ($simd:ident => $work:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $work)
    };
}
pub(super) use vectorised;

#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, values: &[f32; 8]) -> Vector<S> {
    Vector::load_array_ref(simd, values)
}

/// Lane `i ^ APART` in the place of lane `i`.
#[inline(always)]
pub(super) fn swapped<S: Simd, const APART: usize>(x: Vector<S>) -> Vector<S> {
    if APART == 4 {
        return x.rotate_elements_left::<4>();
    }
    let bytes = u8x32::from_fn(x.token(), |byte| (byte % 16) as u8 ^ (4 * APART as u8));
    x.swizzle_dyn_within_blocks(bytes)
}

/// Each lane plus its neighbour's.
#[inline(always)]
pub(super) fn pair_sums<S: Simd>(x: Vector<S>) -> Vector<S> {
    x + swapped::<S, 1>(x)
}

/// The sum of the first two of every four lanes in lane 0, and that of the others in lane 2.
#[inline(always)]
pub(super) fn half_sums<S: Simd>(x: Vector<S>) -> Vector<S> {
    let pairs = pair_sums(x);
    pairs + swapped::<S, 4>(pairs)
}

/// The greater magnitude in each lane. Without their signs, floats order as their bits do, with NaN
/// above all.
#[inline(always)]
pub(super) fn greater<S: Simd>(most: Vector<S>, x: Vector<S>) -> Vector<S> {
    Vector::from_bits(most.to_bits().max(x.abs().to_bits()))
}

/// The greatest of the lanes that [`greater`] left.
#[inline(always)]
pub(super) fn greatest<S: Simd>(most: Vector<S>) -> f32 {
    f32::from_bits(most.to_bits().reduce_max())
}
