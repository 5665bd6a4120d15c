//! Several ranks, each of which takes the steps of the tensors that it owns (ZeRO's first stage).
//!
//! Before a step each owner gets the sum of its tensors' gradients, and after it every rank gets their
//! new weights: from device to device where the devices can be linked, and otherwise through the host.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::Result;
use crate::kernels::{LinkOffer, Weights};
use crate::model::spec::{Id, Spec, per_trained, trained};
use crate::peers::{Peers, gather};
use crate::settings::Settings;

pub(crate) struct Shards {
    peers: Arc<dyn Peers>,
    specs: Arc<[Spec]>,
    /// Decided at the first step, by when the ranks are known to agree.
    is_linked: Option<bool>,
}

impl Shards {
    /// `None` on a single rank, and for a Burn module, which is never sharded.
    pub fn of(specs: &Arc<[Spec]>, settings: &Settings) -> Option<Self> {
        let peers = settings.peers.clone().filter(|_| settings.training && !settings.portable)?;
        Some(Self { peers, specs: specs.clone(), is_linked: None })
    }

    /// Leaves this rank with the sum of its own tensors' gradients, and no other. Returns the squared
    /// norm of the whole sum.
    pub fn reduce<W: Weights>(
        &mut self,
        weights: &mut W,
        gradient: &mut W::Gradient,
    ) -> Result<f64> {
        if self.link(weights)? {
            weights.reduce(gradient)?;
        } else {
            let mut sums = vec![None; self.specs.len()];
            for (id, spec) in trained(&self.specs) {
                let mut values = weights.read_gradient(gradient, id)?;
                self.peers.reduce(spec.owner, &mut values);
                sums[id] = spec.is_owned.then_some(values);
            }
            weights.write_gradient(gradient, &|id| Ok(self.or_zeros(&sums, id)))?;
        }
        // As bits, since JSON has no number that is not finite.
        let norms = gather(&*self.peers, &weights.squared_norm(gradient)?.to_bits())?;
        Ok(norms.into_iter().map(f64::from_bits).sum())
    }

    /// Gives every rank the weights of their owners.
    pub fn broadcast<W: Weights>(&mut self, weights: &mut W) -> Result<()> {
        if self.link(weights)? {
            return weights.broadcast();
        }
        let read = |id, spec: &Spec| spec.is_owned.then(|| weights.read(None, id));
        let own = per_trained(&self.specs, read).into_iter().map(|own| own.flatten().transpose());
        let own = own.collect::<Result<Vec<_>>>()?;
        weights.replace(&|id| {
            let mut values = self.or_zeros(&own, id);
            self.peers.broadcast(self.specs[id].owner, &mut values);
            Ok(values)
        })
    }

    fn or_zeros(&self, own: &[Option<Vec<f32>>], id: Id) -> Vec<f32> {
        own[id].clone().unwrap_or_else(|| vec![0.0; self.specs[id].len()])
    }

    /// Whether the devices are linked. Where some offered to be and they are not, rank 0 says why.
    fn link<W: Weights>(&mut self, weights: &mut W) -> Result<bool> {
        if let Some(is_linked) = self.is_linked {
            return Ok(is_linked);
        }
        let offers = gather(&*self.peers, &weights.offer())?;
        let mut obstacle = obstacle(&offers);
        if obstacle.is_none() {
            let failures = gather(&*self.peers, &weights.link(&*self.peers).err())?;
            obstacle = failures.into_iter().flatten().next();
        }
        let speaks = self.peers.rank() == 0 && offers.iter().any(Option::is_some);
        if let Some(cause) = obstacle.as_ref().filter(|_| speaks) {
            log::warn!("gradients go through the host by MPI, and not by NCCL: {cause}");
        }
        Ok(*self.is_linked.insert(obstacle.is_none()))
    }
}

fn obstacle(offers: &[Option<LinkOffer>]) -> Option<String> {
    let mut devices = BTreeSet::new();
    offers.iter().enumerate().find_map(|(rank, offer)| match (offer, &offers[0]) {
        (None, _) | (_, None) => Some(format!("rank {rank} is not on CUDA")),
        (Some(LinkOffer { obstacle: Some(cause), .. }), _) => {
            Some(format!("on rank {rank}, {cause}"))
        }
        (Some(own), _) if !devices.insert(&own.device) => {
            Some(format!("rank {rank} shares its GPU with another"))
        }
        (Some(own), Some(first)) => (own.form != first.form)
            .then(|| format!("rank 0 runs in {}, and rank {rank} in {}", first.form, own.form)),
    })
}
