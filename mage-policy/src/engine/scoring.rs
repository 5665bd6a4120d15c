//! Scoring and learning. The samples form one tree, which is cut into micro-batches.

use std::ops::Range;

use rayon::prelude::*;

use super::{Pass, State};
use crate::decoder::Trained;
use crate::error::Result;
use crate::head::{self, Ask};
use crate::kernels::{Kernels, Pick, pad};
use crate::tree::{self, ROOT, Tree};
use crate::{Sample, Score, Scores};

/// A drawn token, and the node whose distribution it was drawn from.
struct Target {
    node: u32,
    sample: usize,
    index: usize,
}

struct Job<'a> {
    samples: &'a [Sample<'a>],
    tree: Tree,
    /// Sorted by node.
    targets: Vec<Target>,
    temperature: f32,
    pass: Pass<'a>,
}

impl<'a> Job<'a> {
    fn new(samples: &'a [Sample<'a>], temperature: f32, pass: Pass<'a>) -> Self {
        // Sorted sequences give a tree in depth-first order.
        let mut order: Vec<usize> = (0..samples.len()).collect();
        order.sort_by_key(|&i| (samples[i].prompt, &samples[i].response.tokens));
        let (mut tree, mut targets) = (Tree::default(), Vec::new());
        for sample in order {
            let Sample { prompt, response } = samples[sample];
            let (mut node, mut fed) = (None, 0);
            for index in response.drawn() {
                let from = node.unwrap_or_else(|| tree.descend(ROOT, prompt));
                let here = tree.descend(from, &response.tokens[fed..index]);
                targets.push(Target { node: here, sample, index });
                (node, fed) = (Some(here), index);
            }
        }
        targets.sort_by_key(|target| target.node);
        Self { samples, tree, targets, temperature, pass }
    }
}

impl<K: Kernels> State<K> {
    pub(super) fn score_tree(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        pass: Pass<'_>,
    ) -> Result<Scores> {
        let job = Job::new(samples, temperature, pass);
        let learning = matches!(pass, Pass::Learn(_));
        let (threads, lane_kernels) = self.kernels.lanes();
        let lanes = if learning { self.design.training_lanes(threads) } else { threads };
        let ranges = tree::split(0..job.tree.len(), lanes);
        let mut gradients: Vec<Trained<K>> = Vec::new();
        gradients.extend(self.gradient.take_if(|_| learning));
        gradients
            .resize_with(ranges.len().max(1), || if learning { self.zeros() } else { Vec::new() });

        let results: Vec<_> = match &ranges[..] {
            [all] => vec![self.lane(&self.kernels, &job, all.clone(), &mut gradients[0])],
            _ => ranges
                .into_par_iter()
                .zip(&mut gradients)
                .map(|(nodes, gradient)| self.lane(&lane_kernels, &job, nodes, gradient))
                .collect(),
        };
        if learning {
            // Always added in the order of the lanes, so that a run repeats bit for bit.
            self.gradient = gradients.into_iter().reduce(|mut total, part| {
                for (total, part) in total.iter_mut().flatten().zip(part.iter().flatten()) {
                    self.kernels.add(total, part);
                }
                total
            });
        }
        let mut scores: Scores =
            samples.iter().map(|s| vec![Score::default(); s.response.tokens.len()]).collect();
        for lane in results {
            lane?
                .into_iter()
                .for_each(|(target, score)| scores[target.sample][target.index] = score);
        }
        Ok(scores)
    }

    fn lane<'j>(
        &self,
        kernels: &K,
        job: &'j Job<'_>,
        nodes: Range<u32>,
        gradient: &mut Trained<K>,
    ) -> Result<Vec<(&'j Target, Score)>> {
        let mut scores = Vec::new();
        for own in job.tree.cut(nodes, self.design.settings.micro_batch) {
            let [from, to] = [own.start, own.end]
                .map(|node| job.targets.partition_point(|target| target.node < node));
            if from < to {
                let targets = &job.targets[from..to];
                scores.extend(
                    targets.iter().zip(self.micro_batch(kernels, job, own, targets, gradient)?),
                );
            }
        }
        Ok(scores)
    }

    fn micro_batch(
        &self,
        k: &K,
        job: &Job<'_>,
        own: Range<u32>,
        targets: &[Target],
        gradient: &mut Trained<K>,
    ) -> Result<Vec<Score>> {
        let response = |target: &Target| job.samples[target.sample].response;
        let asks: Vec<Ask<'_>> = targets
            .iter()
            .map(|t| Ask { support: &response(t).supports[t.index], node: t.node })
            .collect();
        let outputs = head::outputs(&asks);
        let decoder = self.decoder(k, matches!(job.pass, Pass::Reference));
        let input = decoder.prepare(&job.tree.slice(own, 0), &outputs);
        let loss = if let Pass::Learn(loss) = job.pass { Some(loss) } else { None };
        let (hidden, tape) =
            decoder.forward(&input, self.design.settings.recompute || loss.is_none());

        let mut scores = vec![Score::default(); targets.len()];
        let mut d_hidden = k.zeros(k.shape(&hidden));
        for chunk in head::chunks(&asks, self.design.shape.vocabulary) {
            let (logprobs, head_tape) = decoder.head(&chunk, &outputs, &hidden, job.temperature);
            let picks = chunk.members.iter().map(|&(i, row)| Pick {
                row,
                column: chunk.column(response(&targets[i]).tokens[targets[i].index]),
            });
            let picks = pad(k, picks.collect(), Pick { row: 0, column: 0 });
            let picked = k.download(&[&k.pick(&logprobs, &picks)])?;
            for (&(i, _), &[logprob, entropy]) in chunk.members.iter().zip(picked.as_chunks().0) {
                scores[i] = Score { logprob, entropy };
            }
            if let Some(loss) = loss {
                let slopes = chunk
                    .members
                    .iter()
                    .map(|&(i, _)| loss(targets[i].sample, targets[i].index, scores[i]));
                let d_picks =
                    pad(k, slopes.map(|slope| [slope.logprob, slope.entropy]).collect(), [0.0; 2]);
                let d_logits = k.pick_back(logprobs, job.temperature, &picks, &d_picks);
                decoder.head_back(head_tape, &d_logits, &mut d_hidden, gradient);
            }
        }
        if loss.is_some() {
            decoder.backward(&input, tape, d_hidden, gradient);
        }
        Ok(scores)
    }
}
