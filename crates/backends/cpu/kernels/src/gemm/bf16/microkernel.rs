//! The micro-kernels, which sum a strip of rows under one panel.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{DEPTH, LANES, Sums};
use crate::amx::TILE_ROWS;
use crate::simd::prefetch;

/// The most rows of a tile of AVX-512.
pub(super) const MAX_MR: usize = 6;

/// A block of the LHS, and a panel over the same range of `k`.
pub(super) struct MicroKernel<'a> {
    pub lhs: *const u16,
    /// The first offset and the length of each contiguous run of the LHS's columns. A run has whole pairs.
    pub runs: &'a [(isize, usize)],
    /// For each pair of steps, `vectors` of columns.
    pub rhs: *const u32,
    pub vectors: usize,
    /// Memory to prefetch, and how many bytes of it for each pair of steps. Each tile goes on where the last stopped.
    pub prefetch_at: *const u32,
    pub prefetch_bytes: usize,
    /// Whether the sums go on from those of an earlier block.
    pub accumulates: bool,
}

impl MicroKernel<'_> {
    /// Sums the rows at these offsets with `vdpbf16ps`.
    ///
    /// # Safety
    /// The runs of these rows and the panel must be readable.
    #[target_feature(enable = "avx512bf16")]
    pub unsafe fn avx512(&mut self, rows: &[isize], sums: &mut [Sums]) {
        for (rows, sums) in rows.chunks(MAX_MR).zip(sums.chunks_mut(MAX_MR)) {
            macro_rules! choose {
                ($($mr:literal)*) => {
                    match (rows.len(), self.vectors) {
                        $(
                            ($mr, 1) => self.tile::<$mr, 1>(rows, sums),
                            ($mr, 2) => self.tile::<$mr, 2>(rows, sums),
                            ($mr, 3) => self.tile::<$mr, 3>(rows, sums),
                            ($mr, 4) => self.tile::<$mr, 4>(rows, sums),
                        )*
                        shape => unreachable!("no tile has the shape {shape:?}"),
                    }
                };
            }
            // SAFETY: the caller's promise.
            unsafe { choose!(1 2 3 4 5 6) }
        }
    }

    /// # Safety
    /// As for [`Self::avx512`].
    #[inline(never)]
    #[target_feature(enable = "avx512bf16")]
    unsafe fn tile<const MR: usize, const VECTORS: usize>(&mut self, rows: &[isize], sums: &mut [Sums]) {
        let sums = &mut sums[..MR];
        let lhs: [*const u16; MR] = std::array::from_fn(|row| self.lhs.wrapping_offset(rows[row]));
        let mut rhs = self.rhs;
        let mut prefetch_at = self.prefetch_at;
        let mut totals = [[_mm512_setzero_ps(); VECTORS]; MR];
        // SAFETY: the caller's promise, and a row of sums has room for a panel.
        unsafe {
            if self.accumulates {
                for (totals, sums) in totals.iter_mut().zip(&*sums) {
                    *totals = sums.as_ptr().cast::<[__m512; VECTORS]>().read_unaligned();
                }
            }
            for &(first, len) in self.runs {
                for pair in 0..len as isize / 2 {
                    let panel = rhs.cast::<[__m512bh; VECTORS]>().read_unaligned();
                    for row in 0..MR {
                        let factors = lhs[row].offset(first + 2 * pair).cast::<f32>().read_unaligned();
                        let factors = transmute::<__m512, __m512bh>(_mm512_set1_ps(factors));
                        for v in 0..VECTORS {
                            totals[row][v] = _mm512_dpbf16_ps(totals[row][v], factors, panel[v]);
                        }
                    }
                    prefetch(prefetch_at);
                    prefetch_at = prefetch_at.wrapping_byte_add(self.prefetch_bytes);
                    rhs = rhs.add(VECTORS * LANES);
                }
            }
            for (sums, totals) in sums.iter_mut().zip(totals) {
                sums.as_mut_ptr().cast::<[__m512; VECTORS]>().write_unaligned(totals);
            }
        }
        self.prefetch_at = prefetch_at;
    }

    /// Sums two tiles' rows with `tdpbf16ps`, from the one at offset `first` on. They are `pitch` elements apart.
    ///
    /// Tiles 0 to 3 hold a square of sums, 4 and 5 its rows of the LHS, and 6 and 7 its columns of the RHS.
    ///
    /// # Safety
    /// The thread's tiles must be configured. There must be one run, and an even number of vectors. The rows and the
    /// panel must be readable, with zeros after the run up to a multiple of [`DEPTH`].
    pub unsafe fn amx(&mut self, first: isize, pitch: usize, sums: &mut [Sums]) {
        let sums = sums[..2 * TILE_ROWS].as_mut_ptr();
        let width = self.vectors * LANES;
        for column in (0..width).step_by(2 * LANES) {
            // SAFETY: the caller's promise, and the compiler keeps nothing in tiles.
            unsafe {
                macro_rules! on_sums {
                    ($($instruction:literal),*) => {
                        asm!(
                            $($instruction),*,
                            upper = in(reg) sums.cast::<f32>().add(column),
                            lower = in(reg) sums.add(TILE_ROWS).cast::<f32>().add(column),
                            pitch = in(reg) size_of::<Sums>(),
                            options(nostack),
                        )
                    };
                }
                if self.accumulates {
                    on_sums!(
                        "tileloadd tmm0, [{upper} + {pitch}]",
                        "tileloadd tmm1, [{upper} + {pitch} + 64]",
                        "tileloadd tmm2, [{lower} + {pitch}]",
                        "tileloadd tmm3, [{lower} + {pitch} + 64]"
                    );
                } else {
                    asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack));
                }
                for step in (0..self.runs[0].1).step_by(DEPTH) {
                    let upper = self.lhs.offset(first).add(step);
                    asm!(
                        "tileloadd tmm4, [{upper} + {lhs_pitch}]",
                        "tileloadd tmm6, [{rhs} + {rhs_pitch}]",
                        "tdpbf16ps tmm0, tmm4, tmm6",
                        "tileloadd tmm7, [{rhs} + {rhs_pitch} + 64]",
                        "tdpbf16ps tmm1, tmm4, tmm7",
                        "tileloadd tmm5, [{lower} + {lhs_pitch}]",
                        "tdpbf16ps tmm2, tmm5, tmm6",
                        "tdpbf16ps tmm3, tmm5, tmm7",
                        upper = in(reg) upper,
                        lower = in(reg) upper.add(TILE_ROWS * pitch),
                        lhs_pitch = in(reg) pitch * size_of::<u16>(),
                        rhs = in(reg) self.rhs.add(step / 2 * width + column),
                        rhs_pitch = in(reg) width * size_of::<u32>(),
                        options(nostack),
                    );
                }
                on_sums!(
                    "tilestored [{upper} + {pitch}], tmm0",
                    "tilestored [{upper} + {pitch} + 64], tmm1",
                    "tilestored [{lower} + {pitch}], tmm2",
                    "tilestored [{lower} + {pitch} + 64], tmm3"
                );
            }
        }
    }
}
