//! Row-sparse and CSR tensors. Any method expands them; a sparse rule asks for their parts instead.
//!
//! Those parts lie on the host. A row-sparse table or gradient on a GPU has [another form](on_gpu).

mod keys;
mod on_gpu;
mod parts;
mod patch;
mod slots;

use std::fmt::{self, Display};
use std::sync::Arc;

pub(crate) use on_gpu::GpuRows;
use on_gpu::Pattern;
pub use parts::Sparse;
pub(crate) use patch::Patch;
use remx_ir::primitive::Bounds;
use remx_ir::{DType, Result, Shape, Tuple, ensure, invalid};
use remx_runtime::{Buffer, DeviceId};
pub use slots::Rows;

use super::reduce::sum_many;
use super::{Source, Tensor};
use crate::tape::Keep;
use crate::{fallible, grads, placement};

/// How an array stores its elements. The discriminants are MXNet's codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Storage {
    /// Every element.
    #[default]
    Dense,
    /// Some positions along the first axis, each with all its elements.
    RowSparse,
    /// Some elements of a matrix, row after row.
    Csr,
}

impl Storage {
    /// Every kind, in the order of their codes.
    pub const ALL: [Self; 3] = [Self::Dense, Self::RowSparse, Self::Csr];

    /// MXNet's name for it.
    pub fn name(self) -> &'static str {
        ["default", "row_sparse", "csr"][self as usize]
    }

    /// The kind with one of MXNet's names.
    pub fn named(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|storage| storage.name() == name);
        known.ok_or_else(|| invalid!("'{name}' is not a storage type; use 'default', 'row_sparse' or 'csr'"))
    }
}

impl Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Tensor {
    /// A part of a sparse tensor, which owns a row-major buffer on the host.
    fn as_part(&self, dtype: DType) -> Result<Self> {
        ensure!(!self.is_traced(), "a sparse array cannot be made while a graph is being built");
        if self.is_deferred() {
            self.arrived()?;
        }
        placement::scope(DeviceId::Cpu, || self.detach().dense()?.cast(dtype)?.contiguous()?.stored_on(DeviceId::Cpu))
    }

    /// A row-sparse tensor from its rising row numbers and those rows.
    pub fn row_sparse(shape: &[usize], indices: &Self, values: &Self) -> Result<Self> {
        let fits = !shape.is_empty() && values.rank() == shape.len() && values.shape()[1..] == shape[1..];
        let rows = Tuple(values.shape());
        let count = Tuple(indices.shape());
        ensure!(
            fits && indices.shape() == &values.shape()[..1] && indices.size() <= shape[0],
            "rows of shape {rows} with indices of shape {count} do not make a row-sparse array of shape {}",
            Tuple(shape)
        );
        Sparse::new(shape, values, indices, None)?.into_tensor()
    }

    /// A CSR matrix from its row starts, columns and elements.
    pub fn csr(shape: &[usize], indptr: &Self, indices: &Self, values: &Self) -> Result<Self> {
        let [starts, columns, elements] = [indptr, indices, values].map(|part| Tuple(part.shape()));
        ensure!(
            shape.len() == 2
                && starts.0 == [shape[0].saturating_add(1)]
                && columns.0 == elements.0
                && values.rank() == 1,
            "indptr {starts}, indices {columns} and data {elements} do not make a CSR array of shape {}",
            Tuple(shape)
        );
        Sparse::new(shape, values, indices, Some(indptr))?.into_tensor()
    }

    /// A row-sparse tensor from valid rows. It stays on a GPU that holds their values.
    pub fn from_rows(shape: &[usize], rows: Rows) -> Result<Self> {
        rows.indices.check()?;
        match DeviceId::first_gpu([rows.values.device(), rows.indices.device()]) {
            Some(gpu) if rows.values.size() > 0 => {
                GpuRows::tensor(shape, gpu, Pattern::Slots(rows.indices), &rows.values)
            }
            _ => Self::row_sparse(shape, &rows.indices, &rows.values),
        }
    }

    /// A row-sparse tensor from rows in any order. Rows with the same number are summed.
    pub fn sum_of_rows(shape: &[usize], rows: &Self, values: &Self) -> Result<Self> {
        let ([len], rest) = shape.split_first_chunk().ok_or_else(no_rows)?;
        let values = values.detach().reshape(&[&[rows.size()], rest].concat())?;
        if let Some(gpu) = gpu_for_sum(&[rows, &values], &values) {
            return placement::scope(gpu, || {
                let sums = Rows::sum(&rows.clone().to_device(gpu)?.checked_indices(*len, false)?, &values)?;
                Self::from_rows(shape, sums)
            });
        }
        let rows = rows.to_vec::<i64>()?;
        parts::check_range(&rows, *len, "row")?;
        Sparse::sum_at(Storage::RowSparse, shape, &rows, &values)?.into_tensor()
    }

    /// Zeros, of which a sparse kind stores none.
    pub fn zeros_stored(storage: Storage, dtype: DType, shape: &[usize]) -> Result<Self> {
        let none = Self::zeros(DType::I64, &[0])?;
        match storage {
            Storage::Dense => Self::zeros(dtype, shape),
            Storage::RowSparse => {
                Self::row_sparse(shape, &none, &Self::zeros(dtype, &[&[0], shape.get(1..).unwrap_or(&[])].concat())?)
            }
            Storage::Csr => {
                ensure!(shape.len() == 2, "a CSR array needs two dimensions, not shape {}", Tuple(shape));
                Sparse::empty_csr(dtype, shape)?.into_tensor()
            }
        }
    }

    /// The parts, if this is a sparse tensor and not a view of one. Those of a tensor on a GPU are waited for.
    #[inline]
    pub fn sparse(&self) -> Option<&Sparse> {
        self.host_parts().or_else(|| self.gpu_rows().map(GpuRows::parts))
    }

    /// [`Self::sparse`], if the parts lie on the host.
    #[inline]
    pub fn host_parts(&self) -> Option<&Sparse> {
        match self.source() {
            Source::Sparse(sparse) if self.is_all_of(&sparse.shape) => Some(sparse),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn gpu_rows(&self) -> Option<&GpuRows> {
        match self.source() {
            Source::GpuRows(rows) if self.is_all_of(&rows.shape) => Some(rows),
            _ => None,
        }
    }

    fn is_all_of(&self, shape: &[usize]) -> bool {
        shape == self.shape() && self.layout().is_row_major()
    }

    /// Whether this is a row-sparse tensor on a GPU, for whose [parts](Self::sparse) a rule would have to wait.
    #[inline]
    pub fn is_sparse_on_gpu(&self) -> bool {
        self.gpu_rows().is_some()
    }

    /// The parts, if this is a row-sparse tensor.
    pub fn row_sparse_parts(&self) -> Option<&Sparse> {
        self.sparse().filter(|parts| parts.indptr.is_none())
    }

    /// The parts, if this is a CSR matrix.
    pub fn csr_parts(&self) -> Option<&Sparse> {
        self.host_parts().filter(|parts| parts.indptr.is_some())
    }

    /// The rows, if this is a row-sparse tensor. They stay on a GPU, unless it has a [mask](Self::row_mask).
    pub fn stored_rows(&self) -> Result<Option<Rows>> {
        let Some(values) = self.stored_values().filter(|_| self.storage() == Storage::RowSparse) else {
            return Ok(None);
        };
        let indices = match self.gpu_rows().map(|rows| &rows.pattern) {
            Some(Pattern::Slots(indices)) => indices.clone(),
            Some(Pattern::All) => placement::scope(self.device(), || Self::iota(self.shape()[0]))?,
            _ => return self.sparse().map(Sparse::rows).transpose(),
        };
        Ok(Some(Rows { indices, values: values.clone() }))
    }

    /// For a row-sparse tensor on a GPU that was written from a dense one, what is not zero in the rows that it stores.
    pub fn row_mask(&self) -> Option<&Self> {
        if let Pattern::Masked(mask) = &self.gpu_rows()?.pattern { Some(mask) } else { None }
    }

    /// The values of a sparse tensor, where they lie. On a GPU there may be rows of zeros among them.
    pub fn stored_values(&self) -> Option<&Self> {
        self.host_parts().map(|parts| &parts.values).or_else(|| self.gpu_rows().map(|rows| &rows.values))
    }

    /// This tensor with others in place of its [stored values](Self::stored_values), or of all if it is dense. They are
    /// zero where those on a GPU are, and have no gradient.
    pub fn with_stored_values(&self, values: &Self) -> Result<Self> {
        if let Some(rows) = self.gpu_rows() {
            return rows.with_values(values);
        }
        let Some(parts) = self.host_parts() else { return Ok(values.clone()) };
        if values.is_traced() {
            return parts.around(values.clone());
        }
        if values.device().is_cpu() || parts.storage() == Storage::Csr {
            return parts.with_values(values);
        }
        Self::from_rows(self.shape(), Rows { values: values.clone(), ..parts.rows()? })
    }

    /// The stored values, if this is a row-sparse tensor that is known to store every row.
    pub fn all_rows(&self) -> Option<&Self> {
        match self.gpu_rows() {
            Some(rows) => matches!(rows.pattern, Pattern::All).then_some(&rows.values),
            None => self.host_parts().filter(|parts| parts.is_full()).map(|parts| &parts.values),
        }
    }

    /// Whether this is a row-sparse tensor whose expansion would cost more than it stores.
    pub(crate) fn has_gaps(&self) -> bool {
        match self.gpu_rows() {
            Some(rows) => rows.table().is_none(),
            None => self.host_parts().is_some_and(|parts| parts.indptr.is_none() && !parts.is_full()),
        }
    }

    /// How the elements are stored.
    #[inline]
    pub fn storage(&self) -> Storage {
        if self.is_sparse_on_gpu() {
            Storage::RowSparse
        } else {
            self.host_parts().map_or(Storage::Dense, Sparse::storage)
        }
    }

    /// [`Self::to_device`] for a tensor with no buffer. Of those on the host, only a table with every row moves.
    pub(super) fn sparse_transferred(self, device: DeviceId) -> Result<Self> {
        let origin = self.device();
        let copy = match (self.gpu_rows(), self.all_rows()) {
            (Some(rows), _) => rows.moved_to(device)?,
            (None, Some(table)) if table.size() > 0 => GpuRows::tensor(self.shape(), device, Pattern::All, table)?,
            _ if matches!(self.source(), Source::GpuRows(_) | Source::LowRank(_)) => {
                return self.dense()?.to_device(device);
            }
            _ => return Ok(self),
        };
        Ok(copy.with_derivative(&[&self], Keep::Nothing, move |call| Ok(grads![call.grad(0)?.to_device(origin)?])))
    }

    /// Whether both are handles to one value.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.value, &other.value)
    }

    /// The buffer, if it holds exactly the elements and nothing else can see it. A row-sparse tensor needs all its rows.
    pub(crate) fn elements_mut(&mut self) -> Option<&mut Buffer> {
        if self.owns_its_buffer() {
            return self.buffer_mut();
        }
        self.all_rows().filter(|values| values.owns_its_buffer())?;
        match &mut Arc::get_mut(&mut self.value)?.source {
            Source::Sparse(parts) => Arc::get_mut(parts)?.values.buffer_mut(),
            Source::GpuRows(rows) => Arc::get_mut(rows)?.values_mut().buffer_mut(),
            _ => None,
        }
    }

    /// The same tensor with every element stored.
    pub fn dense(&self) -> Result<Self> {
        match self.source() {
            Source::Buffer(_) | Source::Traced(_) | Source::Failed(_) | Source::Deferred(_) => Ok(self.clone()),
            _ => Ok(Self::from_buffer(self.dtype(), self.layout().clone(), self.buffer()?)
                .with_grad_fn(self.grad_fn.clone())),
        }
    }

    /// The same tensor, stored in another way.
    pub fn to_storage(&self, storage: Storage) -> Result<Self> {
        if self.storage() == storage {
            return Ok(self.clone());
        }
        let dense = self.dense()?.detach();
        let (keys, values) = match storage {
            Storage::Dense => return Ok(dense.with_grad_fn(self.grad_fn.clone())),
            Storage::RowSparse => {
                let len = *self.shape().first().ok_or_else(no_rows)?;
                let rows = dense.nonzeros_by_row()?.nonzero()?;
                let values = if rows.size() == len { dense } else { dense.take(0, &rows, Bounds::Clip)? };
                (rows, values)
            }
            Storage::Csr => {
                let positions = self.dims::<2>("a CSR array").and_then(|_| dense.nonzero())?;
                let values = dense.take_merged(0..2, &positions, Bounds::Clip)?;
                (positions, values)
            }
        };
        Ok(Sparse::from_keys(storage, self.shape(), &keys.to_vec()?, &values)?
            .into_tensor()?
            .with_grad_fn(self.grad_fn.clone()))
    }

    /// For each row, something that is zero only if all its elements are.
    fn nonzeros_by_row(&self) -> Result<Self> {
        let shape = self.reduced_shape(&(1..self.rank()).collect::<Shape>());
        sum_many([self], &shape, |[x]| [x.ne(0_i64)]).map(|[counts]| counts)
    }

    /// [`Self::take`] along the first axis, if this is a row-sparse tensor that would otherwise have to be expanded.
    pub fn take_stored_rows(&self, indices: &Self, bounds: Bounds) -> Result<Option<Self>> {
        if !self.has_gaps() || self.grad_fn.is_some() || indices.is_traced() {
            return Ok(None);
        }
        let len = self.shape()[0] as i64;
        let values = match self.host_parts() {
            Some(parts) if indices.device().is_cpu() || bounds == Bounds::Raise => {
                parts.values_at(&parts.rows_named(indices, bounds)?)?
            }
            _ => {
                let Some(stored) = self.stored_rows()? else { return Ok(None) };
                let indices = indices.detach().cast(DType::I64)?.flatten()?;
                stored.values_at(&match bounds {
                    Bounds::Clip => indices.map(|index| index.max(0_i64).min(len - 1))?,
                    Bounds::Wrap => indices.map(|index| index.modulo(len))?,
                    Bounds::Raise => indices.checked_indices(len as usize, true)?,
                })?
            }
        };
        values.replace_axes(0..1, indices.shape()).map(Some)
    }

    /// Adds two gradients. The sum of row-sparse ones is row-sparse, and adding one to a table patches it.
    pub fn accumulate(&self, other: &Self) -> Result<Self> {
        let plain =
            self.grad_fn.is_none() && other.grad_fn.is_none() && !self.is_traced() && self.shape() == other.shape();
        if !plain {
            return self.add(other);
        }
        let Some(new) = other.stored_rows()? else { return self.add(other) };
        let Some(old) = self.stored_rows()? else {
            let table = self.dense()?;
            return table.with_rows(&new.indices, &table.take(0, &new.indices, Bounds::Clip)?.add(&new.values)?);
        };
        if old.indices.size() == 0 && other.is_sparse_on_gpu() && other.dtype() == self.dtype() {
            return Ok(other.clone());
        }
        let values = Self::concat(&[old.values, new.values.cast(self.dtype())?], 0)?;
        if let Some(gpu) = gpu_for_sum(&[&values], &values) {
            return placement::scope(gpu, || {
                let sums = Rows::sum(&Self::concat(&[old.indices, new.indices], 0)?, &values)?;
                Self::from_rows(self.shape(), sums.within(self.shape()[0])?)
            });
        }
        let keys = fallible::concat(&[&old.indices.to_vec::<i64>()?, &new.indices.to_vec()?])?;
        Sparse::sum_at(Storage::RowSparse, self.shape(), &keys, &values)?.into_tensor()
    }
}

/// The GPU that holds one of some operands, if it can sum rows of these values exactly. It sums them as real numbers.
fn gpu_for_sum(operands: &[&Tensor], values: &Tensor) -> Option<DeviceId> {
    let can_sum = values.dtype().is_float() && values.size() > 0;
    DeviceId::first_gpu(operands.iter().map(|operand| operand.device())).filter(|_| can_sum)
}

fn no_rows() -> remx_ir::Error {
    invalid!("a row-sparse array needs at least one dimension")
}
