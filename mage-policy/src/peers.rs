//! The processes that train one model together.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// A process group, as one of its ranks sees it. Every rank makes the same calls in the same order,
/// and a model makes them from the thread that called it.
pub trait Peers: Debug + RefUnwindSafe + Send + Sync {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn size(&self) -> usize;

    /// Every rank's `message`, in order of rank.
    fn all_gather(&self, message: &[u8]) -> Vec<Vec<u8>>;

    /// Sums every rank's `values` into those of the rank `root`.
    fn reduce(&self, root: usize, values: &mut [f32]);

    /// Copies the `values` of the rank `root` to every other rank.
    fn broadcast(&self, root: usize, values: &mut [f32]);
}

/// Every rank's `value`, in order of rank.
pub(crate) fn gather<T: Serialize + DeserializeOwned>(
    peers: &dyn Peers,
    value: &T,
) -> Result<Vec<T>> {
    let exchange = || -> serde_json::Result<Vec<T>> {
        let messages = peers.all_gather(&serde_json::to_vec(value)?);
        messages.iter().map(|message| serde_json::from_slice(message)).collect()
    };
    exchange().map_err(|error| Error::Failed(format!("the ranks are out of step: {error}")))
}
