//! The micro-kernels and the epilogue's vectors for AVX2, AVX-VNNI and AVX-512 VNNI.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use remx_kernels::simd::level;

use crate::epilogue::{Lanes, Tile};
use crate::microkernel::{Block, Dot, Inputs, InstructionSet, MicroKernel, multiply};
use crate::stage::Staging;
use crate::{PANEL, Sums};

pub fn has_avx2() -> bool {
    level().as_avx2().is_some()
}

/// The best micro-kernels that the CPU has. Those for VNNI have not been run on any, so `REMX_VNNI=1` has to ask.
pub fn instruction_set() -> Option<InstructionSet> {
    if !has_avx2() {
        return None;
    }
    let on_bytes = |multiply| MicroKernel { multiply, staging: Staging::Unsigned, interleave: 4 };
    let depthwise = MicroKernel { multiply: depthwise, staging: Staging::Unsigned, interleave: 2 };
    if std::env::var("REMX_VNNI").as_deref() == Ok("1") {
        if level().as_avx512().is_some() && is_x86_feature_detected!("avx512vnni") {
            return Some(InstructionSet { general: on_bytes(avx512_vnni), with_headroom: None, depthwise });
        }
        if is_x86_feature_detected!("avxvnni") {
            return Some(InstructionSet { general: on_bytes(avx_vnni), with_headroom: None, depthwise });
        }
    }
    let general = MicroKernel { multiply: avx2_words, staging: Staging::Wide, interleave: 2 };
    Some(InstructionSet { general, with_headroom: Some(on_bytes(avx2_bytes)), depthwise })
}

macro_rules! entry_points {
    ($($name:ident: $features:literal, $dot:ty, $rows:literal;)*) => {$(
        #[target_feature(enable = $features)]
        unsafe fn $name(block: &Block, sums: &mut [Sums]) {
            // SAFETY: the promises of `Multiply`.
            unsafe { multiply::<$dot, $rows>(block, sums) }
        }
    )*};
}

entry_points! {
    avx2_words: "avx2", Words, 4;
    avx2_bytes: "avx2", Bytes, 4;
    avx_vnni: "avx2,avxvnni", Vnni256, 4;
    avx512_vnni: "avx512f,avx512vnni", Vnni512, 8;
}

#[inline(always)]
unsafe fn read<T>(from: *const impl Sized) -> T {
    // SAFETY: the caller's promise.
    unsafe { from.cast::<T>().read_unaligned() }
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
    unsafe fn add([low, high]: Self::Totals, (run, pixel): Inputs, weights: &Self::Weights) -> Self::Totals {
        // SAFETY: the caller's promise.
        unsafe {
            let pair = _mm256_set1_epi32(read(run.add(pixel)));
            let low = _mm256_add_epi32(low, _mm256_madd_epi16(pair, weights[0]));
            [low, _mm256_add_epi32(high, _mm256_madd_epi16(pair, weights[1]))]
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
                "vpmaddubsw {b}, {b}, {w1}",
                "vpmaddubsw {d}, {d}, {w3}",
                "vpaddw {a}, {a}, {c}",
                "vpaddw {b}, {b}, {d}",
                "vpmaddwd {a}, {a}, ymmword ptr [{ones}]",
                "vpmaddwd {b}, {b}, ymmword ptr [{ones}]",
                "vpaddd {low}, {low}, {a}",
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

struct Vnni256;

impl Dot for Vnni256 {
    const DEPTH: usize = 4;
    const WIDTH: usize = 1;
    type Totals = [__m256i; 2];
    type Weights = [__m256i; 2];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { read(panel) }
    }

    #[inline(always)]
    unsafe fn add([low, high]: Self::Totals, (run, pixel): Inputs, weights: &Self::Weights) -> Self::Totals {
        // SAFETY: the caller's promise.
        unsafe {
            let quad = _mm256_set1_epi32(read(run.add(pixel)));
            [_mm256_dpbusd_avx_epi32(low, quad, weights[0]), _mm256_dpbusd_avx_epi32(high, quad, weights[1])]
        }
    }
}

struct Vnni512;

impl Dot for Vnni512 {
    const DEPTH: usize = 4;
    const WIDTH: usize = 1;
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
        unsafe { _mm512_dpbusd_epi32(totals, _mm512_set1_epi32(read(run.add(pixel))), *weights) }
    }
}

/// Takes the taps two at a time. Those of a small filter have their weights widened once for the whole block.
#[target_feature(enable = "avx2")]
unsafe fn depthwise(block: &Block, sums: &mut [Sums]) {
    const PAIRS: usize = 5;
    let pairs = block.runs.as_chunks::<2>().0;
    let weights = block.panel.as_chunks::<{ 2 * PANEL }>().0;
    // SAFETY: the promises of `Multiply`. Two vectors are as large as `Sums`.
    unsafe {
        for (round, (pairs, weights)) in pairs.chunks(PAIRS).zip(weights.chunks(PAIRS)).enumerate() {
            let mut offsets = [[0; 2]; PAIRS];
            let mut wide = [[_mm256_setzero_si256(); 2]; PAIRS];
            offsets[..pairs.len()].copy_from_slice(pairs);
            for (wide, weights) in wide.iter_mut().zip(weights) {
                *wide = swap_middle(Words::load(weights.as_ptr()));
            }
            for (&pixel, sums) in block.pixels.iter().zip(&mut *sums) {
                let mut totals = [_mm256_setzero_si256(); 2];
                for ([first, second], weights) in offsets.iter().zip(&wide) {
                    let first = _mm256_cvtepu8_epi16(read(block.image.add(pixel).add(*first)));
                    let second = _mm256_cvtepu8_epi16(read(block.image.add(pixel).add(*second)));
                    let low = _mm256_madd_epi16(_mm256_unpacklo_epi16(first, second), weights[0]);
                    let high = _mm256_madd_epi16(_mm256_unpackhi_epi16(first, second), weights[1]);
                    totals = [_mm256_add_epi32(totals[0], low), _mm256_add_epi32(totals[1], high)];
                }
                let so_far: [__m256i; 2] = read(if round == 0 { block.start.as_ptr() } else { sums.as_ptr() });
                let [low, high] = swap_middle(totals);
                let totals = [_mm256_add_epi32(so_far[0], low), _mm256_add_epi32(so_far[1], high)];
                *sums = transmute::<[__m256i; 2], Sums>(totals);
            }
        }
    }
}

/// Exchanges channels 4 to 7 with 8 to 11, since unpacking works within each half of a vector.
#[inline]
#[target_feature(enable = "avx2")]
fn swap_middle([low, high]: [__m256i; 2]) -> [__m256i; 2] {
    [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
}

/// [`Tile::finish`] with AVX2.
#[target_feature(enable = "avx2")]
pub unsafe fn finish(tile: &Tile, sums: &[Sums]) {
    // SAFETY: the caller's promise.
    unsafe { tile.finish_with::<Avx2>(sums) }
}

/// Only [`finish`] makes one, so the CPU has AVX2 wherever its methods run.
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
}
