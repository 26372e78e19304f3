//! The cache blocking of a GEMM, from the outside in. The block sizes have BLIS's names.
//! 1. Tasks split the output by rows and by panels. A small output with a large `k` is also summed in parts (split-K).
//! 2. A block of the RHS, some panels wide and `kc` ≤ [`MAX_KC`] deep, stays in the L2 cache.
//! 3. The macro-kernel passes a block of about [`MC`] rows of the LHS over that block, one panel after another.
//! 4. The micro-kernel sums a tile of `mr` ≤ [`MAX_MR`] rows by one panel in registers, and applies the epilogue there.
//!    If many elements of the LHS are zero, [`zeros`] takes this step instead.

use std::ops::Range;

use fearless_simd::prelude::*;
use smallvec::SmallVec;

use super::matrix::{Matrix, Output};
use super::microkernel::{MAX_MC, MAX_MR, MAX_NR, MC, MicroKernel, Tiles};
use super::pack::{self, Panels, Rhs};
use super::zeros::{self, Masks};
use crate::epilogue::Epilogue;
use crate::partition::part;
use crate::pool::{self, Disjoint};
use crate::simd::{Real, dispatch, has_lane_masks, level};
use crate::{Aligned, Grid, Result};

const MAX_KC: usize = 1200;
/// A transposed LHS takes a cache line for each step of `k`, so its blocks are shallower.
const MAX_KC_TRANSPOSED: usize = 256;
/// A block is made shallower so that it can have this many columns, each of which reuses the LHS.
const TARGET_NC: usize = 64;
/// About as many elements as a core's own cache holds.
const L2_ELEMENTS: usize = 1 << 17;
/// The fewest multiplications worth a task.
const MIN_TASK_WORK: usize = 1 << 19;
/// A task of this many is worth cutting, so that other threads can make up for one that is slow.
const LONG_TASK_WORK: usize = 1 << 26;

/// The gradient of a weight is small, and sums over a whole batch. Split along `k`, each thread reads only its own part
/// of both operands. The number of parts follows from the sizes alone, so that threads cannot change a sum.
pub(super) fn k_splits(m: usize, panels: Panels) -> usize {
    // The sums of the parts stay in the cache, or else are small beside the RHS, which is then packed once.
    let affordable = (2 * L2_ELEMENTS / (m * panels.n)).max(panels.k / (3 * m.max(MC)));
    let max_splits = (panels.k / 512).min(affordable);
    1 << max_splits.clamp(1, 16).ilog2()
}

/// The largest `kc`. Were it chosen for a task's share, the number of threads would change the sums.
pub(super) fn max_kc(panels: Panels) -> usize {
    MAX_KC.min(panels.block_len() / TARGET_NC.min(panels.count() * panels.width))
}

/// How many ways to split the rows and `count` groups of panels. Split by rows, each thread reads the whole of the RHS.
/// Split by panels, it reads the whole of the LHS, and the next layer finds half of its rows in another core's
/// cache, as far as they fit there. A plain RHS should not be packed many times over.
pub(super) fn task_grid(m: usize, k: usize, panels: Panels, count: usize, packed: bool) -> (usize, usize) {
    let work = m.max(MAX_MR) * k.max(16) * panels.n;
    let threads = pool::available().min(work / MIN_TASK_WORK);
    if threads <= 1 {
        return (1, 1);
    }
    let tiles = m.div_ceil(MAX_MR);
    let min_rows = if packed { MC } else { 12 * MC };
    if threads > pool::FEW_THREADS {
        let (m_tasks, n_tasks) = two_dimensional_grid(threads, tiles, count, panels.n.div_ceil(count), packed);
        // Several tasks to a thread let the others make up for one that is slow.
        return (m_tasks * (m / m_tasks / min_rows).clamp(1, 4), n_tasks);
    }
    let splits_evenly = count.is_multiple_of(threads) || count >= 6 * threads;
    let by_panels_is_less = m * k + (m * panels.n / 2).min(L2_ELEMENTS) < k * panels.n;
    // This many rows hide the fetching of a packed RHS, whereas nothing hides that of rows from another core.
    if by_panels_is_less && packed && m >= threads * 2 * MC {
        return (threads, (work / (threads * LONG_TASK_WORK)).clamp(1, count.min(8)));
    }
    if by_panels_is_less && (splits_evenly || tiles < 4 * threads) {
        return ((threads / count).clamp(1, tiles), count.min(8 * threads));
    }
    let rounds = (m / min_rows).min(work / MIN_TASK_WORK) / threads;
    ((threads * rounds.clamp(1, 8)).min(tiles), 1)
}

/// The grid of up to `threads` tasks whose largest is done first, over `tiles` of rows and `count` groups of `width`
/// columns. Fetching or packing a task's part of the RHS costs as much as some more rows, and its part of the LHS as
/// much as some more columns.
fn two_dimensional_grid(threads: usize, tiles: usize, count: usize, width: usize, packed: bool) -> (usize, usize) {
    let more_rows = if packed { MAX_MR } else { 3 * MAX_MR };
    let cost = |&(m_tasks, n_tasks): &(usize, usize)| {
        (tiles.div_ceil(m_tasks) * MAX_MR + more_rows) * (count.div_ceil(n_tasks) * width + MAX_MR)
    };
    let grids = (1..=count.min(threads)).map(|n_tasks| ((threads / n_tasks).min(tiles), n_tasks));
    grids.min_by_key(cost).unwrap_or((1, 1))
}

pub(super) struct Gemm<'a, T: Real> {
    lhs: &'a Matrix<'a, T>,
    rhs: Rhs<'a, T>,
    panels: Panels,
    /// How many panels make a group, if zeros are skipped.
    group_size: Option<usize>,
    /// The part of `k` to sum over.
    k_range: Range<usize>,
    max_kc: usize,
    epilogue: Epilogue<'a, T>,
    out: Disjoint<'a, T>,
    start: usize,
    rows: Grid,
}

/// Some panels of the RHS, over a range of `k`.
struct Block<'a, T> {
    /// The first panel, at the first step of `k`.
    data: &'a [T],
    /// The steps of `k` from one panel to the next.
    pitch: usize,
    panels: Range<usize>,
    k_range: Range<usize>,
    /// That range as contiguous runs of the LHS's columns.
    runs: &'a [(isize, usize)],
}

/// Where the rows of a row block are read.
#[derive(Clone, Copy)]
enum LhsSource<'a, T> {
    InPlace,
    /// A copy, with this many elements to a row.
    Copy(&'a [T], usize),
}

impl<'a, T: Real> Gemm<'a, T> {
    pub fn new(
        lhs: &'a Matrix<'a, T>,
        rhs: Rhs<'a, T>,
        panels: Panels,
        k_range: Range<usize>,
        epilogue: Epilogue<'a, T>,
        out: Output<'a, T>,
    ) -> Self {
        let may_skip_zeros = !matches!(rhs, Rhs::Packed(packed, _) if !packed.is_finite);
        let group_size = if may_skip_zeros { zeros::group_size(lhs, panels) } else { None };
        let Output { data, start, rows } = out;
        Self {
            lhs,
            rhs,
            panels,
            group_size,
            k_range,
            max_kc: max_kc(panels),
            epilogue,
            start,
            rows,
            out: Disjoint::new(data),
        }
    }

    /// Cuts `k` where a GEMM with other panels does, so that its sums are rounded alike.
    pub fn with_kc_of(self, panels: Panels) -> Self {
        Self { max_kc: max_kc(panels), ..self }
    }

    /// The `index`th of `parts` nearly equal ranges of some panels, with no panel group cut.
    fn panel_range(&self, panels: &Range<usize>, parts: usize, index: usize) -> Range<usize> {
        let group_size = self.group_size.unwrap_or(1);
        let panel_groups = part(panels.len().div_ceil(group_size), parts, index);
        panels.start + panel_groups.start * group_size..panels.end.min(panels.start + panel_groups.end * group_size)
    }

    /// Whether a transposed LHS is packed for a block of this many panels. Read where it lies, it takes a cache
    /// line for each step of `k`, again for every panel.
    fn packs_lhs(&self, panels: usize) -> bool {
        let bytes = self.lhs.columns.inner_stride().unsigned_abs() * size_of::<T>();
        // Each step leaves the page, or the lines share a few sets of the cache.
        let thrashes = bytes >= 4096 || (bytes > 0 && bytes.is_multiple_of(1024));
        self.lhs.columns.inner_stride() != 1 && (self.group_size.is_some() || (thrashes && panels >= 12))
    }

    pub fn run_tasks(&self) -> Result {
        let m = self.rows.count();
        let panels = self.panels;
        let panel_groups = panels.count().div_ceil(self.group_size.unwrap_or(1));
        let (m_tasks, n_tasks) =
            task_grid(m, self.k_range.len(), panels, panel_groups, matches!(self.rhs, Rhs::Packed(..)));
        pool::try_for_each(m_tasks * n_tasks, |task| {
            let tiles = part(m.div_ceil(MAX_MR), m_tasks, task / n_tasks);
            let rows = if m > MC * m_tasks {
                tiles.start * MAX_MR..m.min(tiles.end * MAX_MR)
            } else {
                part(m, m_tasks, task / n_tasks)
            };
            self.run(rows, self.panel_range(&(0..panels.count()), n_tasks, task % n_tasks))
        })
    }

    fn run(&self, rows: Range<usize>, panels: Range<usize>) -> Result {
        let width = self.panels.width;
        pool::account(rows.len() * self.k_range.len() * panels.len() * width);
        let block_len = self.panels.block_len();
        let is_transposed = self.lhs.columns.inner_stride() != 1;
        let max_kc = if is_transposed { MAX_KC_TRANSPOSED } else { self.max_kc };
        let kc = self.k_range.len().div_ceil(self.k_range.len().div_ceil(max_kc).max(1)).max(1);
        // Masks cover up to 64 steps.
        let kc = kc.next_multiple_of(if is_transposed && self.group_size.is_some() { 64 } else { 1 });
        let group_size = self.group_size.unwrap_or(1);
        let column_blocks = panels.len().div_ceil((block_len / (kc * width * group_size)).max(1) * group_size);
        let max_panels = panels.len().div_ceil(column_blocks * group_size) * group_size;
        let mut scratch = match self.rhs {
            // SAFETY: a block is packed into it before it is multiplied.
            Rhs::Plain(_) => Some(unsafe { Aligned::uninit(max_panels * kc * width) }?),
            Rhs::Packed(..) => None,
        };
        let copy_len = MAX_MC * kc.next_multiple_of(self.panels.lanes);
        // SAFETY: a row block is copied into it before it is multiplied.
        let mut copy = self.packs_lhs(max_panels).then(|| unsafe { Aligned::uninit(copy_len) }).transpose()?;
        let mut masks = Masks::default();
        for panels in (0..column_blocks).map(|index| self.panel_range(&panels, column_blocks, index)) {
            for first in (self.k_range.start..self.k_range.end.max(self.k_range.start + 1)).step_by(kc) {
                let k_range = first..self.k_range.end.min(first + kc);
                let (data, pitch, skips_zeros) = match (self.rhs, &mut scratch) {
                    (Rhs::Plain(matrix), Some(scratch)) => {
                        self.panels.pack(matrix, panels.clone(), k_range.clone(), scratch);
                        let grouped = self.grouped(&panels) * k_range.len() * width;
                        (&scratch[..], k_range.len(), grouped > 0 && pack::are_finite(&scratch[..grouped]))
                    }
                    (Rhs::Packed(packed, index), _) => {
                        (packed.starting_at(index, panels.start), self.panels.k, self.grouped(&panels) > 0)
                    }
                    (Rhs::Plain(_), None) => unreachable!("a plain matrix has scratch space"),
                };
                let runs: SmallVec<[_; 64]> = self.lhs.columns.runs(k_range.clone()).collect();
                let block = Block { data, pitch, panels: panels.clone(), k_range, runs: &runs };
                let row_blocks = rows.len().div_ceil(MAX_MC);
                for tiles in (0..row_blocks).map(|index| part(rows.len().div_ceil(MAX_MR), row_blocks, index)) {
                    let row_block = rows.start + tiles.start * MAX_MR..rows.end.min(rows.start + tiles.end * MAX_MR);
                    let is_warm = row_block.start > rows.start && row_block.end < rows.end;
                    let source = copy.as_deref_mut().map_or(LhsSource::InPlace, |copy| {
                        let pitch = block.k_range.len().next_multiple_of(self.panels.lanes);
                        pack::copy(
                            self.lhs,
                            row_block.clone(),
                            block.k_range.clone(),
                            &mut copy[..row_block.len() * pitch],
                        );
                        LhsSource::Copy(copy, pitch)
                    });
                    dispatch!(level(), simd => {
                        self.macro_kernel(simd, row_block, source, &block, is_warm, skips_zeros.then_some(&mut masks))
                    });
                }
            }
        }
        Ok(())
    }

    /// How many of some panels, from the first on, are in whole panel groups.
    fn grouped(&self, panels: &Range<usize>) -> usize {
        let whole = panels.end.min(self.panels.n / self.panels.width) - panels.start;
        self.group_size.map_or(0, |group_size| whole - whole % group_size)
    }

    /// Skips zeros if it is given `masks` to note them in. The tiles prefetch the next panel, or the next rows of the
    /// LHS if the block `is_warm`: in the cache, and needed again for those.
    #[inline(always)]
    fn macro_kernel<S: Simd>(
        &self,
        simd: S,
        row_block: Range<usize>,
        source: LhsSource<T>,
        block: &Block<T>,
        is_warm: bool,
        mut masks: Option<&mut Masks>,
    ) {
        let mut lhs_rows = [0; MAX_MC];
        let mut out_rows = [0; MAX_MC];
        let lhs_rows = &mut lhs_rows[..row_block.len()];
        let out_rows = &mut out_rows[..row_block.len()];
        self.rows.fill(row_block.start, out_rows);
        let (lhs, runs, k_stride) = match source {
            LhsSource::InPlace => {
                self.lhs.rows.fill(row_block.start, lhs_rows);
                (self.lhs.origin(), block.runs, self.lhs.columns.inner_stride())
            }
            LhsSource::Copy(copy, pitch) => {
                Grid::line(row_block.len(), pitch as isize).fill(0, lhs_rows);
                (copy.as_ptr(), &[(0, block.k_range.len())][..], 1)
            }
        };
        let is_last_block = block.k_range.end == self.k_range.end;
        let epilogue = if is_last_block { self.epilogue } else { Epilogue::default() };
        let mut grouped = block.panels.start;
        if const { zeros::is_built_for::<T>(T::Vector::<S>::LEN) }
            && let Some(masks) = masks.as_mut()
        {
            // SAFETY: the rows and the runs come from the LHS's grids, or from its copy.
            unsafe { masks.read(simd, lhs, lhs_rows, runs) };
            grouped += self.grouped(&block.panels);
        }
        let group_size = self.group_size.unwrap_or(1);
        let next_rows = self.rows.inner_stride() * row_block.len() as isize;
        let tiles = Tiles::new::<T, S>(simd, row_block.len(), self.panels.width);
        // A single row already reads as fast as memory can deliver.
        let prefetch_bytes = if row_block.len() == 1 { 0 } else { tiles.share_of(self.panels.width * size_of::<T>()) };
        // Rows that are nearly adjacent are one stretch of memory, of which each panel prefetches a share.
        let row_stride = self.lhs.rows.inner_stride() as usize;
        let is_stretch = self.lhs.columns.inner_stride() == 1 && matches!(runs, &[(_, len)] if row_stride <= 2 * len);
        let lhs_share = (is_warm && is_stretch).then(|| {
            let len = row_stride * row_block.len() / block.panels.len();
            (len, tiles.share_of((len * size_of::<T>()).div_ceil(block.k_range.len())))
        });

        for panel in (block.panels.start..grouped).step_by(group_size).chain(grouped..block.panels.end) {
            let columns = self.panels.columns_of(panel);
            let width = self.panels.width_of(panel);
            let count = if panel < grouped { group_size } else { 1 };
            // A matrix packed whole holds the steps of `k` before this block too.
            let skipped = if block.pitch == block.k_range.len() { 0 } else { block.k_range.start };
            let at = (panel - block.panels.start) * block.pitch * self.panels.width + skipped * width;
            let rhs = block.data[at..].as_ptr();
            let mut scale = None;
            let mut shift = None;
            let mut kernel = MicroKernel {
                lhs,
                runs,
                k_stride,
                kc: block.k_range.len(),
                rhs,
                prefetch_at: rhs.wrapping_add(match (panel + 1 < block.panels.end, is_last_block) {
                    (true, _) | (false, true) => block.pitch * width,
                    (false, false) => (block.k_range.len() * width).wrapping_sub(at - skipped * width),
                }),
                prefetch_bytes,
                out: self.out.as_ptr().wrapping_add(self.start + columns.start),
                columns: columns.len(),
                next_tiles: if panel + count < block.panels.end {
                    (count * width) as isize
                } else {
                    next_rows - ((panel - block.panels.start) * self.panels.width) as isize
                },
                accumulates: block.k_range.start > self.k_range.start,
                scale: epilogue.scale.map(|all| padded::<T, S>(&all[columns.start..self.panels.n], width, &mut scale)),
                shift: epilogue.shift.map(|all| padded::<T, S>(&all[columns.start..self.panels.n], width, &mut shift)),
                residual: epilogue.residual.map(|all| all.as_ptr().wrapping_add(self.start + columns.start)),
                gates: epilogue.gates,
                clamp: epilogue.clamp,
            };
            if const { zeros::is_built_for::<T>(T::Vector::<S>::LEN) }
                && let Some(masks) = masks.as_deref()
                && panel < grouped
            {
                // SAFETY: as below, and the panel group is whole.
                unsafe { masks.matmul(simd, &kernel, block.pitch * width, lhs_rows, out_rows) };
                continue;
            }
            if let Some((len, bytes)) = lhs_share {
                let next = lhs.wrapping_offset(lhs_rows[0] + runs[0].0).wrapping_add(row_stride * row_block.len());
                kernel.prefetch_at = next.wrapping_add((panel - block.panels.start) * len);
                kernel.prefetch_bytes = bytes;
            }
            // SAFETY: the matrices were checked against their slices, and this task alone has these elements.
            unsafe { kernel.run(simd, tiles, lhs_rows, out_rows) };
        }
    }
}

/// A pointer to `values`, with readable padding up to `width` if the micro-kernel needs it.
#[inline(always)]
fn padded<T: Real, S: Simd>(values: &[T], width: usize, scratch: &mut Option<[T; MAX_NR]>) -> *const T {
    if has_lane_masks::<S>() || values.len() >= width {
        return values.as_ptr();
    }
    let scratch = scratch.insert([T::zero(); MAX_NR]);
    scratch[..values.len()].copy_from_slice(values);
    scratch.as_ptr()
}
