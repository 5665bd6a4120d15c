//! Reading the calls in what a model has written.

use std::fmt;

use serde_json::{Map, Value, json};

use super::form::{CallForm, Keyed, Syntax};
use super::schema;
use crate::text::json::{literal, long_number, spaced};

/// A tool call that a model wrote.
///
/// It displays as `{"name": "refund", "arguments": {"order": 7}}`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The name of the tool.
    pub name: String,
    /// The arguments as the text of a JSON object. Numbers keep every digit that was written.
    pub arguments: String,
}

impl Call {
    /// Parses a response's [answer](crate::Response::answer) as a tool call, if it is one.
    pub fn of_answer(answer: &str) -> Option<Self> {
        let (call, _) = literal(answer)?;
        Some(Self {
            name: call["name"].as_str()?.into(),
            arguments: spaced(call.get("arguments")?),
        })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"{{"name": {}, "arguments": {}}}"#, json!(self.name), self.arguments)
    }
}

/// A tool call parser: it finds calls in generated text, in the form of one model's chat template.
#[derive(Clone, Debug)]
pub struct CallReader {
    syntax: Syntax,
    /// Whether a call is one JSON object, which holds its name too.
    is_object: bool,
    /// What stands before the first call of a run, and after the last.
    opening: String,
    closing: String,
}

impl CallReader {
    /// `turn_end` gives where a text ends the turn.
    pub(crate) fn new(form: &CallForm, turn_end: impl Fn(&str) -> usize) -> Self {
        let closing = &form.after[..turn_end(&form.after)];
        let object = form.before.rsplit_once('{').zip(closing.rsplit_once('}'));
        let object = object.filter(|_| matches!(form.syntax, Syntax::Json(_)));
        let (opening, closing) = object
            .map_or((&*form.before, closing), |((opening, _), (_, closing))| (opening, closing));
        Self {
            syntax: form.syntax.clone(),
            is_object: object.is_some(),
            opening: opening.trim().into(),
            closing: closing.into(),
        }
    }

    /// The text with which any call begins. It is empty where one begins with its tool's name.
    pub fn start(&self) -> &str {
        match self.opening.split_whitespace().next() {
            None if self.is_object => "{",
            word => word.unwrap_or_default(),
        }
    }

    /// Splits `text` into its plain content and its calls to `tools`. Anything that is not a
    /// complete call to one of them stays in the content.
    pub fn read(&self, text: &str, tools: &[Value]) -> (String, Vec<Call>) {
        let mut said = String::new();
        let mut calls = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find(self.start()).filter(|&at| at < rest.len()) {
            said += &rest[..at];
            rest = &rest[at..];
            match strip(rest, &self.opening).and_then(|body| self.run(body, tools)) {
                Some((more, after)) => {
                    calls.extend(more);
                    rest = after;
                }
                None => {
                    let (first, after) = rest.split_at(rest.ceil_char_boundary(1));
                    said += first;
                    rest = after;
                }
            }
        }
        (said + rest, calls)
    }

    /// The calls that share one opening, and what follows their closing.
    fn run<'t>(&self, text: &'t str, tools: &[Value]) -> Option<(Vec<Call>, &'t str)> {
        let (first, mut rest) = self.call(text, tools)?;
        let mut calls = vec![first];
        while let Some((call, after)) = self.call(rest.trim_start_matches([')', ',']), tools) {
            calls.push(call);
            rest = after;
        }
        // JSON ends by itself, so a model that stops before the closing has still made its call.
        let is_whole = matches!(self.syntax, Syntax::Json(_));
        Some((calls, strip(rest, &self.closing).or(is_whole.then_some(rest))?))
    }

    fn call<'t>(&self, text: &'t str, tools: &[Value]) -> Option<(Call, &'t str)> {
        let functions = tools.iter().map(|tool| &tool["function"]);
        if !self.is_object {
            return named(&self.syntax, text.trim_start(), functions);
        }
        let (object, rest) = literal(text)?;
        let name =
            functions.filter_map(|own| own["name"].as_str()).find(|own| object["name"] == *own)?;
        let arguments = match object.get("arguments").or(object.get("parameters"))? {
            Value::String(text) => literal(text)?.0,
            other => other.clone(),
        };
        arguments
            .is_object()
            .then(|| (Call { name: name.into(), arguments: spaced(&arguments) }, rest))
    }
}

/// The call to one of `functions` whose name `text` opens with, and what follows its arguments.
pub(crate) fn named<'t, 'f>(
    syntax: &Syntax,
    text: &'t str,
    functions: impl Iterator<Item = &'f Value>,
) -> Option<(Call, &'t str)> {
    let read = |function: &Value| {
        let name = function["name"].as_str()?;
        let rest = text.strip_prefix(name)?;
        let (arguments, rest) = match syntax {
            Syntax::Json(between) => {
                literal(strip(rest, between)?).filter(|(own, _)| own.is_object())?
            }
            Syntax::Keyed(keyed) => keyed.arguments(rest, &function["parameters"])?,
        };
        Some((Call { name: name.into(), arguments: spaced(&arguments) }, rest))
    };
    functions.filter_map(read).max_by_key(|(call, _)| call.name.len())
}

impl Keyed {
    fn arguments<'t>(&self, text: &'t str, root: &Value) -> Option<(Value, &'t str)> {
        let objects = schema::arms(root, root);
        let mut all = Map::new();
        let mut rest = text;
        let argument = |text: &'t str| {
            let (key, rest) = text.trim_start().split_once(self.assign.trim_end())?;
            let key = Some(key.trim_end()).filter(|key| !key.contains(|c| "\n<>()".contains(c)))?;
            let (value, rest) = match self.quote {
                Some(_) => literal(rest)?,
                None => {
                    let (raw, rest) = rest.split_once(self.end.trim_start())?;
                    let listed = objects.iter().find_map(|own| own["properties"].get(key));
                    (self.unquoted(raw, &schema::arms(listed.unwrap_or(&Value::Null), root)), rest)
                }
            };
            Some((key.to_owned(), value, rest))
        };
        while let Some((key, value, after)) =
            strip(rest, if all.is_empty() { &self.open } else { &self.separator })
                .and_then(argument)
        {
            all.insert(key, value);
            rest = after;
        }
        if all.is_empty() {
            rest = strip(rest, &self.none)?;
        }
        Some((all.into(), rest))
    }

    /// A value with no quotes is a string, unless it reads as another type that its schema allows.
    fn unquoted(&self, raw: &str, arms: &[Value]) -> Value {
        let raw = raw.strip_prefix(&self.assign[self.assign.trim_end().len()..]).unwrap_or(raw);
        let padding = &self.end[..self.end.len() - self.end.trim_start().len()];
        let raw = raw.strip_suffix(padding).unwrap_or(raw);
        let other = literal(raw).filter(|(_, rest)| rest.trim().is_empty()).map(|(value, _)| value);
        let is_other =
            |value: &Value| value.as_str().is_none_or(|text| long_number(text).is_some());
        let fits = |value: &Value| arms.iter().any(|arm| schema::has_type_of(arm, value));
        other.filter(|value| is_other(value) && fits(value)).unwrap_or(raw.into())
    }
}

/// `text` after `start`, whatever white space either has.
fn strip<'t>(text: &'t str, start: &str) -> Option<&'t str> {
    let mut marks = start.chars().filter(|c| !c.is_whitespace());
    marks.try_fold(text, |rest, mark| rest.trim_start().strip_prefix(mark))
}
