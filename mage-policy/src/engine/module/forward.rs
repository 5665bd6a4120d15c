//! A module's forward pass, once it has been given its weights.

use std::ops::Range;
use std::sync::Arc;

use burn::tensor::backend::{AutodiffBackend, Backend};
use burn::tensor::{Int, Tensor};

use super::plan::ModuleDesign;
use super::skeleton::{Skeleton, bind};
use super::storage::BurnStorage;
use crate::error::{Error, Result};
use crate::kernels::PerTensor;
use crate::model::draws::Chunk;
use crate::model::spec::Id;
use crate::module::host::log_softmax;
use crate::module::{CausalLm, Context, LayerCache, TokenStage, Trainable, indices, matrix};

pub(super) type Inner<B> = <B as AutodiffBackend>::InnerBackend;
pub(crate) type ModuleWeights<B> = PerTensor<BurnStorage<Inner<B>>>;

pub(crate) struct ModuleExecutor<B: Backend, M> {
    pub design: Arc<ModuleDesign>,
    pub skeleton: Skeleton<M>,
    pub device: B::Device,
}

impl<B: AutodiffBackend, M: Trainable<B>> ModuleExecutor<B, M> {
    /// The module with each `tensor`, and without autodiff.
    pub(super) fn untracked<'w>(
        &self,
        tensor: impl Fn(Id) -> &'w Tensor<Inner<B>, 2>,
    ) -> Bound<Inner<B>, M::InnerModule> {
        let tensors: Vec<_> = (0..self.design.specs.len()).map(tensor).cloned().collect();
        let module = bind(self.skeleton.module.valid(), &self.skeleton.bindings, &tensors);
        Bound { module, device: self.device.clone(), vocabulary: self.design.vocabulary }
    }

    /// The module at the start of a new graph, and the leaf of each tensor.
    pub(super) fn tracked(&self, weights: &ModuleWeights<B>) -> (Bound<B, M>, Vec<Tensor<B, 2>>) {
        let leaf = |id: Id| {
            Tensor::from_inner(weights.present(id).clone())
                .set_require_grad(self.design.specs[id].trains)
        };
        let leaves: Vec<_> = (0..self.design.specs.len()).map(leaf).collect();
        let module = bind(self.skeleton.module.clone(), &self.skeleton.bindings, &leaves);
        (Bound { module, device: self.device.clone(), vocabulary: self.design.vocabulary }, leaves)
    }
}

/// A module that has its weights.
pub(super) struct Bound<B: Backend, M> {
    pub module: M,
    pub device: B::Device,
    pub vocabulary: usize,
}

impl<B: Backend, M: CausalLm<B>> Bound<B, M> {
    /// Runs `layers` on a stage's `[tokens, width]`, or with no `input` on its embeddings. `caches`
    /// has an entry for each of them.
    pub fn stage(
        &self,
        stage: &Arc<TokenStage>,
        input: Option<Tensor<B, 2>>,
        layers: Range<usize>,
        caches: &mut [LayerCache<B>],
    ) -> Tensor<B, 2> {
        let shape = [stage.rows.len(), stage.length];
        let ids = |values: Vec<usize>| indices(values, &self.device).reshape(shape);
        let mut x = match input {
            Some(x) => {
                let width = x.dims()[1];
                x.reshape([shape[0], shape[1], width])
            }
            None => {
                let tokens = stage.each_token(|row, index| row.tokens[index] as usize);
                self.module.embed(ids(tokens), ids(stage.positions()))
            }
        };
        let mut context = Context::new(stage.clone(), self.device.clone());
        for (index, cache) in layers.zip(caches) {
            x = context.run(cache, |context| self.module.layer(index, x, context));
        }
        let width = x.dims()[2];
        x.reshape([stage.size(), width])
    }

    /// Runs `layers` on several stages from the sequences' start, whose tokens follow one another.
    pub fn stages(
        &self,
        stages: &[Arc<TokenStage>],
        input: Option<Tensor<B, 2>>,
        layers: Range<usize>,
    ) -> Tensor<B, 2> {
        let mut caches = vec![Vec::new(); layers.len()];
        let mut done = 0;
        let run = |stage: &Arc<TokenStage>| {
            let input = input.clone().map(|x| x.narrow(0, done, stage.size()));
            done += stage.size();
            self.stage(stage, input, layers.clone(), &mut caches)
        };
        Tensor::cat(stages.iter().map(run).collect(), 0)
    }

    /// The log-probs of a chunk's columns, from the `hidden` state of each of its rows.
    pub fn logprobs(
        &self,
        chunk: &Chunk<'_>,
        hidden: Tensor<B, 2>,
        temperature: f32,
    ) -> Result<Tensor<B, 2>> {
        let logits = self.module.logits(hidden);
        let [rows, columns] = logits.dims();
        if columns != self.vocabulary {
            return Err(Error::Input(format!(
                "the module gives {columns} logits, and the vocabulary has {} tokens",
                self.vocabulary
            )));
        }
        if chunk.columns.is_empty() {
            return Ok(log_softmax(logits / temperature));
        }
        let listed = indices(chunk.columns.iter().map(|&token| token as usize), &self.device);
        let shape = [rows, chunk.columns.len()];
        let mask = matrix(chunk.mask(shape), shape, &self.device);
        Ok(log_softmax(logits.select(1, listed) / temperature + mask))
    }
}

/// `hidden`'s row for each of a chunk's.
pub(super) fn rows_of<B: Backend>(chunk: &Chunk<'_>, device: &B::Device) -> Tensor<B, 1, Int> {
    indices(chunk.rows.iter().map(|ask| ask.node as usize), device)
}
