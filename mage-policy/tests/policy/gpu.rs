//! The GPU's kernels against the CPU's. `MAGE_DEVICE` names the device, as in
//! `MAGE_DEVICE=cuda cargo test --release -p mage-policy --features cuda --test policy gpu:: -- --ignored`.

use std::fmt::Debug;
use std::sync::Arc;

use mage_policy::{AdamW, Blueprint, Decoding, Model, Moments, Policy, Precision, Request};
use mage_policy::{Response, Sampling, Settings, Support, TrainedWeights};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::common::*;
use crate::last_layers::{deep, last};
use crate::transformers::{TEMPERATURE, recorded};

fn on_gpu(mut settings: Settings, precision: Precision) -> Settings {
    settings.device = std::env::var("MAGE_DEVICE").unwrap().parse().unwrap();
    settings.precision = precision;
    settings
}

/// `[width, heads, kv_heads, head_dim, ffn, vocabulary]`.
fn blueprint(sizes: [usize; 6], qk_norm: bool) -> Blueprint {
    let mut tiny = two_layers();
    [tiny.width, tiny.heads, tiny.kv_heads, tiny.head_dim, tiny.ffn, tiny.vocabulary] = sizes;
    tiny.qk_norm = qk_norm;
    Blueprint::tiny(&tiny, [], 1).unwrap()
}

/// Sequences that each leave an earlier one at a random place, with every kind of support.
fn random_tree(seed: u64, count: usize, longest: usize) -> Batch {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut sequences = vec![vec![]];
    let mut batch = Batch { prompts: vec![], responses: vec![] };
    for _ in 0..count {
        let earlier: &Vec<u32> = &sequences[rng.random_range(0..sequences.len())];
        let mut tokens = earlier[..rng.random_range(0..=earlier.len().min(longest / 2))].to_vec();
        tokens.extend((0..rng.random_range(2..longest / 2)).map(|_| rng.random_range(0..40)));
        let (prompt, written) = tokens.split_at(rng.random_range(1..tokens.len()));
        let support = |&token: &u32| match rng.random_range(0..4) {
            0 => Support::Forced,
            1 => Support::OneOf(Arc::from([token, 50 + token % 3, 200])),
            _ => Support::Any,
        };
        let mut response = Response::default();
        response.tokens = written.into();
        response.supports = written.iter().map(support).collect();
        batch.prompts.push(prompt.into());
        batch.responses.push(response);
        sequences.push(tokens);
    }
    batch
}

/// Moves every tensor that trains, by the same amounts on any device.
fn shake(model: &mut Model, rate: f32) {
    let fill = |(i, entry): (usize, &mut f32)| *entry = (i * 7919 % 251) as f32 - 125.5;
    model.edit_gradient(&mut |all| all.iter_mut().enumerate().for_each(fill)).unwrap();
    model.step(&AdamW::new(rate)).unwrap();
}

/// The log-probs and entropies of `batch`, and its gradient, once every tensor has moved.
fn learn(blueprint: Blueprint, settings: &Settings, batch: &Batch) -> ([Vec<f32>; 2], Named) {
    let mut model = Model::load(blueprint, settings).unwrap();
    shake(&mut model, 0.005);
    let scores = model.backward(&batch.samples(), 0.7, &slopes).unwrap();
    ([logprobs(&scores), entropies(&scores)], model.gradient().unwrap())
}

/// Each tensor's tolerance is this `share` of its largest entry.
fn assert_relatively_close(found: &Named, expected: &Named, share: f32, case: impl Debug) {
    for (name, expected) in expected {
        let size = gap(expected, &vec![0.0; expected.len()]);
        assert_close(&found[name], expected, share * size, (&case, name));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn random_trees_and_odd_shapes_give_the_cpus_scores_and_gradients() {
    // Sizes, norms of heads, LoRA's rank, and the most rows in a micro-batch.
    let cases = [
        ([22, 3, 1, 6, 37, 301], true, 0, 70),
        ([72, 6, 2, 16, 136, 299], false, 3, 1024),
        ([64, 2, 2, 128, 96, 320], true, 0, 150),
        ([264, 7, 1, 80, 70, 304], true, 16, 1024),
    ];
    for (seed, (sizes, qk_norm, rank, micro_batch)) in (0..).zip(cases) {
        let batch = random_tree(seed, 12, 90);
        let learn = |settings: &Settings| learn(blueprint(sizes, qk_norm), settings, &batch);
        let mut settings = settings(false, rank);
        let (scores, gradient) = learn(&settings);
        settings.micro_batch = micro_batch;
        settings.recompute = seed % 2 == 0;
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Auto, 0.1)] {
            let found = learn(&on_gpu(settings.clone(), precision));
            assert_close(&found.0.concat(), &scores.concat(), tolerance, (sizes, precision));
            assert_relatively_close(&found.1, &gradient, tolerance, (sizes, precision));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn matmuls_large_enough_for_every_tile_give_the_cpus_gradient() {
    let batch = random_tree(9, 14, 120);
    let gradient = |settings: &Settings| {
        batch.gradient(
            &mut Model::load(blueprint([16, 1, 1, 16, 600, 17_000], false), settings).unwrap(),
        )
    };
    let expected = gradient(&settings(false, 0));
    assert_all_close(&gradient(&on_gpu(settings(false, 0), Precision::F32)), &expected, 1e-3, ());
}

#[test]
#[ignore = "needs a GPU"]
fn f32_is_transformers_f32_and_16_bits_err_at_most_twice_as_much_as_its_bf16() {
    for family in FAMILIES {
        let expected = read_tensors(&fixture(family).join("expected_gradient.safetensors"));
        let allowed = read_json(&fixture(family).join("bf16_error.json"));
        for precision in [Precision::F32, Precision::Auto] {
            let mut model = load(family, &on_gpu(settings(false, 0), precision));
            let (batch, exact) = recorded(&model, family);
            let found = logprobs(&model.backward(&batch.samples(), TEMPERATURE, &slopes).unwrap());
            let gradient = model.gradient().unwrap();
            if precision == Precision::F32 {
                assert_close(&found, &exact, 1e-4, family);
                assert_all_close(&gradient, &expected, 1e-4, family);
                continue;
            }
            let [gradient, expected] = [&gradient, &expected]
                .map(|named| Vec::from_iter(named.values().flatten().copied()));
            for (what, a, b) in [("logprobs", &found, &exact), ("gradient", &gradient, &expected)] {
                let ratio = f64::from(root_mean_square(a, b)) / allowed[what].as_f64().unwrap();
                println!("{family}, {what}: {ratio:.2} of the error of transformers in bf16");
                assert!(ratio <= 2.0, "{family} {what} {ratio}");
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_stock_operations_are_true_f32_on_the_device_too() {
    let sizes = [64, 2, 1, 32, 64, 0];
    let mut cpu = Model::load(blueprint(sizes, true), &settings(false, 0)).unwrap();
    let mut gpu =
        Model::load(blueprint(sizes, true), &on_gpu(settings(true, 0), Precision::F32)).unwrap();
    let prompt = cpu.encode("Bet or pass.").unwrap();
    let responses = draw(&mut gpu, Decoding::free(2), Sampling::new(1.0), 2);
    let drawn: Vec<f32> = responses.iter().flat_map(|response| response.logprobs.clone()).collect();
    let batch = Batch { prompts: vec![prompt; 2], responses };
    assert_close(&drawn, &batch.logprobs(&mut cpu), 1e-4, ());
    assert_all_close(&batch.gradient(&mut gpu), &batch.gradient(&mut cpu), 1e-4, ());
}

#[test]
#[ignore = "needs a GPU"]
fn draws_are_the_cpus_under_truncation_and_in_a_cache_that_overflows() {
    let batch = random_tree(5, 10, 80);
    let choices = texts(&["bet 1", "bet 10", "pass"]);
    let forms = [Decoding::free(9), Decoding::one_of(&choices)].into_iter().cycle();
    let asked = (0..).zip(batch.prompts.iter().cycle()).zip(forms);
    let requests: Vec<_> =
        asked.map(|((seed, prompt), form)| Request::new(prompt, form, seed)).take(21).collect();
    for (vocabulary, count, cache_tokens) in [(301, 21, 1), (17_001, 3, 4096)] {
        let mut settings = settings(false, 0);
        settings.context = 96;
        settings.cache_tokens = cache_tokens;
        settings.micro_batch = 37;
        let mut models = [settings.clone(), on_gpu(settings, Precision::F32)].map(|settings| {
            Model::load(blueprint([22, 3, 1, 6, 37, vocabulary], true), &settings).unwrap()
        });
        for (top_k, top_p) in [(0, 1.0), (1, 1.0), (0, 0.5), (20, 0.8), (250, 0.99)] {
            let mut sampling = Sampling::new(0.8);
            sampling.top_k = top_k;
            sampling.top_p = top_p;
            let [cpu, gpu] =
                models.each_mut().map(|model| model.sample(&requests[..count], &sampling).unwrap());
            for (cpu, gpu) in cpu.iter().zip(&gpu) {
                assert_eq!(gpu.tokens, cpu.tokens, "{vocabulary} {sampling:?}");
                assert_close(&gpu.logprobs, &cpu.logprobs, 1e-4, sampling);
            }
        }
    }
}

/// The log-probs that `settings` draw `tokens` with for each prompt, and the CPU's for the same.
fn drawn_and_expected(
    load: &dyn Fn(&Settings) -> Model,
    [cpu, gpu]: [&Settings; 2],
    prompts: &[Vec<u32>],
    tokens: usize,
) -> [Vec<f32>; 2] {
    let [mut cpu, mut gpu] = [cpu, gpu].map(load);
    [&mut cpu, &mut gpu].into_iter().for_each(|model| shake(model, 0.01));
    let requests =
        (0..).zip(prompts).map(|(seed, ids)| Request::new(ids, Decoding::free(tokens), seed));
    let responses = gpu.sample(&Vec::from_iter(requests), &Sampling::new(1.0)).unwrap();
    let batch = Batch { prompts: prompts.into(), responses };
    [batch.drawn_logprobs(), batch.logprobs(&mut cpu)]
}

#[test]
#[ignore = "needs a GPU"]
fn groups_that_share_prompts_decode_as_on_the_cpu_with_split_sums_and_any_rank() {
    // Sizes, LoRA's rank, the streams, and the tokens that all prompts begin with. Rank 40 is too
    // large for the gated matmul, and 70 for any. The last has paths that are split in both launches.
    let cases = [
        ([264, 4, 1, 16, 72, 300], 3, 70, 21),
        ([64, 7, 1, 16, 264, 300], 40, 12, 5),
        ([64, 2, 1, 16, 72, 300], 70, 4, 530),
    ];
    for (sizes, rank, streams, common) in cases {
        let own = |stream: u32| match common > 500 {
            true => vec![stream + 1; 520],
            false => vec![stream / 5 + 1; 3 + stream as usize / 5],
        };
        let prompts: Vec<Vec<u32>> =
            (0..streams).map(|s| [vec![50; common], own(s)].concat()).collect();
        let mut cpu = settings(false, rank);
        cpu.context = 1100;
        cpu.cache_tokens = 4096;
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Auto, 0.1)] {
            let load = |settings: &Settings| Model::load(blueprint(sizes, true), settings).unwrap();
            let [found, expected] =
                drawn_and_expected(&load, [&cpu, &on_gpu(cpu.clone(), precision)], &prompts, 3);
            assert_close(&found, &expected, tolerance, (sizes, precision));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_quantised_base_gives_the_cpus_scores_and_gradients() {
    // The first's rows are not aligned, so it runs on the ordinary cores. For the last's many rows,
    // CUDA widens the weights.
    let aligned = [72, 6, 2, 16, 136, 304];
    let cases = [
        ([22, 3, 1, 6, 37, 301], Precision::Int4, 10),
        (aligned, Precision::Int8, 10),
        (aligned, Precision::Int4, 10),
        (aligned, Precision::Int4, 60),
    ];
    for (sizes, precision, count) in cases {
        let batch = random_tree(2, count, 60);
        let mut cpu = settings(false, 3);
        cpu.micro_batch = 1024;
        // The CPU's int8 has other codes, so the GPU's is held to f32, from which its rounding takes it
        // further. `doctor` holds it to its own codes.
        let is_int8 = precision == Precision::Int8;
        cpu.precision = if is_int8 { Precision::F32 } else { precision };
        let tolerance = if is_int8 { 0.2 } else { 0.1 };
        let [([found, _], gpu), ([expected, _], cpu)] = [on_gpu(cpu.clone(), precision), cpu]
            .map(|settings| learn(blueprint(sizes, true), &settings, &batch));
        assert_close(&found, &expected, tolerance, (sizes, precision));
        assert_relatively_close(&gpu, &cpu, tolerance, (sizes, precision));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_reference_that_waits_on_the_host_gives_the_same_scores_and_checkpoint() {
    let mut roomy = on_gpu(settings(false, 0), Precision::Auto);
    roomy.cache_tokens = 1;
    let sizes = [32, 2, 2, 16, 32, 300];
    let mut tight = roomy.clone();
    tight.device.memory = Some(blueprint(sizes, true).memory(&roomy).unwrap().peak());
    let parks = (0..50).any(|_| {
        tight.device.memory = tight.device.memory.map(|bytes| bytes / 100 * 98);
        blueprint(sizes, true).memory(&tight).unwrap().parked > 0
    });
    assert!(parks);
    let batch = random_tree(1, 3, 20);
    let [expected, found] = [&roomy, &tight].map(|settings| {
        let mut model = Model::load(blueprint(sizes, true), settings).unwrap();
        model.freeze_reference();
        shake(&mut model, 0.01);
        let mut model = resume(save(&model).path(), settings).unwrap();
        let reference = logprobs(&model.reference(&batch.samples(), 1.0).unwrap());
        let saved = read_tensors(&save(&model).path().join("reference.safetensors"));
        (reference, batch.logprobs(&mut model), saved)
    });
    assert!(found == expected && gap(&found.0, &found.1) > 0.01);
}

#[test]
#[ignore = "needs a GPU"]
fn the_reference_stays_frozen_and_a_checkpoint_resumes_exactly_and_moves_to_the_cpu() {
    for (rank, moments) in [(0, Moments::Bf16), (2, Moments::F32)] {
        let mut settings = settings(false, rank);
        settings.moments = moments;
        let gpu = on_gpu(settings.clone(), Precision::Auto);
        let mut model = load("qwen2", &gpu);
        let (batch, _) = recorded(&model, "qwen2");
        batch.train(&mut model, 1);
        let frozen = batch.logprobs(&mut model);
        model.freeze_reference();
        batch.train(&mut model, 2);
        assert!(gap(&batch.logprobs(&mut model), &frozen) > 0.01);

        let mut on_cpu = resume(save(&model).path(), &settings).unwrap();
        let mut resumed = resume(save(&on_cpu).path(), &gpu).unwrap();
        for model in [&mut model, &mut resumed] {
            assert_eq!(logprobs(&model.reference(&batch.samples(), 1.0).unwrap()), frozen);
        }
        // One step from the same moments: their rounding comes after it.
        [&mut model, &mut resumed, &mut on_cpu].into_iter().for_each(|model| shake(model, 0.01));
        assert_all_close(&trained(&model), &trained(&on_cpu), 1e-6, moments);
        [&mut model, &mut resumed].into_iter().for_each(|model| batch.train(model, 2));
        assert!(trained(&resumed) == trained(&model), "{moments:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn bf16_moments_decay_as_f32_ones_do() {
    let mut settings = settings(false, 1);
    settings.moments = Moments::Bf16;
    let mut model = load("qwen2", &on_gpu(settings, Precision::F32));
    let mean_square = |model: &Model| {
        let squares = read_tensors(&save(model).path().join("adam_square.safetensors"));
        squares.values().flatten().sum::<f32>() / model.parameters().1 as f32
    };
    shake(&mut model, 0.0);
    let before = mean_square(&model);
    (0..200).for_each(|_| assert_eq!(model.step(&AdamW::new(0.0)).unwrap(), 0.0));
    assert_close(&[mean_square(&model) / before], &[0.999_f32.powi(200)], 0.01, ());
}

#[test]
#[ignore = "needs a GPU"]
fn what_the_device_cannot_hold_is_refused_by_name_before_it_loads() {
    let mut settings = on_gpu(settings(false, 0), Precision::F32);
    let huge = blueprint([8192, 1, 1, 2, 8, 1 << 20], false);
    assert_refused(Model::load(huge, &settings), &["`model.embed_tokens.weight`", "in one buffer"]);
    settings.device.memory = Some(1 << 20);
    assert_refused(open(&fixture("llama"), &settings), &["to sample", "cache_tokens"]);
}

#[test]
#[ignore = "needs a GPU"]
fn adapters_on_the_last_layers_give_the_cpus_draws_and_gradient_as_the_kept_rows_fill() {
    let batch = random_tree(3, 12, 60);
    let mut cpu = last(2, false);
    cpu.context = 64;
    cpu.cache_tokens = 96;
    let gpu = on_gpu(cpu.clone(), Precision::F32);
    let [found, expected] = drawn_and_expected(&deep, [&cpu, &gpu], &batch.prompts, 3);
    assert_close(&found, &expected, 1e-4, ());
    let [expected, found] = [cpu, gpu].map(|settings| {
        let mut model = deep(&settings);
        shake(&mut model, 0.01);
        batch.gradient(&mut model)
    });
    assert_all_close(&found, &expected, 1e-4, ());
}

#[test]
#[ignore = "needs a GPU"]
fn granites_and_smollm3s_adapters_draw_and_learn_as_on_the_cpu() {
    for family in ["granitemoehybrid", "smollm3"] {
        let lora = settings(false, 2);
        let [cpu, gpu] = [lora.clone(), on_gpu(lora, Precision::F32)].map(|settings| {
            let mut model = load(family, &settings);
            shake(&mut model, 0.01);
            let responses = draw(&mut model, Decoding::free(3), Sampling::new(0.8), 2);
            let drawn: Vec<f32> = responses.iter().flat_map(|r| r.logprobs.clone()).collect();
            (drawn, recorded(&model, family).0.gradient(&mut model))
        });
        assert_close(&gpu.0, &cpu.0, 1e-4, family);
        assert_all_close(&gpu.1, &cpu.1, 1e-4, family);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn muon_moves_the_weights_as_on_the_cpu() {
    let moved = |settings: &Settings| {
        let mut model = Model::load(blueprint([32, 2, 2, 16, 32, 300], false), settings).unwrap();
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let mut optimiser = AdamW::new(0.05);
        optimiser.muon = true;
        for _ in 0..2 {
            let mut draw = |all: &mut [f32]| all.fill_with(|| rng.random::<f32>() - 0.5);
            model.edit_gradient(&mut draw).unwrap();
            model.step(&optimiser).unwrap();
        }
        trained(&model)
    };
    let settings = settings(false, 0);
    assert_all_close(
        &moved(&on_gpu(settings.clone(), Precision::F32)),
        &moved(&settings),
        1e-4,
        (),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn another_adapter_answers_as_it_would_alone() {
    crate::shared_base::assert_shares_its_base(&on_gpu(settings(false, 2), Precision::Auto));
}

#[test]
#[ignore = "needs a GPU"]
fn the_burn_module_gives_the_cpus_draws_and_gradients() {
    // It has attention, convolutions and a recurrence.
    let family = "qwen3_5_text";
    let mut cpu = load(family, &settings(false, 0));
    let mut gpu = load(family, &on_gpu(settings(false, 0), Precision::F32));
    let prompts = vec![(1..20).collect::<Vec<u32>>(), (1..12).chain(30..34).collect()];
    let requests = [0, 1].map(|i| Request::new(&prompts[i], Decoding::free(2), 5));
    let responses = gpu.sample(&requests, &Sampling::new(1.0)).unwrap();
    let batch = Batch { prompts: prompts.clone(), responses };
    assert_close(&batch.drawn_logprobs(), &batch.logprobs(&mut cpu), 1e-4, family);
    assert_all_close(&batch.gradient(&mut gpu), &batch.gradient(&mut cpu), 1e-4, family);
}

#[test]
#[ignore = "needs a GPU"]
fn a_head_of_our_own_gives_the_scores_and_the_gradient() {
    for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::F16, 2e-2)] {
        let settings = on_gpu(settings(false, 2), precision);
        crate::hidden::assert_states_give_scores(|| load("qwen2", &settings), tolerance);
    }
}
