//! Opponents and exact values for Kuhn poker.

mod cfr;
mod names;
mod reference;
mod strategy;

pub(crate) use names::ROSTER;
pub use reference::{KuhnReference, kuhn_best_reply, kuhn_reference};
