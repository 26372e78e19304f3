//! Winograd's algorithm for 3 × 3 filters with stride one, in integers, and as exact as the direct sums.
//!
//! Tiles of 4 × 4 outputs and the filters are transformed to 36 points of 16 bits, where the convolution is one GEMM
//! for each point. That takes a quarter of the multiplications, which pays on a CPU that multiplies words nearly as
//! fast as bytes. A task transforms a band of tiles, and takes them through one panel after another.

mod transforms;

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8};
use remx_kernels::conv::Conv;
use remx_kernels::partition::part;
use remx_kernels::simd::{dispatch, level};
use remx_kernels::window::Axis;
use remx_kernels::{Aligned, Result, pool};
use transforms::{INPUTS, MAX_SUM, OUTPUTS};

use crate::epilogue::Epilogue;
use crate::microkernel::{Block, Multiply};
use crate::pack::Packed;
use crate::{PANEL, Sums, task_count};

pub const POINTS: usize = INPUTS * INPUTS;
/// The input channels that are transformed at once.
const LANES: usize = 16;
const MIN_CHANNELS: usize = 16;
/// With fewer tiles, reading the transformed filter, which is eight times as large, would take longer than is saved.
const MIN_TILES: usize = 12;
/// The tiles of a band, unless their points would outgrow `BAND_BYTES`.
const MAX_BAND: usize = 30;
const BAND_BYTES: usize = 320 << 10;
/// A band is transformed by each task that has some of its panels, so a task has at least this many.
const MIN_PANELS: usize = 4;

/// A word for each of two input channels, for each output channel of a panel.
pub type Pairs = [[i16; 2]; PANEL];

#[derive(Clone, Copy)]
pub struct Kernels {
    /// Writes the sums at each point of some tiles, from their points by tile, point and channel, and those of a panel
    /// by point and pair. It prefetches what follows the panel.
    pub multiply: unsafe fn(inputs: &[i16], panel: &[Pairs], sums: &mut [[Sums; POINTS]]),
    /// Runs the epilogue on sums that a block's image holds.
    pub finish: Multiply,
}

/// The kernels, if the algorithm is exact for this layer, and faster.
pub fn kernels_for(conv: &Conv, is_signed: bool, weights: &Packed) -> Option<Kernels> {
    let [depth, height, width] = conv.windows.axes;
    let is_plain = |axis: Axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1);
    let applies = (conv.groups == 1 && depth == Axis::UNIT && is_plain(height) && is_plain(width))
        && conv.in_channels.is_multiple_of(2)
        && !weights.can_exceed(MAX_SUM, is_signed);
    let tiles = Tiles::of(conv).count;
    let pays = conv.in_channels.min(conv.out_channels) >= MIN_CHANNELS
        && tiles >= MIN_TILES
        && tiles * OUTPUTS * OUTPUTS <= 2 * conv.windows.output_pixels();
    weights.set.winograd.filter(|_| applies && pays)
}

/// The points of the filters, by panel, point and pair of input channels.
pub fn transform_filters(conv: &Conv, weights: &Packed) -> Result<Aligned<Pairs>> {
    let pairs = conv.in_channels / 2;
    let mut points = Aligned::<Pairs>::zeroed(weights.strips.len() * POINTS * pairs)?;
    pool::for_each_chunk(&mut points, POINTS * pairs, |panel, points| {
        dispatch!(level(), simd => for input in 0..conv.in_channels {
            let mut rows = [[i16x16::splat(simd, 0); INPUTS]; 3];
            for (y, row) in rows.iter_mut().enumerate() {
                let tap = |x: usize| weights.at(panel, weights.runs.position(3 * y + x, 3) + input).map(i16::from);
                *row = transforms::filter([0, 1, 2].map(|x| tap(x).simd_into(simd)));
            }
            for x in 0..INPUTS {
                for (y, point) in transforms::filter(column(&rows, x)).iter().enumerate() {
                    for (pair, &word) in points[(y * INPUTS + x) * pairs + input / 2].iter_mut().zip(point.as_slice()) {
                        pair[input % 2] = word;
                    }
                }
            }
        })
    });
    Ok(points)
}

pub fn convolve(
    kernels: Kernels,
    conv: &Conv,
    x: &[u8],
    is_signed: bool,
    weights: &Packed,
    epilogue: &Epilogue,
) -> Result {
    let filters = weights.points(conv)?;
    let tiles = Tiles::of(conv);
    let tile_len = POINTS * conv.in_channels;
    let panels = weights.strips.len();
    let (bands, tasks_per_band) = split(tiles.count, tile_len, panels);
    let zeros = Aligned::zeroed(conv.in_channels)?;
    pool::try_for_each(bands * tasks_per_band, |task| {
        let band = part(tiles.count, bands, task / tasks_per_band);
        // SAFETY: the transform writes every point.
        let mut inputs = unsafe { Aligned::uninit(band.len() * tile_len) }?;
        // SAFETY: each panel's product writes every sum.
        let mut sums = unsafe { Aligned::uninit(band.len() * POINTS) }?;
        let sums = sums.as_chunks_mut().0;
        for (tile, points) in band.clone().zip(inputs.chunks_mut(tile_len)) {
            let pixels = tiles.inputs(tile, x, &zeros);
            if is_signed {
                dispatch!(level(), simd => transform_input(simd, &pixels, |x| (x as i8).into(), points));
            } else {
                dispatch!(level(), simd => transform_input(simd, &pixels, i16::from, points));
            }
        }
        let places: Vec<_> = band.map(|tile| tiles.outputs(tile)).collect();
        let mut outputs = [[0; PANEL]; OUTPUTS * OUTPUTS];
        for panel in part(panels, tasks_per_band, task % tasks_per_band) {
            // SAFETY: the kernels were chosen for this CPU.
            unsafe { (kernels.multiply)(&inputs, &filters[panel * tile_len / 2..][..tile_len / 2], sums) };
            for (sums, place) in sums.iter().zip(&places) {
                dispatch!(level(), simd => transform_output(simd, sums, &mut outputs));
                let block = Block::of_sums(
                    &outputs,
                    &place.sums[..place.count],
                    &place.outputs[..place.count],
                    weights.strips[panel].place(0),
                );
                // SAFETY: the kernels were chosen for this CPU, and no other task has these channels of these pixels.
                unsafe { (kernels.finish)(&block, epilogue) };
            }
        }
        Ok(())
    })
}

/// The bands, and the tasks of each.
fn split(tiles: usize, tile_len: usize, panels: usize) -> (usize, usize) {
    let threads = pool::available().min(task_count(tiles.saturating_mul(tile_len * panels * PANEL)));
    let longest = (BAND_BYTES / size_of::<i16>() / tile_len).clamp(MIN_TILES, MAX_BAND);
    let mut bands = tiles.div_ceil(longest).max(threads.min(tiles / MIN_TILES));
    if bands > threads {
        bands = bands.next_multiple_of(threads);
    }
    (bands, threads.div_ceil(bands).min(panels.div_ceil(MIN_PANELS)))
}

/// The tiles of a batch, in the order of its pixels.
struct Tiles<'a> {
    conv: &'a Conv,
    down: usize,
    across: usize,
    count: usize,
}

/// The outputs of a tile that the image has.
struct Outputs {
    count: usize,
    /// For each, the byte at which its sums start in the tile, and the element at which it starts in the image.
    sums: [usize; OUTPUTS * OUTPUTS],
    outputs: [usize; OUTPUTS * OUTPUTS],
}

impl<'a> Tiles<'a> {
    fn of(conv: &'a Conv) -> Self {
        let [_, down, across] = conv.windows.axes.map(|axis| axis.output.div_ceil(OUTPUTS));
        Self { conv, down, across, count: conv.windows.batch * down * across }
    }

    /// The image that a tile lies in, and the rows and the columns of its outputs.
    fn extent(&self, tile: usize) -> (usize, [Range<usize>; 2]) {
        let [_, height, width] = self.conv.windows.axes;
        let line = tile / self.across;
        let range = |index: usize, axis: Axis| index * OUTPUTS..axis.output.min((index + 1) * OUTPUTS);
        (line / self.down, [range(line % self.down, height), range(tile % self.across, width)])
    }

    /// The pixels under a tile, with `zeros` for those in the padding.
    fn inputs<'x>(&self, tile: usize, x: &'x [u8], zeros: &'x [u8]) -> [[&'x [u8]; INPUTS]; INPUTS] {
        let [_, height, width] = self.conv.windows.axes;
        let (image, [rows, columns]) = self.extent(tile);
        let pixel = |row: usize, column: usize| {
            let line = image * height.input + height.source(rows.start, row)?;
            Some(&x[(line * width.input + width.source(columns.start, column)?) * zeros.len()..][..zeros.len()])
        };
        std::array::from_fn(|row| std::array::from_fn(|column| pixel(row, column).unwrap_or(zeros)))
    }

    fn outputs(&self, tile: usize) -> Outputs {
        let [_, height, width] = self.conv.windows.axes;
        let (image, [rows, columns]) = self.extent(tile);
        let mut all = Outputs { count: 0, sums: [0; _], outputs: [0; _] };
        for row in rows {
            for column in columns.clone() {
                all.sums[all.count] = (row % OUTPUTS * OUTPUTS + column % OUTPUTS) * size_of::<Sums>();
                all.outputs[all.count] =
                    ((image * height.output + row) * width.output + column) * self.conv.out_channels;
                all.count += 1;
            }
        }
        all
    }
}

#[inline(always)]
fn column<V: Copy, const ROWS: usize, const COLUMNS: usize>(rows: &[[V; COLUMNS]; ROWS], x: usize) -> [V; ROWS] {
    std::array::from_fn(|y| rows[y][x])
}

/// Writes the points of a tile, by point and channel. The last vector of channels may overlap the one before.
#[inline(always)]
fn transform_input<S: Simd>(simd: S, pixels: &[[&[u8]; INPUTS]; INPUTS], widen: impl Fn(u8) -> i16, to: &mut [i16]) {
    let channels = to.len() / POINTS;
    for first in (0..channels).step_by(LANES).map(|first| first.min(channels - LANES)) {
        let mut rows = [[i16x16::splat(simd, 0); INPUTS]; INPUTS];
        for (row, pixels) in rows.iter_mut().zip(pixels) {
            for (words, pixel) in row.iter_mut().zip(pixels) {
                let bytes = &pixel[first..first + LANES];
                *words = std::array::from_fn::<_, LANES, _>(|lane| widen(bytes[lane])).simd_into(simd);
            }
            *row = transforms::input(*row);
        }
        for x in 0..INPUTS {
            for (y, point) in transforms::input(column(&rows, x)).iter().enumerate() {
                point.store_slice(&mut to[(y * INPUTS + x) * channels + first..][..LANES]);
            }
        }
    }
}

#[inline(always)]
fn transform_output<S: Simd>(simd: S, points: &[Sums; POINTS], to: &mut [Sums; OUTPUTS * OUTPUTS]) {
    for lanes in [0..PANEL / 2, PANEL / 2..PANEL] {
        let zero = i32x8::splat(simd, 0);
        let mut rows = [[zero; OUTPUTS]; INPUTS];
        for (row, points) in rows.iter_mut().zip(points.as_chunks::<INPUTS>().0) {
            let mut sums = [zero; INPUTS];
            for (sums, point) in sums.iter_mut().zip(points) {
                *sums = i32x8::from_slice(simd, &point[lanes.clone()]);
            }
            *row = transforms::output(sums);
        }
        for x in 0..OUTPUTS {
            for (y, &sums) in transforms::output(column(&rows, x)).iter().enumerate() {
                transforms::unscale(sums).store_slice(&mut to[y * OUTPUTS + x][lanes.clone()]);
            }
        }
    }
}
