//! Which streams take part in each decoding step.
//!
//! A stream joins once its prompt fits in the cache, and takes pages as it grows. When pages run
//! out, those of finished streams are freed. If that is not enough, the newest streams give theirs
//! back and wait, and what they had written is computed again when they rejoin.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use rand::RngExt;

use super::draft::draft;
use crate::engine::interface::Stream;
use crate::model::paged::PagedTree;
use crate::model::tree::ROOT;
use crate::policy::Support;

/// Under pressure, one in this many streams is sent back at once, since each time costs a pass over
/// the tree.
const SENT_BACK: usize = 16;

/// A stream's next token, waiting for the hidden state of `node`.
pub(super) struct Wait {
    pub stream: usize,
    pub node: u32,
    pub support: Support,
    pub uniform: f32,
    /// If `node` is a guess: the length that the response would then have, and its last token.
    pub guess: Option<(usize, u32)>,
}

impl Wait {
    /// Gives the stream its `token`. A guess has borrowed the random number that the stream would
    /// have used there, so guesses never change a response.
    pub fn answer(&self, stream: &mut Stream<'_>, token: u32, logprob: f32) {
        if self.guess.is_some() {
            stream.rng.random::<f32>();
        }
        stream.cursor.accept(token, logprob);
    }

    /// Whether the stream has come to this wait's node, given that it came to the one before.
    pub fn is_due(&self, stream: &Stream<'_>) -> bool {
        self.guess.is_none_or(|(length, last)| {
            let written = stream.written();
            (written.len(), written.last()) == (length, Some(&last))
                && stream.cursor.support() == Some(Support::Any)
        })
    }
}

/// A running stream's place in the tree.
struct RunningStream {
    stream: usize,
    node: u32,
    /// How many of its response's tokens are in the tree.
    fed: usize,
}

pub(super) struct DecodeScheduler {
    /// Sorted by prompt, so that streams that share the most run together.
    waiting: VecDeque<usize>,
    /// The oldest first.
    running: Vec<RunningStream>,
    /// Whether the tree may hold nodes that no running stream needs.
    stale: bool,
    /// The rows that a step may be filled up to with guesses.
    guessed_rows: usize,
}

impl DecodeScheduler {
    pub fn new(streams: &[Stream<'_>], guessed_rows: usize) -> Self {
        let mut order: Vec<usize> =
            (0..streams.len()).filter(|&i| streams[i].cursor.support().is_some()).collect();
        order.sort_by_key(|&i| streams[i].prompt);
        Self { waiting: order.into(), running: Vec::new(), stale: true, guessed_rows }
    }

    /// Adds the next step's tokens to `tree`. The result is sorted by node, and empty once all
    /// streams have finished.
    pub fn next(&mut self, tree: &mut PagedTree, streams: &mut [Stream<'_>]) -> Vec<Wait> {
        let before = self.running.len();
        self.running.retain(|place| streams[place.stream].cursor.support().is_some());
        self.stale |= self.running.len() < before;
        let unhindered = self.grow(tree, streams);
        if unhindered || self.running.is_empty() {
            self.admit(tree, streams);
        }

        let mut duplicates: HashMap<u32, u32> = HashMap::default();
        let wait = |&RunningStream { stream, node, .. }: &RunningStream| {
            // The cache keeps no hidden states, so a node of an earlier step is computed once more.
            let node = match node < tree.computed {
                true => *duplicates.entry(node).or_insert_with(|| tree.duplicate(node)),
                false => node,
            };
            let Stream { cursor, rng, .. } = &mut streams[stream];
            let support = cursor.support().expect("finished streams have no place");
            Wait { stream, node, support, uniform: rng.random(), guess: None }
        };
        let mut waits: Vec<Wait> = self.running.iter().map(wait).collect();
        if self.waiting.is_empty() {
            self.guess(tree, streams, &mut waits);
        }
        waits.sort_by_key(|wait| wait.node);
        waits
    }

    /// Adds a wait after each token that a stream of free text seems about to copy.
    fn guess(&mut self, tree: &mut PagedTree, streams: &[Stream<'_>], waits: &mut Vec<Wait>) {
        if self.guessed_rows == 0 {
            return;
        }
        let rows = HashSet::from_iter(self.running.iter().map(|place| place.node)).len();
        let each = (self.guessed_rows / rows.max(1)).saturating_sub(1);
        for &RunningStream { stream, mut node, fed } in &self.running {
            let Stream { prompt, cursor, rng, .. } = &streams[stream];
            let is_free = cursor.support() == Some(Support::Any);
            let most = if is_free { each.min(cursor.longest().saturating_sub(fed + 1)) } else { 0 };
            let mut rng = rng.clone();
            for (length, &token) in (fed + 1..).zip(draft(prompt, streams[stream].written(), most))
            {
                let next = tree.descend(node, &[token], tree.pages() / 2);
                let Some(next) = next.filter(|&next| next >= tree.computed) else { break };
                node = next;
                self.stale = true;
                let guess = Some((length, token));
                waits.push(Wait {
                    stream,
                    node,
                    support: Support::Any,
                    uniform: rng.random(),
                    guess,
                });
            }
        }
    }

    /// Adds what each running stream has written. False if any had to be sent back.
    fn grow(&mut self, tree: &mut PagedTree, streams: &[Stream<'_>]) -> bool {
        let mut grown = 0;
        let all = self.running.len();
        while let Some(place) = self.running.get_mut(grown) {
            let written = streams[place.stream].written();
            if let Some(node) = tree.descend(place.node, &written[place.fed..], 0) {
                place.node = node;
                place.fed = written.len();
                grown += 1;
            } else if !self.tidy(tree) {
                // A lone stream goes too: its path may lie in many half-empty pages, and is sure to
                // fit an empty cache.
                let kept = self.running.len() - self.running.len().div_ceil(SENT_BACK);
                let newest = self.running.drain(kept.max(grown)..).rev();
                newest.for_each(|place| self.waiting.push_front(place.stream));
                self.stale = true;
                self.tidy(tree);
            }
        }
        grown == all
    }

    /// Starts waiting streams while there are pages for them, and some for the others to grow.
    fn admit(&mut self, tree: &mut PagedTree, streams: &[Stream<'_>]) {
        while let Some(&next) = self.waiting.front() {
            let prompt = streams[next].prompt;
            let written = streams[next].written();
            let same = |place: &&RunningStream| {
                streams[place.stream].prompt == prompt && streams[place.stream].written() == written
            };
            let spare = self.running.len().min(tree.pages() / 8);
            let node = self.running.last().filter(same).map(|place| place.node);
            match node.or_else(|| tree.descend(ROOT, &[prompt, written].concat(), spare)) {
                Some(node) => {
                    self.running.push(RunningStream { stream: next, node, fed: written.len() });
                    self.waiting.pop_front();
                }
                None if self.tidy(tree) => {}
                None => break,
            }
        }
    }

    /// Frees what no running stream needs. False if there can be no such thing.
    fn tidy(&mut self, tree: &mut PagedTree) -> bool {
        let stale = std::mem::take(&mut self.stale);
        if stale {
            tree.retain(
                &mut self.running.iter_mut().map(|place| &mut place.node).collect::<Vec<_>>(),
            );
        }
        stale
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::model::paged::PAGE;
    use crate::text::cursor::{Constraint, Cursor};
    use crate::text::tokenizer::Tokenizer;
    use crate::{Blueprint, Decoding, Tiny};

    /// How many streams take part in each step, where stream `i` writes `lengths[i]` tokens of the
    /// 8,192 that it may. Every step checks that each path is whole and has its rows to itself.
    fn batches(lengths: &[usize], cache_tokens: usize) -> Vec<usize> {
        let blueprint = Blueprint::tiny(&Tiny::default(), [], 0).unwrap();
        let tokenizer =
            Tokenizer::new(&blueprint.documents, blueprint.vocabulary(), &Default::default())
                .unwrap();
        let prompts: Vec<Vec<u32>> =
            (0..lengths.len() as u32).map(|i| vec![50 + i % 3; 40]).collect();
        let stream = |prompt| Stream {
            prompt,
            cursor: Cursor::new(&tokenizer, Decoding::free(8192), Constraint::None),
            rng: ChaCha8Rng::seed_from_u64(0),
            stop: None,
        };
        let mut streams: Vec<_> = prompts.iter().map(Vec::as_slice).map(stream).collect();
        let mut scheduler = DecodeScheduler::new(&streams, 0);
        let mut paged = PagedTree::new(cache_tokens, PAGE);
        let mut batches = Vec::new();
        let mut rows = vec![0; cache_tokens];
        loop {
            let waits = scheduler.next(&mut paged, &mut streams);
            if waits.is_empty() {
                let written = streams.iter().map(|stream| stream.written().len());
                assert_eq!(written.collect::<Vec<_>>(), lengths);
                return batches;
            }
            for node in paged.computed as usize..paged.slots.len() {
                rows[paged.slots[node] as usize] = paged.tree.tokens[node];
            }
            paged.computed = paged.tree.len();
            for wait in &waits {
                let stream = &mut streams[wait.stream];
                let mut node = wait.node;
                let mut read = Vec::new();
                while node != ROOT {
                    let run;
                    (run, node) = paged.run(node);
                    read.extend(run.rev().map(|row| rows[row as usize]));
                }
                assert!(read.iter().rev().eq(stream.prompt.iter().chain(stream.written())));
                let last = stream.written().len() + 1 == lengths[wait.stream];
                stream
                    .cursor
                    .accept(if last { tokenizer.stop() } else { 60 + wait.stream as u32 }, 0.0);
            }
            batches.push(waits.len());
        }
    }

    #[test]
    fn no_stream_reserves_its_longest_response() {
        assert_eq!(batches(&[60; 128], 10_000), [128; 60]);
    }

    #[test]
    fn a_finished_streams_place_is_refilled_while_a_long_one_runs() {
        let lengths = [vec![300], vec![20; 40]].concat();
        let batches = batches(&lengths, 32 * PAGE as usize);
        assert!(batches.iter().filter(|&&batch| batch > 1).count() > 40, "no stream had to wait");
        assert_eq!(batches.len(), 300);
    }

    #[test]
    fn a_cache_that_holds_one_sequence_is_enough() {
        let lengths: Vec<usize> = (0..30).map(|i| 1 + i * 37 % 88).collect();
        assert!(batches(&lengths, 128).len() < lengths.iter().sum());
    }
}
