//! Packing of the RHS into panels: for each step of `k`, a few whole vectors of adjacent columns.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::prelude::*;

use super::matrix::Matrix;
use super::microkernel::has_32_registers;
use crate::pool::Disjoint;
use crate::simd::{MAX_LANES, Real, dispatch, lanes, level, load, prefetch, store};
use crate::{Aligned, Result, pool, transpose, vectorized};

/// How many elements ahead of its packing a matrix is fetched.
const PREFETCH_DISTANCE: usize = 1024;

/// How an RHS of `k × n` divides into panels.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub k: usize,
    pub n: usize,
    /// The width of every panel but the last, which is only as many vectors wide as it has to be.
    pub width: usize,
    pub lanes: usize,
}

impl Panels {
    pub fn new<T: Real>(k: usize, n: usize) -> Self {
        fn limits<T: Real, S: Simd>(simd: S) -> (usize, usize) {
            (lanes::<T, S>(simd), if has_32_registers::<S>() { 4 } else { 2 })
        }
        let (lanes, max_vectors) = dispatch!(level(), simd => limits::<T, _>(simd));
        let vectors = n.div_ceil(lanes).max(1);
        // Three vectors are one panel, of shorter tiles, because a panel of one vector runs at half the rate.
        let max_vectors = if vectors == 3 { 3 } else { max_vectors };
        Self { k, n, width: vectors.div_ceil(vectors.div_ceil(max_vectors)) * lanes, lanes }
    }

    #[inline]
    pub fn count(self) -> usize {
        self.n.div_ceil(self.width)
    }

    #[inline]
    pub fn columns_of(self, panel: usize) -> Range<usize> {
        panel * self.width..self.n.min((panel + 1) * self.width)
    }

    #[inline]
    pub fn width_of(self, panel: usize) -> usize {
        self.columns_of(panel).len().next_multiple_of(self.lanes)
    }

    /// The elements of a matrix that is packed whole. A spare line keeps several off the same sets of the cache.
    #[inline]
    fn matrix_len(self) -> usize {
        self.k * self.n.next_multiple_of(self.lanes) + MAX_LANES
    }

    /// The elements of a block. CPUs with wider vectors have larger L2 caches.
    #[inline]
    pub fn block_len(self) -> usize {
        self.lanes * 8 * 1024
    }

    /// Packs some panels over a range of `k`, one after another.
    pub fn pack<T: Real>(self, matrix: &Matrix<T>, panels: Range<usize>, k_range: Range<usize>, to: &mut [T]) {
        let is_plain = matrix.columns.inner_stride() == 1 && matrix.columns.inner_len() == self.n;
        let whole = if is_plain { panels.end.min(self.n / self.width).saturating_sub(panels.start) } else { 0 };
        let (plain, to) = to.split_at_mut(whole * k_range.len() * self.width);
        if !plain.is_empty() {
            let columns = panels.start * self.width..(panels.start + whole) * self.width;
            dispatch!(level(), simd => pack_by_rows(simd, matrix, k_range.clone(), columns, self.width, plain));
        }
        for (panel, to) in panels.skip(whole).zip(to.chunks_mut((k_range.len() * self.width).max(1))) {
            let columns = self.columns_of(panel);
            let width = self.width_of(panel);
            let to = &mut to[..k_range.len() * width];
            if columns.len() < width {
                to.fill(T::zero());
            }
            copy(matrix, k_range.clone(), columns, to);
        }
    }
}

/// Copies part of a matrix, row after row. Each row of the copy has room for whole vectors.
pub(super) fn copy<T: Real>(matrix: &Matrix<T>, rows: Range<usize>, columns: Range<usize>, to: &mut [T]) {
    dispatch!(level(), simd => pack_panel(simd, matrix, rows, columns, to));
}

/// Packs whole panels of adjacent columns in the order of the matrix's memory, which can then deliver at its full rate.
#[inline(always)]
fn pack_by_rows<T: Real, S: Simd>(
    simd: S,
    matrix: &Matrix<T>,
    k_range: Range<usize>,
    columns: Range<usize>,
    width: usize,
    to: &mut [T],
) {
    assert!(to.len() == k_range.len() * columns.len() && k_range.end <= matrix.rows.count());
    let lanes = lanes::<T, S>(simd);
    let row_stride = matrix.rows.inner_stride();
    let pitch = k_range.len() * width;
    let prefetch_offset = row_stride * PREFETCH_DISTANCE.div_ceil(columns.len().min(PREFETCH_DISTANCE / 4)) as isize;
    let mut to = to.as_mut_ptr();
    for (first, rows) in matrix.rows.runs(k_range) {
        for row in 0..rows as isize {
            let from = matrix.origin().wrapping_offset(first + row * row_stride).wrapping_add(columns.start);
            for panel in 0..columns.len() / width {
                let from = from.wrapping_add(panel * width);
                let to = to.wrapping_add(panel * pitch);
                for vector in 0..(width / lanes).min(4) {
                    prefetch(from.wrapping_offset(prefetch_offset).wrapping_add(vector * lanes));
                    // SAFETY: a `Matrix` is inside its slice, and `to` holds all these panels.
                    unsafe { store::<T, S>(load(simd, from.add(vector * lanes)), to.add(vector * lanes)) };
                }
            }
            to = to.wrapping_add(width);
        }
    }
}

#[inline(always)]
fn pack_panel<T: Real, S: Simd>(
    simd: S,
    matrix: &Matrix<T>,
    k_range: Range<usize>,
    columns: Range<usize>,
    to: &mut [T],
) {
    let lanes = lanes::<T, S>(simd);
    let width = columns.len().next_multiple_of(lanes);
    assert!(to.len() == k_range.len() * width && k_range.end <= matrix.rows.count());
    let row_stride = matrix.rows.inner_stride();
    let column_stride = matrix.columns.inner_stride();
    let mut to = to.as_mut_ptr();
    // SAFETY: a `Matrix` is inside its slice, and `to` holds `width` elements for each of the rows.
    unsafe {
        for (first_row, rows) in matrix.rows.runs(k_range) {
            let mut corner = to;
            for (first_column, count) in matrix.columns.runs(columns.clone()) {
                let from = matrix.origin().offset(first_row + first_column);
                // The last vector steps back to end with the row, and so does the last square.
                let starts = |len: usize| (0..len).step_by(lanes).map(move |at| at.min(len - lanes));
                if column_stride == 1 && count >= lanes {
                    for row in 0..rows {
                        for at in starts(count) {
                            prefetch(from.wrapping_offset((row + 16) as isize * row_stride).wrapping_add(at));
                            store::<T, S>(
                                load(simd, from.offset(row as isize * row_stride).add(at)),
                                corner.add(row * width + at),
                            );
                        }
                    }
                } else if row_stride == 1 && count >= lanes && rows >= lanes {
                    for at in starts(count) {
                        for row in starts(rows) {
                            let from = from.offset(at as isize * column_stride).add(row);
                            // Each square fetches one further on. Those with the same lines take turns.
                            for line in (row / lanes % (16 / lanes).max(1)..lanes).step_by((16 / lanes).max(1)) {
                                prefetch(from.wrapping_offset((line + 16) as isize * column_stride));
                            }
                            transpose::square(simd, from, column_stride, corner.add(row * width + at), width as isize);
                        }
                    }
                } else {
                    for row in 0..rows {
                        for at in 0..count {
                            *corner.add(row * width + at) =
                                *from.offset(row as isize * row_stride + at as isize * column_stride);
                        }
                    }
                }
                corner = corner.add(count);
            }
            to = to.add(rows * width);
        }
    }
}

/// The RHS of a GEMM.
#[derive(Clone, Copy)]
pub enum Rhs<'a, T: Real> {
    /// Packed by each task as it goes, a block at a time.
    Plain(&'a Matrix<'a, T>),
    /// One of some that were packed beforehand.
    Packed(&'a Packed<T>, usize),
}

/// RHS matrices of one size, packed whole.
pub struct Packed<T: Real> {
    pub(super) panels: Panels,
    data: Aligned<T>,
    /// Whether it is known to hold no infinity and no NaN.
    pub(super) is_finite: bool,
}

impl<T: Real> Packed<T> {
    /// Packs `count` matrices, of which there is at least one.
    pub fn new<'a>(count: usize, matrix: impl Fn(usize) -> Matrix<'a, T> + Sync) -> Result<Self> {
        let first = matrix(0);
        // SAFETY: the loop below packs every panel.
        let mut packed = unsafe { Self::uninit(count, first.rows.count(), first.columns.count()) }?;
        let panels = packed.panels;
        let is_finite = AtomicBool::new(true);
        pool::for_each_chunk(&mut packed.data, panels.matrix_len(), |index, to| {
            let matrix = matrix(index);
            let to = &mut to[..panels.matrix_len() - MAX_LANES];
            pool::for_each_chunk(to, panels.k * panels.width, |panel, to| {
                panels.pack(&matrix, panel..panel + 1, 0..panels.k, to);
                is_finite.fetch_and(are_finite(to), Relaxed);
            });
        });
        Ok(Self { is_finite: is_finite.into_inner(), ..packed })
    }

    /// Room for `count` matrices, to be filled through [`Self::writer`].
    ///
    /// # Safety
    /// Every element must be written before the matrices are multiplied.
    pub(crate) unsafe fn uninit(count: usize, k: usize, n: usize) -> Result<Self> {
        let panels = Panels::new::<T>(k, n);
        // SAFETY: the caller's promise.
        Ok(Self { panels, data: unsafe { Aligned::uninit(count * panels.matrix_len()) }?, is_finite: false })
    }

    pub(crate) fn writer(&mut self) -> Writer<'_, T> {
        Writer { panels: self.panels, data: Disjoint::new(&mut self.data) }
    }

    pub(super) fn starting_at(&self, matrix: usize, panel: usize) -> &[T] {
        &self.data[matrix * self.panels.matrix_len() + panel * self.panels.k * self.panels.width..]
    }
}

/// Lets tasks fill packed matrices, a vector at a time.
pub(crate) struct Writer<'a, T> {
    panels: Panels,
    data: Disjoint<'a, T>,
}

impl<T: Real> Writer<'_, T> {
    /// Stores the vector at one place, whose column is a multiple of the lanes, in the matrix that is named.
    ///
    /// # Safety
    /// The place and the matrix must exist, and no other task may write there.
    #[inline(always)]
    pub unsafe fn at<S: Simd>(&self, _: S, row: usize, column: usize) -> impl FnMut(usize, T::Vector<S>) {
        let Panels { k, width, .. } = self.panels;
        let len = self.panels.matrix_len();
        let panel = column / width;
        let first = panel * k * width + row * self.panels.width_of(panel) + column % width;
        let start = self.data.as_ptr().wrapping_add(first);
        #[inline(always)]
        // SAFETY: the caller's promise.
        move |matrix, value| unsafe { store::<T, S>(value, start.add(matrix * len)) }
    }
}

/// Whether zero times each of these is zero.
pub(super) fn are_finite<T: Real>(values: &[T]) -> bool {
    vectorized!(values.iter().fold(true, |all, value| all & value.is_finite()))
}
