//! Operators that make tensors from shapes, numbers and chance.
//!
//! ONNX leaves the generator of random numbers to the runtime. Here it is the one that `mx.random.seed` sets, so a
//! node that would draw with a seed of its own is refused.

use remx_tensor::primitive::Distribution;

use super::positions;
use super::prelude::*;

operators! {
    Bernoulli "p -> dtype|p" Bernoulli Impure = Bernoulli::lower;
    ConstantOfShape "shape:value value?:fixed -> value|float32" Plain = |_, call| constant_of_shape(call);
    Dropout "x ratio?:value training?:value -> x bool" Dropout Impure = dropout;
    EyeLike "x:shape -> dtype|x" Eye = Eye::lower;
    OneHot "indices depth:value values:fixed -> values" OneHot = OneHot::lower;
    RandomNormal "-> dtype|float32" Normal Impure = Normal::lower;
    RandomNormalLike "x:shape -> dtype|x" Normal Impure = Normal::lower;
    RandomUniform "-> dtype|float32" Uniform Impure = Uniform::lower;
    RandomUniformLike "x:shape -> dtype|x" Uniform Impure = Uniform::lower;
    Range "start:value limit:value delta:value -> start" Range = range;
    Trilu "x k?:fixed -> x" Trilu = Trilu::lower;
}

fn constant_of_shape(call: &Call) -> Result<Tensor> {
    let value = call.get(1).map_or_else(|| Tensor::zeros(DType::F32, &[]), |value| value.reshape(&[]))?;
    value.broadcast_to(&call.lens(0)?)
}

#[derive(Attrs)]
struct Range {
    /// The type in which 16-bit floats are computed.
    #[attr(default = DType::F32)]
    stash_type: DType,
}

fn range(form: &Range, call: &Call) -> Result<Tensor> {
    fn bounds<T: Element>(call: &Call) -> Result<[T; 3]> {
        let [start, limit, delta] = [0, 1, 2].map(|at| call.number(at).map(Option::unwrap_or_default));
        let delta = delta?;
        ensure!(delta != T::default(), "delta cannot be zero");
        Ok([start?, limit?, delta])
    }
    let dtype = call[0].dtype();
    if dtype.is_float() {
        let Range { stash_type } = *form;
        ensure!(stash_type.is_float(), "stash_type is {stash_type}, but needs to be a floating-point type");
        let [start, limit, delta] = bounds::<f64>(call)?;
        let count = ((limit - start) / delta).ceil() as usize;
        let working = if dtype.size() == 2 { stash_type.real() } else { dtype };
        return map_to(working, [&Tensor::iota(count)?], |[at]| at * delta + start)?.cast(dtype);
    }
    let [start, limit, delta] = bounds::<i64>(call)?;
    let distance = if (limit > start) == (delta > 0) { limit.abs_diff(start) } else { 0 };
    let count = distance.div_ceil(delta.unsigned_abs()) as usize;
    map_to(dtype, [&Tensor::iota(count)?], |[at]| at * delta + start)
}

/// For each element of a matrix, how far it lies above the diagonal.
fn diagonals(shape: &[usize]) -> Result<Tensor> {
    let &[.., rows, columns] = shape else { bail!("data of shape {} needs at least 2 dimensions", Tuple(shape)) };
    positions(columns, 1, 2)?.sub(&positions(rows, 0, 2)?)
}

#[derive(Attrs)]
struct Eye {
    dtype: Option<DType>,
    #[attr(default)]
    k: i64,
}

impl Eye {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let diagonals = diagonals(&call[0].dims::<2>("data")?)?;
        map_to(self.dtype.unwrap_or(call[0].dtype()), [&diagonals], |[diagonal]| diagonal.eq(self.k))
    }
}

#[derive(Attrs)]
struct Trilu {
    #[attr(default = true)]
    upper: bool,
}

impl Trilu {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let k = call.get(1).map_or_else(|| Tensor::zeros(DType::I64, &[]), |k| k.reshape(&[]))?;
        let is_kept = map_to(DType::Bool, [&diagonals(call[0].shape())?, &k], |[diagonal, k]| {
            if self.upper { diagonal.ge(k) } else { diagonal.le(k) }
        })?;
        call[0].zip(&is_kept, |x, is_kept| is_kept.select(x, 0.0))
    }
}

#[derive(Attrs)]
struct OneHot {
    #[attr(default = -1)]
    axis: isize,
}

impl OneHot {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let rank = call[0].rank() + 1;
        let axis = Tensor::axis_among(self.axis, rank)?;
        let depth = call.len(1)?.unwrap_or_default();
        let indices = call[0].detach().cast(DType::I64)?.expand_dims(axis)?;
        let is_on = map_to(DType::Bool, [&indices, &positions(depth, axis, rank)?], |[index, at]| {
            index.lt(0_i64).select(index + depth as i64, index).eq(at)
        })?;
        let values = call[2].reshape(&[2])?.split(0, [1, 1])?;
        map([&values[0], &values[1], &is_on], |[off, on, is_on]| is_on.select(on, off))
    }
}

/// Samples of a stated type and shape, or of those of the input, put through `offset + factor · sample`.
fn sample(call: &Call, of: Distribution, dtype: Option<DType>, shape: &[usize], line: [f64; 2]) -> Result<Tensor> {
    let dtype = dtype.or(call.get(0).map(Tensor::dtype)).unwrap_or_default();
    let samples = random::sample(of, dtype, call.get(0).map_or(shape, Tensor::shape))?;
    map_to(dtype, [&samples], |[sample]| line[0] + sample * line[1])
}

fn refuse_seed(seed: Option<f64>) -> Result {
    ensure!(seed.is_none(), "a node cannot have its own seed. Remove that attribute, and call mx.random.seed");
    Ok(())
}

#[derive(Attrs)]
struct Normal {
    dtype: Option<DType>,
    #[attr(default)]
    shape: Dims,
    #[attr(default = 0.0)]
    mean: f64,
    #[attr(default = 1.0)]
    scale: f64,
    seed: Option<f64>,
}

impl Normal {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        refuse_seed(self.seed)?;
        sample(call, Distribution::Normal, self.dtype, &self.shape, [self.mean, self.scale])
    }
}

#[derive(Attrs)]
struct Uniform {
    dtype: Option<DType>,
    #[attr(default)]
    shape: Dims,
    #[attr(default = 0.0)]
    low: f64,
    #[attr(default = 1.0)]
    high: f64,
    seed: Option<f64>,
}

impl Uniform {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        refuse_seed(self.seed)?;
        sample(call, Distribution::Uniform, self.dtype, &self.shape, [self.low, self.high - self.low])
    }
}

#[derive(Attrs)]
struct Bernoulli {
    dtype: Option<DType>,
    seed: Option<f64>,
}

impl Bernoulli {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        refuse_seed(self.seed)?;
        let chance = call[0].detach();
        let draws = random::sample(Distribution::Uniform, chance.dtype(), chance.shape())?;
        map_to(self.dtype.unwrap_or(chance.dtype()), [&draws, &chance], |[draw, chance]| draw.lt(chance))
    }
}

#[derive(Attrs)]
struct Dropout {
    seed: Option<f64>,
}

fn dropout(own: &Dropout, call: &Call) -> Result<Outputs> {
    let x = &call[0];
    let ratio = call.number(1)?.unwrap_or(0.5);
    if !call.mode.training && call.number::<i64>(2)?.unwrap_or(0) == 0 {
        return Ok(smallvec![x.clone(), Tensor::full(DType::Bool, x.shape(), 1_i64)?]);
    }
    ensure!((0.0..1.0).contains(&ratio), "ratio is {ratio}, but needs to be from 0 to below 1");
    if ratio > 0.0 {
        refuse_seed(own.seed)?;
    }
    let draws = random::sample(Distribution::Uniform, DType::F32, x.shape())?;
    let is_kept = map_to(DType::Bool, [&draws], |[draw]| draw.ge(ratio))?;
    Ok(smallvec![x.zip(&is_kept, |x, is_kept| is_kept.select(x / (1.0 - ratio), 0.0))?, is_kept])
}
