//! The processes that share a run: one alone, or the ranks of an MPI job.

use mage_policy::Peers;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// Where launchers put the number of ranks: Open MPI, MPICH and its kin, and Slurm's `srun`.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// What a rank sends to the others: a value, or why it has failed.
type RankMessage<T> = std::result::Result<T, String>;

#[derive(Debug, thiserror::Error)]
#[error("rank {rank} failed: {cause}")]
struct RankFailed {
    rank: usize,
    cause: String,
}

/// The job that this process was launched in: MPI's, or itself alone.
///
/// Dropping a job of several ranks ends them all, so that a rank that fails leaves none waiting for
/// it: call [`Job::leave`] when all is well.
#[derive(Debug)]
pub struct Job(Ranks);

impl Job {
    /// Joins it. Without the Cargo feature `mpi`, being one of several ranks is an error.
    pub fn join() -> Result<Self> {
        let launched = SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
        // PMIx gives a rank but no size. Without MPI, rank 0 cannot be told from a lone process.
        let pmix =
            std::env::var("PMIX_RANK").is_ok_and(|rank| cfg!(feature = "mpi") || rank != "0");
        Ok(Self(match launched {
            Some(2..) => transport::join(launched)?,
            None if pmix => transport::join(None)?,
            _ => Ranks::ALONE,
        }))
    }

    /// This process's place in it.
    pub fn ranks(&self) -> Ranks {
        self.0
    }

    /// Waits for the other ranks, and ends the job in good order.
    pub fn leave(mut self) {
        if std::mem::replace(&mut self.0, Ranks::ALONE).size > 1 {
            transport::leave();
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.0.size > 1 {
            transport::abort();
        }
    }
}

/// The process group that trains one policy, as one of its ranks sees it. While its [`Job`] lasts,
/// every rank must make the same calls in the same order, from the thread that joined.
#[derive(Clone, Copy, Debug)]
pub struct Ranks {
    rank: usize,
    size: usize,
    local_rank: usize,
    /// The lowest rank on this machine.
    machine: usize,
}

impl Ranks {
    pub(crate) const ALONE: Self = Self { rank: 0, size: 1, local_rank: 0, machine: 0 };

    /// Counted from 0. Rank 0 writes the run folder.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's number among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// How many ranks, this one included, have chosen the same `device`. Every rank must ask.
    pub fn sharing(&self, device: &mage_policy::Device) -> Result<usize> {
        let own = (self.machine, device.backend.to_string(), device.id.clone());
        Ok(self.gather(own.clone())?.iter().filter(|&other| *other == own).count())
    }

    /// This rank's share of `count` items, which are dealt out in turn.
    pub(crate) fn share(&self, count: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        (self.rank..count).step_by(self.size)
    }

    /// Where item `index` is in this rank's share, if it is there.
    pub(crate) fn place(&self, index: usize) -> Option<usize> {
        (index % self.size == self.rank).then_some(index / self.size)
    }

    /// Every rank's `value`, in order of rank. It fails if one of them is telling of its failure.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        if self.size == 1 { Ok(vec![value]) } else { self.exchange(Ok(value)) }
    }

    fn exchange<T: Serialize + DeserializeOwned>(&self, own: RankMessage<T>) -> Result<Vec<T>> {
        let all = || -> serde_json::Result<Vec<RankMessage<serde_json::Value>>> {
            let messages = transport::gather(&serde_json::to_vec(&own)?);
            messages.iter().map(|message| serde_json::from_slice(message)).collect()
        };
        let garbled = |error| Error::Failed(format!("ranks cannot share a figure: {error}"));
        let heard = |(rank, message): (usize, RankMessage<_>)| {
            message.map_err(|cause| Error::failed(RankFailed { rank, cause }))
        };
        let values = all().map_err(garbled)?.into_iter().enumerate().map(heard);
        let values = values.collect::<Result<Vec<_>>>()?;
        values.into_iter().map(|value| serde_json::from_value(value).map_err(garbled)).collect()
    }

    /// Ends work that every rank does, and that only gathers. If it failed on one, it has on all.
    pub(crate) fn agree<T>(&self, result: Result<T>) -> Result<T> {
        let is_heard =
            matches!(&result, Err(Error::Caused { source, .. }) if source.is::<RankFailed>());
        if self.size == 1 || is_heard {
            return result;
        }
        let all = self.exchange(result.as_ref().map(drop).map_err(Error::to_string));
        result.and_then(|value| all.map(|_| value))
    }

    /// Undoes [`Ranks::share`]: from one value for each item of this rank's, one for every item.
    pub(crate) fn collect<T: Serialize + DeserializeOwned>(&self, own: Vec<T>) -> Result<Vec<T>> {
        let mut shares: Vec<_> = self.gather(own)?.into_iter().map(Vec::into_iter).collect();
        Ok((0..self.size).cycle().map_while(|rank| shares[rank].next()).collect())
    }

    /// Makes each rank's `values` the sum of them all.
    pub(crate) fn sum(&self, values: &mut [f32]) {
        if self.size > 1 {
            transport::sum(values);
        }
    }
}

impl Peers for Ranks {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_gather(&self, message: &[u8]) -> Vec<Vec<u8>> {
        if self.size > 1 { transport::gather(message) } else { vec![message.into()] }
    }

    fn reduce(&self, root: usize, values: &mut [f32]) {
        if self.size > 1 {
            transport::reduce(root, values);
        }
    }

    fn broadcast(&self, root: usize, values: &mut [f32]) {
        if self.size > 1 {
            transport::broadcast(root, values);
        }
    }
}

#[cfg(feature = "mpi")]
mod transport {
    use std::cell::RefCell;
    use std::mem::ManuallyDrop;

    use mpi::collective::SystemOperation;
    use mpi::datatype::PartitionMut;
    use mpi::environment::Universe;
    use mpi::topology::SimpleCommunicator;
    use mpi::traits::{Communicator, CommunicatorCollectives, Root};

    use super::{Error, Ranks, Result};

    /// Floats in one collective, which bounds its buffer and keeps its count within an `int`.
    const CHUNK: usize = 1 << 24;

    thread_local! {
        /// Dropping it waits for every rank, which only `leave` may do.
        static UNIVERSE: RefCell<Option<ManuallyDrop<Universe>>> = const { RefCell::new(None) };
    }

    pub fn join(launched: Option<usize>) -> Result<Ranks> {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled)
            .ok_or_else(|| Error::Failed("this process has already joined its MPI job".into()))?;
        let world = universe.world();
        UNIVERSE.set(Some(ManuallyDrop::new(universe)));
        let size = world.size() as usize;
        if let Some(launched) = launched.filter(|&launched| launched != size) {
            return Err(Error::Input(format!(
                "{launched} ranks were launched, but MPI sees {size}: use the launcher of the MPI \
                 that mage was built with, or `srun --mpi=pmix`"
            )));
        }
        let local = world.split_shared(world.rank());
        let mut machine = 0_i32;
        local.all_reduce_into(&world.rank(), &mut machine, SystemOperation::min());
        let [rank, local_rank, machine] = [world.rank(), local.rank(), machine].map(|n| n as usize);
        if size == 1 {
            drop(local);
            leave();
        }
        Ok(Ranks { rank, size, local_rank, machine })
    }

    pub fn gather(message: &[u8]) -> Vec<Vec<u8>> {
        let world = SimpleCommunicator::world();
        let mut lengths = vec![0_i32; world.size() as usize];
        world.all_gather_into(&(message.len() as i32), &mut lengths[..]);
        let starts: Vec<i32> = lengths
            .iter()
            .scan(0, |end, length| Some(std::mem::replace(end, *end + length)))
            .collect();
        let mut all = vec![0_u8; lengths.iter().sum::<i32>() as usize];
        let mut parts = PartitionMut::new(&mut all[..], &lengths[..], &starts[..]);
        world.all_gather_varcount_into(message, &mut parts);
        let part = |(&start, &length)| all[start as usize..][..length as usize].to_vec();
        starts.iter().zip(&lengths).map(part).collect()
    }

    pub fn sum(values: &mut [f32]) {
        let world = SimpleCommunicator::world();
        for chunk in values.chunks_mut(CHUNK) {
            let own = chunk.to_vec();
            world.all_reduce_into(&own[..], chunk, SystemOperation::sum());
        }
    }

    pub fn reduce(root: usize, values: &mut [f32]) {
        let world = SimpleCommunicator::world();
        let process = world.process_at_rank(root as i32);
        for chunk in values.chunks_mut(CHUNK) {
            if world.rank() == root as i32 {
                process.reduce_into_root(&chunk.to_vec()[..], chunk, SystemOperation::sum());
            } else {
                process.reduce_into(&*chunk, SystemOperation::sum());
            }
        }
    }

    pub fn broadcast(root: usize, values: &mut [f32]) {
        let world = SimpleCommunicator::world();
        for chunk in values.chunks_mut(CHUNK) {
            world.process_at_rank(root as i32).broadcast_into(chunk);
        }
    }

    pub fn leave() {
        drop(UNIVERSE.take().map(ManuallyDrop::into_inner));
    }

    pub fn abort() {
        SimpleCommunicator::world().abort(1)
    }
}

/// Without MPI no job has a second rank, so only `join` is ever called.
#[cfg(not(feature = "mpi"))]
mod transport {
    use super::{Error, Ranks, Result};

    pub fn join(launched: Option<usize>) -> Result<Ranks> {
        let launched = launched.map_or("several".into(), |size| size.to_string());
        Err(Error::Input(format!(
            "this is one of {launched} ranks, but MPI is not compiled in: \
             turn on the Cargo feature `mpi`"
        )))
    }

    pub fn gather(message: &[u8]) -> Vec<Vec<u8>> {
        vec![message.to_vec()]
    }

    pub fn sum(_: &mut [f32]) {}

    pub fn reduce(_: usize, _: &mut [f32]) {}

    pub fn broadcast(_: usize, _: &mut [f32]) {}

    pub fn leave() {}

    pub fn abort() {}
}
