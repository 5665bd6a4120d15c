//! Text and tokens: the tokenizer, the chat template, and what may come next in a response.

pub(crate) mod calls;
mod chat;
pub(crate) mod choices;
pub(crate) mod cursor;
pub(crate) mod guided;
mod json;
mod quotes;
mod template;
pub(crate) mod tokenizer;
mod vocabulary;
pub(crate) mod words;
