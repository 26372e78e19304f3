//! The SIMD loops of the longer functions of `f32`. They are compiled once for each instruction set, and not into every
//! caller, since a call costs little beside them. The few arguments that a function leaves go to [`special`].

use remx_ir::program::{Binary, Unary};
use remx_kernels::math::{self, wide};
use remx_kernels::simd::{Simd, dispatch, level};

use crate::special;

/// Marks a result that is left to [`special`]. Where it is the true result, that will only find it again.
const LEFT: f32 = f32::NAN;

#[inline(never)]
pub fn unary(op: Unary, x: &[f32], out: &mut [f32]) {
    if dispatch!(level(), simd => try_unary(simd, op, x, out)) {
        return;
    }
    for (out, &x) in out.iter_mut().zip(x).filter(|(out, _)| out.is_nan()) {
        *out = special::unary(op, x.into()) as f32;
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
    macro_rules! whole {
        ($function:path) => {{
            for (out, &x) in out.iter_mut().zip(x) {
                *out = $function(simd, x);
            }
            return true;
        }};
    }
    macro_rules! partial {
        ($function:path) => {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = $function(simd, x).unwrap_or(LEFT);
            }
        };
    }
    match op {
        Unary::Expm1 => whole!(math::expm1),
        Unary::Log1p => whole!(math::ln_1p),
        Unary::Log2 => whole!(wide::log2),
        Unary::Log10 => whole!(wide::log10),
        Unary::Cbrt => whole!(wide::cbrt),
        Unary::Asin => whole!(wide::asin),
        Unary::Acos => whole!(wide::acos),
        Unary::Atan => whole!(wide::atan),
        Unary::Sinh => whole!(wide::sinh),
        Unary::Cosh => whole!(wide::cosh),
        Unary::Asinh => whole!(wide::asinh),
        Unary::Acosh => whole!(wide::acosh),
        Unary::Atanh => whole!(wide::atanh),
        Unary::ErfInv => whole!(wide::erf_inverse),
        Unary::Sin => partial!(wide::sin),
        Unary::Cos => partial!(wide::cos),
        Unary::Tan => partial!(wide::tan),
        Unary::Gamma => partial!(wide::gamma),
        Unary::LogGamma => partial!(wide::log_gamma),
        Unary::Polygamma(0) => partial!(wide::digamma),
        _ => out.fill(LEFT),
    }
    is_complete(out)
}

/// Says whether it has computed every element.
#[inline(always)]
fn try_binary<S: Simd>(simd: S, op: Binary, a: &[f32], b: &[f32], out: &mut [f32]) -> bool {
    macro_rules! whole {
        ($function:path) => {{
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                *out = $function(simd, a, b);
            }
            return true;
        }};
    }
    macro_rules! partial {
        ($function:path) => {
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                *out = $function(simd, a, b).unwrap_or(LEFT);
            }
        };
    }
    match op {
        Binary::Pow => whole!(wide::pow),
        Binary::Atan2 => whole!(wide::atan2),
        Binary::Hypot => whole!(wide::hypot),
        Binary::Rem => partial!(wide::remainder),
        Binary::Mod => partial!(wide::modulo),
        Binary::FloorDiv => partial!(wide::floor_divide),
        _ => out.fill(LEFT),
    }
    is_complete(out)
}

#[inline(always)]
fn is_complete(results: &[f32]) -> bool {
    let mut is_any_left = false;
    for result in results {
        is_any_left |= result.is_nan();
    }
    !is_any_left
}
