//! Convolution and pooling of channels-last images.

use std::sync::Arc;

use remx_ir::primitive::{Convolution, Reducer, Window};
use remx_ir::{Element, Program, Result};
use remx_kernels::conv::{Conv, Filter, Prepared};
use remx_kernels::pooling;
use remx_kernels::simd::Real;
use remx_kernels::window::{Axis, Windows};
use remx_runtime::{Operand, Output};

use crate::gemm::epilogue;
use crate::tuning::{self, Pass};

pub fn windows(form: &[Window], input: &[usize], output: &[usize]) -> Windows {
    let mut axes = [Axis::UNIT; 3];
    for (i, &Window { size, stride, dilation, pad }) in form.iter().enumerate() {
        axes[3 - form.len() + i] = Axis { input: input[2 + i], output: output[2 + i], size, stride, dilation, pad };
    }
    Windows { batch: input[0], axes }
}

pub fn sizes(form: &Convolution, input: &[usize], output: &[usize]) -> Conv {
    Conv {
        windows: windows(&form.windows, input, output),
        in_channels: input[1],
        out_channels: output[1],
        groups: form.groups,
    }
}

pub fn filter<'a, T: Element>(weights: &Operand<'a>) -> Filter<'a, T> {
    let strides = &weights.layout.strides;
    let mut taps = [0; 3];
    taps[5 - strides.len()..].copy_from_slice(&strides[2..]);
    Filter { data: weights.buffer.as_slice(), start: weights.start, output: strides[0], input: strides[1], taps }
}

/// What is kept of weights that have been used before.
pub fn prepared<T: Real>(form: &Convolution, weights: &Operand) -> Result<Option<Arc<Prepared<T>>>> {
    weights.buffer.derived((form.groups, weights.start, weights.layout.clone()), || Ok(Prepared::default()))
}

pub fn conv<T: Real + Element>(form: &Convolution, program: &Program, inputs: &[Operand], out: &mut Output) -> Result {
    let x = &inputs[0];
    let weights = &inputs[1];
    let conv = sizes(form, x.shape(), out.shape());
    let filter = filter::<T>(weights);
    let prepared = prepared::<T>(form, weights)?;
    let epilogue = epilogue(program, inputs, out.layout, 1)?;
    tuning::run::<T>(&conv, if prepared.is_some() { Pass::Prepared } else { Pass::Forward }, |algorithm| {
        conv.forward(algorithm, x.values(), filter, prepared.as_deref(), epilogue, out.values())
    })
}

pub fn conv_input_gradient<T: Real + Element>(
    form: &Convolution,
    program: &Program,
    inputs: &[Operand],
    out: &mut Output,
) -> Result {
    let conv = sizes(form, out.shape(), inputs[0].shape());
    let epilogue = epilogue(program, inputs, out.layout, 1)?;
    tuning::run::<T>(&conv, Pass::InputGradient, |algorithm| {
        conv.input_gradient::<T>(algorithm, inputs[0].values(), filter(&inputs[1]), epilogue, out.values())
    })
}

pub fn conv_filter_gradient<T: Real>(form: &Convolution, inputs: &[Operand], out: &mut Output) -> Result {
    let x = &inputs[0];
    let dy = &inputs[1];
    let conv = sizes(form, x.shape(), dy.shape());
    tuning::run::<T>(&conv, Pass::FilterGradient, |algorithm| {
        conv.weight_gradient::<T>(algorithm, x.values(), dy.values(), out.values())
    })
}

pub fn pool<T: Real>(form: &[Window], how: Reducer, x: &Operand, out: &mut Output) -> Result {
    let kernel = if how == Reducer::Max { pooling::max::<T> } else { pooling::sum::<T> };
    Ok(kernel(&windows(form, x.shape(), out.shape()), x.shape()[1], x.values(), out.values())?)
}

pub fn pool_gradient<T: Real>(form: &[Window], how: Reducer, inputs: &[Operand], out: &mut Output) -> Result {
    let windows = windows(form, out.shape(), inputs[0].shape());
    let channels = out.shape()[1];
    let dy = inputs[0].values();
    match how {
        Reducer::Max => {
            pooling::max_gradient::<T>(&windows, channels, inputs[1].values(), inputs[2].values(), dy, out.values())?
        }
        _ => pooling::sum_gradient(&windows, channels, dy, out.values())?,
    }
    Ok(())
}
