//! Convolution of bfloat16 images with sums in `f32`, and its two gradients, as the implicit GEMMs of [`direct`].
//!
//! Where another algorithm saves more than the narrower type does, a pass does not [suit](suits_forward), and the caller
//! converts to `f32`.

mod depthwise;

use super::direct::{self, Padded};
use super::{Algorithm, Conv, Filter, col2im, dilated, grouped};
use crate::gemm::Matrix;
use crate::gemm::bf16::{Packed, Place, Sink, matmul, uses_amx};
use crate::{Aligned, Grid, Result};

/// Winograd's transformed weights take eight times the bytes, and fewer pixels do not repay fetching them. With fewer
/// channels, the transforms of the images are most of its work.
const MIN_WINOGRAD_PIXELS: usize = 1024;
const MIN_WINOGRAD_CHANNELS: usize = 64;

/// A filter, rearranged for [`forward`].
pub struct Weights(Form);

enum Form {
    Groups(Vec<Packed>),
    Depthwise(Aligned<u16>),
}

impl Weights {
    /// Serves every convolution with the same channels, groups and taps.
    pub fn new(conv: &Conv, filter: Filter<u16>) -> Result<Self> {
        if is_depthwise(conv) {
            return Ok(Self(Form::Depthwise(depthwise::pack(conv, filter)?)));
        }
        let groups = (0..conv.groups).map(|group| Packed::new(&direct::filter_matrix(conv, filter, group)));
        Ok(Self(Form::Groups(groups.collect::<Result<_>>()?)))
    }
}

fn is_depthwise(conv: &Conv) -> bool {
    conv.groups == conv.in_channels && conv.groups == conv.out_channels
}

fn is_empty(conv: &Conv) -> bool {
    [conv.windows.input_pixels(), conv.windows.output_pixels(), conv.in_channels, conv.out_channels].contains(&0)
}

/// Whether Winograd's larger tiles in `f32` are faster, with the conversions that they need.
fn prefers_winograd(conv: &Conv) -> bool {
    !uses_amx()
        && conv.windows.output_pixels() >= MIN_WINOGRAD_PIXELS
        && conv.in_channels.min(conv.out_channels) >= MIN_WINOGRAD_CHANNELS
        && conv.algorithms::<f32>(false)[0] == Algorithm::Winograd4
}

fn suits_gemm(conv: &Conv) -> bool {
    !(is_empty(conv)
        || is_depthwise(conv)
        || grouped::is_applicable(conv)
        || dilated::is_applicable(conv)
        || prefers_winograd(conv))
}

/// Whether [`forward`] takes a convolution.
pub fn suits_forward(conv: &Conv) -> bool {
    suits_gemm(conv) || (is_depthwise(conv) && !is_empty(conv))
}

/// Whether [`input_gradient`] takes a convolution.
pub fn suits_input_gradient(conv: &Conv) -> bool {
    // A phase that no tap reaches would be a GEMM with no terms.
    let reaches_all =
        conv.windows.axes.iter().all(|axis| axis.stride == 1 || (axis.dilation == 1 && axis.stride <= axis.size));
    suits_gemm(conv) && reaches_all && !grouped::suits_input_gradient(conv) && !col2im::is_applicable(conv)
}

/// Whether [`weight_gradient`] takes a convolution.
pub fn suits_weight_gradient(conv: &Conv) -> bool {
    suits_gemm(conv)
}

/// Writes `x ⋆ weights` through a sink.
pub fn forward(conv: &Conv, x: &[u16], weights: &Weights, y: &mut Sink) -> Result {
    let image = Padded::for_windows(conv, x)?;
    let groups = match &weights.0 {
        Form::Groups(groups) => groups,
        Form::Depthwise(taps) => return depthwise::forward(conv, &image, taps, y),
    };
    for (group, rhs) in groups.iter().enumerate() {
        let place = columns_of_group(conv, conv.windows.output_pixels(), group);
        matmul(&image.patches(conv, group), rhs, y, &place)?;
    }
    Ok(())
}

/// Writes the gradient of the input. This is also the transposed convolution.
pub fn input_gradient(conv: &Conv, dy: &[u16], filter: Filter<u16>, dx: &mut Sink) -> Result {
    direct::input_gradient_gemms(conv, dy, filter, |lhs, rhs, start, rows, channel| {
        matmul(lhs, &Packed::new(rhs)?, dx, &Place { start, rows, channel })
    })
}

/// Writes the gradient of the weights, as taps × inputs of a group × outputs.
pub fn weight_gradient(conv: &Conv, x: &[u16], dy: &[u16], dw: &mut Sink) -> Result {
    let image = Padded::for_windows(conv, x)?;
    let outputs = Grid::line(conv.out_channels / conv.groups, 1);
    for group in 0..conv.groups {
        let pixels = columns_of_group(conv, conv.windows.output_pixels(), group);
        let rhs = Packed::new(&Matrix::new(dy, pixels.start, pixels.rows, outputs.clone()))?;
        let lhs = image.patches(conv, group).transposed();
        matmul(&lhs, &rhs, dw, &columns_of_group(conv, lhs.rows(), group))?;
    }
    Ok(())
}

/// A group's part of a matrix with a column for each output channel.
fn columns_of_group(conv: &Conv, rows: usize, group: usize) -> Place {
    let channel = group * conv.out_channels / conv.groups;
    Place { start: channel, channel, ..Place::row_major(rows, conv.out_channels) }
}
