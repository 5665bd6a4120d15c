//! [`Embedder`]: texts as vectors, whose products say how alike they are in meaning.

use std::path::Path;
use std::sync::Arc;

use burn::backend::Flex;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::{Tokenizer, TruncationParams};

use super::base::locate;
use crate::engine::download;
use crate::error::{Error, Result};
use crate::files::documents::{CONFIG, TOKENIZER, read_json};
use crate::files::hub::{EMBEDDER, Holding, OnDownload};
use crate::files::tensors::Archive;
use crate::module::{Encoder, EncoderShape};

/// A BERT model of `sentence-transformers` with mean pooling, such as all-MiniLM-L6-v2. It is a Burn
/// module, and runs on the CPU.
#[derive(Clone)]
pub struct Embedder {
    encoder: Encoder<Flex>,
    tokenizer: Arc<Tokenizer>,
}

#[derive(Deserialize)]
struct SentenceBertConfig {
    max_seq_length: usize,
}

impl Embedder {
    /// Loads an embedding model from a folder, or else by its Hugging Face id.
    pub fn load(model: &str, on_download: &OnDownload) -> Result<Self> {
        let (dir, _) = locate(model, None, Holding::Embedder, on_download)?;
        check_kind(&dir)?;
        let shape: EncoderShape = read_json(&dir.join(CONFIG))?;
        let SentenceBertConfig { max_seq_length } = read_json(&dir.join(EMBEDDER[2]))?;
        let mut tokenizer: Tokenizer = read_json(&dir.join(TOKENIZER))?;
        let max_length = max_seq_length.min(shape.max_position_embeddings);
        let has_heads = shape.hidden_size.checked_rem(shape.num_attention_heads) == Some(0);
        if !has_heads || max_length < 3 || tokenizer.get_vocab_size(true) > shape.vocab_size {
            return Err(Error::file(&dir, "its sizes do not fit one another, or its tokenizer"));
        }
        let limit = TruncationParams { max_length, ..TruncationParams::default() };
        let limited = tokenizer.with_padding(None).with_truncation(Some(limit));
        limited.map_err(|error| Error::file(dir.join(TOKENIZER), error))?;
        let encoder = Encoder::read(&Archive::model(&dir)?, &shape)?;
        Ok(Self { encoder, tokenizer: Arc::new(tokenizer) })
    }

    /// The embedding of `text`, normalised to length 1. A text past the model's token limit is
    /// truncated.
    pub fn embed(&self, text: &str) -> Result<Vec<f32>> {
        let encoding = self.tokenizer.encode(text, true).ok().filter(|tokens| !tokens.is_empty());
        let encoding = encoding.ok_or_else(|| Error::Input("the text has no tokens".into()))?;
        let mean = download(self.encoder.forward(encoding.get_ids()))?;
        let length = mean.iter().map(|x| x * x).sum::<f32>().sqrt().max(1e-12);
        Ok(mean.iter().map(|x| x / length).collect())
    }
}

/// Refuses a model whose vectors this would get wrong.
fn check_kind(dir: &Path) -> Result<()> {
    let config: Value = read_json(&dir.join(CONFIG))?;
    let positions = config["position_embedding_type"].as_str().unwrap_or("absolute");
    if config["model_type"] != "bert" || config["hidden_act"] != "gelu" || positions != "absolute" {
        let cause = "an embedder must be BERT, with GELU and absolute positions";
        return Err(Error::file(dir.join(CONFIG), cause));
    }
    let modules: Vec<Value> = read_json(&dir.join(EMBEDDER[0]))?;
    let is_known = |module: &Value| {
        let name = module["type"].as_str().unwrap_or_default();
        [".Transformer", ".Pooling", ".Normalize"].iter().any(|known| name.ends_with(known))
    };
    let pooling: serde_json::Map<String, Value> = read_json(&dir.join(EMBEDDER[1]))?;
    let modes = pooling.iter().filter(|(key, on)| key.starts_with("pooling_mode") && **on != false);
    let is_mean = |(key, on): (&String, &Value)| key == "pooling_mode_mean_tokens" || on == "mean";
    match modules.iter().all(is_known) && modes.map(is_mean).eq([true]) {
        true => Ok(()),
        false => Err(Error::file(dir, "an embedder must take its tokens' mean, and do no more")),
    }
}
