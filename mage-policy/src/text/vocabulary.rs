//! A tokenizer as `transformers` puts it together from several files.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::error::Result;
use crate::files::documents::{self, Documents};

/// `tokenizer_config.json`, with what the older files add to it.
pub(super) fn config(documents: &Documents) -> Result<Value> {
    let mut config = documents.json(documents::TOKENIZER_CONFIG)?;
    if is_llama(&config) {
        for (key, text) in [("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")] {
            if config.get(key).is_none() {
                config[key] = text.into();
            }
        }
    }
    if config["added_tokens_decoder"].is_object() {
        return Ok(config);
    }
    for (key, value) in entries(&documents.json(documents::SPECIAL_TOKENS)?) {
        config[key] = value.clone();
    }
    let added = documents.json(documents::ADDED_TOKENS)?;
    let token = |(text, id): (&String, &Value)| (id.to_string(), json!({ "content": text }));
    config["added_tokens_decoder"] = Value::Object(entries(&added).map(token).collect());
    config["is_older"] = true.into();
    Ok(config)
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// A token is given as text, or as an object.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn is_llama(config: &Value) -> bool {
    config["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("LlamaTokenizer"))
}

/// The special tokens that have names, such as `bos_token`, and their texts.
pub(super) fn named(config: &Value) -> Vec<(String, String)> {
    // By name, so that one that the vocabulary lacks gets the same id however the file is ordered.
    let plain = BTreeMap::from_iter(entries(config).filter(|(key, _)| key.ends_with("_token")));
    let extra = BTreeMap::from_iter(entries(&config["extra_special_tokens"]));
    let all = plain.into_iter().chain(extra);
    all.filter_map(|(key, token)| Some((key.clone(), content(token)?.into()))).collect()
}

/// `tokenizer.json`, with every added token that `config` names.
pub(super) fn file(documents: &Documents, config: &Value) -> Result<Value> {
    let mut file = documents.json(documents::TOKENIZER)?;
    // This class builds its own splitter, whatever the file says.
    if is_llama(config) && file["model"]["byte_fallback"] == true {
        let scheme = match (config["add_prefix_space"] != false, config["legacy"] == true) {
            (false, _) => "never",
            (true, true) => "always",
            (true, false) => "first",
        };
        file["normalizer"] = Value::Null;
        file["pre_tokenizer"] = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false});
    }

    let listed = ["additional_special_tokens", "extra_special_tokens"]
        .into_iter()
        .flat_map(|key| config[key].as_array().into_iter().flatten().filter_map(content));
    let specials: Vec<String> =
        named(config).into_iter().map(|(_, text)| text).chain(listed.map(Into::into)).collect();
    let own = file["added_tokens"].as_array().into_iter().flatten();
    let mut tokens: BTreeMap<u64, Value> =
        own.filter_map(|token| Some((token["id"].as_u64()?, token.clone()))).collect();
    for (id, token) in entries(&config["added_tokens_decoder"]) {
        let wrong = || {
            documents.error(documents::TOKENIZER_CONFIG, format!("the added token {id} is {token}"))
        };
        let id = id.parse().ok().filter(|_| token["content"].is_string()).ok_or_else(wrong)?;
        if config["is_older"] != true || !tokens.contains_key(&id) {
            tokens.insert(id, token.clone());
        }
    }
    let size = entries(&file["model"]["vocab"]).count() as u64;
    for special in specials.iter().filter(|special| !special.is_empty()) {
        if !tokens.values().any(|token| token["content"] == **special) {
            let next = tokens.last_key_value().map_or(0, |(id, _)| id + 1).max(size);
            let id = file["model"]["vocab"].get(special).and_then(Value::as_u64).unwrap_or(next);
            tokens.insert(id, json!({ "content": special }));
        }
    }
    let whole = |(id, token): (u64, Value)| {
        let special = token["special"] == true || specials.iter().any(|s| token["content"] == **s);
        let flag = |name: &str, default: bool| token[name].as_bool().unwrap_or(default);
        json!({"id": id, "content": token["content"], "special": special,
            "normalized": flag("normalized", !special), "single_word": flag("single_word", false),
            "lstrip": flag("lstrip", false), "rstrip": flag("rstrip", false)})
    };
    file["added_tokens"] = tokens.into_iter().map(whole).collect();
    Ok(file)
}

/// Every stop id that any of the model's files names.
pub(super) fn stops(
    documents: &Documents,
    config: &Value,
    tokenizer: &tokenizers::Tokenizer,
    vocabulary: usize,
) -> Result<Vec<u32>> {
    let mut stops =
        Vec::from_iter(content(&config["eos_token"]).and_then(|s| tokenizer.token_to_id(s)));
    for name in [documents::CONFIG, documents::GENERATION] {
        let listed = match documents.json(name)?["eos_token_id"].take() {
            Value::Null => Vec::new(),
            Value::Array(ids) => ids,
            id => vec![id],
        };
        for id in listed {
            let unknown = || documents.error(name, format!("the stop id {id} is not a token"));
            stops
                .push(id.as_u64().filter(|&id| id < vocabulary as u64).ok_or_else(unknown)? as u32);
        }
    }
    if stops.is_empty() {
        return Err(
            documents.error(documents::TOKENIZER_CONFIG, "it names no stop token (`eos_token`)")
        );
    }
    Ok(stops)
}
