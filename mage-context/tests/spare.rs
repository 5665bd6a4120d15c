//! Spare tokens.

use mage_context::{EpisodeRecord, KnownWords, SpareWords};
use mage_env::{Observation, Opening, Outcome, Step};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn known() -> KnownWords {
    KnownWords::new(["I", "the", "not", "in", "left"])
}

fn episode(rules: &str, seen: &str, actions: &[&str]) -> EpisodeRecord {
    EpisodeRecord::new(Opening::new(rules, Observation::new(seen).with_actions(actions.to_vec())))
}

fn spare(seen: &str, actions: &[&str]) -> SpareWords {
    known().spare_for(&episode("Rules.", seen, actions))
}

fn choices(actions: &[&str]) -> Vec<String> {
    spare("", actions).choices(&Vec::from_iter(actions.iter().map(|action| action.to_string())))
}

#[test]
fn actions_read_alike_whatever_their_words() {
    let shown = |first, second| spare("", &[first, second]).hide(&format!("Not in the {second}."));
    assert_eq!(shown("shed", "attic"), shown("Öl", "rêve"));
    assert_eq!(shown("shed", "attic"), shown("up", "left"));
    assert_eq!(shown("shed", "attic"), shown("B1", "10.5"));
    assert_eq!(choices(&["go north", "go south"]), choices(&["soup", "stew"]));
}

#[test]
fn a_word_has_one_token_in_any_case_and_place() {
    let mut words = spare("Where is Ada?", &["shed"]);
    assert_eq!(words.hide("Ada"), words.hide(" ada"));
    assert_ne!(words.hide("Ada"), words.hide("Ben"));
    let text = "I met Ada's cat. Not in the shed, at 10.";
    let shown = words.hide(text);
    assert_eq!(words.restore(&shown), text);
}

#[test]
fn a_finished_episode_keeps_the_tokens_of_its_last_prompt() {
    let mut played = episode("Find the keys.", "Where?", &["shed", "attic"]);
    let before = known().spare_for(&played).hide_prompt("Find the keys.\nWhere?");
    played.push("shed", Step::new(Observation::new("No keys."), 0.0).finish(Outcome::Loss));
    assert!(
        known()
            .spare_for(&played)
            .hide_prompt("Find the keys.\nWhere?\nNo keys.")
            .starts_with(&before)
    );
}

#[test]
fn text_cannot_pass_for_a_spare_token() {
    let mut words = spare("", &["shed", "attic"]);
    let token = words.hide("attic");
    assert!(!words.hide(&token).contains(&token));
    assert_eq!(spare("", &[]).restore(&token), "");
}

#[test]
fn more_words_than_tokens_share_them_and_choices_stay_apart() {
    let word =
        |n: u32| String::from_iter([n / 26, n % 26].map(|at| char::from(b'a' + at as u8))) + "x";
    let all: Vec<String> = (0..300).map(word).collect();
    assert_eq!(spare("", &[]).hide(&all.join(" ")).chars().count(), 300);
    assert_eq!(choices(&Vec::from_iter(all.iter().map(String::as_str))), all);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn different_actions_are_different_choices(actions in prop::collection::btree_set("[abA1 …]{1,4}", 1..6)) {
        let all = choices(&Vec::from_iter(actions.iter().map(String::as_str)));
        prop_assert_eq!(std::collections::BTreeSet::from_iter(all).len(), actions.len());
    }

    #[test]
    fn hidden_text_comes_back_but_for_case_and_spaces(text in "([a-cI]{1,3}|the|Not|É|[ .,'\n7]){0,30}") {
        let mut words = spare(&text, &["a", "b"]);
        let shown = words.hide(&text);
        let plain = |text: &str| text.to_lowercase().replace(' ', "");
        prop_assert_eq!(plain(&words.restore(&shown)), plain(&text));
    }
}
