//! The micro-kernels and the epilogue's vectors for AVX-512 VNNI, where a panel is one vector.

use std::arch::x86_64::*;
use std::mem::{transmute, transmute_copy};

use bytemuck::Pod;

use crate::depthwise::weave_bytes;
use crate::epilogue::{Lanes, write_each_panel};
use crate::microkernel::{Dot, Inputs, InstructionSet, MAX_PANELS, MicroKernel, entry_point, read};
use crate::stage::Staging;
use crate::{PANEL, Sums};

const GENERAL: MicroKernel =
    MicroKernel { multiply: general, staging: Staging::Unsigned, interleave: 4, panels: MAX_PANELS };

pub const VNNI: InstructionSet = InstructionSet {
    run_unit: 4,
    general: GENERAL,
    with_headroom: None,
    depthwise: MicroKernel { multiply: depthwise, ..GENERAL },
    weave,
    winograd: None,
};

entry_point!(general, "avx512bw,avx512vl,avx512vnni", Vnni<false>, Avx512, [8, 4, 1] x 1, [8, 4, 1] x 2, [6, 4, 1] x 3, [6, 5, 4, 1] x 4);
entry_point!(depthwise, "avx512bw,avx512vl,avx512vnni", Vnni<true>, Avx512, [7] x 1, [7] x 2, [7, 4] x 3, [6, 4] x 4);

struct Vnni<const IS_DEPTHWISE: bool>;

impl<const IS_DEPTHWISE: bool> Dot for Vnni<IS_DEPTHWISE> {
    const DEPTH: usize = 4;
    const WIDTH: usize = 1;
    const IS_DEPTHWISE: bool = IS_DEPTHWISE;
    type Totals = __m512i;
    type Weights = __m512i;

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> __m512i {
        // SAFETY: the caller's promise.
        unsafe { read(panel) }
    }

    #[inline(always)]
    unsafe fn add(totals: __m512i, (run, pixel): Inputs, weights: &__m512i) -> __m512i {
        // SAFETY: the caller's promise.
        unsafe {
            let quads = if IS_DEPTHWISE { read(run.add(pixel)) } else { _mm512_set1_epi32(read(run.add(pixel))) };
            _mm512_dpbusd_epi32(totals, quads, *weights)
        }
    }
}

/// Transposes 4 × 4 groups of four bytes. Packing and unpacking work within each quarter of a vector, and this makes
/// up for it.
#[inline]
#[target_feature(enable = "avx512f")]
fn across_quarters(bytes: __m512i) -> __m512i {
    _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes)
}

/// A [`Weave`](crate::depthwise::Weave) in half the shuffles that the compiler finds.
#[target_feature(enable = "avx512bw")]
unsafe fn weave(rows: [&[u8]; 4], flip: u8, to: &mut [[u8; 4]]) {
    let (pieces, rest) = to.as_chunks_mut::<64>();
    let done = pieces.len() * 64;
    let sources = rows.map(|row| &row.as_chunks::<64>().0[..pieces.len()]);
    let flips = _mm512_set1_epi8(flip as i8);
    for (at, to) in pieces.iter_mut().enumerate() {
        // SAFETY: a piece is as large as a vector.
        let load = |row: usize| across_quarters(_mm512_xor_si512(unsafe { read(&sources[row][at]) }, flips));
        let [a, b, c, d] = [load(0), load(1), load(2), load(3)];
        let low = [_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, d)];
        let high = [_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, d)];
        let woven = [
            _mm512_unpacklo_epi16(low[0], low[1]),
            _mm512_unpackhi_epi16(low[0], low[1]),
            _mm512_unpacklo_epi16(high[0], high[1]),
            _mm512_unpackhi_epi16(high[0], high[1]),
        ];
        // SAFETY: both are 256 plain bytes.
        *to = unsafe { transmute::<[__m512i; 4], [[u8; 4]; 64]>(woven) };
    }
    if !rest.is_empty() {
        weave_bytes(rows.map(|row| &row[done..]), flip, rest);
    }
}

/// Only the kernels for AVX-512 and AMX make one, so the CPU has AVX-512 wherever its methods run.
#[derive(Clone, Copy)]
pub struct Avx512(__m512);

/// The first `len` of 64 lanes, for a length that is not zero.
#[inline(always)]
fn mask(len: usize) -> u64 {
    u64::MAX >> (64 - len)
}

impl Lanes for Avx512 {
    const HAS_MASKS: bool = true;

    #[inline(always)]
    fn of_floats(values: &[f32; PANEL]) -> Self {
        // SAFETY: both are 16 floats.
        Self(unsafe { read(values) })
    }

    #[inline(always)]
    fn of_sums(sums: &Sums) -> Self {
        // SAFETY: see `Avx512`.
        Self(unsafe { _mm512_cvtepi32_ps(read(sums)) })
    }

    #[inline(always)]
    fn of_unsigned(bytes: &[u8; PANEL]) -> Self {
        // SAFETY: see `Avx512`.
        Self(unsafe { _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(read(bytes))) })
    }

    #[inline(always)]
    fn of_signed(bytes: &[i8; PANEL]) -> Self {
        // SAFETY: see `Avx512`.
        Self(unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(read(bytes))) })
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        // SAFETY: see `Avx512`.
        Self(unsafe { _mm512_add_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        // SAFETY: see `Avx512`.
        Self(unsafe { _mm512_mul_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        // SAFETY: see `Avx512`. These instructions give their second operand where either is NaN.
        Self(unsafe { _mm512_min_ps(high.0, _mm512_max_ps(low.0, self.0)) })
    }

    #[inline(always)]
    fn floats(self) -> [f32; PANEL] {
        // SAFETY: both are 16 floats.
        unsafe { transmute::<__m512, [f32; PANEL]>(self.0) }
    }

    #[inline(always)]
    fn bytes(self) -> [u8; PANEL] {
        // SAFETY: see `Avx512`. The low byte of each integer is kept, and that of NaN's 2^31 is zero.
        unsafe { transmute::<__m128i, [u8; PANEL]>(_mm512_cvtepi32_epi8(_mm512_cvtps_epi32(self.0))) }
    }

    #[inline(always)]
    unsafe fn read<T: Pod>(from: *const T, len: usize) -> [T; PANEL] {
        // SAFETY: see `Avx512`, and the caller's promise.
        unsafe {
            match size_of::<T>() {
                1 => transmute_copy(&_mm_maskz_loadu_epi8(mask(len) as u16, from.cast())),
                _ => transmute_copy(&_mm512_maskz_loadu_epi32(mask(len) as u16, from.cast())),
            }
        }
    }

    #[inline(always)]
    unsafe fn write<T: Pod>(values: [T; PANEL], to: *mut T, len: usize) {
        // SAFETY: see `Avx512`, and the caller's promise.
        unsafe {
            match size_of::<T>() {
                1 => _mm_mask_storeu_epi8(to.cast(), mask(len) as u16, read(&values)),
                _ => _mm512_mask_storeu_epi32(to.cast(), mask(len) as u16, read(&values)),
            }
        }
    }

    /// Packing saturates, which after ReLU is the lower clamp.
    #[inline(always)]
    unsafe fn write_bytes<const PANELS: usize>(row: [Self; PANELS], low: f32, high: f32, to: *mut u8, len: usize) {
        // SAFETY: see `Avx512`, and the caller's promise.
        unsafe {
            if low != 0.0 {
                return write_each_panel(row, low, high, to, len);
            }
            let mut integers = [_mm512_setzero_si512(); 4];
            for (integers, x) in integers.iter_mut().zip(row) {
                *integers = _mm512_cvtps_epi32(_mm512_min_ps(_mm512_set1_ps(high), x.0));
            }
            let [a, b, c, d] = integers;
            let bytes = _mm512_packus_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
            _mm512_mask_storeu_epi8(to.cast(), mask(len), across_quarters(bytes));
        }
    }
}
