//! Sizes that are left to the device.

use mage_policy::{AdamW, Blueprint, Policy, Precision, Settings};

use crate::common::*;

#[test]
fn planned_sizes_shrink_to_the_memory_and_set_ones_do_not() {
    let mut tiny = two_layers();
    tiny.layers = 8;
    tiny.width = 256;
    let blueprint = Blueprint::tiny(&tiny, [], 0).unwrap();
    let mut settings = settings(false, 4);
    settings.cache_tokens = Settings::PLANNED;
    settings.micro_batch = Settings::PLANNED;
    let roomy = blueprint.memory(&settings).unwrap();
    assert_eq!((roomy.cache_tokens, roomy.micro_batch), (131_072, 1024));

    let needed = roomy.peak() - roomy.kept;
    settings.device.memory = Some(needed / 8);
    let tight = blueprint.memory(&settings).unwrap();
    assert!(tight.fits() && tight.peak() > needed / 10, "{tight:?}");
    assert!(tight.cache_tokens < 131_072 / 8 && tight.micro_batch < 1024, "{tight:?}");

    settings.cache_tokens = 131_072;
    let set = blueprint.memory(&settings).unwrap();
    assert!(!set.fits() && set.cache_tokens == 131_072);
}

#[test]
fn a_model_that_only_plays_plans_no_training_and_refuses_it() {
    let mut settings = settings(false, 0);
    settings.training = false;
    let blueprint = Blueprint::pretrained(fixture("llama").to_str().unwrap(), &quiet()).unwrap();
    let memory = blueprint.memory(&settings).unwrap();
    assert_eq!(memory.peak(), memory.weights + memory.sampling);
    let mut model = load("llama", &settings);
    let batch = Batch::drawn(&mut model, 1.0);
    assert_refused(model.backward(&batch.samples(), 1.0, &slopes), &["`training` off"]);
    assert_refused(model.step(&AdamW::new(0.1)), &["`training` off"]);
    assert_refused(model.save(scratch().path()), &["`training` off"]);
}

#[test]
fn a_base_that_is_stored_in_bf16_is_planned_at_that_size() {
    let weights = |precision| {
        let mut settings = settings(false, 2);
        settings.precision = precision;
        let blueprint = Blueprint::pretrained(fixture("smollm3").to_str().unwrap(), &quiet());
        blueprint.unwrap().memory(&settings).unwrap().weights as f64
    };
    let share = weights(Precision::Auto) / weights(Precision::F32);
    assert!((0.5..0.65).contains(&share), "{share}");
}

#[test]
fn a_model_of_three_billion_weights_trains_in_12_gb() {
    let mut tiny = two_layers();
    tiny.layers = 36;
    tiny.width = 2048;
    tiny.ffn = 11_008;
    tiny.vocabulary = 128_256;
    tiny.heads = 16;
    tiny.kv_heads = 4;
    let mut settings = settings(false, 16);
    settings.cache_tokens = Settings::PLANNED;
    settings.micro_batch = Settings::PLANNED;
    settings.lora_layers = 14;
    settings.context = 1192;
    settings.precision = Precision::Int8;
    settings.device.memory = Some(12_000_000_000);
    let memory = Blueprint::tiny(&tiny, [], 0).unwrap().memory(&settings).unwrap();
    assert!(memory.fits() && memory.micro_batch == 1024, "{memory:?}");
}
