//! Branch-free building blocks that the compiler turns into vector code wherever they are inlined.

const LANES: usize = 16;

/// eˣ to within a few units in the last place, and exactly 0 below −87.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding 1.5 × 2²³ rounds to an integer and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    const LN_2_HIGH: f32 = 0.693_359_4;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let clamped = x.clamp(-87.0, 88.0);
    let shifted = clamped.mul_add(std::f32::consts::LOG2_E, ROUND);
    let n = shifted - ROUND;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, clamped));
    let mut series: f32 = 1.0 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(r, coefficient);
    }
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * power }
}

/// Folds `term(aᵢ, bᵢ)` in a fixed order that does not depend on the instruction set.
#[inline(always)]
fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (a_runs, a_rest) = a.as_chunks::<LANES>();
    let (b_runs, b_rest) = b.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for (a, b) in a_runs.iter().zip(b_runs) {
        for i in 0..LANES {
            lanes[i] = join(lanes[i], term(a[i], b[i]));
        }
    }
    a_rest.iter().zip(b_rest).fold(fold(lanes, &join), |total, (&a, &b)| join(total, term(a, b)))
}

#[inline(always)]
fn fold(lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    // Without this, the steps below draw the loop that filled the lanes into vectors of two.
    let mut lanes = std::hint::black_box(lanes);
    for width in [8, 4, 2, 1] {
        for i in 0..width {
            lanes[i] = join(lanes[i], lanes[i + width]);
        }
    }
    lanes[0]
}

#[inline(always)]
pub(super) fn sum_by(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    reduce(a, b, 0.0, term, |x, y| x + y)
}

#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_by(a, b, |a, b| a * b)
}

#[inline(always)]
pub(super) fn max(x: &[f32]) -> f32 {
    reduce(x, x, f32::MIN, |x, _| x, |x, y| if x > y { x } else { y })
}

#[inline(always)]
pub(super) fn add(out: &mut [f32], x: &[f32]) {
    for (out, x) in out.iter_mut().zip(x) {
        *out += x;
    }
}

/// Replaces the first `length` of `x` by `exp(x − max x)` and the rest by 0. Returns the reciprocal
/// of their sum.
#[inline(always)]
pub(super) fn exp_shifted(x: &mut [[f32; LANES]], length: usize) -> f32 {
    for (index, run) in x.iter_mut().enumerate().skip(length / LANES) {
        let kept = length.saturating_sub(index * LANES) as i32;
        *run = std::array::from_fn(|i| if (i as i32) < kept { run[i] } else { f32::MIN });
    }
    let top = max(x.as_flattened());
    let mut sums = [0.0; LANES];
    for run in x {
        for i in 0..LANES {
            run[i] = exp(run[i] - top);
            sums[i] += run[i];
        }
    }
    1.0 / fold(sums, |x, y| x + y)
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_matches_the_standard_library() {
        for i in -8700..8800 {
            let x = i as f32 / 100.0;
            let error = f64::from(super::exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 4e-7, "exp({x}) is off by {error}");
        }
        assert_eq!(super::exp(-1e30), 0.0);
        assert!(super::exp(f32::NAN).is_nan());
    }
}
