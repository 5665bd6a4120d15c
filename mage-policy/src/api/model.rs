//! [`Model`]: the [`Policy`] that this crate provides. It checks requests, and the engine runs
//! them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::blueprint::Blueprint;
use super::references::References;
use crate::api::base::Origin;
use crate::device::Backend;
use crate::engine::{Engine, Pass, Set, Stream};
use crate::error::{Error, Result};
use crate::files::documents::Documents;
use crate::kernels::Kept;
use crate::model::spec::{self, Spec};
use crate::policy::{
    AdamW, Adapters, Batching, Chat, Decoding, HiddenStates, Loss, Policy, Request, Response,
    Sample, Sampling, Scores, Support, TrainedWeights,
};
use crate::settings::Settings;
use crate::text::calls::CallReader;
use crate::text::choices::{Choices, SLOT};
use crate::text::cursor::{Constraint, Cursor};
use crate::text::guided::{CallWriter, Grammars};
use crate::text::tokenizer::Tokenizer;

/// Lists of choices remembered before the memo starts afresh.
const MEMO_CHOICES: usize = 4096;

/// A decoder with its tokenizer, reference and optimiser, on one device.
pub struct Model {
    pub(crate) engine: Box<dyn Engine>,
    /// With every size decided, and `portable` set for any Burn module.
    pub(crate) settings: Settings,
    pub(crate) specs: Arc<[Spec]>,
    pub(crate) vocabulary: usize,
    /// The type of a program's own module.
    pub(crate) module: Option<String>,
    pub(crate) constraints: Constraints,
    pub(crate) documents: Documents,
    pub(crate) origin: Origin,
    /// Whether a PEFT adapter was merged into the base as that was read.
    pub(crate) began_as_adapter: bool,
    /// Where to read the base again, if it is held in 8 bits.
    pub(super) unrounded: Option<Blueprint>,
    pub(crate) base_checksum: u32,
    /// Of the weights that train, as they were loaded.
    pub(crate) trained_checksum: u32,
    /// AdamW steps taken with the present moments.
    pub(crate) steps: u64,
    pub(super) references: References,
    /// Whether it is one shard of a model, whose others are out of reach.
    pub(super) has_left_peers: bool,
}

/// The tokenizer, and the tries and grammars that it has built.
pub(crate) struct Constraints {
    pub tokenizer: Tokenizer,
    pub memo: Mutex<HashMap<Vec<String>, Arc<Choices>>>,
    pub grammars: Grammars,
}

impl Constraints {
    fn cursor<'a>(&'a self, decoding: Decoding<'a>) -> Result<Cursor<'a>> {
        if decoding.max_tokens == 0 {
            return Err(Error::Input("a response needs a limit of at least one token".into()));
        }
        if !decoding.offered.is_empty() {
            self.tokenizer.call_reader()?;
        }
        let constraint = match (decoding.tools, decoding.choices) {
            ([], None) => Constraint::None,
            ([], Some(texts)) if decoding.several => {
                if let Some(text) = texts.iter().find(|text| text.contains(SLOT)) {
                    let cause =
                        format!("`{text}` has a slot, so it cannot be one of several choices");
                    return Err(Error::Input(cause));
                }
                Constraint::Several(self.choices(texts)?)
            }
            ([], Some(texts)) => Constraint::Choices(self.choices(texts)?),
            (tools, _) => Constraint::Call(Box::new(CallWriter::new(
                self.grammars.of(tools, &self.tokenizer)?,
            ))),
        };
        Ok(Cursor::new(&self.tokenizer, decoding, constraint))
    }

    fn choices(&self, texts: &[String]) -> Result<Arc<Choices>> {
        let mut memo = self.memo.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(choices) = memo.get(texts) {
            return Ok(choices.clone());
        }
        if memo.len() >= MEMO_CHOICES {
            memo.clear();
        }
        let choices = Arc::new(Choices::new(texts, &self.tokenizer)?);
        memo.insert(texts.to_vec(), choices.clone());
        Ok(choices)
    }
}

impl Model {
    /// The gradient gathered since the last step, by each trained tensor's Hugging Face name.
    pub fn gradient(&self) -> Result<BTreeMap<String, Vec<f32>>> {
        let read = |(id, spec): (usize, &Spec)| {
            Ok((spec.name.clone(), self.engine.read(Set::Gradient, id)?))
        };
        spec::trained(&self.specs).map(read).collect()
    }

    /// What finds calls in its free text.
    pub fn call_reader(&self) -> Result<CallReader> {
        self.constraints.tokenizer.call_reader().cloned()
    }

    /// Fails if a call cannot be held to the schemas of these [tools](Chat::tools).
    pub fn check_tools(&self, tools: &[serde_json::Value]) -> Result<()> {
        self.constraints.cursor(Decoding::call(tools, 1)).map(drop)
    }

    /// The bytes of each token's text, by its id. A stop token has none.
    pub fn token_bytes(&self) -> Result<Vec<Vec<u8>>> {
        let tokenizer = &self.constraints.tokenizer;
        let text = |(id, mut bytes): (u32, Vec<u8>)| {
            bytes.drain(..usize::from(bytes.len() > 1 && bytes[0] == u8::MAX));
            if tokenizer.is_stop(id) { Vec::new() } else { bytes }
        };
        Ok((0..).zip(tokenizer.token_bytes()?).map(text).collect())
    }

    /// The most tokens of a prompt and its response together.
    pub fn context(&self) -> usize {
        self.settings.context
    }

    /// How many weights there are, and how many of them train.
    pub fn parameters(&self) -> (usize, usize) {
        spec::count(&self.specs)
    }

    fn pass(&mut self, samples: &[Sample<'_>], temperature: f32, pass: Pass<'_>) -> Result<Scores> {
        check_sampling(&Sampling::new(temperature))?;
        for Sample { prompt, response } in samples {
            self.check_sequence(prompt, response.tokens.len())?;
            self.check_tokens(&response.tokens)?;
            let allows = |(token, support): (&u32, &Support)| match support {
                Support::OneOf(tokens) => {
                    tokens.is_sorted()
                        && tokens.contains(token)
                        && self.check_tokens(tokens).is_ok()
                }
                _ => true,
            };
            if response.supports.len() != response.tokens.len()
                || !response.tokens.iter().zip(&response.supports).all(allows)
            {
                return Err(Error::Input("a response's tokens do not match its supports".into()));
            }
        }
        let remembers = self.settings.is_tuned_cpu() && self.engine.has(Kept::Reference);
        let mut score = |samples: &[Sample<'_>]| self.engine.score(samples, temperature, pass);
        match pass {
            Pass::Reference if remembers => self.references.scores(samples, temperature, score),
            _ => score(samples),
        }
    }

    /// A pass whose targets are the states that each sequence's next token would be drawn from.
    fn pass_over(&mut self, sequences: &[&[u32]], pass: Pass<'_>) -> Result<()> {
        let response =
            &Response { tokens: vec![0], supports: vec![Support::Any], ..Response::default() };
        let samples = Vec::from_iter(sequences.iter().map(|prompt| Sample { prompt, response }));
        self.pass(&samples, 1.0, pass).map(drop)
    }

    pub(crate) fn check_training(&self) -> Result<()> {
        match self.settings.training {
            true => Ok(()),
            false => Err(Error::Input("this model was loaded with `training` off".into())),
        }
    }

    fn check_sequence(&self, prompt: &[u32], response: usize) -> Result<()> {
        let length = prompt.len();
        let context = self.settings.context;
        if length == 0 {
            return Err(Error::Input("a prompt has no tokens".into()));
        }
        if length.saturating_add(response) > context {
            return Err(Error::Input(format!(
                "a prompt of {length} tokens and a response of up to {response} do not fit the \
                 context of {context}"
            )));
        }
        self.check_tokens(prompt)
    }

    fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let highest = tokens.iter().fold(0, |a, &b| a.max(b));
        let vocabulary = self.vocabulary;
        if highest as usize >= vocabulary {
            return Err(Error::Input(format!(
                "token {highest} is outside the vocabulary of {vocabulary}"
            )));
        }
        Ok(())
    }
}

pub(super) fn only_a_shard() -> Error {
    Error::Input(
        "this rank holds only a shard of the model: load the run's checkpoint, which is whole"
            .into(),
    )
}

fn check_sampling(sampling: &Sampling) -> Result<()> {
    let Sampling { temperature, top_p, .. } = *sampling;
    if !(1e-3..=1e3).contains(&temperature) {
        return Err(Error::Input(format!(
            "the temperature is {temperature}, but must be from 0.001 to 1000"
        )));
    }
    if !(top_p > 0.0 && top_p <= 1.0) {
        return Err(Error::Input(format!("top_p is {top_p}, but must be above 0 and at most 1")));
    }
    Ok(())
}

fn check_optimiser(optimiser: &AdamW) -> Result<()> {
    let AdamW { learning_rate, weight_decay, max_norm, .. } = *optimiser;
    for (name, value) in [("learning_rate", learning_rate), ("weight_decay", weight_decay)] {
        if !(0.0..f32::INFINITY).contains(&value) {
            return Err(Error::Input(format!(
                "{name} is {value}, but must be finite and at least 0"
            )));
        }
    }
    if max_norm.is_nan() || max_norm <= 0.0 {
        return Err(Error::Input(format!("max_norm is {max_norm}, but must be positive")));
    }
    Ok(())
}

impl Policy for Model {
    fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        self.constraints.tokenizer.encode_prompt(prompt)
    }

    fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>> {
        self.constraints.tokenizer.encode_chat(chat)
    }

    fn sample(&mut self, requests: &[Request<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        check_sampling(sampling)?;
        let mut streams = Vec::with_capacity(requests.len());
        for request in requests {
            let mut cursor = self.constraints.cursor(request.decoding)?;
            cursor.listener = request.listener;
            self.check_sequence(request.prompt, cursor.longest())?;
            streams.push(Stream {
                prompt: request.prompt,
                cursor,
                rng: ChaCha8Rng::seed_from_u64(request.seed),
                stop: request.stop,
            });
        }
        self.engine.sample(&mut streams, sampling)?;
        Ok(streams.into_iter().map(|stream| stream.cursor.response).collect())
    }

    fn spell(&self, answer: &str, decoding: &Decoding<'_>) -> Result<Response> {
        self.constraints.cursor(*decoding)?.tokenise(answer)
    }

    fn reference(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores> {
        self.pass(samples, temperature, Pass::Reference)
    }

    fn backward(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores> {
        self.check_training()?;
        self.pass(samples, temperature, Pass::Learn(loss))
    }

    fn score(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores> {
        self.pass(samples, temperature, Pass::Score)
    }

    fn step(&mut self, optimiser: &AdamW) -> Result<f32> {
        check_optimiser(optimiser)?;
        if self.has_left_peers {
            return Err(only_a_shard());
        }
        self.check_training()?;
        let norm = self.engine.step(optimiser, self.steps + 1)?;
        self.steps += u64::from(norm.is_finite());
        Ok(norm)
    }

    fn freeze_reference(&mut self) {
        self.engine.freeze_reference();
        self.steps = 0;
        self.references = References::default();
    }

    fn save(&self, dir: &Path) -> Result<()> {
        self.save_state(dir, true)
    }

    fn save_weights(&self, dir: &Path) -> Result<()> {
        self.save_state(dir, false)
    }

    fn trained_weights(&mut self) -> Option<&mut dyn TrainedWeights> {
        Some(self)
    }

    fn hidden_states(&mut self) -> Option<&mut dyn HiddenStates> {
        Some(self)
    }

    fn adapters(&mut self) -> Option<&mut dyn Adapters> {
        Some(self)
    }

    fn batching(&mut self) -> Option<&mut dyn Batching> {
        Some(self)
    }
}

impl HiddenStates for Model {
    fn hidden(&mut self, sequences: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let rows = vec![OnceLock::new(); sequences.len()];
        self.pass_over(sequences, Pass::Hidden(&|at, row| drop(rows[at].set(row.to_vec()))))?;
        Ok(rows.into_iter().filter_map(OnceLock::into_inner).collect())
    }

    fn hidden_backward(&mut self, sequences: &[&[u32]], gradients: &[Vec<f32>]) -> Result<()> {
        self.check_training()?;
        if sequences.len() != gradients.len() {
            return Err(Error::Input("each sequence needs a gradient for its state".into()));
        }
        self.pass_over(sequences, Pass::LearnHidden(gradients))
    }
}

impl Batching for Model {
    fn needs_whole_batches(&self) -> bool {
        self.settings.portable && self.settings.device.backend == Backend::Cpu
    }

    fn cache_tokens(&self) -> Option<usize> {
        (!self.settings.portable).then_some(self.settings.cache_tokens)
    }

    fn clear_cache(&mut self) {
        self.engine.clear_cache();
    }
}
