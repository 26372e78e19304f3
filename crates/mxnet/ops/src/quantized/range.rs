//! MXNet's quantized values: integers that travel with the two ends of the range of real numbers that they stand for.
//!
//! Zero stands for zero, so only the range's reach matters, which is the larger magnitude of its ends. MXNet's oneDNN
//! operators divide the reach into half a step more than the largest integer.

use remx_tensor::sum_many;

use crate::prelude::*;

/// The range that calibration found for a result.
#[derive(Attrs)]
pub struct Calibration {
    /// The lowest value that calibration saw.
    pub min_calib_range: Option<f64>,
    /// The highest value that calibration saw.
    pub max_calib_range: Option<f64>,
}

impl Calibration {
    pub fn range(&self) -> Option<(f64, f64)> {
        self.min_calib_range.zip(self.max_calib_range)
    }

    /// The reach of the range, if both ends are given.
    pub fn reach(&self) -> Result<Option<Tensor>> {
        let Some((low, high)) = self.range() else { return Ok(None) };
        ensure!(low.is_finite() && high.is_finite(), "the calibrated range, from {low} to {high}, needs to be finite");
        Tensor::full(DType::F32, &[], low.abs().max(high.abs())).map(Some)
    }
}

/// The lowest and the highest value of `I8`, `U8` or `I32`.
pub fn limits(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::I8 => (-128.0, 127.0),
        DType::U8 => (0.0, 255.0),
        _ => (i32::MIN.into(), i32::MAX.into()),
    }
}

/// The steps that a reach is divided into.
pub fn steps(dtype: DType) -> f64 {
    limits(dtype).1 + 0.5
}

/// The nearest value that a type of integers holds, with ties to even.
pub fn nearest(x: Expr<'_>, dtype: DType) -> Expr<'_> {
    let (low, high) = limits(dtype);
    x.clamp(low, high).round_even()
}

/// The largest magnitude, with no axes.
pub fn largest_magnitude(x: &Tensor) -> Result<Tensor> {
    if x.size() == 0 {
        return Tensor::zeros(x.dtype(), &[]);
    }
    x.detach().map(|x| x.abs())?.reduce(Reducer::Max, &Dims::from_iter(0..x.rank()))?.reshape(&[])
}

/// `value`, which has no axes, or an error if `x` holds NaN or infinity. In a fixed range those would become ordinary
/// integers, and a model would give a plausible answer where its `float32` twin gives NaN.
pub fn if_finite(x: &Tensor, value: &Tensor) -> Result<Tensor> {
    let [zero] = sum_many([x], &[], |[x]| [x * 0.0])?;
    let word = |name: &str, _, _: &_| invalid!("{name} holds NaN or infinity, which no eight-bit integer stands for");
    let zero = crate::host::check_range("the data of a quantized layer", &zero, 0.0..=0.0_f64, word)?;
    map_to(DType::F32, [value, &zero], |[value, zero]| value + zero)
}

/// Integers, and the reach of their range, which has no axes.
pub struct Ranged {
    pub values: Tensor,
    pub reach: Tensor,
}

impl Ranged {
    /// `ends` are the lowest and the highest value.
    pub fn new(values: &Tensor, ends: &[Tensor]) -> Result<Self> {
        let [low, high] = [0, 1].map(|end| ends[end].detach().cast(DType::F32)?.reshape(&[]));
        Ok(Self { values: values.detach(), reach: low?.zip(&high?, |low, high| low.abs().max(high.abs()))? })
    }

    /// The integers nearest to real numbers, for a reach of this many steps.
    pub fn encode(x: &Tensor, dtype: DType, reach: Tensor, steps: f64) -> Result<Self> {
        let per_unit = reach.map(|reach| reach.select(steps / reach, 0.0))?;
        let x = x.detach().cast(dtype.real())?;
        let values = map_to(dtype, [&x, &per_unit], |[x, per_unit]| nearest(x * per_unit, dtype))?;
        Ok(Self { values, reach })
    }

    /// Sums of products of the integers of two operands. Here MXNet leaves out the half step.
    pub fn products(values: Tensor, a: &Self, b: &Self) -> Result<Self> {
        let [most_a, most_b, most] = [a.values.dtype(), b.values.dtype(), DType::I32].map(|dtype| limits(dtype).1);
        Ok(Self { values, reach: a.reach.zip(&b.reach, |a, b| a / most_a * (b / most_b) * most)? })
    }

    /// The real number that 1 stands for.
    pub fn step(&self) -> Result<Tensor> {
        self.reach.map(|reach| reach / steps(self.values.dtype()))
    }

    /// The real numbers.
    pub fn decode(&self) -> Result<Tensor> {
        map_to(DType::F32, [&self.values, &self.step()?], |[value, step]| value * step)
    }

    /// The integers and the two ends. The range of `uint8` starts at zero, whatever was calibrated.
    pub fn outputs(self) -> Result<Outputs> {
        let high = self.reach.reshape(&[1])?;
        let low = if self.values.dtype() == DType::U8 { high.full_like(0.0) } else { high.map(|high| -high) }?;
        Ok(smallvec![self.values, low, high])
    }
}
