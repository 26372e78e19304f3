//! Convolution as an implicit GEMM: the windows of an image are read where they lie, through tables of offsets.

use remx_kernels::conv::Conv;
use remx_kernels::pool::{self, Disjoint};
use remx_kernels::{Result, reserve};

use crate::PANEL;
use crate::epilogue::{Kind, Step, Tile};
use crate::microkernel::Block;
use crate::pack::Packed;
use crate::stage::{Staging, padded_len};

/// The most pixels of a block, whose sums take a quarter of the L1 cache.
const MAX_PIXELS: usize = 128;
/// The inputs of a block stay within this many bytes, and so do the panels of a task, so that the L2 cache holds both.
const CACHED_BYTES: usize = 192 << 10;
/// The fewest multiplications that are worth a task.
const MIN_TASK_WORK: usize = 1 << 18;

/// Convolves a channels-last image of `u8`, or of `i8` if `is_signed`, into the bytes of a channels-last output.
///
/// `weights` must have been packed for the same channels, groups, taps and dilation. No axis may be empty.
pub fn convolve(
    conv: &Conv,
    x: &[u8],
    is_signed: bool,
    weights: &Packed,
    steps: &[Step],
    kind: Kind,
    out: &mut [u8],
) -> Result {
    let Packed { kernel, runs, panels, .. } = weights;
    let axes = conv.windows.axes;
    assert_eq!(x.len(), conv.windows.input_pixels() * conv.in_channels);
    assert_eq!(conv.windows.taps().div_ceil(runs.taps * 2), runs.count.div_ceil(2));
    assert!(panels.iter().all(|panel| panel.first_input + runs.len / runs.taps <= conv.in_channels));
    assert!(runs.taps == 1 || runs.taps == axes[2].size);

    let lens = axes.each_ref().map(padded_len);
    let overreaches =
        if runs.is_depthwise { !conv.in_channels.is_multiple_of(PANEL) } else { runs.len < runs.padded_len };
    let is_ready = kernel.staging == Staging::Unsigned && !is_signed && lens == axes.map(|axis| axis.input);
    let staged = if is_ready && !overreaches { None } else { Some(kernel.staging.copy(conv, lens, x, is_signed)?) };
    let image = staged.as_deref().unwrap_or(x);
    let grid = Grid::new(conv, lens, kernel.staging.width());
    let run_offsets = grid.runs(weights)?;
    let offset = kernel.staging.offset(is_signed);

    let pixels = conv.windows.output_pixels();
    let most = (CACHED_BYTES / (grid.strides[3] * axes[1].size)).clamp(8, MAX_PIXELS) / 8 * 8;
    let per_block = pixels.div_ceil(pixels.div_ceil(most)).next_multiple_of(4);
    let blocks = pixels.div_ceil(per_block);
    let bytes = panels.len() * runs.depth() * PANEL;
    let threads = pool::available();
    let wanted_tasks = if threads == 1 { 1 } else { (pixels.saturating_mul(bytes) / MIN_TASK_WORK).min(8 * threads) };
    let per_task = panels.len().div_ceil(bytes.div_ceil(CACHED_BYTES).max(wanted_tasks.div_ceil(blocks)));

    let out = Disjoint::new(out);
    pool::for_each(blocks * panels.len().div_ceil(per_task), |task| {
        let first_pixel = task % blocks * per_block;
        let count = per_block.min(pixels - first_pixel);
        let mut windows = [0; MAX_PIXELS];
        grid.windows(first_pixel, &mut windows[..count]);
        let mut sums = Aligned([[0; PANEL]; MAX_PIXELS]);
        let sums = &mut sums.0[..count];
        for (index, panel) in panels.iter().enumerate().skip(task / blocks * per_task).take(per_task) {
            let block = Block {
                image: image[panel.first_input * kernel.staging.width()..].as_ptr(),
                pixels: &windows[..count],
                runs: &run_offsets,
                run_len: runs.padded_len,
                panel: weights.panel(index),
                start: panel.totals.map(|total| total.wrapping_mul(-offset)),
            };
            let channels = panel.channels.clone();
            let tile = Tile { steps, kind, out: &out, pitch: conv.out_channels, channels, first_pixel };
            // SAFETY: the image is padded as far as any run reaches, the micro-kernel was chosen for this CPU, and no
            // other task has these channels of these pixels.
            unsafe {
                (kernel.multiply)(&block, sums);
                tile.finish(sums);
            }
        }
    });
    Ok(())
}

/// Keeps each pixel's sums in one cache line.
#[repr(align(64))]
struct Aligned<T>(T);

/// Where windows and their taps lie in a staged image.
struct Grid<'a> {
    conv: &'a Conv,
    /// In bytes, along the batch, the depth, the height and the width.
    strides: [usize; 4],
}

impl<'a> Grid<'a> {
    fn new(conv: &'a Conv, [depth, height, width]: [usize; 3], element: usize) -> Self {
        let pixel = conv.in_channels * element;
        Self { conv, strides: [depth * height * width * pixel, height * width * pixel, width * pixel, pixel] }
    }

    /// Where each run starts within a window.
    fn runs(&self, weights: &Packed) -> Result<Vec<usize>> {
        let axes = self.conv.windows.axes;
        let [_, height, width] = axes.map(|axis| axis.size);
        let offset = |tap: usize| {
            let position = [tap / width / height, tap / width % height, tap % width];
            (0..3).map(|axis| position[axis] * axes[axis].dilation * self.strides[1 + axis]).sum::<usize>()
        };
        let mut offsets = Vec::new();
        reserve(&mut offsets, weights.runs.count)?;
        offsets.extend((0..self.conv.windows.taps()).step_by(weights.runs.taps).map(offset));
        offsets.resize(weights.runs.count, 0);
        Ok(offsets)
    }

    /// Where the windows of some successive pixels of the output start.
    fn windows(&self, first: usize, mut offsets: &mut [usize]) {
        let [depth, height, width] = self.conv.windows.axes;
        let mut line = first / width.output;
        let mut column = first % width.output;
        while !offsets.is_empty() {
            let plane = line / height.output;
            let start = plane / depth.output * self.strides[0]
                + plane % depth.output * depth.stride * self.strides[1]
                + line % height.output * height.stride * self.strides[2];
            let (own, rest) = offsets.split_at_mut(offsets.len().min(width.output - column));
            for (offset, column) in own.iter_mut().zip(column..) {
                *offset = start + column * width.stride * self.strides[3];
            }
            offsets = rest;
            line += 1;
            column = 0;
        }
    }
}
