//! Transposition of one square of SIMD vectors.

use fearless_simd::prelude::*;

use crate::simd::{MAX_LANES, Real, lanes, load, splat, store};

/// Transposes a square whose side is one vector. Each round interleaves the first half of the rows with the second,
/// and log2(side) rounds make a transposition. The rows of the result are stored in order, and may overlap.
///
/// # Safety
/// Both squares, with these distances between their rows, must be in bounds.
#[inline(always)]
pub(crate) unsafe fn square<T: Real, S: Simd>(simd: S, from: *const T, from_row: isize, to: *mut T, to_row: isize) {
    let side = lanes::<T, S>(simd);
    #[cfg(target_arch = "x86_64")]
    if const { size_of::<T>() == 4 && size_of::<S::f32s>() == 32 } {
        // SAFETY: the caller's promise, and vectors of this size are those of AVX2.
        return unsafe { eight_by_eight(from.cast(), from_row, to.cast(), to_row) };
    }
    let mut rows = [splat(simd, T::zero()); MAX_LANES];
    for (row, i) in rows[..side].iter_mut().zip(0..) {
        // SAFETY: the caller's promise.
        *row = unsafe { load(simd, from.offset(i * from_row)) };
    }
    for _ in 0..side.ilog2() {
        let before = rows;
        for i in 0..side / 2 {
            (rows[2 * i], rows[2 * i + 1]) = before[i].interleave(before[i + side / 2]);
        }
    }
    for (&row, i) in rows[..side].iter().zip(0..) {
        // SAFETY: the caller's promise.
        unsafe { store::<T, S>(row, to.offset(i * to_row)) };
    }
}

/// AVX2 shuffles quickly only within the halves of a vector. So the loads put each quarter of the square in the right
/// half, and two rounds transpose the quarters.
///
/// # Safety
/// As for [`square`], on a CPU with AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn eight_by_eight(from: *const f32, from_row: isize, to: *mut f32, to_row: isize) {
    use std::arch::x86_64::*;
    // SAFETY: the caller's promise.
    unsafe {
        for column in [0, 4] {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, i) in rows.iter_mut().zip(0..) {
                *row = _mm256_loadu2_m128(from.offset((i + 4) * from_row + column), from.offset(i * from_row + column));
            }
            for _ in 0..2 {
                let [a, b, c, d] = rows;
                rows = [
                    _mm256_unpacklo_ps(a, c),
                    _mm256_unpackhi_ps(a, c),
                    _mm256_unpacklo_ps(b, d),
                    _mm256_unpackhi_ps(b, d),
                ];
            }
            for (row, i) in rows.into_iter().zip(column..) {
                _mm256_storeu_ps(to.offset(i * to_row), row);
            }
        }
    }
}
