//! Running a model, on tuned kernels or as a Burn module, behind a trait that hides which.

mod footprint;
mod interface;
pub(crate) mod module;
mod open;
mod scoresheet;
mod state;
mod tuned;

pub use self::footprint::Footprint;
pub(crate) use self::interface::{Engine, Pass, Set, Stream};
pub(crate) use self::module::download;
pub(crate) use self::open::EnginePlan;
pub use self::scoresheet::distinct_tokens;
