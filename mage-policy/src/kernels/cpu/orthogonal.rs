//! The Newton–Schulz iteration that Muon uses.

use super::matrix::{Matrix, multiply_add};
use super::rows::sum_of_squares;
use crate::kernels::Side::{self, Plain};

/// Jordan et al.'s odd quintic, which is steep at 0 and ends anywhere from 0.7 to 1.2.
const POLYNOMIAL: [f32; 3] = [3.4445, -4.7750, 2.0315];
const ROUNDS: usize = 5;

/// The matrix with the same singular vectors, and singular values near 1. Those near 0 stay small.
pub(crate) fn orthogonalise(values: Vec<f32>, shape: [usize; 2]) -> Vec<f32> {
    let scaled = |x: &Matrix, by: f32| x.clone().scaled(by);
    let [a, b, c] = POLYNOMIAL;
    let is_wide = shape[0] <= shape[1];
    let norm = sum_of_squares(&values).sqrt();
    let mut x = Matrix::new(values, shape).scaled(1.0 / (norm + 1e-12));
    for _ in 0..ROUNDS {
        let mut gram = Matrix::zeros([shape[0].min(shape[1]); 2]);
        multiply_add(&mut gram, Side::new(&x, !is_wide), Side::new(&x, is_wide), 1);
        let mut factor = scaled(&gram, b);
        let mut next = scaled(&x, a);
        multiply_add(&mut factor, Plain(&scaled(&gram, c)), Plain(&gram), 1);
        let (left, right) = if is_wide { (&factor, &x) } else { (&x, &factor) };
        multiply_add(&mut next, Plain(left), Plain(right), 1);
        x = next;
    }
    x.data
}
