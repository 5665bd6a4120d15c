//! What a model asks of the engine that runs it.

use std::any::Any;

use super::scheduler::Stream;
use crate::error::Result;
use crate::kernels::{Kept, StrategyCheck, Values, Weights};
use crate::model::spec::{Id, Spec};
use crate::policy::{AdamW, Loss, Sample, Sampling, Scores};

/// One of the sets of tensors that an engine holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Set {
    Weights,
    Gradient,
    Kept(Kept),
}

impl Set {
    pub(super) fn read<W: Weights>(
        self,
        weights: &W,
        gradient: Option<&W::Gradient>,
        specs: &[Spec],
        id: Id,
    ) -> Result<Vec<f32>> {
        match (self, gradient) {
            (Self::Weights, _) => weights.read(None, id),
            (Self::Kept(kept), _) => weights.read(Some(kept), id),
            (Self::Gradient, Some(gradient)) => weights.read_gradient(gradient, id),
            (Self::Gradient, None) => Ok(vec![0.0; specs[id].len()]),
        }
    }
}

/// What a pass over samples is for.
#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    Score,
    Reference,
    Learn(&'a Loss<'a>),
    Hidden(&'a HiddenSink<'a>),
    /// Learns from these slopes of each sample's hidden state.
    LearnHidden(&'a [Vec<f32>]),
}

/// Is given a sample's index, and the state that a token of it was drawn from.
pub(crate) type HiddenSink<'a> = dyn Fn(usize, &[f32]) + Sync + 'a;

pub(crate) trait Engine: Any + Send + Sync {
    fn sample(&mut self, streams: &mut [Stream<'_>], sampling: &Sampling) -> Result<()>;
    fn score(&mut self, samples: &[Sample<'_>], temperature: f32, pass: Pass<'_>)
    -> Result<Scores>;
    fn clear_cache(&mut self) {}
    /// `count` numbers the step, from 1. Returns the gradient's norm.
    fn step(&mut self, optimiser: &AdamW, count: u64) -> Result<f32>;
    fn strategies(&mut self) -> Result<Vec<StrategyCheck>> {
        Ok(Vec::new())
    }
    fn freeze_reference(&mut self);
    fn has(&self, kept: Kept) -> bool;
    fn read(&self, set: Set, id: Id) -> Result<Vec<f32>>;
    fn restore(&mut self, kept: Kept, values: Values<'_>) -> Result<()>;
    /// Replaces the tensors that train.
    fn set_weights(&mut self, values: Values<'_>) -> Result<()>;
    fn set_gradient(&mut self, values: Values<'_>) -> Result<()>;
    /// Among several ranks, gives each the weights of their owners.
    fn share_weights(&mut self) -> Result<()> {
        Ok(())
    }
}
