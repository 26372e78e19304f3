//! The gradient of a convolution's input, as one GEMM for each output pixel whose terms are then added to the pixels
//! under its window (col2im).
//!
//! The direct way has each input pixel visit every tap. That multiplies mostly zeros where the filter is nearly as
//! large as the image, and fills few lanes where there are few input channels.

use super::descriptor::{Conv, Filter};
use crate::gemm::{self, Epilogue, Matrix, Output, Packed, Rhs};
use crate::simd::Real;
use crate::{Aligned, Grid, Result, pool};

/// The elements of the column buffer, unless that would be too few pixels for a good GEMM.
const COLUMN_BUFFER_LEN: usize = 1 << 19;
const MIN_PIXELS: usize = 48;

pub fn is_applicable(conv: &Conv) -> bool {
    let Conv { windows, in_channels, groups, .. } = conv;
    let strides = windows.axes.iter().fold(1, |all: usize, axis| all.saturating_mul(axis.stride));
    let is_wasteful = windows.input_pixels() / strides > 2 * windows.output_pixels();
    windows.input_pixels() * in_channels > 0 && (is_wasteful || (in_channels / groups <= 4 && windows.taps() > 1))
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
            for pixel in start.max(first)..end.min(start + per_image) {
                let terms = &terms[(pixel - first) * width..][..width];
                col2im(conv, pixel - start, terms, &mut image[group * inputs..]);
            }
        });
    }
    epilogue.apply_to_rows(conv.in_channels, dx);
    Ok(())
}

/// Adds the terms of one output pixel, stored as taps × channels of a group, to an image that starts at that group.
fn col2im<T: Real>(conv: &Conv, pixel: usize, terms: &[T], image: &mut [T]) {
    let [d, h, w] = conv.windows.axes;
    let channels = conv.in_channels / conv.groups;
    let [depth, height, width] = [pixel / w.output / h.output, pixel / w.output % h.output, pixel % w.output];
    for (line, terms) in terms.chunks_exact(w.size * channels).enumerate() {
        let Some((z, y)) = d.source(depth, line / h.size).zip(h.source(height, line % h.size)) else { continue };
        for (tap, terms) in terms.chunks_exact(channels).enumerate() {
            if let Some(x) = w.source(width, tap) {
                let totals = &mut image[((z * h.input + y) * w.input + x) * conv.in_channels..];
                totals.iter_mut().zip(terms).for_each(|(total, &term)| *total += term);
            }
        }
    }
}
