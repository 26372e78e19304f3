//! Copies between any two strided layouts. Elements are moved by width, whatever they mean.

use std::slice;

use bytemuck::Pod;
use fearless_simd::prelude::*;
use smallvec::SmallVec;

use crate::pool::{self, Disjoint, GRAIN};
use crate::simd::{dispatch, lanes, level};
use crate::{Grid, transpose, vectorized};

/// One loop of a copy.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// How many times it runs.
    pub len: usize,
    /// Its stride in the source.
    pub from: isize,
    /// Its stride in the destination.
    pub to: isize,
}

/// A picture has too few channels for a square of vectors, so their transposition has loops of its own.
const COLOURS: usize = 3;

const ONCE: Axis = Axis { len: 1, from: 0, to: 0 };

/// Copies elements from offset `from_start` to offset `to_start`. No destination may be named twice.
pub fn strided<T: Pod + Send + Sync>(axes: &[Axis], from: &[T], from_start: usize, to: &mut [T], to_start: usize) {
    if axes.iter().any(|axis| axis.len == 0) {
        return;
    }
    let mut outer = merge(axes);
    assert!(fits(Grid::new(outer.iter().map(|axis| (axis.len, axis.from))), from_start, from.len()));
    assert!(fits(Grid::new(outer.iter().map(|axis| (axis.len, axis.to))), to_start, to.len()));

    // The work is cut into planes. Columns run along the destination, and rows along the source if that differs.
    let columns = outer.pop().unwrap_or(ONCE);
    let along_source = if columns.from.abs() > 1 { outer.iter().position(|axis| axis.from == 1) } else { None };
    let rows = along_source.or(outer.len().checked_sub(1)).map_or(ONCE, |index| outer.remove(index));
    let planes_from = Grid::new(outer.iter().map(|axis| (axis.len, axis.from)));
    let planes_to = Grid::new(outer.iter().map(|axis| (axis.len, axis.to)));

    let min_rows = if along_source.is_some() { rows.len.min(32) } else { 1 };
    let piece_columns = columns.len.min(GRAIN / min_rows);
    let piece_rows = (GRAIN / piece_columns).next_multiple_of(min_rows).min(rows.len);
    let across = columns.len.div_ceil(piece_columns);
    let down = rows.len.div_ceil(piece_rows);
    let pieces = planes_to.count() * down * across;
    let per_task = GRAIN.div_ceil(piece_rows * piece_columns);

    let to = Disjoint::new(to);
    pool::for_each(pieces.div_ceil(per_task), |task| {
        for piece in task * per_task..pieces.min((task + 1) * per_task) {
            let plane = piece / across / down;
            let row = piece / across % down * piece_rows;
            let column = piece % across * piece_columns;
            let source = planes_from.at(plane) + row as isize * rows.from + column as isize * columns.from;
            let target = planes_to.at(plane) + row as isize * rows.to + column as isize * columns.to;
            let rows = Axis { len: piece_rows.min(rows.len - row), ..rows };
            let columns = Axis { len: piece_columns.min(columns.len - column), ..columns };
            // SAFETY: both layouts were checked against their slices, and pieces do not overlap.
            unsafe {
                let from = from.as_ptr().add(from_start).offset(source);
                let to = to.as_ptr().add(to_start).offset(target);
                copy_plane(rows, columns, from, to);
            }
        }
    });
}

/// Whether the offsets of a grid, from `start`, lie in a slice of this length.
pub(crate) fn fits(grid: Grid, start: usize, len: usize) -> bool {
    let (low, high) = grid.extent();
    start.checked_add_signed(low).is_some() && start + (high as usize) < len
}

/// Orders the loops by their stride in the destination, and joins those that run on from each other.
fn merge(axes: &[Axis]) -> SmallVec<[Axis; 6]> {
    let mut sorted: SmallVec<[Axis; 6]> = axes.iter().copied().filter(|axis| axis.len > 1).collect();
    sorted.sort_by_key(|axis| -axis.to.abs());
    sorted.dedup_by(|inner, outer| {
        let joins = (outer.from, outer.to) == (inner.from * inner.len as isize, inner.to * inner.len as isize);
        if joins {
            *outer = Axis { len: outer.len * inner.len, ..*inner };
        }
        joins
    });
    sorted
}

/// # Safety
/// Both planes must be in bounds, and the destination exclusive.
unsafe fn copy_plane<T: Pod>(rows: Axis, columns: Axis, from: *const T, to: *mut T) {
    // SAFETY: the caller's promise. Moving four-byte elements through `f32` vectors changes no bits.
    unsafe {
        if const { size_of::<T>() <= 4 }
            && (rows.from, columns.to, columns.len, rows.to) == (1, 1, COLOURS, COLOURS as isize)
        {
            let planes = [0, 1, 2].map(|plane| slice::from_raw_parts(from.offset(plane * columns.from), rows.len));
            interleave(planes, slice::from_raw_parts_mut(to.cast(), rows.len));
        } else if const { size_of::<T>() <= 4 }
            && (rows.from, columns.to, rows.len, columns.from) == (1, 1, COLOURS, COLOURS as isize)
        {
            let planes = [0, 1, 2].map(|plane| slice::from_raw_parts_mut(to.offset(plane * rows.to), columns.len));
            deinterleave(slice::from_raw_parts(from.cast(), columns.len), planes);
        } else if size_of::<T>() == 4 && (rows.from, columns.to) == (1, 1) && columns.from > 1 {
            dispatch!(level(), simd => transpose_plane(simd, rows, columns, from.cast(), to.cast()));
        } else {
            copy_rows(rows, columns, from, to);
        }
    }
}

fn interleave<T: Copy>([red, green, blue]: [&[T]; COLOURS], pixels: &mut [[T; COLOURS]]) {
    vectorized!(for (((pixel, &red), &green), &blue) in pixels.iter_mut().zip(red).zip(green).zip(blue) {
        *pixel = [red, green, blue];
    });
}

fn deinterleave<T: Copy>(pixels: &[[T; COLOURS]], [red, green, blue]: [&mut [T]; COLOURS]) {
    vectorized!(for (((pixel, red), green), blue) in pixels.iter().zip(red).zip(green).zip(blue) {
        [*red, *green, *blue] = *pixel;
    });
}

/// # Safety
/// As for [`copy_plane`].
#[inline(always)]
unsafe fn copy_rows<T: Pod>(rows: Axis, columns: Axis, from: *const T, to: *mut T) {
    if (columns.from, columns.to) == (1, 1) {
        // SAFETY: the caller's promise.
        return unsafe { adjacent_rows(rows, columns.len, from, to) };
    }
    let (rows, columns) = if columns.len < 4 && rows.len > columns.len { (columns, rows) } else { (rows, columns) };
    for row in 0..rows.len as isize {
        // SAFETY: the caller's promise.
        unsafe {
            let from = from.offset(row * rows.from);
            let to = to.offset(row * rows.to);
            match (columns.from, columns.to) {
                (0, 1) => slice::from_raw_parts_mut(to, columns.len).fill(*from),
                _ => {
                    (0..columns.len as isize).for_each(|i| *to.offset(i * columns.to) = *from.offset(i * columns.from))
                }
            }
        }
    }
}

/// Copies rows of `len` adjacent elements. A short row is two moves of a fixed size, which may overlap, and not a call.
///
/// # Safety
/// As for [`copy_plane`].
#[inline]
pub(crate) unsafe fn adjacent_rows<T>(rows: Axis, len: usize, from: *const T, to: *mut T) {
    let bytes = len * size_of::<T>();
    let pairs = (0..rows.len as isize).map(|row| {
        (from.wrapping_offset(row * rows.from).cast::<u8>(), to.wrapping_offset(row * rows.to).cast::<u8>())
    });
    macro_rules! by_halves {
        ($size:literal) => {
            for (from, to) in pairs {
                to.copy_from_nonoverlapping(from, $size);
                to.add(bytes - $size).copy_from_nonoverlapping(from.add(bytes - $size), $size);
            }
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            2..4 => by_halves!(2),
            4..8 => by_halves!(4),
            8..16 => by_halves!(8),
            16..32 => by_halves!(16),
            32..=64 => by_halves!(32),
            _ => pairs.for_each(|(from, to)| to.copy_from_nonoverlapping(from, bytes)),
        }
    }
}

/// # Safety
/// As for [`copy_plane`].
#[inline(always)]
unsafe fn transpose_plane<S: Simd>(simd: S, rows: Axis, columns: Axis, from: *const f32, to: *mut f32) {
    let side = lanes::<f32, S>(simd);
    // SAFETY: the caller's promise. The last square of a row or column steps back to stay inside the plane.
    unsafe {
        if rows.len < side || columns.len < side {
            return copy_rows(rows, columns, from, to);
        }
        for column in (0..columns.len).step_by(side).map(|at| at.min(columns.len - side) as isize) {
            for row in (0..rows.len).step_by(side).map(|at| at.min(rows.len - side) as isize) {
                let from = from.offset(row + column * columns.from);
                let to = to.offset(row * rows.to + column);
                transpose::square(simd, from, columns.from, to, rows.to);
            }
        }
    }
}
