//! Tiles in shared memory, and the walk that fills them.

use cubecl::prelude::*;

use super::sums::{NONE, SharedOperand, Sums};
use crate::kernels::gpu::attention::tables::{Paths, QueryTile, is_viewer};
use crate::kernels::gpu::attention::tiling::{RUN, Tiling};

/// Rows are padded, so that a column's entries fall in different banks.
impl Tiling {
    /// A tile of heads, one a row, as a side of a matmul.
    pub(super) fn heads(self, transposed: bool) -> SharedOperand {
        SharedOperand { pitch: self.dim + 1, transposed }
    }

    /// A tile of `[vectors, keys]` as a side of a matmul.
    pub(super) fn scores(self, transposed: bool) -> SharedOperand {
        SharedOperand { pitch: self.score_pitch(), transposed }
    }

    pub(super) fn score_pitch(self) -> usize {
        self.keys + 1
    }
}

#[cube]
pub(super) fn head_tile<E: Float>(
    #[comptime] rows: usize,
    #[comptime] t: Tiling,
) -> SharedMemory<E> {
    SharedMemory::<E>::new(comptime!(rows * t.heads(false).pitch))
}

#[cube]
pub(super) fn score_tile<E: Float>(#[comptime] t: Tiling) -> SharedMemory<E> {
    SharedMemory::<E>::new(comptime!(t.vectors * t.score_pitch()))
}

/// Fills each row of `tile` with the head of `x` that `heads` names, or with zeros.
#[cube]
pub(super) fn fill<E: Float>(
    tile: &mut SharedMemory<E>,
    x: &Array<Vector<E, Const<1>>>,
    heads: &SharedMemory<u32>,
    #[comptime] rows: usize,
    #[comptime] t: Tiling,
) {
    // NVRTC would unroll a constant step, and spill the many addresses that it then keeps.
    for i in range_stepped(UNIT_POS as usize, comptime!(rows * t.dim), CUBE_DIM as usize) {
        let head = heads[i / t.dim];
        let mut value = E::new(0.0);
        if head != NONE {
            value = E::cast_from(x[head as usize * t.dim + i % t.dim]);
        }
        tile[i / t.dim * comptime!(t.heads(false).pitch) + i % t.dim] = value;
    }
}

/// Stores the matmuls of a tile of vectors with a tile of keys or values.
#[cube]
pub(super) fn dots<E: Float>(
    out: &mut SharedMemory<f32>,
    vectors: &SharedMemory<E>,
    keys: &SharedMemory<E>,
    #[comptime] t: Tiling,
) {
    let mut sums = Sums::new(t.vectors, t.keys);
    sums.add(vectors, keys, comptime!(t.heads(false)), comptime!(t.heads(true)), t.dim);
    sums.store(out, comptime!(t.score_pitch()));
}

/// A tile of vectors and a tile of their keys, with the head and the depth of each in shared memory.
#[derive(CubeType)]
pub(super) struct SharedWalk {
    pub tile: QueryTile,
    pub heads: SharedMemory<u32>,
    depths: SharedMemory<u32>,
    pub key_heads: SharedMemory<u32>,
    key_depths: SharedMemory<u32>,
    key_viewers: SharedMemory<u32>,
}

#[cube]
impl SharedWalk {
    /// `block` numbers the tiles' key-value heads. A barrier must follow.
    pub fn new(paths: &Paths, block: usize, #[comptime] t: Tiling) -> SharedWalk {
        let i = UNIT_POS as usize;
        let mut walk = SharedWalk {
            tile: QueryTile::new(paths, block, t),
            heads: SharedMemory::<u32>::new(t.vectors),
            depths: SharedMemory::<u32>::new(t.vectors),
            key_heads: SharedMemory::<u32>::new(t.keys),
            key_depths: SharedMemory::<u32>::new(t.keys),
            key_viewers: SharedMemory::<u32>::new(t.keys),
        };
        if i < t.vectors {
            let (head, live) = walk.tile.head(i, t);
            walk.heads[i] = select(live, head as u32, NONE);
            walk.depths[i] = walk.tile.depth(paths, i, t);
        }
        walk
    }

    /// Finds the keys of tile `step`. A barrier must follow.
    pub fn find(&mut self, paths: &Paths, step: usize, #[comptime] t: Tiling) {
        let i = UNIT_POS as usize;
        if i < t.keys {
            let run = self.tile.run(paths, (step * t.keys + i) / RUN);
            let offset = ((step * t.keys + i) % RUN) as u32;
            let live = run.exists && offset < run.length;
            self.key_heads[i] = select(live, run.head(paths, offset, self.tile.kv, t) as u32, NONE);
            self.key_depths[i] = select(live, run.depth + offset, NONE);
            if comptime!(t.shares) {
                self.key_viewers[i] = run.viewers(paths);
            }
        }
    }

    pub fn sees(&self, vector: usize, key: usize, #[comptime] t: Tiling) -> bool {
        let mut sees = self.key_depths[key] <= self.depths[vector];
        if comptime!(t.shares) {
            sees = sees && is_viewer(self.key_viewers[key], vector, t);
        }
        sees
    }
}
