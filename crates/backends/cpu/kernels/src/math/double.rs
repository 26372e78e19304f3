//! The elementary functions of `f64`, to within a few units in the last place. Those that give an `Option` leave rare
//! arguments to a slower way.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, LOG10_E, PI, SQRT_2};

use super::{at_least, at_most, log_or_special, mul_add, polynomial};
use crate::simd::Simd;

/// Adding this leaves the nearest integer in the low bits of the sum.
pub(super) const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;

/// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
const LN_2_HIGH: f64 = 0.693_147_180_485_539_1;
const LN_2_LOW: f64 = 7.440_617_110_012_397e-11;

/// `sign^i / (first + i · step)!` for each `i`.
const fn inverse_factorials<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut factorial = 1.0;
    let mut n = 1;
    while n < first + N * step {
        factorial *= n as f64;
        if n >= first && (n - first).is_multiple_of(step) {
            terms[(n - first) / step] = 1.0 / factorial;
            factorial *= sign;
        }
        n += 1;
    }
    terms
}

/// `scale · sign^i / (3 + 2·i)` for each `i`.
const fn inverse_odd_numbers<const N: usize>(mut scale: f64, sign: f64) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut at = 0;
    while at < N {
        terms[at] = scale / (2 * at + 3) as f64;
        scale *= sign;
        at += 1;
    }
    terms
}

/// 2 to the power of a whole number that is the exponent of a normal `f64`.
#[inline(always)]
fn power_of_two(n: f64) -> f64 {
    f64::from_bits((n + ROUNDER).to_bits().wrapping_add(1023) << 52)
}

/// Writes `x` as `n·ln 2 + r`, and gives `n` and `exp(r) - 1`.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: f64) -> (f64, f64) {
    let n = mul_add::<S, _>(x, LOG2_E, ROUNDER) - ROUNDER;
    let r = mul_add::<S, _>(n, -LN_2_LOW, mul_add::<S, _>(n, -LN_2_HIGH, x));
    (n, mul_add::<S, _>(r * r, polynomial(simd, r, const { inverse_factorials::<12>(2, 1, 1.0) }), r))
}

/// `e` to the power `x`.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: f64) -> f64 {
    // Arithmetic that underflows is very slow, and masked softmax inputs are all far below this bound.
    let vanishes = x < -746.0;
    let (n, fraction) = exp_parts(simd, if vanishes { 0.0 } else { at_most(x, 710.0) });
    // Two factors reach the subnormal numbers and infinity, which one could not.
    let half = (0.5 * n + ROUNDER) - ROUNDER;
    let scale = power_of_two(half);
    if vanishes { 0.0 } else { mul_add::<S, _>(fraction, scale, scale) * power_of_two(n - half) }
}

/// Below this, a function with a slope of one at zero rounds to its argument.
const LINEAR: f64 = 1e-17;

/// `exp(x) - 1`, which keeps its digits near zero.
#[inline(always)]
pub fn expm1<S: Simd>(simd: S, x: f64) -> f64 {
    let (n, fraction) = exp_parts(simd, at_least(at_most(x, 710.0), -40.0));
    // The whole power of two may overflow where the result does not.
    let half = power_of_two(n - 1.0);
    if x.abs() < LINEAR { x } else { 2.0 * mul_add::<S, _>(fraction, half, half - 0.5) }
}

/// Writes a normal, positive `x` as `m·2^n`, with `m` between 1/√2 and √2.
#[inline(always)]
pub(super) fn split_exponent(x: f64) -> (f64, f64) {
    const LOWEST: u64 = (SQRT_2 / 2.0).to_bits();
    const FRACTION_BITS: u64 = (1 << 52) - 1;
    let bits = x.to_bits().wrapping_add(const { 1.0_f64.to_bits() - LOWEST });
    let n = f64::from_bits(ROUNDER.to_bits() | (bits >> 52)) - (ROUNDER + 1023.0);
    (f64::from_bits((bits & FRACTION_BITS).wrapping_add(LOWEST)), n)
}

/// `ln((1 + f)·2^n)`. With `s = f / (2 + f)`, `ln(1 + f)` is `2·atanh(s)`, whose first term is `f - s·f`.
#[inline(always)]
fn ln_of_parts<S: Simd>(simd: S, f: f64, n: f64) -> f64 {
    const SERIES: [f64; 10] = inverse_odd_numbers(2.0, 1.0);
    let s = f / (2.0 + f);
    let tail = mul_add::<S, _>(s, mul_add::<S, _>(s * s, polynomial(simd, s * s, SERIES), -f), n * LN_2_LOW);
    mul_add::<S, _>(n, LN_2_HIGH, f + tail)
}

/// Writes any positive `x` as `(1 + f)·2^n`.
#[inline(always)]
fn log_parts(x: f64) -> (f64, f64) {
    let subnormal = x < f64::MIN_POSITIVE;
    let (m, n) = split_exponent(if subnormal { x * (1_u64 << 54) as f64 } else { x });
    (m - 1.0, n - if subnormal { 54.0 } else { 0.0 })
}

/// The natural logarithm.
#[inline(always)]
pub fn ln<S: Simd>(simd: S, x: f64) -> f64 {
    let (f, n) = log_parts(x);
    log_or_special(x, ln_of_parts(simd, f, n))
}

/// The logarithm to base 2, which is exact for its powers.
#[inline(always)]
pub fn log2<S: Simd>(simd: S, x: f64) -> f64 {
    let (f, n) = log_parts(x);
    log_or_special(x, mul_add::<S, _>(ln_of_parts(simd, f, 0.0), LOG2_E, n))
}

/// The logarithm to base 10, which is exact for its powers.
#[inline(always)]
pub fn log10<S: Simd>(simd: S, x: f64) -> f64 {
    // The logarithm of 2, split like the natural one.
    const HIGH: f64 = 0.301_029_995_665_885_5;
    const LOW: f64 = -1.904_312_846_716_427_4e-12;
    let (f, n) = log_parts(x);
    log_or_special(x, mul_add::<S, _>(n, HIGH, mul_add::<S, _>(ln_of_parts(simd, f, 0.0), LOG10_E, n * LOW)))
}

/// The cube root, which is exact for the cubes of whole numbers.
#[inline(always)]
pub fn cbrt<S: Simd>(simd: S, x: f64) -> f64 {
    let size = x.abs();
    // A guess of 26 bits has an exact square, and one step of Halley's method triples its digits.
    let guess = exp(simd, ln(simd, size) * (1.0 / 3.0));
    let guess = f64::from_bits(guess.to_bits().wrapping_add(1 << 26) >> 27 << 27);
    let quotient = size / (guess * guess);
    let root = mul_add::<S, _>(guess, (quotient - guess) / (2.0 * guess + quotient), guess);
    if (size > 0.0) & (size < f64::INFINITY) { root.copysign(x) } else { x }
}

/// `ln(1 + x)`, which keeps its digits near zero.
#[inline(always)]
pub fn ln_1p<S: Simd>(simd: S, x: f64) -> f64 {
    let sum = 1.0 + x;
    let (m, n) = split_exponent(sum);
    // What rounding took from the sum is put back, on the scale of `m`.
    let fraction = mul_add::<S, _>(x - (sum - 1.0), power_of_two(-at_most(n, 200.0)), m - 1.0);
    if x.abs() < LINEAR { x } else { log_or_special(sum, ln_of_parts(simd, fraction, n)) }
}

/// The logistic function.
#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: f64) -> f64 {
    1.0 / (1.0 + exp(simd, -x))
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: f64) -> f64 {
    let exp_minus_one = expm1(simd, 2.0 * at_most(x.abs(), 20.0));
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// Beyond this, the exponential overflows before the hyperbolic functions do.
const MAX_EXPONENT: f64 = 709.0;

/// The hyperbolic sine, unless it is near overflow.
#[inline(always)]
pub fn sinh<S: Simd>(simd: S, x: f64) -> Option<f64> {
    let exp_minus_one = expm1(simd, x.abs());
    (x.abs() < MAX_EXPONENT).then_some((0.5 * (exp_minus_one + exp_minus_one / (exp_minus_one + 1.0))).copysign(x))
}

/// The hyperbolic cosine, unless it is near overflow.
#[inline(always)]
pub fn cosh<S: Simd>(simd: S, x: f64) -> Option<f64> {
    let growing = exp(simd, x.abs());
    (x.abs() < MAX_EXPONENT).then_some(0.5 * (growing + 1.0 / growing))
}

/// Below this, a number has a finite square.
const MAX_ROOT: f64 = 1e150;

/// The inverse of [`sinh`], of a number that is not huge.
#[inline(always)]
pub fn asinh<S: Simd>(simd: S, x: f64) -> Option<f64> {
    let excess = x.abs() + x * x / (1.0 + mul_add::<S, _>(x, x, 1.0).sqrt());
    (x.abs() < MAX_ROOT).then_some(ln_1p(simd, excess).copysign(x))
}

/// The inverse of [`cosh`], of a number that is not huge.
#[inline(always)]
pub fn acosh<S: Simd>(simd: S, x: f64) -> Option<f64> {
    let excess = (x - 1.0) + ((x - 1.0) * (x + 1.0)).sqrt();
    (1.0..MAX_ROOT).contains(&x).then_some(ln_1p(simd, excess))
}

/// The inverse of [`tanh`].
#[inline(always)]
pub fn atanh<S: Simd>(simd: S, x: f64) -> f64 {
    (0.5 * ln_1p(simd, 2.0 * (x.abs() / (1.0 - x.abs())))).copysign(x)
}

/// The error function.
#[inline(always)]
pub fn erf<S: Simd>(simd: S, x: f64) -> f64 {
    // Chebyshev fits: of erf(x) / x in x² up to 1, and beyond that of erfc(x)·exp(x²) in (x - 2.5) / (x + 2.5).
    const CENTRE: [f64; 12] = [
        FRAC_2_SQRT_PI,
        -0.376_126_389_031_835_43,
        0.112_837_916_709_450_06,
        -0.026_866_170_643_237_77,
        0.005_223_977_607_116_422_5,
        -0.000_854_832_597_538_969_2,
        0.000_120_552_949_048_397_07,
        -1.492_473_690_741_966e-5,
        1.644_742_470_331_736_2e-6,
        -1.620_848_380_187_170_5e-7,
        1.372_006_454_677_768_6e-8,
        -7.795_898_827_002_142e-10,
    ];
    const TAIL: [f64; 16] = [
        0.210_806_364_061_143_56,
        -0.371_736_733_948_973_2,
        0.251_713_193_217_456,
        -0.125_033_052_378_855_54,
        0.039_922_539_074_783_8,
        -0.003_993_701_164_146_986_5,
        -0.002_642_365_927_759_658,
        0.000_875_915_401_916_885_5,
        0.000_228_379_558_966_054_15,
        -0.000_128_876_496_153_171_98,
        -3.417_222_927_355_303_5e-5,
        1.860_971_231_461_746_4e-5,
        7.484_801_178_526_28e-6,
        -2.284_217_309_434_134_5e-6,
        -1.562_525_850_774_315_8e-6,
        8.134_380_709_229_634e-8,
    ];
    let size = at_most(x.abs(), 6.0);
    let centre = size * polynomial(simd, size * size, CENTRE);
    let tail = 1.0 - exp(simd, -size * size) * polynomial(simd, (size - 2.5) / (size + 2.5), TAIL);
    (if size < 1.0 { centre } else { tail }).copysign(x)
}

/// The sine and the cosine of `x` less a whole number of quarter turns, which is in the low bits of the last result.
#[inline(always)]
fn reduced_sin_cos<S: Simd>(simd: S, x: f64) -> (f64, f64, u64) {
    // π/2 in three parts. The products of the first two with the number of turns are exact.
    const PARTS: [f64; 3] = [1.570_796_326_734_125_6, 6.077_100_506_303_966e-11, 2.022_266_248_795_950_6e-21];
    let shifted = mul_add::<S, _>(x, FRAC_2_PI, ROUNDER);
    let mut r = x;
    for part in PARTS {
        r = mul_add::<S, _>(shifted - ROUNDER, -part, r);
    }
    let sin = mul_add::<S, _>(-r * r * r, polynomial(simd, r * r, const { inverse_factorials::<8>(3, 2, -1.0) }), r);
    let cos = mul_add::<S, _>(-r * r, polynomial(simd, r * r, const { inverse_factorials::<8>(2, 2, -1.0) }), 1.0);
    (sin, cos, shifted.to_bits())
}

/// An angle needs more digits of π if it is huge, or so near a zero that `value` is tiny.
#[inline(always)]
fn is_well_reduced(x: f64, value: f64) -> bool {
    (x.abs() < 1e6) & (value.abs() > 1e-12)
}

#[inline(always)]
fn sin_after_turns<S: Simd>(simd: S, x: f64, more_turns: u64) -> Option<f64> {
    let (sin, cos, turns) = reduced_sin_cos(simd, x);
    let turns = turns.wrapping_add(more_turns);
    let value = if turns & 1 == 0 { sin } else { cos };
    is_well_reduced(x, value).then_some(f64::from_bits(value.to_bits() ^ ((turns & 2) << 62)))
}

/// The sine of most angles.
#[inline(always)]
pub fn sin<S: Simd>(simd: S, x: f64) -> Option<f64> {
    sin_after_turns(simd, x, 0)
}

/// The cosine of most angles.
#[inline(always)]
pub fn cos<S: Simd>(simd: S, x: f64) -> Option<f64> {
    sin_after_turns(simd, x, 1)
}

/// The tangent of most angles.
#[inline(always)]
pub fn tan<S: Simd>(simd: S, x: f64) -> Option<f64> {
    let (sin, cos, turns) = reduced_sin_cos(simd, x);
    let (above, below) = if turns & 1 == 0 { (sin, cos) } else { (-cos, sin) };
    is_well_reduced(x, sin).then_some(above / below)
}

/// The angle of the point `(x, y)`, from `N` terms of the series after its first. The longer coordinate must be within
/// the range of `f32`, or the other must be one.
#[inline(always)]
pub(super) fn angle<S: Simd, const N: usize>(simd: S, y: f64, x: f64) -> f64 {
    let series = const { inverse_odd_numbers::<N>(-1.0, -1.0) };
    // The bounds give two infinities, and two zeros, a ratio.
    let rise = at_most(y.abs(), 1e200);
    let run = at_least(at_most(x.abs(), 1e200), 1e-100);
    let is_steep = rise > run;
    let (short, long) = if is_steep { (run, rise) } else { (rise, run) };
    // The series starts from the nearer of the axis and the diagonal.
    let is_near_diagonal = short > (SQRT_2 - 1.0) * long;
    let (above, below, start) =
        if is_near_diagonal { (short - long, short + long, FRAC_PI_4) } else { (short, long, 0.0) };
    let t = above / below;
    let angle = start + mul_add::<S, _>(t * t * t, polynomial(simd, t * t, series), t);
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    (if x.is_sign_negative() { PI - angle } else { angle }).copysign(y)
}

/// How many terms [`angle`] needs for every digit.
const ANGLE_TERMS: usize = 20;

/// The inverse of [`tan`].
#[inline(always)]
pub fn atan<S: Simd>(simd: S, x: f64) -> f64 {
    angle::<S, ANGLE_TERMS>(simd, x, 1.0)
}

/// The inverse of [`sin`].
#[inline(always)]
pub fn asin<S: Simd>(simd: S, x: f64) -> f64 {
    angle::<S, ANGLE_TERMS>(simd, x, ((1.0 - x) * (1.0 + x)).sqrt())
}

/// The inverse of [`cos`].
#[inline(always)]
pub fn acos<S: Simd>(simd: S, x: f64) -> f64 {
    angle::<S, ANGLE_TERMS>(simd, ((1.0 - x) * (1.0 + x)).sqrt(), x)
}
