//! Text to tokens and back. Only the chat template can produce a special token.

use std::sync::{PoisonError, RwLock};

use foldhash::HashMap;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::files::documents::{self, Documents};
use crate::text::{template, words};

/// Lines remembered before the memo starts afresh.
const MEMO_LINES: usize = 1 << 16;

/// The tokens forced around a thinking budget.
#[derive(Default)]
pub(crate) struct Thinking {
    pub open: Vec<u32>,
    pub close: Vec<u32>,
    pub gap: Vec<u32>,
}

pub(crate) struct Tokenizer {
    whole: tokenizers::Tokenizer,
    /// The same without its added tokens, so that their spellings stay text.
    plain: tokenizers::Tokenizer,
    /// The template up to its last special token before the message, and from its first one after.
    outer: [Vec<u32>; 2],
    /// The template's text next to the message, which may merge with it.
    inner: [String; 2],
    /// The first is the one that ends a turn.
    stops: Vec<u32>,
    pub thinking: Thinking,
    /// Lines already seen, where no token spans a line break. Most of a prompt's lines repeat.
    memo: Option<RwLock<HashMap<String, Vec<u32>>>>,
}

impl Tokenizer {
    pub fn new(documents: &Documents, vocabulary: usize, thinking: bool) -> Result<Self> {
        let fail = |cause: &dyn std::fmt::Display| documents.error(documents::TOKENIZER, cause);
        let parse = |file: &Value| {
            let mut tokenizer: tokenizers::Tokenizer =
                file.to_string().parse().map_err(|e| fail(&e))?;
            tokenizer.with_padding(None).with_truncation(None).map_err(|e| fail(&e))?;
            Ok::<_, Error>(tokenizer)
        };
        let mut file = documents.json(documents::TOKENIZER)?;
        let whole = parse(&file)?;
        file["added_tokens"] = Value::Array(Vec::new());
        let tokens = whole.get_vocab(true).into_values().max().map_or(0, |id| id as usize + 1);
        if tokens > vocabulary {
            return Err(fail(&format!(
                "it has {tokens} tokens, but the model has only {vocabulary}"
            )));
        }

        let config = documents.json(documents::TOKENIZER_CONFIG)?;
        let (source, text) = match documents.text(documents::TEMPLATE) {
            Some(text) => (documents::TEMPLATE, Some(text)),
            None => (documents::TOKENIZER_CONFIG, template::embedded(&config)),
        };
        let text = text.ok_or_else(|| {
            documents.error(source, "there is no chat template: use a chat (instruct) model")
        })?;
        let (before, after) =
            template::frame(text, &config, thinking).map_err(|e| documents.error(source, e))?;

        let added = whole.get_added_tokens_decoder();
        let spellings = || added.values().map(|token| token.content.as_str());
        let start = spellings().filter_map(|s| Some(before.rfind(s)? + s.len())).max().unwrap_or(0);
        let end = spellings().filter_map(|s| after.find(s)).min().unwrap_or(after.len());
        let ids = |text: &str| encode(&whole, text);
        let mut tokenizer = Self {
            plain: parse(&file)?,
            outer: [ids(&before[..start])?, ids(&after[end..])?],
            inner: [before[start..].into(), after[..end].into()],
            stops: stops(documents, &config, &whole, vocabulary)?,
            thinking: Thinking {
                open: if after.trim_end().ends_with("<think>") {
                    Vec::new()
                } else {
                    ids("<think>\n")?
                },
                close: ids("\n</think>")?,
                gap: ids("\n\n")?,
            },
            memo: (file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] == words::PIECES)
                .then(RwLock::default),
            whole,
        };
        // The mark that ends the user's turn also ends the assistant's, where it is a stop token.
        let ends_turn = tokenizer.outer[1].first().copied();
        tokenizer.stops.sort_by_key(|&id| Some(id) != ends_turn);
        let probe = "Check this,\n\nthen that.";
        if tokenizer.encode_prompt(probe)?
            != encode(&tokenizer.whole, &[&before, probe, &after].concat())?
        {
            return Err(fail(
                &"a tokenizer that changes text next to its special tokens is not supported",
            ));
        }
        Ok(tokenizer)
    }

    pub fn encode_prompt(&self, message: &str) -> Result<Vec<u32>> {
        let mut ids =
            Vec::with_capacity(self.outer[0].len() + message.len() / 3 + self.outer[1].len());
        ids.extend_from_slice(&self.outer[0]);
        self.append(&[&self.inner[0], message.trim(), &self.inner[1]].concat(), &mut ids)?;
        ids.extend_from_slice(&self.outer[1]);
        Ok(ids)
    }

    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        self.append(text, &mut ids)?;
        Ok(ids)
    }

    fn append(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let Some(memo) = &self.memo else {
            ids.extend(encode(&self.plain, text)?);
            return Ok(());
        };
        let read = || memo.read().unwrap_or_else(PoisonError::into_inner);
        let mut known = read();
        for line in text.split_inclusive('\n') {
            if let Some(line_ids) = known.get(line) {
                ids.extend_from_slice(line_ids);
                continue;
            }
            drop(known);
            let line_ids = encode(&self.plain, line)?;
            ids.extend_from_slice(&line_ids);
            let mut memo = memo.write().unwrap_or_else(PoisonError::into_inner);
            if memo.len() >= MEMO_LINES {
                memo.clear();
            }
            memo.insert(line.into(), line_ids);
            drop(memo);
            known = read();
        }
        Ok(())
    }

    /// Leaves out stop tokens, and ids that the model has but the tokenizer does not.
    pub fn decode(&self, tokens: &[u32]) -> String {
        let tokens: Vec<u32> =
            tokens.iter().copied().filter(|&token| !self.is_stop(token)).collect();
        self.whole.decode(&tokens, false).unwrap_or_default()
    }

    pub fn stop(&self) -> u32 {
        self.stops[0]
    }

    pub fn is_stop(&self, token: u32) -> bool {
        self.stops.contains(&token)
    }
}

fn encode(tokenizer: &tokenizers::Tokenizer, text: &str) -> Result<Vec<u32>> {
    let encoding = tokenizer
        .encode_fast(text, false)
        .map_err(|e| Error::Failed(format!("tokenising failed: {e}")))?;
    Ok(encoding.get_ids().to_vec())
}

/// Every stop id that any of the model's files names.
fn stops(
    documents: &Documents,
    config: &Value,
    tokenizer: &tokenizers::Tokenizer,
    vocabulary: usize,
) -> Result<Vec<u32>> {
    let mut stops: Vec<u32> = template::special(config, "eos_token")
        .and_then(|s| tokenizer.token_to_id(s))
        .into_iter()
        .collect();
    for name in [documents::CONFIG, documents::GENERATION]
        .into_iter()
        .filter(|name| documents.text(name).is_some())
    {
        let listed = match documents.json(name)?["eos_token_id"].take() {
            Value::Null => Vec::new(),
            Value::Array(ids) => ids,
            id => vec![id],
        };
        for id in listed {
            let known = id.as_u64().filter(|&id| id < vocabulary as u64);
            stops.push(
                known.ok_or_else(|| {
                    documents.error(name, format!("the stop id {id} is not a token"))
                })? as u32,
            );
        }
    }
    if stops.is_empty() {
        return Err(
            documents.error(documents::TOKENIZER_CONFIG, "it names no stop token (`eos_token`)")
        );
    }
    Ok(stops)
}
