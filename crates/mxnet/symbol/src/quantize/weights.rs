//! The arithmetic on parameters: `int8` weights with their scales, and BatchNorm as a scale and a shift.

use remx_tensor::primitive::Reducer;
use remx_tensor::{DType, Op, Result, Slice, Tensor, ensure, interrupt, invalid, map, map_many, map_to};

use super::rounding::{self, MAX_ERROR};
use super::{BY_CHANNEL, CONV, EMBEDDING, Parameters, SUFFIX};
use crate::Symbol;

/// The `int8` weights that a graph from [`quantize_layers`](super::quantize_layers) reads, and their scales. Those that
/// are among the parameters already are left out.
pub fn quantize_weights(graph: &Symbol, parameters: &Parameters) -> Result<Parameters> {
    let mut made = Parameters::new();
    for node in graph.nodes() {
        let (Some(op), [_, weight, scale, ..]) = (&node.op, &node.inputs[..]) else { continue };
        let name = &weight.node.name;
        let (Some(by_channel), Some(source)) = (weight.node.attr(BY_CHANNEL), name.strip_suffix(SUFFIX)) else {
            continue;
        };
        if made.contains_key(name) || parameters.contains_key(name) {
            continue;
        }
        interrupt::check()?;
        let real = parameters.get(source).ok_or_else(|| invalid!("'{source}' is not among the parameters"))?;
        let is_finite = largest_magnitudes(real, true)?.to_vec::<f32>()?.iter().all(|reach| reach.is_finite());
        ensure!(is_finite, "'{source}', the weight of layer '{}', holds NaN or infinity", node.name);
        let [integers, steps] = quantize(op, real, by_channel == "true")?;
        made.insert(name.clone(), integers);
        made.insert(scale.node.name.clone(), steps);
    }
    Ok(made)
}

/// Whether a layer is a convolution of images whose channels come second.
pub fn has_channels_second(op: &Op) -> bool {
    op.name() == CONV && !op.attrs().text("layout").is_some_and(|layout| layout.ends_with('C'))
}

/// A layer's weight, with its inputs along the last axis.
fn inputs_last(op: &Op, weight: &Tensor) -> Result<Tensor> {
    if has_channels_second(op) { weight.move_axis(1, weight.rank() - 1) } else { Ok(weight.clone()) }
}

/// What each output of a layer loses on average by the rounding of its weight, which its bias can give back. `means`
/// are those of its data along the second axis and along the last. There is none unless each input has a mean.
pub fn mean_rounding_error(
    op: &Op,
    real: &Tensor,
    integers: &Tensor,
    steps: &Tensor,
    means: &[Vec<f32>; 2],
) -> Result<Option<Tensor>> {
    let means = &means[usize::from(!has_channels_second(op))];
    let errors = map([real, integers, &steps.along(0, real.rank())?], |[real, integer, step]| real - integer * step)?;
    let errors = inputs_last(op, &errors)?;
    let outputs = errors.shape()[0];
    let inputs = errors.shape()[errors.rank() - 1];
    let groups = op.attrs().get::<usize>("num_group")?.unwrap_or(1);
    if Some(means.len()) != groups.checked_mul(inputs) || !outputs.is_multiple_of(groups) {
        return Ok(None);
    }
    let errors = errors.reshape(&[groups, outputs / groups, errors.size() / outputs / inputs, inputs])?;
    let means = Tensor::from_slice(means, &[groups, 1, 1, inputs])?;
    errors.mul(&means)?.sum(&[2, 3])?.flatten().map(Some)
}

fn quantize(op: &Op, weight: &Tensor, by_channel: bool) -> Result<[Tensor; 2]> {
    let by_tap = inputs_last(op, weight)?;
    let mut steps = largest_magnitudes(weight, by_channel)?.map(|reach| reach / 127.0)?;
    let inputs = by_tap.shape()[by_tap.rank() - 1];
    let groups = op.attrs().get::<usize>("num_group")?.unwrap_or(1);
    if inputs > 1 || groups == 1 {
        // The taps along the width are one run of inputs, unless they lie apart.
        let runs = if groups == 1 && by_tap.rank() > 2 { by_tap.flatten_from(by_tap.rank() - 2)? } else { by_tap };
        // Rounding adds less than four errors to a sum of four, which has to stay under 129.
        let room = f64::from(129.0 - 4.0 * MAX_ERROR);
        let roomy = largest_magnitudes(&sums_of_four(&runs)?, by_channel)?.map(|reach| reach / room)?;
        steps = steps.zip(&roomy, |step, roomy| step.max(roomy))?;
    }
    let in_steps = weight.zip(&steps.along(0, weight.rank())?, |x, step| step.select(x / step, 0.0))?;
    Ok([round(op, &in_steps)?, steps])
}

fn round(op: &Op, weight: &Tensor) -> Result<Tensor> {
    // The elements of an embedding are not summed, so each is best at its nearest.
    if op.name() == EMBEDDING {
        return map_to(DType::I8, [weight], |[x]| x.clamp(-127.0, 127.0).round_even());
    }
    let input_axis = if has_channels_second(op) { 1 } else { weight.rank() - 1 };
    let by_input = weight.move_axis(input_axis, 1)?;
    let shape = by_input.shape();
    let len = by_input.size() / shape[0];
    let mut integers = vec![0; by_input.size()];
    for (weights, integers) in by_input.to_vec::<f32>()?.chunks(len).zip(integers.chunks_mut(len)) {
        rounding::round(weights, len / shape[1], integers);
    }
    Tensor::from_slice(&integers, shape)?.move_axis(1, input_axis)?.contiguous()
}

/// For each eight weights along the last axis, the largest total of one sign among 0, 1, 4 and 5, or among the rest.
///
/// The fastest kernel for AVX2 sums those products in 16 bits, and is chosen if no such total is above 128. Making that
/// room costs the weights up to one bit, and less the more their largest stands out.
fn sums_of_four(runs: &Tensor) -> Result<Tensor> {
    let last = runs.rank() - 1;
    let len = runs.shape()[last];
    let mut padded = runs.clone();
    if !len.is_multiple_of(8) {
        let shape = [&runs.shape()[..last], &[len.next_multiple_of(8)]].concat();
        padded = runs.embed(&shape, &runs.slices_along(last, Slice::range(0, len)))?;
    }
    let channels = runs.shape()[0];
    let places = padded.reshape(&[channels, padded.size() / channels / 8, 8])?.split(2, [1; 8])?;
    map(std::array::from_fn(|place| &places[place]), |[a, b, c, d, e, f, g, h]| {
        let [first, second] = [[a, b, e, f], [c, d, g, h]]
            .map(|[w, x, y, z]| (w.abs() + x.abs() + y.abs() + z.abs() + (w + x + y + z).abs()) * 0.5);
        first.max(second)
    })
}

/// For each position along the first axis, the largest magnitude there, or else that of the whole tensor.
pub fn largest_magnitudes(x: &Tensor, by_channel: bool) -> Result<Tensor> {
    let axes: Vec<_> = (usize::from(by_channel)..x.rank()).collect();
    let largest = x.map(|x| x.abs())?.reduce(Reducer::Max, &axes)?;
    largest.flatten()?.broadcast_to(&[x.shape()[x.axis(0)?]])?.compact()
}

/// The factor and the term that a `BatchNorm` applies in inference, from its gamma, beta, mean and variance.
pub fn batch_norm_as_affine(op: &Op, vectors: &[Tensor]) -> Result<[Tensor; 2]> {
    let eps = op.attrs().get::<f64>("eps")?.unwrap_or(0.001);
    let fix_gamma = op.attrs().get("fix_gamma")?.unwrap_or(true);
    map_many(std::array::from_fn(|at| &vectors[at]), |[gamma, beta, mean, variance]| {
        let factor = if fix_gamma { gamma.lift(1.0) } else { gamma } / (variance + eps).sqrt();
        [factor, beta - mean * factor]
    })
}
