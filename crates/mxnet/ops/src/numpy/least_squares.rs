//! Ranks and least squares, from the singular values.

use super::promotion::{floating, infer_meeting, together};
use crate::linalg::factor::{eigh, svd};
use crate::prelude::*;

/// The gap between 1 and the next number of a real type.
fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The share of the largest singular value that rounding alone can give a matrix.
fn noise_level(a: &Tensor) -> f64 {
    epsilon(a.dtype()) * a.shape().iter().rev().take(2).fold(0, |longest, &len| len.max(longest)) as f64
}

/// The number of elements along the last axis that are above a limit.
fn count_above(values: &Tensor, limit: &Tensor) -> Result<Tensor> {
    let above = map_to(DType::I64, [values, limit], |[value, limit]| value.gt(limit))?;
    above.sum(&[above.rank() - 1])?.squeeze(above.rank() - 1)
}

#[derive(Attrs)]
struct Symmetry {
    /// Whether the matrices are symmetric, so that only their lower triangles are read.
    #[attr(default = false)]
    hermitian: bool,
    /// The precision is that of the type.
    #[attr(name = "finfoEps32")]
    _single: Hint,
    /// As `finfoEps32`.
    #[attr(name = "finfoEps64")]
    _double: Hint,
}

fn rank(Symmetry { hermitian, .. }: &Symmetry, args: &Args) -> Result<Tensor> {
    let a = args[0].detach().to_real()?;
    if a.rank() < 2 {
        let [found] = sum_many([&a], &[], |[x]| [x.ne(0.0)])?;
        return map_to(DType::I64, [&found], |[found]| found.ne(0.0));
    }
    let values = if *hermitian { eigh(&a)?[0].map(|value| value.abs())? } else { svd(&a)?[1].clone() };
    let limit = match args.get(1) {
        Some(given) => given.detach().expand_dims(given.rank())?,
        None => values.reduce(Reducer::Max, &[values.rank() - 1])?.scale(noise_level(&a))?,
    };
    count_above(&values, &limit)
}

rows! {
    /// The number of singular values above `tol`.
    _npi_matrix_rank (M, tol) Symmetry = rank, Fixed(DType::I64);
    /// The number of singular values that rounding cannot explain.
    _npi_matrix_rank_none_tol (M) Symmetry = rank, Fixed(DType::I64);
}

/// The shortest `x` that brings `A · x` nearest to `B`, its squared errors, and the rank and singular values of `A`.
/// The errors are empty unless `A` is tall and has full rank.
#[derive(Attrs)]
#[op("_npi_lstsq", inputs(A, B), outputs = 4)]
struct LeastSquares {
    /// The share of the largest singular value up to which others count as zero. If negative, the type's precision.
    #[attr(default = -1.0)]
    rcond: f64,
    /// Pass over `rcond`, for the precision times the longer side of `A`.
    #[attr(default = false)]
    new_default: bool,
    /// The precision is that of the type.
    #[attr(name = "finfoEps32")]
    _single: Hint,
    /// As `finfoEps32`.
    #[attr(name = "finfoEps64")]
    _double: Hint,
}

impl Operator for LeastSquares {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let given = together(args)?;
        let a = given[0].to_real()?;
        let b = given[1].to_real()?;
        let [rows, columns] = given[0].dims("A")?;
        let fits = matches!(*b.shape(), [len] | [len, _] if len == rows);
        ensure!(fits, "A of shape {} and B of shape {} form no equations", Tuple(a.shape()), Tuple(b.shape()));
        let dtype = floating(given[0].dtype());
        let x_shape = [&[columns], &b.shape()[1..]].concat();
        if a.size() == 0 {
            // With no unknowns, all of `B` is the error.
            let errors = b.flatten_from(1)?.map(|b| b.square())?.sum(&[0])?.flatten()?;
            let errors = errors.narrow(0, 0, if rows > columns { errors.size() } else { 0 })?;
            let rank = Tensor::zeros(DType::I64, &[])?;
            return Ok(smallvec![
                Tensor::zeros(dtype, &x_shape)?,
                errors.cast(dtype)?,
                rank,
                Tensor::zeros(dtype, &[0])?
            ]);
        }
        let share = if self.new_default {
            noise_level(&a)
        } else if self.rcond < 0.0 {
            epsilon(a.dtype())
        } else {
            self.rcond
        };
        let [u, s, vt] = svd(&a)?;
        let targets = b.flatten_from(1)?;
        let limit = s.narrow(0, 0, 1)?.scale(share)?;
        let inverted = s.zip(&limit, |s, limit| s.gt(limit).select(1.0 / s.select(s, 1.0), 0.0))?;
        let x = vt.t()?.matmul(&u.t()?.matmul(&targets)?.mul(&inverted.expand_dims(1)?)?)?;
        let rank = count_above(&s.detach(), &limit.detach())?;
        let errors = a.matmul(&x)?.zip(&targets, |fit, target| (fit - target).square())?.sum(&[0])?.flatten()?;
        let has_errors = rows > columns && rank.item::<i64>()? == columns as i64;
        let errors = errors.narrow(0, 0, if has_errors { errors.size() } else { 0 })?;
        let x = x.reshape(&x_shape)?;
        Ok(smallvec![x.cast(dtype)?, errors.cast(dtype)?, rank, s.cast(dtype)?])
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        infer_meeting(inputs, outputs, floating);
        outputs[2] = Some(DType::I64);
        true
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
