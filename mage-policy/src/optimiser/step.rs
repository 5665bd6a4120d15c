//! One step of AdamW or Muon.

use super::muon;
use super::shards::Shards;
use crate::error::Result;
use crate::kernels::{AdamStep, Weights};
use crate::model::spec::Spec;
use crate::policy::AdamW;

/// Step number `count`, from 1. Returns the gradient's norm, and takes no step unless that is finite.
pub(crate) fn step<W: Weights>(
    weights: &mut W,
    specs: &[Spec],
    mut gradient: W::Gradient,
    settings: &AdamW,
    count: u64,
    mut shards: Option<&mut Shards>,
) -> Result<f32> {
    let squared_norm = match &mut shards {
        Some(shards) => shards.reduce(weights, &mut gradient)?,
        None => weights.squared_norm(&gradient)?,
    };
    let norm = squared_norm.sqrt() as f32;
    if norm.is_finite() {
        let step = AdamStep::new(settings, count, norm);
        match settings.muon {
            true => muon::step(weights, specs, &gradient, step)?,
            false => weights.step(&gradient, step),
        }
        shards.map(|shards| shards.broadcast(weights)).transpose()?;
    }
    Ok(norm)
}
