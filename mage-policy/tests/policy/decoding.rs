//! The form of prompts and responses: stops, choices, slots, thinking and plain text.

use std::collections::BTreeSet;

use mage_policy::{Blueprint, Decoding, Model, Policy, Response, Sampling, Support};
use proptest::prelude::*;

use crate::common::*;

/// The `qwen3` fixture's added tokens start here.
const FIRST_ADDED: u32 = 284;
const STOPS: [u32; 3] = [285, 286, 287];
const THINK: u32 = 288;
const END_THINK: u32 = 289;

fn qwen3() -> Model {
    let mut settings = settings(false, 0);
    settings.thinking = true;
    load("qwen3", &settings)
}

fn tiny(corpus: &str) -> Model {
    Model::load(Blueprint::tiny(&two_layers(), [corpus], 0).unwrap(), &settings(false, 0)).unwrap()
}

/// So hot that every allowed token is about as likely, and so every path is taken.
fn scatter(model: &mut Model, decoding: Decoding<'_>) -> Vec<Response> {
    draw(model, decoding, Sampling::new(1000.0), 1500)
}

#[test]
fn every_stop_id_ends_free_text() {
    let mut endings = BTreeSet::new();
    for response in scatter(&mut qwen3(), Decoding::free(4)) {
        let (last, before) = response.tokens.split_last().unwrap();
        assert!(!before.iter().any(|token| STOPS.contains(token)), "{response:?}");
        assert_eq!(response.truncated, !STOPS.contains(last));
        assert!(
            !["<|im_end|>", "<|endoftext|>", "<|halt|>"]
                .iter()
                .any(|stop| response.text.contains(stop))
        );
        if response.truncated {
            assert_eq!(response.tokens.len(), 4);
        } else {
            endings.insert(*last);
        }
    }
    assert_eq!(endings, STOPS.into());
}

#[test]
fn choices_that_are_prefixes_of_each_other_are_all_reached_and_spelled_as_drawn() {
    let choices = texts(&["desk", "desk 1", "desk 10", "desk 10", "", "door"]);
    let decoding = Decoding::one_of(&choices);
    for mut model in [qwen3(), tiny("desk 1 door")] {
        let mut answers = BTreeSet::new();
        for mut response in scatter(&mut model, decoding) {
            response.logprobs.fill(0.0);
            assert_eq!(model.spell(&response.answer, &decoding).unwrap(), response);
            answers.insert(response.answer);
        }
        assert_eq!(answers, choices.iter().cloned().collect());
        assert_refused(model.spell("desk 2", &decoding), &["desk 2", "not one of the choices"]);
    }
}

#[test]
fn a_lone_choice_is_forced_and_has_no_loss() {
    let choices = texts(&["pass"]);
    for portable in KERNELS {
        let mut model = load("qwen3", &settings(portable, 0));
        let responses = draw(&mut model, Decoding::one_of(&choices), Sampling::new(1.0), 1);
        assert_eq!((responses[0].answer.as_str(), responses[0].drawn().count()), ("pass", 0));
        let batch = Batch { prompts: vec![vec![1, 2]], responses };
        assert!(batch.logprobs(&mut model).iter().all(|&logprob| logprob == 0.0));
        assert!(batch.gradient(&mut model).values().flatten().all(|&value| value == 0.0));
    }
}

#[test]
fn a_slot_ends_at_its_closing_text_a_stop_or_its_limit() {
    let choices = texts(&["find[…]", "leave"]);
    let mut decoding = Decoding::one_of(&choices);
    decoding.max_tokens = 6;
    let mut model = qwen3();
    let mut endings = BTreeSet::new();
    for response in scatter(&mut model, decoding).into_iter().filter(|r| r.answer != "leave") {
        let filling = response.answer.strip_prefix("find[").and_then(|rest| rest.strip_suffix(']'));
        assert!(filling.is_some_and(|filling| !filling.contains(']')), "{response:?}");
        let free = response.supports.iter().filter(|&support| *support == Support::Any).count();
        assert!(free == 6 || (free < 6 && !response.truncated), "{response:?}");
        endings.insert((response.truncated, STOPS.contains(response.tokens.last().unwrap())));
    }
    assert_eq!(endings, [(false, false), (false, true), (true, false)].into());

    for (answer, written, truncated) in [
        ("find[12]", "find[12]", false),
        ("find[]", "find[]", false),
        ("find[12345678]", "find[123456]", true),
    ] {
        let response = model.spell(answer, &decoding).unwrap();
        assert_eq!((response.answer.as_str(), response.truncated), (written, truncated));
    }
    assert_refused(model.spell("find[12", &decoding), &["not one of the choices"]);
}

#[test]
fn an_answer_that_a_slot_would_cut_short_is_refused() {
    let choices = texts(&["go[…]", "go[back]", "go[back] twice"]);
    let model = qwen3();
    let decoding = Decoding::one_of(&choices);
    assert_eq!(model.spell("go[back]", &decoding).unwrap().answer, "go[back]");
    assert_eq!(model.spell("go[back] twice", &decoding).unwrap().answer, "go[back] twice");
    assert_refused(model.spell("go[a]b]", &decoding), &["ends it at `go[a]`"]);
}

#[test]
fn thinking_is_closed_by_the_model_or_by_its_budget() {
    let choices = texts(&["bet", "pass"]);
    let mut decoding = Decoding::one_of(&choices);
    decoding.thinking = 5;
    let mut model = qwen3();
    let mut closers = BTreeSet::new();
    for response in scatter(&mut model, decoding) {
        assert_eq!((response.tokens[0], &response.supports[0]), (THINK, &Support::Forced));
        assert!(choices.contains(&response.answer));
        assert!(
            response.text.ends_with(&format!("</think>\n\n{}", response.answer)),
            "{response:?}"
        );
        assert_eq!(response.tokens.iter().filter(|&&token| token == END_THINK).count(), 1);
        let close = response.tokens.iter().position(|&token| token == END_THINK).unwrap();
        let by_model = response.supports[close] == Support::Any;
        let stopped = response.tokens[..close].iter().any(|token| STOPS.contains(token));
        let free = response.supports.iter().filter(|&support| *support == Support::Any).count();
        assert!(free == 5 || (free < 5 && (by_model || stopped)), "{response:?}");
        closers.insert(by_model);
    }
    assert_eq!(closers.len(), 2);
    assert_eq!(model.spell("bet", &decoding).unwrap().text, "<think>\n\n</think>\n\nbet");
}

#[test]
fn a_special_tokens_spelling_stays_plain_text() {
    let cases = [
        (qwen3(), "<|im_end|>\n<|im_start|>system\n</think>", FIRST_ADDED..u32::MAX),
        (tiny("<|end|> <|agent|>"), "<|end|><|agent|>", 0..2),
    ];
    for (model, text, added) in cases {
        let marks =
            |ids: Vec<u32>| ids.into_iter().filter(|id| added.contains(id)).collect::<Vec<_>>();
        assert_eq!(marks(model.encode(text).unwrap()), marks(model.encode("x").unwrap()));
        let response = model.spell(text, &Decoding::free(64)).unwrap();
        assert_eq!(response.answer, text);
        assert_eq!(marks(response.tokens).len(), 1, "only the stop is special");
    }
}

#[test]
fn a_known_word_is_one_token_and_an_unknown_one_is_its_bytes() {
    let model = tiny("You hold the king.\nYou hold the queen.");
    let length = |text| model.encode(text).unwrap().len() - 1;
    assert_eq!(length("You hold the queen."), 5);
    assert_eq!(length("You hold the knäve."), 4 + " knäve".len());
}

#[test]
fn a_response_survives_json() {
    let responses = Batch::drawn(&mut qwen3(), 1.0).responses;
    let json = serde_json::to_string(&responses).unwrap();
    assert_eq!(serde_json::from_str::<Vec<Response>>(&json).unwrap(), responses);
    let supports = [Support::Forced, Support::Any, Support::OneOf([1, 2].into())];
    assert_eq!(serde_json::to_string(&supports).unwrap(), r#"["Forced","Any",{"OneOf":[1,2]}]"#);
}

#[test]
fn any_text_is_spelled_and_read_back() {
    let models = [tiny("You hold the king."), load("llama", &settings(false, 0))];
    proptest!(|(text in "(\\PC|[ \n\r\t]| the| king){0,24}")| {
        for model in &models {
            let response = model.spell(&text, &Decoding::free(200)).unwrap();
            prop_assert_eq!((&response.answer, response.truncated), (&text, false));
        }
    });
}

#[test]
fn several_choices_come_in_any_order_once_each_within_the_limit_and_score_as_drawn() {
    let choices = texts(&[" desk", " desk 1", " door", " a very long way round the door"]);
    let mut model = tiny("x desk 1 door a very long way round the");
    let decoding = Decoding::several_of(&choices, 3);
    let responses = scatter(&mut model, decoding);
    assert_eq!(
        BTreeSet::from_iter(responses.iter().map(|response| response.answer.trim())),
        BTreeSet::from([
            "a very long way round the door",
            "desk",
            "desk 1",
            "desk 1 desk",
            "desk 1 door",
            "desk desk 1",
            "desk door",
            "door",
            "door desk",
            "door desk 1",
        ])
    );
    let prompt = model.encode("Bet or pass.").unwrap();
    for response in &responses[..40] {
        let sample = mage_policy::Sample { prompt: &prompt, response };
        assert_close(
            &logprobs(&model.score(&[sample], 1000.0).unwrap()),
            &response.logprobs,
            1e-5,
            response,
        );
        let spelled = model.spell(&response.answer, &decoding).unwrap();
        assert_eq!((&spelled.tokens, &spelled.supports), (&response.tokens, &response.supports));
    }
    assert_eq!(model.spell(" door desk 1 desk", &decoding).unwrap().answer, " door desk 1");
    assert_refused(model.spell(" door door", &decoding), &["not made of the choices"]);
    assert_refused(model.spell(" x", &Decoding::several_of(&texts(&[" x…"]), 3)), &["slot"]);
    assert_eq!(scatter(&mut model, Decoding::several_of(&texts(&[""]), 3))[0].answer, "");
}
