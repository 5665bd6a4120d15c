//! One model's view of a GPU, which every kernel is launched through.

use std::sync::Arc;

use cubecl::features::Plane;
use cubecl::prelude::*;
use cubecl::stream_id::StreamId;

use super::block::{FLAT, Grid, LANES, RowsLaunch, ThreadBlock};
use super::fragment::{Cores, WIDE};
use super::memory::{BufferPool, Mat, Number};
use super::operands::Blas;
use crate::device::DeviceFault;
use crate::model::Design;

pub(super) struct Gpu<R: Runtime> {
    pub client: ComputeClient<R>,
    pub design: Arc<Design>,
    pub fault: DeviceFault,
    /// What matmuls and attention read.
    pub number: Number,
    /// The tensor cores that take `number`.
    pub cores: Option<Cores>,
    pub library: Option<Box<dyn Blas>>,
    /// Whether planes (warps) have operations of their own, and [`LANES`] threads.
    pub planes: bool,
    pub multiprocessors: usize,
    /// Stands in for a buffer that a kernel has been told to leave alone.
    pub unused: Mat,
    pub pool: BufferPool<R>,
}

#[cfg(feature = "cuda")]
pub(super) fn on_cuda<R: Runtime>(
    client: &ComputeClient<R>,
) -> Option<&ComputeClient<cubecl::cuda::CudaRuntime>> {
    (client as &dyn std::any::Any).downcast_ref()
}

impl<R: Runtime> Gpu<R> {
    pub fn new(mut client: ComputeClient<R>, design: Arc<Design>, fault: DeviceFault) -> Self {
        // CubeCL gives each thread a stream of its own, and buffers are reused in launch order.
        // SAFETY: all of this model's work goes to the one stream, whichever thread calls.
        unsafe { client.set_stream(StreamId::current()) };
        let hardware = &client.properties().hardware;
        let features = client.features();
        let planes = features.plane.contains(Plane::Ops)
            && [hardware.plane_size_min, hardware.plane_size_max] == [LANES as u32; 2];
        let number = design.half.map_or(Number::F32, Number::Half);
        #[cfg(feature = "cuda")]
        let library = on_cuda(&client)
            .filter(|_| design.half.is_some())
            .and_then(|client| super::cublas::open(client, &design.settings.device));
        #[cfg(not(feature = "cuda"))]
        let library = None;
        let multiprocessors = hardware.num_streaming_multiprocessors.unwrap_or(32) as usize;
        let pool =
            BufferPool::new(client.clone(), design.budget, design.settings.device.largest_buffer);
        Self {
            unused: pool.upload(Number::F32, &[0.0_f32]),
            cores: Cores::of(&client, number).filter(|_| planes),
            library,
            client,
            design,
            fault,
            number,
            multiprocessors,
            planes,
            pool,
        }
    }

    pub fn grid(&self, blocks: usize, threads: usize) -> Grid<'_, R> {
        Grid { client: &self.client, blocks, threads }
    }

    /// A grid of at least this many `threads`, for a kernel that gives each its own elements.
    pub fn flat(&self, threads: usize) -> Grid<'_, R> {
        self.grid(threads.div_ceil(FLAT), FLAT)
    }

    /// An unwritten matrix that tensor cores can take as an operand.
    pub fn aligned(&self, number: Number, [rows, columns]: [usize; 2]) -> Mat {
        self.pool.scratch(number, [rows, columns.next_multiple_of(WIDE)]).columns(0, columns)
    }

    /// The block that suits a sum along a row of `columns`.
    pub fn block(&self, columns: usize) -> ThreadBlock {
        ThreadBlock { groups: if columns > 256 { 8 } else { 1 }, planes: self.planes }
    }

    pub fn optional(&self, x: Option<&Mat>) -> RowsLaunch<f32, R> {
        x.unwrap_or(&self.unused).arg()
    }
}
