//! The gradient of a convolution's input, as one GEMM for each output pixel whose terms are then added to the pixels
//! under its window (col2im).
//!
//! The direct way has each input pixel visit every tap. That multiplies mostly zeros where the filter is nearly as
//! large as the image, and fills few lanes where there are few input channels.

use super::descriptor::{Conv, Filter};
use crate::gemm::{self, Epilogue, Matrix, Output, Packed, Rhs};
use crate::simd::Real;
use crate::{Aligned, Grid, Result, pool, vectorized};

/// The elements of the column buffer, unless that would be too few pixels for a good GEMM.
const COLUMN_BUFFER_LEN: usize = 1 << 19;
const MIN_PIXELS: usize = 48;
const FEW_CHANNELS: usize = 4;

pub fn is_applicable(conv: &Conv) -> bool {
    let Conv { windows, in_channels, groups, .. } = conv;
    let strides = windows.axes.iter().fold(1, |all: usize, axis| all.saturating_mul(axis.stride));
    let is_wasteful = windows.input_pixels() / strides > 2 * windows.output_pixels();
    windows.input_pixels() * in_channels > 0
        && (is_wasteful || (in_channels / groups <= FEW_CHANNELS && windows.taps() > 1))
}

pub fn input_gradient<T: Real>(
    conv: &Conv,
    dy: &[T],
    filter: Filter<T>,
    epilogue: Epilogue<T>,
    dx: &mut [T],
) -> Result {
    let windows = conv.windows;
    let inputs = conv.in_channels / conv.groups;
    let outputs = conv.out_channels / conv.groups;
    let all = windows.output_pixels();
    let width = windows.taps() * inputs;
    let per_image = all / windows.batch;
    let line_len = windows.axes[2].output;
    let image_len = dx.len() / windows.batch;
    let weights = Packed::new(conv.groups, |group| super::direct::filter_matrix(conv, filter, group).transposed())?;
    let step = (COLUMN_BUFFER_LEN / width).max(MIN_PIXELS);
    // SAFETY: they are the output of a GEMM before they are scattered.
    let mut terms = unsafe { Aligned::uninit(step.min(all) * width) }?;
    dx.fill(T::zero());
    for (first, group) in (0..all).step_by(step).flat_map(|first| (0..conv.groups).map(move |group| (first, group))) {
        let end = all.min(first + step);
        let rows = Grid::line(step.min(all - first), conv.out_channels as isize);
        let lhs = Matrix::new(dy, first * conv.out_channels + group * outputs, rows, Grid::line(outputs, 1));
        let out = Output::row_major(&mut terms, end - first, width);
        gemm::matmul(&lhs, Rhs::Packed(&weights, group), Epilogue::default(), out)?;
        let images = first / per_image..end.div_ceil(per_image);
        pool::for_each_chunk(&mut dx[images.start * image_len..images.end * image_len], image_len, |index, image| {
            let start = (images.start + index) * per_image;
            let mut pixel = start.max(first);
            while pixel < end.min(start + per_image) {
                let count = (line_len - (pixel - start) % line_len).min(end - pixel);
                let terms = &terms[(pixel - first) * width..][..count * width];
                vectorized!(col2im(conv, pixel - start, count, terms, &mut image[group * inputs..]));
                pixel += count;
            }
        });
    }
    epilogue.apply_to_rows(conv.in_channels, dx);
    Ok(())
}

/// Adds the terms of some adjacent output pixels in one line, each stored as taps × channels of a group, to an image that
/// starts at that group.
#[inline(always)]
fn col2im<T: Real>(conv: &Conv, pixel: usize, count: usize, terms: &[T], image: &mut [T]) {
    let [d, h, w] = conv.windows.axes;
    let channels = conv.in_channels / conv.groups;
    let [depth, height, first] = [pixel / w.output / h.output, pixel / w.output % h.output, pixel % w.output];
    let terms_step = terms.len() / count;
    let image_step = w.stride * conv.in_channels;
    for tap in 0..w.size {
        let reached = w.outputs_of(tap);
        let pixels = reached.start.max(first)..reached.end.min(first + count);
        let Some(x) = w.source(pixels.start, tap).filter(|_| !pixels.is_empty()) else { continue };
        for line in 0..d.size * h.size {
            let Some((z, y)) = d.source(depth, line / h.size).zip(h.source(height, line % h.size)) else { continue };
            let totals = &mut image[((z * h.input + y) * w.input + x) * conv.in_channels..];
            let terms = &terms[(pixels.start - first) * terms_step + (line * w.size + tap) * channels..];
            if channels <= FEW_CHANNELS {
                for channel in 0..channels {
                    for at in 0..pixels.len() {
                        totals[at * image_step + channel] += terms[at * terms_step + channel];
                    }
                }
            } else {
                for at in 0..pixels.len() {
                    let terms = &terms[at * terms_step..][..channels];
                    totals[at * image_step..].iter_mut().zip(terms).for_each(|(total, &term)| *total += term);
                }
            }
        }
    }
}
