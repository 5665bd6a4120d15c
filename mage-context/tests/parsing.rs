//! Reading actions and notes.

use mage_context::{Style, match_action};
use mage_env::Observation;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn read(style: Style, response: &str) -> Option<String> {
    style.read_action(response, &Observation::new("").with_actions(["check", "bet"]))
}

#[test]
fn the_last_action_outside_the_thinking_counts() {
    for (response, expected) in [
        ("<action>bet</action>", Some("bet")),
        ("So: <ACTION>\n Bet </Action>.", Some("bet")),
        ("<action>check</action> no, <action>bet</action>", Some("bet")),
        ("<action>check <action>bet</action></action>", Some("bet")),
        ("<action>bet</action> <action>check", Some("bet")),
        ("<think><action>check</action></think><action>bet</action>", Some("bet")),
        ("<action>bet</action><think><action>check</action></think>", Some("bet")),
        ("<action>bet</action><think><action>check</action>", Some("bet")),
        ("<action>check</action></think><action>bet</action>", Some("bet")),
        ("İ<action>raise\nby  2</action>", Some("raise\nby  2")),
        ("<think><action>bet</action>", None),
        ("<action>bet</action></think>", None),
        ("<action><think></think>bet</action>", None),
        ("<action>bet</action><action> </action>", None),
        ("</action>bet<action>", None),
        ("<remark>bet</remark>", None),
        ("bet", None),
        ("", None),
    ] {
        assert_eq!(read(Style::Tagged, response).as_deref(), expected, "{response}");
    }
}

#[test]
fn a_bare_response_is_what_follows_the_thinking() {
    for (response, expected) in [
        (" BET\n", Some("bet")),
        ("<think>check?</think>\nbet", Some("bet")),
        ("check?</think>bet", Some("bet")),
        ("1 < 2", Some("1 < 2")),
        ("<think>bet", None),
        (" \n", None),
    ] {
        assert_eq!(read(Style::Bare, response).as_deref(), expected, "{response}");
    }
}

#[test]
fn notes_come_back_on_one_line() {
    let tagged = "<think><remark>no</remark></think>Well. <remark>They\nbluff. </remark>";
    assert_eq!(Style::Tagged.read_note(tagged).as_deref(), Some("They bluff."));
    assert_eq!(Style::Tagged.read_note("<remark>They bl"), None);
    assert_eq!(Style::Bare.read_note(" They\r\nbluff.").as_deref(), Some("They bluff."));
    assert_eq!(Style::Bare.read_note(""), None);
}

#[test]
fn matching_forgives_case_and_spacing_only() {
    let legal = ["say …", "say nothing", "click[B1]", "click[b1]", "go to shelf 12", "search[…]"];
    for (text, expected) in [
        ("click[b1]", Some("click[b1]")),
        ("Click [ b1 ]", Some("click[B1]")),
        ("GO  to\tshelf 12", Some("go to shelf 12")),
        ("Say Nothing", Some("say nothing")),
        ("Say Hello,  you", Some("say Hello,  you")),
        ("Search [a [b] É]", Some("search[a [b] É]")),
        ("go to shelf 1 2", None),
        ("go to shelf 1", None),
        ("sayonara", None),
        ("say", None),
        ("search[ ]", None),
        ("search[…]", None),
        ("search[shoes", None),
        ("", None),
    ] {
        assert_eq!(match_action(text, &legal).as_deref(), expected, "{text}");
    }
}

const SOUP: &str = "(</?(think|action|remark)>|search\\[|[]<>… \nİ]|bet|.){0,12}";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_response_gives_nothing_or_clean_text(response in SOUP) {
        let seen = Observation::new("").with_actions(["bet", "search[…]"]);
        for style in [Style::Bare, Style::Tagged] {
            let note = style.read_note(&response);
            prop_assert!(note.as_ref().is_none_or(|note| !note.contains('\n')));
            for text in [style.read_action(&response, &seen), note] {
                let Some(text) = text else { continue };
                prop_assert!(!text.is_empty() && text.trim() == text);
                prop_assert!(!text.contains("<think>") && !text.contains("</think>"));
            }
        }
    }

    #[test]
    fn a_final_answer_counts_whatever_was_thought(thought in SOUP) {
        let response = format!("{thought}</think><action>check</action>");
        prop_assert_eq!(read(Style::Tagged, &response), Some("check".into()));
    }

    #[test]
    fn what_is_spelled_reads_back(text in "[a-zA-Z0-9é.,\\[\\]]{1,6}( [a-z.>]{1,6}){0,5}") {
        let seen = Observation::new("").with_actions([text.clone()]);
        for style in [Style::Bare, Style::Tagged] {
            prop_assert_eq!(style.read_action(&style.format_action(&text), &seen), Some(text.clone()));
            prop_assert_eq!(style.read_note(&style.format_note(&text)), Some(text.clone()));
        }
    }

    #[test]
    fn a_match_is_stable(text in SOUP) {
        let legal = ["bet", "search[…]", "<…"];
        if let Some(action) = match_action(&text, &legal) {
            prop_assert_eq!(match_action(&action, &legal), Some(action));
        }
    }
}
