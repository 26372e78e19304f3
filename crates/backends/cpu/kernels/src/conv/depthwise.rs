//! Depthwise convolution: each channel has its own filter, so vectors run along the channels.

use fearless_simd::prelude::*;

use super::descriptor::{Conv, Filter};
use super::sliding;
use crate::epilogue::Epilogue;
use crate::partition::{part, sum_of_parts};
use crate::simd::{MAX_LANES, Real, dispatch, lanes, level, load_within, prefetch};
use crate::window::{self, Fold, Indirection, TapOffsets};
use crate::{Aligned, Result, copy, pool};

/// The weight gradient is summed in at most this many parts, however many threads there are.
const MAX_PARTS: usize = 32;
/// The fewest elements of the output's gradient that are worth a part.
const MIN_PART_LEN: usize = 1 << 16;

struct Weighted;

impl<T: Real> Fold<T> for Weighted {
    const WEIGHTED: bool = true;

    #[inline(always)]
    fn step<S: Simd>(total: T::Vector<S>, x: T::Vector<S>, weight: T::Vector<S>) -> T::Vector<S> {
        x.mul_add(weight, total)
    }
}

/// The filter as taps × channels.
pub fn pack<T: Real>(conv: &Conv, filter: Filter<T>) -> Result<Aligned<T>> {
    let mut axes = vec![copy::Axis { len: conv.out_channels, from: filter.output, to: 1 }];
    let mut len = conv.out_channels;
    for (axis, from) in conv.windows.axes.iter().zip(filter.taps).rev() {
        axes.push(copy::Axis { len: axis.size, from, to: len as isize });
        len *= axis.size;
    }
    // SAFETY: the copy below writes every tap.
    let mut taps = unsafe { Aligned::uninit(len) }?;
    copy::strided(&axes, filter.data, filter.start, &mut taps, 0);
    Ok(taps)
}

pub fn forward<T: Real>(conv: &Conv, x: &[T], taps: &[T], epilogue: Epilogue<T>, y: &mut [T]) -> Result {
    if sliding::is_applicable(conv) {
        sliding::forward(conv, x, taps, epilogue, y);
        return Ok(());
    }
    window::fold::<T, Weighted>(&Indirection::forward(&conv.windows, conv.in_channels)?, x, taps, epilogue, y);
    Ok(())
}

pub fn input_gradient<T: Real>(conv: &Conv, dy: &[T], taps: &[T], epilogue: Epilogue<T>, dx: &mut [T]) -> Result {
    window::fold::<T, Weighted>(&Indirection::backward(&conv.windows, conv.in_channels)?, dy, taps, epilogue, dx);
    Ok(())
}

/// In the sums of a part, every tap has room for whole vectors.
pub fn weight_gradient<T: Real>(conv: &Conv, x: &[T], dy: &[T], dw: &mut [T]) -> Result {
    let table = Indirection::forward(&conv.windows, conv.in_channels)?;
    let channels = conv.in_channels;
    let lines = conv.windows.batch * table.lines_per_image();
    let line_len = table.width() * channels;
    assert!(x.len() == table.batch * table.image_len && dy.len() == lines * line_len);
    let parts = dy.len().div_ceil(MIN_PART_LEN).next_power_of_two().min(MAX_PARTS);
    // A spare line keeps the taps off the same sets of the cache.
    let pitch = channels.next_multiple_of(MAX_LANES) + MAX_LANES;
    let size = conv.windows.taps() * pitch;
    let row_len = conv.windows.axes[2].input * channels;
    let sums = sum_of_parts(parts, size, |index, sums| {
        pool::account(part(lines, parts, index).len() * line_len * conv.windows.taps());
        sums.fill(T::zero());
        let mut down = Vec::new();
        let mut offsets = Vec::new();
        for line in part(lines, parts, index) {
            table.down(line, &mut down);
            let next_rows = down.last().map_or(0, |entry| entry.pixel + row_len);
            for &(first, count) in &table.sweeps {
                offsets.clear();
                for down in &down {
                    let tap = |across: &TapOffsets| TapOffsets {
                        pixel: down.pixel + across.pixel,
                        weight: (down.weight + across.weight) / channels * pitch,
                    };
                    offsets.extend(table.across(first).iter().map(tap));
                }
                let dy = &dy[line * line_len + first * channels..];
                let next_rows = next_rows + first * table.step * conv.windows.axes[1].stride;
                let sweep = Sweep { x, dy, count, channels, step: table.step, next_rows, line_len };
                dispatch!(level(), simd => sweep.add(simd, &offsets, sums));
            }
        }
        Ok(())
    })?;
    for (dw, sums) in dw.chunks_mut(channels.max(1)).zip(sums.chunks(pitch)) {
        dw.copy_from_slice(&sums[..channels]);
    }
    Ok(())
}

/// Adjacent pixels of the output's gradient, with which `dy` starts, that use the same taps.
#[derive(Clone, Copy)]
struct Sweep<'a, T> {
    x: &'a [T],
    dy: &'a [T],
    count: usize,
    channels: usize,
    /// The distance in `x` between the windows.
    step: usize,
    /// Where this sweep's share of what the next line reads starts, in `x` and in `dy`.
    next_rows: usize,
    line_len: usize,
}

impl<T: Real> Sweep<'_, T> {
    /// Takes each tap as its offsets in `x` and in the sums.
    #[inline(always)]
    fn add<S: Simd>(&self, simd: S, mut taps: &[TapOffsets], sums: &mut [T]) {
        macro_rules! in_groups {
            ($($count:literal)*) => {$(
                let groups;
                (groups, taps) = taps.as_chunks::<$count>();
                groups.iter().for_each(|group| self.specialized(simd, group, sums));
            )*};
        }
        in_groups!(9 6 4 1);
        debug_assert!(taps.is_empty());
    }

    /// Gives each number of taps a function of its own, in which their sums have the registers to themselves.
    #[inline(never)]
    fn specialized<S: Simd, const TAPS: usize>(&self, simd: S, taps: &[TapOffsets; TAPS], sums: &mut [T]) {
        simd.vectorize(
            #[inline(always)]
            || {
                let sweep = *self;
                let lanes = lanes::<T, S>(simd);
                for vector in 0..self.channels / lanes {
                    sweep.add_vector::<S, TAPS, true>(simd, taps, vector * lanes, sums);
                }
                if !self.channels.is_multiple_of(lanes) {
                    sweep.add_vector::<S, TAPS, false>(simd, taps, self.channels / lanes * lanes, sums);
                }
            },
        );
    }

    /// Unless the vector is `WHOLE`, its last lanes belong to the next pixel, and their sums are never used.
    #[inline(always)]
    fn add_vector<S: Simd, const TAPS: usize, const WHOLE: bool>(
        &self,
        simd: S,
        taps: &[TapOffsets; TAPS],
        channel: usize,
        sums: &mut [T],
    ) {
        let lanes = lanes::<T, S>(simd);
        let spread = if self.step > self.channels { 4 } else { 1 };
        let mut totals = taps.map(|tap| T::Vector::<S>::from_slice(simd, &sums[tap.weight + channel..][..lanes]));
        for pixel in 0..self.count {
            // The CPU cannot foresee these strides, so the next line is fetched, in the order of memory.
            let fetched = channel * self.count + pixel * lanes;
            prefetch(self.dy.as_ptr().wrapping_add(self.line_len + fetched));
            prefetch(self.x.as_ptr().wrapping_add(self.next_rows + spread * fetched));
            prefetch(self.x.as_ptr().wrapping_add(self.next_rows + spread * (fetched + lanes / 2)));
            // SAFETY: the indirection table leads to pixels of slices whose lengths `weight_gradient` checked.
            unsafe {
                let grad = load_within::<T, S, WHOLE>(simd, self.dy, pixel * self.channels + channel);
                for (total, tap) in totals.iter_mut().zip(taps) {
                    let value = load_within::<T, S, WHOLE>(simd, self.x, tap.pixel + pixel * self.step + channel);
                    *total = value.mul_add(grad, *total);
                }
            }
        }
        for (total, tap) in totals.iter().zip(taps) {
            total.store_slice(&mut sums[tap.weight + channel..][..lanes]);
        }
    }
}
