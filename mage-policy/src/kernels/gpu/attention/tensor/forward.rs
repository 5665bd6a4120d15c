//! Attention's forward pass. Where a tile has fewer vectors than its warps could take, several warps
//! compute the same weights, and each mixes some of the columns.

use cubecl::prelude::*;

use super::tiles::{HeadTile, quick_exp};
use super::walk::WarpWalk;
use crate::kernels::gpu::attention::arguments::KeySplits;
use crate::kernels::gpu::attention::tables::Paths;
use crate::kernels::gpu::attention::tiling::{THREADS, Tiling};
use crate::kernels::gpu::block::LANES;
use crate::kernels::gpu::fragment::{Fragments, Pair, SIDE, Wide, column_of};
use crate::model::draws::MASKED;

/// The fragments of columns that each warp mixes.
fn mixed_each(t: Tiling) -> usize {
    (t.dim / SIDE).div_ceil(THREADS / LANES * SIDE / t.vectors)
}

/// One vector's softmax so far. Each of the four threads that share the vector has part of its total.
#[derive(CubeType)]
struct Softmax {
    tops: Array<f32>,
    totals: Array<f32>,
    mixed: Fragments,
}

#[cube]
impl Softmax {
    fn new(#[comptime] t: Tiling) -> Softmax {
        let mut tops = Array::<f32>::new(2usize);
        let mut totals = Array::<f32>::new(2usize);
        #[unroll]
        for which in 0..2usize {
            // Far enough above a masked score to give that no weight.
            tops[which] = MASKED / 2.0;
            totals[which] = 0.0;
        }
        let mixed = Fragments::zeros(comptime!(mixed_each(t)), comptime!(t.cores.unwrap()));
        Softmax { tops, totals, mixed }
    }

    fn scale(&mut self, #[comptime] which: usize, factor: f32, #[comptime] t: Tiling) {
        self.totals[which] *= factor;
        #[unroll]
        for i in 0..comptime!(2 * mixed_each(t)) {
            self.mixed.pairs[2 * i + which] *= Pair::<f32>::new(factor);
        }
    }

    /// Makes `top` the score that weighs 1, if it is above the one that does.
    fn raise(&mut self, #[comptime] which: usize, top: f32, #[comptime] t: Tiling) {
        let top = max(top, self.tops[which]);
        self.scale(which, quick_exp(self.tops[which] - top), t);
        self.tops[which] = top;
    }

    /// Turns the `scores` of tile `step` into weights.
    fn weigh(
        &mut self,
        scores: &mut Fragments,
        walk: &WarpWalk,
        paths: &Paths,
        step: usize,
        scale: f32,
        #[comptime] t: Tiling,
    ) {
        let runs = comptime!(t.keys / SIDE);
        #[unroll]
        for which in 0..2usize {
            let mut top = MASKED.runtime();
            #[unroll]
            for i in 0..comptime!(2 * runs) {
                let seen = walk.seen(paths, step * runs + i / 2, which, t);
                let mut pair = scores.pairs[2 * i + which];
                #[unroll]
                for e in 0..2usize {
                    pair[e] = select(column_of(i % 2 * 2) + e < seen, pair[e] * scale, MASKED);
                    top = max(top, pair[e]);
                }
                scores.pairs[2 * i + which] = pair;
            }
            top = max(top, plane_shuffle_xor(top, 1));
            self.raise(which, max(top, plane_shuffle_xor(top, 2)), t);
            #[unroll]
            for i in 0..comptime!(2 * runs) {
                let mut pair = scores.pairs[2 * i + which];
                #[unroll]
                for e in 0..2usize {
                    pair[e] = quick_exp(pair[e] - self.tops[which]);
                    self.totals[which] += pair[e];
                }
                scores.pairs[2 * i + which] = pair;
            }
        }
    }
}

/// Each block takes a share of a tile's keys. One that `joins` has the last share, and takes in the
/// earlier ones, which are in `earlier`.
#[cube(launch_unchecked)]
pub fn mage_tensor_attend<E: Float, O: Float>(
    queries: &Array<Wide<E>>,
    keys: &Array<Wide<E>>,
    values: &Array<Wide<E>>,
    paths: &Paths,
    out: &mut Array<Pair<O>>,
    lse: &mut Array<f32>,
    earlier: &Array<Pair<f32>>,
    shares: &KeySplits,
    scale: f32,
    #[comptime] t: Tiling,
    #[comptime] joins: bool,
    #[define(E, O)] _numbers: [StorageType; 2],
) {
    let split = CUBE_POS / shares.blocks;
    if split >= shares.splits {
        terminate!();
    }
    let walk = WarpWalk::new(paths, CUBE_POS % shares.blocks, t);
    let mut query_tile = HeadTile::<E>::new(t.vectors, t);
    let mut key_tile = HeadTile::<E>::new(t.keys, t);
    let mut value_tile = HeadTile::<E>::new(t.keys, t);
    let first = split * walk.tile.steps(t) / shares.splits;
    let end = (split + 1) * walk.tile.steps(t) / shares.splits;
    query_tile.fetch_vectors(queries, walk.tile.first, walk.tile.end, walk.tile.kv, t);
    if first < end {
        walk.fetch::<E>(paths, first, keys, values, &mut key_tile, &mut value_tile, t);
    }
    query_tile.stash();

    let each = comptime!(mixed_each(t));
    let column = UNIT_POS as usize % THREADS / LANES * SIDE / t.vectors * comptime!(each * SIDE);
    let mut softmax = Softmax::new(t);
    for step in first..end {
        key_tile.stash();
        value_tile.stash();
        sync_cube();
        if step + 1 < end {
            walk.fetch::<E>(paths, step + 1, keys, values, &mut key_tile, &mut value_tile, t);
        }
        if walk.is_live() {
            let mut scores = query_tile.dots(walk.row, &key_tile, t);
            softmax.weigh(&mut scores, &walk, paths, step, scale, t);
            value_tile.mix(&scores, &mut softmax.mixed, column, each);
        }
        sync_cube();
    }

    #[unroll]
    for which in 0..2usize {
        let total = softmax.totals[which] + plane_shuffle_xor(softmax.totals[which], 1);
        softmax.totals[which] = total + plane_shuffle_xor(total, 2);
        let (head, live) = walk.head(which, t);
        if live {
            let mut places = Sequence::<usize>::new();
            #[unroll]
            for i in 0..comptime!(2 * each) {
                places.push(column + i / 2 * SIDE + column_of(i % 2 * 2));
            }
            let mut to = head;
            if joins {
                for share in 0..shares.earlier {
                    let from = share * shares.all_heads + head;
                    softmax.raise(which, lse[from], t);
                    let weight = quick_exp(lse[from] - softmax.tops[which]);
                    softmax.totals[which] += weight;
                    #[unroll]
                    for i in 0..comptime!(2 * each) {
                        let at = (from * t.dim + min(*places.index(i), t.dim - 2)) / 2;
                        softmax.mixed.pairs[2 * i + which] +=
                            earlier[at] * Pair::<f32>::new(weight);
                    }
                }
            } else {
                to += (shares.earlier + split) * shares.all_heads;
            }
            // A vector may see no key of this share. Its top then gives the share no weight.
            let divisor = select(softmax.totals[which] == 0.0, 1.0f32, softmax.totals[which]);
            if !joins && *places.index(0usize) == 0 {
                lse[to] = softmax.tops[which] + divisor.ln();
            }
            softmax.scale(which, 1.0 / divisor, t);
            #[unroll]
            for i in 0..comptime!(2 * each) {
                if *places.index(i) < t.dim {
                    out[(to * t.dim + *places.index(i)) / 2] =
                        Pair::<O>::cast_from(softmax.mixed.pairs[2 * i + which]);
                }
            }
        }
    }
}
