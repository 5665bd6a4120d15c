//! From logits to samples, scores and their gradient, with one block for each and one launch in all.

use cubecl::prelude::*;

use super::block::{Grid, LANES, Rows, ThreadBlock, launch, over_block, over_group};
use super::cost::Cost;
use super::device::Gpu;
use super::memory::{Mat, Number};
use crate::device::Backend;
use crate::kernels::{Head, Pick, SamplePoint};
use crate::model::draws::MASKED;
use crate::policy::Sampling;

/// A token this far below the likeliest, in log-probability, has no weight in f32.
const FAR: f32 = 87.0;
/// How many of its likeliest tokens a thread keeps at hand.
const KEPT: usize = 4;

/// What every kernel here reads.
#[derive(CubeLaunch, CubeType)]
struct Logits {
    values: Rows<f32>,
    columns: usize,
    inverse_temperature: f32,
    #[cube(comptime)]
    block: ThreadBlock,
}

/// One row of logits, and the largest of them.
#[derive(CubeType)]
struct LogitRow {
    index: usize,
    top: f32,
}

#[cube]
impl LogitRow {
    fn new(x: &Logits, index: usize) -> LogitRow {
        let mut top = MASKED.runtime();
        for column in range_stepped(UNIT_POS as usize, x.columns, comptime!(x.block.threads())) {
            top = max(top, x.values.get(index, column));
        }
        LogitRow { index, top: over_block(top, true, comptime!(x.block)) }
    }

    /// How far a token's log-probability is below the likeliest's.
    fn gap(&self, x: &Logits, column: usize) -> f32 {
        (self.top - x.values.get(self.index, column)) * x.inverse_temperature
    }

    /// The log of the total weight, where the likeliest token weighs 1, and the entropy.
    fn totals(&self, x: &Logits) -> (f32, f32) {
        let mut weights = 0.0f32;
        let mut gaps = 0.0f32;
        for column in range_stepped(UNIT_POS as usize, x.columns, comptime!(x.block.threads())) {
            let gap = self.gap(x, column);
            let weight = (-gap).exp();
            weights += weight;
            gaps += weight * gap;
        }
        let total = over_block(weights, false, comptime!(x.block));
        (total.ln(), total.ln() + over_block(gaps, false, comptime!(x.block)) / total)
    }

    /// The number of tokens within `reach` of the likeliest, or their weight. A thread reads its
    /// tokens again only if all of its `nearest` are within reach.
    fn measure(
        &self,
        x: &Logits,
        nearest: &Array<f32>,
        reach: f32,
        #[comptime] weighs: bool,
    ) -> f32 {
        let mut total = 0.0f32;
        if nearest[KEPT - 1] > reach {
            #[unroll]
            for i in 0..KEPT - 1 {
                total += worth(nearest[i], reach, weighs);
            }
        } else {
            for column in range_stepped(UNIT_POS as usize, x.columns, comptime!(x.block.threads()))
            {
                total += worth(self.gap(x, column), reach, weighs);
            }
        }
        over_block(total, false, comptime!(x.block))
    }

    /// The least reach, up to `most`, whose measure passes `wanted`. Positive floats sort as their
    /// bits do, so halving those finds it exactly, and mostly tries reaches that are too short.
    fn reach(
        &self,
        x: &Logits,
        nearest: &Array<f32>,
        wanted: f32,
        most: f32,
        #[comptime] weighs: bool,
    ) -> f32 {
        let mut low = 0u32;
        let mut high = u32::reinterpret(most);
        for _ in 0..31u32 {
            let middle = (low + high) / 2;
            if self.measure(x, nearest, f32::reinterpret(middle), weighs) > wanted {
                high = middle;
            } else {
                low = min(middle + 1, high);
            }
        }
        f32::reinterpret(high)
    }

    /// The reach of the `top_k` likeliest tokens, and then of the fewest that hold `top_p` of them.
    fn truncation(&self, x: &Logits, top_k: f32, top_p: f32) -> f32 {
        let mut nearest = Array::<f32>::new(KEPT);
        #[unroll]
        for i in 0..KEPT {
            nearest[i] = 2.0 * FAR;
        }
        for column in range_stepped(UNIT_POS as usize, x.columns, comptime!(x.block.threads())) {
            let mut gap = self.gap(x, column);
            #[unroll]
            for i in 0..KEPT {
                let further = max(nearest[i], gap);
                nearest[i] = min(nearest[i], gap);
                gap = further;
            }
        }
        let mut reach = FAR.runtime();
        if top_k > 0.0 {
            reach = self.reach(x, &nearest, top_k - 0.5, reach, false);
        }
        if top_p < 1.0 {
            let wanted = top_p * self.measure(x, &nearest, reach, true);
            reach = self.reach(x, &nearest, wanted, reach, true);
        }
        reach
    }
}

#[cube]
fn worth(gap: f32, reach: f32, #[comptime] weighs: bool) -> f32 {
    if weighs { select(gap <= reach, (-gap).exp(), 0.0f32) } else { f32::cast_from(gap <= reach) }
}

/// Writes each sampled column and log-probability. The column is where the running weight passes
/// the point's random share: each group weighs a span, and the chosen span is divided again.
#[cube(launch_unchecked)]
fn mage_sample(
    x: &Logits,
    points: &Array<u32>,
    out: &mut Array<f32>,
    count: usize,
    top_k: f32,
    top_p: f32,
    #[comptime] truncates: bool,
) {
    if CUBE_POS >= count {
        terminate!();
    }
    let row = LogitRow::new(x, points[2 * CUBE_POS] as usize);
    let (log_total, _entropy) = row.totals(x);
    let mut reach = FAR.runtime();
    if truncates {
        reach = row.truncation(x, top_k, top_p);
    }

    let groups = comptime!(x.block.groups);
    let group = UNIT_POS as usize / LANES;
    let lane = UNIT_POS as usize % LANES;
    let mut weights = SharedMemory::<f32>::new(groups);
    let mut target = f32::reinterpret(points[2 * CUBE_POS + 1]);
    let mut start = 0usize;
    let mut end = x.columns;
    let mut span = x.columns;
    while span > 1 {
        let whole = span == x.columns;
        span = (span + groups - 1) / groups;
        let first = start + group * span;
        let mut weight = 0.0f32;
        for column in range_stepped(first + lane, min(first + span, end), LANES) {
            weight += worth(row.gap(x, column), reach, true);
        }
        weight = over_group(weight, false, comptime!(x.block));
        if lane == 0 {
            weights[group] = weight;
        }
        sync_cube();
        if whole {
            let mut total = 0.0f32;
            for i in 0..groups {
                total += weights[i];
            }
            target *= total;
        }
        // If rounding carries the target past the end, the last span with any weight is taken.
        let mut chosen = 0usize;
        let mut rest = target;
        for i in 0..groups {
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
        out[2 * CUBE_POS + 1] = -row.gap(x, start) - log_total;
    }
}

/// Writes each pick's log-probability and its row's entropy. Row `i` has the picks from
/// `starts[i]` to `starts[i + 1]`.
#[cube(launch_unchecked)]
fn mage_pick(
    x: &Logits,
    starts: &Array<u32>,
    picked: &Array<u32>,
    out: &mut Array<f32>,
    rows: usize,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let row = LogitRow::new(x, CUBE_POS);
    let (log_total, entropy) = row.totals(x);
    let first = (starts[CUBE_POS] + UNIT_POS) as usize;
    let end = starts[CUBE_POS + 1] as usize;
    for pick in range_stepped(first, end, comptime!(x.block.threads())) {
        out[2 * pick] = -row.gap(x, picked[pick] as usize) - log_total;
        out[2 * pick + 1] = entropy;
    }
}

/// The logits' gradient. `d_scores` has each row's totals for log-probability and entropy, and then
/// the gradient of each picked column, of which a row lists none twice.
#[cube(launch_unchecked)]
fn mage_pick_back<E: Float>(
    x: &Logits,
    starts: &Array<u32>,
    picked: &Array<u32>,
    d_scores: &Array<f32>,
    out: &mut Rows<E>,
    rows: usize,
    #[define(E)] _number: StorageType,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let row = LogitRow::new(x, CUBE_POS);
    let (log_total, entropy) = row.totals(x);
    let d_logprob = d_scores[2 * CUBE_POS];
    let d_entropy = d_scores[2 * CUBE_POS + 1];
    let mut pick = starts[CUBE_POS] as usize;
    let end = starts[CUBE_POS + 1] as usize;
    for column in range_stepped(UNIT_POS as usize, x.columns, comptime!(x.block.threads())) {
        let logprob = -row.gap(x, column) - log_total;
        let mut gradient = -logprob.exp() * (d_logprob + d_entropy * (logprob + entropy));
        while pick + 1 < end && (picked[pick] as usize) < column {
            pick += 1;
        }
        // Added before rounding, since the two nearly cancel where the pick is likely.
        if picked[pick] as usize == column {
            gradient += d_scores[2 * rows + pick];
        }
        out.set(CUBE_POS, column, gradient * x.inverse_temperature);
    }
}

impl<R: Runtime> Gpu<R> {
    /// A kernel's view of a head's logits, and a grid of this many `blocks` for it.
    fn logits(&self, head: &Head<Mat>, blocks: usize) -> (LogitsLaunch<R>, Grid<'_, R>) {
        let Head { values: logits, temperature, .. } = head;
        // At least two groups, so that sampling can divide its span. Metal may allow a kernel fewer
        // threads than the device's limit, and WGPU then skips it with no error: 256 are safe.
        let wide = self.planes && logits.columns > 1 << 14;
        let most = if self.design.settings.device.backend == Backend::Cuda { 32 } else { 8 };
        let block = ThreadBlock { groups: if wide { most } else { 4 }, planes: self.planes };
        let view = LogitsLaunch::new(logits.arg(), logits.columns, temperature.recip(), block);
        (view, self.grid(blocks, block.threads()))
    }

    pub(super) fn sample(
        &self,
        head: &Head<Mat>,
        points: &[SamplePoint],
        sampling: &Sampling,
    ) -> Mat {
        let table: Vec<u32> = points.iter().flat_map(|p| [p.row, p.uniform.to_bits()]).collect();
        let out = self.pool.scratch(Number::F32, [points.len(), 2]);
        let (logits, grid) = self.logits(head, points.len());
        launch!(
            mage_sample,
            grid,
            Cost::over(4, [&head.values]),
            logits,
            self.table(&table).array(),
            out.array(),
            points.len(),
            sampling.top_k as f32,
            sampling.top_p,
            sampling.truncates(),
        );
        out
    }

    /// Where each row's picks start, and their columns.
    fn pick_tables(&self, rows: usize, picks: &[Pick]) -> [ArrayArg<R>; 2] {
        let start = |row: u32| picks.partition_point(|pick| pick.row < row) as u32;
        let starts: Vec<u32> = (0..=rows as u32).map(start).collect();
        assert!(starts.is_sorted_by(|a, b| a < b), "every row has a pick");
        [starts, picks.iter().map(|pick| pick.column).collect()]
            .map(|values| self.table(&values).array())
    }

    pub(super) fn pick(&self, head: &Head<Mat>, picks: &[Pick]) -> Mat {
        let rows = head.values.rows;
        let [starts, picked] = self.pick_tables(rows, picks);
        let out = self.pool.scratch(Number::F32, [picks.len(), 2]);
        let (logits, grid) = self.logits(head, rows);
        launch!(
            mage_pick,
            grid,
            Cost::over(6, [&head.values]),
            logits,
            starts,
            picked,
            out.array(),
            rows
        );
        out
    }

    /// The gradient of the logits.
    pub(super) fn pick_back(&self, head: &Head<Mat>, picks: &[Pick], d_picks: &[[f32; 2]]) -> Mat {
        let rows = head.values.rows;
        let mut sorted: Vec<(Pick, [f32; 2])> =
            picks.iter().copied().zip(d_picks.to_vec()).collect();
        sorted.sort_by_key(|&(pick, _)| pick);
        let mut distinct = Vec::new();
        let mut d_scores = vec![0.0; 2 * rows];
        for same in sorted.chunk_by(|a, b| a.0 == b.0) {
            let pick = same[0].0;
            let totals = [0, 1].map(|i| same.iter().map(|(_, gradient)| gradient[i]).sum::<f32>());
            d_scores[2 * pick.row as usize] += totals[0];
            d_scores[2 * pick.row as usize + 1] += totals[1];
            d_scores.push(totals[0]);
            distinct.push(pick);
        }
        let [starts, picked] = self.pick_tables(rows, &distinct);
        let out = self.aligned(self.number, head.values.shape());
        let (logits, grid) = self.logits(head, rows);
        launch!(
            mage_pick_back,
            grid,
            Cost::over(12, [&head.values, &out]),
            logits,
            starts,
            picked,
            self.pool.upload(Number::F32, &d_scores).array(),
            out.arg(),
            rows,
            self.number.storage(),
        );
        out
    }
}
