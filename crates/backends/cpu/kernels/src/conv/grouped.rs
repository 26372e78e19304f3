//! Convolution in many groups of a few channels each, as in ResNeXt.
//!
//! One group's GEMM would fill only a few lanes. So the operands are regrouped until each lane of a vector belongs to
//! another group, and the implicit GEMMs of all those groups are computed at once, with vectors as their elements.

use std::array::from_fn;
use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::descriptor::{Conv, Filter};
use super::direct::{Padded, Phase, strides};
use crate::epilogue::Epilogue;
use crate::partition::{part, sum_of_parts};
use crate::pool::{self, Disjoint, GRAIN};
use crate::simd::{MAX_LANES, Real, dispatch, lanes, level, load, load_padded, splat, store_clipped};
use crate::transpose::square;
use crate::window::Windows;
use crate::{Aligned, Grid, Result};

/// The rows of a tile, whose sums stay in registers.
const MR: usize = 4;
/// The elements of a square of the widest vectors.
const SQUARE: usize = MAX_LANES * MAX_LANES;
/// The pixels that go through together, while their patches stay in the cache.
const PIXELS: usize = 64;

pub fn is_applicable(conv: &Conv) -> bool {
    let is_empty = [conv.windows.input_pixels(), conv.windows.output_pixels(), conv.in_channels].contains(&0);
    !is_empty && conv.groups >= MAX_LANES / 2 && (1..MAX_LANES).contains(&(conv.out_channels / conv.groups))
}

/// The convolution with its inputs and outputs exchanged, as far as their channels go.
fn exchanged(conv: &Conv) -> Conv {
    Conv { in_channels: conv.out_channels, out_channels: conv.in_channels, ..*conv }
}

/// Each phase of the strides is a pass of its own, so there must not be many.
pub fn suits_input_gradient(conv: &Conv) -> bool {
    let strides = conv.windows.axes.iter().fold(1, |all: usize, axis| all.saturating_mul(axis.stride));
    strides <= 16 && is_applicable(&exchanged(conv))
}

pub fn forward<T: Real>(conv: &Conv, x: &[T], filter: Filter<T>, epilogue: Epilogue<T>, y: &mut [T]) -> Result {
    let bundles = Bundles::of::<T>(conv);
    let regrouped = bundles.regroup(x, conv.in_channels)?;
    let image = Padded::for_windows(&bundles.conv, &regrouped)?;
    let (pixels, taps) = bundles.patches(&image)?;
    let sizes = conv.windows.axes.map(|axis| axis.size);
    let weights = bundles.regroup_filter(filter, sizes, group_stride(conv, &filter))?;
    let targets = Grid::line(conv.windows.output_pixels(), conv.out_channels as isize);
    let patches = Patches { image: image.data(), start: 0, pixels, taps };
    // SAFETY: a pixel's offset and a tap's lead to a vector of the padded image.
    unsafe { bundles.convolve(&patches, &weights, epilogue, (0, &targets), y) }
}

/// Each [`Phase`] of the input is a convolution of the output's gradient, with stride one and its own taps.
pub fn input_gradient<T: Real>(
    conv: &Conv,
    dy: &[T],
    filter: Filter<T>,
    epilogue: Epilogue<T>,
    dx: &mut [T],
) -> Result {
    let Windows { batch, axes } = conv.windows;
    let bundles = Bundles::of::<T>(&exchanged(conv));
    let phases = axes.each_ref().map(Phase::all);
    let padding: [_; 3] = from_fn(|i| {
        let paddings = phases[i].iter().map(|phase| phase.padding(&axes[i]));
        paddings.fold((0, 0), |widest, padding| (widest.0.max(padding.0), widest.1.max(padding.1)))
    });
    let regrouped = bundles.regroup(dy, conv.out_channels)?;
    let images = bundles.count * batch;
    let dy = Padded::new(&regrouped, images, axes.map(|axis| axis.output), bundles.conv.in_channels, padding)?;
    let (dx_image, dx_strides) = strides(axes.map(|axis| axis.input), conv.in_channels);
    let offset = |position: [isize; 3], strides: [isize; 3]| (0..3).map(|i| position[i] * strides[i]).sum::<isize>();

    let [depths, heights, widths] = &phases;
    for phase in depths.iter().flat_map(|&d| heights.iter().flat_map(move |&h| widths.iter().map(move |&w| [d, h, w])))
    {
        let pixels = |images: (usize, isize), step: [isize; 3]| {
            Grid::new([images].into_iter().chain((0..3).map(|i| (phase[i].inputs, step[i]))))
        };
        let taps = (0..3).map(|i| (phase[i].taps, -(phase[i].output_step as isize) * dy.strides[i]));
        let patches = Patches {
            image: dy.data(),
            start: offset(from_fn(|i| phase[i].first_output + padding[i].0 as isize), dy.strides),
            pixels: pixels((images, dy.image), dy.strides),
            taps: offsets(&Grid::new(taps.chain([(bundles.inputs, bundles.lanes as isize)])))?,
        };
        let own_taps = Filter {
            data: filter.data,
            start: filter.start.wrapping_add_signed(offset(phase.map(|p| p.first_tap as isize), filter.taps)),
            output: filter.input,
            input: filter.output,
            taps: from_fn(|i| phase[i].tap_step as isize * filter.taps[i]),
        };
        let weights = bundles.regroup_filter(own_taps, phase.map(|p| p.taps), group_stride(conv, &filter))?;
        let first = offset(phase.map(|p| p.first_input as isize), dx_strides);
        let targets = pixels((batch, dx_image), from_fn(|i| axes[i].stride as isize * dx_strides[i]));
        // SAFETY: the padding covers what each phase reads.
        unsafe { bundles.convolve(&patches, &weights, epilogue, (first, &targets), dx) }?;
    }
    Ok(())
}

/// The distance between the weights of one group and those of the next.
fn group_stride<T>(conv: &Conv, filter: &Filter<T>) -> isize {
    (conv.out_channels / conv.groups) as isize * filter.output
}

/// The LHS of an implicit GEMM: a vector for each pixel and tap, at the sum of their offsets from `start`.
struct Patches<'a, T> {
    image: &'a [T],
    start: isize,
    /// Those of each bundle in turn.
    pixels: Grid,
    taps: Aligned<isize>,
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
        bundles.ungroup(bundle, sums, dw.chunks_mut(conv.out_channels));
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

    /// Writes the product of the patches and regrouped weights, to the pixels of `y` at some offsets from a first.
    ///
    /// # Safety
    /// The patches must lie within their image, and the targets apart.
    unsafe fn convolve<T: Real>(
        &self,
        patches: &Patches<T>,
        weights: &[T],
        epilogue: Epilogue<T>,
        (first_target, targets): (isize, &Grid),
        y: &mut [T],
    ) -> Result {
        let count = targets.count();
        let channels = self.groups * self.outputs;
        let bundle_len = weights.len() / self.count;
        let y = Disjoint::new(y);
        pool::try_for_each(count.div_ceil(PIXELS), |task| {
            let first = task * PIXELS;
            let len = PIXELS.min(count - first);
            let rows = &mut [0; PIXELS][..len];
            let places = &mut [0; PIXELS][..len];
            targets.fill(first, places);
            let places = places.iter().map(|&place| (first_target + place) as usize);
            // SAFETY: each task has its own pixels.
            let pixel = |place: usize| unsafe { y.slice(place, channels) };
            let mut sums = Aligned::zeroed(len * self.outputs * self.lanes)?;
            for bundle in 0..self.count {
                patches.pixels.fill(bundle * count + first, rows);
                rows.iter_mut().for_each(|row| *row += patches.start);
                if bundle > 0 {
                    sums.fill(T::zero());
                }
                // A stride that is longer than a window leaves phases with no taps.
                if bundle_len > 0 {
                    let weights = &weights[bundle * bundle_len..][..bundle_len];
                    // SAFETY: the caller's promise.
                    unsafe { self.multiply(patches.image, rows, &patches.taps, weights, &mut sums) };
                }
                self.ungroup(bundle, &sums, places.clone().map(pixel));
            }
            for place in places {
                let residual = epilogue.residual.map(|all| &all[place..][..channels]);
                Epilogue { residual, ..epilogue }.apply_to_rows(channels, pixel(place));
            }
            Ok(())
        })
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
    fn ungroup<'a, T: Real>(&self, bundle: usize, sums: &[T], rows: impl Iterator<Item = &'a mut [T]>) {
        let len = self.outputs * self.lanes;
        let width = self.filled_lanes(bundle) * self.outputs;
        let mut vectors = [T::zero(); SQUARE];
        let mut groups = [T::zero(); SQUARE];
        dispatch!(level(), simd => for (row, out) in rows.enumerate() {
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
    fn regroup_filter<T: Real>(&self, filter: Filter<T>, sizes: [usize; 3], group_stride: isize) -> Result<Aligned<T>> {
        let taps = sizes.into_iter().zip(filter.taps);
        let offsets = offsets(&Grid::new(taps.chain([(self.inputs, filter.input), (self.outputs, filter.output)])))?;
        let mut weights = Aligned::zeroed(self.count * offsets.len() * self.lanes)?;
        for (bundle, weights) in weights.chunks_mut(offsets.len().max(1) * self.lanes).enumerate() {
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
        // SAFETY: the caller's promise, and the assertion.
        dispatch!(level(), simd => unsafe { self.multiply_with(simd, lhs, rows, steps, rhs, sums) });
    }

    /// # Safety
    /// As for [`Self::multiply`], which checks the lengths.
    #[inline(always)]
    unsafe fn multiply_with<T: Real, S: Simd>(
        &self,
        simd: S,
        lhs: &[T],
        rows: &[isize],
        steps: &[isize],
        rhs: &[T],
        sums: &mut [T],
    ) {
        let pitch = self.outputs * self.lanes;
        for (rows, sums) in rows.chunks(MR).zip(sums.chunks_mut(MR * pitch)) {
            // A tile at an edge repeats its last row or column.
            let starts = from_fn(|row| lhs.as_ptr().wrapping_offset(rows[row.min(rows.len() - 1)]));
            let mut first = 0;
            macro_rules! add_tile {
                ($columns:literal) => {{
                    let columns = from_fn(|column| rhs[(first + column).min(self.outputs - 1) * self.lanes..].as_ptr());
                    // SAFETY: the caller's promise.
                    let terms = unsafe { tile::<T, _, $columns>(simd, starts, steps, columns, pitch) };
                    for (row, terms) in terms.iter().enumerate().take(rows.len()) {
                        for (column, &term) in (first..self.outputs).zip(terms) {
                            let sum = &mut sums[row * pitch + column * self.lanes..];
                            store_clipped::<T, _>(term + load_padded(simd, sum, 0), sum);
                        }
                    }
                    first += $columns;
                }};
            }
            while first < self.outputs {
                // AVX-512 has the registers for a wider tile.
                if const { size_of::<S::f32s>() == 64 } && self.outputs - first > 2 {
                    add_tile!(4)
                } else {
                    add_tile!(2)
                }
            }
        }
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
unsafe fn tile<T: Real, S: Simd, const NR: usize>(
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
