//! Reading images between their pixels.

use super::prelude::*;
use super::shape::reflected;
use super::{axes_or_all, positions};

operators! {
    AffineGrid "theta size:value -> theta" AffineGrid = AffineGrid::lower;
    GridSample "x grid -> x" GridSample = GridSample::lower;
    Resize "x roi?:value scales?:value sizes?:value -> x" Resize = Resize::lower;
    RoiAlign "x regions images -> x" RoiAlign = RoiAlign::lower;
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Interpolation {
    Nearest,
    Linear,
    Cubic,
}

impl Interpolation {
    /// How many pixels on each side of a point have a weight.
    fn reach(self) -> usize {
        if self == Self::Cubic { 2 } else { 1 }
    }

    /// The weight of a pixel at some distance. `a` is the coefficient of Keys's cubic.
    fn weight(self, distance: Expr, a: f64) -> Expr {
        let d = distance.abs();
        if self == Self::Linear {
            return (1.0 - d).relu();
        }
        let near = ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0;
        let far = (((d - 5.0) * d + 8.0) * d - 4.0) * a;
        d.le(1.0).select(near, d.lt(2.0).select(far, 0.0))
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNn,
    TfCropAndResize,
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Rounding {
    RoundPreferFloor,
    RoundPreferCeil,
    Floor,
    Ceil,
    /// Before operator set 11: down where the image grows, and up where it shrinks.
    Simple,
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Aspect {
    Stretch,
    NotLarger,
    NotSmaller,
}

#[derive(Attrs)]
struct Resize {
    #[attr(default)]
    antialias: bool,
    #[attr(default)]
    axes: List<i64>,
    #[attr(default = Mapping::HalfPixel)]
    coordinate_transformation_mode: Mapping,
    #[attr(default = -0.75)]
    cubic_coeff_a: f64,
    #[attr(default)]
    exclude_outside: bool,
    #[attr(default)]
    extrapolation_value: f64,
    #[attr(default = Aspect::Stretch)]
    keep_aspect_ratio_policy: Aspect,
    #[attr(default = Interpolation::Nearest)]
    mode: Interpolation,
    #[attr(default = Rounding::RoundPreferFloor)]
    nearest_mode: Rounding,
}

/// How one axis changes.
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part that `tf_crop_and_resize` takes.
    region: [f64; 2],
}

impl Resize {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let is_cropped = self.coordinate_transformation_mode == Mapping::TfCropAndResize;
        let mut y = if self.mode == Interpolation::Nearest { x.clone() } else { x.to_real()? };
        let mut outside = Vec::new();
        // The last axis comes first, while the image is still small.
        for stretch in self.stretches(call)?.iter().rev() {
            if stretch.to == stretch.from && stretch.scale == 1.0 && stretch.region == [0.0, 1.0] {
                continue;
            }
            ensure!(stretch.from > 0 || stretch.to == 0, "an empty axis cannot grow");
            let sources = self.sources(stretch)?;
            y = self.resampled(&y, stretch, &sources)?;
            if is_cropped {
                let last = stretch.from as f64 - 1.0;
                let flags = map_to(DType::Bool, [&sources], |[at]| at.lt(0.0).max(at.gt(last)))?;
                outside.push(flags.along(stretch.axis, x.rank())?);
            }
        }
        for flags in outside {
            y = y.zip(&flags, |y, is_outside| is_outside.select(self.extrapolation_value, y))?;
        }
        if y.dtype().is_float() && !x.dtype().is_float() {
            let [least, greatest] = super::limits(x.dtype());
            y = y.map(|y| y.round_even().clamp(least, greatest))?;
        }
        y.cast(x.dtype())
    }

    fn stretches(&self, call: &Call) -> Result<Vec<Stretch>> {
        let axes = axes_or_all(&self.axes, call[0].rank())?;
        let lens: Dims = axes.iter().map(|&axis| call[0].shape()[axis]).collect();
        let mut scales = call.list::<f64>(2)?;
        let mut sizes = call.lens(3)?;
        let fits = [[scales.len(), sizes.len()], [sizes.len(), scales.len()]].contains(&[axes.len(), 0]);
        ensure!(fits, "it needs either a scale or a size for each of {} axes", axes.len());
        let mut regions = vec![[0.0, 1.0]; axes.len()];
        if self.coordinate_transformation_mode == Mapping::TfCropAndResize {
            let roi = call.list::<f64>(1)?;
            ensure!(roi.len() == 2 * axes.len(), "roi needs a start and an end for each of {} axes", axes.len());
            regions = (0..axes.len()).map(|at| [roi[at], roi[axes.len() + at]]).collect();
        }
        if sizes.is_empty() {
            ensure!(scales.iter().all(|&scale| scale > 0.0), "the scales {} need to be positive", Tuple(&scales));
            // In single precision, where 10 · 0.7 is 7.
            sizes = lens.iter().zip(&scales).map(|(&len, &scale)| (len as f32 * scale as f32) as usize).collect();
        } else {
            scales = sizes.iter().zip(&lens).map(|(&size, &len)| size as f64 / len as f64).collect();
            let common = match self.keep_aspect_ratio_policy {
                Aspect::Stretch => None,
                Aspect::NotLarger => scales.iter().copied().reduce(f64::min),
                Aspect::NotSmaller => scales.iter().copied().reduce(f64::max),
            };
            if let Some(common) = common {
                scales.fill(common);
                sizes = lens.iter().map(|&len| (len as f64 * common).round() as usize).collect();
            }
        }
        let stretch = |at: usize| Stretch {
            axis: axes[at],
            from: lens[at],
            to: sizes[at],
            scale: scales[at],
            region: regions[at],
        };
        Ok((0..axes.len()).map(stretch).collect())
    }

    /// Where in the input each position of the result lies, in `F64`.
    fn sources(&self, stretch: &Stretch) -> Result<Tensor> {
        let Stretch { scale, region: [start, end], .. } = *stretch;
        let [from, to] = [stretch.from, stretch.to].map(|len| len as f64);
        map_to(DType::F64, [&Tensor::iota(stretch.to)?], |[at]| {
            let source = match self.coordinate_transformation_mode {
                Mapping::PytorchHalfPixel | Mapping::AlignCorners if to == 1.0 => at,
                Mapping::HalfPixel | Mapping::PytorchHalfPixel => (at + 0.5) / scale - 0.5,
                Mapping::HalfPixelSymmetric => (at + 0.5) / scale - 0.5 + (from - to / scale) / 2.0,
                Mapping::AlignCorners => at * (from - 1.0) / (to - 1.0),
                Mapping::Asymmetric => at / scale,
                Mapping::TfHalfPixelForNn => (at + 0.5) / scale,
                Mapping::TfCropAndResize if to == 1.0 => at + 0.5 * (start + end) * (from - 1.0),
                Mapping::TfCropAndResize => (start + at * (end - start) / (to - 1.0)) * (from - 1.0),
            };
            // A scale is rounded, and a point that is meant to lie on a pixel or between two must not miss that.
            let halves = (source * 2.0).round();
            (source * 2.0 - halves).abs().le(source.abs().max(1.0) * 2e-7).select(halves / 2.0, source)
        })
    }

    fn resampled(&self, x: &Tensor, stretch: &Stretch, sources: &Tensor) -> Result<Tensor> {
        let axis = stretch.axis;
        if self.mode == Interpolation::Nearest {
            let nearest = sources.map(|at| match self.nearest_mode {
                Rounding::RoundPreferFloor => (at - 0.5).ceil(),
                Rounding::RoundPreferCeil => (at + 0.5).floor(),
                Rounding::Ceil => at.ceil(),
                Rounding::Simple if stretch.scale < 1.0 => at.ceil(),
                Rounding::Floor | Rounding::Simple => at.floor(),
            })?;
            return x.take(axis, &nearest, Bounds::Clip);
        }
        // Against aliasing, the filter widens as the image shrinks.
        let narrowing = if self.antialias && stretch.to > 0 { stretch.scale.min(1.0) } else { 1.0 };
        let reach = (self.mode.reach() as f64 / narrowing).ceil();
        let sources = sources.along(1, 2)?;
        let taps = sources.zip(&positions(2 * reach as usize, 0, 2)?, |at, tap| at.floor() + tap + (1.0 - reach))?;
        let weights = taps.zip(&sources, |tap, at| {
            let weight = self.mode.weight((tap - at) * narrowing, self.cubic_coeff_a);
            if self.exclude_outside { weight * tap.ge(0.0) * tap.lt(stretch.from as f64) } else { weight }
        })?;
        let weights = map_to(x.dtype(), [&weights, &weights.sum(&[0])?], |[weight, total]| weight / total)?;
        let term = |tap: usize| {
            let pixels = x.take(axis, &taps.narrow(0, tap, 1)?.flatten()?, Bounds::Clip)?;
            pixels.mul(&weights.narrow(0, tap, 1)?.along(axis, x.rank())?)
        };
        (1..taps.shape()[0]).try_fold(term(0)?, |sum, tap| sum.add(&term(tap)?))
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Beyond {
    Zeros,
    Border,
    Reflection,
}

#[derive(Attrs)]
struct GridSample {
    #[attr(default)]
    align_corners: bool,
    #[attr(default = Interpolation::Linear)]
    mode: Interpolation,
    #[attr(default = Beyond::Zeros)]
    padding_mode: Beyond,
}

impl GridSample {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let grid = call[1].to_real()?;
        let rank = x.rank().saturating_sub(2);
        let fits = (1..=4).contains(&rank) && grid.rank() == x.rank() && grid.shape()[rank + 1] == rank;
        ensure!(fits, "a grid of shape {} does not fit data of shape {}", Tuple(grid.shape()), Tuple(x.shape()));
        let points = grid.merge_axes(1..rank + 1)?.t()?;

        // Each corner of the cell round a point, as the positions of its pixels and their weights.
        let mut corners = vec![(Tensor::zeros(DType::I64, &[])?, Tensor::full(grid.dtype(), &[], 1_i64)?)];
        for (axis, &len) in x.shape()[2..].iter().enumerate() {
            let taps = self.taps(&points.narrow(1, rank - 1 - axis, 1)?, len)?;
            let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
            let joined = pairs.map(|((flat, weight), (pixel, share))| {
                Ok((flat.zip(pixel, |flat, pixel| flat * len as i64 + pixel)?, weight.mul(share)?))
            });
            corners = joined.collect::<Result<_>>()?;
        }
        let pixels = x.to_real()?.flatten_from(2)?.contiguous()?;
        let term = |(flat, weight): &(Tensor, Tensor)| pixels.take_along(2, flat, Bounds::Clip)?.mul(weight);
        let sum = corners[1..].iter().try_fold(term(&corners[0])?, |sum, corner| sum.add(&term(corner)?))?;
        sum.replace_axes(2..3, &grid.shape()[1..=rank])?.cast(x.dtype())
    }

    /// For coordinates from -1 to 1 along an axis, the pixels that they read, and their weights.
    fn taps(&self, coordinates: &Tensor, len: usize) -> Result<Vec<(Tensor, Tensor)>> {
        let size = len as f64;
        let at = coordinates.map(|at| {
            if self.align_corners { (at + 1.0) / 2.0 * (size - 1.0) } else { ((at + 1.0) * size - 1.0) / 2.0 }
        })?;
        let is_nearest = self.mode == Interpolation::Nearest;
        let reach = self.mode.reach() as i64;
        let tap = |offset: i64| {
            let pixel = at.detach().map(|at| if is_nearest { at.round_even() } else { at.floor() + offset })?;
            let weight = at.zip(&pixel, |at, pixel| {
                let weight = if is_nearest { at.lift(1.0) } else { self.mode.weight(at - pixel, -0.75) };
                if self.padding_mode == Beyond::Zeros { weight * pixel.ge(0.0) * pixel.lt(size) } else { weight }
            })?;
            let pixel = map_to(DType::I64, [&pixel], |[pixel]| match self.padding_mode {
                Beyond::Reflection => reflected(pixel, len, !self.align_corners),
                _ => pixel.clamp(0.0, size - 1.0),
            })?;
            Ok((pixel, weight))
        };
        (1 - reach..=if is_nearest { 0 } else { reach }).map(tap).collect()
    }
}

#[derive(Attrs)]
struct AffineGrid {
    #[attr(default)]
    align_corners: bool,
}

impl AffineGrid {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let theta = call[0].to_real()?;
        let size = call.lens(1)?;
        let [_, rank, _] = theta.dims("theta")?;
        ensure!(size.len() == rank + 2, "size is {}, but theta has shape {}", Tuple(&size), Tuple(theta.shape()));
        let lens = &size[2..];
        let mut columns = Vec::new();
        for (axis, &len) in lens.iter().enumerate().rev() {
            let coordinates = map_to(theta.dtype(), [&positions(len, axis, rank)?], |[at]| match self.align_corners {
                true => at * 2.0 / (len as f64 - 1.0).max(1.0) - 1.0,
                false => (at * 2.0 + 1.0) / len as f64 - 1.0,
            })?;
            columns.push(coordinates.broadcast_to(lens)?.flatten()?);
        }
        columns.push(Tensor::full(theta.dtype(), lens, 1_i64)?.flatten()?);
        Tensor::stack(&columns, 1)?.matmul(&theta.t()?)?.replace_axes(1..2, lens)?.cast(call[0].dtype())
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Corners {
    HalfPixel,
    OutputHalfPixel,
}

/// ONNX also has `max`.
#[derive(Choice)]
enum Summary {
    Avg,
}

#[derive(Attrs)]
struct RoiAlign {
    #[attr(default = Corners::HalfPixel)]
    coordinate_transformation_mode: Corners,
    _mode: Option<Summary>,
    #[attr(default = 1)]
    output_height: usize,
    #[attr(default = 1)]
    output_width: usize,
    #[attr(default)]
    sampling_ratio: usize,
    #[attr(default = 1.0)]
    spatial_scale: f64,
}

impl RoiAlign {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let regions = Tensor::concat(&[call[2].cast(call[1].dtype())?.along(0, 2)?, call[1].clone()], 1)?;
        let attrs = attrs!(
            pooled_size = Tuple(&[self.output_height, self.output_width]),
            spatial_scale = self.spatial_scale,
            sample_ratio = self.sampling_ratio,
            aligned = self.coordinate_transformation_mode == Corners::HalfPixel,
        );
        call.mxnet("_contrib_ROIAlign", attrs, &[call[0].clone(), regions])
    }
}
