//! Finding a device, without the panics that Burn's back ends give where a driver is missing.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use burn_tensor::DType;
use serde::Serialize;

use crate::Error;
use crate::engine::{Design, Engine, State};
use crate::error::Result;
use crate::kernels::fused::Fused;
use crate::kernels::portable::Portable;
use crate::layout::Id;

/// A family of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// The processor.
    Cpu,
    /// Vulkan or Metal, with the Cargo feature `wgpu`.
    Wgpu,
    /// NVIDIA, with the Cargo feature `cuda`.
    Cuda,
}

impl Backend {
    /// Every back end, the most wanted first.
    pub const ALL: &[Self] = &[Self::Cuda, Self::Wgpu, Self::Cpu];

    /// This back end's devices, the best first, or why there are none.
    pub fn devices(self) -> Result<Vec<Device>> {
        let found: Option<std::result::Result<Vec<(String, bool)>, String>> = match self {
            Self::Cpu => return Ok(vec![Device::cpu()]),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Some(crate::gpu::wgpu::list()),
            #[cfg(feature = "cuda")]
            Self::Cuda => Some(crate::gpu::cuda::list()),
            #[allow(unreachable_patterns, reason = "reached only where a feature is off")]
            _ => None,
        };
        let absent = || Err(format!("it is not compiled in: build with `--features {self}`"));
        let found = found
            .unwrap_or_else(absent)
            .map_err(|cause| Error::Backend(format!("cannot use {self}: {cause}")))?;
        let device = |(index, (name, software))| Device { backend: self, index, name, software };
        Ok(found.into_iter().enumerate().map(device).collect())
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
        })
    }
}

/// A device that was found. Parse one from `auto`, `cpu`, `wgpu` or `cuda`, with `:N` for an index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Device {
    /// Its family.
    pub backend: Backend,
    /// Its place in [`Backend::devices`].
    pub index: usize,
    /// What its driver calls it.
    pub name: String,
    /// Whether it is a GPU imitated on the processor, which `auto` never takes.
    pub software: bool,
}

impl Device {
    /// The processor, with as many threads as Rayon has.
    pub fn cpu() -> Self {
        let threads = rayon::current_num_threads();
        let name = format!("{threads} thread{}", if threads == 1 { "" } else { "s" });
        Self { backend: Backend::Cpu, index: 0, name, software: false }
    }

    /// The best real device.
    pub fn best() -> Self {
        let mut devices =
            Backend::ALL.iter().flat_map(|backend| backend.devices().unwrap_or_default());
        devices.find(|device| !device.software).unwrap_or_else(Self::cpu)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        if lower == "auto" {
            return Ok(Self::best());
        }
        let (name, index) = lower.split_once(':').unwrap_or((&lower, "0"));
        let backend = Backend::ALL.iter().find(|backend| backend.to_string() == name);
        let (Some(backend), Ok(index)) = (backend, index.parse::<usize>()) else {
            return Err(Error::Backend(format!(
                "unknown back end `{text}`: use auto, cpu, wgpu or cuda, or cuda:1 \
                 for a second device"
            )));
        };
        let devices = backend.devices()?;
        devices.get(index).cloned().ok_or_else(|| {
            let known: Vec<String> = devices.iter().map(Self::to_string).collect();
            Error::Backend(format!("there is no {backend}:{index}, only {}", known.join(", ")))
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Backend::Cpu => write!(f, "cpu ({})", self.name),
            backend => write!(f, "{backend}:{} ({})", self.index, self.name),
        }
    }
}

/// Puts a model on the device that its settings name.
pub(crate) fn engine(
    design: Arc<Design>,
    values: &mut dyn FnMut(Id) -> Result<Vec<f32>>,
) -> Result<Box<dyn Engine>> {
    let settings = &design.settings;
    let frozen = if settings.bf16() { DType::BF16 } else { DType::F32 };
    match settings.device.backend {
        Backend::Cpu if settings.portable => State::boxed(
            Portable::<burn_flex::Flex> { device: burn_flex::FlexDevice, frozen },
            design,
            values,
        ),
        Backend::Cpu => {
            State::boxed(Fused { threads: rayon::current_num_threads() }, design, values)
        }
        #[cfg(feature = "wgpu")]
        Backend::Wgpu => {
            let device = crate::gpu::wgpu::open(settings.device.index).map_err(Error::Backend)?;
            State::boxed(Portable::<burn_wgpu::Wgpu> { device, frozen }, design, values)
        }
        #[cfg(feature = "cuda")]
        Backend::Cuda => {
            let device = burn_cuda::CudaDevice::new(settings.device.index);
            State::boxed(Portable::<burn_cuda::Cuda> { device, frozen }, design, values)
        }
        #[allow(unreachable_patterns, reason = "reached only where a feature is off")]
        backend => Err(Error::Backend(format!("{backend} is not compiled in"))),
    }
}

/// Runs `work`, turning a panic into an error: Burn reports a lost device or full memory that way.
pub(crate) fn guarded<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if device.backend == Backend::Cpu {
        return work();
    }
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str);
        let cause = cause.or(panic.downcast_ref::<&str>().copied());
        Err(Error::Failed(format!(
            "{device} failed: {}. If it ran out of memory, lower micro_batch or cache_tokens, or \
             turn on recompute",
            cause.unwrap_or("no cause given")
        )))
    })
}
