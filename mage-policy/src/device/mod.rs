//! Finding a device, without the panics that Burn's back ends give where a driver is missing.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod fault;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

pub(crate) use self::fault::Fault;
use crate::error::{Error, Result};

/// A 16-bit float.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only CUDA has bf16"))]
pub(crate) enum Half {
    Bf16,
    F16,
}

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
    /// Its number among its back end's.
    pub index: usize,
    /// What its driver calls it.
    pub name: String,
    /// Whether it is a GPU imitated on the processor, which `auto` never takes.
    pub software: bool,
    /// Whether it is a GPU built into the processor, which shares its memory.
    pub integrated: bool,
    /// The bytes of memory that a model may plan for, where that is known. It starts as all that a
    /// GPU has. Lower it to leave room for others.
    pub memory: Option<u64>,
    /// Tells the devices of one machine apart, however each process numbers them.
    pub id: String,
    #[serde(skip)]
    half: Option<Half>,
    #[serde(skip)]
    largest_buffer: u64,
    /// The compiler and its target, on which compiled kernels depend.
    #[serde(skip)]
    target: String,
}

impl Device {
    /// The processor, with as many threads as Rayon has.
    pub fn cpu() -> Self {
        let threads = rayon::current_num_threads();
        let name = format!("{threads} thread{}", if threads == 1 { "" } else { "s" });
        Self {
            backend: Backend::Cpu,
            index: 0,
            name,
            software: false,
            integrated: false,
            memory: None,
            id: "cpu".into(),
            half: None,
            largest_buffer: u64::MAX,
            target: String::new(),
        }
    }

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

    /// Its best 16-bit type. Every device with bf16 has f16 too.
    pub(crate) fn half(&self) -> Option<Half> {
        self.half
    }

    /// The most bytes that one tensor may have.
    pub(crate) fn largest_buffer(&self) -> u64 {
        self.largest_buffer
    }

    /// A plain file name that is the same wherever the same kernels are compiled and are as fast.
    #[cfg(feature = "cubecl")]
    pub(crate) fn model(&self) -> String {
        let words = format!("{} {} {}", self.backend, self.name, self.target);
        words.trim().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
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

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Backend::Cpu => write!(f, "cpu ({})", self.name),
            backend => {
                let kind = if self.integrated { ", integrated" } else { "" };
                write!(f, "{backend}:{} ({}{kind})", self.index, self.name)
            }
        }
    }
}

/// The cards that NVIDIA's driver has, by name.
#[cfg(feature = "cuda")]
fn nvidia_cards() -> Vec<String> {
    cuda::names()
}

/// The same, as Linux tells them.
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

fn host_memory() -> Option<u64> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    Some(System::new_with_specifics(memory).total_memory()).filter(|&bytes| bytes > 0)
}
