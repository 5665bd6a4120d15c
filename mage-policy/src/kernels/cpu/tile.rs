//! The register tile under every product: up to 6 rows by 16 columns.

use multiversion::multiversion;

/// Columns in a tile. Widths are padded to a multiple of it.
pub(super) const WIDE: usize = 16;
/// Rows in a tile.
pub(super) const TALL: usize = 6;

/// A matrix read through strides: entry (i, j) is `data[i × row + j × column]`.
#[derive(Clone, Copy)]
pub(super) struct Strided<'a> {
    pub data: &'a [f32],
    pub row: usize,
    pub column: usize,
}

impl<'a> Strided<'a> {
    pub fn rows(data: &'a [f32], stride: usize) -> Self {
        Self { data, row: stride, column: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }

    pub fn from(self, i: usize, j: usize) -> Self {
        Self { data: &self.data[i * self.row + j * self.column..], ..self }
    }
}

/// The place that a product is written to.
pub(super) struct Target<'a> {
    pub data: &'a mut [f32],
    pub stride: usize,
    /// Add to what is there, or else replace it.
    pub add: bool,
}

/// `out[m, n] (+)= a[m, k] · b[k, n]`. The rows of `b` are contiguous, `b_stride` apart, and
/// readable up to the next multiple of [`WIDE`] past `n`.
pub(super) fn product(
    out: Target<'_>,
    a: Strided<'_>,
    b: &[f32],
    b_stride: usize,
    size: [usize; 3],
) {
    let [m, n, k] = size;
    let (whole, rest) = (n / WIDE * WIDE, n % WIDE);
    if whole > 0 {
        tiles(Target { data: out.data, ..out }, a, b, b_stride, [m, whole, k]);
    }
    for i in (0..m).step_by(TALL).take_while(|_| rest > 0) {
        let (mut sums, rows) = ([[0.0; WIDE]; TALL], TALL.min(m - i));
        let edge = Target { data: sums.as_flattened_mut(), stride: WIDE, add: false };
        tiles(edge, a.from(i, 0), &b[whole..], b_stride, [rows, WIDE, k]);
        for (r, sums) in sums[..rows].iter().enumerate() {
            for (entry, sum) in
                out.data[(i + r) * out.stride + whole..][..rest].iter_mut().zip(sums)
            {
                *entry = if out.add { *entry + sum } else { *sum };
            }
        }
    }
}

/// [`product`] where `n` is a multiple of [`WIDE`].
#[multiversion(targets("x86_64+avx2+fma"))]
#[expect(unsafe_code, reason = "bounds checks inside a tile would spill its sums")]
fn tiles(mut out: Target<'_>, a: Strided<'_>, b: &[f32], b_stride: usize, size: [usize; 3]) {
    let [m, n, k] = size;
    assert!(m > 0 && k > 0 && n.is_multiple_of(WIDE));
    assert!((m - 1) * a.row + (k - 1) * a.column < a.data.len());
    assert!((k - 1) * b_stride + n <= b.len() && (m - 1) * out.stride + n <= out.data.len());
    for j in (0..n).step_by(WIDE) {
        let b = Strided::rows(b, b_stride);
        for i in (0..m).step_by(TALL) {
            // SAFETY: each tile lies within m × n, for which the bounds were asserted above.
            unsafe {
                match m - i {
                    1 => tile::<1>(&mut out, a, b, [i, j], k),
                    2 => tile::<2>(&mut out, a, b, [i, j], k),
                    3 => tile::<3>(&mut out, a, b, [i, j], k),
                    4 => tile::<4>(&mut out, a, b, [i, j], k),
                    5 => tile::<5>(&mut out, a, b, [i, j], k),
                    _ => tile::<TALL>(&mut out, a, b, [i, j], k),
                }
            }
        }
    }
}

/// # Safety
///
/// Rows `i..i + R` of `out` and `a`, columns `j..j + WIDE` of `out` and `b`, and `k` steps of the
/// inner dimension must all be in bounds.
#[inline(always)]
#[expect(unsafe_code, reason = "bounds checks inside a tile would spill its sums")]
unsafe fn tile<const R: usize>(
    out: &mut Target<'_>,
    a: Strided<'_>,
    b: Strided<'_>,
    [i, j]: [usize; 2],
    k: usize,
) {
    let mut sums = [[0.0; WIDE]; R];
    // SAFETY: every offset is within the bounds that the caller vouches for.
    unsafe {
        let rows: [*const f32; R] = std::array::from_fn(|r| a.data.as_ptr().add((i + r) * a.row));
        for p in 0..k {
            let b = b.data.as_ptr().add(p * b.row + j).cast::<[f32; WIDE]>().read();
            for (row, sums) in rows.iter().zip(&mut sums) {
                let a = row.add(p * a.column).read();
                for c in 0..WIDE {
                    sums[c] = a.mul_add(b[c], sums[c]);
                }
            }
        }
        for (r, mut sums) in sums.into_iter().enumerate() {
            let row = out.data.as_mut_ptr().add((i + r) * out.stride + j).cast::<[f32; WIDE]>();
            if out.add {
                let before = row.read();
                sums = std::array::from_fn(|c| before[c] + sums[c]);
            }
            row.write(sums);
        }
    }
}
