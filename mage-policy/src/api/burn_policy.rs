//! [`BurnPolicy`]: a program's own Burn module as a [`Policy`].

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use burn::tensor::backend::AutodiffBackend;

use super::blueprint::Blueprint;
use super::model::Model;
use crate::engine::module::{ModuleDesign, ModuleState, Skeleton, download};
use crate::error::{Error, Result};
use crate::model::spec::{Id, Spec};
use crate::module::Trainable;
use crate::policy::{AdamW, Chat, Decoding, Loss, Policy, Request, Response, Sample, Sampling};
use crate::policy::{Adapters, Batching, HiddenStates, Score, Scores, TrainedWeights};
use crate::settings::{Precision, Settings};

/// How far a log-prob may depend on how its sequence is cut up. TF32 stays well within this.
const ROUNDING: f32 = 0.02;

/// Samples from, and trains, any [`CausalLm`](crate::CausalLm) on any Burn back end. It has all that
/// a [`Model`] has: a cache, constrained decoding, LoRA, a reference, Muon and checkpoints.
///
/// Its tensors are named by the module's fields, and a number in a name is taken for a layer's. Muon
/// and LoRA act on each `burn::nn::Linear` in a layer.
pub struct BurnPolicy<B, M> {
    model: Model,
    module: PhantomData<fn() -> (B, M)>,
}

impl<B: AutodiffBackend, M: Trainable<B>> BurnPolicy<B, M> {
    /// Runs `module` where its parameters are, with `blueprint`'s tokenizer. If that is of a saved
    /// `BurnPolicy`, training carries on from there: under LoRA, from the same frozen weights.
    pub fn new(module: M, mut blueprint: Blueprint, settings: &Settings) -> Result<Self> {
        if !matches!(settings.precision, Precision::Auto | Precision::F32) {
            return Err(Error::Input(format!(
                "a module of your own runs in f32, and not in {}",
                settings.precision
            )));
        }
        let settings = Settings { precision: Precision::F32, ..settings.clone() };
        blueprint.check(&settings, module.layers())?;
        blueprint.base = None;
        let device = module.devices().pop().unwrap_or_default();
        let (skeleton, tensors) = Skeleton::strip(module, &settings)?;
        let specs: Arc<[Spec]> = tensors.iter().map(|(spec, _)| spec.clone()).collect();
        let design = Arc::new(ModuleDesign::new(specs.clone(), blueprint.vocabulary(), &settings)?);
        let first = |id: Id| match &tensors[id] {
            (_, Some(value)) => download(value.clone()),
            (adapter, None) => Ok(adapter.initial(settings.seed)),
        };
        let mut model = Model::assemble(&blueprint, &design.settings, specs, &first, |values| {
            Ok(Box::new(ModuleState::<B, M>::load(design.clone(), skeleton, device, values)?))
        })?;
        model.module = type_name::<M>().split('<').next().map(String::from);
        check_causal(&mut model)?;
        Ok(Self { model, module: PhantomData })
    }

    /// The module as it now is, with any adapters merged in.
    pub fn module(&self) -> M::InnerModule {
        let engine: &dyn Any = &*self.model.engine;
        engine.downcast_ref::<ModuleState<B, M>>().expect("`new` made it").module()
    }

    /// The gradient gathered since the last step, by each trained tensor's name.
    pub fn gradient(&self) -> Result<BTreeMap<String, Vec<f32>>> {
        self.model.gradient()
    }

    /// Writes `model.safetensors`, with any adapters merged in, and the tokenizer, into the existing
    /// folder `dir`.
    pub fn export(&self, dir: &Path) -> Result<()> {
        self.model.export(dir)
    }
}

/// Refuses a module that gives its own samples other log-probs in training than in sampling.
fn check_causal(model: &mut Model) -> Result<()> {
    let length = (model.settings.context / 2).min(12);
    let prompt: Vec<u32> =
        (0..length).map(|index| (index * 37 % model.vocabulary) as u32).collect();
    let decoding = Decoding::free(length.min(4));
    let requests = [0, 1, 2].map(|seed| Request::new(&prompt, decoding, seed));
    let responses = model.sample(&requests, &Sampling::new(1.0))?;
    let samples: Vec<_> =
        responses.iter().map(|response| Sample { prompt: &prompt, response }).collect();
    // Dropout acts only under autodiff.
    let scores = match model.settings.training {
        true => model.backward(&samples, 1.0, &|_, _, _| Score::default())?,
        false => model.score(&samples, 1.0)?,
    };
    let sampled = responses.iter().flat_map(|response| &response.logprobs);
    let gaps = sampled
        .zip(scores.iter().flatten())
        .map(|(sampled, scored)| (sampled - scored.logprob).abs());
    match gaps.fold(0.0, f32::max) {
        gap if gap <= ROUNDING => Ok(()),
        gap => Err(Error::Input(format!(
            "the module's log-probs change by {gap:.2} between sampling and training: a token must \
             see others only through the `Context`, and there may be no dropout"
        ))),
    }
}

impl<B: AutodiffBackend, M: Trainable<B>> Policy for BurnPolicy<B, M> {
    fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        self.model.encode(prompt)
    }

    fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>> {
        self.model.encode_chat(chat)
    }

    fn sample(&mut self, requests: &[Request<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        self.model.sample(requests, sampling)
    }

    fn spell(&self, answer: &str, decoding: &Decoding<'_>) -> Result<Response> {
        self.model.spell(answer, decoding)
    }

    fn reference(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores> {
        self.model.reference(samples, temperature)
    }

    fn backward(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores> {
        self.model.backward(samples, temperature, loss)
    }

    fn score(&mut self, samples: &[Sample<'_>], temperature: f32) -> Result<Scores> {
        self.model.score(samples, temperature)
    }

    fn step(&mut self, optimiser: &AdamW) -> Result<f32> {
        self.model.step(optimiser)
    }

    fn freeze_reference(&mut self) {
        self.model.freeze_reference();
    }

    fn save(&self, dir: &Path) -> Result<()> {
        self.model.save(dir)
    }

    fn save_weights(&self, dir: &Path) -> Result<()> {
        self.model.save_weights(dir)
    }

    fn trained_weights(&mut self) -> Option<&mut dyn TrainedWeights> {
        self.model.trained_weights()
    }

    fn hidden_states(&mut self) -> Option<&mut dyn HiddenStates> {
        self.model.hidden_states()
    }

    fn adapters(&mut self) -> Option<&mut dyn Adapters> {
        self.model.adapters()
    }

    fn batching(&mut self) -> Option<&mut dyn Batching> {
        self.model.batching()
    }
}
