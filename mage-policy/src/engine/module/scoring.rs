//! Scoring and learning.

use std::ops::Range;

use burn::tensor::backend::{AutodiffBackend, Backend};
use burn::tensor::{IndexingUpdateOp, Tensor};

use super::batches::PaddedBatch;
use super::forward::{Bound, Inner, ModuleExecutor, ModuleWeights, rows_of};
use super::plan::ModuleDesign;
use super::storage::download;
use crate::engine::interface::HiddenSink;
use crate::engine::scoresheet::{ScoredToken, Scoresheet};
use crate::error::Result;
use crate::kernels::{Trained, Weights};
use crate::model::draws::{self, Chunk};
use crate::module::host::exp;
use crate::module::{CausalLm, Trainable, indices, matrix};
use crate::policy::{Loss, Score};

/// A matrix outside any graph.
type Untracked<B> = Tensor<Inner<B>, 2>;
pub(super) type ModuleGradient<B> = Trained<Untracked<B>>;

/// Sampled tokens, each with its score.
pub(super) type Scored = Vec<(ScoredToken, Score)>;

/// The scores of a chunk's members, and the same as `[members, 2]`.
fn score_chunk<B: Backend>(
    model: &Bound<B, impl CausalLm<B>>,
    sheet: &Scoresheet<'_>,
    chunk: &Chunk<'_>,
    targets: &[ScoredToken],
    hidden: Tensor<B, 2>,
) -> Result<(Scored, Tensor<B, 2>)> {
    let table = model.logprobs(chunk, hidden, sheet.temperature)?;
    let [rows, columns] = table.dims();
    let entry = |&(member, row): &(usize, u32)| {
        row as usize * columns + chunk.column(sheet.token(&targets[member])) as usize
    };
    let entries = indices(chunk.members.iter().map(entry), &model.device);
    let member_rows = indices(chunk.members.iter().map(|&(_, row)| row as usize), &model.device);
    let logprobs = table.clone().reshape([rows * columns, 1]).select(0, entries);
    let entropies = (exp(table.clone()) * table).sum_dim(1).neg().select(0, member_rows);
    let both = Tensor::cat(vec![logprobs, entropies], 1);
    let values = download(both.clone())?;
    let members = chunk.members.iter().zip(values.as_chunks().0);
    let scored =
        members.map(|(&(at, _), &[logprob, entropy])| (targets[at], Score { logprob, entropy }));
    Ok((scored.collect(), both))
}

pub(super) fn score<B: Backend>(
    model: &Bound<B, impl CausalLm<B>>,
    design: &ModuleDesign,
    sheet: &Scoresheet<'_>,
    batches: Vec<PaddedBatch>,
) -> Result<Scored> {
    let mut scored = Vec::new();
    for PaddedBatch { stages, targets } in batches {
        let hidden = model.stages(&stages, None, 0..model.module.layers());
        for chunk in draws::chunks(&sheet.asks(&targets), design.head_rows, design.head_rows) {
            let rows = hidden.clone().select(0, rows_of(&chunk, &model.device));
            scored.extend(score_chunk(model, sheet, &chunk, &targets, rows)?.0);
        }
    }
    Ok(scored)
}

pub(super) fn show_hidden<B: Backend>(
    model: &Bound<B, impl CausalLm<B>>,
    batches: Vec<PaddedBatch>,
    sink: &HiddenSink<'_>,
) -> Result<()> {
    for PaddedBatch { stages, targets } in batches {
        let hidden = model.stages(&stages, None, 0..model.module.layers());
        let width = hidden.dims()[1];
        let rows = indices(targets.iter().map(|target| target.node as usize), &model.device);
        let values = download(hidden.select(0, rows))?;
        targets.iter().zip(values.chunks(width)).for_each(|(at, row)| sink(at.sample, row));
    }
    Ok(())
}

/// A backward pass, which adds to `gradient`.
pub(super) struct Backward<'a, B: AutodiffBackend, M> {
    pub executor: &'a ModuleExecutor<B, M>,
    pub weights: &'a ModuleWeights<B>,
    pub gradient: &'a mut Option<ModuleGradient<B>>,
}

impl<B: AutodiffBackend, M: Trainable<B>> Backward<'_, B, M> {
    /// Each segment of layers is a graph of its own, from the last to the first. Between them only
    /// their inputs are kept. `head` gives the gradient of the last layer's output.
    pub fn run(
        &mut self,
        batches: Vec<PaddedBatch>,
        mut head: impl FnMut(&mut Self, &[ScoredToken], Untracked<B>) -> Result<Untracked<B>>,
    ) -> Result<()> {
        let Self { executor, weights, .. } = *self;
        let segments = self.segments();
        let untracked = (segments.len() > 1).then(|| executor.untracked(|id| weights.get(id)));
        for PaddedBatch { stages, targets } in batches {
            let mut inputs = vec![None];
            for (layers, model) in
                segments[..segments.len() - 1].iter().zip(untracked.iter().cycle())
            {
                let input = inputs[inputs.len() - 1].clone();
                inputs.push(Some(model.stages(&stages, input, layers.clone())));
            }
            let mut d_next = None;
            for (layers, input) in segments.iter().zip(inputs).rev() {
                let (model, leaves) = executor.tracked(weights);
                let input = input.map(|x| Tensor::<B, 2>::from_inner(x).require_grad());
                let output = model.stages(&stages, input.clone(), layers.clone());
                let d_output = match d_next {
                    Some(d_output) => d_output,
                    None => head(self, &targets, output.clone().inner())?,
                };
                d_next = self.backpropagate(output, d_output, &leaves, input);
            }
        }
        Ok(())
    }

    fn segments(&self) -> Vec<Range<usize>> {
        let settings = &self.executor.design.settings;
        let layers = self.executor.skeleton.module.layers();
        // The frozen layers keep nothing for a backward pass, so they join the first that trains.
        let first = if settings.recompute {
            layers.min(settings.frozen_layers(layers) + 1)
        } else {
            layers
        };
        std::iter::once(0..first).chain((first..layers).map(|layer| layer..layer + 1)).collect()
    }

    /// Adds `targets` to `scored` a chunk at a time, and returns the gradient of `hidden`.
    pub fn through_head(
        &mut self,
        (sheet, scored): (&Scoresheet<'_>, &mut Scored),
        targets: &[ScoredToken],
        hidden: Untracked<B>,
        loss: &Loss<'_>,
    ) -> Result<Untracked<B>> {
        let head_rows = self.executor.design.head_rows;
        let mut d_hidden = hidden.zeros_like();
        for chunk in draws::chunks(&sheet.asks(targets), head_rows, head_rows) {
            let (model, leaves) = self.executor.tracked(self.weights);
            let nodes = rows_of(&chunk, &model.device);
            let rows =
                Tensor::<B, 2>::from_inner(hidden.clone().select(0, nodes.clone())).require_grad();
            let (members, scores) = score_chunk(&model, sheet, &chunk, targets, rows.clone())?;
            scored.extend(&members);
            let d_scores = members.into_iter().flat_map(|(target, score)| {
                let d_score = loss(target.sample, target.index, score);
                [d_score.logprob, d_score.entropy]
            });
            let d_scores = matrix(d_scores.collect(), scores.dims(), &model.device);
            if let Some(d_rows) = self.backpropagate(scores, d_scores, &leaves, Some(rows)) {
                d_hidden = d_hidden.select_assign(0, nodes, d_rows, IndexingUpdateOp::Add);
            }
        }
        Ok(d_hidden)
    }

    /// Given the gradient of `output`, adds to that of the weights, whose `leaves` it was computed
    /// from, and returns that of `input`.
    fn backpropagate(
        &mut self,
        output: Tensor<B, 2>,
        d_output: Untracked<B>,
        leaves: &[Tensor<B, 2>],
        input: Option<Tensor<B, 2>>,
    ) -> Option<Untracked<B>> {
        let mut gradients = (output * Tensor::from_inner(d_output)).sum().backward();
        let totals = self.gradient.get_or_insert_with(|| self.weights.zero_gradient());
        for (total, leaf) in totals.iter_mut().zip(leaves) {
            if let Some(total) = total
                && let Some(part) = leaf.grad_remove(&mut gradients)
            {
                total.inplace(|total| total + part);
            }
        }
        input.map(|x| x.grad_remove(&mut gradients).unwrap_or_else(|| x.inner().zeros_like()))
    }
}
