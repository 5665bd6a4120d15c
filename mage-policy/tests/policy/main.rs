//! The crate through its public interface, as one binary so that it is linked once.

mod burn_policy;
mod calls;
mod common;
mod decoding;
mod embedder;
mod families;
mod files;
mod folders;
mod gpu;
mod gradients;
mod hidden;
#[cfg(feature = "hub")]
mod hub;
mod induction;
mod inputs;
mod last_layers;
mod layering;
mod optimiser;
mod planning;
mod quantised;
mod sampling;
mod shared_base;
mod storage;
mod tools;
mod transformers;
