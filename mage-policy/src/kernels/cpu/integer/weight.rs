//! A frozen weight in 8 or 4 bits.
//!
//! It is `diag(row_scales) · Q · H · diag(column_scales)`, where Q holds integers from −127 to 127,
//! and H is the [rotation](super::rotation) or the identity. Since no scale depends on both indices,
//! the same integers serve `x · Wᵀ` and the backward pass's `dy · W`.

use fearless_simd::Simd;
use multiversion::multiversion;
use rayon::prelude::*;

use super::rotation;
use super::segment::{self, GROUP, ROUND, Rounding};
use super::sums::{BIAS, Run};
use super::vector::vectorised;
use crate::kernels::cpu::tile::WIDE;
use crate::model::Bits;

/// Sixteen rows by sixteen columns: a run for each four columns.
pub(super) type WeightBlock = [Run; WIDE / 4];

/// A [`WeightBlock`] in which each row is its multiplier times sixteen codes from −8 to 7.
#[derive(Clone, Copy)]
struct Packed {
    /// The first two runs in the low halves of the bytes, and the last two in the high halves.
    codes: [[[i8; 4]; WIDE]; 2],
    multipliers: [i8; WIDE],
}

/// The largest multiplier that keeps every multiple within ±127.
const MOST_MULTIPLIER: i8 = 15;
/// The largest norm of half a group in a rotated row. Of the 2¹⁵ that the product of two norms may
/// reach, this leaves the activations about as many levels as the weights have.
const MOST_NORM: f32 = 200.0;

/// `[rows / WIDE, columns / WIDE]`, padded with zeros to whole groups.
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
    pub(super) is_rotated: bool,
    /// The largest norm of half a group, down a column and along a row.
    norms: [f32; 2],
}

/// The values of a [`WeightBlock`] before they are rounded, by row.
type FloatBlock = [[f32; WIDE]; WIDE];

impl Quantised {
    /// Rounds each value where it stands, as a GPU reads it.
    pub fn new(values: &[f32], columns: usize, bits: Bits) -> Self {
        let column_scales = column_scales(values, columns);
        let most = if bits == Bits::Eight { 127.0 } else { 8.0 * f32::from(MOST_MULTIPLIER) };
        let scale_row = |row: &[f32], out: &mut [f32]| {
            out.iter_mut().zip(row).zip(&column_scales).for_each(|((out, x), by)| *out = x / by);
            let scale =
                (vectorised!(simd => segment::largest(simd, out)) / most).max(f32::MIN_POSITIVE);
            out.iter_mut().for_each(|value| *value /= scale);
            scale
        };
        let (blocks, row_scales) = round_rows(values, columns, bits, scale_row);
        Self::measured(blocks, row_scales, column_scales, false)
    }

    /// Rounds to 8 bits after the rotation, which lets activations be rounded to 8 bits too.
    pub fn rotated(values: &[f32], columns: usize) -> Self {
        let piece = |j: usize| rotation::piece(j, columns.next_multiple_of(GROUP)) as f32;
        let mut column_scales = column_scales(values, columns);
        for (j, scale) in column_scales.iter_mut().enumerate() {
            // Without varied signs, the rotation would gather a row's mean into one value.
            let is_negative =
                crc32fast::hash(&(j as u32).to_le_bytes()).wrapping_mul(0x9e37_79b9) >> 31 == 1;
            *scale *= if is_negative { -1.0 } else { 1.0 } / piece(j).sqrt();
        }
        let factors = Vec::from_iter((0..columns).map(|j| (column_scales[j] * piece(j)).recip()));
        let scale_row = |row: &[f32], out: &mut [f32]| vectorised!(simd => rotate_row(simd, row, &factors, out));
        let (blocks, row_scales) = round_rows(values, columns, Bits::Eight, scale_row);
        Self::measured(blocks, row_scales, column_scales, true)
    }

    fn measured(
        blocks: Blocks,
        row_scales: Vec<f32>,
        column_scales: Vec<f32>,
        is_rotated: bool,
    ) -> Self {
        let weight = Self { blocks, row_scales, column_scales, is_rotated, norms: [0.0; 2] };
        let bands = (0..weight.row_scales.len()).into_par_iter().step_by(GROUP);
        let squares = bands.map(|i| largest_squares(&weight, i));
        let squares = squares.reduce(|| [0; 2], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
        Self { norms: squares.map(|square| (square as f32).sqrt()), ..weight }
    }

    /// How the left side of a matmul with this weight, or with its transpose, is rounded.
    pub(super) fn rounding(&self, transposed: bool) -> Rounding<'_> {
        Rounding {
            factors: if transposed { &self.column_scales } else { &self.row_scales },
            rotates: transposed && self.is_rotated,
            weight_norm: self.norms[usize::from(transposed)],
        }
    }

    /// The columns of the integers.
    #[inline(always)]
    pub(super) fn padded_columns(&self) -> usize {
        self.column_scales.len().next_multiple_of(GROUP)
    }

    /// The place of the block that holds entry (`i`, `j`).
    #[inline(always)]
    fn index(&self, i: usize, j: usize) -> usize {
        i / WIDE * (self.padded_columns() / WIDE) + j / WIDE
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
    pub fn codes(&self, i: usize, j: usize) -> ([i8; WIDE], i8) {
        let row = i % WIDE;
        match &self.blocks {
            Blocks::Int8(blocks) => {
                let block = &blocks[self.index(i, j)];
                (std::array::from_fn(|j| integer(block[j / 4].0[row][j % 4])), 1)
            }
            Blocks::Int4(blocks) => {
                let Packed { codes, multipliers } = &blocks[self.index(i, j)];
                let byte = |j: usize| codes[j % (WIDE / 2) / 4][row][j % 4];
                let code = |j| if j < WIDE / 2 { byte(j) << 4 >> 4 } else { byte(j) >> 4 };
                (std::array::from_fn(code), multipliers[row])
            }
        }
    }

    pub fn append_row(&self, i: usize, out: &mut Vec<f32>) {
        let start = out.len();
        for j in (0..self.padded_columns()).step_by(WIDE) {
            let (codes, multiplier) = self.codes(i, j);
            out.extend(codes.map(|code| f32::from(code * multiplier) * self.row_scales[i]));
        }
        restore_row(self, &mut out[start..]);
        out.truncate(start + self.column_scales.len());
    }
}

/// Multiplies a padded row by `H · diag(column_scales)`.
pub(super) fn restore_row(weight: &Quantised, row: &mut [f32]) {
    if weight.is_rotated {
        vectorised!(simd => rotation::rotate(simd, row));
    }
    row.iter_mut().zip(&weight.column_scales).for_each(|(value, scale)| *value *= scale);
}

/// Writes `row` into `out` as multiples of the scale that it returns.
#[inline(always)]
fn rotate_row<S: Simd>(simd: S, row: &[f32], factors: &[f32], out: &mut [f32]) -> f32 {
    out.iter_mut().zip(row).zip(factors).for_each(|((out, value), factor)| *out = value * factor);
    rotation::rotate(simd, out);
    let scale = segment::scale(simd, out, segment::largest(simd, out), MOST_NORM);
    out.iter_mut().for_each(|value| *value *= scale.recip());
    scale
}

/// The blocks and the rows' scales. `scale_row` writes a row's unrounded integers over zeros, and
/// gives its scale.
fn round_rows(
    values: &[f32],
    columns: usize,
    bits: Bits,
    scale_row: impl Fn(&[f32], &mut [f32]) -> f32 + Sync,
) -> (Blocks, Vec<f32>) {
    fn all<B: Copy + Send + Sync>(
        values: &[f32],
        columns: usize,
        scale_row: impl Fn(&[f32], &mut [f32]) -> f32 + Sync,
        round: fn(&FloatBlock) -> B,
    ) -> (Vec<B>, Vec<f32>) {
        let padded = columns.next_multiple_of(GROUP);
        let mut scales = vec![0.0; values.len() / columns];
        let count = scales.len().next_multiple_of(GROUP) * padded / (WIDE * WIDE);
        let mut blocks =
            Vec::from_par_iter(rayon::iter::repeat_n(round(&[[0.0; WIDE]; WIDE]), count));
        let panels = (
            values.par_chunks(WIDE * columns),
            scales.par_chunks_mut(WIDE),
            blocks.par_chunks_mut(padded / WIDE),
        );
        panels.into_par_iter().for_each(|(values, scales, blocks)| {
            let mut panel = vec![0.0; WIDE * padded];
            for ((row, out), scale) in
                values.chunks(columns).zip(panel.chunks_mut(padded)).zip(scales)
            {
                *scale = scale_row(row, out);
            }
            let runs = panel.as_chunks().0;
            for (at, block) in blocks.iter_mut().enumerate() {
                *block = round(&std::array::from_fn(|i| runs[i * padded / WIDE + at]));
            }
        });
        (blocks, scales)
    }
    match bits {
        Bits::Eight => {
            let (blocks, scales) = all(values, columns, scale_row, round);
            (Blocks::Int8(blocks), scales)
        }
        Bits::Four => {
            let (blocks, scales) = all(values, columns, scale_row, pack);
            (Blocks::Int4(blocks), scales)
        }
    }
}

/// The fourth root of each column's sum of squares. It takes out half of a large column's excess,
/// which would otherwise set the step of every row.
#[multiversion(targets("x86_64+avx2+fma"))]
fn column_scales(values: &[f32], columns: usize) -> Vec<f32> {
    let mut squares = vec![0.0_f64; columns];
    for row in values.chunks(columns) {
        squares.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
    }
    squares.iter().map(|sum| (sum.sqrt().sqrt() as f32).max(1e-20)).collect()
}

/// The largest squared norm of half a group in the 32 rows from `i` on, down a column and along a row.
#[multiversion(targets("x86_64+avx2+fma"))]
fn largest_squares(weight: &Quantised, i: usize) -> [i32; 2] {
    #[inline(always)]
    fn of_group(blocks: &[WeightBlock; 2]) -> i32 {
        let mut squares = [0; 2 * WIDE];
        for run in blocks.as_flattened() {
            for (sum, pair) in squares.iter_mut().zip(run.0.as_flattened().as_chunks::<2>().0) {
                *sum += i32::from(integer(pair[0])).pow(2) + i32::from(integer(pair[1])).pow(2);
            }
        }
        squares.into_iter().fold(0, i32::max)
    }
    let mut most = [0; 2];
    for j in (0..weight.padded_columns()).step_by(GROUP) {
        for half in [0, WIDE] {
            let down = [weight.block(i, j + half), weight.block(i + WIDE, j + half)];
            most[0] = most[0].max(of_group(&[transpose(&down[0]), transpose(&down[1])]));
            let along = [weight.block(i + half, j), weight.block(i + half, j + WIDE)];
            most[1] = most[1].max(of_group(&along));
        }
    }
    most
}

#[inline(always)]
fn integer(byte: u8) -> i8 {
    (byte ^ BIAS) as i8
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn round(block: &FloatBlock) -> WeightBlock {
    let mut bytes = [0; WIDE * WIDE];
    for (byte, value) in bytes.iter_mut().zip(block.as_flattened()) {
        *byte = (value + ROUND).to_bits() as u8 ^ BIAS;
    }
    let quads = bytes.as_chunks::<4>().0;
    std::array::from_fn(|p| Run(std::array::from_fn(|i| quads[4 * i + p])))
}

/// Each row takes whichever multiplier leaves the least squared error.
#[multiversion(targets("x86_64+avx2+fma"))]
fn pack(block: &FloatBlock) -> Packed {
    let code = |value: f32, multiplier: i8| {
        (value * f32::from(multiplier).recip()).round_ties_even().clamp(-8.0, 7.0)
    };
    let by_column: FloatBlock = std::array::from_fn(|j| block.map(|row| row[j]));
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
    let run = |p: usize| std::array::from_fn(|i| std::array::from_fn(|j| byte(i, 4 * p + j)));
    Packed { codes: std::array::from_fn(run), multipliers }
}

#[inline(always)]
fn unpack(packed: &Packed) -> WeightBlock {
    let multipliers = packed.multipliers.map(|multiplier| [multiplier; 4]);
    let multipliers = multipliers.as_flattened();
    let mut block = [Run([[0; 4]; WIDE]); WIDE / 4];
    let (lows, highs) = block.split_at_mut(2);
    for ((lows, highs), bytes) in lows.iter_mut().zip(highs).zip(&packed.codes) {
        for (e, &byte) in bytes.as_flattened().iter().enumerate() {
            lows.0.as_flattened_mut()[e] = ((byte << 4 >> 4) * multipliers[e]) as u8 ^ BIAS;
            highs.0.as_flattened_mut()[e] = ((byte >> 4) * multipliers[e]) as u8 ^ BIAS;
        }
    }
    block
}

/// A block's entries, with a run for each four rows.
#[inline(always)]
pub(super) fn transpose(block: &WeightBlock) -> WeightBlock {
    // Sixteen bytes are four rows by four columns, which the compiler transposes in one shuffle.
    let mut out = [Run([[0; 4]; WIDE]); WIDE / 4];
    for (p, run) in block.iter().enumerate() {
        for (out, square) in out.iter_mut().zip(run.0.as_flattened().as_chunks::<16>().0) {
            out.0.as_flattened_mut().as_chunks_mut::<16>().0[p] =
                std::array::from_fn(|e| square[e % 4 * 4 + e / 4]);
        }
    }
    out
}
