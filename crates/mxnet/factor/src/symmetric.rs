//! The symmetric eigenproblem: reduction to a tridiagonal matrix, whose eigenvectors are then turned back.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;
use remx_kernels::Aligned;
use remx_kernels::simd::{dispatch, level};

use crate::dense::Dense;
use crate::householder::Reflectors;
use crate::tridiagonal::{eigenvectors, iterate};
use crate::vector::{LANES, aligned, axpy, dot, leading_sign, rising, scale};
use crate::{BLOCK, Fault, Matrix, Result};

/// The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns, from its lower triangle.
pub fn symmetric_eigen(a: Matrix, values: &mut [f64], vectors: &mut [f64]) -> Result {
    let side = a.rows;
    let mut upper = a.t().to_dense()?;
    if !upper.values.iter().all(|x| x.is_finite()) {
        return Err(Fault::NotFinite);
    }
    for row in 0..side {
        upper.row_mut(row)[..aligned(row)].fill(0.0);
        (aligned(row)..row).for_each(|column| upper[(row, column)] = a.at(row, column));
    }
    let factor = upper.normalize()?;

    let mut d = vec![0.0; side];
    let mut e = vec![0.0; side - 1];
    let basis = tridiagonalize(upper, &mut d, &mut e)?.basis(side)?;
    let rows = if side <= 2 * BLOCK {
        iterate(&mut d, &mut e, basis)?
    } else {
        eigenvectors(&mut d, &mut e)?.view().matmul(basis.view())?
    };

    let order = rising(&d);
    let mut rows = rows.select_rows(&order)?;
    for (row, &source) in order.iter().enumerate() {
        values[row] = d[source] / factor;
        scale(leading_sign(rows.row(row)), rows.row_mut(row));
    }
    rows.view().t().copy_to(vectors, side);
    Ok(())
}

/// Writes the diagonal and the band beside it. Each row of `a` counts from the SIMD vector that holds its diagonal.
///
/// A reflector `v` changes the matrix by `− v · wᵀ − w · vᵀ`, where `w` follows from the product `A · v`. One pass over
/// the rows makes the update for one reflector and the product for the next.
fn tridiagonalize(mut a: Dense, d: &mut [f64], e: &mut [f64]) -> Result<Reflectors> {
    let side = a.rows;
    let mut reflectors = Reflectors::new(side - 1, side, 1)?;
    let mut v = Aligned::<f64>::zeroed(a.pitch())?;
    let mut w = Aligned::<f64>::zeroed(a.pitch())?;
    for step in 0..side {
        let row = &mut a.row_mut(step)[step..];
        axpy(-v[step], &w[step..], row);
        axpy(-w[step], &v[step..], row);
        d[step] = row[0];
        if step + 1 == side {
            break;
        }
        e[step] = reflectors.push(a.view());
        let next = reflectors.get(step);
        w = a.sum_over_rows(step + 1..side, &|index, row, product| {
            dispatch!(level(), simd => update_and_multiply(simd, index, row, [&v, &w, next.vector], product));
        })?;
        v.copy_from_slice(next.vector);
        scale(next.tau, &mut w);
        axpy(-0.5 * next.tau * dot(&w, &v), &v, &mut w);
    }
    Ok(reflectors)
}

/// Updates a row by `v` and `w`, and adds to `product` what it and its mirror image give with `next`.
#[inline(always)]
fn update_and_multiply<S: Simd>(simd: S, index: usize, row: &mut [f64], factors: [&[f64]; 3], product: &mut [f64]) {
    let [v, w, next] = factors;
    let [own_v, own_w] = [v[index], w[index]];
    let own_next = next[index];
    let from = aligned(index);
    let row = row[from..].as_chunks_mut::<LANES>().0;
    let v = &v[from..].as_chunks::<LANES>().0[..row.len()];
    let w = &w[from..].as_chunks::<LANES>().0[..row.len()];
    let next = &next[from..].as_chunks::<LANES>().0[..row.len()];
    let sums = &mut product[from..].as_chunks_mut::<LANES>().0[..row.len()];
    let mut own_sum = f64x8::splat(simd, 0.0);
    for at in 0..row.len() {
        let x = f64x8::from_slice(simd, &v[at]).mul_add(-own_w, f64x8::from_slice(simd, &row[at]));
        let x = f64x8::from_slice(simd, &w[at]).mul_add(-own_v, x);
        x.store_slice(&mut row[at]);
        own_sum = x.mul_add(f64x8::from_slice(simd, &next[at]), own_sum);
        // The block on the diagonal is stored whole.
        if at > 0 {
            x.mul_add(own_next, f64x8::from_slice(simd, &sums[at])).store_slice(&mut sums[at]);
        }
    }
    product[index] += own_sum.reduce_sum();
}
