//! Replacing elements: by a limit, by a rounded value, or from another array.

use super::promotion::{floating, promoted, with_number};
use crate::prelude::*;

const INFINITY: f64 = f64::INFINITY;

#[derive(Attrs)]
struct Limits {
    /// The lowest result.
    a_min: Scalar,
    /// The highest result.
    a_max: Scalar,
}

#[derive(Attrs)]
struct Decimals {
    /// The number of digits to keep after the point. It may be negative.
    #[attr(default = 0)]
    decimals: i64,
}

#[derive(Attrs)]
struct Replacements {
    /// Whether the caller keeps the input.
    _copy: Hint,
    /// What NaN becomes.
    #[attr(default = 0.0)]
    nan: f64,
    /// What positive infinity becomes. By default, the largest finite value.
    posinf: Option<f64>,
    /// What negative infinity becomes. By default, the smallest finite value.
    neginf: Option<f64>,
}

#[derive(Attrs)]
struct Otherwise {
    /// The number that stands for the missing array.
    #[attr(default = Scalar::Int(0))]
    scalar: Scalar,
}

#[derive(Attrs)]
struct Alternatives {
    /// The result where the condition holds.
    #[attr(default = 0.0)]
    x: f64,
    /// The result elsewhere.
    #[attr(default = 0.0)]
    y: f64,
}

impl Limits {
    fn result(&self, dtype: DType) -> DType {
        let is_whole = |limit: &Scalar| limit.cast::<f64>().trunc() == limit.cast::<f64>();
        if [self.a_min, self.a_max].iter().all(is_whole) { dtype } else { floating(dtype) }
    }

    fn clip(&self, args: &Args) -> Result<Tensor> {
        map_to(self.result(args[0].dtype()), [&args[0]], |[x]| x.clamp(self.a_min, self.a_max))
    }
}

fn around(Decimals { decimals }: &Decimals, args: &Args) -> Result<Tensor> {
    let x = &args[0];
    let scale = 10_f64.powf(decimals.unsigned_abs() as f64);
    if *decimals < 0 {
        map_to(x.dtype(), [&x.to_real()?], |[x]| (x / scale).round_even() * scale)
    } else if x.dtype().is_float() {
        x.map(|x| (x * scale).round_even() / scale)
    } else {
        Ok(x.clone())
    }
}

fn nan_to_num(given: &Replacements, args: &Args) -> Result<Tensor> {
    let largest = match args[0].dtype() {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => return Ok(args[0].clone()),
    };
    let high = given.posinf.unwrap_or(largest);
    let low = given.neginf.unwrap_or(-largest);
    args[0].map(|x| x.is_nan().select(given.nan, x.eq(INFINITY).select(high, x.eq(-INFINITY).select(low, x))))
}

fn choose(condition: &Tensor, yes: &Tensor, no: &Tensor) -> Result<Tensor> {
    let dtype = promoted(yes.dtype(), no.dtype());
    map_to(dtype, [&condition.detach().cast(DType::Bool)?, yes, no], |[condition, yes, no]| condition.select(yes, no))
}

impl Otherwise {
    fn beside(&self, x: &Tensor) -> Result<Tensor> {
        Tensor::full(with_number(x.dtype(), matches!(self.scalar, Scalar::Int(_))), &[], self.scalar)
    }
}

/// Takes `x` where the condition is not zero, and `y` elsewhere. All three broadcast.
#[derive(Attrs)]
#[op("_npi_where", inputs(condition(dtype = Any), x, y), output_types = [Traced])]
struct Where {}

impl Operator for Where {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(choose(&args[0], &args[1], &args[2])?.into())
    }
}

rows! {
    /// Limits each element to a range.
    _npi_clip (data) Limits = Limits::clip, Traced;
    /// Rounds to a number of digits. Halves go to the even neighbour.
    _npi_around (x) Decimals = around;
    /// Replaces NaN and the infinities with finite numbers.
    _npi_nan_to_num (data) Replacements = nan_to_num;
    /// Takes a number where the condition is not zero, and an array elsewhere.
    _npi_where_lscalar (condition: Any, x) Otherwise =
        |number, args| choose(&args[0], &number.beside(&args[1])?, &args[1]), Traced;
    /// Takes an array where the condition is not zero, and a number elsewhere.
    _npi_where_rscalar (condition: Any, y) Otherwise =
        |number, args| choose(&args[0], &args[1], &number.beside(&args[1])?), Traced;
    /// Takes one number where the condition is not zero, and another elsewhere.
    _npi_where_scalar2 (condition) Alternatives =
        |either, args| map_to(DType::F32, [&args[0].detach()], |[condition]| condition.select(either.x, either.y)),
        Fixed(DType::F32);
}

/// Limits each element to a range between two arrays. All three broadcast.
#[derive(Attrs)]
#[op("_npi_clip_between", inputs(data, a_min, a_max), output_types = [Traced])]
struct ClipBetween {}

impl Operator for ClipBetween {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [x, low, high] = [&args[0], &args[1], &args[2]];
        let dtype = promoted(promoted(x.dtype(), low.dtype()), high.dtype());
        Ok(map_to(dtype, [x, low, high], |[x, low, high]| x.clamp(low, high))?.into())
    }
}
