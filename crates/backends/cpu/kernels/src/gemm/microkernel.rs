//! The micro-kernel: a tile of up to six rows by one panel, summed in registers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use fearless_simd::prelude::*;

use crate::epilogue::apply_residual;
use crate::simd::{
    MAX_LANES, Real, clamp, has_lane_masks, lanes, load, load_masked, prefetch, prefetch_part, splat, store,
    store_masked,
};

/// The most rows of a tile.
pub(super) const MAX_MR: usize = 6;
/// The rows of a row block, and the most that one has once the rows are shared out evenly.
pub(super) const MC: usize = 8 * MAX_MR;
pub(super) const MAX_MC: usize = MC + MAX_MR;
/// The most columns of a panel.
pub(super) const MAX_NR: usize = 4 * MAX_LANES;
/// The steps of `k` that share one round of counting. A core that has all its issue slots hides that counting anyway,
/// but one that shares them with another hardware thread does not.
const UNROLL: usize = 4;

/// Some rows, as tiles of two heights that differ by one.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    count: usize,
    /// The rows of a short tile, and how many tiles have one more.
    short: usize,
    longer: usize,
}

impl Tiles {
    /// For at least one row, under panels of this width.
    #[inline(always)]
    pub fn new<T: Real, S: Simd>(simd: S, rows: usize, width: usize) -> Self {
        let count = rows.div_ceil(max_mr::<S>(width / lanes::<T, S>(simd)));
        Self { count, short: rows / count, longer: rows % count }
    }

    /// What each prefetches in a step of `k`, so that together they fetch these bytes, if main memory can keep up.
    #[inline(always)]
    pub fn share_of(self, bytes: usize) -> usize {
        bytes.div_ceil(self.count).min(64)
    }
}

/// What the tiles under one panel have in common. `out` and `residual` point at the panel's first column.
#[derive(Clone, Copy)]
pub(super) struct MicroKernel<'a, T> {
    pub lhs: *const T,
    /// The first offset and the length of each run of the LHS's columns.
    pub runs: &'a [(isize, usize)],
    /// The stride within a run.
    pub k_stride: isize,
    /// The total length of the runs.
    pub kc: usize,
    pub rhs: *const T,
    /// Memory to prefetch, and how many bytes of it for each step of `k`.
    pub prefetch_at: *const T,
    pub prefetch_bytes: usize,
    pub out: *mut T,
    /// The columns of the panel, without its padding.
    pub columns: usize,
    /// How far on in `residual` the tiles of the next call lie.
    pub next_tiles: isize,
    pub accumulates: bool,
    pub scale: Option<*const T>,
    pub shift: Option<*const T>,
    pub residual: Option<*const T>,
    pub gates: bool,
    pub clamp: Option<(T, T)>,
}

impl<T: Real> MicroKernel<'_, T> {
    /// Computes the rows at these offsets, which make these tiles.
    ///
    /// # Safety
    /// `lhs`, `out` and `residual` must be valid for these rows and columns, and `rhs` for the columns rounded up to
    /// whole vectors. So must `scale` and `shift`, unless the CPU [`has_lane_masks`].
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&mut self, simd: S, tiles: Tiles, lhs_rows: &[isize], out_rows: &[isize]) {
        let lanes = lanes::<T, S>(simd);
        let vectors = self.columns.div_ceil(lanes);
        let Tiles { short, longer, .. } = tiles;
        let tall = longer * (short + 1);
        for (mr, rows) in [(short + 1, 0..tall), (short, tall..lhs_rows.len())] {
            if rows.is_empty() {
                continue;
            }
            let lhs_rows = &lhs_rows[rows.clone()];
            let out_rows = &out_rows[rows];
            // SAFETY: the caller's promise.
            unsafe {
                if const { has_lane_masks::<S>() } || self.columns == vectors * lanes {
                    self.run_full(simd, mr, lhs_rows, out_rows, vectors);
                } else {
                    for (lhs_rows, out_rows) in lhs_rows.chunks(mr).zip(out_rows.chunks(mr)) {
                        self.run_edge(simd, lhs_rows, out_rows);
                    }
                }
            }
            self.prefetch_at = self.prefetch_at.wrapping_byte_add(longer * self.kc * self.prefetch_bytes);
        }
    }

    /// Computes one tile whose columns end inside a vector, through scratch rows.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    unsafe fn run_edge<S: Simd>(&self, simd: S, lhs_rows: &[isize], out_rows: &[isize]) {
        let columns = self.columns;
        let lanes = lanes::<T, S>(simd);
        let vectors = columns.div_ceil(lanes);
        // SAFETY: the caller's promise; the scratch rows have room for whole vectors.
        unsafe {
            let mut scratch = [std::mem::MaybeUninit::<T>::uninit(); 2 * MAX_MR * MAX_NR];
            let out = scratch.as_mut_ptr().cast::<T>();
            let residual = out.add(MAX_MR * MAX_NR);
            let scratch_rows: [isize; MAX_MR] = std::array::from_fn(|row| (row * MAX_NR) as isize);
            for (from, to) in [(self.accumulates.then_some(self.out.cast_const()), out), (self.residual, residual)] {
                let Some(from) = from else { continue };
                for (&row, &scratch_row) in out_rows.iter().zip(&scratch_rows) {
                    store::<T, S>(splat(simd, T::zero()), to.offset(scratch_row).add(columns - columns % lanes));
                    to.offset(scratch_row).copy_from_nonoverlapping(from.offset(row), columns);
                }
            }
            let through_scratch =
                Self { out, columns: vectors * lanes, residual: self.residual.map(|_| residual.cast_const()), ..*self };
            through_scratch.run_full(simd, lhs_rows.len(), lhs_rows, &scratch_rows, vectors);
            for (&row, &scratch_row) in out_rows.iter().zip(&scratch_rows) {
                self.out.offset(row).copy_from_nonoverlapping(out.offset(scratch_row), columns);
            }
        }
    }

    /// Computes some tiles of one height. A shallow tile is too short to be worth a call.
    ///
    /// # Safety
    /// As for [`Self::run`], with every pointer valid for whole vectors unless the CPU [`has_lane_masks`].
    #[inline(always)]
    unsafe fn run_full<S: Simd>(&self, simd: S, mr: usize, lhs_rows: &[isize], out_rows: &[isize], vectors: usize) {
        macro_rules! choose {
            ($($rows:literal)*) => {
                match (mr, vectors) {
                    $(
                        ($rows, 1) => self.by_stride::<S, $rows, 1>(simd, lhs_rows, out_rows),
                        ($rows, 2) => self.by_stride::<S, $rows, 2>(simd, lhs_rows, out_rows),
                        ($rows, 3) if const { $rows <= max_mr::<S>(3) } => {
                            self.by_stride::<S, $rows, 3>(simd, lhs_rows, out_rows)
                        }
                        ($rows, 4) if const { has_32_registers::<S>() } => {
                            self.by_stride::<S, $rows, 4>(simd, lhs_rows, out_rows)
                        }
                    )*
                    shape => unreachable!("no tile has the shape {shape:?}"),
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe { choose!(1 2 3 4 5 6) }
    }

    /// # Safety
    /// As for [`Self::run_full`].
    #[inline(always)]
    unsafe fn by_stride<S: Simd, const MR: usize, const VECTORS: usize>(&self, simd: S, lhs: &[isize], out: &[isize]) {
        // SAFETY: the caller's promise.
        unsafe {
            // An unrolled loop fetches one line in a round, and needs a spare register.
            if const { VECTORS <= 2 } && self.k_stride == 1 && self.prefetch_bytes * UNROLL <= 64 {
                self.specialized::<S, MR, VECTORS, true>(simd, lhs, out)
            } else {
                self.specialized::<S, MR, VECTORS, false>(simd, lhs, out)
            }
        }
    }

    /// Gives each shape of tile a function of its own, in which the sums have the registers to themselves. Only an
    /// LHS with a stride of one is `UNROLLED`.
    ///
    /// # Safety
    /// As for [`Self::run_full`].
    #[inline(never)]
    unsafe fn specialized<S: Simd, const MR: usize, const VECTORS: usize, const UNROLLED: bool>(
        &self,
        simd: S,
        lhs: &[isize],
        out: &[isize],
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let mut kernel = *self;
                for (lhs, out) in lhs.as_chunks::<MR>().0.iter().zip(out.as_chunks::<MR>().0) {
                    kernel.prefetch_residual(out, VECTORS * lanes::<T, S>(simd));
                    // SAFETY: the caller's promise.
                    unsafe { kernel.finish(simd, kernel.sum::<S, MR, VECTORS, UNROLLED>(simd, lhs), out) };
                    kernel.prefetch_at = kernel.prefetch_at.wrapping_byte_add(kernel.kc * kernel.prefetch_bytes);
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn sum<S: Simd, const MR: usize, const VECTORS: usize, const UNROLLED: bool>(
        &self,
        simd: S,
        lhs_rows: &[isize],
    ) -> [[T::Vector<S>; VECTORS]; MR] {
        let lanes = lanes::<T, S>(simd);
        let zero = splat(simd, T::zero());
        let lhs: [*const T; MR] = std::array::from_fn(|row| self.lhs.wrapping_offset(lhs_rows[row]));
        let mut rhs = self.rhs;
        let mut prefetch_at = self.prefetch_at;
        let k_stride = self.k_stride;
        let mut sums = [[zero; VECTORS]; MR];
        macro_rules! add_step {
            ($column:expr, $at:expr) => {
                // SAFETY: the promise made to `run`.
                unsafe {
                    let mut panel = [zero; VECTORS];
                    for v in 0..VECTORS {
                        panel[v] = load(simd, rhs.add(($at * VECTORS + v) * lanes));
                    }
                    for row in 0..MR {
                        let factor = splat(simd, *lhs[row].offset($column));
                        for v in 0..VECTORS {
                            sums[row][v] = factor.mul_add(panel[v], sums[row][v]);
                        }
                    }
                }
            };
        }
        for &(mut column, len) in self.runs {
            let unrolled = if UNROLLED { len / UNROLL } else { 0 };
            for _ in 0..unrolled {
                prefetch(prefetch_at);
                for at in 0..UNROLL {
                    add_step!(column + at as isize, at);
                    // Keeps the next step's loads behind this one's: there are no registers to spare for them.
                    compiler_fence(SeqCst);
                }
                prefetch_at = prefetch_at.wrapping_byte_add(UNROLL * self.prefetch_bytes);
                rhs = rhs.wrapping_add(UNROLL * VECTORS * lanes);
                column += UNROLL as isize;
            }
            for _ in unrolled * UNROLL..len {
                add_step!(column, 0);
                prefetch(prefetch_at);
                prefetch_at = prefetch_at.wrapping_byte_add(self.prefetch_bytes);
                rhs = rhs.wrapping_add(VECTORS * lanes);
                column += k_stride;
            }
        }
        sums
    }

    /// Fetches `len` columns of the residual that the next call will have in the place of these rows.
    #[inline(always)]
    pub fn prefetch_residual(&self, out_rows: &[isize], len: usize) {
        let Some(residual) = self.residual else { return };
        for &row in out_rows {
            prefetch_part(residual.wrapping_offset(row + self.next_tiles), len, 0);
        }
    }

    /// Applies the epilogue to some sums, and stores them.
    ///
    /// # Safety
    /// As for [`Self::run_full`].
    #[inline(always)]
    pub unsafe fn finish<S: Simd, const MR: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[T::Vector<S>; VECTORS]; MR],
        out_rows: &[isize],
    ) {
        let out_rows: [isize; MR] = std::array::from_fn(|row| out_rows[row]);
        macro_rules! each {
            (|$sum:ident, $row:pat_param, $column:pat_param| $body:expr) => {
                for row in 0..MR {
                    for v in 0..VECTORS {
                        let $sum = &mut sums[row][v];
                        let $row = out_rows[row];
                        let $column = v * T::Vector::<S>::LEN;
                        $body;
                    }
                }
            };
        }
        let lanes = lanes::<T, S>(simd);
        let last_lanes = (self.columns - 1) % lanes + 1;
        let len = |column: usize| if column + lanes < VECTORS * lanes { lanes } else { last_lanes };
        // SAFETY: the promise made to `run`.
        unsafe {
            if self.accumulates {
                each!(|sum, row, at| *sum += load_masked(simd, self.out.offset(row).add(at), len(at)));
            }
            match (self.scale, self.shift) {
                (Some(scale), Some(shift)) => each!(|sum, _, at| *sum =
                    sum.mul_add(load_masked(simd, scale.add(at), len(at)), load_masked(simd, shift.add(at), len(at)))),
                (Some(scale), None) => each!(|sum, _, at| *sum *= load_masked(simd, scale.add(at), len(at))),
                (None, Some(shift)) => each!(|sum, _, at| *sum += load_masked(simd, shift.add(at), len(at))),
                (None, None) => {}
            }
            if let Some(residual) = self.residual {
                each!(|sum, row, at| *sum = apply_residual::<T, S>(
                    simd,
                    *sum,
                    load_masked(simd, residual.offset(row).add(at), len(at)),
                    self.gates
                ));
            }
            if let Some((low, high)) = self.clamp {
                each!(|sum, _, _| *sum = clamp::<T, S>(*sum, splat(simd, low), splat(simd, high)));
            }
            let out = self.out;
            each!(|sum, row, at| store_masked::<T, S>(*sum, out.offset(row).add(at), len(at)));
        }
    }
}

/// Whether there is room for tiles four vectors wide, rather than two.
pub(super) const fn has_32_registers<S: Simd>() -> bool {
    size_of::<S::f32s>() == 64 || cfg!(target_arch = "aarch64")
}

/// The most rows of a tile this many vectors wide, whose sums leave some registers for its operands.
const fn max_mr<S: Simd>(vectors: usize) -> usize {
    if vectors > 2 && !has_32_registers::<S>() { 4 } else { MAX_MR }
}
