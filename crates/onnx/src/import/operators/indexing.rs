//! Reading and writing at positions that are data. An index counts from the end if it is negative, and one that lies
//! outside its axis is an error.

use super::positions;
use super::prelude::*;

operators! {
    Gather "x indices -> x" Axis = |own, call| gather(call, call[0].axis(own.axis)?);
    GatherElements "x indices -> x" Axis = |own, call| gather_elements(call, call[0].axis(own.axis)?);
    GatherND "x indices -> x" GatherNd = GatherNd::lower;
    ReverseSequence "x lengths -> x" Sequences = Sequences::lower;
    ScatterElements "x indices updates -> x" ScatterElements = ScatterElements::lower;
    ScatterND "x indices updates -> x" ScatterNd = ScatterNd::lower;
    TensorScatter "cache update starts? -> cache" CacheUpdate = CacheUpdate::lower;
}

#[derive(Attrs)]
struct Axis {
    #[attr(default)]
    axis: isize,
}

fn gather(call: &Call, axis: usize) -> Result<Tensor> {
    let x = &call[0];
    let indices = &call[1];
    // One constant index only needs a view.
    if call.is_known(1) && indices.rank() == 0 {
        let len = x.shape()[axis] as i64;
        let index = call.number::<i64>(1)?.unwrap_or_default();
        ensure!((-len..len).contains(&index), "index {index} is out of range for an axis of {len}");
        return x.narrow(axis, index.rem_euclid(len) as usize, 1)?.squeeze(axis);
    }
    x.take(axis, indices, Bounds::Raise)
}

/// The part of `x` that indices along an axis reach, since they may be shorter along the others.
fn reached(x: &Tensor, indices: &Tensor, axis: usize) -> Result<Tensor> {
    let shapes = [x, indices].map(|x| Tuple(x.shape()));
    ensure!(indices.rank() == x.rank(), "indices of shape {} do not fit data of shape {}", shapes[1], shapes[0]);
    let slice = |at: usize| Slice::range(0, if at == axis { x.shape()[at] } else { indices.shape()[at] });
    x.slice(&(0..x.rank()).map(slice).collect::<List<_>>())
}

fn gather_elements(call: &Call, axis: usize) -> Result<Tensor> {
    reached(&call[0], &call[1], axis)?.take_along(axis, &call[1], Bounds::Raise)
}

/// For tuples of coordinates along the last axis of `indices`, the row-major positions among the leading axes of `x`,
/// and the number of those axes. The first `batch` axes of the two are shared.
fn flat_positions(x: &Tensor, indices: &Tensor, batch: usize) -> Result<(Tensor, usize)> {
    let last = indices.axis(-1)?;
    let count = indices.shape()[last];
    let fits = batch <= last && batch + count <= x.rank() && indices.shape()[..batch] == x.shape()[..batch];
    ensure!(fits, "indices of shape {} do not fit data of shape {}", Tuple(indices.shape()), Tuple(x.shape()));
    let mut flat = Tensor::zeros(DType::I64, &indices.shape()[..last])?;
    for (axis, &len) in x.shape()[..batch + count].iter().enumerate() {
        let coordinate = match axis.checked_sub(batch) {
            Some(column) => indices.narrow(last, column, 1)?.squeeze(last)?.checked_indices(len, true)?,
            None => positions(len, axis, last)?,
        };
        flat = flat.zip(&coordinate, |flat, coordinate| flat * len as i64 + coordinate)?;
    }
    Ok((flat, batch + count))
}

#[derive(Attrs)]
struct GatherNd {
    #[attr(default)]
    batch_dims: usize,
}

impl GatherNd {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let (flat, axes) = flat_positions(&call[0], &call[1], self.batch_dims)?;
        call[0].take_merged(0..axes, &flat, Bounds::Clip)
    }
}

#[derive(Choice, Clone, Copy, Debug)]
enum Reduction {
    None,
    Add,
    Mul,
    Max,
    Min,
}

impl Reduction {
    /// Updates `x` at positions among its first `axes`, which have been checked.
    fn scatter(self, x: &Tensor, axes: usize, flat: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let combine = match self {
            Self::None => Combine::Replace,
            Self::Add => Combine::Add,
            _ => return self.scatter_in_order(x, axes, flat, updates),
        };
        let mut result = x.clone();
        result.put(0..axes, flat, updates, Bounds::Clip, combine)?;
        Ok(result)
    }

    fn scatter_in_order(self, x: &Tensor, axes: usize, flat: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let wide = if x.dtype().is_float() { DType::F64 } else { DType::I64 };
        let spread = updates.detach().cast(wide)?.broadcast_to(&[flat.shape(), &x.shape()[axes..]].concat())?;
        let operands = [&x.detach().cast(wide)?, flat, &spread];
        let results = Tensor::host("scatter_reduce", self, &operands, &[(wide, x.shape())], |how, inputs, outputs| {
            match inputs[0].dtype {
                DType::F64 => how.update::<f64>(inputs, outputs[0].values(), |a, b| a * b),
                _ => how.update::<i64>(inputs, outputs[0].values(), i64::wrapping_mul),
            }
            Ok(())
        })?;
        let refusal =
            move |_: &Backward| -> Result<Grads> { bail!("a scatter that reduces by {self:?} has no gradient") };
        Ok(results[0].cast(x.dtype())?.with_gradient(&[x, updates], Keep::Nothing, refusal))
    }

    fn update<T: Element>(self, inputs: &[Operand], result: &mut [T], multiply: fn(T, T) -> T) {
        result.copy_from_slice(inputs[0].values());
        let rows = inputs[1].values::<i64>();
        let updates = inputs[2].values::<T>();
        let width = updates.len() / rows.len().max(1);
        for (&row, updates) in rows.iter().zip(updates.chunks(width.max(1))) {
            for (old, &new) in result[row as usize * width..].iter_mut().zip(updates) {
                *old = match self {
                    Self::Mul => multiply(*old, new),
                    Self::Max if new > *old => new,
                    Self::Min if new < *old => new,
                    _ if new.partial_cmp(&new).is_none() => new,
                    _ => *old,
                };
            }
        }
    }
}

#[derive(Attrs)]
struct ScatterNd {
    #[attr(default = Reduction::None)]
    reduction: Reduction,
}

impl ScatterNd {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let (flat, axes) = flat_positions(&call[0], &call[1], 0)?;
        self.reduction.scatter(&call[0], axes, &flat, &call[2])
    }
}

#[derive(Attrs)]
struct ScatterElements {
    #[attr(default)]
    axis: isize,
    #[attr(default = Reduction::None)]
    reduction: Reduction,
}

impl ScatterElements {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let axis = x.axis(self.axis)?;
        let everywhere = Tensor::iota(x.size())?.reshape(x.shape())?;
        let flat = reached(&everywhere, &call[1], axis)?.take_along(axis, &call[1], Bounds::Raise)?;
        self.reduction.scatter(x, x.rank(), &flat, &call[2])
    }
}

#[derive(Choice, Clone, Copy)]
enum Overflow {
    Linear,
    Circular,
}

#[derive(Attrs)]
struct CacheUpdate {
    #[attr(default = -2)]
    axis: isize,
    #[attr(default = Overflow::Linear)]
    mode: Overflow,
}

impl CacheUpdate {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let mut cache = call[0].clone();
        let update = &call[1];
        let axis = update.axis(self.axis)?;
        let mut places = positions(update.shape()[axis], axis, update.rank())?;
        if let Some(starts) = call.get(2) {
            places = places.add(&starts.along(0, update.rank())?)?;
        }
        let bounds = match self.mode {
            Overflow::Linear => Bounds::Raise,
            Overflow::Circular => Bounds::Wrap,
        };
        cache.put_along(axis, &places, update, bounds, Combine::Replace)?;
        Ok(cache)
    }
}

#[derive(Attrs)]
struct Sequences {
    #[attr(default = 1)]
    batch_axis: isize,
    #[attr(default = 0)]
    time_axis: isize,
}

impl Sequences {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        reversed_sequences(&call[0], &call[1], call[0].axis(self.time_axis)?, call[0].axis(self.batch_axis)?)
    }
}

/// Reverses the first `lengths` steps of each sequence.
pub fn reversed_sequences(x: &Tensor, lengths: &Tensor, time: usize, batch: usize) -> Result<Tensor> {
    let steps = positions(x.shape()[time], time, x.rank())?;
    let lengths = lengths.detach().cast(DType::I64)?.along(batch, x.rank())?;
    let sources = steps.zip(&lengths, |step, len| step.lt(len).select(len - 1_i64 - step, step))?;
    x.take_along(time, &sources, Bounds::Raise)
}
