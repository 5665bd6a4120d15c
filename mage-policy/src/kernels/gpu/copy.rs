//! Moving numbers: to and from the host, between types, and by row.

use cubecl::prelude::*;

use super::block::{EACH, FLAT, Rows, launch};
use super::cost::Cost;
use super::device::Gpu;
use super::memory::{Mat, Number};
use crate::error::Result;

/// Elements in one transfer, which keeps CubeCL's staging pools small.
const TRANSFER: usize = 1 << 20;
/// Rows that one thread of [`mage_column_sums()`] adds up.
const BAND: usize = 32;

#[cube(launch_unchecked)]
fn mage_zero<E: Float>(out: &mut Array<E>, count: usize, #[define(E)] _number: StorageType) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < count {
        out[i] = E::new(0.0);
    }
}

/// `out (+)= factor × x`, where row `i` is taken from row `order[i]` if `gather` is set.
#[cube(launch_unchecked)]
fn mage_copy<I: Float, O: Float>(
    x: &Rows<I>,
    order: &Array<u32>,
    out: &mut Rows<O>,
    count: usize,
    columns: usize,
    factor: f32,
    #[comptime] gather: bool,
    #[comptime] add: bool,
    #[define(I, O)] _numbers: [StorageType; 2],
) {
    let first = CUBE_POS * FLAT * EACH + UNIT_POS as usize;
    let mut values = Array::<f32>::new(EACH);
    #[unroll]
    for turn in 0..EACH {
        let i = min(first + turn * FLAT, count - 1);
        let from = if gather { order[i / columns] as usize } else { i / columns };
        values[turn] = x.get(from, i % columns) * factor;
    }
    #[unroll]
    for turn in 0..EACH {
        let i = first + turn * FLAT;
        if i < count {
            let mut value = values[turn];
            if add {
                value += out.get(i / columns, i % columns);
            }
            out.set(i / columns, i % columns, value);
        }
    }
}

#[cube(launch_unchecked)]
fn mage_copy_words(x: &Array<u32>, out: &mut Array<u32>, from: usize, to: usize, count: usize) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < count {
        out[to + i] = x[from + i];
    }
}

/// The number of `parts` varies with a pass's rows, so it is not compiled in. They are `high` rows each.
#[cube(launch_unchecked)]
fn mage_add_parts(
    x: &Rows<f32>,
    out: &mut Rows<f32>,
    parts: usize,
    high: usize,
    count: usize,
    columns: usize,
    factor: f32,
    #[comptime] transposed: bool,
) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < count {
        let row = i / columns;
        let column = i % columns;
        let mut value = 0.0f32;
        for part in 0..parts {
            let top = part * high;
            value += if transposed { x.get(top + column, row) } else { x.get(top + row, column) };
        }
        let before = out.get(row, column);
        out.set(row, column, before + value * factor);
    }
}

/// `targets` pairs each distinct row of `out` with the end of its part of `sources`.
#[cube(launch_unchecked)]
fn mage_scatter_add(
    x: &Rows<f32>,
    targets: &Array<u32>,
    sources: &Array<u32>,
    out: &mut Rows<f32>,
    count: usize,
    columns: usize,
    factor: f32,
) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < count {
        let target = i / columns;
        let column = i % columns;
        let mut total = 0.0f32;
        for source in targets[2 * target]..targets[2 * target + 2] {
            total += x.get(sources[source as usize] as usize, column);
        }
        let row = targets[2 * target + 1] as usize;
        let before = out.get(row, column);
        out.set(row, column, before + total * factor);
    }
}

/// A row of sums for each [`BAND`] rows.
#[cube(launch_unchecked)]
fn mage_column_sums<E: Float>(
    x: &Rows<E>,
    out: &mut Array<f32>,
    rows: usize,
    columns: usize,
    #[define(E)] _number: StorageType,
) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    let first = i / columns * BAND;
    if first < rows {
        let mut total = 0.0f32;
        for row in first..min(first + BAND, rows) {
            total += x.get(row, i % columns);
        }
        out[i] = total;
    }
}

/// Where each row of a matrix is to be added, on the device.
pub(super) struct Scatter {
    targets: Mat,
    sources: Mat,
    pub rows: usize,
    /// How many rows they go to, and the row after the last of those.
    places: usize,
    end: usize,
}

impl<R: Runtime> Gpu<R> {
    /// Fills a dense matrix with zero bits.
    pub(super) fn zeroed(&self, x: Mat) -> Mat {
        let number = if x.number == Number::U32 { Number::F32 } else { x.number };
        launch!(
            mage_zero,
            self.flat(x.len()),
            Cost::over(0, [&x]),
            x.array(),
            x.len(),
            number.storage(),
        );
        x
    }

    /// A row of zeros, in a buffer of exactly its size.
    pub(super) fn zero_slab(&self, number: Number, length: usize) -> Mat {
        self.zeroed(self.pool.exact(number, [1, length]))
    }

    fn transfer(&self, out: &Mat, x: &Mat, order: Option<&Mat>, factor: f32, add: bool) {
        assert!(out.columns == x.columns && (order.is_some() || out.rows == x.rows));
        let read = || x.rows(0, out.rows.min(x.rows));
        launch!(
            mage_copy,
            self.flat(out.len().div_ceil(EACH)),
            Cost::over(1, [out, &read()].into_iter().chain(add.then_some(out))),
            x.arg(),
            order.unwrap_or(&self.unused).array(),
            out.arg(),
            out.len(),
            out.columns,
            factor,
            order.is_some(),
            add,
            [x.number.storage(), out.number.storage()],
        );
    }

    pub(super) fn copy(&self, out: &Mat, x: &Mat) {
        self.transfer(out, x, None, 1.0, false);
    }

    pub(super) fn add_scaled(&self, out: &Mat, x: &Mat, factor: f32) {
        self.transfer(out, x, None, factor, true);
    }

    /// Adds to `out` as much of the sum `x`, or of its transpose, as it has room for.
    pub(super) fn add_parts(&self, out: &Mat, x: &Mat, transposed: bool, factor: f32) {
        launch!(
            mage_add_parts,
            self.flat(out.len()),
            Cost::over(x.parts, [out, out, x]),
            x.first_part().arg(),
            out.arg(),
            x.parts,
            x.gap / x.stride,
            out.len(),
            out.columns,
            factor,
            transposed,
        );
    }

    pub(super) fn gather_as(&self, number: Number, x: &Mat, rows: &[u32], factor: f32) -> Mat {
        assert!(rows.iter().all(|&row| (row as usize) < x.rows));
        let out = self.pool.scratch(number, [rows.len(), x.columns]);
        let order = self.table(rows);
        match x.bits() {
            Some(_) => self.gather_codes(&out, x, Some(&order), factor),
            None => self.transfer(&out, x, Some(&order), factor, false),
        }
        out
    }

    pub(super) fn scatter_scaled(&self, out: &Mat, rows: &[u32], x: &Mat, factor: f32) {
        self.scatter_by(out, &self.scatter_tables(rows), x, factor);
    }

    /// For adding a matrix's rows to these `rows` of another.
    pub(super) fn scatter_tables(&self, rows: &[u32]) -> Scatter {
        let mut sources: Vec<u32> = (0..rows.len() as u32).collect();
        sources.sort_by_key(|&source| rows[source as usize]);
        let mut targets = vec![0];
        for same in sources.chunk_by(|&a, &b| rows[a as usize] == rows[b as usize]) {
            let end = targets[targets.len() - 1] + same.len() as u32;
            targets.extend([rows[same[0] as usize], end]);
        }
        Scatter {
            targets: self.table(&targets),
            sources: self.table(&sources),
            rows: rows.len(),
            places: targets.len() / 2,
            end: rows.iter().max().map_or(0, |&last| last as usize + 1),
        }
    }

    /// Rows that go to one place are added in order by one thread, so the sum repeats exactly.
    pub(super) fn scatter_by(&self, out: &Mat, scatter: &Scatter, x: &Mat, factor: f32) {
        assert!(scatter.rows == x.rows && scatter.end <= out.rows);
        let count = scatter.places * x.columns;
        launch!(
            mage_scatter_add,
            self.flat(count),
            Cost::over(1, [x, x, x]),
            x.arg(),
            scatter.targets.array(),
            scatter.sources.array(),
            out.arg(),
            count,
            x.columns,
            factor,
        );
    }

    pub(super) fn add_column_sums(&self, out: &Mat, x: &Mat, factor: f32) {
        if x.rows == 1 {
            return self.add_scaled(out, x, factor);
        }
        let sums = self.pool.scratch(Number::F32, [x.rows.div_ceil(BAND), x.columns]);
        launch!(
            mage_column_sums,
            self.flat(sums.len()),
            Cost::over(1, [x, &sums]),
            x.arg(),
            sums.array(),
            x.rows,
            x.columns,
            x.number.storage(),
        );
        self.add_column_sums(out, &sums, factor);
    }

    pub(super) fn table(&self, values: &[u32]) -> Mat {
        self.pool.upload(Number::U32, values)
    }

    /// Calls `each` on the gapless `out` and its `values`, a transfer at a time.
    pub(super) fn in_transfers(&self, out: &Mat, values: &[f32], each: impl Fn(&Mat, &Mat)) {
        assert_eq!(out.len(), values.len());
        for (i, values) in values.chunks(TRANSFER).enumerate() {
            let part = out.part(i * TRANSFER, [1, values.len()]);
            each(&part, &self.pool.upload(Number::F32, values));
        }
    }

    pub(super) fn write(&self, out: &Mat, values: &[f32]) {
        self.in_transfers(out, values, |out, x| self.copy(out, x));
    }

    fn copy_words(&self, out: &Mat, x: &Mat) {
        launch!(
            mage_copy_words,
            self.flat(x.len()),
            Cost::over(0, [out, x]),
            x.buffer(),
            out.buffer(),
            x.offset,
            out.offset,
            x.len(),
        );
    }

    /// Writes `words` from the start of `out`, bit for bit.
    pub(super) fn write_words(&self, out: &Mat, words: &[u32]) {
        for (i, words) in words.chunks(TRANSFER).enumerate() {
            self.copy_words(&out.part(i * TRANSFER, [1, words.len()]), &self.table(words));
        }
    }

    pub(super) fn read_words(&self, x: &Mat) -> Result<Vec<u32>> {
        let floats = self.read_with(x, |out, x| self.copy_words(out, x))?;
        Ok(floats.into_iter().map(f32::to_bits).collect())
    }

    /// The values of the gapless `x`, which `convert` turns into f32 a transfer at a time.
    pub(super) fn read_with(&self, x: &Mat, convert: impl Fn(&Mat, &Mat)) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(x.len());
        for start in (0..x.len()).step_by(TRANSFER) {
            let part = x.part(start, [1, TRANSFER.min(x.len() - start)]);
            let floats = self.pool.scratch(Number::F32, part.shape());
            convert(&floats, &part);
            values.extend(self.read_dense(&[&floats])?);
        }
        Ok(values)
    }

    pub(super) fn read(&self, x: &Mat) -> Result<Vec<f32>> {
        if x.bits().is_none() {
            return self.read_with(x, |out, x| self.copy(out, x));
        }
        let mut values = Vec::with_capacity(x.len());
        for rows in Vec::from_iter(0..x.rows as u32).chunks(TRANSFER.div_ceil(x.columns)) {
            values.extend(self.read_dense(&[&self.gather_as(Number::F32, x, rows, 1.0)])?);
        }
        Ok(values)
    }

    /// Waits for all earlier launches. If any of them failed, there are no values.
    pub(super) fn read_dense(&self, mats: &[&Mat]) -> Result<Vec<f32>> {
        assert!(mats.iter().all(|x| x.is_dense() && x.number == Number::F32));
        let read = self.client.read_async(mats.iter().map(|x| x.handle()).collect());
        let parts = self.fault.pass(cubecl::future::block_on(read))?;
        let words = parts.iter().flat_map(|bytes| bytes.as_chunks().0);
        Ok(words.map(|&word| f32::from_le_bytes(word)).collect())
    }

    /// Waits for all earlier launches, and says whether they ran.
    pub(super) fn wait(&self) -> Result<()> {
        self.fault.pass(cubecl::future::block_on(self.client.sync()))
    }
}
