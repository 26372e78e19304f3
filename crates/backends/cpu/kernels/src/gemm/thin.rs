//! Thin and tiny products, such as those of vectors, which read both operands where they lie.
//!
//! Where each element of the RHS is used only a few times, or there are only a few, packing it and cutting the work
//! into blocks costs more than the multiplications do. The choice of kernel, and so each sum, follows from the sizes
//! and the strides alone.

use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::prelude::*;

use crate::Result;
use crate::partition::{part, sum_of_parts};
use crate::pool::{self, Disjoint};
use crate::simd::{MAX_LANES, Real, dispatch, lanes, level, load, load_padded, prefetch, splat, store_clipped};

/// The most rows of an LHS, or columns of an RHS, that count as thin.
const THIN: usize = 4;
/// The most multiplications of a tiny product.
const TINY: usize = 1 << 13;
/// Up to this many, choosing vectors takes longer than multiplying without them.
const MAX_SCALAR: usize = 32;
/// The most elements of an RHS that is copied to the stack.
const MAX_STAGED: usize = 1 << 10;
/// The fewest multiplications worth a task. Most of them have to fetch an element from memory.
const MIN_TASK_WORK: usize = 1 << 15;
/// How far ahead of its dot product a row is fetched.
const PREFETCH_BYTES: usize = 1024;
/// A wide RHS is read this many rows at a time, so that the CPU's prefetcher can follow each.
const STREAMS: usize = 8;

/// A matrix whose element `(i, j)` is `data[start + i · axes[0].1 + j · axes[1].1]`.
#[derive(Clone, Copy)]
pub struct Strided<'a, T> {
    /// The slice that holds the elements.
    pub data: &'a [T],
    /// The offset of the first.
    pub start: usize,
    /// The length and the stride of the rows, and of the columns.
    pub axes: [(usize, isize); 2],
}

impl<'a, T> Strided<'a, T> {
    /// A matrix stored row after row.
    pub fn row_major(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self { data, start: 0, axes: [(rows, columns as isize), (columns, 1)] }
    }

    /// The same elements with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self { axes: [self.axes[1], self.axes[0]], ..self }
    }

    #[inline(always)]
    fn offset(&self, row: usize, column: usize) -> usize {
        self.start.wrapping_add_signed(row as isize * self.axes[0].1 + column as isize * self.axes[1].1)
    }

    fn columns(self, range: Range<usize>) -> Self {
        Self { start: self.offset(0, range.start), axes: [self.axes[0], (range.len(), self.axes[1].1)], ..self }
    }

    /// A row whose elements are adjacent.
    #[inline(always)]
    fn row(&self, row: usize) -> &'a [T] {
        &self.data[self.offset(row, 0)..][..self.axes[1].0]
    }
}

/// A way to multiply without packing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// One multiplication after another.
    Scalar,
    /// A dot product for each result. Both operands are contiguous along `k`.
    Dot,
    /// Each row of the result is a weighted sum of the rows of the RHS, which are contiguous or few.
    Axpy,
    /// The one column of the result is a weighted sum of the contiguous columns of the LHS.
    AxpyOfColumns,
}

impl Kernel {
    /// The kernel for operands with these [axes](Strided::axes), unless [`matmul`](super::matmul) is faster.
    pub fn choose(lhs: [(usize, isize); 2], rhs: [(usize, isize); 2]) -> Option<Self> {
        let is_contiguous = |(len, stride): (usize, isize)| len == 1 || stride == 1;
        let [m, k, n] = [lhs[0].0, lhs[1].0, rhs[1].0];
        let rhs_len = k.saturating_mul(n);
        let work = m.saturating_mul(rhs_len);
        let has_few_rows = m == 1 || (m <= THIN && (rhs_len <= 1 << 16 || k <= STREAMS));
        let is_small = work <= TINY || rhs_len <= THIN * MAX_LANES;
        let is_along_k = is_contiguous(lhs[1]) && is_contiguous(rhs[0]);
        if work == 0 {
            None
        } else if work <= MAX_SCALAR {
            Some(Self::Scalar)
        } else if is_along_k && k >= MAX_LANES && (has_few_rows || n <= THIN || (is_small && k >= 2 * MAX_LANES)) {
            Some(Self::Dot)
        } else if n == 1 && m > THIN && lhs[0].1 == 1 {
            Some(Self::AxpyOfColumns)
        } else if is_contiguous(rhs[1]) {
            (has_few_rows || is_small).then_some(Self::Axpy)
        } else {
            (is_small && rhs_len <= MAX_STAGED).then_some(Self::Axpy)
        }
    }

    /// Writes `lhs · rhs` row after row, for operands that suit this kernel and are not empty.
    pub fn matmul<T: Real>(self, lhs: Strided<T>, rhs: Strided<T>, out: &mut [T]) -> Result {
        let [(m, _), (k, _)] = lhs.axes;
        assert!(rhs.axes[0].0 == k && out.len() == m * rhs.axes[1].0);
        let run = |lhs: Strided<T>, rhs: Strided<T>, out: &mut [T]| match self {
            Self::Scalar => scalar(lhs, rhs, out),
            Self::Dot => dot(lhs, rhs.transposed(), out),
            Self::Axpy => axpy(lhs, rhs, out),
            Self::AxpyOfColumns => axpy(rhs.transposed(), lhs.transposed(), out),
        };
        // A result that is too small to share out is summed in parts (split-K), which also bounds the rounding error.
        let is_small = out.len() <= if self == Self::Dot { THIN * THIN } else { 1024 };
        let parts = if is_small { (k * out.len() / MIN_TASK_WORK).min(k / 256).min(64) } else { 1 };
        if parts <= 1 {
            run(lhs, rhs, out);
            return Ok(());
        }
        let parts = 1 << parts.ilog2();
        let sums = sum_of_parts(parts, out.len(), |index, sums| {
            let steps = part(k, parts, index);
            run(lhs.columns(steps.clone()), rhs.transposed().columns(steps).transposed(), sums);
            Ok(())
        })?;
        out.copy_from_slice(&sums[..out.len()]);
        Ok(())
    }
}

fn scalar<T: Real>(lhs: Strided<T>, rhs: Strided<T>, out: &mut [T]) {
    let [(m, _), (k, _)] = lhs.axes;
    let n = rhs.axes[1].0;
    for row in 0..m {
        for column in 0..n {
            let terms = (0..k).map(|step| lhs.data[lhs.offset(row, step)] * rhs.data[rhs.offset(step, column)]);
            out[row * n + column] = terms.fold(T::zero(), |sum, term| sum + term);
        }
    }
}

/// Multiplies each row of `a` by each row of `b`. The operand with more rows is read once, a few rows at a time.
fn dot<T: Real>(a: Strided<T>, b: Strided<T>, out: &mut [T]) {
    let [(m, _), (k, _)] = a.axes;
    let n = b.axes[0].0;
    let (long, short, long_step, short_step) = if m >= n { (a, b, n, 1) } else { (b, a, 1, n) };
    let count = m.max(n);
    let row_work = k * m.min(n);
    // A large matrix has long tasks, for the sake of long streams.
    let task_work = (count * row_work / 64).clamp(MIN_TASK_WORK, 32 * MIN_TASK_WORK);
    let per_task = task_work.div_ceil(row_work).next_multiple_of(THIN);
    let out = Disjoint::new(out);
    pool::for_each((count / per_task).max(1), |task| {
        let is_last = (task + 2) * per_task > count;
        let rows = task * per_task..if is_last { count } else { (task + 1) * per_task };
        pool::account(rows.len() * row_work);
        // Each row of a group comes from another quarter, so that adjacent rows are read as one long stream.
        let quarter = rows.len() / THIN;
        let grouped = rows.start + THIN * quarter;
        dispatch!(level(), simd => {
            for first in rows.start..rows.start + quarter {
                let places = [first, first + quarter, first + 2 * quarter, first + 3 * quarter];
                let group = [long.row(places[0]), long.row(places[1]), long.row(places[2]), long.row(places[3])];
                for other in 0..short.axes[0].0 {
                    let sums = dot_rows::<T, _, THIN, 2>(simd, group, short.row(other));
                    for (&row, &sum) in places.iter().zip(&sums) {
                        // SAFETY: the results of a row belong to one task.
                        unsafe { out.slice(row * long_step + other * short_step, 1)[0] = sum };
                    }
                }
            }
            for row in grouped..rows.end {
                for other in 0..short.axes[0].0 {
                    let [sum] = dot_rows::<T, _, 1, 4>(simd, [long.row(row)], short.row(other));
                    // SAFETY: as above.
                    unsafe { out.slice(row * long_step + other * short_step, 1)[0] = sum };
                }
            }
        })
    });
}

/// The dot products of some rows with one vector, each in `CHAINS` sums that do not wait for each other.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]
fn dot_rows<T: Real, S: Simd, const ROWS: usize, const CHAINS: usize>(
    simd: S,
    rows: [&[T]; ROWS],
    vector: &[T],
) -> [T; ROWS] {
    let lanes = lanes::<T, S>(simd);
    let len = vector.len();
    assert!(rows.iter().all(|row| row.len() == len));
    let mut sums = [[splat(simd, T::zero()); CHAINS]; ROWS];
    let in_rounds = len - len % (CHAINS * lanes);
    let in_vectors = len - len % lanes;
    // SAFETY: each vector ends within `len`, which is the length of every slice.
    unsafe {
        for round in 0..len / (CHAINS * lanes) {
            for chain in 0..CHAINS {
                let at = (round * CHAINS + chain) * lanes;
                let factor = load(simd, vector.as_ptr().add(at));
                for row in 0..ROWS {
                    if ROWS > 1 && (chain * lanes * size_of::<T>()).is_multiple_of(64) {
                        prefetch(rows[row].as_ptr().add(at).wrapping_byte_add(PREFETCH_BYTES));
                    }
                    sums[row][chain] = factor.mul_add(load(simd, rows[row].as_ptr().add(at)), sums[row][chain]);
                }
            }
        }
        for at in (in_rounds..in_vectors).step_by(lanes) {
            let factor = load(simd, vector.as_ptr().add(at));
            for row in 0..ROWS {
                sums[row][0] = factor.mul_add(load(simd, rows[row].as_ptr().add(at)), sums[row][0]);
            }
        }
    }
    let mut totals = [T::zero(); ROWS];
    for row in 0..ROWS {
        let mut sum = sums[row][0];
        for chain in 1..CHAINS {
            sum += sums[row][chain];
        }
        totals[row] = sum.reduce_sum();
    }
    for at in in_vectors..len {
        for row in 0..ROWS {
            totals[row] += rows[row][at] * vector[at];
        }
    }
    totals
}

fn axpy<T: Real>(lhs: Strided<T>, mut rhs: Strided<T>, out: &mut [T]) {
    let [(m, _), (k, _)] = lhs.axes;
    let (n, column_stride) = rhs.axes[1];
    // The copy has contiguous rows, and room for a whole vector at any element, which many rows of the LHS repay.
    let mut staged = [MaybeUninit::<T>::uninit(); MAX_STAGED + MAX_LANES];
    if (n > 1 && column_stride != 1) || (m > MAX_LANES && k * n <= MAX_STAGED) {
        let (elements, spare) = staged.split_at_mut(k * n);
        for (row, line) in elements.chunks_exact_mut(n).enumerate() {
            for (column, element) in line.iter_mut().enumerate() {
                element.write(rhs.data[rhs.offset(row, column)]);
            }
        }
        spare[..MAX_LANES].fill(MaybeUninit::new(T::zero()));
        // SAFETY: these elements have just been written.
        let written = unsafe { std::slice::from_raw_parts(staged.as_ptr().cast(), k * n + MAX_LANES) };
        rhs = Strided::row_major(written, k, n);
    }

    // A few rows are split by columns, in pieces that are long enough to stream.
    let by_columns = m <= THIN;
    let most_tasks = if by_columns { n / 256 } else { m };
    let worth = (m * k * n / MIN_TASK_WORK).min(most_tasks);
    let tasks = if worth > 1 { worth.min(pool::available()).max(n / 4096).min(most_tasks) } else { 1 };
    let out = Disjoint::new(out);
    pool::for_each(tasks, |task| {
        let (rows, columns) = match (tasks, by_columns) {
            (1, _) => (0..m, 0..n),
            (_, false) => (part(m, tasks, task), 0..n),
            (_, true) => {
                let vectors = part(n.div_ceil(MAX_LANES), tasks, task);
                (0..m, vectors.start * MAX_LANES..n.min(vectors.end * MAX_LANES))
            }
        };
        pool::account(rows.len() * k * columns.len());
        // SAFETY: each task has its own rows or its own columns.
        dispatch!(level(), simd => unsafe { axpy_block(simd, lhs, rhs, rows, columns, &out) })
    });
}

/// # Safety
/// Nothing else may use these rows and columns of the result.
#[inline(always)]
unsafe fn axpy_block<T: Real, S: Simd>(
    simd: S,
    lhs: Strided<T>,
    rhs: Strided<T>,
    mut rows: Range<usize>,
    columns: Range<usize>,
    out: &Disjoint<T>,
) {
    let lanes = lanes::<T, S>(simd);
    let [(k, _), (n, _)] = rhs.axes;
    let kc = if n <= 4 * lanes || k * n <= TINY { k } else { STREAMS };
    // The last vector of a row may run on into the rows that are written later, which saves cutting it short.
    let may_spill = kc == k && columns.len() == n;
    // Narrow rows go a few at a time, which share their loads and do not wait for each other.
    while may_spill && n <= 2 * lanes && rows.len() >= THIN {
        // SAFETY: the caller's promise.
        let out = unsafe { out.slice(rows.start * n, rows.len() * n) };
        if n <= lanes {
            axpy_tile::<T, S, THIN, 1>(simd, &lhs, &rhs, [rows.start, 0], 0..k, out);
        } else {
            axpy_tile::<T, S, THIN, 2>(simd, &lhs, &rhs, [rows.start, 0], 0..k, out);
        }
        rows.start += THIN;
    }
    let mut first = 0;
    while first < k {
        let steps = first..k.min(first + kc);
        first = steps.end;
        for row in rows.clone() {
            let room = if may_spill { (rows.end - row) * n } else { columns.len() };
            // SAFETY: the caller's promise.
            let out = unsafe { out.slice(row * n + columns.start, room) };
            let mut at = 0;
            while at < columns.len() {
                let place = [row, columns.start + at];
                at += match (columns.len() - at).div_ceil(lanes) {
                    8.. => axpy_tile::<T, S, 1, 8>(simd, &lhs, &rhs, place, steps.clone(), &mut out[at..]),
                    4.. => axpy_tile::<T, S, 1, 4>(simd, &lhs, &rhs, place, steps.clone(), &mut out[at..]),
                    2.. => axpy_tile::<T, S, 1, 2>(simd, &lhs, &rhs, place, steps.clone(), &mut out[at..]),
                    _ => axpy_tile::<T, S, 1, 1>(simd, &lhs, &rhs, place, steps.clone(), &mut out[at..]),
                };
            }
        }
    }
}

/// Adds some steps of `k` to a few vectors of some rows of the result, and says how many columns those are. Lanes past
/// the last column hold whatever follows it. Only a single row may start after the first step.
#[inline(always)]
fn axpy_tile<T: Real, S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    lhs: &Strided<T>,
    rhs: &Strided<T>,
    [row, column]: [usize; 2],
    steps: Range<usize>,
    out: &mut [T],
) -> usize {
    let lanes = lanes::<T, S>(simd);
    let zero = splat(simd, T::zero());
    let mut sums = [[zero; VECTORS]; ROWS];
    if steps.start > 0 {
        for (vector, sum) in sums[0].iter_mut().enumerate() {
            *sum = load_padded(simd, out, vector * lanes);
        }
    }
    let mut in_lhs = lhs.offset(row, steps.start);
    let mut in_rhs = rhs.offset(steps.start, 0) + column;
    for _ in steps {
        let mut terms = [zero; VECTORS];
        if let Some(whole) = rhs.data.get(in_rhs..in_rhs.wrapping_add(VECTORS * lanes)) {
            for (vector, term) in terms.iter_mut().enumerate() {
                *term = load_padded(simd, whole, vector * lanes);
            }
        } else {
            for (vector, term) in terms.iter_mut().enumerate() {
                *term = load_padded(simd, rhs.data, in_rhs + vector * lanes);
            }
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            let factor = splat(simd, lhs.data[in_lhs.wrapping_add_signed(row as isize * lhs.axes[0].1)]);
            for (sum, &term) in sums.iter_mut().zip(&terms) {
                *sum = factor.mul_add(term, *sum);
            }
        }
        in_lhs = in_lhs.wrapping_add_signed(lhs.axes[1].1);
        in_rhs = in_rhs.wrapping_add_signed(rhs.axes[0].1);
    }
    for (row, sums) in sums.iter().enumerate() {
        for (vector, &sum) in sums.iter().enumerate() {
            store_clipped::<T, S>(sum, &mut out[row * rhs.axes[1].0 + vector * lanes..]);
        }
    }
    VECTORS * lanes
}
