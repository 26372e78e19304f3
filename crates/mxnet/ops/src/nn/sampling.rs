//! Reading images between their pixels, and the layers that warp images with it.

use remx_kernels::pool;

use super::window::pair;
use crate::prelude::*;

/// Positions in a stack of images. The four tensors broadcast together.
pub struct Points {
    /// Which image, as `I64`.
    pub image: Tensor,
    /// The row, in pixels.
    pub y: Tensor,
    /// The column, in pixels.
    pub x: Tensor,
    /// A factor for what is read.
    pub gain: Tensor,
}

impl Points {
    /// Interpolates images of shape (count, height, width, channels), around which lie zeros. The channels follow the
    /// axes of the points. The result has gradients for the images, the positions and the gain.
    pub fn sample(&self, images: &Tensor) -> Result<Tensor> {
        let [_, height, width, _] = images.dims("data")?;
        let pixels = images.to_real()?.contiguous()?;
        let height = height as f64;
        let width = width as f64;
        // The weight of the pixel before or after a position, that pixel or else the first, and whether it exists.
        fn neighbour(at: Expr<'_>, after: bool, len: f64) -> [Expr<'_>; 3] {
            let pixel = at.floor() + f64::from(after);
            let fraction = at - at.floor();
            let exists = pixel.ge(0.0) * pixel.lt(len);
            [exists.select(if after { fraction } else { 1.0 - fraction }, 0.0), exists.select(pixel, 0.0), exists]
        }
        let [y, x] = [self.y.detach(), self.x.detach()];
        let corner = |below: bool, right: bool| -> Result<[Tensor; 3]> {
            let index = map_to(DType::I64, [&self.image, &y, &x], |[image, y, x]| {
                (image * height + neighbour(y, below, height)[1]) * width + neighbour(x, right, width)[1]
            })?;
            let weight = map_to(pixels.dtype(), [&self.gain, &self.y, &self.x], |[gain, y, x]| {
                gain * neighbour(y, below, height)[0] * neighbour(x, right, width)[0]
            })?;
            let exists =
                map_to(DType::Bool, [&y, &x], |[y, x]| neighbour(y, below, height)[2] * neighbour(x, right, width)[2])?;
            let pixel = pixels.take_merged(0..3, &index, Bounds::Raise)?;
            Ok([pixel, weight.expand_dims(weight.rank())?, exists.expand_dims(exists.rank())?])
        };
        let corners = [corner(false, false)?, corner(false, true)?, corner(true, false)?, corner(true, true)?];
        map::<12>(std::array::from_fn(|at| &corners[at / 3][at % 3]), |parts| {
            // A weight of zero would not hide a NaN in the pixel that was read in place of a missing one.
            let [a, b, c, d] = [0, 3, 6, 9].map(|at| parts[at + 2].select(parts[at], 0.0) * parts[at + 1]);
            a + b + c + d
        })
    }
}

/// With no more channels than this, pixels are too short for the CPU to gather and to weigh as vectors.
const FEW_CHANNELS: usize = 4;

/// [`warp`] as one loop over the points.
fn warp_planes((): &(), inputs: &[Operand], outputs: &mut [Output]) -> Result {
    let [_, channels, height, width] = std::array::from_fn(|axis| inputs[0].shape()[axis]);
    let points: usize = inputs[1].shape()[2..].iter().product();
    // The pixels before and after a position, and their weights. They may not exist.
    let neighbours = |at: f32, len: usize| {
        let at = (at + 1.0) * ((len as f64 - 1.0) / 2.0) as f32;
        let is_near = at > -1.0 && at < len as f32;
        let before = if is_near { at as isize - isize::from(at < 0.0) } else { -2 };
        let fraction = if is_near { at - before as f32 } else { 0.0 };
        [(before as usize, 1.0 - fraction), ((before + 1) as usize, fraction)]
    };
    pool::for_each_chunk(outputs[0].values::<f32>(), channels * points, |image, results| {
        let planes = &inputs[0].values::<f32>()[image * channels * height * width..];
        let (xs, ys) = inputs[1].values::<f32>()[2 * image * points..].split_at(points);
        for (point, (&x, &y)) in xs.iter().zip(ys).enumerate() {
            let [(top, above), (bottom, below)] = neighbours(y, height);
            let [(left, before), (right, after)] = neighbours(x, width);
            for channel in 0..channels {
                let pixel = |row: usize, column: usize| {
                    if row < height && column < width { planes[(channel * height + row) * width + column] } else { 0.0 }
                };
                results[channel * points + point] = pixel(top, left) * (above * before)
                    + pixel(top, right) * (above * after)
                    + pixel(bottom, left) * (below * before)
                    + pixel(bottom, right) * (below * after);
            }
        }
    });
    Ok(())
}

/// Reads images at a grid of shape (batch, 2, height, width), whose x and y run from -1 to 1.
fn warp(data: &Tensor, grid: &Tensor) -> Result<Tensor> {
    let [batch, channels, height, width] = data.dims("data")?;
    let is_plain = [data, grid].iter().all(|x| x.dtype() == DType::F32 && x.size() > 0 && !x.requires_grad());
    if channels <= FEW_CHANNELS && is_plain && trace::is_for_cpu() {
        let shape = [&[batch, channels], &grid.shape()[2..]].concat();
        return Ok(Tensor::host("warp_planes", (), &[data, grid], &[(DType::F32, &shape)], warp_planes)?.swap_remove(0));
    }
    let axes = grid.to_real()?.split(1, [1, 1])?;
    let in_pixels = |at: &Tensor, len: usize| at.squeeze(1)?.map(|at| (at + 1.0) * ((len as f64 - 1.0) / 2.0));
    let points = Points {
        image: Tensor::iota(batch)?.along(0, 3)?,
        y: in_pixels(&axes[1], height)?,
        x: in_pixels(&axes[0], width)?,
        gain: Tensor::full(axes[0].dtype(), &[], 1.0)?,
    };
    points.sample(&data.move_axis(1, 3)?)?.move_axis(3, 1)?.cast(data.dtype())
}

/// The column and the row of each pixel, of shape (2, height, width), and the factors that scale them to 0 to 2.
fn pixel_grid(dtype: DType, size: [usize; 2]) -> Result<[Tensor; 2]> {
    let along = |axis: usize| Tensor::iota(size[axis])?.cast(dtype)?.along(axis, 2)?.broadcast_to(&size);
    let factors = [size[1], size[0]].map(|len| 2.0 / (len.max(2) - 1) as f64);
    Ok([Tensor::stack(&[along(1)?, along(0)?], 0)?, Tensor::vector(&factors)?.cast(dtype)?.along(0, 3)?])
}

/// The grids that affine maps of shape (batch, 6) make of a regular one.
fn affine_grid(maps: &Tensor, target_shape: &Dims) -> Result<Tensor> {
    let size = pair("target_shape", target_shape)?;
    let maps = maps.to_real()?;
    ensure!(!size.contains(&0), "target_shape is {}, but needs to be positive", Tuple(&size));
    let [pixels, factors] = pixel_grid(maps.dtype(), size)?;
    let regular = pixels.zip(&factors, |at, factor| at * factor - 1.0)?.flatten_from(1)?;
    let ones = regular.narrow(0, 0, 1)?.full_like(1.0)?;
    maps.replace_axes(1..2, &[2, 3])?.matmul(&Tensor::concat(&[regular, ones], 0)?)?.replace_axes(2..3, &size)
}

/// Reads images between their pixels, at a grid of shape (batch, 2, height, width).
///
/// The grid holds x and then y, where -1 and 1 are the first and the last pixel. Zeros lie around the images.
#[derive(Attrs)]
#[op("BilinearSampler", inputs(data, grid), saved_outputs = 2)]
struct BilinearSampler {
    _cudnn_off: Hint,
}

impl Operator for BilinearSampler {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(warp(&args[0], &args[1])?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(1, [facts.input(0).dim(0), Some(2), None, None])
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Transform {
    Affine,
    Warp,
}

/// Makes a grid for `BilinearSampler`.
#[derive(Attrs)]
#[op("GridGenerator", inputs(data), saved_outputs = 2)]
struct GridGenerator {
    /// `affine` takes 2 × 3 matrices of shape (batch, 6). `warp` takes a flow in pixels, shaped as a grid is.
    transform_type: Transform,
    /// The height and the width of an affine grid.
    #[attr(default)]
    target_shape: Dims,
}

impl Operator for GridGenerator {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        if self.transform_type == Transform::Affine {
            return Ok(affine_grid(x, &self.target_shape)?.cast(x.dtype())?.into());
        }
        let [pixels, factors] = pixel_grid(x.dtype().real(), [x.shape()[2], x.shape()[3]])?;
        Ok(map([x, &pixels, &factors], |[flow, at, factor]| (at + flow) * factor - 1.0)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        match self.transform_type {
            Transform::Affine => facts.require(0, [None, Some(6)]),
            Transform::Warp => facts.require(0, [None, Some(2), None, None]),
        }
    }
}

#[derive(Choice)]
enum OnlyAffine {
    Affine,
}

#[derive(Choice)]
enum OnlyBilinear {
    Bilinear,
}

/// Warps each image by its own affine map: `BilinearSampler` on the grid that `GridGenerator` makes of `loc`.
#[derive(Attrs)]
#[op("SpatialTransformer", inputs(data, loc), saved_outputs = 3)]
struct SpatialTransformer {
    /// The height and the width of the result.
    #[attr(default)]
    target_shape: Dims,
    _transform_type: Option<OnlyAffine>,
    _sampler_type: Option<OnlyBilinear>,
    _cudnn_off: Hint,
}

impl Operator for SpatialTransformer {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(warp(&args[0], &affine_grid(&args[1], &self.target_shape)?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(1, [facts.input(0).dim(0), Some(6)])
    }
}
