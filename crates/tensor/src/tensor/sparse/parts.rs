//! The parts of a sparse tensor, and what sparse rules do with them.
//!
//! Each stored value has a key: the number of its row, or for CSR, its position in the row-major matrix. So one piece
//! of code merges, searches and sums both kinds. Every method costs in proportion to what is stored.

use std::borrow::Cow;
use std::ops::Range;

use remx_ir::primitive::Bounds;
use remx_ir::{DType, Error, ErrorKind, Layout, Result, Shape, ensure};

use super::keys::{Groups, common, places};
use super::{Rows, Storage};
use crate::fallible;
use crate::tape::{Backward, Keep};
use crate::tensor::{Combine, Source, Tensor, map_to};
use crate::{grads, trace};

/// The parts of a sparse tensor. The indices are `I64`.
///
/// As in MXNet, an array can be made from any indices. [`Self::check`] says whether it can be used.
#[derive(Clone)]
pub struct Sparse {
    /// The shape of the whole.
    pub shape: Shape,
    /// The stored rows, or the stored elements.
    pub values: Tensor,
    /// The number of each stored row, rising; or the column of each stored element.
    pub indices: Tensor,
    /// For CSR, where each row starts among the stored elements, and where the last ends.
    pub indptr: Option<Tensor>,
    /// Whether the keys rise, or else why the parts are malformed. The columns of a CSR row need not rise, as those of
    /// a graph often do not, and repeated ones stand for their sum.
    sorted: Result<bool>,
}

#[inline]
fn integers(part: &Tensor) -> &[i64] {
    match part.source() {
        Source::Buffer(buffer) if part.size() > 0 => &buffer.as_slice()[part.layout().offset..][..part.size()],
        _ => &[],
    }
}

/// Fails unless every index is below `len` and not negative.
pub(super) fn check_range(indices: &[i64], len: usize, what: &str) -> Result {
    // A search cannot be vectorised, but gathering the sign bits can.
    if indices.iter().fold(0, |signs, &index| signs | index | (len as i64 - 1).wrapping_sub(index)) >= 0 {
        return Ok(());
    }
    let Some(index) = indices.iter().find(|&&index| index as u64 >= len as u64) else { return Ok(()) };
    Err(Error::new(
        ErrorKind::Index,
        format_args!("{what} {index} is out of bounds for a sparse array with {len} {what}s"),
    ))
}

impl Sparse {
    /// Takes parts whose shapes fit together.
    pub(super) fn new(shape: &[usize], values: &Tensor, indices: &Tensor, indptr: Option<&Tensor>) -> Result<Self> {
        let values = values.as_part(values.dtype())?;
        let indices = indices.as_part(DType::I64)?;
        let indptr = indptr.map(|indptr| indptr.as_part(DType::I64)).transpose()?;
        let parts = Self { shape: shape.into(), values, indices, indptr, sorted: Ok(true) };
        Ok(Self { sorted: parts.inspect().map_err(|error| error.within("malformed sparse array")), ..parts })
    }

    /// A matrix that stores nothing. Its row starts are fresh pages, which cost nothing while they are not inspected.
    pub(super) fn empty_csr(dtype: DType, shape: &[usize]) -> Result<Self> {
        let zeros = |dtype, len| Tensor::zeros(dtype, &[len])?.as_part(dtype);
        let values = zeros(dtype, 0)?;
        let indices = zeros(DType::I64, 0)?;
        let indptr = Some(zeros(DType::I64, shape[0].saturating_add(1))?);
        Ok(Self { shape: shape.into(), values, indices, indptr, sorted: Ok(true) })
    }

    /// Row-sparse parts that store nothing, and whose check gives an error.
    pub(super) fn malformed(shape: &[usize], values: Tensor, indices: Tensor, error: Error) -> Self {
        Self { shape: shape.into(), values, indices, indptr: None, sorted: Err(error) }
    }

    fn inspect(&self) -> Result<bool> {
        let indices = self.index_list();
        let starts = self.starts();
        let rise = |indices: &[i64]| indices.is_sorted_by(|a, b| a < b);
        let Some(&end) = starts.last() else {
            check_range(indices, self.shape[0], "row").map_err(Error::invalid)?;
            ensure!(rise(indices), "the indices of a row-sparse array must rise, with none repeated");
            return Ok(true);
        };
        let count = indices.len();
        let ordered = starts[0] == 0 && starts.is_sorted();
        ensure!(ordered && end == count as i64, "indptr must rise from 0 to the number of stored elements, {count}");
        check_range(indices, self.shape[1], "column").map_err(Error::invalid)?;
        // The columns of each row rise if they only ever fail to where a row starts.
        let falls = |before: i64, after: i64| (after - before - 1) as u64 >> 63;
        let all: u64 = indices.iter().zip(indices.iter().skip(1)).map(|(&before, &after)| falls(before, after)).sum();
        let rows = starts.windows(2).filter(|ends| 0 < ends[0] && ends[0] < ends[1]).map(|ends| ends[0] as usize);
        Ok(all == rows.map(|start| falls(indices[start - 1], indices[start])).sum())
    }

    /// Fails if the parts are malformed. Otherwise says whether the columns of each CSR row rise.
    pub fn check(&self) -> Result<bool> {
        self.sorted.clone()
    }

    /// Which kind of sparse tensor this is.
    pub fn storage(&self) -> Storage {
        if self.indptr.is_some() { Storage::Csr } else { Storage::RowSparse }
    }

    /// Whether this is row-sparse with every row stored, as weights and optimizer states are.
    pub fn is_full(&self) -> bool {
        self.indptr.is_none() && self.indices.size() == self.shape[0] && self.sorted.is_ok()
    }

    /// The rows of a row-sparse tensor, checked.
    pub(super) fn rows(&self) -> Result<Rows> {
        self.check().map(|_| Rows { indices: self.indices.clone(), values: self.values.clone() })
    }

    /// The numbers in `indices`.
    pub fn index_list(&self) -> &[i64] {
        integers(&self.indices)
    }

    /// The numbers in `indptr`, if there is one.
    pub fn starts(&self) -> &[i64] {
        self.indptr.as_ref().map_or(&[], integers)
    }

    /// Where a row of a checked CSR matrix lies among the stored elements.
    #[inline]
    pub fn row(&self, row: usize) -> Range<usize> {
        let starts = self.starts();
        starts[row] as usize..starts[row + 1] as usize
    }

    /// Applies a function to the row and the column of each stored element of a CSR matrix.
    pub fn map_elements(&self, f: impl Fn(i64, i64) -> i64) -> Result<Vec<i64>> {
        self.check()?;
        let columns = self.index_list();
        let mut results = fallible::with_capacity(self.indices.size())?;
        for (ends, row) in self.starts().windows(2).zip(0..) {
            results.extend(columns[ends[0] as usize..ends[1] as usize].iter().map(|&column| f(row, column)));
        }
        Ok(results)
    }

    /// The key of each stored value.
    pub fn keys(&self) -> Result<Cow<'_, [i64]>> {
        match self.storage() {
            Storage::Csr => Ok(self.map_elements(|row, column| row * self.shape[1] as i64 + column)?.into()),
            _ => self.check().map(|_| self.index_list().into()),
        }
    }

    /// The parts for values that have rising keys, all within the shape.
    pub fn from_keys(storage: Storage, shape: &[usize], keys: &[i64], values: &Tensor) -> Result<Self> {
        let (Storage::Csr, &[rows, width]) = (storage, shape) else {
            return Self::new(shape, values, &Tensor::vector(keys)?, None);
        };
        let mut columns = fallible::with_capacity(keys.len())?;
        let indptr = Tensor::from_bytes(DType::I64, &[rows + 1], |bytes| {
            for (start, row) in bytemuck::cast_slice_mut::<_, i64>(bytes).iter_mut().zip(0_i64..) {
                let first = row * width as i64;
                let width = width as i64;
                *start = columns.len() as i64;
                columns.extend(keys[columns.len()..].iter().map(|key| key - first).take_while(|&at| at < width));
            }
            Ok(())
        })?;
        Self::new(shape, values, &Tensor::vector(&columns)?, Some(&indptr))
    }

    /// [`Self::from_keys`] for keys in any order. Values with the same key are summed, in their order.
    pub fn sum_at(storage: Storage, shape: &[usize], keys: &[i64], values: &Tensor) -> Result<Self> {
        let groups = Groups::of(keys)?;
        let values = values.detach().contiguous()?;
        let [firsts, repeats, owners] = groups.firsts_and_repeats()?;
        let rows = |at: &[i64]| values.take(0, &Tensor::vector(at)?, Bounds::Clip);
        let mut sums = rows(&firsts)?;
        if !repeats.is_empty() && sums.size() > 0 {
            sums = sums.cast(values.dtype().widened())?;
            sums.put(0..1, &Tensor::vector(&owners)?, &rows(&repeats)?, Bounds::Clip, Combine::Add)?;
        }
        Self::from_keys(storage, shape, &groups.keys, &sums.cast(values.dtype())?)
    }

    /// The same tensor, checked, with rising keys.
    pub fn sorted(&self) -> Result<Self> {
        if self.check()? {
            Ok(self.clone())
        } else {
            Self::sum_at(Storage::Csr, &self.shape, &self.keys()?, &self.values)
        }
    }

    /// For CSR, the columns that have elements, and a CSR matrix with a row for each of them.
    pub fn transposed(&self) -> Result<(Tensor, Self)> {
        let rows = self.map_elements(|row, _| row)?;
        let Groups { keys, starts, order } = Groups::of(self.index_list())?;
        let rows = fallible::collect(order.iter().map(|&at| rows[at as usize]))?;
        let values = self.values.take(0, &Tensor::vector(&order)?, Bounds::Clip)?;
        let indices = Tensor::vector(&rows)?;
        let indptr = Some(Tensor::vector(&starts)?);
        let shape = Shape::from_slice(&[keys.len(), self.shape[0]]);
        Ok((Tensor::vector(&keys)?, Self { shape, values, indices, indptr, sorted: self.check() }))
    }

    /// The same indices with zeros, which keep no table alive.
    pub fn pattern(&self) -> Result<Self> {
        Ok(Self { values: self.values.full_like(0_i64)?, ..self.clone() })
    }

    /// The pattern of what both store. They have one kind and shape, and are sorted.
    pub fn joint_pattern(&self, other: &Self) -> Result<Self> {
        let keys = common(&self.keys()?, &other.keys()?)?;
        let shape = [&[keys.len()], &self.values.shape()[1..]].concat();
        Self::from_keys(self.storage(), &self.shape, &keys, &Tensor::zeros(self.values.dtype(), &shape)?)
    }

    /// The tensor that stores other values in the same places. Their gradient is the result's at those places.
    pub fn with_values(&self, values: &Tensor) -> Result<Tensor> {
        ensure!(values.shape() == self.values.shape(), "{values:?} cannot take the place of {:?}", self.values);
        let whole = Self { values: values.as_part(values.dtype())?, ..self.clone() }.into_tensor()?;
        let Some(pattern) = values.grad_fn().map(|_| self.pattern()).transpose()? else { return Ok(whole) };
        Ok(whole.with_gradient(&[values], Keep::Nothing, move |call| Ok(grads![pattern.pick(&call.grad(0)?)?])))
    }

    /// [`Self::with_values`] for row-major values that may be traced, and have no gradient.
    pub(super) fn around(&self, values: Tensor) -> Result<Tensor> {
        Self { values, ..self.clone() }.into_tensor()
    }

    /// What a tensor of the same shape holds in the places that are stored here. For CSR it may also broadcast to the
    /// shape. Its gradient is sparse.
    pub fn pick(&self, from: &Tensor) -> Result<Tensor> {
        self.check()?;
        let picked = match from.sparse().filter(|from| from.storage() == self.storage() && from.shape == self.shape) {
            Some(from) if from.check()? && (from.index_list(), from.starts()) == (self.index_list(), self.starts()) => {
                from.values.clone()
            }
            Some(from) if !from.is_full() => from.sorted()?.values_at(&self.keys()?)?,
            _ if self.indptr.is_none() => from.detach().take(0, &self.indices, Bounds::Clip)?,
            _ => {
                let from = from.detach().contiguous()?;
                let strides = from.layout().broadcast_to(&self.shape)?.strides;
                let positions =
                    self.map_elements(|row, column| row * strides[0] as i64 + column * strides[1] as i64)?;
                from.flatten()?.take(0, &Tensor::vector(&positions)?, Bounds::Clip)?
            }
        };
        let Some(pattern) = from.grad_fn().map(|_| self.pattern()).transpose()? else { return Ok(picked) };
        let rule = move |call: &Backward| Ok(grads![pattern.with_values(&call.grad(0)?)?.sum_to(call.shape(0))?]);
        Ok(picked.with_gradient(&[from], Keep::Nothing, rule))
    }

    /// Where each key lies among the stored values of sorted parts, or -1.
    pub fn places(&self, keys: &[i64]) -> Result<Vec<i64>> {
        places(&self.keys()?, keys)
    }

    /// The value of each key in sorted parts, which is zero where nothing is stored.
    pub fn values_at(&self, keys: &[i64]) -> Result<Tensor> {
        let places = self.places(keys)?;
        if self.indices.size() == 0 {
            return Tensor::zeros(self.values.dtype(), &[&[keys.len()], &self.values.shape()[1..]].concat());
        }
        let complete = !places.contains(&-1);
        let places = Tensor::vector(&places)?;
        if complete {
            return self.values.take(0, &places, Bounds::Clip);
        }
        if self.indices.size() <= keys.len() {
            // A place of -1 wraps round to a last value of zero, which costs less than a pass over the result.
            let zero = self.values.narrow(0, 0, 1)?.full_like(0_i64)?;
            return Tensor::concat(&[self.values.clone(), zero], 0)?.take(0, &places, Bounds::Wrap);
        }
        let values = self.values.take(0, &places, Bounds::Clip)?;
        let stored = map_to(DType::Bool, [&places], |[place]| place.ge(0_i64))?.along(0, values.rank())?;
        values.zip(&stored, |value, stored| stored.select(value, 0_i64))
    }

    /// The rows that some indices name.
    pub fn rows_named(&self, indices: &Tensor, bounds: Bounds) -> Result<Vec<i64>> {
        let mut rows = indices.to_vec::<i64>()?;
        let len = self.shape[0] as i64;
        for row in &mut rows {
            *row = match bounds {
                Bounds::Clip if len > 0 => (*row).clamp(0, len - 1),
                _ if (bounds == Bounds::Wrap && len > 0) || (-len..0).contains(row) => row.rem_euclid(len),
                _ => *row,
            };
        }
        check_range(&rows, self.shape[0], "row").map(|()| rows)
    }

    /// The tensor that these are the parts of.
    pub fn into_tensor(self) -> Result<Tensor> {
        let layout = Layout::row_major(&self.shape)?;
        Ok(Tensor::new(self.values.dtype(), layout, Source::Sparse(self.into())))
    }

    pub(in crate::tensor) fn expand(&self) -> Result<Tensor> {
        if self.values.is_traced() {
            return Err(trace::no_data());
        }
        if self.is_full() {
            return Ok(self.values.clone());
        }
        let keys = Tensor::vector(&self.keys()?)?;
        let axes = 0..1 + usize::from(self.indptr.is_some());
        let combine = if self.check()? { Combine::Replace } else { Combine::Add };
        let mut whole = Tensor::zeros(self.values.dtype(), &self.shape)?.compact()?;
        whole.put(axes, &keys, &self.values, Bounds::Clip, combine).map(|()| whole)
    }
}
