//! Scoring and learning. The samples form one tree, which is cut into micro-batches.

use std::cmp::Ordering;
use std::ops::Range;

use rayon::prelude::*;

use super::cache::FrozenCache;
use super::decoder::TunedDecoder;
use super::trace::Trace;
use crate::engine::interface::Pass;
use crate::engine::scoresheet::{ScoredToken, Scoresheet, scatter_gradients};
use crate::error::Result;
use crate::kernels::{Kernels, Pick, TunedWeights};
use crate::model::draws::{self, Chunk};
use crate::model::slice::Slice;
use crate::model::tree::{self, ROOT, Tree};
use crate::policy::{Sample, Score};

/// Orders samples as whole sequences, since one's prompt may run on into another's response.
fn by_tokens(a: &Sample<'_>, b: &Sample<'_>) -> Ordering {
    let common = a.prompt.len().min(b.prompt.len());
    let [a_rest, b_rest] = [a, b].map(|s| s.prompt[common..].iter().chain(&s.response.tokens));
    a.prompt[..common].cmp(&b.prompt[..common]).then_with(|| a_rest.cmp(b_rest))
}

/// The samples as a tree in depth-first order, and their sampled tokens, sorted by node.
fn build_tree(samples: &[Sample<'_>]) -> (Tree, Vec<ScoredToken>) {
    let mut order: Vec<usize> = (0..samples.len()).collect();
    order.sort_by(|&a, &b| by_tokens(&samples[a], &samples[b]));
    let mut tree = Tree::default();
    let mut targets = Vec::new();
    for sample in order {
        let Sample { prompt, response } = samples[sample];
        let mut node = None;
        let mut fed = 0;
        for index in response.drawn() {
            let from = node.unwrap_or_else(|| tree.descend(ROOT, prompt));
            let here = tree.descend(from, &response.tokens[fed..index]);
            targets.push(ScoredToken { node: here, sample, index });
            node = Some(here);
            fed = index;
        }
    }
    targets.sort_by_key(|target| target.node);
    (tree, targets)
}

/// Fills in `sheet`. A pass that learns adds to the gradient `total`.
pub(super) fn run<W: TunedWeights>(
    weights: &W,
    sheet: &mut Scoresheet<'_>,
    mut frozen: Option<&mut FrozenCache<W::Mat>>,
    trace: Option<&Trace<W::Mat>>,
    total: &mut Option<W::Gradient>,
) -> Result<()> {
    let kernels = weights.kernels();
    let design = kernels.design();
    let (tree, targets) = &build_tree(sheet.samples);
    let learns = matches!(sheet.pass, Pass::Learn(_) | Pass::LearnHidden(_));
    let most = if learns { design.training_lanes() } else { usize::MAX };
    let (mut lanes, lane_kernels) = kernels.lanes(most);
    // Each slice computes the trunk again, so one that is only there to occupy a thread is a
    // loss. The threads then share every step of a single slice.
    let slices = tree.cut(0..tree.len(), design.settings.micro_batch).len();
    if slices < lanes && !design.is_small() {
        lanes = 1;
    }
    let mut gradient = || learns.then(|| total.take().unwrap_or_else(|| weights.zero_gradient()));
    let busy = lanes.min(tree.len() as usize).max(1);
    let mut gradients: Vec<_> = (0..busy).map(|_| gradient()).collect();

    let mut results = Vec::new();
    let covered = if frozen.is_some() { design.cache_rows() } else { usize::MAX };
    frozen.iter_mut().for_each(|frozen| frozen.change_tree());
    for part in tree.cut_paged(0..tree.len(), covered, design.kept_page()) {
        frozen.iter_mut().for_each(|frozen| frozen.cover(kernels, tree, part.clone()));
        let lane =
            |kernels| Lane { kernels, sheet, tree, targets, frozen: frozen.as_deref(), trace };
        match &tree::split(part, lanes)[..] {
            [all] => results.push(lane(kernels).run(all, &mut gradients[0])),
            ranges => {
                let run = |(nodes, gradient)| lane(lane_kernels).run(nodes, gradient);
                results.par_extend(ranges.par_iter().zip(&mut gradients).map(run));
            }
        }
    }
    weights.gather_gradients(total, gradients.into_iter().flatten());
    for lane in results {
        for (target, score) in lane? {
            sheet.scores[target.sample][target.index] = score;
        }
    }
    Ok(())
}

/// One of the workers that score parts of the tree in parallel.
struct Lane<'a, 't, K: Kernels> {
    kernels: K,
    sheet: &'a Scoresheet<'a>,
    tree: &'a Tree,
    targets: &'t [ScoredToken],
    frozen: Option<&'a FrozenCache<K::Mat>>,
    trace: Option<&'a Trace<K::Mat>>,
}

impl<'t, K: Kernels> Lane<'_, 't, K> {
    fn run(
        &self,
        nodes: &Range<u32>,
        gradient: &mut Option<K::Gradient>,
    ) -> Result<Vec<(&'t ScoredToken, Score)>> {
        let mut scores = Vec::new();
        for range in self.tree.cut(nodes.clone(), self.kernels.design().settings.micro_batch) {
            let [from, to] = [range.start, range.end]
                .map(|node| self.targets.partition_point(|target| target.node < node));
            if from < to {
                let targets = &self.targets[from..to];
                let found = self.micro_batch(range, targets, gradient.as_mut())?;
                scores.extend(targets.iter().zip(found));
            }
        }
        Ok(scores)
    }

    fn micro_batch(
        &self,
        nodes: Range<u32>,
        targets: &[ScoredToken],
        gradient: Option<&mut K::Gradient>,
    ) -> Result<Vec<Score>> {
        let k = self.kernels;
        let Scoresheet { temperature, pass, .. } = *self.sheet;
        let asks = self.sheet.asks(targets);
        let slice = Slice::whole(self.tree, nodes);
        let frozen = self.frozen.map(|frozen| frozen.outputs(k, &slice));
        let decoder =
            TunedDecoder::new(k, &slice, draws::outputs(&asks), frozen, gradient.is_some());
        let (hidden, mut learning) = match gradient {
            Some(gradient) => {
                let traced = self.trace.and_then(|trace| trace.recall(k, &slice));
                let (hidden, saved) = decoder.forward(traced);
                let d_hidden = k.zeros(k.shape(&hidden));
                (hidden, Some((saved, d_hidden, gradient)))
            }
            None => (decoder.infer(&[], None).0, None),
        };

        let shape @ [_, width] = k.shape(&hidden);
        let row = |target: &ScoredToken| decoder.output_row(target.node);
        if let Pass::Hidden(sink) = pass {
            let values = k.download(&[&hidden])?;
            targets.iter().for_each(|at| sink(at.sample, &values[row(at) * width..][..width]));
            return Ok(Vec::new());
        }
        if let Pass::LearnHidden(gradients) = pass
            && let Some((saved, _, gradient)) = learning.take()
        {
            let mut d_hidden = scatter_gradients(gradients, targets, row, shape);
            k.scale_loss(&mut d_hidden, 1.0, gradient);
            decoder.backward(saved, k.upload(d_hidden, shape), gradient);
            return Ok(Vec::new());
        }

        // The loss is the caller's, so a chunk's scores must reach the host before its gradient is
        // known. Where that means waiting, all are fetched at once and all but one computed again.
        let mut scores = vec![Score::default(); targets.len()];
        let chunks = decoder.chunks(&asks);
        let head = |chunk| decoder.head(chunk, &hidden, temperature);
        for round in chunks.chunks(if K::DOWNLOADS_WAIT { chunks.len() } else { 1 }) {
            let picks: Vec<_> = round.iter().map(|chunk| self.picks(chunk, targets)).collect();
            let mut last = None;
            let mut picked = Vec::new();
            for (chunk, picks) in round.iter().zip(&picks) {
                drop(last.take());
                picked.push(k.pick(last.insert(head(chunk)), picks));
            }
            let values = k.download(&picked.iter().collect::<Vec<_>>())?;
            let members = || round.iter().flat_map(|chunk| &chunk.members).map(|&(i, _)| i);
            for (i, &[logprob, entropy]) in members().zip(values.as_chunks().0) {
                scores[i] = Score { logprob, entropy };
            }

            let (Pass::Learn(loss), Some((_, d_hidden, gradient))) = (pass, &mut learning) else {
                continue;
            };
            let d_scores = members().map(|i| loss(targets[i].sample, targets[i].index, scores[i]));
            let mut d_picks: Vec<_> = d_scores.map(|d| [d.logprob, d.entropy]).collect();
            let divisor = temperature * k.design().shape.logit_divisor;
            k.scale_loss(d_picks.as_flattened_mut(), divisor, gradient);
            for (chunk, picks) in round.iter().zip(&picks).rev() {
                let d_picks = d_picks.split_off(d_picks.len() - picks.len());
                let head = last.take().unwrap_or_else(|| head(chunk));
                let d_rows = k.head_back(head, picks, &d_picks, gradient);
                k.scatter_add(d_hidden, &decoder.head_rows(chunk), &d_rows);
            }
        }
        if let Some((saved, d_hidden, gradient)) = learning {
            decoder.backward(saved, d_hidden, gradient);
        }
        Ok(scores)
    }

    fn picks(&self, chunk: &Chunk<'_>, targets: &[ScoredToken]) -> Vec<Pick> {
        let column = |i: usize| chunk.column(self.sheet.token(&targets[i]));
        chunk.members.iter().map(|&(i, row)| Pick { row, column: column(i) }).collect()
    }
}
