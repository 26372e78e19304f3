//! The GEMM behind dense layers and convolutions: `out = epilogue(lhs · rhs)`, of `m × k` by `k × n`.
//!
//! The RHS is packed into panels, a few vectors wide. The micro-kernel broadcasts the elements of the LHS straight from
//! where they are, and as its rows and columns are [`Grid`]s, it can be a transposed matrix or the patches of an image.
//! Only a transposed LHS that meets many panels, or has many zeros, is packed first. [`blocking`] cuts the work to fit
//! the caches, and [`skinny`] swaps the operands where that saves packing. [`thin`] has kernels that pack nothing,
//! and [`in_cache`] leaves out the blocking.

#[cfg(target_arch = "x86_64")]
pub mod bf16;
mod blocking;
mod in_cache;
mod matrix;
mod microkernel;
mod pack;
mod skinny;
pub mod thin;
mod zeros;

use blocking::{Gemm, k_splits};
pub(crate) use in_cache::InCache;
use matrix::assert_inside;
pub use matrix::{Matrix, Output};
use pack::Panels;
pub use pack::{Packed, Rhs};

pub use crate::epilogue::Epilogue;
use crate::partition::{part, sum_of_parts};
use crate::simd::Real;
use crate::{Grid, Result};

/// [`matmul`] with no epilogue. It is compiled here, and the crates that call either share that one copy.
#[inline(never)]
pub fn matmul_f64(lhs: &Matrix<f64>, rhs: &Matrix<f64>, out: Output<f64>) -> Result {
    matmul(lhs, Rhs::Plain(rhs), Epilogue::default(), out)
}

/// Writes `epilogue(lhs · rhs)`.
#[inline(never)]
pub fn matmul<T: Real>(lhs: &Matrix<T>, rhs: Rhs<T>, epilogue: Epilogue<T>, out: Output<T>) -> Result {
    let panels = match rhs {
        Rhs::Plain(matrix) => Panels::new::<T>(matrix.rows.count(), matrix.columns.count()),
        Rhs::Packed(packed, _) => packed.panels,
    };
    let m = lhs.rows.count();
    assert_eq!((m, lhs.columns.count()), (out.rows.count(), panels.k));
    assert_inside(out.data.len(), out.start, &out.rows, &Grid::line(panels.n, 1));
    assert!(epilogue.residual.is_none_or(|residual| residual.len() == out.data.len()));
    if m == 0 || panels.n == 0 {
        return Ok(());
    }
    if let Rhs::Plain(rhs) = rhs
        && skinny::is_applicable(lhs, rhs)
    {
        return skinny::matmul(lhs, rhs, epilogue, out);
    }
    let Epilogue { scale, shift, residual, clamp, .. } = epilogue;
    let has_no_epilogue = scale.or(shift).or(residual).is_none() && clamp.is_none();
    let parts = if has_no_epilogue && matches!(rhs, Rhs::Plain(_)) { k_splits(m, panels) } else { 1 };
    if parts == 1 {
        return Gemm::new(lhs, rhs, panels, 0..panels.k, epilogue, out).run_tasks();
    }
    let sums = sum_of_parts(parts, m * panels.n, |index, sums| {
        let out = Output::row_major(sums, m, panels.n);
        Gemm::new(lhs, rhs, panels, part(panels.k, parts, index), epilogue, out).run_tasks()
    })?;
    for (row, sums) in sums.chunks(panels.n).take(m).enumerate() {
        out.data[out.start.wrapping_add_signed(out.rows.at(row))..][..panels.n].copy_from_slice(sums);
    }
    Ok(())
}
