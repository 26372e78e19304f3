//! The way from sums to the result: the epilogue, in `f32`, and one rounding.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{DEPTH, LANES, MAX_NR, Sums, mask_of};
use crate::Grid;
use crate::epilogue::Epilogue;
use crate::gemm::matrix::assert_inside;
use crate::pool::Disjoint;
use crate::simd::prefetch;

/// A residual.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Floats<'a> {
    Bf16(&'a [u16]),
    F32(&'a [f32]),
}

/// A result.
#[expect(missing_docs, reason = "the names say it")]
pub enum FloatsMut<'a> {
    Bf16(&'a mut [u16]),
    F32(&'a mut [f32]),
}

enum Shared<'a> {
    Bf16(Disjoint<'a, u16>),
    F32(Disjoint<'a, f32>),
}

/// An epilogue, and the slice that it writes. Several GEMMs can each fill a [`Place`] in it.
pub struct Sink<'a> {
    epilogue: Epilogue<'a, f32>,
    residual: Option<Floats<'a>>,
    out: Shared<'a>,
    len: usize,
}

/// Where a GEMM's result lies in a [`Sink`]. Each row is contiguous, and rows must not overlap.
pub struct Place {
    /// The offset that `rows` counts from.
    pub start: usize,
    /// The offset of each row.
    pub rows: Grid,
    /// The position of the first column in the epilogue's scale and shift.
    pub channel: usize,
}

impl Place {
    /// Rows that follow each other.
    pub fn row_major(rows: usize, columns: usize) -> Self {
        Self { start: 0, rows: Grid::line(rows, columns as isize), channel: 0 }
    }
}

impl<'a> Sink<'a> {
    /// The residual can have either type, and so is given beside an epilogue that has none.
    pub fn new(epilogue: Epilogue<'a, f32>, residual: Option<Floats<'a>>, out: FloatsMut<'a>) -> Self {
        let (len, out) = match out {
            FloatsMut::Bf16(out) => (out.len(), Shared::Bf16(Disjoint::new(out))),
            FloatsMut::F32(out) => (out.len(), Shared::F32(Disjoint::new(out))),
        };
        let residual_len = match residual {
            Some(Floats::Bf16(values)) => values.len(),
            Some(Floats::F32(values)) => values.len(),
            None => len,
        };
        assert!(residual_len == len && epilogue.residual.is_none());
        Self { epilogue, residual, out, len }
    }

    /// Panics unless this many columns fit a place.
    pub(crate) fn assert_holds(&self, place: &Place, columns: usize) {
        assert_inside(self.len, place.start, &place.rows, &Grid::line(columns, 1));
        let mut vectors = [self.epilogue.scale, self.epilogue.shift].into_iter().flatten();
        assert!(vectors.all(|vector| place.channel + columns <= vector.len()));
    }

    /// Finishes and stores the sums of some columns, for the rows at these offsets.
    ///
    /// # Safety
    /// The rows and columns must be in a place that the sink [holds](Self::assert_holds), and no other task may have them.
    #[target_feature(enable = "avx512bw,avx512vl,avx512bf16")]
    pub(crate) unsafe fn store(&self, sums: &[Sums], place: &Place, rows: &[isize], columns: std::ops::Range<usize>) {
        let Epilogue { scale, shift, gates, clamp, .. } = self.epilogue;
        let (low, high) = clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        for at in (0..columns.len().min(MAX_NR)).step_by(DEPTH) {
            let column = columns.start + at;
            let mask = mask_of(columns.end - column);
            let per_channel = |vector: Option<&[f32]>, neutral: f32| match vector {
                // SAFETY: the caller's promise.
                Some(vector) => unsafe { load_wide(vector.as_ptr().add(place.channel + column), mask) },
                None => [_mm512_set1_ps(neutral); 2],
            };
            let scale = per_channel(scale, 1.0);
            let shift = per_channel(shift, -0.0);
            for (sums, &row) in sums.iter().zip(rows) {
                let offset = (place.start + column).wrapping_add_signed(row);
                // SAFETY: the caller's promise, and the mask leaves out other columns.
                unsafe {
                    let mut values = load_wide(sums.as_ptr().add(at), !0);
                    let residual = match self.residual {
                        Some(Floats::Bf16(all)) => {
                            Some(load_narrow(fetching_next_panel(all.as_ptr().add(offset)), mask))
                        }
                        Some(Floats::F32(all)) => Some(load_wide(fetching_next_panel(all.as_ptr().add(offset)), mask)),
                        None => None,
                    };
                    for half in 0..2 {
                        let value = _mm512_fmadd_ps(values[half], scale[half], shift[half]);
                        let value = match residual {
                            Some(gate) if gates => {
                                _mm512_maskz_mov_ps(_mm512_cmplt_ps_mask(_mm512_setzero_ps(), gate[half]), value)
                            }
                            Some(terms) => _mm512_add_ps(value, terms[half]),
                            None => value,
                        };
                        // These give their second operand where either is NaN.
                        values[half] = _mm512_min_ps(_mm512_set1_ps(high), _mm512_max_ps(_mm512_set1_ps(low), value));
                    }
                    match &self.out {
                        Shared::Bf16(out) => {
                            let rounded = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(values[1], values[0]));
                            _mm512_mask_storeu_epi16(out.as_ptr().add(offset).cast(), mask, rounded);
                        }
                        Shared::F32(out) => {
                            let to = out.as_ptr().add(offset);
                            _mm512_mask_storeu_ps(to, mask as u16, values[0]);
                            _mm512_mask_storeu_ps(to.wrapping_add(LANES), (mask >> LANES) as u16, values[1]);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn fetching_next_panel<T>(address: *const T) -> *const T {
    prefetch(address.wrapping_add(MAX_NR));
    address
}

/// # Safety
/// The elements that the mask picks must be readable.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn load_wide(from: *const f32, mask: __mmask32) -> [__m512; 2] {
    let upper = from.wrapping_add(LANES);
    // SAFETY: the caller's promise.
    unsafe { [_mm512_maskz_loadu_ps(mask as u16, from), _mm512_maskz_loadu_ps((mask >> LANES) as u16, upper)] }
}

/// # Safety
/// As for [`load_wide`].
#[inline]
#[target_feature(enable = "avx512bw")]
unsafe fn load_narrow(from: *const u16, mask: __mmask32) -> [__m512; 2] {
    // SAFETY: the caller's promise.
    let both = unsafe { _mm512_maskz_loadu_epi16(mask, from.cast()) };
    let widen = |half| _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(half)));
    [widen(_mm512_castsi512_si256(both)), widen(_mm512_extracti64x4_epi64::<1>(both))]
}
