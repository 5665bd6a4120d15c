//! The `mage` command, end to end.

mod bad_input;
mod commands;
mod learning;
mod resume;
