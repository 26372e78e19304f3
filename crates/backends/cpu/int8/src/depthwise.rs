//! Convolution with a filter to each channel, on a CPU that has dot products of four bytes.
//!
//! A dot-product instruction sums adjacent bytes, which in a channels-last image belong to different channels. So the
//! rows under one line of the output are first interleaved, in the L1 cache. One instruction then takes a column of the
//! filter, and each interleaved column serves all the windows that hold it.

use std::array::from_fn;
use std::ops::Range;
use std::ptr;

use remx_kernels::conv::Conv;
use remx_kernels::{Aligned, Result, pool, reserve, vectorized};

use crate::epilogue::Epilogue;
use crate::microkernel::{Block, Run};
use crate::pack::Packed;
use crate::{PANEL, task_count};

/// The rows that are interleaved.
pub const ROWS: usize = 4;
/// A line is cut into segments whose interleaved rows take about this many bytes.
const STAGED_BYTES: usize = 24 << 10;
const MIN_SEGMENT: usize = 16;
const MAX_SEGMENT: usize = 128;

pub fn convolve(conv: &Conv, x: &[u8], is_signed: bool, weights: &Packed, epilogue: &Epilogue) -> Result {
    let Packed { kernel, runs, strips, .. } = weights;
    let width = conv.windows.axes[2];
    let layers = runs.count / width.size;
    let column_bytes = conv.in_channels * ROWS;
    let longest = (STAGED_BYTES / (layers * column_bytes) / width.stride).clamp(MIN_SEGMENT, MAX_SEGMENT);
    let segment_len = width.output.div_ceil(width.output.div_ceil(longest));
    let segments_per_line = width.output.div_ceil(segment_len);
    let columns_under = |pixels: usize| (pixels - 1) * width.stride + (width.size - 1) * width.dilation + 1;
    // The last panel may reach past the last channel, into spare bytes that meet zeros.
    let spare = PANEL * ROWS;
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
    let per_task = segments.div_ceil(task_count(weights.work(conv.windows.output_pixels())));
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
                    image: staged[strip.first_input * ROWS..].as_ptr(),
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
        // The padding holds a zero, flipped like any other byte.
        let flip = if weights.kernel.staging.keeps(self.is_signed) { 0 } else { 0x80 };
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
        let sources: [&[u8]; ROWS] =
            from_fn(|row| source(layer * ROWS + row).map_or(self.zeros, |pixel| &self.x[pixel * channels..]));

        let (before, rest) =
            to.split_at_mut(width.pad.saturating_sub(columns.start).min(columns.len()) * channels * ROWS);
        let (own, after) = rest.split_at_mut(len * ROWS);
        before.fill(flip);
        // SAFETY: it was chosen for this CPU.
        unsafe { (weights.set.weave)(sources, flip, own.as_chunks_mut().0) };
        after.fill(flip);
    }
}

/// Interleaves four rows of bytes, and flips some bits of each. The CPU must have the instructions.
pub type Weave = unsafe fn([&[u8]; ROWS], u8, &mut [[u8; ROWS]]);

pub fn weave_bytes(rows: [&[u8]; ROWS], flip: u8, to: &mut [[u8; ROWS]]) {
    vectorized!(weave(rows, flip, to));
}

#[inline(always)]
fn weave(rows: [&[u8]; ROWS], flip: u8, to: &mut [[u8; ROWS]]) {
    assert!(rows.iter().all(|row| row.len() >= to.len()));
    for (at, to) in to.iter_mut().enumerate() {
        for (to, row) in to.iter_mut().zip(rows) {
            // SAFETY: checked above. A check here would leave the end of each row to a scalar loop.
            *to = flip ^ unsafe { *row.get_unchecked(at) };
        }
    }
}
