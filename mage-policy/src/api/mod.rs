//! What callers hold: a model's description, the model itself, its files, and a check of a device.

mod base;
pub(crate) mod blueprint;
pub(crate) mod burn_policy;
mod checkpoint;
pub(crate) mod critic;
pub(crate) mod diagnosis;
pub(crate) mod embedder;
mod export;
pub(crate) mod model;
mod references;
mod sharded;
mod shared_base;
