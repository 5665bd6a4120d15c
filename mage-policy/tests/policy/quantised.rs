//! Frozen weights in 8 and 4 bits.

use mage_policy::{AdamW, Blueprint, Decoding, Model, Policy, Precision, Request, Sample};
use mage_policy::{Sampling, Score, Settings};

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
    // An export has int4's rounding, and none of int8's.
    for (precision, tolerance) in [(Precision::Int8, 0.05), (Precision::Int4, 2e-3)] {
        let models = FAMILIES.map(|family| load(family, &in_precision(precision)));
        let wide = Model::load(wide(), &in_precision(precision)).unwrap();
        for (index, mut model) in models.into_iter().chain([wide]).enumerate() {
            let rounded = scratch();
            model.export(rounded.path()).unwrap();
            let mut oracle = open(rounded.path(), &in_precision(Precision::F32)).unwrap();
            let batch = Batch::drawn(&mut model, 1.0);
            let case = (precision, index);
            let error = root_mean_square(&batch.logprobs(&mut model), &batch.logprobs(&mut oracle));
            assert!(error < tolerance, "{case:?}: {error}");
            let [found, expected] = [&mut model, &mut oracle]
                .map(|own| Vec::from_iter(batch.gradient(own).into_values().flatten()));
            let size = root_mean_square(&expected, &vec![0.0; expected.len()]);
            let error = root_mean_square(&found, &expected) / size;
            assert!(error < 2.0 * tolerance + 0.01, "{case:?}: {error}");
        }
    }
}

#[test]
fn the_cpu_takes_8_bits_only_for_a_large_frozen_base() {
    let precision = |ffn, rank| {
        let mut tiny = two_layers();
        tiny.ffn = ffn;
        let mut settings = settings(false, rank);
        settings.precision = Precision::Auto;
        Blueprint::tiny(&tiny, ["Bet."], 2).unwrap().memory(&settings).unwrap().precision
    };
    assert_eq!(precision(30_000, 3), Precision::Int8);
    assert_eq!(precision(30_000, 0), Precision::F32);
    assert_eq!(precision(64, 3), Precision::F32);
}

#[test]
fn a_checkpoint_exports_the_same_files_whether_or_not_it_is_loaded() {
    for precision in QUANTISED {
        let settings = in_precision(precision);
        let mut model = load("granitemoehybrid", &settings);
        Batch::drawn(&mut model, 1.0).train(&mut model, 2);
        let [loaded, streamed, exact] = [(); 3].map(|()| scratch());
        model.export(loaded.path()).unwrap();
        let saved = save(&model);
        let blueprint = Blueprint::saved(saved.path(), None, &quiet()).unwrap();
        blueprint.export(&settings, streamed.path()).unwrap();
        blueprint.export(&in_precision(Precision::F32), exact.path()).unwrap();
        let [loaded, streamed, exact] = [loaded, streamed, exact]
            .map(|dir| std::fs::read(dir.path().join("model.safetensors")).unwrap());
        assert!(loaded == streamed, "{precision}");
        assert_eq!(loaded == exact, precision == Precision::Int8);
    }
}

#[test]
fn a_gradient_is_the_same_whether_or_not_the_rollout_was_kept() {
    let gradient = |precedes_step| {
        let mut model = Model::load(wide(), &in_precision(Precision::Int8)).unwrap();
        let prompt = model.encode("Bet or pass.").unwrap();
        let requests = [1, 2].map(|seed| Request::new(&prompt, Decoding::free(9), seed));
        let mut sampling = Sampling::new(1.0);
        sampling.precedes_step = precedes_step;
        let responses = model.sample(&requests, &sampling).unwrap();
        Batch { prompts: vec![prompt; 2], responses }.gradient(&mut model)
    };
    assert!(gradient(true) == gradient(false));
}

#[test]
fn guessing_what_a_response_copies_changes_no_response() {
    let mut model = Model::load(wide(), &in_precision(Precision::Int8)).unwrap();
    let text = "You hold one card. Bet or pass. You hold one card. Pass or bet.";
    let prompt = model.encode(text).unwrap();
    // It learns to copy, but not so well that every guess is right.
    let copy = model.spell(text, &Decoding::free(30)).unwrap();
    for _ in 0..12 {
        let lesson = [Sample { prompt: &prompt, response: &copy }];
        model.backward(&lesson, 1.0, &|_, _, _| Score { logprob: -1.0, entropy: 0.0 }).unwrap();
        model.step(&AdamW::new(0.02)).unwrap();
    }
    let requests =
        Vec::from_iter((0..60).map(|seed| Request::new(&prompt, Decoding::free(12), seed)));
    let sampling = Sampling::new(0.4);
    let responses = model.sample(&requests, &sampling).unwrap();
    let copied = |length| {
        responses.iter().filter(|own| own.tokens.starts_with(&copy.tokens[..length])).count()
    };
    assert!(copied(4) > copied(11) && copied(11) > 0, "{} and {}", copied(4), copied(11));
    for (request, response) in requests.iter().zip(&responses) {
        assert_eq!(&model.sample(&[*request], &sampling).unwrap()[0], response);
        // Scoring makes no guesses.
        let scores = model.score(&[Sample { prompt: &prompt, response }], 0.4).unwrap();
        assert_eq!(logprobs(&scores), response.logprobs);
    }
}

#[test]
fn each_precision_is_as_close_to_f32_as_its_bits_allow_and_takes_less_memory() {
    let load = |precision| Model::load(wide(), &in_precision(precision)).unwrap();
    let bytes = |precision| wide().memory(&in_precision(precision)).unwrap().weights as f64;
    let batch = Batch::drawn(&mut load(Precision::F32), 1.0);
    let exact = batch.logprobs(&mut load(Precision::F32));
    for (precision, error, size) in
        [(Precision::Int8, 1e-3..0.02, 0.29), (Precision::Int4, 0.01..0.1, 0.19)]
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
        let requests = questions.requests();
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
