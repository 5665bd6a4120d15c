//! What a model asks of the engine that runs it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};

use rand_chacha::ChaCha8Rng;

use crate::error::{Error, Result};
use crate::kernels::{Kept, StrategyCheck, Values};
use crate::model::spec::Id;
use crate::policy::{AdamW, Loss, Sample, Sampling, Scores};
use crate::text::cursor::Cursor;

pub(crate) trait Engine: Any + Send + Sync {
    fn sample(&mut self, streams: &mut [Stream<'_>], sampling: &Sampling) -> Result<()>;
    fn score(&mut self, samples: &[Sample<'_>], temperature: f32, pass: Pass<'_>)
    -> Result<Scores>;
    fn clear_cache(&mut self);
    /// `count` numbers the step, from 1. Returns the gradient's norm.
    fn step(&mut self, optimiser: &AdamW, count: u64) -> Result<f32>;
    fn strategies(&mut self) -> Result<Vec<StrategyCheck>>;
    fn freeze_reference(&mut self);
    fn has(&self, kept: Kept) -> bool;
    fn read(&self, set: Set, id: Id) -> Result<Vec<f32>>;
    /// Replaces the tensors of `set` that train.
    fn write(&mut self, set: Set, values: Values<'_>) -> Result<()>;
    /// Among several ranks, gives each the weights of their owners.
    fn share_weights(&mut self) -> Result<()>;
}

/// One of the sets of tensors that an engine holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Set {
    Weights,
    Gradient,
    Kept(Kept),
}

/// What a pass over samples is for.
#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    Score,
    Reference,
    Learn(&'a Loss<'a>),
    Hidden(&'a HiddenSink<'a>),
    /// Backpropagates the gradient of each sample's hidden state.
    LearnHidden(&'a [Vec<f32>]),
}

/// Is given a sample's index, and the hidden state that one of its tokens was sampled from.
pub(crate) type HiddenSink<'a> = dyn Fn(usize, &[f32]) + Sync + 'a;

/// A response that is being generated.
pub(crate) struct Stream<'a> {
    pub prompt: &'a [u32],
    pub cursor: Cursor<'a>,
    pub rng: ChaCha8Rng,
    pub stop: Option<&'a AtomicBool>,
}

impl Stream<'_> {
    pub fn written(&self) -> &[u32] {
        &self.cursor.response.tokens
    }

    /// Fails if the caller has asked it to stop.
    pub fn check_interrupt(&self) -> Result<()> {
        match self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            true => Err(Error::Failed("interrupted".into())),
            false => Ok(()),
        }
    }
}
