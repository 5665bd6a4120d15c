//! Fetching a model from the Hugging Face hub into the standard cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};

use crate::error::Result;
use crate::{Error, documents, tensors};

/// Told a file's name, the bytes fetched so far and the bytes in all, as a download goes on.
pub type OnDownload = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

struct Relay {
    name: String,
    listener: OnDownload,
}

impl ProgressHandler for Relay {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| {
                    (self.listener)(&self.name, file.bytes_completed, file.total_bytes)
                });
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => {
                (self.listener)(&self.name, *bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}

/// Whether `text` has the form `owner/name`.
pub(crate) fn is_id(text: &str) -> bool {
    let part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    text.split_once('/').is_some_and(|(owner, name)| part(owner) && part(name))
}

fn offline() -> bool {
    let on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .any(|name| std::env::var(name).is_ok_and(on))
}

/// The cached folder of the model `id`, with every file that we read.
pub(crate) fn fetch(id: &str, listener: &OnDownload) -> Result<PathBuf> {
    let fail = |name: &str, error: HFError| Error::file(Path::new(id).join(name), explain(&error));
    let (owner, name) = hf_hub::split_id(id);
    let repository = HFClientSync::new().map_err(|error| fail("", error))?.model(owner, name);
    let get = |name: &str| {
        let relay = Relay { name: name.into(), listener: listener.clone() };
        repository.download_file().filename(name).local_files_only(offline()).progress(relay).send()
    };
    let needed = |name: &str| get(name).map_err(|error| fail(name, error));
    let optional = |name: &str| match get(name) {
        Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
        other => other.map(Some).map_err(|error| fail(name, error)),
    };

    let config = needed(documents::CONFIG)?;
    // An unsupported model is refused before gigabytes of it are fetched.
    crate::shape::Shape::parse(&documents::read_json(&config)?)
        .map_err(|cause| Error::file(&config, cause))?;
    for name in &documents::ALL[1..] {
        if documents::OPTIONAL.contains(name) {
            optional(name)?
        } else {
            Some(needed(name)?)
        };
    }
    if optional(tensors::SINGLE)?.is_none() {
        match optional(tensors::INDEX)? {
            Some(index) => {
                tensors::shards(&index)?.iter().try_for_each(|shard| needed(shard).map(drop))?
            }
            None => drop(needed(tensors::SINGLE)?),
        }
    }
    Ok(config.parent().unwrap_or(&config).into())
}

fn explain(error: &HFError) -> String {
    match error {
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "the hub refused access: the model is gated, private or misspelt. Accept its terms on the hub, and set HF_TOKEN".into()
        }
        HFError::RepoNotFound { .. } | HFError::EntryNotFound { .. } => "the hub has no such file, and there is no such folder here".into(),
        HFError::LocalEntryNotFound { .. } if offline() => "it is not in the cache, and offline mode (HF_HUB_OFFLINE) is on".into(),
        other => format!("the download failed: {other}"),
    }
}
