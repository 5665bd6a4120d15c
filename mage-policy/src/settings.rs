//! How a model is held and run.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::device::{Backend, Device, Half};
use crate::error::{Error, Result};
use crate::peers::Peers;

pub(crate) const MAX_CONTEXT: usize = 131_072;

/// The data type of frozen weights, the KV cache and the inputs of matmuls. Sums, gradients and the
/// weights that the optimiser changes are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// The best 16-bit type that a GPU has. On the CPU's tuned engine it is `Int8` for a model of over
    /// four million weights with LoRA. Otherwise it is f32, and the CPU holds a frozen weight in bf16
    /// if that loses no bit of it.
    #[default]
    Auto,
    /// 32-bit floats, with no TF32.
    F32,
    /// bfloat16, on CUDA from sm_80.
    Bf16,
    /// IEEE half floats, on CUDA and on WGPU devices that have them.
    F16,
    /// Frozen weights in 8 bits, on the tuned engine. The CPU rounds a matmul's inputs to 8 bits too,
    /// and a GPU holds the rest as under `Auto`.
    Int8,
    /// As `Int8`, but with the layers' frozen weights in 4.5 bits.
    Int4,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The data type of AdamW's two moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Moments {
    /// 32-bit floats.
    #[default]
    F32,
    /// bfloat16, with stochastic rounding so that small changes add up. It halves the moments' memory
    /// on a GPU. The CPU rounds alike but saves nothing, and a Burn module keeps f32.
    Bf16,
}

/// How a model is held and run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where it runs.
    pub device: Device,
    /// The data type of frozen weights, the KV cache and the inputs of matmuls.
    pub precision: Precision,
    /// The data type of the optimiser's state.
    pub moments: Moments,
    /// The rank of the LoRA adapters on every projection; 0 trains every weight.
    pub lora_rank: usize,
    /// How many layers have adapters, counted from the last; 0, or more than there are, is all.
    pub lora_layers: usize,
    /// An adapter's output is scaled by `lora_alpha / lora_rank`.
    pub lora_alpha: f32,
    /// Seeds the adapters' starting values.
    pub seed: u64,
    /// The most tokens of a prompt and its response together.
    pub context: usize,
    /// The most tokens in one forward pass on one thread, unless a single sequence is longer. It
    /// may be [`Settings::PLANNED`].
    pub micro_batch: usize,
    /// The size of the KV cache in tokens, which is raised to at least `context`. It may be
    /// [`Settings::PLANNED`].
    pub cache_tokens: usize,
    /// Gradient checkpointing: keep only each layer's input, and recompute the layer for its
    /// backward pass.
    pub recompute: bool,
    /// Whether the chat template turns thinking on.
    pub thinking: bool,
    /// The system message of every prompt. If it is empty, there is none.
    pub system: String,
    /// Run the model as a Burn module, even if the tuned engine could run it.
    pub portable: bool,
    /// If false, the model only samples and scores, and no memory is set aside for learning.
    pub training: bool,
    /// If false, [`Policy::freeze_reference`](crate::Policy::freeze_reference) keeps no copy of the
    /// weights, and the reference is the present weights.
    pub reference: bool,
    /// The ranks that train it together. On the tuned engine it is then
    /// [sharded](crate::TrainedWeights::is_sharded).
    pub peers: Option<Arc<dyn Peers>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            device: Device::cpu(),
            precision: Precision::Auto,
            moments: Moments::F32,
            lora_rank: 0,
            lora_layers: 0,
            lora_alpha: 16.0,
            seed: 0,
            context: 1024,
            micro_batch: 1024,
            cache_tokens: 65_536,
            recompute: false,
            thinking: false,
            system: String::new(),
            portable: false,
            training: true,
            reference: true,
            peers: None,
        }
    }
}

impl Settings {
    /// As `micro_batch` or `cache_tokens`, lets the device's memory decide.
    pub const PLANNED: usize = usize::MAX - 1;

    /// For a model that allows a context of `positions`.
    pub(crate) fn check(&self, positions: usize) -> Result<()> {
        let within = |name: &str, value: usize, least: usize, most: usize| match (least..=most)
            .contains(&value)
        {
            true => Ok(()),
            false => {
                Err(Error::Input(format!("{name} is {value}, but must be from {least} to {most}")))
            }
        };
        within("the context (prompt and response)", self.context, 2, MAX_CONTEXT.min(positions))?;
        let given = |size: usize| if size == Self::PLANNED { 1 } else { size };
        within("micro_batch", given(self.micro_batch), 1, MAX_CONTEXT)?;
        within("cache_tokens", given(self.cache_tokens), 1, 1 << 24)?;
        within("lora_rank", self.lora_rank, 0, 1024)?;
        if !(self.lora_alpha > 0.0 && self.lora_alpha.is_finite()) {
            return Err(Error::Input(format!(
                "lora_alpha is {}, but must be positive",
                self.lora_alpha
            )));
        }
        Ok(())
    }

    /// The 16-bit type that `precision` comes to on the device, if any.
    pub(crate) fn half(&self) -> Result<Option<Half>> {
        let device = &self.device;
        // Burn's operations have no way to keep a backward pass within f16's range.
        let offered = match self.portable {
            true => device.half.filter(|&half| half == Half::Bf16 && self.lora_rank > 0),
            false => device.half,
        };
        let refuse = |what: &str| {
            let kernels = if self.portable { "a Burn module on " } else { "" };
            Err(Error::Input(format!("{what}, and not for {kernels}{device}: use auto or f32")))
        };
        match (self.precision, offered) {
            (Precision::F32, _) => Ok(None),
            (Precision::Auto, _) | (Precision::Bf16, Some(Half::Bf16)) => Ok(offered),
            (Precision::Bf16, _) => refuse(
                "bf16 is for a frozen base on CUDA, or any model on its tuned kernels, from sm_80 on",
            ),
            (Precision::F16, Some(_)) if !self.portable => Ok(Some(Half::F16)),
            (Precision::F16, _) => refuse("f16 is for the tuned kernels on a GPU that has it"),
            (Precision::Int8 | Precision::Int4, _) if self.portable => {
                refuse(&format!("{} is for the tuned engine", self.precision))
            }
            (Precision::Int8 | Precision::Int4, _) if self.training && self.lora_rank == 0 => {
                Err(Error::Input(format!(
                    "{} is for frozen weights, and with lora_rank = 0 every weight trains: raise \
                     lora_rank, or use auto or f32",
                    self.precision
                )))
            }
            (Precision::Int8 | Precision::Int4, _) => Ok(offered),
        }
    }

    /// Whether the tuned CPU kernels run it. Only they give a token the same bits in any batch.
    pub(crate) fn is_tuned_cpu(&self) -> bool {
        self.device.backend == Backend::Cpu && !self.portable
    }

    /// Whether the tuned GPU kernels run it.
    pub(crate) fn is_tuned_gpu(&self) -> bool {
        self.device.backend != Backend::Cpu && !self.portable
    }

    /// How many of a model's first `layers` have no adapter, where others do.
    pub(crate) fn frozen_layers(&self, layers: usize) -> usize {
        if self.lora_layers == 0 || self.lora_rank == 0 {
            0
        } else {
            layers.saturating_sub(self.lora_layers)
        }
    }

    pub(crate) fn adapter_scale(&self) -> f32 {
        self.lora_alpha / self.lora_rank.max(1) as f32
    }
}
