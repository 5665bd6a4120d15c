//! Fetching a model from the Hugging Face hub into the standard cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};

use crate::error::{Error, Result};
use crate::files::{documents, tensors};

/// Told a file's name, the bytes fetched so far and the bytes in all, as a download goes on.
pub type OnDownload = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

struct Relay {
    name: String,
    listener: OnDownload,
    /// The size that the hub gave for the file.
    announced: Arc<AtomicU64>,
}

impl ProgressHandler for Relay {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.announced.store(*total_bytes, Ordering::Relaxed);
            }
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

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The cache, which must hold each file or the hub's word that there is none.
    WholeCache,
    /// The cache, where an optional file that it lacks is taken not to exist.
    Offline,
    Hub,
}

/// The cached folder of the model `id`, with every file that we read.
pub(crate) fn fetch(id: &str, listener: &OnDownload) -> Result<PathBuf> {
    let from = |source| fetch_from(source, id, listener);
    if offline() {
        return from(Source::Offline);
    }
    // Cache first, so that a run resumes on the same weights though the hub has newer ones. A
    // mirror leaves no record of the files that do not exist, so the cache is also the last resort.
    from(Source::WholeCache)
        .or_else(|_| from(Source::Hub))
        .or_else(|error| from(Source::Offline).map_err(|_| error))
}

fn fetch_from(source: Source, id: &str, listener: &OnDownload) -> Result<PathBuf> {
    let fail = |name: &str, error: HFError| Error::file(Path::new(id).join(name), explain(&error));
    let (owner, name) = hf_hub::split_id(id);
    let repository = HFClientSync::new().map_err(|error| fail("", error))?.model(owner, name);
    let get = |name: &str| {
        let announced = Arc::new(AtomicU64::new(0));
        let relay =
            Relay { name: name.into(), listener: listener.clone(), announced: announced.clone() };
        let request = repository.download_file().filename(name).progress(relay);
        let path = request.local_files_only(source != Source::Hub).send()?;
        keep_if_whole(path, announced.load(Ordering::Relaxed))
    };
    let needed = |name: &str| get(name).map_err(|error| fail(name, error));
    let optional = |name: &str| match get(name) {
        Err(HFError::EntryNotFound { .. }) => Ok(None),
        Err(HFError::LocalEntryNotFound { .. }) if source == Source::Offline => Ok(None),
        other => other.map(Some).map_err(|error| fail(name, error)),
    };

    let config = needed(documents::CONFIG)?;
    // An unsupported model is refused before gigabytes of it are fetched.
    crate::model::shape::Shape::parse(&documents::read_json(&config)?)
        .map_err(|cause| Error::file(&config, cause))?;
    needed(documents::TOKENIZER)?;
    needed(documents::TOKENIZER_CONFIG)?;
    documents::OPTIONAL.into_iter().try_for_each(|name| optional(name).map(drop))?;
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

/// `hf-hub` caches whatever body a download ends in, an error page included, and for good.
fn keep_if_whole(path: PathBuf, announced: u64) -> std::result::Result<PathBuf, HFError> {
    let size = path.metadata()?.len();
    if size >= announced {
        return Ok(path);
    }
    let blob = path.canonicalize()?;
    std::fs::remove_file(&path)?;
    if blob.exists() {
        std::fs::remove_file(blob)?;
    }
    Err(HFError::Other(format!("only {size} of its {announced} bytes came. Try again")))
}

fn explain(error: &HFError) -> String {
    let cause = match error {
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "the hub refused access: the model is gated, private or misspelt. \
             Accept its terms on the hub, and set HF_TOKEN"
        }
        HFError::RepoNotFound { .. } | HFError::EntryNotFound { .. } => {
            "the hub has no such file, and there is no such folder here"
        }
        HFError::LocalEntryNotFound { .. } => {
            "it is not in the cache, and offline mode (HF_HUB_OFFLINE) is on"
        }
        other => return format!("the download failed: {other}"),
    };
    cause.into()
}
