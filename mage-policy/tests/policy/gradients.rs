//! The tree's forward and backward pass.

use mage_policy::{Decoding, Device, Diagnosis, Policy, Score, Settings, distinct_tokens};

use crate::common::*;

#[test]
fn the_tuned_engine_agrees_with_burns_autodiff() {
    for (family, rank) in FAMILIES.into_iter().flat_map(|family| [(family, 0), (family, 3)]) {
        let mut model = load(family, &settings(false, rank));
        let batch = Batch::drawn(&mut model, 1.0);
        // An adapter starts with B = 0, which hides both its output and the gradient of A.
        batch.train(&mut model, 3);
        let mut oracle = resume(save(&model).path(), &settings(true, rank)).unwrap();
        let scores = oracle.backward(&batch.samples(), 0.7, &slopes).unwrap();
        let gradient = oracle.gradient().unwrap();
        assert!(gradient.values().all(|values| values.iter().any(|value| value.abs() > 1e-3)));

        let found = model.backward(&batch.samples(), 0.7, &slopes).unwrap();
        let case = (family, rank);
        assert_close(&logprobs(&found), &logprobs(&scores), 1e-4, case);
        assert_close(&entropies(&found), &entropies(&scores), 1e-4, case);
        assert_all_close(&model.gradient().unwrap(), &gradient, 1e-4, case);
    }
}

#[test]
fn the_gradient_does_not_depend_on_how_the_work_is_cut() {
    let batch = Batch::drawn(&mut load("qwen3", &settings(false, 0)), 1.0);
    let gradient = |settings: &Settings, threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| batch.gradient(&mut load("qwen3", settings)))
    };
    let expected = gradient(&settings(false, 0), 1);
    for portable in KERNELS {
        for cut in
            [(1, false, 1), (90, true, 2), (150, false, 3), (1024, true, 1), (1024, false, 7)]
        {
            let mut settings = settings(portable, 0);
            let threads = cut.2;
            settings.micro_batch = cut.0;
            settings.recompute = cut.1;
            let found = gradient(&settings, threads);
            assert_all_close(&found, &expected, 1e-4, (portable, cut));
            assert!(found == gradient(&settings, threads), "{portable} {cut:?} does not repeat");
        }
    }
}

#[test]
fn backward_passes_add_up_and_scoring_adds_nothing() {
    for portable in KERNELS {
        let mut model = load("llama", &settings(portable, 0));
        let batch = Batch::drawn(&mut model, 1.0);
        let samples = batch.samples();
        model.backward(&samples[..7], 1.0, &slopes).unwrap();
        model.score(&samples, 1.0).unwrap();
        model.reference(&samples, 1.0).unwrap();
        assert!(model.backward(&[], 1.0, &slopes).unwrap().is_empty());
        model.backward(&samples[7..], 1.0, &|i, token, score| slopes(i + 7, token, score)).unwrap();
        let whole = batch.gradient(&mut load("llama", &settings(portable, 0)));
        assert_all_close(&model.gradient().unwrap(), &whole, 1e-4, portable);
    }
}

#[test]
fn the_loss_is_asked_once_about_each_drawn_token() {
    for portable in KERNELS {
        let mut model = load("qwen2", &settings(portable, 0));
        let batch = Batch::drawn(&mut model, 1.0);
        let asked = std::sync::Mutex::new(Vec::new());
        let loss = |sample, token, score| {
            asked.lock().unwrap().push((sample, token, score));
            Score::default()
        };
        let scores = model.backward(&batch.samples(), 1.0, &loss).unwrap();
        let mut asked = asked.into_inner().unwrap();
        asked.sort_by_key(|&(sample, token, _)| (sample, token));
        let mut due = Vec::new();
        for (i, response) in batch.responses.iter().enumerate() {
            due.extend(response.drawn().map(|token| (i, token, scores[i][token])));
        }
        assert_eq!(asked, due);
        assert!(due.len() < scores.concat().len(), "no token was forced");
    }
}

#[test]
fn finite_differences_agree_for_every_tensor() {
    const STEP: f32 = 3e-3;
    let norm = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
    for (family, rank) in [("llama", 0), ("qwen2", 0), ("qwen3", 2)] {
        let settings = settings(false, rank);
        let mut model = load(family, &settings);
        let batch = Batch::drawn(&mut model, 1.0);
        batch.train(&mut model, 3);
        let saved = save(&model);
        let weights = trained(&model);
        let file = saved.path().join("weights.safetensors");
        let loss = || {
            let scores = resume(saved.path(), &settings).unwrap().score(&batch.samples(), 1.0);
            let mut total = 0.0;
            for (sample, scores) in scores.unwrap().into_iter().enumerate() {
                for (token, score) in scores.into_iter().enumerate() {
                    let slope = slopes(sample, token, score);
                    total +=
                        f64::from(slope.logprob * score.logprob + slope.entropy * score.entropy);
                }
            }
            total
        };
        for (name, gradient) in batch.gradient(&mut model) {
            let expected = norm(&gradient);
            let [ahead, behind] = [STEP, -STEP].map(|step| {
                let moved =
                    weights[&name].iter().zip(&gradient).map(|(w, g)| w + step * g / expected);
                write_tensor(&file, &name, &moved.collect::<Vec<_>>());
                loss()
            });
            write_tensor(&file, &name, &weights[&name]);
            let slope = (ahead - behind) as f32 / (2.0 * STEP);
            assert_close(&[slope / expected], &[1.0], 0.01, (family, name));
        }
    }
}

#[test]
fn a_shared_prefix_counts_once() {
    let model = load("llama", &settings(false, 0));
    let spell = |answer| model.spell(answer, &Decoding::free(8)).unwrap();
    let batch = Batch {
        prompts: vec![vec![1, 2, 3], vec![1, 2, 3], vec![1, 2, 3], vec![1, 2, 4]],
        responses: ["12", "12", "13", "1"].map(spell).into(),
    };
    // Four prompt tokens, then "1", "2" and a stop, "3" and a stop, and "1" and a stop.
    assert_eq!(distinct_tokens(&batch.samples()), 4 + 3 + 2 + 2);
}

#[test]
fn the_diagnosis_of_the_cpu_agrees() {
    let diagnosis = Diagnosis::of(&Device::cpu()).unwrap();
    assert!(diagnosis.agrees() && diagnosis.checks[0].logprob_error < 1e-4, "{diagnosis:?}");
    assert!(diagnosis.checks[0].gradient_error > 0.0, "the kernels were compared with themselves");
}
