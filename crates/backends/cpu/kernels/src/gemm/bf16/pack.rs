//! The two forms that operands are copied into: panels of pairs for the RHS, and plain rows for the LHS.
//!
//! Taken as pairs, each form is the transpose of the other. So an operand is first copied into the form that follows its
//! memory, and then transposed if the other is wanted. Both are padded with zeros to a multiple of [`DEPTH`] steps.

use std::arch::x86_64::*;
use std::ops::Range;

use fearless_simd::prelude::*;
use smallvec::SmallVec;

use super::{DEPTH, LANES, MAX_NR, mask_of, uses_amx};
use crate::gemm::Matrix;
use crate::gemm::pack::Panels;
use crate::partition::part;
use crate::pool::{self, Disjoint, GRAIN};
use crate::simd::{level, prefetch};
use crate::{Aligned, Result, transpose};

/// The steps of `k` that are copied and transposed at a time, in the L1 cache.
const CHUNK: usize = 4 * DEPTH;

/// The elements from one row of a copy to the next. The spare vector takes the zeros that end a row.
pub(super) const fn pitch_of(steps: usize) -> usize {
    steps.next_multiple_of(DEPTH) + DEPTH
}

/// Room for a chunk in either form.
fn chunk_scratch() -> Result<Aligned<u32>> {
    Aligned::zeroed(MAX_NR * pitch_of(CHUNK) / 2)
}

/// An RHS as panels, each with a few vectors of adjacent columns for each pair of steps.
pub struct Packed {
    /// Their `k` counts pairs, with the padding.
    pub(super) panels: Panels,
    pub(super) k: usize,
    pub(super) data: Aligned<u32>,
}

impl Packed {
    /// Packs a matrix that is not empty.
    pub fn new(matrix: &Matrix<u16>) -> Result<Self> {
        let k = matrix.rows.count();
        let n = matrix.columns.count();
        let pairs = k.next_multiple_of(DEPTH) / 2;
        let mut panels = Panels::new::<f32>(pairs, n);
        if uses_amx() {
            // Its micro-kernel takes two tiles of columns at a time.
            panels = Panels { width: MAX_NR, lanes: 2 * LANES, ..panels };
        }
        // SAFETY: the loop below packs every chunk of every panel.
        let mut data = unsafe { Aligned::uninit(pairs * n.next_multiple_of(panels.lanes)) }?;
        let shared = Disjoint::new(&mut data);
        let transposed = matrix.clone().transposed();
        let has_adjacent_columns = matrix.columns.inner_stride() == 1;
        let chunks = k.div_ceil(CHUNK);
        let count = chunks * panels.count();
        let tasks = (k * n / (4 * GRAIN)).clamp(1, count.min(4 * pool::available()));
        pool::try_for_each(tasks, |task| {
            let mut scratch = if has_adjacent_columns { None } else { Some(chunk_scratch()?) };
            for index in part(count, tasks, task) {
                // The chunks are taken in the order of the matrix's memory.
                let panel = if has_adjacent_columns { index % panels.count() } else { index / chunks };
                let chunk = if has_adjacent_columns { index / panels.count() } else { index % chunks };
                let steps = chunk * CHUNK..k.min((chunk + 1) * CHUNK);
                let width = panels.width_of(panel);
                let len = steps.len().next_multiple_of(DEPTH) / 2 * width;
                // SAFETY: each chunk has its own part of its panel, and the CPU has an instruction set.
                unsafe {
                    let to = shared.slice(panel * pairs * panels.width + steps.start / 2 * width, len);
                    let Some(scratch) = &mut scratch else {
                        interleave(matrix, steps, panels.columns_of(panel), to, width);
                        continue;
                    };
                    let rows = bytemuck::cast_slice_mut(scratch);
                    copy_rows(&transposed, panels.columns_of(panel), steps, rows, pitch_of(CHUNK));
                    transpose_pairs(scratch, pitch_of(CHUNK) / 2, [width, len / width], to, width);
                }
            }
            Ok(())
        })?;
        Ok(Self { panels, k, data })
    }
}

/// A copy of a block of the LHS, row after row.
pub(super) struct Rows {
    pub data: Aligned<u32>,
    /// In bfloat16.
    pub pitch: usize,
    /// Only a transposed LHS has any.
    scratch: Option<Aligned<u32>>,
}

impl Rows {
    /// Room for a block of this size, and for the rows that fill its last tiles.
    pub fn new(lhs: &Matrix<u16>, rows: usize, steps: usize) -> Result<Self> {
        let pitch = pitch_of(steps);
        let is_transposed = lhs.columns.inner_stride() != 1 && lhs.rows.inner_stride() == 1;
        let scratch = is_transposed.then(chunk_scratch).transpose()?;
        Ok(Self { data: Aligned::zeroed(rows.next_multiple_of(2 * LANES) * pitch / 2)?, pitch, scratch })
    }

    /// # Safety
    /// The CPU must have an instruction set, and the ranges must be within the LHS.
    pub unsafe fn fill(&mut self, lhs: &Matrix<u16>, rows: Range<usize>, steps: Range<usize>) {
        let Some(scratch) = &mut self.scratch else {
            // SAFETY: the caller's promise.
            return unsafe { copy_rows(lhs, rows, steps, bytemuck::cast_slice_mut(&mut self.data), self.pitch) };
        };
        let transposed = lhs.clone().transposed();
        for chunk in chunks_of(steps.clone(), CHUNK) {
            for own in chunks_of(rows.clone(), MAX_NR) {
                let pairs = chunk.len().next_multiple_of(DEPTH) / 2;
                let width = own.len().next_multiple_of(LANES);
                let to = &mut self.data[((own.start - rows.start) * self.pitch + chunk.start - steps.start) / 2..];
                // SAFETY: the caller's promise.
                unsafe { interleave(&transposed, chunk.clone(), own, &mut scratch[..pairs * width], width) };
                transpose_pairs(scratch, width, [pairs, width], to, self.pitch / 2);
            }
        }
    }
}

/// A range in parts of `len`, the last of which may be shorter.
pub(super) fn chunks_of(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |first| first..range.end.min(first + len))
}

/// Copies part of a matrix row after row, each followed by a vector of zeros.
///
/// # Safety
/// The ranges must be within the matrix.
#[target_feature(enable = "avx512bw")]
unsafe fn copy_rows(matrix: &Matrix<u16>, rows: Range<usize>, steps: Range<usize>, to: &mut [u16], pitch: usize) {
    assert!(rows.len() * pitch <= to.len() && steps.len() + DEPTH <= pitch);
    let runs: SmallVec<[_; 64]> = matrix.columns.runs(steps).collect();
    let stride = matrix.columns.inner_stride();
    let mut offsets: SmallVec<[_; 256]> = SmallVec::from_elem(0, rows.len());
    matrix.rows.fill(rows.start, &mut offsets);
    for (&row, to) in offsets.iter().zip(to.chunks_exact_mut(pitch)) {
        let mut to = to.as_mut_ptr();
        // SAFETY: a `Matrix` is inside its slice, and each row of the copy has a vector to spare.
        unsafe {
            for &(first, len) in &runs {
                let from = matrix.origin().offset(row + first);
                if stride == 1 {
                    for at in (0..len).step_by(DEPTH) {
                        prefetch(from.wrapping_add(at + CHUNK));
                        let values = _mm512_maskz_loadu_epi16(mask_of(len - at), from.add(at).cast());
                        _mm512_storeu_si512(to.add(at).cast(), values);
                    }
                } else {
                    (0..len).for_each(|at| *to.add(at) = *from.offset(at as isize * stride));
                }
                to = to.add(len);
            }
            _mm512_storeu_si512(to.cast(), _mm512_setzero_si512());
        }
    }
}

/// Fills `to` with `width` columns for each pair of rows, from up to a chunk of a matrix whose columns are adjacent.
///
/// # Safety
/// The ranges must be within the matrix.
#[target_feature(enable = "avx512bw,avx512vl")]
unsafe fn interleave(matrix: &Matrix<u16>, steps: Range<usize>, columns: Range<usize>, to: &mut [u32], width: usize) {
    assert!(steps.len().div_ceil(2) * width <= to.len() && columns.len() <= width);
    if steps.len() * columns.len() < 2 * to.len() {
        to.fill(0);
    }
    let mut offsets = [0; CHUNK];
    let offsets = &mut offsets[..steps.len()];
    matrix.rows.fill(steps.start, offsets);
    let runs: SmallVec<[_; 8]> = matrix.columns.runs(columns).collect();
    let ahead = DEPTH as isize * matrix.rows.inner_stride();
    for (pair, to) in offsets.chunks(2).zip(to.chunks_exact_mut(width)) {
        let mut to = to.as_mut_ptr();
        for &(first, len) in &runs {
            for at in (0..len).step_by(LANES) {
                let mask = mask_of(len - at) as u16;
                // SAFETY: a `Matrix` is inside its slice, and the mask leaves out other columns.
                unsafe {
                    let load = |row: isize| {
                        let from = matrix.origin().offset(row + first).add(at);
                        prefetch(from.wrapping_offset(ahead));
                        _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from.cast()))
                    };
                    let second = if let [_, row] = *pair { load(row) } else { _mm512_setzero_si512() };
                    let pairs = _mm512_or_si512(load(pair[0]), _mm512_slli_epi32::<16>(second));
                    _mm512_mask_storeu_epi32(to.add(at).cast(), mask, pairs);
                }
            }
            to = to.wrapping_add(len);
        }
    }
}

/// Transposes a matrix whose sides are whole vectors.
fn transpose_pairs(from: &[u32], from_pitch: usize, [rows, columns]: [usize; 2], to: &mut [u32], to_pitch: usize) {
    assert!((rows | columns).is_multiple_of(LANES));
    assert!((rows - 1) * from_pitch + columns <= from.len() && (columns - 1) * to_pitch + rows <= to.len());
    let simd = level().as_avx512().expect("every instruction set for bfloat16 comes with AVX-512");
    simd.vectorize(
        #[inline(always)]
        || {
            for row in (0..rows).step_by(LANES) {
                for column in (0..columns).step_by(LANES) {
                    let from = from[row * from_pitch + column..].as_ptr().cast::<f32>();
                    let to = to[column * to_pitch + row..].as_mut_ptr().cast::<f32>();
                    // SAFETY: both squares are in bounds, by the assertions.
                    unsafe { transpose::square(simd, from, from_pitch as isize, to, to_pitch as isize) };
                }
            }
        },
    );
}
