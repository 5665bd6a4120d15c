//! Feeding the tensor cores. A thread fetches its share of the next tile into registers, in loads
//! that are all in flight while the present tile is multiplied, and stashes it afterwards.

use cubecl::prelude::*;

use crate::kernels::gpu::fragment::{Load, SIDE, TileView, WIDE, Wide};
use crate::kernels::gpu::quantised::{Stored, signed};

/// The threads of a block.
pub(super) const THREADS: usize = 256;
/// The terms of each sum in a tile. Each thread then has one load for every 16 rows across.
pub(super) const DEPTH: usize = THREADS * WIDE / SIDE;

/// The part of a tile in shared memory that one matrix fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TileWindow {
    /// Its rows of a left side, or columns of a right side, from the tile's `first`.
    pub across: usize,
    pub first: usize,
    /// Whether neighbours in memory are neighbours in the sum. If not, it is the whole tile.
    pub runs_deep: bool,
    /// How many matrices fill it. Two take turns, eight rows each, and so a thread keeps to one.
    pub halves: usize,
}

impl TileWindow {
    /// Rows are padded, so that a column's entries fall in different banks.
    fn pitch(self) -> usize {
        WIDE + if self.runs_deep { DEPTH } else { self.across }
    }

    /// The loads that a tile of this window alone holds.
    pub fn room(self) -> usize {
        self.pitch() * if self.runs_deep { self.across } else { DEPTH } / WIDE
    }

    pub fn operand(self, is_left: bool) -> TileView {
        TileView { pitch: self.pitch() / WIDE, is_left, runs_deep: self.runs_deep }
    }
}

/// The strip of a matrix that a block walks down.
#[derive(CubeType)]
pub(super) struct Strip {
    pub stored: Stored,
    /// Where it starts across the matrix, and where that ends.
    pub first: usize,
    pub across: usize,
    pub terms: usize,
    /// The terms of zeros that come before the matrix's own.
    pub skipped: usize,
}

/// The row and column of a tile at which this thread's load number `turn` starts.
#[cube]
fn corner(turn: usize, #[comptime] w: TileWindow) -> (usize, usize) {
    let loads = comptime!((w.pitch() - WIDE) / WIDE);
    let unit = UNIT_POS as usize;
    if comptime!(THREADS.is_multiple_of(loads)) {
        (turn * comptime!(THREADS / loads) + unit / loads, unit % loads * WIDE)
    } else {
        ((turn * THREADS + unit) / loads, (turn * THREADS + unit) % loads * WIDE)
    }
}

#[cube]
impl Strip {
    /// The matrix's row and column for this thread's load number `turn` of tile `step`, and whether
    /// that is within the sum. Past the strip's side its last load is repeated, since nothing is
    /// written from there.
    fn locate(&self, step: usize, turn: usize, #[comptime] w: TileWindow) -> (usize, usize, bool) {
        let (row, column) = corner(turn, w);
        let outer = if comptime!(w.halves == 2) {
            min(self.first + row / SIDE * WIDE + row % WIDE, self.across - 1)
        } else if comptime!(w.runs_deep) {
            min(self.first + row, self.across - 1)
        } else {
            min(self.first + column, (self.across - 1) / WIDE * WIDE)
        };
        let term = step * DEPTH + if comptime!(w.runs_deep) { column } else { row };
        let inside = term >= self.skipped && term < self.skipped + self.terms;
        let term = term - self.skipped;
        let row = if comptime!(w.runs_deep) { outer } else { term };
        let column = if comptime!(w.runs_deep) { term } else { outer };
        (row, column, inside)
    }

    pub fn fetch<E: Float>(
        &self,
        held: &mut Array<Load>,
        x: &Array<Wide<E>>,
        step: usize,
        #[comptime] w: TileWindow,
    ) {
        #[unroll]
        for turn in 0..comptime!(w.across / SIDE) {
            let (row, column, inside) = self.locate(step, turn, w);
            let slot = comptime!(w.first / SIDE) + turn;
            held[slot] = Load::new(0u32);
            if inside {
                let stored = &self.stored;
                let at = stored.start / WIDE + row * (stored.stride / WIDE) + column / WIDE;
                held[slot] = Load::reinterpret(x[at]);
            }
        }
    }

    /// Two words for each load: eight codes, and in 4 bits their multiplier.
    pub fn fetch_codes(
        &self,
        held: &mut Array<u32>,
        words: &Array<u32>,
        step: usize,
        #[comptime] w: TileWindow,
        #[comptime] bits: usize,
    ) {
        #[unroll]
        for turn in 0..comptime!(w.across / SIDE) {
            let (row, column, inside) = self.locate(step, turn, w);
            let row = select(inside, row, 0);
            let column = select(inside, column, 0);
            let at = self.stored.code_word(row, column, bits);
            let next = if comptime!(bits == 4) {
                self.stored.multiplier_word(row, column)
            } else {
                at + 1
            };
            let slot = comptime!(w.first / SIDE) + turn;
            held[2 * slot] = words[at];
            held[2 * slot + 1] = words[next];
        }
    }

    /// Turns what [`Strip::fetch_codes`] left in `codes` into what [`Strip::fetch`] would have.
    pub fn widen<E: Float>(
        &self,
        held: &mut Array<Load>,
        codes: &Array<u32>,
        words: &Array<u32>,
        step: usize,
        #[comptime] w: TileWindow,
        #[comptime] bits: usize,
    ) {
        #[unroll]
        for turn in 0..comptime!(w.across / SIDE) {
            let (row, column, inside) = self.locate(step, turn, w);
            let column = select(inside, column, 0);
            let slot = comptime!(w.first / SIDE) + turn;
            let mut factor =
                select(inside, self.stored.row_scale(words, select(inside, row, 0)), 0.0f32);
            if comptime!(bits == 4) {
                factor *= signed(codes[2 * slot + 1], column / 16 % 4, 8usize);
            }
            let mut values = Wide::<E>::new(E::new(0.0));
            #[unroll]
            for i in 0..WIDE {
                let each = comptime!(32 / bits);
                let code = signed(codes[2 * slot + i / each], i % each, bits);
                values[i] =
                    E::cast_from(code * factor * self.stored.column_scale(words, column + i));
            }
            held[slot] = Load::reinterpret(values);
        }
    }
}

#[cube]
pub(super) fn stash<E: Float>(
    tile: &mut SharedMemory<Wide<E>>,
    held: &Array<Load>,
    #[comptime] w: TileWindow,
) {
    #[unroll]
    for turn in 0..comptime!(w.across / SIDE) {
        let (row, column) = corner(turn, w);
        let at = (w.first + row) * comptime!(w.pitch()) + column;
        tile[at / WIDE] = Wide::<E>::reinterpret(held[turn]);
    }
}
