//! Adapters on the last layers only, and what is then kept from one update to the next.

use mage_policy::{AdamW, Blueprint, Model, Policy, Sampling, Settings};

use crate::common::*;

pub fn deep(settings: &Settings) -> Model {
    let mut tiny = two_layers();
    tiny.layers = 4;
    tiny.width = 32;
    tiny.ffn = 40;
    tiny.qk_norm = true;
    Model::load(Blueprint::tiny(&tiny, ["You hold one card. Bet or pass."], 2).unwrap(), settings)
        .unwrap()
}

pub fn last(layers: usize, portable: bool) -> Settings {
    let mut settings = settings(portable, 3);
    settings.lora_layers = layers;
    settings
}

#[test]
fn the_gradient_is_that_of_all_layers_adapters_while_the_earlier_ones_are_zero() {
    let mut whole = deep(&last(0, false));
    let batch = Batch::drawn(&mut whole, 1.0);
    let mut expected = batch.gradient(&mut whole);
    expected.retain(|name, _| ["2", "3"].contains(&name.split('.').nth(2).unwrap()));
    for portable in KERNELS {
        for recompute in [false, true] {
            let mut settings = last(2, portable);
            settings.recompute = recompute;
            assert_all_close(&batch.gradient(&mut deep(&settings)), &expected, 1e-5, portable);
        }
    }
}

#[test]
fn kept_results_give_what_the_stock_operations_compute_afresh() {
    let mut kept = deep(&last(1, false));
    for _ in 0..3 {
        Batch::drawn(&mut kept, 1.0).train(&mut kept, 1);
    }
    let mut afresh = resume(save(&kept).path(), &last(1, true)).unwrap();
    let batch = Batch::drawn(&mut kept, 1.0);
    let drawn: Vec<f32> = batch.responses.iter().flat_map(|r| r.logprobs.clone()).collect();
    assert_close(&drawn, &batch.logprobs(&mut afresh), 1e-4, ());
    assert_all_close(&batch.gradient(&mut kept), &batch.gradient(&mut afresh), 1e-4, ());
}

/// A model that is loaded anew for each update has nothing kept. The small cache overflows.
#[test]
fn no_bit_of_a_run_depends_on_what_is_kept() {
    for cache_tokens in [1, 4096] {
        let mut settings = last(2, false);
        settings.context = 128;
        settings.cache_tokens = cache_tokens;
        settings.micro_batch = 50;
        let update = |model: &mut Model, seed: u64| {
            let questions = Questions::new(model);
            let mut requests = questions.requests();
            requests.iter_mut().step_by(2).for_each(|request| request.seed += 100 * seed);
            let responses = model.sample(&requests, &Sampling::new(1.0)).unwrap();
            let batch =
                Batch { prompts: requests.iter().map(|r| r.prompt.into()).collect(), responses };
            let reference = model.reference(&batch.samples(), 1.0).unwrap();
            batch.gradient(model);
            model.step(&AdamW::new(1e-4)).unwrap();
            (batch.responses, reference, trained(model))
        };
        let mut unbroken = deep(&settings);
        unbroken.freeze_reference();
        for seed in 0..4 {
            let mut cold = resume(save(&unbroken).path(), &settings).unwrap();
            assert!(
                update(&mut unbroken, seed) == update(&mut cold, seed),
                "{cache_tokens} {seed}"
            );
        }
    }
}

#[test]
fn remembered_reference_scores_follow_the_temperature_and_a_new_reference() {
    let mut model = load("llama", &settings(false, 0));
    let batch = Batch::drawn(&mut model, 1.0);
    for _ in 0..2 {
        model.freeze_reference();
        for temperature in [1.0, 0.5, 1.0] {
            let [frozen, present] = [
                model.reference(&batch.samples(), temperature),
                model.score(&batch.samples(), temperature),
            ];
            assert_close(
                &logprobs(&frozen.unwrap()),
                &logprobs(&present.unwrap()),
                1e-5,
                temperature,
            );
        }
        batch.train(&mut model, 1);
    }
}

#[test]
fn an_export_names_its_layers_and_other_layers_are_refused() {
    let mut model = load("qwen3", &last(1, false));
    let batch = Batch::drawn(&mut model, 1.0);
    batch.train(&mut model, 2);
    let [adapter, merged] = [scratch(), scratch()];
    model.export_adapter(adapter.path()).unwrap();
    let config = read_json(&adapter.path().join("adapter_config.json"));
    assert_eq!(config["layers_to_transform"], serde_json::json!([1]));
    model.export(merged.path()).unwrap();
    let mut whole = open(merged.path(), &settings(false, 0)).unwrap();
    assert_close(&batch.logprobs(&mut whole), &batch.logprobs(&mut model), 1e-4, ());

    assert_refused(resume(save(&model).path(), &last(0, false)), &["lora_layers = 1"]);
}

#[test]
fn a_presets_count_of_layers_suits_a_shallower_model_and_one_with_no_adapters() {
    let parameters = |settings| load("qwen3", &settings).parameters();
    assert_eq!(parameters(last(3, false)), parameters(last(0, false)));
    let mut no_adapters = last(1, false);
    no_adapters.lora_rank = 0;
    assert_eq!(parameters(no_adapters), parameters(settings(false, 0)));
}

/// The small cache has room to keep only part of the rollout.
#[test]
fn a_rollouts_forward_pass_gives_the_bits_of_a_new_one() {
    for (rank, layers, cache_tokens) in [(0, 0, 4096), (3, 0, 1), (3, 1, 4096), (3, 3, 4096)] {
        let mut settings = settings(false, rank);
        settings.lora_layers = layers;
        settings.cache_tokens = cache_tokens;
        settings.context = 128;
        settings.micro_batch = 50;
        let updates = |precedes_step: bool| {
            let mut model = deep(&settings);
            let mut sampling = Sampling::new(1.0);
            sampling.precedes_step = precedes_step;
            let questions = Questions::new(&model);
            let requests = questions.requests();
            for _ in 0..2 {
                let responses = model.sample(&requests, &sampling).unwrap();
                let prompts = requests.iter().map(|r| r.prompt.into()).collect();
                Batch { prompts, responses }.train(&mut model, 1);
            }
            trained(&model)
        };
        assert!(updates(true) == updates(false), "{rank} {layers} {cache_tokens}");
    }
}
