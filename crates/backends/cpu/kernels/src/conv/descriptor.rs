//! What describes a convolution: its sizes, and the layout of its weights.

use std::array::from_fn;

use crate::simd::{MAX_LANES, Real};
use crate::window::Windows;
use crate::{Aligned, Result, copy};

/// The sizes of a convolution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conv {
    /// Where the filter is applied.
    pub windows: Windows,
    /// Input channels, over all groups.
    pub in_channels: usize,
    /// Output channels, over all groups.
    pub out_channels: usize,
    /// Each group of outputs sees only the matching group of inputs.
    pub groups: usize,
}

/// Weights in any layout.
#[derive(Clone, Copy)]
pub struct Filter<'a, T> {
    /// The slice that holds them.
    pub data: &'a [T],
    /// The offset of the first.
    pub start: usize,
    /// The stride between output channels.
    pub output: isize,
    /// The stride between the input channels of a group.
    pub input: isize,
    /// The strides between taps, along depth, height and width.
    pub taps: [isize; 3],
}

/// A copy of a filter in which the output channels are adjacent. The other axes keep their order, so that they merge, and
/// it is made by the plain transposition of a matrix.
pub(super) struct Transposed<T: Real> {
    data: Aligned<T>,
    /// Those of the taps, and then that of the input channels.
    strides: [isize; 4],
}

impl<T: Real> Transposed<T> {
    /// Copies the first `outputs` channels. Zeros follow them, up to a whole number of the widest vectors.
    pub fn new(conv: &Conv, filter: Filter<T>, outputs: usize) -> Result<Self> {
        let taps = |axis: usize| (conv.windows.axes[axis].size, filter.taps[axis]);
        let sources = [taps(0), taps(1), taps(2), (conv.in_channels / conv.groups, filter.input)];
        let mut order = [3, 2, 1, 0];
        order.sort_by_key(|&axis| sources[axis].1.unsigned_abs());
        let mut strides = [0; 4];
        let mut len = outputs.next_multiple_of(MAX_LANES);
        for axis in order {
            strides[axis] = len as isize;
            len *= sources[axis].0;
        }
        let is_padded = !outputs.is_multiple_of(MAX_LANES);
        // SAFETY: the copy below writes all but the padding.
        let mut data = if is_padded { Aligned::zeroed(len) } else { unsafe { Aligned::uninit(len) } }?;
        let axes: [_; 5] = from_fn(|axis| match sources.get(axis) {
            Some(&(len, from)) => copy::Axis { len, from, to: strides[axis] },
            None => copy::Axis { len: outputs, from: filter.output, to: 1 },
        });
        copy::strided(&axes, filter.data, filter.start, &mut data, 0);
        Ok(Self { data, strides })
    }

    pub fn filter(&self) -> Filter<'_, T> {
        let [taps @ .., input] = self.strides;
        Filter { data: &self.data, start: 0, output: 1, input, taps }
    }
}
