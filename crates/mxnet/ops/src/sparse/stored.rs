//! Pointwise functions and sums over the stored values alone, for the operators that take any storage.

use remx_kernels::merge::{Lists, Union};

use crate::prelude::*;

/// A function of two elements.
pub type Function = for<'p> fn(Expr<'p>, Expr<'p>) -> Expr<'p>;

/// Applies a function to a sparse tensor, if it is one and the function leaves zero as it is.
pub fn map_stored(x: &Tensor, f: impl for<'p> Fn(Expr<'p>) -> Expr<'p>) -> Result<Option<Tensor>> {
    let Some(values) = x.stored_values() else { return Ok(None) };
    if Tensor::zeros(x.dtype(), &[])?.map(&f)?.item::<f64>()? != 0.0 {
        return Ok(None);
    }
    let Some(parts) = x.host_parts() else { return x.with_stored_values(&values.map(f)?).map(Some) };
    let parts = parts.sorted()?;
    parts.with_values(&parts.values.map(f)?).map(Some)
}

/// Where a function of two arrays is computed, and so what its result stores.
#[derive(Clone, Copy, PartialEq)]
pub enum Places {
    /// Everywhere: the result is dense.
    All,
    /// Where either stores something, if both are sparse in the same way.
    Either,
    /// Where both store something. A dense array stores everything.
    Both,
    /// Where the first stores something, if it is a CSR matrix to which the second, which is dense, broadcasts.
    FirstIfCsr,
}

impl Places {
    /// The result, if it is sparse.
    pub fn zip(self, a: &Tensor, b: &Tensor, f: Function) -> Result<Option<Tensor>> {
        a.check_same_dtype(b)?;
        if a.is_sparse_on_gpu() || b.is_sparse_on_gpu() {
            match (self, [a.storage(), b.storage()]) {
                (Self::Either, [Storage::RowSparse, Storage::RowSparse]) => return zip_rows(&[a, b], a, b, f),
                (Self::Both, [_, Storage::Dense]) => return zip_rows(&[a], a, b, f),
                (Self::Both, [Storage::Dense, _]) => return zip_rows(&[b], a, b, f),
                (Self::Both, _) | (Self::FirstIfCsr, [Storage::Csr, _]) => {}
                _ => return Ok(None),
            }
        }
        let fits = || broadcast_shapes(a.shape(), b.shape()).is_ok_and(|shape| *shape == *a.shape());
        let pattern = match (self, a.sparse(), b.sparse()) {
            (Self::Either, Some(a), Some(b)) if a.storage() == b.storage() => {
                return zip_union(&a.sorted()?, &b.sorted()?, f).map(Some);
            }
            (Self::Both, Some(a), Some(b)) if a.storage() == b.storage() => a.sorted()?.joint_pattern(&b.sorted()?)?,
            (Self::Both, Some(only), None) | (Self::Both, None, Some(only)) => only.sorted()?,
            (Self::FirstIfCsr, Some(first), None) if first.storage() == Storage::Csr && fits() => first.sorted()?,
            _ => return Ok(None),
        };
        zip_at(&pattern, &a.detach(), &b.detach(), f).map(Some)
    }
}

/// The function wherever either stores something. They have one kind and shape, and are sorted.
fn zip_union(a: &Sparse, b: &Sparse, f: Function) -> Result<Tensor> {
    if a.starts() == b.starts() && a.index_list() == b.index_list() {
        return a.with_values(&a.values.zip(&b.values, f)?);
    }
    let is_csr = a.storage() == Storage::Csr;
    let ends = [a, b].map(|parts| [0, parts.indices.size() as i64]);
    let union = Union::of(
        Lists { starts: if is_csr { a.starts() } else { &ends[0] }, indices: a.index_list() },
        Lists { starts: if is_csr { b.starts() } else { &ends[1] }, indices: b.index_list() },
    )?;
    let indices = Tensor::vector(union.indices())?;
    let zeros = || Tensor::zeros(a.values.dtype(), &[indices.shape(), &a.values.shape()[1..]].concat());
    let put = |mut into: Tensor, side: usize, combine| -> Result<Tensor> {
        let places = Tensor::vector::<i64>(&union.places[side])?;
        into.put(0..1, &places, &[a, b][side].values, Bounds::Clip, combine).map(|()| into)
    };
    let first = put(zeros()?, 0, Combine::Replace)?;
    let values = if program_of::<2, 1>(|[a, b]| [f(a, b)]) == program_of::<2, 1>(|[a, b]| [a + b]) {
        put(first, 1, Combine::Add)?
    } else {
        first.zip(&put(zeros()?, 1, Combine::Replace)?, f)?
    };
    if is_csr {
        Tensor::csr(&a.shape, &Tensor::vector::<i64>(&union.starts)?, &indices, &values)
    } else {
        Tensor::row_sparse(&a.shape, &indices, &values)
    }
}

/// The function in each row that one of some row-sparse tensors stores, on the GPU that holds one of them.
fn zip_rows(patterns: &[&Tensor], a: &Tensor, b: &Tensor, f: Function) -> Result<Option<Tensor>> {
    let [a, b] = [a.detach(), b.detach()];
    if let Some(table) = patterns.iter().find(|x| x.is_sparse_on_gpu() && x.all_rows().is_some()) {
        return table.with_stored_values(&a.zip(&b, f)?).map(Some);
    }
    placement::scope(placement::choose(patterns.iter().map(|x| x.device())), || {
        let mut indices = Vec::new();
        for pattern in patterns {
            indices.extend(pattern.stored_rows()?.map(|rows| rows.indices));
        }
        let values_at = |rows: &Tensor| a.take(0, rows, Bounds::Clip)?.zip(&b.take(0, rows, Bounds::Clip)?, f);
        let rows = Rows::named(&Tensor::concat(&indices, 0)?.to_device(placement::current())?, values_at)?;
        Tensor::from_rows(a.shape(), rows.within(a.shape()[0])?).map(Some)
    })
}

/// The function at the places of a pattern.
pub fn zip_at(pattern: &Sparse, a: &Tensor, b: &Tensor, f: Function) -> Result<Tensor> {
    pattern.with_values(&pattern.pick(a)?.zip(&pattern.pick(b)?, f)?)
}

/// Sums a function that leaves zero as it is, along axes that keep length one. The result is dense, and `F64` or an
/// integer of 64 bits. It has no gradient.
pub fn sum_stored(x: &Tensor, axes: &[usize], f: for<'p> fn(Expr<'p>) -> Expr<'p>) -> Result<Tensor> {
    let dtype = x.dtype();
    let wide = Tensor::zeros(if dtype.is_float() { DType::F64 } else { dtype.widened() }, &[])?;
    let Some(parts) = x.host_parts() else {
        // A sum for each row is as long as the table in any case.
        let terms = x.stored_values().filter(|_| axes.contains(&0)).unwrap_or(x).detach();
        return sum_many([&terms, &wide], &x.reduced_shape(axes), |[x, _]| [f(x)]).map(|[sum]| sum);
    };
    let parts = parts.sorted()?;
    let mut sums = wide.broadcast_to(&parts.clone().into_tensor()?.reduced_shape(axes))?;
    let sum_to = |shape: &[usize]| sum_many([&parts.values, &wide], shape, |[x, _]| [f(x)]).map(|[sum]| sum);
    let (places, terms) = match (parts.storage(), axes.contains(&0), axes.contains(&1)) {
        (Storage::Csr, true, true) => return sum_to(&[])?.reshape(sums.shape()),
        (Storage::Csr, rows, columns) => {
            let width = if columns { 1 } else { parts.shape[1] as i64 };
            let place = |row, column| if rows { 0 } else { row * width } + if columns { 0 } else { column };
            (Tensor::vector(&parts.map_elements(place)?)?, map_to(wide.dtype(), [&parts.values], |[x]| f(x))?)
        }
        (_, true, _) => return sum_to(sums.shape()),
        _ => (parts.indices.clone(), sum_to(&parts.values.reduced_shape(axes))?),
    };
    sums.put(0..1 + usize::from(parts.indptr.is_some()), &places, &terms, Bounds::Clip, Combine::Add)?;
    Ok(sums)
}
