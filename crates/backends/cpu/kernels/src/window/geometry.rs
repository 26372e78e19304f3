//! The size, stride, dilation and padding of windows.

use std::ops::Range;

use smallvec::SmallVec;

/// A window along one axis. Output `o` reads input `o · stride + tap · dilation - pad`, where that exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    /// The length of the input.
    pub input: usize,
    /// The length of the output.
    pub output: usize,
    /// The number of taps.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// How far the first window starts before the input.
    pub pad: usize,
}

impl Axis {
    /// An axis that the image does not have.
    pub const UNIT: Self = Self { input: 1, output: 1, size: 1, stride: 1, dilation: 1, pad: 0 };

    /// The input that a tap of an output's window reads.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.pad).filter(|&input| input < self.input)
    }

    /// The outputs for which a tap is inside the input.
    #[inline]
    pub(crate) fn outputs_of(&self, tap: usize) -> Range<usize> {
        let first_from =
            |input: usize| input.saturating_sub(tap * self.dilation).div_ceil(self.stride).min(self.output);
        first_from(self.pad)..first_from(self.pad + self.input)
    }

    /// Cuts the outputs wherever a tap enters or leaves the input.
    pub fn segments(&self) -> Segments {
        let mut segments = Segments::new();
        let mut first = 0;
        while first < self.output {
            let first_from =
                |input: usize| input.saturating_sub(first * self.stride).div_ceil(self.dilation).min(self.size);
            let taps = first_from(self.pad)..first_from(self.pad + self.input);
            let one_enters = taps.start.checked_sub(1).map_or(self.output, |tap| self.outputs_of(tap).start);
            let one_leaves = taps.end.checked_sub(1).map_or(self.output, |tap| self.outputs_of(tap).end);
            let end = one_enters.min(one_leaves);
            segments.push(Segment { outputs: first..end, taps });
            first = end;
        }
        segments
    }

    /// The output whose window reads an input through this tap.
    pub(super) fn reader(&self, input: usize, tap: usize) -> Option<usize> {
        let start = (input + self.pad).checked_sub(tap * self.dilation)?;
        (start % self.stride == 0 && start / self.stride < self.output).then_some(start / self.stride)
    }
}

/// Adjacent outputs along one axis, and some taps that are inside the input for all of them.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Segment {
    pub outputs: Range<usize>,
    pub taps: Range<usize>,
}

/// Segments of one axis.
pub type Segments = SmallVec<[Segment; 3]>;

/// Each box of outputs that a segment of each axis bounds.
pub fn boxes([depths, heights, widths]: &[Segments; 3]) -> impl Iterator<Item = [&Segment; 3]> {
    depths.iter().flat_map(move |d| heights.iter().flat_map(move |h| widths.iter().map(move |w| [d, h, w])))
}

/// Windows over a batch of images, each of depth × height × width pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Windows {
    /// The number of images.
    pub batch: usize,
    /// Depth, height and width.
    pub axes: [Axis; 3],
}

impl Windows {
    /// The pixels of all inputs.
    pub fn input_pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.input).product::<usize>()
    }

    /// The pixels of all outputs.
    pub fn output_pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.output).product::<usize>()
    }

    /// The taps of one window.
    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }
}
