//! From logits to log-probabilities, their gradients, and samples.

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
        let log_total = simd::sum_by(
            row,
            row,
            #[inline(always)]
            |x, _| simd::exp(x - top),
        )
        .ln();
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
pub(super) fn sample(logprobs: &Matrix, points: &[SamplePoint], sampling: &Sampling) -> Vec<f32> {
    let mut out = Vec::with_capacity(2 * points.len());
    let mut weights = vec![0.0; logprobs.columns];
    let mut run_weights = vec![0.0; logprobs.columns.div_ceil(RUN)];
    for same_row in points.chunk_by(|a, b| a.row == b.row) {
        let row = logprobs.row(same_row[0].row as usize);
        for (weight, &logprob) in weights.iter_mut().zip(row) {
            *weight = simd::exp(logprob);
        }
        if sampling.truncates() {
            truncate(&mut weights, sampling);
        }
        for (total, run) in run_weights.iter_mut().zip(weights.chunks(RUN)) {
            *total = simd::sum_by(run, run, |x, _| x);
        }
        let total: f32 = run_weights.iter().sum();
        for point in same_row {
            let (run, rest) = locate(&run_weights, point.uniform * total);
            let column =
                run * RUN + locate(&weights[run * RUN..row.len().min((run + 1) * RUN)], rest).0;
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
