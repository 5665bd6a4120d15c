//! From the projections to attention's inputs in one launch: each head's norm, its rotation, and the
//! write of keys and values to their rows of the cache. A group of threads takes a head.

use cubecl::prelude::*;

use super::attention::AttentionPlan;
use super::block::{LANES, Rows, SplitSum, ThreadBlock, launch, over_group};
use super::cost::Cost;
use super::device::Gpu;
use super::memory::{Mat, Number};
use crate::kernels::KeyValue;

const GROUPS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RotaryHead {
    dim: usize,
    normed: bool,
    block: ThreadBlock,
}

/// A projection's output, with what its heads need.
#[derive(CubeLaunch, CubeType)]
struct RotarySource<A: Float> {
    x: SplitSum<A>,
    gain: Rows<f32>,
    depths: Array<u32>,
    rows: usize,
    heads: usize,
}

#[cube]
impl<A: Float> RotarySource<A> {
    /// The head that this thread's group takes. Groups past the last repeat it, and write nothing,
    /// since the whole block must join each sum.
    fn item(&self, block: usize) -> (usize, usize, bool) {
        let item = block * GROUPS + UNIT_POS as usize / LANES;
        let taken = min(item, self.rows * self.heads - 1);
        (taken / self.heads, taken % self.heads, item == taken)
    }

    fn scale(&self, row: usize, first: usize, eps: f32, #[comptime] head: RotaryHead) -> f32 {
        let mut squares = 0.0f32;
        for i in range_stepped(UNIT_POS as usize % LANES, head.dim, LANES) {
            let value = self.x.get(row, first + i);
            squares += value * value;
        }
        norm_scale(squares, eps, head)
    }
}

/// From each thread's share of a head's `squares`.
#[cube]
fn norm_scale(squares: f32, eps: f32, #[comptime] head: RotaryHead) -> f32 {
    1.0 / (over_group(squares, false, head.block) / comptime!(head.dim as f32) + eps).sqrt()
}

/// Writes the head that starts at column `first` of `row` to the same columns of the row `to`.
#[cube]
fn rope_head<A: Float, E: Float>(
    source: &RotarySource<A>,
    angles: &Rows<f32>,
    out: &mut Rows<E>,
    row: usize,
    first: usize,
    to: usize,
    live: bool,
    eps: f32,
    #[comptime] head: RotaryHead,
) {
    let half = comptime!(head.dim / 2);
    let depth = source.depths[row] as usize;
    let turns = comptime!(half.div_ceil(LANES));
    let mut lows = Array::<f32>::new(turns);
    let mut highs = Array::<f32>::new(turns);
    let mut squares = 0.0f32;
    // The norm's scale comes last, so that no load waits for it.
    #[unroll]
    for turn in 0..turns {
        let own = turn * LANES + UNIT_POS as usize % LANES;
        let i = min(own, half - 1);
        let mut low = source.x.get(row, first + i);
        let mut high = source.x.get(row, first + half + i);
        if comptime!(head.normed) {
            squares += select(own < half, low * low + high * high, 0.0f32);
            low *= source.gain.get(0, i);
            high *= source.gain.get(0, half + i);
        }
        let cos = angles.get(depth, i);
        let sin = angles.get(depth, half + i);
        lows[turn] = low * cos - high * sin;
        highs[turn] = high * cos + low * sin;
    }
    let mut scale = 1.0f32;
    if comptime!(head.normed) {
        scale = norm_scale(squares, eps, head);
    }
    #[unroll]
    for turn in 0..turns {
        let i = turn * LANES + UNIT_POS as usize % LANES;
        if live && i < half {
            out.set(to, first + i, lows[turn] * scale);
            out.set(to, first + half + i, highs[turn] * scale);
        }
    }
}

/// The first `query_blocks` take the queries, and the rest the keys and values.
#[cube(launch_unchecked)]
fn mage_rope<Q: Float, K: Float, E: Float>(
    raw_queries: &RotarySource<Q>,
    raw_keys: &RotarySource<K>,
    raw_values: &SplitSum<K>,
    angles: &Rows<f32>,
    slots: &Array<u32>,
    queries: &mut Rows<E>,
    keys: &mut Rows<E>,
    values: &mut Rows<E>,
    query_blocks: usize,
    eps: f32,
    #[comptime] head: RotaryHead,
    #[define(Q, K, E)] _numbers: [StorageType; 3],
) {
    if CUBE_POS < query_blocks {
        let (row, index, live) = raw_queries.item(CUBE_POS);
        rope_head(raw_queries, angles, queries, row, index * head.dim, row, live, eps, head);
    } else {
        let (row, index, live) = raw_keys.item(CUBE_POS - query_blocks);
        let first = index * head.dim;
        let slot = slots[row] as usize;
        let turns = comptime!(head.dim.div_ceil(LANES));
        let lane = UNIT_POS as usize % LANES;
        let mut held = Array::<f32>::new(turns);
        #[unroll]
        for turn in 0..turns {
            held[turn] = raw_values.get(row, first + min(turn * LANES + lane, head.dim - 1));
        }
        rope_head(raw_keys, angles, keys, row, first, slot, live, eps, head);
        #[unroll]
        for turn in 0..turns {
            if live && turn * LANES + lane < head.dim {
                values.set(slot, first + turn * LANES + lane, held[turn]);
            }
        }
    }
}

/// Entry `i` of a head's gradient, turned back.
#[cube]
fn unrotated(
    d_out: &Rows<f32>,
    angles: &Rows<f32>,
    row: usize,
    first: usize,
    depth: usize,
    i: usize,
    #[comptime] half: usize,
) -> f32 {
    let cos = angles.get(depth, i % half);
    let sin = angles.get(depth, half + i % half);
    let other = d_out.get(row, first + (i + half) % comptime!(2 * half));
    d_out.get(row, first + i) * cos + other * select(i < half, sin, -sin)
}

#[cube(launch_unchecked)]
fn mage_rope_back<A: Float, E: Float>(
    source: &RotarySource<A>,
    angles: &Rows<f32>,
    d_out: &Rows<f32>,
    d_x: &mut Rows<E>,
    terms: &mut Rows<f32>,
    eps: f32,
    #[comptime] learns: bool,
    #[comptime] head: RotaryHead,
    #[define(A, E)] _numbers: [StorageType; 2],
) {
    let (row, index, live) = source.item(CUBE_POS);
    let first = index * head.dim;
    let depth = source.depths[row] as usize;
    let lane = UNIT_POS as usize % LANES;
    let half = comptime!(head.dim / 2);
    let mut scale = 1.0f32;
    let mut pull = 0.0f32;
    if comptime!(head.normed) {
        scale = source.scale(row, first, eps, head);
        for i in range_stepped(lane, head.dim, LANES) {
            let d_normed = unrotated(d_out, angles, row, first, depth, i, half);
            pull += d_normed * source.gain.get(0, i) * source.x.get(row, first + i);
        }
        pull = over_group(pull, false, head.block) * scale / comptime!(head.dim as f32);
    }
    if live {
        for i in range_stepped(lane, head.dim, LANES) {
            let mut gradient = unrotated(d_out, angles, row, first, depth, i, half);
            if comptime!(head.normed) {
                let unit = source.x.get(row, first + i) * scale;
                if learns {
                    terms.set(row * source.heads + index, i, unit * gradient);
                }
                gradient = (gradient * source.gain.get(0, i) - unit * pull) * scale;
            }
            d_x.set(row, first + i, gradient);
        }
    }
}

/// Queries or keys before their norm and rotation.
pub(super) struct Raw<'a> {
    pub x: &'a Mat,
    pub gain: Option<Mat>,
    pub plan: &'a AttentionPlan,
}

impl<R: Runtime> Gpu<R> {
    fn head_form(&self) -> RotaryHead {
        let shape = &self.design.shape;
        let block = ThreadBlock { groups: GROUPS, planes: self.planes };
        RotaryHead { dim: shape.heads.dim, normed: shape.qk_norm, block }
    }

    /// The kernel's view of `raw`, and how many blocks it needs.
    fn source<A: Float>(&self, raw: &Raw<'_>) -> (RotarySourceLaunch<A, R>, usize) {
        let rows = raw.x.rows;
        let heads = raw.x.columns / self.design.shape.heads.dim;
        let gain = self.optional(raw.gain.as_ref());
        let depths = raw.plan.depths.array();
        let source = RotarySourceLaunch::new(raw.x.summed(), gain, depths, rows, heads);
        (source, (rows * heads).div_ceil(GROUPS))
    }

    /// Returns the queries. Keys and values go to the rows of `to` that their plan names.
    pub(super) fn rotate(
        &self,
        [queries, keys]: [Raw<'_>; 2],
        values: &Mat,
        angles: &Mat,
        to: &KeyValue<Mat>,
    ) -> Mat {
        let out = self.pool.scratch(self.number, queries.x.shape());
        let head = self.head_form();
        let (raw_queries, query_blocks) = self.source(&queries);
        let (raw_keys, key_blocks) = self.source(&keys);
        let to_rows = || [&to.keys, &to.values].map(|x| x.rows(0, values.rows));
        launch!(
            mage_rope,
            self.grid(query_blocks + key_blocks, head.block.threads()),
            Cost::over(10, [queries.x, keys.x, values, &out].into_iter().chain(&to_rows())),
            raw_queries,
            raw_keys,
            values.summed(),
            angles.arg(),
            keys.plan.slots.array(),
            out.arg(),
            to.keys.arg(),
            to.values.arg(),
            query_blocks,
            self.design.shape.eps,
            head,
            [queries.x.number, keys.x.number, self.number].map(Number::storage),
        );
        out
    }

    /// Writes the gradient of `raw` to `d_x`. If its gain `learns`, returns rows that add up to
    /// that one's.
    pub(super) fn rotate_back(
        &self,
        raw: &Raw<'_>,
        angles: &Mat,
        [d_out, d_x]: [&Mat; 2],
        learns: bool,
    ) -> Option<Mat> {
        let head = self.head_form();
        let (source, blocks) = self.source(raw);
        let terms =
            learns.then(|| self.pool.scratch(Number::F32, [d_out.len() / head.dim, head.dim]));
        launch!(
            mage_rope_back,
            self.grid(blocks, head.block.threads()),
            Cost::over(16, [d_out, raw.x, d_x].into_iter().chain(&terms)),
            source,
            angles.arg(),
            d_out.arg(),
            d_x.arg(),
            self.optional(terms.as_ref()),
            self.design.shape.eps,
            learns,
            head,
            [raw.x.number.storage(), self.number.storage()],
        );
        terms
    }
}
