//! Other adapters on a model's own base.

use mage_policy::{Policy, Sampling, Settings};

use crate::common::*;

/// A guest answers as it would alone, and leaves its host as it was.
pub fn assert_hosts(settings: &Settings) {
    let [mut host, mut guest] = [(); 2].map(|()| load("qwen3", settings));
    let (batch, dir) = (Batch::drawn(&mut host, 1.0), scratch());
    batch.train(&mut host, 1);
    batch.train(&mut guest, 3);
    guest.save_weights(dir.path()).unwrap();
    assert!(host.hosts(dir.path()) && !dir.path().join("adam_mean.safetensors").exists());

    let (questions, sampling) = (Questions::new(&host), Sampling::new(1.0));
    let requests = questions.requests();
    let (weights, own) = (trained(&host), host.sample(&requests, &sampling).unwrap());
    let hosted = host.sample_as(dir.path(), &requests, &sampling).unwrap();
    assert_eq!(hosted, guest.sample(&requests, &sampling).unwrap());
    assert_ne!(hosted, own);
    assert_eq!(host.sample(&requests, &sampling).unwrap(), own);
    assert!(trained(&host) == weights);
}

#[test]
fn a_guest_answers_as_it_would_alone() {
    KERNELS.into_iter().for_each(|portable| assert_hosts(&settings(portable, 2)));
}

#[test]
fn only_a_like_adapter_of_the_same_base_is_hosted() {
    let mut host = load("qwen3", &settings(false, 2));
    for (family, rank) in [("llama", 2), ("qwen3", 4), ("qwen3", 0)] {
        let dir = save(&load(family, &settings(false, rank)));
        assert!(!host.hosts(dir.path()), "{family} at rank {rank}");
        assert_refused(host.sample_as(dir.path(), &[], &Sampling::new(1.0)), &["same base"]);
    }
}
