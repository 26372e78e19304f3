//! Factorisations of one row-major `f64` matrix, which is never empty.
//!
//! They are the textbook's (Golub and Van Loan, *Matrix Computations*), blocked over remx's GEMM and run on its pool.
//! The libraries that are as fast bring a GEMM of their own, and take a fifth of the whole build to compile.
//!
//! Each writes its results into slices of zeros of the right sizes. No result depends on the number of threads.

mod cholesky;
mod dense;
mod eigen;
mod householder;
mod lu;
mod rotations;
mod schur;
mod secular;
mod svd;
mod symmetric;
mod tridiagonal;
mod vector;
mod view;

use std::fmt;

pub use cholesky::cholesky;
pub use eigen::eigen;
pub use householder::qr;
pub use lu::{determinant, inverse, solve};
use remx_kernels::OutOfMemory;
pub use svd::svd;
pub use symmetric::symmetric_eigen;
pub use view::Matrix;

/// The rows or columns that a blocked algorithm takes at a time. A matrix with no more needs no GEMM.
const BLOCK: usize = 32;

/// Why a matrix has no factors. It is shown in words that follow "the matrix".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A pivot is zero.
    Singular,
    /// A pivot is not positive.
    NotPositiveDefinite,
    /// An iterative method was given an infinity or NaN.
    NotFinite,
    /// An iterative method used up its sweeps.
    NoConvergence,
    /// Some eigenvalues are not real.
    ComplexEigenvalues,
    /// There is no room for the workspace.
    Memory(OutOfMemory),
}

/// The outcome of a factorisation.
pub type Result<T = ()> = std::result::Result<T, Fault>;

impl From<OutOfMemory> for Fault {
    fn from(cause: OutOfMemory) -> Self {
        Self::Memory(cause)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.write_str(match self {
            Self::Singular => "is singular",
            Self::NotPositiveDefinite => "is not positive definite",
            Self::NotFinite => "holds an infinity or NaN",
            Self::NoConvergence => "keeps the iteration from converging",
            Self::ComplexEigenvalues => "has complex eigenvalues",
            Self::Memory(_) => "does not fit in memory",
        })
    }
}
