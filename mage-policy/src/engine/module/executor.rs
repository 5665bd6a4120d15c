//! A Burn module's passes, behind the state that both engines share.

use std::sync::Arc;

use burn::tensor::backend::AutodiffBackend;

use super::forward::{ModuleExecutor, ModuleWeights};
use super::plan::ModuleDesign;
use super::sampling::ModuleGeneration;
use super::scoring::{self, Backward, ModuleGradient};
use super::skeleton::Skeleton;
use super::storage::BurnStorage;
use crate::engine::interface::{Pass, Stream};
use crate::engine::scoresheet::{Scoresheet, scatter_gradients};
use crate::engine::state::{EngineState, Executor};
use crate::error::Result;
use crate::kernels::{PerTensor, ReadTensor};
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
        let samples = sheet.samples;
        let model = || self.untracked(|id| weights.get(id));
        let mut backward = Backward { executor: self, weights, gradient };
        match sheet.pass {
            Pass::Learn(loss) => backward.run(samples, |backward, targets, hidden| {
                backward.through_head(sheet, targets, hidden, loss)
            }),
            Pass::LearnHidden(gradients) => backward.run(samples, |_, targets, hidden| {
                let shape = hidden.dims();
                let values = scatter_gradients(gradients, targets, |at| at.node as usize, shape);
                Ok(matrix(values, shape, &hidden.device()))
            }),
            Pass::Hidden(sink) => scoring::show_hidden(&model(), &self.design, samples, sink),
            Pass::Score | Pass::Reference => scoring::score(&model(), &self.design, sheet),
        }
    }
}
