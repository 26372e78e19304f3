//! Choosing and joining the rows of sparse arrays.

use std::ops::Range;

use crate::prelude::*;

/// A CSR matrix that is put together from elements of another.
pub struct Selection {
    starts: Vec<i64>,
    columns: Vec<i64>,
    /// Where each element is stored in the source.
    sources: Vec<i64>,
}

impl Selection {
    /// For each row, its elements, as their columns and where they are stored in the source.
    pub fn new<Row: IntoIterator<Item = (i64, usize)>>(rows: impl Iterator<Item = Row>) -> Result<Self> {
        let mut new = Self { starts: vec![0], columns: Vec::new(), sources: Vec::new() };
        for row in rows {
            for (column, source) in row {
                fallible::push(&mut new.columns, column)?;
                fallible::push(&mut new.sources, source as i64)?;
            }
            fallible::push(&mut new.starts, new.columns.len() as i64)?;
        }
        Ok(new)
    }

    /// Some rows of a checked matrix, with the elements in a range of columns, which are numbered from its start.
    pub fn of(parts: &Sparse, rows: impl Iterator<Item = usize>, wanted: Range<i64>) -> Result<Self> {
        let columns = parts.index_list();
        let is_sorted = parts.check()?;
        let stored = |row: usize| {
            let own = parts.row(row);
            if !is_sorted || wanted == (0..parts.shape[1] as i64) {
                return own;
            }
            let first_from = |bound| own.start + columns[own.clone()].partition_point(|&column| column < bound);
            first_from(wanted.start)..first_from(wanted.end)
        };
        let ranges = fallible::collect(rows.map(stored))?;
        let most = ranges.iter().map(Range::len).fold(0, usize::saturating_add);
        let mut new =
            Self { starts: vec![0], columns: fallible::with_capacity(most)?, sources: fallible::with_capacity(most)? };
        for own in ranges {
            if is_sorted {
                new.columns.extend(columns[own.clone()].iter().map(|column| column - wanted.start));
                new.sources.extend(own.start as i64..own.end as i64);
            } else {
                for at in own.filter(|&at| wanted.contains(&columns[at])) {
                    new.columns.push(columns[at] - wanted.start);
                    new.sources.push(at as i64);
                }
            }
            fallible::push(&mut new.starts, new.columns.len() as i64)?;
        }
        Ok(new)
    }

    /// The matrix of a shape with at least the chosen rows, and with the values that the elements have in the source.
    pub fn matrix(&self, source: &Sparse, shape: [usize; 2]) -> Result<Tensor> {
        self.holding(&source.values.take(0, &Tensor::vector(&self.sources)?, Bounds::Clip)?, shape)
    }

    /// [`Self::matrix`], with the elements numbered from 0 instead.
    pub fn numbered(&self, dtype: DType, shape: [usize; 2]) -> Result<Tensor> {
        self.holding(&Tensor::iota(self.columns.len())?.cast(dtype)?, shape)
    }

    fn holding(&self, values: &Tensor, shape: [usize; 2]) -> Result<Tensor> {
        let indptr = padded(&self.starts, shape[0].saturating_add(1), self.columns.len() as i64)?;
        Tensor::csr(&shape, &indptr, &Tensor::vector(&self.columns)?, values)
    }
}

/// A vector of some length that starts with these values.
pub(super) fn padded<T: Element>(values: &[T], len: usize, padding: T) -> Result<Tensor> {
    let padding = Tensor::vector(&[padding])?.broadcast_to(&[len - values.len()])?;
    Tensor::concat(&[Tensor::vector(values)?, padding], 0)
}

/// Adjacent rows and columns, if this is a CSR matrix and the slices have no gaps.
pub fn slice(x: &Tensor, slices: &[Slice]) -> Result<Option<Tensor>> {
    let Some(parts) = x.csr_parts() else { return Ok(None) };
    if slices.iter().any(|slice| slice.step != 1) {
        return Ok(None);
    }
    let [rows, columns] = [0, 1].map(|axis| slices.get(axis).copied().unwrap_or(Slice::range(0, x.shape()[axis])));
    let wanted = columns.start as i64..(columns.start + columns.len) as i64;
    Selection::of(parts, (rows.start..).take(rows.len), wanted)?.matrix(parts, [rows.len, columns.len]).map(Some)
}

/// The rows with some numbers, if this is a CSR matrix and the numbers are a vector.
pub fn take(x: &Tensor, indices: &Tensor, bounds: Bounds) -> Result<Option<Tensor>> {
    let Some(parts) = x.csr_parts() else { return Ok(None) };
    if indices.rank() != 1 {
        return Ok(None);
    }
    let rows = parts.check().and_then(|_| parts.rows_named(indices, bounds))?;
    Selection::of(parts, rows.iter().map(|&row| row as usize), 0..x.shape()[1] as i64)?
        .matrix(parts, [rows.len(), x.shape()[1]])
        .map(Some)
}

/// The rows of all the matrices, if they are CSR and equally wide.
pub fn concat(matrices: &[Tensor]) -> Result<Option<Tensor>> {
    let all = matrices.iter().map(Tensor::csr_parts).collect::<Option<Vec<_>>>();
    let Some(all) = all.filter(|all| all.iter().all(|parts| parts.shape[1] == all[0].shape[1])) else {
        return Ok(None);
    };
    let mut starts = vec![0];
    for parts in &all {
        let before = parts.check().map(|_| starts[starts.len() - 1])?;
        fallible::reserve(&mut starts, parts.shape[0])?;
        starts.extend(parts.starts()[1..].iter().map(|start| before + start));
    }
    let join =
        |part: fn(&Sparse) -> &Tensor| Tensor::concat(&all.iter().map(|x| part(x).clone()).collect::<Vec<_>>(), 0);
    let columns = join(|parts| &parts.indices)?;
    let values = join(|parts| &parts.values)?;
    Tensor::csr(&[starts.len() - 1, all[0].shape[1]], &Tensor::vector(&starts)?, &columns, &values).map(Some)
}

/// Keeps some rows, and makes the others zero. The result is row-sparse, and stores exactly the rows that were named.
#[derive(Attrs)]
#[op("_sparse_retain", inputs(data, indices(dtype = Any)))]
struct Retain {}

impl Operator for Retain {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let rows = &args[1];
        if x.is_sparse_on_gpu() && !x.requires_grad() && rows.size() > 0 {
            let rows = rows.checked_indices(x.shape()[0], false)?;
            let kept = Rows::named(&rows, |rows| x.take(0, rows, Bounds::Clip))?;
            return Ok(Tensor::from_rows(x.shape(), kept)?.into());
        }
        let rows = rows.detach().to_device(DeviceId::Cpu)?;
        let shape = [&[rows.size()], &x.shape()[x.axis(0)? + 1..]].concat();
        let named = Tensor::sum_of_rows(x.shape(), &rows, &Tensor::zeros(x.dtype(), &shape)?)?;
        named.sparse().iter().map(|pattern| pattern.with_values(&pattern.pick(x)?)).collect()
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.same([0])
    }

    fn has_row_sparse_gradient(&self, input: usize, _: &[Storage]) -> bool {
        input == 0
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
