//! Convolution as an implicit GEMM: the windows of an image are read where they lie, through tables of offsets.

use remx_kernels::conv::Conv;
use remx_kernels::{Result, pool, reserve};

use crate::epilogue::Epilogue;
use crate::microkernel::Block;
use crate::pack::Packed;
use crate::stage::padded_len;
use crate::task_count;

/// The most pixels of a band, all of which meet one strip before any meets the next.
const MAX_BAND: usize = 384;
/// With fewer pixels than this, reading large weights from memory would take longer than multiplying them.
const MIN_BAND: usize = 96;
/// The same for weights that the L2 cache holds.
const MIN_BAND_IF_CACHED: usize = 16;
/// What the L2 cache holds of either operand. The inputs of a band stay within it if they can.
const CACHED_BYTES: usize = 256 << 10;

pub fn convolve(conv: &Conv, x: &[u8], is_signed: bool, weights: &Packed, epilogue: &Epilogue) -> Result {
    let Packed { kernel, runs, strips, .. } = weights;
    let axes = conv.windows.axes;
    let lens = axes.each_ref().map(padded_len);
    let is_padded = lens != axes.map(|axis| axis.input);
    let is_ready = kernel.staging.keeps(is_signed) && !is_padded && runs.len == runs.padded_len;
    // Where each pixel is its own window, a task stages just its own, and they never leave its core's cache.
    let stages_bands = !is_ready && !is_padded && axes.iter().all(|axis| axis.size == 1 && axis.stride == 1);
    let staged = if is_ready || stages_bands { None } else { Some(kernel.staging.copy(conv, lens, x, is_signed)?) };
    let grid = Grid::new(conv, lens, kernel.staging.width());
    let run_offsets = grid.runs(weights)?;

    let pixels = conv.windows.output_pixels();
    let split = Split::of(pixels, grid.strides[3] * axes[1].size, weights);
    let tasks_per_band = strips.len().div_ceil(split.strips);
    // The pool gives a thread successive tasks, so it keeps the same pixels from one layer to the next.
    pool::try_for_each(pixels.div_ceil(split.pixels) * tasks_per_band, |task| {
        let first_pixel = task / tasks_per_band * split.pixels;
        let mut windows = [0; MAX_BAND];
        let windows = &mut windows[..split.pixels.min(pixels - first_pixel)];
        let band;
        let image = if stages_bands {
            band = kernel
                .staging
                .convert(&x[first_pixel * conv.in_channels..][..windows.len() * conv.in_channels], is_signed)?;
            grid.windows(0, windows);
            &band
        } else {
            grid.windows(first_pixel, windows);
            staged.as_deref().unwrap_or(x)
        };
        for strip in strips.iter().skip(task % tasks_per_band * split.strips).take(split.strips) {
            let block = Block {
                image: image[strip.first_input * kernel.staging.width()..].as_ptr(),
                pixels: windows,
                runs: &run_offsets,
                run_len: runs.padded_len,
                strip: weights.panels(strip),
                start: weights.start(strip, is_signed),
                place: strip.place(first_pixel),
            };
            // SAFETY: the image is padded as far as any run reaches, the micro-kernel was chosen for this CPU, and no
            // other task has these channels of these pixels.
            unsafe { (kernel.multiply)(&block, epilogue) };
        }
        Ok(())
    })
}

/// The pixels and the strips of a task.
struct Split {
    pixels: usize,
    strips: usize,
}

impl Split {
    /// Each pixel adds about `pixel_bytes` to the inputs of a band.
    fn of(pixels: usize, pixel_bytes: usize, weights: &Packed) -> Self {
        let wanted_tasks = task_count(pixels.saturating_mul(weights.bytes()));
        let threads = pool::available().min(wanted_tasks);
        let shortest = if weights.bytes() <= CACHED_BYTES { MIN_BAND_IF_CACHED } else { MIN_BAND };
        let longest = (CACHED_BYTES / pixel_bytes).clamp(MIN_BAND / 2, MAX_BAND) / 2 * 2;
        let mut bands = pixels.div_ceil(longest).max(threads.min(pixels / shortest));
        // Threads that outnumber the strips are better given short bands than none.
        bands = bands.max(threads.div_ceil(weights.strips.len()).min(pixels / MIN_BAND_IF_CACHED));
        if bands > threads {
            bands = bands.next_multiple_of(threads);
        }
        let strips = weights.strips.len().div_ceil(wanted_tasks.div_ceil(bands));
        Self { pixels: pixels.div_ceil(bands).next_multiple_of(2), strips }
    }
}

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
        Ok(offsets)
    }

    /// Where the windows of some successive pixels of the output start.
    fn windows(&self, first: usize, mut offsets: &mut [usize]) {
        let [depth, height, width] = self.conv.windows.axes;
        let mut plane = first / width.output / height.output;
        let mut row = first / width.output % height.output;
        let mut column = first % width.output;
        while !offsets.is_empty() {
            let start = plane / depth.output * self.strides[0]
                + plane % depth.output * depth.stride * self.strides[1]
                + row * height.stride * self.strides[2];
            let (own, rest) = offsets.split_at_mut(offsets.len().min(width.output - column));
            let step = width.stride * self.strides[3];
            let mut next = start + column * step;
            for offset in own {
                *offset = next;
                next += step;
            }
            offsets = rest;
            column = 0;
            row += 1;
            if row == height.output {
                row = 0;
                plane += 1;
            }
        }
    }
}
