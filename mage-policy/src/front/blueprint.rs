//! A model before its weights are loaded: where they come from, and what they will take.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::engine::{Memory, plan};
use crate::error::{Error, Result};
use crate::files::documents::{self, Documents};
use crate::files::hub::{self, OnDownload};
use crate::model::Design;
use crate::model::shape::{Shape, Tiny};
use crate::settings::Settings;
use crate::text::words;

pub(crate) const RECORD: &str = "policy.json";

/// Where the weights that a model started from are found.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    Random {
        seed: u64,
    },
    /// A hub id or a folder.
    Pretrained {
        model: String,
    },
}

/// What a saved model says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub origin: Origin,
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

pub(crate) struct Saved {
    pub dir: PathBuf,
    pub record: Record,
    pub weights_only: bool,
}

/// A model's description, with its weights on disk but not yet in memory.
pub struct Blueprint {
    pub(crate) documents: Documents,
    pub(crate) shape: Shape,
    pub(crate) origin: Origin,
    /// The folder of a pretrained model's weights, where any of them are needed.
    pub(crate) base: Option<PathBuf>,
    pub(crate) saved: Option<Saved>,
}

impl Blueprint {
    /// A model with random weights, whose words are those of `corpus`.
    pub fn tiny<'a>(
        tiny: &Tiny,
        corpus: impl IntoIterator<Item = &'a str>,
        seed: u64,
    ) -> Result<Self> {
        let (tokenizer, tokens) = words::tokenizer(corpus)
            .map_err(|e| Error::Failed(format!("cannot build a tokenizer: {e}")))?;
        let config = tiny.config(tokens, words::STOP);
        let shape = Shape::parse(&config).map_err(|cause| {
            Error::Input(format!("the tiny model's dimensions are wrong: {cause}"))
        })?;
        let mut documents = Documents::default();
        documents.set(documents::CONFIG, &config);
        documents.set(documents::TOKENIZER, &tokenizer);
        documents.set(documents::TOKENIZER_CONFIG, &words::config());
        Ok(Self { documents, shape, origin: Origin::Random { seed }, base: None, saved: None })
    }

    /// A Hugging Face chat model, from a folder or else by its hub id. The hub is asked only
    /// if the cache does not hold the whole model.
    pub fn pretrained(model: &str, on_download: &OnDownload) -> Result<Self> {
        let (dir, model) = locate(model, on_download)?;
        Ok(Self { base: Some(dir.clone()), ..Self::read(&dir, Origin::Pretrained { model })? })
    }

    /// What [`Policy::save`](crate::Policy::save) wrote to `dir`. Under LoRA the base is read from
    /// `base` if that is given, and otherwise from where it first came.
    pub fn saved(dir: &Path, base: Option<&str>, on_download: &OnDownload) -> Result<Self> {
        let record: Record = documents::read_json(&dir.join(RECORD))?;
        let mut blueprint = Self::read(dir, record.origin.clone())?;
        if let (Origin::Pretrained { model }, 1..) = (&mut blueprint.origin, record.lora_rank) {
            let (dir, name) = locate(base.unwrap_or(model), on_download)?;
            (blueprint.base, *model) = (Some(dir), name);
        }
        Ok(Self {
            saved: Some(Saved { dir: dir.into(), record, weights_only: false }),
            ..blueprint
        })
    }

    /// Leaves out a saved model's reference and optimiser.
    pub fn weights_only(mut self) -> Self {
        self.saved.iter_mut().for_each(|saved| saved.weights_only = true);
        self
    }

    /// The memory that the model will take under `settings`, and the sizes chosen to fit it.
    pub fn memory(&self, settings: &Settings) -> Result<Memory> {
        Ok(self.design(settings)?.1)
    }

    fn read(dir: &Path, origin: Origin) -> Result<Self> {
        let documents = Documents::read(dir)?;
        let shape = Shape::parse(&documents.json(documents::CONFIG)?)
            .map_err(|cause| documents.error(documents::CONFIG, cause))?;
        Ok(Self { documents, shape, origin, base: None, saved: None })
    }

    pub(crate) fn design(&self, settings: &Settings) -> Result<(Design, Memory)> {
        settings.check(self.shape.layers, self.shape.positions)?;
        if let Some(Saved { dir, record, .. }) = &self.saved {
            let (rank, alpha) = (record.lora_rank, record.lora_alpha);
            if rank != settings.lora_rank || (rank > 0 && alpha != settings.lora_alpha) {
                return Err(Error::file(
                    dir,
                    format!(
                        "it was trained with lora_rank = {rank} and lora_alpha \
                         = {alpha}: use the same"
                    ),
                ));
            }
            let adapted = |layers| if layers == 0 { self.shape.layers } else { layers };
            if adapted(record.lora_layers) != adapted(settings.lora_layers) {
                let layers = record.lora_layers;
                let cause = format!("it was trained with lora_layers = {layers}: use the same");
                return Err(Error::file(dir, cause));
            }
        }
        plan(&self.shape, settings)
    }
}

/// A model's folder, and a name that finds it again from any working directory.
fn locate(model: &str, on_download: &OnDownload) -> Result<(PathBuf, String)> {
    if Path::new(model).is_dir() {
        let absolute = std::path::absolute(model).map_err(|error| Error::file(model, error))?;
        Ok((model.into(), absolute.to_string_lossy().into()))
    } else if hub::is_id(model) {
        Ok((hub::fetch(model, on_download)?, model.into()))
    } else {
        Err(Error::file(
            model,
            "it is neither a folder nor a hub id such as `HuggingFaceTB/SmolLM2-135M-Instruct`",
        ))
    }
}
