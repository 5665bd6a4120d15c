//! Opponents and exact values for Kuhn poker.

mod cfr;
mod exploitability;
mod families;
mod names;
mod reference;
mod strategy;

pub(crate) use exploitability::{decisions, exploitability};
pub use reference::{KuhnReference, kuhn_best_reply, kuhn_reference};
