//! A tile of vectors, and the keys that they read. A fragment's keys are one run of the path.

use cubecl::prelude::*;

use super::tiles::HeadTile;
use crate::kernels::gpu::attention::tables::{Paths, QueryTile, is_viewer};
use crate::kernels::gpu::attention::tiling::{RUN, Tiling};
use crate::kernels::gpu::block::LANES;
use crate::kernels::gpu::fragment::{SIDE, Wide, row_of};

#[derive(CubeType)]
pub(super) struct WarpWalk {
    pub tile: QueryTile,
    /// The first of this warp's 16, within the tile.
    pub row: usize,
    /// Those of this thread's two.
    depths: Sequence<u32>,
}

#[cube]
impl WarpWalk {
    /// `block` numbers the tiles' key-value heads.
    pub fn new(paths: &Paths, block: usize, #[comptime] t: Tiling) -> WarpWalk {
        let tile = QueryTile::new(paths, block, t);
        let row = UNIT_POS as usize / LANES * SIDE % t.vectors;
        let mut depths = Sequence::<u32>::new();
        #[unroll]
        for which in 0..2usize {
            depths.push(tile.depth(paths, row + row_of(which), t));
        }
        WarpWalk { tile, row, depths }
    }

    /// Whether this warp has a vector.
    pub fn is_live(&self) -> bool {
        self.tile.first + self.row < self.tile.end
    }

    /// The head of this thread's vector number `which`, and whether there is one.
    pub fn head(&self, #[comptime] which: usize, #[comptime] t: Tiling) -> (usize, bool) {
        self.tile.head(self.row + row_of(which), t)
    }

    /// The keys and values of tile `step`. A short run repeats its last, since the rows after that
    /// may never have been written.
    pub fn fetch<E: Float>(
        &self,
        paths: &Paths,
        step: usize,
        keys: &Array<Wide<E>>,
        values: &Array<Wide<E>>,
        key_tile: &mut HeadTile<E>,
        value_tile: &mut HeadTile<E>,
        #[comptime] t: Tiling,
    ) {
        #[unroll]
        for turn in 0..comptime!(key_tile.sizes.turns()) {
            let (key, _load) = key_tile.corner(turn);
            let run = self.tile.run(paths, step * comptime!(t.keys / RUN) + key / RUN);
            let head = run.head(paths, min((key % RUN) as u32, run.length - 1), self.tile.kv, t);
            key_tile.fetch(turn, keys, head);
            value_tile.fetch(turn, values, head);
        }
    }

    /// How many keys of the path's run number `index` this thread's vector number `which` sees.
    pub fn seen(
        &self,
        paths: &Paths,
        index: usize,
        #[comptime] which: usize,
        #[comptime] t: Tiling,
    ) -> usize {
        let run = self.tile.run(paths, index);
        let mut sees = run.exists;
        if comptime!(t.shares) {
            sees = sees && is_viewer(run.viewers(paths), self.row + row_of(which), t);
        }
        let reach = max(*self.depths.index(which) + 1, run.depth) - run.depth;
        select(sees, min(reach, run.length), 0) as usize
    }
}
