//! How [our matmul on tensor cores](super::tensor) divides its work.
//!
//! With few rows, a block takes most of a multiprocessor, and the launch as long as its busiest one.
//! So the columns and the sums are divided until every multiprocessor has as many blocks.

use cubecl::prelude::*;

use super::feed::{DEPTH, TileWindow};
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::fragment::{Cores, SIDE, WIDE};
use crate::kernels::gpu::memory::Mat;
use crate::kernels::gpu::operands::Matmul;

/// With no more rows than this, as in a decoding step, a projection is one launch with its adapter.
pub const FEW_ROWS: usize = 128;
/// A block's warps form a grid.
pub(super) const WARPS_DOWN: usize = 4;
pub(super) const WARPS_ACROSS: usize = 2;
/// The most columns of a right tile. More sums would not leave registers for the loads.
const MOST_COLUMNS: usize = 192;
/// The most of them that may be adapters'.
const MOST_RANKS: usize = 64;
/// The fewest tiles of a sum that are worth a block.
const SPLIT_STEPS: usize = 2;
/// The blocks of a narrow result that keep a multiprocessor's loads in flight.
const NARROW_BLOCKS: usize = 3;

/// What a launch does beside its matmuls.
#[derive(Default)]
pub struct Fusion<'a> {
    /// Each matmul's A and B in 16 bits, with the rank padded, or none.
    pub adapters: &'a [[Mat; 2]],
    /// The matmuls are a gate and what it lets through, and their one result is SwiGLU's.
    pub gated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TileForm {
    /// The fragments that a warp holds, one above another.
    pub down: usize,
    /// How many matmuls a block works on: two if they are gated.
    pub halves: usize,
    /// The tile's columns of weights, and those of each adapter's A.
    pub columns: usize,
    pub rank: usize,
    pub a_runs_deep: bool,
    pub b_runs_deep: bool,
    /// Those of a code, if the right side is quantised, and otherwise 0.
    pub bits: usize,
    pub add: bool,
    /// The neighbours that are written at once.
    pub store: usize,
    pub cores: Cores,
}

/// The right tile has the weights, and then each half's A.
impl TileForm {
    pub fn left(self) -> TileWindow {
        let across = WARPS_DOWN * self.down * SIDE;
        TileWindow { across, first: 0, runs_deep: self.a_runs_deep, halves: 1 }
    }

    pub fn right(self) -> TileWindow {
        let across = self.columns + self.halves * self.rank;
        TileWindow { across, first: 0, runs_deep: self.b_runs_deep, halves: 1 }
    }

    pub fn weights(self) -> TileWindow {
        TileWindow { across: self.columns, halves: self.halves, ..self.right() }
    }

    pub fn adapter(self, half: usize) -> TileWindow {
        TileWindow { across: self.rank, first: self.columns + half * self.rank, ..self.right() }
    }

    /// The most fragments that a warp holds side by side, of the tile's first `columns`.
    pub fn fragments(columns: usize) -> usize {
        columns.div_ceil(WARPS_ACROSS * SIDE)
    }

    /// Which of a warp's fragments is number `j` of its row number `i`.
    pub fn place(self, i: usize, j: usize) -> usize {
        j * self.down + i
    }
}

impl<R: Runtime> Gpu<R> {
    /// The most columns of each weight in a tile that has `halves` of them, with adapters of `rank`.
    fn widest_tile(&self, halves: usize, rank: usize) -> usize {
        let rows = self.client.properties().hardware.max_shared_memory_size / (2 * (DEPTH + WIDE));
        (MOST_COLUMNS.min(rows - FEW_ROWS) / SIDE * SIDE - halves * rank) / halves
    }

    /// Whether the adapters of a block's `halves` matmuls fit its tiles.
    pub fn fuses_adapters(&self, halves: usize) -> bool {
        halves * self.design.adapter_rows() <= MOST_RANKS
    }

    /// The parts that projections of a few rows of `terms` to `widths` are best left in.
    pub fn projection_splits(&self, widths: &[usize], terms: usize) -> usize {
        let widest = self.widest_tile(1, self.design.adapter_rows());
        let tiles: usize = widths.iter().map(|width| width.div_ceil(widest)).sum();
        let most = (self.multiprocessors / tiles).min(terms / (SPLIT_STEPS * DEPTH));
        (1..=most).rfind(|&splits| self.multiprocessors.is_multiple_of(splits)).unwrap_or(1)
    }

    /// The parts that sums of `terms` are best left in, for a result of many `rows` and few columns.
    pub fn narrow_splits(&self, rows: usize, terms: usize) -> usize {
        let wanted = NARROW_BLOCKS * self.multiprocessors / rows.div_ceil(WARPS_DOWN * SIDE);
        wanted.min(terms / (SPLIT_STEPS * DEPTH)).max(1)
    }

    /// The form of a launch, and the tiles across each of its `matmuls`.
    pub(super) fn form(
        &self,
        matmuls: &[Matmul<'_>],
        add: bool,
        &Fusion { adapters, gated }: &Fusion<'_>,
    ) -> (TileForm, Vec<usize>) {
        let Matmul { out, a, b } = &matmuls[0];
        let halves = if gated { 2 } else { 1 };
        let rank = adapters.first().map_or(0, |[down, _]| down.rows);
        let widths = Vec::from_iter(matmuls.iter().step_by(halves).map(|p| p.out.columns));
        let mut widest = self.widest_tile(halves, rank);
        if !b.is_transposed() {
            // A thread's loads then share their columns, and so a quantised weight's scales.
            widest = 1 << widest.ilog2();
        }
        let mut across = Vec::from_iter(widths.iter().map(|width| width.div_ceil(widest)));
        let tile = |i: usize, across: &[usize]| widths[i].div_ceil(WIDE).div_ceil(across[i]) * WIDE;
        let broadest = |across: &[usize]| (0..widths.len()).max_by_key(|&i| tile(i, across));
        while let Some(i) = broadest(&across)
            && out.rows <= FEW_ROWS
            && tile(i, &across) > WARPS_ACROSS * SIDE
            && !(out.parts * across.iter().sum::<usize>()).is_multiple_of(self.multiprocessors)
        {
            across[i] += 1;
        }
        let columns = broadest(&across).map_or(0, |i| halves * tile(i, &across));
        let is_even = |x: &Mat| (x.offset | x.stride | x.columns | x.gap).is_multiple_of(2);
        let form = TileForm {
            down: if out.rows > WARPS_DOWN * SIDE && columns > SIDE { 2 } else { 1 },
            halves,
            columns: columns.next_multiple_of(SIDE),
            rank,
            a_runs_deep: !a.is_transposed(),
            b_runs_deep: b.is_transposed(),
            bits: b.mat().code_form().1,
            add,
            store: if matmuls.iter().all(|p| is_even(p.out)) { 2 } else { 1 },
            cores: self.cores.expect("the operands suit them"),
        };
        (form, across.repeat(halves))
    }
}
