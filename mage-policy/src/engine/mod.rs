//! Running a model on one set of kernels, behind a trait that hides which.

mod decoder;
mod frozen;
mod guarded;
mod head;
mod interface;
mod memory;
mod muon;
mod open;
mod plan;
mod rollout;
mod scheduler;
mod scoring;
mod state;
mod trace;

pub(crate) use self::interface::{Engine, Pass, Set};
pub use self::memory::Footprint;
pub(crate) use self::open::open;
pub(crate) use self::plan::plan;
pub(crate) use self::scheduler::Stream;
pub use self::scoring::distinct_tokens;
