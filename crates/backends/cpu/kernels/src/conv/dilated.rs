//! Dilated convolution whose taps often fall outside the image, as in atrous pooling.
//!
//! The image is not padded. The output is cut into boxes whose pixels all have the same taps inside the image, and each
//! box is an implicit GEMM over those taps alone.

use std::array::from_fn;
use std::sync::OnceLock;

use super::descriptor::{Conv, Filter, Transposed};
use super::direct::strides;
use super::get_or_make;
use crate::gemm::{self, Epilogue, Matrix, Output, Rhs};
use crate::simd::Real;
use crate::window::{Axis, Segment, boxes};
use crate::{Grid, Result};

/// Each box packs the weights of its taps, which takes as long as multiplying this many pixels by them.
const PACKING_COST: usize = 24;

/// Whether leaving out the padding saves at least a fifth of the work.
pub fn is_applicable(conv: &Conv) -> bool {
    let windows = conv.windows;
    if conv.groups > 1 || !windows.axes.iter().any(|axis| axis.dilation > 1 && axis.pad >= axis.output.div_ceil(8)) {
        return false;
    }
    let mut multiplied = windows.batch;
    let mut packed = PACKING_COST;
    for segments in windows.axes.iter().map(Axis::segments) {
        multiplied *= segments.iter().map(|segment| segment.outputs.len() * segment.taps.len()).sum::<usize>();
        packed *= segments.iter().map(|segment| segment.taps.len()).sum::<usize>();
    }
    5 * (multiplied + packed) < 4 * windows.output_pixels() * windows.taps()
}

/// The patches of a box, with a row for each pixel.
fn patches<'a, T>(conv: &Conv, x: &'a [T], sides: [&Segment; 3]) -> Matrix<'a, T> {
    let axes = conv.windows.axes;
    let (image, strides) = strides(axes.map(|axis| axis.input), conv.in_channels);
    let corner = |i: usize| axes[i].source(sides[i].outputs.start, sides[i].taps.start).unwrap_or(0);
    let start = (0..3).map(|i| corner(i) * strides[i] as usize).sum();
    let pixels = (0..3).map(|i| (sides[i].outputs.len(), axes[i].stride as isize * strides[i]));
    let taps = (0..3).map(|i| (sides[i].taps.len(), axes[i].dilation as isize * strides[i]));
    let rows = Grid::new([(conv.windows.batch, image)].into_iter().chain(pixels));
    Matrix::new(x, start, rows, Grid::new(taps.chain([(conv.in_channels, 1)])))
}

/// Where the first pixel of a box lies in the output, and its pixels from there.
fn output_rows(conv: &Conv, sides: [&Segment; 3]) -> (usize, Grid) {
    let (image, strides) = strides(conv.windows.axes.map(|axis| axis.output), conv.out_channels);
    let start = (0..3).map(|i| sides[i].outputs.start * strides[i] as usize).sum();
    let pixels = (0..3).map(|i| (sides[i].outputs.len(), strides[i]));
    (start, Grid::new([(conv.windows.batch, image)].into_iter().chain(pixels)))
}

/// Several boxes pack each tap, which is quick only if the output channels are adjacent. So another filter is transposed
/// first, and that copy is kept in `slot`.
pub fn forward<T: Real>(
    conv: &Conv,
    x: &[T],
    filter: Filter<T>,
    slot: Option<&OnceLock<Transposed<T>>>,
    epilogue: Epilogue<T>,
    y: &mut [T],
) -> Result {
    if filter.output != 1 {
        let own = OnceLock::new();
        let copy = get_or_make(slot.unwrap_or(&own), || Transposed::new(conv, filter, conv.out_channels))?;
        return forward(conv, x, copy.filter(), None, epilogue, y);
    }
    for sides in boxes(&conv.windows.axes.each_ref().map(Axis::segments)) {
        let first_tap = (0..3).map(|i| sides[i].taps.start as isize * filter.taps[i]).sum();
        let taps = (0..3).map(|i| (sides[i].taps.len(), filter.taps[i]));
        let weights = Matrix::new(
            filter.data,
            filter.start.wrapping_add_signed(first_tap),
            Grid::new(taps.chain([(conv.in_channels, filter.input)])),
            Grid::line(conv.out_channels, filter.output),
        );
        let (start, rows) = output_rows(conv, sides);
        gemm::matmul(&patches(conv, x, sides), Rhs::Plain(&weights), epilogue, Output::new(y, start, rows))?;
    }
    Ok(())
}

/// Each tap sums over the box of pixels for which it is inside the image.
pub fn weight_gradient<T: Real>(conv: &Conv, x: &[T], dy: &[T], dw: &mut [T]) -> Result {
    let axes = conv.windows.axes;
    let segments = from_fn(|i| {
        (0..axes[i].size).map(|tap| Segment { outputs: axes[i].outputs_of(tap), taps: tap..tap + 1 }).collect()
    });
    for (sides, dw) in boxes(&segments).zip(dw.chunks_mut((conv.in_channels * conv.out_channels).max(1))) {
        let (start, rows) = output_rows(conv, sides);
        let dy = Matrix::new(dy, start, rows, Grid::line(conv.out_channels, 1));
        let out = Output::row_major(dw, conv.in_channels, conv.out_channels);
        gemm::matmul(&patches(conv, x, sides).transposed(), Rhs::Plain(&dy), Epilogue::default(), out)?;
    }
    Ok(())
}
