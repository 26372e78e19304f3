//! The eigenproblem of a symmetric tridiagonal matrix: the implicit QR iteration for a small one, and for a large one
//! Cuppen's divide and conquer, in the stable form of Gu and Eisenstat.

use crate::dense::Dense;
use crate::rotations::{Basis, Rotation, TINY, diagonalize};
use crate::secular::rank_one_update;
use crate::vector::{max_abs, rising};
use crate::{BLOCK, Result};

/// Replaces the diagonal `d` with the eigenvalues, in no order, and gives the eigenvectors as rows. `e` is the band
/// beside the diagonal.
pub fn eigenvectors(d: &mut [f64], e: &mut [f64]) -> Result<Dense> {
    let side = d.len();
    if side <= BLOCK {
        return iterate(d, e, Dense::identity(side, side)?);
    }
    // The matrix is its two halves, and a term of rank one that couples them.
    let half = side / 2;
    let coupling = e[half - 1];
    d[half - 1] -= coupling.abs();
    d[half] -= coupling.abs();
    let mut rows = Dense::zeros(side, side)?;
    rows.assign(0, 0, eigenvectors(&mut d[..half], &mut e[..half - 1])?.view());
    rows.assign(half, half, eigenvectors(&mut d[half..], &mut e[half..])?.view());
    let mut z: Vec<_> = (0..side).map(|row| rows[(row, half - 1)] + coupling.signum() * rows[(row, half)]).collect();

    let coupled = deflate(d, &mut z, coupling.abs(), &mut rows);
    if coupled.is_empty() {
        return Ok(rows);
    }
    let poles: Vec<_> = coupled.iter().map(|&row| d[row]).collect();
    let z: Vec<_> = coupled.iter().map(|&row| z[row] * coupling.abs().sqrt()).collect();
    let (values, mixtures) = rank_one_update(&poles, &z)?;
    let mixed = mixtures.view().matmul(rows.select_rows(&coupled)?.view())?;
    for (index, &row) in coupled.iter().enumerate() {
        d[row] = values[index];
        rows.row_mut(row).copy_from_slice(mixed.row(index));
    }
    Ok(rows)
}

/// The rows whose eigenvalues the term `weight · z · zᵀ` moves, in rising order. Of two eigenvalues that are nearly
/// equal, a rotation leaves only one coupled.
fn deflate(d: &mut [f64], z: &mut [f64], weight: f64, rows: &mut Dense) -> Vec<usize> {
    let tolerance = 4.0 * f64::EPSILON * max_abs(d).max(weight) + TINY;
    let mut coupled: Vec<usize> = Vec::new();
    for row in rising(d) {
        if weight * z[row].abs() <= tolerance {
            continue;
        }
        if let Some(&last) = coupled.last() {
            let (rotation, length) = Rotation::clearing(z[row], z[last]);
            let gap = d[row] - d[last];
            if (gap * rotation.c * rotation.s).abs() <= tolerance {
                rotation.apply_to_rows(rows, row, last);
                z[row] = length;
                d[row] -= gap * rotation.s * rotation.s;
                d[last] += gap * rotation.s * rotation.s;
                coupled.pop();
            }
        }
        coupled.push(row);
    }
    coupled
}

/// Replaces `d` with the eigenvalues by the QR iteration, and turns the rows of a basis along with it.
pub fn iterate(d: &mut [f64], e: &mut [f64], basis: Dense) -> Result<Dense> {
    let mut basis = Basis::new(basis)?;
    diagonalize(d, e, &mut |first, d, e| {
        basis.start_sweep(first);
        sweep(d, e, &mut basis);
    })?;
    basis.into_rows(0..d.len())
}

/// One QR step with Wilkinson's shift.
fn sweep(d: &mut [f64], e: &mut [f64], basis: &mut Basis) {
    let last = e.len();
    let gap = (d[last - 1] - d[last]) / 2.0;
    let square = e[last - 1] * e[last - 1];
    let shift = d[last] - square / (gap + (gap * gap + square).sqrt().copysign(gap));
    let mut lead = d[0] - shift;
    let mut bulge = e[0];
    for row in 0..last {
        let (rotation, r) = Rotation::clearing(lead, bulge);
        basis.rotate(rotation);
        if row > 0 {
            e[row - 1] = r;
        }
        let Rotation { c, s } = rotation;
        let mixed = (d[row + 1] - d[row]) * s + 2.0 * e[row] * c;
        d[row] += s * mixed;
        d[row + 1] -= s * mixed;
        lead = c * mixed - e[row];
        if row + 1 < last {
            bulge = s * e[row + 1];
            e[row + 1] *= c;
        }
    }
    e[last - 1] = lead;
}
