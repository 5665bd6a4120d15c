//! Our own matmul on tensor cores, for the shapes and weights that the library does not suit.
//!
//! A block's warps share a tile of the result. Where such tiles are too few to fill the device, each
//! sum is split among blocks, and the result is left as [parts](Mat::parts).
//!
//! A projection's adapter is applied in the same launch: A is multiplied as further columns, and
//! those by B once the sums are done. That is linear, so each part of a split sum does its own.

use cubecl::prelude::*;

use super::feed::{DEPTH, Strip, THREADS, stash};
use super::form::{Fusion, TileForm, WARPS_ACROSS};
use super::part::{MatmulPart, part_of, parts};
use crate::kernels::Operand;
use crate::kernels::gpu::block::{LANES, launch};
use crate::kernels::gpu::cost::Cost;
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::fragment::{
    Fragments, Load, PAIRS, Pair, SIDE, WIDE, Wide, column_of, fragment, row_of,
};
use crate::kernels::gpu::memory::Mat;
use crate::kernels::gpu::operands::Matmul;
use crate::kernels::gpu::quantised::Stored;
use crate::kernels::gpu::rows::sigmoid;

#[derive(CubeLaunch, CubeType)]
struct Operands<E: Float> {
    a: Array<Wide<E>>,
    b: Array<Wide<E>>,
    /// In place of `b`, if that is quantised.
    words: Array<u32>,
    adapters: Array<Wide<E>>,
    a_stride: usize,
    b_stride: usize,
    adapter_scale: f32,
}

#[cube]
fn plain(start: usize, stride: usize, first: usize, across: usize, terms: usize) -> Strip {
    let stored = Stored { start, stride, columns: 0usize, scales: 0usize };
    Strip { stored, first, across, terms, skipped: 0usize }
}

/// A block's tile of the result, and what it reads on the way.
#[derive(CubeType)]
struct Work<E: Float> {
    part: MatmulPart,
    /// Which half's weights this thread loads, and where they and each half's A lie.
    half: usize,
    own: MatmulPart,
    downs: Sequence<usize>,
    /// The tile's first row, and its columns.
    top: usize,
    left: usize,
    right: usize,
    /// Where this warp's first fragment is within it.
    row: usize,
    column: usize,
    a_held: Array<Load>,
    b_held: Array<Load>,
    codes: Array<u32>,
    a_tile: SharedMemory<Wide<E>>,
    b_tile: SharedMemory<Wide<E>>,
    sums: Fragments,
}

#[cube]
impl<E: Float> Work<E> {
    fn new(all: &Sequence<MatmulPart>, block: usize, #[comptime] f: TileForm) -> Work<E> {
        let part = part_of(all, block);
        let half = UNIT_POS as usize / comptime!(THREADS / f.halves) % f.halves;
        let mut downs = Sequence::<usize>::new();
        downs.push(part.down);
        downs.push(all.index(1usize).down);
        let tile = block - part.first_block;
        let loads = (part.n + WIDE - 1) / WIDE;
        let warp = UNIT_POS as usize / LANES;
        Work::<E> {
            half,
            own: part_of(all, block + half * all.index(1usize).first_block),
            downs,
            top: tile / part.across * comptime!(f.left().across),
            left: tile % part.across * loads / part.across * WIDE,
            right: min((tile % part.across + 1) * loads / part.across * WIDE, part.n),
            row: warp / WARPS_ACROSS * comptime!(f.down * SIDE),
            column: warp % WARPS_ACROSS * SIDE,
            a_held: Array::<Load>::new(comptime!(f.left().across / SIDE)),
            b_held: Array::<Load>::new(comptime!(f.right().across / SIDE)),
            codes: Array::<u32>::new(comptime!(2 * f.columns / SIDE)),
            a_tile: SharedMemory::<Wide<E>>::new(comptime!(f.left().room())),
            b_tile: SharedMemory::<Wide<E>>::new(comptime!(f.right().room())),
            sums: Fragments::zeros(
                comptime!(f.down * TileForm::fragments(f.right().across)),
                f.cores,
            ),
            part,
        }
    }

    /// Whether this warp has any sums that count.
    fn is_live(&self, #[comptime] f: TileForm) -> bool {
        self.top + self.row < self.part.m && self.column < comptime!(f.right().across)
    }

    /// The tile's column at which this warp's fragment number `j` starts.
    fn column(&self, #[comptime] j: usize) -> usize {
        self.column + comptime!(j * WARPS_ACROSS * SIDE)
    }

    fn weights(&self, x: &Operands<E>, #[comptime] f: TileForm) -> Strip {
        let own = &self.own;
        let columns = if comptime!(f.b_runs_deep) { own.k } else { own.n };
        let stored = Stored { start: own.b, stride: x.b_stride, columns, scales: own.scales };
        Strip { stored, first: self.left, across: self.right, terms: self.part.k, skipped: 0usize }
    }

    fn fetch(&mut self, x: &Operands<E>, step: usize, #[comptime] f: TileForm) {
        let weights = self.weights(x, f);
        if comptime!(f.bits > 0) {
            weights.fetch_codes(&mut self.codes, &x.words, step, comptime!(f.weights()), f.bits);
        } else {
            weights.fetch::<E>(&mut self.b_held, &x.b, step, comptime!(f.weights()));
        }
        #[unroll]
        for half in 0..f.halves {
            let down = plain(*self.downs.index(half), self.part.k, 0usize, f.rank, self.part.k);
            down.fetch::<E>(&mut self.b_held, &x.adapters, step, comptime!(f.adapter(half)));
        }
        let rows = plain(self.part.a, x.a_stride, self.top, self.part.m, self.part.k);
        rows.fetch::<E>(&mut self.a_held, &x.a, step, comptime!(f.left()));
    }

    fn stash(&mut self, x: &Operands<E>, step: usize, #[comptime] f: TileForm) {
        stash::<E>(&mut self.a_tile, &self.a_held, comptime!(f.left()));
        if comptime!(f.bits > 0) {
            let weights = self.weights(x, f);
            let window = comptime!(f.weights());
            weights.widen::<E>(&mut self.b_held, &self.codes, &x.words, step, window, f.bits);
        }
        stash::<E>(&mut self.b_tile, &self.b_held, comptime!(f.right()));
    }

    /// Adds the tiles' first `terms` to the sums of the right tile's first `columns`.
    fn multiply(
        &mut self,
        #[comptime] terms: usize,
        #[comptime] columns: usize,
        #[comptime] f: TileForm,
    ) {
        for term in range_stepped(0, terms, SIDE) {
            let mut lefts = Sequence::<Array<Pair<E>>>::new();
            #[unroll]
            for i in 0..f.down {
                let side = comptime!(f.left().operand(true));
                lefts.push(fragment::<E>(&self.a_tile, self.row + i * SIDE, term, side));
            }
            #[unroll]
            for j in 0..comptime!(TileForm::fragments(columns)) {
                // A warp with no such fragment repeats another's, to sums that are never written.
                let column = min(self.column(j), comptime!(columns - SIDE));
                let side = comptime!(f.right().operand(false));
                let right = fragment::<E>(&self.b_tile, column, term, side);
                #[unroll]
                for i in 0..f.down {
                    self.sums.add::<E>(comptime!(f.place(i, j)), lefts.index(i), &right);
                }
            }
        }
    }

    /// The sums for each A become the left tile, and each B the right, with zeros against the other
    /// half's terms.
    fn adapt(&mut self, x: &Operands<E>, #[comptime] f: TileForm) {
        let stored = Stored { start: self.own.up, stride: f.rank, columns: 0usize, scales: 0usize };
        let skipped = self.half * f.rank;
        let up = Strip { stored, first: self.left, across: self.right, terms: f.rank, skipped };
        up.fetch::<E>(&mut self.b_held, &x.adapters, 0usize, comptime!(f.weights()));
        let pitch = comptime!(f.left().operand(true).pitch * WIDE);
        let mut lows = self.a_tile.to_slice_mut().with_vector_size::<Const<2>>();
        #[unroll]
        for j in comptime!(f.columns / SIDE / WARPS_ACROSS)
            ..comptime!(TileForm::fragments(f.right().across))
        {
            let column = self.column(j);
            if column >= f.columns && column < comptime!(f.right().across) {
                #[unroll]
                for i in 0..f.down {
                    #[unroll]
                    for pair in 0..PAIRS {
                        let row = self.row + i * SIDE + row_of(pair);
                        let sums = self.sums.pairs[comptime!(PAIRS * f.place(i, j) + pair)];
                        lows[(row * pitch + column - f.columns + column_of(pair)) / 2] =
                            Pair::<E>::cast_from(sums * Pair::<f32>::new(x.adapter_scale));
                    }
                }
            }
        }
        stash::<E>(&mut self.b_tile, &self.b_held, comptime!(f.weights()));
        sync_cube();
        self.multiply(comptime!(f.halves * f.rank), f.columns, f);
    }

    /// A gated fragment has eight columns of the gate, and then the same of what it lets through.
    fn write<O: Float, N: Size>(
        &self,
        out: &mut Array<Vector<O, N>>,
        start: usize,
        stride: usize,
        factor: f32,
        #[comptime] f: TileForm,
    ) {
        #[unroll]
        for place in 0..comptime!(f.down * TileForm::fragments(f.columns)) {
            let first = self.left + self.column(comptime!(place / f.down)) / f.halves;
            #[unroll]
            for pair in 0..comptime!(PAIRS / f.halves) {
                let row = self.top + self.row + place % f.down * SIDE + row_of(pair);
                #[unroll]
                for store in 0..comptime!(2 / f.store) {
                    let column = first + column_of(pair) + store;
                    let mut values = Vector::<f32, N>::new(0.0);
                    #[unroll]
                    for e in 0..f.store {
                        let mut value = self.sums.pairs[PAIRS * place + pair][store + e] * factor;
                        if comptime!(f.halves == 2) {
                            value *= sigmoid(value)
                                * self.sums.pairs[PAIRS * place + pair + 2][store + e];
                        }
                        values[e] = value;
                    }
                    if row < self.part.m && column < self.right {
                        let at = (start + self.part.out + row * stride + column) / f.store;
                        if comptime!(f.add) {
                            values += Vector::<f32, N>::cast_from(out[at]);
                        }
                        out[at] = Vector::<O, N>::cast_from(values);
                    }
                }
            }
        }
    }
}

#[cube(launch_unchecked)]
fn mage_tensor_matmul<E: Float, O: Float, N: Size>(
    x: &Operands<E>,
    out: &mut Array<Vector<O, N>>,
    parts: Sequence<MatmulPart>,
    out_stride: usize,
    out_gap: usize,
    blocks: usize,
    splits: usize,
    factor: f32,
    #[comptime] f: TileForm,
    #[define(E, O)] _numbers: [StorageType; 2],
) {
    let split = CUBE_POS / blocks;
    if split >= splits {
        terminate!();
    }
    let mut work = Work::<E>::new(&parts, CUBE_POS % blocks, f);
    let steps = (work.part.k + DEPTH - 1) / DEPTH;
    let first = split * steps / splits;
    let end = (split + 1) * steps / splits;
    work.fetch(x, first, f);
    for step in first..end {
        work.stash(x, step, f);
        sync_cube();
        if step + 1 < end {
            work.fetch(x, step + 1, f);
        }
        if work.is_live(f) {
            work.multiply(DEPTH, comptime!(f.right().across), f);
        }
        sync_cube();
    }
    if comptime!(f.rank > 0) {
        work.adapt(x, f);
    }
    work.write::<O, N>(out, split * out_gap, out_stride, factor, f);
}

impl<R: Runtime> Gpu<R> {
    pub(super) fn is_aligned(&self, x: &Mat) -> bool {
        x.number == self.number && [x.offset, x.stride].iter().all(|at| at.is_multiple_of(WIDE))
    }

    /// A load must not run past the end of a sum, where anything may lie.
    pub fn suits_tensor_cores(&self, a: &Operand<'_, Mat>, b: &Operand<'_, Mat>) -> bool {
        let loads_across = a.is_transposed() && !b.is_transposed();
        self.cores.is_some()
            && self.is_aligned(a.mat())
            && (self.is_aligned(b.mat()) || b.mat().bits().is_some())
            && (loads_across || a.size()[1].is_multiple_of(WIDE))
    }

    /// [`Gpu::matmuls`] on tensor cores. Each sum is split into as many parts as the results have.
    pub fn tensor_matmuls(
        &self,
        matmuls: &[Matmul<'_>],
        factor: f32,
        add: bool,
        fusion: &Fusion<'_>,
    ) {
        let Matmul { out, a, b } = &matmuls[0];
        let adapters = fusion.adapters;
        let (form, across) = self.form(matmuls, add, fusion);
        let (parts, blocks) = parts(matmuls, adapters, form.left().across, &across);
        let blocks = blocks / form.halves;
        let [a, b] = [a.mat(), b.mat()];
        let [floats, words] = if form.bits > 0 { [&self.unused, b] } else { [b, &self.unused] };
        let cost = || {
            let mut cost = Cost::of_matmuls(matmuls, add, true);
            cost.bytes -= (form.halves - 1) * out.stored_bytes();
            for x in adapters.iter().flatten() {
                cost.bytes += x.stored_bytes();
                cost.tensor_operations += 2 * out.rows * x.len();
            }
            cost
        };
        launch!(
            mage_tensor_matmul,
            self.grid(blocks * out.parts, THREADS),
            cost(),
            form.store,
            OperandsLaunch::new(
                a.buffer(),
                floats.buffer(),
                words.buffer(),
                adapters.first().map_or(&self.unused, |[down, _]| down).buffer(),
                a.stride,
                b.stride,
                self.design.settings.adapter_scale(),
            ),
            out.buffer(),
            parts,
            out.stride,
            out.gap,
            blocks,
            out.parts,
            factor,
            form,
            [self.number.storage(), out.number.storage()],
        );
    }
}
