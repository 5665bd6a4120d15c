//! A frozen weight in 8 or 4 bits.
//!
//! Entry (i, j) is `row_scales[i] × column_scales[j]` times an integer from −127 to 127. Since no
//! scale depends on both indices, the same integers serve `x · Wᵀ` and the backward pass's `dy · W`.

use multiversion::multiversion;
use rayon::prelude::*;

use super::sums::{Pairs, WIDE};
use crate::model::Bits;

/// Sixteen rows by sixteen columns: a run for each pair of columns.
pub(super) type WeightBlock = [Pairs<i8>; WIDE / 2];

/// A [`WeightBlock`] in which each row is its multiplier times sixteen codes from −8 to 7.
#[derive(Clone)]
struct Packed {
    /// The first four runs in the low halves of the bytes, and the last four in the high halves.
    codes: [Pairs<i8>; WIDE / 4],
    multipliers: [i8; WIDE],
}

/// The largest multiplier that keeps every multiple within ±127.
const MOST_MULTIPLIER: i8 = 15;

/// `[rows / WIDE, columns / WIDE]`, padded with zeros.
#[derive(Clone)]
enum Blocks {
    Int8(Vec<WeightBlock>),
    Int4(Vec<Packed>),
}

#[derive(Clone)]
pub(crate) struct Quantised {
    blocks: Blocks,
    pub row_scales: Vec<f32>,
    pub column_scales: Vec<f32>,
}

/// The values of a [`WeightBlock`] before they are rounded, by row.
type Unrounded = [[f32; WIDE]; WIDE];

impl Quantised {
    pub fn new(values: &[f32], columns: usize, bits: Bits) -> Self {
        let column_scales = column_scales(values, columns);
        let most = if bits == Bits::Eight { 127.0 } else { 8.0 * f32::from(MOST_MULTIPLIER) };
        let row_scale = |row: &[f32]| {
            let sizes = row.iter().zip(&column_scales).map(|(value, scale)| value.abs() / scale);
            (sizes.fold(0.0, f32::max) / most).max(f32::MIN_POSITIVE)
        };
        let row_scales: Vec<f32> = values.par_chunks(columns).map(row_scale).collect();

        let across = columns.div_ceil(WIDE);
        let unrounded = |index: usize| {
            let mut block: Unrounded = [[0.0; WIDE]; WIDE];
            let first = index % across * WIDE;
            for (out, i) in block.iter_mut().zip(index / across * WIDE..row_scales.len()) {
                let row = &values[i * columns + first..(i + 1) * columns];
                for ((out, value), scale) in out.iter_mut().zip(row).zip(&column_scales[first..]) {
                    *out = value / scale / row_scales[i];
                }
            }
            block
        };
        let all = (0..row_scales.len().div_ceil(WIDE) * across).into_par_iter().map(unrounded);
        let blocks = match bits {
            Bits::Eight => Blocks::Int8(all.map(|block| round(&block)).collect()),
            Bits::Four => Blocks::Int4(all.map(|block| pack(&block)).collect()),
        };
        Self { blocks, row_scales, column_scales }
    }

    /// The place of the block that holds entry (`i`, `j`).
    #[inline(always)]
    fn index(&self, i: usize, j: usize) -> usize {
        i / WIDE * self.column_scales.len().div_ceil(WIDE) + j / WIDE
    }

    /// The block that holds entry (`i`, `j`).
    #[inline(always)]
    pub(super) fn block(&self, i: usize, j: usize) -> WeightBlock {
        match &self.blocks {
            Blocks::Int8(blocks) => blocks[self.index(i, j)],
            Blocks::Int4(blocks) => unpack(&blocks[self.index(i, j)]),
        }
    }

    /// That block and those after it, if they are held as they are multiplied.
    pub(super) fn in_place(&self, i: usize, j: usize) -> Option<&[WeightBlock]> {
        match &self.blocks {
            Blocks::Int8(blocks) => Some(&blocks[self.index(i, j)..]),
            Blocks::Int4(_) => None,
        }
    }

    /// The sixteen codes of row `i` from column `j` on, and what they are multiplied by.
    #[cfg(feature = "cubecl")]
    pub fn codes(&self, i: usize, j: usize) -> ([i8; WIDE], i8) {
        let row = i % WIDE;
        match &self.blocks {
            Blocks::Int8(blocks) => {
                let block = &blocks[self.index(i, j)];
                (std::array::from_fn(|j| block[j / 2][row][j % 2]), 1)
            }
            Blocks::Int4(blocks) => {
                let Packed { codes, multipliers } = &blocks[self.index(i, j)];
                let byte = |j: usize| codes[j % (WIDE / 2) / 2][row][j % 2];
                let code = |j| if j < WIDE / 2 { byte(j) << 4 >> 4 } else { byte(j) >> 4 };
                (std::array::from_fn(code), multipliers[row])
            }
        }
    }

    pub fn append_row(&self, i: usize, out: &mut Vec<f32>) {
        for (j, scales) in (0..).step_by(WIDE).zip(self.column_scales.chunks(WIDE)) {
            let integers = self.block(i, j).into_iter().flat_map(|run| run[i % WIDE]);
            let value = |(n, scale): (i8, &f32)| f32::from(n) * self.row_scales[i] * scale;
            out.extend(integers.zip(scales).map(value));
        }
    }
}

/// The fourth root of each column's sum of squares. It takes out half of a large column's excess,
/// which would otherwise set the step of every row.
fn column_scales(values: &[f32], columns: usize) -> Vec<f32> {
    let mut squares = vec![0.0_f64; columns];
    for row in values.chunks(columns) {
        squares.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
    }
    squares.iter().map(|sum| (sum.sqrt().sqrt() as f32).max(f32::MIN_POSITIVE)).collect()
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn round(block: &Unrounded) -> WeightBlock {
    let mut out = [[[0; 2]; WIDE]; WIDE / 2];
    for (i, row) in block.iter().enumerate() {
        for (j, value) in row.iter().enumerate() {
            out[j / 2][i][j % 2] = value.round_ties_even() as i8;
        }
    }
    out
}

/// Each row takes whichever multiplier leaves the least squared error.
#[multiversion(targets("x86_64+avx2+fma"))]
fn pack(block: &Unrounded) -> Packed {
    let code = |value: f32, multiplier: i8| {
        (value * f32::from(multiplier).recip()).round_ties_even().clamp(-8.0, 7.0)
    };
    let by_column: Unrounded = std::array::from_fn(|j| block.map(|row| row[j]));
    let mut multipliers = [1; WIDE];
    let mut least = [f32::MAX; WIDE];
    for multiplier in (-MOST_MULTIPLIER..=MOST_MULTIPLIER).filter(|&multiplier| multiplier != 0) {
        let mut errors = [0.0; WIDE];
        for column in &by_column {
            for (error, &value) in errors.iter_mut().zip(column) {
                *error += (code(value, multiplier) * f32::from(multiplier) - value).powi(2);
            }
        }
        for i in 0..WIDE {
            if errors[i] < least[i] {
                least[i] = errors[i];
                multipliers[i] = multiplier;
            }
        }
    }
    let byte = |i: usize, j: usize| {
        let [low, high] = [j, j + WIDE / 2].map(|j| code(block[i][j], multipliers[i]) as i8);
        low & 0xf | high << 4
    };
    let run = |p: usize| std::array::from_fn(|i| [byte(i, 2 * p), byte(i, 2 * p + 1)]);
    Packed { codes: std::array::from_fn(run), multipliers }
}

#[inline(always)]
fn unpack(packed: &Packed) -> WeightBlock {
    let mut multipliers = [0; 2 * WIDE];
    for (pair, &multiplier) in multipliers.as_chunks_mut().0.iter_mut().zip(&packed.multipliers) {
        *pair = [multiplier; 2];
    }
    let mut block = [[[0; 2]; WIDE]; WIDE / 2];
    let (lows, highs) = block.split_at_mut(WIDE / 4);
    for ((lows, highs), bytes) in lows.iter_mut().zip(highs).zip(&packed.codes) {
        for (e, &byte) in bytes.as_flattened().iter().enumerate() {
            lows.as_flattened_mut()[e] = (byte << 4 >> 4) * multipliers[e];
            highs.as_flattened_mut()[e] = (byte >> 4) * multipliers[e];
        }
    }
    block
}

/// A block's entries, with a run for each pair of rows.
#[inline(always)]
pub(super) fn transpose(block: &WeightBlock) -> WeightBlock {
    // A word is two rows by two columns. Three rounds of interleaving transpose the 8 × 8 words,
    // and the compiler turns them into shuffles.
    let mut words = [0_u32; 64];
    for (word, bytes) in words.iter_mut().zip(block.as_flattened().as_flattened().as_chunks().0) {
        let [a, b, c, d]: [i8; 4] = *bytes;
        *word = u32::from_le_bytes([a as u8, b as u8, c as u8, d as u8]);
    }
    for _ in 0..3 {
        let old = words;
        for (i, pair) in words.as_chunks_mut().0.iter_mut().enumerate() {
            *pair = [old[i], old[i + 32]];
        }
    }
    let mut out = [[[0; 2]; WIDE]; WIDE / 2];
    for (bytes, word) in
        out.as_flattened_mut().as_flattened_mut().as_chunks_mut().0.iter_mut().zip(words)
    {
        let [a, b, c, d] = word.to_le_bytes();
        *bytes = [a as i8, c as i8, b as i8, d as i8];
    }
    out
}
