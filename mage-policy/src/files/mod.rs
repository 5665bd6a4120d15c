//! A model's files: on the hub, as safetensors, and as JSON.

pub(crate) mod documents;
pub(crate) mod hub;
pub(crate) mod tensors;
