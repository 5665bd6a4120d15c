//! Who sees each key, for the kernel that sums the keys' and values' gradients.
//!
//! A block takes a tile of neighbouring rows, and walks the vectors that see any of them. Every
//! vector sees a shared prompt, so such a tile's walk is cut into stretches for several blocks.

use cubecl::prelude::*;

use super::tables::KeyTablesLaunch;
use super::tiling::Tiling;
use crate::kernels::gpu::copy::Scatter;
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::memory::Mat;
use crate::model::slice::Slice;

/// The fewest vectors worth a block of their own.
const STRETCH: usize = 256;

/// [`KeyTables`](super::tables::KeyTables), on the device.
pub(super) struct Viewers {
    seen_by: Mat,
    pub stretches: Mat,
    /// The key's row that each row of a later stretch is to be added to, if there are any.
    pub extra: Option<Scatter>,
}

impl Viewers {
    pub fn new<R: Runtime>(gpu: &Gpu<R>, slice: &Slice<'_>, queries: &[u32], t: Tiling) -> Self {
        // Rows are in depth-first order, so the queries below a row are neighbours.
        let before = |row: u32| queries.partition_point(|&query| query < row) as u32;
        let seen_by: Vec<[u32; 2]> =
            (0..).zip(slice.subtree_ends()).map(|(row, end)| [before(row), before(end)]).collect();
        let walk = |tile: &[[u32; 2]]| {
            let end = tile.iter().map(|[_, end]| *end).fold(0, u32::max);
            tile[0][0] as usize * t.group..end as usize * t.group
        };
        let walks: Vec<_> = seen_by.chunks(t.keys).map(walk).collect();
        // With stretches of the mean length, the extra rows are no more than the keys' own.
        let mean = walks.iter().map(|walk| walk.len()).sum::<usize>() / walks.len();
        let length = mean.max(STRETCH).next_multiple_of(t.vectors);
        let mut stretches = Vec::new();
        let mut extra = Vec::new();
        for (top, walk) in (0..).step_by(t.keys).zip(walks) {
            let count = walk.len().div_ceil(length).max(1);
            let each = walk.len().div_ceil(count).next_multiple_of(t.vectors);
            for place in 0..count {
                let first = walk.start + place * each;
                let to = if place == 0 { top } else { seen_by.len() + extra.len() };
                stretches.push([top, first, walk.end.min(first + each), to].map(|x| x as u32));
                if place > 0 {
                    extra.extend(top as u32..seen_by.len().min(top + t.keys) as u32);
                }
            }
        }
        Self {
            seen_by: gpu.table(seen_by.as_flattened()),
            stretches: gpu.table(stretches.as_flattened()).part(0, [stretches.len(), 4]),
            extra: (!extra.is_empty()).then(|| gpu.scatter_tables(&extra)),
        }
    }

    pub fn tables<R: Runtime>(&self) -> KeyTablesLaunch<R> {
        KeyTablesLaunch::new(self.seen_by.array(), self.stretches.array(), self.seen_by.len() / 2)
    }
}
