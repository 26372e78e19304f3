//! The eigenvectors of a general matrix, by way of its Hessenberg and Schur forms.

use crate::dense::Dense;
use crate::householder::to_hessenberg;
use crate::rotations::TINY;
use crate::schur::Schur;
use crate::vector::{dot, leading_sign, scale};
use crate::{Fault, Matrix, Result};

/// The eigenvalues of a square matrix, and its eigenvectors as columns of length one. They have to be real.
pub fn eigen(a: Matrix, values: &mut [f64], vectors: &mut [f64]) -> Result {
    let side = a.rows;
    let order = isolating_order(a);
    let mut form = Dense::zeros(side, side)?;
    form.for_each_row(0..side, &|index, row| {
        row.iter_mut().zip(&order).for_each(|(value, &column)| *value = a.at(order[index], column));
    });
    let factor = form.normalize()?;
    let basis = to_hessenberg(&mut form)?.basis(side)?;
    let Schur { form, basis } = Schur::of_hessenberg(form, basis)?;
    if (1..side).any(|row| form[(row, row - 1)] != 0.0) {
        return Err(Fault::ComplexEigenvalues);
    }

    let mut rows = Dense::zeros(side, side)?;
    rows.for_each_row(0..side, &|index, vector| triangular_eigenvector(&form, &mut vector[..=index]));
    let permuted = rows.view().matmul(basis.view())?;
    rows.for_each_row(0..side, &|index, row| {
        permuted.row(index).iter().zip(&order).for_each(|(&value, &column)| row[column] = value);
    });
    for (index, value) in values.iter_mut().enumerate() {
        *value = form[(index, index)] / factor;
        let vector = rows.row_mut(index);
        scale(leading_sign(vector) / dot(vector, vector).sqrt(), vector);
    }
    rows.view().t().copy_to(vectors, side);
    Ok(())
}

/// An order of the rows and columns that makes as much of the matrix triangular as an order can. The eigenvalues of
/// that part are then exact, where rounding would make repeated ones complex.
fn isolating_order(a: Matrix) -> Vec<usize> {
    let mut first = Vec::new();
    let mut rest: Vec<_> = (0..a.rows).collect();
    let mut last = Vec::new();
    let is_alone = |a: Matrix, row: usize, rest: &[usize]| rest.iter().all(|&at| at == row || a.at(row, at) == 0.0);
    while let Some(place) = rest.iter().rposition(|&row| is_alone(a, row, &rest)) {
        last.push(rest.remove(place));
    }
    while let Some(place) = rest.iter().position(|&column| is_alone(a.t(), column, &rest)) {
        first.push(rest.remove(place));
    }
    last.reverse();
    [first, rest, last].concat()
}

/// Writes the eigenvector of an upper triangular matrix that ends where `x` does, by back substitution.
fn triangular_eigenvector(t: &Dense, x: &mut [f64]) {
    let last = x.len() - 1;
    let value = t[(last, last)];
    // An eigenvalue that repeats is moved by its rounding error.
    let min_gap = (f64::EPSILON * value.abs()).max(TINY);
    x[last] = 1.0;
    for row in (0..last).rev() {
        let gap = value - t[(row, row)];
        x[row] = dot(&x[row + 1..], &t.row(row)[row + 1..]) / if gap.abs() < min_gap { min_gap } else { gap };
        if x[row].abs() > 1.0 / TINY {
            scale(1.0 / x[row].abs(), &mut x[row..]);
        }
    }
}
