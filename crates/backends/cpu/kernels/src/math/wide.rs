//! Functions of `f32` that are computed in `f64` to about ten digits, and rounded once.
//!
//! So they need no tricks against cancellation, overflow or subnormal numbers, and a result that `f32` holds, such as a
//! whole power or root, is exact. Those that give an `Option` leave rare arguments to a slower way.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use super::double::{self, ROUNDER, split_exponent};
use super::{at_least, at_most, mul_add, polynomial};
use crate::simd::Simd;

/// `exp(x)` as `scale · (1 + fraction)`. It stops changing well outside the range of `f32`.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: f64) -> (f64, f64) {
    const SERIES: [f64; 8] =
        [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40_320.0, 1.0 / 362_880.0];
    let x = at_least(at_most(x, 200.0), -200.0);
    let shifted = mul_add::<S, _>(x, LOG2_E, ROUNDER);
    let r = mul_add::<S, _>(shifted - ROUNDER, -LN_2, x);
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    (scale, mul_add::<S, _>(r * r, polynomial(simd, r, SERIES), r))
}

#[inline(always)]
fn exp<S: Simd>(simd: S, x: f64) -> f64 {
    let (scale, fraction) = exp_parts(simd, x);
    mul_add::<S, _>(fraction, scale, scale)
}

/// The logarithm of anything but a subnormal `f64`.
#[inline(always)]
fn ln<S: Simd>(simd: S, x: f64) -> f64 {
    const SERIES: [f64; 6] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];
    // ln m = 2·atanh(s).
    let (m, n) = split_exponent(x);
    let s = (m - 1.0) / (m + 1.0);
    let value = mul_add::<S, _>(s, mul_add::<S, _>(s * s, polynomial(simd, s * s, SERIES), 2.0), n * LN_2);
    super::log_or_special(x, value)
}

/// The logarithm to base 2.
#[inline(always)]
pub fn log2<S: Simd>(simd: S, x: f32) -> f32 {
    (ln(simd, x.into()) * LOG2_E) as f32
}

/// The logarithm to base 10.
#[inline(always)]
pub fn log10<S: Simd>(simd: S, x: f32) -> f32 {
    (ln(simd, x.into()) * LOG10_E) as f32
}

/// The cube root.
#[inline(always)]
pub fn cbrt<S: Simd>(simd: S, x: f32) -> f32 {
    (exp(simd, ln(simd, x.abs().into()) * (1.0 / 3.0)) as f32).copysign(x)
}

/// `x` to the power `y`, with the special cases of C.
#[inline(always)]
pub fn pow<S: Simd>(simd: S, x: f32, y: f32) -> f32 {
    let size = exp(simd, f64::from(y) * ln(simd, x.abs().into())) as f32;
    let size = if (x.abs() == 1.0) | (y == 0.0) { 1.0 } else { size };
    let is_whole = y.trunc() == y;
    let is_odd = is_whole & ((0.5 * y).trunc() != 0.5 * y);
    let value = if is_odd { size.copysign(x) } else { size };
    if (x < 0.0) & (x > f32::NEG_INFINITY) & !is_whole { f32::NAN } else { value }
}

/// The hyperbolic sine.
#[inline(always)]
pub fn sinh<S: Simd>(simd: S, x: f32) -> f32 {
    let (scale, fraction) = exp_parts(simd, x.abs().into());
    let exp_minus_one = mul_add::<S, _>(fraction, scale, scale - 1.0);
    ((0.5 * (exp_minus_one + exp_minus_one / (exp_minus_one + 1.0))) as f32).copysign(x)
}

/// The hyperbolic cosine.
#[inline(always)]
pub fn cosh<S: Simd>(simd: S, x: f32) -> f32 {
    let growing = exp(simd, x.abs().into());
    (0.5 * (growing + 1.0 / growing)) as f32
}

/// Below this, an odd function with a slope of one rounds to its argument.
const LINEAR: f32 = 1e-4;

/// The inverse of [`sinh`].
#[inline(always)]
pub fn asinh<S: Simd>(simd: S, x: f32) -> f32 {
    let size = f64::from(x.abs());
    let value = ln(simd, size + (size * size + 1.0).sqrt()) as f32;
    if x.abs() < LINEAR { x } else { value.copysign(x) }
}

/// The inverse of [`cosh`].
#[inline(always)]
pub fn acosh<S: Simd>(simd: S, x: f32) -> f32 {
    let wide = f64::from(x);
    let value = ln(simd, wide + (wide * wide - 1.0).sqrt()) as f32;
    if x < 1.0 { f32::NAN } else { value }
}

/// The inverse of the hyperbolic tangent.
#[inline(always)]
pub fn atanh<S: Simd>(simd: S, x: f32) -> f32 {
    let wide = f64::from(x);
    let value = (0.5 * ln(simd, (1.0 + wide) / (1.0 - wide))) as f32;
    if x.abs() < LINEAR { x } else { value }
}

/// The sine and the cosine of `x` less a whole number of quarter turns, which is in the low bits of the last result.
#[inline(always)]
fn reduced_sin_cos<S: Simd>(simd: S, x: f32) -> (f64, f64, u64) {
    // π/2 in two parts. The first has few enough bits that its product with the number of turns is exact.
    const HIGH: f64 = f64::from_bits(FRAC_PI_2.to_bits() >> 20 << 20);
    const LOW: f64 = (FRAC_PI_2 - HIGH) + 6.123_233_995_736_766e-17;
    const SIN: [f64; 6] = [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0, -1.0 / 39_916_800.0];
    const COS: [f64; 6] = [1.0, -1.0 / 2.0, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0, -1.0 / 3_628_800.0];
    let shifted = mul_add::<S, _>(x.into(), FRAC_2_PI, ROUNDER);
    let turns = shifted - ROUNDER;
    let r = mul_add::<S, _>(turns, -LOW, mul_add::<S, _>(turns, -HIGH, x.into()));
    (r * polynomial(simd, r * r, SIN), polynomial(simd, r * r, COS), shifted.to_bits())
}

/// A larger angle needs more digits of π.
const MAX_ANGLE: f32 = 1.6e6;

#[inline(always)]
fn sin_after_turns<S: Simd>(simd: S, x: f32, more_turns: u64) -> Option<f32> {
    let (sin, cos, turns) = reduced_sin_cos(simd, x);
    let turns = turns.wrapping_add(more_turns);
    let value = if turns & 1 == 0 { sin } else { cos };
    (x.abs() < MAX_ANGLE).then_some(f64::from_bits(value.to_bits() ^ ((turns & 2) << 62)) as f32)
}

/// The sine of an angle that is not huge.
#[inline(always)]
pub fn sin<S: Simd>(simd: S, x: f32) -> Option<f32> {
    sin_after_turns(simd, x, 0)
}

/// The cosine of an angle that is not huge.
#[inline(always)]
pub fn cos<S: Simd>(simd: S, x: f32) -> Option<f32> {
    sin_after_turns(simd, x, 1)
}

/// The tangent of an angle that is not huge.
#[inline(always)]
pub fn tan<S: Simd>(simd: S, x: f32) -> Option<f32> {
    let (sin, cos, turns) = reduced_sin_cos(simd, x);
    let (above, below) = if turns & 1 == 0 { (sin, cos) } else { (-cos, sin) };
    (x.abs() < MAX_ANGLE).then_some((above / below) as f32)
}

#[inline(always)]
fn angle<S: Simd>(simd: S, y: f64, x: f64) -> f32 {
    double::angle::<S, 10>(simd, y, x) as f32
}

/// The angle of the point `(x, y)`.
#[inline(always)]
pub fn atan2<S: Simd>(simd: S, y: f32, x: f32) -> f32 {
    angle(simd, y.into(), x.into())
}

/// The inverse of [`tan`].
#[inline(always)]
pub fn atan<S: Simd>(simd: S, x: f32) -> f32 {
    angle(simd, x.into(), 1.0)
}

/// The inverse of [`sin`].
#[inline(always)]
pub fn asin<S: Simd>(simd: S, x: f32) -> f32 {
    let x = f64::from(x);
    angle(simd, x, (1.0 - x * x).sqrt())
}

/// The inverse of [`cos`].
#[inline(always)]
pub fn acos<S: Simd>(simd: S, x: f32) -> f32 {
    let x = f64::from(x);
    angle(simd, (1.0 - x * x).sqrt(), x)
}

/// The length of the vector `(x, y)`.
#[inline(always)]
pub fn hypot<S: Simd>(_: S, x: f32, y: f32) -> f32 {
    let length = (f64::from(x) * f64::from(x) + f64::from(y) * f64::from(y)).sqrt() as f32;
    if x.is_infinite() | y.is_infinite() { f32::INFINITY } else { length }
}

/// The whole part of `a / b`, as `round` chooses it, and what is left of `a`. Both are exact if the last result holds.
#[inline(always)]
fn divide(a: f32, b: f32, round: impl Fn(f64) -> f64) -> (f64, f64, bool) {
    let quotient = f64::from(a) / f64::from(b);
    let whole = round(quotient);
    (whole, f64::from(a) - whole * f64::from(b), (quotient.abs() < f64::from(1 << 28)) & b.is_finite())
}

/// The remainder with the sign of the dividend, unless the quotient is huge.
#[inline(always)]
pub fn remainder<S: Simd>(_: S, a: f32, b: f32) -> Option<f32> {
    let (_, rest, is_exact) = divide(a, b, f64::trunc);
    is_exact.then_some((rest as f32).copysign(a))
}

/// The remainder with the sign of the divisor, unless the quotient is huge.
#[inline(always)]
pub fn modulo<S: Simd>(_: S, a: f32, b: f32) -> Option<f32> {
    let (_, rest, is_exact) = divide(a, b, f64::floor);
    is_exact.then_some((rest as f32).copysign(b))
}

/// The quotient, rounded down, unless it is huge.
#[inline(always)]
pub fn floor_divide<S: Simd>(_: S, a: f32, b: f32) -> Option<f32> {
    let (whole, _, is_exact) = divide(a, b, f64::floor);
    is_exact.then_some(whole as f32)
}

/// The inverse of the error function.
#[inline(always)]
pub fn erf_inverse<S: Simd>(simd: S, x: f32) -> f32 {
    // Chebyshev fits of the result over `x`: in `w` up to 5, and beyond that in its root, as far as `f32` gets.
    const CENTRE: [f64; 12] = [
        1.501_409_351_7,
        2.466_402_767_5e-1,
        -4.177_325_080_5e-3,
        -1.252_707_957_4e-3,
        2.182_641_252_3e-4,
        -4.996_000_103_3e-6,
        -3.426_266_214_9e-6,
        4.786_897_057_1e-7,
        1.650_364_510_7e-8,
        -1.086_176_079_5e-8,
        4.340_626_061e-10,
        1.234_657_414_8e-10,
    ];
    const TAIL: [f64; 12] = [
        2.958_320_148_6,
        1.003_718_692_4,
        7.048_029_035_2e-3,
        -5.301_061_529_8e-3,
        3.792_334_643_9e-3,
        -2.519_139_773_8e-3,
        1.271_676_593_9e-3,
        -3.326_785_017_1e-4,
        -1.158_198_665_6e-4,
        1.461_324_689_2e-4,
        -3.005_764_864_3e-5,
        -9.889_294_467_1e-6,
    ];
    let x = f64::from(x);
    let w = -ln(simd, 1.0 - x * x);
    let centre = polynomial(simd, w - 2.5, CENTRE);
    let tail = polynomial(simd, w.sqrt() - 3.125, TAIL);
    let ratio = if w < 5.0 { centre } else { tail };
    (x * if w == f64::INFINITY { w } else { ratio }) as f32
}

/// Steps a positive `x` up to where asymptotic series hold. Gives that point, the product of the points before it, and
/// the derivative of that product.
#[inline(always)]
fn step_up<S: Simd>(x: f64) -> (f64, f64, f64) {
    let mut product = x;
    let mut slope = 1.0;
    for step in [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0] {
        slope = mul_add::<S, _>(slope, x + step, product);
        product *= x + step;
    }
    if x < 8.0 { (x + 8.0, product, slope) } else { (x, 1.0, 0.0) }
}

/// Stirling's series for the logarithm of the gamma function.
#[inline(always)]
fn stirling<S: Simd>(simd: S, x: f64) -> f64 {
    const LN_SQRT_TAU: f64 = 0.918_938_533_204_672_8;
    let inverse = 1.0 / x;
    let series = polynomial(simd, inverse * inverse, [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0]);
    mul_add::<S, _>(x - 0.5, ln(simd, x), mul_add::<S, _>(inverse, series, LN_SQRT_TAU - x))
}

#[inline(always)]
fn is_positive_and_finite(x: f32) -> bool {
    (x > 0.0) & (x < f32::INFINITY)
}

/// The gamma function of a positive number.
#[inline(always)]
pub fn gamma<S: Simd>(simd: S, x: f32) -> Option<f32> {
    let (far, product, _) = step_up::<S>(x.into());
    is_positive_and_finite(x).then_some((exp(simd, stirling(simd, far)) / product) as f32)
}

/// Near a zero, a difference of larger terms has too few digits left.
const NEAR_ZERO: f32 = 1.0 / 256.0;

/// The logarithm of [`gamma`], away from its zeros.
#[inline(always)]
pub fn log_gamma<S: Simd>(simd: S, x: f32) -> Option<f32> {
    let (far, product, _) = step_up::<S>(x.into());
    let is_away = ((x - 1.5).abs() - 0.5).abs() > NEAR_ZERO;
    (is_positive_and_finite(x) & is_away).then_some((stirling(simd, far) - ln(simd, product)) as f32)
}

/// The derivative of [`log_gamma`], away from its zero.
#[inline(always)]
pub fn digamma<S: Simd>(simd: S, x: f32) -> Option<f32> {
    let (far, product, slope) = step_up::<S>(x.into());
    let inverse = 1.0 / far;
    let series = polynomial(simd, inverse * inverse, [1.0 / 12.0, -1.0 / 120.0, 1.0 / 252.0, -1.0 / 240.0]);
    let value = ln(simd, far) - inverse * mul_add::<S, _>(inverse, series, 0.5) - slope / product;
    (is_positive_and_finite(x) & ((x - 1.461_632).abs() > NEAR_ZERO)).then_some(value as f32)
}
