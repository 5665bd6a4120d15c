//! AdamW, Muon and the frozen reference.

use mage_policy::{AdamW, Blueprint, Model, Moments, Policy, Score, TrainedWeights};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::common::*;

#[test]
fn adamw_matches_its_formulas_and_clips_by_the_norm_of_the_whole_gradient() {
    for portable in KERNELS {
        let mut model = load("qwen2", &settings(portable, 0));
        let batch = Batch::drawn(&mut model, 1.0);
        let flat = |named: Named| named.into_values().flatten().collect::<Vec<f32>>();
        let mut weights = flat(trained(&model));
        let mut moments = vec![(0.0, 0.0); weights.len()];
        // Adam ignores a constant scale, so only a clip that changes from step to step shows.
        for (step, max_norm, clipped) in [(1, 0.5, true), (2, 1e6, false), (3, 4.0, true)] {
            let gradient = flat(batch.gradient(&mut model));
            let mut optimiser = AdamW::new(0.01);
            optimiser.max_norm = max_norm;
            optimiser.weight_decay = 0.2;
            let norm = gradient.iter().map(|&g| f64::from(g).powi(2)).sum::<f64>().sqrt();
            assert_close(&[model.step(&optimiser).unwrap() / norm as f32], &[1.0], 1e-5, portable);
            assert_eq!(norm > f64::from(max_norm), clipped);

            for ((weight, (mean, square)), g) in weights.iter_mut().zip(&mut moments).zip(gradient)
            {
                let g = f64::from(g) * (f64::from(max_norm) / norm).min(1.0);
                *mean = 0.9 * *mean + 0.1 * g;
                *square = 0.999 * *square + 0.001 * g * g;
                let mean = *mean / (1.0 - 0.9_f64.powi(step));
                let square = *square / (1.0 - 0.999_f64.powi(step));
                *weight -= 0.01 * (0.2 * *weight + (mean / (square.sqrt() + 1e-8)) as f32);
            }
            assert_close(&flat(trained(&model)), &weights, 1e-6, (portable, step));
            assert!(model.gradient().unwrap().values().flatten().all(|&value| value == 0.0));
        }
    }
}

#[test]
fn every_tensor_that_trains_moves() {
    for (family, rank) in [("llama", 0), ("qwen2", 0), ("qwen3", 0), ("qwen3", 2)] {
        for portable in KERNELS {
            let mut model = load(family, &settings(portable, rank));
            let batch = Batch::drawn(&mut model, 1.0);
            let before = trained(&model);
            let mut optimiser = AdamW::new(0.01);
            optimiser.weight_decay = 0.0;
            // LoRA's A has no gradient until B has moved.
            for _ in 0..2 {
                batch.gradient(&mut model);
                model.step(&optimiser).unwrap();
            }
            for (name, after) in trained(&model) {
                assert!(gap(&after, &before[&name]) > 1e-3, "{family} {portable} {name}");
                assert_eq!(name.contains("lora"), rank > 0);
            }
            assert_eq!(model.parameters().1, before.values().map(Vec::len).sum::<usize>());
        }
    }
}

#[test]
fn a_step_that_is_not_finite_leaves_no_trace() {
    for portable in KERNELS {
        let [mut model, mut unharmed] = [(); 2].map(|()| load("llama", &settings(portable, 0)));
        let batch = Batch::drawn(&mut model, 1.0);
        for logprob in [f32::NAN, f32::INFINITY] {
            model
                .backward(&batch.samples(), 1.0, &|_, _, _| Score { logprob, entropy: 0.0 })
                .unwrap();
            assert!(!model.step(&AdamW::new(0.01)).unwrap().is_finite());
            batch.train(&mut model, 1);
            batch.train(&mut unharmed, 1);
            assert!(trained(&model) == trained(&unharmed), "{portable} {logprob}");
        }
    }
}

#[test]
fn the_reference_stays_as_it_was_frozen() {
    for rank in [0, 2] {
        for portable in KERNELS {
            let mut model = load("qwen2", &settings(portable, rank));
            let batch = Batch::drawn(&mut model, 1.0);
            batch.train(&mut model, 2);
            let frozen = batch.logprobs(&mut model);
            model.freeze_reference();
            batch.train(&mut model, 2);
            assert_eq!(logprobs(&model.reference(&batch.samples(), 1.0).unwrap()), frozen);
            assert!(gap(&batch.logprobs(&mut model), &frozen) > 0.01);
        }
    }
}

/// At the paper's rate, and for long enough that the squares must decay. Gradients are noise about
/// a drift, and fall tenfold after a while.
#[test]
fn bf16_moments_follow_f32_ones() {
    let moved = |moments| {
        let mut settings = settings(false, 0);
        settings.moments = moments;
        let mut model = load("qwen2", &settings);
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let before = trained(&model);
        for step in 0..3000 {
            let size = if step < 500 { 1e-3 } else { 1e-4 };
            let mut fill = |(i, slope): (usize, &mut f32)| {
                *slope = size * (rng.random_range(-1.0..1.0) + (i % 7) as f32 / 10.0 - 0.3);
            };
            model.edit_gradient(&mut |all| all.iter_mut().enumerate().for_each(&mut fill)).unwrap();
            model.step(&AdamW::new(1e-6)).unwrap();
        }
        let after = trained(&model).into_values().flatten();
        after.zip(before.into_values().flatten()).map(|(a, b)| a - b).collect::<Vec<f32>>()
    };
    let exact = moved(Moments::F32);
    let lean = moved(Moments::Bf16);
    let share = root_mean_square(&exact, &lean) / root_mean_square(&exact, &vec![0.0; exact.len()]);
    println!("the weights' changes differ by {share:.4} of their size");
    assert!(share > 0.0 && share < 0.03, "{share}");
}

#[test]
fn no_reference_is_kept_unless_it_is_wanted() {
    let mut settings = settings(false, 0);
    let mut keeper = load("llama", &settings);
    keeper.freeze_reference();
    let saved = save(&keeper);
    assert!(saved.path().join("reference.safetensors").exists());
    settings.reference = false;
    let mut fresh = load("llama", &settings);
    fresh.freeze_reference();
    for model in [fresh, resume(saved.path(), &settings).unwrap()] {
        assert!(!save(&model).path().join("reference.safetensors").exists());
    }
}

/// `x` times its transpose.
fn gram(x: &[f32], columns: usize) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    x.chunks(columns).flat_map(|a| x.chunks(columns).map(move |b| dot(a, b))).collect()
}

#[test]
fn muon_moves_a_matrix_about_equally_in_every_direction_and_the_rest_as_adamw_does() {
    for portable in KERNELS {
        let moved = |muon: bool| {
            let blueprint = Blueprint::tiny(&two_layers(), [], 0).unwrap();
            let mut model = Model::load(blueprint, &settings(portable, 0)).unwrap();
            let before = trained(&model);
            let mut rng = ChaCha8Rng::seed_from_u64(0);
            // Rows of 64 whose sizes differ eightfold.
            let mut draw = |(i, slope): (usize, &mut f32)| {
                *slope = (rng.random::<f32>() - 0.5) * (1 + i / 64 % 8) as f32;
            };
            model.edit_gradient(&mut |all| all.iter_mut().enumerate().for_each(&mut draw)).unwrap();
            let gradient = model.gradient().unwrap();
            let mut optimiser = AdamW::new(0.1);
            optimiser.weight_decay = 0.0;
            optimiser.muon = muon;
            model.step(&optimiser).unwrap();
            let mut moves = trained(&model);
            for (name, after) in &mut moves {
                after.iter_mut().zip(&before[name]).for_each(|(after, before)| *after -= before);
            }
            let dir = save(&model);
            let files = std::fs::read_dir(dir.path()).unwrap().flatten().map(|file| file.path());
            let mut moments: Vec<_> =
                files.filter(|path| path.to_str().unwrap().contains("adam_")).collect();
            moments.sort();
            (gradient, moves, Vec::from_iter(moments.iter().map(|path| read_tensors(path))))
        };
        let [(gradient, muon, its_moments), (_, adamw, moments)] = [true, false].map(moved);
        (0..2).for_each(|n| assert_all_close(&its_moments[n], &moments[n], 1e-8, portable));
        for name in ["model.embed_tokens.weight", "model.norm.weight"] {
            assert_close(&muon[name], &adamw[name], 1e-5, name);
        }
        // 32 × 64. In units of 0.1 × 0.2 × √64, its rows are near orthonormal.
        let name = "model.layers.0.self_attn.k_proj.weight";
        let unit: Vec<f32> = muon[name].iter().map(|x| x / 0.16).collect();
        for (index, entry) in gram(&unit, 64).into_iter().enumerate() {
            assert_close(&[entry], &[f32::from(index % 33 == 0)], 0.55, (portable, index));
        }
        assert!(unit.iter().zip(&gradient[name]).map(|(a, b)| a * b).sum::<f32>() < 0.0);
    }
}
