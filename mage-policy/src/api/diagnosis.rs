//! A device's results beside the tuned CPU kernels', on built-in cases.

use std::time::Instant;

use serde::Serialize;

use super::blueprint::Blueprint;
use super::model::Model;
use crate::device::{Backend, Device, Half};
use crate::engine::Set;
use crate::error::Result;
use crate::kernels::{Kept, StrategyCheck};
use crate::model::spec::trained;
use crate::model::tiny::Tiny;
use crate::policy::{
    AdamW, Decoding, Policy, Request, Response, Sample, Sampling, Score, TrainedWeights,
};
use crate::settings::{Precision, Settings};

const TEMPERATURE: f32 = 0.8;
const SAMPLING: Sampling =
    Sampling { temperature: TEMPERATURE, top_k: 40, top_p: 0.95, precedes_step: false };

/// How one device did on the built-in cases.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The time to sample the first case's responses in f32, once the kernels are compiled.
    pub rollout_seconds: f64,
    /// The time of the backward pass over those responses, and of an optimiser step.
    pub update_seconds: f64,
    /// Every case.
    pub checks: Vec<Check>,
    /// Each matmul implementation, on a device with tensor cores.
    pub strategies: Vec<StrategyCheck>,
}

/// How a device did on one case.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What the case is about.
    pub name: &'static str,
    /// The device's data type. The CPU's is f32, with the same rounded weights.
    pub precision: Precision,
    /// The largest difference in a log-prob, whether sampled or scored.
    pub logprob_error: f32,
    /// The largest difference in a gradient, as a share of the gradient's largest entry.
    pub gradient_error: f32,
    /// The largest difference in an AdamW step from one gradient, as a share of the learning rate.
    pub step_error: f32,
    /// The most that any of the three may be.
    pub tolerance: f32,
}

impl Check {
    /// Whether every error is within the tolerance.
    pub fn agrees(&self) -> bool {
        let errors = [self.logprob_error, self.gradient_error, self.step_error];
        errors.iter().all(|&error| error <= self.tolerance)
    }
}

#[derive(Clone, Copy)]
struct Setup {
    name: &'static str,
    precision: Precision,
    lora_rank: usize,
    vocabulary: usize,
    /// Layers, width, heads, key-value heads, a head's width and the feed-forward block's.
    sizes: [usize; 6],
    streams: usize,
    /// How many times each prompt repeats its rules.
    rules: usize,
}

const PLAIN: Setup = Setup {
    name: "every weight",
    precision: Precision::F32,
    lora_rank: 0,
    vocabulary: 0,
    sizes: [2, 64, 4, 2, 16, 128],
    streams: 16,
    rules: 1,
};
const LORA: Setup = Setup { name: "LoRA", lora_rank: 4, ..PLAIN };
const WIDE: Setup = Setup { name: "a large vocabulary", vocabulary: 33_000, streams: 4, ..PLAIN };
const LONG: Setup = Setup { name: "long paths", streams: 2, rules: 70, ..PLAIN };
const HEADS: Setup =
    Setup { name: "heads of 128", sizes: [1, 64, 4, 1, 128, 128], streams: 4, rules: 9, ..PLAIN };
const INT8: Setup =
    Setup { name: "a quantised base", precision: Precision::Int8, streams: 4, ..LORA };
const INT4: Setup = Setup { precision: Precision::Int4, ..INT8 };
/// One layer of Qwen3-4B.
const LARGE: Setup = Setup {
    name: "4B, every weight",
    sizes: [1, 2560, 32, 8, 128, 9728],
    streams: 8,
    rules: 9,
    ..PLAIN
};
const LARGE_LORA: Setup = Setup { name: "4B, LoRA", lora_rank: 16, vocabulary: 151_936, ..LARGE };
const LARGE_INT4: Setup =
    Setup { name: "4B, quantised", precision: Precision::Int4, lora_rank: 16, ..LARGE };

impl Diagnosis {
    /// Runs the cases on `device`'s tuned kernels: each in f32, and again in 16 bits if it has
    /// those, and on a GPU with quantised bases. For the CPU itself, it is the Burn module that is compared.
    pub fn of(device: &Device) -> Result<Self> {
        Self::of_cases(device, &[PLAIN, LORA, WIDE, LONG, HEADS], &[INT8, INT4], true)
    }

    /// Runs cases of one layer of a 4B model's shape, which take up to 8 GB. It leaves
    /// [`strategies`](Self::strategies) empty.
    pub fn at_scale(device: &Device) -> Result<Self> {
        Self::of_cases(device, &[LARGE, LARGE_LORA], &[LARGE_INT4], false)
    }

    fn of_cases(
        device: &Device,
        exact: &[Setup],
        quantised: &[Setup],
        tries_strategies: bool,
    ) -> Result<Self> {
        let halved = exact.iter().map(|&case| Setup { precision: Precision::Auto, ..case });
        let halved: Vec<Setup> = halved.filter(|_| device.half.is_some()).collect();
        let mut checks = Vec::new();
        let mut strategies = Vec::new();
        let mut seconds = None;
        let quantised = quantised.iter().filter(|_| device.backend != Backend::Cpu);
        for case in exact.iter().chain(&halved).chain(quantised) {
            let mut trial = ModelPair::new(case, device)?;
            checks.push(trial.check(case)?);
            if seconds.is_none() {
                seconds = Some(trial.time()?);
            }
            if tries_strategies && strategies.is_empty() {
                strategies = trial.tried.engine.strategies()?;
            }
        }
        let [rollout_seconds, update_seconds] = seconds.unwrap_or_default();
        Ok(Self { rollout_seconds, update_seconds, checks, strategies })
    }

    /// Whether every case agrees, and every strategy is right.
    pub fn agrees(&self) -> bool {
        self.checks.iter().all(Check::agrees) && self.strategies.iter().all(|s| s.wrong == 0)
    }
}

/// One case's model, on the CPU and on the device.
struct ModelPair {
    cpu: Model,
    tried: Model,
    precision: Precision,
    prompts: Vec<Vec<u32>>,
    choices: [String; 3],
}

impl ModelPair {
    fn new(case: &Setup, device: &Device) -> Result<Self> {
        let rules = "Roll two dice and call the total.\n".repeat(case.rules);
        let text = |i: usize| format!("{rules}The first die shows {}. Your call?", i % 6 + 1);
        let texts: Vec<String> = (0..case.streams).map(text).collect();
        let mut tiny = Tiny { qk_norm: true, vocabulary: case.vocabulary, ..Tiny::default() };
        (tiny.induction, tiny.rope_theta) = (false, 1e4);
        [tiny.layers, tiny.width, tiny.heads, tiny.kv_heads, tiny.head_dim, tiny.ffn] = case.sizes;
        let blueprint = || Blueprint::tiny(&tiny, texts.iter().map(String::as_str), 1);
        let exact = Settings {
            context: 1024,
            cache_tokens: 2048,
            precision: Precision::F32,
            lora_rank: case.lora_rank,
            recompute: case.lora_rank > 0,
            ..Settings::default()
        };
        let portable = device.backend == Backend::Cpu;
        let settings = Settings {
            device: device.clone(),
            portable,
            precision: case.precision,
            ..exact.clone()
        };
        let cpu = in_f32(&blueprint()?, &exact, &settings)?;
        Ok(Self {
            precision: blueprint()?.memory(&settings)?.precision,
            tried: Model::load(blueprint()?, &settings)?,
            prompts: texts.iter().map(|text| cpu.encode(text)).collect::<Result<_>>()?,
            choices: ["call high", "call low", "pass"].map(String::from),
            cpu,
        })
    }

    fn check(&mut self, case: &Setup) -> Result<Check> {
        // An adapter starts with B = 0, which would hide both its output and the gradient of A.
        let step_error = self.step()?;
        let responses = self.tried.sample(&requests(&self.prompts, &self.choices), &SAMPLING)?;
        let samples = pair(&self.prompts, &responses);
        let expected = self.cpu.backward(&samples, TEMPERATURE, &d_score)?.concat();
        let scored = self.tried.backward(&samples, TEMPERATURE, &d_score)?.concat();
        let sampled = responses.iter().flat_map(|response| &response.logprobs);
        let gaps =
            expected.iter().zip(&scored).zip(sampled).flat_map(|((cpu, scored), sampled)| {
                [cpu.logprob - scored.logprob, cpu.logprob - sampled]
            });
        let [expected, found] = self.both(Set::Gradient)?;
        Ok(Check {
            name: case.name,
            precision: self.precision,
            logprob_error: largest(gaps),
            gradient_error: difference(&expected, &found) / largest(expected.iter().copied()),
            step_error,
            tolerance: match self.tried.settings.half()? {
                Some(Half::Bf16) => 8e-2,
                Some(Half::F16) => 1e-2,
                None => 1e-4,
            },
        })
    }

    /// Steps both models by one made-up gradient, and compares where that leaves them.
    fn step(&mut self) -> Result<f32> {
        // A sum over a wider row moves further.
        let rate = 1.28 / self.cpu.specs[0].shape[1] as f32;
        let mut norms = Vec::new();
        for model in [&mut self.cpu, &mut self.tried] {
            let fill = |(i, entry): (usize, &mut f32)| *entry = (i * 7919 % 251) as f32 - 125.5;
            model.edit_gradient(&mut |all| all.iter_mut().enumerate().for_each(fill))?;
            norms.push(model.step(&AdamW::new(rate))?);
        }
        let [weights, squares] = [self.both(Set::Weights)?, self.both(Set::Kept(Kept::Moment(1)))?];
        let errors = [
            difference(&weights[0], &weights[1]) / rate,
            difference(&squares[0], &squares[1]) / largest(squares[0].iter().copied()),
            norms[1] / norms[0] - 1.0,
        ];
        Ok(largest(errors.into_iter()))
    }

    /// All of a set that trains, on the CPU and on the device.
    fn both(&self, set: Set) -> Result<[Vec<f32>; 2]> {
        let read = |model: &Model| -> Result<Vec<f32>> {
            let tensors = trained(&model.specs).map(|(id, _)| model.engine.read(set, id));
            Ok(tensors.collect::<Result<Vec<_>>>()?.concat())
        };
        Ok([read(&self.cpu)?, read(&self.tried)?])
    }

    /// The seconds of a rollout and of an update.
    fn time(&mut self) -> Result<[f64; 2]> {
        let on_cpu = self.tried.settings.portable;
        let model = if on_cpu { &mut self.cpu } else { &mut self.tried };
        // A step of size 0 keeps the weights, so the timed pass meets only shapes already compiled.
        model.step(&AdamW::new(0.0))?;
        let start = Instant::now();
        let responses = model.sample(&requests(&self.prompts, &self.choices), &SAMPLING)?;
        let rollout = start.elapsed().as_secs_f64();
        model.backward(&pair(&self.prompts, &responses), TEMPERATURE, &d_score)?;
        model.step(&AdamW::new(0.0))?;
        Ok([rollout, start.elapsed().as_secs_f64() - rollout])
    }
}

/// The model under the `exact` settings, with its weights rounded as the `tried` ones have them.
fn in_f32(blueprint: &Blueprint, exact: &Settings, tried: &Settings) -> Result<Model> {
    let (plan, rounding) = (blueprint.choose(exact)?.0, blueprint.choose(tried)?.0);
    let specs = plan.specs();
    let first = blueprint.first_values(specs.clone(), exact)?;
    let values = |id: usize| Ok(rounding.rounded(&specs[id], first(id)?));
    Model::assemble(blueprint, plan.settings(), specs.clone(), &values, |values| plan.open(values))
}

fn requests<'a>(prompts: &'a [Vec<u32>], choices: &'a [String]) -> Vec<Request<'a>> {
    let forms = [Decoding::free(4), Decoding::one_of(choices)].into_iter().cycle();
    let asked = (0..).zip(prompts).zip(forms);
    asked.map(|((seed, prompt), form)| Request::new(prompt, form, seed)).collect()
}

fn pair<'a>(prompts: &'a [Vec<u32>], responses: &'a [Response]) -> Vec<Sample<'a>> {
    prompts.iter().zip(responses).map(|(prompt, response)| Sample { prompt, response }).collect()
}

/// As small as a loss that is a mean over many tokens gives, which f16 cannot hold unscaled.
fn d_score(sample: usize, token: usize, _: Score) -> Score {
    Score { logprob: (((sample + 2 * token) % 5) as f32 - 2.0) * 1e-6, entropy: 3e-7 }
}

fn difference(a: &[f32], b: &[f32]) -> f32 {
    largest(a.iter().zip(b).map(|(a, b)| a - b))
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
}
