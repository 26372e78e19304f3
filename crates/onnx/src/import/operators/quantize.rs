//! Quantisation, and products of integers.

use super::layers::matmul;
use super::limits;
use super::prelude::*;
use super::windows::Conv;

operators! {
    ConvInteger "x w x_zero? w_zero? -> int32" Conv = |own, call| {
        integer_conv(own, [&call[0], &call[1]], [call.get(2), call.get(3)])
    };
    DequantizeLinear "x scale:fixed zero? -> output_dtype|scale" Linear = Linear::dequantize;
    DynamicQuantizeLinear "x -> uint8 float32 uint8" Plain = |_, call| quantize_dynamically(&call[0].detach());
    MatMulInteger "a b a_zero? b_zero? -> int32" Plain = |_, call| {
        integer_matmul([&call[0], &call[1]], [call.get(2), call.get(3)])
    };
    QLinearConv "x x_scale:fixed x_zero w w_scale:fixed w_zero y_scale:fixed y_zero bias? -> y_zero" Conv =
        quantized_conv;
    QLinearMatMul "a a_scale:fixed a_zero b b_scale:fixed b_zero y_scale:fixed y_zero -> y_zero" Plain = |_, call| {
        let sums = integer_matmul([&call[0], &call[3]], [call.get(2), call.get(5)])?;
        requantized(&sums, [&per_row(&call[1])?, &single_or(&call[4])?, &call[6].reshape(&[])?], &call[7])
    };
    QuantizeLinear "x scale:fixed zero? -> output_dtype|zero|uint8" Linear = Linear::quantize;
}

/// Rounds halves to even, adds the zero point, and saturates.
fn stored<'p>(steps: Expr<'p>, zero: Expr<'p>, dtype: DType) -> Expr<'p> {
    let [least, greatest] = limits(dtype);
    (steps.round_even() + zero).clamp(least, greatest)
}

#[derive(Attrs)]
struct Linear {
    #[attr(default = 1)]
    axis: isize,
    #[attr(default)]
    block_size: usize,
    output_dtype: Option<DType>,
    /// The type of the division.
    precision: Option<DType>,
    /// It is only for 8-bit floats.
    _saturate: Hint,
}

impl Linear {
    /// A scale or a zero point for the whole of `x`, for each position along its axis or for each block, to broadcast.
    fn spread(&self, setting: &Tensor, x: &Tensor) -> Result<Tensor> {
        if setting.size() == 1 {
            return setting.reshape(&[]);
        }
        let axis = x.axis(self.axis)?;
        if self.block_size == 0 {
            return setting.along(axis, x.rank());
        }
        ensure!(setting.rank() == x.rank(), "scales and zero points for blocks need the rank of the data");
        setting.take(axis, &Tensor::iota(x.shape()[axis])?.map(|at| at / self.block_size as i64)?, Bounds::Raise)
    }

    fn settings(&self, call: &Call, default_type: DType) -> Result<[Tensor; 2]> {
        let zero = call.get(2).map_or_else(|| Tensor::zeros(default_type, &[]), |zero| self.spread(zero, &call[0]))?;
        Ok([self.spread(&call[1], &call[0])?, zero])
    }

    fn quantize(&self, call: &Call) -> Result<Tensor> {
        let [scale, zero] = self.settings(call, DType::U8)?;
        let dtype = self.output_dtype.unwrap_or(zero.dtype());
        let steps =
            map_to(self.precision.unwrap_or(scale.dtype()), [&call[0].detach(), &scale], |[x, scale]| x / scale)?;
        map_to(dtype, [&steps, &zero], |[steps, zero]| stored(steps, zero, dtype))
    }

    fn dequantize(&self, call: &Call) -> Result<Tensor> {
        let [scale, zero] = self.settings(call, call[0].dtype())?;
        let dtype = self.output_dtype.unwrap_or(scale.dtype());
        map_to(dtype, [&call[0], &zero, &scale], |[x, zero, scale]| (x - zero) * scale)
    }
}

/// ONNX's `QuantizeLinear` and then its `DequantizeLinear`. The gradient passes wherever the data does not saturate.
#[derive(Attrs)]
#[op("_onnx_FakeQuantize", inputs(data, scale(dtype = Any), zero_point(dtype = Any)))]
struct FakeQuantize {
    /// The axis along which there are several scales.
    #[attr(default = 1)]
    axis: isize,
    /// How many positions along it share a scale, if the scales have the rank of the data.
    #[attr(default = 0)]
    block_size: usize,
}

impl Operator for FakeQuantize {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let Self { axis, block_size } = *self;
        let linear = Linear { axis, block_size, output_dtype: None, precision: None, _saturate: Hint };
        let scale = linear.spread(&args[1].detach(), &args[0])?;
        let zero = linear.spread(&args[2].detach(), &args[0])?;
        let y = map([&args[0], &scale, &zero], |[x, step, point]| {
            let steps = (x / step).stored_as(scale.dtype());
            let kept = stored(steps, point, zero.dtype()) - point;
            (kept * step).detach() + kept.eq(steps.round_even()).select(x - x.detach(), 0.0)
        })?;
        Ok(y.into())
    }
}

fn quantize_dynamically(x: &Tensor) -> Result<Outputs> {
    let axes: Dims = (0..x.rank()).collect();
    let [low, high] = [Reducer::Min, Reducer::Max].map(|how| x.reduce(how, &axes)?.reshape(&[]));
    let low = low?.map(|low| low.min(0.0))?;
    let scale = high?.zip(&low, |high, low| {
        let range = high.max(0.0) - low;
        range.select(range / 255.0, 1.0)
    })?;
    let zero = map_to(DType::U8, [&low, &scale], |[low, scale]| stored(-low / scale, low.lift(0.0), DType::U8))?;
    let y = map_to(DType::U8, [x, &scale, &zero], |[x, scale, zero]| stored(x / scale, zero, DType::U8))?;
    Ok(smallvec![y, scale, zero])
}

/// A setting with no axes, if it has one element.
fn single_or(setting: &Tensor) -> Result<Tensor> {
    if setting.size() == 1 { setting.reshape(&[]) } else { Ok(setting.clone()) }
}

/// A setting of the left factor, where a vector has an entry for each row.
fn per_row(setting: &Tensor) -> Result<Tensor> {
    if setting.rank() == 1 && setting.size() > 1 { setting.expand_dims(1) } else { single_or(setting) }
}

/// Integers less their zero point, in `F64`, which holds every sum of their products exactly.
fn centred(x: &Tensor, zero: Option<Tensor>) -> Result<Tensor> {
    zero.map_or_else(|| x.cast(DType::F64), |zero| map_to(DType::F64, [x, &zero], |[x, zero]| x - zero))
}

/// So many products of bytes cannot overflow `I32`.
const MAX_EXACT_TERMS: usize = 1 << 16;

fn integer_matmul([a, b]: [&Tensor; 2], zeros: [Option<&Tensor>; 2]) -> Result<Tensor> {
    let a_zero = zeros[0].map(per_row).transpose()?;
    let b_zero = zeros[1].map(single_or).transpose()?;
    if a.has_bytes() && b.has_bytes() && a.rank() >= 2 && b.rank() == 2 && b.shape()[0] <= MAX_EXACT_TERMS {
        return byte_matmul([a, b], [a_zero, b_zero]);
    }
    matmul(&centred(a, a_zero)?, &centred(b, b_zero)?, Tensor::matmul)?.cast(DType::I32)
}

/// A weight as the signed bytes that the kernels take, and what has been subtracted to make it so.
fn signed(weight: &Tensor) -> Result<(Tensor, i64)> {
    if weight.dtype() == DType::I8 {
        return Ok((weight.clone(), 0));
    }
    Ok((map_to(DType::I8, [&weight.cast(DType::I32)?], |[weight]| weight - 128_i64)?, 128))
}

/// One GEMM of the bytes as they are. The zero points come off afterwards, through the sums of the rows and columns.
fn byte_matmul([a, b]: [&Tensor; 2], zeros: [Option<Tensor>; 2]) -> Result<Tensor> {
    let [a_zero, b_zero] = zeros.map(|zero| zero.map_or_else(|| Tensor::zeros(DType::I32, &[]), Ok));
    let terms = b.shape()[0];
    let (weight, shift) = signed(b)?;
    let weight = weight.t()?;
    let sums = a.integer_linear(&weight, DType::I32)?;
    let row_sums = a.cast(DType::I32)?.sum(&[a.rank() - 1])?;
    let column_sums = Tensor::full(DType::U8, &[terms], 1)?.integer_linear(&weight, DType::I32)?;
    let operands = [&sums, &row_sums, &column_sums, &a_zero?, &b_zero?];
    map_to(DType::I32, operands, |[sum, row, column, a_zero, b_zero]| {
        sum - a_zero * column - (b_zero - shift) * (row - a_zero * terms as i64)
    })
}

fn integer_conv(form: &Conv, [x, weight]: [&Tensor; 2], zeros: [Option<&Tensor>; 2]) -> Result<Tensor> {
    let x_zero = zeros[0].map(|zero| zero.reshape(&[])).transpose()?;
    if x.has_bytes() && weight.has_bytes() && weight.shape().iter().skip(1).product::<usize>() <= MAX_EXACT_TERMS {
        return byte_conv(form, [x, weight], [x_zero, zeros[1].cloned()]);
    }
    let weight = centred(weight, zeros[1].map(|zero| zero.along(0, weight.rank())).transpose()?)?;
    form.convolve(&centred(x, x_zero)?, &weight, None)?.cast(DType::I32)
}

/// As [`byte_matmul`], where the rows are the windows. The data is padded with its zero point, so all are whole.
fn byte_conv(form: &Conv, [x, weight]: [&Tensor; 2], zeros: [Option<Tensor>; 2]) -> Result<Tensor> {
    let [x_zero, w_zero] = zeros.map(|zero| zero.map_or_else(|| Tensor::zeros(DType::I32, &[]), Ok));
    let x_zero = x_zero?;
    let (x, convolution) = form.padded_with(x, weight, &x_zero)?;
    let (weight, shift) = signed(weight)?;
    let sums = x.integer_conv(&weight, &convolution, DType::I32)?;

    let groups = convolution.groups;
    let filters = weight.shape()[0];
    let taps = &weight.shape()[1..];
    let terms = taps.iter().product::<usize>();
    let ones = Tensor::full(DType::I8, &[&[groups], taps].concat(), 1)?.contiguous()?;
    let window_sums = x.integer_conv(&ones, &convolution, DType::I32)?.expand_dims(2)?;
    let filter_sums = weight.flatten_from(1)?.cast(DType::I32)?.sum(&[1])?;

    // The filters of a group share their windows, so the groups get an axis of their own.
    let grouped = |x: &Tensor| x.replace_axes(1..2, &[groups, filters / groups]);
    let per_filter = |values: &Tensor| grouped(&values.flatten()?.broadcast_to(&[filters])?.along(1, sums.rank())?);
    let operands = [&grouped(&sums)?, &window_sums, &per_filter(&filter_sums)?, &x_zero, &per_filter(&w_zero?)?];
    let exact = map_to(DType::I32, operands, |[sum, window, filter, x_zero, w_zero]| {
        sum - x_zero * filter - (w_zero - shift) * (window - x_zero * terms as i64)
    })?;
    exact.merge_axes(1..3)
}

fn quantized_conv(form: &Conv, call: &Call) -> Result<Tensor> {
    let mut sums = integer_conv(form, [&call[0], &call[3]], [call.get(2), call.get(5)])?;
    if let Some(bias) = call.get(8) {
        sums = sums.add(&bias.along(1, sums.rank())?)?;
    }
    requantized(&sums, [&call[1].reshape(&[])?, &call[4].along(1, sums.rank())?, &call[6].reshape(&[])?], &call[7])
}

/// `scales` are those of the two factors and of the result.
fn requantized(sums: &Tensor, scales: [&Tensor; 3], zero: &Tensor) -> Result<Tensor> {
    let factor = map_to(DType::F32, scales, |[left, right, result]| left * right / result)?;
    let operands = [&sums.cast(DType::F32)?, &factor, &zero.reshape(&[])?];
    map_to(zero.dtype(), operands, |[sum, factor, point]| stored(sum * factor, point, zero.dtype()))
}
