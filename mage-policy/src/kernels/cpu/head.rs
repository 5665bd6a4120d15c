//! From logits to log-probabilities, their gradients, and samples.
//!
//! Where tokens are listed, the columns are those that any row allows. A row is then summed one
//! entry at a time, so that its bits do not depend on which other rows came with it.

use multiversion::multiversion;

use super::matrix::Matrix;
use super::simd;
use crate::kernels::{Pick, SamplePoint};
use crate::policy::Sampling;

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn log_softmax(x: &mut [f32], columns: usize, temperature: f32, mask: Option<&[f32]>) {
    for (i, row) in x.chunks_exact_mut(columns).enumerate() {
        for x in row.iter_mut() {
            *x *= 1.0 / temperature;
        }
        if let Some(mask) = mask {
            simd::add(row, &mask[i * columns..]);
        }
        let top = simd::max(row);
        let total = match mask {
            Some(_) => row.iter().map(|x| simd::exp(x - top)).sum(),
            None => simd::sum_by(
                row,
                row,
                #[inline(always)]
                |x, _| simd::exp(x - top),
            ),
        };
        let log_total = total.ln();
        for x in row {
            *x = *x - top - log_total;
        }
    }
}

#[inline(always)]
fn entropy(logprobs: &[f32]) -> f32 {
    -simd::sum_by(
        logprobs,
        logprobs,
        #[inline(always)]
        |x, _| x * simd::exp(x),
    )
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn pick(logprobs: &Matrix, picks: &[Pick]) -> Matrix {
    let mut out = Vec::with_capacity(2 * picks.len());
    for same_row in picks.chunk_by(|a, b| a.row == b.row) {
        let row = logprobs.row(same_row[0].row as usize);
        let entropy = entropy(row);
        out.extend(same_row.iter().flat_map(|pick| [row[pick.column as usize], entropy]));
    }
    Matrix::new(out, [picks.len(), 2])
}

/// Turns `x` from log-probabilities into the logits' gradient. Every row has a pick.
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn pick_back(
    x: &mut Matrix,
    temperature: f32,
    picks: &[Pick],
    mut d_picks: &[[f32; 2]],
) {
    for same_row in picks.chunk_by(|a, b| a.row == b.row) {
        let (gradients, rest) = d_picks.split_at(same_row.len());
        d_picks = rest;
        let [d_logprob, d_entropy] =
            [0, 1].map(|i| gradients.iter().map(|g| g[i]).sum::<f32>() / temperature);
        let row = x.row_mut(same_row[0].row as usize);
        let entropy = if d_entropy == 0.0 { 0.0 } else { entropy(row) };
        for x in row.iter_mut() {
            *x = -simd::exp(*x) * (d_logprob + d_entropy * (*x + entropy));
        }
        for (pick, gradient) in same_row.iter().zip(gradients) {
            row[pick.column as usize] += gradient[0] / temperature;
        }
    }
}

/// Probabilities are searched a run at a time, so that a sample need not add up the whole row.
const RUN: usize = 64;

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn sample(
    logprobs: &Matrix,
    is_listed: bool,
    points: &[SamplePoint],
    sampling: &Sampling,
) -> Vec<f32> {
    let mut out = Vec::with_capacity(2 * points.len());
    let mut weights = vec![0.0; logprobs.columns];
    let width = if is_listed { 1 } else { RUN };
    let mut run_weights = vec![0.0; logprobs.columns.div_ceil(width)];
    for same_row in points.chunk_by(|a, b| a.row == b.row) {
        let row = logprobs.row(same_row[0].row as usize);
        for (weight, &logprob) in weights.iter_mut().zip(row) {
            *weight = simd::exp(logprob);
        }
        if sampling.truncates() {
            truncate(&mut weights, sampling);
        }
        for (total, run) in run_weights.iter_mut().zip(weights.chunks(width)) {
            *total = if is_listed { run[0] } else { simd::sum_by(run, run, |x, _| x) };
        }
        let total: f32 = run_weights.iter().sum();
        for point in same_row {
            let (run, rest) = locate(&run_weights, point.uniform * total);
            let first = run * width;
            let column = first + locate(&weights[first..row.len().min(first + width)], rest).0;
            out.extend([column as f32, row[column]]);
        }
    }
    out
}

/// The entry in which the running total passes `target`, and what is left of `target` there. If
/// rounding carries it past the end, the last entry with any weight.
fn locate(weights: &[f32], mut target: f32) -> (usize, f32) {
    let mut found = (0, 0.0);
    for (i, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
        found = (i, target);
        if target < weight {
            break;
        }
        target -= weight;
    }
    found
}

/// Keeps the `top_k` heaviest, then the fewest of those that hold `top_p` of their weight.
fn truncate(weights: &mut [f32], sampling: &Sampling) {
    let mut kept = weights.to_vec();
    let heaviest_first = |a: &f32, b: &f32| b.total_cmp(a);
    if (1..kept.len()).contains(&sampling.top_k) {
        kept.select_nth_unstable_by(sampling.top_k, heaviest_first);
        kept.truncate(sampling.top_k);
    }
    kept.sort_unstable_by(heaviest_first);
    let floor = kept[locate(&kept, sampling.top_p * kept.iter().sum::<f32>()).0];
    weights.iter_mut().filter(|weight| **weight < floor).for_each(|weight| *weight = 0.0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::draws::MASKED;

    #[test]
    fn columns_that_a_row_does_not_allow_change_no_bit_of_it() {
        // Each allowed column is followed by `spread - 1` others.
        let results = |spread: usize, case: usize| {
            let columns = 40 * spread;
            let logit = |column: usize| ((column / spread * 7 + case) as f32).sin() * 3.0;
            let mut row = Vec::from_iter((0..columns).map(logit));
            let mask = (0..columns).map(|column| if column % spread == 0 { 0.0 } else { MASKED });
            log_softmax(&mut row, columns, 0.7, Some(&Vec::from_iter(mask)));
            // The edges between tokens, where the last bit of a sum decides the sample.
            let mut edge = 0.0;
            let points = Vec::from_iter(row.iter().step_by(spread).map(|logprob| {
                edge += logprob.exp();
                SamplePoint { row: 0, uniform: edge }
            }));
            let drawn = sample(&Matrix::new(row, [1, columns]), true, &points, &Sampling::new(0.7));
            Vec::from_iter(drawn.chunks(2).map(|pair| (pair[0] as usize / spread, pair[1])))
        };
        for case in 0..20 {
            assert_eq!(results(3, case), results(1, case), "case {case}");
        }
    }
}
