//! Finding the weights that a model starts from.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files::adapter::PeftAdapter;
use crate::files::documents;
use crate::files::hub::{Holding, OnDownload, Repository};
use crate::files::tensors::{self, Archive};
use crate::model::architecture::Architecture;
use crate::model::start::Start;

const GGUF: &str = "GGUF files are not read: name the model that they were made from, in safetensors. \
    To round its weights, set policy.precision to int8 or int4";

/// Where the weights that a model started from are found.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    Random(Start),
    /// A hub id or a folder.
    Pretrained {
        model: String,
        /// The commit that a hub id was at.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        revision: Option<String>,
    },
}

pub(crate) struct Base {
    pub dir: PathBuf,
    /// One that is merged into it, and its folder.
    pub adapter: Option<(PeftAdapter, PathBuf)>,
}

impl Base {
    /// Its tensors, under the names that `model` has for them.
    pub fn files(&self, model: &Architecture) -> Result<Archive> {
        Ok(Archive::model(&self.dir)?.renamed(model.rename))
    }

    /// Its [tensors](Self::files), with a tied head and embedding found under either name.
    pub fn archive(&self, model: &Architecture) -> Result<Archive> {
        let archive = self.files(model)?;
        let is_tied = model.tied || self.has_adapted_head();
        Ok(if is_tied { archive.tied(&model.embedding().name) } else { archive })
    }

    /// Gives any adapter's tensors the names that `model` has for them.
    pub fn of(self, model: &Architecture) -> Self {
        Self { adapter: self.adapter.map(|(own, dir)| (own.renamed(model.rename), dir)), ..self }
    }

    pub fn has_adapted_head(&self) -> bool {
        self.adapter.as_ref().is_some_and(|(adapter, _)| adapter.has_head())
    }

    pub fn tokenizer_dir(&self) -> &Path {
        let own = self
            .adapter
            .as_ref()
            .map(|(_, dir)| dir)
            .filter(|dir| dir.join(documents::TOKENIZER).exists());
        own.unwrap_or(&self.dir)
    }

    pub fn locate(
        model: &str,
        revision: Option<&str>,
        on_download: &OnDownload,
    ) -> Result<(Self, Origin)> {
        let (dir, origin) = locate(model, revision, Holding::LanguageModel, on_download)?;
        let Some(adapter) = PeftAdapter::find(&dir)? else {
            return Ok((Self { dir, adapter: None }, origin));
        };
        let has_weights =
            [tensors::SINGLE, tensors::INDEX].iter().any(|name| dir.join(name).exists());
        let base = match has_weights && dir.join(documents::CONFIG).exists() {
            true => dir.clone(),
            false => {
                locate(
                    &adapter.base,
                    adapter.revision.as_deref(),
                    Holding::LanguageModel,
                    on_download,
                )
                .map_err(|error| Error::file(&dir, format!("this adapter's base: {error}")))?
                .0
            }
        };
        if base != dir && PeftAdapter::find(&base)?.is_some() {
            return Err(Error::file(
                dir,
                "this adapter's base is an adapter too: merge that first",
            ));
        }
        Ok((Self { dir: base, adapter: Some((adapter, dir)) }, origin))
    }
}

/// Whether `path` is a GGUF file, or a folder whose only weights are such files.
fn is_only_gguf(path: &Path) -> bool {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let files =
        Vec::from_iter(entries.chain([path.into()]).filter(|file: &PathBuf| file.is_file()));
    let has = |end: &str| {
        files.iter().any(|file| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(end)))
    };
    has("gguf") && !has("safetensors")
}

/// A model's folder, and an origin that finds it again from any working directory.
pub(super) fn locate(
    model: &str,
    revision: Option<&str>,
    holding: Holding,
    on_download: &OnDownload,
) -> Result<(PathBuf, Origin)> {
    if is_only_gguf(model.as_ref()) {
        return Err(Error::file(model, GGUF));
    }
    if Path::new(model).is_dir() {
        let absolute = std::path::absolute(model).map_err(|error| Error::file(model, error))?;
        let origin =
            Origin::Pretrained { model: absolute.to_string_lossy().into(), revision: None };
        return Ok((model.into(), origin));
    }
    let pinned =
        revision.map(|revision| format!("{}@{revision}", model.split('@').next().unwrap_or(model)));
    let repository = Repository::parse(pinned.as_deref().unwrap_or(model)).ok_or_else(|| {
        let cause =
            "it is neither a folder nor a hub id such as `HuggingFaceTB/SmolLM2-135M-Instruct`";
        Error::file(model, cause)
    })?;
    let snapshot = Repository { holding, ..repository }.fetch(on_download).map_err(|error| {
        let is_gguf = repository.id.to_lowercase().contains("gguf");
        if is_gguf { Error::file(model, format!("{GGUF} ({error})")) } else { error }
    })?;
    let revision = Some(snapshot.commit);
    Ok((snapshot.dir, Origin::Pretrained { model: repository.id.into(), revision }))
}
