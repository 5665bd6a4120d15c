//! Reading and editing a model's weights, which may be sharded over several ranks. To save them, rank 0
//! asks for each tensor as it writes it, so the files are those that one rank would write.

use std::collections::BTreeMap;

use super::model::{Model, only_a_shard};
use crate::engine::Set;
use crate::error::{Error, Result};
use crate::kernels::Kept;
use crate::model::spec::{self, Id};
use crate::peers::{Peers, gather};
use crate::policy::TrainedWeights;
use crate::settings::Precision;

/// The sets that have shards. A request names one by its place here.
const SHARDED: [Set; 3] = [Set::Weights, Set::Kept(Kept::Moment(0)), Set::Kept(Kept::Moment(1))];

/// A set and a tensor of it, or none once rank 0 has finished.
type Wanted = Option<(usize, Id)>;

impl Model {
    /// Has it stop working with the other ranks, as when training has ended. It can still answer,
    /// but can neither learn nor give what only they hold.
    pub fn leave_peers(&mut self) {
        self.has_left_peers |= self.peers().is_some();
        self.settings.peers = None;
    }

    pub(super) fn peers(&self) -> Option<&dyn Peers> {
        self.settings.peers.as_deref().filter(|_| self.settings.training && !self.settings.portable)
    }

    /// Whether only another rank has this tensor exactly.
    fn is_elsewhere(&self, set: Set, id: Id) -> bool {
        let spec = &self.specs[id];
        let settings = &self.settings;
        let is_rounded = settings.device.half.is_some() && settings.precision != Precision::F32;
        !spec.is_owned
            && SHARDED.contains(&set)
            && (set != Set::Weights || is_rounded && spec.is_large())
    }

    /// A tensor that this rank has.
    pub(super) fn read(&self, set: Set, id: Id) -> Result<Vec<f32>> {
        if self.is_elsewhere(set, id) { Err(only_a_shard()) } else { self.engine.read(set, id) }
    }

    /// Runs `work`, which can read any tensor while the other ranks [lend](TrainedWeights::lend_shard) theirs.
    pub(super) fn with_all_shards(
        &self,
        work: impl FnOnce(&dyn Fn(Set, Id) -> Result<Vec<f32>>) -> Result<()>,
    ) -> Result<()> {
        let Some(peers) = self.peers() else { return work(&|set, id| self.read(set, id)) };
        if peers.rank() > 0 {
            return Err(Error::Input(
                "rank 0 saves a sharded model, while the rest lend their shards".into(),
            ));
        }
        let done = work(&|set, id| match SHARDED.iter().position(|&sharded| sharded == set) {
            Some(place) if self.is_elsewhere(set, id) => {
                gather::<Wanted>(peers, &Some((place, id)))?;
                self.pass_on(peers, set, id)
            }
            _ => self.engine.read(set, id),
        });
        gather::<Wanted>(peers, &None).and(done)
    }

    /// Lends the gradient or the weights of the tensors that train to `edit`, as one list.
    fn edit(&mut self, set: Set, edit: &mut dyn FnMut(&mut [f32])) -> Result<()> {
        self.check_training()?;
        let mut all = Vec::new();
        let mut places = BTreeMap::new();
        for (id, spec) in spec::trained(&self.specs) {
            places.insert(id, all.len()..all.len() + spec.len());
            all.extend(self.engine.read(set, id)?);
        }
        edit(&mut all);
        self.engine.write(set, &|id| Ok(all[places[&id].clone()].to_vec()))
    }

    /// A tensor as its owner has it.
    fn pass_on(&self, peers: &dyn Peers, set: Set, id: Id) -> Result<Vec<f32>> {
        let spec = &self.specs[id];
        let mut values =
            if spec.is_owned { self.engine.read(set, id)? } else { vec![0.0; spec.len()] };
        peers.broadcast(spec.owner, &mut values);
        Ok(values)
    }
}

impl TrainedWeights for Model {
    fn edit_weights(&mut self, edit: &mut dyn FnMut(&mut [f32])) -> Result<()> {
        self.edit(Set::Weights, edit)?;
        // Only a tensor's owner has edited it exactly.
        if self.is_sharded() { self.engine.share_weights() } else { Ok(()) }
    }

    fn edit_gradient(&mut self, edit: &mut dyn FnMut(&mut [f32])) -> Result<()> {
        self.edit(Set::Gradient, edit)
    }

    fn checksum(&self) -> Option<u64> {
        Some(u64::from(self.base_checksum) << 32 | u64::from(self.trained_checksum))
    }

    fn is_sharded(&self) -> bool {
        self.peers().is_some()
    }

    fn lend_shard(&self) -> Result<()> {
        let Some(peers) = self.peers() else { return Ok(()) };
        while let Some((place, id)) = gather::<Wanted>(peers, &None)?[0] {
            self.pass_on(peers, SHARDED[place], id)?;
        }
        Ok(())
    }
}
