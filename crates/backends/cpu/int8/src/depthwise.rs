//! Convolution with a filter to each channel.
//!
//! A dot-product instruction sums adjacent bytes, which in a channels-last image belong to different channels. So the
//! rows under one line of the output are first interleaved, in the L1 cache. One instruction then takes a column of the
//! filter, and each interleaved column serves all the windows that hold it.

use std::array::from_fn;
use std::ops::Range;
use std::ptr;

use bytemuck::Pod;
use remx_kernels::conv::Conv;
use remx_kernels::{Aligned, Result, pool, reserve, vectorized};

use crate::epilogue::Epilogue;
use crate::microkernel::{Block, Run};
use crate::pack::Packed;
use crate::stage::Staging;
use crate::{PANEL, task_count};

/// A line is cut into segments whose interleaved rows take about this many bytes.
const STAGED_BYTES: usize = 24 << 10;
const MIN_SEGMENT: usize = 16;
const MAX_SEGMENT: usize = 128;

pub fn convolve(conv: &Conv, x: &[u8], is_signed: bool, weights: &Packed, epilogue: &Epilogue) -> Result {
    let Packed { kernel, runs, strips, .. } = weights;
    let width = conv.windows.axes[2];
    let layers = runs.count / width.size;
    let channel_bytes = kernel.interleave * kernel.staging.width();
    let column_bytes = conv.in_channels * channel_bytes;
    let longest = (STAGED_BYTES / (layers * column_bytes) / width.stride).clamp(MIN_SEGMENT, MAX_SEGMENT);
    let segment_len = width.output.div_ceil(width.output.div_ceil(longest));
    let segments_per_line = width.output.div_ceil(segment_len);
    let columns_under = |pixels: usize| (pixels - 1) * width.stride + (width.size - 1) * width.dilation + 1;
    // The last panel may reach past the last channel, into spare bytes that meet zeros.
    let spare = PANEL * channel_bytes;
    let layer_bytes = columns_under(segment_len).saturating_mul(column_bytes).saturating_add(spare);

    let mut windows = [0; MAX_SEGMENT];
    for (pixel, window) in windows[..segment_len].iter_mut().enumerate() {
        *window = pixel * width.stride * column_bytes;
    }
    let outputs: [usize; MAX_SEGMENT] = from_fn(|pixel| pixel * conv.out_channels);
    let mut run_offsets = Vec::new();
    reserve(&mut run_offsets, runs.count)?;
    let offset = |run| run / width.size * layer_bytes + run % width.size * width.dilation * column_bytes;
    run_offsets.extend((0..runs.count).map(|run| Run { input: offset(run), row: run * runs.padded_len }));
    let zeros = Aligned::zeroed(columns_under(segment_len).min(width.input) * conv.in_channels)?;
    let image = Image { conv, x, is_signed, zeros: &zeros };

    let segments = conv.windows.output_pixels() / width.output * segments_per_line;
    // No input is shared among channels, so a product takes several times as long as in a GEMM.
    let work = 4 * conv.windows.output_pixels() * weights.bytes();
    let per_task = segments.div_ceil(task_count(work));
    pool::try_for_each(segments.div_ceil(per_task), |task| {
        // SAFETY: a segment writes all that it reads.
        let mut staged = unsafe { Aligned::<u8>::uninit(layers.saturating_mul(layer_bytes)) }?;
        for segment in task * per_task..segments.min((task + 1) * per_task) {
            let line = segment / segments_per_line;
            let first = segment % segments_per_line * segment_len;
            let windows = &windows[..segment_len.min(width.output - first)];
            let columns = first * width.stride..first * width.stride + columns_under(windows.len());
            for (layer, to) in staged.chunks_mut(layer_bytes).enumerate() {
                let to = &mut to[..columns.len() * column_bytes + spare];
                image.stage(weights, Rows { line, layer, columns: columns.clone() }, to);
            }
            for strip in strips {
                let block = Block {
                    image: staged[strip.first_input * channel_bytes..].as_ptr(),
                    pixels: windows,
                    outputs: &outputs[..windows.len()],
                    runs: &run_offsets,
                    run_len: runs.padded_len,
                    strip: weights.panels(strip),
                    start: weights.start(strip, is_signed),
                    place: strip.place(line * width.output + first),
                    upcoming: (ptr::null(), 0),
                };
                // SAFETY: every run lies in `staged`, the micro-kernel was chosen for this CPU, and no other task has
                // these pixels.
                unsafe { (kernel.multiply)(&block, epilogue) };
            }
        }
        Ok(())
    })
}

/// Rows that are interleaved with each other.
struct Rows {
    /// The line of the output whose windows they lie in.
    line: usize,
    /// Which few of a window's rows they are.
    layer: usize,
    /// Counted from the start of the padding.
    columns: Range<usize>,
}

struct Image<'a> {
    conv: &'a Conv,
    x: &'a [u8],
    is_signed: bool,
    /// Stands for the rows in the padding.
    zeros: &'a [u8],
}

impl Image<'_> {
    fn stage(&self, weights: &Packed, rows: Rows, to: &mut [u8]) {
        let flip = if weights.kernel.staging.keeps(self.is_signed) { 0 } else { 0x80 };
        let sign = if self.is_signed { 0x80 } else { 0 };
        let widen = move |x: u8| i16::from(x ^ sign) - i16::from(sign);
        match (weights.kernel.staging, weights.kernel.interleave) {
            (Staging::Wide, 1) => self.interleave::<_, 1>(rows, to, 0, |rows, to| vectorized!(weave(rows, to, widen))),
            (Staging::Wide, _) => self.interleave::<_, 2>(rows, to, 0, |rows, to| vectorized!(weave(rows, to, widen))),
            // SAFETY: it was chosen for this CPU.
            _ => self.interleave(rows, to, flip, |rows, to| unsafe { (weights.set.weave)(rows, flip, to) }),
        }
    }

    /// `zero` is what the padding holds.
    fn interleave<T: Pod, const N: usize>(
        &self,
        rows: Rows,
        to: &mut [u8],
        zero: T,
        weave: impl Fn([&[u8]; N], &mut [[T; N]]),
    ) {
        let Rows { line, layer, columns } = rows;
        let [depth, height, width] = self.conv.windows.axes;
        let channels = self.conv.in_channels;
        let [start, end] = [columns.start, columns.end].map(|at| at.saturating_sub(width.pad).min(width.input));
        let len = (end - start) * channels;
        let plane = line / height.output;
        let source = |row: usize| {
            if row >= depth.size * height.size {
                return None;
            }
            let z = depth.source(plane % depth.output, row / height.size)?;
            let y = height.source(line % height.output, row % height.size)?;
            Some(((plane / depth.output * depth.input + z) * height.input + y) * width.input + start)
        };
        let sources: [&[u8]; N] =
            from_fn(|row| source(layer * N + row).map_or(self.zeros, |pixel| &self.x[pixel * channels..]));

        let to = bytemuck::cast_slice_mut::<u8, T>(to);
        let (before, rest) = to.split_at_mut(width.pad.saturating_sub(columns.start).min(columns.len()) * channels * N);
        let (own, after) = rest.split_at_mut(len * N);
        before.fill(zero);
        weave(sources, own.as_chunks_mut().0);
        after.fill(zero);
    }
}

/// Interleaves four rows of bytes, and flips some bits of each. The CPU must have the instructions.
pub type Weave = unsafe fn([&[u8]; 4], u8, &mut [[u8; 4]]);

pub fn weave_bytes(rows: [&[u8]; 4], flip: u8, to: &mut [[u8; 4]]) {
    vectorized!(weave(rows, to, move |x| x ^ flip));
}

#[inline(always)]
fn weave<T, const N: usize>(rows: [&[u8]; N], to: &mut [[T; N]], convert: impl Fn(u8) -> T) {
    assert!(rows.iter().all(|row| row.len() >= to.len()));
    for (at, to) in to.iter_mut().enumerate() {
        for (to, row) in to.iter_mut().zip(rows) {
            // SAFETY: checked above. A check here would leave the end of each row to a scalar loop.
            *to = convert(unsafe { *row.get_unchecked(at) });
        }
    }
}
