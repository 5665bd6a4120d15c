//! AdamW and the gradient's norm, with one launch for each slab of weights.

use cubecl::prelude::*;

use super::block::{FLAT, Rows, ThreadBlock, launch, over_block};
use super::cost::Cost;
use super::device::Gpu;
use super::memory::{Mat, Number};
use crate::error::Result;
use crate::kernels::AdamStep;
use crate::settings::Moments;

/// The most blocks, and so partial sums, for one slab's norm.
const NORM_BLOCKS: usize = 4096;
const HIGH: u32 = 0xffff_0000;

#[cube(launch_unchecked)]
fn mage_squares(
    x: &Array<f32>,
    out: &mut Array<f32>,
    count: usize,
    #[comptime] block: ThreadBlock,
) {
    let threads = comptime!(block.threads());
    let mut total = 0.0f32;
    for i in range_stepped(CUBE_POS * threads + UNIT_POS as usize, count, CUBE_COUNT * threads) {
        total += x[i] * x[i];
    }
    total = over_block(total, false, block);
    if UNIT_POS == 0 {
        out[CUBE_POS] = total;
    }
}

/// An [`AdamStep`] as the kernel sees it.
#[derive(CubeLaunch, CubeType)]
struct AdamArgs {
    clip: f32,
    beta1: f32,
    beta2: f32,
    first: f32,
    second: f32,
    rate: f32,
    decay: f32,
    eps: f32,
    seed: u32,
}

/// Rounds the moments at random, as the CPU's `round_moments` does.
#[cube]
fn noise(index: u32, seed: u32) -> u32 {
    let mut x = index * 0x9e37_79b9u32 + seed;
    x = (x ^ (x >> 16)) * 0x7feb_352du32;
    x = (x ^ (x >> 15)) * 0x846c_a68bu32;
    x ^ (x >> 16)
}

/// If `packed`, each word of `means` holds both moments as bf16, the mean in its high half.
#[cube(launch_unchecked)]
fn mage_adamw<E: Float>(
    gradient: &Array<f32>,
    weights: &mut Array<f32>,
    rounded: &mut Array<E>,
    means: &mut Array<u32>,
    squares: &mut Array<u32>,
    count: usize,
    step: AdamArgs,
    #[comptime] packed: bool,
    #[comptime] rounds: bool,
    #[define(E)] _number: StorageType,
) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < count {
        let old_mean = if packed { means[i] & HIGH } else { means[i] };
        let old_square = if packed { means[i] << 16 } else { squares[i] };
        let clipped = gradient[i] * step.clip;
        let mean = step.beta1 * f32::reinterpret(old_mean) + (1.0 - step.beta1) * clipped;
        let square =
            step.beta2 * f32::reinterpret(old_square) + (1.0 - step.beta2) * clipped * clipped;
        let change = step.rate / step.first * mean / ((square / step.second).sqrt() + step.eps);
        let weight = weights[i] * step.decay - change;
        weights[i] = weight;
        if rounds {
            rounded[i] = E::cast_from(weight);
        }
        if packed {
            let noise = noise(i as u32, step.seed);
            let high = (u32::reinterpret(mean) + (noise & 0xffff)) & HIGH;
            means[i] = high | ((u32::reinterpret(square) + (noise >> 16)) >> 16);
        } else {
            means[i] = u32::reinterpret(mean);
            squares[i] = u32::reinterpret(square);
        }
    }
}

/// Copies one moment between `floats` and its half of the `words` from `offset` on.
#[cube(launch_unchecked)]
fn mage_moment(
    words: &mut Array<u32>,
    floats: &mut Rows<f32>,
    offset: usize,
    count: usize,
    shift: u32,
    #[comptime] stores: bool,
) {
    let i = CUBE_POS * FLAT + UNIT_POS as usize;
    if i < count {
        let word = words[offset + i];
        if stores {
            let nearest = (u32::reinterpret(floats.get(0, i)) + 0x8000) & HIGH;
            words[offset + i] = (word & (0xffffu32 << shift)) | (nearest >> shift);
        } else {
            floats.set(0, i, f32::reinterpret((word << shift) & HIGH));
        }
    }
}

impl<R: Runtime> Gpu<R> {
    pub(super) fn squared_norm<'a>(&self, slabs: impl Iterator<Item = &'a Mat>) -> Result<f64> {
        let block = ThreadBlock { groups: 8, planes: self.planes };
        let partial = |x: &Mat| {
            let blocks = x.len().div_ceil(16 * block.threads()).min(NORM_BLOCKS);
            let out = self.pool.scratch(Number::F32, [1, blocks]);
            launch!(
                mage_squares,
                self.grid(blocks, block.threads()),
                Cost::over(2, [x]),
                x.array(),
                out.array(),
                x.len(),
                block,
            );
            out
        };
        let sums: Vec<Mat> = slabs.map(partial).collect();
        Ok(self.read_dense(&sums.iter().collect::<Vec<_>>())?.into_iter().map(f64::from).sum())
    }

    fn packs_moments(&self) -> bool {
        self.design.settings.moments == Moments::Bf16
    }

    /// Zeros for the two moments of a slab. Packed, they are one buffer.
    pub(super) fn new_moments(&self, length: usize) -> [Mat; 2] {
        let zeros = || self.zero_slab(Number::F32, length);
        let means = zeros();
        let squares = if self.packs_moments() { means.clone() } else { zeros() };
        [means, squares]
    }

    /// Steps the f32 `weights`, and writes them to their 16-bit copy if there is one.
    pub(super) fn step_slab(
        &self,
        weights: &Mat,
        rounded: Option<&Mat>,
        [means, squares]: &[Mat; 2],
        gradient: &Mat,
        step: AdamStep,
    ) {
        let AdamStep { learning_rate, decay, clip, betas, corrections, eps, seed } = step;
        let [beta1, beta2] = betas;
        let [first, second] = corrections;
        let moved = [gradient, weights, weights, means, squares, means, squares];
        launch!(
            mage_adamw,
            self.flat(weights.len()),
            Cost::over(14, moved.into_iter().chain(rounded)),
            gradient.array(),
            weights.array(),
            rounded.unwrap_or(&self.unused).array(),
            means.array(),
            squares.array(),
            weights.len(),
            AdamArgsLaunch::new(clip, beta1, beta2, first, second, learning_rate, decay, eps, seed),
            self.packs_moments(),
            rounded.is_some(),
            self.number.storage(),
        );
    }

    fn move_moment(&self, which: usize, words: &Mat, floats: &Mat, stores: bool) {
        launch!(
            mage_moment,
            self.flat(words.len()),
            Cost::over(1, [words, floats]),
            words.buffer(),
            floats.arg(),
            words.offset,
            words.len(),
            16 * which as u32,
            stores,
        );
    }

    pub(super) fn read_moment(&self, which: usize, x: &Mat) -> Result<Vec<f32>> {
        if !self.packs_moments() {
            return self.read(x);
        }
        self.read_with(x, |floats, words| self.move_moment(which, words, floats, false))
    }

    pub(super) fn write_moment(&self, which: usize, out: &Mat, values: &[f32]) {
        if !self.packs_moments() {
            return self.write(out, values);
        }
        self.in_transfers(out, values, |words, floats| {
            self.move_moment(which, words, floats, true)
        });
    }
}
