//! The CPU as a [`Device`]: which kernel runs each operation.

use std::sync::Arc;

use remx_ir::composite::Resampling;
use remx_ir::{Composite, DType, Node, Operation, Plan, Primitive, Result, Support, with_real};
use remx_kernels::{simd, softmax, spmm};
use remx_runtime::{Buffer, Device, DeviceId, Executable, Operand, Output};

use crate::integer::{self, is_byte};
use crate::resize::{area, bilinear};
use crate::widen::{with_real_weights, with_reals};
use crate::{
    attention, chains, cross_entropy, folding, gemm, image, indexing, map, movement, normalize, optimizer, random,
    reduce, resize, scan, sort,
};

/// The host. Its kernels run on the calling thread and the pool, and are done when they return.
pub struct Cpu;

// SAFETY: each kernel writes the whole of its outputs, and is tested against a reference for all their elements.
unsafe impl Device for Cpu {
    fn id(&self) -> DeviceId {
        DeviceId::Cpu
    }

    fn name(&self) -> &str {
        simd::name()
    }

    fn supports(&self, node: &Node) -> Support {
        let has_kernel = match &node.operation {
            Operation::Host(_) => return Support::Host,
            Operation::Primitive(primitive) => gemm::accepts_epilogue(primitive, node),
            Operation::Composite(composite) => match composite {
                Composite::Normalize { axes, .. } => normalize::supports(axes, &node.inputs),
                Composite::Attention(_) | Composite::SoftmaxCrossEntropy { .. } => true,
                Composite::SpMM | Composite::OptimizerStep(_) => true,
                &Composite::Resize { method, size } => resize::supports(method, &node.inputs[0].layout, size),
                // Its decomposition fuses into as few passes as a kernel would make.
                Composite::RnnCell(_) => false,
            },
            Operation::Gradient(gradient) => match &gradient.of {
                Composite::Attention(_) => attention::supports_gradient(node),
                Composite::Normalize { axes, .. } => {
                    gradient.given[..] == [0] && normalize::supports(axes, &node.inputs)
                }
                Composite::SoftmaxCrossEntropy { .. } => true,
                &Composite::Resize { method: method @ Resampling::Area, size } => {
                    resize::supports(method, &node.outputs[0].layout, size)
                }
                _ => false,
            },
        };
        if has_kernel { Support::Native } else { Support::Decomposed }
    }

    fn compile(&'static self, plan: Arc<Plan>) -> Result<Box<dyn Executable>> {
        Ok(folding::compile(plan, chains::compile))
    }

    fn launch(&'static self, operation: &Operation, inputs: &[Operand], outputs: &mut [Output]) -> Result<bool> {
        match operation {
            // The commonest kernel on small arrays does not pay for the stack frame of all the others.
            Operation::Primitive(Primitive::Map(program, wide)) => {
                map::run(program, *wide, inputs, outputs).map(|()| true)
            }
            Operation::Primitive(primitive) => launch_primitive(primitive, inputs, outputs).map(|()| true),
            Operation::Composite(composite) => launch_composite(composite, inputs, outputs),
            Operation::Gradient(gradient) => launch_gradient(&gradient.of, &gradient.wanted, inputs, outputs),
            Operation::Host(_) => Ok(false),
        }
    }

    unsafe fn allocate(&'static self, bytes: usize) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::uninit(DType::U8, bytes) }
    }

    fn upload(&'static self, bytes: &[u8]) -> Result<Buffer> {
        Buffer::copy_of(bytes)
    }

    fn download(&self, from: &Buffer, to: &mut [u8]) -> Result {
        to.copy_from_slice(from.as_slice());
        Ok(())
    }
}

#[inline(never)]
fn launch_primitive(primitive: &Primitive, inputs: &[Operand], outputs: &mut [Output]) -> Result {
    use Primitive::*;
    #[cfg(target_arch = "x86_64")]
    if crate::bf16::try_launch(primitive, inputs, &mut outputs[0])? {
        return Ok(());
    }
    let dtype = outputs[0].dtype;
    match primitive {
        Map(program, wide) => map::run(program, *wide, inputs, outputs)?,
        Reduce(program, how, shape) => with_wide!(dtype, T => reduce::run::<T>(program, *how, shape, inputs, outputs))?,
        Copy => movement::assign(outputs[0].layout, &inputs[0], &mut outputs[0])?,
        Assign(part) => movement::assign(part, &inputs[0], &mut outputs[0])?,
        Concat(axis) => movement::concat(*axis, inputs, &mut outputs[0])?,
        Scan(how) => with_wide!(dtype, T => scan::run::<T>(*how, &inputs[0], &mut outputs[0])),
        Sort { descending } => sort::run(*descending, &inputs[0], &mut outputs[0])?,
        Gather(bounds) => indexing::gather(*bounds, &inputs[0], &inputs[1], &mut outputs[0])?,
        &Scatter { bounds, add, len } => indexing::scatter(bounds, add, len, inputs, &mut outputs[0])?,
        &CheckIndices { len, from_end } => indexing::check(len, from_end, inputs[0].values(), outputs[0].values())?,
        Gemm(sums) if is_byte(inputs[0].dtype) => integer::gemm(sums, inputs, &mut outputs[0])?,
        Conv(form, sums) if is_byte(inputs[0].dtype) => integer::conv(form, sums, inputs, &mut outputs[0])?,
        Pool(windows, _) if is_byte(dtype) => integer::max_pool(windows, &inputs[0], &mut outputs[0])?,
        Gemm(sums) => with_real_weights(
            inputs,
            outputs,
            |inputs, outputs| with_real!(sums.dtype, T => gemm::run::<T>(&sums.epilogue, inputs, &mut outputs[0])),
        )?,
        Conv(form, sums) => with_real_weights(
            inputs,
            outputs,
            |inputs, outputs| with_real!(sums.dtype, T => image::conv::<T>(form, &sums.epilogue, inputs, &mut outputs[0])),
        )?,
        ConvInputGradient(form, sums) => with_reals(
            inputs,
            outputs,
            |inputs, outputs| with_real!(sums.dtype, T => image::conv_input_gradient::<T>(form, &sums.epilogue, inputs, &mut outputs[0])),
        )?,
        ConvFilterGradient(form, sums) => with_reals(
            inputs,
            outputs,
            |inputs, outputs| with_real!(*sums, T => image::conv_filter_gradient::<T>(form, inputs, &mut outputs[0])),
        )?,
        Pool(windows, how) => with_real!(dtype, T => image::pool::<T>(windows, *how, &inputs[0], &mut outputs[0]))?,
        PoolGradient(windows, how) => {
            with_real!(dtype, T => image::pool_gradient::<T>(windows, *how, inputs, &mut outputs[0]))?
        }
        Softmax { log } => {
            with_real!(dtype, T => softmax::rows::<T>(inputs[0].values(), inputs[0].row_len(), *log, outputs[0].values()))
        }
        Iota => outputs[0].values::<i64>().iter_mut().zip(0..).for_each(|(to, count)| *to = count),
        Random(distribution) => random::fill(*distribution, inputs[0].values(), &mut outputs[0]),
    }
    Ok(())
}

#[inline(never)]
fn launch_composite(composite: &Composite, inputs: &[Operand], outputs: &mut [Output]) -> Result<bool> {
    let real = outputs[0].dtype.real();
    match composite {
        Composite::Attention(attention) => with_reals(
            &inputs[..3],
            outputs,
            |factors, outputs| with_real!(real, T => attention::forward::<T>(attention, factors, &inputs[3..], &mut outputs[0])),
        )?,
        Composite::Normalize { eps, .. } => with_reals(
            inputs,
            outputs,
            |inputs, outputs| with_real!(real, T => normalize::forward::<T>(*eps, inputs, outputs)),
        )?,
        &Composite::SoftmaxCrossEntropy { bounds, negated } => {
            with_real!(real, T => cross_entropy::forward::<T>(bounds, negated, inputs, &mut outputs[0]))?
        }
        Composite::SpMM => with_real!(real, T => {
            let [starts, columns] = [0, 1].map(|input| inputs[input].values());
            let width = inputs[3].shape()[1..].iter().product();
            spmm::multiply::<T>(starts, columns, inputs[2].values(), inputs[3].values(), width, outputs[0].values())
        }),
        Composite::OptimizerStep(step) => optimizer::run(step, inputs, outputs)?,
        Composite::Resize { method: Resampling::Area, .. } => {
            with_real!(real, T => area::forward::<T>(&inputs[0], &mut outputs[0]))?
        }
        &Composite::Resize { method, .. } => {
            with_real!(real, T => bilinear::forward::<T>(method, &inputs[0], &mut outputs[0]))?
        }
        Composite::RnnCell(_) => return Ok(false),
    }
    Ok(true)
}

#[inline(never)]
fn launch_gradient(of: &Composite, wanted: &[usize], inputs: &[Operand], outputs: &mut [Output]) -> Result<bool> {
    let real = inputs[0].dtype.real();
    match of {
        Composite::Attention(attention) => {
            let last = inputs.len() - 1;
            with_reals(
                &[inputs[0], inputs[1], inputs[2], inputs[last]],
                outputs,
                |factors, outputs| with_real!(real, T => attention::backward::<T>(attention, factors, &inputs[3..last], wanted, outputs)),
            )?
        }
        Composite::Normalize { eps, .. } => with_reals(
            inputs,
            outputs,
            |inputs, outputs| with_real!(real, T => normalize::backward::<T>(*eps, inputs, wanted, outputs)),
        )?,
        &Composite::SoftmaxCrossEntropy { bounds, negated } => {
            with_real!(real, T => cross_entropy::backward::<T>(bounds, negated, inputs, &mut outputs[0]))?
        }
        Composite::Resize { method: Resampling::Area, .. } => {
            with_real!(real, T => area::backward::<T>(&inputs[1], &mut outputs[0]))?
        }
        _ => return Ok(false),
    }
    Ok(true)
}
