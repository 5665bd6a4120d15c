//! Frozen weights in 8 or 4 bits: the CPU's own integers and scales, by rows.
//!
//! A matrix is a scale for each column, and then its rows. A row is its codes, in 4 bits a multiplier
//! for each 16 of them, and in its last word a scale. A kernel widens a tile as it loads it.

use cubecl::prelude::*;
use rayon::prelude::*;

use super::block::{EACH, FLAT, Rows, launch};
use super::cost::Cost;
use super::device::Gpu;
use super::memory::{Mat, Number};
use crate::kernels::cpu::Quantised;
use crate::model::Bits;

/// Where a matrix lies in its buffer. Only a quantised one needs its `columns` and `scales`.
#[derive(CubeType)]
pub(super) struct Stored {
    pub start: usize,
    pub stride: usize,
    pub columns: usize,
    pub scales: usize,
}

/// The signed number at `place` of those that `word` holds. Each is stored plus half its range.
#[cube]
pub(super) fn signed(word: u32, place: usize, #[comptime] bits: usize) -> f32 {
    let stored = (word >> (place * bits) as u32) & comptime!((1u32 << bits) - 1);
    f32::cast_from(stored) - comptime!((1u32 << (bits - 1)) as f32)
}

#[cube]
impl Stored {
    /// The word that holds an entry's code.
    pub fn code_word(&self, row: usize, column: usize, #[comptime] bits: usize) -> usize {
        self.start + row * self.stride + column / comptime!(32 / bits)
    }

    /// The word that holds its multiplier, in 4 bits.
    pub fn multiplier_word(&self, row: usize, column: usize) -> usize {
        self.start + row * self.stride + (self.columns + 15) / 16 * 2 + column / 64
    }

    pub fn row_scale(&self, words: &Array<u32>, row: usize) -> f32 {
        f32::reinterpret(words[self.start + (row + 1) * self.stride - 1])
    }

    pub fn column_scale(&self, words: &Array<u32>, column: usize) -> f32 {
        f32::reinterpret(words[self.scales + column])
    }

    pub fn get(
        &self,
        words: &Array<u32>,
        row: usize,
        column: usize,
        #[comptime] bits: usize,
    ) -> f32 {
        let word = words[self.code_word(row, column, bits)];
        let mut whole = signed(word, column % comptime!(32 / bits), bits);
        if comptime!(bits == 4) {
            whole *= signed(words[self.multiplier_word(row, column)], column / 16 % 4, 8usize);
        }
        whole * self.row_scale(words, row) * self.column_scale(words, column)
    }
}

#[cube(launch_unchecked)]
fn mage_gather_codes<E: Float>(
    words: &Array<u32>,
    order: &Array<u32>,
    out: &mut Rows<E>,
    start: usize,
    stride: usize,
    columns: usize,
    scales: usize,
    count: usize,
    factor: f32,
    #[comptime] bits: usize,
    #[comptime] gather: bool,
    #[define(E)] _number: StorageType,
) {
    let codes = Stored { start, stride, columns, scales };
    let first = CUBE_POS * FLAT * EACH + UNIT_POS as usize;
    let mut values = Array::<f32>::new(EACH);
    #[unroll]
    for turn in 0..EACH {
        let i = min(first + turn * FLAT, count - 1);
        let row = if gather { order[i / columns] as usize } else { i / columns };
        values[turn] = codes.get(words, row, i % columns, bits) * factor;
    }
    #[unroll]
    for turn in 0..EACH {
        let i = first + turn * FLAT;
        if i < count {
            out.set(i / columns, i % columns, values[turn]);
        }
    }
}

/// `values` as a device holds them.
pub(super) fn pack(values: &[f32], [rows, columns]: [usize; 2], bits: Bits) -> Vec<u32> {
    let weight = Quantised::new(values, columns, bits);
    let put = |words: &mut [u32], place: usize, value: i8, bits: usize| {
        let stored = (i32::from(value) + (1 << (bits - 1))) as u32;
        words[place * bits / 32] |= stored << (place * bits % 32);
    };
    let mut words = vec![0; bits.words([rows, columns])];
    let (scales, all) = words.split_at_mut(columns.next_multiple_of(16));
    scales.iter_mut().zip(&weight.column_scales).for_each(|(word, scale)| *word = scale.to_bits());
    all.par_chunks_mut(bits.row_words(columns)).enumerate().for_each(|(i, row)| {
        let runs = columns.div_ceil(16);
        for run in 0..runs {
            let (codes, multiplier) = weight.codes(i, 16 * run);
            (16 * run..).zip(codes).for_each(|(j, code)| put(row, j, code, bits as usize));
            if bits == Bits::Four {
                put(&mut row[2 * runs..], run, multiplier, 8);
            }
        }
        row[row.len() - 1] = weight.row_scales[i].to_bits();
    });
    words
}

impl Mat {
    /// Where its column scales begin, and the bits of a code: both 0 unless it is quantised.
    pub(super) fn code_form(&self) -> (usize, usize) {
        match self.number {
            Number::Codes { bits, scales } => (scales, bits as usize),
            _ => (0, 0),
        }
    }
}

impl<R: Runtime> Gpu<R> {
    /// Writes the rows of the quantised `x` that `order` names, or all.
    pub(super) fn gather_codes(&self, out: &Mat, x: &Mat, order: Option<&Mat>, factor: f32) {
        let (scales, bits) = x.code_form();
        launch!(
            mage_gather_codes,
            self.flat(out.len().div_ceil(EACH)),
            Cost::over(3, [out, &x.rows(0, out.rows.min(x.rows))]),
            x.buffer(),
            order.unwrap_or(&self.unused).array(),
            out.arg(),
            x.offset,
            x.stride,
            x.columns,
            scales,
            out.len(),
            factor,
            bits,
            order.is_some(),
            out.number.storage(),
        );
    }
}
