//! What a quantized layer takes from its twin on real numbers: its shapes, and the form of its product.

use remx_tensor::primitive::Convolution;

use crate::nn::window::{ImageLayout, windows};
use crate::prelude::*;

/// Applies the twin's rule for shapes to the first output, and to the inputs at these positions.
pub fn infer(twin: &Op, facts: &mut Facts, positions: impl Iterator<Item = usize> + Clone) -> Result {
    let mut inputs: Vec<_> = positions.clone().map(|at| facts.input(at)).collect();
    let mut outputs = vec![Partial::UNKNOWN; twin.outputs()];
    outputs[0] = facts.output(0);
    let dtypes = vec![DType::F32; inputs.len()];
    twin.infer(&mut Facts::of_node(twin, &mut inputs, &mut outputs, &dtypes, facts.mode))?;
    positions.zip(inputs).try_for_each(|(at, shape)| facts.require(at, shape))?;
    facts.produce(0, outputs.swap_remove(0))
}

/// The exact sums of a `Convolution` or a `FullyConnected` without its bias, and the axis of their channels.
pub fn sums(twin: &Op, x: &Tensor, weight: &Tensor, dtype: DType) -> Result<(Tensor, usize)> {
    let attrs = twin.attrs();
    if twin.name() == "FullyConnected" {
        let sums = rows(twin, x)?.integer_linear(weight, dtype)?;
        let last = sums.rank() - 1;
        return Ok((sums, last));
    }
    let dims = |name| attrs.get::<Dims>(name).map(Option::unwrap_or_default);
    let windows = windows(&dims("kernel")?, &dims("stride")?, &dims("dilate")?, &dims("pad")?)?;
    let form = Convolution { windows, groups: attrs.get("num_group")?.unwrap_or(1) };
    let layout = attrs.get::<Option<ImageLayout>>("layout")?.flatten();
    let axis = weight.axis(ImageLayout::channel_axis(layout))?;
    let filter = weight.move_axis(axis, 1)?;
    Ok((ImageLayout::channels_second(layout, x, |x| x.integer_conv(&filter, &form, dtype))?, axis))
}

/// The data of a `FullyConnected`, with its features along the last axis.
pub fn rows(twin: &Op, x: &Tensor) -> Result<Tensor> {
    if twin.attrs().get("flatten")?.unwrap_or(true) { x.flatten_from(1) } else { Ok(x.clone()) }
}

/// Gives `F64` whole numbers as `I32`, or an error if one does not fit.
pub fn checked_sums(sums: &Tensor) -> Result<Tensor> {
    let range = f64::from(i32::MIN)..=f64::from(i32::MAX);
    let word = |name: &str, sum, _: &_| invalid!("{name} comes to {sum}, which overflows int32");
    crate::host::check_range("a sum with its bias", sums, range, word)?.cast(DType::I32)
}
