//! Finding a device, without the panics that Burn's back ends give where a driver is missing.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod fault;
mod kinds;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use std::str::FromStr;

#[cfg(feature = "cuda")]
use self::cuda::nvidia_cards;
pub(crate) use self::fault::DeviceFault;
pub(crate) use self::kinds::Half;
use self::kinds::host_memory;
pub use self::kinds::{Backend, Device};
use crate::error::{Error, Result};

impl Backend {
    /// This back end's devices, the best first, or why there are none.
    pub fn devices(self) -> Result<Vec<Device>> {
        let found: Option<std::result::Result<Vec<Device>, String>> = match self {
            Self::Cpu => return Ok(vec![Device::cpu()]),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Some(wgpu::list()),
            #[cfg(feature = "cuda")]
            Self::Cuda => Some(cuda::list()),
            #[allow(unreachable_patterns, reason = "reached only where a feature is off")]
            _ => None,
        };
        let absent = || Err(format!("it is not compiled in: turn on the Cargo feature `{self}`"));
        let found = found.unwrap_or_else(absent);
        found.map_err(|cause| Error::Backend(format!("cannot use {self}: {cause}")))
    }
}

impl Device {
    /// The best real device. It logs a warning for each NVIDIA card that it has to pass over.
    pub fn best() -> Self {
        let usable = |backend: &Backend| {
            let found = backend.devices().inspect_err(|cause| {
                let cards = if *backend == Backend::Cuda { nvidia_cards() } else { Vec::new() };
                cards.iter().for_each(|card| log::warn!("the GPU {card} is passed over: {cause}"));
            });
            found.unwrap_or_default()
        };
        let mut devices = Backend::ALL.iter().flat_map(usable);
        devices.find(|device| !device.software).unwrap_or_else(Self::cpu)
    }

    /// The bytes that a new model may take, where that is known.
    pub fn available(&self) -> Option<u64> {
        let found = match self.backend {
            Backend::Cpu => host_memory(),
            #[cfg(feature = "cuda")]
            Backend::Cuda => cuda::free_memory(self.index),
            _ => None,
        };
        found.into_iter().chain(self.memory).min()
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
        devices.iter().find(|device| device.index == index).cloned().ok_or_else(|| {
            let known: Vec<String> = devices.iter().map(Self::to_string).collect();
            Error::Backend(format!("there is no {backend}:{index}, only {}", known.join(", ")))
        })
    }
}

/// The names of NVIDIA's cards, as Linux tells them to a build without CUDA.
#[cfg(not(feature = "cuda"))]
fn nvidia_cards() -> Vec<String> {
    let name = |card: std::fs::DirEntry| {
        let about = std::fs::read_to_string(card.path().join("information")).ok()?;
        Some(about.lines().next()?.strip_prefix("Model:")?.trim().to_owned())
    };
    std::fs::read_dir("/proc/driver/nvidia/gpus")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(name)
        .collect()
}
