//! Weights in the order that a micro-kernel reads them.

use std::ops::Range;

use remx_kernels::conv::{Conv, Filter};
use remx_kernels::{Aligned, Result, pool, vectorized};

use crate::microkernel::{CHOSEN, MicroKernel};
use crate::{PANEL, Sums};

/// Runs are padded with zeros to a multiple of this.
const RUN_UNIT: usize = 8;

/// How a window's inputs are cut into runs, each of which lies together in a channels-last image.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub is_depthwise: bool,
    /// The taps along the width that make one run.
    pub taps: usize,
    /// The inputs of a run, and their number with its padding.
    pub len: usize,
    pub padded_len: usize,
    /// Depthwise runs are taken in pairs, so there may be one more than the window has, with weights of zero.
    pub count: usize,
}

impl Runs {
    fn of(conv: &Conv) -> Self {
        let inputs = conv.in_channels / conv.groups;
        if inputs == 1 && conv.out_channels == conv.groups {
            let count = conv.windows.taps().next_multiple_of(2);
            return Self { is_depthwise: true, taps: 1, len: 1, padded_len: 1, count };
        }
        let across = conv.windows.axes[2];
        let taps = if conv.groups == 1 && across.dilation == 1 { across.size } else { 1 };
        let len = taps * inputs;
        let padded_len = len.next_multiple_of(RUN_UNIT);
        Self { is_depthwise: false, taps, len, padded_len, count: conv.windows.taps() / taps }
    }

    pub fn depth(&self) -> usize {
        self.count * self.padded_len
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
    let eights = weights.as_chunks::<RUN_UNIT>().0;
    eights.iter().all(|&[a, b, c, d, e, f, g, h]| reach([a, b, e, f]).max(reach([c, d, g, h])) <= 128)
}

/// The weights of a convolution, as panels. They serve images of any size.
pub struct Packed {
    pub(crate) kernel: MicroKernel,
    pub(crate) runs: Runs,
    weights: Aligned<i8>,
    pub(crate) panels: Vec<Panel>,
    largest_norm: u64,
}

pub(crate) struct Panel {
    pub channels: Range<usize>,
    pub first_input: usize,
    /// The sum of each channel's weights.
    pub totals: Sums,
}

impl Packed {
    /// Packs the filter of a convolution that has some input and output channels.
    pub fn new(conv: &Conv, filter: Filter<i8>) -> Result<Self> {
        let runs = Runs::of(conv);
        let depth = runs.depth();
        let rows = rows_of(conv, runs, filter)?;
        let kernel = match CHOSEN.with_headroom {
            _ if runs.is_depthwise => CHOSEN.depthwise,
            Some(faster) if has_headroom(&rows) => faster,
            _ => CHOSEN.general,
        };

        let groups = if runs.is_depthwise { 1 } else { conv.groups };
        let outputs = conv.out_channels / groups;
        let mut panels = Vec::new();
        let mut largest_norm = 0;
        remx_kernels::reserve(&mut panels, groups * outputs.div_ceil(PANEL))?;
        for group in 0..groups {
            let end = (group + 1) * outputs;
            for first in (group * outputs..end).step_by(PANEL) {
                let channels = first..end.min(first + PANEL);
                let mut totals = [0; PANEL];
                for (total, channel) in totals.iter_mut().zip(channels.clone()) {
                    let (sum, norm) = vectorized!(sum_and_norm(&rows[channel * depth..][..depth]));
                    *total = sum;
                    largest_norm = norm.max(largest_norm);
                }
                let first_input = if runs.is_depthwise { first } else { group * (conv.in_channels / groups) };
                panels.push(Panel { channels, first_input, totals });
            }
        }

        let mut weights = Aligned::zeroed(panels.len() * depth * PANEL)?;
        pool::for_each_chunk(&mut weights, depth * PANEL, |index, to| {
            let channels = &panels[index].channels;
            let rows = &rows[channels.start * depth..channels.end * depth];
            match kernel.interleave {
                4 => interleave::<4>(rows, depth, to),
                2 => interleave::<2>(rows, depth, to),
                _ => interleave::<1>(rows, depth, to),
            }
        });
        Ok(Self { kernel, runs, weights, panels, largest_norm })
    }

    /// Whether some image would make a sum that `i32` cannot hold.
    pub fn can_overflow(&self, is_signed: bool) -> bool {
        self.largest_norm * if is_signed { 128 } else { 255 } > i32::MAX as u64
    }

    pub(crate) fn panel(&self, index: usize) -> &[i8] {
        let len = self.runs.depth() * PANEL;
        &self.weights[index * len..][..len]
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
            let to = &mut row[tap / runs.taps * runs.padded_len + tap % runs.taps * inputs..][..inputs];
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
