//! Running a model, on tuned kernels or as a Burn module, behind a trait that hides which.

pub(crate) mod autodiff;
mod decoder;
mod frozen;
mod guarded;
mod head;
mod interface;
mod memory;
mod muon;
mod open;
mod optimiser;
mod plan;
mod rollout;
mod scheduler;
mod scoring;
mod shards;
mod state;
mod trace;

pub(crate) use self::autodiff::download;
pub(crate) use self::interface::{Engine, Pass, Set};
pub use self::memory::Footprint;
pub(crate) use self::open::Choice;
pub(crate) use self::scheduler::Stream;
pub use self::scoring::distinct_tokens;
