//! A model's state on one set of kernels.

use std::sync::Arc;

use super::frozen::FrozenCache;
use super::interface::{Engine, Pass, Set};
use super::optimiser;
use super::rollout::{Cache, Generation};
use super::scheduler::Stream;
use super::scoring::Scoring;
use super::shards::Shards;
use super::trace::Trace;
use crate::error::Result;
use crate::kernels::{Kept, Kernels, StrategyCheck, Values, Weights};
use crate::model::Design;
use crate::model::spec::Id;
use crate::policy::{AdamW, Sample, Sampling, Scores};
use crate::settings::Moments;

pub(super) struct State<K: Kernels> {
    /// Holds for the present weights only.
    cache: Option<Cache<K>>,
    /// So does this.
    trace: Option<Trace<K::Mat>>,
    frozen: Option<FrozenCache<K>>,
    gradient: Option<K::Gradient>,
    shards: Option<Shards>,
    weights: K::Weights,
    design: Arc<Design>,
    /// Last, since dropping the kernels returns what the others held to the device.
    kernels: K,
}

impl<K: Kernels> State<K> {
    pub fn boxed(kernels: K, weights: K::Weights, design: Arc<Design>) -> Box<dyn Engine> {
        let frozen = FrozenCache::new(&kernels, &design);
        Box::new(Self {
            cache: None,
            trace: None,
            frozen,
            gradient: None,
            shards: Shards::of(&design),
            weights,
            design,
            kernels,
        })
    }
}

/// Runs the tuned CPU kernels' `work` on one of the threads that share it. From any other, each
/// matmul would put this thread to sleep and wake it again.
fn in_pool<T: Send>(design: &Design, work: impl FnOnce() -> T + Send) -> T {
    if design.settings.is_tuned_cpu() { rayon::scope(|_| work()) } else { work() }
}

impl<K: Kernels> Engine for State<K> {
    fn sample(&mut self, streams: &mut [Stream<'_>], sampling: &Sampling) -> Result<()> {
        self.weights.select(false);
        let kernels = &self.kernels;
        let weights = &self.weights;
        let design = &*self.design;
        if sampling.precedes_step && design.traced_rows > 0 && self.trace.is_none() {
            // What is already cached would not be computed, and so not traced.
            self.cache = None;
            self.trace = Some(Trace::new(design.traced_rows));
        }
        let trace = self.trace.as_mut().filter(|_| sampling.precedes_step);
        let mut cache = self.cache.take().unwrap_or_else(|| Cache::new(kernels, design));
        let frozen = self.frozen.as_mut();
        let mut rollout = Generation { kernels, weights, design, sampling, frozen, trace };
        in_pool(design, || rollout.run(&mut cache, streams))?;
        self.cache = Some(cache);
        Ok(())
    }

    fn score(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        pass: Pass<'_>,
    ) -> Result<Scores> {
        // The cache is never held together with the activations or the gradient.
        self.cache = None;
        self.weights.select(matches!(pass, Pass::Reference));
        let mut scoring = Scoring::new(&self.weights, &self.design, samples, temperature, pass);
        scoring.trace = self.trace.as_ref();
        in_pool(&self.design, || {
            scoring.run(&self.kernels, self.frozen.as_mut(), &mut self.gradient)
        })
    }

    fn clear_cache(&mut self) {
        self.cache = None;
        self.trace = None;
    }

    fn step(&mut self, settings: &AdamW, count: u64) -> Result<f32> {
        self.clear_cache();
        let rounds = self.design.settings.moments == Moments::Bf16;
        let specs = &self.design.layout.tensors;
        let gradient = self.gradient.take();
        let shards = self.shards.as_mut();
        optimiser::step(&mut self.weights, specs, gradient, settings, count, rounds, shards)
    }

    fn strategies(&mut self) -> Result<Vec<StrategyCheck>> {
        self.kernels.strategies()
    }

    fn freeze_reference(&mut self) {
        let settings = &self.design.settings;
        self.weights.restart(settings.reference && settings.training);
    }

    fn has(&self, kept: Kept) -> bool {
        self.weights.has(kept)
    }

    fn read(&self, set: Set, id: Id) -> Result<Vec<f32>> {
        set.read(&self.weights, self.gradient.as_ref(), &self.design.layout.tensors, id)
    }

    fn restore(&mut self, kept: Kept, values: Values<'_>) -> Result<()> {
        self.weights.restore(kept, values)
    }

    fn set_weights(&mut self, values: Values<'_>) -> Result<()> {
        self.clear_cache();
        self.weights.replace(values)
    }

    fn share_weights(&mut self) -> Result<()> {
        self.shards.iter_mut().try_for_each(|shards| shards.broadcast(&mut self.weights))
    }

    fn set_gradient(&mut self, values: Values<'_>) -> Result<()> {
        self.cache = None;
        let gradient = self.gradient.get_or_insert_with(|| self.weights.zero_gradient());
        self.weights.write_gradient(gradient, values)
    }
}
