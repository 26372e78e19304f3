//! Factorisations of small matrices, as plain loops. faer takes longer to set up its blocks than these take in all.

use crate::{Lu, Matrix};

pub const MAX_SIDE: usize = 32;

/// Gives `None` unless the matrix is positive definite.
pub fn cholesky(a: Matrix, l: &mut [f64]) -> Option<()> {
    let side = a.rows;
    for row in 0..side {
        for column in 0..=row {
            let known = l[row * side..][..column].iter().zip(&l[column * side..]);
            let rest = known.fold(a.values[row * side + column], |rest, (x, y)| rest - x * y);
            l[row * side + column] = if column < row {
                rest / l[column * side + column]
            } else {
                (rest > 0.0 && rest.is_finite()).then(|| rest.sqrt())?
            };
        }
    }
    Some(())
}

/// Gives `None` if the matrix is singular.
pub fn lu(a: Matrix) -> Option<Lu> {
    let side = a.rows;
    let mut factors = a.values.to_vec();
    let mut order: Vec<_> = (0..side).collect();
    for step in 0..side {
        // NaN counts as the largest, so that it spreads and does not pass for a column of zeros.
        let size = |row: usize| factors[row * side + step].abs().to_bits();
        let best = (step..side).fold(step, |best, row| if size(row) > size(best) { row } else { best });
        let (above, below) = factors.split_at_mut((step + 1) * side);
        let pivot_row = &mut above[step * side..];
        if best != step {
            pivot_row.swap_with_slice(&mut below[(best - step - 1) * side..][..side]);
            order.swap(step, best);
        }
        if pivot_row[step] == 0.0 {
            return None;
        }
        for row in below.chunks_exact_mut(side) {
            let factor = row[step] / pivot_row[step];
            row[step] = factor;
            row[step + 1..].iter_mut().zip(&pivot_row[step + 1..]).for_each(|(x, y)| *x -= factor * y);
        }
    }
    Some(Lu { factors, order })
}
