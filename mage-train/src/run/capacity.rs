//! Whether a run's batches and its model fit in memory.

use std::sync::Arc;

use mage_policy::{Backend, Blueprint, Device, Footprint, Moments, Precision, Settings};

use crate::data::MetaEpisode;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::ranks::Ranks;
use crate::session::{Event, Observer};

/// Refuses a batch that this machine cannot hold, if each meta-episode is like `sample`.
pub(super) fn check_batches(plan: &Plan, sample: &MetaEpisode, ranks: usize) -> Result<()> {
    let recipe = &plan.recipe;
    let turns = sample.turns.iter();
    let bytes: usize = turns
        .map(|turn| size_of_val(turn) + turn.prompt.len() + size_of_val(&turn.prompt_ids[..]))
        .sum();
    let episode = bytes as f64 / sample.episodes.len() as f64;
    let training = recipe.train.tasks.div_ceil(ranks) * recipe.train.group;
    let evaluation =
        recipe.eval.batch.min(recipe.eval.tasks.max(recipe.eval.validation_tasks) as usize);
    let available = Device::cpu().available().map_or(f64::MAX, |bytes| bytes as f64);
    for (key, count) in [
        ("train.tasks", training),
        ("eval.batch", evaluation),
        ("warm_start.tasks", recipe.warm_start.tasks),
    ] {
        let needed = count as f64 * episode * f64::from(recipe.meta.episodes);
        if needed > available {
            let needed = needed / 1e9;
            let available = available / 1e9;
            return Err(plan.error(key, format!(
                "the prompts of {count} meta-episodes take about {needed:.0} GB, and this machine has {available:.0} GB"
            )));
        }
    }
    Ok(())
}

/// The settings to train `blueprint` with. Says what it will take, and refuses one that the device
/// cannot hold.
pub(super) fn plan(
    blueprint: &Blueprint,
    plan: &Plan,
    device: Device,
    ranks: Ranks,
    observer: &mut dyn Observer,
) -> Result<Settings> {
    let mut settings = plan.settings(device);
    settings.reference = plan.reads_reference();
    settings.peers = (ranks.size() > 1).then(|| Arc::new(ranks) as _);
    let memory = blueprint.memory(&settings)?;
    observer.observe(Event::Memory(memory));
    if let Some(available) = memory.available.filter(|_| !memory.fits()) {
        return Err(Error::Input(format!(
            "the model needs up to {:.1} GB, and {} has {:.1} GB for it: {}",
            memory.peak() as f64 / 1e9,
            if settings.device.backend == Backend::Cpu {
                "this machine".into()
            } else {
                settings.device.to_string()
            },
            available as f64 / 1e9,
            remedies(&settings, &memory).join(", or "),
        )));
    }
    Ok(settings)
}

/// The changes that would lower the peak, by their keys.
fn remedies(settings: &Settings, memory: &Footprint) -> Vec<&'static str> {
    let on_gpu = settings.device.backend != Backend::Cpu;
    let every_weight = settings.lora_rank == 0;
    let can_round = !every_weight && memory.tuned && settings.precision != Precision::Int4;
    let backward = memory.activations > memory.sampling;
    let is_set = |size: usize| size != Settings::PLANNED;
    let all = [
        (!backward && is_set(settings.cache_tokens), "set policy.cache_tokens lower or to 0"),
        (is_set(settings.micro_batch), "set policy.micro_batch lower or to 0"),
        (backward && !settings.recompute, "turn on policy.recompute"),
        (on_gpu && settings.precision == Precision::F32, "set policy.precision to auto"),
        (on_gpu && every_weight && settings.moments == Moments::F32, "set policy.moments to bf16"),
        (every_weight, "set policy.lora_rank"),
        (on_gpu && every_weight && memory.tuned, "train on more GPUs"),
        (can_round && memory.precision == Precision::Int8, "set policy.precision to int4"),
        (can_round && memory.precision != Precision::Int8, "set policy.precision to int8 or int4"),
        (true, "lower prompt.max_tokens, policy.action_tokens and policy.note_tokens"),
        (true, "choose a smaller policy.model"),
    ];
    all.into_iter().filter_map(|(helps, remedy)| helps.then_some(remedy)).collect()
}
