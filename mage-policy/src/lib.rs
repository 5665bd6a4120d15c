//! Language models that sample and learn. They know no game and no loss: the caller is handed each
//! sampled token's log-probability and entropy, and answers with the loss's derivatives.
//!
//! A [`Blueprint`] names the weights: random ones, a Hugging Face model or a saved state.
//! [`Model::load`] puts them on a [`Device`]. The Llama family runs on a tuned engine, which computes
//! each distinct token once, and the other families as a Burn module, [`Decoder`]. The Cargo features
//! `cuda` and `wgpu` add the GPU back ends. [`BurnPolicy`] trains a module of your own, on any of
//! Burn's. An [`Embedder`] turns texts into vectors, for retrieval.
//!
//! ```
//! use mage_policy::{AdamW, Blueprint, Decoding, Model, Policy, Request};
//! use mage_policy::{Sample, Sampling, Score, Settings, Tiny};
//!
//! let blueprint = Blueprint::tiny(&Tiny::default(), ["Left or right?", "left", "right"], 0)?;
//! let mut model = Model::load(blueprint, &Settings::default())?;
//! let prompt = model.encode("Left or right?")?;
//! let choices = ["left".to_string(), "right".to_string()];
//! let decoding = Decoding::one_of(&choices);
//!
//! // Imitate one answer: the loss is minus its log-probability.
//! let response = model.spell("right", &decoding)?;
//! for _ in 0..10 {
//!     let samples = [Sample { prompt: &prompt, response: &response }];
//!     model.backward(&samples, 1.0, &|_, _, _| Score { logprob: -1.0, entropy: 0.0 })?;
//!     model.step(&AdamW::new(0.01))?;
//! }
//! let answers = model.sample(&[Request::new(&prompt, decoding, 7)], &Sampling::new(0.5))?;
//! assert_eq!(answers[0].answer, "right");
//! # Ok::<(), mage_policy::Error>(())
//! ```

mod api;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use kernels::cpu::bench;
mod device;
mod engine;
mod error;
mod files;
mod kernels;
mod model;
mod module;
mod optimiser;
mod peers;
mod policy;
mod settings;
mod text;

pub use api::blueprint::Blueprint;
pub use api::burn_policy::BurnPolicy;
pub use api::critic::Critic;
pub use api::diagnosis::{Check, Diagnosis};
pub use api::embedder::Embedder;
pub use api::model::Model;
/// The version of Burn that a [`CausalLm`] is written in.
pub use burn;
pub use device::{Backend, Device};
pub use engine::{Footprint, distinct_tokens};
pub use error::Error;
pub use files::hub::OnDownload;
pub use kernels::StrategyCheck;
pub use model::tiny::Tiny;
pub use module::{CausalLm, Context, Decoder, Trainable};
pub use peers::Peers;
pub use policy::{AdamW, Chat, Decoding, Loss, Policy, Request, Response, Sample, Sampling};
pub use policy::{Adapters, Batching, HiddenStates, TrainedWeights};
pub use policy::{Listener, Score, Scores, Support};
pub use settings::{Moments, Precision, Settings};
pub use text::calls::{Call, CallReader};
