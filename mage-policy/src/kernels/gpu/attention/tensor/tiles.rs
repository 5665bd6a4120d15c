//! Tiles of heads in shared memory, and their matmuls.

use cubecl::prelude::*;

use crate::kernels::gpu::attention::tiling::{THREADS, Tiling, head_of};
use crate::kernels::gpu::fragment::{Fragments, Load, SIDE, TileView, WIDE, Wide, fragment};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct HeadTileSize {
    rows: usize,
    /// Those of a head.
    loads: usize,
}

impl HeadTileSize {
    /// The loads of each thread.
    pub fn turns(self) -> usize {
        (self.rows * self.loads).div_ceil(THREADS)
    }

    /// Rows are padded, so that a column's entries fall in different banks.
    fn operand(self, is_left: bool, runs_deep: bool) -> TileView {
        TileView { pitch: self.loads + 1, is_left, runs_deep }
    }
}

/// A head in each row, and this thread's share of the next tile.
#[derive(CubeType)]
pub(super) struct HeadTile<E: Float> {
    tile: SharedMemory<Wide<E>>,
    held: Array<Load>,
    #[cube(comptime)]
    pub sizes: HeadTileSize,
}

#[cube]
impl<E: Float> HeadTile<E> {
    pub fn new(#[comptime] rows: usize, #[comptime] t: Tiling) -> HeadTile<E> {
        let sizes = comptime!(HeadTileSize { rows, loads: t.dim / WIDE });
        HeadTile::<E> {
            tile: SharedMemory::<Wide<E>>::new(comptime!(rows * (sizes.loads + 1))),
            held: Array::<Load>::new(comptime!(sizes.turns())),
            sizes,
        }
    }

    /// The row of this thread's load number `turn`, and its place there. Spare threads repeat one.
    pub fn corner(&self, #[comptime] turn: usize) -> (usize, usize) {
        let loads = comptime!(self.sizes.loads);
        let unit = UNIT_POS as usize % THREADS;
        if comptime!(THREADS.is_multiple_of(loads)) {
            let row = comptime!(turn * THREADS / loads) + unit / loads;
            (row % comptime!(self.sizes.rows), unit % loads)
        } else {
            let i = turn * THREADS + unit;
            (i / loads % comptime!(self.sizes.rows), i % loads)
        }
    }

    pub fn fetch(&mut self, #[comptime] turn: usize, x: &Array<Wide<E>>, head: usize) {
        let (_row, load) = self.corner(turn);
        self.held[turn] = Load::reinterpret(x[head * comptime!(self.sizes.loads) + load]);
    }

    /// The vectors from `first`. Rows past their `end` repeat the last.
    pub fn fetch_vectors(
        &mut self,
        x: &Array<Wide<E>>,
        first: usize,
        end: usize,
        kv: usize,
        #[comptime] t: Tiling,
    ) {
        #[unroll]
        for turn in 0..comptime!(self.sizes.turns()) {
            let (row, _load) = self.corner(turn);
            self.fetch(turn, x, head_of(min(first + row, end - 1), kv, t));
        }
    }

    pub fn stash(&mut self) {
        #[unroll]
        for turn in 0..comptime!(self.sizes.turns()) {
            let (row, load) = self.corner(turn);
            self.tile[row * comptime!(self.sizes.loads + 1) + load] =
                Wide::<E>::reinterpret(self.held[turn]);
        }
    }

    /// The dot products of 16 rows from `row` with every row of `other`.
    pub fn dots(&self, row: usize, other: &HeadTile<E>, #[comptime] t: Tiling) -> Fragments {
        let count = comptime!(other.sizes.rows / SIDE);
        let mut sums = Fragments::zeros(count, comptime!(t.cores.unwrap()));
        #[unroll]
        for part in 0..comptime!(t.dim / SIDE) {
            let term = comptime!(part * SIDE).runtime();
            let side = comptime!(self.sizes.operand(true, true));
            let left = fragment::<E>(&self.tile, row, term, side);
            #[unroll]
            for j in 0..count {
                let side = comptime!(other.sizes.operand(false, true));
                let right = fragment::<E>(&other.tile, comptime!(j * SIDE).runtime(), term, side);
                sums.add::<E>(j, &left, &right);
            }
        }
        sums
    }

    /// Adds the rows, by their `weights`, to `count` fragments of columns from `column`. Those past
    /// the last repeat it.
    pub fn mix(
        &self,
        weights: &Fragments,
        sums: &mut Fragments,
        column: usize,
        #[comptime] count: usize,
    ) {
        let side = comptime!(self.sizes.operand(false, false));
        let last = comptime!(self.sizes.loads * WIDE - SIDE);
        #[unroll]
        for part in 0..comptime!(self.sizes.rows / SIDE) {
            let left = weights.rounded::<E>(part);
            let term = comptime!(part * SIDE).runtime();
            #[unroll]
            for j in 0..count {
                let right = fragment::<E>(&self.tile, min(column + j * SIDE, last), term, side);
                sums.add::<E>(j, &left, &right);
            }
        }
    }
}

/// Good to a few parts in ten million, where a weight is rounded to 16 bits.
#[cube(fast_math = FastMath::all())]
pub(super) fn quick_exp(x: f32) -> f32 {
    x.exp()
}
