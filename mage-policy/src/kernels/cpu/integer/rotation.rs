//! The Hadamard transform, which spreads an outlier over the values that share its scale.
//!
//! A row is transformed in pieces of [`PIECE`] values. What is left is cut into powers of two, the
//! largest first.

use fearless_simd::prelude::*;

use super::vector::{self, Vector};

/// The longest piece.
pub(super) const PIECE: usize = 256;

/// The length of the piece that holds `column`, in a row of this padded `length`.
pub(super) fn piece(column: usize, length: usize) -> usize {
    PIECE.min(1 << (column ^ length).ilog2())
}

/// Transforms a row whose length is a multiple of 32. Doing so twice multiplies each value by the
/// length of its piece.
#[inline(always)]
pub(super) fn rotate<S: Simd>(simd: S, mut row: &mut [f32]) {
    while !row.is_empty() {
        let (piece, rest) = row.split_at_mut(piece(0, row.len()));
        row = rest;
        let vectors = piece.as_chunks_mut::<8>().0;
        for four in vectors.as_chunks_mut::<4>().0 {
            across::<S, 4, true>(simd, four, 0, 1);
        }
        for first in 0..4 {
            match vectors.len() / 4 {
                1 => {}
                2 => across::<S, 2, false>(simd, vectors, first, 4),
                4 => across::<S, 4, false>(simd, vectors, first, 4),
                _ => across::<S, 8, false>(simd, vectors, first, 4),
            }
        }
    }
}

/// Transforms `N` vectors that lie `stride` apart, and first each one's lanes if `WITHIN`.
#[inline(always)]
fn across<S: Simd, const N: usize, const WITHIN: bool>(
    simd: S,
    vectors: &mut [[f32; 8]],
    first: usize,
    stride: usize,
) {
    let vectors = &mut vectors[first..][..(N - 1) * stride + 1];
    let mut x = [Vector::splat(simd, 0.0); N];
    for (i, x) in x.iter_mut().enumerate() {
        *x = vector::load(simd, &vectors[i * stride]);
        if WITHIN {
            *x = within::<S, 4>(within::<S, 2>(within::<S, 1>(*x)));
        }
    }
    for apart in [1, 2, 4] {
        for i in 0..N {
            if i & apart == 0 && apart < N {
                (x[i], x[i + apart]) = (x[i] + x[i + apart], x[i] - x[i + apart]);
            }
        }
    }
    for (i, x) in x.into_iter().enumerate() {
        x.store_array(&mut vectors[i * stride]);
    }
}

/// One step of the transform, between lanes that lie `APART`.
#[inline(always)]
fn within<S: Simd, const APART: usize>(x: Vector<S>) -> Vector<S> {
    let signs = Vector::from_fn(x.token(), |i| if i & APART == 0 { 1.0 } else { -1.0 });
    x.mul_add(signs, vector::swapped::<S, APART>(x))
}
