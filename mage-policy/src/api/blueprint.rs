//! A model before its weights are loaded: where they come from, and what they will take.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use burn::tensor::backend::Backend;
use serde::{Deserialize, Serialize};

use super::base::{Base, Origin};
use crate::engine::module::Skeleton;
use crate::engine::{EnginePlan, Footprint};
use crate::error::{Error, Result};
use crate::files::documents::{self, Documents};
use crate::files::hub::OnDownload;
use crate::files::tensors::Archive;
use crate::model::architecture::Architecture;
use crate::model::families;
use crate::model::layout::Tensors;
use crate::model::shape::Shape;
use crate::model::spec::{Id, Spec};
use crate::model::start::Start;
use crate::model::tiny::Tiny;
use crate::module::{Decoder, matrix};
use crate::settings::Settings;
use crate::text::{tokenizer, words};

pub(crate) const RECORD: &str = "policy.json";
pub(super) const WEIGHTS: &str = "weights.safetensors";

/// What a saved model says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PolicyRecord {
    pub origin: Origin,
    /// The type of a program's own module, which the other files do not describe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    pub lora_rank: usize,
    pub lora_alpha: f32,
    #[serde(default)]
    pub lora_layers: usize,
    /// CRC-32 of the frozen weights, which are not saved.
    pub base_checksum: u32,
    pub steps: u64,
    pub has_reference: bool,
    pub has_moments: bool,
}

pub(crate) struct SavedModel {
    pub dir: PathBuf,
    pub record: PolicyRecord,
    pub weights_only: bool,
}

/// A model's description, with its weights on disk but not yet in memory.
pub struct Blueprint {
    pub(crate) documents: Documents,
    architecture: Architecture,
    pub(crate) origin: Origin,
    /// A pretrained model's weights, where any of them are needed.
    pub(crate) base: Option<Base>,
    pub(crate) saved: Option<SavedModel>,
}

impl Blueprint {
    /// A model with random weights, and a word-level tokenizer built from `corpus`.
    pub fn tiny<'a>(
        tiny: &Tiny,
        corpus: impl IntoIterator<Item = &'a str>,
        seed: u64,
    ) -> Result<Self> {
        let (tokenizer, tokens) = words::tokenizer(corpus)
            .map_err(|e| Error::Failed(format!("cannot build a tokenizer: {e}")))?;
        let config = tiny.config(tokens, words::STOP);
        let architecture = families::read(&config).map_err(|cause| {
            Error::Input(format!("the tiny model's dimensions are wrong: {cause}"))
        })?;
        let origin =
            Origin::Random(Start { seed, induction: tiny.induction, lookup: tiny.induction });
        let mut documents = Documents::default();
        documents.set(documents::CONFIG, &config);
        documents.set(documents::TOKENIZER, &tokenizer);
        documents.set(documents::TOKENIZER_CONFIG, &words::config());
        Ok(Self { documents, architecture, origin, base: None, saved: None })
    }

    /// A Hugging Face model or a PEFT adapter of one, from a folder or else by its hub id, which
    /// `@revision` may follow. The hub is asked only if the cache does not hold the whole model.
    pub fn pretrained(model: &str, on_download: &OnDownload) -> Result<Self> {
        let (base, origin) = Base::locate(model, None, on_download)?;
        let mut documents = Documents::read(&base.dir)?;
        if let Some((_, dir)) = &base.adapter {
            let config = documents.text(documents::CONFIG).unwrap_or_default().to_owned();
            documents = documents.under(dir)?;
            documents.set_text(documents::CONFIG, &config);
        }
        if let Some(text) = families::text_config(&documents.json(documents::CONFIG)?) {
            documents.set(documents::CONFIG, &text);
        }
        tokenizer::supply_template(&mut documents)?;
        let mut blueprint = Self::read(documents, origin)?;
        let base = base.of(&blueprint.architecture);
        // As in transformers, a saved head that differs from the embedding outweighs the setting.
        let model = &blueprint.architecture;
        if model.tied
            && (base.has_adapted_head() || base.files(model)?.has_own_head(&model.embedding())?)
        {
            let mut config = blueprint.documents.json(documents::CONFIG)?;
            config["tie_word_embeddings"] = false.into();
            blueprint.architecture.tied = false;
            blueprint.documents.set(documents::CONFIG, &config);
        }
        Ok(Self { base: Some(base), ..blueprint })
    }

    /// The checkpoint that [`Policy::save`](crate::Policy::save) wrote to `dir`. Under LoRA the base
    /// model is read from `base` if that is given, and otherwise from where it first came.
    pub fn saved(dir: &Path, base: Option<&str>, on_download: &OnDownload) -> Result<Self> {
        let record: PolicyRecord = documents::read_json(&dir.join(RECORD))?;
        let mut blueprint = Self::read(Documents::read(dir)?, record.origin.clone())?;
        if let (Origin::Pretrained { model, revision }, 1..) = (&record.origin, record.lora_rank) {
            let (base, origin) =
                Base::locate(base.unwrap_or(model), revision.as_deref(), on_download)?;
            blueprint.documents.carry_from(base.tokenizer_dir())?;
            blueprint.base = Some(base.of(&blueprint.architecture));
            blueprint.origin = origin;
        }
        Ok(Self {
            saved: Some(SavedModel { dir: dir.into(), record, weights_only: false }),
            ..blueprint
        })
    }

    /// Uses this Jinja chat template, in place of the model's own, or of the plain one that a base
    /// model gets. Checkpoints and exports carry it on.
    pub fn with_template(mut self, template: &str) -> Self {
        self.documents.set_text(documents::TEMPLATE, template);
        self
    }

    /// Loads only a checkpoint's weights, without its reference model and its optimiser state.
    pub fn weights_only(mut self) -> Self {
        self.saved.iter_mut().for_each(|saved| saved.weights_only = true);
        self
    }

    /// The memory that the model will take under `settings`, and the batch and cache sizes that fit.
    pub fn memory(&self, settings: &Settings) -> Result<Footprint> {
        Ok(self.choose(settings)?.1)
    }

    /// The size of the vocabulary: the number of rows in the embedding.
    pub fn vocabulary(&self) -> usize {
        self.architecture.vocabulary
    }

    /// Loads the model as a Burn module on `device`, in f32, with any LoRA adapters of a checkpoint.
    pub fn module<B: Backend>(&self, device: &B::Device) -> Result<Decoder<B>> {
        self.check_built_in()?;
        let mut settings = Settings::default();
        if let Some(SavedModel { record, .. }) = &self.saved {
            settings.lora_rank = record.lora_rank;
            settings.lora_alpha = record.lora_alpha;
            settings.lora_layers = record.lora_layers;
        }
        let (module, outline) = Decoder::outline(&self.architecture, &settings, device);
        let first = self.first_values(outline.specs.clone().into(), &settings)?;
        let trained = self.trained()?;
        let load = |(id, spec): (Id, &Spec)| {
            let values = trained
                .as_ref()
                .filter(|_| spec.trains)
                .map_or_else(|| first(id), |file| file.read(spec))?;
            Ok(matrix(values, spec.shape, device))
        };
        let tensors = outline.specs.iter().enumerate().map(load).collect::<Result<Vec<_>>>()?;
        Ok(Skeleton::outlined(module, &outline).into_module(&tensors))
    }

    /// Whether a PEFT adapter is merged into the base as that is read.
    pub(super) fn began_as_adapter(&self) -> bool {
        self.base.as_ref().is_some_and(|base| base.adapter.is_some())
    }

    /// Fails if it was saved with frozen weights of another `checksum`.
    pub(super) fn check_base(&self, checksum: u32) -> Result<()> {
        let Some(saved) =
            self.saved.as_ref().filter(|saved| saved.record.base_checksum != checksum)
        else {
            return Ok(());
        };
        let cause = format!(
            "these are not the weights that the adapter in {} was trained on",
            saved.dir.display()
        );
        Err(Error::file(self.base.as_ref().map_or(&saved.dir, |base| &base.dir), cause))
    }

    /// The tensors that train, if it was saved.
    pub(super) fn trained(&self) -> Result<Option<Archive>> {
        self.saved.as_ref().map(|saved| Archive::file(&saved.dir.join(WEIGHTS))).transpose()
    }

    /// Gives each tensor as it was before any training.
    pub(super) fn first_values(
        &self,
        specs: Arc<[Spec]>,
        settings: &Settings,
    ) -> Result<impl Fn(Id) -> Result<Vec<f32>>> {
        let pretrained =
            self.base.as_ref().map(|base| base.archive(&self.architecture)).transpose()?;
        let merged = self.base.as_ref().and_then(|base| Some(&base.adapter.as_ref()?.0));
        merged.iter().try_for_each(|adapter| adapter.check_all_used(&specs))?;
        pretrained.iter().try_for_each(|archive| archive.check_all_used(&specs))?;
        let random = match (&self.origin, Shape::of(&self.architecture, settings.context)) {
            (Origin::Random(start), Ok(shape)) => {
                let layout =
                    Tensors::new(&shape, settings.lora_rank, settings.frozen_layers(shape.layers));
                Some((*start, shape, layout))
            }
            _ => None,
        };
        Ok(move |id: Id| match (&specs[id], &pretrained, &random) {
            (spec, Some(pretrained), _) if !spec.is_adapter() => {
                let mut values = pretrained.read(spec)?;
                merged.iter().try_for_each(|adapter| adapter.merge(spec, &mut values))?;
                Ok(values)
            }
            (spec, _, Some((start, shape, layout))) if !spec.is_adapter() => {
                Ok(start.values(shape, layout, id))
            }
            (spec, ..) => Ok(spec.initial(settings.seed)),
        })
    }

    fn read(documents: Documents, origin: Origin) -> Result<Self> {
        let architecture = families::read(&documents.json(documents::CONFIG)?)
            .map_err(|cause| documents.error(documents::CONFIG, cause))?;
        Ok(Self { documents, architecture, origin, base: None, saved: None })
    }

    pub(super) fn choose(&self, settings: &Settings) -> Result<(EnginePlan, Footprint)> {
        self.check_built_in()?;
        self.check(settings, self.architecture.layers.len())?;
        let unmerged = self.base.as_ref().filter(|base| base.adapter.is_none());
        let archive = unmerged.map(|base| base.files(&self.architecture)).transpose()?;
        EnginePlan::make(
            &self.architecture,
            settings,
            archive.is_some_and(|archive| archive.is_bf16()),
        )
    }

    fn check_built_in(&self) -> Result<()> {
        match &self.saved {
            Some(SavedModel { dir, record: PolicyRecord { module: Some(module), .. }, .. }) => {
                Err(Error::file(
                    dir,
                    format!(
                        "it holds the Burn module `{module}`, which only its own program can load"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Whether `settings` suit it, in a model of this many `layers`.
    pub(super) fn check(&self, settings: &Settings, layers: usize) -> Result<()> {
        settings.check(self.architecture.positions)?;
        if let Some(SavedModel { dir, record, .. }) = &self.saved {
            let rank = record.lora_rank;
            let alpha = record.lora_alpha;
            if rank != settings.lora_rank || (rank > 0 && alpha != settings.lora_alpha) {
                return Err(Error::file(
                    dir,
                    format!(
                        "it was trained with lora_rank = {rank} and lora_alpha \
                         = {alpha}: use the same"
                    ),
                ));
            }
            let then = Settings { lora_layers: record.lora_layers, ..settings.clone() };
            if then.frozen_layers(layers) != settings.frozen_layers(layers) {
                let layers = record.lora_layers;
                let cause = format!("it was trained with lora_layers = {layers}: use the same");
                return Err(Error::file(dir, cause));
            }
        }
        Ok(())
    }
}
