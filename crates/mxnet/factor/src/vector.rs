//! Loops over one or two vectors.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;
use remx_kernels::simd::{dispatch, level};

/// The elements of a SIMD vector, and of a cache line.
pub const LANES: usize = 8;

/// The start of the SIMD vector that holds an element.
pub fn aligned(index: usize) -> usize {
    index - index % LANES
}

pub fn dot(x: &[f64], y: &[f64]) -> f64 {
    dispatch!(level(), simd => dot_with(simd, x, y))
}

#[inline(always)]
fn dot_with<S: Simd>(simd: S, x: &[f64], y: &[f64]) -> f64 {
    let (x_vectors, x_rest) = x.as_chunks::<LANES>();
    let (y_vectors, y_rest) = y[..x.len()].as_chunks::<LANES>();
    // Two sums take turns, to hide the latency of each addition.
    let mut sums = [f64x8::splat(simd, 0.0); 2];
    for (x, y) in x_vectors.iter().zip(y_vectors) {
        sums = [sums[1], f64x8::from_slice(simd, x).mul_add(f64x8::from_slice(simd, y), sums[0])];
    }
    x_rest.iter().zip(y_rest).fold((sums[0] + sums[1]).reduce_sum(), |sum, (x, y)| sum + x * y)
}

/// Adds `factor · x` to `y`.
pub fn axpy(factor: f64, x: &[f64], y: &mut [f64]) {
    dispatch!(level(), simd => axpy_with(simd, factor, x, y));
}

/// [`axpy`] within a SIMD loop.
#[inline(always)]
pub fn axpy_with<S: Simd>(simd: S, factor: f64, x: &[f64], y: &mut [f64]) {
    let (x_vectors, x_rest) = x[..y.len()].as_chunks::<LANES>();
    let (y_vectors, y_rest) = y.as_chunks_mut::<LANES>();
    for (x, y) in x_vectors.iter().zip(y_vectors) {
        (f64x8::from_slice(simd, y) + f64x8::from_slice(simd, x) * factor).store_slice(y);
    }
    x_rest.iter().zip(y_rest).for_each(|(x, y)| *y += factor * x);
}

pub fn scale(factor: f64, x: &mut [f64]) {
    x.iter_mut().for_each(|x| *x *= factor);
}

/// The largest absolute value. NaN counts as larger than any number.
pub fn max_abs(x: &[f64]) -> f64 {
    f64::from_bits(x.iter().map(|x| x.abs().to_bits()).fold(0, u64::max))
}

/// A power of two that brings `size` near to one. Scaling by it rounds nothing, and keeps squares within range.
pub fn normalizer(size: f64) -> f64 {
    let exponent = (size.to_bits() >> 52).clamp(1, 2045);
    f64::from_bits((2046 - exponent) << 52)
}

/// The sign of the first of the largest elements. It is made positive in a vector whose sign is arbitrary.
pub fn leading_sign(x: &[f64]) -> f64 {
    x.iter().fold(0.0, |best: f64, &x| if x.abs() > best.abs() * (1.0 + 1e-12) { x } else { best }).signum()
}

/// The places of some values, from the lowest value up.
pub fn rising(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    order
}
