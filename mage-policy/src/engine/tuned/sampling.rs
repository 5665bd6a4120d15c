//! Sampling. The running streams advance together over one tree of cached keys and values.

use std::ops::Range;

use rayon::prelude::*;

use super::cache::{FrozenCache, KvCache};
use super::decoder::{PassActivations, TunedDecoder};
use super::scheduler::{DecodeScheduler, Wait};
use super::trace::Trace;
use crate::device::Half;
use crate::engine::interface::Stream;
use crate::error::{Error, Result};
use crate::kernels::{Kernels, KeyValue, SamplePoint};
use crate::model::draws::{self, Ask, Chunk};
use crate::model::slice::Slice;
use crate::model::tree;
use crate::policy::{Sampling, Support};

/// Rows below which a second thread costs more than it saves.
const LANE_ROWS: usize = 16;
/// Rows below which a step on the CPU waits for its weights, so that a wrong guess costs little.
const GUESSED_ROWS: usize = 16;

/// One slice's results, still on the device.
struct Computed<'w, M> {
    range: Range<u32>,
    /// The nodes of its rows: any ancestors that it had to compute, and then `range`.
    nodes: Vec<u32>,
    activations: Option<PassActivations<M>>,
    layers: Vec<KeyValue<M>>,
    sampled: Vec<SampledChunk<'w, M>>,
}

/// A column and a log-probability for each member of `chunk`, which are indices into `waits`.
struct SampledChunk<'w, M> {
    waits: &'w [Wait],
    chunk: Chunk<'w>,
    results: M,
}

pub(super) struct Generation<'a, K: Kernels> {
    pub kernels: K,
    pub sampling: &'a Sampling,
    pub frozen: Option<&'a mut FrozenCache<K::Mat>>,
    pub trace: Option<&'a mut Trace<K::Mat>>,
}

impl<K: Kernels> Generation<'_, K> {
    pub fn run(&mut self, cache: &mut KvCache<K::Mat>, streams: &mut [Stream<'_>]) -> Result<()> {
        let guessed_rows = if self.kernels.design().is_integer_cpu() { GUESSED_ROWS } else { 0 };
        let mut scheduler = DecodeScheduler::new(streams, guessed_rows);
        loop {
            let waits = scheduler.next(&mut cache.paged, streams);
            if waits.is_empty() {
                return Ok(());
            }
            self.advance(cache, streams, &waits)?;
        }
    }

    /// One decoding step: computes the tree's new nodes, and samples a token for each of `waits`.
    fn advance(
        &mut self,
        cache: &mut KvCache<K::Mat>,
        streams: &mut [Stream<'_>],
        waits: &[Wait],
    ) -> Result<()> {
        let kernels = self.kernels;
        let (threads, lane_kernels) = kernels.lanes(usize::MAX);
        // Threads share each matmul of a large model, so that a step reads its weights once.
        let lanes = if kernels.design().is_small() { threads } else { 1 };
        let mut sampled = Vec::new();
        let round = lanes * kernels.design().settings.micro_batch;
        let fresh = cache.paged.computed..cache.paged.tree.len();
        for nodes in tree::split(fresh.clone(), fresh.len().div_ceil(round)) {
            streams.iter().try_for_each(Stream::check_interrupt)?;
            if let Some(frozen) = &mut self.frozen {
                if std::mem::take(&mut cache.paged.is_renumbered) {
                    frozen.change_tree();
                }
                frozen.cover(kernels, &cache.paged.tree, nodes.clone());
            }
            let computed: Vec<_> = match lanes.min(nodes.len() / LANE_ROWS) {
                0 | 1 => vec![self.compute(kernels, cache, nodes, waits)],
                lanes => tree::split(nodes, lanes)
                    .into_par_iter()
                    .map(|range| self.compute(lane_kernels, cache, range, waits))
                    .collect(),
            };
            for slice in computed {
                cache.store(kernels, slice.range, &slice.layers);
                match (&mut self.trace, slice.activations) {
                    (Some(trace), Some(kept)) => trace.add(&cache.paged.tree, &slice.nodes, kept),
                    // Streams advance together, so a trace that has filled lacks the end of nearly
                    // every path. A large model's is then not worth its memory.
                    (Some(full), None) if !self.kernels.design().is_small() => {
                        **full = Trace::new(0);
                    }
                    _ => {}
                }
                sampled.extend(slice.sampled);
            }
        }

        let values = kernels.download(&Vec::from_iter(sampled.iter().map(|s| &s.results)))?;
        let mut values = values.as_chunks::<2>().0.iter();
        let mut answers = Vec::with_capacity(waits.len());
        for SampledChunk { waits, chunk, .. } in &sampled {
            for (&(index, _), &[column, logprob]) in chunk.members.iter().zip(&mut values) {
                answers.push((&waits[index], chunk.token(column as u32), logprob));
            }
        }
        answers.sort_by_key(|(wait, ..)| wait.guess);
        let mut has_strayed = vec![false; streams.len()];
        for (wait, token, logprob) in answers {
            let stream = &mut streams[wait.stream];
            has_strayed[wait.stream] |= !wait.is_due(stream);
            if has_strayed[wait.stream] {
                continue;
            }
            let is_valid = |token: &u32| {
                let allows = wait.support == Support::Any || wait.support.listed().contains(token);
                allows && logprob.is_finite()
            };
            wait.answer(stream, token.filter(is_valid).ok_or_else(|| self.not_finite())?, logprob);
        }
        Ok(())
    }

    fn not_finite(&self) -> Error {
        let narrow = self.kernels.design().half == Some(Half::F16);
        let hint =
            if narrow { ": its values may pass f16's range, so set precision to f32" } else { "" };
        Error::Failed(format!("the model's logits are not finite{hint}"))
    }

    fn compute<'w>(
        &self,
        kernels: K,
        cache: &KvCache<K::Mat>,
        range: Range<u32>,
        waits: &'w [Wait],
    ) -> Computed<'w, K::Mat> {
        let [from, to] =
            [range.start, range.end].map(|node| waits.partition_point(|wait| wait.node < node));
        let waits = &waits[from..to];
        let asks: Vec<Ask<'_>> =
            waits.iter().map(|wait| Ask { support: &wait.support, node: wait.node }).collect();
        let outputs = if asks.is_empty() { vec![range.start] } else { draws::outputs(&asks) };
        let slice = Slice::cached(&cache.paged, range.clone());
        let frozen = self.frozen.as_ref().map(|frozen| frozen.outputs(kernels, &slice));
        let decoder = TunedDecoder::new(kernels, &slice, outputs, frozen, false);
        let traced = self.trace.as_ref().is_some_and(|trace| trace.rows_left > 0);
        let mut activations =
            traced.then(|| PassActivations { layers: Vec::new(), last_input: None });
        let (hidden, layers) = decoder.infer(&cache.layers, activations.as_mut());
        let sample = |chunk: Chunk<'w>| {
            let head = decoder.head(&chunk, &hidden, self.sampling.temperature);
            let point = |&(i, row): &(usize, u32)| SamplePoint { row, uniform: waits[i].uniform };
            let points = Vec::from_iter(chunk.members.iter().map(point));
            SampledChunk { waits, chunk, results: kernels.sample(&head, &points, self.sampling) }
        };
        let sampled = decoder.chunks(&asks).into_iter().map(sample).collect();
        Computed { range, nodes: slice.nodes, activations, layers, sampled }
    }
}
