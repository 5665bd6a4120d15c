//! The engine for the Llama family, which computes each distinct token of a prefix tree once.

mod cache;
mod decoder;
mod draft;
mod executor;
mod memory;
mod plan;
mod sampling;
mod scheduler;
mod scoring;
mod trace;

pub(super) use self::executor::engine;
pub(super) use self::plan::plan;
