//! The `mage` command, end to end.

mod bad_input;
mod commands;
mod compare;
mod cuda;
mod format;
mod learning;
mod play;
mod ranks;
mod report;
mod resume;
