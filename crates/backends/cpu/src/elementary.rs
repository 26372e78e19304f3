//! The SIMD loops of the longer functions. They are compiled once for each instruction set, and not into every
//! caller, since a call costs little beside them. The few arguments that a function leaves go to [`special`].

use remx_ir::program::{Binary, Unary};
use remx_kernels::math::{self, double, wide};
use remx_kernels::simd::{Real, Simd, dispatch, level};

use crate::special;

/// Marks a result that is left to [`special`]. Where it is the true result, that will only find it again.
const LEFT: f32 = f32::NAN;

/// Applies a function that takes every argument, and returns that the loop is complete.
macro_rules! whole {
    ($function:path, $simd:ident, $x:ident, $out:ident) => {{
        for (out, &x) in $out.iter_mut().zip($x) {
            *out = $function($simd, x);
        }
        return true;
    }};
}

/// Applies a function that leaves some arguments.
macro_rules! partial {
    ($function:path, $simd:ident, $x:ident, $out:ident) => {
        for (out, &x) in $out.iter_mut().zip($x) {
            *out = $function($simd, x).unwrap_or(LEFT.into());
        }
    };
}

#[inline(never)]
pub fn unary(op: Unary, x: &[f32], out: &mut [f32]) {
    if !dispatch!(level(), simd => try_unary(simd, op, x, out)) {
        finish_unary(op, x, out);
    }
}

#[inline(never)]
pub fn unary_f64(op: Unary, x: &[f64], out: &mut [f64]) {
    if !dispatch!(level(), simd => try_unary_f64(simd, op, x, out)) {
        finish_unary(op, x, out);
    }
}

fn finish_unary<T: Real>(op: Unary, x: &[T], out: &mut [T])
where
    f64: From<T>,
{
    for (out, &x) in out.iter_mut().zip(x).filter(|(out, _)| out.is_nan()) {
        *out = T::nearest(special::unary(op, x.into()));
    }
}

#[inline(never)]
pub fn binary(op: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
    if dispatch!(level(), simd => try_binary(simd, op, a, b, out)) {
        return;
    }
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b).filter(|((out, _), _)| out.is_nan()) {
        *out = special::binary(op, a.into(), b.into()) as f32;
    }
}

/// Says whether it has computed every element.
#[inline(always)]
fn try_unary<S: Simd>(simd: S, op: Unary, x: &[f32], out: &mut [f32]) -> bool {
    match op {
        Unary::Expm1 => whole!(math::expm1, simd, x, out),
        Unary::Log1p => whole!(math::ln_1p, simd, x, out),
        Unary::Log2 => whole!(wide::log2, simd, x, out),
        Unary::Log10 => whole!(wide::log10, simd, x, out),
        Unary::Cbrt => whole!(wide::cbrt, simd, x, out),
        Unary::Asin => whole!(wide::asin, simd, x, out),
        Unary::Acos => whole!(wide::acos, simd, x, out),
        Unary::Atan => whole!(wide::atan, simd, x, out),
        Unary::Sinh => whole!(wide::sinh, simd, x, out),
        Unary::Cosh => whole!(wide::cosh, simd, x, out),
        Unary::Asinh => whole!(wide::asinh, simd, x, out),
        Unary::Acosh => whole!(wide::acosh, simd, x, out),
        Unary::Atanh => whole!(wide::atanh, simd, x, out),
        Unary::ErfInv => whole!(wide::erf_inverse, simd, x, out),
        Unary::Sin => partial!(wide::sin, simd, x, out),
        Unary::Cos => partial!(wide::cos, simd, x, out),
        Unary::Tan => partial!(wide::tan, simd, x, out),
        Unary::Gamma => partial!(wide::gamma, simd, x, out),
        Unary::LogGamma => partial!(wide::log_gamma, simd, x, out),
        Unary::Polygamma(0) => partial!(wide::digamma, simd, x, out),
        _ => out.fill(LEFT),
    }
    is_complete(out)
}

/// Says whether it has computed every element.
#[inline(always)]
fn try_unary_f64<S: Simd>(simd: S, op: Unary, x: &[f64], out: &mut [f64]) -> bool {
    match op {
        Unary::Exp => whole!(double::exp, simd, x, out),
        Unary::Expm1 => whole!(double::expm1, simd, x, out),
        Unary::Log => whole!(double::ln, simd, x, out),
        Unary::Log1p => whole!(double::ln_1p, simd, x, out),
        Unary::Sigmoid => whole!(double::sigmoid, simd, x, out),
        Unary::Tanh => whole!(double::tanh, simd, x, out),
        Unary::Erf => whole!(double::erf, simd, x, out),
        Unary::Log2 => whole!(double::log2, simd, x, out),
        Unary::Log10 => whole!(double::log10, simd, x, out),
        Unary::Cbrt => whole!(double::cbrt, simd, x, out),
        Unary::Asin => whole!(double::asin, simd, x, out),
        Unary::Acos => whole!(double::acos, simd, x, out),
        Unary::Atan => whole!(double::atan, simd, x, out),
        Unary::Atanh => whole!(double::atanh, simd, x, out),
        Unary::Sin => partial!(double::sin, simd, x, out),
        Unary::Cos => partial!(double::cos, simd, x, out),
        Unary::Tan => partial!(double::tan, simd, x, out),
        Unary::Sinh => partial!(double::sinh, simd, x, out),
        Unary::Cosh => partial!(double::cosh, simd, x, out),
        Unary::Asinh => partial!(double::asinh, simd, x, out),
        Unary::Acosh => partial!(double::acosh, simd, x, out),
        _ => out.fill(LEFT.into()),
    }
    is_complete(out)
}

/// Says whether it has computed every element.
#[inline(always)]
fn try_binary<S: Simd>(simd: S, op: Binary, a: &[f32], b: &[f32], out: &mut [f32]) -> bool {
    macro_rules! whole_pairs {
        ($function:path) => {{
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                *out = $function(simd, a, b);
            }
            return true;
        }};
    }
    macro_rules! partial_pairs {
        ($function:path) => {
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                *out = $function(simd, a, b).unwrap_or(LEFT);
            }
        };
    }
    match op {
        Binary::Pow => whole_pairs!(wide::pow),
        Binary::Atan2 => whole_pairs!(wide::atan2),
        Binary::Hypot => whole_pairs!(wide::hypot),
        Binary::Rem => partial_pairs!(wide::remainder),
        Binary::Mod => partial_pairs!(wide::modulo),
        Binary::FloorDiv => partial_pairs!(wide::floor_divide),
        _ => out.fill(LEFT),
    }
    is_complete(out)
}

#[inline(always)]
fn is_complete<T: Real>(results: &[T]) -> bool {
    let mut is_any_left = false;
    for result in results {
        is_any_left |= result.is_nan();
    }
    !is_any_left
}
