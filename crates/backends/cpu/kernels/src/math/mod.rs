//! Elementary functions of `f32`, written without branches or tables so that a loop over them vectorises.
//!
//! Each is within a few units in the last place, and right at infinities and NaN.

pub mod double;
pub mod wide;

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use num_traits::Float;

use crate::simd::Simd;

/// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;

/// Adding this leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// `a · b + c`. Where the instruction set cannot round that only once, doing so would take a slow call.
#[inline(always)]
fn mul_add<S: Simd, T: Float>(a: T, b: T, c: T) -> T {
    if const { size_of::<S::f32s>() > 16 || cfg!(target_arch = "aarch64") } { a.mul_add(b, c) } else { a * b + c }
}

/// Coefficients run from the constant term upwards, and are taken in pairs. That halves the chain of steps that wait
/// for each other, whose length limits the rate of a loop over these functions.
#[inline(always)]
fn polynomial<S: Simd, T: Float, const N: usize>(_: S, x: T, coefficients: [T; N]) -> T {
    const { assert!(N.is_multiple_of(2)) };
    let mut sum = mul_add::<S, _>(coefficients[N - 1], x, coefficients[N - 2]);
    for pair in (0..N / 2 - 1).rev() {
        sum = mul_add::<S, _>(sum, x * x, mul_add::<S, _>(coefficients[2 * pair + 1], x, coefficients[2 * pair]));
    }
    sum
}

/// Writes `x` as `n·ln 2 + r`, and gives `n` and `exp(r) - 1`.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: f32) -> (i32, f32) {
    let shifted = mul_add::<S, _>(x, LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = mul_add::<S, _>(n, -LN_2_LOW, mul_add::<S, _>(n, -LN_2_HIGH, x));
    let series = polynomial(simd, r, [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, mul_add::<S, _>(r * r, series, r))
}

/// Unlike `f32::min`, this keeps NaN and is one instruction.
#[inline(always)]
fn at_most<T: Float>(x: T, limit: T) -> T {
    if limit < x { limit } else { x }
}

#[inline(always)]
fn at_least<T: Float>(x: T, limit: T) -> T {
    if limit > x { limit } else { x }
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) as u32) << 23)
}

/// `e` to the power `x`.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: f32) -> f32 {
    // Arithmetic that underflows is very slow, and masked softmax inputs are all far below this bound.
    let vanishes = x < -104.0;
    let (n, fraction) = exp_parts(simd, if vanishes { 0.0 } else { at_most(x, 89.0) });
    // Two factors reach the subnormal numbers and infinity, which one could not.
    let half = power_of_two(n >> 1);
    let value = mul_add::<S, _>(fraction, half, half) * power_of_two(n.wrapping_sub(n >> 1));
    if vanishes { 0.0 } else { value }
}

/// Below this, `exp(x) - 1` and `ln(1 + x)` round to `x`.
const LINEAR: f32 = 1e-8;

/// `exp(x) - 1`, which keeps its digits near zero.
#[inline(always)]
pub fn expm1<S: Simd>(simd: S, x: f32) -> f32 {
    let (n, fraction) = exp_parts(simd, at_least(at_most(x, 89.0), -20.0));
    // The whole power of two may overflow where the result does not.
    let half = power_of_two(n.wrapping_sub(1));
    if x.abs() < LINEAR { x } else { 2.0 * mul_add::<S, _>(fraction, half, half - 0.5) }
}

/// Writes a normal, positive `x` as `m·2^n`, with `m` between 1/√2 and √2.
#[inline(always)]
fn split_exponent(x: f32) -> (f32, i32) {
    let bits = x.to_bits() as i32;
    let n = bits.wrapping_sub((SQRT_2 / 2.0).to_bits() as i32) >> 23;
    (f32::from_bits(bits.wrapping_sub(n << 23) as u32), n)
}

/// `ln(m·2^n)`, where `s` is `(m - 1) / (m + 1)`, so that `ln m` is `2·atanh(s)`.
#[inline(always)]
fn ln_of_parts<S: Simd>(simd: S, s: f32, n: f32) -> f32 {
    let series = polynomial(simd, s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let tail = mul_add::<S, _>(s * s * s, series, n * LN_2_LOW);
    mul_add::<S, _>(n, LN_2_HIGH, mul_add::<S, _>(2.0, s, tail))
}

/// `value` if `x` is positive and finite, and otherwise the logarithm of `x`.
#[inline(always)]
fn log_or_special<T: Float>(x: T, value: T) -> T {
    let value = if x < T::infinity() { value } else { x };
    let value = if x < T::zero() { T::nan() } else { value };
    if x == T::zero() { T::neg_infinity() } else { value }
}

/// The natural logarithm.
#[inline(always)]
pub fn ln<S: Simd>(simd: S, x: f32) -> f32 {
    let subnormal = x < f32::MIN_POSITIVE;
    let (m, n) = split_exponent(if subnormal { x * (1 << 24) as f32 } else { x });
    let n = n as f32 - if subnormal { 24.0 } else { 0.0 };
    log_or_special(x, ln_of_parts(simd, (m - 1.0) / (m + 1.0), n))
}

/// `ln(1 + x)`, which keeps its digits near zero.
#[inline(always)]
pub fn ln_1p<S: Simd>(simd: S, x: f32) -> f32 {
    let sum = 1.0 + x;
    let (m, n) = split_exponent(sum);
    // What rounding took from the sum is put back, on the scale of `m`.
    let fraction = mul_add::<S, _>(x - (sum - 1.0), power_of_two(n.min(100).wrapping_neg()), m - 1.0);
    let value = log_or_special(sum, ln_of_parts(simd, fraction / (fraction + 2.0), n as f32));
    if x.abs() < LINEAR { x } else { value }
}

/// The logistic function.
#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: f32) -> f32 {
    1.0 / (1.0 + exp(simd, -x))
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: f32) -> f32 {
    let (n, fraction) = exp_parts(simd, 2.0 * at_most(x.abs(), 10.0));
    let exp_minus_one = mul_add::<S, _>(fraction, power_of_two(n), power_of_two(n) - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// The error function.
#[inline(always)]
pub fn erf<S: Simd>(simd: S, x: f32) -> f32 {
    // A minimax fit of erf(x) / x as a ratio of polynomials in x², up to where erf rounds to 1.
    const END: f32 = 3.92;
    let above = [FRAC_2_SQRT_PI, 0.190_406_75, 0.052_748_766, 0.003_765_630_3, 2.848_832e-4, 2.050_087_5e-6];
    let below = [1.0, 0.502_076_3, 0.114_109_23, 0.014_969_244, 0.001_162_539, 3.809_174e-5];
    let size = at_most(x.abs(), END);
    let ratio = size * polynomial(simd, size * size, above) / polynomial(simd, size * size, below);
    (if size == END { 1.0 } else { at_most(ratio, 1.0) }).copysign(x)
}

#[cfg(test)]
mod tests {
    use crate::simd::{Level, Simd, dispatch, level};

    #[test]
    fn functions_match_double_precision_over_the_whole_range() {
        [level(), Level::baseline()].into_iter().for_each(|level| dispatch!(level, simd => check(simd)));
    }

    fn check<S: Simd>(simd: S) {
        type Pair<S> = (fn(S, f32) -> f32, fn(f64) -> f64);
        let pairs: [Pair<S>; 4] =
            [(super::exp, f64::exp), (super::ln, f64::ln), (super::tanh, f64::tanh), (super::erf, libm::erf)];
        let specials = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        for (index, (fast, exact)) in pairs.into_iter().enumerate() {
            for x in (0..u32::MAX).step_by(9973).map(f32::from_bits).chain(specials) {
                let found = fast(simd, x);
                let wanted = exact(x.into()) as f32;
                let close = (found - wanted).abs() <= 5e-7 * wanted.abs() + 3e-45;
                let same = found == wanted || (found.is_nan() && wanted.is_nan());
                assert!(close || same, "function {index} of {x:e}: {found:e}, not {wanted:e}");
            }
        }
    }
}
