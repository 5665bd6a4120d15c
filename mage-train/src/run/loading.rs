//! Loading a run's model, if its device can hold it.

use mage_policy::{Backend, Blueprint, Device, Memory, Model, Moments, Precision, Settings};

use super::{Event, Observer};
use crate::error::Result;
use crate::{Config, Error};

/// Says what the model will take, and refuses one that the device cannot hold.
pub(super) fn load(
    blueprint: Blueprint,
    config: &Config,
    device: Device,
    observer: &mut dyn Observer,
) -> Result<Model> {
    let mut settings = config.settings(device);
    settings.reference = config.has_kl();
    let memory = blueprint.memory(&settings)?;
    observer.observe(Event::Memory(memory));
    if let Some(available) = memory.available.filter(|_| !memory.fits()) {
        return Err(Error::Input(format!(
            "the model needs up to {:.1} GB, and {} has {:.1} GB for it: {}",
            memory.peak() as f64 / 1e9,
            settings.device,
            available as f64 / 1e9,
            remedies(&settings, &memory).join(", or "),
        )));
    }
    Ok(Model::load(blueprint, &settings)?)
}

/// The changes that would lower the peak, by their keys.
fn remedies(settings: &Settings, memory: &Memory) -> Vec<&'static str> {
    let on_gpu = settings.device.backend != Backend::Cpu;
    let (every_weight, backward) = (settings.lora_rank == 0, memory.activations > memory.sampling);
    let is_set = |size: usize| size != Settings::PLANNED;
    let all = [
        (!backward && is_set(settings.cache_tokens), "set policy.cache_tokens lower or to 0"),
        (is_set(settings.micro_batch), "set policy.micro_batch lower or to 0"),
        (backward && !settings.recompute, "turn on policy.recompute"),
        (on_gpu && settings.precision == Precision::F32, "set policy.precision to auto"),
        (on_gpu && every_weight && settings.moments == Moments::F32, "set policy.moments to bf16"),
        (every_weight, "set policy.lora_rank"),
        (true, "lower prompt.max_tokens, policy.action_tokens and policy.note_tokens"),
        (true, "choose a smaller policy.model"),
    ];
    all.into_iter().filter_map(|(helps, remedy)| helps.then_some(remedy)).collect()
}
