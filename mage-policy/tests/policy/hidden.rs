//! Hidden states and their gradient, against the scores that follow from them.

use mage_policy::{HiddenStates, Model, Policy, Response, Sample, Score, Support, TrainedWeights};

use crate::common::*;

const TOKENS: [u32; 2] = [40, 50];

/// Between two tokens, the first's log-prob is ln σ of the state times the difference of their
/// rows. So a head of our own must give the model's scores, and its gradient.
pub fn assert_states_give_scores(mut load: impl FnMut() -> Model, tolerance: f32) {
    let exported = scratch();
    load().export(exported.path()).unwrap();
    let tensors = read_tensors(&exported.path().join("model.safetensors"));
    let head = tensors.get("lm_head.weight").unwrap_or(&tensors["model.embed_tokens.weight"]);
    let prompts: [&[u32]; 4] = [&[9, 8, 7], &[9, 8], &[5, 6, 7, 8], &[9, 8]];
    let mut response = Response::default();
    response.tokens = vec![TOKENS[0]];
    response.supports = vec![Support::OneOf(TOKENS.into())];
    let samples = prompts.map(|prompt| Sample { prompt, response: &response });
    let mut model = load();
    let scores =
        model.backward(&samples, 1.0, &|_, _, _| Score { logprob: 1.0, entropy: 0.0 }).unwrap();
    let expected = model.gradient().unwrap();

    let mut model = load();
    let states = model.hidden(&prompts).unwrap();
    let width = states[0].len();
    let [first, second] = TOKENS.map(|token| &head[token as usize * width..][..width]);
    let difference = Vec::from_iter(first.iter().zip(second).map(|(a, b)| a - b));
    let lead = |state: &Vec<f32>| state.iter().zip(&difference).map(|(a, b)| a * b).sum::<f32>();
    let chances = Vec::from_iter(states.iter().map(|state| 1.0 / (1.0 + (-lead(state)).exp())));
    let found = Vec::from_iter(chances.iter().map(|chance| chance.ln()));
    assert_close(&found, &logprobs(&scores), tolerance, "scores");
    let slopes =
        chances.iter().map(|chance| difference.iter().map(|x| x * (1.0 - chance)).collect());
    model.hidden_backward(&prompts, &Vec::from_iter(slopes)).unwrap();
    assert_all_close(&model.gradient().unwrap(), &expected, tolerance, "gradient");
}

#[test]
fn a_head_of_our_own_gives_the_tuned_engines_scores_and_gradient() {
    assert_states_give_scores(|| load("qwen2", &settings(false, 2)), 1e-4);
}

#[test]
fn a_burn_modules_states_change_as_their_gradient_says() {
    let mut model = load("qwen2", &settings(true, 0));
    let prompts: [&[u32]; 3] = [&[9, 8, 7], &[5, 6], &[9, 8]];
    let total = |model: &mut Model| {
        let states = model.hidden(&prompts).unwrap();
        (0..3).map(|at| states[at][at]).sum::<f32>()
    };
    let before = total(&mut model);
    let width = model.hidden(&prompts).unwrap()[0].len();
    let slopes = [0, 1, 2].map(|at| (0..width).map(|column| f32::from(column == at)).collect());
    model.hidden_backward(&prompts, &slopes).unwrap();
    let mut gradient = Vec::new();
    model.edit_gradient(&mut |all| gradient = all.to_vec()).unwrap();
    let square: f32 = gradient.iter().map(|slope| slope * slope).sum();
    let step =
        |all: &mut [f32]| all.iter_mut().zip(&gradient).for_each(|(w, g)| *w += 0.01 * g / square);
    model.edit_weights(&mut { step }).unwrap();
    assert!((total(&mut model) - before - 0.01).abs() < 5e-4);
}
