//! Convolution as an implicit GEMM: the windows of an image are read where they lie, through tables of offsets.
//!
//! An image that the micro-kernel can read as it is gets no padding. The pixels of a band are sorted by which of their
//! taps are inside the image, and the other taps are left out. That saves a sixth of the work on an image of 7 × 7.
//!
//! A depthwise convolution comes here too, if its micro-kernel takes single taps.

use std::ops::Range;

use remx_kernels::conv::Conv;
use remx_kernels::window::{Axis, Segment, Segments, boxes};
use remx_kernels::{Result, pool, reserve};

use crate::epilogue::Epilogue;
use crate::microkernel::{Block, Run};
use crate::pack::{Packed, Runs};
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
    let is_pointwise = !is_padded && axes.iter().all(|axis| axis.size == 1 && axis.stride == 1);
    let has_whole_runs = !is_padded && !runs.is_depthwise && runs.len == runs.padded_len;
    let is_ready = kernel.staging.keeps(is_signed) && (runs.is_divisible || has_whole_runs);
    // Where each pixel is its own window, a task stages just its own, and they never leave its core's cache.
    let stages_bands = !is_ready && is_pointwise;
    let staged = if is_ready || stages_bands { None } else { Some(kernel.staging.copy(conv, lens, x, is_signed)?) };
    let pixels = conv.windows.output_pixels();
    let as_read = if is_pointwise {
        [Axis::UNIT, Axis::UNIT, Axis { input: pixels, output: pixels, ..Axis::UNIT }]
    } else if is_ready {
        axes
    } else {
        [0, 1, 2].map(|i| Axis { input: lens[i], pad: 0, ..axes[i] })
    };
    let grid = Grid::new(as_read, conv.in_channels * kernel.staging.width(), conv.out_channels);

    let split = Split::of(pixels, grid.strides[3] * axes[1].size, weights);
    let tasks_per_band = strips.len().div_ceil(split.strips);
    // The pool gives a thread successive tasks, so it keeps the same pixels from one layer to the next.
    pool::try_for_each(pixels.div_ceil(split.pixels) * tasks_per_band, |task| {
        let first_pixel = task / tasks_per_band * split.pixels;
        let own = first_pixel..pixels.min(first_pixel + split.pixels);
        let converted;
        let (image, own) = if stages_bands {
            converted =
                kernel.staging.convert(&x[own.start * conv.in_channels..own.end * conv.in_channels], is_signed)?;
            (&converted[..], 0..own.len())
        } else {
            (staged.as_deref().unwrap_or(x), own)
        };
        let mut band = Band::new();
        for sides in boxes(&grid.segments) {
            band.add_box(&grid, runs, sides, &own)?;
        }
        let work = band.parts.iter().map(Part::work).sum::<usize>().max(1);
        for strip in strips.iter().skip(task % tasks_per_band * split.strips).take(split.strips) {
            let panels = weights.panels(strip);
            let mut upcoming = panels.as_ptr_range().end;
            for part in &band.parts {
                let share = panels.len() * part.work() / work;
                let block = Block {
                    image: image[strip.first_input * kernel.staging.width()..].as_ptr(),
                    pixels: &band.windows[part.pixels.clone()],
                    outputs: &band.outputs[part.pixels.clone()],
                    runs: &band.runs[part.runs.clone()],
                    run_len: part.run_len,
                    strip: panels,
                    start: weights.start(strip, is_signed),
                    place: strip.place(first_pixel),
                    upcoming: (upcoming, share),
                };
                upcoming = upcoming.wrapping_add(share);
                // SAFETY: each run lies in the image or in the padding that staging gave it, the micro-kernel was
                // chosen for this CPU, and no other task has these channels of these pixels.
                unsafe { (kernel.multiply)(&block, epilogue) };
            }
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
        let wanted_tasks = task_count(weights.work(pixels));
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

/// Where windows and their taps lie in the image that is read.
struct Grid {
    axes: [Axis; 3],
    segments: [Segments; 3],
    /// In bytes, along the batch, the depth, the height and the width.
    strides: [usize; 4],
    out_channels: usize,
}

impl Grid {
    fn new(axes: [Axis; 3], pixel_bytes: usize, out_channels: usize) -> Self {
        let [depth, height, width] = axes.map(|axis| axis.input);
        let strides = [depth * height * width, height * width, width, 1].map(|pixels| pixels * pixel_bytes);
        Self { axes, segments: axes.each_ref().map(Axis::segments), strides, out_channels }
    }

    /// The offset along an axis of the first tap of an output that is inside the image, if there is one.
    fn start(&self, axis: usize, output: usize, sides: [&Segment; 3]) -> usize {
        self.axes[axis].source(output, sides[axis].taps.start).unwrap_or(0) * self.strides[1 + axis]
    }
}

/// Successive pixels of the output, sorted into parts.
struct Band {
    parts: Vec<Part>,
    /// For each pixel, where its window starts, and how far its output is from the first's.
    windows: [usize; MAX_BAND],
    outputs: [usize; MAX_BAND],
    runs: Vec<Run>,
}

/// The pixels of a band that have the same taps inside the image, and the runs that those make.
struct Part {
    pixels: Range<usize>,
    runs: Range<usize>,
    run_len: usize,
}

impl Part {
    fn work(&self) -> usize {
        self.pixels.len() * self.runs.len() * self.run_len
    }
}

impl Band {
    fn new() -> Self {
        Self { parts: Vec::new(), windows: [0; MAX_BAND], outputs: [0; MAX_BAND], runs: Vec::new() }
    }

    /// Makes a part of the pixels of a box that are among the band's `own`.
    fn add_box(&mut self, grid: &Grid, runs: &Runs, sides: [&Segment; 3], own: &Range<usize>) -> Result {
        let first = self.parts.last().map_or(0, |part| part.pixels.end);
        let pixels = first..self.add_pixels(first, grid, sides, own);
        if pixels.is_empty() {
            return Ok(());
        }
        let [depth, height, width] = sides.map(|side| side.taps.clone());
        let across = grid.axes[2].size;
        let first_run = self.runs.len();
        reserve(&mut self.runs, runs.count)?;
        let step = |axis: usize, tap: usize| {
            (tap - sides[axis].taps.start) * grid.axes[axis].dilation * grid.strides[1 + axis]
        };
        for (z, y) in depth.flat_map(|z| height.clone().map(move |y| (z, y))) {
            self.runs.extend(width.clone().step_by(runs.taps).map(|x| Run {
                input: step(0, z) + step(1, y) + step(2, x),
                row: runs.position((z * grid.axes[1].size + y) * across + x, across),
            }));
        }
        let run_len = if width.len() < runs.taps { runs.len / runs.taps * width.len() } else { runs.padded_len };
        self.parts.push(Part { pixels, runs: first_run..self.runs.len(), run_len });
        Ok(())
    }

    /// Lists those pixels from the position `next` on, and gives the position after them.
    fn add_pixels(&mut self, mut next: usize, grid: &Grid, sides: [&Segment; 3], own: &Range<usize>) -> usize {
        let [depth, height, width] = grid.axes;
        for line in own.start / width.output..own.end.div_ceil(width.output) {
            let plane = line / height.output;
            let [z, y] = [plane % depth.output, line % height.output];
            if !sides[0].outputs.contains(&z) || !sides[1].outputs.contains(&y) {
                continue;
            }
            let line_start = line * width.output;
            let first = own.start.max(line_start + sides[2].outputs.start);
            let count = own.end.min(line_start + sides[2].outputs.end).saturating_sub(first);
            let window = plane / depth.output * grid.strides[0]
                + grid.start(0, z, sides)
                + grid.start(1, y, sides)
                + grid.start(2, first - line_start, sides);
            count_up(&mut self.windows[next..][..count], window, width.stride * grid.strides[3]);
            count_up(&mut self.outputs[next..][..count], (first - own.start) * grid.out_channels, grid.out_channels);
            next += count;
        }
        next
    }
}

#[inline]
fn count_up(offsets: &mut [usize], mut next: usize, step: usize) {
    for offset in offsets {
        *offset = next;
        next += step;
    }
}
