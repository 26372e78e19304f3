//! Reading and writing at positions that are themselves data.

use std::ops::Range;

use remx_ir::primitive::Bounds;
use remx_ir::{DType, Layout, Primitive, Result, Shape, Tuple, broadcast_shapes, ensure};

use super::Tensor;
use crate::fallible;
use crate::grads;
use crate::tape::{self, Keep};
use crate::trace;

/// What an update does to the element that it lands on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// The last update wins.
    Replace,
    /// All updates are added.
    Add,
}

/// Positions in a tensor that is seen as three axes, of which the middle one is indexed.
#[derive(Clone)]
struct Positions {
    /// The three axes.
    whole: [usize; 3],
    /// `I64`, with three axes.
    indices: Tensor,
    /// The shape of the elements at the positions, as the caller sees them.
    shape: Shape,
    bounds: Bounds,
}

impl Positions {
    fn around(shape: &[usize], axes: Range<usize>) -> [usize; 3] {
        [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|lens| lens.iter().product())
    }

    /// The same indices for every position along the other axes.
    fn shared(of: &[usize], axes: Range<usize>, indices: &Tensor, bounds: Bounds) -> Result<Self> {
        let whole = Self::around(of, axes.clone());
        let shape = [&of[..axes.start], indices.shape(), &of[axes.end..]].into_iter().flatten().copied().collect();
        let list = indices.detach().cast(DType::I64)?.along(1, 3)?;
        Ok(Self { whole, indices: list.broadcast_to(&[whole[0], list.size(), whole[2]])?, shape, bounds })
    }

    /// Indices of the same rank, which broadcast along the other axes.
    fn separate(of: &[usize], axis: usize, indices: &Tensor, bounds: Bounds) -> Result<Self> {
        ensure!(
            indices.rank() == of.len(),
            "indices of shape {} do not fit shape {}",
            Tuple(indices.shape()),
            Tuple(of)
        );
        let mut shape = Shape::from_slice(of);
        shape[axis] = indices.shape()[axis];
        let indices = indices.detach().cast(DType::I64)?.broadcast_to(&shape)?;
        let indices = indices.reshape(&Self::around(&shape, axis..axis + 1))?;
        Ok(Self { whole: Self::around(of, axis..axis + 1), indices, shape, bounds })
    }

    fn gather(self, from: &Tensor) -> Result<Tensor> {
        let data = from.contiguous()?.reshape(&self.whole)?;
        let layout = Layout::row_major(self.indices.shape())?;
        let taken = Tensor::apply(Primitive::Gather(self.bounds), &[&data, &self.indices], data.dtype(), layout)?;
        if !data.requires_grad() {
            return taken.reshape(&self.shape);
        }
        let positions = Self { shape: taken.shape().into(), ..self.clone() };
        let taken = taken.with_derivative(&[&data], Keep::Nothing, move |call| {
            let mut total = Tensor::zeros(call.dtype(0), call.shape(0))?;
            positions.clone().scatter(&mut total, &call.grad(0)?, Combine::Add)?;
            Ok(grads![total])
        });
        taken.reshape(&self.shape)
    }

    fn scatter(self, into: &mut Tensor, updates: &Tensor, combine: Combine) -> Result {
        let updates = updates.cast(into.dtype())?.broadcast_to(&self.shape)?;
        let primitive = Primitive::Scatter { bounds: self.bounds, add: combine == Combine::Add, len: self.whole[1] };
        let before = into.stand_in()?;
        let layout = Layout::row_major(into.shape())?;
        ensure!(layout.size() > 0 || updates.size() == 0, "shape {} has no elements to update", Tuple(into.shape()));
        into.update(primitive, &[&self.indices, &updates.contiguous()?], layout)?;
        tape::record_derivative(std::slice::from_mut(into), &[&before, &updates], Keep::Nothing, move |call| {
            let mut untouched = call.grad(0)?;
            let landed = call.if_needed(1, || self.clone().gather(&untouched))?;
            if combine == Combine::Replace && call.needs(0) {
                self.clone().scatter(&mut untouched, &Tensor::zeros(call.dtype(0), &[])?, combine)?;
            }
            Ok(grads![untouched, landed])
        });
        Ok(())
    }
}

impl Tensor {
    /// Replaces an axis with the axes of `indices`, as NumPy's `take` does.
    pub fn take(&self, axis: usize, indices: &Self, bounds: Bounds) -> Result<Self> {
        self.take_merged(axis..axis + 1, indices, bounds)
    }

    /// [`Self::take`] from adjacent axes that are indexed as one.
    pub fn take_merged(&self, axes: Range<usize>, indices: &Self, bounds: Bounds) -> Result<Self> {
        if axes == (0..1)
            && let Some(rows) = self.take_stored_rows(indices, bounds)?
        {
            return Ok(rows);
        }
        let layout = self.layout();
        let is_transposed = !layout.is_row_major() && layout.is_dense() && self.size() > 0;
        // An exported model has no layouts, and is plainer without these transpositions.
        if axes.len() == 1 && is_transposed && (!trace::is_active() || trace::keeps_composites()) {
            return self.take_in_memory_order(axes.start, indices, bounds);
        }
        Positions::shared(self.shape(), axes, indices, bounds)?.gather(self)
    }

    /// Takes from a transposed tensor where it lies, and so costs what it takes and not a copy of the whole.
    fn take_in_memory_order(&self, axis: usize, indices: &Self, bounds: Bounds) -> Result<Self> {
        let order = self.layout().order();
        let place_of = |old: usize| order.iter().position(|&other| other == old).unwrap_or(0);
        let stored = self.permute(&order)?;
        let place = place_of(axis);
        let taken =
            Positions::shared(stored.shape(), place..place + 1, &indices.flatten()?, bounds)?.gather(&stored)?;
        taken.permute(&(0..self.rank()).map(place_of).collect::<Shape>())?.replace_axes(axis..axis + 1, indices.shape())
    }

    /// Takes its own positions from each line along an axis, as NumPy's `take_along_axis` does.
    pub fn take_along(&self, axis: usize, indices: &Self, bounds: Bounds) -> Result<Self> {
        let mut shape = broadcast_shapes(&self.reduced_shape(&[axis]), &indices.reduced_shape(&[axis]))?;
        shape[axis] = self.shape()[axis];
        Positions::separate(&shape, axis, indices, bounds)?.gather(&self.broadcast_to(&shape)?)
    }

    /// Updates the elements that [`Self::take_merged`] would read.
    pub fn put(
        &mut self,
        axes: Range<usize>,
        indices: &Self,
        updates: &Self,
        bounds: Bounds,
        combine: Combine,
    ) -> Result {
        Positions::shared(self.shape(), axes, indices, bounds)?.scatter(self, updates, combine)
    }

    /// Updates the elements that [`Self::take_along`] would read.
    pub fn put_along(
        &mut self,
        axis: usize,
        indices: &Self,
        updates: &Self,
        bounds: Bounds,
        combine: Combine,
    ) -> Result {
        Positions::separate(self.shape(), axis, indices, bounds)?.scatter(self, updates, combine)
    }

    /// These indices as `I64`, checked to be below `len`. See [`Primitive::CheckIndices`] for `from_end`.
    pub fn checked_indices(&self, len: usize, from_end: bool) -> Result<Self> {
        let indices = self.detach().cast(DType::I64)?.contiguous()?;
        Self::apply(
            Primitive::CheckIndices { len, from_end },
            &[&indices],
            DType::I64,
            Layout::row_major(self.shape())?,
        )
    }

    /// The row-major positions of the elements that are not zero. Its length is data, so it cannot be traced.
    pub fn nonzero(&self) -> Result<Self> {
        let flags = self.detach().cast(DType::Bool)?;
        let positions = flags.with_bytes(|flags| -> Result<_> {
            let count = flags.iter().filter(|&&flag| flag != 0).count();
            // Every position is written, and kept only if its flag is set, since a branch could not be predicted.
            let mut positions = fallible::filled(0, count + 1)?;
            let mut kept = 0;
            for (&flag, position) in flags.iter().zip(0_i64..) {
                positions[kept] = position;
                kept += usize::from(flag != 0);
            }
            positions.truncate(count);
            Ok(positions)
        })?;
        Self::vector(&positions?)
    }
}
