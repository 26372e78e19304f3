//! The singular value decomposition: reduction to a bidiagonal matrix, and the implicit QR iteration on that.

use crate::dense::Dense;
use crate::householder::{Reflectors, orthogonalize, reflect_columns};
use crate::rotations::{Basis, Rotation, diagonalize};
use crate::vector::{leading_sign, max_abs, rising, scale};
use crate::{Matrix, Result};

/// `A = U · diag(S) · Vᵀ`, with as many falling singular values as the shorter side of `A` is long.
pub fn svd(a: Matrix, u: &mut [f64], s: &mut [f64], vt: &mut [f64]) -> Result {
    let [mut left, mut right] = if a.rows >= a.columns {
        tall(a, s)?
    } else {
        let [left, right] = tall(a.t(), s)?;
        [right, left]
    };
    for row in 0..s.len() {
        let sign = leading_sign(right.row(row));
        scale(sign, left.row_mut(row));
        scale(sign, right.row_mut(row));
    }
    left.view().t().copy_to(u, s.len());
    right.view().copy_to(vt, a.columns);
    Ok(())
}

/// `Uᵀ` and `Vᵀ` of a matrix that is not wide. One that is much taller is first brought down to its triangular factor.
fn tall(a: Matrix, s: &mut [f64]) -> Result<[Dense; 2]> {
    let is_near_square = a.rows < a.columns * 3 / 2 + 8;
    let mut work = if is_near_square { a } else { a.t() }.to_dense()?;
    let factor = work.normalize()?;
    let bases = if is_near_square {
        decompose(work, s)?
    } else {
        let [q, r] = orthogonalize(work)?;
        let [left, right] = decompose(r, s)?;
        [left.view().matmul(q.view())?, right]
    };
    s.iter_mut().for_each(|value| *value /= factor);
    Ok(bases)
}

fn decompose(a: Dense, s: &mut [f64]) -> Result<[Dense; 2]> {
    let count = a.columns;
    let mut d = vec![0.0; count];
    let mut e = vec![0.0; count - 1];
    let [left, right] = bidiagonalize(a, &mut d, &mut e)?;
    let mut left = Basis::new(left.basis(count)?)?;
    let mut right = Basis::new(right.basis(count)?)?;
    diagonalize(&mut d, &mut e, &mut |first, d, e| {
        left.start_sweep(first);
        right.start_sweep(first);
        // A shift would be lost on the way past an element of the diagonal that is nearly zero.
        let negligible = f64::EPSILON * max_abs(d).max(max_abs(e));
        if d.iter().any(|x| x.abs() <= negligible) {
            unshifted_sweep(d, e, &mut left, &mut right);
        } else {
            sweep(d, e, &mut left, &mut right);
        }
    })?;

    let order = rising(&d.iter().map(|value| -value.abs()).collect::<Vec<_>>());
    let mut left = left.into_rows(order.iter().copied())?;
    for (row, &source) in order.iter().enumerate() {
        s[row] = d[source].abs();
        scale(d[source].signum(), left.row_mut(row));
    }
    Ok([left, right.into_rows(order.iter().copied())?])
}

/// Writes the diagonal and the band above it, and gives the reflectors of the columns and of the rows.
fn bidiagonalize(mut a: Dense, d: &mut [f64], e: &mut [f64]) -> Result<[Reflectors; 2]> {
    let mut left = Reflectors::new(d.len(), a.rows, 0)?;
    let mut right = Reflectors::new(e.len(), a.columns, 1)?;
    for step in 0..e.len() {
        d[step] = left.push(a.view().t());
        let update = reflect_columns(&mut a, left.get(step), step + 1)?;
        update.apply(step, a.row_mut(step));
        e[step] = right.push(a.view());
        let reflector = right.get(step);
        a.for_each_row(step + 1..a.rows, &|index, row| {
            update.apply(index, row);
            reflector.reflect(row);
        });
    }
    d[e.len()] = left.push(a.view().t());
    Ok([left, right])
}

/// Golub and Kahan's step, shifted by the smaller singular value of the last two rows.
fn sweep(d: &mut [f64], e: &mut [f64], left: &mut Basis, right: &mut Basis) {
    let last = e.len();
    let [above, below] = [d[last - 1].abs(), d[last].abs()];
    let larger = ((above + below).hypot(e[last - 1]) + (above - below).hypot(e[last - 1])) / 2.0;
    let shift = above * (below / larger);
    let mut lead = (d[0].abs() - shift) * (d[0].signum() + shift / d[0]);
    let mut bulge = e[0];
    for row in 0..last {
        let (rotation, r) = Rotation::clearing(lead, bulge);
        right.rotate(rotation);
        if row > 0 {
            e[row - 1] = r;
        }
        let (diagonal, beside) = rotation.apply(d[row], e[row]);
        let next = rotation.c * d[row + 1];

        let (rotation, r) = Rotation::clearing(diagonal, rotation.s * d[row + 1]);
        left.rotate(rotation);
        d[row] = r;
        (lead, d[row + 1]) = rotation.apply(beside, next);
        if row + 1 < last {
            bulge = rotation.s * e[row + 1];
            e[row + 1] *= rotation.c;
        }
    }
    e[last - 1] = lead;
}

/// Demmel and Kahan's step. It subtracts nothing, so the smallest singular values keep their digits.
fn unshifted_sweep(d: &mut [f64], e: &mut [f64], left: &mut Basis, right: &mut Basis) {
    let last = e.len();
    let mut of_columns = Rotation { c: 1.0, s: 0.0 };
    let mut of_rows = of_columns;
    for row in 0..last {
        let r;
        (of_columns, r) = Rotation::clearing(d[row] * of_columns.c, e[row]);
        right.rotate(of_columns);
        if row > 0 {
            e[row - 1] = of_rows.s * r;
        }
        (of_rows, d[row]) = Rotation::clearing(of_rows.c * r, d[row + 1] * of_columns.s);
        left.rotate(of_rows);
    }
    let corner = d[last] * of_columns.c;
    d[last] = corner * of_rows.c;
    e[last - 1] = corner * of_rows.s;
}
