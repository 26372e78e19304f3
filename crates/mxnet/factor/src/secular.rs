//! The eigenproblem of `diag(poles) + z · zᵀ`, whose eigenvalues are the roots of the secular equation
//! `1 + Σ zⱼ² / (polesⱼ − λ) = 0`. One lies after each pole.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;
use remx_kernels::simd::{dispatch, level};
use remx_kernels::vectorized;

use crate::Result;
use crate::dense::Dense;
use crate::vector::{LANES, dot, scale};

/// A root takes about five steps. Bisection, which catches a step that goes astray, would be done after so many.
const MAX_STEPS: usize = 400;

/// The eigenvalues, and the eigenvectors as rows. The poles rise strictly, and no element of `z` is zero.
pub fn rank_one_update(poles: &[f64], z: &[f64]) -> Result<(Vec<f64>, Dense)> {
    let count = poles.len();
    let weights: Vec<_> = z.iter().map(|z| z * z).collect();
    let mut rows = Dense::zeros(count, count)?;
    rows.for_each_row(0..count, &|index, row| distances_to_root(poles, &weights, index, &mut row[..count]));
    let roots = (0..count).map(|index| poles[index] - rows[(index, index)]).collect();

    // The `z` for which the rounded roots are exact. Only its eigenvectors are sure to be orthogonal.
    let mut exact = vec![1.0; count];
    for (index, own) in poles.iter().enumerate() {
        let terms = exact.iter_mut().zip(rows.row(index)).zip(poles);
        vectorized!(for ((product, distance), pole) in terms {
            *product *= distance / if pole == own { 1.0 } else { pole - own };
        });
    }
    exact.iter_mut().zip(z).for_each(|(square, &z)| *square = f64::abs(*square).sqrt().copysign(z));
    rows.for_each_row(0..count, &|_, row| {
        vectorized!(row.iter_mut().zip(&exact).for_each(|(distance, z)| *distance = z / *distance));
        scale(1.0 / dot(row, row).sqrt(), row);
    });
    Ok((roots, rows))
}

/// Writes each pole less the root that follows pole `index`. The root is sought as an offset from the nearer of the
/// poles around it, so that even the smallest of these distances has all its digits.
fn distances_to_root(poles: &[f64], weights: &[f64], index: usize, distances: &mut [f64]) {
    let next = index + 1;
    let sides = |origin: f64, offset: f64| {
        let before = Terms::sum(&poles[..next], &weights[..next], origin, offset);
        [before, Terms::sum(&poles[next..], &weights[next..], origin, offset)]
    };
    let is_last = next == poles.len();
    let gap = if is_last { 2.0 * weights.iter().sum::<f64>() } else { poles[next] - poles[index] };
    let [mut near, mut far] = sides(poles[index], gap / 2.0);
    // From the upper pole, the offset counts downwards.
    let is_from_above = !is_last && 1.0 + near.value + far.value < 0.0;
    let (origin, direction) = if is_from_above { (poles[next], -1.0) } else { (poles[index], 1.0) };

    let mut bracket = 0.0..gap;
    let mut offset = gap / 2.0;
    for _ in 0..MAX_STEPS {
        if is_from_above {
            std::mem::swap(&mut near, &mut far);
        }
        let value = direction * (1.0 + near.value + far.value);
        if value.abs() <= 4.0 * f64::EPSILON * (1.0 + near.value.abs() + far.value.abs()) {
            break;
        }
        if value > 0.0 {
            bracket.end = offset;
        } else {
            bracket.start = offset;
        }
        // Each side is modelled by its nearest pole alone, with the same slope. That model's root solves a quadratic.
        let rest = gap - offset;
        let constant = value + near.slope * offset - far.slope * rest;
        let near_weight = near.slope * offset * offset;
        let linear = constant * gap + near_weight + far.slope * rest * rest;
        let root = (linear * linear - 4.0 * constant * near_weight * gap).abs().sqrt();
        let modelled =
            if linear > 0.0 { 2.0 * near_weight * gap / (linear + root) } else { (linear - root) / (2.0 * constant) };
        let is_inside = bracket.start < modelled && modelled < bracket.end;
        let better = if is_inside { modelled } else { bracket.start.midpoint(bracket.end) };
        if modelled == offset || better == offset {
            break;
        }
        offset = better;
        [near, far] = sides(origin, direction * offset);
    }
    distances.iter_mut().zip(poles).for_each(|(distance, pole)| *distance = (pole - origin) - direction * offset);
}

/// The sum of some terms of the secular equation, and its derivative.
struct Terms {
    value: f64,
    slope: f64,
}

impl Terms {
    fn sum(poles: &[f64], weights: &[f64], origin: f64, offset: f64) -> Self {
        dispatch!(level(), simd => Self::sum_with(simd, poles, weights, origin, offset))
    }

    #[inline(always)]
    fn sum_with<S: Simd>(simd: S, poles: &[f64], weights: &[f64], origin: f64, offset: f64) -> Self {
        let (pole_vectors, last_poles) = poles.as_chunks::<LANES>();
        let (weight_vectors, last_weights) = weights.as_chunks::<LANES>();
        let mut value = f64x8::splat(simd, 0.0);
        let mut slope = value;
        for (poles, weights) in pole_vectors.iter().zip(weight_vectors) {
            let inverse = f64x8::splat(simd, 1.0) / (f64x8::from_slice(simd, poles) - origin - offset);
            let term = f64x8::from_slice(simd, weights) * inverse;
            value += term;
            slope = term.mul_add(inverse, slope);
        }
        let mut sum = Self { value: value.reduce_sum(), slope: slope.reduce_sum() };
        for (pole, weight) in last_poles.iter().zip(last_weights) {
            let inverse = 1.0 / (pole - origin - offset);
            sum.value += weight * inverse;
            sum.slope += weight * inverse * inverse;
        }
        sum
    }
}
