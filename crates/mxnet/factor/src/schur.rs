//! The real Schur form of a Hessenberg matrix, by Francis's QR iteration.
//!
//! A large block is swept by a chain of small bulges at once (Braman, Byers and Mathias). They are chased through a
//! window on the diagonal, and the rest of the matrix catches up by GEMM. Before each sweep, aggressive early deflation
//! splits off the eigenvalues of the last rows that have converged. The others are the shifts.

use std::ops::Range;

use remx_kernels::vectorized;

use crate::dense::Dense;
use crate::householder::{Reflection, to_hessenberg};
use crate::rotations::{MAX_SWEEPS, Rotation, is_negligible};
use crate::{BLOCK, Fault, Matrix, Result};

const MAX_BULGES: usize = 16;
/// The rows that a bulge takes.
const BULGE: usize = 3;
/// After so many sweeps that split off nothing, an arbitrary shift breaks the cycle.
const PATIENCE: usize = 10;

/// `A = basisᵀ · form · basis`. The form is upper triangular, but for a 2 × 2 block for each complex pair.
pub struct Schur {
    pub form: Dense,
    pub basis: Dense,
}

/// Two shifts, as the eigenvalues of a 2 × 2 matrix.
#[derive(Clone, Copy)]
struct Shifts {
    diagonal: [f64; 2],
    /// The product of its other two elements.
    coupling: f64,
}

impl Shifts {
    fn of_block(a: &Dense, first: usize) -> Self {
        let next = first + 1;
        Self { diagonal: [a[(first, first)], a[(next, next)]], coupling: a[(first, next)] * a[(next, first)] }
    }

    /// The eigenvalues of the first rows of a Schur form, in pairs.
    fn along_diagonal(form: &Dense, rows: usize) -> Vec<Self> {
        let mut pairs = Vec::new();
        let mut single = None;
        let mut row = 0;
        while row < rows {
            if row + 1 < rows && form[(row + 1, row)] != 0.0 {
                pairs.push(Self::of_block(form, row));
                row += 1;
            } else if let Some(other) = single.take() {
                pairs.push(Self { diagonal: [other, form[(row, row)]], coupling: 0.0 });
            } else {
                single = Some(form[(row, row)]);
            }
            row += 1;
        }
        pairs
    }

    fn half_gap(self) -> f64 {
        (self.diagonal[0] - self.diagonal[1]) / 2.0
    }

    /// The square of half the distance between the two, which is negative if they are complex.
    fn discriminant(self) -> f64 {
        self.half_gap().powi(2) + self.coupling
    }

    /// How far the farther of two real shifts is from the last element of the diagonal.
    fn reach(self) -> f64 {
        self.half_gap() + self.discriminant().max(0.0).sqrt().copysign(self.half_gap())
    }

    /// If they are real, the nearer to the last element of the diagonal, twice.
    fn sharpened(self) -> Self {
        if self.discriminant() <= 0.0 {
            return self;
        }
        Self { diagonal: [self.diagonal[1] - self.coupling / self.reach(); 2], coupling: 0.0 }
    }

    /// The first column of `(H − σ₁) · (H − σ₂)`, for the block of `H` from row `top` on.
    fn first_column(self, h: &Dense, top: usize) -> [f64; BULGE] {
        let next = top + 1;
        let [first, second] = self.diagonal;
        let below = h[(next, top)];
        [
            (h[(top, top)] - first) * (h[(top, top)] - second) - self.coupling + h[(top, next)] * below,
            below * ((h[(top, top)] - first) + (h[(next, next)] - second)),
            below * h[(next + 1, next)],
        ]
    }
}

impl Schur {
    /// Carries on from a Hessenberg form, whose largest element is about one, and its basis.
    pub fn of_hessenberg(form: Dense, basis: Dense) -> Result<Self> {
        let mut end = form.rows;
        let mut schur = Self { form, basis };
        let mut sweeps = 0;
        while end > 1 {
            let h = &mut schur.form;
            let splits = |&row: &usize| is_negligible(h[(row, row - 1)], h[(row - 1, row - 1)], h[(row, row)]);
            let start = (1..end).rfind(splits).unwrap_or(0);
            if start > 0 {
                h[(start, start - 1)] = 0.0;
            }
            if end - start <= 2 {
                if end - start == 2 {
                    schur.split_pair(start);
                }
                end = start;
                sweeps = 0;
                continue;
            }
            sweeps += 1;
            if sweeps > MAX_SWEEPS * h.rows {
                return Err(Fault::NoConvergence);
            }
            if end - start <= BLOCK || sweeps >= PATIENCE {
                let shifts = schur.last_shifts(end - 1, sweeps.is_multiple_of(PATIENCE));
                schur.sweep(start..end, &[shifts])?;
                continue;
            }
            let bulges = ((end - start) / 12).min(MAX_BULGES);
            let window = end - 3 * bulges..end;
            let (deflated, shifts) = schur.deflate_early(window)?;
            // After a rich deflation, another is likely to pay better than a sweep.
            if 2 * deflated < bulges {
                schur.sweep(start..end - deflated, &shifts[shifts.len().saturating_sub(bulges)..])?;
            }
        }
        Ok(schur)
    }

    /// Makes a 2 × 2 block triangular, unless its eigenvalues are complex by more than rounding.
    fn split_pair(&mut self, first: usize) {
        let next = first + 1;
        let side = self.form.rows;
        let h = &mut self.form;
        let pair = Shifts::of_block(h, first);
        let discriminant = pair.discriminant();
        if discriminant < -(4.0 * side as f64 * f64::EPSILON).powi(2) {
            return;
        }
        // Either row of the block gives an eigenvector. For a double eigenvalue, only the larger is accurate.
        let (rotation, _) = if discriminant < 0.0 && h[(first, next)].abs() > h[(next, first)].abs() {
            Rotation::clearing(h[(first, next)], -pair.half_gap())
        } else {
            Rotation::clearing(pair.reach(), h[(next, first)])
        };
        rotation.apply_to_rows(&mut self.basis, first, next);
        rotation.apply_to_rows(h, first, next);
        for at in 0..=next {
            (h[(at, first)], h[(at, next)]) = rotation.apply(h[(at, first)], h[(at, next)]);
        }
        h[(next, first)] = 0.0;
    }

    /// The shifts of the two rows that end with `last`, or else arbitrary ones of their size.
    fn last_shifts(&self, last: usize, is_arbitrary: bool) -> Shifts {
        let h = &self.form;
        if !is_arbitrary {
            return Shifts::of_block(h, last - 1).sharpened();
        }
        let size = h[(last, last - 1)].abs() + h[(last - 1, last - 2)].abs();
        Shifts { diagonal: [h[(last, last)] + 0.75 * size; 2], coupling: -0.4375 * size * size }
    }

    /// Brings the last rows of a block to Schur form, which spreads the element that joins them to the rest into a
    /// column, the spike. Where that ends in rounding noise, eigenvalues split off. Gives their count, and the others.
    fn deflate_early(&mut self, window: Range<usize>) -> Result<(usize, Vec<Shifts>)> {
        let side = window.len();
        let corner = self.form.view().block(window.clone(), window.clone()).to_dense()?;
        let Self { form, basis } = Self::of_hessenberg(corner, Dense::identity(side, side)?)?;
        let joint = self.form[(window.start, window.start - 1)];
        let spike = |row: usize| joint * basis[(row, 0)];
        let mut kept =
            (0..side).rfind(|&row| !is_negligible(spike(row), form[(row, row)], 0.0)).map_or(0, |row| row + 1);
        if (1..side).contains(&kept) && form[(kept, kept - 1)] != 0.0 {
            kept += 1;
        }
        if kept < side {
            let mut bordered = Dense::zeros(side + 1, side + 1)?;
            bordered.assign(1, 1, form.view());
            (0..kept).for_each(|row| bordered[(row + 1, 0)] = spike(row));
            let restoring = to_hessenberg(&mut bordered)?.basis(side + 1)?;
            self.form.assign(window.start, window.start - 1, bordered.view().block(1..side + 1, 0..side + 1));
            self.catch_up(window, restoring.view().block(1..side + 1, 1..side + 1).matmul(basis.view())?.view())?;
        }
        Ok((side - kept, Shifts::along_diagonal(&form, kept)))
    }

    /// Chases a bulge for each pair of shifts from the top of a block to its bottom.
    fn sweep(&mut self, block: Range<usize>, shifts: &[Shifts]) -> Result {
        let side = self.form.rows;
        let trail = BULGE * (shifts.len() - 1);
        let steps = block.start..block.end - 1 + trail;
        if shifts.len() == 1 {
            chase(&mut self.form, &block, shifts, steps, 0..side, &mut self.basis);
            return Ok(());
        }
        let stride = BULGE * shifts.len();
        for first in steps.clone().step_by(stride) {
            let steps = first..steps.end.min(first + stride);
            let window = first.saturating_sub(trail).max(block.start)..block.end.min(steps.end + BULGE - 1);
            let mut turn = Dense::identity(window.len(), window.len())?;
            chase(&mut self.form, &block, shifts, steps, window.clone(), &mut turn);
            self.catch_up(window, turn.view())?;
        }
        Ok(())
    }

    /// Extends the similarity of a window on the diagonal to the rest of the form, and to the basis.
    fn catch_up(&mut self, window: Range<usize>, turn: Matrix) -> Result {
        let side = self.form.rows;
        if window.end < side {
            let right = turn.matmul(self.form.view().block(window.clone(), window.end..side))?;
            self.form.assign(window.start, window.end, right.view());
        }
        let above = self.form.view().block(0..window.start, window.clone()).matmul(turn.t())?;
        self.form.assign(0, window.start, above.view());
        let rows = turn.matmul(self.basis.view().block(window.clone(), 0..side))?;
        self.basis.assign(window.start, 0, rows.view());
        Ok(())
    }
}

/// Moves the leading bulge through the rows `steps`, with the others behind it. Only a window of `h` is brought up to
/// date, and the rows of `turn`, which stand for those of the window, gather the reflections.
fn chase(
    h: &mut Dense,
    block: &Range<usize>,
    shifts: &[Shifts],
    steps: Range<usize>,
    window: Range<usize>,
    turn: &mut Dense,
) {
    for step in steps {
        let tops = (block.start..=step).rev().step_by(BULGE);
        for (top, pair) in tops.zip(shifts).filter(|&(top, _)| top + 1 < block.end) {
            let len = BULGE.min(block.end - top);
            let mut v = [0.0; BULGE];
            if top == block.start {
                v = pair.first_column(h, top);
            } else {
                (0..len).for_each(|row| v[row] = std::mem::take(&mut h[(top + row, top - 1)]));
            }
            let Reflection { tau, beta } = Reflection::of(&mut v);
            if top > block.start {
                h[(top, top - 1)] = beta;
            }
            if len == BULGE {
                reflect(h, turn, v, tau, top, &window, block.end);
            } else {
                reflect(h, turn, [v[0], v[1]], tau, top, &window, block.end);
            }
        }
    }
}

/// Applies the reflection of the `N` rows and columns from `top` on. The block of `h` that holds them ends at `end`.
fn reflect<const N: usize>(
    h: &mut Dense,
    turn: &mut Dense,
    v: [f64; N],
    tau: f64,
    top: usize,
    window: &Range<usize>,
    end: usize,
) {
    reflect_rows(h, top, top..window.end, v, tau);
    reflect_rows(turn, top - window.start, 0..turn.columns, v, tau);
    let pitch = h.pitch();
    for row in h.rows_mut(window.start..end.min(top + N + 1)).chunks_exact_mut(pitch) {
        let x = &mut row[top..][..N];
        let sum = tau * (1..N).fold(x[0], |sum, at| sum + v[at] * x[at]);
        (0..N).for_each(|at| x[at] -= sum * v[at]);
    }
}

fn reflect_rows<const N: usize>(matrix: &mut Dense, top: usize, columns: Range<usize>, v: [f64; N], tau: f64) {
    let pitch = matrix.pitch();
    let mut rest = matrix.rows_mut(top..top + N).chunks_exact_mut(pitch);
    let len = columns.len();
    let mut rows: [_; N] = std::array::from_fn(|_| &mut rest.next().unwrap_or_default()[columns.start..]);
    vectorized!({
        let mut rows = rows.each_mut().map(|row| &mut row[..len]);
        for column in 0..len {
            let sum = tau * (1..N).fold(rows[0][column], |sum, at| sum + v[at] * rows[at][column]);
            rows.iter_mut().zip(v).for_each(|(row, weight)| row[column] -= sum * weight);
        }
    });
}
