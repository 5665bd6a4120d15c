//! What a set of kernels keeps of a model between passes.

use serde::{Deserialize, Serialize};

use super::adamw::AdamStep;
use crate::error::Result;
use crate::model::spec::Id;
use crate::peers::Peers;

/// Gives a tensor's values when its turn comes, so that no second copy of a model is held.
pub(crate) type Values<'a> = &'a dyn Fn(Id) -> Result<Vec<f32>>;

/// Gives a model's initial values. Each tensor is asked for once, in order.
pub(crate) type ReadTensor<'a> = &'a mut dyn FnMut(Id) -> Result<Vec<f32>>;

/// What is kept of each tensor that trains, beside its weights.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kept {
    Reference,
    /// One of AdamW's two moments.
    Moment(usize),
}

/// How one matmul implementation for tensor cores did on sizes that fit no tile.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StrategyCheck {
    /// The implementation: cuBLAS, or our own kernel.
    pub name: String,
    /// The matmuls that it ran. Some sizes may not suit it.
    pub matmuls: usize,
    /// The matmuls that gave a wrong result, or wrote outside it.
    pub wrong: usize,
}

/// What a device offers for tensors to go from rank to rank without passing through the host.
#[derive(Serialize, Deserialize)]
pub(crate) struct LinkOffer {
    /// Tells it from every other device.
    pub device: String,
    /// How it holds its tensors. Every rank's must be the same.
    pub form: String,
    /// Why it cannot after all.
    pub obstacle: Option<String>,
}

/// The weights, the reference and the optimiser's moments. A tensor that another rank owns has no
/// moments here, and a step leaves it alone.
pub(crate) trait Weights: Send + Sync + 'static {
    type Gradient: Send + Sync;

    /// Has the kernels read the reference, if there is one, or else the present weights.
    fn select(&mut self, reference: bool);

    fn zero_gradient(&self) -> Self::Gradient;
    fn add_gradient(&self, total: &mut Self::Gradient, part: &Self::Gradient);
    /// Adds up the gradients of parallel lanes. It keeps their order, so that a run repeats bit for bit.
    fn gather_gradients(
        &self,
        total: &mut Option<Self::Gradient>,
        parts: impl Iterator<Item = Self::Gradient>,
    ) {
        for part in parts {
            match total {
                Some(total) => self.add_gradient(total, &part),
                None => *total = Some(part),
            }
        }
    }
    fn read_gradient(&self, gradient: &Self::Gradient, id: Id) -> Result<Vec<f32>>;
    fn write_gradient(&self, gradient: &mut Self::Gradient, values: Values<'_>) -> Result<()>;
    fn squared_norm(&self, gradient: &Self::Gradient) -> Result<f64>;

    fn step(&mut self, gradient: &Self::Gradient, step: AdamStep);
    /// Forgets the moments and the reference. The present weights may become the new one.
    fn restart(&mut self, keep_reference: bool);

    fn has(&self, kept: Kept) -> bool;
    /// What is kept of a tensor, or with `None` its weights.
    fn read(&self, kept: Option<Kept>, id: Id) -> Result<Vec<f32>>;
    /// Writes the present weights of the tensors that train. Each is asked for once, in order.
    fn replace(&mut self, values: Values<'_>) -> Result<()>;
    fn restore(&mut self, kept: Kept, values: Values<'_>) -> Result<()>;

    /// Tries each way that the device has to multiply on tensor cores.
    fn strategies(&self) -> Result<Vec<StrategyCheck>> {
        Ok(Vec::new())
    }

    fn offer(&self) -> Option<LinkOffer> {
        None
    }
    /// Joins the devices of all ranks, whose offers agree, or says why not. The next two need it.
    fn link(&mut self, _peers: &dyn Peers) -> std::result::Result<(), String> {
        Err("this back end has no link".into())
    }
    /// Leaves each owner with the sum of its tensors' gradients, and with no other.
    fn reduce(&self, _gradient: &mut Self::Gradient) -> Result<()> {
        Ok(())
    }
    /// Gives every rank the weights of their owners.
    fn broadcast(&mut self) -> Result<()> {
        Ok(())
    }
}
