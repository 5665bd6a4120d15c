//! Attention's forward pass.

use cubecl::prelude::*;

use super::sums::{NONE, Sums};
use super::tiles::{SharedWalk, dots, fill, head_tile, score_tile};
use crate::kernels::gpu::attention::arguments::{KeySplits, join};
use crate::kernels::gpu::attention::tables::Paths;
use crate::kernels::gpu::attention::tiling::{THREADS, Tiling};
use crate::model::draws::MASKED;

/// Each block takes a share of a tile's keys. One that `joins` has the last share, and fills `joined`.
#[cube(launch_unchecked)]
pub fn mage_attend<E: Float, O: Float>(
    queries: &Array<Vector<E, Const<1>>>,
    keys: &Array<Vector<E, Const<1>>>,
    values: &Array<Vector<E, Const<1>>>,
    paths: &Paths,
    out: &mut Array<O>,
    lse: &mut Array<f32>,
    joined: &mut Array<E>,
    shares: &KeySplits,
    scale: f32,
    #[comptime] t: Tiling,
    #[comptime] joins: bool,
    #[define(E, O)] _numbers: [StorageType; 2],
) {
    let earlier = shares.earlier;
    let splits = shares.splits;
    let all_heads = shares.all_heads;
    let split = CUBE_POS / shares.blocks;
    if split >= splits {
        terminate!();
    }
    let mut walk = SharedWalk::new(paths, CUBE_POS % shares.blocks, t);
    let mut query_tile = head_tile::<E>(t.vectors, t);
    let mut key_tile = head_tile::<E>(t.keys, t);
    let mut value_tile = head_tile::<E>(t.keys, t);
    let mut scores = score_tile::<f32>(t);
    let mut weights = score_tile::<E>(t);
    let mut partial = SharedMemory::<f32>::new(THREADS);
    let mut factors = SharedMemory::<f32>::new(t.vectors);
    let mut mixed = Sums::new(t.vectors, t.dim);
    sync_cube();
    fill(&mut query_tile, queries, &walk.heads, t.vectors, t);

    // A vector's threads share its keys. Each knows its reference score, and has part of its total.
    let sharers = comptime!(THREADS / t.vectors);
    let pitch = comptime!(t.score_pitch());
    let vector = UNIT_POS as usize / sharers;
    let own = UNIT_POS as usize % sharers;
    let mut reference = MASKED.runtime();
    let mut total = 0.0f32;
    let share = (walk.tile.steps(t) + splits - 1) / splits;
    for step in split * share..min((split + 1) * share, walk.tile.steps(t)) {
        walk.find(paths, step, t);
        sync_cube();
        fill(&mut key_tile, keys, &walk.key_heads, t.keys, t);
        fill(&mut value_tile, values, &walk.key_heads, t.keys, t);
        sync_cube();
        dots(&mut scores, &query_tile, &key_tile, t);
        sync_cube();

        let mut top = MASKED.runtime();
        for key in range_stepped(own, t.keys, sharers) {
            if walk.sees(vector, key, t) {
                top = max(top, scores[vector * pitch + key] * scale);
            }
        }
        partial[UNIT_POS as usize] = top;
        sync_cube();
        for other in 0..sharers {
            top = max(top, partial[vector * sharers + other]);
        }
        let factor = (reference - max(top, reference)).exp();
        reference = max(top, reference);
        total *= factor;
        for key in range_stepped(own, t.keys, sharers) {
            let mut weight = 0.0f32;
            if walk.sees(vector, key, t) {
                weight = (scores[vector * pitch + key] * scale - reference).exp();
            }
            weights[vector * pitch + key] = E::cast_from(weight);
            total += weight;
        }
        if own == 0 {
            factors[vector] = factor;
        }
        sync_cube();
        mixed.scale_rows(&factors);
        mixed.add(
            &weights,
            &value_tile,
            comptime!(t.scores(false)),
            comptime!(t.heads(false)),
            t.keys,
        );
    }

    sync_cube();
    partial[UNIT_POS as usize] = total;
    sync_cube();
    if own == 0 {
        for other in 1..sharers {
            total += partial[vector * sharers + other];
        }
        // A vector may see no key of this share. Its reference then gives the share no weight.
        let divisor = select(total == 0.0, 1.0f32, total);
        factors[vector] = 1.0 / divisor;
        let head = walk.heads[vector];
        if head != NONE {
            lse[(earlier + split) * all_heads + head as usize] = reference + divisor.ln();
        }
    }
    sync_cube();
    mixed.scale_rows(&factors);
    mixed.write(out, &walk.heads, (earlier + split) * all_heads);
    if joins {
        sync_storage();
        for i in range_stepped(UNIT_POS as usize, comptime!(t.vectors * t.dim), THREADS) {
            let head = walk.heads[i / t.dim];
            if head != NONE {
                let at = head as usize * t.dim + i % t.dim;
                let (value, _) = join(out, lse, at, earlier + 1, all_heads, t.dim);
                joined[at] = E::cast_from(value);
            }
        }
    }
}
