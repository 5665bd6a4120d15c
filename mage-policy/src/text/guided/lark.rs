//! The calls that a list of tools allows, as a grammar in `llguidance`'s dialect of Lark.

use llguidance::regex_to_lark;
use serde_json::{Value, json};

use crate::text::calls::form::{Keyed, Syntax};
use crate::text::calls::schema;
use crate::text::tokenizer::Tokenizer;

const ANY_TEXT: &str = "/(?s:.*)/";
/// One character between single quotes.
const QUOTED: &str = r#"[^'\\\x00-\x1f]|\\['"\\nrt]|\\u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}"#;

struct Lark<'t> {
    tokenizer: &'t Tokenizer,
    rules: Vec<String>,
}

/// Each call is the first of `frame`, a name, its arguments and the second. Each of `functions` has
/// its [narrowed](schema::narrowed) schema.
pub(super) fn of_calls(
    functions: &[Value],
    syntax: &Syntax,
    [head, tail]: &[String; 2],
    tokenizer: &Tokenizer,
) -> String {
    let mut lark = Lark { tokenizer, rules: Vec::new() };
    let mut calls = Vec::new();
    for function in functions {
        let start = [head, function["name"].as_str().unwrap_or_default()].concat();
        let root = &function["parameters"];
        match syntax {
            Syntax::Json(between) => {
                let object = lark.json(root.clone());
                calls.push(format!(
                    "{} {object} {}",
                    lark.text(&(start + between)),
                    lark.text(tail)
                ));
            }
            Syntax::Keyed(keyed) => {
                for object in schema::arms(root, root) {
                    let arguments = lark.arguments(keyed, &object, root, tail);
                    calls.push(format!("{} {arguments}", lark.text(&start)));
                }
            }
        }
    }
    format!("start: {}\n{}", calls.join(" | "), lark.rules.concat())
}

impl Lark<'_> {
    /// Defines a rule or, where `kind` is in capitals, a terminal. Gives its name.
    fn define(&mut self, kind: &str, body: &str) -> String {
        let name = format!("{kind}_{}", self.rules.len());
        self.rules.push(format!("{name}: {body}\n"));
        name
    }

    /// A text of the template's, with its special tokens.
    fn text(&self, text: &str) -> String {
        let piece = |(text, mark): (&str, Option<u32>)| {
            let plain = (!text.is_empty()).then(|| json!(text).to_string());
            plain.into_iter().chain(mark.map(|id| format!("<[{id}]>")))
        };
        Vec::from_iter(self.tokenizer.pieces(text).into_iter().flat_map(piece)).join(" ")
    }

    fn json(&mut self, mut schema: Value) -> String {
        schema["x-guidance"] = json!({
            "item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false,
            "coerce_one_of": true, "json_allow_general_unicode_escapes": true,
        });
        self.define("json", &format!("%json {schema}"))
    }

    /// The properties of `object` in their order, any that it does not require left out, and `tail`.
    fn arguments(&mut self, keyed: &Keyed, object: &Value, root: &Value, tail: &str) -> String {
        // What may come from some property on: if none has been given yet, and if one has.
        let mut rests = [self.text(&[&keyed.none, tail].concat()), self.text(tail)];
        for (key, own) in object["properties"].as_object().into_iter().flatten().rev() {
            let is_required =
                object["required"].as_array().is_some_and(|all| all.contains(&json!(key)));
            let arms = schema::arms(own, root);
            let values = Vec::from_iter(arms.iter().flat_map(|arm| self.values(keyed, arm, root)));
            if values.is_empty() {
                continue;
            }
            let given = format!("{} {}", self.define("value", &values.join(" | ")), rests[1]);
            for (rest, lead) in rests.iter_mut().zip([&keyed.open, &keyed.separator]) {
                let with =
                    format!("{} {given}", self.text(&format!("{lead}{key}{}", keyed.assign)));
                *rest = self
                    .define("rest", &if is_required { with } else { format!("{with} | {rest}") });
            }
        }
        rests[0].clone()
    }

    /// The ways to write a value of `arm`, each with the form's `end`.
    fn values(&mut self, keyed: &Keyed, arm: &Value, root: &Value) -> Vec<String> {
        let kind = arm["type"].as_str();
        let literal = |value: &Value| json!(keyed.format(value) + &keyed.end).to_string();
        match (schema::listed(arm), kind) {
            (Some(listed), _) => return listed.iter().map(literal).collect(),
            (_, Some("boolean")) => return vec![literal(&json!(true)), literal(&json!(false))],
            (_, Some("null")) => return vec![literal(&Value::Null)],
            _ => {}
        }
        let may_be_string =
            kind == Some("string") || (kind.is_none() && arm["properties"].is_null());
        let mut ways = Vec::new();
        if may_be_string && keyed.quote != Some('"') {
            ways.push(self.string(keyed, arm));
        }
        // With no quotes, the string of an arm that has no type already matches any value.
        if ways.is_empty() || (kind.is_none() && keyed.quote.is_some()) {
            ways.push(format!("{} {}", self.json(schema::apart(arm, root)), self.text(&keyed.end)));
        }
        ways
    }

    /// A string that is not in JSON's quotes. What ends it is part of the terminal, since the lexer
    /// never goes back.
    fn string(&mut self, keyed: &Keyed, arm: &Value) -> String {
        let least = arm["minLength"].as_u64().unwrap_or(0);
        let most = arm["maxLength"].as_u64().map(|most| most.to_string()).unwrap_or_default();
        let letter = if keyed.quote.is_some() { QUOTED } else { "(?s:.)" };
        let mut body = format!("/(?:{letter}){{{least},{most}}}/");
        if let Some(pattern) = arm["pattern"].as_str() {
            let open = pattern
                .strip_prefix('^')
                .map_or(format!("(?s:.*)(?:{pattern}"), |own| format!("(?:{own}"));
            let whole =
                open.strip_suffix('$').map_or(format!("{open})(?s:.*)"), |own| format!("{own})"));
            body += &format!(" & /{}/", regex_to_lark(&whole, "dw"));
        }
        let terminal = match keyed.quote {
            Some(quote) => format!("\"{quote}\" ({body}) \"{quote}\""),
            None => {
                let end = json!(keyed.end.trim_start());
                format!("({body} & ~({ANY_TEXT} {end} {ANY_TEXT})) {}", json!(keyed.end))
            }
        };
        self.define("STRING", &terminal)
    }
}
