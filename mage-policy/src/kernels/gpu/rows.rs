//! Kernels that make one pass over each row: the residual sum with its norm, and SwiGLU.

use cubecl::prelude::*;

use super::block::{EACH, FLAT, Rows, SplitSum, ThreadBlock, launch, over_block};
use super::cost::Cost;
use super::device::Gpu;
use super::memory::{Mat, Number};

/// With `adds`, `sum = x + delta` and that is normalised. Without, `x` is.
#[cube(launch_unchecked)]
fn mage_add_norm<A: Float, E: Float>(
    x: &Rows<f32>,
    delta: &SplitSum<A>,
    gain: &Rows<f32>,
    sum: &mut Rows<f32>,
    normed: &mut Rows<E>,
    rows: usize,
    eps: f32,
    #[comptime] width: usize,
    #[comptime] adds: bool,
    #[comptime] block: ThreadBlock,
    #[define(A, E)] _numbers: [StorageType; 2],
) {
    let row = CUBE_POS;
    let threads = comptime!(block.threads());
    if row >= rows {
        terminate!();
    }
    // Every load is issued before the first store.
    let turns = comptime!(width.div_ceil(threads));
    let mut values = Array::<f32>::new(turns);
    let mut gains = Array::<f32>::new(turns);
    let mut squares = 0.0f32;
    #[unroll]
    for turn in 0..turns {
        let own = turn * threads + UNIT_POS as usize;
        let column = min(own, width - 1);
        let mut value = x.get(row, column);
        if adds {
            value += delta.get(row, column);
        }
        values[turn] = value;
        gains[turn] = gain.get(0, column);
        squares += select(own < width, value * value, 0.0f32);
    }
    let scale = 1.0 / (over_block(squares, false, block) / comptime!(width as f32) + eps).sqrt();
    #[unroll]
    for turn in 0..turns {
        let column = turn * threads + UNIT_POS as usize;
        if column < width {
            if adds {
                sum.set(row, column, values[turn]);
            }
            normed.set(row, column, values[turn] * scale * gains[turn]);
        }
    }
}

/// Turns `gradient` from the output's into the input's, plus `skip` if it `adds`. If the gain
/// `learns`, its gradient is the sum of the rows of `terms`.
#[cube(launch_unchecked)]
fn mage_norm_back(
    x: &Rows<f32>,
    gain: &Rows<f32>,
    skip: &Rows<f32>,
    gradient: &mut Rows<f32>,
    terms: &mut Rows<f32>,
    rows: usize,
    width: usize,
    eps: f32,
    #[comptime] adds: bool,
    #[comptime] learns: bool,
    #[comptime] block: ThreadBlock,
) {
    let row = CUBE_POS;
    let threads = comptime!(block.threads());
    if row >= rows {
        terminate!();
    }
    let mut squares = 0.0f32;
    let mut along = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, threads) {
        let value = x.get(row, column);
        squares += value * value;
        along += value * gradient.get(row, column) * gain.get(0, column);
    }
    let scale = 1.0 / (over_block(squares, false, block) / width as f32 + eps).sqrt();
    let pull = over_block(along, false, block) * scale / width as f32;
    for column in range_stepped(UNIT_POS as usize, width, threads) {
        let unit = x.get(row, column) * scale;
        let d_out = gradient.get(row, column);
        if learns {
            terms.set(row, column, unit * d_out);
        }
        let mut d_x = (d_out * gain.get(0, column) - unit * pull) * scale;
        if adds {
            d_x += skip.get(row, column);
        }
        gradient.set(row, column, d_x);
    }
}

#[cube(fast_math = FastMath::all())]
pub(super) fn sigmoid(x: f32) -> f32 {
    // WGSL promises nothing of an infinite `exp`.
    1.0 / (1.0 + min(-x, 80.0f32).exp())
}

#[cube(launch_unchecked)]
fn mage_swiglu<A: Float, E: Float>(
    gate: &SplitSum<A>,
    up: &SplitSum<A>,
    out: &mut Array<E>,
    count: usize,
    #[comptime] columns: usize,
    #[define(A, E)] _numbers: [StorageType; 2],
) {
    let first = CUBE_POS * FLAT * EACH + UNIT_POS as usize;
    let mut values = Array::<f32>::new(EACH);
    #[unroll]
    for turn in 0..EACH {
        let i = min(first + turn * FLAT, count - 1);
        let gate = gate.get(i / columns, i % columns);
        values[turn] = gate * sigmoid(gate) * up.get(i / columns, i % columns);
    }
    #[unroll]
    for turn in 0..EACH {
        if first + turn * FLAT < count {
            out[first + turn * FLAT] = E::cast_from(values[turn]);
        }
    }
}

#[cube(launch_unchecked)]
fn mage_swiglu_back<A: Float, E: Float>(
    gate: &SplitSum<A>,
    up: &SplitSum<A>,
    d_out: &Rows<f32>,
    d_gate: &mut Rows<E>,
    d_up: &mut Rows<E>,
    count: usize,
    columns: usize,
    #[define(A, E)] _numbers: [StorageType; 2],
) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < count {
        let row = i / columns;
        let column = i % columns;
        let gate = gate.get(row, column);
        let open = sigmoid(gate);
        let shared = d_out.get(row, column) * open;
        d_gate.set(row, column, shared * up.get(row, column) * (1.0 + gate * (1.0 - open)));
        d_up.set(row, column, shared * gate);
    }
}

impl<R: Runtime> Gpu<R> {
    pub(super) fn residual_norm(&self, x: Mat, delta: Option<Mat>, gain: &Mat) -> [Mat; 2] {
        let normed = self.pool.scratch(self.number, x.shape());
        let block = self.block(x.columns);
        let sum = delta.as_ref().map(|_| self.pool.scratch(Number::F32, x.shape()));
        let added = delta.as_ref().unwrap_or(&self.unused);
        launch!(
            mage_add_norm,
            self.grid(x.rows, block.threads()),
            Cost::over(5, [&x, &normed].into_iter().chain(&delta).chain(&sum)),
            x.arg(),
            added.summed(),
            gain.arg(),
            self.optional(sum.as_ref()),
            normed.arg(),
            x.rows,
            self.design.shape.eps,
            x.columns,
            delta.is_some(),
            block,
            [added.number.storage(), self.number.storage()],
        );
        [sum.unwrap_or(x), normed]
    }

    /// Turns `gradient` into that of `x`. If the gain `learns`, returns rows that add up to its own.
    pub(super) fn residual_norm_back(
        &self,
        x: &Mat,
        gain: &Mat,
        gradient: &Mat,
        skip: Option<&Mat>,
        learns: bool,
    ) -> Option<Mat> {
        let terms = learns.then(|| self.pool.scratch(Number::F32, x.shape()));
        let block = self.block(x.columns);
        launch!(
            mage_norm_back,
            self.grid(x.rows, block.threads()),
            Cost::over(11, [x, gradient, gradient].into_iter().chain(skip).chain(&terms)),
            x.arg(),
            gain.arg(),
            self.optional(skip),
            gradient.arg(),
            self.optional(terms.as_ref()),
            x.rows,
            x.columns,
            self.design.shape.eps,
            skip.is_some(),
            learns,
            block,
        );
        terms
    }

    pub(super) fn gated(&self, gate: &Mat, up: &Mat) -> Mat {
        let out = self.pool.scratch(self.number, gate.shape());
        launch!(
            mage_swiglu,
            self.flat(out.len().div_ceil(EACH)),
            Cost::over(6, [&out, gate, up]),
            gate.summed(),
            up.summed(),
            out.array(),
            out.len(),
            out.columns,
            [gate.number.storage(), self.number.storage()],
        );
        out
    }

    pub(super) fn gated_back(&self, gate: &Mat, up: &Mat, d_out: &Mat) -> [Mat; 2] {
        let [d_gate, d_up] = self.side_by_side(gate.rows, [gate.columns; 2]);
        launch!(
            mage_swiglu_back,
            self.flat(gate.len()),
            Cost::over(11, [d_out, gate, up, &d_gate, &d_up]),
            gate.summed(),
            up.summed(),
            d_out.arg(),
            d_gate.arg(),
            d_up.arg(),
            gate.len(),
            gate.columns,
            [gate.number.storage(), self.number.storage()],
        );
        [d_gate, d_up]
    }
}
