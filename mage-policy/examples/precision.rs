//! Measures each quantised precision's KL divergence from f32 on a text, and how its gradient differs.
//!
//! `cargo run --release --example precision -- MODEL FILE`

use std::error::Error;
use std::sync::Arc;

use mage_policy::{
    Blueprint, Decoding, Model, Policy, Precision, Request, Sample, Sampling, Score, Settings,
};

/// The places in the text at which the next token's distributions are compared.
const PLACES: usize = 600;
/// The tokens that f32 draws at each, which the divergence is estimated from.
const DRAWS: usize = 100;

fn load(model: &str, precision: Precision) -> Result<Model, mage_policy::Error> {
    let mut settings = Settings::default();
    settings.precision = precision;
    settings.lora_rank = 16;
    settings.cache_tokens = 4096;
    Model::load(Blueprint::pretrained(model, &(Arc::new(|_: &str, _, _| {}) as _))?, &settings)
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, file] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: precision MODEL FILE".into());
    };
    let mut exact = load(model, Precision::F32)?;
    let prompt = exact.encode("Write something.")?;
    let text = exact.spell(&std::fs::read_to_string(file)?, &Decoding::free(PLACES))?.tokens;
    let prefixes: Vec<Vec<u32>> =
        (0..text.len().min(PLACES)).map(|place| [&prompt, &text[..place]].concat()).collect();
    let repeated = prefixes.iter().flat_map(|prefix| [prefix; DRAWS]);
    let requests: Vec<Request<'_>> = (0..)
        .zip(repeated)
        .map(|(seed, prefix)| Request::new(prefix, Decoding::free(1), seed))
        .collect();
    let responses = exact.sample(&requests, &Sampling::new(1.0))?;

    let drawn = requests.iter().zip(&responses);
    let samples: Vec<Sample<'_>> =
        drawn.map(|(request, response)| Sample { prompt: request.prompt, response }).collect();
    // The gradient is that of the log-likelihood of one draw at each place.
    let lessons = Vec::from_iter(samples.iter().copied().step_by(DRAWS));
    let gradient = |model: &mut Model| -> Result<Vec<f32>, mage_policy::Error> {
        model.backward(&lessons, 1.0, &|_, _, _| Score { logprob: -1.0, entropy: 0.0 })?;
        Ok(model.gradient()?.into_values().flatten().collect())
    };
    let expected = gradient(&mut exact)?;
    drop(exact);
    for precision in [Precision::Int8, Precision::Int4] {
        let mut rounded = load(model, precision)?;
        let scores = rounded.score(&samples, 1.0)?;
        let gaps = scores.iter().zip(&responses).map(|(q, p)| q[0].logprob - p.logprobs[0]);
        let terms: Vec<f32> = gaps.map(|gap| gap.exp_m1() - gap).collect();
        let by_place: Vec<f32> = terms.chunks(DRAWS).map(mean).collect();
        let kl = mean(&by_place);
        let squares: Vec<f32> = by_place.iter().map(|place| (place - kl).powi(2)).collect();
        let ci95 = 1.96 * (mean(&squares) / squares.len() as f32).sqrt();
        println!("{precision}: {kl:.5} ± {ci95:.5} nats a token, over {} places", by_place.len());
        let found = gradient(&mut rounded)?;
        let cosine =
            dot(&found, &expected) / (dot(&found, &found) * dot(&expected, &expected)).sqrt();
        println!("{precision}: its gradient has a cosine of {cosine:.4} with f32's");
    }
    Ok(())
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}
