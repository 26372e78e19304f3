//! Gaussian elimination with partial pivoting, in Crout's order, and what follows from it.

use remx_kernels::Aligned;
use remx_kernels::simd::{Simd, dispatch, level};
use remx_kernels::triangular::{Triangle, solve_f64};

use crate::dense::Dense;
use crate::vector::axpy_with;
use crate::{BLOCK, Fault, Matrix, Result};

/// Substitution reads its whole triangle for every few columns. Beyond this side, that no longer stays in the cache.
const MAX_CACHED_SIDE: usize = 12 * BLOCK;
/// The rows that are then solved at a time, after a GEMM has taken out those that are known.
const SOLVED_ROWS: usize = 3 * BLOCK;

/// The `X` with `A · X = B`.
pub fn solve(a: Matrix, b: Matrix, x: &mut [f64]) -> Result {
    let lu = Lu::of(a)?;
    for (row, &source) in lu.order.iter().enumerate() {
        b.block(source..source + 1, 0..b.columns).copy_to(&mut x[row * b.columns..], b.columns);
    }
    lu.substitute(Triangle::UnitLower, x, |_| b.columns)?;
    lu.substitute(Triangle::Upper, x, |_| b.columns)
}

/// The inverse of `A`, as `U⁻¹ · L⁻¹ · P`. With the permutation last, substitution can skip the zeros of `L⁻¹`.
pub fn inverse(a: Matrix, x: &mut [f64]) -> Result {
    let side = a.rows;
    let lu = Lu::of(a)?;
    x.iter_mut().step_by(side + 1).for_each(|one| *one = 1.0);
    lu.substitute(Triangle::UnitLower, x, |rows| rows)?;
    lu.substitute(Triangle::Upper, x, |_| side)?;
    let Lu { mut factors, order, .. } = lu;
    let moves: Vec<_> = order.into_iter().enumerate().filter(|(from, to)| from != to).collect();
    let spare = &mut factors[..moves.len()];
    for row in x.chunks_exact_mut(side) {
        spare.iter_mut().zip(&moves).for_each(|(value, &(from, _))| *value = row[from]);
        spare.iter().zip(&moves).for_each(|(&value, &(_, to))| row[to] = value);
    }
    Ok(())
}

/// The determinant, its sign, and the logarithm of its size.
pub fn determinant(a: Matrix) -> Result<[f64; 3]> {
    let lu = match Lu::of(a) {
        Err(Fault::Singular) => return Ok([0.0, 0.0, f64::NEG_INFINITY]),
        other => other?,
    };
    let pivots = || lu.factors.iter().copied().step_by(a.rows + 1);
    let value: f64 = pivots().product();
    let sign: f64 = pivots().map(f64::signum).product();
    Ok([lu.parity * value, lu.parity * sign, pivots().map(|pivot| pivot.abs().ln()).sum()])
}

/// `P · A = L · U`.
struct Lu {
    /// `U`, and below its diagonal `L`, whose own diagonal is ones.
    factors: Aligned<f64>,
    /// The row of `A` that each row of the product is.
    order: Vec<usize>,
    /// The determinant of `P`.
    parity: f64,
}

impl Lu {
    fn of(a: Matrix) -> Result<Self> {
        let side = a.rows;
        // SAFETY: the copy fills it.
        let factors = unsafe { Aligned::uninit(side * side) }?;
        let mut lu = Self { factors, order: (0..side).collect(), parity: 1.0 };
        a.copy_to(&mut lu.factors, side);
        if side <= BLOCK {
            lu.eliminate_unblocked()?;
        } else {
            (0..side).step_by(BLOCK).try_for_each(|start| lu.eliminate_block(start))?;
        }
        Ok(lu)
    }

    /// Solves by one of the factors, in place. The first `n` rows of `x` are zero after `width(n)` columns.
    fn substitute(&self, triangle: Triangle, x: &mut [f64], width: impl Fn(usize) -> usize) -> Result {
        let side = self.order.len();
        if side <= MAX_CACHED_SIDE || x.is_empty() {
            return Ok(solve_f64(&self.factors, side, triangle, x)?);
        }
        let a = Matrix::new(&self.factors, side);
        let pitch = x.len() / side;
        for done in (0..side).step_by(SOLVED_ROWS) {
            let len = SOLVED_ROWS.min(side - done);
            let (rows, known) = match triangle {
                Triangle::Upper => (side - done - len..side - done, side - done..side),
                _ => (done..done + len, 0..done),
            };
            let all = Matrix::new(x, side);
            let columns = 0..width(rows.end);
            let own = all.block(rows.clone(), columns.clone());
            let mut rest = own.minus_product(a.block(rows.clone(), known.clone()), all.block(known, columns))?;
            let mut diagonal = Aligned::zeroed(len * len)?;
            a.block(rows.clone(), rows.clone()).copy_to(&mut diagonal, len);
            solve_f64(&diagonal, len, triangle, &mut rest.values)?;
            rest.view().copy_to(&mut x[rows.start * pitch..], pitch);
        }
        Ok(())
    }

    /// Exchanges a row with one that is not above it.
    fn swap_rows(&mut self, row: usize, other: usize) {
        let side = self.order.len();
        if other != row {
            let (above, below) = self.factors.split_at_mut(other * side);
            above[row * side..][..side].swap_with_slice(&mut below[..side]);
            self.order.swap(row, other);
            self.parity = -self.parity;
        }
    }

    fn eliminate_unblocked(&mut self) -> Result {
        let side = self.order.len();
        for step in 0..side {
            let column = (step..side).map(|row| self.factors[row * side + step]);
            self.swap_rows(step, step + choose_pivot(column)?);
            let (above, below) = self.factors.split_at_mut((step + 1) * side);
            let pivot_row = &above[step * side..];
            for row in below.chunks_exact_mut(side) {
                let factor = row[step] / pivot_row[step];
                row[step] = factor;
                row[step + 1..].iter_mut().zip(&pivot_row[step + 1..]).for_each(|(x, y)| *x -= factor * y);
            }
        }
        Ok(())
    }

    /// Finishes a block of columns of `L`, and then the same rows of `U`.
    fn eliminate_block(&mut self, start: usize) -> Result {
        let side = self.order.len();
        let end = side.min(start + BLOCK);
        let width = end - start;
        let a = Matrix::new(&self.factors, side);
        let panel = a.block(start..side, start..end);
        let panel = panel.minus_product(a.block(start..side, 0..start), a.block(0..start, start..end))?;
        let mut columns = panel.view().t().to_dense()?;
        dispatch!(level(), simd => self.eliminate_panel(simd, start, &mut columns))?;
        columns.view().t().copy_to(&mut self.factors[start * side + start..], side);
        if end == side {
            return Ok(());
        }

        let a = Matrix::new(&self.factors, side);
        let right = a.block(start..end, end..side);
        let mut right = right.minus_product(a.block(start..end, 0..start), a.block(0..start, end..side))?;
        let diagonal = &mut [0.0; BLOCK * BLOCK];
        a.block(start..end, start..end).copy_to(diagonal, width);
        solve_f64(diagonal, width, Triangle::UnitLower, &mut right.values)?;
        right.view().copy_to(&mut self.factors[start * side + end..], side);
        Ok(())
    }

    /// The panel is transposed, so that each of its long columns is contiguous.
    #[inline(always)]
    fn eliminate_panel<S: Simd>(&mut self, simd: S, start: usize, columns: &mut Dense) -> Result {
        let len = columns.columns;
        let pitch = columns.pitch();
        for step in 0..columns.rows {
            let best = step + choose_pivot(columns.row(step)[step..len].iter().copied())?;
            self.swap_rows(start + step, start + best);
            columns.values.chunks_exact_mut(pitch).for_each(|column| column.swap(step, best));

            let (own, later) = columns.values[step * pitch..].split_at_mut(pitch);
            let pivot = own[step];
            let factors = &mut own[step + 1..len];
            factors.iter_mut().for_each(|factor| *factor /= pivot);
            for column in later.chunks_exact_mut(pitch) {
                axpy_with(simd, -column[step], factors, &mut column[step + 1..len]);
            }
        }
        Ok(())
    }
}

/// The place of the first of the largest elements. NaN is the largest, so that it does not pass for a column of zeros.
#[inline(always)]
fn choose_pivot(column: impl Iterator<Item = f64> + Clone) -> Result<usize> {
    let mut sizes = column.map(|x| x.abs().to_bits() as i64);
    let largest = sizes.clone().fold(0, i64::max);
    if largest == 0 {
        return Err(Fault::Singular);
    }
    Ok(sizes.position(|size| size == largest).unwrap_or(0))
}
