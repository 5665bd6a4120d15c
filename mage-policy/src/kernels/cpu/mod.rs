//! The tuned CPU kernels. Each picks its instruction set when first called.

mod attention;
#[cfg(feature = "bench")]
pub mod bench;
mod frozen;
mod head;
mod integer;
mod matrix;
mod orthogonal;
mod rows;
mod simd;
mod steps;
mod tile;

use std::ops::Range;

use rayon::prelude::*;

#[cfg(feature = "cubecl")]
pub(crate) use self::integer::Quantised;
use self::matrix::Matrix;
pub(crate) use self::orthogonal::orthogonalise;
pub(crate) use self::steps::load;
use super::separate::Role;
use super::{Draw, Matrices, Pick, Side};
use crate::error::Result;
use crate::policy::Sampling;

/// Values in a pass over rows below which waking other threads costs more than it saves.
const WORTH_SHARING: usize = 1 << 15;

#[derive(Clone)]
pub(crate) struct Cpu {
    pub threads: usize,
}

impl Cpu {
    fn share(&self, x: &Matrix) -> usize {
        let parts = if x.data.len() < WORTH_SHARING { 1 } else { self.threads };
        x.rows.div_ceil(parts).max(1) * x.columns
    }

    /// Gives each thread some whole rows of `x`, and their place among its values.
    fn by_rows(&self, x: &mut Matrix, work: impl Fn(&mut [f32], Range<usize>) + Sync) {
        let share = self.share(x);
        x.data.par_chunks_mut(share).enumerate().for_each(|(part, rows)| {
            work(rows, part * share..part * share + rows.len());
        });
    }
}

impl Matrices for Cpu {
    type Mat = Matrix;

    fn padded(&self, rows: usize) -> usize {
        rows
    }

    fn lanes(&self, most: usize) -> (usize, Self) {
        let lanes = self.threads.min(most);
        (lanes, Self { threads: self.threads.div_ceil(lanes) })
    }

    fn download(&self, mats: &[&Matrix]) -> Result<Vec<f32>> {
        let mut out = Vec::with_capacity(mats.iter().map(|x| x.data.len()).sum());
        for x in mats {
            (0..x.rows).for_each(|i| x.append_row(i, &mut out));
        }
        Ok(out)
    }

    fn matrix(&self, values: Vec<f32>, shape: [usize; 2]) -> Matrix {
        Matrix::new(values, shape)
    }

    fn zeros(&self, shape: [usize; 2]) -> Matrix {
        Matrix::zeros(shape)
    }

    fn shape(&self, x: &Matrix) -> [usize; 2] {
        [x.rows, x.columns]
    }

    fn reserve(&self, [rows, columns]: [usize; 2]) -> Matrix {
        Matrix::new(Vec::with_capacity(rows * columns), [0, columns])
    }

    fn gather(&self, x: &Matrix, rows: &[u32]) -> Matrix {
        let mut out = Vec::with_capacity(rows.len() * x.columns);
        rows.iter().for_each(|&row| x.append_row(row as usize, &mut out));
        Matrix::new(out, [rows.len(), x.columns])
    }

    fn stack(&self, rows: &[(&Matrix, u32)]) -> Matrix {
        let columns = rows[0].0.columns;
        let mut out = Vec::with_capacity(rows.len() * columns);
        rows.iter().for_each(|&(x, row)| x.append_row(row as usize, &mut out));
        Matrix::new(out, [rows.len(), columns])
    }

    fn scatter_add(&self, out: &mut Matrix, rows: &[u32], x: &Matrix) {
        for (i, &row) in rows.iter().enumerate() {
            simd::add(out.row_mut(row as usize), x.row(i));
        }
    }

    fn halves(&self, x: Matrix) -> [Matrix; 2] {
        let half = x.columns / 2;
        [0, half].map(|first| {
            let mut out = Vec::with_capacity(x.rows * half);
            (0..x.rows).for_each(|i| out.extend_from_slice(&x.row(i)[first..first + half]));
            Matrix::new(out, [x.rows, half])
        })
    }

    fn join_halves(&self, [left, right]: [Matrix; 2]) -> Matrix {
        let rows: Vec<&[f32]> = (0..left.rows).flat_map(|i| [left.row(i), right.row(i)]).collect();
        Matrix::new(rows.concat(), [left.rows, 2 * left.columns])
    }

    fn swiglu(&self, gate: &Matrix, up: &Matrix) -> Matrix {
        let mut out = up.clone();
        self.by_rows(&mut out, |up, place| rows::swiglu(&gate.data[place], up));
        out
    }

    fn swiglu_back(&self, mut gate: Matrix, mut up: Matrix, d_out: &Matrix) -> [Matrix; 2] {
        let share = self.share(d_out);
        (
            gate.data.par_chunks_mut(share),
            up.data.par_chunks_mut(share),
            d_out.data.par_chunks(share),
        )
            .into_par_iter()
            .for_each(|(gate, up, d_out)| rows::swiglu_back(gate, up, d_out));
        [gate, up]
    }
}

/// Plain operations on matrices, each with its backward pass.
impl Cpu {
    pub fn upload(&self, values: Vec<f32>, shape: [usize; 2], role: Role) -> Matrix {
        let matrix = Matrix::new(values, shape);
        match role {
            Role::General => matrix,
            Role::Frozen { may_narrow } => matrix.freeze(may_narrow),
            Role::Quantised(bits) => matrix.quantise(bits),
        }
    }

    /// Copies `x`, less its first `skip` rows, to these distinct `rows` of what was reserved.
    fn write_rows(&self, out: &mut Matrix, rows: &[u32], x: &Matrix, skip: usize) {
        out.rows = rows.iter().fold(out.rows, |end, &row| end.max(row as usize + 1));
        out.data.resize(out.rows * out.columns, 0.0);
        for (i, &row) in (skip..).zip(rows) {
            out.row_mut(row as usize).copy_from_slice(x.row(i));
        }
    }

    /// `out += x`, where a single row of `x` is added to every row.
    pub fn add(&self, out: &mut Matrix, x: &Matrix) {
        rows::add_repeated(&mut out.data, &x.data);
    }

    fn add_column_sums(&self, out: &mut Matrix, x: &Matrix) {
        (0..x.rows).for_each(|i| simd::add(&mut out.data, x.row(i)));
    }

    pub fn scale(&self, x: &mut Matrix, factor: f32) {
        x.data.iter_mut().for_each(|x| *x *= factor);
    }

    pub fn matmul(&self, a: Side<'_, Matrix>, b: Side<'_, Matrix>) -> Matrix {
        let mut out = Matrix::zeros([a.shape()[0], b.shape()[1]]);
        self.matmul_add(&mut out, a, b);
        out
    }

    pub fn matmul_add(&self, out: &mut Matrix, a: Side<'_, Matrix>, b: Side<'_, Matrix>) {
        matrix::multiply_add(out, a, b, self.threads);
    }

    /// Normalises each run of `weight`'s width: a whole row, or one head.
    fn rms_norm(&self, x: &Matrix, weight: &Matrix, eps: f32) -> Matrix {
        let mut out = x.clone();
        self.by_rows(&mut out, |x, _| rows::rms_norm(x, &weight.data, eps));
        out
    }

    fn rms_norm_back(
        &self,
        x: &Matrix,
        weight: &Matrix,
        eps: f32,
        mut d_out: Matrix,
        d_weight: Option<&mut Matrix>,
    ) -> Matrix {
        let x = &x.data;
        let weight = &weight.data;
        match d_weight {
            Some(d) => rows::rms_norm_back(x, weight, eps, &mut d_out.data, Some(&mut d.data)),
            None => self.by_rows(&mut d_out, |d_out, place| {
                rows::rms_norm_back(&x[place], weight, eps, d_out, None);
            }),
        }
        d_out
    }

    /// Split-half rotation of each head. `angles` is `[rows, head_dim]`: cosines, then sines.
    /// `direction` −1 undoes it, which is also its backward pass.
    fn rope(&self, x: &mut Matrix, angles: &Matrix, direction: f32) {
        rows::rope(&mut x.data, x.columns, &angles.data, angles.columns, direction);
    }

    /// Row-wise log-softmax of `logits / temperature + mask`.
    pub fn log_softmax(
        &self,
        mut logits: Matrix,
        temperature: f32,
        mask: Option<&Matrix>,
    ) -> Matrix {
        let columns = logits.columns;
        self.by_rows(&mut logits, |x, place| {
            head::log_softmax(x, columns, temperature, mask.map(|mask| &mask.data[place]));
        });
        logits
    }

    /// The gradient of the logits, given that of each pick's log-probability and its row's entropy.
    fn picked_back(
        &self,
        mut logprobs: Matrix,
        temperature: f32,
        picks: &[Pick],
        d_picks: &[[f32; 2]],
    ) -> Matrix {
        head::pick_back(&mut logprobs, temperature, picks, d_picks);
        logprobs
    }

    /// `[draws, 2]`: each sampled column and its log-probability. Draws are sorted by row.
    pub fn drawn(&self, logprobs: &Matrix, draws: &[Draw], sampling: &Sampling) -> Matrix {
        let parts = logprobs.data.len().div_ceil(self.share(logprobs));
        let shares = draws.par_chunks(draws.len().div_ceil(parts));
        let drawn = shares.flat_map_iter(|draws| head::draw(logprobs, draws, sampling));
        Matrix::new(drawn.collect(), [draws.len(), 2])
    }
}
