//! The operators that MXNet built on intgemm, which Sockeye uses. A magnitude `maxabs` is divided into 127 steps.
//!
//! A prepared weight is row-major here, on every CPU. The kernels pack it themselves, and take any size.

use super::range::largest_magnitude;
use super::twin;
use crate::prelude::*;

fn quantize(x: &Tensor, maxabs: &Tensor) -> Result<Tensor> {
    ensure!(x.dtype().is_float(), "the values to quantize are {}, but need to be float32", x.dtype());
    let per_unit = maxabs.detach().reshape(&[])?.map(|maxabs| maxabs.select(127.0 / maxabs, 0.0))?;
    map_to(DType::I8, [&x.detach(), &per_unit], |[x, per_unit]| (x * per_unit).clamp(-127.0, 127.0).round_even())
}

fn check_prepared(weight: &Tensor) -> Result {
    ensure!(weight.dtype() == DType::I8, "weight is {}, but needs to be int8", weight.dtype());
    Ok(())
}

/// The largest magnitude, in an array of shape (1,).
#[derive(Attrs)]
#[op("_contrib_intgemm_maxabsolute", alias = "_npx_intgemm_maxabsolute", inputs(data))]
struct MaxAbsolute {}

impl Operator for MaxAbsolute {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(largest_magnitude(&args[0])?.reshape(&[1])?.into())
    }
}

/// The `int8` nearest to `data · 127 / maxabs`, from -127 to 127.
#[derive(Attrs)]
#[op(
    "_contrib_intgemm_prepare_data",
    alias = "_npx_intgemm_prepare_data",
    inputs(data(dtype = Fixed(DType::F32)), maxabs(dtype = Fixed(DType::F32))),
    output_types = [Fixed(DType::I8)]
)]
struct PrepareData {}

impl Operator for PrepareData {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(quantize(&args[0], &args[1])?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(1, [1])?;
        facts.same([0])
    }
}

/// A weight for `intgemm_fully_connected`, quantized as `intgemm_prepare_data` does it.
#[derive(Attrs)]
#[op(
    "_contrib_intgemm_prepare_weight",
    alias = "_npx_intgemm_prepare_weight",
    inputs(weight(dtype = Any), maxabs(unless = self.already_quantized, dtype = Fixed(DType::F32))),
    output_types = [Fixed(DType::I8)]
)]
struct PrepareWeight {
    /// The weight is `int8` already, and there is no `maxabs`.
    #[attr(default = false)]
    already_quantized: bool,
}

impl Operator for PrepareWeight {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        if self.already_quantized {
            check_prepared(&args[0])?;
            return Ok(args[0].detach().into());
        }
        Ok(quantize(&args[0], &args[1])?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(1, [1])?;
        facts.same([0])
    }
}

/// Some rows of a prepared weight, which are the weight of those outputs alone.
#[derive(Attrs)]
#[op(
    "_contrib_intgemm_take_weight",
    alias = "_npx_intgemm_take_weight",
    inputs(weight(dtype = Fixed(DType::I8)), indices(dtype = Fixed(DType::I32))),
    output_types = [Fixed(DType::I8)]
)]
struct TakeWeight {}

impl Operator for TakeWeight {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        check_prepared(&args[0])?;
        Ok(args[0].detach().take(0, &args[1], Bounds::Raise)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(0, Partial::of_rank(2))?;
        facts.require(1, Partial::of_rank(1))
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum OutType {
    Float32,
    Int32,
}

/// `data · weightᵀ · scaling + bias`, with exact sums of `int8` products.
///
/// Real data is first quantized with its own largest magnitude, for which `scaling` then need not account.
#[derive(Attrs)]
#[op(
    "_contrib_intgemm_fully_connected",
    alias = "_npx_intgemm_fully_connected",
    inputs(
        data(dtype = Any),
        weight(dtype = Fixed(DType::I8)),
        scaling(when = self.out_type == OutType::Float32, dtype = Fixed(DType::F32)),
        bias(unless = self.no_bias, dtype = Any)
    ),
    output_types = [Fixed(self.dtype())]
)]
struct FullyConnected {
    /// The number of output features.
    num_hidden: usize,
    /// Leave out the bias input.
    #[attr(default = false)]
    no_bias: bool,
    /// Treat every axis after the first as features, and not the last alone.
    #[attr(default = true)]
    flatten: bool,
    /// The type of the result and of the bias. With `int32` there is no `scaling`.
    #[attr(default = OutType::Float32)]
    out_type: OutType,
}

impl FullyConnected {
    fn dtype(&self) -> DType {
        if self.out_type == OutType::Int32 { DType::I32 } else { DType::F32 }
    }
}

impl Operator for FullyConnected {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = if self.flatten { args[0].flatten_from(1)? } else { args[0].clone() };
        let maxabs = x.dtype().is_float().then(|| largest_magnitude(&x)?.cast(DType::F32)).transpose()?;
        let bytes = maxabs.as_ref().map_or(Ok(x.clone()), |maxabs| quantize(&x, maxabs))?;
        let mut y = bytes.integer_linear(&args[1], self.dtype())?;
        if self.out_type == OutType::Float32 {
            let mut scaling = args[2].detach().reshape(&[])?;
            if let Some(maxabs) = maxabs {
                scaling = scaling.zip(&maxabs, |scaling, maxabs| scaling * (maxabs / 127.0))?;
            }
            y = y.mul(&scaling)?;
        }
        if self.no_bias {
            return Ok(y.into());
        }
        let bias = args[args.len() - 1].detach().flatten()?;
        y.check_same_dtype(&bias).map_err(|error| error.within("out_type and bias"))?;
        let y = match self.out_type {
            OutType::Float32 => y.add(&bias)?,
            OutType::Int32 => twin::checked_sums(&map_to(DType::F64, [&y, &bias], |[sum, bias]| sum + bias)?)?,
        };
        Ok(y.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let data = facts.input(0);
        let units = Some(self.num_hidden);
        facts.require(1, [units, if self.flatten { data.size_from(1) } else { data.dim(-1) }])?;
        let is_scaled = self.out_type == OutType::Float32;
        if is_scaled {
            facts.require(2, [1])?;
        }
        let bias = 2 + usize::from(is_scaled);
        let is_column = facts.input(bias).rank() == Some(2);
        facts.require(bias, if is_column { Partial::from([units, Some(1)]) } else { [units].into() })
    }
}
