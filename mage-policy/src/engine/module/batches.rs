//! Cutting samples into batches, each of which computes its common beginning once.

use std::ops::Range;
use std::sync::Arc;

use crate::engine::scoresheet::ScoredToken;
use crate::module::TokenStage;
use crate::policy::Sample;

/// Each row has a copy of the beginning's keys and values. Those take far less than a token's
/// activations, so a batch may hold this many times a micro-batch of them.
pub(super) const KEYS_PER_TOKEN: usize = 8;

pub(super) struct PaddedBatch {
    pub stages: Vec<Arc<TokenStage>>,
    /// Their nodes count the tokens of all stages, padding included.
    pub targets: Vec<ScoredToken>,
}

/// A sequence that no other carries on, and the targets along it, whose nodes are their positions.
struct Leaf {
    tokens: Vec<u32>,
    targets: Vec<ScoredToken>,
}

#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    /// The most tokens of a batch, padding included, unless one sequence is longer.
    pub tokens: usize,
    /// What a batch costs beside its tokens, in tokens.
    pub overhead: usize,
    /// The length past which a sequence shares nothing with its own beginning.
    pub long_after: usize,
}

pub(super) fn common_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

pub(super) fn batches(samples: &[Sample<'_>], limits: BatchLimits) -> Vec<PaddedBatch> {
    let mut batches = Vec::new();
    for is_long in [false, true] {
        let mut leaves = leaves(samples, |length| (length > limits.long_after) == is_long);
        for range in cuts(&leaves, limits) {
            batches.push(pad(&mut leaves[range], is_long));
        }
    }
    batches
}

/// For the sampled tokens that come after a `wanted` number of others, in order of their tokens.
fn leaves(samples: &[Sample<'_>], wanted: impl Fn(usize) -> bool) -> Vec<Leaf> {
    let leaf = |(sample, Sample { prompt, response }): (usize, &Sample<'_>)| {
        let sampled = response.drawn().filter(|index| wanted(prompt.len() + index));
        let target = |index| ScoredToken { node: (prompt.len() + index - 1) as u32, sample, index };
        let targets: Vec<ScoredToken> = sampled.map(target).collect();
        let tokens = [prompt, &response.tokens[..targets.last()?.index]].concat();
        Some(Leaf { tokens, targets })
    };
    let mut leaves: Vec<Leaf> = samples.iter().enumerate().filter_map(leaf).collect();
    leaves.sort_by(|a, b| b.tokens.cmp(&a.tokens));
    leaves.dedup_by(|shorter, longer| {
        let is_within = longer.tokens.starts_with(&shorter.tokens);
        if is_within {
            longer.targets.append(&mut shorter.targets);
        }
        is_within
    });
    leaves
}

/// The runs of neighbours that cost least in all.
fn cuts(leaves: &[Leaf], limits: BatchLimits) -> Vec<Range<usize>> {
    let shared: Vec<usize> =
        leaves.windows(2).map(|pair| common_length(&pair[0].tokens, &pair[1].tokens)).collect();
    // For each number of leaves, their least cost and where their last batch then starts.
    let mut best = vec![(0, 0)];
    for end in 1..=leaves.len() {
        let mut longest = leaves[end - 1].tokens.len();
        let mut common = longest;
        let mut least = (best[end - 1].0 + longest, end - 1);
        for start in (0..end - 1).rev() {
            longest = longest.max(leaves[start].tokens.len());
            common = common.min(shared[start]);
            let rows = end - start;
            let tokens = common + rows * (longest - common);
            if tokens > limits.tokens || rows * longest > KEYS_PER_TOKEN * limits.tokens {
                break;
            }
            least = least.min((best[start].0 + tokens, start));
        }
        best.push((least.0 + limits.overhead, least.1));
    }
    let ending_at = |end: usize| (end > 0).then(|| best[end].1..end);
    std::iter::successors(ending_at(leaves.len()), |later| ending_at(later.start)).collect()
}

fn pad(leaves: &mut [Leaf], is_long: bool) -> PaddedBatch {
    let first = &leaves[0].tokens;
    let common = common_length(first, &leaves[leaves.len() - 1].tokens);
    let mut stages = Vec::new();
    if common > 0 {
        stages.push(TokenStage::new(None, [(0, &first[..common])], is_long));
    }
    if leaves.len() > 1 {
        let rests = leaves.iter().map(|leaf| (0, &leaf.tokens[common..]));
        stages.push(TokenStage::new(stages.first(), rests, is_long));
    }
    let length = stages[stages.len() - 1].length;
    let mut targets = Vec::new();
    for (row, leaf) in leaves.iter_mut().enumerate() {
        for mut target in leaf.targets.drain(..) {
            if target.node as usize >= common {
                target.node += (row * length) as u32;
            }
            targets.push(target);
        }
    }
    PaddedBatch { stages: stages.into_iter().map(Arc::new).collect(), targets }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Response, Support};

    #[test]
    fn repeats_and_a_common_beginning_are_computed_once() {
        let response =
            Response { tokens: vec![9, 9], supports: vec![Support::Any; 2], ..Response::default() };
        let prompt = |rules: u32, ending: u32| [vec![rules; 100], vec![ending; 4]].concat();
        let prompts = [prompt(1, 2), prompt(5, 2), prompt(1, 3), prompt(1, 2), prompt(5, 3)];
        let samples: Vec<_> =
            prompts.iter().map(|prompt| Sample { prompt, response: &response }).collect();
        let sizes = |tokens| {
            let batches =
                batches(&samples, BatchLimits { tokens, overhead: 20, long_after: usize::MAX });
            assert_eq!(batches.iter().map(|batch| batch.targets.len()).sum::<usize>(), 10);
            let sizes =
                |batch: &PaddedBatch| batch.stages.iter().map(|stage| stage.size()).collect();
            batches.iter().map(sizes).collect::<Vec<Vec<_>>>()
        };
        assert_eq!(sizes(1000), [[100, 10]; 2]);
        assert_eq!(sizes(109), [[105]; 4]);
    }
}
