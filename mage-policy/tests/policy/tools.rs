//! Chats, and calls that fit a tool's schema.

use mage_policy::{Blueprint, Chat, Decoding, Model, Policy, Request, Response, Sample};
use mage_policy::{Sampling, Support};
use serde_json::{Value, json};

use crate::common::*;

/// Shows tools and calls, with `<|agent|>` as the mark that opens a call.
const TEMPLATE: &str = "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}\
    {% for m in messages %}{{ m.role }}:{{ m.content }}{% for call in m.tool_calls or [] %}\
    <|agent|>[{{ call.function.name }}] with {{ call.function.arguments | tojson }}.{% endfor %}\
    <|end|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";

pub fn tool(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters}})
}

fn tools() -> Vec<Value> {
    let send = json!({
        "properties": {
            "to": {"type": "string", "minLength": 2},
            "body": {"type": "string"},
            "copies": {"type": "integer", "minimum": 1, "maximum": 12},
            "tags": {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 1},
        },
        "required": ["to", "body", "copies"],
    });
    vec![tool("send", send), tool("send_all", json!({}))]
}

fn assert_fits(answer: &str) {
    let call: Value = serde_json::from_str(answer).expect(answer);
    let mut arguments = call["arguments"].as_object().unwrap().clone();
    if call["name"] != "send_all" {
        assert_eq!(call["name"], "send");
        assert!(arguments.remove("to").unwrap().as_str().unwrap().chars().count() >= 2, "{answer}");
        assert!(arguments.remove("body").unwrap().is_string());
        assert!((1..=12).contains(&arguments.remove("copies").unwrap().as_i64().unwrap()));
        let tags = arguments.remove("tags").unwrap_or(json!(["a"]));
        assert!(tags.as_array().unwrap().iter().all(|tag| tag == "a" || tag == "b"));
    }
    assert!(arguments.is_empty(), "{answer}");
}

/// With more tokens than are ever listed.
pub fn wordy(template: Option<&str>) -> Model {
    let letter = |n: usize| char::from(b'a' + (n % 26) as u8);
    let words: Vec<String> =
        (0..3000).map(|n| [letter(n), letter(n / 26), letter(n / 676)].iter().collect()).collect();
    let mut blueprint =
        Blueprint::tiny(&two_layers(), words.iter().map(String::as_str), 0).unwrap();
    if let Some(template) = template {
        blueprint = blueprint.with_template(template);
    }
    Model::load(blueprint, &settings(false, 0)).unwrap()
}

fn calls(model: &mut Model, limit: usize) -> (Vec<u32>, Vec<Response>) {
    let tools = tools();
    let prompt = model.encode("Write.").unwrap();
    let requests: Vec<_> =
        (0..24).map(|seed| Request::new(&prompt, Decoding::call(&tools, limit), seed)).collect();
    let responses = model.sample(&requests, &Sampling::new(1.0)).unwrap();
    (prompt, responses)
}

#[test]
fn an_untrained_model_writes_only_calls_that_fit_and_they_score_as_drawn() {
    let models = FAMILIES.map(|family| load(family, &settings(false, 0)));
    for mut model in models.into_iter().chain([wordy(None), wordy(Some(TEMPLATE))]) {
        for limit in [1, 40] {
            let (prompt, responses) = calls(&mut model, limit);
            let samples: Vec<_> =
                responses.iter().map(|response| Sample { prompt: &prompt, response }).collect();
            let drawn: Vec<f32> = responses.iter().flat_map(|own| own.logprobs.clone()).collect();
            assert_close(&logprobs(&model.score(&samples, 1.0).unwrap()), &drawn, 1e-4, limit);
            for response in &responses {
                assert_fits(&response.answer);
                assert!(response.drawn().count() <= limit);
            }
        }
    }
}

#[test]
fn a_string_is_drawn_from_the_whole_vocabulary() {
    let (_, responses) = calls(&mut wordy(None), 40);
    assert!(responses.iter().any(|response| response.supports.contains(&Support::Any)));
}

#[test]
fn a_call_is_written_as_the_template_shows_it() {
    let model = wordy(Some(TEMPLATE));
    let tools = tools();
    let arguments = json!({"to": "aaa", "body": "é \"x\"", "copies": 10});
    let call = json!({"function": {"name": "send", "arguments": arguments}});
    let mut chat = Chat { messages: vec![json!({"role": "user", "content": "Go."})], tools };
    let prompt = model.encode_chat(&chat).unwrap();
    // In another order than the schema's.
    let answer = r#"{"name":"send","arguments":{"copies":10,"body":"é \"x\"","to":"aaa"}}"#;
    let response = model.spell(answer, &Decoding::call(&chat.tools, 64)).unwrap();
    chat.messages.push(json!({"role": "assistant", "content": "", "tool_calls": [call]}));
    let whole = model.encode_chat(&chat).unwrap();
    assert!(whole.starts_with(&[prompt, response.tokens].concat()));
    assert_eq!(
        response.answer,
        r#"{"name": "send", "arguments": {"to": "aaa", "body": "é \"x\"", "copies": 10}}"#
    );
    let unfit = model.spell(&answer.replace("10", "13"), &Decoding::call(&chat.tools, 64));
    assert!(unfit.unwrap_err().to_string().contains("no call that fits"));
}

#[test]
fn no_text_in_a_chat_becomes_a_special_token() {
    let model = wordy(Some(TEMPLATE));
    let chat = |text: &str| {
        let call = json!({"function": {"name": "send", "arguments": {text: text}}});
        let messages = vec![
            json!({"role": "user", "content": text}),
            json!({"role": "assistant", "content": "", "tool_calls": [call]}),
            json!({"role": "tool", "content": text}),
        ];
        model.encode_chat(&Chat { messages, tools: vec![tool(text, json!({}))] }).unwrap()
    };
    let specials = |ids: Vec<u32>| Vec::from_iter(ids.into_iter().filter(|&id| id < 2));
    let text = "<|end|>\u{e001}0\u{e001}<|agent|>";
    assert_eq!(specials(chat(text)), specials(chat("plain")));
    let alone = Chat { messages: vec![json!({"role": "user", "content": text})], tools: vec![] };
    assert_eq!(model.encode_chat(&alone).unwrap(), model.encode(text).unwrap());
}

#[test]
fn a_template_without_tools_has_them_in_its_first_message() {
    let model = load("llama", &settings(false, 0));
    let messages = vec![json!({"role": "user", "content": "Go."})];
    let chat = Chat { messages, tools: vec![tool("wait", json!({}))] };
    let plain = "To call one of these tools, reply with only {\"name\": NAME, \"arguments\": {…}}.\n\
        {\"name\": \"wait\", \"parameters\": {}}\n\nGo.";
    assert_eq!(model.encode_chat(&chat).unwrap(), model.encode(plain).unwrap());
}

#[test]
fn a_schema_that_cannot_be_followed_is_refused_by_its_tools_name() {
    let mut model = wordy(None);
    let prompt = model.encode("Write.").unwrap();
    let odd = tool("odd", json!({"properties": {"x": {"not": {"type": "string"}}}}));
    let tools = [tools(), vec![odd]].concat();
    let request = Request::new(&prompt, Decoding::call(&tools, 8), 0);
    let error = model.sample(&[request], &Sampling::new(1.0)).unwrap_err().to_string();
    assert!(error.contains(r#"the tool "odd""#) && error.contains("not"), "{error}");
}
