//! Tool calls as text: their form in a chat template, their schemas, and parsing them.

pub(super) mod form;
pub(super) mod reader;
pub(super) mod schema;

pub(crate) use self::form::CallForm;
pub use self::reader::{Call, CallReader};
