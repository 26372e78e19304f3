//! GEMM and convolution of `U8` or `I8` data with `I8` weights. The sums are exact, and have no gradient.
//!
//! They are given as `I32`, or as the nearest `F32`. The pointwise work that follows the latter can become the
//! epilogue, up to the rounding that makes bytes of them again.

use remx_ir::primitive::{Accumulator, Convolution};
use remx_ir::{DType, Layout, Primitive, Result, Tuple, ensure};

use super::Tensor;

impl Tensor {
    /// Whether the elements are `U8` or `I8`.
    pub fn has_bytes(&self) -> bool {
        matches!(self.dtype(), DType::U8 | DType::I8)
    }

    /// `self · weightᵀ` along the last axis, in `dtype`.
    pub fn integer_linear(&self, weight: &Self, dtype: DType) -> Result<Self> {
        self.check_integer_factors(weight, dtype)?;
        let [outputs, inputs] = weight.dims("weight")?;
        let data = Tuple(self.shape());
        let fits = self.shape().last() == Some(&inputs);
        ensure!(fits, "a weight of shape {} does not fit data of shape {data}", Tuple(weight.shape()));
        let leading = &self.shape()[..self.rank() - 1];
        let rows = self.detach().merge_axes(0..leading.len())?.contiguous()?;
        let layout = Layout::row_major(&[rows.shape()[0], outputs])?;
        let gemm = Primitive::Gemm(Accumulator::plain(dtype));
        rows.integer_sums(gemm, &weight.detach().t()?, dtype, layout)?.replace_axes(0..1, leading)
    }

    /// [`Self::conv`] without a bias, in `dtype`.
    pub fn integer_conv(&self, filter: &Self, form: &Convolution, dtype: DType) -> Result<Self> {
        self.check_integer_factors(filter, dtype)?;
        let layout = Layout::channels_last(&self.conv_shape(filter, form)?)?;
        let conv = Primitive::Conv(form.clone(), Accumulator::plain(dtype));
        self.detach().channels_last()?.integer_sums(conv, &filter.detach(), dtype, layout)
    }

    fn check_integer_factors(&self, weight: &Self, dtype: DType) -> Result {
        ensure!(self.has_bytes(), "data is {}, but needs to be int8 or uint8", self.dtype());
        ensure!(weight.dtype() == DType::I8, "weight is {}, but needs to be int8", weight.dtype());
        ensure!(matches!(dtype, DType::I32 | DType::F32), "sums of 8-bit integers are int32 or float32, not {dtype}");
        Ok(())
    }

    fn integer_sums(&self, primitive: Primitive, weight: &Self, dtype: DType, layout: Layout) -> Result<Self> {
        if self.size() == 0 || weight.size() == 0 {
            return Self::zeros(dtype, &layout.shape);
        }
        Self::apply(primitive, &[self, weight], dtype, layout)
    }
}
