//! Attention's backward pass.

use cubecl::prelude::*;

use super::sums::{NONE, Sums};
use super::tiles::{SharedWalk, dots, fill, head_tile, score_tile};
use crate::kernels::gpu::attention::arguments::BackwardInputs;
use crate::kernels::gpu::attention::tables::{KeyTables, KeyTile, Paths};
use crate::kernels::gpu::attention::tiling::{THREADS, Tiling, head_of};

/// A tile of vectors against a tile of keys.
#[derive(CubeType)]
struct TilePair<E: Float> {
    queries: SharedMemory<E>,
    d_out: SharedMemory<E>,
    keys: SharedMemory<E>,
    values: SharedMemory<E>,
    lse: SharedMemory<f32>,
    means: SharedMemory<f32>,
    scores: SharedMemory<f32>,
    d_weights: SharedMemory<f32>,
    d_scores: SharedMemory<E>,
}

#[cube]
impl<E: Float> TilePair<E> {
    fn new(#[comptime] t: Tiling) -> TilePair<E> {
        TilePair::<E> {
            queries: head_tile::<E>(t.vectors, t),
            d_out: head_tile::<E>(t.vectors, t),
            keys: head_tile::<E>(t.keys, t),
            values: head_tile::<E>(t.keys, t),
            lse: SharedMemory::<f32>::new(t.vectors),
            means: SharedMemory::<f32>::new(t.vectors),
            scores: score_tile::<f32>(t),
            d_weights: score_tile::<f32>(t),
            d_scores: score_tile::<E>(t),
        }
    }

    fn fill_vectors(
        &mut self,
        inputs: &BackwardInputs<E, Const<1>>,
        heads: &SharedMemory<u32>,
        #[comptime] t: Tiling,
    ) {
        fill(&mut self.queries, &inputs.queries, heads, t.vectors, t);
        fill(&mut self.d_out, &inputs.d_out, heads, t.vectors, t);
        let i = UNIT_POS as usize;
        if i < t.vectors {
            let head = select(heads[i] == NONE, 0, heads[i]) as usize;
            self.lse[i] = inputs.lse[head];
            self.means[i] = inputs.means[head];
        }
    }

    fn fill_keys(
        &mut self,
        inputs: &BackwardInputs<E, Const<1>>,
        heads: &SharedMemory<u32>,
        #[comptime] t: Tiling,
    ) {
        fill(&mut self.keys, &inputs.keys, heads, t.keys, t);
        fill(&mut self.values, &inputs.values, heads, t.keys, t);
    }

    /// Between two barriers: the scores, and the gradient of their weights.
    fn multiply(&mut self, #[comptime] t: Tiling) {
        sync_cube();
        dots(&mut self.scores, &self.queries, &self.keys, t);
        dots(&mut self.d_weights, &self.d_out, &self.values, t);
        sync_cube();
    }

    /// Sets one score's gradient, and returns its weight.
    fn weigh(
        &mut self,
        vector: usize,
        key: usize,
        seen: bool,
        scale: f32,
        #[comptime] t: Tiling,
    ) -> f32 {
        let at = vector * comptime!(t.score_pitch()) + key;
        let mut weight = 0.0f32;
        if seen {
            weight = (self.scores[at] * scale - self.lse[vector]).exp();
        }
        self.d_scores[at] =
            E::cast_from(weight * (self.d_weights[at] - self.means[vector]) * scale);
        weight
    }
}

#[cube(launch_unchecked)]
pub fn mage_attend_back_queries<E: Float>(
    inputs: &BackwardInputs<E, Const<1>>,
    paths: &Paths,
    d_queries: &mut Array<f32>,
    blocks: usize,
    #[comptime] t: Tiling,
    #[define(E)] _number: StorageType,
) {
    if CUBE_POS >= blocks {
        terminate!();
    }
    let mut walk = SharedWalk::new(paths, CUBE_POS, t);
    let mut pair = TilePair::<E>::new(t);
    let mut sums = Sums::new(t.vectors, t.dim);
    sync_cube();
    pair.fill_vectors(inputs, &walk.heads, t);
    for step in 0..walk.tile.steps(t) {
        walk.find(paths, step, t);
        sync_cube();
        pair.fill_keys(inputs, &walk.key_heads, t);
        pair.multiply(t);
        for i in range_stepped(UNIT_POS as usize, comptime!(t.vectors * t.keys), THREADS) {
            let vector = i / t.keys;
            let key = i % t.keys;
            let seen = walk.heads[vector] != NONE && walk.sees(vector, key, t);
            pair.weigh(vector, key, seen, inputs.scale, t);
        }
        sync_cube();
        let scores = comptime!(t.scores(false));
        let heads = comptime!(t.heads(false));
        sums.add(&pair.d_scores, &pair.keys, scores, heads, t.keys);
    }
    sync_cube();
    sums.write(d_queries, &walk.heads, 0);
}

#[cube(launch_unchecked)]
pub fn mage_attend_back_keys<E: Float>(
    inputs: &BackwardInputs<E, Const<1>>,
    tables: &KeyTables,
    d_keys: &mut Array<f32>,
    d_values: &mut Array<f32>,
    blocks: usize,
    #[comptime] t: Tiling,
    #[define(E)] _number: StorageType,
) {
    if CUBE_POS >= blocks {
        terminate!();
    }
    let tile = KeyTile::new(tables, CUBE_POS, t);
    let unit = UNIT_POS as usize;
    let mut key_heads = SharedMemory::<u32>::new(t.keys);
    let mut firsts = SharedMemory::<usize>::new(t.keys);
    let mut ends = SharedMemory::<usize>::new(t.keys);
    let mut heads = SharedMemory::<u32>::new(t.vectors);
    if unit < t.keys {
        let live = tile.top + unit < tables.rows;
        let (first, end) = tile.viewers(tables, unit, t);
        key_heads[unit] =
            select(live, (tile.row(tables, unit) * t.key_values + tile.kv) as u32, NONE);
        firsts[unit] = first;
        ends[unit] = select(live, end, 0);
    }
    let mut pair = TilePair::<E>::new(t);
    let mut weights = score_tile::<E>(t);
    let mut key_sums = Sums::new(t.keys, t.dim);
    let mut value_sums = Sums::new(t.keys, t.dim);
    sync_cube();
    pair.fill_keys(inputs, &key_heads, t);

    for first in range_stepped(tile.start, tile.end, t.vectors) {
        if unit < t.vectors {
            let head = head_of(first + unit, tile.kv, t) as u32;
            heads[unit] = select(first + unit < tile.end, head, NONE);
        }
        sync_cube();
        pair.fill_vectors(inputs, &heads, t);
        pair.multiply(t);
        for i in range_stepped(unit, comptime!(t.vectors * t.keys), THREADS) {
            let vector = i / t.keys;
            let key = i % t.keys;
            let seen = first + vector >= firsts[key] && first + vector < ends[key];
            let weight = pair.weigh(vector, key, seen, inputs.scale, t);
            weights[vector * comptime!(t.score_pitch()) + key] = E::cast_from(weight);
        }
        sync_cube();
        let scores = comptime!(t.scores(true));
        let vectors = comptime!(t.heads(false));
        value_sums.add(&weights, &pair.d_out, scores, vectors, t.vectors);
        key_sums.add(&pair.d_scores, &pair.queries, scores, vectors, t.vectors);
    }
    sync_cube();
    let base = (tile.output_row(tables) - tile.top) * t.key_values;
    key_sums.write(d_keys, &key_heads, base);
    value_sums.write(d_values, &key_heads, base);
}
