//! Conversions to MXNet's quantized values.

use super::range::{Calibration, Ranged, if_finite, largest_magnitude, limits, nearest, steps};
use crate::prelude::*;

#[derive(Choice, Clone, Copy)]
enum OutType {
    Auto,
    Int8,
    Uint8,
}

impl OutType {
    fn dtype(self, low: Option<f64>, high: Option<f64>) -> DType {
        match self {
            Self::Auto if high.is_some() && low >= Some(0.0) => DType::U8,
            Self::Uint8 => DType::U8,
            _ => DType::I8,
        }
    }
}

/// The nearest eight-bit integers, and the two ends of the range that they stand for.
///
/// Without a calibrated range, that of the data is taken. Data that is `int8` or `uint8` already passes unchanged.
/// NaN and infinity are an error.
#[derive(Attrs)]
#[op("_contrib_quantize_v2", alias = "_npx_contrib_quantize_v2", inputs(data), outputs = 3)]
struct Quantize {
    /// The type of the integers. `auto` is `uint8` for a calibrated range with no negative numbers, and else `int8`.
    #[attr(default = OutType::Int8)]
    out_type: OutType,
    /// The lowest value that calibration saw.
    min_calib_range: Option<f64>,
    /// The highest value that calibration saw.
    max_calib_range: Option<f64>,
}

impl Operator for Quantize {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let &Self { out_type, min_calib_range, max_calib_range } = self;
        let calibrated = Calibration { min_calib_range, max_calib_range }.reach()?;
        let x = args[0].detach();
        if x.has_bytes() {
            let reach = calibrated.map_or_else(|| Tensor::full(DType::F32, &[], limits(x.dtype()).1), Ok)?;
            return Ranged { values: x, reach }.outputs();
        }
        let x = x.cast(DType::F32)?;
        let dtype = out_type.dtype(min_calib_range, max_calib_range);
        let reach = calibrated.map_or_else(|| largest_magnitude(&x), Ok)?;
        Ranged::encode(&x, dtype, if_finite(&x, &reach)?, steps(dtype))?.outputs()
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.same([0])
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        let own = self.out_type.dtype(self.min_calib_range, self.max_calib_range);
        outputs[0] = inputs[0].filter(|dtype| matches!(dtype, DType::I8 | DType::U8)).or(Some(own));
        outputs[1..].fill(Some(DType::F32));
        true
    }
}

/// Narrows the `int32` result of a quantized operator to eight bits, and gives the two ends of the new range.
///
/// Without a calibrated range, that of the data is taken.
#[derive(Attrs)]
#[op(
    "_contrib_requantize",
    alias = "_npx_requantize",
    inputs(
        data(dtype = Fixed(DType::I32)),
        min_range(dtype = Fixed(DType::F32)),
        max_range(dtype = Fixed(DType::F32))
    ),
    outputs = 3,
    output_types = [Fixed(self.out_type.dtype(self.min_calib_range, self.max_calib_range)), Fixed(DType::F32)]
)]
struct Requantize {
    /// The type of the integers. `auto` is `uint8` for a calibrated range with no negative numbers, and else `int8`.
    #[attr(default = OutType::Int8)]
    out_type: OutType,
    /// The lowest value that calibration saw.
    min_calib_range: Option<f64>,
    /// The highest value that calibration saw.
    max_calib_range: Option<f64>,
}

impl Operator for Requantize {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let &Self { out_type, min_calib_range, max_calib_range } = self;
        ensure!(args[0].dtype() == DType::I32, "data is {}, but needs to be int32", args[0].dtype());
        let x = Ranged::new(&args[0], &args[1..])?.decode()?;
        let calibrated = Calibration { min_calib_range, max_calib_range }.reach()?;
        let dtype = out_type.dtype(min_calib_range, max_calib_range);
        // MXNet leaves out the half step here, even with oneDNN.
        Ranged::encode(&x, dtype, calibrated.map_or_else(|| largest_magnitude(&x), Ok)?, limits(dtype).1)?.outputs()
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        (1..3).try_for_each(|end| facts.require(end, [1]))?;
        facts.same([0])
    }
}

/// The `uint8` nearest to `data · scale + shift`, then `scale` and `shift`, which spread a range from 0 to 255.
///
/// Without a calibrated range, that of the data is taken. `uint8` data passes unchanged, and `int8` is raised by 128.
#[derive(Attrs)]
#[op(
    "_contrib_quantize_asym",
    inputs(data(dtype = Any)),
    outputs = 3,
    output_names = ["output", "scale", "shift"],
    output_types = [Fixed(DType::U8), Fixed(DType::F32)]
)]
struct QuantizeAsymmetric {
    /// The lowest value that calibration saw.
    min_calib_range: Option<f64>,
    /// The highest value that calibration saw.
    max_calib_range: Option<f64>,
}

impl Operator for QuantizeAsymmetric {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = args[0].detach().cast(DType::F32)?;
        let known = match args[0].has_bytes() {
            true => Some(limits(args[0].dtype())),
            false => self.min_calib_range.zip(self.max_calib_range),
        };
        let [low, high] = match known {
            Some((low, high)) => [low, high].map(|end| Tensor::full(DType::F32, &[], end)),
            None => [Reducer::Min, Reducer::Max].map(|how| x.flatten()?.reduce(how, &[0])?.reshape(&[])),
        };
        let [scale, shift] = map_many([&low?, &high?], |[low, high]| {
            let scale = (high - low).select(255.0 / (high - low), 1.0);
            [scale, 255.0 - high * scale]
        })?;
        let bytes = map_to(DType::U8, [&x, &scale, &shift], |[x, scale, shift]| nearest(x * scale + shift, DType::U8))?;
        Ok(smallvec![bytes, scale.reshape(&[1])?, shift.reshape(&[1])?])
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.same([0])
    }
}
