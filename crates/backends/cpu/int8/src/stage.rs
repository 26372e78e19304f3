//! The copy of an image that micro-kernels read: padded, and in the type that they multiply.

use bytemuck::Pod;
use remx_kernels::conv::Conv;
use remx_kernels::pool::{self, GRAIN};
use remx_kernels::window::Axis;
use remx_kernels::{Aligned, Result, vectorized};

use crate::PANEL;

/// The type of a staged image.
#[derive(Clone, Copy, PartialEq)]
pub enum Staging {
    /// `u8`. Signed inputs are raised by 128, which the sums start by taking away.
    Unsigned,
    /// `i8`. Unsigned inputs are lowered by 128, which the sums start by giving back.
    Signed,
    /// `i16`.
    Wide,
}

impl Staging {
    /// The bytes of an element.
    pub fn width(self) -> usize {
        if self == Self::Wide { 2 } else { 1 }
    }

    /// Whether inputs have this type already.
    pub fn keeps(self, is_signed: bool) -> bool {
        self == if is_signed { Self::Signed } else { Self::Unsigned }
    }

    /// What is added to each input that has another type.
    pub fn offset(self) -> i32 {
        match self {
            Self::Unsigned => 128,
            Self::Signed => -128,
            Self::Wide => 0,
        }
    }

    /// A channels-last copy whose axes have these lengths. It ends in spare elements, which the last run may overreach
    /// into. They meet zeros in the panel.
    pub fn copy(self, conv: &Conv, lens: [usize; 3], x: &[u8], is_signed: bool) -> Result<Aligned<u8>> {
        match (self, is_signed) {
            (Self::Wide, false) => copy(conv, lens, x, i16::from),
            (Self::Wide, true) => copy(conv, lens, x, |x| i16::from(x as i8)),
            _ if self.keeps(is_signed) => copy(conv, lens, x, |x| x),
            _ => copy(conv, lens, x, |x| x ^ 0x80),
        }
    }

    /// The same for inputs that need no padding, on the calling thread.
    pub fn convert(self, x: &[u8], is_signed: bool) -> Result<Aligned<u8>> {
        match (self, is_signed) {
            (Self::Wide, false) => convert(x, i16::from),
            (Self::Wide, true) => convert(x, |x| i16::from(x as i8)),
            _ if self.keeps(is_signed) => convert(x, |x| x),
            _ => convert(x, |x| x ^ 0x80),
        }
    }
}

/// The length of an axis with as much padding as its windows read.
pub fn padded_len(axis: &Axis) -> usize {
    (axis.pad + axis.input).max((axis.output - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1)
}

fn convert<T: Pod>(x: &[u8], convert: impl Fn(u8) -> T) -> Result<Aligned<u8>> {
    // SAFETY: every element is written below.
    let mut staged = unsafe { Aligned::<u8>::uninit((x.len() + PANEL) * size_of::<T>()) }?;
    let (own, spare) = bytemuck::cast_slice_mut::<u8, T>(&mut staged).split_at_mut(x.len());
    vectorized!(own.iter_mut().zip(x).for_each(|(to, &from)| *to = convert(from)));
    spare.fill(convert(0));
    Ok(staged)
}

fn copy<T: Pod + Send + Sync>(
    conv: &Conv,
    lens: [usize; 3],
    x: &[u8],
    convert: impl Fn(u8) -> T + Sync,
) -> Result<Aligned<u8>> {
    let [depth, height, width] = conv.windows.axes;
    let channels = conv.in_channels;
    let size = [conv.windows.batch, channels].into_iter().chain(lens).fold(1, usize::saturating_mul);
    // SAFETY: every element is written below.
    let mut staged = unsafe { Aligned::<u8>::uninit(size.saturating_add(PANEL).saturating_mul(size_of::<T>())) }?;
    let (image, spare) = bytemuck::cast_slice_mut::<u8, T>(&mut staged).split_at_mut(size);
    let zero = convert(0);
    spare.fill(zero);
    let convert_all = |from: &[u8], to: &mut [T]| {
        vectorized!(to.iter_mut().zip(from).for_each(|(to, &from)| *to = convert(from)));
    };
    let line_len = lens[2] * channels;
    let own_len = width.input * channels;
    let lines_per_task = (2 * GRAIN).div_ceil(line_len);
    let source = |axis: Axis, at: usize| at.checked_sub(axis.pad).filter(|&at| at < axis.input);
    pool::for_each_chunk(image, lines_per_task * line_len, |task, lines| {
        for (line, to) in (task * lines_per_task..).zip(lines.chunks_mut(line_len)) {
            let plane = line / lens[1];
            let (Some(z), Some(y)) = (source(depth, plane % lens[0]), source(height, line % lens[1])) else {
                to.fill(zero);
                continue;
            };
            let (before, rest) = to.split_at_mut(width.pad * channels);
            let (own, after) = rest.split_at_mut(own_len);
            before.fill(zero);
            convert_all(&x[((plane / lens[0] * depth.input + z) * height.input + y) * own_len..], own);
            after.fill(zero);
        }
    });
    Ok(staged)
}
