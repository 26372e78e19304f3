//! Arrays made from attributes, or from the shape of another array.

use crate::family::NoAttrs;
use crate::prelude::*;

#[derive(Attrs)]
struct Filling {
    /// The shape. In a graph, an unknown length is inferred from where the result is used.
    #[attr(default)]
    shape: List<i64>,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// The type of the result.
    #[attr(default = DType::F32)]
    dtype: DType,
    /// The value of every element, for `_full`.
    value: Option<Scalar>,
}

struct Fill(Filling, Option<i64>);

impl Signature for Fill {
    fn needs_inferred_shape(&self) -> bool {
        is_open(&self.0.shape)
    }
}

impl Operator for Fill {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let Self(Filling { shape, dtype, value, .. }, fixed) = self;
        let ((Some(value), None) | (None, Some(value))) = (*value, fixed.map(Scalar::Int)) else {
            bail!("the attribute value is required by _full, and by nothing else");
        };
        ensure!(
            args.mode.numpy_shapes || args.inferred_shape.is_some() || !is_open(shape),
            "shape {} is not fully known. For an empty axis, or none, turn on NumPy's shapes with mx.np_shape()",
            Tuple(shape)
        );
        Ok(Tensor::full(*dtype, &shape_or_inferred(shape, args)?, value)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.produce(0, Partial::from_mxnet(&self.0.shape, facts.mode.numpy_shapes))
    }
}

/// Whether a `shape` attribute may leave something to inference.
pub(crate) fn is_open(shape: &[i64]) -> bool {
    shape.is_empty() || shape.iter().any(|&len| len <= 0)
}

/// The shape that a graph inferred, or else the attribute as it stands.
pub(crate) fn shape_or_inferred(shape: &[i64], args: &Args) -> Result<Shape> {
    let literal = || shape.iter().map(|&len| usize::try_from(len).ok()).collect();
    args.inferred_shape
        .map(Shape::from)
        .or_else(literal)
        .ok_or_else(|| invalid!("shape {} has a negative length", Tuple(shape)))
}

member!(
    /// An array of zeros.
    _zeros | _zeros_without_dtype () Filling => |filling| Fill(filling, Some(0))
);
member!(
    /// An array of ones.
    _ones () Filling => |filling| Fill(filling, Some(1))
);
member!(
    /// An array with one value throughout.
    _full () Filling => |filling| Fill(filling, None)
);

#[derive(Attrs)]
struct Source {
    /// The value.
    src: Scalar,
}

member!(
    /// Writes one value to every element of `out`.
    _set_value () Source => |source| {
        Fill(Filling { shape: List::new(), _ctx: None, dtype: DType::F64, value: Some(source.src) }, None)
    }
);

/// `len` terms of `start + i · step`, each given `repeat` times. As in MXNet, integers truncate `start` and `step`.
fn progression(dtype: DType, len: usize, start: f64, step: f64, repeat: usize) -> Result<Tensor> {
    ensure!(repeat > 0, "repeat must be positive");
    let counts = Tensor::iota(len)?;
    let repeat = repeat as i64;
    if dtype.is_float() {
        return map_to(dtype, [&counts], |[i]| (i / repeat).floor() * step + start);
    }
    map_to(dtype, [&counts], |[i]| i / repeat * step as i64 + start as i64)
}

/// Evenly spaced numbers from `start` up to, but not including, `stop`.
#[derive(Attrs)]
#[op("_arange", needs_inferred_shape = self.infer_range && self.stop.is_none())]
struct Arange {
    /// The first number. Without `stop`, the range runs from 0 to this.
    start: f64,
    /// Where the range ends.
    stop: Option<f64>,
    /// The spacing.
    #[attr(default = 1.0)]
    step: f64,
    /// How many times each number is given.
    #[attr(default = 1)]
    repeat: usize,
    /// In a graph without `stop`, infer the length from where the result is used.
    #[attr(default = false)]
    infer_range: bool,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// The type of the result.
    #[attr(default = DType::F32)]
    dtype: DType,
}

impl Operator for Arange {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        if self.needs_inferred_shape() {
            let Some(&[len]) = args.inferred_shape else { bail!("with infer_range, the graph must give the length") };
            return Ok(progression(self.dtype, len, self.start, self.step, self.repeat)?.into());
        }
        let (start, stop) = self.stop.map_or((0.0, self.start), |stop| (self.start, stop));
        let count = ((stop - start) / self.step).ceil();
        ensure!(count.is_finite(), "the range from {start} to {stop} in steps of {} has no end", self.step);
        Ok(progression(self.dtype, (count as usize).saturating_mul(self.repeat), start, self.step, self.repeat)?.into())
    }
}

/// Evenly spaced numbers, with the shape of an array or the length of one of its axes.
#[derive(Attrs)]
#[op("_contrib_arange_like", alias = "_npx_arange_like", inputs(data))]
struct ArangeLike {
    /// The first number.
    #[attr(default = 0.0)]
    start: f64,
    /// The spacing.
    #[attr(default = 1.0)]
    step: f64,
    /// How many times each number is given.
    #[attr(default = 1)]
    repeat: usize,
    /// The result lives where the data does.
    _ctx: Hint,
    /// The axis whose length the result has.
    axis: Option<isize>,
}

impl Operator for ArangeLike {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let shape = self.axis.map_or(Ok(x.shape()), |axis| x.axis(axis).map(|axis| &x.shape()[axis..=axis]))?;
        Ok(progression(x.dtype(), shape.iter().product(), self.start, self.step, self.repeat)?.reshape(shape)?.into())
    }
}

/// `count` evenly spaced numbers from `start` to `stop`, which is the last of them only if `endpoint`.
pub(crate) fn evenly_spaced(dtype: DType, start: f64, stop: f64, count: usize, endpoint: bool) -> Result<Tensor> {
    let steps = count.saturating_sub(endpoint.into()).max(1) as f64;
    let step = (stop - start) / steps;
    // Floats that are made from the counts are computed in `F64`, whatever type they are stored in.
    let real = if dtype.is_float() { dtype } else { DType::F64 };
    map_to(real, [&Tensor::iota(count)?], |[i]| i.eq(steps).select(stop, i * step + start))?.cast(dtype)
}

/// A given count of evenly spaced numbers.
#[derive(Attrs)]
#[op("_linspace")]
struct Linspace {
    /// The first number.
    start: f64,
    /// Where the range ends.
    stop: f64,
    /// How many numbers there are.
    num: usize,
    /// Make `stop` the last number. Otherwise it would be the next.
    #[attr(default = true)]
    endpoint: bool,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// The type of the result.
    #[attr(default = DType::F32)]
    dtype: DType,
}

impl Operator for Linspace {
    fn lower(&self, _: &Args) -> Result<Outputs> {
        Ok(evenly_spaced(self.dtype, self.start, self.stop, self.num, self.endpoint)?.into())
    }
}

/// Gives some numbers that describe a shape.
struct Describe(fn(&[usize]) -> Shape);

impl Signature for Describe {
    fn output_type(&self, _: usize) -> Typing {
        Typing::Fixed(DType::I64)
    }
}

impl Operator for Describe {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(Tensor::vector(&self.0(args[0].shape()).iter().map(|&len| len as i64).collect::<Vec<_>>())?.into())
    }
}

member!(
    /// The shape of an array, as `int64`.
    shape_array | _npx_shape_array (data) NoAttrs => |_| Describe(Shape::from_slice)
);
member!(
    /// The number of elements in an array, as `int64`.
    size_array (data) NoAttrs => |_| Describe(|shape| smallvec![shape.iter().product()])
);
