//! Changing some rows of a table at the cost of only those rows.

use std::sync::Arc;

use remx_ir::primitive::Bounds;
use remx_ir::{Layout, Result};
use remx_runtime::DeviceId;

use super::on_gpu::{GpuRows, Pattern};
use super::{Sparse, Storage};
use crate::tensor::{Combine, Source, Tensor};

/// A tensor with some rows replaced. An array that is written with a patch of its own value changes only those rows.
#[derive(Clone)]
pub(crate) struct Patch {
    base: Tensor,
    rows: Tensor,
    values: Tensor,
}

impl Patch {
    pub(in crate::tensor) fn expand(&self) -> Result<Tensor> {
        let mut whole = self.base.dense()?;
        whole.put(0..1, &self.rows, &self.values, Bounds::Clip, Combine::Replace)?;
        Ok(whole)
    }

    /// Changes the rows of `target`, which stays as it was on failure. A row-sparse target gets all its rows.
    fn apply(rows: &Tensor, values: &Tensor, target: &mut Tensor) -> Result {
        if target.storage() == Storage::RowSparse
            && target.size() > 0
            && let Some(gpu) = DeviceId::first_gpu([target.device(), values.device()])
        {
            return Self::apply_on_gpu(rows, values, target, gpu);
        }
        let all_rows = match target.row_sparse_parts() {
            Some(parts) if parts.is_full() => Some(parts.pattern()?),
            Some(parts) => {
                let indices = Tensor::iota(parts.shape[0])?;
                let values = target.full_like(0_i64)?;
                Some(Sparse::new(&parts.shape, &values, &indices, None)?.pattern()?)
            }
            None => None,
        };
        *target = target.dense()?;
        let outcome = target.put(0..1, rows, values, Bounds::Clip, Combine::Replace);
        if let Some(all_rows) = all_rows {
            *target = all_rows.with_values(target)?;
        }
        outcome
    }

    fn apply_on_gpu(rows: &Tensor, values: &Tensor, target: &mut Tensor, gpu: DeviceId) -> Result {
        *target = match target.host_parts() {
            Some(parts) => parts.rows()?.expand(&parts.shape, gpu)?,
            None => target.dense()?,
        };
        let outcome = target.put(0..1, rows, values, Bounds::Clip, Combine::Replace);
        *target = GpuRows::tensor(target.shape(), gpu, Pattern::All, target)?;
        outcome
    }
}

impl Tensor {
    /// This tensor with some valid rows replaced, in their order. Written back to its array, it costs only as much as
    /// those rows.
    pub fn with_rows(&self, rows: &Self, values: &Self) -> Result<Self> {
        // A patch of a patch would make a chain, all of which each reader would have to apply.
        let base = if self.patch().is_some() { self.dense()? } else { self.clone() }.with_grad_fn(None);
        let patch = Patch { base, rows: rows.detach(), values: values.detach() };
        Ok(Self::new(self.dtype(), Layout::row_major(self.shape())?, Source::Patched(Arc::new(patch))))
    }

    fn patch(&self) -> Option<&Patch> {
        let Source::Patched(patch) = self.source() else { return None };
        Some(&**patch).filter(|patch| patch.base.shape() == self.shape() && self.layout().is_row_major())
    }

    /// A patched tensor with its patch applied, in the storage of its base.
    pub(in crate::tensor) fn settled(self) -> Result<Self> {
        let Some(Patch { mut base, rows, values }) = self.patch().cloned() else { return self.dense()?.compact() };
        Patch::apply(&rows, &values, &mut base)?;
        Ok(base.with_grad_fn(self.grad_fn))
    }

    /// Takes a new value of the same shape and type, and keeps its own kind of storage. Dense, it lies on `device`.
    pub(crate) fn overwrite(&mut self, new: Self, device: DeviceId) -> Result {
        if self.overwrite_by_product(&new)? {
            return Ok(());
        }
        let is_own = |patch: &&Patch| patch.base.is(self) && self.storage() != Storage::Csr;
        match new.patch().filter(is_own) {
            Some(patch) => {
                let rows = patch.rows.clone();
                let values = patch.values.clone();
                drop(new);
                Patch::apply(&rows, &values, self)
            }
            None => new.with_grad_fn(None).stored_on(device)?.stored_as(self.storage()).map(|new| *self = new),
        }
    }

    /// [`Self::to_storage`], but a GPU only marks the rows of zeros, since dropping them would need a wait.
    fn stored_as(self, storage: Storage) -> Result<Self> {
        if storage == self.storage() {
            return Ok(self);
        }
        if storage == Storage::RowSparse && !self.device().is_cpu() && self.size() > 0 {
            return GpuRows::tensor(self.shape(), self.device(), Pattern::Masked(self.nonzeros_by_row()?), &self);
        }
        self.to_storage(storage)
    }
}
