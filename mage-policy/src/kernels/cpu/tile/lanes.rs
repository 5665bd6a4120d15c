//! Sixteen floats in a processor's own registers. Left to itself, a compiler does not always keep a
//! tile there, which costs a factor of twenty.
#![expect(unsafe_code, reason = "vector instructions are unsafe to call")]

/// Columns in a panel. Widths are padded to a multiple of it.
pub(crate) const WIDE: usize = 16;

/// # Safety
///
/// Every method needs the processor to have the type's instructions, and a pointer to have [`WIDE`]
/// values behind it.
pub(crate) trait Lanes: Copy {
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_bf16(from: *const u16) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// `self × b + c`, rounded once.
    unsafe fn mul_add(self, b: Self, c: Self) -> Self;
}

/// Implements [`Lanes`] for an array of registers of `$width` floats each.
macro_rules! lanes {
    ($register:ty, $width:literal, $splat:expr, $load:expr, $widen:ident, $store:expr, $fma:expr) => {
        #[allow(unused_unsafe, reason = "some of these instructions are safe")]
        impl Lanes for [$register; WIDE / $width] {
            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                [unsafe { $splat(value) }; WIDE / $width]
            }

            #[inline(always)]
            unsafe fn load(from: *const f32) -> Self {
                let mut all = unsafe { Self::splat(0.0) };
                for (i, part) in all.iter_mut().enumerate() {
                    *part = unsafe { $load(from.add(i * $width)) };
                }
                all
            }

            #[inline(always)]
            unsafe fn load_bf16(from: *const u16) -> Self {
                let mut all = unsafe { Self::splat(0.0) };
                for (i, part) in all.iter_mut().enumerate() {
                    *part = unsafe { $widen(from.add(i * $width)) };
                }
                all
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut f32) {
                for (i, part) in self.into_iter().enumerate() {
                    unsafe { $store(to.add(i * $width), part) };
                }
            }

            #[inline(always)]
            unsafe fn mul_add(mut self, b: Self, c: Self) -> Self {
                for i in 0..WIDE / $width {
                    self[i] = unsafe { $fma(self[i], b[i], c[i]) };
                }
                self
            }
        }
    };
}

#[inline(always)]
unsafe fn widen_one(from: *const u16) -> f32 {
    f32::from_bits(u32::from(unsafe { from.read() }) << 16)
}

lanes!(f32, 1, std::convert::identity, std::ptr::read, widen_one, std::ptr::write, f32::mul_add);

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Lanes, WIDE};

    #[inline(always)]
    unsafe fn widen_512(from: *const u16) -> __m512 {
        unsafe {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
        }
    }

    #[inline(always)]
    unsafe fn widen_256(from: *const u16) -> __m256 {
        unsafe {
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
        }
    }

    lanes!(
        __m512,
        16,
        _mm512_set1_ps,
        _mm512_loadu_ps,
        widen_512,
        _mm512_storeu_ps,
        _mm512_fmadd_ps
    );
    lanes!(
        __m256,
        8,
        _mm256_set1_ps,
        _mm256_loadu_ps,
        widen_256,
        _mm256_storeu_ps,
        _mm256_fmadd_ps
    );
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::{Lanes, WIDE};

    #[inline(always)]
    unsafe fn widen(from: *const u16) -> float32x4_t {
        unsafe { vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from))) }
    }

    #[inline(always)]
    unsafe fn fma(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        unsafe { vfmaq_f32(c, a, b) }
    }

    lanes!(float32x4_t, 4, vdupq_n_f32, vld1q_f32, widen, vst1q_f32, fma);
}

/// What needs no check at run time.
#[cfg(target_arch = "aarch64")]
pub(super) type BaselineLanes = [std::arch::aarch64::float32x4_t; 4];
#[cfg(not(target_arch = "aarch64"))]
pub(super) type BaselineLanes = [f32; WIDE];
