//! Depth-first execution of a few layers (layer fusion), such as a convolution and the pooling after it.
//!
//! Each task takes some lines of the last layer's output, and goes through them in bands. For a band, every layer
//! computes only the lines that the next one reads, into a line buffer that stays in the cache of that core. Lines that
//! two bands share are kept, and those that two tasks share are computed by both.
//!
//! A band is a small image to the usual kernels, so the results are exactly those of the layers run one after another.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Algorithm, Conv, Filter, Prepared};
use crate::gemm::Epilogue;
use crate::partition::part;
use crate::pool::{self, Disjoint};
use crate::simd::{Real, l2_bytes};
use crate::window::{Axis, Windows};
use crate::{Aligned, Result, pooling};

/// With fewer lines than this for each thread, the shares would be too uneven.
const MIN_LINES_PER_THREAD: usize = 4;
/// At most one line in this many is computed twice.
const LINES_PER_REPEAT: usize = 6;
/// A thread gets several tasks, so that the others can make up for it, if they have this many lines.
const LINES_PER_TASK: usize = 56;
/// Each band reads all the weights, of which it may have this many for each of its pixels.
const MAX_WEIGHTS_PER_PIXEL: usize = 1 << 14;

/// One layer of a chain.
pub struct Layer<'a, T: Real> {
    /// Its sizes, which [`can_chain`] accepts. Pooling has a group for each channel.
    pub sizes: Conv,
    /// The weights of a convolution. A layer without any is maximum pooling.
    pub weights: Option<Weights<'a, T>>,
}

/// The arguments of [`Conv::forward`].
#[expect(missing_docs, reason = "the names are those of the arguments")]
pub struct Weights<'a, T: Real> {
    pub filter: Filter<'a, T>,
    pub prepared: Option<&'a Prepared<T>>,
    pub epilogue: Epilogue<'a, T>,
}

/// Whether every window reaches the image, and any band of the layer is summed as the whole is.
pub fn can_chain<T: Real>(sizes: &Conv) -> bool {
    let [depth, height, width] = sizes.windows.axes;
    let sums_alike = match sizes.algorithms::<T>(true)[..] {
        // A patch that is a single column of numbers is multiplied as a transposed matrix, in blocks that vary.
        [Algorithm::Direct] => sizes.groups == 1 && width.size * sizes.in_channels > 1,
        [Algorithm::Depthwise] => true,
        _ => false,
    };
    sums_alike
        && (depth == Axis::UNIT && height.dilation == 1 && width.dilation == 1)
        && sizes.windows.input_pixels() * sizes.in_channels > 0
        && sizes.windows.output_pixels() * sizes.out_channels > 0
        && (height.pad < height.size && (height.output - 1) * height.stride < height.pad + height.input)
}

/// Writes the output of the last layer, from the input of the first. If the layers are not worth chaining, the first
/// runs by itself.
pub fn forward<T: Real>(layers: &[Layer<T>], x: &[T], y: &mut [T]) -> Result {
    let [first, .., last] = layers else {
        return layers.iter().try_for_each(|only| only.run(only.sizes.windows, x, 0, y));
    };
    let height = last.height().output;
    let lines = last.sizes.windows.batch * height;
    let threads = pool::available();
    let tasks = threads * (lines / (threads * LINES_PER_TASK)).clamp(1, 8);
    let band = band_height(layers, height.min(lines.div_ceil(tasks)));
    if !splits_well(layers, lines, threads) || !repays_reading_weights(layers, band) {
        // SAFETY: the layer writes all of its output.
        let mut image = unsafe { Aligned::uninit(first.sizes.windows.output_pixels() * first.sizes.out_channels) }?;
        first.run(first.sizes.windows, x, 0, &mut image)?;
        return forward(&layers[1..], &image, y);
    }
    let y = Disjoint::new(y);
    pool::try_for_each(tasks, |task| {
        let mut buffers = line_buffers(layers, band).map(LineBuffer::new).collect::<Result<SmallVec<[_; 2]>>>()?;
        let own = part(lines, tasks, task);
        for image in own.start / height..own.end.div_ceil(height) {
            let start = own.start.max(image * height);
            let count = own.end.min((image + 1) * height) - start;
            for buffer in &mut buffers {
                buffer.lines = 0..0;
            }
            let bands = count.div_ceil(band);
            for band in (0..bands).map(|index| part(count, bands, index)) {
                // SAFETY: each task has its own lines.
                let y = unsafe { y.slice((start + band.start) * last.line_len(), band.len() * last.line_len()) };
                let top = start % height;
                compute(layers, &mut buffers, x, image, top + band.start..top + band.end, y)?;
            }
        }
        Ok(())
    })
}

/// Whether the threads get about equal shares of the last layer's lines, and repeat few of the others'.
fn splits_well<T: Real>(layers: &[Layer<T>], lines: usize, threads: usize) -> bool {
    let repeats_few = |layer: &Layer<T>| {
        let Axis { input, size, stride, .. } = layer.height();
        (threads - 1) * size.saturating_sub(stride) * LINES_PER_REPEAT <= layer.sizes.windows.batch * input
    };
    lines >= threads * MIN_LINES_PER_THREAD && layers[1..].iter().all(repeats_few)
}

/// The lines of a band: all that a task has of an image, if their buffers fit the L2 cache, or else as many as leave
/// half of it to the input and the output.
fn band_height<T: Real>(layers: &[Layer<T>], all: usize) -> usize {
    let bytes = |band: usize| line_buffers(layers, band).sum::<usize>() * size_of::<T>();
    if bytes(all) <= l2_bytes() {
        return all;
    }
    (2..all).take_while(|&band| bytes(band) <= l2_bytes() / 2).last().unwrap_or(1)
}

/// The length of the buffer before each layer, from the last to the second, for a band of this many lines.
fn line_buffers<T: Real>(layers: &[Layer<T>], band: usize) -> impl Iterator<Item = usize> {
    layers.windows(2).rev().scan(band, |lines, pair| {
        let Axis { input, size, stride, .. } = pair[1].height();
        *lines = input.min((*lines - 1) * stride + size);
        Some(*lines * pair[0].line_len())
    })
}

/// Weights that are not [`Prepared`] would be packed again for each band.
fn repays_reading_weights<T: Real>(layers: &[Layer<T>], band: usize) -> bool {
    let mut count = 0;
    for Layer { sizes, weights } in layers {
        match weights {
            Some(Weights { prepared: None, .. }) => return false,
            Some(_) => count += sizes.windows.taps() * sizes.in_channels / sizes.groups * sizes.out_channels,
            None => {}
        }
    }
    layers.last().is_some_and(|last| count <= band * last.sizes.windows.axes[2].output * MAX_WEIGHTS_PER_PIXEL)
}

/// Some lines of a layer's output.
struct LineBuffer<T: Real> {
    data: Aligned<T>,
    lines: Range<usize>,
}

impl<T: Real> LineBuffer<T> {
    fn new(len: usize) -> Result<Self> {
        // SAFETY: only the lines that it holds are read, and it starts with none.
        Ok(Self { data: unsafe { Aligned::uninit(len) }?, lines: 0..0 })
    }
}

/// Writes some lines of one image of the last layer's output. They lie below those that were last asked of `buffers`.
fn compute<T: Real>(
    layers: &[Layer<T>],
    buffers: &mut [LineBuffer<T>],
    x: &[T],
    image: usize,
    lines: Range<usize>,
    y: &mut [T],
) -> Result {
    let Some((layer, earlier)) = layers.split_last() else { return Ok(()) };
    let [depth, height, width] = layer.sizes.windows.axes;
    let top = lines.start * height.stride;
    let bottom = (lines.end - 1) * height.stride + height.size;
    let read = top.saturating_sub(height.pad)..height.input.min(bottom - height.pad);
    let line_len = width.input * layer.sizes.in_channels;
    let input = match buffers.split_first_mut() {
        None => &x[(image * height.input + read.start) * line_len..],
        Some((buffer, others)) => {
            let kept = buffer.lines.end.saturating_sub(read.start);
            let held = buffer.lines.len();
            buffer.data.copy_within((held - kept) * line_len..held * line_len, 0);
            if kept < read.len() {
                let room = &mut buffer.data[kept * line_len..read.len() * line_len];
                compute(earlier, others, x, image, read.start + kept..read.end, room)?;
            }
            buffer.lines = read.clone();
            &buffer.data[..]
        }
    };
    let band = Axis { input: read.len(), output: lines.len(), pad: height.pad.saturating_sub(top), ..height };
    let windows = Windows { batch: 1, axes: [depth, band, width] };
    layer.run(windows, &input[..read.len() * line_len], (image * height.output + lines.start) * layer.line_len(), y)
}

impl<T: Real> Layer<'_, T> {
    fn height(&self) -> Axis {
        self.sizes.windows.axes[1]
    }

    /// The elements of a line of the output.
    fn line_len(&self) -> usize {
        self.sizes.windows.axes[2].output * self.sizes.out_channels
    }

    /// Computes the part of the output that has these windows, and starts at `offset`.
    fn run(&self, windows: Windows, x: &[T], offset: usize, y: &mut [T]) -> Result {
        let Some(Weights { filter, prepared, epilogue }) = self.weights else {
            return pooling::max(&windows, self.sizes.in_channels, x, y);
        };
        let residual = epilogue.residual.map(|all| &all[offset..][..y.len()]);
        let algorithm = self.sizes.algorithms::<T>(true)[0];
        Conv { windows, ..self.sizes }.forward(algorithm, x, filter, prepared, Epilogue { residual, ..epilogue }, y)
    }
}
