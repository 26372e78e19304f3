//! The matrices of Winograd's algorithm, and their application to squares of vectors.

use fearless_simd::prelude::*;

use crate::simd::{Real, splat, unrolled};

/// Tiles of `M × M` outputs, computed at `A × A` points, where `A = M + 2`.
pub struct Tiling<const M: usize, const A: usize>;

/// `y = Output · ((Filter · g · Filterᵀ) ∘ (Input · d · Inputᵀ)) · Outputᵀ`.
pub trait Matrices<const M: usize, const A: usize> {
    const INPUT: [[f64; A]; A];
    const FILTER: [[f64; 3]; A];
    const OUTPUT: [[f64; A]; M];
    const FILTER_TRANSPOSED: [[f64; A]; 3] = transposed(Self::FILTER);
    const OUTPUT_TRANSPOSED: [[f64; M]; A] = transposed(Self::OUTPUT);
}

/// The points are 0, ±1 and infinity.
impl Matrices<2, 4> for Tiling<2, 4> {
    const INPUT: [[f64; 4]; 4] = [[1., 0., -1., 0.], [0., 1., 1., 0.], [0., -1., 1., 0.], [0., -1., 0., 1.]];
    const FILTER: [[f64; 3]; 4] = [[1., 0., 0.], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0., 0., 1.]];
    const OUTPUT: [[f64; 4]; 2] = [[1., 1., 1., 0.], [0., 1., -1., 1.]];
}

/// The points are 0, ±P, ±Q and infinity. These two lie nearer to 1 than the usual 1 and 2, and round less.
const P: f64 = 0.625;
const Q: f64 = 1.5;
const PP: f64 = P * P;
const QQ: f64 = Q * Q;

impl Matrices<4, 6> for Tiling<4, 6> {
    const INPUT: [[f64; 6]; 6] = [
        [PP * QQ, 0., -PP - QQ, 0., 1., 0.],
        [0., -P * QQ, -QQ, P, 1., 0.],
        [0., P * QQ, -QQ, -P, 1., 0.],
        [0., -Q * PP, -PP, Q, 1., 0.],
        [0., Q * PP, -PP, -Q, 1., 0.],
        [0., PP * QQ, 0., -PP - QQ, 0., 1.],
    ];
    const FILTER: [[f64; 3]; 6] =
        [[1. / (PP * QQ), 0., 0.], powers(P, QQ), powers(-P, QQ), powers(Q, PP), powers(-Q, PP), [0., 0., 1.]];
    const OUTPUT: [[f64; 6]; 4] = [
        [1., 1., 1., 1., 1., 0.],
        [0., P, -P, Q, -Q, 0.],
        [0., PP, PP, QQ, QQ, 0.],
        [0., P * PP, -P * PP, Q * QQ, -Q * QQ, 1.],
    ];
}

/// The powers of a point, over the product of its distances from the other points.
const fn powers(point: f64, other_squared: f64) -> [f64; 3] {
    let distances = 2. * point * point * (point * point - other_squared);
    [1. / distances, point / distances, point * point / distances]
}

const fn transposed<const R: usize, const C: usize>(matrix: [[f64; C]; R]) -> [[f64; R]; C] {
    let mut result = [[0.; R]; C];
    let mut at = 0;
    while at < R * C {
        result[at % C][at / C] = matrix[at / C][at % C];
        at += 1;
    }
    result
}

#[inline(always)]
fn times<T: Real, S: Simd, const R: usize, const C: usize>(
    simd: S,
    matrix: &[[f64; C]; R],
    x: [T::Vector<S>; C],
) -> [T::Vector<S>; R] {
    // Adding to minus zero changes nothing, so the compiler drops that addition.
    let mut y = [splat(simd, T::neg_zero()); R];
    unrolled!(i < R, {
        // The terms that need no product come first, so that the first of them is free.
        unrolled!(
            j < C,
            if matrix[i][j] == 1. {
                y[i] += x[j]
            }
        );
        unrolled!(
            j < C,
            match matrix[i][j] {
                0. | 1. => {}
                -1. => y[i] -= x[j],
                factor => y[i] = x[j].mul_add(splat(simd, T::nearest(factor)), y[i]),
            }
        );
    });
    y
}

/// Writes `matrix · x · matrixᵀ`, for a square `x` of vectors that `read` gives by row and column.
#[inline(always)]
pub fn transform<T: Real, S: Simd, const R: usize, const C: usize>(
    simd: S,
    matrix: &[[f64; C]; R],
    read: impl Fn(usize, usize) -> T::Vector<S>,
    mut write: impl FnMut(usize, usize, T::Vector<S>),
) {
    let zero = splat(simd, T::zero());
    let mut half = [[zero; C]; R];
    unrolled!(column < C, {
        let mut x = [zero; C];
        unrolled!(row < C, x[row] = read(row, column));
        let y = times::<T, S, R, C>(simd, matrix, x);
        unrolled!(row < R, half[row][column] = y[row]);
    });
    unrolled!(row < R, {
        let y = times::<T, S, R, C>(simd, matrix, half[row]);
        unrolled!(column < R, write(row, column, y[column]));
    });
}
