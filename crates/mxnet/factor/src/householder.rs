//! Householder reflections `I − τ · v · vᵀ`, and the QR factorisation. Bases are kept as rows, which are contiguous.

use std::ops::Range;

use remx_kernels::Aligned;
use remx_kernels::triangular::{Triangle, solve_f64};

use crate::dense::Dense;
use crate::vector::{aligned, axpy, dot, max_abs, normalizer, scale};
use crate::{BLOCK, Matrix, Result};

/// `A = Q · R`, with orthonormal columns in `Q`, for an `A` that is not wider than it is tall. The signs are LAPACK's.
pub fn qr(a: Matrix, q: &mut [f64], r: &mut [f64]) -> Result {
    let [basis, triangle] = orthogonalize(a.t().to_dense()?)?;
    basis.view().t().copy_to(q, a.columns);
    triangle.view().copy_to(r, a.columns);
    Ok(())
}

/// `Qᵀ` and `R`, from `Aᵀ`.
pub(crate) fn orthogonalize(mut columns: Dense) -> Result<[Dense; 2]> {
    let count = columns.rows;
    let mut reflectors = Reflectors::new(count, columns.columns, 0)?;
    let mut r = Dense::zeros(count, count)?;
    for start in (0..count).step_by(BLOCK) {
        let end = count.min(start + BLOCK);
        for step in start..end {
            (0..step).for_each(|row| r[(row, step)] = columns[(step, row)]);
            r[(step, step)] = reflectors.push(columns.view());
            reflectors.reflect(step, &mut columns, step + 1..end);
        }
        if end < count {
            reflectors.reflect_block(start..end, Order::Forward, &mut columns, end)?;
        }
    }
    drop(columns);
    Ok([reflectors.basis(count)?, r])
}

/// The reflection that takes a vector to `β` times the first unit vector.
pub(crate) struct Reflection {
    pub tau: f64,
    pub beta: f64,
}

impl Reflection {
    /// Replaces the vector with `v`, whose first element is one.
    pub fn of(x: &mut [f64]) -> Self {
        let alpha = std::mem::replace(&mut x[0], 1.0);
        let rest = &mut x[1..];
        let largest = max_abs(rest);
        if largest == 0.0 {
            return Self { tau: 0.0, beta: alpha };
        }
        let factor = normalizer(largest.max(alpha.abs()));
        scale(factor, rest);
        let alpha = alpha * factor;
        let beta = -(alpha * alpha + dot(rest, rest)).sqrt().copysign(alpha);
        scale(1.0 / (alpha - beta), rest);
        Self { tau: (beta - alpha) / beta, beta: beta / factor }
    }
}

/// One reflector. Its vector is as long as a padded row, and is zero before `start`.
#[derive(Clone, Copy)]
pub(crate) struct Reflector<'a> {
    pub vector: &'a [f64],
    pub tau: f64,
    start: usize,
}

impl Reflector<'_> {
    pub fn reflect(self, row: &mut [f64]) {
        if self.tau != 0.0 {
            let from = aligned(self.start);
            axpy(-self.tau * dot(&self.vector[from..], &row[from..]), &self.vector[from..], &mut row[from..]);
        }
    }
}

/// The order in which a block's reflectors are applied.
#[derive(Clone, Copy)]
enum Order {
    Forward,
    Backward,
}

/// A sequence of reflectors, of which each starts one element after the last.
pub(crate) struct Reflectors {
    vectors: Dense,
    taus: Vec<f64>,
    /// Where the first one starts.
    offset: usize,
}

impl Reflectors {
    pub fn new(count: usize, len: usize, offset: usize) -> Result<Self> {
        Ok(Self { vectors: Dense::zeros(count, len)?, taus: Vec::with_capacity(count), offset })
    }

    /// Adds the reflector that clears the next row of a matrix after one element, and gives what that element becomes.
    pub fn push(&mut self, rows: Matrix) -> f64 {
        let index = self.taus.len();
        let start = index + self.offset;
        let vector = &mut self.vectors.row_mut(index)[start..rows.columns];
        rows.block(index..index + 1, start..rows.columns).copy_to(vector, 0);
        let Reflection { tau, beta } = Reflection::of(vector);
        self.taus.push(tau);
        beta
    }

    pub fn get(&self, index: usize) -> Reflector<'_> {
        Reflector { vector: self.vectors.row(index), tau: self.taus[index], start: index + self.offset }
    }

    /// The first columns of the reflectors' product, as rows.
    pub fn basis(self, count: usize) -> Result<Dense> {
        let mut basis = Dense::identity(count, self.vectors.columns)?;
        for start in (0..self.taus.len()).step_by(BLOCK).rev() {
            let block = start..self.taus.len().min(start + BLOCK);
            if count - start > BLOCK {
                self.reflect_block(block, Order::Backward, &mut basis, start + self.offset)?;
            } else {
                block.rev().for_each(|index| self.reflect(index, &mut basis, index + self.offset..count));
            }
        }
        Ok(basis)
    }

    fn reflect(&self, index: usize, matrix: &mut Dense, rows: Range<usize>) {
        let reflector = self.get(index);
        matrix.for_each_row(rows, &|_, row| reflector.reflect(row));
    }

    /// Applies some reflectors at once to the rows from `first` on. With the vectors as the rows of `V`, their product
    /// is `I − Vᵀ · T · V`, and the inverse of `T` is a triangle of `V · Vᵀ` with `1 / τ` on its diagonal.
    fn reflect_block(&self, block: Range<usize>, order: Order, matrix: &mut Dense, first: usize) -> Result {
        let count = block.len();
        let columns = aligned(block.start + self.offset)..matrix.columns;
        let v = self.vectors.view().block(block.clone(), columns.clone());
        let gram = &mut [0.0; BLOCK * BLOCK][..count * count];
        v.matmul_to(v.t(), gram, count)?;
        gram.iter_mut().step_by(count + 1).zip(&self.taus[block]).for_each(|(entry, tau)| *entry = 1.0 / tau);
        let triangle = match order {
            Order::Forward => Triangle::Upper,
            Order::Backward => Triangle::Lower,
        };
        let mut tv = v.to_dense()?;
        solve_f64(gram, count, triangle, &mut tv.values)?;

        let weights = matrix.view().block(first..matrix.rows, columns.clone()).matmul(v.t())?;
        matrix.subtract_product(first, columns.start, weights.view(), tv.view())
    }
}

/// Reflects the columns of a matrix by `left`, from column `from` on. What is given has yet to be applied to each row.
pub(crate) fn reflect_columns<'a>(matrix: &mut Dense, left: Reflector<'a>, from: usize) -> Result<RankOne<'a>> {
    let from = aligned(from);
    let sums = matrix.sum_over_rows(left.start..matrix.rows, &|index, row, sums| {
        axpy(left.vector[index], &row[from..], &mut sums[from..]);
    })?;
    Ok(RankOne { left, sums, from })
}

/// The update that reflects the columns of a matrix. It goes row by row, so that other work can share its pass.
pub(crate) struct RankOne<'a> {
    left: Reflector<'a>,
    sums: Aligned<f64>,
    from: usize,
}

impl RankOne<'_> {
    pub fn apply(&self, index: usize, row: &mut [f64]) {
        let factor = -self.left.tau * self.left.vector[index];
        if factor != 0.0 {
            axpy(factor, &self.sums[self.from..], &mut row[self.from..]);
        }
    }
}

/// Clears what is below the subdiagonal, by a similarity.
pub(crate) fn to_hessenberg(a: &mut Dense) -> Result<Reflectors> {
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
