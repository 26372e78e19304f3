//! Functions of real numbers, one element at a time: for integers, and for what has no SIMD form.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use remx_ir::program::{Binary, Unary};

pub fn unary(op: Unary, x: f64) -> f64 {
    use Unary::*;
    match op {
        Sqrt => x.sqrt(),
        Cbrt => x.cbrt(),
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Asinh => libm::asinh(x),
        // libm gives a number for some negative arguments.
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Erf => libm::erf(x),
        ErfInv => erf_inverse(x),
        Gamma => libm::tgamma(x),
        LogGamma => libm::lgamma(x),
        Polygamma(order) => polygamma(order.into(), x),
        BitNot => !(x as i64) as f64,
        _ => unreachable!("{op:?} has a loop of its own"),
    }
}

pub fn binary(op: Binary, a: f64, b: f64) -> f64 {
    use Binary::*;
    match op {
        Pow => a.powf(b),
        Rem => a % b,
        Mod => match a % b {
            0.0 => 0.0_f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        },
        FloorDiv if b == 0.0 => a / b,
        FloorDiv => ((a - binary(Mod, a, b)) / b).round(),
        Atan2 => a.atan2(b),
        Hypot => a.hypot(b),
        CopySign => a.copysign(b),
        _ => bitwise(op, a as i64, b as i64) as f64,
    }
}

pub fn bitwise(op: Binary, a: i64, b: i64) -> i64 {
    let shift = u32::try_from(b).unwrap_or(u32::MAX);
    match op {
        Binary::BitAnd => a & b,
        Binary::BitOr => a | b,
        Binary::BitXor => a ^ b,
        Binary::ShiftLeft => a.unbounded_shl(shift),
        Binary::ShiftRight => a.unbounded_shr(shift),
        Binary::Gcd if b == 0 => a.wrapping_abs(),
        Binary::Gcd => bitwise(op, b, a.wrapping_rem(b)),
        _ => unreachable!("{op:?} has a loop of its own"),
    }
}

/// Halley's method, from Winitzki's approximation. The tail is solved through `erfc`, where `erf` has no digits left.
fn erf_inverse(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let log = (-size * size).ln_1p();
    let centre = 2.0 / (PI * 0.147) + log / 2.0;
    let mut x = ((centre * centre - log / 0.147).sqrt() - centre).sqrt();
    for _ in 0..3 {
        let error = if size < 0.5 { libm::erf(x) - size } else { 1.0 - size - libm::erfc(x) };
        x -= error / (FRAC_2_SQRT_PI * (-x * x).exp() + x * error);
    }
    x.copysign(y)
}

/// Steps up by the recurrence to where the asymptotic series holds.
fn polygamma(order: i32, mut x: f64) -> f64 {
    const BERNOULLI: [f64; 6] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0];
    if x <= 0.0 && x == x.floor() {
        return f64::INFINITY;
    }
    if x < -100.0 {
        return match order {
            0 => polygamma(0, 1.0 - x) - PI / (PI * x).tan(),
            // The poles nearby outweigh the rest, which is the series at 1 - x.
            _ => {
                let near = x - x.floor();
                let sign = if order % 2 == 0 { 1.0 } else { -1.0 };
                polygamma(order, near) + sign * (polygamma(order, 1.0 - x) - polygamma(order, 1.0 - near))
            }
        };
    }
    let factorial = |n: i32| (2..=n).map(f64::from).product::<f64>();
    let mut sum = 0.0;
    while x < 20.0 {
        sum += factorial(order) / x.powi(order + 1);
        x += 1.0;
    }
    sum += if order == 0 { -x.ln() } else { factorial(order - 1) / x.powi(order) };
    sum += factorial(order) / (2.0 * x.powi(order + 1));
    for (bernoulli, k) in BERNOULLI.into_iter().zip((2..).step_by(2)) {
        sum += bernoulli * factorial(k + order - 1) / (factorial(k) * x.powi(k + order));
    }
    if order % 2 == 0 { -sum } else { sum }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn erf_undoes_its_inverse() {
        for y in [-0.999_999, -0.3, 1e-12, 0.0, 0.7, 0.99] {
            assert!((libm::erf(erf_inverse(y)) - y).abs() <= 1e-15 * y.abs());
        }
    }

    #[test]
    fn polygamma_has_its_known_values_and_its_recurrence() {
        assert!((polygamma(0, 1.0) + 0.577_215_664_901_532_9).abs() < 1e-14);
        assert!((polygamma(1, 1.0) - PI * PI / 6.0).abs() < 1e-14);
        for (order, step) in [(0, 1.0 / -100.25), (1, -1.0 / 100.25_f64.powi(2))] {
            assert!((polygamma(order, -99.25) - polygamma(order, -100.25) - step).abs() < 1e-11);
        }
    }
}
