//! The word-level tokenizer of a model trained from nothing, built as Hugging Face's own files.

use foldhash::HashMap;
use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{
    OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper,
};

/// A word, digit or mark with its leading space. A line break is always a piece of its own.
pub(crate) const PIECES: &str = r" ?\p{L}+| ?\p{N}| ?[^\s\p{L}\p{N}]|\s";
pub(crate) const TEMPLATE: &str = "{% for message in messages %}{{ message.content }}\
    {{ '<|end|>' if message.role == 'assistant' else '<|agent|>' }}{% endfor %}";
pub(crate) const STOP: u32 = 0;
const SPECIALS: [&str; 2] = ["<|end|>", "<|agent|>"];
/// Rarer words are tokenised as bytes.
const MOST_WORDS: usize = 4096;

/// `tokenizer.json` and its number of tokens. A BPE model with no merges that first looks a whole
/// piece up is a word-level model that falls back to bytes, and `transformers` reads it as it is.
pub(crate) fn tokenizer<'a>(
    corpus: impl IntoIterator<Item = &'a str>,
) -> Result<(Value, usize), tokenizers::Error> {
    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
    });
    let split = json!({
        "type": "Split", "pattern": {"Regex": PIECES}, "behavior": "Isolated", "invert": false,
    });
    let pre_tokenizer = json!({"type": "Sequence", "pretokenizers": [split, bytes]});
    let splitter: PreTokenizerWrapper = serde_json::from_str(&pre_tokenizer.to_string())?;

    let mut lines: HashMap<&str, usize> = HashMap::default();
    corpus.into_iter().flat_map(str::lines).for_each(|line| *lines.entry(line).or_default() += 1);
    let mut counts: HashMap<String, usize> = HashMap::default();
    for (line, times) in lines {
        let mut pieces = PreTokenizedString::from(line);
        splitter.pre_tokenize(&mut pieces)?;
        for (piece, ..) in pieces.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            *counts.entry(piece.into()).or_default() += times;
        }
    }
    let mut words: Vec<(String, usize)> =
        counts.into_iter().filter(|(word, _)| word.chars().count() > 1).collect();
    words.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
    let mut alphabet: Vec<String> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    alphabet.sort();

    let words = words.into_iter().take(MOST_WORDS).map(|(word, _)| word);
    let tokens = SPECIALS.map(String::from).into_iter().chain(alphabet).chain(words);
    let vocabulary: serde_json::Map<String, Value> =
        tokens.enumerate().map(|(id, token)| (token, id.into())).collect();
    let added = SPECIALS.iter().enumerate().map(|(id, content)| {
        json!({"id": id, "content": content, "special": true, "normalized": false,
               "single_word": false, "lstrip": false, "rstrip": false})
    });
    let size = vocabulary.len();
    let file = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": pre_tokenizer,
        "decoder": bytes,
        "model": {"type": "BPE", "ignore_merges": true, "vocab": vocabulary, "merges": []},
    });
    Ok((file, size))
}

/// `tokenizer_config.json`.
pub(crate) fn config() -> Value {
    json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": SPECIALS[0],
        "chat_template": TEMPLATE,
    })
}
