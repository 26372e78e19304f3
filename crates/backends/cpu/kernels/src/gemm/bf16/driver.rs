//! The cache blocking. A block of the LHS stays in the L2 cache while the panels pass over it, each of which is
//! fetched during the one before. The epilogue takes a strip of rows at a time, whose sums are still in the L1 cache.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::microkernel::{MAX_MR, MicroKernel};
use super::pack::{Packed, Rows, chunks_of};
use super::{DEPTH, LANES, Place, Sink, Sums, uses_amx};
use crate::amx::{TILE_ROWS, Tiles};
use crate::gemm::Matrix;
use crate::gemm::blocking::task_grid;
use crate::partition::part;
use crate::{Aligned, Grid, Result, pool};

const MAX_MC: usize = 192;
const MAX_KC: usize = 1024;
/// The most panels whose sums are kept from one block of `k` to the next.
const MAX_KEPT_PANELS: usize = 8;
/// An LHS whose contiguous runs are shorter is copied.
const MIN_RUN: usize = 8;

/// Writes `lhs · rhs` through a sink.
pub fn matmul(lhs: &Matrix<u16>, rhs: &Packed, sink: &mut Sink, place: &Place) -> Result {
    let m = lhs.rows.count();
    assert_eq!((m, lhs.columns.count()), (place.rows.count(), rhs.k));
    sink.assert_holds(place, rhs.panels.n);
    if m == 0 {
        return Ok(());
    }
    let gemm = Gemm { lhs, rhs, sink, place, uses_amx: uses_amx() };
    let panels = rhs.panels;
    let (m_tasks, n_tasks) = task_grid(m, panels.k, panels, panels.count(), true);
    pool::try_for_each(m_tasks * n_tasks, |task| {
        gemm.run(part(m, m_tasks, task / n_tasks), part(panels.count(), n_tasks, task % n_tasks))
    })
}

struct Gemm<'a> {
    lhs: &'a Matrix<'a, u16>,
    rhs: &'a Packed,
    sink: &'a Sink<'a>,
    place: &'a Place,
    uses_amx: bool,
}

/// Some rows of the LHS over a range of `k`, where they lie or in a copy.
struct Block<'a> {
    origin: *const u16,
    lhs_rows: &'a [isize],
    out_rows: &'a [isize],
    steps: Range<usize>,
    runs: SmallVec<[(isize, usize); 16]>,
    /// The elements from one row of a copy to the next.
    pitch: usize,
}

impl Gemm<'_> {
    /// The rows that are summed before the epilogue takes them.
    fn strip_len(&self) -> usize {
        if self.uses_amx { 2 * TILE_ROWS } else { 4 * MAX_MR }
    }

    /// AMX needs evenly spaced rows, and AVX-512 whole pairs.
    fn reads_lhs_in_place(&self) -> bool {
        let run = self.lhs.columns.inner_len();
        !self.uses_amx && self.lhs.columns.inner_stride() == 1 && run.is_multiple_of(2) && run >= MIN_RUN
    }

    fn run(&self, rows: Range<usize>, panels: Range<usize>) -> Result {
        let k = self.rhs.k;
        pool::account(rows.len() * k * panels.len() * self.rhs.panels.width);
        let mc = even_len(rows.len(), MAX_MC).next_multiple_of(self.strip_len());
        let kc = even_len(k, MAX_KC).next_multiple_of(DEPTH);
        let is_one_block = k <= kc;
        let block_panels = if is_one_block { panels.len() } else { even_len(panels.len(), MAX_KEPT_PANELS) };
        // SAFETY: a micro-kernel writes the sums that the next one and the epilogue use.
        let mut sums = unsafe { Aligned::uninit(if is_one_block { self.strip_len() } else { block_panels * mc }) }?;
        let mut copy = if self.reads_lhs_in_place() { None } else { Some(Rows::new(self.lhs, mc, kc)?) };
        // SAFETY: AMX is enabled if it is the instruction set.
        let _tiles = self.uses_amx.then(|| unsafe { Tiles::configure() });

        let mut lhs_rows = [0; MAX_MC];
        let mut out_rows = [0; MAX_MC];
        for rows in chunks_of(rows, mc) {
            let lhs_rows = &mut lhs_rows[..rows.len()];
            let out_rows = &mut out_rows[..rows.len()];
            self.place.rows.fill(rows.start, out_rows);
            match &copy {
                Some(copy) => Grid::line(rows.len(), copy.pitch as isize).fill(0, lhs_rows),
                None => self.lhs.rows.fill(rows.start, lhs_rows),
            }
            for panels in chunks_of(panels.clone(), block_panels) {
                for steps in chunks_of(0..k, kc) {
                    let block = if let Some(copy) = &mut copy {
                        // SAFETY: the ranges are within the LHS, and the CPU has an instruction set.
                        unsafe { copy.fill(self.lhs, rows.clone(), steps.clone()) };
                        let runs = smallvec![(0, steps.len().next_multiple_of(2))];
                        Block { origin: copy.data.as_ptr().cast(), lhs_rows, out_rows, steps, runs, pitch: copy.pitch }
                    } else {
                        let runs = self.lhs.columns.runs(steps.clone()).collect();
                        Block { origin: self.lhs.origin(), lhs_rows, out_rows, steps, runs, pitch: 0 }
                    };
                    for panel in panels.clone() {
                        // Where there is one block, every strip of every panel has the same room.
                        let first = if is_one_block { 0 } else { (panel - panels.start) * mc };
                        let next = if panel + 1 == panels.end && block.steps.end < k {
                            self.panel_at(panels.start, block.steps.end)
                        } else {
                            self.panel_at(panel + 1, block.steps.start)
                        };
                        self.macro_kernel(&block, panel, next, &mut sums[first..]);
                    }
                }
            }
        }
        Ok(())
    }

    /// Where a step of `k` lies in a panel. The one after the last panel stands for the first.
    fn panel_at(&self, panel: usize, step: usize) -> *const u32 {
        let panels = self.rhs.panels;
        let panel = if panel < panels.count() { panel } else { 0 };
        self.rhs.data[panel * panels.k * panels.width + step / 2 * panels.width_of(panel)..].as_ptr()
    }

    /// Passes one panel over a block, and prefetches the `next`.
    fn macro_kernel(&self, block: &Block, panel: usize, next: *const u32, sums: &mut [Sums]) {
        let width = self.rhs.panels.width_of(panel);
        let tiles = block.lhs_rows.len().div_ceil(MAX_MR);
        let mut kernel = MicroKernel {
            lhs: block.origin,
            runs: &block.runs,
            rhs: self.panel_at(panel, block.steps.start),
            vectors: width / LANES,
            prefetch_at: next,
            // A single row already reads as fast as memory can deliver.
            prefetch_bytes: if block.lhs_rows.len() == 1 {
                0
            } else {
                (width * size_of::<u32>()).div_ceil(tiles).min(64)
            },
            accumulates: block.steps.start > 0,
        };
        let is_one_block = block.steps.len() == self.rhs.k;
        for strip in chunks_of(0..block.lhs_rows.len(), self.strip_len()) {
            let sums = &mut sums[if is_one_block { 0 } else { strip.start }..];
            // SAFETY: the operands and the place were checked against their slices, copies and panels are padded, and
            // this task alone has these elements.
            unsafe {
                if self.uses_amx {
                    kernel.amx(block.lhs_rows[strip.start], block.pitch, sums);
                } else {
                    kernel.avx512(&block.lhs_rows[strip.clone()], sums);
                }
                if block.steps.end == self.rhs.k {
                    self.sink.store(sums, self.place, &block.out_rows[strip], self.rhs.panels.columns_of(panel));
                }
            }
        }
    }
}

/// The length of the fewest equal parts of `len` that are no longer than `max`.
fn even_len(len: usize, max: usize) -> usize {
    len.div_ceil(len.div_ceil(max).max(1)).max(1)
}
