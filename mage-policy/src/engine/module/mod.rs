//! The engine for any Burn module: Burn differentiates it, and its cache is plain tensors.

mod batches;
mod executor;
mod forward;
mod plan;
mod sampling;
mod scoring;
mod skeleton;
mod storage;

pub(crate) use self::executor::ModuleState;
pub(crate) use self::plan::ModuleDesign;
pub(crate) use self::skeleton::Skeleton;
pub(crate) use self::storage::download;
