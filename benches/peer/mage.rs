//! The `mage` side of the peer benchmark. `compare.py` runs it.
//!
//! `peer update RUN OUT REPEATS FREE_TOKENS [KEY=VALUE]...` times one update of the run's last
//! weights. `peer check`, with the same arguments, writes that update's batch to `OUT` for the
//! baseline to replay, with its gradient in f32 for the baseline to match.
//! `peer unshared RUN OUT REPEATS ROWS` times a forward and backward pass on random tokens.
//! `peer decode MODEL PRECISION STREAMS PROMPT TOKENS` times prefill and free decoding.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use mage_policy::{AdamW, Blueprint, Decoding, Device, Loss, Model, Policy, Request, Response};
use mage_policy::{Batching, Sample, Sampling, Score, Scores, Support, TrainedWeights};
use mage_train::{Config, Observer, Run, Trainer, World};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const UNSHARED_LENGTH: u32 = 128;

type Answer<T> = Result<T, mage_policy::Error>;

/// A model that can be told to write freely before each answer, and to keep its gradient.
struct Probe {
    model: Model,
    free_tokens: usize,
    gradient: Option<Vec<f32>>,
}

impl Policy for Probe {
    fn encode(&self, prompt: &str) -> Answer<Vec<u32>> {
        self.model.encode(prompt)
    }

    fn sample(&mut self, requests: &[Request<'_>], sampling: &Sampling) -> Answer<Vec<Response>> {
        let mut requests = requests.to_vec();
        for request in requests.iter_mut().filter(|_| self.free_tokens > 0) {
            match request.decoding.choices {
                Some(_) => request.decoding.thinking = self.free_tokens,
                None => request.decoding.max_tokens = self.free_tokens,
            }
        }
        self.model.sample(&requests, sampling)
    }

    fn spell(&self, answer: &str, decoding: &Decoding<'_>) -> Answer<Response> {
        self.model.spell(answer, decoding)
    }

    fn reference(&mut self, samples: &[Sample<'_>], temperature: f32) -> Answer<Scores> {
        self.model.reference(samples, temperature)
    }

    fn backward(
        &mut self,
        samples: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Answer<Scores> {
        self.model.backward(samples, temperature, loss)
    }

    fn step(&mut self, optimiser: &AdamW) -> Answer<f32> {
        if self.gradient.is_none() {
            self.gradient = Some(self.model.gradient()?.into_values().flatten().collect());
        }
        self.model.step(optimiser)
    }

    fn freeze_reference(&mut self) {
        self.model.freeze_reference();
    }

    fn save(&self, dir: &Path) -> Answer<()> {
        self.model.save(dir)
    }

    fn score(&mut self, samples: &[Sample<'_>], temperature: f32) -> Answer<Scores> {
        self.model.score(samples, temperature)
    }

    fn trained_weights(&mut self) -> Option<&mut dyn TrainedWeights> {
        self.model.trained_weights()
    }

    fn batching(&mut self) -> Option<&mut dyn Batching> {
        self.model.batching()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [mode, model, precision, streams, prompt, tokens] = &args[..]
        && mode == "decode"
    {
        println!(
            "{}",
            decode(model, precision, [streams.parse()?, prompt.parse()?, tokens.parse()?])?
        );
        return Ok(());
    }
    let [mode, run, out, repeats, size, overrides @ ..] = &args[..] else {
        return Err("usage: peer update|check|unshared RUN OUT REPEATS SIZE [KEY=VALUE]...".into());
    };
    let run = Path::new(run);
    let out = Path::new(out);
    let repeats = repeats.parse()?;
    // A step of size 0 does all of an update's work, and leaves each repeat the same batch.
    let config = Run::open(run)?.config().with(overrides)?.with(&["train.learning_rate=0"])?;
    let last =
        format!("checkpoints/update-{:0>6}", config.get("train.updates").unwrap_or_default());
    let load = |config: &Config| {
        let blueprint = Blueprint::saved(&run.join(&last), None, &().on_download())?;
        Model::load(blueprint, &config.settings(Device::cpu()))
    };
    let free_tokens = size.parse()?;
    let probe = |config: &Config| Ok(Probe { model: load(config)?, free_tokens, gradient: None });
    std::fs::create_dir_all(out)?;
    let result = match mode.as_str() {
        "update" => update(&config, &probe, repeats)?,
        "check" => check(&config, &probe, out)?,
        _ => unshared(load(&config)?, size.parse()?, out, repeats)?,
    };
    println!("{result}");
    Ok(())
}

type Load<'a> = &'a dyn Fn(&Config) -> Answer<Probe>;

/// Each repeat has a model of its own, which has kept nothing from the one before.
fn update(config: &Config, load: Load<'_>, repeats: usize) -> Result<Value, Box<dyn Error>> {
    let world = World::of(config)?;
    let mut trainer = Trainer::new(config, &world);
    let mut all = Vec::new();
    for _ in 0..repeats {
        all.push(trainer.update(&mut load(config)?, 1)?.0);
    }
    let seconds = Vec::from_iter(all.iter().map(|metrics| metrics.seconds));
    Ok(json!({"seconds": seconds, "metrics": all.first()}))
}

/// Plays the update as it is configured, and learns from that in f32.
fn check(config: &Config, load: Load<'_>, out: &Path) -> Result<Value, Box<dyn Error>> {
    let world = World::of(config)?;
    let mut trainer = Trainer::new(config, &world);
    let batch = trainer.collect(&mut load(config)?, 1)?;
    let credits = trainer.credits(&batch)?;
    let mut exact = load(&config.with(&["policy.precision=f32"])?)?;
    let metrics = trainer.learn(&mut exact, 1, &batch, &credits)?;

    let advantages = Vec::from_iter(credits.iter().flatten().map(|credit| credit.advantage));
    let played =
        json!({"groups": batch.groups, "advantages": advantages, "config": config.to_toml()});
    std::fs::write(out.join("batch.json"), played.to_string())?;
    let gradient: Vec<u8> =
        exact.gradient.into_iter().flatten().flat_map(f32::to_le_bytes).collect();
    std::fs::write(out.join("gradient.f32"), gradient)?;
    Ok(json!({"seconds": [metrics.seconds], "loss": metrics.loss}))
}

fn unshared(
    mut model: Model,
    rows: u32,
    out: &Path,
    repeats: usize,
) -> Result<Value, Box<dyn Error>> {
    // Rows differ from their first token, and every later token is scored over the whole
    // vocabulary.
    let token = |row: u32, i: u32| {
        if i == 0 {
            row
        } else {
            mage_env::seed::derive("unshared", &[row.into(), i.into()]) as u32 % 256
        }
    };
    let sequences: Vec<Vec<u32>> =
        (0..rows).map(|row| (0..=UNSHARED_LENGTH).map(|i| token(row, i)).collect()).collect();
    let response = |sequence: &Vec<u32>| {
        let mut response = Response::default();
        response.tokens = sequence[1..].to_vec();
        response.supports = vec![Support::Any; response.tokens.len()];
        response
    };
    let responses: Vec<Response> = sequences.iter().map(response).collect();
    let samples: Vec<_> = sequences
        .iter()
        .zip(&responses)
        .map(|(sequence, response)| Sample { prompt: &sequence[..1], response })
        .collect();
    let mut seconds = Vec::new();
    let mut loss = 0.0;
    for _ in 0..repeats {
        let start = Instant::now();
        let scores =
            model.backward(&samples, 1.0, &|_, _, _| Score { logprob: -1.0, entropy: 0.0 })?;
        seconds.push(start.elapsed().as_secs_f64());
        loss = -scores.concat().iter().map(|score| f64::from(score.logprob)).sum::<f64>();
    }
    std::fs::write(out.join("sequences.json"), json!(sequences).to_string())?;
    Ok(json!({"seconds": seconds, "loss": loss, "parameters": model.parameters()}))
}

/// Tokens a second in the prompts, which share nothing, and after them. A run to one token times
/// the prompts.
fn decode(
    model: &str,
    precision: &str,
    [streams, prompt, tokens]: [u32; 3],
) -> Result<Value, Box<dyn Error>> {
    let config = Config::preset("kuhn-llm", &[format!("policy.precision={precision}")])?;
    let settings = config.playing_settings(Device::cpu());
    let mut model = Model::load(Blueprint::pretrained(model, &().on_download())?, &settings)?;
    let mut run = |round: u32, count: u32, tokens: u32| {
        let first = |stream| 1000 + (round * streams + stream) * prompt;
        let prompts: Vec<Vec<u32>> =
            (0..count).map(|stream| (first(stream)..).take(prompt as usize).collect()).collect();
        let request = |(seed, prompt)| {
            Request::new(Vec::as_slice(prompt), Decoding::free(tokens as usize), seed)
        };
        let requests: Vec<_> = (0..).zip(&prompts).map(request).collect();
        let start = Instant::now();
        // So hot that a stop token is as rare as any other.
        let responses = model.sample(&requests, &Sampling::new(1000.0))?;
        let drawn: usize = responses.iter().map(|response| response.drawn().count()).sum();
        Ok::<_, Box<dyn Error>>((drawn as f64, start.elapsed().as_secs_f64()))
    };
    let [_, short, long] = [run(0, 2, 1)?, run(1, streams, 1)?, run(2, streams, tokens + 1)?];
    let prefill = f64::from(streams * prompt) / short.1;
    Ok(json!({"prefill": prefill, "decoding": (long.0 - short.0) / (long.1 - short.1)}))
}
