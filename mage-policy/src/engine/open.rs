//! Putting a model on the device that its settings name.

use std::sync::Arc;

use burn_tensor::DType;

use super::guarded::Guarded;
use super::interface::Engine;
use super::state::State;
use crate::device::{Backend, Fault};
use crate::error::{Error, Result};
use crate::kernels::cpu::Cpu;
use crate::kernels::ops::Ops;
use crate::kernels::portable::{Exact, Portable};
use crate::kernels::separate::Separate;
use crate::model::Design;
use crate::model::layout::Id;

type Source<'a> = &'a mut dyn FnMut(Id) -> Result<Vec<f32>>;

pub(crate) fn open(design: Arc<Design>, values: Source<'_>) -> Result<Box<dyn Engine>> {
    let (fault, settings) = (Fault::new(&design.settings.device), &design.settings);
    match (settings.device.backend, settings.portable) {
        (Backend::Cpu, false) => {
            composed(Cpu { threads: rayon::current_num_threads() }, design, values)
        }
        (Backend::Cpu, true) => {
            portable::<burn_flex::Flex>(burn_flex::FlexDevice, design, fault, values)
        }
        _ => {
            let engine = fault.guard(|| on_gpu(design, &fault, values))?;
            Ok(Box::new(Guarded { engine, fault }))
        }
    }
}

fn composed<O: Ops>(ops: O, design: Arc<Design>, values: Source<'_>) -> Result<Box<dyn Engine>> {
    let weights = Separate::load(&ops, design.clone(), values)?;
    Ok(State::boxed(ops, weights, design))
}

fn portable<B: Exact>(
    device: B::Device,
    design: Arc<Design>,
    fault: Fault,
    values: Source<'_>,
) -> Result<Box<dyn Engine>> {
    let frozen = if design.half.is_some() { DType::BF16 } else { DType::F32 };
    composed(Portable::<B> { device, frozen, fault }, design, values)
}

#[allow(unused_variables, reason = "used only where a feature is on")]
fn on_gpu(design: Arc<Design>, fault: &Fault, values: Source<'_>) -> Result<Box<dyn Engine>> {
    let index = design.settings.device.index;
    match design.settings.device.backend {
        #[cfg(feature = "wgpu")]
        Backend::Wgpu => {
            let device = crate::device::wgpu::open(index).map_err(Error::Backend)?;
            on_runtime::<burn_wgpu::WgpuRuntime, u32>(device, design, fault, values)
        }
        #[cfg(feature = "cuda")]
        Backend::Cuda => {
            let device = burn_cuda::CudaDevice::new(index);
            on_runtime::<cubecl::cuda::CudaRuntime, u8>(device, design, fault, values)
        }
        backend => Err(Error::Backend(format!("{backend} is not compiled in"))),
    }
}

/// `Flag` is what Burn's back end for this runtime keeps a boolean in.
#[cfg(feature = "cubecl")]
fn on_runtime<R: burn_cubecl::CubeRuntime, Flag: burn_cubecl::BoolElement>(
    device: R::Device,
    design: Arc<Design>,
    fault: &Fault,
    values: Source<'_>,
) -> Result<Box<dyn Engine>> {
    use crate::kernels::gpu::{Gpu, Slabs, connect};

    let client = connect::<R>(&device, &design.settings.device, fault)?;
    if design.settings.portable {
        let fault = fault.clone();
        return portable::<burn_cubecl::CubeBackend<R, f32, i32, Flag>>(
            device, design, fault, values,
        );
    }
    let kernels = Gpu::new(client, design.clone(), fault.clone());
    let weights = Slabs::load(&kernels, values)?;
    Ok(State::boxed(kernels, weights, design))
}
