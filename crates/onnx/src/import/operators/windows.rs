//! Convolution and pooling, with all the ways in which ONNX pads them.

use remx_tensor::primitive::{Convolution, Window, Windows};

use super::limits;
use super::prelude::*;
use super::shape::{padded, zero_padded};

operators! {
    AveragePool "x -> x" Pool = Pool::average;
    CausalConvWithState "x weight bias? state? -> x x" Causal = Causal::lower;
    Conv "x weight bias? -> x" Conv = |own, call| own.convolve(&call[0], &call[1], call.get(2));
    ConvTranspose "x weight bias? -> x" Conv = Conv::transpose;
    GlobalAveragePool "x -> x" Plain = |_, call| call[0].mean(&pixel_axes(&call[0]));
    GlobalLpPool "x -> x" Order = |own, call| norm(&call[0], own.p, |powers| powers.sum(&pixel_axes(powers)));
    GlobalMaxPool "x -> x" Plain = |_, call| call[0].reduce(Reducer::Max, &pixel_axes(&call[0]));
    LpPool "x -> x" Pool = |own, call| {
        norm(&call[0], own.p, |powers| own.geometry(powers)?.pool(powers, Reducer::Sum))
    };
    MaxPool "x -> x int64" Pool = Pool::maximum;
    MaxUnpool "x indices shape?:value -> x" Pool = Pool::unpool;
}

fn pixel_axes(x: &Tensor) -> Dims {
    (2..x.rank()).collect()
}

#[derive(Attrs)]
struct Order {
    #[attr(default = 2.0)]
    p: f64,
}

fn norm(x: &Tensor, p: f64, sum: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let sums = sum(&x.to_real()?.map(|x| x.abs().pow(p))?)?;
    map_to(x.dtype(), [&sums], |[sum]| sum.pow(1.0 / p))
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum AutoPad {
    #[choice("NOTSET")]
    Explicit,
    #[choice("VALID")]
    Valid,
    #[choice("SAME_UPPER")]
    SameUpper,
    #[choice("SAME_LOWER")]
    SameLower,
}

impl AutoPad {
    /// Shares some padding between the ends of an axis.
    fn share(self, total: usize) -> [usize; 2] {
        let half = total / 2;
        if self == Self::SameUpper { [half, total - half] } else { [total - half, half] }
    }

    fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }
}

/// An attribute with `count` entries, or none for the default.
fn per_axis(name: &str, given: &[usize], count: usize, default: usize) -> Result<Dims> {
    let fits = given.len() == count && given.iter().all(|entry| (default..1 << 31).contains(entry));
    ensure!(fits || given.is_empty(), "{name} is {}, but needs {count} entries from {default} to 2^31", Tuple(given));
    Ok(if given.is_empty() { smallvec![default; count] } else { given.into() })
}

/// Where the windows of a node lie.
struct Geometry {
    windows: Windows,
    /// The padding after each axis.
    after: Dims,
    /// The number of windows along each axis, once they are fitted.
    lens: Dims,
}

impl Geometry {
    fn new(x: &Tensor, kernel: &[usize], strides: &[usize], dilations: &[usize], pads: &[usize]) -> Result<Self> {
        let rank = kernel.len();
        ensure!(x.rank() == rank + 2, "data of shape {} does not fit a kernel of {}", Tuple(x.shape()), Tuple(kernel));
        let kernel = per_axis("kernel_shape", kernel, rank, 1)?;
        let strides = per_axis("strides", strides, rank, 1)?;
        let dilations = per_axis("dilations", dilations, rank, 1)?;
        let pads = per_axis("pads", pads, 2 * rank, 0)?;
        let window =
            |at: usize| Window { size: kernel[at], stride: strides[at], dilation: dilations[at], pad: pads[at] };
        Ok(Self { windows: (0..rank).map(window).collect(), after: pads[rank..].into(), lens: Dims::new() })
    }

    /// Settles the padding, and counts the windows. With `rounds_up`, the last may reach beyond the padding.
    fn fitted(mut self, x: &Tensor, auto_pad: AutoPad, rounds_up: bool) -> Result<Self> {
        for ((window, after), &len) in self.windows.iter_mut().zip(&mut self.after).zip(&x.shape()[2..]) {
            let Window { stride, .. } = *window;
            let span = window.span();
            if auto_pad.is_same() {
                let needed = len.div_ceil(stride).saturating_sub(1) * stride + span;
                [window.pad, *after] = auto_pad.share(needed.saturating_sub(len));
            } else if auto_pad == AutoPad::Valid {
                [window.pad, *after] = [0, 0];
            }
            let slack = if rounds_up && auto_pad == AutoPad::Explicit { stride - 1 } else { 0 };
            let Some(room) = (window.pad + len + *after + slack).checked_sub(span) else {
                bail!("a kernel that spans {span} does not fit data of shape {}", Tuple(x.shape()));
            };
            let starts_in_padding = slack > 0 && room / stride * stride >= window.pad + len;
            self.lens.push(room / stride + 1 - usize::from(starts_in_padding));
        }
        Ok(self)
    }

    /// For each tap of the kernel, the image of what it reads.
    fn taps(&self, x: &Tensor, fill: Scalar) -> Result<Vec<Tensor>> {
        let mut margins = vec![[0, 0]; 2];
        for ((window, &count), &len) in self.windows.iter().zip(&self.lens).zip(&x.shape()[2..]) {
            let needed = count.saturating_sub(1) * window.stride + window.span();
            margins.push([window.pad as i64, needed.saturating_sub(window.pad + len) as i64]);
        }
        let mut taps = vec![padded(x, &margins, &Tensor::full(x.dtype(), &[], fill)?)?];
        for (axis, (window, &len)) in (2..).zip(self.windows.iter().zip(&self.lens)) {
            fallible::check_available((taps.len() * window.size).saturating_mul(fallible::BYTES_PER_ARRAY))?;
            let slice = |tap: usize| Slice { start: tap * window.dilation, len, step: window.stride as isize };
            let pairs = taps.iter().flat_map(|image| (0..window.size).map(move |tap| (image, tap)));
            taps =
                pairs.map(|(image, tap)| image.slice(&image.slices_along(axis, slice(tap)))).collect::<Result<_>>()?;
        }
        Ok(taps)
    }

    fn pool(&self, x: &Tensor, how: Reducer) -> Result<Tensor> {
        if self.windows.len() <= 3 && self.windows.iter().all(|window| window.dilation == 1) {
            return x.pool(how, &self.windows, &self.lens);
        }
        let taps = self.taps(x, if how == Reducer::Max { limits(x.dtype())[0] } else { Scalar::Int(0) })?;
        let join = |a: Tensor, b| a.zip(b, |a, b| if how == Reducer::Max { a.max(b) } else { a + b });
        taps[1..].iter().try_fold(taps[0].clone(), join)
    }
}

#[derive(Attrs)]
pub struct Conv {
    #[attr(default = AutoPad::Explicit)]
    auto_pad: AutoPad,
    #[attr(default)]
    dilations: Dims,
    #[attr(default = 1)]
    group: usize,
    kernel_shape: Option<Dims>,
    #[attr(default)]
    pads: Dims,
    #[attr(default)]
    strides: Dims,
    #[attr(default)]
    output_padding: Dims,
    #[attr(default)]
    output_shape: Dims,
}

impl Conv {
    fn geometry(&self, x: &Tensor, weight: &Tensor) -> Result<Geometry> {
        let kernel = &weight.shape()[weight.axis(2)?..];
        let fits = self.kernel_shape.as_ref().is_none_or(|stated| **stated == *kernel);
        ensure!(fits, "kernel_shape does not fit a weight of shape {}", Tuple(weight.shape()));
        Geometry::new(x, kernel, &self.strides, &self.dilations, &self.pads)
    }

    fn fitted(&self, x: &Tensor, weight: &Tensor) -> Result<Geometry> {
        ensure!(self.output_padding.is_empty() && self.output_shape.is_empty(), "only its transpose sets its output");
        self.geometry(x, weight)?.fitted(x, self.auto_pad, false)
    }

    /// The data with its padding written out as `value`, and the convolution that is left to do.
    pub fn padded_with(&self, x: &Tensor, weight: &Tensor, value: &Tensor) -> Result<(Tensor, Convolution)> {
        let Geometry { mut windows, after, .. } = self.fitted(x, weight)?;
        let mut margins = vec![[0, 0]; 2];
        for (window, &after) in windows.iter_mut().zip(&after) {
            margins.push([window.pad, after].map(|margin| margin as i64));
            window.pad = 0;
        }
        Ok((padded(x, &margins, value)?, Convolution { windows, groups: self.group }))
    }

    pub fn convolve(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let Geometry { mut windows, after, .. } = self.fitted(x, weight)?;
        // The primitive pads both ends alike, so only the difference is written out.
        let mut margins = vec![[0, 0]; 2];
        for (window, &after) in windows.iter_mut().zip(&after) {
            let both = window.pad.min(after);
            margins.push([window.pad - both, after - both].map(|margin| margin as i64));
            window.pad = both;
        }
        zero_padded(x, &margins)?.conv(weight, bias, &Convolution { windows, groups: self.group })
    }

    /// Computes the whole image that the windows cover, and cuts the padding off that.
    fn transpose(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let Geometry { mut windows, after, .. } = self.geometry(x, &call[1])?;
        let rank = windows.len();
        let extra = per_axis("output_padding", &self.output_padding, rank, 0)?;
        let stated = &self.output_shape[self.output_shape.len().saturating_sub(rank)..];
        let stated = per_axis("output_shape", stated, rank, 0)?;
        let mut covered = Dims::new();
        let mut margins = vec![[0, 0]; 2];
        for (at, (window, &len)) in windows.iter_mut().zip(&x.shape()[2..]).enumerate() {
            covered.push(len.saturating_sub(1).saturating_mul(window.stride).saturating_add(window.span()));
            let whole = covered[at].saturating_add(extra[at]);
            let wanted = match stated[at] {
                0 if self.auto_pad.is_same() => len.saturating_mul(window.stride),
                0 if self.auto_pad == AutoPad::Valid => whole,
                0 => whole.saturating_sub(window.pad + after[at]),
                stated => stated,
            };
            let is_explicit = stated[at] == 0 && self.auto_pad == AutoPad::Explicit;
            let before = if is_explicit { window.pad } else { self.auto_pad.share(whole.saturating_sub(wanted))[0] };
            margins.push([-(before as i64), (wanted as i64).saturating_add(before as i64) - covered[at] as i64]);
            window.pad = 0;
        }
        let whole = x.conv_transpose(&call[1], &Convolution { windows, groups: self.group }, &covered)?;
        let y = zero_padded(&whole, &margins)?;
        call.get(2).map_or(Ok(y.clone()), |bias| y.add(&bias.along(1, y.rank())?))
    }
}

#[derive(Attrs)]
struct Pool {
    #[attr(default = AutoPad::Explicit)]
    auto_pad: AutoPad,
    #[attr(default)]
    ceil_mode: bool,
    #[attr(default)]
    count_include_pad: bool,
    #[attr(default)]
    dilations: Dims,
    kernel_shape: Dims,
    #[attr(default = 2.0)]
    p: f64,
    #[attr(default)]
    pads: Dims,
    /// Whether positions are counted in column-major order.
    #[attr(default)]
    storage_order: bool,
    #[attr(default)]
    strides: Dims,
}

impl Pool {
    fn geometry(&self, x: &Tensor) -> Result<Geometry> {
        let stated = Geometry::new(x, &self.kernel_shape, &self.strides, &self.dilations, &self.pads)?;
        stated.fitted(x, self.auto_pad, self.ceil_mode)
    }

    fn average(&self, call: &Call) -> Result<Tensor> {
        let x = call[0].to_real()?;
        let geometry = self.geometry(&x)?;
        let mut counts = Tensor::full(x.dtype(), &[], 1_i64)?;
        for (at, window) in geometry.windows.iter().enumerate() {
            let end = window.pad + x.shape()[2 + at];
            let [low, high] = if self.count_include_pad { [0, end + geometry.after[at]] } else { [window.pad, end] };
            let of_axis = Tensor::iota(geometry.lens[at])?.map(|output| {
                let start = output * window.stride as i64;
                let step = window.dilation as i64;
                let taps_before = |bound: usize| {
                    (output.lift(bound as i64 + step - 1) - start).floor_div(step).clamp(0_i64, window.size as i64)
                };
                (taps_before(high) - taps_before(low)).max(1_i64)
            })?;
            counts = counts.mul(&of_axis.along(2 + at, x.rank())?)?;
        }
        geometry.pool(&x, Reducer::Sum)?.div(&counts)?.cast(call[0].dtype())
    }

    fn maximum(&self, call: &Call) -> Result<Outputs> {
        let x = &call[0];
        let geometry = self.geometry(x)?;
        let maxima = geometry.pool(x, Reducer::Max)?;
        if call.outputs == 1 {
            return Ok(maxima.into());
        }
        let order: Dims = [0, 1].into_iter().chain((2..x.rank()).rev()).collect();
        let numbers = if self.storage_order {
            Tensor::iota(x.size())?.reshape(x.permute(&order)?.shape())?.permute(&order)?
        } else {
            Tensor::iota(x.size())?.reshape(x.shape())?
        };
        // Backwards, so that the first of equal maxima stays.
        let mut found = Tensor::full(DType::I64, maxima.shape(), -1_i64)?;
        let taps = geometry.taps(&x.detach(), Scalar::Int(0))?.into_iter();
        for (value, number) in taps.zip(geometry.taps(&numbers, Scalar::Int(-1))?).rev() {
            found = map([&found, &number, &value, &maxima.detach()], |[found, number, value, maximum]| {
                (value.eq(maximum).max(value.is_nan()) * number.ge(0.0)).select(number, found)
            })?;
        }
        Ok(smallvec![maxima, found])
    }

    /// The indices count through the result.
    fn unpool(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let Geometry { windows, after, .. } = Geometry::new(x, &self.kernel_shape, &self.strides, &[], &self.pads)?;
        let mut shape = Shape::from_slice(x.shape());
        for ((len, window), after) in shape[2..].iter_mut().zip(&windows).zip(after) {
            let covered = len.saturating_sub(1).saturating_mul(window.stride).saturating_add(window.size);
            *len = covered.saturating_sub(window.pad + after);
        }
        if call.get(2).is_some() {
            shape = call.lens(2)?;
        }
        let mut image = Tensor::zeros(x.dtype(), &shape)?;
        image.put(0..shape.len(), &call[1], x, Bounds::Raise, Combine::Replace)?;
        Ok(image)
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Activation {
    None,
    Silu,
    Swish,
}

#[derive(Attrs)]
struct Causal {
    #[attr(default = Activation::None)]
    activation: Activation,
    #[attr(default = 1)]
    dilation: usize,
}

impl Causal {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let x = &call[0];
        let [batch, channels, len] = x.dims("input")?;
        let [_, _, size] = call[1].dims("weight")?;
        let Geometry { windows, .. } = Geometry::new(x, &[size], &[], &[self.dilation], &[])?;
        let history = windows[0].span() - 1;
        let past =
            call.get(3).map_or_else(|| Tensor::zeros(x.dtype(), &[batch, channels, history]), |x| Ok(x.clone()))?;
        ensure!(past.shape().last() == Some(&history), "past_state needs {history} steps");
        let whole = Tensor::concat(&[past, x.clone()], 2)?;
        let form = Convolution { windows, groups: channels };
        let mut y = if len == 0 { x.clone() } else { whole.conv(&call[1], call.get(2), &form)? };
        if self.activation != Activation::None {
            y = y.map(|y| y * y.sigmoid())?;
        }
        Ok(smallvec![y, whole.narrow(2, len, history)?])
    }
}
