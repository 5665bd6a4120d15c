//! Calls to tools: their form in a chat template, reading them, and holding them to a schema.

mod closer;
mod form;
mod grammar;
mod lark;
mod reader;
mod schema;
mod writer;

pub(crate) use self::form::CallForm;
pub(crate) use self::grammar::Grammars;
pub use self::reader::{Call, CallReader};
pub(crate) use self::writer::CallWriter;
pub(super) use self::writer::Next;
