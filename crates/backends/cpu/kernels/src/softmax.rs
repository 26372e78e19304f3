//! Softmax, cross-entropy and their gradients over contiguous rows, a few at a time, which are finished while they are
//! in the cache.

use crate::fold::{fold, sum_of};
use crate::pool::{self, GRAIN};
use crate::simd::{MAX_LANES, Real, Simd, dispatch, level, prefetch};
use crate::vectorized;

/// Short rows go through each stage together, so that none waits for its own maximum or sum: this many elements of
/// them, and no more than this many rows.
const BATCH: usize = 2048;
const MAX_ROWS: usize = 64;
/// A shorter row would fill no vector.
const SHORT_ROW: usize = MAX_LANES;
/// The elements that are summed apart, which bounds the rounding error.
const PART: usize = 1024;

/// Writes the softmax of each row of `width` elements, or its logarithm.
pub fn rows<T: Real>(x: &[T], width: usize, log: bool, out: &mut [T]) {
    let batch = batch_len(width);
    let chunk = (GRAIN / 2).next_multiple_of(batch);
    pool::for_each_chunk(out, chunk, |task, out| {
        dispatch!(level(), simd => for (x, out) in x[task * chunk..].chunks(batch).zip(out.chunks_mut(batch)) {
            run_batch(simd, x, width, log, out);
        })
    });
}

/// Replaces the gradient of the softmax `y` by that of its input.
pub fn gradient_of_rows<T: Real>(y: &[T], width: usize, grad: &mut [T]) {
    let chunk = GRAIN.next_multiple_of(width);
    pool::for_each_chunk(grad, chunk, |task, grad| {
        vectorized!(for (y, grad) in y[task * chunk..].chunks(width).zip(grad.chunks_mut(width)) {
            let total = sum_of([y, grad], |[y, grad]| y * grad);
            for (grad, &y) in grad.iter_mut().zip(y) {
                *grad = y * (*grad - total);
            }
        })
    });
}

/// Writes `-log softmax(row)[label]` for each row. The labels are below `width`.
pub fn cross_entropy<T: Real>(x: &[T], width: usize, labels: &[usize], losses: &mut [T]) {
    let rows_per_task = (GRAIN / 2).div_ceil(width);
    pool::for_each_chunk(losses, rows_per_task, |task, losses| {
        let first = task * rows_per_task;
        let mut terms = [T::zero(); PART];
        dispatch!(level(), simd => for ((loss, x), &label) in losses.iter_mut().zip(x[first * width..].chunks(width)).zip(&labels[first..]) {
            let max = maximum(x);
            let mut total = T::zero();
            for (index, part) in x.chunks(PART).enumerate() {
                let terms = &mut terms[..part.len()];
                for (term, &x) in terms.iter_mut().zip(part) {
                    *term = x - max;
                }
                exponentiate(simd, terms, x.as_ptr().wrapping_add(width + index * PART));
                total += fold(terms, T::zero(), |a, b| a + b);
            }
            *loss = total.ln() - (x[label] - max);
        })
    });
}

/// The gradient of [`cross_entropy`] with respect to `x`, from that of each loss.
pub fn cross_entropy_gradient<T: Real>(x: &[T], width: usize, labels: &[usize], grads: &[T], dx: &mut [T]) {
    let batch = batch_len(width);
    let chunk = (GRAIN / 2).next_multiple_of(batch);
    pool::for_each_chunk(dx, chunk, |task, dx| {
        let mut row = task * chunk / width;
        dispatch!(level(), simd => for (x, dx) in x[task * chunk..].chunks(batch).zip(dx.chunks_mut(batch)) {
            run_batch(simd, x, width, false, dx);
            for dx in dx.chunks_mut(width) {
                let grad = grads[row];
                dx[labels[row]] += -T::one();
                for dx in dx {
                    *dx *= grad;
                }
                row += 1;
            }
        })
    });
}

/// The elements of the rows that go through each stage together.
fn batch_len(width: usize) -> usize {
    (BATCH / width.max(1)).clamp(1, MAX_ROWS) * width.max(1)
}

/// It passes over NaN, which the sum of the exponentials then keeps.
#[inline(always)]
fn maximum<T: Real>(x: &[T]) -> T {
    fold(x, T::neg_infinity(), |a, b| if b > a { b } else { a })
}

#[inline(always)]
fn run_batch<T: Real, S: Simd>(simd: S, x: &[T], width: usize, log: bool, out: &mut [T]) {
    if width < SHORT_ROW && x.len() == MAX_ROWS * width {
        return run_short_rows(simd, x, width, log, out);
    }
    let mut maxima = [T::zero(); MAX_ROWS];
    for ((x, out), max) in x.chunks(width).zip(out.chunks_mut(width)).zip(&mut maxima) {
        *max = maximum(x);
        for (out, &x) in out.iter_mut().zip(x) {
            *out = x - *max;
        }
    }
    exponentiate(simd, out, x.as_ptr_range().end);
    for ((x, out), max) in x.chunks(width).zip(out.chunks_mut(width)).zip(maxima) {
        let mut total = T::zero();
        for part in out.chunks(PART) {
            total += fold(part, T::zero(), |a, b| a + b);
        }
        if log {
            let log_total = total.ln();
            for (out, &x) in out.iter_mut().zip(x) {
                *out = x - max - log_total;
            }
        } else {
            let scale = total.recip();
            for out in out {
                *out *= scale;
            }
        }
    }
}

/// [`run_batch`] with a row to each lane, and the same results.
#[inline(always)]
fn run_short_rows<T: Real, S: Simd>(simd: S, x: &[T], width: usize, log: bool, out: &mut [T]) {
    let mut columns = [[T::zero(); MAX_ROWS]; SHORT_ROW];
    let columns = &mut columns[..width];
    let mut maxima = [T::neg_infinity(); MAX_ROWS];
    for (at, column) in columns.iter_mut().enumerate() {
        for (value, row) in column.iter_mut().zip(x.chunks_exact(width)) {
            *value = row[at];
        }
        for (max, &value) in maxima.iter_mut().zip(&*column) {
            *max = if value > *max { value } else { *max };
        }
    }
    let mut totals = [T::zero(); MAX_ROWS];
    for column in &mut *columns {
        for ((value, total), max) in column.iter_mut().zip(&mut totals).zip(maxima) {
            let exponential = (*value - max).exponential(simd);
            *total += exponential;
            *value = if log { *value - max } else { exponential };
        }
    }
    for total in &mut totals {
        *total = if log { total.ln() } else { total.recip() };
    }
    for (at, column) in columns.iter().enumerate() {
        for ((row, &value), total) in out.chunks_exact_mut(width).zip(column).zip(totals) {
            row[at] = if log { value - total } else { value * total };
        }
    }
}

/// Replaces values by their exponentials. The arithmetic hides the fetching of the next batch's input and output.
#[inline(always)]
fn exponentiate<T: Real, S: Simd>(simd: S, values: &mut [T], next: *const T) {
    const GROUP: usize = 4 * MAX_LANES;
    let ahead = [next, values.as_ptr_range().end];
    let (groups, rest) = values.as_chunks_mut::<GROUP>();
    for (index, group) in groups.iter_mut().enumerate() {
        for line in (0..GROUP).step_by(64 / size_of::<T>()) {
            ahead.into_iter().for_each(|ahead| prefetch(ahead.wrapping_add(index * GROUP + line)));
        }
        for value in group {
            *value = value.exponential(simd);
        }
    }
    for value in rest {
        *value = value.exponential(simd);
    }
}
