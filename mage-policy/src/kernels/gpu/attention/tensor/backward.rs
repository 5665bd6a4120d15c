//! Attention's backward pass. A warp has 16 vectors, or 16 keys, and all of their columns.

use cubecl::prelude::*;

use super::tiles::{HeadTile, quick_exp};
use super::walk::WarpWalk;
use crate::kernels::gpu::attention::arguments::BackwardInputs;
use crate::kernels::gpu::attention::tables::{KeyTables, KeyTile, Paths};
use crate::kernels::gpu::attention::tiling::{Tiling, head_of};
use crate::kernels::gpu::block::LANES;
use crate::kernels::gpu::fragment::{Fragments, PAIRS, Pair, SIDE, WIDE, column_of, row_of};

type WideInputs<E> = BackwardInputs<E, Const<WIDE>>;

#[cube]
fn head_sums(#[comptime] t: Tiling) -> Fragments {
    Fragments::zeros(comptime!(t.dim / SIDE), comptime!(t.cores.unwrap()))
}

/// Writes this thread's part of its row number `which` of `sums` to `head`.
#[cube]
fn write_head(
    out: &mut Array<Pair<f32>>,
    head: usize,
    sums: &Fragments,
    #[comptime] which: usize,
    #[comptime] t: Tiling,
) {
    #[unroll]
    for i in 0..comptime!(t.dim / WIDE) {
        out[(head * t.dim + column_of(2 * i)) / 2] = sums.pairs[2 * i + which];
    }
}

#[cube(launch_unchecked)]
pub fn mage_tensor_attend_back_queries<E: Float>(
    x: &BackwardInputs<E, Const<WIDE>>,
    paths: &Paths,
    d_queries: &mut Array<Pair<f32>>,
    blocks: usize,
    #[comptime] t: Tiling,
    #[define(E)] _number: StorageType,
) {
    if CUBE_POS >= blocks {
        terminate!();
    }
    let walk = WarpWalk::new(paths, CUBE_POS, t);
    let mut queries = HeadTile::<E>::new(t.vectors, t);
    let mut d_out = HeadTile::<E>::new(t.vectors, t);
    let mut keys = HeadTile::<E>::new(t.keys, t);
    let mut values = HeadTile::<E>::new(t.keys, t);
    queries.fetch_vectors(&x.queries, walk.tile.first, walk.tile.end, walk.tile.kv, t);
    d_out.fetch_vectors(&x.d_out, walk.tile.first, walk.tile.end, walk.tile.kv, t);
    walk.fetch::<E>(paths, 0usize, &x.keys, &x.values, &mut keys, &mut values, t);
    let mut lse = Sequence::<f32>::new();
    let mut means = Sequence::<f32>::new();
    #[unroll]
    for which in 0..2usize {
        let (head, _live) = walk.head(which, t);
        lse.push(x.lse[head]);
        means.push(x.means[head]);
    }
    queries.stash();
    d_out.stash();

    let runs = comptime!(t.keys / SIDE);
    let mut sums = head_sums(t);
    for step in 0..walk.tile.steps(t) {
        keys.stash();
        values.stash();
        sync_cube();
        if step + 1 < walk.tile.steps(t) {
            walk.fetch::<E>(paths, step + 1, &x.keys, &x.values, &mut keys, &mut values, t);
        }
        if walk.is_live() {
            let scores = queries.dots(walk.row, &keys, t);
            let mut d_scores = d_out.dots(walk.row, &values, t);
            #[unroll]
            for i in 0..comptime!(PAIRS * runs) {
                let which = comptime!(i % 2);
                let seen = walk.seen(paths, step * runs + i / PAIRS, which, t);
                let mut d_score = d_scores.pairs[i];
                #[unroll]
                for e in 0..2usize {
                    let weight = quick_exp(scores.pairs[i][e] * x.scale - *lse.index(which));
                    let weight = select(column_of(i % PAIRS) + e < seen, weight, 0.0f32);
                    d_score[e] = weight * (d_score[e] - *means.index(which)) * x.scale;
                }
                d_scores.pairs[i] = d_score;
            }
            keys.mix(&d_scores, &mut sums, 0usize, comptime!(t.dim / SIDE));
        }
        sync_cube();
    }
    #[unroll]
    for which in 0..2usize {
        let (head, live) = walk.head(which, t);
        if live {
            write_head(d_queries, head, &sums, which, t);
        }
    }
}

/// A tile of vectors, with all that their weights' gradients need.
#[derive(CubeType)]
struct Vectors<E: Float> {
    queries: HeadTile<E>,
    d_out: HeadTile<E>,
    /// Each one's log-sum-exp and the mean gradient of its weights.
    sums: SharedMemory<Pair<f32>>,
    held: Array<Pair<f32>>,
}

#[cube]
impl<E: Float> Vectors<E> {
    fn fetch(
        &mut self,
        x: &WideInputs<E>,
        first: usize,
        end: usize,
        kv: usize,
        #[comptime] t: Tiling,
    ) {
        self.queries.fetch_vectors(&x.queries, first, end, kv, t);
        self.d_out.fetch_vectors(&x.d_out, first, end, kv, t);
        let head = head_of(min(first + UNIT_POS as usize % t.vectors, end - 1), kv, t);
        let mut pair = Pair::<f32>::new(x.lse[head]);
        pair[1] = x.means[head];
        self.held[0] = pair;
    }

    fn stash(&mut self, #[comptime] t: Tiling) {
        self.queries.stash();
        self.d_out.stash();
        if (UNIT_POS as usize) < t.vectors {
            self.sums[UNIT_POS as usize] = self.held[0];
        }
    }
}

#[cube(launch_unchecked)]
pub fn mage_tensor_attend_back_keys<E: Float>(
    x: &BackwardInputs<E, Const<WIDE>>,
    tables: &KeyTables,
    d_keys: &mut Array<Pair<f32>>,
    d_values: &mut Array<Pair<f32>>,
    blocks: usize,
    #[comptime] t: Tiling,
    #[define(E)] _number: StorageType,
) {
    if CUBE_POS >= blocks {
        terminate!();
    }
    let tile = KeyTile::new(tables, CUBE_POS, t);
    let mut keys = HeadTile::<E>::new(t.keys, t);
    let mut values = HeadTile::<E>::new(t.keys, t);
    let mut vectors = Vectors::<E> {
        queries: HeadTile::<E>::new(t.vectors, t),
        d_out: HeadTile::<E>::new(t.vectors, t),
        sums: SharedMemory::<Pair<f32>>::new(t.vectors),
        held: Array::<Pair<f32>>::new(1usize),
    };
    #[unroll]
    for turn in 0..comptime!(keys.sizes.turns()) {
        let (key, _load) = keys.corner(turn);
        let head = tile.row(tables, key) * t.key_values + tile.kv;
        keys.fetch(turn, &x.keys, head);
        values.fetch(turn, &x.values, head);
    }
    if tile.start < tile.end {
        vectors.fetch(x, tile.start, tile.end, tile.kv, t);
    }
    let row = UNIT_POS as usize / LANES * SIDE;
    let mut firsts = Sequence::<usize>::new();
    let mut ends = Sequence::<usize>::new();
    #[unroll]
    for which in 0..2usize {
        let (first, end) = tile.viewers(tables, row + row_of(which), t);
        firsts.push(first);
        ends.push(end);
    }
    keys.stash();
    values.stash();

    let mut key_sums = head_sums(t);
    let mut value_sums = head_sums(t);
    for first in range_stepped(tile.start, tile.end, t.vectors) {
        vectors.stash(t);
        sync_cube();
        if first + t.vectors < tile.end {
            vectors.fetch(x, first + t.vectors, tile.end, tile.kv, t);
        }
        let mut weights = keys.dots(row, &vectors.queries, t);
        let mut d_scores = values.dots(row, &vectors.d_out, t);
        #[unroll]
        for i in 0..comptime!(PAIRS * t.vectors / SIDE) {
            let which = comptime!(i % 2);
            let mut weight = weights.pairs[i];
            let mut d_score = d_scores.pairs[i];
            #[unroll]
            for e in 0..2usize {
                let vector = column_of(i) + e;
                let sums = vectors.sums[vector];
                let seen =
                    first + vector >= *firsts.index(which) && first + vector < *ends.index(which);
                weight[e] = select(seen, quick_exp(weight[e] * x.scale - sums[0]), 0.0f32);
                d_score[e] = weight[e] * (d_score[e] - sums[1]) * x.scale;
            }
            weights.pairs[i] = weight;
            d_scores.pairs[i] = d_score;
        }
        vectors.d_out.mix(&weights, &mut value_sums, 0usize, comptime!(t.dim / SIDE));
        vectors.queries.mix(&d_scores, &mut key_sums, 0usize, comptime!(t.dim / SIDE));
        sync_cube();
    }
    #[unroll]
    for which in 0..2usize {
        let key = row + row_of(which);
        if tile.top + key < tables.rows {
            let head = (tile.output_row(tables) + key) * t.key_values + tile.kv;
            write_head(d_keys, head, &key_sums, which, t);
            write_head(d_values, head, &value_sums, which, t);
        }
    }
}
