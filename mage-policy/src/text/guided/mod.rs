//! Guided decoding of tool calls: sampling only the tokens that a tool's schema allows.

mod closer;
mod grammar;
mod lark;
mod writer;

pub(crate) use self::grammar::Grammars;
pub(crate) use self::writer::{CallWriter, Next};
