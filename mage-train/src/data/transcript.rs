//! A meta-episode as a line of a file.

use std::collections::BTreeMap;
use std::path::Path;

use mage_context::EpisodeRecord;
use mage_env::{ChatMessage, Seat, Split, Tool};
use mage_policy::Support;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::data::{self, Kind, MetaEpisode, Turn};
use crate::error::Result;
use crate::names::public_name;
use crate::text::{json_lines, read_text};

/// The longest file that is read.
const MAX_MIB: u64 = 2048;

/// A meta-episode as it is written to a file, one to a line.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transcript {
    /// In a mix, its entry's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// The stream that its task is from. A file may leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// The task, within its split.
    #[serde(default)]
    pub task: u32,
    /// In training, its group's place in the update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// In a game, the opponent's [public name](public_name).
    #[serde(default, deserialize_with = "public")]
    pub opponent: Option<String>,
    /// In a game, the agent's seat.
    pub seat: Option<Seat>,
    /// Every turn, in order.
    pub turns: Vec<TranscriptTurn>,
    /// What the agent saw.
    pub episodes: Vec<TranscriptEpisode>,
}

fn public<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.as_deref().map(public_name))
}

/// A [`Turn`] in a [`Transcript`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TranscriptTurn {
    /// The episode that it belongs to, from 1.
    pub episode: u32,
    /// What it asked for.
    pub kind: Kind,
    /// Whether it was an aside.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aside: bool,
    /// What the agent read.
    #[serde(default)]
    pub prompt: String,
    /// All that it wrote.
    #[serde(default)]
    pub response: String,
    /// The prompt's tokens. Like the next three, it is empty for an agent that has none.
    #[serde(default)]
    pub prompt_ids: Vec<u32>,
    /// The response's tokens.
    #[serde(default)]
    pub response_ids: Vec<u32>,
    /// Each one's log-probability.
    #[serde(default)]
    pub logprobs: Vec<f32>,
    /// The tokens that were allowed at each position.
    #[serde(default)]
    pub supports: Vec<Support>,
    /// The action that was played.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// The note that was kept, or an aside's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Whether the action was legal, or the note was there.
    pub valid: bool,
    /// The action's reward.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reward: Option<f64>,
    /// In training, its advantage, before any `loss.standardise`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advantage: Option<f64>,
}

/// An episode in a [`Transcript`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TranscriptEpisode {
    /// The first observation, and the one after each action.
    pub observations: Vec<String>,
    /// The total reward.
    pub reward: f64,
    /// The rules. A demonstration needs them.
    pub instructions: Option<String>,
    /// The legal actions at each observation, where it listed any.
    #[serde(default)]
    pub actions: Vec<Option<Vec<String>>>,
    /// The tools that it offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
    /// The chat that came before its prompts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<ChatMessage>,
    /// Whether a limit ended it.
    #[serde(default)]
    pub truncated: bool,
    /// The environment's own numbers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
}

impl Transcript {
    /// Every line of a file of transcripts.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        json_lines(path, &read_text(path, MAX_MIB)?)
    }
}

impl From<&Turn> for TranscriptTurn {
    fn from(turn: &Turn) -> Self {
        let acts = turn.kind == Kind::Act;
        Self {
            episode: turn.episode,
            kind: turn.kind,
            aside: turn.is_aside,
            prompt: turn.prompt.clone(),
            response: turn.response.text.clone(),
            prompt_ids: turn.prompt_ids.clone(),
            response_ids: turn.response.tokens.clone(),
            logprobs: turn.response.logprobs.clone(),
            supports: turn.response.supports.clone(),
            action: acts.then(|| turn.content.clone()),
            note: (!acts).then(|| turn.content.clone()),
            valid: turn.valid,
            reward: acts.then_some(turn.reward),
            advantage: None,
        }
    }
}

impl From<&EpisodeRecord> for TranscriptEpisode {
    fn from(episode: &EpisodeRecord) -> Self {
        let seen = data::observations(episode);
        let (observations, actions) =
            seen.map(|seen| (seen.text.clone(), seen.actions.clone())).unzip();
        Self {
            observations,
            reward: episode.reward(),
            instructions: Some(episode.opening.instructions.clone()),
            actions,
            tools: episode.opening.tools.clone(),
            messages: episode.opening.messages.clone(),
            truncated: data::is_truncated(episode),
            metrics: data::metrics(episode),
        }
    }
}

impl From<&MetaEpisode> for Transcript {
    fn from(played: &MetaEpisode) -> Self {
        Self {
            environment: played.environment.clone(),
            split: played.split,
            task: played.task,
            group: None,
            opponent: played.opponent.as_deref().map(public_name),
            seat: played.seat,
            turns: played.turns.iter().map(Into::into).collect(),
            episodes: played.episodes.iter().map(Into::into).collect(),
        }
    }
}

impl Serialize for Turn {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        TranscriptTurn::from(self).serialize(serializer)
    }
}

impl Serialize for MetaEpisode {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        Transcript::from(self).serialize(serializer)
    }
}
