//! Borrowed matrices, and their products.

use std::ops::Range;

use remx_kernels::{Grid, gemm};

use crate::Result;
use crate::dense::Dense;
use crate::vector::LANES;

/// A strided view of a matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f64],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// The matrix whose `rows` follow each other in `values`.
    pub fn new(values: &'a [f64], rows: usize) -> Self {
        let columns = values.len() / rows;
        Self::with_pitch(values, rows, columns, columns)
    }

    pub(crate) fn with_pitch(values: &'a [f64], rows: usize, columns: usize, pitch: usize) -> Self {
        Self { values, rows, columns, strides: [pitch, 1] }
    }

    #[inline]
    pub(crate) fn at(self, row: usize, column: usize) -> f64 {
        self.values[row * self.strides[0] + column * self.strides[1]]
    }

    pub(crate) fn t(self) -> Self {
        Self { rows: self.columns, columns: self.rows, strides: [self.strides[1], self.strides[0]], ..self }
    }

    pub(crate) fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let start = rows.start * self.strides[0] + columns.start * self.strides[1];
        Self { values: &self.values[start.min(self.values.len())..], rows: rows.len(), columns: columns.len(), ..self }
    }

    /// Writes the rows `pitch` apart.
    pub(crate) fn copy_to(self, out: &mut [f64], pitch: usize) {
        if self.strides[1] == 1 {
            for row in 0..self.rows {
                out[row * pitch..][..self.columns]
                    .copy_from_slice(&self.values[row * self.strides[0]..][..self.columns]);
            }
            return;
        }
        // A few columns at a time, so that whole cache lines are read and written.
        for first in (0..self.columns).step_by(LANES) {
            let len = LANES.min(self.columns - first);
            for row in 0..self.rows {
                for (value, column) in out[row * pitch + first..][..len].iter_mut().zip(first..) {
                    *value = self.at(row, column);
                }
            }
        }
    }

    pub(crate) fn to_dense(self) -> Result<Dense> {
        let mut copy = Dense::zeros(self.rows, self.columns)?;
        copy.assign(0, 0, self);
        Ok(copy)
    }

    /// Writes `self · rhs`, with its rows `pitch` apart.
    pub(crate) fn matmul_to(self, rhs: Matrix, out: &mut [f64], pitch: usize) -> Result {
        let out = gemm::Output::new(out, 0, Grid::line(self.rows, pitch as isize));
        Ok(gemm::matmul_f64(&self.operand(), &rhs.operand(), out)?)
    }

    pub(crate) fn matmul(self, rhs: Matrix) -> Result<Dense> {
        let mut product = Dense::zeros(self.rows, rhs.columns)?;
        let pitch = product.pitch();
        self.matmul_to(rhs, &mut product.values, pitch)?;
        Ok(product)
    }

    /// `self − lhs · rhs`, for a `self` that is not transposed.
    pub(crate) fn minus_product(self, lhs: Matrix, rhs: Matrix) -> Result<Dense> {
        if lhs.columns == 0 {
            return self.to_dense();
        }
        let mut rest = lhs.matmul(rhs)?;
        for row in 0..self.rows {
            let own = &self.values[row * self.strides[0]..][..self.columns];
            rest.row_mut(row).iter_mut().zip(own).for_each(|(product, own)| *product = own - *product);
        }
        Ok(rest)
    }

    fn operand(self) -> gemm::Matrix<'a, f64> {
        let [down, across] = self.strides.map(|stride| stride as isize);
        gemm::Matrix::new(self.values, 0, Grid::line(self.rows, down), Grid::line(self.columns, across))
    }
}
