//! How a model is held and run, and the memory that this takes.

use serde::{Deserialize, Serialize};

use crate::engine::Design;
use crate::error::Result;
use crate::kernels::portable::attention::PART;
use crate::layout::{Kind, Spec};
use crate::shape::Shape;
use crate::{Backend, Device, Error};

pub(crate) const MAX_CONTEXT: usize = 131_072;

/// The number type of frozen weights. Everything that trains is f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// bf16 for the base under LoRA on CUDA, and f32 otherwise.
    #[default]
    Auto,
    /// 32-bit floats.
    F32,
    /// Brain floats, for the base under LoRA on CUDA only.
    Bf16,
}

/// How a model is held and run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where it runs.
    pub device: Device,
    /// The number type of frozen weights.
    pub precision: Precision,
    /// The rank of the LoRA adapters on every projection; 0 trains every weight.
    pub lora_rank: usize,
    /// An adapter's output is scaled by `lora_alpha / lora_rank`.
    pub lora_alpha: f32,
    /// Seeds the adapters' starting values.
    pub seed: u64,
    /// The most tokens of a prompt and its response together.
    pub context: usize,
    /// The most tokens in one forward pass on one thread, unless a single sequence is longer.
    pub micro_batch: usize,
    /// The most tokens whose keys and values are kept while sampling, and at least `context`.
    pub cache_tokens: usize,
    /// Keep only each layer's input, and compute the layer again for its backward pass.
    pub recompute: bool,
    /// The chat template's thinking switch.
    pub thinking: bool,
    /// On the CPU, use the Burn kernels that GPUs use instead of the tuned ones.
    pub portable: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            device: Device::cpu(),
            precision: Precision::Auto,
            lora_rank: 0,
            lora_alpha: 16.0,
            seed: 0,
            context: 1024,
            micro_batch: 1024,
            cache_tokens: 65_536,
            recompute: false,
            thinking: false,
            portable: false,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self, shape: &Shape) -> Result<()> {
        let within = |name: &str, value: usize, least: usize, most: usize| match (least..=most)
            .contains(&value)
        {
            true => Ok(()),
            false => {
                Err(Error::Input(format!("{name} is {value}, but must be from {least} to {most}")))
            }
        };
        within(
            "the context (prompt and response)",
            self.context,
            2,
            MAX_CONTEXT.min(shape.positions),
        )?;
        within("micro_batch", self.micro_batch, 1, MAX_CONTEXT)?;
        within("cache_tokens", self.cache_tokens, 1, 1 << 24)?;
        within("lora_rank", self.lora_rank, 0, 1024)?;
        if !(self.lora_alpha > 0.0 && self.lora_alpha.is_finite()) {
            return Err(Error::Input(format!(
                "lora_alpha is {}, but must be positive",
                self.lora_alpha
            )));
        }
        if self.precision == Precision::Bf16 && !self.bf16_possible() {
            let (backend, rank) = (self.device.backend, self.lora_rank);
            return Err(Error::Input(format!(
                "bf16 is for a frozen base on CUDA, but the back end is {backend} and lora_rank \
                 is {rank}: use f32"
            )));
        }
        Ok(())
    }

    fn bf16_possible(&self) -> bool {
        self.device.backend == Backend::Cuda && self.lora_rank > 0
    }

    pub(crate) fn bf16(&self) -> bool {
        self.precision != Precision::F32 && self.bf16_possible()
    }

    pub(crate) fn adapter_scale(&self) -> f32 {
        self.lora_alpha / self.lora_rank.max(1) as f32
    }

    pub(crate) fn cache_rows(&self) -> usize {
        self.cache_tokens.max(self.context)
    }
}

/// The most memory that a model's tensors take, in bytes, worked out before any is allocated.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// Every weight.
    pub weights: u64,
    /// Gradients, AdamW's moments and the reference.
    pub training: u64,
    /// A full cache, and a decoding step's own work.
    pub sampling: u64,
    /// The micro-batches under way in a backward pass.
    pub activations: u64,
}

impl Memory {
    /// The peak. The cache is freed before a backward pass, so only the larger of the two counts.
    pub fn peak(&self) -> u64 {
        self.weights + self.training + self.sampling.max(self.activations)
    }

    pub(crate) fn of(design: &Design) -> Self {
        let Design { shape, layout, settings } = design;
        let tuned = settings.device.backend == Backend::Cpu && !settings.portable;
        let lanes =
            if tuned { design.training_lanes(rayon::current_num_threads()) } else { 1 } as u64;
        let halved =
            |spec: &Spec| settings.bf16() && matches!(spec.kind, Kind::Matrix | Kind::Embedding);
        let [layers, width, ffn, heads, cache, context] = [
            shape.layers,
            shape.width,
            shape.ffn,
            shape.heads.queries,
            settings.cache_rows(),
            settings.context,
        ]
        .map(|n| n as u64);
        let [queries, keys] =
            [shape.heads.queries, shape.heads.key_values].map(|n| (n * shape.heads.dim) as u64);
        // Padding adds at most half.
        let rows = (settings.micro_batch as u64).max(context) * if tuned { 2 } else { 3 } / 2;
        let layer = 4 * width + 3 * (queries + keys + ffn);
        let logits = (crate::head::CHUNK_LOGITS as u64).min(rows * shape.vocabulary as u64)
            * if tuned { 1 } else { 6 };
        // The portable path's masks, scores and gathered keys, for queries that see `span` keys.
        let dense =
            |span: u64| if tuned { 0 } else { span * (rows + 5 * PART as u64 * heads + 6 * keys) };
        let work = 2 * rows * layer + logits;
        let kept = rows * layers * if settings.recompute { width } else { layer };
        let span = rows + cache.min(PART as u64 * context) * 3 / 2;
        Self {
            weights: layout
                .tensors
                .iter()
                .map(|spec| spec.len() as u64 * if halved(spec) { 2 } else { 4 })
                .sum(),
            training: 4 * (3 + lanes) * layout.trained_parameters() as u64,
            sampling: 4 * ((cache + rows) * layers * 2 * keys + work + dense(span)),
            activations: 4 * lanes * (kept + work + dense(rows)),
        }
    }
}
