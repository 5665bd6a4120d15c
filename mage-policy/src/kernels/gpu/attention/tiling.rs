//! The sizes of attention's tiles.

use cubecl::prelude::*;

use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::fragment::{Cores, SIDE};

/// The threads of a block.
pub(super) const THREADS: usize = 128;
/// The most keys in one entry of a path.
pub(super) const RUN: usize = SIDE;
/// What Metal allows a block, and so all that is asked of ordinary cores.
const PORTABLE_SHARED: usize = 32 << 10;
/// The most sums of a tile that the block's threads keep in registers.
const REGISTER_SUMS: usize = 64 * THREADS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub vectors: usize,
    pub keys: usize,
    pub dim: usize,
    /// Query heads for each key-value head.
    pub group: usize,
    pub key_values: usize,
    pub cores: Option<Cores>,
    /// Whether a tile's vectors lie on several paths.
    pub shares: bool,
}

impl Tiling {
    /// The largest tiles that the device has room for, and that paths of `usual` vectors fill.
    pub fn new<R: Runtime>(gpu: &Gpu<R>, usual: usize, learns: bool) -> Self {
        Self::within(gpu, 2 * usual, learns)
    }

    /// The smallest that hold this many `vectors` of several paths, or else the largest.
    pub fn sharing<R: Runtime>(gpu: &Gpu<R>, vectors: usize) -> Self {
        Self { shares: true, ..Self::within(gpu, 2 * vectors - 1, false) }
    }

    fn within<R: Runtime>(gpu: &Gpu<R>, most_vectors: usize, learns: bool) -> Self {
        let heads = gpu.design.shape.heads;
        let dim = heads.dim;
        let key_values = heads.key_values;
        let group = heads.queries / key_values;
        let cores = gpu.cores.filter(|_| dim.is_multiple_of(SIDE) && 64 * dim <= REGISTER_SUMS);
        let tiling = |[vectors, keys]: [usize; 2]| Self {
            vectors,
            keys,
            dim,
            group,
            key_values,
            cores,
            shares: false,
        };
        if cores.is_some() {
            return tiling(match most_vectors {
                ..32 if !learns => [16, 64],
                ..64 if !learns => [32, 64],
                _ => [64, 32],
            });
        }
        let sizes =
            [[32, 32], [16, 32], [16, 16], [8, 16], [4, 32], [4, 16], [8, 8], [4, 8], [2, 4]];
        let room = PORTABLE_SHARED.min(gpu.client.properties().hardware.max_shared_memory_size);
        let suits = |t: &Self| {
            let sums = dim * t.vectors.max(if learns { 2 * t.keys } else { 0 });
            t.vectors <= most_vectors.max(4)
                && sums <= REGISTER_SUMS
                && t.shared_bytes(gpu.number.bytes(), learns) <= room
        };
        sizes.into_iter().map(tiling).find(suits).unwrap_or(tiling([1, 1]))
    }

    /// On ordinary cores.
    fn shared_bytes(self, number: usize, learns: bool) -> usize {
        let twice = 1 + usize::from(learns);
        let heads = (twice * self.vectors + 2 * self.keys) * (self.dim + 1) * number;
        let scores = twice * self.vectors * (self.keys + 1) * (4 + number);
        heads + scores + 16 * (self.vectors + self.keys) + 4 * THREADS + 512
    }

    /// The tiles of a block that keeps its keys, and walks the vectors that see them.
    pub fn by_keys(self) -> Self {
        match self.cores {
            Some(_) => Self { vectors: self.keys, keys: self.vectors, ..self },
            None => self,
        }
    }
}

/// A vector's place among all heads of all queries.
#[cube]
pub(super) fn head_of(vector: usize, kv: usize, #[comptime] t: Tiling) -> usize {
    (vector / t.group * t.key_values + kv) * t.group + vector % t.group
}
