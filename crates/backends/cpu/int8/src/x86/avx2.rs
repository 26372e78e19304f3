//! The micro-kernels and the epilogue's vectors for AVX2 and AVX-VNNI.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::paired_taps::PairedTaps;
use super::points;
use crate::depthwise::weave_bytes;
use crate::epilogue::{Lanes, write_each_panel};
use crate::microkernel::{Dot, Inputs, InstructionSet, MicroKernel, Stored, entry_point, read};
use crate::stage::Staging;
use crate::{PANEL, Sums, winograd};

const ON_WORDS: MicroKernel = MicroKernel { multiply: words, staging: Staging::Wide, interleave: 2, panels: 1 };
const ON_BYTES: MicroKernel = MicroKernel { multiply: bytes, staging: Staging::Unsigned, interleave: 4, ..ON_WORDS };

pub const PLAIN: InstructionSet = InstructionSet {
    run_unit: 8,
    general: ON_WORDS,
    with_headroom: Some(ON_BYTES),
    depthwise: MicroKernel { multiply: paired_taps, interleave: 1, ..ON_BYTES },
    weave: weave_bytes,
    winograd: Some(winograd::Kernels { multiply: points::multiply, finish: stored }),
};

pub const VNNI: InstructionSet = InstructionSet {
    run_unit: 4,
    general: MicroKernel { multiply: vnni, ..ON_BYTES },
    with_headroom: None,
    depthwise: MicroKernel { multiply: vnni_depthwise, ..ON_BYTES },
    weave: weave_bytes,
    winograd: None,
};

entry_point!(words, "avx2", Words, Avx2, [4, 2, 1] x 1);
entry_point!(paired_taps, "avx2", PairedTaps, Avx2, [4, 2, 1] x 1);
entry_point!(bytes, "avx2", Bytes, Avx2, [4, 2, 1] x 1);
entry_point!(stored, "avx2", Stored, Avx2, [4, 2, 1] x 1);
entry_point!(vnni, "avx2,avxvnni", Vnni<false>, Avx2, [6, 4, 1] x 1);
entry_point!(vnni_depthwise, "avx2,avxvnni", Vnni<true>, Avx2, [6, 4, 1] x 1);

/// Four bytes for each channel of a panel, which are the same for all unless depthwise.
#[inline(always)]
unsafe fn spread<const IS_DEPTHWISE: bool>((run, pixel): Inputs) -> [__m256i; 2] {
    // SAFETY: the promises of `Dot::add`.
    unsafe { if IS_DEPTHWISE { read(run.add(pixel)) } else { [_mm256_set1_epi32(read(run.add(pixel))); 2] } }
}

/// `vpmaddwd` on operands widened to 16 bits, which is exact for any weights.
struct Words;

impl Dot for Words {
    const DEPTH: usize = 2;
    const WIDTH: usize = 2;
    type Totals = [__m256i; 2];
    type Weights = [__m256i; 2];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { [_mm256_cvtepi8_epi16(read(panel)), _mm256_cvtepi8_epi16(read(panel.add(16)))] }
    }

    #[inline(always)]
    unsafe fn add([low, high]: Self::Totals, inputs: Inputs, weights: &Self::Weights) -> Self::Totals {
        // SAFETY: the caller's promise.
        unsafe {
            let pairs = spread::<false>(inputs);
            let low = _mm256_add_epi32(low, _mm256_madd_epi16(pairs[0], weights[0]));
            [low, _mm256_add_epi32(high, _mm256_madd_epi16(pairs[1], weights[1]))]
        }
    }
}

/// `vpmaddubsw`, with four products summed in 16 bits before they are widened. That takes three multiplying
/// instructions where [`Words`] takes four, and is exact for weights with headroom.
struct Bytes;

impl Dot for Bytes {
    const DEPTH: usize = 8;
    const WIDTH: usize = 1;
    type Totals = [__m256i; 2];
    type Weights = [__m256i; 4];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { read(panel) }
    }

    /// The totals, the weights and four products fill the registers. From intrinsics the compiler spills a total.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add([mut low, mut high]: Self::Totals, (run, pixel): Inputs, weights: &Self::Weights) -> Self::Totals {
        // SAFETY: both are 32 plain bytes.
        static ONES: __m256i = unsafe { transmute::<[i16; 16], __m256i>([1; 16]) };
        // SAFETY: the caller's promise.
        unsafe {
            asm!(
                "vpbroadcastd {b}, dword ptr [{run} + {pixel}]",
                "vpbroadcastd {d}, dword ptr [{run} + {pixel} + 4]",
                "vpmaddubsw {a}, {b}, {w0}",
                "vpmaddubsw {c}, {d}, {w2}",
                "vpaddw {a}, {a}, {c}",
                "vpmaddubsw {b}, {b}, {w1}",
                "vpmaddubsw {d}, {d}, {w3}",
                "vpmaddwd {a}, {a}, ymmword ptr [{ones}]",
                "vpaddd {low}, {low}, {a}",
                "vpaddw {b}, {b}, {d}",
                "vpmaddwd {b}, {b}, ymmword ptr [{ones}]",
                "vpaddd {high}, {high}, {b}",
                run = in(reg) run,
                pixel = in(reg) pixel,
                ones = in(reg) &raw const ONES,
                w0 = in(ymm_reg) weights[0],
                w1 = in(ymm_reg) weights[1],
                w2 = in(ymm_reg) weights[2],
                w3 = in(ymm_reg) weights[3],
                low = inout(ymm_reg) low,
                high = inout(ymm_reg) high,
                a = out(ymm_reg) _,
                b = out(ymm_reg) _,
                c = out(ymm_reg) _,
                d = out(ymm_reg) _,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        [low, high]
    }
}

struct Vnni<const IS_DEPTHWISE: bool>;

impl<const IS_DEPTHWISE: bool> Dot for Vnni<IS_DEPTHWISE> {
    const DEPTH: usize = 4;
    const WIDTH: usize = 1;
    const IS_DEPTHWISE: bool = IS_DEPTHWISE;
    type Totals = [__m256i; 2];
    type Weights = [__m256i; 2];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { read(panel) }
    }

    #[inline(always)]
    unsafe fn add([low, high]: Self::Totals, inputs: Inputs, weights: &Self::Weights) -> Self::Totals {
        // SAFETY: the caller's promise.
        unsafe {
            let quads = spread::<IS_DEPTHWISE>(inputs);
            [_mm256_dpbusd_avx_epi32(low, quads[0], weights[0]), _mm256_dpbusd_avx_epi32(high, quads[1], weights[1])]
        }
    }
}

/// Only this file's kernels make one, so the CPU has AVX2 wherever its methods run.
#[derive(Clone, Copy)]
struct Avx2([__m256; 2]);

macro_rules! on_halves {
    (|$half:ident| $body:expr) => {
        // SAFETY: see `Avx2`. Every read is within an array of 16 elements.
        unsafe {
            Avx2([
                {
                    let $half = 0;
                    $body
                },
                {
                    let $half = 1;
                    $body
                },
            ])
        }
    };
}

impl Lanes for Avx2 {
    #[inline(always)]
    fn of_floats(values: &[f32; PANEL]) -> Self {
        on_halves!(|half| read(values.as_ptr().add(8 * half)))
    }

    #[inline(always)]
    fn of_sums(sums: &Sums) -> Self {
        on_halves!(|half| _mm256_cvtepi32_ps(read(sums.as_ptr().add(8 * half))))
    }

    #[inline(always)]
    fn of_unsigned(bytes: &[u8; PANEL]) -> Self {
        on_halves!(|half| _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read(
            bytes.as_ptr().add(8 * half)
        )))))
    }

    #[inline(always)]
    fn of_signed(bytes: &[i8; PANEL]) -> Self {
        on_halves!(|half| _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read(
            bytes.as_ptr().add(8 * half)
        )))))
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        on_halves!(|half| _mm256_add_ps(self.0[half], other.0[half]))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        on_halves!(|half| _mm256_mul_ps(self.0[half], other.0[half]))
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        // These instructions give their second operand where either is NaN.
        on_halves!(|half| _mm256_min_ps(high.0[half], _mm256_max_ps(low.0[half], self.0[half])))
    }

    #[inline(always)]
    fn floats(self) -> [f32; PANEL] {
        // SAFETY: both are 16 floats.
        unsafe { transmute::<[__m256; 2], [f32; PANEL]>(self.0) }
    }

    #[inline(always)]
    fn bytes(self) -> [u8; PANEL] {
        // SAFETY: see `Avx2`.
        unsafe {
            // The low byte of each integer is kept. NaN converts to 2^31, whose low byte is zero.
            let low_bytes = _mm256_set1_epi32(0x0c08_0400);
            let low = _mm256_shuffle_epi8(_mm256_cvtps_epi32(self.0[0]), low_bytes);
            let high = _mm256_shuffle_epi8(_mm256_cvtps_epi32(self.0[1]), low_bytes);
            let both = _mm256_blend_epi32::<0b0010_0010>(low, high);
            let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256::<1>(both));
            transmute::<__m128i, [u8; PANEL]>(joined)
        }
    }

    /// Packing saturates, which after ReLU is the lower clamp.
    #[inline(always)]
    unsafe fn write_bytes<const PANELS: usize>(row: [Self; PANELS], low: f32, high: f32, to: *mut u8, len: usize) {
        // SAFETY: see `Avx2`, and the caller's promise.
        unsafe {
            let ([Self([first, second])], 0.0) = (&row[..], low) else {
                return write_each_panel(row, low, high, to, len);
            };
            let high = _mm256_set1_ps(high);
            let first = _mm256_cvtps_epi32(_mm256_min_ps(high, *first));
            let words = _mm256_packs_epi32(first, _mm256_cvtps_epi32(_mm256_min_ps(high, *second)));
            let bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            Self::write(transmute::<__m128i, [u8; PANEL]>(_mm_shuffle_epi32::<0b11_01_10_00>(bytes)), to, len);
        }
    }
}
