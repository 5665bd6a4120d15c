//! The plain data that passes from the rollout to credit, the loss and transcripts.

use mage_context::EpisodeRecord;
use mage_env::{Outcome, Seat};
use mage_policy::{Response, Sample};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// What a turn asks of the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An action.
    #[default]
    Act,
    /// A note on the episode just ended.
    Reflect,
}

/// One prompt, its response, and what came of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Turn {
    /// The episode that it belongs to, from 1. A reflection belongs to the one just ended.
    pub episode: u32,
    /// An action or a reflection.
    pub kind: Kind,
    /// What the agent read.
    pub prompt: String,
    /// The same as tokens, in the chat template.
    pub prompt_ids: Vec<u32>,
    /// Whether the prompt lost anything to its budget.
    pub trimmed: bool,
    /// What the agent wrote.
    pub response: Response,
    /// The action or note read from the response.
    pub content: String,
    /// Whether the action was legal, or the note was there.
    pub valid: bool,
    /// The action's reward, in the environment's units.
    pub reward: f64,
    /// The state that the agent acted in. Empty for a reflection.
    pub anchor: String,
}

impl Turn {
    pub(crate) fn sample(&self) -> Sample<'_> {
        Sample { prompt: &self.prompt_ids, response: &self.response }
    }
}

/// The transcript format.
impl Serialize for Turn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("episode", &self.episode)?;
        map.serialize_entry("kind", &self.kind)?;
        map.serialize_entry("prompt", &self.prompt)?;
        map.serialize_entry("response", &self.response.text)?;
        map.serialize_entry("prompt_ids", &self.prompt_ids)?;
        map.serialize_entry("response_ids", &self.response.tokens)?;
        map.serialize_entry("logprobs", &self.response.logprobs)?;
        map.serialize_entry("supports", &self.response.supports)?;
        map.serialize_entry(if self.kind == Kind::Act { "action" } else { "note" }, &self.content)?;
        map.serialize_entry("valid", &self.valid)?;
        if self.kind == Kind::Act {
            map.serialize_entry("reward", &self.reward)?;
        }
        map.end()
    }
}

/// Several episodes on one task, against one opponent. It serialises as a line of a transcript.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct MetaEpisode {
    /// The task, within its split.
    pub task: u32,
    /// In a game, the opponent's name.
    pub opponent: Option<String>,
    /// In a game, the agent's seat.
    pub seat: Option<Seat>,
    /// Every turn, in order.
    pub turns: Vec<Turn>,
    /// The episodes as the agent met them, with its notes.
    #[serde(serialize_with = "as_seen")]
    pub episodes: Vec<EpisodeRecord>,
}

/// In a transcript, an episode is its reward and what the agent saw before and after each action.
fn as_seen<S: Serializer>(episodes: &[EpisodeRecord], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(episodes.iter().map(|episode| {
        let later = episode.steps.iter().map(|step| &step.result.observation);
        let seen = [&episode.opening.observation].into_iter().chain(later).map(|seen| &seen.text);
        serde_json::json!({ "observations": seen.collect::<Vec<_>>(), "reward": episode.reward() })
    }))
}

/// Meta-episodes that share a task, an opponent and a seat, and so a baseline.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// The meta-episodes.
    pub members: Vec<MetaEpisode>,
}

/// How an episode ended. Where the environment does not say, a positive total reward is a win.
pub(crate) fn outcome(episode: &EpisodeRecord) -> Outcome {
    episode.outcome().unwrap_or(if episode.reward() > 0.0 { Outcome::Win } else { Outcome::Loss })
}
