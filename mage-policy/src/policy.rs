//! The [`Policy`] trait and the plain data that crosses it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;

/// Something that answers prompts, and learns from a loss on its answers.
pub trait Policy: Send + Sync {
    /// The token ids of a user's message, less its outer white space, ready to be answered.
    fn encode(&self, prompt: &str) -> Result<Vec<u32>, Error>;

    /// The same of a whole chat.
    fn encode_chat(&self, _chat: &Chat) -> Result<Vec<u32>, Error> {
        Err(Error::Input("this policy reads no chat of several turns, and no tools".into()))
    }

    /// Answers each request. Its draws depend on its own seed alone.
    fn sample(
        &mut self,
        requests: &[Request<'_>],
        sampling: &Sampling,
    ) -> Result<Vec<Response>, Error>;

    /// Whether a run repeats only if its batches do, since its rounding depends on them. A rollout
    /// then waits for slow steps, and does not answer whichever requests are ready.
    fn needs_whole_batches(&self) -> bool {
        false
    }

    /// How many tokens it keeps from one call of [`sample`](Self::sample) to the next, if it keeps any.
    /// An evaluation plays only as many tasks at once as fit, so that no prompt is computed twice.
    fn cache_tokens(&self) -> Option<usize> {
        None
    }

    /// Drops those tokens. A GPU rounds by its batches, so a prefix that other work left would change
    /// the bits of what follows. Training calls this before each update's rollout.
    fn clear_cache(&mut self) {}

    /// Tokenises `answer` as the response that gives it under `decoding`, for imitation.
    /// Its log-probs are 0.
    fn spell(&self, answer: &str, decoding: &Decoding<'_>) -> Result<Response, Error>;

    /// Scores each response token under the frozen reference.
    fn reference(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores, Error>;

    /// Scores each response token, asks `loss` for its derivatives, and adds to the gradient.
    fn backward(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores, Error>;

    /// Lends the gathered gradient to `edit` as one list, in an order that every copy of this
    /// policy shares. Only several ranks need it, to add theirs up, and not if it is sharded.
    fn edit_gradient(&mut self, _edit: &mut dyn FnMut(&mut [f32])) -> Result<(), Error> {
        Err(Error::Input("this policy cannot train on several ranks".into()))
    }

    /// Whether each rank keeps the f32 weights and the moments of only some tensors. A step then adds
    /// up the ranks' gradients itself, and every rank must take it, or edit the weights, together.
    fn is_sharded(&self) -> bool {
        false
    }

    /// What every other rank of a sharded policy calls while rank 0 saves it.
    fn lend_shard(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Lends the weights that train to `edit` as that does the gradient. Only a limit on a step's KL
    /// divergence needs it.
    fn edit_weights(&mut self, _edit: &mut dyn FnMut(&mut [f32])) -> Result<(), Error> {
        Err(Error::Input("this policy cannot shorten a step".into()))
    }

    /// Scores each response token under the present weights. By default that is a backward pass
    /// that adds nothing.
    fn score(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores, Error> {
        self.backward(samples, temperature, &|_, _, _| Score::default())
    }

    /// What the last layer gives for the last token of each sequence, for a critic or a probe.
    fn hidden(&mut self, _sequences: &[&[u32]]) -> Result<Vec<Vec<f32>>, Error> {
        Err(Error::Input("this policy does not show its hidden states".into()))
    }

    /// Adds to the gradient that of a loss with these `slopes` in those states.
    fn hidden_backward(
        &mut self,
        _sequences: &[&[u32]],
        _slopes: &[Vec<f32>],
    ) -> Result<(), Error> {
        Err(Error::Input("this policy cannot learn through its hidden states".into()))
    }

    /// A checksum of the weights as they were loaded, by which ranks check that they start alike.
    fn checksum(&self) -> Option<u64> {
        None
    }

    /// Applies the gradient and clears it. Returns its norm before clipping; where that is not
    /// finite, the weights are left as they were.
    fn step(&mut self, optimiser: &AdamW) -> Result<f32, Error>;

    /// Makes the present weights the reference, and resets the optimiser.
    fn freeze_reference(&mut self);

    /// Writes all that a later process needs to carry on into the existing folder `dir`.
    fn save(&self, dir: &Path) -> Result<(), Error>;

    /// [`save`](Self::save), less what only training needs.
    fn save_weights(&self, dir: &Path) -> Result<(), Error> {
        self.save(dir)
    }

    /// Whether it can answer for the policy saved in `dir`, as a model can for other adapters of
    /// its own base.
    fn shares_base_with(&self, _dir: &Path) -> bool {
        false
    }

    /// [`sample`](Self::sample), as the policy in `dir` would. Its own weights stay as they were.
    fn sample_as(
        &mut self,
        _dir: &Path,
        _requests: &[Request<'_>],
        _sampling: &Sampling,
    ) -> Result<Vec<Response>, Error> {
        Err(Error::Input("this policy cannot answer for another".into()))
    }
}

/// Given a sample's index, a token's index in its response and that token's score, the loss's
/// derivatives with respect to the score's two parts. Never called for a forced token.
pub type Loss<'a> = dyn Fn(usize, usize, Score) -> Score + Sync + 'a;

/// A [`Score`] for each token of each sample's response. A forced token's is zero.
pub type Scores = Vec<Vec<Score>>;

/// What the model makes of one token, or a loss's derivatives with respect to that.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// The token's log-probability.
    pub logprob: f32,
    /// The entropy of the distribution that it was drawn from.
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
    /// The most tokens of free text: the whole answer, or a slot. Once a call has drawn this many,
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
    /// Seeds this response's draws.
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
    /// A request from its parts.
    pub fn new(prompt: &'a [u32], decoding: Decoding<'a>, seed: u64) -> Self {
        Self { prompt, decoding, seed, stop: None, listener: None }
    }
}

/// How tokens are drawn. A response's log-probs are always those before `top_k` and `top_p`.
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

/// An answer, with what training needs to score it exactly as it was drawn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Response {
    /// The ids as drawn, the stop token included.
    pub tokens: Vec<u32>,
    /// Each token's log-probability when it was drawn.
    pub logprobs: Vec<f32>,
    /// What each token was drawn from.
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
    /// The indices of the tokens that were not forced.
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
