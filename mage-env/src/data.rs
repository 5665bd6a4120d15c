//! The plain data that passes between an agent and an environment.

use std::collections::BTreeMap;

use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::{Tool, seed};

/// Marks the free-text part of a legal action, as in `search[…]`.
pub const SLOT: char = '…';

/// The data split that a task belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    /// Tasks that the agent learns from.
    Train,
    /// Tasks for curves during a run, and for all tuning.
    Validation,
    /// Tasks for published figures.
    Test,
}

/// A player's place in a two-player game.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seat {
    /// Moves first.
    First,
    /// Moves second.
    Second,
}

impl Seat {
    /// The opposite seat.
    pub fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }
}

impl std::fmt::Display for Seat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::First => "first",
            Self::Second => "second",
        })
    }
}

/// How an episode ended for the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The agent won, or solved the task.
    Win,
    /// Neither side won.
    Draw,
    /// The agent lost, or failed the task.
    Loss,
}

/// A request to start an episode: which task, which episode of it, and against whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reset {
    /// The split that `task` belongs to.
    pub split: Split,
    /// Names a task within its split. Below 2³¹.
    pub task: u32,
    /// The episode's number in its meta-episode, from 1. A *meta-episode* is a series of episodes
    /// on one task, between which the agent keeps a memory.
    pub episode: u32,
    /// Seeds this episode's randomness. It differs between episodes, and between the rollouts of a
    /// group.
    #[serde(default)]
    pub seed: u64,
    /// The `seed` of the meta-episode's first episode, where this is a later one. Read it through
    /// [`Reset::meta_seed`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_seed: Option<u64>,
    /// In a game, the opponent's name. The agent never sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opponent: Option<String>,
    /// In a game, the agent's seat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seat: Option<Seat>,
    /// In a game, a scripted opponent whose moves [`Env::teacher`](crate::Env::teacher) is to give
    /// for the agent's own seat, so that two scripts can meet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub player: Option<String>,
}

impl Reset {
    /// The first episode of a task, with seed 0 and no opponent.
    pub fn new(split: Split, task: u32) -> Self {
        Self {
            split,
            task,
            episode: 1,
            seed: 0,
            first_seed: None,
            opponent: None,
            seat: None,
            player: None,
        }
    }

    /// Makes this the request for `episode` of the same meta-episode, with a new seed.
    pub fn move_to(&mut self, episode: u32) {
        let first = self.meta_seed();
        self.episode = episode;
        self.first_seed = (episode > 1).then_some(first);
        // 53 bits, which a child in any language reads exactly.
        let later = seed::derive("episode", &[first, episode.into()]) >> 11;
        self.seed = if episode > 1 { later } else { first };
    }

    /// A seed that stays the same through a meta-episode, for an opponent that keeps its state.
    pub fn meta_seed(&self) -> u64 {
        self.first_seed.unwrap_or(self.seed)
    }

    /// Whether this is a later episode of the meta-episode that `earlier` is of.
    pub(crate) fn follows(&self, earlier: &Self) -> bool {
        let meta_episode = |own: &Self| (own.split, own.task, own.meta_seed());
        self.episode > earlier.episode && meta_episode(self) == meta_episode(earlier)
    }

    /// A random number generator for what stays hidden through a task. It gives the same numbers in
    /// every episode.
    pub fn task_rng(&self) -> ChaCha8Rng {
        seed::rng("task", &[self.split as u64, self.task.into()])
    }

    /// A random number generator for chance events, such as noise. It differs in every episode and
    /// in every rollout of a group.
    pub fn episode_rng(&self) -> ChaCha8Rng {
        let path = [self.split as u64, self.task.into(), self.meta_seed(), self.episode.into()];
        seed::rng("episode", &path)
    }
}

/// What the agent sees, and may do, at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observation {
    /// The text shown to the agent.
    pub text: String,
    /// The legal actions, each with at most one [`SLOT`]. `None` means that any text may be tried.
    pub actions: Option<Vec<String>>,
    /// Identifies the state that the agent saw, where `text` alone does not.
    pub anchor: Option<String>,
}

impl Observation {
    /// An observation whose actions are free text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), actions: None, anchor: None }
    }

    /// Lists the legal actions.
    pub fn with_actions(mut self, actions: impl IntoIterator<Item: Into<String>>) -> Self {
        self.actions = Some(actions.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the [anchor](Self::anchor()), by which equal states are recognised.
    pub fn with_anchor(mut self, anchor: impl Into<String>) -> Self {
        self.anchor = Some(anchor.into());
        self
    }

    /// The key by which turns are grouped for step-level advantages, as in GiGPO: the anchor, or
    /// else the text.
    pub fn anchor(&self) -> &str {
        self.anchor.as_deref().unwrap_or(&self.text)
    }
}

/// The start of an episode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Opening {
    /// The rules, followed by whatever holds for the whole task.
    pub instructions: String,
    /// The first observation.
    pub observation: Observation,
    /// How many different tasks the split has, if task numbers wrap around after that many. An
    /// evaluation then plays none twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<u32>,
    /// The tools to call throughout the episode, in place of listed actions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
    /// The words of `instructions` that name the goal, where there are many and each pays alike.
    /// Hindsight relabelling can then treat an episode as if its goal had been one that it
    /// [reached](Step::reached).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    /// A chat that comes before every prompt of the episode, such as a system message and examples.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<ChatMessage>,
}

/// One message of a chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChatMessage {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// Its text.
    pub content: String,
}

impl Opening {
    /// Pairs the instructions with the first observation.
    pub fn new(instructions: impl Into<String>, observation: Observation) -> Self {
        let instructions = instructions.into();
        Self {
            instructions,
            observation,
            tasks: None,
            tools: Vec::new(),
            goal: None,
            messages: Vec::new(),
        }
    }

    /// Names the [goal](Self::goal), for hindsight relabelling.
    pub fn with_goal(mut self, goal: impl Into<String>) -> Self {
        self.goal = Some(goal.into());
        self
    }

    /// Sets the tools that the agent may call in this episode.
    pub fn with_tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.tools = tools.into_iter().collect();
        self
    }
}

/// The result of one turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What the agent sees next.
    pub observation: Observation,
    /// The turn's reward, in the environment's own units.
    pub reward: f64,
    /// Whether the episode is over.
    pub done: bool,
    /// Whether the action was legal.
    pub valid: bool,
    /// How the episode ended, once it has.
    pub outcome: Option<Outcome>,
    /// Once it has ended, the episode's facts as the agent saw them, for the notes that the warm
    /// start (supervised fine-tuning) imitates.
    pub summary: Option<String>,
    /// Whether a limit, such as one on turns, ended the episode before its rules did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Named numbers to report, which the agent never sees. An episode keeps the last of each name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
    /// In a game, both players' rewards together, which is 0 if it is zero-sum. The agent never
    /// sees it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub joint_reward: f64,
    /// A goal that this turn has met, in the words that [`Opening::goal`] would have had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached: Option<String>,
}

fn is_zero(value: &f64) -> bool {
    *value == 0.0
}

impl Step {
    /// A legal turn after which the episode goes on.
    pub fn new(observation: Observation, reward: f64) -> Self {
        Self {
            observation,
            reward,
            done: false,
            valid: true,
            outcome: None,
            summary: None,
            truncated: false,
            metrics: BTreeMap::new(),
            joint_reward: 0.0,
            reached: None,
        }
    }

    /// Marks the action as not legal.
    pub fn invalid(mut self) -> Self {
        self.valid = false;
        self
    }

    /// Ends the episode with this `outcome`.
    pub fn finish(mut self, outcome: Outcome) -> Self {
        self.done = true;
        self.outcome = Some(outcome);
        self
    }

    /// Ends the episode as [truncated](Self::truncated), with no outcome.
    pub fn truncate(mut self) -> Self {
        self.done = true;
        self.truncated = true;
        self
    }

    /// Adds a named number to the step's [`metrics`](Self::metrics).
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.insert(name.into(), value);
        self
    }

    /// Names a goal that this turn has [reached](Self::reached), for hindsight relabelling.
    pub fn with_reached(mut self, goal: impl Into<String>) -> Self {
        self.reached = Some(goal.into());
        self
    }

    /// Sets the [`summary`](Self::summary) of the episode that this step ends.
    pub fn with_summary(mut self, summary: impl Into<String>) -> Self {
        self.summary = Some(summary.into());
        self
    }
}
