//! The calls that a list of tools allows, as a grammar of `llguidance`'s over a model's tokens.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory, token_bytes_from_tokenizer_json};
use serde_json::{Value, json};

use super::tokenizer::Tokenizer;
use crate::error::{Error, Result};

/// Lists of tools remembered before the memo starts afresh.
const MEMO: usize = 256;

/// A model's compiled grammars.
#[derive(Default)]
pub(crate) struct Grammars {
    factory: OnceLock<std::result::Result<ParserFactory, String>>,
    memo: Mutex<HashMap<String, Arc<Grammar>>>,
}

/// A call is its `opening`, then text that the matcher takes, and then its `closing`.
pub(crate) struct Grammar {
    pub(super) opening: Vec<u32>,
    pub(super) closing: Vec<u32>,
    /// That text is the first of these, a tool's name, the second, the arguments and the third.
    pub(super) frame: [String; 3],
    pub(super) tools: Vec<Value>,
    pub(super) vocabulary: TokEnv,
    matcher: Mutex<Matcher>,
}

impl Grammar {
    pub(super) fn matcher(&self) -> Matcher {
        self.matcher.lock().unwrap_or_else(PoisonError::into_inner).deep_clone()
    }
}

impl Grammars {
    pub fn of(&self, tools: &[Value], tokenizer: &Tokenizer) -> Result<Arc<Grammar>> {
        let key = json!(tools).to_string();
        let mut memo = self.memo.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(grammar) = memo.get(&key) {
            return Ok(grammar.clone());
        }
        if memo.len() >= MEMO {
            memo.clear();
        }
        let factory = self.factory.get_or_init(|| factory(tokenizer)).as_ref();
        let factory = factory
            .map_err(|cause| Error::Input(format!("this tokenizer cannot write calls: {cause}")))?;
        let tools = tools.iter().map(|tool| tool["function"].clone()).collect();
        let grammar = Arc::new(compile(tools, factory, tokenizer)?);
        memo.insert(key, grammar.clone());
        Ok(grammar)
    }
}

fn factory(tokenizer: &Tokenizer) -> std::result::Result<ParserFactory, String> {
    let file = tokenizer.file().map_err(|error| error.to_string())?;
    let mut bytes = token_bytes_from_tokenizer_json(&file).map_err(|error| error.to_string())?;
    bytes.resize(bytes.len().max(tokenizer.stop() as usize + 1), Vec::new());
    let trie = TokTrie::from(&TokRxInfo::new(bytes.len() as u32, tokenizer.stop()), &bytes);
    let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|error| error.to_string())?;
    factory.quiet();
    Ok(factory)
}

fn compile(tools: Vec<Value>, factory: &ParserFactory, tokenizer: &Tokenizer) -> Result<Grammar> {
    let form = tokenizer.call_form();
    let tokens = |pieces: &[(&str, Option<u32>)]| {
        let each = pieces.iter().map(|(text, mark)| {
            Ok(tokenizer.encode_text(text)?.into_iter().chain(*mark).collect::<Vec<u32>>())
        });
        Ok::<_, Error>(each.collect::<Result<Vec<_>>>()?.concat())
    };
    let mut before = tokenizer.pieces(&form.before);
    let head = before.pop().unwrap_or_default().0;
    let mut after = tokenizer.pieces(&form.after);
    let tail = std::mem::take(&mut after[0].0);
    let mut closing = tokens(&after)?;
    closing.push(tokenizer.stop());
    let end = closing.iter().position(|&token| tokenizer.is_stop(token));
    closing.truncate(end.unwrap_or(0) + 1);
    let frame = [head, &form.between, tail].map(String::from);

    let parser =
        |tools: &[Value]| factory.create_parser(TopLevelGrammar::from_lark(lark(tools, &frame)));
    let mut matcher = Matcher::new(parser(&tools));
    if let Err(error) = matcher.compute_mask() {
        let culprit = tools.chunks(1).find_map(|one| Some((&one[0]["name"], parser(one).err()?)));
        let (name, error) = culprit.unwrap_or((&tools[0]["name"], error));
        let cause = error.to_string();
        let cause = cause.lines().next().unwrap_or_default();
        return Err(Error::Input(format!(
            "the schema of the tool {name} cannot be followed: {cause}"
        )));
    }
    let vocabulary = factory.tok_env().clone();
    let matcher = Mutex::new(matcher);
    Ok(Grammar { opening: tokens(&before)?, closing, frame, tools, vocabulary, matcher })
}

fn lark(tools: &[Value], [head, between, tail]: &[String; 3]) -> String {
    let literal =
        |text: &str| if text.is_empty() { String::new() } else { json!(text).to_string() };
    let mut calls = Vec::new();
    let mut rules = String::new();
    for (number, tool) in tools.iter().enumerate() {
        let name = tool["name"].as_str().unwrap_or_default();
        let start = literal(&format!("{head}{name}{between}"));
        calls.push(format!("{start} arguments_{number} {}", literal(tail)));
        rules += &format!("arguments_{number}: %json {}\n", narrowed(&tool["parameters"]));
    }
    format!("start: {}\n{rules}", calls.join(" | "))
}

/// `schema` with one way to write each value, and no arguments but its own unless it asks for them.
fn narrowed(schema: &Value) -> Value {
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    schema.insert("type".into(), "object".into());
    if ["$ref", "allOf", "anyOf", "oneOf"].iter().all(|key| !schema.contains_key(*key)) {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    let spacing =
        json!({"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false});
    schema.insert("x-guidance".into(), spacing);
    schema.into()
}
