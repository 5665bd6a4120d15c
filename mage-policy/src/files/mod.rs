//! A model's files: on the hub, as safetensors, and as JSON.

pub(crate) mod adapter;
pub(crate) mod documents;
#[cfg(feature = "hub")]
mod download;
pub(crate) mod hub;
pub(crate) mod tensors;
