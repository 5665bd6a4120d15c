//! What an update does with its play, where that is no policy gradient.

use mage_context::EpisodeRecord;
use mage_env::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::Persistent;
use crate::data::{Experience, Turn};
use crate::error::Result;

/// Takes the place of credit and the objective: to learn off-policy, from an expert, or not at all.
/// Every rank runs it on all ranks' play.
pub trait Learning: Persistent {
    /// Learns from an update's groups. `rng` is that update's own.
    fn learn(
        &mut self,
        student: &mut dyn Student,
        groups: &[Vec<Experience>],
        rng: &mut ChaCha8Rng,
    ) -> Result<()>;

    /// Whether it needs [`Student::reference`].
    fn reads_reference(&self) -> bool {
        false
    }

    /// Whether it ever takes an optimiser step. One that does not can work with a served model.
    fn trains_weights(&self) -> bool {
        true
    }
}

/// A moment at which the agent could act.
#[derive(Clone, Debug)]
pub struct Situation<'a> {
    /// The task's earlier episodes.
    pub earlier: &'a [EpisodeRecord],
    /// This one so far.
    pub episode: EpisodeRecord,
}

/// The model in training, with the prompts of one environment.
pub trait Student {
    /// The turn in which it gives `action`, tokenised for scoring.
    fn saying(&self, situation: &Situation<'_>, action: &str) -> Result<Turn>;

    /// Samples an action in each situation.
    fn act(&mut self, situations: &[Situation<'_>], rng: &mut ChaCha8Rng) -> Result<Vec<Turn>>;

    /// The episodes of `train.tasks` training tasks, as an expert plays them: that of
    /// `method.transcripts`, or else `method.expert` in a game, or else the environment's teacher.
    fn expert(&self) -> Result<Vec<Vec<EpisodeRecord>>>;

    /// Each response's log-probability.
    fn logprobs(&mut self, turns: &[Turn]) -> Result<Vec<f64>>;

    /// Each response's log-probability under the reference: the policy as RL began.
    fn reference(&mut self, turns: &[Turn]) -> Result<Vec<f64>>;

    /// The last hidden state at the end of each prompt, joined to that at the end of the action.
    fn hidden(&mut self, turns: &[Turn]) -> Result<Vec<Vec<f32>>>;

    /// Backpropagates `gradients` with respect to those states, into the next optimiser step.
    fn hidden_backward(&mut self, turns: &[Turn], gradients: &[Vec<f32>]) -> Result<()>;

    /// Takes one optimiser step on `loss`, given its `gradients` with respect to each response's log-prob.
    fn step(&mut self, turns: &[Turn], gradients: &[f64], loss: f64) -> Result<()>;
}

/// Leaves the model as it is, for a method in which only the memory learns.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Frozen;

impl Learning for Frozen {
    fn learn(
        &mut self,
        _: &mut dyn Student,
        _: &[Vec<Experience>],
        _: &mut ChaCha8Rng,
    ) -> Result<()> {
        Ok(())
    }

    fn trains_weights(&self) -> bool {
        false
    }
}
