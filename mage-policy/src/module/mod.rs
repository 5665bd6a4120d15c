//! Language models as Burn modules: the trait that a policy needs, and the built-in families.

mod attention;
mod causal_lm;
mod context;
mod convolution;
mod decoder;
mod delta;
mod encoder;
pub(crate) mod host;
mod layers;
mod matmul;
mod outliner;
mod stage;

pub use self::causal_lm::{CausalLm, Trainable};
pub use self::context::Context;
pub(crate) use self::context::{LayerCache, indices, matrix};
pub use self::decoder::Decoder;
pub(crate) use self::encoder::{Encoder, EncoderShape};
pub(crate) use self::outliner::Outline;
pub(crate) use self::stage::TokenStage;
