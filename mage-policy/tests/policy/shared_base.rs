//! Other adapters on a model's own base.

use mage_policy::{Adapters, Policy, Sampling, Settings};

use crate::common::*;

/// Another adapter answers as it would alone, and leaves the model as it was.
pub fn assert_shares_its_base(settings: &Settings) {
    let [mut model, mut other] = [(); 2].map(|()| load("qwen3", settings));
    let batch = Batch::drawn(&mut model, 1.0);
    let dir = scratch();
    batch.train(&mut model, 1);
    batch.train(&mut other, 3);
    other.save_weights(dir.path()).unwrap();
    assert!(
        model.shares_base_with(dir.path()) && !dir.path().join("adam_mean.safetensors").exists()
    );

    let questions = Questions::new(&model);
    let sampling = Sampling::new(1.0);
    let requests = questions.requests();
    let weights = trained(&model);
    let own = model.sample(&requests, &sampling).unwrap();
    let shared = model.sample_as(dir.path(), &requests, &sampling).unwrap();
    assert_eq!(shared, other.sample(&requests, &sampling).unwrap());
    assert_ne!(shared, own);
    assert_eq!(model.sample(&requests, &sampling).unwrap(), own);
    assert!(trained(&model) == weights);
}

#[test]
fn another_adapter_answers_as_it_would_alone() {
    KERNELS.into_iter().for_each(|portable| assert_shares_its_base(&settings(portable, 2)));
}

#[test]
fn only_a_like_adapter_of_the_same_base_shares_it() {
    let mut model = load("qwen3", &settings(false, 2));
    for (family, rank) in [("llama", 2), ("qwen3", 4), ("qwen3", 0)] {
        let dir = save(&load(family, &settings(false, rank)));
        assert!(!model.shares_base_with(dir.path()), "{family} at rank {rank}");
        assert_refused(model.sample_as(dir.path(), &[], &Sampling::new(1.0)), &["same base"]);
    }
}
