//! Choosing the sizes that the settings leave to the device, and refusing what it cannot hold.

use super::memory::ModelSizes;
use crate::device::Backend;
use crate::engine::footprint::{Footprint, MemoryBudget, check_buffer, largest_buffer};
use crate::error::Result;
use crate::model::Design;
use crate::model::layout::Tensors;
use crate::model::paged::PAGE;
use crate::model::shape::Shape;
use crate::model::spec::Spec;
use crate::settings::Settings;

/// The tuned GPU kernels' cache holds at most this many sequences of the longest kind.
const SEQUENCES: usize = 256;
/// The CPU's kernels gain nothing from a cache of more tokens than this.
const MODEST_CACHE: usize = 1 << 17;
/// Nor from one of more bytes than this.
const MODEST_CACHE_BYTES: u64 = 3 << 29;
/// The most bytes of a rollout's forward pass that are kept. A backward pass that finds them there
/// holds no activations of its own, which for long prompts take as much.
const TRACE: u64 = 3 << 30;
const LEAST_MICRO_BATCH: usize = 256;
/// The CPU is no faster for micro-batches whose activations take more bytes than this.
const MODEST_ACTIVATIONS: usize = 1 << 30;

pub fn plan(
    shape: &Shape,
    settings: &Settings,
    has_bf16_base: bool,
) -> Result<(Design, Footprint)> {
    let device = &settings.device;
    let tuned = settings.is_tuned_gpu();
    let MemoryBudget { available, filled: budget } = MemoryBudget::of(settings);
    let buffer = largest_buffer(settings);

    let (logits, rows) = if tuned { ((budget / 256).min(1 << 27), 4096) } else { (1 << 23, 512) };
    let head_rows = (logits.min(buffer / 8) / shape.vocabulary as u64).clamp(1, rows);
    let mut design = Design {
        shape: shape.clone(),
        layout: Tensors::new(shape, settings.lora_rank, settings.frozen_layers(shape.layers)),
        settings: settings.clone(),
        half: settings.half()?,
        has_bf16_base,
        head_rows: 1 << head_rows.ilog2(),
        traced_rows: 0,
        parks_reference: false,
        budget: 0,
    };
    if let Some(peers) = settings.peers.as_ref().filter(|_| settings.training) {
        design.layout.shard(peers.rank(), peers.size());
    }
    if settings.cache_tokens == Settings::PLANNED {
        design.settings.cache_tokens = settings.context;
    }
    if tuned && settings.training && settings.reference && settings.lora_rank == 0 {
        if settings.micro_batch == Settings::PLANNED {
            design.settings.micro_batch = LEAST_MICRO_BATCH;
        }
        design.parks_reference = !Footprint::of(&design, available).fits();
    }
    if settings.micro_batch == Settings::PLANNED {
        // WGPU's devices are slower, and a desktop resets one that a launch keeps busy for long.
        let long = tuned && device.backend == Backend::Cuda;
        design.settings.micro_batch = match long {
            true => 8192,
            // Each micro-batch computes its shared trunk again, so it should be much the longer.
            false if design.is_integer_cpu() => {
                settings.context.next_power_of_two().clamp(1024, 4096)
            }
            false => 1024,
        };
        // Sampling's own work should not crowd out the cache.
        let too_large = |design: &Design| {
            let memory = Footprint::of(design, None);
            let activations = design.settings.micro_batch * design.taped_row();
            // A backward pass is planned for the longest sequence, however small the micro-batch.
            (memory.peak() > budget && design.settings.micro_batch > settings.context)
                || (settings.is_tuned_cpu() && activations > MODEST_ACTIVATIONS)
                || memory.sampling
                    > budget.saturating_sub(memory.weights + memory.training + memory.kept) / 4
                || design.settings.micro_batch as u64 * widest_row(design) > buffer
        };
        while design.settings.micro_batch > LEAST_MICRO_BATCH && too_large(&design) {
            design.settings.micro_batch /= 2;
        }
    }
    if settings.cache_tokens == Settings::PLANNED {
        design.settings.cache_tokens = largest_cache(&mut design, budget, buffer);
    }
    if settings.is_tuned_cpu() && settings.training && !settings.recompute {
        let spare = budget.saturating_sub(Footprint::of(&design, None).peak());
        let rows = TRACE.min(spare / 2) / ModelSizes::of(&design).traced_row(&design);
        design.traced_rows = design.cache_rows().min(rows as usize);
    }
    check_buffers(&design)?;
    let memory = Footprint::of(&design, available);
    design.budget = memory.peak();
    Ok((design, memory))
}

/// The bytes of a row of the widest activation.
fn widest_row(design: &Design) -> u64 {
    let ModelSizes { queries, keys, ffn, .. } = ModelSizes::of(design);
    let widest = (queries + 2 * keys).max(2 * ffn).max(design.shape.width as u64);
    4 * (widest + 3 * design.adapter_rows() as u64 + 8)
}

/// The most bytes in one buffer for each token of the cache.
fn widest_cached(design: &Design) -> u64 {
    let row = ModelSizes::of(design).cache_row();
    match design.layout.frozen_layers {
        0 => row,
        _ => 2 * row.max(4 * design.shape.width as u64),
    }
}

/// The most tokens worth caching that keep sampling within `budget`.
fn largest_cache(design: &mut Design, budget: u64, buffer: u64) -> usize {
    let sizes = ModelSizes::of(design);
    let context = design.settings.context;
    let page = PAGE as usize;
    let worthwhile = match design.settings.is_tuned_gpu() {
        true => (SEQUENCES * context).min(1 << 24),
        false => {
            MODEST_CACHE.min((MODEST_CACHE_BYTES / sizes.cache_token()) as usize).max(4 * context)
        }
    };
    let most = (worthwhile as u64).min(buffer / widest_cached(design)) as usize;
    let choices: Vec<usize> = (page..=most).step_by(page).collect();
    let fitting = choices.partition_point(|&tokens| {
        design.settings.cache_tokens = tokens;
        let memory = Footprint::of(design, None);
        // The frozen layers' results grow with the cache, and stay through a backward pass.
        let sampling = memory.weights + memory.training + memory.kept + memory.sampling;
        budget >= if memory.kept > 0 { memory.peak() } else { sampling }
    });
    choices[..fitting].last().map_or(context, |&tokens| tokens.max(context))
}

/// Sets of tensors are split over buffers, but no one tensor is.
fn check_buffers(design: &Design) -> Result<()> {
    let sizes = ModelSizes::of(design);
    let settings = &design.settings;
    let layout = &design.layout;
    let within = |bytes, what: String, remedy| check_buffer(settings, bytes, &what, remedy);
    let joined = layout.layers[0].groups().map(|group| group.iter().map(|l| l.weight).collect());
    for ids in [vec![layout.embedding]].into_iter().chain(joined) {
        let specs = || ids.iter().map(|&id| &layout.tensors[id]);
        let trains = settings.training && specs().any(|spec| spec.trains);
        let number = if trains { 4 } else { sizes.number };
        let bytes = |spec: &Spec| match design.bits(spec) {
            Some(bits) => 4 * bits.words(spec.shape) as u64,
            None => number * ((spec.shape[0] + design.adapter_rows()) * spec.shape[1]) as u64,
        };
        let names: Vec<String> = specs().map(|spec| format!("`{}`", spec.name)).collect();
        let remedy = "choose a smaller model, or hold it in 16 bits with LoRA";
        within(specs().map(bytes).sum(), names.join(" with "), remedy)?;
    }
    let cache = design.cache_rows() as u64 * widest_cached(design);
    within(cache, "one layer of the cache".into(), "lower cache_tokens or the context")?;
    let rows = settings.micro_batch.max(if settings.training { settings.context } else { 0 });
    let what = format!("a layer's activations for {rows} tokens");
    within(rows as u64 * widest_row(design), what, "lower micro_batch or the context")
}
