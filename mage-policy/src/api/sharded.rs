//! Saving a model whose tensors lie on several ranks. Rank 0 asks for each as it writes it, so the
//! files are those that one rank would write.

use super::model::Model;
use crate::engine::Set;
use crate::error::{Error, Result};
use crate::kernels::Kept;
use crate::model::spec::Id;
use crate::peers::Peers;
use crate::peers::gather;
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
        let is_rounded = settings.device.half().is_some() && settings.precision != Precision::F32;
        !spec.is_owned
            && SHARDED.contains(&set)
            && (set != Set::Weights || is_rounded && spec.is_large())
    }

    /// A tensor that this rank has.
    pub(super) fn read(&self, set: Set, id: Id) -> Result<Vec<f32>> {
        if self.is_elsewhere(set, id) { Err(only_a_shard()) } else { self.engine.read(set, id) }
    }

    /// Runs `work`, which can read any tensor while the other ranks [lend](Self::lend) theirs.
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

    pub(super) fn lend(&self) -> Result<()> {
        let Some(peers) = self.peers() else { return Ok(()) };
        while let Some((place, id)) = gather::<Wanted>(peers, &None)?[0] {
            self.pass_on(peers, SHARDED[place], id)?;
        }
        Ok(())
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

pub(super) fn only_a_shard() -> Error {
    Error::Input(
        "this rank holds only a shard of the model: load the run's checkpoint, which is whole"
            .into(),
    )
}
