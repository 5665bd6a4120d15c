//! Sixteen 32-bit sums in a processor's registers, and the instructions that add four products of
//! bytes to each.
#![expect(unsafe_code, reason = "vector instructions are unsafe to call")]

use crate::kernels::cpu::tile::{Lanes, WIDE};

/// What is added to a weight's integer to give its byte. x86 multiplies unsigned bytes by signed
/// ones.
pub(super) const BIAS: u8 = if cfg!(target_arch = "x86_64") { 128 } else { 0 };

/// Four consecutive steps of the inner dimension, for each column of a panel.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Run(pub [[u8; 4]; WIDE]);

/// Each implementation is laid out as `[i32; WIDE]`.
///
/// # Safety
///
/// Every method needs the processor to have the type's instructions.
pub(super) trait IntegerSums: Copy {
    /// The sums of one group of runs. They are the sums themselves where one instruction both
    /// multiplies and adds.
    type Group: Copy;
    type Floats: Lanes;
    /// Whether a group's sums start from its offsets. If not, the totals start from their sum.
    const OFFSETS_GROUPS: bool = false;

    unsafe fn open(self, offsets: [i16; 2]) -> Self::Group;
    /// Adds `quad · run[j]` to each sum `j`.
    unsafe fn add(group: Self::Group, quad: [i8; 4], run: &Run) -> Self::Group;
    unsafe fn close(&mut self, group: Self::Group);
    unsafe fn to_floats(self) -> Self::Floats;

    #[inline(always)]
    unsafe fn splat(value: i32) -> Self {
        unsafe { std::mem::transmute_copy(&[value; WIDE]) }
    }
}

/// Implements [`IntegerSums`] for a type whose `$add` goes straight into 32 bits.
macro_rules! dot_product {
    ($sums:ty => $floats:ty, |$total:ident| $convert:expr, |$quad:ident, $run:ident| $add:expr) => {
        impl IntegerSums for $sums {
            type Group = Self;
            type Floats = $floats;

            #[inline(always)]
            unsafe fn open(self, _: [i16; 2]) -> Self {
                self
            }

            #[inline(always)]
            unsafe fn add($total: Self, $quad: [i8; 4], $run: &Run) -> Self {
                $add
            }

            #[inline(always)]
            unsafe fn close(&mut self, group: Self) {
                *self = group;
            }

            #[inline(always)]
            unsafe fn to_floats(self) -> $floats {
                let $total = self;
                $convert
            }
        }
    };
}

dot_product!([i32; WIDE] => [f32; WIDE], |sums| sums.map(|sum| sum as f32), |quad, run| {
    let widen = |byte: u8| if BIAS == 0 { i32::from(byte as i8) } else { i32::from(byte) };
    let term = |j: usize, p: usize| i32::from(quad[p]) * widen(run.0[j][p]);
    std::array::from_fn(|j| sums[j] + term(j, 0) + term(j, 1) + term(j, 2) + term(j, 3))
});

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{IntegerSums, Run};

    dot_product!(__m512i => [__m512; 1], |sums| unsafe { [_mm512_cvtepi32_ps(sums)] }, |quad, run| unsafe {
        let quad = _mm512_set1_epi32(transmute::<[i8; 4], i32>(quad));
        _mm512_dpbusd_epi32(sums, transmute::<Run, __m512i>(*run), quad)
    });

    dot_product!([__m256i; 2] => [__m256; 2], |sums| unsafe { Avx2(sums).to_floats() }, |quad, run| unsafe {
        let quad = _mm256_set1_epi32(transmute::<[i8; 4], i32>(quad));
        let [low, high]: [__m256i; 2] = transmute(*run);
        [_mm256_dpbusd_avx_epi32(sums[0], low, quad), _mm256_dpbusd_avx_epi32(sums[1], high, quad)]
    });

    /// AVX2 without VNNI. Widening each product to 32 bits would halve the rate, so a group is summed
    /// in 16 bits. Those wrap, and end on the true sum because that is known to fit.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct Avx2([__m256i; 2]);

    impl IntegerSums for Avx2 {
        type Group = [__m256i; 2];
        type Floats = [__m256; 2];
        const OFFSETS_GROUPS: bool = true;

        #[inline(always)]
        unsafe fn to_floats(self) -> Self::Floats {
            unsafe { [_mm256_cvtepi32_ps(self.0[0]), _mm256_cvtepi32_ps(self.0[1])] }
        }

        #[inline(always)]
        unsafe fn open(self, offsets: [i16; 2]) -> Self::Group {
            unsafe { [_mm256_set1_epi32(transmute::<[i16; 2], i32>(offsets)); 2] }
        }

        #[inline(always)]
        unsafe fn add(group: Self::Group, quad: [i8; 4], run: &Run) -> Self::Group {
            unsafe {
                let quad = _mm256_set1_epi32(transmute::<[i8; 4], i32>(quad));
                add_pairs(group, transmute::<Run, [__m256i; 2]>(*run), quad)
            }
        }

        #[inline(always)]
        unsafe fn close(&mut self, group: Self::Group) {
            unsafe { add_widened(&mut self.0, group) };
        }
    }

    /// In assembly, so that the totals stay in memory and leave every register to the group's sums.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_widened(totals: &mut [__m256i; 2], [low, high]: [__m256i; 2]) {
        // SAFETY: the instructions are AVX2's, and touch only these registers and `totals`.
        unsafe {
            std::arch::asm!(
                "vpmaddwd {low}, {low}, {ones}",
                "vpmaddwd {high}, {high}, {ones}",
                "vpaddd {low}, {low}, [{totals}]",
                "vpaddd {high}, {high}, [{totals} + 32]",
                "vmovdqa [{totals}], {low}",
                "vmovdqa [{totals} + 32], {high}",
                low = inout(ymm_reg) low => _,
                high = inout(ymm_reg) high => _,
                ones = in(ymm_reg) _mm256_set1_epi16(1),
                totals = in(reg) totals,
                options(nostack, preserves_flags),
            );
        }
    }

    /// In assembly, or the compiler would reorder a group's additions and spill its sums.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_pairs(mut sums: [__m256i; 2], weights: [__m256i; 2], quad: __m256i) -> [__m256i; 2] {
        // SAFETY: the instructions are AVX2's, and touch only these registers.
        unsafe {
            std::arch::asm!(
                "vpmaddubsw {pairs}, {low_weights}, {quad}",
                "vpmaddubsw {quad}, {high_weights}, {quad}",
                "vpaddw {low}, {low}, {pairs}",
                "vpaddw {high}, {high}, {quad}",
                low = inout(ymm_reg) sums[0],
                high = inout(ymm_reg) sums[1],
                low_weights = in(ymm_reg) weights[0],
                high_weights = in(ymm_reg) weights[1],
                quad = inout(ymm_reg) quad => _,
                pairs = out(ymm_reg) _,
                options(nostack, preserves_flags),
            );
        }
        sums
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;
    use std::mem::transmute;

    use super::{IntegerSums, Run};

    dot_product!([int32x4_t; 4] => [float32x4_t; 4], |sums| unsafe { sums.map(|sum| vcvtq_f32_s32(sum)) }, |quad, run| unsafe {
        let quad = vreinterpretq_s8_s32(vdupq_n_s32(transmute::<[i8; 4], i32>(quad)));
        let [a, b, c, d]: [int8x16_t; 4] = transmute(*run);
        [sdot(sums[0], a, quad), sdot(sums[1], b, quad), sdot(sums[2], c, quad), sdot(sums[3], d, quad)]
    });

    /// In assembly, since its intrinsic is not stable.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(mut sums: int32x4_t, weights: int8x16_t, quad: int8x16_t) -> int32x4_t {
        // SAFETY: the instruction is this feature's, and touches only these registers.
        unsafe {
            std::arch::asm!(
                "sdot {sums:v}.4s, {weights:v}.16b, {quad:v}.16b",
                sums = inout(vreg) sums,
                weights = in(vreg) weights,
                quad = in(vreg) quad,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}
