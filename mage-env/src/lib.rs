//! Text environments and two-player games for language agents.

mod env;
mod error;
pub mod seed;

pub use env::{Call, Env, Observation, Opening, Outcome, Reset, SLOT, Seat, Split, Step};
pub use error::Error;
