//! Sampling. All streams advance together over one tree of cached keys and values.

use std::ops::Range;

use foldhash::HashMap;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Design, State};
use crate::cursor::Cursor;
use crate::error::Result;
use crate::head::{self, Ask, Chunk};
use crate::kernels::{Draw, Kernels, KeyValue, pad};
use crate::tree::{self, ROOT, Tree};
use crate::{Error, Sampling, Support};

/// Above this many parameters, threads share each product instead of taking a slice each, so that
/// a decoding step reads the weights once.
const SMALL_MODEL: usize = 4_000_000;
/// Rows below which a second thread costs more than it saves.
const LANE_ROWS: usize = 16;

/// One response under way.
pub(crate) struct Stream<'a> {
    pub prompt: &'a [u32],
    pub cursor: Cursor<'a>,
    pub rng: ChaCha8Rng,
}

pub(super) struct Cache<K: Kernels> {
    tree: Tree,
    /// A row for each node of the tree.
    layers: Vec<KeyValue<K::Mat>>,
}

impl<K: Kernels> Cache<K> {
    pub fn new(kernels: &K, design: &Design) -> Self {
        let heads = design.shape.heads;
        let room = || kernels.reserve([design.settings.cache_rows(), heads.key_values * heads.dim]);
        let layers = (0..design.shape.layers).map(|_| KeyValue { keys: room(), values: room() });
        Self { tree: Tree::default(), layers: layers.collect() }
    }
}

/// An unfinished stream's place in the tree.
struct Place {
    stream: usize,
    node: u32,
    /// Response tokens already in the tree, or `None` before the prompt is.
    fed: Option<usize>,
}

/// A stream's next token, waiting for the hidden state of `node`.
struct Wait {
    stream: usize,
    node: u32,
    support: Support,
    uniform: f32,
}

/// One slice's results, still on the device.
struct Computed<'w, M> {
    start: usize,
    borrowed: usize,
    layers: Vec<KeyValue<M>>,
    waits: &'w [Wait],
    drawn: Vec<(Chunk<'w>, M)>,
}

impl<K: Kernels> State<K> {
    pub(super) fn roll_out(
        &self,
        cache: &mut Cache<K>,
        streams: &mut [Stream<'_>],
        sampling: &Sampling,
    ) -> Result<()> {
        let mut order: Vec<usize> =
            (0..streams.len()).filter(|&i| streams[i].cursor.support().is_some()).collect();
        order.sort_by_key(|&i| streams[i].prompt);
        let capacity = self.design.settings.cache_rows();
        let mut rest = &order[..];
        while !rest.is_empty() {
            let (count, nodes) = wave(rest.iter().map(|&i| &streams[i]), capacity);
            if cache.tree.len() as usize + nodes > capacity {
                cache.tree = Tree::default();
            }
            let mut places: Vec<Place> = rest[..count]
                .iter()
                .map(|&stream| Place { stream, node: ROOT, fed: None })
                .collect();
            while !places.is_empty() {
                self.advance(cache, streams, &mut places, sampling)?;
                places.retain(|place| streams[place.stream].cursor.support().is_some());
            }
            rest = &rest[count..];
        }
        Ok(())
    }

    /// One decoding step: feeds each stream's new tokens in bulk, and draws one more.
    fn advance(
        &self,
        cache: &mut Cache<K>,
        streams: &mut [Stream<'_>],
        places: &mut [Place],
        sampling: &Sampling,
    ) -> Result<()> {
        let first = cache.tree.len();
        let waits = feed(&mut cache.tree, streams, places);
        let (threads, lane_kernels) = self.kernels.lanes();
        let lanes = if self.design.layout.parameters() <= SMALL_MODEL { threads } else { 1 };
        let (mut drawn, round) = (Vec::new(), lanes * self.design.settings.micro_batch);
        let fresh = first..cache.tree.len();
        for nodes in tree::split(fresh.clone(), fresh.len().div_ceil(round)) {
            let compute =
                |kernels, own| self.compute(kernels, cache, own, nodes.start, &waits, sampling);
            let computed: Vec<_> = match lanes.min(nodes.len() / LANE_ROWS) {
                0 | 1 => vec![compute(&self.kernels, nodes.clone())],
                lanes => tree::split(nodes.clone(), lanes)
                    .into_par_iter()
                    .map(|own| compute(&lane_kernels, own))
                    .collect(),
            };
            for slice in computed {
                for (stored, new) in cache.layers.iter_mut().zip(&slice.layers) {
                    self.kernels.write_rows(
                        &mut stored.keys,
                        slice.start,
                        &new.keys,
                        slice.borrowed,
                    );
                    self.kernels.write_rows(
                        &mut stored.values,
                        slice.start,
                        &new.values,
                        slice.borrowed,
                    );
                }
                drawn.extend(
                    slice.drawn.into_iter().map(|(chunk, draws)| (slice.waits, chunk, draws)),
                );
            }
        }

        let values =
            self.kernels.download(&drawn.iter().map(|(.., draws)| draws).collect::<Vec<_>>())?;
        let mut values = values.as_chunks::<2>().0;
        for (waits, chunk, _) in &drawn {
            for (&(index, _), &[column, logprob]) in chunk.members.iter().zip(values) {
                let wait = &waits[index];
                let allowed = |token: &u32| {
                    wait.support == Support::Any || wait.support.listed().contains(token)
                };
                let token = chunk
                    .token(column as u32)
                    .filter(|token| logprob.is_finite() && allowed(token));
                let token = token
                    .ok_or_else(|| Error::Failed("the model's logits are not finite".into()))?;
                streams[wait.stream].cursor.accept(token, logprob);
            }
            values = &values[self.kernels.padded(chunk.members.len())..];
        }
        Ok(())
    }

    fn compute<'w>(
        &self,
        kernels: &K,
        cache: &Cache<K>,
        own: Range<u32>,
        cached: u32,
        waits: &'w [Wait],
        sampling: &Sampling,
    ) -> Computed<'w, K::Mat> {
        let [from, to] =
            [own.start, own.end].map(|node| waits.partition_point(|wait| wait.node < node));
        let waits = &waits[from..to];
        let asks: Vec<Ask<'_>> =
            waits.iter().map(|wait| Ask { support: &wait.support, node: wait.node }).collect();
        let outputs = if asks.is_empty() { vec![own.start] } else { head::outputs(&asks) };
        let (decoder, slice) =
            (self.decoder(kernels, false), cache.tree.slice(own.clone(), cached));
        let (hidden, layers) = decoder.infer(&decoder.prepare(&slice, &outputs), &cache.layers);
        let draw = |chunk: Chunk<'w>| {
            let (logprobs, _) = decoder.head(&chunk, &outputs, &hidden, sampling.temperature);
            let draws = chunk
                .members
                .iter()
                .map(|&(index, row)| Draw { row, uniform: waits[index].uniform });
            let draws = pad(kernels, draws.collect(), Draw { row: 0, uniform: 0.0 });
            let drawn = kernels.draw(&logprobs, &draws, sampling);
            (chunk, drawn)
        };
        let drawn =
            head::chunks(&asks, self.design.shape.vocabulary).into_iter().map(draw).collect();
        Computed { start: own.start as usize, borrowed: slice.borrowed, layers, waits, drawn }
    }
}

/// How many of the sorted `streams` are sure to fit an empty cache, and the most nodes they need.
fn wave<'s>(streams: impl Iterator<Item = &'s Stream<'s>>, capacity: usize) -> (usize, usize) {
    let (mut count, mut nodes, mut previous) = (0, 0, &[][..]);
    for stream in streams {
        let shared = stream.prompt.iter().zip(previous).take_while(|(a, b)| a == b).count();
        let needed = stream.prompt.len() - shared + stream.cursor.longest();
        if count > 0 && nodes + needed > capacity {
            break;
        }
        (count, nodes, previous) = (count + 1, nodes + needed, stream.prompt);
    }
    (count, nodes)
}

/// Adds each stream's new tokens to the tree. The result is sorted by node.
fn feed(tree: &mut Tree, streams: &mut [Stream<'_>], places: &mut [Place]) -> Vec<Wait> {
    let first = tree.len();
    let mut twins: HashMap<u32, u32> = HashMap::default();
    let mut waits = Vec::with_capacity(places.len());
    let mut previous = (&[][..], ROOT);
    for place in places {
        let stream = &mut streams[place.stream];
        if place.fed.is_none() {
            if previous.0 != stream.prompt {
                previous = (stream.prompt, tree.descend(ROOT, stream.prompt));
            }
            place.node = previous.1;
        }
        let tokens = &stream.cursor.response.tokens;
        place.node = tree.descend(place.node, &tokens[place.fed.unwrap_or(0)..]);
        place.fed = Some(tokens.len());
        // The cache keeps no hidden states, so a node of an earlier step is computed once more.
        let node = if place.node < first {
            *twins.entry(place.node).or_insert_with(|| tree.twin(place.node))
        } else {
            place.node
        };
        let support = stream.cursor.support().expect("finished streams have no place");
        waits.push(Wait { stream: place.stream, node, support, uniform: stream.rng.random() });
    }
    waits.sort_by_key(|wait| wait.node);
    waits
}
