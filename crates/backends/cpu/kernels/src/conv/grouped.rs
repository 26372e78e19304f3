//! Convolution in many groups of a few channels each, as in ResNeXt.
//!
//! One group's GEMM would fill only a few lanes. So the operands are regrouped until each lane of a vector belongs to
//! another group, and the implicit GEMMs of all those groups are computed at once, with vectors as their elements.

use std::array::from_fn;
use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::descriptor::{Conv, Filter};
use super::direct::Padded;
use crate::epilogue::Epilogue;
use crate::partition::{part, sum_of_parts};
use crate::pool::{self, Disjoint, GRAIN};
use crate::simd::{MAX_LANES, Real, dispatch, lanes, level, load, load_padded, splat, store_clipped};
use crate::transpose::square;
use crate::window::{Axis, Windows};
use crate::{Aligned, Grid, Result, copy};

/// The rows and the columns of a tile, whose sums stay in registers.
const MR: usize = 4;
const NR: usize = 2;
/// The elements of a square of the widest vectors.
const SQUARE: usize = MAX_LANES * MAX_LANES;
/// The pixels that go through together, while their patches stay in the cache.
const PIXELS: usize = 64;

pub fn is_applicable(conv: &Conv) -> bool {
    let is_empty = [conv.windows.input_pixels(), conv.windows.output_pixels(), conv.in_channels].contains(&0);
    !is_empty && conv.groups >= MAX_LANES / 2 && (1..MAX_LANES).contains(&(conv.out_channels / conv.groups))
}

/// The same convolution with stride one. Its output has the other's at each multiple of the stride.
fn unstrided(conv: &Conv) -> Conv {
    let unstrided = |axis: Axis| Axis { output: axis.output.saturating_sub(1) * axis.stride + 1, stride: 1, ..axis };
    Conv { windows: Windows { axes: conv.windows.axes.map(unstrided), ..conv.windows }, ..*conv }
}

/// Strides are undone by zeros between the outputs, which must not be most of the work.
pub fn suits_input_gradient(conv: &Conv) -> bool {
    let Conv { windows, in_channels, out_channels, .. } = *conv;
    let strides = windows.axes.iter().fold(1, |all: usize, axis| all.saturating_mul(axis.stride));
    strides <= 4
        && windows.axes.iter().all(|axis| axis.pad <= (axis.size - 1) * axis.dilation)
        && is_applicable(&Conv { in_channels: out_channels, out_channels: in_channels, ..*conv })
}

pub fn forward<T: Real>(conv: &Conv, x: &[T], filter: Filter<T>, epilogue: Epilogue<T>, y: &mut [T]) -> Result {
    convolve(conv, x, filter, group_stride(conv, &filter), epilogue, y)
}

pub fn input_gradient<T: Real>(
    conv: &Conv,
    dy: &[T],
    filter: Filter<T>,
    epilogue: Epilogue<T>,
    dx: &mut [T],
) -> Result {
    let unstrided = unstrided(conv);
    let Some((transposed, reversed)) = unstrided.as_forward(filter) else { unreachable!("its padding was checked") };
    let reversed = Filter { output: filter.input, input: filter.output, ..reversed };
    let mut spread;
    let dy = if unstrided.windows.output_pixels() == conv.windows.output_pixels() {
        dy
    } else {
        let mut axes = vec![copy::Axis { len: conv.out_channels, from: 1, to: 1 }];
        let mut from = conv.out_channels;
        let mut to = conv.out_channels;
        for (axis, wider) in conv.windows.axes.iter().zip(&unstrided.windows.axes).rev() {
            axes.push(copy::Axis { len: axis.output, from: from as isize, to: (to * axis.stride) as isize });
            from *= axis.output;
            to *= wider.output;
        }
        axes.push(copy::Axis { len: conv.windows.batch, from: from as isize, to: to as isize });
        spread = Aligned::zeroed(conv.windows.batch * to)?;
        copy::strided(&axes, dy, 0, &mut spread, 0);
        &spread[..]
    };
    convolve(&transposed, dy, reversed, group_stride(conv, &filter), epilogue, dx)
}

/// The distance between the weights of one group and those of the next.
fn group_stride<T>(conv: &Conv, filter: &Filter<T>) -> isize {
    (conv.out_channels / conv.groups) as isize * filter.output
}

fn convolve<T: Real>(
    conv: &Conv,
    x: &[T],
    filter: Filter<T>,
    group_stride: isize,
    epilogue: Epilogue<T>,
    y: &mut [T],
) -> Result {
    let bundles = Bundles::of::<T>(conv);
    let regrouped = bundles.regroup(x, conv.in_channels)?;
    let image = Padded::for_windows(&bundles.conv, &regrouped)?;
    let (pixels, taps) = bundles.patches(&image)?;
    let weights = bundles.regroup_filter(filter, group_stride)?;
    let count = conv.windows.output_pixels();
    let y = Disjoint::new(y);
    pool::try_for_each(count.div_ceil(PIXELS), |task| {
        let first = task * PIXELS;
        let mut rows = [0; PIXELS];
        let rows = &mut rows[..PIXELS.min(count - first)];
        // SAFETY: each task has its own pixels.
        let y = unsafe { y.slice(first * conv.out_channels, rows.len() * conv.out_channels) };
        let mut sums = Aligned::zeroed(rows.len() * bundles.outputs * bundles.lanes)?;
        for (bundle, weights) in weights.chunks(weights.len() / bundles.count).enumerate() {
            pixels.fill(bundle * count + first, rows);
            sums.fill(T::zero());
            // SAFETY: a pixel's offset and a tap's lead to a vector of the padded image.
            unsafe { bundles.multiply(image.data(), rows, &taps, weights, &mut sums) };
            bundles.ungroup(bundle, &sums, y);
        }
        let residual = epilogue.residual.map(|all| &all[first * conv.out_channels..][..y.len()]);
        Epilogue { residual, ..epilogue }.apply_to_rows(conv.out_channels, y);
        Ok(())
    })
}

pub fn weight_gradient<T: Real>(conv: &Conv, x: &[T], dy: &[T], dw: &mut [T]) -> Result {
    let bundles = Bundles::of::<T>(conv);
    let regrouped = bundles.regroup(x, conv.in_channels)?;
    let image = Padded::for_windows(&bundles.conv, &regrouped)?;
    let (pixels, taps) = bundles.patches(&image)?;
    let dy = bundles.regroup(dy, conv.out_channels)?;
    let count = conv.windows.output_pixels();
    let pixel_len = bundles.outputs * bundles.lanes;
    // The number of parts follows from the sizes alone, so that threads cannot change a sum.
    let parts = 1 << (count / (2 * PIXELS)).clamp(1, 32).ilog2();
    let bundle_len = taps.len() * pixel_len;
    let sums = sum_of_parts(parts, bundles.count * bundle_len, |index, sums| {
        sums.fill(T::zero());
        let own = part(count, parts, index);
        let mut steps = [0; 4 * PIXELS];
        for (bundle, sums) in sums.chunks_mut(bundle_len).enumerate() {
            for first in own.clone().step_by(steps.len()) {
                let steps = &mut steps[..(own.end - first).min(4 * PIXELS)];
                pixels.fill(bundle * count + first, steps);
                let dy = &dy[(bundle * count + first) * pixel_len..][..steps.len() * pixel_len];
                // SAFETY: a tap's offset and a pixel's lead to a vector of the padded image.
                unsafe { bundles.multiply(image.data(), &taps, steps, dy, sums) };
            }
        }
        Ok(())
    })?;
    for (bundle, sums) in sums.chunks(bundle_len).take(bundles.count).enumerate() {
        bundles.ungroup(bundle, sums, dw);
    }
    Ok(())
}

/// The groups, in bundles of as many as a vector has lanes.
struct Bundles {
    count: usize,
    lanes: usize,
    groups: usize,
    /// The channels of a group.
    inputs: usize,
    outputs: usize,
    /// The regrouped convolution, in which each bundle has a batch of its own.
    conv: Conv,
}

impl Bundles {
    fn of<T: Real>(conv: &Conv) -> Self {
        let lanes = dispatch!(level(), simd => lanes::<T, _>(simd));
        let count = conv.groups.div_ceil(lanes);
        let inputs = conv.in_channels / conv.groups;
        let outputs = conv.out_channels / conv.groups;
        let windows = Windows { batch: count * conv.windows.batch, ..conv.windows };
        let regrouped = Conv { windows, in_channels: inputs * lanes, out_channels: outputs * lanes, groups: 1 };
        Self { count, lanes, groups: conv.groups, inputs, outputs, conv: regrouped }
    }

    /// The groups that a bundle has. The lanes past them hold anything, and their sums are dropped.
    fn filled_lanes(&self, bundle: usize) -> usize {
        self.lanes.min(self.groups - bundle * self.lanes)
    }

    /// Pixels as bundles × pixels × channels of a group × lanes.
    fn regroup<T: Real>(&self, pixels: &[T], channels: usize) -> Result<Aligned<T>> {
        let per_group = channels / self.groups;
        let count = pixels.len() / channels;
        let len = per_group * self.lanes;
        let per_task = GRAIN.div_ceil(len);
        // SAFETY: the loop below writes every lane.
        let mut regrouped = unsafe { Aligned::uninit(self.count * count * len) }?;
        pool::for_each_chunk(&mut regrouped, count * len, |bundle, all| {
            pool::for_each_chunk(all, per_task * len, |task, to| {
                let mut start = task * per_task * channels + bundle * len;
                dispatch!(level(), simd => for to in to.chunks_exact_mut(len) {
                    regroup_pixel(simd, &pixels[start..], per_group, to);
                    start += channels;
                })
            });
        });
        Ok(regrouped)
    }

    /// Stores the sums of a bundle, as rows × outputs × lanes, in its columns of rows that have all the output
    /// channels.
    fn ungroup<T: Real>(&self, bundle: usize, sums: &[T], out: &mut [T]) {
        let len = self.outputs * self.lanes;
        let width = self.filled_lanes(bundle) * self.outputs;
        let mut vectors = [T::zero(); SQUARE];
        let mut groups = [T::zero(); SQUARE];
        dispatch!(level(), simd => for (row, out) in out.chunks_mut(self.groups * self.outputs).enumerate() {
            let from = sums.get(row * len..row * len + MAX_LANES * self.lanes).unwrap_or_else(|| {
                vectors[..len].copy_from_slice(&sums[row * len..][..len]);
                &vectors
            });
            // What runs past the end of a group lands on the start of the next, which is stored later.
            for first in (0..self.outputs).step_by(self.lanes).rev() {
                let from = from[first * self.lanes..].as_ptr();
                // SAFETY: a group has fewer than `MAX_LANES` outputs, and both sides have room for that many vectors.
                unsafe { square(simd, from, self.lanes as isize, groups[first..].as_mut_ptr(), self.outputs as isize) };
            }
            out[bundle * len..][..width].copy_from_slice(&groups[..width]);
        });
    }

    /// The weights as bundles × taps × inputs × outputs × lanes.
    fn regroup_filter<T: Real>(&self, filter: Filter<T>, group_stride: isize) -> Result<Aligned<T>> {
        let taps = self.conv.windows.axes.iter().zip(filter.taps).map(|(axis, stride)| (axis.size, stride));
        let offsets = offsets(&Grid::new(taps.chain([(self.inputs, filter.input), (self.outputs, filter.output)])))?;
        let mut weights = Aligned::zeroed(self.count * offsets.len() * self.lanes)?;
        for (bundle, weights) in weights.chunks_mut(offsets.len() * self.lanes).enumerate() {
            let filled = self.filled_lanes(bundle);
            for (vector, &offset) in weights.chunks_mut(self.lanes).zip(offsets.iter()) {
                for (group, weight) in (bundle * self.lanes..).zip(&mut vector[..filled]) {
                    *weight = filter.data[filter.start.wrapping_add_signed(group as isize * group_stride + offset)];
                }
            }
        }
        Ok(weights)
    }

    /// Where each output pixel's patch starts, and where the vector of each tap and input lies within a patch.
    fn patches<T: Real>(&self, image: &Padded<T>) -> Result<(Grid, Aligned<isize>)> {
        let (pixels, taps) = image.patch_grids(&self.conv, (self.inputs, self.lanes as isize));
        Ok((pixels, offsets(&taps)?))
    }

    /// Adds `lhs · rhs` to `sums`, for each group of a bundle. The RHS is steps × outputs × lanes, and the sums are
    /// rows × outputs × lanes.
    ///
    /// # Safety
    /// There must be a vector of `lhs` at the sum of each row's offset and each step's.
    unsafe fn multiply<T: Real>(&self, lhs: &[T], rows: &[isize], steps: &[isize], rhs: &[T], sums: &mut [T]) {
        let outputs = self.outputs;
        let pitch = outputs * self.lanes;
        assert!(rhs.len() == steps.len() * pitch && sums.len() == rows.len() * pitch);
        pool::account(rows.len() * rhs.len());
        dispatch!(level(), simd => for (rows, sums) in rows.chunks(MR).zip(sums.chunks_mut(MR * pitch)) {
            // A tile at an edge repeats its last row or column.
            let starts = from_fn(|row| lhs.as_ptr().wrapping_offset(rows[row.min(rows.len() - 1)]));
            for first in (0..outputs).step_by(NR) {
                let columns = from_fn(|column| rhs[(first + column).min(outputs - 1) * self.lanes..].as_ptr());
                // SAFETY: the caller's promise, and the RHS has a vector for each step and column by the assertion.
                let terms = unsafe { tile::<T, _>(simd, starts, steps, columns, pitch) };
                for (row, terms) in terms.iter().enumerate().take(rows.len()) {
                    for (column, &term) in (first..outputs).zip(terms) {
                        let sum = &mut sums[row * pitch + column * self.lanes..];
                        store_clipped::<T, _>(term + load_padded(simd, sum, 0), sum);
                    }
                }
            }
        });
    }
}

/// Gives each channel of the groups at the start of `from` a vector, in which each group has a lane.
#[inline(always)]
fn regroup_pixel<T: Real, S: Simd>(simd: S, from: &[T], per_group: usize, to: &mut [T]) {
    let lanes = lanes::<T, S>(simd);
    if from.len() < (per_group + 1) * lanes {
        for (at, to) in to.iter_mut().enumerate() {
            *to = from.get(at % lanes * per_group + at / lanes).copied().unwrap_or_default();
        }
        return;
    }
    let mut vectors = [MaybeUninit::<T>::uninit(); SQUARE];
    let vectors = vectors.as_mut_ptr().cast::<T>();
    for (index, to) in to.chunks_mut(lanes * lanes).enumerate() {
        // SAFETY: the last row of the square ends within a vector of the end of the last group, and it fills `vectors`.
        unsafe {
            square(simd, from.as_ptr().add(index * lanes), per_group as isize, vectors, lanes as isize);
            for (channel, to) in to.chunks_exact_mut(lanes).enumerate() {
                load::<T, S>(simd, vectors.add(channel * lanes)).store_slice(to);
            }
        }
    }
}

fn offsets(grid: &Grid) -> Result<Aligned<isize>> {
    let mut offsets = Aligned::zeroed(grid.count())?;
    grid.fill(0, &mut offsets);
    Ok(offsets)
}

/// # Safety
/// There must be a vector at each step from each row, and at each column for each step, `rhs_step` apart.
#[inline(always)]
unsafe fn tile<T: Real, S: Simd>(
    simd: S,
    rows: [*const T; MR],
    steps: &[isize],
    mut columns: [*const T; NR],
    rhs_step: usize,
) -> [[T::Vector<S>; NR]; MR] {
    let zero = splat(simd, T::zero());
    let mut sums = [[zero; NR]; MR];
    for &step in steps {
        let mut factors = [zero; NR];
        for (factor, column) in factors.iter_mut().zip(&mut columns) {
            // SAFETY: the caller's promise.
            *factor = unsafe { load(simd, *column) };
            *column = column.wrapping_add(rhs_step);
        }
        for (sums, row) in sums.iter_mut().zip(&rows) {
            // SAFETY: the caller's promise.
            let value = unsafe { load::<T, S>(simd, row.wrapping_offset(step)) };
            for (sum, &factor) in sums.iter_mut().zip(&factors) {
                *sum = value.mul_add(factor, *sum);
            }
        }
    }
    sums
}
