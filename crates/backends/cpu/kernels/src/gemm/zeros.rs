//! Skips the zeros of the LHS, of which ReLU leaves half or more (activation sparsity).
//!
//! Rows have their zeros in different places, so each is summed by itself, under a group of adjacent panels. A mask of
//! its other elements picks the steps of `k` to take. Every multiplication then loads its own vector of the RHS, so `k`
//! is cut into chunks that stay in the L1 cache while all the rows of a row block pass.
//!
//! The terms that are left are added in the usual order, and give the usual sums, unless the RHS holds an infinity or a
//! NaN.

use std::array::from_fn;

use fearless_simd::prelude::*;

use super::matrix::Matrix;
use super::microkernel::{MAX_MC, MicroKernel, has_32_registers};
use super::pack::Panels;
use crate::simd::{MAX_LANES, Real, lanes, load, prefetch, splat, store};

/// The vectors of one row's sums: enough to hide the latency of a multiplication.
const VECTORS: usize = 8;
/// The most steps of `k` in a chunk: one for each bit of a mask.
const MAX_CHUNK_LEN: usize = 64;
/// What a row pays for each chunk, in steps of `k`. Most of it is the mispredicted end of the loop.
const CHUNK_COST: usize = 9;
/// Smaller GEMMs would not repay the look at their zeros.
const MIN_M: usize = 16;
const MIN_WORK: usize = 1 << 21;
/// The sample of an LHS has this many runs of this many adjacent elements.
const SAMPLE: usize = 16;

/// Other processors multiply faster than they load.
pub(super) const fn is_built_for<T>(lanes: usize) -> bool {
    cfg!(target_arch = "x86_64") && size_of::<T>() == 4 && lanes >= 8
}

/// How many panels make a group, if a sample of the LHS has enough zeros to save a tenth of the time.
pub(super) fn group_size<T: Real>(lhs: &Matrix<T>, panels: Panels) -> Option<usize> {
    let m = lhs.rows.count();
    let width = VECTORS * panels.lanes;
    let is_transposed = lhs.columns.inner_stride() != 1;
    let (along, across) = if is_transposed { (&lhs.rows, &lhs.columns) } else { (&lhs.columns, &lhs.rows) };
    if m.saturating_mul(panels.k * panels.n) < MIN_WORK
        || !is_built_for::<T>(panels.lanes)
        || (m < MIN_M || panels.n < width || !width.is_multiple_of(panels.width))
        || (along.inner_stride() != 1 || along.inner_len() < SAMPLE)
    {
        return None;
    }
    let nonzeros_at = |spot: usize| {
        // The two positions go round at different rates, so that the spots lie on no line.
        let [line, first] = [(across, 1), (along, 7)]
            .map(|(grid, rate)| (2 * (spot * rate % SAMPLE) + 1) * grid.count() / (2 * SAMPLE));
        let first = first - (first % along.inner_len()).saturating_sub(along.inner_len() - SAMPLE);
        let run = &lhs.data[lhs.start.wrapping_add_signed(across.at(line) + along.at(first))..][..SAMPLE];
        run.iter().filter(|value| !value.is_zero()).count()
    };
    let run = if is_transposed { panels.k } else { along.inner_len() };
    let nonzeros = (0..SAMPLE).map(nonzeros_at).sum::<usize>() * run / SAMPLE.pow(2);
    // The copy of a transposed LHS is no faster with wider vectors, and so weighs more.
    let copying = if is_transposed && panels.lanes > 8 { run / 8 } else { 0 };
    let cost = nonzeros + nonzeros / VECTORS + run.div_ceil(MAX_CHUNK_LEN) * CHUNK_COST + copying;
    (cost * 10 < run * 9).then_some(width / panels.width)
}

/// Where the rows of a row block are not zero.
#[derive(Default)]
pub(super) struct Masks {
    /// The offset in a row, and the length, of each chunk.
    chunks: Vec<(isize, usize)>,
    /// For each chunk, a mask for each row.
    bits: Vec<u64>,
}

impl Masks {
    /// # Safety
    /// The runs of adjacent elements must be readable in each of the rows.
    #[inline(always)]
    pub unsafe fn read<T: Real, S: Simd>(&mut self, simd: S, lhs: *const T, rows: &[isize], runs: &[(isize, usize)]) {
        let lanes = lanes::<T, S>(simd);
        let zero = splat(simd, T::zero());
        self.chunks.clear();
        for &(first, len) in runs {
            self.chunks
                .extend((0..len).step_by(MAX_CHUNK_LEN).map(|at| (first + at as isize, MAX_CHUNK_LEN.min(len - at))));
        }
        self.bits.resize(self.chunks.len() * rows.len(), 0);
        for (row, &offset) in rows.iter().enumerate() {
            for (chunk, &(first, len)) in self.chunks.iter().enumerate() {
                let from = lhs.wrapping_offset(offset + first);
                let mut zeros = 0;
                for at in (0..MAX_CHUNK_LEN / lanes).map(|vector| vector * lanes) {
                    if at + lanes <= len {
                        // SAFETY: the caller's promise.
                        zeros |= unsafe { load(simd, from.add(at)) }.simd_eq(zero).to_bitmask() << at;
                    }
                }
                self.bits[chunk * rows.len() + row] = !zeros & u64::MAX >> (64 - len);
            }
        }
    }

    /// Computes the rows that were read, under the panel group that starts with the kernel's panel. Its panels are
    /// `pitch` elements apart.
    ///
    /// # Safety
    /// As for [`MicroKernel::run`], with the columns of a whole panel group.
    #[inline(never)]
    pub unsafe fn matmul<T: Real, S: Simd>(
        &self,
        simd: S,
        kernel: &MicroKernel<T>,
        pitch: usize,
        lhs_rows: &[isize],
        out_rows: &[isize],
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let lanes = lanes::<T, S>(simd);
                let per_panel = if has_32_registers::<S>() { 4 } else { 2 };
                let kernel = *kernel;
                let width = per_panel * lanes;
                let place = |vector: usize| vector / per_panel * pitch + vector % per_panel * lanes;
                let mut scratch = std::mem::MaybeUninit::<PartialSums<T>>::uninit();
                let mut rhs = kernel.rhs;
                let masks = self.bits.chunks_exact(lhs_rows.len());
                for (chunk, (&(first, len), masks)) in self.chunks.iter().zip(masks).enumerate() {
                    let is_last = chunk + 1 == self.chunks.len();
                    let next = rhs.wrapping_add(len * width);
                    let mut prefetch_at =
                        if is_last { kernel.rhs.wrapping_add(VECTORS / per_panel * pitch) } else { next };
                    let mut partial_sums = scratch.as_mut_ptr().cast::<T>();
                    for ((&mask, &left_row), &out_row) in masks.iter().zip(lhs_rows).zip(out_rows) {
                        // Each row fetches two steps of the next chunk.
                        for _ in 0..lanes / 8 {
                            for at in 0..VECTORS {
                                prefetch(prefetch_at.wrapping_add(at / per_panel * pitch + at % per_panel * 16));
                            }
                            prefetch_at = prefetch_at.wrapping_add(per_panel * 16);
                        }
                        // SAFETY: the caller's promise; each row has room for its sums, and reads those that it wrote.
                        unsafe {
                            let mut sums = [splat(simd, T::zero()); VECTORS];
                            if chunk > 0 {
                                sums = from_fn(|vector| load(simd, partial_sums.add(vector * lanes)));
                            }
                            let lhs = kernel.lhs.offset(left_row + first);
                            let mut mask = mask;
                            while mask != 0 {
                                let step = mask.trailing_zeros() as usize;
                                let factor = splat(simd, *lhs.add(step));
                                let rhs = rhs.add(step * width);
                                for (vector, sum) in sums.iter_mut().enumerate() {
                                    *sum = factor.mul_add(load(simd, rhs.add(place(vector))), *sum);
                                }
                                mask &= mask - 1;
                            }
                            if is_last {
                                kernel.prefetch_residual(&[out_row], VECTORS * lanes);
                                kernel.finish(simd, [sums], &[out_row]);
                            } else {
                                for (vector, &sum) in sums.iter().enumerate() {
                                    store::<T, S>(sum, partial_sums.add(vector * lanes));
                                }
                            }
                            partial_sums = partial_sums.add(VECTORS * lanes);
                        }
                    }
                    rhs = next;
                }
            },
        );
    }
}

/// Room for the sums of a row block between two chunks.
#[repr(align(64))]
struct PartialSums<T>([T; MAX_MC * VECTORS * MAX_LANES]);
