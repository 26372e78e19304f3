//! Convolution and pooling. Images are shaped batch × channels × one to three axes, and results are stored
//! channels-last, so that only the first layer of a network pays for a transposition.

use remx_ir::primitive::{Bounds, Convolution, Reducer, Window, Windows};
use remx_ir::{Layout, Primitive, Result, Shape, Tuple, ensure};
use smallvec::SmallVec;

use super::Tensor;
use super::pointwise::map;
use crate::grads;
use crate::tape::Keep;

impl Tensor {
    pub(super) fn channels_last(&self) -> Result<Self> {
        self.arranged(Layout::channels_last(self.shape())?)
    }

    fn check_windows(&self, windows: &[Window]) -> Result {
        let rank = windows.len();
        let shape = Tuple(self.shape());
        ensure!((1..=3).contains(&rank), "a window needs 1 to 3 dimensions, not {rank}");
        ensure!(
            self.rank() == rank + 2,
            "data has shape {shape}, but a window of {rank} dimensions needs {}",
            rank + 2
        );
        let sane = |w: &Window| {
            [w.size, w.stride, w.dilation, w.pad.saturating_add(1)].iter().all(|n| (1..1 << 31).contains(n))
        };
        ensure!(windows.iter().all(sane), "the size, stride and dilation of a window must be positive and below 2^31");
        Ok(())
    }

    fn check_filter(&self, filter: &Self, form: &Convolution, channels: Option<usize>) -> Result {
        self.check_windows(&form.windows)?;
        let fits = filter.shape().iter().skip(2).eq(form.windows.iter().map(|window| &window.size))
            && form.groups > 0
            && filter.shape()[0].is_multiple_of(form.groups)
            && channels == Some(self.shape()[1]);
        let filter = Tuple(filter.shape());
        let data = Tuple(self.shape());
        ensure!(fits, "a weight of shape {filter} in {} groups does not fit data of shape {data}", form.groups);
        Ok(())
    }

    /// The shape of a convolution's output, if the filter fits.
    pub(super) fn conv_shape(&self, filter: &Self, form: &Convolution) -> Result<Shape> {
        self.check_filter(filter, form, filter.shape().get(1).and_then(|inputs| inputs.checked_mul(form.groups)))?;
        let mut shape = Shape::from_slice(&[self.shape()[0], filter.shape()[0]]);
        for (&len, window) in self.shape()[2..].iter().zip(&form.windows) {
            let padded = len + 2 * window.pad;
            let span = window.span();
            ensure!(span <= padded, "a kernel that spans {span} does not fit data of shape {}", Tuple(self.shape()));
            shape.push((padded - span) / window.stride + 1);
        }
        Ok(shape)
    }

    /// Convolves with a filter of outputs × inputs of a group × taps, and adds a bias. Both ends are padded alike.
    pub fn conv(&self, filter: &Self, bias: Option<&Self>, form: &Convolution) -> Result<Self> {
        self.check_same_dtype(filter)?;
        let shape = self.conv_shape(filter, form)?;
        if let Some(bias) = bias {
            self.check_same_dtype(bias)?;
        }
        let along_channels =
            |bias: &Self| bias.to_float()?.reshape(&shape[1..2])?.contiguous()?.along(0, shape.len() - 1);
        let bias = bias.map(along_channels).transpose()?;
        forward(&self.to_float()?, &filter.to_float()?, bias.as_ref(), form, &shape)?.cast(self.dtype())
    }

    /// The transpose of [`Self::conv`] with the same filter, into images of these lengths.
    pub fn conv_transpose(&self, filter: &Self, form: &Convolution, lens: &[usize]) -> Result<Self> {
        self.check_same_dtype(filter)?;
        self.check_filter(filter, form, filter.shape().first().copied())?;
        let shape = [&[self.shape()[0], filter.shape()[1] * form.groups], lens].concat();
        input_gradient(&self.to_float()?, &filter.to_float()?, form, &shape)?.cast(self.dtype())
    }

    /// The sum or the maximum of each window, into images of these lengths. Padding takes no part.
    pub fn pool(&self, how: Reducer, windows: &[Window], lens: &[usize]) -> Result<Self> {
        self.check_windows(windows)?;
        ensure!(matches!(how, Reducer::Sum | Reducer::Max), "pooling takes a sum or a maximum");
        let keeps_bytes = how == Reducer::Max && self.has_bytes() && !self.requires_grad();
        let x = if keeps_bytes { self.channels_last() } else { self.to_real()?.channels_last() }?;
        let windows = Windows::from_slice(windows);
        let layout = Layout::channels_last(&[&self.shape()[..2], lens].concat())?;
        let y = Self::apply(Primitive::Pool(windows.clone(), how), &[&x], x.dtype(), layout)?;
        let y = y.with_derivative(&[&x], if how == Reducer::Max { Keep::All } else { Keep::Nothing }, move |call| {
            let grad = call.grad(0)?.channels_last()?;
            let layout = Layout::channels_last(call.shape(0))?;
            let primitive = Primitive::PoolGradient(windows.clone(), how);
            if how == Reducer::Max {
                let x = call.input(0).detach();
                let y = call.output(0).detach();
                let routed = Self::apply(primitive, &[&grad, &x, &y], grad.dtype(), layout)?;
                let windows = windows.clone();
                return Ok(grads![routed.with_derivative(&[&grad], Keep::Nothing, move |call| {
                    Ok(grads![at_maxima(&call.grad(0)?, &x, &y, &windows)?])
                })]);
            }
            let spread = Self::apply(primitive, &[&grad], grad.dtype(), layout)?;
            let windows = windows.clone();
            Ok(grads![spread.with_derivative(&[&grad], Keep::Nothing, move |call| {
                Ok(grads![call.grad(0)?.pool(how, &windows, &call.shape(0)[2..])?])
            })])
        });
        y.cast(self.dtype())
    }
}

/// For each window of `x`, whose maxima are `y`, the element of `values` that lies where its first maximum does.
fn at_maxima(values: &Tensor, x: &Tensor, y: &Tensor, windows: &[Window]) -> Result<Tensor> {
    // The position of each tap of each window. One in the padding repeats the nearest pixel, which changes no maximum.
    let mut positions = Tensor::iota(x.shape()[2..].iter().product())?.reshape(&x.shape()[2..])?;
    for (axis, window) in windows.iter().enumerate().rev() {
        let starts = Tensor::iota(y.shape()[2 + axis])?.expand_dims(1)?;
        let taps = starts.zip(&Tensor::iota(window.size)?, |output, tap| {
            output * window.stride as i64 + tap * window.dilation as i64 - window.pad as i64
        })?;
        positions = positions.take(axis, &taps, Bounds::Clip)?;
    }
    let outputs_first: Shape = (0..2 * windows.len()).step_by(2).chain((1..2 * windows.len()).step_by(2)).collect();
    let positions = positions.permute(&outputs_first)?.flatten_from(windows.len())?;

    let taps_of = |image: &Tensor| image.flatten_from(2)?.take(2, &positions, Bounds::Clip);
    let candidates = taps_of(x)?;
    let last = y.rank();
    let winners = candidates.argsort(last, true, 1)?;
    let [maxima, picked] = [candidates, taps_of(values)?].map(|taps| taps.take_along(last, &winners, Bounds::Clip));
    // A window that lies wholly in the padding has no maximum of the image's.
    map([&picked?.squeeze(last)?, &maxima?.squeeze(last)?, y], |[picked, maximum, y]| maximum.gt(y).select(0.0, picked))
}

// The three functions below are one trilinear form, so that the gradients of each are the other two.

fn forward(x: &Tensor, filter: &Tensor, bias: Option<&Tensor>, form: &Convolution, shape: &[usize]) -> Result<Tensor> {
    let x = x.channels_last()?;
    let form = form.clone();
    let inputs: SmallVec<[_; 3]> = [&x, filter].into_iter().chain(bias).collect();
    let primitive = Primitive::Conv(form.clone(), x.accumulator(bias));
    let y = Tensor::apply(primitive, &inputs, x.dtype(), Layout::channels_last(shape)?)?;
    Ok(y.with_derivative(&inputs, Keep::Only(&[0, 1]), move |call| {
        let dy = call.grad(0)?.channels_last()?;
        let pixels: Shape = (0..dy.rank()).filter(|&axis| axis != 1).collect();
        Ok(grads![
            call.if_needed(0, || input_gradient(&dy, &call.input(1), &form, call.shape(0)))?,
            call.if_needed(1, || filter_gradient(&call.input(0), &dy, &form, call.shape(1)))?,
            call.if_needed(2, || dy.sum(&pixels)?.reshape(call.shape(2)))?,
        ])
    }))
}

fn input_gradient(dy: &Tensor, filter: &Tensor, form: &Convolution, shape: &[usize]) -> Result<Tensor> {
    let dy = dy.channels_last()?;
    let form = form.clone();
    let primitive = Primitive::ConvInputGradient(form.clone(), dy.accumulator(None));
    let dx = Tensor::apply(primitive, &[&dy, filter], dy.dtype(), Layout::channels_last(shape)?)?;
    Ok(dx.with_derivative(&[&dy, filter], Keep::Inputs, move |call| {
        let x = call.grad(0)?.channels_last()?;
        Ok(grads![
            call.if_needed(0, || forward(&x, &call.input(1), None, &form, call.shape(0)))?,
            call.if_needed(1, || filter_gradient(&x, &call.input(0), &form, call.shape(1)))?,
        ])
    }))
}

fn filter_gradient(x: &Tensor, dy: &Tensor, form: &Convolution, shape: &[usize]) -> Result<Tensor> {
    let x = x.channels_last()?;
    let dy = dy.channels_last()?;
    let form = form.clone();
    let layout = Layout::ordered(shape, (2..shape.len()).chain([1, 0]))?;
    let dw =
        Tensor::apply(Primitive::ConvFilterGradient(form.clone(), x.dtype().real()), &[&x, &dy], x.dtype(), layout)?;
    Ok(dw.with_derivative(&[&x, &dy], Keep::Inputs, move |call| {
        let filter = call.grad(0)?;
        Ok(grads![
            call.if_needed(0, || input_gradient(&call.input(1), &filter, &form, call.shape(0)))?,
            call.if_needed(1, || forward(&call.input(0), &filter, None, &form, call.shape(1)))?,
        ])
    }))
}
