//! What all kernels share: how they are launched, how they see a matrix, and sums over threads.

use cubecl::prelude::*;

use super::memory::Mat;

/// Threads that reduce together: a warp, where the device has operations on those.
pub(super) const LANES: usize = 32;
/// The threads of a block in a kernel that gives each an element.
pub(super) const FLAT: usize = 256;
/// The elements that each takes instead where a kernel reads little, to keep enough loads in flight.
pub(super) const EACH: usize = 4;

/// Launches a kernel on a [`Grid`], and records its cost.
macro_rules! launch {
    ($kernel:ident, $grid:expr, $cost:expr, $($argument:expr),* $(,)?) => {{
        $crate::kernels::gpu::cost::record(stringify!($kernel), || $cost);
        let grid = $grid;
        let dim = CubeDim::new_1d(grid.threads as u32);
        // SAFETY: every kernel stays within the shapes that it is given, which lie within their
        // buffers, and takes indices only from tables that the host made for those shapes.
        unsafe { $kernel::launch_unchecked(grid.client, grid.count(), dim, $($argument),*) }
    }};
}
pub(super) use launch;

/// The blocks of a launch, and the threads of each. A kernel may be given a few more blocks.
pub(super) struct Grid<'a, R: Runtime> {
    pub client: &'a ComputeClient<R>,
    pub blocks: usize,
    pub threads: usize,
}

impl<R: Runtime> Grid<'_, R> {
    /// WGPU allows 65,535 blocks along one axis.
    pub fn count(&self) -> CubeCount {
        let high = self.blocks.div_ceil(65_535).max(1);
        CubeCount::Static(self.blocks.div_ceil(high).max(1) as u32, high as u32, 1)
    }
}

/// A matrix as a kernel sees it. Whatever it stores, it is read and written as f32.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Rows<E: Float> {
    data: Array<E>,
    offset: usize,
    stride: usize,
}

#[cube]
impl<E: Float> Rows<E> {
    pub fn get(&self, row: usize, column: usize) -> f32 {
        f32::cast_from(self.data[self.offset + row * self.stride + column])
    }

    pub fn set(&mut self, row: usize, column: usize, value: f32) {
        self.data[self.offset + row * self.stride + column] = E::cast_from(value);
    }
}

/// A read-only matrix as a kernel sees it, which may be [a sum of parts](Mat::parts).
#[derive(CubeLaunch, CubeType)]
pub(super) struct SplitSum<A: Float> {
    data: Array<A>,
    offset: usize,
    stride: usize,
    gap: usize,
    #[cube(comptime)]
    parts: usize,
}

#[cube]
impl<A: Float> SplitSum<A> {
    pub fn get(&self, row: usize, column: usize) -> f32 {
        let at = self.offset + row * self.stride + column;
        let mut total = f32::cast_from(self.data[at]);
        #[unroll]
        for part in 1..comptime!(self.parts) {
            total += f32::cast_from(self.data[at + part * self.gap]);
        }
        total
    }
}

impl Mat {
    pub(super) fn arg<E: Float, R: Runtime>(&self) -> RowsLaunch<E, R> {
        assert_eq!(self.parts, 1);
        RowsLaunch::new(self.buffer(), self.offset, self.stride)
    }

    pub(super) fn summed<A: Float, R: Runtime>(&self) -> SplitSumLaunch<A, R> {
        SplitSumLaunch::new(self.buffer(), self.offset, self.stride, self.gap, self.parts)
    }
}

/// A block of threads, in groups of [`LANES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ThreadBlock {
    pub groups: usize,
    /// Whether a group is a plane, with operations of its own. If not, it uses shared memory.
    pub planes: bool,
}

impl ThreadBlock {
    pub fn threads(self) -> usize {
        self.groups * LANES
    }
}

#[cube]
fn join(a: f32, b: f32, #[comptime] largest: bool) -> f32 {
    if largest { max(a, b) } else { a + b }
}

/// The sum, or the largest, of `value` over this thread's group. The whole block must call it.
#[cube]
pub(super) fn over_group(
    value: f32,
    #[comptime] largest: bool,
    #[comptime] block: ThreadBlock,
) -> f32 {
    if comptime!(block.planes) {
        if largest { plane_max(value) } else { plane_sum(value) }
    } else {
        let mut shared = SharedMemory::<f32>::new(comptime!(block.threads()));
        let first = UNIT_POS as usize / LANES * LANES;
        shared[UNIT_POS as usize] = value;
        sync_cube();
        let mut total = shared[first];
        for lane in 1..LANES {
            total = join(total, shared[first + lane], largest);
        }
        sync_cube();
        total
    }
}

/// The sum, or the largest, of `value` over the whole block.
#[cube]
pub(super) fn over_block(
    value: f32,
    #[comptime] largest: bool,
    #[comptime] block: ThreadBlock,
) -> f32 {
    let mut total = over_group(value, largest, block);
    if comptime!(block.groups > 1) {
        let mut shared = SharedMemory::<f32>::new(block.groups);
        if (UNIT_POS as usize).is_multiple_of(LANES) {
            shared[UNIT_POS as usize / LANES] = total;
        }
        sync_cube();
        total = shared[0];
        for group in 1..block.groups {
            total = join(total, shared[group], largest);
        }
        sync_cube();
    }
    total
}
