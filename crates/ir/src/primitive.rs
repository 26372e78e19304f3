//! The few operations that every device implements.

use smallvec::SmallVec;
use strum::{Display, EnumString};

use crate::{DType, Layout, Program, Shape};

/// An operation that is not made of others.
///
/// "Real" operands are all `F32` or all `F64`. "Wide" ones have a type that [`DType::widened`] gives. The two factors
/// of a GEMM or a convolution have one floating-point type, of any width. Or the first is `U8` or `I8` and without gaps,
/// the second is `I8`, and a GEMM has no leading axes. Images are shaped batch × channels × one to three axes, and
/// stored channels-last without gaps.
#[derive(Clone, Debug, PartialEq)]
pub enum Primitive {
    /// Copies its input, broadcast, into the output's layout.
    Copy,
    /// Joins its inputs along an axis.
    Concat(usize),
    /// Updates a part of the output, given as a layout within it, with its input, broadcast.
    Assign(Layout),
    /// Runs a program, in a wide type, on each element of its broadcast inputs. The outputs share a layout.
    Map(Program, DType),
    /// Runs a program over a shape as `Map` does, and folds each result along the axes where the outputs have length one.
    /// The outputs are row-major, and have the program's type.
    Reduce(Program, Reducer, Shape),
    /// Running totals along the last axis of a wide, row-major input.
    Scan(Reducer),
    /// The `I64` positions that stably sort the last axis of a wide, row-major input, as many as the output holds.
    /// NaN counts as the largest value.
    Sort {
        /// Whether the largest come first.
        descending: bool,
    },
    /// `out[i, j, k] = data[i, indices[i, j, k], k]`, for row-major data and `I64` indices with any strides.
    Gather(Bounds),
    /// Updates the output with `out[i, indices[i, j, k], k] = updates[i, j, k]`, in the order of `j`.
    /// The output and the updates are row-major, and the output may have any shape of the right size.
    Scatter {
        /// What happens to an index outside the axis.
        bounds: Bounds,
        /// Whether updates are added to what is there.
        add: bool,
        /// The length of the indexed axis.
        len: usize,
    },
    /// Checks that row-major `I64` indices are below a length, and gives them with none negative.
    CheckIndices {
        /// The length of the indexed axis.
        len: usize,
        /// Whether a negative index counts from the end. If so, a bad index is an error of the kind
        /// [`Index`](crate::ErrorKind::Index), and otherwise one of the kind [`Value`](crate::ErrorKind::Value).
        from_end: bool,
    },
    /// Multiplies matrices with any strides, over equal leading axes, into a row-major output.
    Gemm(Accumulator),
    /// Convolves images with a filter of outputs × inputs of a group × taps, which may have any strides.
    Conv(Convolution, Accumulator),
    /// From the gradient of a convolution's output and its filter, the gradient of its input.
    ConvInputGradient(Convolution, Accumulator),
    /// From a convolution's input and the gradient of its output, that of its filter, stored with the taps outermost
    /// and the outputs innermost. The sums have the given type.
    ConvFilterGradient(Convolution, DType),
    /// The sum or the maximum of each window of real images, or the maximum of `U8` or `I8` ones. Padding takes no part.
    Pool(Windows, Reducer),
    /// The gradient of `Pool`, from that of its output. A maximum also takes the input and the output.
    PoolGradient(Windows, Reducer),
    /// Softmax along the last axis of a real, row-major input.
    Softmax {
        /// Whether to give its logarithm.
        log: bool,
    },
    /// 0, 1, 2 and so on, as `I64`.
    Iota,
    /// Real, row-major samples, as a pure function of a key of two `U64`.
    Random(Distribution),
}

impl Primitive {
    /// Whether the output starts as a copy of the first input. A kernel then gets only the other inputs.
    pub fn updates_first_input(&self) -> bool {
        matches!(self, Self::Assign(_) | Self::Scatter { .. })
    }

    /// The accumulator of a primitive that has an epilogue.
    pub fn accumulator(&self) -> Option<&Accumulator> {
        match self {
            Self::Gemm(sums) | Self::Conv(_, sums) | Self::ConvInputGradient(_, sums) => Some(sums),
            _ => None,
        }
    }

    /// [`Self::accumulator`], for changing.
    pub fn accumulator_mut(&mut self) -> Option<&mut Accumulator> {
        match self {
            Self::Gemm(sums) | Self::Conv(_, sums) | Self::ConvInputGradient(_, sums) => Some(sums),
            _ => None,
        }
    }

    /// Among `rank` axes of the output, that of a GEMM's columns or of a convolution's channels.
    pub fn channel_axis(&self, rank: usize) -> usize {
        if matches!(self, Self::Gemm(_)) { rank - 1 } else { 1 }
    }
}

/// An associative way to combine elements. The maximum and the minimum keep NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Reducer {
    Sum,
    Product,
    Max,
    Min,
}

/// What becomes of an index outside its axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Bounds {
    /// It moves to the nearest end.
    Clip,
    /// It is taken modulo the length.
    Wrap,
    /// A negative one counts from the end, as in Python. Any other is an error.
    Raise,
}

/// What random numbers are drawn from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Distribution {
    /// Uniform from 0 up to, but not including, 1.
    Uniform,
    /// The standard normal.
    Normal,
}

/// A sliding window along one axis. Output `o` reads input `o · stride + tap · dilation - pad`, where that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// How far the first window starts before the input.
    pub pad: usize,
}

impl Window {
    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }
}

/// A window for each axis of an image.
pub type Windows = SmallVec<[Window; 3]>;

/// The form of a convolution.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Convolution {
    /// Where the filter is applied.
    pub windows: Windows,
    /// Each group of output channels sees only the matching group of input channels.
    pub groups: usize,
}

/// How a GEMM or a convolution sums, and what it does to each sum before storing it.
#[derive(Clone, Debug, PartialEq)]
pub struct Accumulator {
    /// The type of the sums, which is real. The factors and the output may be narrower. Products of 8-bit integers are
    /// summed exactly, and then given as `F32`, or as `I32` with no epilogue.
    pub dtype: DType,
    /// A program in that type. Its input 0 is the sum, and its input `i` is the node's input `1 + i`, broadcast.
    pub epilogue: Program,
}

impl Accumulator {
    /// Stores each sum as it is.
    pub fn plain(dtype: DType) -> Self {
        Self { dtype, epilogue: Program::identity() }
    }
}
