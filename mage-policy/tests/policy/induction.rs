//! A tiny model that starts with an induction circuit.

use mage_policy::{Blueprint, Decoding, Model, Policy, Sample, Settings, Tiny};

use crate::common::two_layers;

const WORDS: &str = "ant bee cat dog eel fox gnu hen ibis jay kiwi lark mole newt owl pig";

/// The mean log-prob of a list's later words, when the list comes for a second time.
fn recital(tiny: &Tiny, seed: u64) -> f32 {
    let words: Vec<&str> = WORDS.split(' ').collect();
    let blueprint = Blueprint::tiny(tiny, [format!(" {WORDS}").as_str()], seed).unwrap();
    let mut model = Model::load(blueprint, &Settings::default()).unwrap();
    let mut prompt = model.encode(&format!(" {WORDS} ant bee")).unwrap();
    prompt.pop();
    let mut response = model.spell(&words[0][..1], &Decoding::free(1)).unwrap();
    let recited = prompt[2..words.len()].to_vec();
    response.supports = vec![response.supports[0].clone(); recited.len()];
    response.tokens = recited;
    let scores = model.score(&[Sample { prompt: &prompt, response: &response }], 1.0).unwrap();
    scores[0].iter().map(|score| score.logprob).sum::<f32>() / scores[0].len() as f32
}

fn tiny(layers: usize, induction: bool) -> Tiny {
    let mut tiny = two_layers();
    tiny.layers = layers;
    tiny.induction = induction;
    tiny
}

#[test]
fn untrained_it_expects_what_followed_before() {
    for seed in 0..3 {
        let [without, with] = [false, true].map(|induction| recital(&tiny(2, induction), seed));
        assert!(with > without + 0.5, "seed {seed}: {with} against {without}");
    }
}

#[test]
fn a_model_with_no_room_starts_without() {
    assert_eq!(recital(&tiny(1, true), 0), recital(&tiny(1, false), 0));
}

/// How much likelier a word is next if it came four tokens after the last but five, than if another did.
fn recall(tiny: &Tiny, seed: u64) -> f32 {
    let blueprint = Blueprint::tiny(tiny, [format!(" {WORDS}").as_str()], seed).unwrap();
    let mut model = Model::load(blueprint, &Settings::default()).unwrap();
    let mut response = model.spell("f", &Decoding::free(1)).unwrap();
    response.tokens = vec![model.encode("a fox").unwrap()[1]];
    response.supports.truncate(1);
    let [matched, other] = ["ant", "gnu"].map(|key| {
        let text = format!("a ant bee cat dog fox gnu bee cat dog hen {key} owl pig jay lark newt");
        let prompt = model.encode(&text).unwrap();
        model.score(&[Sample { prompt: &prompt, response: &response }], 1.0).unwrap()[0][0].logprob
    });
    matched - other
}

#[test]
fn untrained_a_lookup_favours_what_followed_the_key() {
    let mut tiny = tiny(3, true);
    tiny.width = 96;
    tiny.kv_heads = 4;
    tiny.head_dim = 24;
    tiny.rope_theta = 1e6;
    let mean = |tiny: &Tiny| (0..12).map(|seed| recall(tiny, seed)).sum::<f32>() / 12.0;
    let with = mean(&tiny);
    let mut plain = tiny.clone();
    plain.induction = false;
    let without = mean(&plain);
    assert!(with > 0.03 && with > 3.0 * without.abs(), "{with} against {without}");
    assert!(recital(&tiny, 0) > recital(&self::tiny(2, false), 0) + 0.5, "it still quotes");
}
