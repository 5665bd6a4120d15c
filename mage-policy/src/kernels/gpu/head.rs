//! From logits to samples, scores and their gradient, with one block for each and one launch in all.

use cubecl::prelude::*;

use super::block::{Block, LANES, Rows, launch, over_block, over_group};
use super::cost::Cost;
use super::device::Gpu;
use super::memory::{Mat, Number};
use crate::device::Backend;
use crate::kernels::{Pick, SamplePoint};
use crate::model::draws::MASKED;
use crate::policy::Sampling;

/// A token this far below the likeliest, in log-probability, has no weight in f32.
const FAR: f32 = 87.0;
/// How many of its likeliest tokens a thread keeps at hand.
const KEPT: usize = 4;

/// One row of logits.
#[derive(CubeType)]
struct LogitRow {
    index: usize,
    columns: usize,
    coldness: f32,
    top: f32,
}

#[cube]
impl LogitRow {
    fn new(
        logits: &Rows<f32>,
        index: usize,
        columns: usize,
        coldness: f32,
        #[comptime] block: Block,
    ) -> LogitRow {
        let mut top = MASKED.runtime();
        for column in range_stepped(UNIT_POS as usize, columns, comptime!(block.threads())) {
            top = max(top, logits.get(index, column));
        }
        LogitRow { index, columns, coldness, top: over_block(top, true, block) }
    }

    /// How far a token's log-probability is below the likeliest's.
    fn gap(&self, logits: &Rows<f32>, column: usize) -> f32 {
        (self.top - logits.get(self.index, column)) * self.coldness
    }

    /// The log of the total weight, where the likeliest token weighs 1, and the entropy.
    fn totals(&self, logits: &Rows<f32>, #[comptime] block: Block) -> (f32, f32) {
        let mut weights = 0.0f32;
        let mut gaps = 0.0f32;
        for column in range_stepped(UNIT_POS as usize, self.columns, comptime!(block.threads())) {
            let gap = self.gap(logits, column);
            let weight = (-gap).exp();
            weights += weight;
            gaps += weight * gap;
        }
        let total = over_block(weights, false, block);
        (total.ln(), total.ln() + over_block(gaps, false, block) / total)
    }

    /// The number of tokens within `reach` of the likeliest, or their weight. A thread reads its
    /// tokens again only if all of its `nearest` are within reach.
    fn measure(
        &self,
        logits: &Rows<f32>,
        nearest: &Array<f32>,
        reach: f32,
        #[comptime] weighs: bool,
        #[comptime] block: Block,
    ) -> f32 {
        let mut total = 0.0f32;
        if nearest[KEPT - 1] > reach {
            #[unroll]
            for i in 0..KEPT - 1 {
                total += worth(nearest[i], reach, weighs);
            }
        } else {
            for column in range_stepped(UNIT_POS as usize, self.columns, comptime!(block.threads()))
            {
                total += worth(self.gap(logits, column), reach, weighs);
            }
        }
        over_block(total, false, block)
    }

    /// The least reach, up to `most`, whose measure passes `wanted`. Positive floats sort as their
    /// bits do, so halving those finds it exactly, and mostly tries reaches that are too short.
    fn reach(
        &self,
        logits: &Rows<f32>,
        nearest: &Array<f32>,
        wanted: f32,
        most: f32,
        #[comptime] weighs: bool,
        #[comptime] block: Block,
    ) -> f32 {
        let mut low = 0u32;
        let mut high = u32::reinterpret(most);
        for _ in 0..31u32 {
            let middle = (low + high) / 2;
            if self.measure(logits, nearest, f32::reinterpret(middle), weighs, block) > wanted {
                high = middle;
            } else {
                low = min(middle + 1, high);
            }
        }
        f32::reinterpret(high)
    }

    /// The reach of the `top_k` likeliest tokens, and then of the fewest that hold `top_p` of them.
    fn truncation(
        &self,
        logits: &Rows<f32>,
        top_k: f32,
        top_p: f32,
        #[comptime] block: Block,
    ) -> f32 {
        let mut nearest = Array::<f32>::new(KEPT);
        #[unroll]
        for i in 0..KEPT {
            nearest[i] = 2.0 * FAR;
        }
        for column in range_stepped(UNIT_POS as usize, self.columns, comptime!(block.threads())) {
            let mut gap = self.gap(logits, column);
            #[unroll]
            for i in 0..KEPT {
                let further = max(nearest[i], gap);
                nearest[i] = min(nearest[i], gap);
                gap = further;
            }
        }
        let mut reach = FAR.runtime();
        if top_k > 0.0 {
            reach = self.reach(logits, &nearest, top_k - 0.5, reach, false, block);
        }
        if top_p < 1.0 {
            let wanted = top_p * self.measure(logits, &nearest, reach, true, block);
            reach = self.reach(logits, &nearest, wanted, reach, true, block);
        }
        reach
    }
}

#[cube]
fn worth(gap: f32, reach: f32, #[comptime] weighs: bool) -> f32 {
    if weighs { select(gap <= reach, (-gap).exp(), 0.0f32) } else { f32::cast_from(gap <= reach) }
}

/// Writes each draw's column and log-probability. The column is where the running weight passes
/// the draw's share: each group weighs a span, and the chosen span is divided again.
#[cube(launch_unchecked)]
fn mage_draw(
    logits: &Rows<f32>,
    draws: &Array<u32>,
    out: &mut Array<f32>,
    count: usize,
    columns: usize,
    coldness: f32,
    top_k: f32,
    top_p: f32,
    #[comptime] truncates: bool,
    #[comptime] block: Block,
) {
    if CUBE_POS >= count {
        terminate!();
    }
    let row = LogitRow::new(logits, draws[2 * CUBE_POS] as usize, columns, coldness, block);
    let (log_total, _entropy) = row.totals(logits, block);
    let mut reach = FAR.runtime();
    if truncates {
        reach = row.truncation(logits, top_k, top_p, block);
    }

    let group = UNIT_POS as usize / LANES;
    let lane = UNIT_POS as usize % LANES;
    let mut weights = SharedMemory::<f32>::new(block.groups);
    let mut target = f32::reinterpret(draws[2 * CUBE_POS + 1]);
    let mut start = 0usize;
    let mut end = columns;
    let mut span = columns;
    while span > 1 {
        let whole = span == columns;
        span = (span + block.groups - 1) / block.groups;
        let first = start + group * span;
        let mut weight = 0.0f32;
        for column in range_stepped(first + lane, min(first + span, end), LANES) {
            weight += worth(row.gap(logits, column), reach, true);
        }
        weight = over_group(weight, false, block);
        if lane == 0 {
            weights[group] = weight;
        }
        sync_cube();
        if whole {
            let mut total = 0.0f32;
            for i in 0..block.groups {
                total += weights[i];
            }
            target *= total;
        }
        // If rounding carries the target past the end, the last span with any weight is taken.
        let mut chosen = 0usize;
        let mut rest = target;
        for i in 0..block.groups {
            if weights[i] > 0.0 && rest >= 0.0 {
                chosen = i;
                target = rest;
                rest -= weights[i];
            }
        }
        start += chosen * span;
        end = min(start + span, end);
        sync_cube();
    }
    if UNIT_POS == 0 {
        out[2 * CUBE_POS] = start as f32;
        out[2 * CUBE_POS + 1] = -row.gap(logits, start) - log_total;
    }
}

/// Writes each pick's log-probability and its row's entropy. Row `i` has the picks from
/// `starts[i]` to `starts[i + 1]`.
#[cube(launch_unchecked)]
fn mage_pick(
    logits: &Rows<f32>,
    starts: &Array<u32>,
    picked: &Array<u32>,
    out: &mut Array<f32>,
    rows: usize,
    columns: usize,
    coldness: f32,
    #[comptime] block: Block,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let row = LogitRow::new(logits, CUBE_POS, columns, coldness, block);
    let (log_total, entropy) = row.totals(logits, block);
    let first = (starts[CUBE_POS] + UNIT_POS) as usize;
    let end = starts[CUBE_POS + 1] as usize;
    for pick in range_stepped(first, end, comptime!(block.threads())) {
        out[2 * pick] = -row.gap(logits, picked[pick] as usize) - log_total;
        out[2 * pick + 1] = entropy;
    }
}

/// The logits' gradient. `slopes` has each row's totals for log-probability and entropy, and then
/// the slope of each picked column, of which a row lists none twice.
#[cube(launch_unchecked)]
fn mage_pick_back<E: Float>(
    logits: &Rows<f32>,
    starts: &Array<u32>,
    picked: &Array<u32>,
    slopes: &Array<f32>,
    out: &mut Rows<E>,
    rows: usize,
    columns: usize,
    coldness: f32,
    #[comptime] block: Block,
    #[define(E)] _number: StorageType,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let row = LogitRow::new(logits, CUBE_POS, columns, coldness, block);
    let (log_total, entropy) = row.totals(logits, block);
    let d_logprob = slopes[2 * CUBE_POS];
    let d_entropy = slopes[2 * CUBE_POS + 1];
    let mut pick = starts[CUBE_POS] as usize;
    let end = starts[CUBE_POS + 1] as usize;
    for column in range_stepped(UNIT_POS as usize, columns, comptime!(block.threads())) {
        let logprob = -row.gap(logits, column) - log_total;
        let mut slope = -logprob.exp() * (d_logprob + d_entropy * (logprob + entropy));
        while pick + 1 < end && (picked[pick] as usize) < column {
            pick += 1;
        }
        // Added before rounding, since the two nearly cancel where the pick is likely.
        if picked[pick] as usize == column {
            slope += slopes[2 * rows + pick];
        }
        out.set(CUBE_POS, column, slope * coldness);
    }
}

impl<R: Runtime> Gpu<R> {
    /// At least two groups, so that a draw can divide its span. Metal may allow a kernel fewer
    /// threads than the device's limit, and WGPU then skips it with no error: 256 are safe.
    fn head_block(&self, columns: usize) -> Block {
        let wide = self.planes && columns > 1 << 14;
        let most = if self.design.settings.device.backend == Backend::Cuda { 32 } else { 8 };
        Block { groups: if wide { most } else { 4 }, planes: self.planes }
    }

    pub(super) fn sample(&self, logits: &Mat, draws: &[SamplePoint], sampling: &Sampling) -> Mat {
        let table: Vec<u32> = draws.iter().flat_map(|d| [d.row, d.uniform.to_bits()]).collect();
        let out = self.pool.scratch(Number::F32, [draws.len(), 2]);
        let block = self.head_block(logits.columns);
        launch!(
            mage_draw,
            self.grid(draws.len(), block.threads()),
            Cost::over(4, [logits]),
            logits.arg(),
            self.table(&table).array(),
            out.array(),
            draws.len(),
            logits.columns,
            sampling.temperature.recip(),
            sampling.top_k as f32,
            sampling.top_p,
            sampling.truncates(),
            block,
        );
        out
    }

    /// Where each row's picks start, and their columns.
    fn pick_tables(&self, rows: usize, picks: &[Pick]) -> [Mat; 2] {
        let start = |row: u32| picks.partition_point(|pick| pick.row < row) as u32;
        let starts: Vec<u32> = (0..=rows as u32).map(start).collect();
        assert!(starts.is_sorted_by(|a, b| a < b), "every row has a pick");
        [starts, picks.iter().map(|pick| pick.column).collect()].map(|values| self.table(&values))
    }

    pub(super) fn scores(&self, logits: &Mat, temperature: f32, picks: &[Pick]) -> Mat {
        let [starts, picked] = self.pick_tables(logits.rows, picks);
        let out = self.pool.scratch(Number::F32, [picks.len(), 2]);
        let block = self.head_block(logits.columns);
        launch!(
            mage_pick,
            self.grid(logits.rows, block.threads()),
            Cost::over(6, [logits]),
            logits.arg(),
            starts.array(),
            picked.array(),
            out.array(),
            logits.rows,
            logits.columns,
            temperature.recip(),
            block,
        );
        out
    }

    pub(super) fn scores_back(
        &self,
        logits: &Mat,
        temperature: f32,
        picks: &[Pick],
        d_picks: &[[f32; 2]],
    ) -> Mat {
        let mut sorted: Vec<(Pick, [f32; 2])> =
            picks.iter().copied().zip(d_picks.to_vec()).collect();
        sorted.sort_by_key(|&(pick, _)| pick);
        let mut distinct = Vec::new();
        let mut slopes = vec![0.0; 2 * logits.rows];
        for same in sorted.chunk_by(|a, b| a.0 == b.0) {
            let pick = same[0].0;
            let totals = [0, 1].map(|i| same.iter().map(|(_, slope)| slope[i]).sum::<f32>());
            slopes[2 * pick.row as usize] += totals[0];
            slopes[2 * pick.row as usize + 1] += totals[1];
            slopes.push(totals[0]);
            distinct.push(pick);
        }
        let [starts, picked] = self.pick_tables(logits.rows, &distinct);
        let out = self.aligned(self.number, logits.shape());
        let block = self.head_block(logits.columns);
        launch!(
            mage_pick_back,
            self.grid(logits.rows, block.threads()),
            Cost::over(12, [logits, &out]),
            logits.arg(),
            starts.array(),
            picked.array(),
            self.pool.upload(Number::F32, &slopes).array(),
            out.arg(),
            logits.rows,
            logits.columns,
            temperature.recip(),
            block,
            self.number.storage(),
        );
        out
    }
}
