//! Operations on matrices, each shared among threads.

use std::ops::Range;

use rayon::prelude::*;

use super::functions::{self, RowFunction};
use super::matrix::{self, Matrix};
use super::{head, rows};
use crate::kernels::{Operand, SamplePoint};
use crate::policy::Sampling;

/// Values in a pass over rows below which waking other threads costs more than it saves.
const WORTH_SHARING: usize = 1 << 15;

#[derive(Clone, Copy)]
pub(crate) struct Cpu {
    pub threads: usize,
}

impl Cpu {
    /// With all of Rayon's threads.
    pub fn all() -> Self {
        Self { threads: rayon::current_num_threads() }
    }

    fn share(self, x: &Matrix) -> usize {
        self.share_of(&x.data, x.columns)
    }

    /// How many of `values` each thread takes, in whole rows.
    fn share_of(self, values: &[f32], columns: usize) -> usize {
        let parts = if values.len() < WORTH_SHARING { 1 } else { self.threads };
        (values.len() / columns).div_ceil(parts).max(1) * columns
    }

    pub fn row_function(self, function: RowFunction, x: &mut [f32], columns: usize) {
        let share = self.share_of(x, columns);
        x.par_chunks_mut(share).for_each(|x| functions::forward(function, x, columns));
    }

    pub fn row_function_back(
        self,
        function: RowFunction,
        kept: &[f32],
        gradient: &mut [f32],
        columns: usize,
    ) {
        let share = self.share_of(kept, columns);
        let shares = kept.par_chunks(share).zip(gradient.par_chunks_mut(share));
        shares.for_each(|(kept, gradient)| functions::backward(function, kept, gradient, columns));
    }

    /// Gives each thread some whole rows of `x`, and their place among its values.
    fn by_rows(self, x: &mut Matrix, work: impl Fn(&mut [f32], Range<usize>) + Sync) {
        let share = self.share(x);
        x.data.par_chunks_mut(share).enumerate().for_each(|(part, rows)| {
            work(rows, part * share..part * share + rows.len());
        });
    }

    pub fn swiglu(self, gate: &Matrix, up: &Matrix) -> Matrix {
        let mut out = up.clone();
        self.by_rows(&mut out, |up, place| rows::swiglu(&gate.data[place], up));
        out
    }

    pub fn swiglu_back(self, mut gate: Matrix, mut up: Matrix, d_out: &Matrix) -> [Matrix; 2] {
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

    pub fn matmul(self, a: Operand<'_, Matrix>, b: Operand<'_, Matrix>) -> Matrix {
        let mut out = Matrix::zeros([a.shape()[0], b.shape()[1]]);
        self.matmul_add(&mut out, a, b);
        out
    }

    pub fn matmul_add(self, out: &mut Matrix, a: Operand<'_, Matrix>, b: Operand<'_, Matrix>) {
        matrix::multiply_add(out, a, b, self.threads);
    }

    /// Normalises each run of `weight`'s width: a whole row, or one head.
    pub fn rms_norm(self, x: &Matrix, weight: &Matrix, eps: f32) -> Matrix {
        let mut out = x.clone();
        self.by_rows(&mut out, |x, _| rows::rms_norm(x, &weight.data, eps));
        out
    }

    pub fn rms_norm_back(
        self,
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

    /// Row-wise log-softmax of `logits / temperature + mask`.
    pub fn log_softmax(self, mut logits: Matrix, temperature: f32, mask: Option<&[f32]>) -> Matrix {
        let columns = logits.columns;
        self.by_rows(&mut logits, |x, place| {
            head::log_softmax(x, columns, temperature, mask.map(|mask| &mask[place]));
        });
        logits
    }

    /// `[points, 2]`: each sampled column and its log-probability. Points are sorted by row.
    pub fn sample(
        self,
        logprobs: &Matrix,
        is_listed: bool,
        points: &[SamplePoint],
        sampling: &Sampling,
    ) -> Matrix {
        let parts = logprobs.data.len().div_ceil(self.share(logprobs));
        let shares = points.par_chunks(points.len().div_ceil(parts));
        let sampled =
            shares.flat_map_iter(|points| head::sample(logprobs, is_listed, points, sampling));
        Matrix::new(sampled.collect(), [points.len(), 2])
    }
}
