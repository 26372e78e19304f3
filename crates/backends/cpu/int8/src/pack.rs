//! Weights in the order that a micro-kernel reads them.

use std::ops::Range;
use std::sync::OnceLock;

use remx_kernels::conv::{Conv, Filter};
use remx_kernels::{Aligned, Result, pool, vectorized};

use crate::epilogue::Place;
use crate::microkernel::{CHOSEN, InstructionSet, MAX_PANELS, MicroKernel};
use crate::winograd::{self, Pairs};
use crate::{PANEL, Sums};

/// How a window's inputs are cut into runs, each of which lies together in a staged image.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub is_depthwise: bool,
    /// The taps that make one run. They lie along the width, but down a column if depthwise.
    pub taps: usize,
    /// The inputs of a run, and their number with its padding.
    pub len: usize,
    pub padded_len: usize,
    pub count: usize,
    /// Whether a run can start and end at any of its taps, and no micro-kernel reads past one.
    pub is_divisible: bool,
}

impl Runs {
    fn of(conv: &Conv, set: &InstructionSet) -> Self {
        let inputs = conv.in_channels / conv.groups;
        let across = conv.windows.axes[2];
        if inputs == 1 && conv.out_channels == conv.groups {
            let taps = set.depthwise.interleave;
            let count = (conv.windows.taps() / across.size).div_ceil(taps) * across.size;
            let is_divisible = conv.groups.is_multiple_of(PANEL);
            return Self { is_depthwise: true, taps, len: taps, padded_len: taps, count, is_divisible };
        }
        let taps = if conv.groups == 1 && across.dilation == 1 { across.size } else { 1 };
        let len = taps * inputs;
        let padded_len = len.next_multiple_of(set.run_unit);
        Self {
            is_depthwise: false,
            taps,
            len,
            padded_len,
            count: conv.windows.taps() / taps,
            is_divisible: inputs.is_multiple_of(set.run_unit),
        }
    }

    pub fn depth(&self) -> usize {
        self.count * self.padded_len
    }

    /// Where the weights of a tap start among those of an output channel, in a window of this width.
    pub fn position(&self, tap: usize, width: usize) -> usize {
        if self.is_depthwise {
            let row = tap / width;
            return (row / self.taps * width + tap % width) * self.taps + row % self.taps;
        }
        tap / self.taps * self.padded_len + tap % self.taps * (self.len / self.taps)
    }
}

/// Whether `vpmaddubsw` and a 16-bit addition are exact for these weights and any inputs. In each eight weights, those
/// at 0, 1, 4 and 5 are summed together, and so are the rest. The positive ones of each four must come to at most 128,
/// and the negative ones to at least -128.
pub(crate) fn has_headroom(weights: &[i8]) -> bool {
    let reach = |four: [i8; 4]| {
        let positive: i16 = four.iter().map(|&weight| i16::from(weight.max(0))).sum();
        let negative: i16 = four.iter().map(|&weight| i16::from(weight.min(0))).sum();
        positive.max(-negative)
    };
    let eights = weights.as_chunks::<8>().0;
    eights.iter().all(|&[a, b, c, d, e, f, g, h]| reach([a, b, e, f]).max(reach([c, d, g, h])) <= 128)
}

/// The weights of a convolution, as panels. They serve images of any size.
pub struct Packed {
    pub(crate) set: InstructionSet,
    pub(crate) kernel: MicroKernel,
    pub(crate) runs: Runs,
    pub(crate) strips: Vec<Strip>,
    form: Form,
    weights: Aligned<i8>,
    /// For each panel, what cancels the offset that staging gives to inputs of the other type.
    corrections: Aligned<Sums>,
    largest_norm: u64,
    /// Made for the first image on which Winograd's algorithm pays.
    points: OnceLock<Aligned<Pairs>>,
}

/// Adjacent panels of one group, which a micro-kernel takes at once.
pub(crate) struct Strip {
    pub panels: Range<usize>,
    pub channels: Range<usize>,
    pub first_input: usize,
}

impl Strip {
    /// Where its sums belong, from this pixel on.
    pub fn place(&self, first_pixel: usize) -> Place {
        Place { first_pixel, first_channel: self.channels.start, channels: self.channels.len() }
    }
}

/// All that packing reads of a convolution's sizes.
type Form = [usize; 7];

fn form_of(conv: &Conv) -> Form {
    let [depth, height, width] = conv.windows.axes;
    [conv.in_channels, conv.out_channels, conv.groups, depth.size, height.size, width.size, width.dilation]
}

impl Packed {
    /// Packs the filter of a convolution that has some input and output channels.
    pub fn new(conv: &Conv, filter: Filter<i8>) -> Result<Self> {
        Self::for_set(&CHOSEN, conv, filter)
    }

    pub(crate) fn for_set(set: &InstructionSet, conv: &Conv, filter: Filter<i8>) -> Result<Self> {
        let runs = Runs::of(conv, set);
        let depth = runs.depth();
        let rows = rows_of(conv, runs, filter)?;
        let kernel = match set.with_headroom {
            _ if runs.is_depthwise => set.depthwise,
            Some(faster) if has_headroom(&rows) => faster,
            _ => set.general,
        };

        let groups = if runs.is_depthwise { 1 } else { conv.groups };
        let outputs = conv.out_channels / groups;
        let panels_per_group = outputs.div_ceil(PANEL);
        let channels_of = |panel: usize| {
            let group = panel / panels_per_group;
            let first = group * outputs + panel % panels_per_group * PANEL;
            first..((group + 1) * outputs).min(first + PANEL)
        };
        let mut weights = Aligned::zeroed(groups * panels_per_group * depth * PANEL)?;
        pool::for_each_chunk(&mut weights, depth * PANEL, |panel, to| {
            let channels = channels_of(panel);
            let rows = &rows[channels.start * depth..channels.end * depth];
            match kernel.interleave {
                8 => interleave::<8>(rows, depth, to),
                4 => interleave::<4>(rows, depth, to),
                2 => interleave::<2>(rows, depth, to),
                _ => interleave::<1>(rows, depth, to),
            }
        });

        let mut corrections = Aligned::<Sums>::zeroed(groups * panels_per_group)?;
        let mut largest_norm = 0;
        for (panel, corrections) in corrections.iter_mut().enumerate() {
            for (correction, channel) in corrections.iter_mut().zip(channels_of(panel)) {
                let (sum, norm) = vectorized!(sum_and_norm(&rows[channel * depth..][..depth]));
                *correction = sum.wrapping_mul(-kernel.staging.offset());
                largest_norm = norm.max(largest_norm);
            }
        }

        // A narrow strip is slower than a wide one, so those of a group are made alike.
        let strips_per_group = panels_per_group.div_ceil(kernel.panels);
        let first_panel = |strip: usize| (strip * panels_per_group).div_ceil(strips_per_group);
        let mut strips = Vec::new();
        remx_kernels::reserve(&mut strips, groups * strips_per_group)?;
        for strip in 0..groups * strips_per_group {
            let panels = first_panel(strip)..first_panel(strip + 1);
            let channels = channels_of(panels.start).start..channels_of(panels.end - 1).end;
            let group = strip / strips_per_group;
            let first_input = if runs.is_depthwise { channels.start } else { group * (conv.in_channels / groups) };
            strips.push(Strip { panels, channels, first_input });
        }
        let form = form_of(conv);
        Ok(Self { set: *set, kernel, runs, strips, form, weights, corrections, largest_norm, points: OnceLock::new() })
    }

    /// Whether some image would make a sum that is larger than this in magnitude.
    pub fn can_exceed(&self, limit: i32, is_signed: bool) -> bool {
        self.largest_norm * if is_signed { 128 } else { 255 } > limit as u64
    }

    pub(crate) fn fits(&self, conv: &Conv) -> bool {
        self.form == form_of(conv)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.weights.len()
    }

    /// The products for this many pixels. Where no input is shared among channels, each counts several times.
    pub(crate) fn work(&self, pixels: usize) -> usize {
        pixels.saturating_mul(self.bytes() * if self.runs.is_depthwise { 4 } else { 1 })
    }

    pub(crate) fn panels(&self, strip: &Strip) -> &[i8] {
        let len = self.runs.depth() * PANEL;
        &self.weights[strip.panels.start * len..strip.panels.end * len]
    }

    /// The weights that one input of a window has in a panel.
    #[inline]
    pub(crate) fn at(&self, panel: usize, row: usize) -> [i8; PANEL] {
        let together = self.kernel.interleave;
        let first = (panel * self.runs.depth() + row - row % together) * PANEL + row % together;
        std::array::from_fn(|channel| self.weights[first + channel * together])
    }

    /// The filters as Winograd's algorithm multiplies them.
    pub(crate) fn points(&self, conv: &Conv) -> Result<&[Pairs]> {
        if let Some(points) = self.points.get() {
            return Ok(points);
        }
        let points = winograd::transform_filters(conv, self)?;
        Ok(self.points.get_or_init(|| points))
    }

    /// What the sums of each panel of a strip start from.
    pub(crate) fn start(&self, strip: &Strip, is_signed: bool) -> &[Sums] {
        if self.kernel.staging.keeps(is_signed) {
            return &[[0; PANEL]; MAX_PANELS][..strip.panels.len()];
        }
        &self.corrections[strip.panels.clone()]
    }
}

/// A row for each output channel, which holds its runs.
fn rows_of(conv: &Conv, runs: Runs, filter: Filter<i8>) -> Result<Aligned<i8>> {
    let [_, height, width] = conv.windows.axes.map(|axis| axis.size);
    let inputs = conv.in_channels / conv.groups;
    let mut rows = Aligned::zeroed(conv.out_channels * runs.depth())?;
    pool::for_each_chunk(&mut rows, runs.depth(), |channel, row| {
        for tap in 0..conv.windows.taps() {
            let position = [tap / width / height, tap / width % height, tap % width];
            let offset: isize = position.iter().zip(filter.taps).map(|(&at, stride)| at as isize * stride).sum();
            let first = filter.start.wrapping_add_signed(channel as isize * filter.output + offset);
            let to = &mut row[runs.position(tap, width)..][..inputs];
            if filter.input == 1 {
                to.copy_from_slice(&filter.data[first..][..inputs]);
                continue;
            }
            for (to, input) in to.iter_mut().zip(0..) {
                *to = filter.data[first.wrapping_add_signed(input * filter.input)];
            }
        }
    });
    Ok(rows)
}

#[inline(always)]
fn sum_and_norm(row: &[i8]) -> (i32, u64) {
    let sum = row.iter().fold(0_i32, |sum, &weight| sum.wrapping_add(weight.into()));
    (sum, row.iter().fold(0_u64, |norm, weight| norm.wrapping_add(weight.unsigned_abs().into())))
}

fn interleave<const N: usize>(rows: &[i8], depth: usize, panel: &mut [i8]) {
    let panel = panel.as_chunks_mut::<N>().0.as_chunks_mut::<PANEL>().0;
    for (channel, row) in rows.chunks(depth).enumerate() {
        for (to, from) in panel.iter_mut().zip(row.as_chunks::<N>().0) {
            to[channel] = *from;
        }
    }
}
