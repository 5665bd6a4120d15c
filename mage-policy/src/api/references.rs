//! The frozen reference's scores, which never change, kept from one update to the next.

use foldhash::HashMap;

use crate::error::Result;
use crate::policy::{Sample, Score, Scores, Support};

/// The tokens of the samples remembered, past which all are forgotten: about 16 MB.
const MOST_TOKENS: usize = 1 << 22;

/// The temperature's bits, the two lengths, the tokens, and which of them were sampled.
type SampleKey = Vec<u32>;

#[derive(Default)]
pub(super) struct References {
    known: HashMap<SampleKey, Vec<Score>>,
    tokens: usize,
}

/// `None` under constrained decoding, where rounding depends on what other samples allow.
fn key(Sample { prompt, response }: &Sample<'_>, temperature: f32) -> Option<SampleKey> {
    let free = response.supports.iter().all(|support| !matches!(support, Support::OneOf(_)));
    free.then(|| {
        let sizes = [prompt.len(), response.tokens.len()].map(|size| size as u32);
        let sampled: Vec<u32> = response.drawn().map(|index| index as u32).collect();
        [&[temperature.to_bits()][..], &sizes, prompt, &response.tokens, &sampled].concat()
    })
}

impl References {
    /// Asks `score` only for what is not known. The result does not depend on what is.
    pub fn scores(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        mut score: impl FnMut(&[Sample<'_>]) -> Result<Scores>,
    ) -> Result<Scores> {
        if self.tokens > MOST_TOKENS {
            *self = Self::default();
        }
        let keys: Vec<_> = samples.iter().map(|sample| key(sample, temperature)).collect();
        let mut listed = Vec::new();
        let mut new = HashMap::default();
        for (&sample, key) in samples.iter().zip(&keys) {
            match key {
                None => listed.push(sample),
                Some(key) if self.known.contains_key(key) => {}
                Some(key) => _ = new.insert(key, sample),
            }
        }
        let (new_keys, new_samples): (Vec<&SampleKey>, Vec<Sample<'_>>) = new.into_iter().unzip();
        for (key, scores) in new_keys.into_iter().zip(score(&new_samples)?) {
            self.tokens += key.len();
            self.known.insert(key.clone(), scores);
        }
        let mut listed = score(&listed)?.into_iter();
        let found = |key: &Option<SampleKey>| match key {
            Some(key) => self.known[key].clone(),
            None => listed.next().expect("each sample was scored"),
        };
        Ok(keys.iter().map(found).collect())
    }
}
