//! The Cholesky factorisation, left-looking, a block of columns at a time.

use remx_kernels::triangular::{Triangle, solve_f64};

use crate::{BLOCK, Fault, Matrix, Result};

/// The lower triangular `L` with `A = L · Lᵀ`, from the lower triangle of `A`.
pub fn cholesky(a: Matrix, l: &mut [f64]) -> Result {
    let side = a.rows;
    if side <= BLOCK {
        return unblocked(a, l);
    }
    for start in (0..side).step_by(BLOCK) {
        let end = side.min(start + BLOCK);
        let width = end - start;
        let known = Matrix::new(l, side).block(start..side, 0..start);
        let panel = a.block(start..side, start..end).minus_product(known, known.block(0..width, 0..start).t())?;

        let diagonal = &mut [0.0; BLOCK * BLOCK][..width * width];
        unblocked(panel.view().block(0..width, 0..width), diagonal)?;
        Matrix::new(diagonal, width).copy_to(&mut l[start * side + start..], side);
        if end < side {
            let mut below = panel.view().block(width..panel.rows, 0..width).t().to_dense()?;
            solve_f64(diagonal, width, Triangle::Lower, &mut below.values)?;
            below.view().t().copy_to(&mut l[end * side + start..], side);
        }
    }
    Ok(())
}

fn unblocked(a: Matrix, l: &mut [f64]) -> Result {
    let side = a.rows;
    for row in 0..side {
        for column in 0..=row {
            let known = l[row * side..][..column].iter().zip(&l[column * side..]);
            let rest = known.fold(a.at(row, column), |rest, (x, y)| rest - x * y);
            l[row * side + column] = if column < row {
                rest / l[column * side + column]
            } else if rest > 0.0 && rest.is_finite() {
                rest.sqrt()
            } else {
                return Err(Fault::NotPositiveDefinite);
            };
        }
    }
    Ok(())
}
