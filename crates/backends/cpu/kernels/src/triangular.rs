//! Solves triangular systems by substitution.
//!
//! The right-hand sides go through in strips of two vectors, which are independent and stay in the cache. A few rows of
//! a strip at a time sum the terms of the rows before them in registers, as a tile of a GEMM does.

use fearless_simd::prelude::*;

use crate::pool::{self, Disjoint};
use crate::simd::{Real, dispatch, lanes, level, load, prefetch_part, splat, store, unrolled};
use crate::{Aligned, Result};

/// The rows and the vectors of a tile.
const MR: usize = 6;
const VECTORS: usize = 2;
/// The fewest multiplications worth a task.
const MIN_TASK_WORK: usize = 1 << 18;

/// The part of a square matrix that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// The diagonal and what is below it.
    Lower,
    /// What is below the diagonal, which is taken as ones.
    UnitLower,
    /// The diagonal and what is above it.
    Upper,
}

/// Replaces `B` with the `X` for which `A · X = B`. Both are row-major, and have `side` rows.
pub fn solve_f32(a: &[f32], side: usize, triangle: Triangle, b: &mut [f32]) -> Result {
    solve(a, side, triangle, b)
}

/// [`solve_f32`] in double precision.
pub fn solve_f64(a: &[f64], side: usize, triangle: Triangle, b: &mut [f64]) -> Result {
    solve(a, side, triangle, b)
}

fn solve<T: Real>(a: &[T], side: usize, triangle: Triangle, b: &mut [T]) -> Result {
    assert_eq!(a.len(), side * side);
    if b.is_empty() {
        return Ok(());
    }
    let columns = b.len() / side;
    let width = VECTORS * dispatch!(level(), simd => lanes::<T, _>(simd));
    let per_task = (2 * MIN_TASK_WORK).div_ceil(a.len()).next_multiple_of(width);
    // An upper triangle is a lower one with its rows and its columns in reverse.
    let place = |row: usize| if triangle == Triangle::Upper { side - 1 - row } else { row };
    let b = Disjoint::new(b);
    pool::try_for_each(columns.div_ceil(per_task), |task| {
        let mut strip = Aligned::zeroed(side * width)?;
        for first in (task * per_task..columns.min((task + 1) * per_task)).step_by(width) {
            let len = width.min(columns - first);
            // SAFETY: each task has its own columns.
            let own = |row: usize| unsafe { b.slice(place(row) * columns + first, len) };
            dispatch!(level(), simd => {
                for (row, line) in strip.chunks_exact_mut(width).enumerate() {
                    // The rows are too far apart for the CPU to foresee the next strip's.
                    prefetch_part(own(row).as_ptr(), width, 1);
                    copy_line(simd, own(row), &mut line[..len]);
                }
                substitute(simd, a, side, triangle, &mut strip);
                for (row, line) in strip.chunks_exact(width).enumerate() {
                    copy_line(simd, &line[..len], own(row));
                }
            });
        }
        Ok(())
    })
}

/// A whole line goes through registers. As a copy of known length, it would be merged with the call below.
#[inline(always)]
fn copy_line<T: Real, S: Simd>(simd: S, from: &[T], to: &mut [T]) {
    let lanes = lanes::<T, S>(simd);
    if from.len() < VECTORS * lanes {
        return to.copy_from_slice(from);
    }
    for at in (0..VECTORS).map(|v| v * lanes) {
        T::Vector::<S>::from_slice(simd, &from[at..][..lanes]).store_slice(&mut to[at..][..lanes]);
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]
fn substitute<T: Real, S: Simd>(simd: S, a: &[T], side: usize, triangle: Triangle, strip: &mut [T]) {
    let lanes = lanes::<T, S>(simd);
    assert!(a.len() == side * side && strip.len() == side * VECTORS * lanes);
    let (corner, direction) = if triangle == Triangle::Upper { (a.len() - 1, -1) } else { (0, 1) };
    let zero = splat(simd, T::zero());
    // Under a diagonal of ones, the rows of zeros at the start are solved already, and add nothing to the others.
    let is_solved = |line: &&[T]| triangle == Triangle::UnitLower && line.iter().all(|&value| value == T::zero());
    let skipped = strip.chunks_exact(VECTORS * lanes).take_while(is_solved).count();
    let strip = strip[skipped * VECTORS * lanes..].as_mut_ptr();
    for first in (skipped..side).step_by(MR) {
        // The last tile repeats its last row.
        let mut rows = [a.as_ptr(); MR];
        for row in 0..MR {
            let start = (first + row).min(side - 1) * side;
            rows[row] = a.as_ptr().wrapping_add(corner).wrapping_offset(direction * start as isize);
        }
        let mut sums = [[zero; VECTORS]; MR];
        let mut line = strip;
        let mut column = skipped as isize;
        // SAFETY: `line` and `column` step through the rows of the strip and the columns of the matrix, and stop at the
        // last of each.
        unsafe {
            for _ in skipped..first {
                let known = [load::<T, S>(simd, line), load::<T, S>(simd, line.add(lanes))];
                for row in 0..MR {
                    let factor = splat(simd, *rows[row].wrapping_offset(column));
                    for v in 0..VECTORS {
                        sums[row][v] = factor.mul_add(known[v], sums[row][v]);
                    }
                }
                line = line.add(VECTORS * lanes);
                column = column.wrapping_add(direction);
            }
            unrolled!(row < MR, {
                if first + row == side {
                    return;
                }
                unrolled!(v < VECTORS, {
                    let mut solved = load::<T, S>(simd, line.add((row * VECTORS + v) * lanes)) - sums[row][v];
                    let column = column + direction * row as isize;
                    if triangle != Triangle::UnitLower {
                        solved /= splat(simd, *rows[row].wrapping_offset(column));
                    }
                    store::<T, S>(solved, line.add((row * VECTORS + v) * lanes));
                    for later in row + 1..MR {
                        let factor = splat(simd, *rows[later].wrapping_offset(column));
                        sums[later][v] = factor.mul_add(solved, sums[later][v]);
                    }
                });
            });
        }
    }
}
