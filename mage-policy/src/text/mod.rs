//! Text and tokens: the tokenizer, the chat template, and what may come next in a response.

pub(crate) mod cursor;
mod template;
pub(crate) mod tokenizer;
pub(crate) mod words;
