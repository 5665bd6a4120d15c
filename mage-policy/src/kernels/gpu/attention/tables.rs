//! The tables that say which queries see which keys, as every kernel reads them.

use cubecl::prelude::*;

use super::tiling::{RUN, Tiling, head_of};

/// The tables of a launch whose blocks keep their queries, and walk the keys on their path.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Paths {
    /// For each tile: its first vector, how many it has, its first run, and how many runs.
    tiles: Array<u32>,
    /// For each run of up to [`RUN`] keys: its first row, `first depth × 32 + length`, and a bit for
    /// each of the tile's queries that may see it.
    runs: Array<u32>,
    /// Each query's depth in the tree, which is its position.
    depths: Array<u32>,
}

/// One block's tile of vectors.
#[derive(CubeType)]
pub(super) struct QueryTile {
    pub kv: usize,
    /// The range of its vectors.
    pub first: usize,
    pub end: usize,
    first_run: usize,
    runs: usize,
}

#[cube]
impl QueryTile {
    /// `block` numbers the tiles' key-value heads.
    pub fn new(paths: &Paths, block: usize, #[comptime] t: Tiling) -> QueryTile {
        let at = block / t.key_values * 4;
        let first = paths.tiles[at] as usize;
        let end = first + paths.tiles[at + 1] as usize;
        let first_run = paths.tiles[at + 2] as usize;
        let runs = paths.tiles[at + 3] as usize;
        QueryTile { kv: block % t.key_values, first, end, first_run, runs }
    }

    /// How many tiles of keys its path has.
    pub fn steps(&self, #[comptime] t: Tiling) -> usize {
        (self.runs * RUN + t.keys - 1) / t.keys
    }

    /// The head of its vector number `i`, and whether there is one. Those past the last repeat it.
    pub fn head(&self, i: usize, #[comptime] t: Tiling) -> (usize, bool) {
        (head_of(min(self.first + i, self.end - 1), self.kv, t), self.first + i < self.end)
    }

    pub fn depth(&self, paths: &Paths, i: usize, #[comptime] t: Tiling) -> u32 {
        paths.depths[min(self.first + i, self.end - 1) / t.group]
    }

    /// Run number `index` of its path. Those past the end repeat the last.
    pub fn run(&self, paths: &Paths, index: usize) -> PathRun {
        let at = 3 * (self.first_run + min(index, self.runs - 1));
        let packed = paths.runs[at + 1];
        PathRun { at, exists: index < self.runs, depth: packed >> 5, length: packed & 31 }
    }
}

/// Keys that are neighbours both on a path and in memory.
#[derive(CubeType)]
pub(super) struct PathRun {
    at: usize,
    pub exists: bool,
    /// That of its first key.
    pub depth: u32,
    pub length: u32,
}

#[cube]
impl PathRun {
    /// The head of its key number `i`.
    pub fn head(&self, paths: &Paths, i: u32, kv: usize, #[comptime] t: Tiling) -> usize {
        (paths.runs[self.at] + i) as usize * t.key_values + kv
    }

    /// The queries that may see it, for [`is_viewer()`].
    pub fn viewers(&self, paths: &Paths) -> u32 {
        paths.runs[self.at + 2]
    }
}

/// Whether a tile's vector number `i` is among a run's `viewers`.
#[cube]
pub(super) fn is_viewer(viewers: u32, i: usize, #[comptime] t: Tiling) -> bool {
    (viewers >> (i / t.group % 32) as u32) & 1 == 1
}

/// The tables of a launch whose blocks keep their keys, and walk the vectors that see them.
#[derive(CubeLaunch, CubeType)]
pub(super) struct KeyTables {
    /// The range of queries that see each row.
    seen_by: Array<u32>,
    /// For each stretch: its tile's first row, its range of vectors, and the row that its sums start
    /// at. A tile's later stretches write rows that come after all the keys' own.
    stretches: Array<u32>,
    pub rows: usize,
}

/// One block's tile of keys, and its stretch of the vectors that see them.
#[derive(CubeType)]
pub(super) struct KeyTile {
    at: usize,
    pub kv: usize,
    pub top: usize,
    pub start: usize,
    pub end: usize,
}

#[cube]
impl KeyTile {
    /// `block` numbers the stretches' key-value heads.
    pub fn new(tables: &KeyTables, block: usize, #[comptime] t: Tiling) -> KeyTile {
        let at = block / t.key_values * 4;
        let top = tables.stretches[at] as usize;
        let start = tables.stretches[at + 1] as usize;
        let end = tables.stretches[at + 2] as usize;
        KeyTile { at, kv: block % t.key_values, top, start, end }
    }

    /// The row of its key number `i`. Those past the last repeat it.
    pub fn row(&self, tables: &KeyTables, i: usize) -> usize {
        min(self.top + i, tables.rows - 1)
    }

    /// The range of this stretch's vectors that see its key number `i`.
    pub fn viewers(&self, tables: &KeyTables, i: usize, #[comptime] t: Tiling) -> (usize, usize) {
        let row = self.row(tables, i);
        let first = tables.seen_by[2 * row] as usize * t.group;
        (first, min(tables.seen_by[2 * row + 1] as usize * t.group, self.end))
    }

    /// The row that its first key's gradients are written to.
    pub fn output_row(&self, tables: &KeyTables) -> usize {
        tables.stretches[self.at + 3] as usize
    }
}
