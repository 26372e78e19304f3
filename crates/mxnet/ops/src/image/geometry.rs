//! Resizing, cropping, flipping and borders.

use std::fmt::Debug;

use remx_io::picture::{Interpolation, Resampling, Sample, Size, Window, with_shorter_side};
use remx_kernels::random::Stream;
use remx_tensor::primitive::Distribution;

use super::extent;
use crate::family::NoAttrs;
use crate::host::LoopBody;
use crate::prelude::*;

/// Resizes a picture, or each in a batch.
#[derive(Attrs)]
#[op("_image_resize", alias = "_npx__image_resize", inputs(data))]
struct Resize {
    /// The width and the height, or one length.
    #[attr(default)]
    size: Dims,
    /// Take one length for that of the shorter side, and not of both.
    #[attr(default = false)]
    keep_ratio: bool,
    /// How values between pixels are found. The default is linear.
    interp: Option<Interpolation>,
}

impl Operator for Resize {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [height, width, _] = extent(&args[0])?;
        let size = match self.size[..] {
            [len] if self.keep_ratio => with_shorter_side([height, width], len),
            [len] => [len, len],
            [width, height] => [height, width],
            _ => bail!("size is {}, but needs to be one length, or a width and a height", Tuple(&self.size)),
        };
        resize(&args[0], None, size, self.interp)
    }
}

/// Resizes a picture.
#[derive(Attrs)]
#[op("_cvimresize", alias = "_npi_cvimresize", inputs(src))]
struct ResizeTo {
    /// The new width.
    w: usize,
    /// The new height.
    h: usize,
    /// How values between pixels are found. The default is linear.
    interp: Option<Interpolation>,
}

impl Operator for ResizeTo {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        resize(&args[0], None, [self.h, self.w], self.interp)
    }
}

/// Cuts a random rectangle out of a picture, or the same one out of each in a batch, and resizes it.
#[derive(Attrs, Clone, Debug)]
#[op("_image_random_resized_crop", alias = "_npx__image_random_resized_crop", inputs(data))]
struct RandomResizedCrop {
    /// The width of the result.
    width: usize,
    /// The height of the result.
    height: usize,
    /// The least and the greatest share of the picture that the rectangle covers.
    #[attr(default = smallvec![0.08, 1.0])]
    area: List<f64>,
    /// The least and the greatest ratio of its width to its height.
    #[attr(default = smallvec![0.75, 1.3333334])]
    ratio: List<f64>,
    /// How values between pixels are found. The default is linear.
    interp: Option<Interpolation>,
    /// How many rectangles are tried. If none fits, the middle of the picture is taken, at most as large as the result.
    #[attr(default = 10)]
    max_trial: usize,
}

impl RandomResizedCrop {
    /// The first row and column, the height and the width.
    fn draw(&self, stream: &mut Stream, [rows, columns]: Size) -> Result<[usize; 4]> {
        for _ in 0..self.max_trial {
            interrupt::check()?;
            let area = (self.area[0] + stream.uniform() * (self.area[1] - self.area[0])) * (rows * columns) as f64;
            let ratio = self.ratio[0] * (self.ratio[1] / self.ratio[0]).powf(stream.uniform());
            let [height, width] = [area / ratio, area * ratio].map(|square| square.sqrt().round() as usize);
            if (1..=rows).contains(&height) && (1..=columns).contains(&width) {
                let [top, left] = [rows - height, columns - width].map(|spare| stream.below(spare as u64 + 1) as usize);
                return Ok([top, left, height, width]);
            }
        }
        let [height, width] = scaled_down([self.height, self.width], [rows, columns]);
        Ok([(rows - height) / 2, (columns - width) / 2, height, width])
    }
}

impl Operator for RandomResizedCrop {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        for (name, range) in [("area", &self.area), ("ratio", &self.ratio)] {
            let is_range = matches!(range[..], [low, high] if 0.0 <= low && low <= high && high.is_finite());
            ensure!(is_range, "{name} is {}, but needs two rising numbers that are not negative", Tuple(range));
        }
        ensure!(self.ratio[0] > 0.0, "ratio starts at 0, but needs to be positive");
        let window = random_window("sample_crop", &args[0], self.clone(), Self::draw)?;
        resize(&args[0], Some(&window), [self.height, self.width], self.interp)
    }
}

/// Cuts a rectangle out of a picture at a random place, or the same one out of each in a batch. From a smaller picture,
/// a smaller rectangle of the same proportions is enlarged.
#[derive(Attrs, Clone, Debug)]
#[op("_image_random_crop", alias = "_npx__image_random_crop", inputs(data))]
struct RandomCrop {
    /// The range of its place across the picture, where 0 is at the left edge and 1 at the right.
    #[attr(default = smallvec![0.0, 1.0])]
    xrange: List<f64>,
    /// The range of its place down the picture.
    #[attr(default = smallvec![0.0, 1.0])]
    yrange: List<f64>,
    /// The width of the result.
    width: usize,
    /// The height of the result.
    height: usize,
    /// How values between pixels are found. The default is linear.
    interp: Option<Interpolation>,
}

impl RandomCrop {
    fn draw(&self, stream: &mut Stream, [rows, columns]: Size) -> Result<[usize; 4]> {
        let [height, width] = scaled_down([self.height, self.width], [rows, columns]);
        let [top, left] = [(&self.yrange, rows - height), (&self.xrange, columns - width)].map(|(range, spare)| {
            let [first, last] = [range[0], range[1]].map(|share| (share * spare as f64) as u64);
            (first + stream.below(last - first + 1)) as usize
        });
        Ok([top, left, height, width])
    }
}

impl Operator for RandomCrop {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        for (name, range) in [("xrange", &self.xrange), ("yrange", &self.yrange)] {
            let is_range = matches!(range[..], [low, high] if 0.0 <= low && low <= high && high <= 1.0);
            ensure!(is_range, "{name} is {}, but needs two rising numbers from 0 to 1", Tuple(range));
        }
        let window = random_window("sample_crop_place", &args[0], self.clone(), Self::draw)?;
        resize(&args[0], Some(&window), [self.height, self.width], self.interp)
    }
}

/// The largest size of the same proportions that lies within a picture, unless `wanted` itself does.
fn scaled_down(wanted: Size, picture: Size) -> Size {
    let scale = (picture[0] as f64 / wanted[0] as f64).min(picture[1] as f64 / wanted[1] as f64).min(1.0);
    [0, 1].map(|axis| ((wanted[axis] as f64 * scale).round() as usize).clamp(1, picture[axis]))
}

/// A window of a picture for [`resize`], as `draw` chooses it from the attributes and the picture's size.
fn random_window<A: Debug + Send + Sync + 'static>(
    name: &'static str,
    x: &Tensor,
    attrs: A,
    draw: fn(&A, &mut Stream, Size) -> Result<[usize; 4]>,
) -> Result<Tensor> {
    let [rows, columns, _] = extent(x)?;
    ensure!(rows > 0 && columns > 0, "a picture of {columns}x{rows} has nothing to cut out");
    let body = LoopBody { attrs: (attrs, [rows, columns]), run: draw };
    let mut window = Tensor::host(name, body, &[&random::key()?], &[(DType::I64, &[4])], |body, inputs, outputs| {
        let (attrs, size) = &body.attrs;
        let window = (body.run)(attrs, &mut Stream::new(inputs[0].values(), 0), *size)?;
        outputs[0].values().copy_from_slice(&window.map(|number| number as i64));
        Ok(())
    })?;
    Ok(window.swap_remove(0))
}

/// Resizes each picture of the first input, or the window of it that a second input gives.
fn resize_each<T: Sample + Element>(how: Interpolation, inputs: &[Operand], output: &mut Output) -> Result {
    let last_three = |shape: &[usize]| [3, 2, 1].map(|back| shape[shape.len() - back]);
    let [rows, columns, channels] = last_three(inputs[0].shape());
    let [new_rows, new_columns, _] = last_three(output.shape());
    let numbers = |window: &Operand| [0, 1, 2, 3].map(|at| window.values::<i64>()[at] as usize);
    let [top, left, height, width] = inputs.get(1).map_or([0, 0, rows, columns], numbers);
    let to = [new_rows, new_columns];
    let plan = Resampling::new([height, width], to, Window::whole(to), how)?.within_rows_of(columns);
    let sources = inputs[0].values::<T>().chunks_exact(rows * columns * channels);
    for (source, result) in sources.zip(output.values().chunks_exact_mut(new_rows * new_columns * channels)) {
        plan.apply(&source[(top * columns + left) * channels..], channels, result)?;
    }
    Ok(())
}

/// `window` holds the first row and column, the height and the width of the part to resize.
fn resize(x: &Tensor, window: Option<&Tensor>, to: Size, how: Option<Interpolation>) -> Result<Outputs> {
    let [height, width, channels] = extent(x)?;
    let shape = [&x.shape()[..x.rank() - 3], &[to[0], to[1], channels]].concat();
    let sides = [height, width, channels, to[0], to[1]];
    ensure!(!sides.contains(&0), "shape {} cannot be resized to {}: one is empty", Tuple(x.shape()), Tuple(&shape));
    let working = if matches!(x.dtype(), DType::U8 | DType::F32) { x.dtype() } else { DType::F64 };
    let how = how.unwrap_or(Interpolation::Linear);
    let pictures = x.cast(working)?;
    let inputs = Vec::from_iter([Some(&pictures), window].into_iter().flatten());
    let name = if window.is_some() { "resize_image_window" } else { "resize_image" };
    let resized = Tensor::host(name, how, &inputs, &[(working, &shape)], |&how, inputs, outputs| {
        let each = match inputs[0].dtype {
            DType::U8 => resize_each::<u8>,
            DType::F32 => resize_each::<f32>,
            _ => resize_each::<f64>,
        };
        each(how, inputs, &mut outputs[0])
    })?;
    let rounded = if x.dtype().is_float() || working == DType::U8 {
        resized[0].clone()
    } else {
        resized[0].map(|x| x.round_even())?
    };
    let no_gradient = |_: &Backward| bail!("resizing a picture has no gradient. contrib.BilinearResize2D has one");
    Ok(rounded.cast(x.dtype())?.with_gradient(&[x], Keep::Nothing, no_gradient).into())
}

/// Cuts a rectangle out of a picture, or out of each in a batch.
#[derive(Attrs)]
#[op("_image_crop", alias = "_npx__image_crop", inputs(data))]
struct Crop {
    /// Its first column.
    x: usize,
    /// Its first row.
    y: usize,
    /// Its number of columns.
    width: usize,
    /// Its number of rows.
    height: usize,
}

impl Operator for Crop {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let &Self { x, y, width, height } = self;
        let [rows, columns, _] = extent(&args[0])?;
        ensure!(
            (1..=columns.saturating_sub(x)).contains(&width) && (1..=rows.saturating_sub(y)).contains(&height),
            "a crop of {width}x{height} at ({x}, {y}) is empty, or not inside a picture of {columns}x{rows}"
        );
        let first = args[0].rank() - 3;
        Ok(args[0].narrow(first, y, height)?.narrow(first + 1, x, width)?.into())
    }
}

struct Flip {
    /// 0 for rows, 1 for columns.
    axis: usize,
    /// Without a chance, it is certain and nothing is drawn.
    chance: Option<f64>,
}

impl Signature for Flip {}

impl Operator for Flip {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let len = extent(&args[0])?[self.axis];
        let axis = x.rank() - 3 + self.axis;
        let Some(chance) = self.chance else { return Ok(x.flip(axis)?.into()) };
        let flips =
            random::sample(Distribution::Uniform, DType::F32, &[])?.map(|draw| draw.lt(chance))?.cast(DType::I64)?;
        let places = Tensor::iota(len)?.zip(&flips, |at, flips| flips.select(at.lift(len as f64 - 1.0) - at, at))?;
        Ok(x.take(axis, &places, Bounds::Clip)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

#[derive(Attrs)]
struct Chance {
    /// The chance of a flip.
    #[attr(default = 0.5)]
    p: f64,
}

member!(
    /// Exchanges left and right.
    _image_flip_left_right | _npx__image_flip_left_right (data) NoAttrs => |_| Flip { axis: 1, chance: None }
);
member!(
    /// Exchanges top and bottom.
    _image_flip_top_bottom | _npx__image_flip_top_bottom (data) NoAttrs => |_| Flip { axis: 0, chance: None }
);
member!(
    /// Exchanges left and right, at random.
    _image_random_flip_left_right | _npx__image_random_flip_left_right (data) Chance
        => |Chance { p }| Flip { axis: 1, chance: Some(p) }
);
member!(
    /// Exchanges top and bottom, at random.
    _image_random_flip_top_bottom | _npx__image_random_flip_top_bottom (data) Chance
        => |Chance { p }| Flip { axis: 0, chance: Some(p) }
);

/// Puts a border around a picture.
#[derive(Attrs)]
#[op("_cvcopyMakeBorder", inputs(src))]
struct Border {
    /// The rows to add above.
    top: usize,
    /// The rows to add below.
    bot: usize,
    /// The columns to add on the left.
    left: usize,
    /// The columns to add on the right.
    right: usize,
    /// What comes before `abc`: a constant for 0, `aaa` for 1, `cba` for 2, `abc` for 3, and `cb` for 4.
    #[attr(name = "type", default = 0)]
    kind: usize,
    /// The constant.
    #[attr(default = 0.0)]
    value: f64,
    /// A constant for each channel, in place of `value`.
    #[attr(default)]
    values: List<f64>,
}

impl Operator for Border {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        // OpenCV's flag 16 is about views of larger pictures, and changes nothing here.
        let mut x = args[0].clone();
        let kind = self.kind & !16;
        let [_, _, channels] = x.dims("src")?;
        ensure!(kind <= 4, "type is {}, but needs to be from 0 to 4", self.kind);
        let mut colour = match &self.values[..] {
            [] => Tensor::vector(&[self.value])?,
            values => Tensor::vector(&values[..channels.min(values.len())])?,
        };
        ensure!([1, channels].contains(&colour.size()), "values has {} items for {channels} channels", colour.size());
        if x.dtype() == DType::U8 {
            colour = colour.map(|value| value.round_even().clamp(0.0, 255.0))?;
        }
        for (axis, before, after) in [(0, self.top, self.bot), (1, self.left, self.right)] {
            let len = x.shape()[axis];
            x = if kind == 0 {
                let strip = |len| {
                    let mut shape = x.shape().to_vec();
                    shape[axis] = len;
                    colour.cast(x.dtype())?.broadcast_to(&shape)
                };
                Tensor::concat(&[strip(before)?, x.clone(), strip(after)?], axis)?
            } else {
                ensure!(len > 0, "an empty picture has nothing to make a border from");
                let places = Tensor::iota(len.saturating_add(before).saturating_add(after))?;
                let period = [len, len, 2 * len, len, (2 * len - 2).max(1)][kind] as f64;
                let places = places.map(|at| match (at - before as f64, (at - before as f64).modulo(period)) {
                    (at, _) if kind == 1 => at,
                    (_, at) if kind == 3 => at,
                    (_, at) => at.min(at.lift(period - f64::from(kind == 2)) - at),
                })?;
                x.take(axis, &places, Bounds::Clip)?
            };
        }
        Ok(x.into())
    }
}
