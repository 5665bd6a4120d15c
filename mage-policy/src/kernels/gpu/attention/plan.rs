//! The tables that tell attention's kernels who sees whom. They are uploaded once for all layers.

use std::collections::HashSet;

use cubecl::prelude::*;

use super::tables::PathsLaunch;
use super::tiling::{RUN, Tiling};
use super::viewers::Viewers;
use crate::kernels::gpu::cost::Cost;
use crate::kernels::gpu::device::Gpu;
use crate::kernels::gpu::memory::Mat;
use crate::model::sharing::{self, Chain, MOST_QUERIES, Reader};
use crate::model::slice::Slice;

/// With fewer blocks than this, long paths are split so that the whole device reads keys.
const BUSY: usize = 512;
/// The fewest keys worth a block of their own.
const SPLIT_KEYS: usize = 128;
/// Chains of more vectors than this fill their own tiles, and gain little from sharing.
const SHORT_CHAIN: usize = 16;
/// Reading shared keys together is worth a launch if it leaves no more than this share of the reads.
const WORTHWHILE: f64 = 0.9;
/// The operations of a softmax for each score, about.
const SOFTMAX: usize = 6;

pub(crate) struct AttentionPlan {
    /// Each query's depth.
    pub depths: Mat,
    /// The row that each query's own key and value are in.
    pub slots: Mat,
    /// The keys that several chains read together, if they do.
    pub(super) shared: Option<Walks>,
    /// All the others.
    pub(super) unshared: Walks,
    /// For a backward pass.
    pub(super) viewers: Option<Viewers>,
    is_cached: bool,
}

/// What the blocks of one launch read.
pub(super) struct Walks {
    pub tiling: Tiling,
    /// These two are laid out as [`Paths`](super::tables::Paths) says.
    pub tiles: Mat,
    pub runs: Mat,
    /// How many blocks share each tile's keys.
    pub splits: usize,
    /// The keys that the tiles read between them.
    keys: usize,
    readers: Vec<Reader>,
    depths: Vec<u32>,
}

impl AttentionPlan {
    pub(in crate::kernels::gpu) fn new<R: Runtime>(
        gpu: &Gpu<R>,
        slice: &Slice<'_>,
        queries: &[u32],
        learns: bool,
    ) -> Self {
        let depths: Vec<u32> =
            queries.iter().map(|&node| slice.tree.depths[node as usize]).collect();
        let slots: Vec<u32> = queries.iter().map(|&node| slice.slot(node)).collect();
        let paths = slice.paths();
        let chains = |most: usize| {
            let mut next = 0;
            let whole = queries.chunk_by(|&a, &b| slice.leads_to(a, b));
            let chain = |nodes: &[u32]| {
                next += nodes.len();
                Chain { queries: next - nodes.len()..next, path: paths(nodes[nodes.len() - 1]) }
            };
            whole.flat_map(|nodes| nodes.chunks(most)).map(chain).collect::<Vec<_>>()
        };
        let heads = gpu.design.shape.heads;
        let group = heads.queries / heads.key_values;
        let alone: Vec<Reader> = chains(usize::MAX).iter().map(|chain| chain.alone(0)).collect();
        let usual = queries.len() * group / alone.len();
        let tiling = Tiling::new(gpu, usual, learns);

        let mut shared = None;
        let mut unshared = alone;
        let most = (Tiling::sharing(gpu, usize::MAX / 2).vectors / group).min(MOST_QUERIES);
        if slice.is_cached() && usual <= SHORT_CHAIN.max(group) && most > 1 {
            // A tile computes every score of its vectors, so a larger one must save reads.
            for (most, share) in [(most / 2, WORTHWHILE), (most, 0.97)] {
                let [together, rest] = sharing::share(&chains(most), most);
                let before = sharing::keys(&unshared) + shared.as_deref().map_or(0, sharing::keys);
                let after = sharing::keys(&together) + sharing::keys(&rest);
                let share = if shared.is_some() { share } else { WORTHWHILE };
                if after as f64 <= share * before as f64 {
                    shared = Some(together);
                    unshared = rest;
                }
            }
        }
        let shared = shared.map(|readers| {
            let largest = readers.iter().map(|reader| reader.queries.len()).fold(1, usize::max);
            Walks::new(gpu, Tiling::sharing(gpu, largest * group), readers, &depths)
        });
        Self {
            depths: gpu.table(&depths),
            slots: gpu.table(&slots),
            shared,
            unshared: Walks::new(gpu, tiling, unshared, &depths),
            viewers: learns.then(|| Viewers::new(gpu, slice, &slots, tiling.by_keys())),
            is_cached: slice.is_cached(),
        }
    }

    pub(super) fn paths<R: Runtime>(&self, walks: &Walks) -> PathsLaunch<R> {
        PathsLaunch::new(walks.tiles.array(), walks.runs.array(), self.depths.array())
    }

    /// Of a launch over `walks` that takes this many `matmuls` for each score. It moves `mats`, and
    /// reads `keys` and values like them.
    pub(super) fn cost(&self, walks: &Walks, matmuls: usize, keys: &Mat, mats: &[&Mat]) -> Cost {
        let t = walks.tiling;
        let scores = walks.pairs() * t.group * t.key_values;
        let mut cost = Cost::over(0, mats.iter().copied())
            .multiplying(2 * matmuls * t.dim * scores, t.cores.is_some())
            .multiplying(SOFTMAX * scores, false);
        let row = 2 * keys.stored_bytes() / keys.rows;
        if self.is_cached {
            cost.cache_read = walks.keys * row;
            let readers =
                self.shared.iter().chain([&self.unshared]).flat_map(|walks| &walks.readers);
            let rows = readers.flat_map(|reader| &reader.runs).flat_map(|run| run.rows.clone());
            if !t.shares {
                cost.cache_distinct = rows.collect::<HashSet<u32>>().len() * row;
            }
        }
        cost.bytes += if self.is_cached { cost.cache_read } else { keys.rows * row };
        cost
    }
}

impl Walks {
    fn new<R: Runtime>(gpu: &Gpu<R>, tiling: Tiling, readers: Vec<Reader>, depths: &[u32]) -> Self {
        let group = tiling.group;
        let mut tiles = Vec::new();
        let mut runs = Vec::new();
        let mut longest = 0;
        let mut keys = 0;
        for Reader { queries, runs: whole } in &readers {
            let first_run = runs.len();
            for run in whole {
                for row in run.rows.clone().step_by(RUN) {
                    let length = (run.rows.end - row).min(RUN as u32);
                    runs.push([row, (run.depth + row - run.rows.start) << 5 | length, run.seen_by]);
                }
            }
            let end = queries.end * group;
            for vector in (queries.start * group..end).step_by(tiling.vectors) {
                let count = tiling.vectors.min(end - vector);
                let depths = &depths[vector / group..=(vector + count - 1) / group];
                let deepest = depths.iter().copied().fold(0, u32::max);
                let last = runs[first_run..].iter().rposition(|[_, run, _]| run >> 5 <= deepest);
                let seen = last.map_or(0, |last| last + 1);
                tiles.push([vector, count, first_run, seen].map(|value| value as u32));
                longest = longest.max(seen * RUN);
                keys += runs[first_run..][..seen].iter().map(|[_, run, _]| run & 31).sum::<u32>()
                    as usize;
            }
        }
        let splits = (BUSY / (tiles.len() * tiling.key_values)).min(longest / SPLIT_KEYS);
        Self {
            tiling,
            tiles: gpu.table(tiles.as_flattened()).part(0, [tiles.len(), 4]),
            runs: gpu.table(runs.as_flattened()),
            splits: splits.max(1),
            keys,
            readers,
            depths: depths.into(),
        }
    }

    /// How many times a query sees a key.
    fn pairs(&self) -> usize {
        let mut pairs = 0;
        for Reader { queries, runs } in &self.readers {
            for (place, &depth) in self.depths[queries.clone()].iter().enumerate() {
                let seen = runs.iter().filter(|run| run.seen_by >> (place % MOST_QUERIES) & 1 == 1);
                let keys = seen
                    .map(|run| run.rows.len().min((depth + 1).saturating_sub(run.depth) as usize));
                pairs += keys.sum::<usize>();
            }
        }
        pairs
    }
}
