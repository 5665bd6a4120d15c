//! A model's weights, gradient and optimiser, which both engines keep in the same way.

use std::sync::Arc;

use super::interface::{Engine, Pass, Set, Stream};
use super::scoresheet::Scoresheet;
use crate::device::DeviceFault;
use crate::error::Result;
use crate::kernels::{Kept, StrategyCheck, Values, Weights};
use crate::model::spec::{Id, Spec};
use crate::optimiser::{self, Shards};
use crate::policy::{AdamW, Sample, Sampling, Scores};
use crate::settings::Settings;

/// The forward and backward passes, which are all that differs between the engines.
pub(crate) trait Executor<W: Weights>: Send + Sync + 'static {
    fn sample(
        &mut self,
        weights: &W,
        streams: &mut [Stream<'_>],
        sampling: &Sampling,
    ) -> Result<()>;
    /// Fills in `sheet`. A pass that learns adds to `gradient`, where `None` stands for zeros.
    fn score(
        &mut self,
        weights: &W,
        sheet: &mut Scoresheet<'_>,
        gradient: &mut Option<W::Gradient>,
    ) -> Result<()>;
    /// Comes before each scoring pass: the cache is never held together with the activations, the
    /// gradient or a reference that comes from the host.
    fn free_kv_cache(&mut self) {}
    /// Drops whatever holds only for the present weights.
    fn clear_cache(&mut self) {}
}

/// Runs work on some thread, and returns when it has ended, however it did.
pub(super) type Runner = Box<dyn Fn(&mut (dyn FnMut() + Send)) + Send + Sync>;

/// How calls reach a device. By default they run on the caller's thread, and cannot fail.
#[derive(Default)]
pub(super) struct Dispatch {
    /// Once a GPU has failed, every call gives an error, and never a number.
    pub fault: Option<DeviceFault>,
    /// Where passes run.
    pub runner: Option<Runner>,
}

impl Dispatch {
    fn call<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.fault {
            Some(fault) => fault.guard(work),
            None => work(),
        }
    }

    fn pass<T: Send>(&self, mut work: impl FnMut() -> Result<T> + Send) -> Result<T> {
        let Some(runner) = &self.runner else { return self.call(work) };
        self.call(|| {
            let mut result = None;
            runner(&mut || result = Some(work()));
            // Only a GPU's runner outlives a panic, and its fault makes an error of this one.
            result.expect("it panicked")
        })
    }
}

pub(crate) struct EngineState<W: Weights, E> {
    pub(super) executor: E,
    gradient: Option<W::Gradient>,
    /// After the two above, since dropping it returns what they held to the device.
    pub(super) weights: W,
    specs: Arc<[Spec]>,
    shards: Option<Shards>,
    keeps_reference: bool,
    pub(super) dispatch: Dispatch,
}

impl<W: Weights, E> EngineState<W, E> {
    pub(super) fn new(weights: W, executor: E, specs: Arc<[Spec]>, settings: &Settings) -> Self {
        let shards = Shards::of(&specs, settings);
        let keeps_reference = settings.reference && settings.training;
        let dispatch = Dispatch::default();
        Self { executor, gradient: None, weights, specs, shards, keeps_reference, dispatch }
    }
}

impl<W: Weights, E: Executor<W>> Engine for EngineState<W, E> {
    fn sample(&mut self, streams: &mut [Stream<'_>], sampling: &Sampling) -> Result<()> {
        self.dispatch.pass(|| {
            self.weights.select(false);
            self.executor.sample(&self.weights, streams, sampling)
        })
    }

    fn score(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        pass: Pass<'_>,
    ) -> Result<Scores> {
        self.dispatch.pass(|| {
            let mut sheet = Scoresheet::new(samples, temperature, pass);
            self.executor.free_kv_cache();
            self.weights.select(matches!(pass, Pass::Reference));
            self.executor.score(&self.weights, &mut sheet, &mut self.gradient)?;
            Ok(sheet.scores)
        })
    }

    fn clear_cache(&mut self) {
        self.executor.clear_cache();
    }

    fn step(&mut self, settings: &AdamW, count: u64) -> Result<f32> {
        self.clear_cache();
        self.dispatch.call(|| {
            let gradient = self.gradient.take().unwrap_or_else(|| self.weights.zero_gradient());
            let shards = self.shards.as_mut();
            optimiser::step(&mut self.weights, &self.specs, gradient, settings, count, shards)
        })
    }

    fn strategies(&mut self) -> Result<Vec<StrategyCheck>> {
        self.dispatch.pass(|| self.weights.strategies())
    }

    fn freeze_reference(&mut self) {
        // The fault keeps the cause, and the next call gives it.
        let _ = self.dispatch.call(|| {
            self.weights.restart(self.keeps_reference);
            Ok(())
        });
    }

    fn has(&self, kept: Kept) -> bool {
        self.weights.has(kept)
    }

    fn read(&self, set: Set, id: Id) -> Result<Vec<f32>> {
        self.dispatch.call(|| match (set, &self.gradient) {
            (Set::Weights, _) => self.weights.read(None, id),
            (Set::Kept(kept), _) => self.weights.read(Some(kept), id),
            (Set::Gradient, Some(gradient)) => self.weights.read_gradient(gradient, id),
            (Set::Gradient, None) => Ok(vec![0.0; self.specs[id].len()]),
        })
    }

    fn write(&mut self, set: Set, values: Values<'_>) -> Result<()> {
        self.clear_cache();
        self.dispatch.call(|| match set {
            Set::Weights => self.weights.replace(values),
            Set::Kept(kept) => self.weights.restore(kept, values),
            Set::Gradient => {
                let gradient = self.gradient.get_or_insert_with(|| self.weights.zero_gradient());
                self.weights.write_gradient(gradient, values)
            }
        })
    }

    fn share_weights(&mut self) -> Result<()> {
        let Some(shards) = &mut self.shards else { return Ok(()) };
        self.dispatch.call(|| shards.broadcast(&mut self.weights))
    }
}
