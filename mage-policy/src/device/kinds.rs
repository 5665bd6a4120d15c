//! Back ends and devices, as plain data.

use std::fmt;

use serde::Serialize;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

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
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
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
    /// Whether it is a GPU emulated in software, which `auto` never takes.
    pub software: bool,
    /// Whether it is a GPU built into the processor, which shares its memory.
    pub integrated: bool,
    /// The bytes of memory that a model may plan for, where that is known. It starts as all that a
    /// GPU has. Lower it to leave memory for other programs.
    pub memory: Option<u64>,
    /// Tells the devices of one machine apart, however each process numbers them.
    pub id: String,
    /// Its best 16-bit type. Every device with bf16 has f16 too.
    #[serde(skip)]
    pub(crate) half: Option<Half>,
    /// The most bytes that one tensor may have.
    #[serde(skip)]
    pub(crate) largest_buffer: u64,
    /// The compiler and its target, on which compiled kernels depend.
    #[serde(skip)]
    pub(super) target: String,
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

    /// A plain file name that is the same wherever the same kernels are compiled and are as fast.
    #[cfg(feature = "cubecl")]
    pub(crate) fn model(&self) -> String {
        let words = format!("{} {} {}", self.backend, self.name, self.target);
        words.trim().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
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

pub(super) fn host_memory() -> Option<u64> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    Some(System::new_with_specifics(memory).total_memory()).filter(|&bytes| bytes > 0)
}
