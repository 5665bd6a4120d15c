//! The sizes that a Burn module runs at, and an estimate of the memory that it then takes.

use std::sync::Arc;

use burn::backend::Flex;

use super::batches::{BatchLimits, KEYS_PER_TOKEN};
use crate::device::Backend;
use crate::engine::footprint::{Footprint, MemoryBudget, check_buffer};
use crate::error::Result;
use crate::model::SMALL_MODEL;
use crate::model::architecture::{Architecture, Block, Mixer};
use crate::model::spec::{self, Spec};
use crate::module::Decoder;
use crate::settings::{Precision, Settings};

/// The most logits that are held at once.
const LOGITS: usize = 1 << 23;
/// A cache gains nothing from more tokens than this.
const MODEST_CACHE: usize = 1 << 15;
/// Nor from more bytes, on the CPU.
const MODEST_CACHE_BYTES: u64 = 3 << 29;

/// All that stays the same through the life of a model that runs as a Burn module.
pub(crate) struct ModuleDesign {
    pub specs: Arc<[Spec]>,
    pub vocabulary: usize,
    /// With every size decided.
    pub settings: Settings,
    /// Whether frozen matrices are kept in bf16.
    pub narrows: bool,
    /// The most distributions that are held at once.
    pub head_rows: usize,
    /// The length past which LongRoPE changes its frequencies.
    pub long_after: usize,
}

impl ModuleDesign {
    /// For a module of which nothing is known but its tensors.
    pub fn new(specs: Arc<[Spec]>, vocabulary: usize, settings: &Settings) -> Result<Self> {
        let decided =
            |size: usize, usual: usize| if size == Settings::PLANNED { usual } else { size };
        let settings = Settings {
            portable: true,
            micro_batch: decided(settings.micro_batch, 1024),
            cache_tokens: decided(settings.cache_tokens, MODEST_CACHE).max(settings.context),
            ..settings.clone()
        };
        Ok(Self {
            specs,
            vocabulary,
            narrows: settings.half()?.is_some(),
            settings,
            head_rows: (LOGITS / vocabulary).clamp(1, 512),
            long_after: usize::MAX,
        })
    }

    /// For a built-in family, with the sizes that `settings` leave open fitted to the device.
    pub fn plan(model: &Architecture, settings: &Settings) -> Result<(Self, Footprint)> {
        let (_, outline) = Decoder::<Flex>::outline(model, settings, &Default::default());
        let mut design = Self::new(outline.specs.into(), model.vocabulary, settings)?;
        design.long_after = model.long_after().unwrap_or(usize::MAX);
        let budget = MemoryBudget::of(&design.settings);
        for spec in design.specs.iter() {
            let what = format!("`{}`", spec.name);
            check_buffer(&design.settings, 4 * spec.len() as u64, &what, "choose a smaller model")?;
        }
        let is_cpu = settings.device.backend == Backend::Cpu;
        loop {
            let memory = design.footprint(model, budget.available);
            let spare = budget.filled.saturating_sub(memory.weights + memory.training);
            let planned = &mut design.settings;
            let crowds =
                memory.sampling > if is_cpu { spare.min(MODEST_CACHE_BYTES) } else { spare };
            if crowds
                && settings.cache_tokens == Settings::PLANNED
                && planned.cache_tokens >= 8 * planned.context
            {
                planned.cache_tokens /= 2;
            } else if memory.activations > spare
                && settings.micro_batch == Settings::PLANNED
                && planned.micro_batch > 256
            {
                planned.micro_batch /= 2;
            } else {
                return Ok((design, memory));
            }
        }
    }

    pub(super) fn is_bf16(&self, spec: &Spec) -> bool {
        self.narrows && spec.is_large() && !spec.trains
    }

    /// How many batches run side by side. The CPU's threads share only large operations.
    pub(super) fn lanes(&self) -> usize {
        let is_small = spec::count(&self.specs).0 <= SMALL_MODEL;
        let is_cpu = self.settings.device.backend == Backend::Cpu;
        if is_cpu && is_small { rayon::current_num_threads() } else { 1 }
    }

    pub(super) fn limits(&self) -> BatchLimits {
        let tokens = self.settings.micro_batch;
        // A GPU takes about as long to launch a batch's kernels as to run them on a full one.
        let overhead = if self.settings.device.backend == Backend::Cpu { 64 } else { tokens };
        BatchLimits { tokens, overhead, long_after: self.long_after }
    }

    /// It leaves out a GPU's own pools.
    fn footprint(&self, model: &Architecture, available: Option<u64>) -> Footprint {
        let settings = &self.settings;
        let bytes = |spec: &Spec| spec.len() * if self.is_bf16(spec) { 2 } else { 4 };
        let trained = spec::count(&self.specs).1;
        let layers: Vec<LayerSize> = model
            .layers
            .iter()
            .map(|block| LayerSize::of(block, model.width, settings.context))
            .collect();
        let learning = &layers[settings.frozen_layers(layers.len())..];
        let graph = |layer: &LayerSize| layer.graph + KEYS_PER_TOKEN * layer.cached;
        let widest = layers.iter().map(graph).max().unwrap_or(0);
        let kept = match settings.recompute {
            true => learning.len() * model.width + widest,
            false => learning.iter().map(graph).sum(),
        };
        let cached: usize = layers.iter().map(|layer| layer.cached).sum();
        let logits = self.head_rows * self.vocabulary;
        let floats = |count: usize| 4 * count as u64;
        let trains = u64::from(settings.training);
        let rows = settings.micro_batch.max(settings.context);
        Footprint {
            parked: 0,
            weights: self.specs.iter().map(bytes).sum::<usize>() as u64,
            training: trains * floats((2 + usize::from(settings.reference)) * trained),
            kept: 0,
            // A layer's cache is copied as it grows.
            sampling: floats(
                settings.cache_tokens * (cached + 2 * cached / layers.len())
                    + settings.micro_batch * widest / 2
                    + 4 * logits,
            ),
            activations: trains
                * floats(self.lanes() * (2 * trained + rows * (kept + widest / 2) + 8 * logits)),
            available,
            cache_tokens: settings.cache_tokens,
            micro_batch: settings.micro_batch,
            precision: if self.narrows { Precision::Bf16 } else { Precision::F32 },
            tuned: false,
            tuned_lacks: None,
        }
    }
}

/// A layer's floats for each token.
struct LayerSize {
    /// What autodiff keeps.
    graph: usize,
    /// What the cache keeps, with a row's fixed state spread over the context.
    cached: usize,
}

impl LayerSize {
    fn of(block: &Block, width: usize, context: usize) -> Self {
        let (mixer, cached) = match &block.mixer {
            Mixer::Attention(attention) => {
                let heads = attention.heads;
                let keys = heads.key_values * heads.dim;
                (6 * (heads.queries * heads.dim + keys) + 3 * heads.queries * context, 2 * keys)
            }
            Mixer::Convolution { taps, .. } => (8 * width, (taps * width).div_ceil(context)),
            Mixer::Delta(delta) => {
                let state = delta.value_heads * delta.key_dim * delta.value_dim;
                let heads = delta.value_heads * (12 * (delta.key_dim + delta.value_dim) + 1536);
                (heads + state / 8, (2 * state).div_ceil(context))
            }
        };
        Self { graph: 10 * width + 6 * block.mlp.width + mixer, cached }
    }
}
