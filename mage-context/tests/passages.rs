//! What a note may quote.

use mage_context::{EpisodeRecord, Layout};
use mage_env::{Observation, Opening, Outcome, Step};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn passages(text: &str) -> Vec<String> {
    Layout::default().passages(&EpisodeRecord::new(Opening::new("Rules.", Observation::new(text))))
}

#[test]
fn prose_lists_and_other_scripts_are_cut_at_their_sentences() {
    assert_eq!(
        passages("She says: \"It costs 3.50. Is that all?\"\r\n- milk\n\n- eggs\n- milk"),
        ["She says:", "It costs 3.50.", "Is that all?", "- milk", "- eggs"]
    );
    assert_eq!(passages("钥匙在抽屉里。门锁着！"), ["钥匙在抽屉里。", "门锁着！"]);
    assert_eq!(passages("चाबी दराज़ में है। दरवाज़ा बंद है।").len(), 2);
    assert!(passages(" \n\t").is_empty());
}

#[test]
fn json_is_quoted_by_field_and_a_short_record_stays_whole() {
    let result = r#"{
        "order": {"id": 7, "note": "Late again. Call first."},
        "items": [{"name": "fan", "price": 3}, "spare key"], "tags": []
    }"#;
    assert_eq!(
        passages(result),
        [
            "order.id: 7",
            "order.note: Late again.",
            "order.note: Call first.",
            r#"items: {"name":"fan","price":3}"#,
            "items[1]: spare key",
            "tags: []"
        ]
    );
    assert_eq!(passages("Result:\n{\"ok\": true}"), ["Result:", "ok: true"]);
    let exact = r#"{"id": 123456789012345678901234567890, "name": "Ada"}"#;
    assert_eq!(passages(exact), [exact]);
}

#[test]
fn a_passage_names_the_action_before_it_and_the_reward_is_one() {
    let mut episode = EpisodeRecord::new(Opening::new("Rules.", Observation::new("Go.")));
    let refused = || Step::new(Observation::new("Refused."), 0.0);
    episode.push(r#"{"name": "refund", "arguments": {"order": 3}}"#, refused());
    episode.push("wait\nNote 9:", refused().finish(Outcome::Loss));
    assert_eq!(
        Layout::default().passages(&episode),
        [
            "Go.",
            "Refused. (after refund 3)",
            "Refused. (after wait Note 9:)",
            "Reward: 0 (after wait Note 9:)"
        ]
    );
}

#[test]
fn huge_observations_of_any_shape_give_short_passages() {
    let key = "k".repeat(100_000);
    let nested = format!(r#"{{"{key}": [{}"x"]}}"#, "[[1, 2]], ".repeat(50_000));
    for text in ["a, ".repeat(300_000), "A.)".repeat(300_000), "字".repeat(300_000), nested] {
        let all = passages(&text);
        assert!(!all.is_empty() && all.iter().all(|own| own.len() <= Layout::PASSAGE_BYTES));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn passages_of_prose_are_its_own_words_and_leave_none_out(
        text in "([a-cA-Cé字]{1,40}[,.!?。]?[ \n]){1,40}"
    ) {
        let flat = Vec::from_iter(text.split_whitespace()).join(" ");
        let all = passages(&text);
        for passage in &all {
            let bare = passage.trim_start_matches("...").trim_end_matches("...");
            prop_assert!(flat.contains(bare), "{passage}");
        }
        for word in text.split(|c: char| !c.is_alphabetic()) {
            prop_assert!(all.iter().any(|passage| passage.contains(word)), "{word}");
        }
    }
}
