//! GEMM and convolution on the CPU's own instructions for bfloat16.

use remx_ir::epilogue::Affine;
use remx_ir::primitive::Convolution;
use remx_ir::{DType, Primitive, Result, invalid};
use remx_kernels::conv::bf16 as conv;
use remx_kernels::gemm::Epilogue;
use remx_kernels::gemm::bf16::{Floats, FloatsMut, Packed, Place, Sink, is_available, matmul};
use remx_kernels::pool::Disjoint;
use remx_kernels::{Aligned, bf16};
use remx_runtime::{Operand, Output};

use crate::gemm::{Batch, for_each_in_batch};
use crate::image::{filter, sizes};

/// Below these sizes most of a panel would be padding, or packing would be most of the work.
const MIN_N: usize = 8;
const MIN_WORK: usize = 1 << 13;

/// Runs a GEMM or a pass of a convolution, unless its operands are better widened to `f32`.
pub fn try_launch(primitive: &Primitive, inputs: &[Operand], out: &mut Output) -> Result<bool> {
    let is_taken = |dtype| matches!(dtype, DType::BF16 | DType::F32);
    let has_factors = inputs.len() >= 2 && inputs[..2].iter().all(|factor| factor.dtype == DType::BF16);
    if !has_factors || !is_available() || !is_taken(out.dtype) || !inputs.iter().all(|input| is_taken(input.dtype)) {
        return Ok(false);
    }
    match primitive {
        Primitive::Gemm(_) => gemm(primitive, inputs, out),
        Primitive::Conv(form, _) => forward(form, primitive, inputs, out),
        Primitive::ConvInputGradient(form, _) => {
            let sizes = sizes(form, out.shape(), inputs[0].shape());
            if !conv::suits_input_gradient(&sizes) {
                return Ok(false);
            }
            let terms = Terms::of(primitive, inputs, out)?;
            conv::input_gradient(&sizes, inputs[0].values(), filter(&inputs[1]), &mut terms.sink_into(out))?;
            Ok(true)
        }
        Primitive::ConvFilterGradient(form, _) => {
            let sizes = sizes(form, inputs[0].shape(), inputs[1].shape());
            if !conv::suits_weight_gradient(&sizes) {
                return Ok(false);
            }
            conv::weight_gradient(
                &sizes,
                inputs[0].values(),
                inputs[1].values(),
                &mut Terms::default().sink_into(out),
            )?;
            Ok(true)
        }
        _ => Ok(false),
    }
}

fn gemm(primitive: &Primitive, inputs: &[Operand], out: &mut Output) -> Result<bool> {
    let [lhs, rhs] = [0, 1].map(|side| Batch::of(&inputs[side]));
    let [lhs_data, rhs_data] = [0, 1].map(|side| inputs[side].buffer.as_slice::<u16>());
    let batch = lhs.count();
    let [m, k] = lhs.size();
    let [_, n] = rhs.size();
    let work = m.saturating_mul(k).saturating_mul(n);
    if batch == 0 || n < MIN_N || work < MIN_WORK {
        return Ok(false);
    }
    let terms = Terms::of(primitive, inputs, out)?;
    let pack = |index: usize| Packed::new(&rhs.matrix(rhs_data, index));
    let kept = if batch == 1 {
        inputs[1].buffer.derived((inputs[1].start, rhs.axes, DType::BF16), || Ok(pack(0)?))?
    } else {
        None
    };

    let dtype = out.dtype;
    let bytes = m * n * dtype.size();
    let out = Disjoint::new(out.buffer.as_mut_slice::<u8>());
    for_each_in_batch(batch, work, |index| {
        // SAFETY: each GEMM runs once, into its own matrix.
        let mut sink = terms.sink(dtype, unsafe { out.slice(index * bytes, bytes) }, index * m * n);
        let rhs = match &kept {
            Some(kept) => &**kept,
            None => &pack(index)?,
        };
        matmul(&lhs.matrix(lhs_data, index), rhs, &mut sink, &Place::row_major(m, n))
    })?;
    Ok(true)
}

fn forward(form: &Convolution, primitive: &Primitive, inputs: &[Operand], out: &mut Output) -> Result<bool> {
    let x = &inputs[0];
    let weights = &inputs[1];
    let sizes = sizes(form, x.shape(), out.shape());
    if !conv::suits_forward(&sizes) {
        return Ok(false);
    }
    let pack = || Ok(conv::Weights::new(&sizes, filter(weights))?);
    let kept = weights.buffer.derived((sizes.groups, weights.start, weights.layout.clone(), DType::BF16), pack)?;
    let packed = match &kept {
        Some(kept) => &**kept,
        None => &pack()?,
    };
    conv::forward(&sizes, x.values(), packed, &mut Terms::of(primitive, inputs, out)?.sink_into(out))?;
    Ok(true)
}

/// The operands of an epilogue, with its vectors in `f32`.
#[derive(Default)]
struct Terms<'a> {
    affine: Affine,
    scale: Option<Aligned<f32>>,
    shift: Option<Aligned<f32>>,
    residual: Option<Operand<'a>>,
}

impl<'a> Terms<'a> {
    fn of(primitive: &Primitive, inputs: &[Operand<'a>], out: &Output) -> Result<Self> {
        let Some(sums) = primitive.accumulator() else { return Ok(Self::default()) };
        let channel_axis = primitive.channel_axis(out.shape().len());
        let affine = Affine::of(&sums.epilogue, |input| inputs[1 + input].layout, out.layout, channel_axis);
        let affine = affine.ok_or_else(|| invalid!("the CPU has no kernel for the epilogue {}", sums.epilogue))?;
        let channels = out.shape()[channel_axis];
        let vector = |input: usize| match elements(&inputs[1 + input], 0, channels) {
            Floats::F32(values) => Aligned::copy_of(values),
            Floats::Bf16(values) => {
                let mut wide = Aligned::zeroed(channels)?;
                bf16::widen(values, &mut wide);
                Ok(wide)
            }
        };
        Ok(Self {
            affine,
            scale: affine.scale.map(vector).transpose()?,
            shift: affine.shift.map(vector).transpose()?,
            residual: affine.residual.map(|input| inputs[1 + input]),
        })
    }

    /// The sink for some bytes of the output, which start at its element `first`.
    fn sink<'s>(&'s self, dtype: DType, bytes: &'s mut [u8], first: usize) -> Sink<'s> {
        let epilogue = Epilogue {
            scale: self.scale.as_deref(),
            shift: self.shift.as_deref(),
            residual: None,
            gates: self.affine.gates,
            clamp: self.affine.clamp.map(|(low, high)| (low as f32, high as f32)),
        };
        let residual = self.residual.map(|residual| elements(&residual, first, bytes.len() / dtype.size()));
        let out = match dtype {
            DType::BF16 => FloatsMut::Bf16(bytemuck::cast_slice_mut(bytes)),
            _ => FloatsMut::F32(bytemuck::cast_slice_mut(bytes)),
        };
        Sink::new(epilogue, residual, out)
    }

    fn sink_into<'s>(&'s self, out: &'s mut Output) -> Sink<'s> {
        self.sink(out.dtype, out.buffer.as_mut_slice(), 0)
    }
}

/// Some elements of an operand without gaps.
fn elements<'a>(operand: &Operand<'a>, first: usize, len: usize) -> Floats<'a> {
    let range = operand.start + first..operand.start + first + len;
    match operand.dtype {
        DType::BF16 => Floats::Bf16(&operand.buffer.as_slice()[range]),
        _ => Floats::F32(&operand.buffer.as_slice()[range]),
    }
}
