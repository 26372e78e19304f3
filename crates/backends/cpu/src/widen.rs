//! 16-bit floats for kernels that compute in `f32`. They are converted on the way in and on the way out.

use remx_ir::{DType, Layout, Program, Result};
use remx_runtime::{Buffer, Operand, Output};

use crate::map;

pub fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Runs a kernel with `F32` in the place of each input and output that has 16 bits.
#[inline]
pub fn with_reals(
    inputs: &[Operand],
    outputs: &mut [Output],
    kernel: impl Fn(&[Operand], &mut [Output]) -> Result,
) -> Result {
    let has_halves =
        inputs.iter().any(|input| is_half(input.dtype)) || outputs.iter().any(|output| is_half(output.dtype));
    if has_halves { run_on_copies(inputs, outputs, &kernel) } else { kernel(inputs, outputs) }
}

/// [`with_reals`] for a kernel whose second input may be a weight. A weight's wide copy is kept, and with it whatever
/// the kernel packs from that.
#[inline]
pub fn with_real_weights(
    inputs: &[Operand],
    outputs: &mut [Output],
    kernel: impl Fn(&[Operand], &mut [Output]) -> Result,
) -> Result {
    if is_half(inputs[1].dtype) {
        run_on_kept_copy(inputs, outputs, &kernel)
    } else {
        with_reals(inputs, outputs, kernel)
    }
}

type Kernel<'a> = &'a dyn Fn(&[Operand], &mut [Output]) -> Result;

fn run_on_kept_copy(inputs: &[Operand], outputs: &mut [Output], kernel: Kernel) -> Result {
    let weights = &inputs[1];
    let kept = weights.buffer.derived((weights.start, weights.layout.clone()), || widened(weights))?;
    let mut inputs = inputs.to_vec();
    if let Some((buffer, layout)) = kept.as_deref() {
        inputs[1] = Operand { dtype: DType::F32, layout, buffer, start: 0 };
    }
    run_on_copies(&inputs, outputs, kernel)
}

fn run_on_copies(inputs: &[Operand], outputs: &mut [Output], kernel: Kernel) -> Result {
    let copies = inputs.iter().map(|input| is_half(input.dtype).then(|| widened(input)).transpose());
    let copies = copies.collect::<Result<Vec<_>>>()?;
    let mut wide_inputs = inputs.to_vec();
    for (input, copy) in wide_inputs.iter_mut().zip(&copies) {
        if let Some((buffer, layout)) = copy {
            *input = Operand { dtype: DType::F32, layout, buffer, start: 0 };
        }
    }

    // SAFETY: a kernel writes the whole of its outputs.
    let wide = |output: &Output| unsafe { Buffer::uninit(DType::F32, output.layout.size()) };
    let room = |output: &Output| is_half(output.dtype).then(|| wide(output)).transpose();
    let mut results = outputs.iter().map(room).collect::<Result<Vec<_>>>()?;
    let mut wide_outputs = Vec::new();
    for (output, result) in outputs.iter_mut().zip(&mut results) {
        wide_outputs.push(match result {
            Some(buffer) => Output { dtype: DType::F32, buffer, ..*output },
            None => Output { buffer: output.buffer, ..*output },
        });
    }
    kernel(&wide_inputs, &mut wide_outputs)?;

    for (output, result) in outputs.iter_mut().zip(&results) {
        if let Some(buffer) = result {
            convert(&Operand { dtype: DType::F32, layout: output.layout, buffer, start: 0 }, output)?;
        }
    }
    Ok(())
}

/// A copy in `F32`, with its axes in the same order. What is broadcast stays so.
fn widened(input: &Operand) -> Result<(Buffer, Layout)> {
    let shape = input.layout.axes().map(|(len, stride)| if stride == 0 { len.min(1) } else { len }).collect();
    let distinct = Layout { shape, ..input.layout.clone() };
    let packed = Layout::ordered(&distinct.shape, distinct.order().into_iter())?;
    // SAFETY: the conversion writes every element.
    let mut buffer = unsafe { Buffer::uninit(DType::F32, packed.size()) }?;
    let mut output = Output { dtype: DType::F32, layout: &packed, buffer: &mut buffer, holds: None };
    convert(&Operand { layout: &distinct, ..*input }, &mut output)?;
    Ok((buffer, packed.broadcast_to(input.shape())?))
}

fn convert(from: &Operand, to: &mut Output) -> Result {
    map::run(&Program::identity(), DType::F32, &[*from], std::slice::from_mut(to))
}
