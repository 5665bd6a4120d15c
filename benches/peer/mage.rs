//! The `mage` side of the peer benchmark. `compare.py` runs it.
//!
//! `peer update RUN OUT REPEATS FREE_TOKENS [KEY=VALUE]...` times one update of the run's last
//! weights, and writes its batch and gradient to `OUT` for the baseline to replay and match.
//! `peer unshared RUN OUT REPEATS ROWS` times a forward and backward pass on random tokens.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use mage_policy::{AdamW, Blueprint, Decoding, Device, Loss, Model, Policy, Request, Response};
use mage_policy::{Sample, Sampling, Score, Scores, Support};
use mage_train::{Config, Run, Trainer, World, credit};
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
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [mode, run, out, repeats, size, overrides @ ..] = &args[..] else {
        return Err("usage: peer update|unshared RUN OUT REPEATS SIZE [KEY=VALUE]...".into());
    };
    let (run, out, repeats) = (Path::new(run), Path::new(out), repeats.parse()?);
    // A step of size 0 does all of an update's work, and leaves each repeat the same batch.
    let config = Run::open(run)?.config().with(overrides)?.with(&["train.learning_rate=0"])?;
    let last =
        format!("checkpoints/update-{:0>6}", config.get("train.updates").unwrap_or_default());
    let blueprint =
        Blueprint::saved(&run.join(last), None, &(std::sync::Arc::new(|_: &str, _, _| {}) as _))?;
    let model = Model::load(blueprint, &config.settings(Device::cpu()))?;
    std::fs::create_dir_all(out)?;
    let result = match mode.as_str() {
        "update" => update(
            &config,
            Probe { model, free_tokens: size.parse()?, gradient: None },
            out,
            repeats,
        )?,
        _ => unshared(model, size.parse()?, out, repeats)?,
    };
    println!("{result}");
    Ok(())
}

fn update(
    config: &Config,
    mut probe: Probe,
    out: &Path,
    repeats: usize,
) -> Result<Value, Box<dyn Error>> {
    let world = World::of(config)?;
    let mut trainer = Trainer::new(config, &world);
    let (metrics, groups) = trainer.update(&mut probe, 1)?;
    let mut seconds = vec![metrics.seconds];
    for _ in 1..repeats {
        seconds.push(trainer.update(&mut probe, 1)?.0.seconds);
    }

    let mut advantages = Vec::new();
    for group in &groups {
        advantages.extend(credit(config, group)?.into_iter().map(|credit| credit.advantage));
    }
    let batch = json!({"groups": groups, "advantages": advantages, "config": config.to_toml()});
    std::fs::write(out.join("batch.json"), batch.to_string())?;
    let gradient: Vec<u8> =
        probe.gradient.into_iter().flatten().flat_map(f32::to_le_bytes).collect();
    std::fs::write(out.join("gradient.f32"), gradient)?;
    Ok(json!({"seconds": seconds, "metrics": metrics}))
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
    let (mut seconds, mut loss) = (Vec::new(), 0.0);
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
