//! Matrix multiplication.

use remx_ir::primitive::Accumulator;
use remx_ir::{Layout, Primitive, Result, Shape, Tuple, broadcast_shapes, ensure};
use remx_runtime::profile::{Label, Subject};
use smallvec::SmallVec;

use super::pointwise::program_of;
use super::{LowRank, Tensor};
use crate::tape::Keep;
use crate::{grads, trace};

impl Tensor {
    /// Multiplies the matrices in the last two axes. The axes before them broadcast.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.check_same_dtype(other)?;
        let a = self.shape();
        let b = other.shape();
        let fits = a.len() >= 2 && b.len() >= 2 && a[a.len() - 1] == b[b.len() - 2];
        ensure!(fits, "matrices of shapes {} and {} cannot be multiplied", Tuple(a), Tuple(b));
        if b.len() == 2 {
            return self.matmul_2d(other, None);
        }
        let batch = broadcast_shapes(&a[..a.len() - 2], &b[..b.len() - 2])?;
        let spread = |x: &Self| x.to_float()?.broadcast_to(&[&batch, &x.shape()[x.rank() - 2..]].concat());
        gemm(&spread(self)?, &spread(other)?, None)?.cast(self.dtype())
    }

    /// `self · weightᵀ + bias`, along the last axis.
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        let [outputs, inputs] = weight.dims("weight")?;
        let fits = self.shape().last() == Some(&inputs) && bias.is_none_or(|bias| bias.size() == outputs);
        ensure!(
            fits,
            "a weight of shape {} does not fit data of shape {}, or the bias",
            Tuple(weight.shape()),
            Tuple(self.shape())
        );
        [Some(weight), bias].into_iter().flatten().try_for_each(|other| self.check_same_dtype(other))?;
        self.matmul_2d(&weight.t()?, bias)
    }

    /// All the rows go through one GEMM.
    fn matmul_2d(&self, matrix: &Self, bias: Option<&Self>) -> Result<Self> {
        let leading = &self.shape()[..self.rank() - 1];
        let bias = bias.map(|bias| bias.to_float()?.flatten()?.contiguous()).transpose()?;
        let rows = gemm(&self.to_float()?.merge_axes(0..leading.len())?, &matrix.to_float()?, bias.as_ref())?;
        rows.replace_axes(0..1, leading)?.cast(self.dtype())
    }

    /// This tensor as the operand of a GEMM or a convolution, which have no kernels for integers.
    pub(super) fn to_float(&self) -> Result<Self> {
        if self.dtype().is_float() { Ok(self.clone()) } else { self.to_real() }
    }

    /// The accumulator for this operand, whose epilogue adds a bias if there is one.
    pub(super) fn accumulator(&self, bias: Option<&Self>) -> Accumulator {
        let dtype = self.dtype().real();
        match bias {
            Some(_) => Accumulator { dtype, epilogue: program_of(|[sum, bias]| [sum + bias]) },
            None => Accumulator::plain(dtype),
        }
    }

    fn is_column_major(&self) -> bool {
        matches!(self.layout().strides[..], [.., 1, across] if across > 1)
    }
}

fn gemm(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let mut shape = Shape::from_slice(a.shape());
    shape[a.rank() - 1] = b.shape()[b.rank() - 1];
    let inputs: SmallVec<[_; 3]> = [a, b].into_iter().chain(bias).collect();
    let result = Tensor::apply(Primitive::Gemm(a.accumulator(bias)), &inputs, a.dtype(), Layout::row_major(&shape)?)?;
    Ok(result.with_derivative(&inputs, Keep::Only(&[0, 1]), |call| {
        let [a, b] = [0, 1].map(|input| call.input(input));
        let grad = call.grad(0)?;
        Ok(grads![
            call.if_needed(0, || gemm_laid_out_as(&a, &grad, &b.t()?))?,
            call.if_needed(1, || gemm_laid_out_as(&b, &a.t()?, &grad))?,
            call.if_needed(2, || grad.sum_to(call.shape(2)))?,
        ])
    }))
}

/// A gradient is laid out as its operand is, so that an optimizer reads both in step.
fn gemm_laid_out_as(operand: &Tensor, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    if operand.is_column_major() { gradient_gemm(&rhs.t()?, &lhs.t()?)?.t() } else { gradient_gemm(lhs, rhs) }
}

fn gradient_gemm(lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    let is_host_data =
        |factor: &Tensor| factor.operand().is_some() && factor.device().is_cpu() && !factor.requires_grad();
    if LowRank::suits(lhs.shape(), rhs.shape()) && is_host_data(lhs) && is_host_data(rhs) && !trace::is_active() {
        return LowRank::tensor(lhs.clone(), rhs.clone(), Label::current(), Subject::Eager);
    }
    gemm(lhs, rhs, None)
}
