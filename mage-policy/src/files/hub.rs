//! Finding a model of the Hugging Face hub in the standard cache, and filling that cache.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::files::{adapter, documents, tensors};

/// A progress callback for downloads. It is given a file's name, the bytes fetched so far, and the
/// file's size.
pub type OnDownload = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// What an embedder has beside a model's files: its steps, its pooling and its limit of tokens.
pub(crate) const EMBEDDER: [&str; 3] =
    ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json"];

/// What is wanted of a repository.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holding {
    LanguageModel,
    Embedder,
}

/// `owner/name`, or `owner/name@revision`.
#[derive(Clone, Copy)]
pub(crate) struct Repository<'a> {
    pub id: &'a str,
    /// A branch, a tag or a commit.
    pub revision: Option<&'a str>,
    pub holding: Holding,
}

/// One commit's files.
pub(crate) struct Revision {
    pub dir: PathBuf,
    pub commit: String,
}

fn is_name(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A variable that names a path, where a leading `~` is the user's home.
pub(super) fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    Some(in_home.unwrap_or(path))
}

/// Where the Python libraries keep their token and their cache.
pub(super) fn home() -> PathBuf {
    let user = || env::home_dir().unwrap_or_default().join(".cache");
    let cache = path_variable("XDG_CACHE_HOME").unwrap_or_else(user);
    path_variable("HF_HOME").unwrap_or(cache.join("huggingface"))
}

fn offline() -> bool {
    let on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().filter_map(variable).any(on)
}

impl<'a> Repository<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (id, revision) = text.split_once('@').map_or((text, None), |(id, r)| (id, Some(r)));
        let (owner, name) = id.split_once('/')?;
        let revisions = revision.into_iter().flat_map(|revision| revision.split('/'));
        [owner, name].into_iter().chain(revisions).all(is_name).then_some(Self {
            id,
            revision,
            holding: Holding::LanguageModel,
        })
    }

    pub(super) fn wanted(&self) -> &str {
        self.revision.unwrap_or("main")
    }

    pub(super) fn cache(&self) -> PathBuf {
        let root = path_variable("HF_HUB_CACHE").or(path_variable("HUGGINGFACE_HUB_CACHE"));
        let root = root.unwrap_or_else(|| home().join("hub"));
        root.join(format!("models--{}", self.id.replace('/', "--")))
    }

    pub(super) fn error(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::file(Path::new(self.id).join(name), cause)
    }

    /// A snapshot with every file that we read. The cache comes first, so that a run stays on the
    /// same weights though the hub has newer ones.
    pub fn fetch(&self, listener: &OnDownload) -> Result<Revision> {
        if offline() {
            return self.cached(false, "offline mode (HF_HUB_OFFLINE) is on");
        }
        // A mirror leaves no record of the files that do not exist, so the cache is also the last
        // resort.
        self.cached(true, "")
            .or_else(|_| self.download(listener))
            .or_else(|error| self.cached(false, "").map_err(|_| error))
    }

    #[cfg(not(feature = "hub"))]
    fn download(&self, _: &OnDownload) -> Result<Revision> {
        self.cached(false, "downloads are not compiled in (the feature `hub`)")
    }

    /// If `strict`, the cache must hold each optional file or the hub's word that there is none.
    pub(super) fn cached(&self, strict: bool, why_not_fetched: &str) -> Result<Revision> {
        let cache = self.cache();
        let wanted = self.wanted();
        let absent =
            |name: &str| self.error(name, format!("it is not in the cache, and {why_not_fetched}"));
        let commit = match is_commit(wanted) {
            true => wanted.into(),
            false => fs::read_to_string(cache.join("refs").join(wanted)).unwrap_or_default(),
        };
        if !is_commit(commit.trim()) {
            return Err(absent(documents::CONFIG));
        }
        let snapshot = self.snapshot(commit.trim());
        let has = |name: &str| match snapshot.dir.join(name).exists() {
            // A cache that `transformers` filled says nothing of the files that it does not read.
            false if is_incidental(name) => Ok(false),
            false if strict && !self.mark(&snapshot, name).exists() => Err(absent(name)),
            found => Ok(found),
        };
        walk(&snapshot.dir, self.holding, &has, &absent).map(|()| snapshot)
    }

    pub(super) fn snapshot(&self, commit: &str) -> Revision {
        Revision { dir: self.cache().join("snapshots").join(commit), commit: commit.into() }
    }

    /// The empty file which records that the hub has no file `name`.
    pub(super) fn mark(&self, snapshot: &Revision, name: &str) -> PathBuf {
        self.cache().join(".no_exist").join(&snapshot.commit).join(name)
    }
}

fn is_incidental(name: &str) -> bool {
    name == adapter::CONFIG || documents::CARRIED.contains(&name)
}

/// Asks whether `dir` `has` each file that a model or an adapter is read from.
pub(super) fn walk(
    dir: &Path,
    holding: Holding,
    has: &dyn Fn(&str) -> Result<bool>,
    absent: &dyn Fn(&str) -> Error,
) -> Result<()> {
    let needed = |name: &str| if has(name)? { Ok(()) } else { Err(absent(name)) };
    let any_of = |names: &[&str]| names.iter().try_for_each(|name| has(name).map(drop));
    if holding == Holding::Embedder {
        let model = [documents::CONFIG, documents::TOKENIZER, tensors::SINGLE];
        return EMBEDDER.into_iter().chain(model).try_for_each(needed);
    }
    if has(adapter::CONFIG)? {
        any_of(&documents::ALL)?;
        needed(adapter::WEIGHTS)?;
        if !has(documents::CONFIG)? || !(has(tensors::SINGLE)? || has(tensors::INDEX)?) {
            return any_of(&documents::CARRIED);
        }
    }
    needed(documents::CONFIG)?;
    // An unsupported model is refused before gigabytes of it are fetched.
    let config = dir.join(documents::CONFIG);
    crate::model::families::read(&documents::read_json(&config)?)
        .map_err(|cause| Error::file(&config, cause))?;
    needed(documents::TOKENIZER)?;
    needed(documents::TOKENIZER_CONFIG)?;
    any_of(&documents::OPTIONAL)?;
    any_of(&documents::CARRIED)?;
    match has(tensors::SINGLE)? {
        true => Ok(()),
        false if !has(tensors::INDEX)? => Err(absent(tensors::SINGLE)),
        false => tensors::shards(&dir.join(tensors::INDEX))?.iter().try_for_each(|s| needed(s)),
    }
}
