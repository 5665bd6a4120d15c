//! Matmuls on the ordinary cores, summed in true f32: every matmul of an f32 model or of a device
//! without tensor cores, and those whose operands are not aligned.

use cubecl::prelude::*;

use super::part::{MatmulPart, part_of, parts};
use crate::device::Backend;
use crate::kernels::Operand;
use crate::kernels::gpu::block::launch;
use crate::kernels::gpu::cost::Cost;
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::operands::Matmul;
use crate::kernels::gpu::quantised::Stored;

/// A block is this many threads on each side.
const SIDE: usize = 16;
const THREADS: usize = SIDE * SIDE;
/// The most multiplications that WGPU is handed at once. A desktop resets a GPU that is busy for two
/// seconds, and an integrated one takes a few tenths of a second over these.
const AT_ONCE: usize = 1 << 34;
/// A lower limit for a software driver, so that the tests' matmuls are divided too.
const AT_ONCE_IN_SOFTWARE: usize = 1 << 24;

/// One operand's tile: `SIDE × each` entries across, for `depth` steps of the sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tile {
    /// Entries across that a thread multiplies.
    each: usize,
    depth: usize,
    /// Whether neighbours in memory are neighbours in the sum.
    runs_deep: bool,
    /// Those of a code, if it is quantised, and otherwise 0.
    bits: usize,
}

impl Tile {
    fn across(self) -> usize {
        SIDE * self.each
    }

    /// Odd, so that neither order of writing meets a bank twice.
    fn pitch(self) -> usize {
        self.across() + 1
    }
}

/// Where entry `at` of a tile lies across it, and how deep.
#[cube]
fn place(at: usize, #[comptime] tile: Tile) -> (usize, usize) {
    let width = comptime!(tile.across());
    let i = if comptime!(tile.runs_deep) { at / tile.depth } else { at % width };
    let p = if comptime!(tile.runs_deep) { at % tile.depth } else { at / width };
    (i, p)
}

/// Copies the tile at `first` across and `deep` to shared memory, with zeros past `across` and
/// `terms`. It is read from `x`, or if quantised from `words`.
#[cube]
fn stage<E: Float>(
    shared: &mut SharedMemory<f32>,
    x: &Array<E>,
    words: &Array<u32>,
    source: &Stored,
    first: usize,
    across: usize,
    deep: usize,
    terms: usize,
    #[comptime] tile: Tile,
) {
    #[unroll]
    for turn in 0..comptime!(tile.across() * tile.depth / THREADS) {
        let (i, p) = place(turn * THREADS + UNIT_POS as usize, tile);
        let inside = first + i < across && deep + p < terms;
        let outer = select(inside, first + i, 0);
        let term = select(inside, deep + p, 0);
        let row = if comptime!(tile.runs_deep) { outer } else { term };
        let column = if comptime!(tile.runs_deep) { term } else { outer };
        let value = if comptime!(tile.bits > 0) {
            source.get(words, row, column, tile.bits)
        } else {
            f32::cast_from(x[source.start + row * source.stride + column])
        };
        shared[p * comptime!(tile.pitch()) + i] = select(inside, value, 0.0f32);
    }
}

#[cube(launch_unchecked)]
fn mage_matmul<A: Float, B: Float>(
    a: &Array<A>,
    b: &Array<B>,
    words: &Array<u32>,
    out: &mut Array<f32>,
    parts: Sequence<MatmulPart>,
    a_stride: usize,
    b_stride: usize,
    out_stride: usize,
    blocks: usize,
    factor: f32,
    #[comptime] left: Tile,
    #[comptime] right: Tile,
    #[comptime] add: bool,
    #[define(A, B)] _numbers: [StorageType; 2],
) {
    if CUBE_POS >= blocks {
        terminate!();
    }
    let part = part_of(&parts, CUBE_POS);
    let high = comptime!(left.across());
    let wide = comptime!(right.across());
    let top = (CUBE_POS - part.first_block) / part.across * high;
    let first = (CUBE_POS - part.first_block) % part.across * wide;
    let a_source = Stored { start: part.a, stride: a_stride, columns: 0usize, scales: 0usize };
    let columns = if comptime!(right.runs_deep) { part.k } else { part.n };
    let b_source = Stored { start: part.b, stride: b_stride, columns, scales: part.scales };

    let a_pitch = comptime!(left.pitch());
    let b_pitch = comptime!(right.pitch());
    let mut a_tile = SharedMemory::<f32>::new(comptime!(left.depth * a_pitch));
    let mut b_tile = SharedMemory::<f32>::new(comptime!(left.depth * b_pitch));
    let mut sums = Array::<f32>::new(comptime!(left.each * right.each));
    let mut run = Array::<f32>::new(right.each);
    #[unroll]
    for i in 0..comptime!(left.each * right.each) {
        sums[i] = 0.0;
    }
    let y = UNIT_POS as usize / SIDE;
    let x = UNIT_POS as usize % SIDE;
    for deep in range_stepped(0, part.k, left.depth) {
        stage(&mut a_tile, a, words, &a_source, top, part.m, deep, part.k, left);
        stage(&mut b_tile, b, words, &b_source, first, part.n, deep, part.k, right);
        sync_cube();
        for p in 0..left.depth {
            #[unroll]
            for j in 0..right.each {
                run[j] = b_tile[p * b_pitch + j * SIDE + x];
            }
            #[unroll]
            for i in 0..left.each {
                let entry = a_tile[p * a_pitch + i * SIDE + y];
                #[unroll]
                for j in 0..right.each {
                    sums[i * right.each + j] += entry * run[j];
                }
            }
        }
        sync_cube();
    }

    #[unroll]
    for i in 0..left.each {
        #[unroll]
        for j in 0..right.each {
            let row = top + i * SIDE + y;
            let column = first + j * SIDE + x;
            if row < part.m && column < part.n {
                let at = part.out + row * out_stride + column;
                let mut value = sums[i * right.each + j] * factor;
                if add {
                    value += out[at];
                }
                out[at] = value;
            }
        }
    }
}

/// The rows and columns that a thread takes: as many as leave the device enough blocks.
fn thread_tile([m, n]: [usize; 2]) -> [usize; 2] {
    let suits = |&([high, wide], blocks): &([usize; 2], usize)| {
        let fills = |each: usize, size: usize| each == 1 || 2 * size > SIDE * each;
        fills(high, m)
            && fills(wide, n)
            && m.div_ceil(SIDE * high) * n.div_ceil(SIDE * wide) >= blocks
    };
    let choices = [([8, 8], 256), ([4, 4], 64), ([4, 1], 64), ([1, 4], 64)];
    choices.into_iter().find(suits).map_or([1, 1], |(tile, _)| tile)
}

impl<R: Runtime> Gpu<R> {
    /// [`Gpu::matmuls`] on these cores. An entry is summed in the same order whatever the tile.
    pub fn ordinary_matmuls(&self, matmuls: &[Matmul<'_>], factor: f32, add: bool) {
        let work: usize = matmuls.iter().map(|p| p.out.len() * p.a.size()[1]).sum();
        let device = &self.design.settings.device;
        let most = if device.software { AT_ONCE_IN_SOFTWARE } else { AT_ONCE };
        if device.backend != Backend::Wgpu || work <= most / 16 {
            return self.launch_matmuls(matmuls, factor, add);
        }
        for Matmul { out, a, b } in matmuls {
            let rows = out.rows;
            let [inner, columns] = b.size();
            let step = 1 << (most / (inner * columns)).max(SIDE).ilog2();
            for first in (0..rows).step_by(step) {
                let count = step.min(rows - first);
                let [out, a_rows] = [out.rows(first, count), a.rows(first, count)];
                let a = Operand::new(&a_rows, a.is_transposed());
                let b = Operand::new(b.mat(), b.is_transposed());
                self.launch_matmuls(&[Matmul { out: &out, a, b }], factor, add);
                // Up to 32 launches would otherwise be submitted together.
                let _ = self.fault.pass(self.client.flush());
            }
        }
    }

    fn launch_matmuls(&self, matmuls: &[Matmul<'_>], factor: f32, add: bool) {
        let Matmul { out, a, b } = &matmuls[0];
        let largest = |size: fn(&Matmul<'_>) -> usize| matmuls.iter().map(size).fold(0, usize::max);
        let m = largest(|p| p.out.rows);
        let n = largest(|p| p.out.columns);
        let [high, wide] = thread_tile([m, n]);
        let depth = if high * wide <= 4 && largest(|p| p.a.size()[1]) >= 256 { 64 } else { 16 };
        let left = Tile { each: high, depth, runs_deep: !a.is_transposed(), bits: 0 };
        let bits = b.mat().code_form().1;
        let right = Tile { each: wide, depth, runs_deep: b.is_transposed(), bits };
        let across = Vec::from_iter(matmuls.iter().map(|p| p.out.columns.div_ceil(right.across())));
        let (parts, blocks) = parts(matmuls, &[], left.across(), &across);
        let [a, b] = [a.mat(), b.mat()];
        let [floats, words] = if bits > 0 { [&self.unused, b] } else { [b, &self.unused] };
        launch!(
            mage_matmul,
            self.grid(blocks, THREADS),
            Cost::of_matmuls(matmuls, add, false),
            a.buffer(),
            floats.buffer(),
            words.buffer(),
            out.buffer(),
            parts,
            a.stride,
            b.stride,
            out.stride,
            blocks,
            factor,
            left,
            right,
            add,
            [a.number.storage(), floats.number.storage()],
        );
    }
}
