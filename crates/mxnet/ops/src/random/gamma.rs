//! Gamma samples with a gradient for their shape, by implicit reparameterisation (Figurnov et al., 2018): as the shape
//! changes, a sample `z` keeps its quantile, so `dz/dk = -(∂cdf/∂k) / pdf`.

use remx_kernels::pool::{self, GRAIN};
use remx_tensor::program::Unary;

use super::samplers;
use crate::prelude::*;

/// From this shape on, the cube root of a sample is normal to within a part in a million of the gradient.
const NEARLY_NORMAL: f64 = 1e4;

/// Samples with a scale of one.
pub(crate) fn standard(shape: &[usize], k: &Tensor) -> Result<Tensor> {
    let samples = samplers::each("sample_standard_gamma", shape, [k], |stream, [k]| stream.gamma(k))?;
    Ok(samples.with_gradient(&[k], Keep::All, |call| {
        let k = call.input(0);
        let grad = slopes(&call.output(0), &k)?.mul(&call.grad(0)?)?;
        Ok(grads![grad.sum_to(k.shape())?.cast(k.dtype())?])
    }))
}

fn slopes(samples: &Tensor, k: &Tensor) -> Result<Tensor> {
    let shape = samples.shape();
    let wide = k.detach().cast(DType::F64)?;
    let digamma = wide.map(|k| k.unary(Unary::Polygamma(0)))?;
    let inputs = [&samples.detach(), &wide.broadcast_to(shape)?, &digamma.broadcast_to(shape)?];
    let slopes = Tensor::host("gamma_sample_slope", (), &inputs, &[(DType::F64, shape)], |(), inputs, outputs| {
        let [z, k, digamma] = [0, 1, 2].map(|input| inputs[input].values::<f64>());
        let per_task = GRAIN / 64;
        pool::for_each_chunk(outputs[0].values::<f64>(), per_task, |task, slopes| {
            for (at, result) in (task * per_task..).zip(slopes) {
                *result = slope(z[at], k[at], digamma[at]);
            }
        });
        Ok(())
    })?;
    Ok(slopes[0].clone().without_gradient(&[samples, k], "the gradient of a gamma sample"))
}

/// `dz/dk`, where `digamma` is that of `k`.
fn slope(z: f64, k: f64, digamma: f64) -> f64 {
    if z == 0.0 {
        0.0
    } else if !z.is_finite() {
        f64::NAN
    } else if k >= NEARLY_NORMAL {
        // Wilson and Hilferty's approximation.
        let root = (z / k).cbrt();
        root * root * (1.5 - 0.5 * root + 1.0 / (6.0 * k))
    } else if z <= k + 1.0 {
        slope_by_series(z, k, digamma)
    } else {
        slope_by_fraction(z, k, digamma)
    }
}

/// From `cdf / pdf = Σ zⁿ⁺¹ / (k (k + 1) … (k + n))`.
fn slope_by_series(z: f64, k: f64, digamma: f64) -> f64 {
    let mut last_factor = k;
    let mut term = z / k;
    let mut weight = digamma + 1.0 / k - z.ln();
    let mut sum = term * weight;
    while term > f64::EPSILON * sum.abs() {
        last_factor += 1.0;
        term *= z / last_factor;
        weight += 1.0 / last_factor;
        sum += term * weight;
    }
    sum
}

/// From Legendre's continued fraction, `(1 - cdf) / pdf = z / (z + 1 - k - 1 (1 - k) / (z + 3 - k - 2 (2 - k) / …))`.
/// The denominator and its derivative are evaluated from the far end.
fn slope_by_fraction(z: f64, k: f64, digamma: f64) -> f64 {
    let depth = (100.0 / z + 4.0 * k.sqrt()) as u32 + 16;
    let mut denominator = z + f64::from(2 * depth + 1) - k;
    let mut derivative = -1.0;
    for n in (1..=depth).rev().map(f64::from) {
        let quotient = n * (n - k) / denominator;
        derivative = (n + quotient * derivative) / denominator - 1.0;
        denominator = z + 2.0 * n - 1.0 - k - quotient;
    }
    z / denominator * (z.ln() - digamma - derivative / denominator)
}
