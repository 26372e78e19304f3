//! Random numbers as tensors. Each call takes one key, and each element a stream of its own under that key, so that a
//! result depends neither on the threads nor on whether it was compiled. No gradient flows through any of them.

use std::collections::HashMap;
use std::fmt::Debug;

use remx_kernels::random::{self as kernels, Stream};
use remx_tensor::primitive::Distribution;

use crate::domain::Domain;
use crate::host::LoopBody;
use crate::prelude::*;

/// Fills an array, each element from its own stream and its position. `draw` also sees the `F64` inputs whole.
fn fill<A: Debug + Send + Sync + 'static, T: Element>(
    name: &'static str,
    attrs: A,
    shape: &[usize],
    inputs: &[&Tensor],
    draw: fn(&A, &mut Stream, usize, &[&[f64]]) -> T,
) -> Result<Tensor> {
    let mut all = vec![random::key()?];
    for input in inputs {
        all.push(input.detach().cast(DType::F64)?);
    }
    let all: Vec<_> = all.iter().collect();
    let filled =
        Tensor::host(name, LoopBody { attrs, run: draw }, &all, &[(T::DTYPE, shape)], |body, inputs, outputs| {
            let key = inputs[0].values();
            let inputs: Vec<_> = inputs[1..].iter().map(Operand::values).collect();
            kernels::fill(key, outputs[0].values::<T>(), |stream, at| (body.run)(&body.attrs, stream, at, &inputs));
            Ok(())
        })?;
    Ok(filled[0].clone())
}

/// One `F64` sample for each element of a shape, to which the parameters broadcast.
pub(crate) fn each<const N: usize>(
    name: &'static str,
    shape: &[usize],
    parameters: [&Tensor; N],
    draw: fn(&mut Stream, [f64; N]) -> f64,
) -> Result<Tensor> {
    // A single number is read in place, and not written out for every element.
    let spread = |x: &&Tensor| x.broadcast_to(shape).map(|all| if x.size() == 1 { (*x).clone() } else { all });
    let parameters = parameters.iter().map(spread).collect::<Result<Vec<_>>>()?;
    let parameters: Vec<_> = parameters.iter().collect();
    fill(name, LoopBody { attrs: (), run: draw }, shape, &parameters, |body, stream, at, inputs| {
        (body.run)(stream, std::array::from_fn(|input| *inputs[input].get(at).unwrap_or(&inputs[input][0])))
    })
}

/// Samples of the exponential distribution with a mean of one, in the real type that suits `dtype`.
pub(crate) fn exponential(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    random::sample(Distribution::Uniform, dtype, shape)?.map(|u| -(-u).log1p())
}

/// Samples in `F64` that are uniform between 0 and 1, and never either.
pub(crate) fn open_uniform(shape: &[usize]) -> Result<Tensor> {
    let drawn =
        Tensor::host("sample_open_uniform", (), &[&random::key()?], &[(DType::F64, shape)], |(), inputs, outputs| {
            kernels::open_uniform(inputs[0].values(), outputs[0].values());
            Ok(())
        })?;
    Ok(drawn[0].clone())
}

/// `I64` samples from `low` up to, but not including, `high`.
pub(crate) fn integers(low: i64, high: i64, shape: &[usize]) -> Result<Tensor> {
    ensure!(low < high, "low is {low}, but needs to be less than high, which is {high}");
    let outputs = [(DType::I64, shape)];
    let drawn = Tensor::host("sample_integers", low..high, &[&random::key()?], &outputs, |range, inputs, outputs| {
        kernels::integers(inputs[0].values(), range, outputs[0].values());
        Ok(())
    })?;
    Ok(drawn[0].clone())
}

/// The `I64` numbers below `len` in a random order.
pub(crate) fn permutation(len: usize) -> Result<Tensor> {
    let order =
        Tensor::host("sample_permutation", (), &[&random::key()?], &[(DType::I64, &[len])], |(), inputs, outputs| {
            kernels::permutation(inputs[0].values(), outputs[0].values());
            Ok(())
        })?;
    Ok(order[0].clone())
}

/// `count` distinct `I64` numbers below `len`, in a random order, in time proportional to `count`.
pub(crate) fn distinct(len: usize, count: usize) -> Result<Tensor> {
    if count > len / 8 {
        return permutation(len)?.narrow(0, 0, count);
    }
    let outputs = [(DType::I64, &[count][..])];
    let drawn = Tensor::host("sample_distinct", len, &[&random::key()?], &outputs, |&len, inputs, outputs| {
        let drawn = outputs[0].values::<i64>();
        // The first steps of a shuffle, which notes only the numbers that have moved.
        let mut moved = HashMap::new();
        fallible::reserve_entries(&mut moved, drawn.len())?;
        Stream::for_each(inputs[0].values(), 0..drawn.len(), |at, stream| {
            let other = at + stream.below((len - at) as u64) as usize;
            let displaced = moved.get(&at).copied().unwrap_or(at);
            drawn[at] = moved.insert(other, displaced).unwrap_or(other) as i64;
        });
        Ok(())
    })?;
    Ok(drawn[0].clone())
}

/// Replaces the last axis, of weights, with `count` `I64` positions along it, drawn in proportion to the weights.
pub(crate) fn categorical(weights: &Tensor, count: usize) -> Result<Tensor> {
    let last = weights.axis(-1)?;
    let classes = weights.shape()[last];
    let shape = [&weights.shape()[..last], &[count]].concat();
    ensure!(classes > 0, "there are no outcomes to draw from");
    let inputs = [&weights.detach().to_real()?];
    let outputs = [(DType::F64, weights.shape())];
    let totals = Tensor::host("running_weights", classes, &inputs, &outputs, |&classes, inputs, outputs| {
        let totals = outputs[0].values();
        with_real!(inputs[0].dtype, T => running_totals::<T>(classes, inputs[0].values(), totals))
    })?;
    fill("sample_categorical", [classes, count], &shape, &[&totals[0]], |&[classes, count], stream, at, inputs| {
        let totals = &inputs[0][at / count * classes..][..classes];
        let point = stream.uniform() * totals[classes - 1];
        totals[..classes - 1].partition_point(|&total| total < point) as i64
    })
}

/// Sums along each row of weights, and checks them in the same pass.
fn running_totals<T: Element>(classes: usize, weights: &[T], totals: &mut [f64]) -> Result {
    for (weights, totals) in weights.chunks(classes).zip(totals.chunks_mut(classes)) {
        let mut sum = 0.0;
        for (weight, total) in weights.iter().zip(totals) {
            let weight: f64 = weight.cast();
            if weight < 0.0 {
                return Err(Domain::NotNegative.refusal("a probability", weight));
            }
            sum += weight;
            *total = sum;
        }
        if sum == 0.0 {
            return Err(Domain::Positive.refusal("the sum of the probabilities", sum));
        }
    }
    Ok(())
}
