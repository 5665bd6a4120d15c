//! A tile of f32 sums that a block's threads hold between them, in a grid that repeats over it.

use cubecl::prelude::*;

use crate::kernels::gpu::attention::tiling::THREADS;

/// Marks a row of a tile that holds nothing.
pub(super) const NONE: u32 = u32::MAX;

/// How a tile in shared memory is read as a side of a matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SharedOperand {
    pub pitch: usize,
    pub transposed: bool,
}

#[cube]
fn entry(row: usize, column: usize, #[comptime] side: SharedOperand) -> usize {
    if comptime!(side.transposed) { column * side.pitch + row } else { row * side.pitch + column }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct TileShape {
    rows: usize,
    columns: usize,
}

impl TileShape {
    fn threads_down(self) -> usize {
        self.rows.min(8)
    }

    fn threads_across(self) -> usize {
        THREADS / self.threads_down()
    }

    /// How many sums a thread holds, down and across.
    fn down(self) -> usize {
        self.rows / self.threads_down()
    }

    fn across(self) -> usize {
        self.columns.div_ceil(self.threads_across())
    }
}

#[derive(CubeType)]
pub(super) struct Sums {
    held: Array<f32>,
    #[cube(comptime)]
    shape: TileShape,
}

#[cube]
impl Sums {
    pub fn new(#[comptime] rows: usize, #[comptime] columns: usize) -> Sums {
        let shape = comptime!(TileShape { rows, columns });
        let count = comptime!(shape.down() * shape.across());
        let mut held = Array::<f32>::new(count);
        #[unroll]
        for i in 0..count {
            held[i] = 0.0;
        }
        Sums { held, shape }
    }

    fn row(&self, i: usize) -> usize {
        UNIT_POS as usize / comptime!(self.shape.threads_across())
            + i * comptime!(self.shape.threads_down())
    }

    fn column(&self, j: usize) -> usize {
        let across = comptime!(self.shape.threads_across());
        UNIT_POS as usize % across + j * across
    }

    /// Adds `a · b`, which is `depth` terms in each sum.
    pub fn add<E: Float>(
        &mut self,
        a: &SharedMemory<E>,
        b: &SharedMemory<E>,
        #[comptime] a_side: SharedOperand,
        #[comptime] b_side: SharedOperand,
        #[comptime] depth: usize,
    ) {
        let shape = comptime!(self.shape);
        let across = comptime!(shape.across());
        let mut run = Array::<f32>::new(across);
        for p in 0..depth {
            #[unroll]
            for j in 0..across {
                let column = min(self.column(j), comptime!(shape.columns - 1));
                run[j] = f32::cast_from(b[entry(p, column, b_side)]);
            }
            #[unroll]
            for i in 0..comptime!(shape.down()) {
                let left = f32::cast_from(a[entry(self.row(i), p, a_side)]);
                #[unroll]
                for j in 0..across {
                    self.held[i * across + j] += left * run[j];
                }
            }
        }
    }

    pub fn store(&self, out: &mut SharedMemory<f32>, #[comptime] pitch: usize) {
        let shape = comptime!(self.shape);
        let across = comptime!(shape.across());
        #[unroll]
        for i in 0..comptime!(shape.down()) {
            #[unroll]
            for j in 0..across {
                if self.column(j) < shape.columns {
                    out[self.row(i) * pitch + self.column(j)] = self.held[i * across + j];
                }
            }
        }
    }

    pub fn scale_rows(&mut self, factors: &SharedMemory<f32>) {
        let across = comptime!(self.shape.across());
        #[unroll]
        for i in 0..comptime!(self.shape.down()) {
            let factor = factors[self.row(i)];
            #[unroll]
            for j in 0..across {
                self.held[i * across + j] *= factor;
            }
        }
    }

    /// Writes each row to the head of `out` that `heads` names, counted from the head `base`.
    pub fn write<O: Float>(&self, out: &mut Array<O>, heads: &SharedMemory<u32>, base: usize) {
        let shape = comptime!(self.shape);
        let across = comptime!(shape.across());
        #[unroll]
        for j in 0..across {
            #[unroll]
            for i in 0..comptime!(shape.down()) {
                let head = heads[self.row(i)];
                if head != NONE && self.column(j) < shape.columns {
                    let start = (base + head as usize) * shape.columns;
                    out[start + self.column(j)] = O::cast_from(self.held[i * across + j]);
                }
            }
        }
    }
}
