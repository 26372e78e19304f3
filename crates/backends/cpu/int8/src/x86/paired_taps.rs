//! Depthwise sums on AVX2. `vpmaddwd` takes two taps at a time, which are widened and interleaved in registers.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::microkernel::{Block, Prefetcher, Run, Tiles, read};
use crate::{PANEL, Sums};

/// For runs of one tap, and strips of one panel.
pub struct PairedTaps;

impl Tiles for PairedTaps {
    #[inline(always)]
    unsafe fn sum<const ROWS: usize, const PANELS: usize>(
        block: &Block,
        pixels: &[usize; ROWS],
        _: &mut Prefetcher,
    ) -> [[Sums; PANELS]; ROWS] {
        // SAFETY: the caller's promise.
        unsafe {
            let zero = _mm256_setzero_si256();
            let mut totals = [[zero; 2]; ROWS];
            let (pairs, last) = block.runs.as_chunks::<2>();
            for [a, b] in pairs {
                let weights = interleave(weights(block, a), weights(block, b));
                for (totals, &pixel) in totals.iter_mut().zip(pixels) {
                    add(totals, interleave(inputs(block, a, pixel), inputs(block, b, pixel)), weights);
                }
            }
            if let [run] = last {
                let weights = interleave(weights(block, run), zero);
                for (totals, &pixel) in totals.iter_mut().zip(pixels) {
                    add(totals, interleave(inputs(block, run, pixel), zero), weights);
                }
            }
            let start: [__m256i; 2] = read(block.start.as_ptr());
            let mut sums = [[[0; PANEL]; PANELS]; ROWS];
            for (sums, [low, high]) in sums.iter_mut().zip(totals) {
                let first = _mm256_add_epi32(start[0], _mm256_permute2x128_si256::<0x20>(low, high));
                let second = _mm256_add_epi32(start[1], _mm256_permute2x128_si256::<0x31>(low, high));
                sums[0] = transmute::<[__m256i; 2], Sums>([first, second]);
            }
            sums
        }
    }
}

#[inline(always)]
unsafe fn inputs(block: &Block, run: &Run, pixel: usize) -> __m256i {
    // SAFETY: the promises of `Tiles::sum`.
    unsafe { _mm256_cvtepu8_epi16(read(block.image.add(run.input).add(pixel))) }
}

#[inline(always)]
unsafe fn weights(block: &Block, run: &Run) -> __m256i {
    // SAFETY: the promises of `Tiles::sum`.
    unsafe { _mm256_cvtepi8_epi16(read(block.strip.as_ptr().add(run.row * PANEL))) }
}

/// The pairs of channels 0 to 3 and 8 to 11, and then those of the others.
#[inline(always)]
unsafe fn interleave(a: __m256i, b: __m256i) -> [__m256i; 2] {
    // SAFETY: the promises of `Tiles::sum`.
    unsafe { [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)] }
}

#[inline(always)]
unsafe fn add(totals: &mut [__m256i; 2], inputs: [__m256i; 2], weights: [__m256i; 2]) {
    for half in 0..2 {
        // SAFETY: the promises of `Tiles::sum`.
        totals[half] = unsafe { _mm256_add_epi32(totals[half], _mm256_madd_epi16(inputs[half], weights[half])) };
    }
}
