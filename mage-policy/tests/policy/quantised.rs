//! Frozen weights in 8 and 4 bits.

use mage_policy::{Blueprint, Model, Policy, Precision, Sampling, Settings};

use crate::common::*;

const QUANTISED: [Precision; 2] = [Precision::Int8, Precision::Int4];

fn in_precision(precision: Precision) -> Settings {
    let mut settings = settings(false, 3);
    settings.precision = precision;
    settings
}

/// Wide enough for sums of several segments, and for threads to share a matmul.
fn wide() -> Blueprint {
    let mut tiny = two_layers();
    tiny.width = 72;
    tiny.ffn = 600;
    Blueprint::tiny(&tiny, ["You hold one card. Bet or pass."], 2).unwrap()
}

#[test]
fn scores_and_gradients_are_those_of_the_rounded_weights_in_f32() {
    for precision in QUANTISED {
        let models = FAMILIES.map(|family| load(family, &in_precision(precision)));
        let wide = Model::load(wide(), &in_precision(precision)).unwrap();
        for (index, mut model) in models.into_iter().chain([wide]).enumerate() {
            let rounded = scratch();
            model.export(rounded.path()).unwrap();
            let mut oracle = open(rounded.path(), &in_precision(Precision::F32)).unwrap();
            let batch = Batch::drawn(&mut model, 1.0);
            let case = (precision, index);
            assert_close(&batch.logprobs(&mut model), &batch.logprobs(&mut oracle), 2e-3, case);
            let expected = batch.gradient(&mut oracle);
            assert!(expected.values().flatten().any(|value| value.abs() > 0.5), "{case:?}");
            assert_all_close(&batch.gradient(&mut model), &expected, 5e-3, case);
        }
    }
}

#[test]
fn each_precision_is_as_close_to_f32_as_its_bits_allow_and_takes_less_memory() {
    let load = |precision| Model::load(wide(), &in_precision(precision)).unwrap();
    let bytes = |precision| wide().memory(&in_precision(precision)).unwrap().weights as f64;
    let batch = Batch::drawn(&mut load(Precision::F32), 1.0);
    let exact = batch.logprobs(&mut load(Precision::F32));
    for (precision, error, size) in
        [(Precision::Int8, 1e-4..0.01, 0.29), (Precision::Int4, 0.01..0.1, 0.19)]
    {
        let found = root_mean_square(&batch.logprobs(&mut load(precision)), &exact);
        assert!(error.contains(&found), "{precision}: {found}");
        assert!(bytes(precision) < size * bytes(Precision::F32), "{precision}");
    }
}

#[test]
fn a_token_has_the_same_bits_alone_in_a_batch_and_in_training_on_any_threads() {
    for precision in QUANTISED {
        let mut model = Model::load(wide(), &in_precision(precision)).unwrap();
        let batch = Batch::drawn(&mut model, 1.0);
        batch.train(&mut model, 2);
        let questions = Questions::new(&model);
        // Every third is free text, whose distribution no other request's choices touch.
        let requests: Vec<_> = questions.requests().into_iter().step_by(3).collect();
        let together = model.sample(&requests, &Sampling::new(1.0)).unwrap();
        let saved = save(&model);
        for threads in [1, 3] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                for (request, expected) in requests.iter().zip(&together) {
                    let mut model = resume(saved.path(), &in_precision(precision)).unwrap();
                    let responses = model.sample(&[*request], &Sampling::new(1.0)).unwrap();
                    assert_eq!(&responses[0], expected, "{precision} {threads}");
                    let alone = Batch { prompts: vec![request.prompt.into()], responses };
                    let scores = model.backward(&alone.samples(), 1.0, &slopes).unwrap();
                    assert_eq!(logprobs(&scores), expected.logprobs, "{precision} {threads}");
                }
            });
        }
    }
}

#[test]
fn an_adapter_moves_between_precisions() {
    let mut model = load("granitemoehybrid", &in_precision(Precision::Int8));
    let batch = Batch::drawn(&mut model, 1.0);
    let before = batch.logprobs(&mut model);
    batch.train(&mut model, 5);
    let after = batch.logprobs(&mut model);
    let mut exact = resume(save(&model).path(), &in_precision(Precision::F32)).unwrap();
    let moved = root_mean_square(&batch.logprobs(&mut exact), &after);
    assert!(moved < 0.05 * root_mean_square(&before, &after), "{moved}");
}

#[test]
fn weights_that_train_and_other_kernels_are_refused() {
    let mut whole = in_precision(Precision::Int8);
    whole.lora_rank = 0;
    assert_refused(open(&fixture("llama"), &whole), &["int8", "lora_rank"]);
    whole.training = false;
    open(&fixture("llama"), &whole).unwrap();
    let mut portable = in_precision(Precision::Int4);
    portable.portable = true;
    assert_refused(open(&fixture("llama"), &portable), &["int4", "tuned engine"]);
}
