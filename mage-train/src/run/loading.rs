//! Where a run's model comes from, and whether its device can hold it.

use std::path::Path;

use mage_env::seed;
use mage_policy::{
    Backend, Blueprint, Device, Footprint, Model, Moments, OnDownload, Precision, Settings,
};

use super::{Checkpoint, Event, Observer, Run};
use crate::config::read_text;
use crate::error::Result;
use crate::{Config, Error, MetaEpisode, Trainer};

impl Trainer<'_> {
    /// The weights that the configuration starts from.
    pub fn blueprint(&self, observer: &mut dyn Observer) -> Result<Blueprint> {
        let (config, policy) = (self.config, &self.config.recipe.policy);
        config.refuse_served()?;
        if let Some(run) = Run::source_of(config)? {
            config.inherit(run.config())?;
            let from = run.blueprint(config.init_checkpoint()?, observer);
            let from = from.map_err(|error| config.error("train.init_from", error))?;
            let dir = run.dir().display();
            observer.observe(Event::Note(format!(
                "Starting from the model in {dir}, whose tokenizer is kept."
            )));
            return Ok(from);
        }
        let blueprint = if policy.model == "tiny" {
            let (corpus, seed) = (self.corpus()?, seed::derive("weights", &[config.recipe.seed]));
            let wording =
                corpus.iter().chain([&config.recipe.prompt.system]).filter(|text| !text.is_empty());
            Blueprint::tiny(&policy.tiny, wording.map(String::as_str), seed)?
        } else {
            Blueprint::pretrained(&policy.model, &observer.on_download())?
        };
        if policy.chat_template.as_os_str().is_empty() {
            return Ok(blueprint);
        }
        let template = read_text(&policy.chat_template, 1)
            .map_err(|e| config.error("policy.chat_template", e))?;
        Ok(blueprint.with_template(&template))
    }
}

impl Run {
    /// The weights of one checkpoint, once it has been verified.
    pub fn blueprint(
        &self,
        checkpoint: Checkpoint,
        observer: &mut dyn Observer,
    ) -> Result<Blueprint> {
        let dir = self.checkpoint(checkpoint, observer)?;
        Ok(self.config.saved_blueprint(&dir, &observer.on_download())?.weights_only())
    }

    /// Loads the weights of one checkpoint. Training may go on in the folder meanwhile.
    pub fn load(
        &self,
        checkpoint: Checkpoint,
        settings: &Settings,
        observer: &mut dyn Observer,
    ) -> Result<Model> {
        let _held = self.checkpoints.hold();
        Ok(Model::load(self.blueprint(checkpoint, observer)?, settings)?)
    }

    /// The run that `config` starts from, if it names one.
    pub(super) fn source_of(config: &Config) -> Result<Option<Self>> {
        let dir = Some(&config.recipe.train.init_from).filter(|dir| !dir.is_empty());
        dir.map(|dir| {
            Self::open(dir.as_ref()).map_err(|error| config.error("train.init_from", error))
        })
        .transpose()
    }
}

impl Config {
    /// The model that a run with this configuration saved in `dir`.
    pub(crate) fn saved_blueprint(
        &self,
        dir: &Path,
        on_download: &OnDownload,
    ) -> Result<Blueprint> {
        // The configuration's model, unless the weights came from another run, which knows its own.
        let recipe = &self.recipe;
        let base = recipe.train.init_from.is_empty().then_some(recipe.policy.model.as_str());
        Ok(Blueprint::saved(dir, base, on_download)?)
    }
}

/// Refuses a batch that this machine cannot hold, if each meta-episode is like `sample`.
pub(super) fn check_batches(config: &Config, sample: &MetaEpisode, ranks: usize) -> Result<()> {
    let (recipe, turns) = (&config.recipe, sample.turns.iter());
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
            let (needed, available) = (needed / 1e9, available / 1e9);
            return Err(config.error(key, format!(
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
    config: &Config,
    device: Device,
    observer: &mut dyn Observer,
) -> Result<Settings> {
    let mut settings = config.settings(device);
    settings.reference = config.has_kl();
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
