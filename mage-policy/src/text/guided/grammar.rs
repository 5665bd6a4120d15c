//! The calls that a list of tools allows, as a grammar of `llguidance`'s over a model's tokens.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use super::lark;
use crate::error::{Error, Result};
use crate::text::calls::form::Syntax;
use crate::text::calls::schema;
use crate::text::tokenizer::Tokenizer;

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
    pub opening: Vec<u32>,
    pub closing: Vec<u32>,
    /// That text is the first of these, a tool's name, its arguments and the second.
    pub frame: [String; 2],
    pub syntax: Syntax,
    pub string_end: u8,
    /// Each tool's function, with its narrowed schema.
    pub functions: Vec<Value>,
    pub vocabulary: TokEnv,
    /// The tokens that are one byte.
    pub bytes: Vec<u32>,
    matcher: Mutex<Matcher>,
}

impl Grammar {
    pub fn matcher(&self) -> Matcher {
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
        let narrowed = |tool: &Value| {
            let function = &tool["function"];
            json!({"name": function["name"], "parameters": schema::narrowed(&function["parameters"])})
        };
        let grammar = Arc::new(compile(tools.iter().map(narrowed).collect(), factory, tokenizer)?);
        memo.insert(key, grammar.clone());
        Ok(grammar)
    }
}

fn factory(tokenizer: &Tokenizer) -> std::result::Result<ParserFactory, String> {
    let mut bytes = tokenizer.token_bytes().map_err(|error| error.to_string())?;
    bytes.resize(bytes.len().max(tokenizer.stop() as usize + 1), Vec::new());
    let trie = TokTrie::from(&TokRxInfo::new(bytes.len() as u32, tokenizer.stop()), &bytes);
    let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|error| error.to_string())?;
    factory.quiet();
    Ok(factory)
}

fn compile(tools: Vec<Value>, factory: &ParserFactory, tokenizer: &Tokenizer) -> Result<Grammar> {
    let form = tokenizer.call_form()?;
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
    let frame = [head, tail].map(String::from);

    let parser = |tools: &[Value]| {
        let rules = lark::of_calls(tools, &form.syntax, &frame, tokenizer);
        factory.create_parser(TopLevelGrammar::from_lark(rules))
    };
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
    let trie = vocabulary.tok_trie();
    Ok(Grammar {
        opening: tokens(&before)?,
        closing,
        frame,
        syntax: form.syntax.clone(),
        string_end: form.string_end(),
        functions: tools,
        bytes: (0..TokTrie::SPECIAL_TOKEN_MARKER)
            .filter_map(|byte| trie.token_id(&[byte]))
            .collect(),
        vocabulary,
        matcher: Mutex::new(matcher),
    })
}
