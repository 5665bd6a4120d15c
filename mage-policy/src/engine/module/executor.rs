//! A Burn module's passes, behind the state that both engines share.

use std::any::Any;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use burn::backend::flex::FlexDevice;
use burn::tensor::backend::AutodiffBackend;

use super::batches::{PaddedBatch, batches};
use super::forward::{ModuleExecutor, ModuleWeights};
use super::plan::ModuleDesign;
use super::sampling::ModuleGeneration;
use super::scoring::{self, Backward, ModuleGradient, Scored};
use super::skeleton::Skeleton;
use super::storage::BurnStorage;
use crate::engine::interface::{Pass, Stream};
use crate::engine::scoresheet::{Scoresheet, scatter_gradients};
use crate::engine::state::{EngineState, Executor};
use crate::error::Result;
use crate::kernels::{PerTensor, ReadTensor, Weights};
use crate::module::{Trainable, matrix};
use crate::policy::Sampling;

pub(crate) type ModuleState<B, M> = EngineState<ModuleWeights<B>, ModuleExecutor<B, M>>;

impl<B: AutodiffBackend, M: Trainable<B>> ModuleState<B, M> {
    pub fn load(
        design: Arc<ModuleDesign>,
        skeleton: Skeleton<M>,
        device: B::Device,
        values: ReadTensor<'_>,
    ) -> Result<Self> {
        let storage = BurnStorage { device: device.clone(), design: design.clone() };
        let weights = PerTensor::load(storage, design.specs.clone(), values)?;
        let executor = ModuleExecutor { design: design.clone(), skeleton, device };
        Ok(Self::new(weights, executor, design.specs.clone(), &design.settings))
    }

    /// The module with its present weights, and without autodiff.
    pub fn module(&self) -> M::InnerModule {
        self.executor.untracked(|id| self.weights.present(id)).module
    }
}

impl<B: AutodiffBackend, M: Trainable<B>> Executor<ModuleWeights<B>> for ModuleExecutor<B, M> {
    fn sample(
        &mut self,
        weights: &ModuleWeights<B>,
        streams: &mut [Stream<'_>],
        sampling: &Sampling,
    ) -> Result<()> {
        let model = self.untracked(|id| weights.get(id));
        ModuleGeneration { model, design: &self.design, sampling }.run(streams)
    }

    fn score(
        &mut self,
        weights: &ModuleWeights<B>,
        sheet: &mut Scoresheet<'_>,
        gradient: &mut Option<ModuleGradient<B>>,
    ) -> Result<()> {
        let all = batches(sheet.samples, self.design.limits());
        // A program's own module may be on a GPU that the settings do not name.
        let is_cpu = (&self.device as &dyn Any).is::<FlexDevice>();
        let count = if is_cpu { self.design.lanes().min(all.len()).max(1) } else { 1 };
        let mut lanes = Vec::from_iter((0..count).map(|_| (Vec::new(), gradient.take())));
        all.into_iter().enumerate().for_each(|(at, batch)| lanes[at % count].0.push(batch));
        let run = |(batches, gradient): &mut (Vec<_>, _)| {
            self.run(weights, sheet, std::mem::take(batches), gradient)
        };
        // Not on Rayon's threads: one that waits within a backward pass could take up another lane,
        // and need the graph that it has locked.
        let scored = thread::scope(|scope| {
            let (first, others) = lanes.split_at_mut(1);
            let others =
                Vec::from_iter(others.iter_mut().map(|lane| scope.spawn(move || run(lane))));
            let mut scored = vec![run(&mut first[0])];
            let joined = others.into_iter().map(|lane| lane.join());
            scored.extend(joined.map(|lane| lane.unwrap_or_else(|panic| resume_unwind(panic))));
            scored
        });
        weights.gather_gradients(gradient, lanes.into_iter().filter_map(|(_, part)| part));
        for lane in scored {
            lane?.into_iter().for_each(|(at, score)| sheet.scores[at.sample][at.index] = score);
        }
        Ok(())
    }
}

impl<B: AutodiffBackend, M: Trainable<B>> ModuleExecutor<B, M> {
    /// The pass of `sheet`, over some of its `batches`.
    fn run(
        &self,
        weights: &ModuleWeights<B>,
        sheet: &Scoresheet<'_>,
        batches: Vec<PaddedBatch>,
        gradient: &mut Option<ModuleGradient<B>>,
    ) -> Result<Scored> {
        let model = || self.untracked(|id| weights.get(id));
        let mut backward = Backward { executor: self, weights, gradient };
        let mut scored = Vec::new();
        match sheet.pass {
            Pass::Learn(loss) => backward.run(batches, |backward, targets, hidden| {
                backward.through_head((sheet, &mut scored), targets, hidden, loss)
            })?,
            Pass::LearnHidden(gradients) => backward.run(batches, |_, targets, hidden| {
                let shape = hidden.dims();
                let values = scatter_gradients(gradients, targets, |at| at.node as usize, shape);
                Ok(matrix(values, shape, &hidden.device()))
            })?,
            Pass::Hidden(sink) => scoring::show_hidden(&model(), batches, sink)?,
            Pass::Score | Pass::Reference => {
                scored = scoring::score(&model(), &self.design, sheet, batches)?;
            }
        }
        Ok(scored)
    }
}
