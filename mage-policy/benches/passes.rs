//! Whole passes of the default tiny model, on the tuned and the portable kernels:
//! `cargo bench -p mage-policy --bench passes`.

use criterion::{Criterion, Throughput};
use mage_policy::{Blueprint, Decoding, Error, Model, Policy, Request, Sample, Sampling};
use mage_policy::{Score, Settings, Tiny, distinct_tokens};

const STREAMS: u64 = 128;

/// As in a MAGE batch: rules that all share, a task that a group shares, and a note of its own.
fn text(stream: u64) -> String {
    let rules = "Each player holds one card and may bet or pass. The higher card wins the pot.\n";
    format!("{}Task {}.\nNote: they bet {stream} times.\nYour move?", rules.repeat(3), stream / 8)
}

fn passes(criterion: &mut Criterion, name: &str, portable: bool) -> Result<(), Error> {
    let texts: Vec<String> = (0..STREAMS).map(text).collect();
    let mut settings = Settings::default();
    settings.portable = portable;
    settings.cache_tokens = 16_384;
    let mut tiny = Tiny::default();
    [tiny.layers, tiny.width, tiny.kv_heads, tiny.head_dim, tiny.ffn] = [2, 64, 2, 16, 128];
    (tiny.induction, tiny.rope_theta) = (false, 1e4);
    let blueprint = Blueprint::tiny(&tiny, texts.iter().map(String::as_str), 0)?;
    let mut model = Model::load(blueprint, &settings)?;
    let prompts = texts.iter().map(|text| model.encode(text)).collect::<Result<Vec<_>, _>>()?;
    let requests = |tokens| -> Vec<_> {
        (0..)
            .zip(&prompts)
            .map(|(seed, prompt)| Request::new(prompt, Decoding::free(tokens), seed))
            .collect()
    };
    let one_token = requests(1);
    let eight_tokens = requests(8);
    let sampling = Sampling::new(1.0);
    let responses = model.sample(&eight_tokens, &sampling)?;
    let samples: Vec<_> = prompts
        .iter()
        .zip(&responses)
        .map(|(prompt, response)| Sample { prompt, response })
        .collect();

    let mut group = criterion.benchmark_group(name);
    // The prompts stay cached, so this is one row a stream, apart from the odd refill.
    group.throughput(Throughput::Elements(STREAMS));
    group.bench_function("decoding_step", |b| {
        b.iter(|| model.sample(&one_token, &sampling).unwrap())
    });

    group.throughput(Throughput::Elements(distinct_tokens(&samples) as u64));
    group.bench_function("rollout", |b| {
        b.iter(|| {
            // Scoring empties the cache.
            model.score(&[], 1.0).unwrap();
            model.sample(&eight_tokens, &sampling).unwrap()
        });
    });
    group.bench_function("forward", |b| b.iter(|| model.score(&samples, 1.0).unwrap()));
    let loss = |_, _, _| Score { logprob: -1.0, entropy: 0.01 };
    group.bench_function("forward_and_backward", |b| {
        b.iter(|| model.backward(&samples, 1.0, &loss).unwrap())
    });
    group.finish();
    Ok(())
}

fn main() -> Result<(), Error> {
    let mut criterion = Criterion::default().configure_from_args();
    passes(&mut criterion, "tuned", false)?;
    passes(&mut criterion, "portable", true)?;
    criterion.final_summary();
    Ok(())
}
