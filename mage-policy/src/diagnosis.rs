//! A device's results beside the tuned CPU kernels', on a built-in case.

use std::time::Instant;

use serde::Serialize;

use crate::error::Result;
use crate::{AdamW, Blueprint, Decoding, Device, Model, Policy, Precision, Request, Response};
use crate::{Sample, Sampling, Score, Settings, Tiny};

const TEMPERATURE: f32 = 0.8;

/// How one device did on the built-in case, in f32.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The largest difference from the CPU in a log-prob, whether sampled or scored.
    pub logprob_error: f32,
    /// The largest difference from the CPU in a gradient, as a share of the gradient's largest
    /// entry.
    pub gradient_error: f32,
    /// The most that either error may be.
    pub tolerance: f32,
    /// The time to sample 16 responses, once shaders are compiled.
    pub rollout_seconds: f64,
    /// The time of their backward pass and an optimiser step, likewise.
    pub update_seconds: f64,
}

impl Diagnosis {
    /// Runs the case on `device`. For the CPU itself, it is the portable kernels that are compared.
    pub fn of(device: &Device) -> Result<Self> {
        let texts: Vec<String> = (0..16)
            .map(|i| {
                format!(
                    "Roll two dice and call the total.\nThe first die shows {}. Your call?",
                    i % 6 + 1
                )
            })
            .collect();
        let tiny = Tiny { qk_norm: true, ..Tiny::default() };
        let load = |settings: &Settings| {
            Model::load(Blueprint::tiny(&tiny, texts.iter().map(String::as_str), 1)?, settings)
        };
        let settings = Settings {
            context: 128,
            cache_tokens: 1024,
            precision: Precision::F32,
            ..Settings::default()
        };
        let mut cpu = load(&settings)?;
        let mut tried = load(&Settings { device: device.clone(), portable: true, ..settings })?;

        let prompts = texts.iter().map(|text| cpu.encode(text)).collect::<Result<Vec<_>>>()?;
        let choices = ["call high", "call low", "pass"].map(String::from);
        let decoding = |seed: u64| {
            if seed.is_multiple_of(2) { Decoding::free(4) } else { Decoding::one_of(&choices) }
        };
        let requests: Vec<_> = (0..)
            .zip(&prompts)
            .map(|(seed, prompt)| Request::new(prompt, decoding(seed), seed))
            .collect();
        let sampling = Sampling { top_k: 40, top_p: 0.95, ..Sampling::new(TEMPERATURE) };
        let responses = tried.sample(&requests, &sampling)?;
        let samples = pair(&prompts, &responses);
        let loss = |sample: usize, token: usize, _| Score {
            logprob: ((sample + 2 * token) % 5) as f32 - 2.0,
            entropy: 0.3,
        };
        let expected = cpu.backward(&samples, TEMPERATURE, &loss)?.concat();
        let scored = tried.backward(&samples, TEMPERATURE, &loss)?.concat();
        let drawn = responses.iter().flat_map(|response| &response.logprobs);
        let gaps =
            expected.iter().zip(&scored).zip(drawn).flat_map(|((cpu, scored), drawn)| {
                [cpu.logprob - scored.logprob, cpu.logprob - drawn]
            });
        let logprob_error = largest(gaps);
        let [expected, found] = [cpu.gradient()?, tried.gradient()?]
            .map(|named| named.into_values().flatten().collect::<Vec<f32>>());
        let gradient_error = largest(expected.iter().zip(found).map(|(a, b)| a - b))
            / largest(expected.iter().copied());

        // A step of size 0 keeps the weights, so the timed pass meets only shapes already compiled.
        let timed = if *device == Device::cpu() { &mut cpu } else { &mut tried };
        timed.step(&AdamW::new(0.0))?;
        let start = Instant::now();
        timed.sample(&requests, &sampling)?;
        let rollout_seconds = start.elapsed().as_secs_f64();
        timed.backward(&samples, TEMPERATURE, &loss)?;
        timed.step(&AdamW::new(0.0))?;
        let update_seconds = start.elapsed().as_secs_f64() - rollout_seconds;
        Ok(Self { logprob_error, gradient_error, tolerance: 1e-3, rollout_seconds, update_seconds })
    }

    /// Whether both errors are within the tolerance.
    pub fn agrees(&self) -> bool {
        self.logprob_error <= self.tolerance && self.gradient_error <= self.tolerance
    }
}

fn pair<'a>(prompts: &'a [Vec<u32>], responses: &'a [Response]) -> Vec<Sample<'a>> {
    prompts.iter().zip(responses).map(|(prompt, response)| Sample { prompt, response }).collect()
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
}
