//! What happened in an episode.

use mage_env::{Observation, Opening, Outcome, Step};
use serde::{Deserialize, Serialize};

/// One episode, finished or not, as the agent met it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpisodeRecord {
    /// The instructions and the first observation.
    pub opening: Opening,
    /// The turns so far.
    pub steps: Vec<StepRecord>,
    /// The note that the agent wrote on reflection after the episode, once it has.
    pub note: Option<String>,
    /// Where notes rewrite one memory, its entries after this note. See [`Layout::rewrite`](crate::Layout::rewrite).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Vec<String>>,
    /// Other texts that the agent wrote to itself, such as plans, in order. No built-in memory shows
    /// them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asides: Vec<String>,
}

/// An action and what came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepRecord {
    /// The text that the environment was given.
    pub action: String,
    /// The environment's answer: the next observation, and the reward.
    pub result: Step,
    /// If a chat server chose the action, its assistant message, which later requests send back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub echo: Option<serde_json::Value>,
}

impl EpisodeRecord {
    /// An episode that has just begun.
    pub fn new(opening: Opening) -> Self {
        Self { opening, steps: Vec::new(), note: None, memory: None, asides: Vec::new() }
    }

    /// Adds a turn.
    pub fn push(&mut self, action: impl Into<String>, result: Step) {
        self.steps.push(StepRecord { action: action.into(), result, echo: None });
    }

    /// Gives the latest turn its [`echo`](StepRecord::echo).
    pub fn set_echo(&mut self, echo: Option<serde_json::Value>) {
        if let Some(step) = self.steps.last_mut() {
            step.echo = echo;
        }
    }

    /// The episode as it stood after its first `steps` turns, without its note and its asides.
    pub fn after(&self, steps: usize) -> Self {
        let steps = self.steps.iter().take(steps).cloned().collect();
        Self { steps, ..Self::new(self.opening.clone()) }
    }

    /// The episode's actions, separated by commas.
    pub fn actions_text(&self) -> String {
        Vec::from_iter(self.steps.iter().map(|step| step.action.as_str())).join(", ")
    }

    /// The latest observation.
    pub fn observation(&self) -> &Observation {
        self.observation_after(self.steps.len())
    }

    /// The total reward so far.
    pub fn reward(&self) -> f64 {
        self.steps.iter().fold(0.0, |total, step| total + step.result.reward)
    }

    /// The total reward as text, with at most three decimal places.
    pub fn reward_text(&self) -> String {
        // Rounding hides the error in sums such as 0.1 + 0.2, and adding 0 turns −0 into 0.
        ((self.reward() * 1e3).round() / 1e3 + 0.0).to_string()
    }

    /// Whether the episode is over.
    pub fn done(&self) -> bool {
        self.steps.last().is_some_and(|step| step.result.done)
    }

    /// How the episode ended, if it has and the environment said.
    pub fn outcome(&self) -> Option<Outcome> {
        self.steps.last()?.result.outcome
    }

    /// The environment's account of the finished episode, if it gave one. No prompt shows it.
    pub fn summary(&self) -> Option<&str> {
        self.steps.last()?.result.summary.as_deref()
    }

    pub(crate) fn observation_after(&self, steps: usize) -> &Observation {
        self.steps[..steps]
            .last()
            .map_or(&self.opening.observation, |step| &step.result.observation)
    }
}
