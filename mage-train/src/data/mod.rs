//! The plain data that passes from the rollout to credit, the loss and transcripts.

mod transcript;
mod trend;

use std::collections::BTreeMap;

use mage_context::{EpisodeRecord, SpareWords};
use mage_env::{Observation, Outcome, Seat, Split};
use mage_policy::{Chat, Response, Sample, distinct_tokens};
use serde::{Deserialize, Serialize};

pub use self::transcript::{Transcript, TranscriptEpisode, TranscriptTurn};
pub(crate) use self::trend::RewardTrend;

/// What a turn asks of the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An action.
    #[default]
    Act,
    /// Text for itself: a note on the episode just ended, or an [aside](Turn::is_aside).
    Reflect,
}

/// One prompt, its response, and what came of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Turn {
    /// The episode that it belongs to, from 1. A reflection belongs to the one just ended.
    pub episode: u32,
    /// What it asked for.
    pub kind: Kind,
    /// Whether its text is for a [`Scaffold`](crate::parts::Scaffold), as a plan is, and no note.
    pub is_aside: bool,
    /// What the agent read.
    pub prompt: String,
    /// The prompt's token ids, in the chat template.
    pub prompt_ids: Vec<u32>,
    /// Whether the prompt lost anything to its budget.
    pub trimmed: bool,
    /// What the agent wrote.
    pub response: Response,
    /// The action or the text read from the response.
    pub content: String,
    /// Whether the action was legal, or the note was there.
    pub valid: bool,
    /// The action's reward, in the environment's units.
    pub reward: f64,
    /// The state that the agent acted in. Empty for a note.
    pub anchor: String,
    /// The temperature that it was sampled at, where a scaffold chose one.
    pub temperature: Option<f32>,
    /// The replies allowed, where a lead or spare tokens make them differ from the listed actions.
    pub(crate) replies: Vec<String>,
    /// Whether its response is what a teacher advised.
    pub(crate) is_advised: bool,
    /// Whether its response is a replay's label, which the agent did not choose.
    pub(crate) is_label: bool,
    /// Whether its response is several of those replies.
    pub(crate) quotes: bool,
    /// Until it has its response: its prompt as a chat, if it is one.
    pub(crate) chat: Option<Chat>,
    /// Until then: the tools, if it asks for a call.
    pub(crate) tools: Vec<serde_json::Value>,
    /// Until then: its spare tokens, if the agent reads any, and its prompt in them.
    pub(crate) spare: Option<Box<(SpareWords, String)>>,
}

impl Turn {
    /// Whether its text goes to the memory.
    pub fn is_note(&self) -> bool {
        self.kind == Kind::Reflect && !self.is_aside
    }

    pub(crate) fn sample(&self) -> Sample<'_> {
        Sample { prompt: &self.prompt_ids, response: &self.response }
    }
}

/// A meta-episode: several episodes on one task, against one opponent. It serialises as a
/// [`Transcript`](crate::Transcript).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MetaEpisode {
    /// In a mix, its entry's name.
    pub environment: Option<String>,
    /// The stream that its task is from.
    pub split: Option<Split>,
    /// The task, within its split.
    pub task: u32,
    /// In a game, the opponent's name.
    pub opponent: Option<String>,
    /// Seeds the agent's sampling.
    pub seed: u64,
    /// In a game, the agent's seat.
    pub seat: Option<Seat>,
    /// Every turn, in order.
    pub turns: Vec<Turn>,
    /// The episodes as the agent met them, with its notes.
    pub episodes: Vec<EpisodeRecord>,
    /// The episodes as an agent in the other seat met them. No prompt of the learner's shows them.
    pub opponent_episodes: Vec<EpisodeRecord>,
    /// Whether its environment failed part-way, each time that it was played.
    pub failed: bool,
}

impl MetaEpisode {
    /// Whether any of its episodes offered tools.
    pub(crate) fn has_tools(&self) -> bool {
        self.episodes.iter().any(|episode| !episode.opening.tools.is_empty())
    }
}

/// Meta-episodes that share a task, an opponent and a seat, and so a baseline.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// The meta-episodes.
    pub members: Vec<MetaEpisode>,
}

impl Group {
    /// Its members' turns, member after member: the order of its rewards, credits and advantages.
    pub fn turns(&self) -> impl Iterator<Item = &Turn> + Clone {
        self.members.iter().flat_map(|member| &member.turns)
    }

    /// [`turns`](Self::turns), each with the meta-episode that it is from.
    pub(crate) fn turns_with_members(&self) -> impl Iterator<Item = (&MetaEpisode, &Turn)> {
        self.members.iter().flat_map(|member| member.turns.iter().map(move |turn| (member, turn)))
    }

    /// Whether its members differ in a reward, in their invalid responses, or in having failed.
    pub(crate) fn has_signal(&self) -> bool {
        let fate = |member: &MetaEpisode| {
            let rewards: Vec<f64> = member.episodes.iter().map(EpisodeRecord::reward).collect();
            (rewards, member.turns.iter().filter(|turn| !turn.valid).count(), member.failed)
        };
        self.turns().any(|turn| turn.is_label)
            || self.members.windows(2).any(|pair| fate(&pair[0]) != fate(&pair[1]))
    }
}

/// A [`MetaEpisode`] without its prompts and tokens, as every rank hears of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Experience {
    /// In a mix, its entry's name.
    pub environment: Option<String>,
    /// The training task.
    pub task: u32,
    /// The seed of its sampling, which differs among the members of its group.
    pub seed: u64,
    /// In a game, the opponent's name.
    pub opponent: Option<String>,
    /// The episodes as the agent met them, with its notes.
    pub episodes: Vec<EpisodeRecord>,
    /// What an agent in the other seat won in each.
    pub opponent_rewards: Vec<f64>,
    /// Whether its environment failed part-way.
    pub failed: bool,
}

impl From<&MetaEpisode> for Experience {
    fn from(played: &MetaEpisode) -> Self {
        Self {
            environment: played.environment.clone(),
            task: played.task,
            seed: played.seed,
            opponent: played.opponent.clone(),
            episodes: played.episodes.clone(),
            opponent_rewards: played.opponent_episodes.iter().map(EpisodeRecord::reward).collect(),
            failed: played.failed,
        }
    }
}

/// An update's play.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// This rank's groups. One whose members have all failed is empty.
    pub groups: Vec<Group>,
    /// For each of those, the groups with no signal that it replaced.
    pub replaced: Vec<Vec<Group>>,
    /// How often a meta-episode failed, whether or not playing it again mended that.
    pub faults: u32,
    /// The time that it took.
    pub seconds: f64,
    /// Whether it is of an update on replays.
    pub(crate) is_labelled: bool,
    /// The groups of all ranks.
    pub(crate) count: usize,
    /// For each environment.
    pub(crate) losses: Vec<Losses>,
}

/// What one environment's faults have cost an update.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Losses {
    pub faults: u32,
    /// The groups whose members all failed.
    pub dropped: u32,
}

impl Batch {
    /// The distinct prefixes of its prompts and responses, which is what a model computes.
    pub(crate) fn distinct_tokens(&self) -> usize {
        distinct_tokens(&Vec::from_iter(
            self.groups.iter().flat_map(Group::turns).map(Turn::sample),
        ))
    }

    /// Every group that was played for the place `index`, in order.
    pub(crate) fn played(&self, index: usize) -> impl Iterator<Item = &Group> {
        self.replaced.get(index).into_iter().flatten().chain([&self.groups[index]])
    }
}

/// An episode's first observation, and the one after each action.
pub(crate) fn observations(episode: &EpisodeRecord) -> impl Iterator<Item = &Observation> {
    let later = episode.steps.iter().map(|step| &step.result.observation);
    [&episode.opening.observation].into_iter().chain(later)
}

/// How an episode ended. Where the environment does not say, a total of exactly 1 is a win, unless a
/// limit cut it short.
pub(crate) fn outcome(episode: &EpisodeRecord) -> Outcome {
    let won = episode.reward() == 1.0 && !is_truncated(episode);
    episode.outcome().unwrap_or(if won { Outcome::Win } else { Outcome::Loss })
}

/// Whether its reward alone tells how it ended.
pub(crate) fn is_win_or_loss(episode: &EpisodeRecord) -> bool {
    [-1.0, 0.0, 1.0].contains(&episode.reward()) || is_truncated(episode)
}

/// Whether its player ended it with an invalid action.
pub(crate) fn is_forfeit(episode: &EpisodeRecord) -> bool {
    let last = episode.steps.last().map(|step| &step.result);
    last.is_some_and(|last| last.done && !last.valid && !last.truncated)
}

pub(crate) fn is_truncated(episode: &EpisodeRecord) -> bool {
    episode.steps.last().is_some_and(|step| step.result.truncated)
}

/// The last value that the environment gave each of its metrics.
pub(crate) fn metrics(episode: &EpisodeRecord) -> BTreeMap<String, f64> {
    let all = episode.steps.iter().flat_map(|step| &step.result.metrics);
    all.filter(|(_, value)| value.is_finite()).map(|(name, &value)| (name.clone(), value)).collect()
}
