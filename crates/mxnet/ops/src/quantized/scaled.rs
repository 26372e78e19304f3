//! The operators that remx's own quantizer writes. Their weights are `int8`, with a scale for each output channel.
//!
//! Layers give `float32`, so all that lies between them stays as the user wrote it. The compiler joins it, and the
//! rounding for the next layer, into the epilogue.

use remx_tensor::operator::{AttrInfo, Definition, InputInfo, Table, register};

use super::range::{if_finite, limits, nearest};
use super::twin;
use crate::nn::{convolution::Convolution, dense::FullyConnected};
use crate::prelude::*;
use crate::tensor::indexing::Embedding;

/// The eight-bit integers nearest to `data / scale + zero_point`. Those beyond the type become its ends.
///
/// NaN and infinity are an error.
#[derive(Attrs)]
#[op("_remx_quantize", inputs(data(dtype = Fixed(DType::F32))))]
struct Quantize {
    /// The real number that one step stands for.
    scale: f64,
    /// The integer that stands for zero.
    #[attr(default = 0)]
    zero_point: i64,
    /// `int8` or `uint8`.
    dtype: DType,
    /// Leave out the search for NaN and infinity, which would keep this from joining the epilogue of a layer.
    #[attr(default = false)]
    assume_finite: bool,
}

impl Quantize {
    fn encode<'p>(&self, steps: Expr<'p>) -> Expr<'p> {
        nearest(if self.zero_point == 0 { steps } else { steps + self.zero_point as f64 }, self.dtype)
    }
}

impl Operator for Quantize {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let &Self { scale, dtype, assume_finite, .. } = self;
        ensure!(matches!(dtype, DType::I8 | DType::U8), "dtype is {dtype}, but needs to be int8 or uint8");
        ensure!(scale > 0.0 && scale.is_finite(), "scale is {scale}, but needs to be positive");
        let x = args[0].detach().cast(DType::F32)?;
        let bytes = if assume_finite {
            map_to(dtype, [&x], |[x]| self.encode(x * scale.recip()))?
        } else {
            let per_unit = if_finite(&x, &Tensor::full(DType::F32, &[], scale.recip())?)?;
            map_to(dtype, [&x, &per_unit], |[x, per_unit]| self.encode(x * per_unit))?
        };
        Ok(bytes.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

/// `data + residual · scale`, broadcast, for a residual of eight-bit integers.
#[derive(Attrs)]
#[op(
    "_remx_quantized_add",
    inputs(data(dtype = Fixed(DType::F32)), residual(dtype = Any)),
    output_types = [Fixed(DType::F32)]
)]
struct AddResidual {
    /// The real number that one step of the residual stands for.
    scale: f64,
}

impl Operator for AddResidual {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(map_to(DType::F32, [&args[0], &args[1].detach()], |[x, residual]| x + residual * self.scale)?.into())
    }
}

const SCALE: usize = 2;
const BIAS: usize = 3;

/// What a layer takes besides the attributes of its twin.
#[derive(Attrs)]
struct Extra {
    /// Real data is never negative, so it becomes `uint8`, which has twice the steps.
    #[attr(default = false)]
    unsigned: bool,
}

/// A twin's attributes, and then the one of [`Extra`].
const fn with_extra<const N: usize>(twin: &[AttrInfo]) -> [AttrInfo; N] {
    let mut all = [const { AttrInfo { ..Extra::ATTRS[0] } }; N];
    let mut at = 0;
    while at < twin.len() {
        all[at] = AttrInfo { ..twin[at] };
        at += 1;
    }
    all
}

struct Layer {
    twin: Op,
    has_bias: bool,
    /// The type that real data is quantized to.
    dtype: DType,
}

impl Layer {
    fn build(twin: &str, attrs: &Attrs) -> Result<Box<dyn Operator>> {
        let dtype = if Extra::read(attrs)?.unsigned { DType::U8 } else { DType::I8 };
        let mut attrs = attrs.clone();
        attrs.remove("unsigned");
        let twin = Op::new(twin, attrs)?;
        Ok(Box::new(Self { has_bias: twin.inputs().len() > 2, twin, dtype }))
    }

    /// Real data as bytes, with a step for each example of a convolution, or for each row of a fully connected layer.
    fn quantize(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let dtype = self.dtype;
        let mut x = x.cast(DType::F32)?;
        let mut axes: Dims = (1..x.rank()).collect();
        if self.twin.name() == "FullyConnected" {
            x = twin::rows(&self.twin, &x)?;
            axes = smallvec![x.axis(-1)?];
        }
        let step = x.map(|x| x.abs())?.reduce(Reducer::Max, &axes)?.map(|reach| reach.max(0.0) / limits(dtype).1)?;
        let per_unit = step.map(|step| step.select(1.0 / step, 0.0))?;
        Ok((map_to(dtype, [&x, &per_unit], |[x, per_unit]| nearest(x * per_unit, dtype))?, step))
    }
}

impl Signature for Layer {
    fn count(&self, input: usize) -> usize {
        usize::from(input != BIAS || self.has_bias)
    }

    fn output_type(&self, _: usize) -> Typing {
        Typing::Fixed(DType::F32)
    }
}

impl Operator for Layer {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [x, weight, scale] = [0, 1, SCALE].map(|input| args[input].detach());
        if self.twin.name() == "Embedding" {
            let rows = weight.take(0, &x, Bounds::Clip)?;
            let scales = scale.take(0, &x, Bounds::Clip)?.expand_dims(x.rank())?;
            return Ok(map_to(DType::F32, [&rows, &scales], |[row, scale]| row * scale)?.into());
        }
        let (bytes, step) =
            if x.has_bytes() { (x, None) } else { self.quantize(&x).map(|(x, step)| (x, Some(step)))? };
        let (sums, axis) = twin::sums(&self.twin, &bytes, &weight, DType::F32)?;
        let spread = |vector: &Tensor| vector.detach().flatten()?.along(axis, sums.rank());
        let mut y = sums.mul(&spread(&scale)?)?;
        if let Some(step) = step {
            y = y.mul(&step)?;
        }
        if self.has_bias {
            y = y.add(&spread(&args[BIAS])?)?;
        }
        Ok(y.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        twin::infer(&self.twin, facts, [0, 1, BIAS].into_iter().take(2 + usize::from(self.has_bias)))?;
        facts.require(SCALE, [facts.input(1).dim(0)])
    }
}

const INPUTS: &[InputInfo] = &[
    InputInfo::plain("data").typed(Typing::Any),
    InputInfo::plain("weight").typed(Typing::Fixed(DType::I8)),
    InputInfo::plain("scale").typed(Typing::Fixed(DType::F32)),
    InputInfo::plain("bias").typed(Typing::Fixed(DType::F32)),
];

register!(Definition {
    name: "_remx_quantized_conv",
    aliases: &[],
    doc: "`Convolution` with an `int8` weight, whose exact sums are multiplied by `scale` before the bias is added.\n\n\
        Real data is first quantized, with a range for each example.",
    inputs: INPUTS,
    attrs: Some(&with_extra::<{ Convolution::ATTRS.len() + 1 }>(Convolution::ATTRS)),
    build: |attrs| Layer::build("Convolution", attrs),
});
register!(Definition {
    name: "_remx_quantized_fully_connected",
    aliases: &[],
    doc: "`FullyConnected` with an `int8` weight. Its exact sums are multiplied by `scale`, and then get the bias.\n\n\
        Real data is first quantized, with a range for each row.",
    inputs: INPUTS,
    attrs: Some(&with_extra::<{ FullyConnected::ATTRS.len() + 1 }>(FullyConnected::ATTRS)),
    build: |attrs| Layer::build("FullyConnected", attrs),
});
register!(Definition {
    name: "_remx_quantized_embedding",
    aliases: &[],
    doc: "`Embedding` with an `int8` weight, each of whose rows is multiplied by its `scale`.",
    inputs: INPUTS.split_at(BIAS).0,
    attrs: Some(Embedding::ATTRS),
    build: |attrs| Layer::build("Embedding", attrs),
});
