//! The matrices that the factorisations work in.

use std::ops::{Index, IndexMut, Range};

use remx_kernels::Aligned;
use remx_kernels::pool::{self, Disjoint, GRAIN};

use crate::vector::{LANES, axpy, max_abs, normalizer, scale};
use crate::{Fault, Matrix, Result};

/// The most bands that rows are shared out in.
const MAX_BANDS: usize = 16;
/// So many rows of a product are still in the cache when they are subtracted.
const PRODUCT_ROWS: usize = 48;

/// A row-major matrix, whose rows are padded with zeros to whole SIMD vectors.
pub struct Dense {
    pub values: Aligned<f64>,
    pub rows: usize,
    pub columns: usize,
}

impl Dense {
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        Ok(Self { values: Aligned::zeroed(rows * columns.next_multiple_of(LANES))?, rows, columns })
    }

    pub fn identity(rows: usize, columns: usize) -> Result<Self> {
        let mut identity = Self::zeros(rows, columns)?;
        (0..rows.min(columns)).for_each(|at| identity[(at, at)] = 1.0);
        Ok(identity)
    }

    /// The length of a row with its padding.
    #[inline]
    pub fn pitch(&self) -> usize {
        self.columns.next_multiple_of(LANES)
    }

    pub fn view(&self) -> Matrix<'_> {
        Matrix::with_pitch(&self.values, self.rows, self.columns, self.pitch())
    }

    /// A row with its padding.
    #[inline]
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.pitch()..][..self.pitch()]
    }

    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        self.rows_mut(row..row + 1)
    }

    #[inline]
    pub fn rows_mut(&mut self, rows: Range<usize>) -> &mut [f64] {
        let pitch = self.pitch();
        &mut self.values[rows.start * pitch..rows.end * pitch]
    }

    pub fn select_rows(&self, rows: &[usize]) -> Result<Self> {
        let mut chosen = Self::zeros(rows.len(), self.columns)?;
        chosen.for_each_row(0..rows.len(), &|index, row| row.copy_from_slice(self.row(rows[index])));
        Ok(chosen)
    }

    /// Overwrites the block whose first element is at `row` and `column`.
    pub fn assign(&mut self, row: usize, column: usize, block: Matrix) {
        let pitch = self.pitch();
        block.copy_to(&mut self.values[row * pitch + column..], pitch);
    }

    /// Subtracts `lhs · rhs` from the block whose first element is at `row` and `column`.
    pub fn subtract_product(&mut self, row: usize, column: usize, lhs: Matrix, rhs: Matrix) -> Result {
        let pitch = self.pitch();
        let len = rhs.columns.next_multiple_of(LANES);
        let bands = Disjoint::new(self.rows_mut(row..row + lhs.rows));
        pool::try_for_each(lhs.rows.div_ceil(PRODUCT_ROWS), |band| {
            let rows = band * PRODUCT_ROWS..lhs.rows.min((band + 1) * PRODUCT_ROWS);
            // SAFETY: only the elements that the GEMM writes are read.
            let mut product = unsafe { Aligned::uninit(rows.len() * len) }?;
            lhs.block(rows.clone(), 0..lhs.columns).matmul_to(rhs, &mut product, len)?;
            for (index, terms) in rows.zip(product.chunks_exact(len)) {
                // SAFETY: each band has its own rows.
                axpy(-1.0, terms, unsafe { bands.slice(index * pitch + column, rhs.columns) });
            }
            Ok(())
        })
    }

    /// Scales the largest element to about one, as the iterative methods assume, and gives the factor.
    pub fn normalize(&mut self) -> Result<f64> {
        let largest = max_abs(&self.values);
        if !largest.is_finite() {
            return Err(Fault::NotFinite);
        }
        let factor = normalizer(largest);
        scale(factor, &mut self.values);
        Ok(factor)
    }

    /// The rows of a band. It follows from the sizes alone, so that threads cannot change a sum.
    fn band_len(&self, rows: usize) -> usize {
        GRAIN.div_ceil(self.pitch()).max(rows.div_ceil(MAX_BANDS))
    }

    /// Calls `task(index, row)` for some rows, in parallel.
    pub fn for_each_row(&mut self, rows: Range<usize>, task: &(dyn Fn(usize, &mut [f64]) + Sync)) {
        let pitch = self.pitch();
        let band_len = self.band_len(rows.len());
        pool::for_each_chunk(self.rows_mut(rows.clone()), band_len * pitch, |band, values| {
            values
                .chunks_exact_mut(pitch)
                .zip(rows.start + band * band_len..)
                .for_each(|(row, index)| task(index, row));
        });
    }

    /// Calls `task(index, row, sums)` for some rows, in parallel. Gives the row of all that they added to `sums`.
    pub fn sum_over_rows(&mut self, rows: Range<usize>, task: &Summand) -> Result<Aligned<f64>> {
        let pitch = self.pitch();
        let band_len = self.band_len(rows.len());
        let mut parts = Aligned::zeroed(rows.len().div_ceil(band_len) * pitch)?;
        let shared = Disjoint::new(&mut parts);
        pool::for_each_chunk(self.rows_mut(rows.clone()), band_len * pitch, |band, values| {
            // SAFETY: each band has a part of its own.
            let sums = unsafe { shared.slice(band * pitch, pitch) };
            for (row, index) in values.chunks_exact_mut(pitch).zip(rows.start + band * band_len..) {
                task(index, row, sums);
            }
        });
        let mut total = Aligned::zeroed(pitch)?;
        parts.chunks_exact(pitch).for_each(|part| axpy(1.0, part, &mut total));
        Ok(total)
    }
}

type Summand<'a> = dyn Fn(usize, &mut [f64], &mut [f64]) + Sync + 'a;

impl Index<(usize, usize)> for Dense {
    type Output = f64;

    #[inline]
    fn index(&self, (row, column): (usize, usize)) -> &f64 {
        &self.values[row * self.pitch() + column]
    }
}

impl IndexMut<(usize, usize)> for Dense {
    #[inline]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut f64 {
        let pitch = self.pitch();
        &mut self.values[row * pitch + column]
    }
}
