//! Depthwise convolution by the common filters: three or five taps wide, at stride one or two.
//!
//! A block of adjacent pixels keeps one vector of channels of its sums in registers. Each pixel under the block is then
//! loaded once for all the windows that cover it, and the block goes through its channels in the order of memory.
//! The CPU cannot foresee those strides, so each block fetches its share of the next line's pixels.

use fearless_simd::prelude::*;

use super::descriptor::Conv;
use crate::epilogue::{Epilogue, apply_residual};
use crate::pool::{self, GRAIN};
use crate::simd::{MAX_LANES, Real, clamp, dispatch, lanes, level, load, prefetch_part, splat, store};
use crate::window::Axis;

/// The lengths of block that have loops of their own.
const BLOCKS: [usize; 3] = [8, 7, 4];

/// Whether the windows have one of these forms, and reach past the sides by no more than half their width.
pub fn is_applicable(conv: &Conv) -> bool {
    let [depth, _, Axis { input, output, size, stride, dilation, pad }] = conv.windows.axes;
    depth == Axis::UNIT
        && matches!((size, stride, dilation), (3 | 5, 1 | 2, 1))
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
    let fitting = BLOCKS.into_iter().filter(|&block| block <= across.output);
    let block = fitting.min_by_key(|&block| across.output.div_ceil(block) * (block + 1));
    let line_len = across.output * channels;
    let lines_per_task = (GRAIN / 2).div_ceil(line_len);
    pool::for_each_chunk(y, lines_per_task * line_len, |task, y| {
        pool::account(y.len() * conv.windows.taps());
        for (index, y) in (task * lines_per_task..).zip(y.chunks_mut(line_len)) {
            let image = index / down.output;
            let height = index % down.output;
            let mut sources = (0..down.size).filter_map(|tap| Some((tap, down.source(height, tap)?)));
            let first = sources.next();
            let (tap, source) = first.unwrap_or_default();
            let line = Line {
                x: &x[(image * down.input + source) * across.input * channels..],
                filter: &filter[tap * across.size * channels..],
                rows: first.map_or(0, |_| 1 + sources.count()),
                row_step: down.dilation * across.input * channels,
                across,
                channels,
                epilogue: Epilogue {
                    residual: epilogue.residual.map(|all| &all[index * line_len..][..line_len]),
                    ..epilogue
                },
            };
            macro_rules! choose {
                ($(($size:literal, $stride:literal))*) => {
                    dispatch!(level(), simd => match (across.size, across.stride, block) {
                        $(
                            ($size, $stride, Some(8)) => line.specialized::<_, $size, $stride, 8>(simd, y),
                            ($size, $stride, Some(7)) => line.specialized::<_, $size, $stride, 7>(simd, y),
                            ($size, $stride, Some(4)) => line.specialized::<_, $size, $stride, 4>(simd, y),
                        )*
                        form => unreachable!("no block has the form {form:?}"),
                    })
                };
            }
            choose!((3, 1)(3, 2)(5, 1)(5, 2));
        }
    });
}

/// One row of the output. `x` and `filter` start at the first row of its windows that is inside the image.
#[derive(Clone, Copy)]
struct Line<'a, T> {
    x: &'a [T],
    filter: &'a [T],
    /// The rows of the windows that are inside the image, and the distance between them.
    rows: usize,
    row_step: usize,
    across: Axis,
    channels: usize,
    epilogue: Epilogue<'a, T>,
}

impl<T: Real> Line<'_, T> {
    /// Gives each form of block a function of its own. The last block steps back to end with the line.
    #[inline(never)]
    fn specialized<S: Simd, const SIZE: usize, const STRIDE: usize, const PIXELS: usize>(&self, simd: S, y: &mut [T]) {
        simd.vectorize(
            #[inline(always)]
            || {
                let line = *self;
                let width = self.across.output;
                for block in 0..width.div_ceil(PIXELS) {
                    line.block::<S, SIZE, STRIDE, PIXELS>(simd, (block * PIXELS).min(width - PIXELS), y);
                }
            },
        );
    }

    /// Computes the pixels from `first` on. The last vector steps back to end with the channels.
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
            (column >= SIZE / 2 || column >= inside.start)
                && (column < span - SIZE / 2 || (column < span && column < inside.end))
        };
        let x = self.x.as_ptr().wrapping_add(start.wrapping_mul(channels));
        let y = y[first * channels..][..PIXELS * channels].as_mut_ptr();
        for vector in 0..channels.div_ceil(lanes) {
            let channel = (vector * lanes).min(channels - lanes);
            let mut sums = [zero; PIXELS];
            for row in 1..=STRIDE {
                prefetch_part(x.wrapping_add((self.rows + row - 1) * self.row_step), PIXELS * STRIDE * lanes, vector);
            }
            prefetch_part(y.wrapping_add(self.across.output * channels), PIXELS * lanes, vector);
            if let Some(residual) = self.epilogue.residual {
                prefetch_part(residual.as_ptr_range().end.wrapping_add(first * channels), PIXELS * lanes, vector);
            }
            // SAFETY: `forward` checked the lengths. Only columns within half a window of a block's ends can be
            // outside the image, and those are tested.
            unsafe {
                for row in 0..self.rows {
                    let mut weights = [zero; SIZE];
                    for (tap, weight) in weights.iter_mut().enumerate() {
                        *weight = load(simd, self.filter.as_ptr().add((row * SIZE + tap) * channels + channel));
                    }
                    let from = x.wrapping_add(row * self.row_step + channel);
                    // Written out, so that each column's taps and sums are known registers.
                    macro_rules! columns {
                        ($($column:literal)*) => {$(
                            if is_inside($column) {
                                let value = load(simd, from.wrapping_add(channels.wrapping_mul($column)));
                                add_column::<T, S, SIZE, STRIDE, PIXELS>($column, value, &weights, &mut sums);
                            }
                        )*};
                    }
                    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                }
                self.finish(simd, &mut sums, first, channel);
                for (pixel, &sum) in sums.iter().enumerate() {
                    store::<T, S>(sum, y.add(pixel * channels + channel));
                }
            }
        }
    }

    /// Applies the epilogue to one vector of channels of the pixels from `first` on.
    ///
    /// # Safety
    /// The pixels must be in the line, and the vector among the channels.
    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, simd: S, sums: &mut [T::Vector<S>], first: usize, channel: usize) {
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
                    let own = load(simd, residual.as_ptr().add((first + pixel) * self.channels + channel));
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
            *sum = value.mul_add(weight, *sum);
        }
    }
}
