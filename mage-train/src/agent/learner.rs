//! An agent that can be trained.

use std::path::Path;

use mage_policy::{AdamW, Decoding, Loss, Policy, Response, Sample, Score, Scores, TrainedWeights};

use super::Agent;
use crate::error::{Error, Result};

/// An agent that learns from a loss on its own responses, which must come with their tokens and
/// log-probs. Every [`Policy`] is one. Several ranks, a league and `train.max_step_kl` reach into
/// the weights, and so need [`Agent::policy`] too.
pub trait Learner: Agent {
    /// What a run records it as. A policy's is empty, and `mage` can then load its checkpoints.
    fn name(&self) -> &str;

    /// Scores each response token, asks `loss` for its derivatives, and accumulates the gradient.
    fn add_gradient(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores>;

    /// Applies the gradient and clears it. Returns its norm; where that is not finite, it must
    /// change nothing else.
    fn take_step(&mut self, optimiser: &AdamW) -> Result<f32>;

    /// Writes all that a later process needs to carry on into the existing folder `dir`.
    fn checkpoint(&self, dir: &Path) -> Result<()>;

    /// Scores each response token, and leaves the gradient alone.
    fn scores(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores> {
        self.add_gradient(samples, temperature, &|_, _, _| Score::default())
    }

    /// Called between the warm start and the first update, when it becomes its own reference.
    fn begin_rl(&mut self) {}

    /// Scores each response token under the reference: the policy as RL began.
    fn reference_scores(&mut self, _samples: &[Sample<'_>], _temperature: f32) -> Result<Scores> {
        Err(lacks(self.name(), "a reference: set loss.action.kl and loss.note.kl to 0"))
    }

    /// The response that gives `answer`, for the warm start to imitate.
    fn tokenise(&self, _answer: &str, _decoding: &Decoding<'_>) -> Result<Response> {
        Err(lacks(self.name(), "a way to imitate: set warm_start.steps to 0"))
    }
}

fn lacks(name: &str, what: &str) -> Error {
    Error::Input(format!("the learner `{name}` lacks {what}"))
}

impl dyn Learner + '_ {
    /// Itself as a policy, for `purpose`.
    pub(crate) fn policy_for(&mut self, purpose: &str) -> Result<&mut dyn Policy> {
        let error = Error::Input(format!("{purpose} needs a learner that is a `Policy`"));
        self.policy().ok_or(error)
    }

    /// Its weights and their gradient, which `purpose` needs.
    pub(crate) fn weights_for(&mut self, purpose: &str) -> Result<&mut dyn TrainedWeights> {
        let error = Error::Input(format!("{purpose} needs `Policy::trained_weights`"));
        self.policy_for(purpose)?.trained_weights().ok_or(error)
    }

    /// Sends any shard of its weights to rank 0, which is saving them.
    pub(crate) fn lend_shard(&mut self) -> Result<()> {
        let weights = self.policy().and_then(Policy::trained_weights);
        Ok(weights.map_or(Ok(()), |weights| weights.lend_shard())?)
    }
}

impl<P: Policy> Learner for P {
    fn name(&self) -> &str {
        ""
    }

    fn add_gradient(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores> {
        Ok(self.backward(samples, temperature, loss)?)
    }

    fn take_step(&mut self, optimiser: &AdamW) -> Result<f32> {
        Ok(self.step(optimiser)?)
    }

    fn checkpoint(&self, dir: &Path) -> Result<()> {
        Ok(self.save(dir)?)
    }

    fn scores(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores> {
        Ok(self.score(samples, temperature)?)
    }

    fn begin_rl(&mut self) {
        self.freeze_reference();
    }

    fn reference_scores(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores> {
        Ok(self.reference(samples, temperature)?)
    }

    fn tokenise(&self, answer: &str, decoding: &Decoding<'_>) -> Result<Response> {
        Ok(self.spell(answer, decoding)?)
    }
}
