//! The memory that a model takes, and what its device allows.

use serde::Serialize;

use crate::device::Backend;
use crate::error::{Error, Result};
use crate::settings::{Precision, Settings};

/// Of a GPU's free memory, the hundredths that a model's tensors may take. The rest is for compiled
/// kernels, small transfers and rounding.
const USABLE: u64 = 95;
/// Of that, the hundredths that planned sizes fill.
const FILLED: u64 = 95;
/// What a GPU that does not tell its memory is planned for.
const ASSUMED: u64 = 4 << 30;

/// The most memory that a model's tensors take, in bytes, and the sizes that lead to it.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// Every weight, as the kernels read it.
    pub weights: u64,
    /// AdamW's moments, the reference model, and the f32 master copies of 16-bit weights that train.
    /// Among several ranks, the moments and master copies are this rank's shard.
    pub training: u64,
    /// Cached activations: the frozen layers' outputs, and a rollout's forward pass.
    pub kept: u64,
    /// A full KV cache, and the activations of a decoding step.
    pub sampling: u64,
    /// The gradient, and the micro-batches under way in a backward pass.
    pub activations: u64,
    /// What the device has for the model, where that is known.
    pub available: Option<u64>,
    /// The reference model, if it does not fit the device and is offloaded to the host's memory.
    pub parked: u64,
    /// The size of the KV cache, in tokens.
    pub cache_tokens: usize,
    /// The most tokens in one forward pass, unless a single sequence is longer.
    pub micro_batch: usize,
    /// What the settings' precision comes to on the device.
    pub precision: Precision,
    /// Whether the tuned engine runs the model. For the Burn module, the bytes are an estimate.
    pub tuned: bool,
    /// Something in the model that the tuned engine cannot run.
    pub tuned_lacks: Option<&'static str>,
}

impl Footprint {
    /// The peak. The KV cache is freed before a backward pass, so only the larger of the two counts.
    pub fn peak(&self) -> u64 {
        self.weights + self.training + self.kept + self.sampling.max(self.activations)
    }

    /// Whether the device has enough memory for the peak, as far as is known.
    pub fn fits(&self) -> bool {
        self.available.is_none_or(|available| self.peak() <= available)
    }

    pub(crate) fn check_sampling(&self) -> Result<()> {
        let needed = self.weights + self.sampling;
        match self.available.filter(|&available| needed > available) {
            None => Ok(()),
            Some(available) => Err(Error::Input(format!(
                "the model needs {:.1} GB to sample, and the device has {:.1} GB for it: lower \
                 cache_tokens, micro_batch or the context, or choose a smaller model",
                needed as f64 / 1e9,
                available as f64 / 1e9,
            ))),
        }
    }
}

/// The bytes that a model may take on its device.
pub(super) struct MemoryBudget {
    /// Where that is known.
    pub available: Option<u64>,
    /// What planned sizes may come to.
    pub filled: u64,
}

impl MemoryBudget {
    pub fn of(settings: &Settings) -> Self {
        let is_cpu = settings.device.backend == Backend::Cpu;
        let share = if is_cpu { 100 } else { USABLE };
        let available = settings.device.available().map(|bytes| bytes / 100 * share);
        let unknown = if is_cpu { u64::MAX } else { ASSUMED };
        Self { available, filled: available.unwrap_or(unknown) / 100 * FILLED }
    }
}

/// Burn's tensors lie in pages of a quarter of a CUDA device.
pub(super) fn largest_buffer(settings: &Settings) -> u64 {
    let device = &settings.device;
    let page = device.memory.filter(|_| settings.portable && device.backend == Backend::Cuda);
    device.largest_buffer.min(page.map_or(u64::MAX, |bytes| bytes / 4))
}

/// Refuses `what` if its `bytes` are more than the device allows in one buffer.
pub(super) fn check_buffer(
    settings: &Settings,
    bytes: u64,
    what: &str,
    remedy: &str,
) -> Result<()> {
    let buffer = largest_buffer(settings);
    if bytes <= buffer {
        return Ok(());
    }
    Err(Error::Input(format!(
        "{what} takes {} MB, and {} allows {} MB in one buffer: {remedy}",
        bytes.div_ceil(1_000_000),
        settings.device,
        buffer / 1_000_000,
    )))
}
