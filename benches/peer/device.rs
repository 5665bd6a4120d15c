//! The `mage` side of the GPU benchmark. `benches/gpu.sh` runs it, and then `device.py`.
//!
//! `device BACKEND OUT TOKENS [KEY=VALUE]...` gives the `kuhn` preset's model random weights and
//! times whole updates, a decoding step and a training pass, where a free response has `TOKENS`
//! tokens. It writes each time to `OUT` as it comes, with the last batch of each kind for the
//! baselines to replay.
//!
//! `device BACKEND OUT decoding|training ROWS TOKENS [KEY=VALUE]...` gives the tokens a second at a
//! shape for which a peer has published its own: `ROWS` streams whose mean length is `TOKENS`, or
//! an optimiser step on `ROWS` sequences of `TOKENS`, with a loss on every token.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use mage_policy::{AdamW, Decoding, Model, Policy, Request, Response, Sample, Sampling, Score};
use mage_policy::{Batching, Support};
use mage_train::{Config, Trainer, World, credit};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// The first run of each kind compiles and tunes kernels, and is not counted.
const RUNS: u32 = 3;
/// The decoding steps that a published shape is timed over.
const DECODED: usize = 64;

fn main() -> Outcome<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [backend, out, kind, rows, tokens, overrides @ ..] = &args[..]
        && ["decoding", "training"].contains(&kind.as_str())
    {
        let report = published(backend, kind, [rows.parse()?, tokens.parse()?], overrides)?;
        println!("{report}");
        std::fs::create_dir_all(out)?;
        return Ok(std::fs::write(Path::new(out).join("mage.json"), report.to_string())?);
    }
    let [backend, out, tokens, overrides @ ..] = &args[..] else {
        return Err("usage: device BACKEND OUT TOKENS [KEY=VALUE]...".into());
    };
    let out = Path::new(out);
    let tokens = tokens.parse::<usize>()?;
    let constrained = Config::preset("kuhn", overrides)?;
    let limits = ["action", "note"].map(|kind| format!("policy.{kind}_tokens={tokens}"));
    // A free note is as long as a free action, and a prompt may hold two.
    let budget = format!("prompt.max_tokens={}", 512 + 16 * tokens);
    let free = constrained.with(&limits)?.with(&["policy.decoding=free", &budget])?;

    let world = World::of(&free)?;
    let blueprint = Trainer::new(&free, &world).blueprint(&mut ())?;
    let settings = free.settings(backend.parse()?);
    let memory = blueprint.memory(&settings)?;
    let mut model = Model::load(blueprint, &settings)?;
    model.freeze_reference();
    std::fs::create_dir_all(out)?;
    let streams: usize = ["train.tasks", "train.group"]
        .map(|key| free.get(key).unwrap_or_default().parse().unwrap_or(1))
        .iter()
        .product();
    let mut report = json!({
        "device": settings.device.to_string(),
        "memory": memory,
        "parameters": model.parameters(),
    });
    let mut save = |name: &str, figures: Value| {
        report[name] = figures;
        std::fs::write(out.join("mage.json"), report.to_string())
    };
    save("free", updates(&free, &world, &mut model, &out.join("free.json"))?)?;
    save("unshared", unshared(&mut model, streams, tokens)?)?;
    let batch = out.join("constrained.json");
    Ok(save("constrained", updates(&constrained, &world, &mut model, &batch)?)?)
}

/// The rate of one `kind` of work, on sequences that share nothing.
fn published(
    backend: &str,
    kind: &str,
    [rows, tokens]: [usize; 2],
    overrides: &[String],
) -> Outcome<Value> {
    let written = DECODED.min(tokens);
    let config = Config::preset("kuhn", overrides)?;
    let blueprint = Trainer::new(&config, &World::of(&config)?).blueprint(&mut ())?;
    let mut settings = config.settings(backend.parse()?);
    settings.context = tokens + written;
    settings.training = kind == "training";
    let mut model = Model::load(blueprint, &settings)?;
    let (count, seconds) = match settings.training {
        true => {
            let mut response = Response::default();
            response.tokens = Vec::from_iter((0..tokens as u32).map(|place| place % 251));
            response.supports = vec![Support::Any; tokens];
            (rows * tokens, learn(&mut model, &prompts(rows, 1), &vec![response; rows])?)
        }
        false => {
            let (seconds, responses) =
                decode(&mut model, &prompts(rows, tokens - written / 2), written)?;
            (responses.iter().map(|response| response.tokens.len() - 1).sum(), seconds)
        }
    };
    let device = settings.device.to_string();
    Ok(
        json!({"device": device, "kind": kind, "tokens": count, "tokens_a_second": count as f64 / seconds}),
    )
}

/// The times of different updates, so that none replays another.
fn updates(config: &Config, world: &World, model: &mut Model, batch: &Path) -> Outcome<Value> {
    let mut trainer = Trainer::new(config, world);
    let mut all = Vec::new();
    for update in 1..=RUNS {
        let (metrics, groups) = trainer.update(model, update)?;
        eprintln!("update {update}: {:.3} s", metrics.seconds);
        all.push(metrics);
        let mut advantages = Vec::new();
        for group in &groups {
            advantages.extend(credit(config, group)?.into_iter().map(|credit| credit.advantage));
        }
        let played =
            json!({"groups": groups, "advantages": advantages, "config": config.to_toml()});
        std::fs::write(batch, played.to_string())?;
    }
    Ok(json!(all))
}

/// Decodes `streams` responses to prompts that share nothing, and then learns from them.
fn unshared(model: &mut Model, streams: usize, tokens: usize) -> Outcome<Value> {
    let prompts = prompts(streams, tokens);
    let (decoding, responses) = decode(model, &prompts, tokens)?;
    let lengths = responses.iter().map(|response| [tokens, response.tokens.len()]);
    Ok(json!({
        "lengths": lengths.collect::<Vec<_>>(),
        "decoding_seconds": decoding,
        "training_seconds": learn(model, &prompts, &responses)?,
    }))
}

/// Up to 256 of them differ from their first token, and the others from their second.
fn prompts(count: usize, length: usize) -> Vec<Vec<u32>> {
    let prompt = |at: u32| [at % 256, at / 256].into_iter().cycle().take(length).collect();
    (0..count as u32).map(prompt).collect()
}

/// Responses of up to `limit` tokens, and the seconds that they take after their first.
fn decode(model: &mut Model, prompts: &[Vec<u32>], limit: usize) -> Outcome<(f64, Vec<Response>)> {
    let mut sample = |limit: usize| -> Outcome<(f64, Vec<Response>)> {
        model.clear_cache();
        let request = |(seed, prompt): (u64, _)| Request::new(prompt, Decoding::free(limit), seed);
        let requests: Vec<_> = (0..).zip(prompts.iter().map(Vec::as_slice)).map(request).collect();
        let start = Instant::now();
        let responses = model.sample(&requests, &Sampling::new(1.0))?;
        Ok((start.elapsed().as_secs_f64(), responses))
    };
    sample(limit)?;
    let prefill = sample(1)?.0;
    let (whole, responses) = sample(limit)?;
    Ok((whole - prefill, responses))
}

/// The seconds of the second of two backward passes, with its optimiser step.
fn learn(model: &mut Model, prompts: &[Vec<u32>], responses: &[Response]) -> Outcome<f64> {
    let pairs = prompts.iter().zip(responses);
    let samples: Vec<_> = pairs.map(|(prompt, response)| Sample { prompt, response }).collect();
    let mut seconds = 0.0;
    for _ in 0..2 {
        let start = Instant::now();
        model.backward(&samples, 1.0, &|_, _, _| Score { logprob: -1e-4, entropy: 0.0 })?;
        model.step(&AdamW::new(0.0))?;
        seconds = start.elapsed().as_secs_f64();
    }
    Ok(seconds)
}
