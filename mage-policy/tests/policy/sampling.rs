//! What is drawn, and with what probability.

use std::collections::BTreeMap;

use mage_policy::{Blueprint, Decoding, Model, Policy, Response, Sample, Sampling, Support};

use crate::common::*;

fn drawn_logprobs(responses: &[Response]) -> Vec<f32> {
    responses.iter().flat_map(|response| response.logprobs.clone()).collect()
}

#[track_caller]
fn assert_same(found: &[Response], expected: &[Response], case: impl std::fmt::Debug) {
    let tokens = |all: &[Response]| all.iter().map(|r| r.tokens.clone()).collect::<Vec<_>>();
    assert_eq!(tokens(found), tokens(expected), "{case:?}");
    assert_close(&drawn_logprobs(found), &drawn_logprobs(expected), 1e-4, case);
}

#[test]
fn rollout_and_training_agree_at_any_temperature() {
    for (family, rank) in [("llama", 0), ("qwen2", 2), ("qwen3", 0)] {
        for portable in KERNELS {
            let mut model = load(family, &settings(portable, rank));
            for temperature in [1.0, 0.6] {
                let batch = Batch::drawn(&mut model, temperature);
                let scores = model.backward(&batch.samples(), temperature, &slopes).unwrap();
                let case = (family, portable, temperature);
                assert_close(&drawn_logprobs(&batch.responses), &logprobs(&scores), 1e-4, case);
                // The cache that this fills must not outlive the step.
                Batch::drawn(&mut model, temperature);
                model.step(&mage_policy::AdamW::new(0.01)).unwrap();
            }
        }
    }
}

#[test]
fn a_model_large_enough_to_share_its_matmuls_agrees_across_kernels() {
    let mut tiny = two_layers();
    tiny.width = 96;
    tiny.ffn = 280;
    tiny.vocabulary = 43_000;
    let load = |portable| {
        let mut settings = settings(portable, 2);
        settings.precision = mage_policy::Precision::F32;
        Model::load(Blueprint::tiny(&tiny, [], 3).unwrap(), &settings).unwrap()
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let batch = pool.install(|| Batch::drawn(&mut load(false), 1.0));
    for portable in KERNELS {
        assert_close(
            &drawn_logprobs(&batch.responses),
            &batch.logprobs(&mut load(portable)),
            1e-4,
            portable,
        );
    }
}

#[test]
fn a_response_depends_on_its_own_request_alone() {
    let sampling = Sampling::new(1.0);
    let mut model = load("qwen3", &settings(false, 0));
    let questions = Questions::new(&model);
    let requests = questions.requests();
    let expected = model.sample(&requests, &sampling).unwrap();
    for portable in KERNELS {
        for case @ (cache_tokens, micro_batch, threads) in
            [(4096, 1024, 1), (1, 1024, 2), (400, 37, 3)]
        {
            let mut settings = settings(portable, 0);
            settings.cache_tokens = cache_tokens;
            settings.micro_batch = micro_batch;
            settings.context = 128;
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                let mut model = load("qwen3", &settings);
                let mut sample = |requests: &[_]| model.sample(requests, &sampling).unwrap();
                assert_same(&sample(&requests), &expected, (portable, case));
                let mut reversed = sample(&requests.iter().rev().copied().collect::<Vec<_>>());
                reversed.reverse();
                assert_same(&reversed, &expected, (portable, case, "reversed"));
                let alone: Vec<_> = requests.chunks(1).flat_map(&mut sample).collect();
                assert_same(&alone, &expected, (portable, case, "alone"));
                assert!(sample(&[]).is_empty());
            });
        }
    }
}

/// The probability of each first token that `decoding` allows, by scoring, the likeliest first.
fn first_tokens(model: &mut Model, decoding: Decoding<'_>, temperature: f32) -> Vec<(u32, f64)> {
    let support = draw(model, decoding, Sampling::new(1.0), 1)[0].supports[0].clone();
    let tokens =
        if let Support::OneOf(tokens) = &support { tokens.to_vec() } else { (0..296).collect() };
    let response = |&token: &u32| {
        let mut response = Response::default();
        response.tokens = vec![token];
        response.supports = vec![support.clone()];
        response
    };
    let responses: Vec<_> = tokens.iter().map(response).collect();
    let prompt = model.encode("Bet or pass.").unwrap();
    let samples: Vec<_> =
        responses.iter().map(|response| Sample { prompt: &prompt, response }).collect();
    let chances = logprobs(&model.score(&samples, temperature).unwrap())
        .into_iter()
        .map(|l| f64::from(l).exp());
    let mut table: Vec<_> = tokens.into_iter().zip(chances).collect();
    table.sort_by(|a, b| b.1.total_cmp(&a.1));
    table
}

fn mass(table: &[(u32, f64)]) -> f64 {
    table.iter().map(|(_, chance)| chance).sum()
}

#[test]
fn frequencies_match_probabilities_on_the_support_that_top_k_and_top_p_leave() {
    const DRAWS: u64 = 10_000;
    let choices = texts(&["1", "2", "3", "4", "5", "6", "7", "8", "9"]);
    for portable in KERNELS {
        let mut model = load("llama", &settings(portable, 0));
        for decoding in [Decoding::free(1), Decoding::one_of(&choices)] {
            let whole = first_tokens(&mut model, decoding, 0.7);
            assert!((mass(&whole) - 1.0).abs() < 1e-4);
            for (top_k, top_p) in
                [(0, 1.0), (1, 1.0), (5, 1.0), (1000, 1.0), (0, 0.5), (6, 0.7), (0, 1e-6)]
            {
                let case = (portable, decoding.choices.is_some(), top_k, top_p);
                let top = if top_k == 0 { &whole[..] } else { &whole[..top_k.min(whole.len())] };
                let enough =
                    (1..=top.len()).find(|&n| mass(&top[..n]) >= f64::from(top_p) * mass(top));
                let kept = &top[..enough.unwrap()];

                let mut sampling = Sampling::new(0.7);
                sampling.top_k = top_k;
                sampling.top_p = top_p;
                let mut counts = BTreeMap::new();
                for response in draw(&mut model, decoding, sampling, DRAWS) {
                    let entry = kept.iter().find(|(token, _)| *token == response.tokens[0]);
                    let (token, chance) =
                        entry.unwrap_or_else(|| panic!("{case:?} drew {response:?}"));
                    assert_close(&response.logprobs[..1], &[chance.ln() as f32], 1e-4, case);
                    *counts.entry(token).or_insert(0.0) += 1.0;
                }
                for (token, chance) in kept {
                    let count = counts.get(token).unwrap_or(&0.0);
                    let due = DRAWS as f64 * chance / mass(kept);
                    let allowed = 4.5 * due.sqrt() + 2.0;
                    assert!(
                        (count - due).abs() < allowed,
                        "{case:?}: {token} came {count} times, not {due}"
                    );
                }
            }
        }
    }
}

#[test]
fn the_lowest_temperature_is_greedy() {
    for portable in KERNELS {
        let mut model = load("llama", &settings(portable, 0));
        let best = first_tokens(&mut model, Decoding::free(1), 1.0)[0].0;
        let responses = draw(&mut model, Decoding::free(1), Sampling::new(1e-3), 50);
        assert!(responses.iter().all(|response| response.tokens == [best]), "{responses:?}");
    }
}

#[test]
fn logits_that_overflow_are_an_error() {
    let saved = save(&load("llama", &settings(false, 0)));
    write_tensor(&saved.path().join("weights.safetensors"), "model.norm.weight", &[3e38; 24]);
    for portable in KERNELS {
        let mut model = resume(saved.path(), &settings(portable, 0)).unwrap();
        let questions = Questions::new(&model);
        for (request, top_p) in questions.requests().into_iter().zip([1.0, 1.0, 0.9, 0.9, 0.9]) {
            let mut sampling = Sampling::new(1.0);
            sampling.top_p = top_p;
            assert_refused(model.sample(&[request], &sampling), &["not finite"]);
        }
    }
}
