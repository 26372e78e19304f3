//! Givens rotations, and the QR iteration that chases them along a tridiagonal or bidiagonal matrix.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;
use remx_kernels::pool;
use remx_kernels::simd::{dispatch, level};

use crate::dense::Dense;
use crate::vector::{LANES, normalizer};
use crate::{Fault, Result};

/// In a matrix whose largest element is about one, a smaller element is zero. Its fourth power does not underflow.
pub const TINY: f64 = 1e-75;

/// An iteration fails after this many sweeps for each row. It takes about two.
pub const MAX_SWEEPS: usize = 100;

/// The columns of a strip, whose row fits in registers.
const STRIP: usize = 4 * LANES;
/// The rotations that are gathered before they are applied.
const BATCH: usize = 1 << 13;

/// Takes `(x, y)` to `(c·x + s·y, c·y − s·x)`.
#[derive(Clone, Copy)]
pub struct Rotation {
    pub c: f64,
    pub s: f64,
}

impl Rotation {
    /// The rotation that takes `(x, y)` to `(r, 0)`, and that `r`.
    #[inline]
    pub fn clearing(x: f64, y: f64) -> (Self, f64) {
        let square = x * x + y * y;
        if square < TINY * TINY {
            return Self::clearing_tiny(x, y);
        }
        let r = square.sqrt();
        (Self { c: x / r, s: y / r }, r)
    }

    #[cold]
    fn clearing_tiny(x: f64, y: f64) -> (Self, f64) {
        if y == 0.0 {
            return (Self { c: 1.0, s: 0.0 }, x);
        }
        let factor = normalizer(x.abs().max(y.abs()));
        let (rotation, r) = Self::clearing(x * factor, y * factor);
        (rotation, r / factor)
    }

    #[inline]
    pub fn apply(self, x: f64, y: f64) -> (f64, f64) {
        (self.c * x + self.s * y, self.c * y - self.s * x)
    }

    pub fn apply_to_rows(self, matrix: &mut Dense, x: usize, y: usize) {
        for at in 0..matrix.columns {
            (matrix[(x, at)], matrix[(y, at)]) = self.apply(matrix[(x, at)], matrix[(y, at)]);
        }
    }
}

/// Whether an element beside the diagonal is lost in the rounding of its two neighbours on it.
#[inline]
pub fn is_negligible(element: f64, before: f64, after: f64) -> bool {
    element.abs() <= f64::EPSILON * (before.abs() + after.abs()) + TINY
}

/// Takes the index of a block's first row, its diagonal, and the band beside that.
type Sweep<'a> = dyn FnMut(usize, &mut [f64], &mut [f64]) + 'a;

/// Runs sweeps until `e`, the band beside the diagonal `d`, is gone. Each is given the last block that has not split.
pub fn diagonalize(d: &mut [f64], e: &mut [f64], sweep: &mut Sweep) -> Result {
    let mut sweeps_left = MAX_SWEEPS * d.len();
    let mut end = d.len();
    while end > 1 {
        let start = (1..end).rfind(|&row| is_negligible(e[row - 1], d[row - 1], d[row])).unwrap_or(0);
        if start > 0 {
            e[start - 1] = 0.0;
        }
        if start + 1 == end {
            end -= 1;
        } else {
            sweeps_left = sweeps_left.checked_sub(1).ok_or(Fault::NoConvergence)?;
            sweep(start, &mut d[start..end], &mut e[start..end - 1]);
        }
    }
    Ok(())
}

/// Rows that sweeps of rotations are applied to.
///
/// A sweep passes over all the rows and does little to each. So they are cut into strips of columns, each of which
/// stays in the cache for a whole batch of sweeps.
pub struct Basis {
    /// The rows of the first strip, then those of the second, and so on.
    strips: Dense,
    rows: usize,
    columns: usize,
    /// The first row of each sweep, and its first place in `rotations`.
    sweeps: Vec<(usize, usize)>,
    rotations: Vec<Rotation>,
}

impl Basis {
    pub fn new(matrix: Dense) -> Result<Self> {
        let Dense { rows, columns, .. } = matrix;
        let mut strips = Dense::zeros(columns.div_ceil(STRIP) * rows, STRIP)?;
        for (strip, first) in (0..columns).step_by(STRIP).enumerate() {
            strips.assign(strip * rows, 0, matrix.view().block(0..rows, first..columns.min(first + STRIP)));
        }
        Ok(Self { strips, rows, columns, sweeps: Vec::new(), rotations: Vec::new() })
    }

    /// Starts a sweep, whose first rotation is of this row and the next.
    pub fn start_sweep(&mut self, row: usize) {
        if self.rotations.len() >= BATCH {
            self.flush();
        }
        self.sweeps.push((row, self.rotations.len()));
    }

    /// Rotates the next pair of rows.
    #[inline]
    pub fn rotate(&mut self, rotation: Rotation) {
        self.rotations.push(rotation);
    }

    fn flush(&mut self) {
        pool::for_each_chunk(&mut self.strips.values, self.rows * STRIP, |_, strip| {
            for (index, &(row, start)) in self.sweeps.iter().enumerate() {
                let end = self.sweeps.get(index + 1).map_or(self.rotations.len(), |next| next.1);
                let rows = &mut strip.as_chunks_mut().0[row..];
                dispatch!(level(), simd => sweep_strip(simd, &self.rotations[start..end], rows));
            }
        });
        self.sweeps.clear();
        self.rotations.clear();
    }

    /// The rows in some order.
    pub fn into_rows(mut self, order: impl Iterator<Item = usize>) -> Result<Dense> {
        self.flush();
        let mut matrix = Dense::zeros(self.rows, self.columns)?;
        for (row, source) in order.enumerate() {
            for (strip, part) in matrix.row_mut(row).chunks_mut(STRIP).enumerate() {
                part.copy_from_slice(&self.strips.row(strip * self.rows + source)[..part.len()]);
            }
        }
        Ok(matrix)
    }
}

/// The row that two rotations share stays in registers between them.
#[inline(always)]
fn sweep_strip<S: Simd>(simd: S, rotations: &[Rotation], rows: &mut [[f64; STRIP]]) {
    let rows = &mut rows[..=rotations.len()];
    let mut carried = [f64x8::splat(simd, 0.0); STRIP / LANES];
    for (x, at) in carried.iter_mut().zip((0..).step_by(LANES)) {
        *x = f64x8::from_slice(simd, &rows[0][at..at + LANES]);
    }
    for (row, &Rotation { c, s }) in rotations.iter().enumerate() {
        for (index, x) in carried.iter_mut().enumerate() {
            let y = f64x8::from_slice(simd, &rows[row + 1][index * LANES..][..LANES]);
            x.mul_add(c, y * s).store_slice(&mut rows[row][index * LANES..][..LANES]);
            *x = x.mul_add(-s, y * c);
        }
    }
    for (x, last) in carried.iter().zip(rows[rotations.len()].as_chunks_mut::<LANES>().0) {
        x.store_slice(last);
    }
}
