//! A turn's loss, and its derivatives.

use crate::data::Turn;

/// Turns log-probs and an advantage into a loss. The entropy bonus and the KL term are added to it.
pub trait Objective: Send + Sync {
    /// A term for each of the turn's sampled tokens. Its loss is the sum of theirs.
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term>;

    /// How the terms of a step are averaged.
    fn aggregation(&self) -> Aggregation {
        Aggregation::Tokens
    }

    /// Whether a token's term depends on that token alone, and has no gradient where the advantage is
    /// 0. Tokens are then shown one at a time during the backward pass, which saves a forward pass
    /// in each step but an update's first.
    fn is_tokenwise(&self) -> bool {
        false
    }

    /// Whether it needs [`Scored::reference`].
    fn reads_reference(&self) -> bool {
        false
    }

    /// Dynamic sampling: how often a group whose rewards are all equal is replaced by a new one.
    fn resamples(&self) -> u32 {
        0
    }
}

/// A turn's sampled tokens, as an [`Objective`] sees them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scored<'a> {
    /// The turn.
    pub turn: &'a Turn,
    /// Its advantage.
    pub advantage: f64,
    /// Each sampled token's log-prob under the present weights.
    pub logprobs: &'a [f64],
    /// Each sampled token's log-prob in the rollout.
    pub old: &'a [f64],
    /// Each sampled token's log-prob under the reference, or empty if nothing asked for that.
    pub reference: &'a [f64],
}

impl<'a> Scored<'a> {
    /// The tokens of `turn`, with no reference log-probs.
    pub fn new(turn: &'a Turn, advantage: f64, logprobs: &'a [f64], old: &'a [f64]) -> Self {
        Self { turn, advantage, logprobs, old, reference: &[] }
    }

    /// Each token's probability now, over that in the rollout: the importance ratio.
    pub fn ratios(&self) -> impl Iterator<Item = f64> {
        self.logprobs.iter().zip(self.old).map(|(now, old)| (now - old).exp())
    }
}

/// One token's part of a turn's loss.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Term {
    /// This token's loss.
    pub loss: f64,
    /// The derivative of the turn's whole loss in this token's log-prob.
    pub slope: f64,
    /// Whether a clip bound it, for the metrics.
    pub clipped: bool,
}

/// What the sum of a step's terms is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregation {
    /// Its tokens, so that each weighs the same.
    Tokens,
    /// Its turns, and each turn's terms by their number, so that each turn weighs the same.
    Turns,
    /// The most tokens that its turns could have had, so that no response's length enters.
    Budget,
}

/// −min(r A, clip(r) A), and its derivative in log r. A ratio counts for `most` at most.
fn clipped(ratio: f64, advantage: f64, [below, above]: [f64; 2], most: f64) -> Term {
    let counted =
        if advantage >= 0.0 { ratio.min(1.0 + above) } else { ratio.max(1.0 - below).min(most) };
    let clipped = counted != ratio;
    let loss = -advantage * counted;
    // `min` and `max` pass over a NaN, which must reach the gradient for its step to be skipped.
    let slope = if ratio.is_nan() {
        ratio
    } else if clipped {
        0.0
    } else {
        loss
    };
    Term { loss, slope, clipped }
}

fn each_clipped(scored: &Scored<'_>, clip: [f64; 2], most: f64) -> Vec<Term> {
    scored.ratios().map(|ratio| clipped(ratio, scored.advantage, clip, most)).collect()
}

/// PPO's clipped ratio for each token, with a dual clip, as MAGE and GiGPO have it.
#[derive(Clone, Copy, Debug)]
pub struct Ppo {
    /// The clip range below 1, and above.
    pub clip: [f64; 2],
    /// The most that a ratio counts for under a negative advantage.
    pub dual_clip: f64,
}

impl Objective for Ppo {
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term> {
        each_clipped(scored, self.clip, self.dual_clip)
    }

    fn is_tokenwise(&self) -> bool {
        true
    }
}

/// Dr. GRPO (arXiv 2503.20783): PPO's terms over a constant, so that a long wrong response is not
/// punished less for each token than a short one.
#[derive(Clone, Copy, Debug)]
pub struct DrGrpo {
    /// The clip range below 1, and above.
    pub clip: [f64; 2],
}

impl Objective for DrGrpo {
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term> {
        each_clipped(scored, self.clip, f64::INFINITY)
    }

    fn aggregation(&self) -> Aggregation {
        Aggregation::Budget
    }

    fn is_tokenwise(&self) -> bool {
        true
    }
}

/// DAPO (arXiv 2503.14476): a higher clip above than below, and no group without a signal.
#[derive(Clone, Copy, Debug)]
pub struct Dapo {
    /// The clip range below 1, and above.
    pub clip: [f64; 2],
    /// How often a group is replaced. The paper sets no limit, which a solved task would never meet.
    pub resamples: u32,
}

impl Objective for Dapo {
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term> {
        each_clipped(scored, self.clip, f64::INFINITY)
    }

    fn is_tokenwise(&self) -> bool {
        true
    }

    fn resamples(&self) -> u32 {
        self.resamples
    }
}

/// GSPO (arXiv 2507.18071): one ratio for a whole response, the geometric mean of its tokens'.
#[derive(Clone, Copy, Debug)]
pub struct Gspo {
    /// The clip range below 1, and above.
    pub clip: [f64; 2],
}

impl Objective for Gspo {
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term> {
        let length = scored.logprobs.len();
        let change: f64 = scored.logprobs.iter().zip(scored.old).map(|(now, old)| now - old).sum();
        let ratio = (change / length as f64).exp();
        // A token moves log r by 1 / length, in each of `length` equal terms.
        vec![clipped(ratio, scored.advantage, self.clip, f64::INFINITY); length]
    }

    fn aggregation(&self) -> Aggregation {
        Aggregation::Turns
    }
}

/// CISPO (arXiv 2506.13585): REINFORCE, weighted by a clipped ratio that is held constant, so that
/// no token loses its gradient.
#[derive(Clone, Copy, Debug)]
pub struct Cispo {
    /// The clip range of the weight below 1, and above.
    pub clip: [f64; 2],
}

impl Objective for Cispo {
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term> {
        let [below, above] = self.clip;
        let term = |(ratio, logprob): (f64, &f64)| {
            let weight = ratio.clamp(1.0 - below.max(0.0), 1.0 + above.max(0.0));
            let slope = -weight * scored.advantage;
            Term { loss: slope * logprob, slope, clipped: weight != ratio }
        };
        scored.ratios().zip(scored.logprobs).map(term).collect()
    }

    fn is_tokenwise(&self) -> bool {
        true
    }
}
