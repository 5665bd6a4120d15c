//! The [`Policy`] trait and the plain data that crosses it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;

/// A language model that samples responses and learns from a loss on them.
///
/// The required methods are enough to train on one process. Each accessor at the end gives an
/// optional ability, and a policy that wraps another should pass all four on.
pub trait Policy: Send + Sync {
    /// Tokenises a user's message, without its outer white space, in the chat template.
    fn encode(&self, prompt: &str) -> Result<Vec<u32>, Error>;

    /// Tokenises a whole conversation, with any tools, in the chat template.
    fn encode_chat(&self, _chat: &Chat) -> Result<Vec<u32>, Error> {
        Err(Error::Input("this policy reads no chat of several turns, and no tools".into()))
    }

    /// Tokenises `answer` as the response that gives it under `decoding`, for supervised
    /// fine-tuning. Its log-probs are 0.
    fn spell(&self, answer: &str, decoding: &Decoding<'_>) -> Result<Response, Error>;

    /// Samples a response to each request. Each depends only on its own request's seed.
    fn sample(
        &mut self,
        requests: &[Request<'_>],
        sampling: &Sampling,
    ) -> Result<Vec<Response>, Error>;

    /// Scores each response token under the present weights. By default this is a backward pass
    /// with a zero gradient.
    fn score(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores, Error> {
        self.backward(samples, temperature, &|_, _, _| Score::default())
    }

    /// Scores each response token under the frozen reference policy.
    fn reference(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores, Error>;

    /// Scores each response token, asks `loss` for its derivatives, and accumulates the gradient.
    fn backward(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores, Error>;

    /// Takes an optimiser step and clears the gradient. Returns the gradient's norm before
    /// clipping. If that is not finite, the weights are left as they were.
    fn step(&mut self, optimiser: &AdamW) -> Result<f32, Error>;

    /// Makes the present weights the reference policy, and resets the optimiser.
    fn freeze_reference(&mut self);

    /// Writes all that a later process needs to resume training into the existing folder `dir`.
    fn save(&self, dir: &Path) -> Result<(), Error>;

    /// Writes only what inference needs into the existing folder `dir`.
    fn save_weights(&self, dir: &Path) -> Result<(), Error> {
        self.save(dir)
    }

    /// Direct access to the weights and their gradient, for several ranks and for a KL limit on a step.
    fn trained_weights(&mut self) -> Option<&mut dyn TrainedWeights> {
        None
    }

    /// The last layer's hidden states, for a critic or a probe.
    fn hidden_states(&mut self) -> Option<&mut dyn HiddenStates> {
        None
    }

    /// Sampling with other LoRA adapters on the same base model.
    fn adapters(&mut self) -> Option<&mut dyn Adapters> {
        None
    }

    /// What a rollout should know to batch its requests well.
    fn batching(&mut self) -> Option<&mut dyn Batching> {
        None
    }
}

/// A [`Policy`]'s trainable weights and their gradient, each as one flat list. The order is the same
/// in every copy of the policy.
pub trait TrainedWeights {
    /// Lets `edit` read and change the weights.
    fn edit_weights(&mut self, edit: &mut dyn FnMut(&mut [f32])) -> Result<(), Error>;

    /// Lets `edit` read and change the accumulated gradient, as an all-reduce does.
    fn edit_gradient(&mut self, edit: &mut dyn FnMut(&mut [f32])) -> Result<(), Error>;

    /// A checksum of the weights as they were loaded, by which ranks check that they start alike.
    fn checksum(&self) -> Option<u64> {
        None
    }

    /// Whether each rank keeps the f32 weights and the moments of only some tensors. A step then
    /// reduces the gradient itself, and all ranks must step, or edit the weights, together.
    fn is_sharded(&self) -> bool {
        false
    }

    /// Sends this rank's shard to rank 0. Every other rank calls it while rank 0 saves the policy.
    fn lend_shard(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// A [`Policy`]'s last hidden state at the end of a sequence.
pub trait HiddenStates {
    /// The last layer's output for the last token of each sequence.
    fn hidden(&mut self, sequences: &[&[u32]]) -> Result<Vec<Vec<f32>>, Error>;

    /// Backpropagates `gradients` with respect to those states, and accumulates the result.
    fn hidden_backward(
        &mut self,
        sequences: &[&[u32]],
        gradients: &[Vec<f32>],
    ) -> Result<(), Error>;
}

/// Lets one loaded base model sample for saved policies that differ from it only in their adapters.
pub trait Adapters {
    /// Whether the policy saved in `dir` is such an adapter.
    fn shares_base_with(&self, dir: &Path) -> bool;

    /// Samples as the policy in `dir` would. The model's own weights stay as they were.
    fn sample_as(
        &mut self,
        dir: &Path,
        requests: &[Request<'_>],
        sampling: &Sampling,
    ) -> Result<Vec<Response>, Error>;
}

/// How a [`Policy`]'s speed and rounding depend on the way that requests are batched.
pub trait Batching {
    /// Whether its rounding depends on which requests come together. To be reproducible, a rollout
    /// then waits for slow environments instead of sampling whichever requests are ready.
    fn needs_whole_batches(&self) -> bool;

    /// The capacity of its prefix cache in tokens, if it has one. An evaluation plays only as many
    /// tasks at once as fit, so that no prompt is computed twice.
    fn cache_tokens(&self) -> Option<usize>;

    /// Empties the prefix cache. Training calls this before each update's rollout, because on a GPU
    /// a prefix that other work left would change the rounding of what follows.
    fn clear_cache(&mut self);
}

/// Given a sample's index, a token's index in its response and that token's score, the loss's
/// derivatives with respect to the score's two parts. Never called for a forced token.
pub type Loss<'a> = dyn Fn(usize, usize, Score) -> Score + Sync + 'a;

/// A [`Score`] for each token of each sample's response. A forced token's is zero.
pub type Scores = Vec<Vec<Score>>;

/// One token's log-probability and entropy, or a loss's derivatives with respect to those.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// The token's log-probability.
    pub logprob: f32,
    /// The entropy of the distribution that it was sampled from.
    pub entropy: f32,
}

/// A conversation, as `transformers` takes it for a chat template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chat {
    /// Each has a `role` and a `content`. The `arguments` in any `tool_calls` are objects, or
    /// JSON text where an object would round a long number.
    pub messages: Vec<Value>,
    /// Each is `{"type": "function", "function": {"name", "description", "parameters"}}`.
    pub tools: Vec<Value>,
}

/// What form a response takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Decoding<'a> {
    /// The only answers allowed, or `None` for free text. A `…` in one is a slot for free text.
    /// Any other choice that starts with the tokens before it is then written as free text too.
    pub choices: Option<&'a [String]>,
    /// The answer is one or more of the choices, which have no slots, in any order and with nothing
    /// between them. None comes twice, and each after the first must fit in `max_tokens`.
    pub several: bool,
    /// In place of those, the answer is a call that fits one of these [tools](Chat::tools). The model
    /// writes it as its template does, and it reads `{"name": …, "arguments": {…}}`.
    pub tools: &'a [Value],
    /// With free text, the tools that it may call. It then ends with its first call, which is its answer.
    pub offered: &'a [Value],
    /// The most tokens of free text: the whole answer, or a slot. Once a call has sampled this many,
    /// it is closed in the fewest that its schema allows.
    pub max_tokens: usize,
    /// The most tokens of thinking before the answer.
    pub thinking: usize,
}

impl<'a> Decoding<'a> {
    /// The most tokens that a call has beyond its [`max_tokens`](Self::max_tokens).
    pub const CALL_TOKENS: usize = 112;

    /// Free text, up to a stop token or the limit.
    pub fn free(max_tokens: usize) -> Self {
        Self { choices: None, several: false, tools: &[], offered: &[], max_tokens, thinking: 0 }
    }

    /// One of `choices`, with up to 16 tokens in a slot.
    pub fn one_of(choices: &'a [String]) -> Self {
        Self { choices: Some(choices), ..Self::free(16) }
    }

    /// [Several](Self::several) of `choices`.
    pub fn several_of(choices: &'a [String], max_tokens: usize) -> Self {
        Self { choices: Some(choices), several: true, ..Self::free(max_tokens) }
    }

    /// A call to one of `tools`.
    pub fn call(tools: &'a [Value], max_tokens: usize) -> Self {
        Self { tools, ..Self::free(max_tokens) }
    }
}

/// One prompt to answer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// From [`Policy::encode`].
    pub prompt: &'a [u32],
    /// The form of the response.
    pub decoding: Decoding<'a>,
    /// Seeds the sampling of this response.
    pub seed: u64,
    /// Once this is raised, the call may end early with an error.
    pub stop: Option<&'a AtomicBool>,
    /// Hears free text as it is written.
    pub listener: Option<&'a dyn Listener>,
}

/// Follows a response token by token.
pub trait Listener: std::fmt::Debug + std::panic::RefUnwindSafe + Sync {
    /// Is given the `answer` and the tokens so far. False ends the response there.
    fn hear(&self, answer: &str, response: &Response) -> bool;
}

impl<'a> Request<'a> {
    /// A request that nothing can stop and nobody listens to.
    pub fn new(prompt: &'a [u32], decoding: Decoding<'a>, seed: u64) -> Self {
        Self { prompt, decoding, seed, stop: None, listener: None }
    }
}

/// How tokens are sampled. A response's log-probs are always those before `top_k` and `top_p`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits.
    pub temperature: f32,
    /// Keep only this many of the likeliest tokens; 0 keeps all.
    pub top_k: usize,
    /// Then keep only the likeliest that hold this share of the probability.
    pub top_p: f32,
    /// A hint that the responses will be learned from before the weights change, so that their
    /// forward pass is worth keeping. It changes no result.
    pub precedes_step: bool,
}

impl Sampling {
    /// The whole distribution at `temperature`.
    pub fn new(temperature: f32) -> Self {
        Self { temperature, top_k: 0, top_p: 1.0, precedes_step: false }
    }

    pub(crate) fn truncates(&self) -> bool {
        self.top_k > 0 || self.top_p < 1.0
    }
}

/// The tokens that could have come at one place in a response.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Support {
    /// Only the one that did, so it has no loss.
    Forced,
    /// The whole vocabulary.
    Any,
    /// These, in ascending order.
    OneOf(#[serde(with = "shared")] Arc<[u32]>),
}

/// A shared list of tokens, written as a plain one.
mod shared {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(tokens: &[u32], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(tokens)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<[u32]>, D::Error> {
        Vec::deserialize(from).map(Arc::from)
    }
}

impl Support {
    pub(crate) fn listed(&self) -> &[u32] {
        if let Self::OneOf(tokens) = self { tokens } else { &[] }
    }
}

/// An answer, with what training needs to score it exactly as it was sampled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Response {
    /// The ids as sampled, the stop token included.
    pub tokens: Vec<u32>,
    /// Each token's log-probability when it was sampled.
    pub logprobs: Vec<f32>,
    /// The tokens that were allowed at each position.
    pub supports: Vec<Support>,
    /// All that was written, thinking included.
    pub text: String,
    /// The text after any thinking budget.
    pub answer: String,
    /// Whether free text ran into its limit.
    pub truncated: bool,
    /// From a chat server, its own message, which it may need to be shown again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub echo: Option<Value>,
}

/// An answer that comes as text alone, and so cannot be learned from.
impl From<String> for Response {
    fn from(text: String) -> Self {
        Self { answer: text.clone(), text, ..Self::default() }
    }
}

impl Response {
    /// The indices of the tokens that were sampled, and not forced by constrained decoding.
    pub fn drawn(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.supports.len()).filter(|&i| self.supports[i] != Support::Forced)
    }
}

/// A prompt and its response, to be scored.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// The prompt's ids.
    pub prompt: &'a [u32],
    /// The response to it.
    pub response: &'a Response,
}

/// The settings of one AdamW step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AdamW {
    /// The step size.
    pub learning_rate: f32,
    /// Decoupled weight decay, on every tensor that trains.
    pub weight_decay: f32,
    /// The most that the norm of the whole gradient may be.
    pub max_norm: f32,
    /// Move the layers' matrices or adapters by Muon, which orthogonalises their momentum on the host.
    pub muon: bool,
    pub(crate) betas: [f32; 2],
    pub(crate) eps: f32,
}

impl AdamW {
    /// β = (0.9, 0.999), ε = 1e-8, decay 0.01, and the gradient clipped at norm 1.
    pub fn new(learning_rate: f32) -> Self {
        Self {
            learning_rate,
            weight_decay: 0.01,
            max_norm: 1.0,
            muon: false,
            betas: [0.9, 0.999],
            eps: 1e-8,
        }
    }
}
