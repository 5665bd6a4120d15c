//! Kernels that make one pass over each row.

use multiversion::multiversion;

use super::simd;
use crate::kernels::AdamStep;

/// Cuts a row-major matrix into strips of up to `width` columns, each as a list of its rows.
pub(super) fn column_strips(x: &mut [f32], columns: usize, width: usize) -> Vec<Vec<&mut [f32]>> {
    let mut strips = Vec::from_iter((0..columns.div_ceil(width)).map(|_| Vec::new()));
    for row in x.chunks_mut(columns) {
        strips.iter_mut().zip(row.chunks_mut(width)).for_each(|(strip, run)| strip.push(run));
    }
    strips
}

#[inline(always)]
fn inverse_rms(x: &[f32], eps: f32) -> f32 {
    1.0 / (simd::dot(x, x) / x.len() as f32 + eps).sqrt()
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + simd::exp(-x))
}

/// The gradient of SiLU's input `x`, whose sigmoid is `s`, from that of its output.
#[inline(always)]
pub(super) fn silu_back(x: f32, s: f32, d_out: f32) -> f32 {
    d_out * s * (1.0 + x * (1.0 - s))
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn add_repeated(out: &mut [f32], x: &[f32]) {
    for out in out.chunks_exact_mut(x.len()) {
        simd::add(out, x);
    }
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn rms_norm(x: &mut [f32], weight: &[f32], eps: f32) {
    for x in x.chunks_exact_mut(weight.len()) {
        let scale = inverse_rms(x, eps);
        for (x, weight) in x.iter_mut().zip(weight) {
            *x = *x * scale * weight;
        }
    }
}

/// Turns `gradient` from the output's into the input's.
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn rms_norm_back(
    x: &[f32],
    weight: &[f32],
    eps: f32,
    gradient: &mut [f32],
    mut d_weight: Option<&mut [f32]>,
) {
    for (x, gradient) in x.chunks_exact(weight.len()).zip(gradient.chunks_exact_mut(weight.len())) {
        let scale = inverse_rms(x, eps);
        if let Some(d_weight) = d_weight.as_deref_mut() {
            for ((d_weight, x), gradient) in d_weight.iter_mut().zip(x).zip(&*gradient) {
                *d_weight += x * scale * gradient;
            }
        }
        for (gradient, weight) in gradient.iter_mut().zip(weight) {
            *gradient *= weight * scale;
        }
        let pull = simd::dot(gradient, x) * scale * scale / x.len() as f32;
        for (gradient, x) in gradient.iter_mut().zip(x) {
            *gradient -= x * pull;
        }
    }
}

/// Split-half rotation of each head. A row of `angles` is `dim / 2` cosines, and then as many sines.
/// A `direction` of −1 undoes it, which is also its backward pass.
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn rope(x: &mut [f32], columns: usize, angles: &[f32], dim: usize, direction: f32) {
    for (row, angles) in x.chunks_exact_mut(columns).zip(angles.chunks_exact(dim)) {
        let (cosines, sines) = angles.split_at(dim / 2);
        for head in row.chunks_exact_mut(dim) {
            let (low, high) = head.split_at_mut(dim / 2);
            rotate(low, high, cosines, sines, direction);
        }
    }
}

#[inline(always)]
fn rotate(low: &mut [f32], high: &mut [f32], cosines: &[f32], sines: &[f32], direction: f32) {
    let turn = |a: f32, b: f32, cos: f32, sin: f32| {
        (a * cos - b * sin * direction, b * cos + a * sin * direction)
    };
    // Half a small head is one vector, which a plain loop would leave to its scalar remainder.
    let (low, low_rest) = low.as_chunks_mut::<8>();
    let (high, high_rest) = high.as_chunks_mut::<8>();
    let (cos, cos_rest) = cosines.as_chunks::<8>();
    let (sin, sin_rest) = sines.as_chunks::<8>();
    for (((low, high), &cos), &sin) in low.iter_mut().zip(high).zip(cos).zip(sin) {
        let a = *low;
        let b = *high;
        *low = std::array::from_fn(|i| turn(a[i], b[i], cos[i], sin[i]).0);
        *high = std::array::from_fn(|i| turn(a[i], b[i], cos[i], sin[i]).1);
    }
    for (((a, b), &cos), &sin) in low_rest.iter_mut().zip(high_rest).zip(cos_rest).zip(sin_rest) {
        (*a, *b) = turn(*a, *b, cos, sin);
    }
}

/// The bits of each value's nearest bf16.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn narrow(x: &[f32]) -> Vec<u16> {
    let mut out = vec![0; x.len()];
    for (out, x) in out.iter_mut().zip(x) {
        *out = (x.to_bits().saturating_add(0x8000) >> 16) as u16;
    }
    out
}

/// Turns `up` into the output.
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn swiglu(gate: &[f32], up: &mut [f32]) {
    for (up, &gate) in up.iter_mut().zip(gate) {
        *up *= gate * sigmoid(gate);
    }
}

/// Turns `gate` and `up` into their gradients.
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn swiglu_back(gate: &mut [f32], up: &mut [f32], d_out: &[f32]) {
    for ((gate, up), d_out) in gate.iter_mut().zip(up).zip(d_out) {
        let s = sigmoid(*gate);
        (*gate, *up) = (silu_back(*gate, s, d_out * *up), d_out * *gate * s);
    }
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(crate) fn sum_of_squares(x: &[f32]) -> f32 {
    let mut total = 0.0;
    for run in x.chunks(4096) {
        total += f64::from(simd::dot(run, run));
    }
    total as f32
}

#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn adamw(
    weight: &mut [f32],
    mean: &mut [f32],
    square: &mut [f32],
    gradient: &[f32],
    step: AdamStep,
) {
    let rate = step.learning_rate / step.corrections[0];
    for (((weight, mean), square), gradient) in
        weight.iter_mut().zip(mean).zip(square).zip(gradient)
    {
        step.update_moments(gradient * step.clip, mean, square);
        *weight = *weight * step.decay - rate * *mean / step.denominator(*square);
    }
}

/// Rounds both moments to bf16, up or down at random in proportion. Rounded to the nearest, a
/// square would never decay: 0.999 of a bf16 is nearest to itself.
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn round_moments(mean: &mut [f32], square: &mut [f32], seed: u32) {
    let round = |x: &mut f32, noise: u32| {
        *x = f32::from_bits(x.to_bits().wrapping_add(noise) & 0xffff_0000);
    };
    for (index, (mean, square)) in (0_u32..).zip(mean.iter_mut().zip(square)) {
        let mut noise = index.wrapping_mul(0x9e37_79b9).wrapping_add(seed);
        noise = (noise ^ noise >> 16).wrapping_mul(0x7feb_352d);
        noise = (noise ^ noise >> 15).wrapping_mul(0x846c_a68b);
        noise ^= noise >> 16;
        round(mean, noise & 0xffff);
        round(square, noise >> 16);
    }
}
