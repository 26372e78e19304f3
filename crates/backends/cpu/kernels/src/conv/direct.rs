//! Convolution as an implicit GEMM, with a row for each output pixel and a column for each tap and input channel.
//!
//! That im2col matrix is never built. Once the image is padded with zeros, its rows and its columns are both regular
//! grids of offsets into the image, and the GEMM reads it in place.

use std::array::from_fn;

use bytemuck::Pod;

use super::descriptor::{Conv, Filter};
use crate::gemm::{self, Epilogue, Matrix, Output, Packed, Rhs};
use crate::pool::{self, Disjoint, GRAIN};
use crate::simd::Real;
use crate::window::{Axis, Windows};
use crate::{Aligned, Grid, Result, copy};

/// Images of this size are padded and convolved one at a time, so that the copy stays in the cache.
const MIN_SEPARATE_IMAGE_BYTES: usize = 256 << 10;

/// One group's weights, with a row for each tap and input channel.
pub fn filter_matrix<'a, T>(conv: &Conv, filter: Filter<'a, T>, group: usize) -> Matrix<'a, T> {
    let inputs = conv.in_channels / conv.groups;
    let outputs = conv.out_channels / conv.groups;
    let taps = conv.windows.axes.iter().zip(filter.taps).map(|(axis, stride)| (axis.size, stride));
    let start = filter.start.wrapping_add_signed((group * outputs) as isize * filter.output);
    Matrix::new(filter.data, start, Grid::new(taps.chain([(inputs, filter.input)])), Grid::line(outputs, filter.output))
}

pub fn pack<T: Real>(conv: &Conv, filter: Filter<T>) -> Result<Packed<T>> {
    Packed::new(conv.groups, |group| filter_matrix(conv, filter, group))
}

pub fn forward<T: Real>(
    conv: &Conv,
    x: &[T],
    filter: Filter<T>,
    packed: Option<&Packed<T>>,
    epilogue: Epilogue<T>,
    y: &mut [T],
) -> Result {
    if conv.groups > 1 && conv.windows.taps() > 1 && !x.is_empty() && !y.is_empty() {
        return forward_by_groups(conv, x, filter, packed, epilogue, y);
    }
    let batch = conv.windows.batch;
    let is_padded = conv.windows.axes.iter().any(|axis| axis.pad > 0);
    if packed.is_some() && is_padded && batch > 1 && size_of_val(x) / batch >= MIN_SEPARATE_IMAGE_BYTES {
        let one = Conv { windows: Windows { batch: 1, ..conv.windows }, ..*conv };
        let x_len = x.len() / batch;
        let y_len = y.len() / batch;
        let y = Disjoint::new(y);
        return pool::try_spread(batch, |image| {
            let residual = epilogue.residual.map(|all| &all[image * y_len..][..y_len]);
            // SAFETY: each image has its own output.
            let y = unsafe { y.slice(image * y_len, y_len) };
            forward(&one, &x[image * x_len..][..x_len], filter, packed, Epilogue { residual, ..epilogue }, y)
        });
    }
    let image = Padded::for_windows(conv, x)?;
    for group in 0..conv.groups {
        let first = group * conv.out_channels / conv.groups;
        let out = Output::new(y, first, Grid::line(conv.windows.output_pixels(), conv.out_channels as isize));
        let rhs = match packed {
            None => Rhs::Plain(&filter_matrix(conv, filter, group)),
            Some(packed) => Rhs::Packed(packed, group),
        };
        gemm::matmul(&image.patches(conv, group), rhs, epilogue.skip_columns(first), out)?;
    }
    Ok(())
}

/// Each task copies one group's channels of a few images. Among all the channels, those of its pixels would be far apart,
/// and fall on the same few sets of the cache.
fn forward_by_groups<T: Real>(
    conv: &Conv,
    x: &[T],
    filter: Filter<T>,
    packed: Option<&Packed<T>>,
    epilogue: Epilogue<T>,
    y: &mut [T],
) -> Result {
    let Conv { windows, in_channels, out_channels, groups } = *conv;
    let [inputs, outputs] = [in_channels / groups, out_channels / groups];
    assert_eq!(y.len(), windows.output_pixels() * out_channels);
    let [x_len, y_len] = [x.len() / windows.batch, y.len() / windows.batch];
    let images = MIN_SEPARATE_IMAGE_BYTES.div_ceil(x_len / groups * size_of::<T>());
    let y = Disjoint::new(y);
    pool::try_spread(windows.batch.div_ceil(images) * groups, |task| {
        let group = task % groups;
        let first = task / groups * images;
        let windows = Windows { batch: images.min(windows.batch - first), ..windows };
        let one = Conv { windows, in_channels: inputs, out_channels: outputs, groups: 1 };
        let image = Padded::of_channels(&x[first * x_len + group * inputs..], in_channels, &one)?;
        let rhs = match packed {
            None => Rhs::Plain(&filter_matrix(conv, filter, group)),
            Some(packed) => Rhs::Packed(packed, group),
        };
        // SAFETY: they are the output of the GEMM below.
        let mut sums = unsafe { Aligned::uninit(windows.output_pixels() * outputs) }?;
        let out = Output::row_major(&mut sums, windows.output_pixels(), outputs);
        let epilogue = epilogue.skip_columns(group * outputs);
        let start = first * y_len + group * outputs;
        let pixels = copy::Axis { len: windows.output_pixels(), from: outputs as isize, to: out_channels as isize };
        let residual =
            epilogue.residual.map(|all| gather(&all[start..], pixels.len, out_channels, outputs)).transpose()?;
        gemm::matmul(&image.patches(&one, 0), rhs, Epilogue { residual: residual.as_deref(), ..epilogue }, out)?;
        // SAFETY: these channels of these images are in `y`, and belong to one task.
        unsafe { copy::adjacent_rows(pixels, outputs, sums.as_ptr(), y.as_ptr().add(start)) };
        Ok(())
    })
}

/// The first channels of some pixels that are `pitch` elements apart.
fn gather<T: Real>(x: &[T], pixels: usize, pitch: usize, channels: usize) -> Result<Aligned<T>> {
    // SAFETY: the copy fills it.
    let mut own = unsafe { Aligned::uninit(pixels * channels) }?;
    let rows = copy::Axis { len: pixels, from: pitch as isize, to: channels as isize };
    copy::strided(&[rows, copy::Axis { len: channels, from: 1, to: 1 }], x, 0, &mut own, 0);
    Ok(own)
}

pub fn weight_gradient<T: Real>(conv: &Conv, x: &[T], dy: &[T], dw: &mut [T]) -> Result {
    let image = Padded::for_windows(conv, x)?;
    let outputs = conv.out_channels / conv.groups;
    let pitch = conv.out_channels as isize;
    for group in 0..conv.groups {
        let dy =
            Matrix::new(dy, group * outputs, Grid::line(conv.windows.output_pixels(), pitch), Grid::line(outputs, 1));
        let rows = Grid::line(conv.windows.taps() * conv.in_channels / conv.groups, pitch);
        let out = Output::new(dw, group * outputs, rows);
        gemm::matmul(&image.patches(conv, group).transposed(), Rhs::Plain(&dy), Epilogue::default(), out)?;
    }
    Ok(())
}

/// The inputs along one axis that leave the same remainder by the stride. The same taps reach all of them, so their
/// gradient is a convolution of the output's with stride one, and no multiplication by zero is made.
#[derive(Clone, Copy)]
pub struct Phase {
    pub first_input: usize,
    pub inputs: usize,
    pub first_tap: usize,
    pub taps: usize,
    /// The distance between the taps that take part.
    pub tap_step: usize,
    /// The output that reaches the first input through the first tap.
    pub first_output: isize,
    /// How far back the output lies for each further tap.
    pub output_step: usize,
}

impl Phase {
    pub fn all(axis: &Axis) -> Vec<Self> {
        let phase = |first_input: usize| {
            let distance = |tap: usize| (first_input + axis.pad) as isize - (tap * axis.dilation) as isize;
            let taps: Vec<_> = (0..axis.size).filter(|&tap| distance(tap) % axis.stride as isize == 0).collect();
            let tap_step = if let [first, second, ..] = taps[..] { second - first } else { 0 };
            Self {
                first_input,
                inputs: (axis.input - first_input).div_ceil(axis.stride),
                first_tap: taps.first().copied().unwrap_or(0),
                taps: taps.len(),
                tap_step,
                first_output: taps.first().map_or(0, |&tap| distance(tap) / axis.stride as isize),
                output_step: tap_step * axis.dilation / axis.stride,
            }
        };
        (0..axis.stride.min(axis.input)).map(phase).collect()
    }

    /// The zeros that this phase reads before and after the output.
    pub fn padding(&self, axis: &Axis) -> (usize, usize) {
        let Some(further) = self.taps.checked_sub(1) else { return (0, 0) };
        let before = (further * self.output_step) as isize - self.first_output;
        let after = self.first_output + self.inputs as isize - axis.output as isize;
        (before.max(0) as usize, after.max(0) as usize)
    }
}

pub fn input_gradient<T: Real>(
    conv: &Conv,
    dy: &[T],
    filter: Filter<T>,
    epilogue: Epilogue<T>,
    dx: &mut [T],
) -> Result {
    input_gradient_gemms(conv, dy, filter, |lhs, rhs, start, rows, channel| {
        gemm::matmul(lhs, Rhs::Plain(rhs), epilogue.skip_columns(channel), Output::new(dx, start, rows))
    })
}

/// Gives `multiply` each GEMM of the input's gradient: its operands, the start and the rows of its result, and its first
/// channel.
pub fn input_gradient_gemms<T: Pod + Send + Sync>(
    conv: &Conv,
    dy: &[T],
    filter: Filter<T>,
    mut multiply: impl FnMut(&Matrix<T>, &Matrix<T>, usize, Grid, usize) -> Result,
) -> Result {
    let batch = conv.windows.batch;
    let axes = conv.windows.axes;
    let inputs = conv.in_channels / conv.groups;
    let outputs = conv.out_channels / conv.groups;
    let phases = axes.each_ref().map(Phase::all);
    let padding: [_; 3] = from_fn(|i| {
        let paddings = phases[i].iter().map(|phase| phase.padding(&axes[i]));
        paddings.fold((0, 0), |widest, padding| (widest.0.max(padding.0), widest.1.max(padding.1)))
    });
    let dy = Padded::new(dy, batch, axes.map(|axis| axis.output), conv.out_channels, padding)?;
    let (dx_image, dx_strides) = strides(axes.map(|axis| axis.input), conv.in_channels);

    let [depths, heights, widths] = &phases;
    for phase in depths.iter().flat_map(|&d| heights.iter().flat_map(move |&h| widths.iter().map(move |&w| [d, h, w])))
    {
        let pixels = |image: isize, step: [isize; 3]| {
            Grid::new([(batch, image)].into_iter().chain((0..3).map(|i| (phase[i].inputs, step[i]))))
        };
        let taps = |step: [isize; 3], channel: isize| {
            Grid::new((0..3).map(|i| (phase[i].taps, step[i])).chain([(outputs, channel)]))
        };
        let offset =
            |position: [isize; 3], strides: [isize; 3]| (0..3).map(|i| position[i] * strides[i]).sum::<isize>();
        for group in 0..conv.groups {
            let start = offset(from_fn(|i| phase[i].first_output + padding[i].0 as isize), dy.strides);
            let lhs = Matrix::new(
                dy.data(),
                (group * outputs).wrapping_add_signed(start),
                pixels(dy.image, dy.strides),
                taps(from_fn(|i| -(phase[i].output_step as isize) * dy.strides[i]), 1),
            );
            let start =
                offset(phase.map(|p| p.first_tap as isize), filter.taps) + (group * outputs) as isize * filter.output;
            let rhs = Matrix::new(
                filter.data,
                filter.start.wrapping_add_signed(start),
                taps(from_fn(|i| phase[i].tap_step as isize * filter.taps[i]), filter.output),
                Grid::line(inputs, filter.input),
            );
            let start = group * inputs + offset(phase.map(|p| p.first_input as isize), dx_strides) as usize;
            let rows = pixels(dx_image, from_fn(|i| axes[i].stride as isize * dx_strides[i]));
            multiply(&lhs, &rhs, start, rows, group * inputs)?;
        }
    }
    Ok(())
}

/// The stride between images, and those along depth, height and width.
pub fn strides([depth, height, width]: [usize; 3], channels: usize) -> (isize, [isize; 3]) {
    let plane = height * width * channels;
    ((depth * plane) as isize, [plane, width * channels, channels].map(|stride| stride as isize))
}

/// The zeros that windows read before and after each axis.
fn padding_for(windows: &Windows) -> [(usize, usize); 3] {
    windows.axes.map(|axis| {
        let reach = axis.output.saturating_sub(1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
        (axis.pad, reach.saturating_sub(axis.pad + axis.input))
    })
}

/// Images padded with zeros, copied only if there is any padding.
pub struct Padded<'a, T: Pod> {
    original: &'a [T],
    copy: Option<Aligned<T>>,
    pub image: isize,
    pub strides: [isize; 3],
}

impl<'a, T: Pod + Send + Sync> Padded<'a, T> {
    pub fn for_windows(conv: &Conv, x: &'a [T]) -> Result<Self> {
        let size = conv.windows.axes.map(|axis| axis.input);
        Self::new(x, conv.windows.batch, size, conv.in_channels, padding_for(&conv.windows))
    }

    /// [`Self::for_windows`] for the first channels of pixels that are `pitch` elements apart.
    fn of_channels(x: &'a [T], pitch: usize, conv: &Conv) -> Result<Self> {
        let size = conv.windows.axes.map(|axis| axis.input);
        Self::with_pitch(x, conv.windows.batch, size, [conv.in_channels, pitch], padding_for(&conv.windows))
    }

    pub fn new(
        x: &'a [T],
        batch: usize,
        size: [usize; 3],
        channels: usize,
        padding: [(usize, usize); 3],
    ) -> Result<Self> {
        Self::with_pitch(x, batch, size, [channels; 2], padding)
    }

    fn with_pitch(
        x: &'a [T],
        batch: usize,
        size: [usize; 3],
        [channels, pitch]: [usize; 2],
        padding: [(usize, usize); 3],
    ) -> Result<Self> {
        let padded: [_; 3] = from_fn(|i| padding[i].0 + size[i] + padding[i].1);
        let (image, strides) = strides(padded, channels);
        if padded == size && pitch == channels {
            return Ok(Self { original: x, copy: None, image, strides });
        }
        // SAFETY: the loop below writes every line, with its padding.
        let mut copy = unsafe { Aligned::uninit(batch * image as usize) }?;
        let line_len = padded[2] * channels;
        let inner_len = size[2] * channels;
        let lines_per_task = GRAIN.div_ceil(line_len.max(1));
        let inside = |i: usize, at: usize| at.checked_sub(padding[i].0).filter(|&at| at < size[i]);
        pool::for_each_chunk(&mut copy, lines_per_task * line_len, |task, lines| {
            for (index, line) in (task * lines_per_task..).zip(lines.chunks_mut(line_len)) {
                let plane = index / padded[1];
                let (Some(depth), Some(height)) = (inside(0, plane % padded[0]), inside(1, index % padded[1])) else {
                    line.fill(T::zeroed());
                    continue;
                };
                let source = (plane / padded[0] * size[0] + depth) * size[1] + height;
                let (before, rest) = line.split_at_mut(padding[2].0 * channels);
                let (inner, after) = rest.split_at_mut(inner_len);
                before.fill(T::zeroed());
                let source = &x[source * size[2] * pitch..];
                if pitch == channels {
                    inner.copy_from_slice(&source[..inner_len]);
                } else {
                    let source = &source[..(size[2] - 1) * pitch + channels];
                    let pixels = copy::Axis { len: size[2], from: pitch as isize, to: channels as isize };
                    // SAFETY: both slices hold these pixels.
                    unsafe { copy::adjacent_rows(pixels, channels, source.as_ptr(), inner.as_mut_ptr()) };
                }
                after.fill(T::zeroed());
            }
        });
        Ok(Self { original: x, copy: Some(copy), image, strides })
    }

    pub fn data(&self) -> &[T] {
        self.copy.as_deref().unwrap_or(self.original)
    }

    /// The offset of each output pixel's patch, and the offsets within a patch, whose innermost loop is `channels`.
    pub fn patch_grids(&self, conv: &Conv, channels: (usize, isize)) -> (Grid, Grid) {
        let axes = || conv.windows.axes.iter().zip(self.strides);
        let pixels = axes().map(|(axis, stride)| (axis.output, axis.stride as isize * stride));
        let taps = axes().map(|(axis, stride)| (axis.size, axis.dilation as isize * stride));
        (Grid::new([(conv.windows.batch, self.image)].into_iter().chain(pixels)), Grid::new(taps.chain([channels])))
    }

    /// One group's patches, a row for each output pixel.
    pub fn patches(&self, conv: &Conv, group: usize) -> Matrix<'_, T> {
        let inputs = conv.in_channels / conv.groups;
        let (rows, columns) = self.patch_grids(conv, (inputs, 1));
        Matrix::new(self.data(), group * inputs, rows, columns)
    }
}
