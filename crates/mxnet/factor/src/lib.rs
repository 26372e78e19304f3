//! Factorisations of one row-major `f64` matrix, which is never empty.
//!
//! faer is generic and slow to compile. Behind these plain functions it is compiled once, and not with the operators.
//! Each writes its results into slices of zeros of the right sizes.

mod small;

use faer::{Mat, MatMut, MatRef, Side};

/// A failure says what is wrong with the matrix, in words that follow "the matrix".
pub type Result = std::result::Result<(), &'static str>;

/// A matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// The elements, row by row.
    pub values: &'a [f64],
    /// The number of rows.
    pub rows: usize,
}

impl<'a> Matrix<'a> {
    fn view(self) -> MatRef<'a, f64> {
        MatRef::from_row_major_slice(self.values, self.rows, self.values.len() / self.rows)
    }

    /// The iterative methods do not converge on an infinity or NaN.
    fn finite(self) -> std::result::Result<MatRef<'a, f64>, &'static str> {
        if self.values.iter().all(|x| x.is_finite()) { Ok(self.view()) } else { Err("holds an infinity or NaN") }
    }
}

fn store(matrix: MatRef<f64>, out: &mut [f64]) {
    MatMut::from_row_major_slice_mut(out, matrix.nrows(), matrix.ncols()).copy_from(matrix);
}

/// The lower triangular `L` with `A = L · Lᵀ`, from the lower triangle of `A`.
pub fn cholesky(a: Matrix, l: &mut [f64]) -> Result {
    const FAULT: &str = "is not positive definite";
    if a.rows <= small::MAX_SIDE {
        return small::cholesky(a, l).ok_or(FAULT);
    }
    store(a.view().llt(Side::Lower).map_err(|_| FAULT)?.L(), l);
    Ok(())
}

/// `P · A = L · U`, with partial pivoting.
pub struct Lu {
    /// `U`, and below its diagonal `L`, whose own diagonal is ones.
    pub factors: Vec<f64>,
    /// The row of `A` that each row of the product is.
    pub order: Vec<usize>,
}

impl Lu {
    /// The factors of a square matrix, unless it is singular.
    pub fn of(a: Matrix) -> Option<Self> {
        if a.rows <= small::MAX_SIDE {
            return small::lu(a);
        }
        let found = a.view().partial_piv_lu();
        let mut factors = vec![0.0; a.values.len()];
        let mut packed = MatMut::from_row_major_slice_mut(&mut factors, a.rows, a.rows);
        packed.copy_from(found.U());
        packed.copy_from_strict_triangular_lower(found.L());
        let lu = Self { factors, order: found.P().arrays().0.to_vec() };
        let is_singular = lu.pivots().any(|pivot| pivot == 0.0);
        (!is_singular).then_some(lu)
    }

    fn pivots(&self) -> impl Iterator<Item = f64> {
        self.factors.iter().copied().step_by(self.order.len() + 1)
    }
}

/// The determinant, its sign, and the logarithm of its size.
pub fn determinant(a: Matrix) -> [f64; 3] {
    let Some(mut lu) = Lu::of(a) else { return [0.0, 0.0, f64::NEG_INFINITY] };
    let mut parity = 1.0;
    for at in 0..a.rows {
        while lu.order[at] != at {
            let target = lu.order[at];
            lu.order.swap(at, target);
            parity = -parity;
        }
    }
    let signed = |each: fn(f64) -> f64| parity * lu.pivots().map(each).product::<f64>();
    [signed(|pivot| pivot), signed(f64::signum), lu.pivots().map(|pivot| pivot.abs().ln()).sum()]
}

/// `A = Q · R`, with orthonormal columns in `Q`, for an `A` that is not wider than it is tall. The signs are LAPACK's.
pub fn qr(a: Matrix, q: &mut [f64], r: &mut [f64]) {
    let factors = a.view().qr();
    store(factors.compute_thin_Q().as_ref(), q);
    store(factors.thin_R(), r);
}

/// Each column has an arbitrary sign. These signs make the first of its largest elements positive.
fn signs(vectors: MatRef<f64>) -> Vec<f64> {
    let larger = |best: f64, &x: &f64| if x.abs() > best.abs() * (1.0 + 1e-12) { x } else { best };
    vectors.col_iter().map(|vector| vector.iter().fold(0.0, larger).signum()).collect()
}

fn scaled(columns: MatRef<f64>, factors: &[f64]) -> Mat<f64> {
    Mat::from_fn(columns.nrows(), columns.ncols(), |row, column| columns[(row, column)] * factors[column])
}

const UNSETTLED: &str = "keeps the iteration from converging";

/// The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns, from its lower triangle.
pub fn symmetric_eigen(a: Matrix, values: &mut [f64], vectors: &mut [f64]) -> Result {
    let eigen = a.finite()?.self_adjoint_eigen(Side::Lower).map_err(|_| UNSETTLED)?;
    store(eigen.S().column_vector().as_mat(), values);
    store(scaled(eigen.U(), &signs(eigen.U())).as_ref(), vectors);
    Ok(())
}

/// The eigenvalues of a square matrix, and its eigenvectors as columns of length one. They have to be real.
pub fn eigen(a: Matrix, values: &mut [f64], vectors: &mut [f64]) -> Result {
    let eigen = a.finite()?.eigen().map_err(|_| UNSETTLED)?;
    for (value, found) in values.iter_mut().zip(eigen.S().column_vector().iter()) {
        *value = (found.im == 0.0).then_some(found.re).ok_or("has complex eigenvalues")?;
    }
    let real = Mat::from_fn(a.rows, a.rows, |row, column| eigen.U()[(row, column)].re);
    let factors = signs(real.as_ref()).into_iter().zip(real.col_iter()).map(|(sign, vector)| sign / vector.norm_l2());
    store(scaled(real.as_ref(), &factors.collect::<Vec<_>>()).as_ref(), vectors);
    Ok(())
}

/// `A = U · diag(S) · Vᵀ`, with as many falling singular values as the shorter side of `A` is long.
pub fn svd(a: Matrix, u: &mut [f64], s: &mut [f64], vt: &mut [f64]) -> Result {
    let svd = a.finite()?.thin_svd().map_err(|_| UNSETTLED)?;
    let signs = signs(svd.V());
    store(scaled(svd.U(), &signs).as_ref(), u);
    store(svd.S().column_vector().as_mat(), s);
    store(scaled(svd.V(), &signs).transpose(), vt);
    Ok(())
}
