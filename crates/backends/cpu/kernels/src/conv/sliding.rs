//! Depthwise convolution by the common filters: three or five taps wide at stride one or two, and seven at stride one.
//!
//! A block of adjacent pixels keeps one vector of channels of its sums in registers. Each pixel under the block is then
//! loaded once for all the windows that cover it. In a small image, the block can move down a band of lines before it
//! takes the next vector, so that its weights and most of its pixels are still in the L1 cache. A large image comes
//! from main memory, so it is taken a line at a time, and each block fetches its share of the next line's pixels.

use std::hint::select_unpredictable;

use fearless_simd::prelude::*;
use smallvec::SmallVec;

use super::descriptor::Conv;
use crate::epilogue::{Epilogue, apply_residual};
use crate::pool::{self, GRAIN};
use crate::simd::{MAX_LANES, Real, clamp, dispatch, lanes, level, load, pin, prefetch_part, splat, store};
use crate::window::Axis;

/// The lengths of block that have loops of their own.
const BLOCKS: [usize; 3] = [8, 7, 4];
/// The most lines of a band.
const MAX_BAND: usize = 8;
/// An input of fewer bytes is likely to be in the caches, where prefetching it would add a third to the time.
const MIN_PREFETCHED_BYTES: usize = 2 << 20;

/// Whether the windows have one of these forms, and reach past the sides by no more than half their width.
pub fn is_applicable(conv: &Conv) -> bool {
    let [depth, _, Axis { input, output, size, stride, dilation, pad }] = conv.windows.axes;
    depth == Axis::UNIT
        && matches!((size, stride, dilation), (3 | 5, 1 | 2, 1) | (7, 1, 1))
        && (output >= BLOCKS[2] && conv.in_channels >= MAX_LANES)
        && (pad <= size / 2 && (output - 1) * stride + size <= pad + input + size / 2)
}

/// Writes the convolution with a filter of taps × channels, for windows that [`is_applicable`] accepts.
pub fn forward<T: Real>(conv: &Conv, x: &[T], filter: &[T], epilogue: Epilogue<T>, y: &mut [T]) {
    let [_, down, across] = conv.windows.axes;
    let channels = conv.in_channels;
    assert!(is_applicable(conv) && x.len() == conv.windows.input_pixels() * channels);
    assert!(filter.len() == conv.windows.taps() * channels && y.len() == conv.windows.output_pixels() * channels);
    assert!([epilogue.scale, epilogue.shift].into_iter().flatten().all(|vector| vector.len() >= channels));
    // The sums, a row of weights and the pixels on their way to them have to fit 16 registers.
    let fitting = BLOCKS.into_iter().filter(|&block| block <= across.output && block + across.size <= 14);
    let block = fitting.min_by_key(|&block| across.output.div_ceil(block) * (block + 1));
    let line_len = across.output * channels;
    let prefetches = size_of_val(x) >= MIN_PREFETCHED_BYTES;
    // Pixels that are a multiple of this far apart fall on too few sets of the L1 cache to stay there.
    let thrashes = (channels * size_of::<T>()).is_multiple_of(1024);
    // Narrower vectors share a cache line, which a band would evict before the second of them had its turn.
    let fills_lines = dispatch!(level(), simd => lanes::<f32, _>(simd)) == MAX_LANES;
    let band_len = line_len * if fills_lines && !prefetches && !thrashes { MAX_BAND } else { 1 };
    let share = if prefetches { 0 } else { (y.len() / line_len).div_ceil(pool::available()) };
    let lines_per_task = (GRAIN / 2).div_ceil(line_len).max(share);
    let line_at = |index: usize| {
        let mut sources = (0..down.size).filter_map(|tap| Some((tap, down.source(index % down.output, tap)?)));
        let Some((tap, source)) = sources.next() else { return Line::default() };
        Line {
            x: (index / down.output * down.input + source) * across.input * channels,
            filter: tap * across.size * channels,
            rows: 1 + sources.count(),
        }
    };
    pool::for_each_chunk(y, lines_per_task * line_len, |task, y| {
        pool::account(y.len() * conv.windows.taps());
        let mut first = task * lines_per_task;
        for y in y.chunks_mut(band_len) {
            let lines: SmallVec<[_; MAX_BAND]> = (first..first + y.len() / line_len).map(line_at).collect();
            let residual = epilogue.residual.map(|all| &all[first * line_len..][..y.len()]);
            first += lines.len();
            let band = Band {
                x,
                filter,
                lines: &lines,
                row_step: down.dilation * across.input * channels,
                across,
                channels,
                prefetches,
                epilogue: Epilogue { residual, ..epilogue },
            };
            macro_rules! choose {
                ($(($size:literal, $stride:literal))*) => {
                    dispatch!(level(), simd => match (across.size, across.stride, block) {
                        $(
                            ($size, $stride, Some(8)) => band.specialized::<_, $size, $stride, 8>(simd, y),
                            ($size, $stride, Some(7)) => band.specialized::<_, $size, $stride, 7>(simd, y),
                            ($size, $stride, Some(4)) => band.specialized::<_, $size, $stride, 4>(simd, y),
                        )*
                        form => unreachable!("no block has the form {form:?}"),
                    })
                };
            }
            choose!((3, 1)(3, 2)(5, 1)(5, 2)(7, 1));
        }
    });
}

/// One row of the output.
#[derive(Clone, Copy, Default)]
struct Line {
    /// The offsets of the first row of its windows that is inside the image.
    x: usize,
    filter: usize,
    /// The rows of its windows that are inside the image.
    rows: usize,
}

/// Adjacent rows of the output.
#[derive(Clone, Copy)]
struct Band<'a, T> {
    x: &'a [T],
    filter: &'a [T],
    lines: &'a [Line],
    /// The distance between the rows of a window.
    row_step: usize,
    across: Axis,
    channels: usize,
    prefetches: bool,
    epilogue: Epilogue<'a, T>,
}

impl<T: Real> Band<'_, T> {
    /// Gives each form of block a function of its own. The last block steps back to end with the line.
    #[inline(never)]
    fn specialized<S: Simd, const SIZE: usize, const STRIDE: usize, const PIXELS: usize>(&self, simd: S, y: &mut [T]) {
        simd.vectorize(
            #[inline(always)]
            || {
                let band = *self;
                let width = self.across.output;
                for block in 0..width.div_ceil(PIXELS) {
                    band.block::<S, SIZE, STRIDE, PIXELS>(simd, (block * PIXELS).min(width - PIXELS), y);
                }
            },
        );
    }

    /// Computes the pixels from `first` on, in each line. The last vector steps back to end with the channels.
    #[inline(always)]
    fn block<S: Simd, const SIZE: usize, const STRIDE: usize, const PIXELS: usize>(
        &self,
        simd: S,
        first: usize,
        y: &mut [T],
    ) {
        let lanes = lanes::<T, S>(simd);
        let channels = self.channels;
        let zero = splat(simd, T::zero());
        let span = (PIXELS - 1) * STRIDE + SIZE;
        let start = (first * STRIDE).wrapping_sub(self.across.pad);
        let inside = self.across.pad.saturating_sub(first * STRIDE)..self.across.input.wrapping_sub(start);
        let is_inside = |column: usize| {
            (column >= SIZE / 2 || column >= inside.start) & (column < span - SIZE / 2 || column < inside.end)
        };
        let padding = [T::zero(); MAX_LANES];
        let x = self.x.as_ptr().wrapping_add(start.wrapping_mul(channels));
        let line_len = self.across.output * channels;
        assert!(y.len() == self.lines.len() * line_len && first + PIXELS <= self.across.output);
        for vector in 0..channels.div_ceil(lanes) {
            let channel = (vector * lanes).min(channels - lanes);
            for (index, line) in self.lines.iter().enumerate() {
                let x = x.wrapping_add(line.x);
                let at = index * line_len + first * channels;
                let y = y.as_mut_ptr().wrapping_add(at);
                if self.prefetches {
                    for row in 0..STRIDE {
                        prefetch_part(
                            x.wrapping_add((line.rows + row) * self.row_step),
                            PIXELS * STRIDE * lanes,
                            vector,
                        );
                    }
                    prefetch_part(y.wrapping_add(line_len), PIXELS * lanes, vector);
                    if let Some(residual) = self.epilogue.residual {
                        prefetch_part(residual.as_ptr().wrapping_add(at + line_len), PIXELS * lanes, vector);
                    }
                }
                let mut sums = [zero; PIXELS];
                // SAFETY: `forward` checked the lengths. Only columns within half a window of a block's ends can be
                // outside the image, and those are read from the padding.
                unsafe {
                    for row in 0..line.rows {
                        let mut weights = [zero; SIZE];
                        for (tap, weight) in weights.iter_mut().enumerate() {
                            *weight = load(
                                simd,
                                self.filter.as_ptr().add(line.filter + (row * SIZE + tap) * channels + channel),
                            );
                        }
                        let from = x.wrapping_add(row * self.row_step + channel);
                        // Written out, so that each column's taps and sums are known registers.
                        macro_rules! columns {
                        ($($column:literal)*) => {$(
                            if $column < span {
                                let pixel = from.wrapping_add(channels.wrapping_mul($column));
                                let value = load(simd, select_unpredictable(is_inside($column), pixel, padding.as_ptr()));
                                add_column::<T, S, SIZE, STRIDE, PIXELS>($column, value, &weights, &mut sums);
                            }
                        )*};
                    }
                        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                    }
                    self.finish(simd, &mut sums, at, channel);
                    for (pixel, &sum) in sums.iter().enumerate() {
                        store::<T, S>(sum, y.add(pixel * channels + channel));
                    }
                }
            }
        }
    }

    /// Applies the epilogue to one vector of channels of the pixels from the offset `at` on.
    ///
    /// # Safety
    /// The pixels must be in the band, and the vector among the channels.
    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, simd: S, sums: &mut [T::Vector<S>], at: usize, channel: usize) {
        let Epilogue { scale, shift, residual, gates, clamp: bounds } = self.epilogue;
        let mut factor = splat(simd, T::one());
        let mut term = splat(simd, T::neg_zero());
        // SAFETY: the caller's promise, and `forward` checked the lengths.
        unsafe {
            if let Some(scale) = scale {
                factor = load(simd, scale.as_ptr().add(channel));
            }
            if let Some(shift) = shift {
                term = load(simd, shift.as_ptr().add(channel));
            }
            for sum in &mut *sums {
                *sum = sum.mul_add(factor, term);
            }
            if let Some(residual) = residual {
                for (pixel, sum) in sums.iter_mut().enumerate() {
                    let own = load(simd, residual.as_ptr().add(at + pixel * self.channels + channel));
                    *sum = apply_residual::<T, S>(simd, *sum, own, gates);
                }
            }
        }
        if let Some((low, high)) = bounds {
            for sum in sums {
                *sum = clamp::<T, S>(*sum, splat(simd, low), splat(simd, high));
            }
        }
    }
}

/// Adds one column under a block to the sum of each window that covers it.
#[inline(always)]
fn add_column<T: Real, S: Simd, const SIZE: usize, const STRIDE: usize, const PIXELS: usize>(
    column: usize,
    value: T::Vector<S>,
    weights: &[T::Vector<S>; SIZE],
    sums: &mut [T::Vector<S>; PIXELS],
) {
    for (pixel, sum) in sums.iter_mut().enumerate() {
        if let Some(&weight) = weights.get(column.wrapping_sub(pixel * STRIDE)) {
            *sum = pin::<T, S>(value.mul_add(weight, *sum));
        }
    }
}
