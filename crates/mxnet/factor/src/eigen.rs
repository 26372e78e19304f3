//! The eigenvectors of a general matrix, by way of its Hessenberg and Schur forms.

use crate::dense::Dense;
use crate::householder::{Reflectors, reflect_columns};
use crate::rotations::TINY;
use crate::schur::Schur;
use crate::vector::{dot, leading_sign, scale};
use crate::{Fault, Matrix, Result};

/// The eigenvalues of a square matrix, and its eigenvectors as columns of length one. They have to be real.
pub fn eigen(a: Matrix, values: &mut [f64], vectors: &mut [f64]) -> Result {
    let side = a.rows;
    let mut form = a.to_dense()?;
    let factor = form.normalize()?;
    let basis = to_hessenberg(&mut form)?.basis(side)?;
    let Schur { form, basis } = Schur::of_hessenberg(form, basis)?;
    if (1..side).any(|row| form[(row, row - 1)] != 0.0) {
        return Err(Fault::ComplexEigenvalues);
    }

    let mut rows = Dense::zeros(side, side)?;
    rows.for_each_row(0..side, &|index, vector| triangular_eigenvector(&form, &mut vector[..=index]));
    let mut rows = rows.view().matmul(basis.view())?;
    for (index, value) in values.iter_mut().enumerate() {
        *value = form[(index, index)] / factor;
        let vector = rows.row_mut(index);
        scale(leading_sign(vector) / dot(vector, vector).sqrt(), vector);
    }
    rows.view().t().copy_to(vectors, side);
    Ok(())
}

/// Clears what is below the subdiagonal, by a similarity.
fn to_hessenberg(a: &mut Dense) -> Result<Reflectors> {
    let side = a.rows;
    let mut reflectors = Reflectors::new(side - 1, side, 1)?;
    for step in 0..side - 1 {
        let subdiagonal = reflectors.push(a.view().t());
        let reflector = reflectors.get(step);
        let update = reflect_columns(a, reflector, step + 1)?;
        a.for_each_row(0..side, &|index, row| {
            update.apply(index, row);
            reflector.reflect(row);
            if index > step {
                row[step] = if index == step + 1 { subdiagonal } else { 0.0 };
            }
        });
    }
    Ok(reflectors)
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
