//! Small episodes, and an embedder whose cosines can be worked by hand.

use mage_context::{EpisodeRecord, Layout};
use mage_env::{Observation, Opening, Step};

use super::bank::Meanings;
use crate::data::Experience;
use crate::parts::{MemoryStore, Query};
use crate::recipe::MethodKeys;

/// A text's vector is that of the first of these words that it holds.
const WORDS: [(&str, [f32; 2]); 4] =
    [("cat", [1.0, 0.0]), ("lion", [0.8, 0.6]), ("wolf", [0.6, 0.8]), ("dog", [0.0, 1.0])];

pub fn keys() -> MethodKeys {
    let vector = |text: &str| Some(WORDS.iter().find(|(word, _)| text.contains(word))?.1.to_vec());
    Meanings("by hand".into()).define(vector);
    let keys = serde_json::json!({
        "ablated": false, "transcripts": "", "expert": "", "embedder": "by hand", "recalled": 1, "capacity": 100,
        "strategy_temperature": 1.2, "action_temperature": 0.7, "beta": 0.5,
    });
    serde_json::from_value(keys).unwrap()
}

pub fn opening(seen: &str) -> EpisodeRecord {
    EpisodeRecord::new(Opening::new("Feed it.", Observation::new(seen)))
}

/// One of a single turn.
pub fn episode(seen: &str, action: &str, reward: f64) -> EpisodeRecord {
    let mut episode = opening(seen);
    let mut step = Step::new(Observation::new(format!("It pays {reward}.")), reward);
    step.done = true;
    episode.push(action, step);
    episode
}

pub fn member(episodes: impl Into<Vec<EpisodeRecord>>) -> Experience {
    Experience { episodes: episodes.into(), ..Experience::default() }
}

pub fn recalled(memory: &dyn MemoryStore, episode: &EpisodeRecord) -> Vec<String> {
    let query = Query { earlier: &[], episode, layout: &Layout::default(), seed: None };
    memory.recall(&query).iter().map(|piece| piece.text().into()).collect()
}
