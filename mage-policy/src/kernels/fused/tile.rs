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
#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn product(
    out: Target<'_>,
    a: Strided<'_>,
    b: &[f32],
    b_stride: usize,
    size: [usize; 3],
) {
    let [m, n, k] = size;
    for j in (0..n).step_by(WIDE) {
        let (b, width) = (&b[j..], WIDE.min(n - j));
        for i in (0..m).step_by(TALL) {
            let a = a.from(i, 0);
            let out = Target { data: &mut out.data[i * out.stride + j..], ..out };
            match m - i {
                1 => store(out, width, tile::<1>(a, b, b_stride, k)),
                2 => store(out, width, tile::<2>(a, b, b_stride, k)),
                3 => store(out, width, tile::<3>(a, b, b_stride, k)),
                4 => store(out, width, tile::<4>(a, b, b_stride, k)),
                5 => store(out, width, tile::<5>(a, b, b_stride, k)),
                _ => store(out, width, tile::<TALL>(a, b, b_stride, k)),
            }
        }
    }
}

#[inline(always)]
#[expect(unsafe_code, reason = "bounds checks inside the loop would spill the accumulators")]
fn tile<const R: usize>(a: Strided<'_>, b: &[f32], b_stride: usize, k: usize) -> [[f32; WIDE]; R] {
    assert!(k > 0 && (R - 1) * a.row + (k - 1) * a.column < a.data.len());
    assert!((k - 1) * b_stride + WIDE <= b.len());
    let mut sums = [[0.0; WIDE]; R];
    for p in 0..k {
        // SAFETY: the second assertion covers the last and highest read.
        let b = unsafe { b.as_ptr().add(p * b_stride).cast::<[f32; WIDE]>().read() };
        for (r, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the first assertion covers the highest index.
            let a = unsafe { *a.data.get_unchecked(r * a.row + p * a.column) };
            for c in 0..WIDE {
                sums[c] = a.mul_add(b[c], sums[c]);
            }
        }
    }
    sums
}

#[inline(always)]
fn store<const R: usize>(out: Target<'_>, width: usize, sums: [[f32; WIDE]; R]) {
    for (r, sums) in sums.into_iter().enumerate() {
        let row = &mut out.data[r * out.stride..][..width];
        match <&mut [f32; WIDE]>::try_from(&mut *row) {
            Ok(row) if out.add => *row = std::array::from_fn(|c| row[c] + sums[c]),
            Ok(row) => *row = sums,
            Err(_) => store_edge(row, sums, out.add),
        }
    }
}

#[inline(never)]
fn store_edge(row: &mut [f32], sums: [f32; WIDE], add: bool) {
    for (out, sum) in row.iter_mut().zip(sums) {
        *out = if add { *out + sum } else { sum };
    }
}
