//! What the kernels for both kinds of core are given, beside the tables.

use cubecl::prelude::*;

/// What both kernels of the backward pass read.
#[derive(CubeLaunch, CubeType)]
pub(super) struct BackwardInputs<E: Float, N: Size> {
    pub queries: Array<Vector<E, N>>,
    pub keys: Array<Vector<E, N>>,
    pub values: Array<Vector<E, N>>,
    pub d_out: Array<Vector<E, N>>,
    pub lse: Array<f32>,
    pub means: Array<f32>,
    pub scale: f32,
}

/// A launch has `splits` times `blocks`. Each split writes `all_heads` results, after those of the
/// `earlier` shares.
#[derive(CubeLaunch, CubeType)]
pub(super) struct KeySplits {
    pub blocks: usize,
    pub earlier: usize,
    pub splits: usize,
    pub all_heads: usize,
}

/// Entry `i` of the `count` shares, weighed by their totals, and its head's log-sum-exp.
#[cube]
pub(super) fn join<S: Float>(
    shares: &Array<S>,
    lse: &Array<f32>,
    i: usize,
    count: usize,
    all_heads: usize,
    dim: usize,
) -> (f32, f32) {
    let head = i / dim;
    let mut top = lse[head];
    for share in 1..count {
        top = max(top, lse[share * all_heads + head]);
    }
    let mut total = 0.0f32;
    let mut mixed = 0.0f32;
    for share in 0..count {
        let weight = (lse[share * all_heads + head] - top).exp();
        total += weight;
        mixed += weight * f32::cast_from(shares[share * all_heads * dim + i]);
    }
    (mixed / total, top + total.ln())
}
