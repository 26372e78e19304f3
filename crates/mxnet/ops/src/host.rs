//! Host steps whose kernel is a loop over a smaller function, such as one for each example of a batch.
//!
//! A GPU has kernels of its own for some steps, which it knows by name. Such a step has its settings as numbers in a
//! last operand. `backends/gpu/src/kernels/steps.rs` leads to their meaning.

use std::array::from_fn;
use std::fmt::{self, Debug};
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use remx_kernels::pool;

use crate::prelude::*;

/// The attributes of a host step, and the function that its loop applies. The step's name stands for that function, so
/// only the attributes are printed.
pub struct LoopBody<A, F> {
    /// What the function reads besides its operands.
    pub attrs: A,
    /// A function pointer, which captures nothing.
    pub run: F,
}

impl<A: Debug, F> Debug for LoopBody<A, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.attrs.fmt(f)
    }
}

/// Gives `I64` or `F64` values as they are, or the error that `word` makes of the first that lies outside a range. Each
/// name belongs to one wording.
///
/// A GPU reports the error when a result is read, and until then goes on with the start of the range for a bad value.
pub fn check_range<T: Element + PartialOrd + Debug>(
    name: &'static str,
    values: &Tensor,
    range: RangeInclusive<T>,
    word: fn(&str, T, &RangeInclusive<T>) -> Error,
) -> Result<Tensor> {
    let inputs = [&values.detach().cast(T::DTYPE)?, &Tensor::vector(&[*range.start(), *range.end()])?];
    let body = LoopBody { attrs: (name, range), run: word };
    let mut checked =
        Tensor::host("check_range", body, &inputs, &[(T::DTYPE, values.shape())], |body, inputs, outputs| {
            let (name, range) = &body.attrs;
            let values = inputs[0].values::<T>();
            if let Some(&bad) = values.iter().find(|value| !range.contains(value)) {
                return Err((body.run)(name, bad, range));
            }
            outputs[0].values().copy_from_slice(values);
            Ok(())
        })?;
    Ok(checked.swap_remove(0))
}

/// Computes the `M` results of one example from the attributes and its `N` inputs.
pub type ExampleKernel<A, const N: usize, const M: usize> = fn(&A, [&[f64]; N], [&mut [f64]; M]) -> Result;

/// Runs a function on each example, in parallel. The inputs share their first axis, which the results get before
/// `shapes`. Everything is `F64`, which holds indices exactly too. The results start as zeros, and have no gradient.
/// `settings` are the attributes as a GPU's kernel takes them.
pub fn for_each_example<A: Debug + Send + Sync + 'static, const N: usize, const M: usize>(
    name: &'static str,
    attrs: A,
    settings: &[f64],
    inputs: [&Tensor; N],
    shapes: [&[usize]; M],
    run: ExampleKernel<A, N, M>,
) -> Result<[Tensor; M]> {
    let batch = inputs[0].shape()[0];
    let mut inputs = inputs.iter().map(|input| input.detach().cast(DType::F64)).collect::<Result<Vec<_>>>()?;
    if !settings.is_empty() {
        inputs.push(Tensor::vector(settings)?);
    }
    let shapes = shapes.map(|shape| [&[batch], shape].concat());
    let outputs = shapes.each_ref().map(|shape| (DType::F64, &shape[..]));
    let inputs: Vec<_> = inputs.iter().collect();
    let results = Tensor::host(name, LoopBody { attrs, run }, &inputs, &outputs, |body, inputs, outputs| {
        let batch = inputs[0].shape()[0];
        let mut parts: Vec<_> = outputs.iter_mut().map(|output| equal_parts(output.values(), batch)).collect();
        let mut next_example = || from_fn(|output| parts[output].next().unwrap_or_default());
        let examples: Vec<Mutex<[&mut [f64]; M]>> = fallible::collect((0..batch).map(|_| Mutex::new(next_example())))?;
        let watch = interrupt::Watch::begin();
        pool::try_for_each(batch, |example| {
            let part = |input: usize| {
                let values = inputs[input].values();
                &values[example * (values.len() / batch)..][..values.len() / batch]
            };
            let mut outputs = examples[example].lock().unwrap_or_else(PoisonError::into_inner);
            watch.task(|| (body.run)(&body.attrs, from_fn(part), outputs.each_mut().map(|output| &mut **output)))
        })
    })?;
    Ok(from_fn(|output| results[output].clone()))
}

/// Gives no parts at all if they would be empty.
fn equal_parts(values: &mut [f64], count: usize) -> impl Iterator<Item = &mut [f64]> {
    values.chunks_mut((values.len() / count).max(1))
}
