//! Casts before a call on arrays.

use remx_tensor::{Array, DType, Mode, Op, Result, Storage, Tensor, attrs};

use super::{Policy, Precision};

impl Policy {
    /// The inputs of an eager call, in the dtype that it computes in. Autograd records the casts.
    pub fn cast_inputs(&self, op: &Op, inputs: &[&Array]) -> Result<Vec<Array>> {
        let dtypes: Vec<_> = inputs.iter().filter(|input| is_castable(input)).map(|input| input.dtype()).collect();
        // A sparse input is never cast, so narrowing the others would leave the operator with two dtypes.
        let has_sparse = inputs.iter().any(|input| input.storage() != Storage::Dense);
        let dtype = match self.precision(op.name(), op.attrs(), dtypes.len()) {
            Precision::Fixed(dtype) if dtype == DType::F32 || !has_sparse => dtype,
            Precision::Widest if dtypes.iter().any(|&dtype| dtype != dtypes[0]) => DType::F32,
            _ => return Ok(inputs.iter().copied().cloned().collect()),
        };
        let has_weights = dtype == self.target() && !Mode::current().recording;
        let cast_input = |(position, input): (usize, &&Array)| {
            if has_weights && position > 0 { cast_weight(input, dtype) } else { cast(input, dtype) }
        };
        inputs.iter().enumerate().map(cast_input).collect()
    }
}

/// The right side of an update in place, such as `target += value`, in the dtype of the target.
pub fn cast_like(value: &Array, target: &Array) -> Result<Array> {
    if is_castable(target) { cast(value, target.dtype()) } else { Ok(value.clone()) }
}

fn is_castable(array: &Array) -> bool {
    matches!(array.dtype(), DType::F32 | DType::F16 | DType::BF16) && array.storage() == Storage::Dense
}

/// A cast that is kept until the array is written, so that the CPU need not pack the weight again either.
fn cast_weight(array: &Array, dtype: DType) -> Result<Array> {
    if array.dtype() != DType::F32 || !is_castable(array) {
        return cast(array, dtype);
    }
    let weight = array.read()?.detach();
    if weight.is_deferred() || !weight.device().is_cpu() {
        return cast(array, dtype);
    }
    match weight.buffer()?.derived((dtype, weight.layout().clone()), || weight.cast(dtype))? {
        Some(kept) => Array::new(Tensor::clone(&kept), array.context()),
        None => cast(array, dtype),
    }
}

fn cast(array: &Array, dtype: DType) -> Result<Array> {
    if !is_castable(array) || array.dtype() == dtype {
        return Ok(array.clone());
    }
    Op::new("amp_cast", attrs!(dtype = dtype))?.call_one(&[array])
}
