//! An engine on a GPU, which gives an error, and never a number, once its device has failed.

use super::interface::{Engine, Pass, Set};
use super::scheduler::Stream;
use crate::device::Fault;
use crate::error::Result;
use crate::kernels::{Kept, StrategyCheck, Values};
use crate::model::spec::Id;
use crate::policy::{AdamW, Sample, Sampling, Scores};

/// Runs work on some thread, and returns when it has ended, however it did.
pub(super) type Runner = Box<dyn Fn(&mut (dyn FnMut() + Send)) + Send + Sync>;

pub(super) struct Guarded {
    pub engine: Box<dyn Engine>,
    pub fault: Fault,
    /// Where passes run.
    pub runner: Runner,
}

impl Guarded {
    fn pass<T: Send>(
        &mut self,
        mut work: impl FnMut(&mut dyn Engine) -> Result<T> + Send,
    ) -> Result<T> {
        self.fault.guard(|| {
            let mut result = None;
            (self.runner)(&mut || result = Some(work(&mut *self.engine)));
            self.fault.pass(result.ok_or("it panicked"))?
        })
    }
}

impl Engine for Guarded {
    fn sample(&mut self, streams: &mut [Stream<'_>], sampling: &Sampling) -> Result<()> {
        self.pass(|engine| engine.sample(streams, sampling))
    }

    fn score(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        pass: Pass<'_>,
    ) -> Result<Scores> {
        self.pass(|engine| engine.score(samples, temperature, pass))
    }

    fn step(&mut self, optimiser: &AdamW, count: u64) -> Result<f32> {
        self.fault.guard(|| self.engine.step(optimiser, count))
    }

    fn strategies(&mut self) -> Result<Vec<StrategyCheck>> {
        self.pass(|engine| engine.strategies())
    }

    fn clear_cache(&mut self) {
        // The fault keeps the cause, and the next call gives it.
        let _ = self.fault.guard(|| {
            self.engine.clear_cache();
            Ok(())
        });
    }

    fn freeze_reference(&mut self) {
        // The fault keeps the cause, and the next call gives it.
        let _ = self.fault.guard(|| {
            self.engine.freeze_reference();
            Ok(())
        });
    }

    fn has(&self, kept: Kept) -> bool {
        self.engine.has(kept)
    }

    fn read(&self, set: Set, id: Id) -> Result<Vec<f32>> {
        self.fault.guard(|| self.engine.read(set, id))
    }

    fn restore(&mut self, kept: Kept, values: Values<'_>) -> Result<()> {
        self.fault.guard(|| self.engine.restore(kept, values))
    }

    fn set_weights(&mut self, values: Values<'_>) -> Result<()> {
        self.fault.guard(|| self.engine.set_weights(values))
    }

    fn share_weights(&mut self) -> Result<()> {
        self.fault.guard(|| self.engine.share_weights())
    }

    fn set_gradient(&mut self, values: Values<'_>) -> Result<()> {
        self.fault.guard(|| self.engine.set_gradient(values))
    }
}
