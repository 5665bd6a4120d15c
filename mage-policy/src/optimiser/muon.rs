//! Muon (Jordan et al., 2024): a layer's matrix or adapter updates along its momentum with every singular value
//! made about equal, so that a rare feature is learned as fast as a common one. The other tensors
//! move as under AdamW.
//!
//! The directions are worked out on the host, which suits a small model, or adapters, on any back end.

use rayon::prelude::*;

use crate::error::Result;
use crate::kernels::Operand::{self, Plain};
use crate::kernels::cpu::{Cpu, Matrix, sum_of_squares};
use crate::kernels::{AdamStep, Kept, Weights};
use crate::model::spec::{Id, Kind, Spec};

/// The root mean square of a direction. AdamW's is about this, so the two take one learning rate.
const SIZE: f32 = 0.2;
/// Adapters train for tens of steps and not hundreds, so their momentum must forget sooner.
const ADAPTER_MOMENTUM: f32 = 0.8;
/// Jordan et al.'s odd quintic, which is steep at 0 and ends anywhere from 0.7 to 1.2.
const POLYNOMIAL: [f32; 3] = [3.4445, -4.7750, 2.0315];
const ROUNDS: usize = 5;

#[derive(Default)]
struct MuonUpdate {
    moments: [Vec<f32>; 2],
    direction: Vec<f32>,
}

pub(super) fn step<W: Weights>(
    weights: &mut W,
    specs: &[Spec],
    gradient: &W::Gradient,
    step: AdamStep,
) -> Result<()> {
    let read = |(id, spec): (Id, &Spec)| {
        if !spec.is_stepped() {
            return Ok(None);
        }
        let moment = |kept| match weights.has(kept) {
            true => weights.read(Some(kept), id),
            false => Ok(vec![0.0; spec.len()]),
        };
        let moments = [moment(Kept::Moment(0))?, moment(Kept::Moment(1))?];
        Ok(Some((moments, weights.read_gradient(gradient, id)?)))
    };
    let inputs: Vec<_> = specs.iter().enumerate().map(read).collect::<Result<_>>()?;
    let update = |(input, spec): (Option<_>, &Spec)| {
        input.map(|(moments, gradient)| MuonUpdate::of(spec, moments, gradient, step))
    };
    let updates = inputs.into_par_iter().zip(specs).map(update);
    let updates: Vec<MuonUpdate> = updates.map(Option::unwrap_or_default).collect();

    // With betas of 1 and a second moment of 1, AdamW's kernel updates along its first moment.
    weights.restore(Kept::Moment(0), &|id| Ok(updates[id].direction.clone()))?;
    weights.restore(Kept::Moment(1), &|id| Ok(vec![1.0; updates[id].direction.len()]))?;
    weights.step(gradient, AdamStep { betas: [1.0; 2], corrections: [1.0; 2], ..step });
    (0..2).try_for_each(|n| {
        weights.restore(Kept::Moment(n), &|id| Ok(updates[id].moments[n].clone()))
    })
}

impl MuonUpdate {
    fn of(spec: &Spec, moments: [Vec<f32>; 2], gradient: Vec<f32>, step: AdamStep) -> Self {
        let beta1 = if spec.is_adapter() { ADAPTER_MOMENTUM } else { step.betas[0] };
        let step = AdamStep { betas: [beta1, step.betas[1]], ..step };
        let is_matrix = spec.kind == Kind::Matrix || spec.is_adapter();
        let [mut means, mut squares] = moments;
        let mut direction = gradient;
        for ((entry, mean), square) in direction.iter_mut().zip(&mut means).zip(&mut squares) {
            let clipped = *entry * step.clip;
            step.update_moments(clipped, mean, square);
            *entry = if is_matrix {
                // Nesterov momentum.
                beta1 * *mean + (1.0 - beta1) * clipped
            } else {
                *mean / step.corrections[0] / step.denominator(*square)
            };
        }
        if is_matrix {
            let size = SIZE * (spec.shape[0].max(spec.shape[1]) as f32).sqrt();
            direction = orthogonalise(direction, spec.shape).scaled(size).data;
        }
        Self { moments: [means, squares], direction }
    }
}

/// The matrix with the same singular vectors, and singular values near 1, by a Newton–Schulz
/// iteration. Those near 0 stay small.
fn orthogonalise(values: Vec<f32>, shape: [usize; 2]) -> Matrix {
    let cpu = Cpu { threads: 1 };
    let [a, b, c] = POLYNOMIAL;
    let is_wide = shape[0] <= shape[1];
    let norm = sum_of_squares(&values).sqrt();
    let mut x = Matrix::new(values, shape).scaled(1.0 / (norm + 1e-12));
    for _ in 0..ROUNDS {
        let gram = cpu.matmul(Operand::new(&x, !is_wide), Operand::new(&x, is_wide));
        let mut factor = gram.clone().scaled(b);
        let mut next = x.clone().scaled(a);
        cpu.matmul_add(&mut factor, Plain(&gram.clone().scaled(c)), Plain(&gram));
        let (left, right) = if is_wide { (&factor, &x) } else { (&x, &factor) };
        cpu.matmul_add(&mut next, Plain(left), Plain(right));
        x = next;
    }
    x
}
