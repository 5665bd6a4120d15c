//! A weight that never changes, laid out for `x · Wᵀ` to read straight through. A decoding step
//! would otherwise spend much of its time rearranging weights.

use super::tile::{Element, Panels, WIDE};

/// `[rows / WIDE, columns, WIDE]`.
#[derive(Clone)]
pub(super) struct Panelled<E> {
    runs: Vec<[E; WIDE]>,
    columns: usize,
}

#[derive(Clone)]
pub(super) enum FrozenWeight {
    F32(Panelled<f32>),
    /// Only where every value is a bf16, so that no result changes.
    Bf16(Panelled<u16>),
}

/// Runs `$work` on either kind.
macro_rules! either {
    ($frozen:expr, $panelled:ident => $work:expr) => {
        match $frozen {
            FrozenWeight::F32($panelled) => $work,
            FrozenWeight::Bf16($panelled) => $work,
        }
    };
}
pub(super) use either;

impl FrozenWeight {
    pub fn new(values: &[f32], columns: usize, may_narrow: bool) -> Self {
        match may_narrow && values.iter().all(|value| value.to_bits() << 16 == 0) {
            true => Self::Bf16(Panelled::new(values, columns, |x| (x.to_bits() >> 16) as u16)),
            false => Self::F32(Panelled::new(values, columns, |x| x)),
        }
    }
}

impl<E: Element> Panelled<E> {
    fn new(values: &[f32], columns: usize, store: impl Fn(f32) -> E) -> Self {
        let mut runs = vec![[store(0.0); WIDE]; (values.len() / columns).div_ceil(WIDE) * columns];
        for (i, row) in values.chunks(columns).enumerate() {
            for (run, &value) in runs[i / WIDE * columns..].iter_mut().zip(row) {
                run[i % WIDE] = store(value);
            }
        }
        Self { runs, columns }
    }

    /// From column `j` of the panel that holds row `i`, to the end.
    #[inline(always)]
    fn from(&self, i: usize, j: usize) -> &[[E; WIDE]] {
        &self.runs[i / WIDE * self.columns + j..]
    }

    pub fn append_row(&self, i: usize, out: &mut Vec<f32>) {
        out.extend(self.from(i, 0)[..self.columns].iter().map(|run| run[i % WIDE].widen()));
    }

    /// The transpose from (`p`, `j`) on, in place.
    pub fn transposed(&self, p: usize, j: usize) -> Panels<'_, E> {
        Panels { data: self.from(j, p).as_flattened(), row: WIDE, panel: self.columns * WIDE }
    }

    /// Copies the block at (`p`, `j`) of this matrix, or of its transpose, into `out`.
    #[inline(always)]
    pub fn fill_panel(&self, transposed: bool, p: usize, j: usize, out: &mut [[f32; WIDE]]) {
        if transposed {
            for (out, run) in out.iter_mut().zip(self.from(j, p)) {
                out.iter_mut().zip(run).for_each(|(out, value)| *out = value.widen());
            }
            return;
        }
        for (block, out) in out.chunks_mut(WIDE).enumerate() {
            let runs = &self.from(p + block * WIDE, j)[..WIDE.min(self.columns - j)];
            if let (Ok(runs), Ok(out)) = (runs.try_into(), out.try_into()) {
                transpose(runs, out);
                continue;
            }
            for (c, run) in runs.iter().enumerate() {
                out.iter_mut().zip(run).for_each(|(out, value)| out[c] = value.widen());
            }
        }
    }
}

/// Four rounds of interleaving rows, which the compiler turns into shuffles.
#[inline(always)]
pub(super) fn transpose<E: Element>(x: &[[E; WIDE]; WIDE], out: &mut [[f32; WIDE]; WIDE]) {
    #[inline(always)]
    fn interleave(x: &[[f32; WIDE]; WIDE], out: &mut [[f32; WIDE]; WIDE]) {
        let (first, second) = x.as_flattened().split_at(WIDE * WIDE / 2);
        let pairs = out.as_flattened_mut().as_chunks_mut::<2>().0;
        for (pair, (&a, &b)) in pairs.iter_mut().zip(first.iter().zip(second)) {
            *pair = [a, b];
        }
    }
    let mut other = [[0.0; WIDE]; WIDE];
    for (out, value) in out.as_flattened_mut().iter_mut().zip(x.as_flattened()) {
        *out = value.widen();
    }
    for _ in 0..2 {
        interleave(out, &mut other);
        interleave(&other, out);
    }
}
