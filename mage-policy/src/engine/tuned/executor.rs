//! The tuned engine's passes, and what it keeps between them.

use super::cache::{FrozenCache, KvCache};
use super::sampling::Generation;
use super::scoring;
use super::trace::Trace;
use crate::engine::interface::{Engine, Stream};
use crate::engine::scoresheet::Scoresheet;
use crate::engine::state::{Dispatch, EngineState, Executor};
use crate::error::Result;
use crate::kernels::{Kernels, TunedWeights};
use crate::policy::Sampling;

struct TunedExecutor<M> {
    cache: Option<KvCache<M>>,
    trace: Option<Trace<M>>,
    /// Unlike the other two, this outlasts a change of the weights.
    frozen: Option<FrozenCache<M>>,
}

pub fn engine(weights: impl TunedWeights, dispatch: Dispatch) -> Box<dyn Engine> {
    let design = weights.kernels().design().clone();
    let frozen = FrozenCache::new(weights.kernels());
    let executor = TunedExecutor { cache: None, trace: None, frozen };
    let mut state =
        EngineState::new(weights, executor, design.layout.tensors.clone(), &design.settings);
    state.dispatch = dispatch;
    Box::new(state)
}

impl<W: TunedWeights> Executor<W> for TunedExecutor<W::Mat> {
    fn sample(
        &mut self,
        weights: &W,
        streams: &mut [Stream<'_>],
        sampling: &Sampling,
    ) -> Result<()> {
        let kernels = weights.kernels();
        let traced_rows = kernels.design().traced_rows;
        if sampling.precedes_step && traced_rows > 0 && self.trace.is_none() {
            // What is already cached would not be computed, and so not traced.
            self.cache = None;
            self.trace = Some(Trace::new(traced_rows));
        }
        let trace = self.trace.as_mut().filter(|_| sampling.precedes_step);
        let mut cache = self.cache.take().unwrap_or_else(|| KvCache::for_sampling(kernels));
        let frozen = self.frozen.as_mut();
        Generation { kernels, sampling, frozen, trace }.run(&mut cache, streams)?;
        self.cache = Some(cache);
        Ok(())
    }

    fn score(
        &mut self,
        weights: &W,
        sheet: &mut Scoresheet<'_>,
        gradient: &mut Option<W::Gradient>,
    ) -> Result<()> {
        scoring::run(weights, sheet, self.frozen.as_mut(), self.trace.as_ref(), gradient)
    }

    fn free_kv_cache(&mut self) {
        self.cache = None;
    }

    fn clear_cache(&mut self) {
        self.cache = None;
        self.trace = None;
    }
}
