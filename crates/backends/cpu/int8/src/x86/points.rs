//! The GEMMs of Winograd's algorithm on AVX2, whose factors are both 16 bits wide.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use remx_kernels::simd::prefetch;

use crate::Sums;
use crate::microkernel::read;
use crate::winograd::{POINTS, Pairs};

/// Their sums, the weights and two products fill the registers.
const MAX_ROWS: usize = 6;
const UNROLL: usize = 4;

/// See [`Kernels::multiply`](crate::winograd::Kernels::multiply).
#[target_feature(enable = "avx2")]
pub unsafe fn multiply(inputs: &[i16], panel: &[Pairs], sums: &mut [[Sums; POINTS]]) {
    let pairs = panel.len() / POINTS;
    let pitch = 2 * panel.len();
    assert_eq!(inputs.len(), sums.len() * pitch);
    // The tiles go in groups of nearly equal heights, which share the prefetching of the next point's weights.
    let groups = sums.len().div_ceil(MAX_ROWS);
    let (short, taller) = (sums.len() / groups, sums.len() % groups);
    let pace = size_of::<Pairs>().div_ceil(groups);
    for (point, weights) in panel.chunks(pairs).enumerate() {
        let mut upcoming = weights.as_ptr_range().end.cast::<u8>();
        let mut first = 0;
        for group in 0..groups {
            let rows = short + usize::from(group < taller);
            let inputs = inputs[first * pitch + 2 * point * pairs..].as_ptr();
            let product = Product { inputs, pitch, weights, upcoming, pace, point };
            let sums = &mut sums[first..];
            // SAFETY: each of these rows has a word for each of the weights.
            unsafe {
                match rows {
                    1 => product.write::<1>(sums),
                    2 => product.write::<2>(sums),
                    3 => product.write::<3>(sums),
                    4 => product.write::<4>(sums),
                    5 => product.write::<5>(sums),
                    _ => product.write::<MAX_ROWS>(sums),
                }
            }
            first += rows;
            upcoming = upcoming.wrapping_add(pace * pairs);
        }
    }
}

/// One point of a group of tiles, times that point of a panel.
struct Product<'a> {
    inputs: *const i16,
    /// The words from one tile to the next.
    pitch: usize,
    weights: &'a [Pairs],
    /// Memory to prefetch, and how many bytes of it for each pair.
    upcoming: *const u8,
    pace: usize,
    point: usize,
}

impl Product<'_> {
    /// # Safety
    /// The inputs of that many tiles must be readable, and the CPU must have AVX2.
    #[inline(always)]
    unsafe fn write<const ROWS: usize>(&self, sums: &mut [[Sums; POINTS]]) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut totals = [[_mm256_setzero_si256(); 2]; ROWS];
            let mut inputs = self.inputs;
            let mut upcoming = self.upcoming;
            macro_rules! add_step {
                ($weights:expr, $at:literal) => {
                    for (row, totals) in totals.iter_mut().enumerate() {
                        *totals = add::<$at>(*totals, inputs, 2 * row * self.pitch, read($weights));
                    }
                };
            }
            let (rounds, rest) = self.weights.as_chunks::<UNROLL>();
            for [a, b, c, d] in rounds {
                prefetch(upcoming);
                add_step!(a, 0);
                add_step!(b, 4);
                prefetch(upcoming.wrapping_add(2 * self.pace));
                add_step!(c, 8);
                add_step!(d, 12);
                inputs = inputs.add(2 * UNROLL);
                upcoming = upcoming.wrapping_add(UNROLL * self.pace);
            }
            for weights in rest {
                add_step!(weights, 0);
                inputs = inputs.add(2);
            }
            for (sums, totals) in sums[..ROWS].iter_mut().zip(totals) {
                sums[self.point] = transmute::<[__m256i; 2], Sums>(totals);
            }
        }
    }
}

/// Adds the products of the pair that lies `row + AT` bytes into the inputs. From intrinsics the compiler spills a total.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn add<const AT: usize>(
    [mut low, mut high]: [__m256i; 2],
    inputs: *const i16,
    row: usize,
    weights: [__m256i; 2],
) -> [__m256i; 2] {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "vpbroadcastd {b}, dword ptr [{inputs} + {row} + {at}]",
            "vpmaddwd {a}, {b}, {w0}",
            "vpmaddwd {b}, {b}, {w1}",
            "vpaddd {low}, {low}, {a}",
            "vpaddd {high}, {high}, {b}",
            inputs = in(reg) inputs,
            row = in(reg) row,
            at = const AT,
            w0 = in(ymm_reg) weights[0],
            w1 = in(ymm_reg) weights[1],
            low = inout(ymm_reg) low,
            high = inout(ymm_reg) high,
            a = out(ymm_reg) _,
            b = out(ymm_reg) _,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    [low, high]
}
