//! The steps that the decoder is written in, each with its backward pass, and their two sets.
//!
//! `gpu` fuses each step into a few launches. [`cpu`] composes each from plain operations.

mod adamw;
pub(crate) mod cpu;
#[cfg(feature = "cubecl")]
pub(crate) mod gpu;
mod interface;
mod per_tensor;
mod weights;

pub(crate) use self::adamw::AdamStep;
pub(crate) use self::interface::*;
pub(crate) use self::per_tensor::{PerTensor, Storage, Trained};
pub use self::weights::StrategyCheck;
pub(crate) use self::weights::{Kept, LinkOffer, ReadTensor, Values, Weights};
