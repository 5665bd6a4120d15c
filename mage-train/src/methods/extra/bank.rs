//! What the memories share: their keys, and items that are found by the meaning of a text.
//!
//! A task is found by the last line of its instructions, and its observation. The tiny model's warm
//! start teaches it to read such a memory, on made-up entries that are then thrown away.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use mage_context::EpisodeRecord;
use mage_env::Outcome;
use mage_policy::Embedder;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::recipe::Form;

section! {
    RetrievalKeys {
        /// A BERT model of sentence-transformers: a folder, or a Hugging Face id.
        embedder: String = "sentence-transformers/all-MiniLM-L6-v2" => form(Form::Model),
        /// The notes, cases or strategies that a prompt recalls from other tasks.
        recalled: usize = 4_usize => within(0.0, 256.0),
        /// The most notes, cases, tasks or episodes that are kept. The oldest make way.
        capacity: usize = 2000_usize => within(1.0, 1e6),
    }
}

/// Texts that a memo holds before it starts afresh.
const MEMO: usize = 1 << 15;

/// By name. A configuration makes its method many times, and each would otherwise load its own.
static LOADED: LazyLock<Mutex<HashMap<String, Arc<Loaded>>>> = LazyLock::new(Mutex::default);

type Embed = dyn Fn(&str) -> Option<Vec<f32>> + Send + Sync;

struct Loaded {
    embed: Box<Embed>,
    vectors: Memo<Arc<[f32]>>,
}

struct Memo<T>(Mutex<HashMap<String, T>>);

impl<T: Clone> Memo<T> {
    /// No lock is held while `make` runs, since it may use the threads that would wait for it.
    fn get(&self, text: &str, make: impl FnOnce() -> T) -> T {
        let known = lock(&self.0).get(text).cloned();
        known.unwrap_or_else(|| {
            let made = make();
            let mut all = lock(&self.0);
            if all.len() >= MEMO {
                all.clear();
            }
            all.insert(text.into(), made.clone());
            made
        })
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The embedder of this name.
#[derive(Clone)]
pub(super) struct Meanings(pub String);

impl Meanings {
    pub fn prepare(&self) -> Result<()> {
        if !lock(&LOADED).contains_key(&self.0) {
            let loaded = Embedder::load(&self.0, &(Arc::new(|_: &str, _, _| ()) as _));
            let embedder =
                loaded.map_err(|error| Error::Input(format!("`method.embedder`: {error}")))?;
            self.define(move |text| embedder.embed(text).ok());
        }
        Ok(())
    }

    pub fn define(&self, embed: impl Fn(&str) -> Option<Vec<f32>> + Send + Sync + 'static) {
        let loaded = Loaded { embed: Box::new(embed), vectors: Memo::default() };
        lock(&LOADED).insert(self.0.clone(), Arc::new(loaded));
    }

    /// The cosine between `query` and any text. One that has no tokens is like no other.
    pub fn likeness_to(&self, query: &str) -> impl Fn(&str) -> f64 + use<> {
        let loaded = lock(&LOADED).get(&self.0).cloned().expect("a memory is prepared before play");
        let vector = move |text: &str| {
            loaded.vectors.get(text, || (loaded.embed)(text).unwrap_or_default().into())
        };
        let query = vector(query);
        move |text| query.iter().zip(&*vector(text)).map(|(a, b)| a * b).sum::<f32>().into()
    }
}

/// Whether it was won or, where the environment does not say, paid anything.
pub(super) fn has_succeeded(episode: &EpisodeRecord) -> bool {
    episode.outcome().map_or(episode.reward() > 0.0, |outcome| outcome == Outcome::Win)
}

/// What a task is found by. Whatever holds for the task alone ends its instructions.
pub(super) fn task_text(episode: &EpisodeRecord, observation: &str) -> String {
    let own = episode.opening.instructions.trim_end().lines().last().unwrap_or_default();
    format!("{own} {observation}")
}

/// Each item's id and its likeness to a query.
type Ranking = Arc<[(u64, f64)]>;

/// Items, each with the text that it is found by. Their ids count up, and outlast older items.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bank<T> {
    first: u64,
    items: VecDeque<(String, T)>,
    /// Replaced whenever a text changes.
    #[serde(skip)]
    rankings: Arc<Memo<Ranking>>,
}

impl<T> Default for Bank<T> {
    fn default() -> Self {
        Self { first: 0, items: VecDeque::new(), rankings: Arc::default() }
    }
}

impl<T> Bank<T> {
    /// The `count` items most like `query`, from the nearest. Of equals, the newest comes first.
    pub fn nearest(&self, meanings: &Meanings, query: &str, count: usize) -> Ranking {
        if self.items.is_empty() || count == 0 {
            return Ranking::default();
        }
        self.rankings.get(&format!("{count} {query}"), || {
            let likeness = meanings.likeness_to(query);
            let mut all = Vec::from_iter(self.iter().map(|(id, text, _)| (id, likeness(text))));
            all.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
            all.into_iter().take(count).collect()
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &str, &T)> {
        (self.first..).zip(&self.items).map(|(id, (text, item))| (id, text.as_str(), item))
    }

    pub fn get(&self, id: u64) -> Option<&T> {
        Some(&self.items.get(id.checked_sub(self.first)? as usize)?.1)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        Some(&mut self.items.get_mut(id.checked_sub(self.first)? as usize)?.1)
    }

    /// Changes an item, which is then found by the text that `change` gives.
    pub fn revise(&mut self, id: u64, change: impl FnOnce(&mut T) -> String) {
        let place = id.checked_sub(self.first);
        if let Some((text, item)) = place.and_then(|place| self.items.get_mut(place as usize)) {
            *text = change(item);
            self.rankings = Arc::default();
        }
    }

    /// Adds an item, and drops the oldest past `capacity`. Gives its id.
    pub fn push(&mut self, text: String, item: T, capacity: usize) -> u64 {
        self.items.push_back((text, item));
        let excess = self.items.len().saturating_sub(capacity);
        self.items.drain(..excess);
        self.first += excess as u64;
        self.rankings = Arc::default();
        self.first + self.items.len() as u64 - 1
    }
}
