//! Sixteen 32-bit sums in a processor's own registers, and the instruction that adds two products of
//! 16-bit integers to each.
#![expect(unsafe_code, reason = "vector instructions are unsafe to call")]

/// Columns in a panel.
pub(super) const WIDE: usize = 16;

/// Two consecutive steps of the inner dimension, for each column of a panel.
pub(super) type Pairs<E> = [[E; 2]; WIDE];

/// Each implementation is laid out as `[i32; WIDE]`.
///
/// # Safety
///
/// Every method needs the processor to have the type's instructions.
pub(super) trait IntegerSums: Copy {
    /// A [`Pairs`], as `add` takes it.
    type Weights: Copy;

    unsafe fn load_i16(run: &Pairs<i16>) -> Self::Weights;
    unsafe fn load_i8(run: &Pairs<i8>) -> Self::Weights;
    /// Adds `pair · weights[j]` to each sum `j`.
    unsafe fn add(self, pair: [i16; 2], weights: Self::Weights) -> Self;

    #[inline(always)]
    unsafe fn zero() -> Self {
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    unsafe fn values(self) -> [i32; WIDE] {
        unsafe { std::mem::transmute_copy(&self) }
    }
}

impl IntegerSums for [i32; WIDE] {
    type Weights = Pairs<i16>;

    #[inline(always)]
    unsafe fn load_i16(run: &Pairs<i16>) -> Pairs<i16> {
        *run
    }

    #[inline(always)]
    unsafe fn load_i8(run: &Pairs<i8>) -> Pairs<i16> {
        run.map(|pair| pair.map(i16::from))
    }

    #[inline(always)]
    unsafe fn add(self, pair: [i16; 2], weights: Pairs<i16>) -> Self {
        let term = |j: usize, p: usize| i32::from(pair[p]) * i32::from(weights[j][p]);
        std::array::from_fn(|j| self[j] + term(j, 0) + term(j, 1))
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{IntegerSums, Pairs};

    /// Two AVX2 registers. With `VNNI`, one instruction both multiplies and adds.
    #[derive(Clone, Copy)]
    pub struct Avx2<const VNNI: bool>([__m256i; 2]);

    impl<const VNNI: bool> IntegerSums for Avx2<VNNI> {
        type Weights = [__m256i; 2];

        #[inline(always)]
        unsafe fn load_i16(run: &Pairs<i16>) -> Self::Weights {
            unsafe { transmute(*run) }
        }

        #[inline(always)]
        unsafe fn load_i8(run: &Pairs<i8>) -> Self::Weights {
            unsafe {
                let [low, high]: [__m128i; 2] = transmute(*run);
                [_mm256_cvtepi8_epi16(low), _mm256_cvtepi8_epi16(high)]
            }
        }

        #[inline(always)]
        unsafe fn add(mut self, pair: [i16; 2], weights: Self::Weights) -> Self {
            unsafe {
                let pair = _mm256_set1_epi32(transmute::<[i16; 2], i32>(pair));
                for (sum, weights) in self.0.iter_mut().zip(weights) {
                    *sum = match VNNI {
                        true => _mm256_dpwssd_avx_epi32(*sum, pair, weights),
                        false => _mm256_add_epi32(*sum, _mm256_madd_epi16(pair, weights)),
                    };
                }
            }
            self
        }
    }

    /// AVX-512 with VNNI.
    impl IntegerSums for __m512i {
        type Weights = Self;

        #[inline(always)]
        unsafe fn load_i16(run: &Pairs<i16>) -> Self {
            unsafe { transmute(*run) }
        }

        #[inline(always)]
        unsafe fn load_i8(run: &Pairs<i8>) -> Self {
            unsafe { _mm512_cvtepi8_epi16(transmute::<Pairs<i8>, __m256i>(*run)) }
        }

        #[inline(always)]
        unsafe fn add(self, pair: [i16; 2], weights: Self) -> Self {
            unsafe {
                let pair = _mm512_set1_epi32(transmute::<[i16; 2], i32>(pair));
                _mm512_dpwssd_epi32(self, pair, weights)
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::{IntegerSums, Pairs, WIDE};

    impl IntegerSums for [int32x4_t; 4] {
        /// For each eight columns, the first step's weights and the second's.
        type Weights = [int16x8x2_t; 2];

        #[inline(always)]
        unsafe fn load_i16(run: &Pairs<i16>) -> Self::Weights {
            let values = run.as_flattened().as_ptr();
            unsafe { [vld2q_s16(values), vld2q_s16(values.add(WIDE))] }
        }

        #[inline(always)]
        unsafe fn load_i8(run: &Pairs<i8>) -> Self::Weights {
            unsafe {
                let int8x16x2_t(first, second) = vld2q_s8(run.as_flattened().as_ptr());
                [
                    int16x8x2_t(vmovl_s8(vget_low_s8(first)), vmovl_s8(vget_low_s8(second))),
                    int16x8x2_t(vmovl_high_s8(first), vmovl_high_s8(second)),
                ]
            }
        }

        #[inline(always)]
        unsafe fn add(mut self, [x, y]: [i16; 2], weights: Self::Weights) -> Self {
            for ([low, high], int16x8x2_t(first, second)) in
                self.as_chunks_mut().0.iter_mut().zip(weights)
            {
                unsafe {
                    *low = vmlal_n_s16(*low, vget_low_s16(first), x);
                    *low = vmlal_n_s16(*low, vget_low_s16(second), y);
                    *high = vmlal_high_n_s16(vmlal_high_n_s16(*high, first, x), second, y);
                }
            }
            self
        }
    }
}

/// What needs no check at run time.
#[cfg(target_arch = "aarch64")]
pub(super) type BaselineSums = [std::arch::aarch64::int32x4_t; 4];
#[cfg(not(target_arch = "aarch64"))]
pub(super) type BaselineSums = [i32; WIDE];
