//! A call arrives as it was meant, in each template's own form and under each kind of schema.

use mage_policy::{Chat, Decoding, Model, Policy, Request, Sampling};
use serde_json::{Value, json};

use crate::common::*;
use crate::tools::{tool, wordy};

/// How templates show the call `c`: as JSON in tags, after a special token, as XML, and in Python.
const FORMS: [&str; 5] = [
    "<tool_call>{{ c | tojson }}</tool_call>",
    "[CALL]{{ c.name }}<|agent|>{{ c.arguments | tojson }}",
    "<tool_call>\n<function={{ c.name }}>\n{% for k, v in c.arguments | items %}<parameter={{ k }}>\n\
     {{ v if v is string else v | tojson }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
    "<|agent|>[{{ c.name }}({% for k, v in c.arguments | items %}{{ k }}={{ v | tojson }}\
     {{ ', ' if not loop.last }}{% endfor %})]",
    "<calls>{{ c.name }}({% for k, v in c.arguments | items %}{{ k }}=\
     {{ \"'\" ~ v ~ \"'\" if v is string else v | tojson }}{{ ', ' if not loop.last }}{% endfor %})</calls>",
];

/// A model whose template shows calls in `form`, and opens each message with `check`.
fn model_with(form: &str, check: &str) -> Model {
    let tools =
        "{% for tool in tools or [] %}{{ tool | tojson(ensure_ascii=false) }}\n{% endfor %}";
    let start = "{{ m.role }}:{{ m.content }}{% for call in m.tool_calls or [] %}{% set c = call.function %}";
    let end = "{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";
    wordy(Some(&[tools, "{% for m in messages %}", check, start, form, end].concat()))
}

fn taking(properties: Value) -> Vec<Value> {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    vec![tool("use", json!({"type": "object", "properties": properties, "required": required}))]
}

fn call(arguments: &str) -> String {
    format!(r#"{{"name": "use", "arguments": {arguments}}}"#)
}

fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn calling(arguments: &Value) -> Value {
    let call = json!({"function": {"name": "use", "arguments": arguments}});
    json!({"role": "assistant", "content": "", "tool_calls": [call]})
}

fn shown(model: &Model, tokens: &[u32]) -> String {
    let bytes = model.token_bytes().unwrap();
    String::from_utf8(tokens.iter().flat_map(|&own| bytes[own as usize].clone()).collect()).unwrap()
}

#[test]
fn each_form_is_written_as_its_template_shows_it_and_read_back() {
    let tools = taking(
        json!({"city": {"type": "string"}, "days": {"type": "integer"}, "tags": {"type": "array"}}),
    );
    let arguments = r#"{"city": "12 Köln", "days": 3, "tags": ["a", 1]}"#;
    for form in FORMS {
        let model = model_with(form, "");
        let mut chat = Chat { messages: vec![message("user", "Go.")], tools: tools.clone() };
        let prompt = model.encode_chat(&chat).unwrap();
        let response = model.spell(&call(arguments), &Decoding::call(&tools, 200)).unwrap();
        assert_eq!(response.answer, call(arguments), "{form}");
        chat.messages.push(calling(&serde_json::from_str(arguments).unwrap()));
        let written = shown(&model, &response.tokens);
        let whole = shown(&model, &model.encode_chat(&chat).unwrap());
        assert_eq!(whole, format!("{}{written}assistant:", shown(&model, &prompt)));

        let (text, calls) =
            model.call_reader().unwrap().read(&format!("So {{}}.{written}{written}"), &tools);
        assert_eq!(text, "So {}.", "{form}");
        assert_eq!(Vec::from_iter(calls.iter().map(|own| &*own.arguments)), [arguments; 2]);
    }
}

#[test]
fn any_script_long_integers_and_indentation_arrive_whole() {
    let inner = json!({"type": "object", "properties": {"x": {"type": "integer"}, "y": {"type": "integer"}}});
    let tools =
        taking(json!({"text": {"type": "string"}, "number": {"type": "integer"}, "at": inner}));
    let with = |at| {
        let text = r#""  def f():\n\treturn \"東京▁😀\" + 'it'""#;
        call(&format!(
            r#"{{"text": {text}, "number": -123456789012345678901234567890, "at": {at}}}"#
        ))
    };
    for form in FORMS {
        let model = model_with(form, "");
        let spell = |at| model.spell(&with(at), &Decoding::call(&tools, 300));
        assert_eq!(
            spell(r#"{"y": 1, "x": 2}"#).unwrap().answer,
            with(r#"{"x": 2, "y": 1}"#),
            "{form}"
        );
        assert_refused(spell(r#"{"z": 1}"#), &["no call that fits"]);
    }
}

#[test]
fn a_call_at_its_limit_is_closed_validly_under_the_schemas_that_pydantic_writes() {
    let pet = |kind| json!({"type": "object", "properties": {"kind": {"const": kind}}, "required": ["kind"]});
    let text = |key: &str, value| json!({"type": "string", key: value});
    let tagged = json!({"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}], "discriminator": {"propertyName": "kind"}});
    type Fits = fn(&Value) -> bool;
    let cases: [(Value, Fits); 6] = [
        (tagged, |own| *own == json!({"kind": "cat"}) || *own == json!({"kind": "dog"})),
        (text("format", "file-path"), Value::is_string),
        (text("format", "uri"), Value::is_string),
        (text("pattern", "^[a-z]+-[0-9]{2}$"), |own| {
            own.as_str().unwrap().split('-').nth(1).unwrap().len() == 2
        }),
        (json!({"anyOf": [{"type": "integer"}, {"type": "null"}], "default": null}), |own| {
            own.is_number() || own.is_null()
        }),
        (
            json!({"type": "array", "items": {"type": "boolean"}, "minItems": 2, "uniqueItems": true}),
            |own| own[1].is_boolean(),
        ),
    ];
    for form in FORMS {
        let mut model = model_with(form, "");
        let prompt = model.encode("Write.").unwrap();
        for (schema, fits) in &cases {
            let mut tools = taking(json!({"it": schema}));
            tools[0]["function"]["parameters"]["$defs"] =
                json!({"Cat": pet("cat"), "Dog": pet("dog")});
            let request =
                |seed| Request::new(&prompt, Decoding::call(&tools, 1 + seed as usize), seed);
            let requests = Vec::from_iter((0..12).map(request));
            for response in model.sample(&requests, &Sampling::new(1.0)).unwrap() {
                let call: Value = serde_json::from_str(&response.answer).unwrap_or_default();
                let is_valid = call["name"] == "use" && fits(&call["arguments"]["it"]);
                assert!(is_valid, "{form} {schema}: {}", shown(&model, &response.tokens));
            }
        }
    }
}

#[test]
fn a_note_can_be_asked_for_where_no_user_may_follow_a_result() {
    let check = "{% if m.role == 'user' and not loop.first and loop.previtem.role == 'tool' %}\
        {{ raise_exception('roles must alternate') }}{% endif %}";
    let model = model_with(FORMS[0], check);
    let messages = vec![
        message("user", "Go."),
        calling(&json!({})),
        message("tool", "Done."),
        message("user", "A note?"),
    ];
    let prompt = model.encode_chat(&Chat { messages, tools: taking(json!({})) }).unwrap();
    assert!(shown(&model, &prompt).ends_with("tool:Done.\nA note?assistant:"));
}

#[test]
fn a_template_that_fails_on_tools_is_an_error() {
    let model = model_with("{{ raise_exception('no calls today') }}", "");
    let chat = Chat { messages: vec![message("user", "Go.")], tools: taking(json!({})) };
    assert_refused(model.encode_chat(&chat), &["no calls today"]);
    model.encode("Go.").unwrap();
}
