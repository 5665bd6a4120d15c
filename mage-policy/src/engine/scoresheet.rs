//! The samples of one scoring pass, and the tokens of theirs that are scored.

use super::interface::Pass;
use crate::model::draws::Ask;
use crate::model::tree::{ROOT, Tree};
use crate::policy::{Sample, Score, Scores};

/// How many distinct prefixes `samples` hold: their size as a prefix tree.
pub fn distinct_tokens(samples: &[Sample<'_>]) -> usize {
    let mut tree = Tree::default();
    for sample in samples {
        let node = tree.descend(ROOT, sample.prompt);
        tree.descend(node, &sample.response.tokens);
    }
    tree.len() as usize
}

/// Token number `index` of a sample's response, and the node whose distribution it was sampled from.
#[derive(Clone, Copy)]
pub(super) struct ScoredToken {
    pub node: u32,
    pub sample: usize,
    pub index: usize,
}

pub(crate) struct Scoresheet<'a> {
    pub samples: &'a [Sample<'a>],
    pub temperature: f32,
    pub pass: Pass<'a>,
    /// Zeros until they are filled in.
    pub scores: Scores,
}

impl<'a> Scoresheet<'a> {
    pub(super) fn new(samples: &'a [Sample<'a>], temperature: f32, pass: Pass<'a>) -> Self {
        let zeros = |sample: &Sample<'_>| vec![Score::default(); sample.response.tokens.len()];
        Self { samples, temperature, pass, scores: samples.iter().map(zeros).collect() }
    }

    pub(super) fn token(&self, target: &ScoredToken) -> u32 {
        self.samples[target.sample].response.tokens[target.index]
    }

    /// The distribution that each of `targets` is scored under.
    pub(super) fn asks(&self, targets: &[ScoredToken]) -> Vec<Ask<'a>> {
        let ask = |&ScoredToken { node, sample, index }| Ask {
            support: &self.samples[sample].response.supports[index],
            node,
        };
        targets.iter().map(ask).collect()
    }
}

/// The gradient of hidden states of this shape: each sample's is added to the row of its target.
pub(super) fn scatter_gradients(
    gradients: &[Vec<f32>],
    targets: &[ScoredToken],
    row_of: impl Fn(&ScoredToken) -> usize,
    [rows, width]: [usize; 2],
) -> Vec<f32> {
    let mut values = vec![0.0; rows * width];
    for target in targets {
        let row = values[row_of(target) * width..][..width].iter_mut();
        row.zip(&gradients[target.sample]).for_each(|(sum, gradient)| *sum += gradient);
    }
    values
}
