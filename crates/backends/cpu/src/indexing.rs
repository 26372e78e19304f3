//! Gather and scatter along the middle of three axes.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::Pod;
use remx_ir::primitive::Bounds;
use remx_ir::{Element, Error, ErrorKind, Result, with_element};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::simd::prefetch;
use remx_kernels::vectorized;
use remx_runtime::{Operand, Output};

/// How many rows ahead a table is fetched. Its rows are far apart, so each is a miss in the cache.
const AHEAD: usize = 16;

/// The position that an index names along an axis.
#[inline(always)]
pub fn resolve(index: i64, bounds: Bounds, len: usize) -> Result<usize> {
    let len = len as i64;
    Ok(match bounds {
        _ if (0..len).contains(&index) => index,
        Bounds::Clip if len > 0 => index.clamp(0, len - 1),
        Bounds::Wrap if len > 0 => index.rem_euclid(len),
        Bounds::Raise if (-len..0).contains(&index) => index + len,
        _ => return Err(out_of_bounds(ErrorKind::Index, index, len)),
    } as usize)
}

#[cold]
fn out_of_bounds(kind: ErrorKind, index: i64, len: i64) -> Error {
    Error::new(kind, format_args!("index {index} is out of bounds for an axis of length {len}"))
}

pub fn check(len: usize, from_end: bool, indices: &[i64], out: &mut [i64]) -> Result {
    for (out, &index) in out.iter_mut().zip(indices) {
        if !from_end && !(0..len as i64).contains(&index) {
            return Err(out_of_bounds(ErrorKind::Value, index, len as i64));
        }
        *out = resolve(index, Bounds::Raise, len)? as i64;
    }
    Ok(())
}

/// The indices, as lines along the last axis.
struct Lines<'a> {
    indices: &'a [i64],
    start: isize,
    shape: [usize; 3],
    strides: [isize; 3],
    bounds: Bounds,
    /// The length of the indexed axis.
    len: usize,
}

impl<'a> Lines<'a> {
    fn new(indices: &Operand<'a>, bounds: Bounds, len: usize) -> Self {
        let shape = std::array::from_fn(|axis| indices.shape()[axis]);
        let strides = std::array::from_fn(|axis| indices.layout.strides[axis]);
        Self { indices: indices.buffer.as_slice(), start: indices.start as isize, shape, strides, bounds, len }
    }

    /// The rows that are named, if each index stands for a whole row, and for the same one of every table.
    fn rows(&self) -> Result<Option<Cow<'a, [i64]>>> {
        let [tables, count, width] = self.shape;
        let [down, step, across] = self.strides;
        if tables * count * width == 0 || (down != 0 && tables > 1) || step != 1 || (across != 0 && width > 1) {
            return Ok(None);
        }
        let given = &self.indices[self.start as usize..][..count];
        let len = self.len as i64;
        if vectorized!(are_below(given, len)) {
            return Ok(Some(given.into()));
        }
        let mut rows = Vec::new();
        remx_kernels::reserve(&mut rows, count)?;
        // Which indices lie outside cannot be predicted, so these treat all alike.
        match self.bounds {
            Bounds::Clip if len > 0 => rows.extend(given.iter().map(|&index| index.clamp(0, len - 1))),
            Bounds::Wrap if len > 0 => rows.extend(given.iter().map(|index| index.rem_euclid(len))),
            _ => {
                for &index in given {
                    rows.push(self.place(index)? as i64);
                }
            }
        }
        Ok(Some(rows.into()))
    }

    /// Splits some lines into runs that share an index. `visit` gets a run's offset from the first of those lines, its
    /// offset in the indexed array, and its length.
    #[inline(always)]
    fn for_each_run(&self, lines: Range<usize>, mut visit: impl FnMut(usize, usize, usize)) -> Result {
        let [_, per_outer, width] = self.shape;
        let [outer_stride, middle_stride, inner_stride] = self.strides;
        if per_outer == 1 && width == 1 {
            let Self { indices, start, bounds, len, .. } = *self;
            for (at, outer) in lines.enumerate() {
                let index = indices[(start + outer as isize * outer_stride) as usize];
                visit(at, outer * len + resolve(index, bounds, len)?, 1);
            }
            return Ok(());
        }
        let mut offset = 0;
        for (outer, middles) in by_table(lines, per_outer) {
            let middle = middles.start;
            let count = middles.len();
            let mut first = self.start + outer as isize * outer_stride + middle as isize * middle_stride;
            let table = outer * self.len * width;
            if width == 1 {
                for at in offset..offset + count {
                    visit(at, table + self.place(self.indices[first as usize])?, 1);
                    first += middle_stride;
                }
                offset += count;
            } else {
                let (runs, run_len) = if inner_stride == 0 { (1, width) } else { (width, 1) };
                for _ in 0..count {
                    for at in 0..runs {
                        let index = self.place(self.indices[(first + at as isize * inner_stride) as usize])?;
                        visit(offset + at, table + index * width + at, run_len);
                    }
                    first += middle_stride;
                    offset += width;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn place(&self, index: i64) -> Result<usize> {
        resolve(index, self.bounds, self.len)
    }
}

#[inline(always)]
fn are_below(indices: &[i64], len: i64) -> bool {
    let mut inside = true;
    for &index in indices {
        inside &= (index as u64) < len as u64;
    }
    inside
}

/// Splits a range of lines into the number of each table, and the range of its own lines.
#[inline(always)]
fn by_table(lines: Range<usize>, per_table: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let tables = if lines.is_empty() { 0..0 } else { lines.start / per_table..lines.end.div_ceil(per_table) };
    tables.map(move |table| {
        let first = table * per_table;
        (table, lines.start.saturating_sub(first)..per_table.min(lines.end - first))
    })
}

pub fn gather(bounds: Bounds, data: &Operand, indices: &Operand, out: &mut Output) -> Result {
    let lines = Lines::new(indices, bounds, data.shape()[1]);
    with_width!(out.dtype, T => gather_lines::<T>(&lines, data.values(), out.values()))
}

fn gather_lines<T: Pod + Send + Sync>(lines: &Lines, data: &[T], out: &mut [T]) -> Result {
    let count = lines.shape[0] * lines.shape[1];
    let width = lines.shape[2];
    if let Some(rows) = lines.rows()? {
        gather_rows(&rows, width, lines.len * width, data, out);
        return Ok(());
    }
    let per_task = GRAIN.div_ceil(width);
    let out = Disjoint::new(out);
    pool::try_for_each(count.div_ceil(per_task), |task| {
        let own = task * per_task..count.min((task + 1) * per_task);
        // SAFETY: each line belongs to one task.
        let out = unsafe { out.slice(own.start * width, own.len() * width) };
        lines.for_each_run(own, |to, from, len| match len {
            1 => out[to] = data[from],
            _ => out[to..][..len].copy_from_slice(&data[from..][..len]),
        })
    })
}

fn gather_rows<T: Pod + Send + Sync>(rows: &[i64], width: usize, table_len: usize, tables: &[T], out: &mut [T]) {
    let per_task = (GRAIN / 4).div_ceil(width);
    pool::for_each_chunk(out, per_task * width, |task, mut rest| {
        let first = task * per_task;
        for (table, own) in by_table(first..first + rest.len() / width, rows.len()) {
            let table = &tables[table * table_len..][..table_len];
            let out;
            (out, rest) = rest.split_at_mut(own.len() * width);
            if width == 1 {
                out.iter_mut().zip(&rows[own]).for_each(|(out, &row)| *out = table[row as usize]);
                continue;
            }
            for (at, out) in own.zip(out.chunks_exact_mut(width)) {
                rows.get(at + AHEAD).inspect(|&&row| prefetch(table.as_ptr().wrapping_add(row as usize * width)));
                combine_row(out, &table[rows[at] as usize * width..][..width], |_, new| new);
            }
        }
    });
}

/// Each task has a range of the table and takes the updates that fall in it, so that they keep their order.
fn scatter_rows<T: Pod + Send + Sync>(
    rows: &[i64],
    width: usize,
    updates: &[T],
    table: &mut [T],
    combine: impl Fn(T, T) -> T + Sync,
) {
    if width == 1 {
        for (&row, &new) in rows.iter().zip(updates) {
            table[row as usize] = combine(table[row as usize], new);
        }
        return;
    }
    let tasks = if width < 8 { 1 } else { (updates.len() / (GRAIN / 2)).clamp(1, pool::available().min(width / 4)) };
    let per_task = (table.len() / width).div_ceil(tasks);
    pool::for_each_chunk(table, per_task * width, |task, part| {
        let own = |row: i64| (row as usize).checked_sub(task * per_task).filter(|&row| row < per_task);
        for (at, update) in updates.chunks_exact(width).enumerate() {
            if let Some(row) = rows.get(at + AHEAD).and_then(|&row| own(row)) {
                prefetch(part.as_ptr().wrapping_add(row * width));
            }
            if let Some(row) = own(rows[at]) {
                combine_row(&mut part[row * width..][..width], update, &combine);
            }
        }
    });
}

/// Rows are often short, and pieces of a fixed length are moved without a call.
#[inline(always)]
fn combine_row<T: Pod>(old: &mut [T], new: &[T], combine: impl Fn(T, T) -> T) {
    let (pieces, rest) = old.as_chunks_mut::<8>();
    let (new_pieces, new_rest) = new.as_chunks::<8>();
    for (old, new) in pieces.iter_mut().zip(new_pieces) {
        *old = std::array::from_fn(|at| combine(old[at], new[at]));
    }
    rest.iter_mut().zip(new_rest).for_each(|(old, &new)| *old = combine(*old, new));
}

pub fn scatter(bounds: Bounds, add: bool, len: usize, inputs: &[Operand], out: &mut Output) -> Result {
    let lines = Lines::new(&inputs[0], bounds, len);
    let updates = &inputs[1];
    if add {
        with_element!(out.dtype, T => scatter_lines::<T>(&lines, updates.values(), out.values(), sum))
    } else {
        with_width!(out.dtype, T => scatter_lines::<T>(&lines, updates.values(), out.values(), |_, new| new))
    }
}

#[inline(always)]
fn sum<T: Element>(a: T, b: T) -> T {
    match T::DTYPE.widened() {
        remx_ir::DType::F32 => T::from_f32(a.cast::<f32>() + b.cast::<f32>()),
        remx_ir::DType::F64 => T::from_f64(a.cast::<f64>() + b.cast::<f64>()),
        _ => T::from_i64(a.cast::<i64>().wrapping_add(b.cast())),
    }
}

fn scatter_lines<T: Pod + Send + Sync>(
    lines: &Lines,
    updates: &[T],
    out: &mut [T],
    combine: impl Fn(T, T) -> T + Sync,
) -> Result {
    if let Some(rows) = lines.rows()? {
        let width = lines.shape[2];
        let table_len = lines.len * width;
        let updates_len = rows.len() * width;
        let per_task = GRAIN.div_ceil(updates_len);
        pool::for_each_chunk(out, per_task * table_len, |task, tables| {
            let updates = updates[task * per_task * updates_len..].chunks(updates_len);
            for (table, updates) in tables.chunks_mut(table_len).zip(updates) {
                scatter_rows(&rows, width, updates, table, &combine);
            }
        });
        return Ok(());
    }
    let all = 0..updates.len() / lines.shape[2].max(1);
    // The output may be the user's array, which a bad index must leave as it was.
    if lines.bounds == Bounds::Raise {
        lines.for_each_run(all.clone(), |_, _, _| {})?;
    }
    lines.for_each_run(all, |from, to, len| match len {
        1 => out[to] = combine(out[to], updates[from]),
        _ => out[to..][..len].iter_mut().zip(&updates[from..]).for_each(|(old, &new)| *old = combine(*old, new)),
    })
}
