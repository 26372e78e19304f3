//! Transformed tiles, and their products with a transformed filter.

use std::array::from_fn;

use fearless_simd::prelude::*;
use smallvec::SmallVec;

use crate::gemm::{self, Epilogue, InCache, Matrix, Output, Packed, Rhs};
use crate::pool::{self, Disjoint};
use crate::simd::{MAX_LANES, Real, lanes, load};
use crate::{Aligned, Grid, Result};

/// A matrix for each point, with a row for each tile or input channel. Rows and matrices are a little longer than
/// they need be, because distances that are powers of two would fall on the same few sets of the cache.
pub struct Points<T: Real> {
    data: Aligned<T>,
    /// Where the first matrix starts.
    start: usize,
    pub rows: usize,
    pub columns: usize,
    pub pitch: usize,
    pub len: usize,
}

fn odd_lines(len: usize) -> usize {
    (len.div_ceil(MAX_LANES) | 1) * MAX_LANES
}

fn pitch_of(columns: usize) -> usize {
    if columns < 128 { columns.next_multiple_of(MAX_LANES) } else { odd_lines(columns) }
}

impl<T: Real> Points<T> {
    pub fn new(points: usize, rows: usize, columns: usize) -> Result<Self> {
        Self::with_room(points, rows, columns, None)
    }

    /// Leaves room for [`Self::multiply_in_place`] to write matrices with `new_columns`.
    pub fn with_room(points: usize, rows: usize, columns: usize, new_columns: Option<usize>) -> Result<Self> {
        let pitch = pitch_of(columns);
        let len = odd_lines(rows * pitch.max(new_columns.map_or(0, pitch_of)));
        let start = if new_columns.is_some() { len } else { 0 };
        // SAFETY: each is the output of a transform or of a GEMM before anything reads it.
        Ok(Self { data: unsafe { Aligned::uninit(start + points * len) }?, start, rows, columns, pitch, len })
    }

    /// All the matrices, for a transform to write.
    pub fn writer(&mut self) -> Disjoint<'_, T> {
        Disjoint::new(&mut self.data[self.start..])
    }

    pub fn matrix(&self, point: usize) -> Matrix<'_, T> {
        let rows = Grid::line(self.rows, self.pitch as isize);
        Matrix::new(&self.data, self.start + point * self.len, rows, Grid::line(self.columns, 1))
    }

    /// Computes the matrix of each point.
    pub fn fill(&mut self, compute: impl Fn(usize, Output<T>) -> Result + Sync) -> Result {
        let rows = Grid::line(self.rows, self.pitch as isize);
        let len = self.len;
        let points = (self.data.len() - self.start) / len;
        let data = self.writer();
        pool::try_for_each(points, |point| {
            // SAFETY: each task has the matrix of its own point.
            compute(point, Output::new(unsafe { data.slice(point * len, len) }, 0, rows.clone()))
        })
    }

    /// The products of `side × side` points with a filter of this many columns, for tiles that are `cut` or not.
    pub fn multiply(&self, side: usize, filter: &Packed<T>, columns: usize, cuts: &[Cut]) -> Result<Self> {
        let products = Products::new(self, side, filter, columns, cuts);
        let mut sums = Self::new(side * side, self.rows, columns)?;
        sums.fill(|point, out| products.write(point, &self.data[self.start + point * self.len..], out.data))?;
        Ok(sums)
    }

    /// [`Self::multiply`] on one thread. Each product takes the place of the matrix before its own, which is still in
    /// the cache.
    pub fn multiply_in_place(mut self, side: usize, filter: &Packed<T>, columns: usize, cuts: &[Cut]) -> Result<Self> {
        let products = Products::new(&self, side, filter, columns, cuts);
        assert!(self.start == self.len && self.rows * pitch_of(columns) <= self.len);
        for point in 0..side * side {
            let (out, tiles) = self.data[point * self.len..].split_at_mut(self.len);
            products.write(point, tiles, out)?;
        }
        Ok(Self { start: 0, columns, pitch: pitch_of(columns), ..self })
    }

    /// The vector of each point at one place.
    #[inline(always)]
    pub fn reader<S: Simd, const A: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
    ) -> impl Fn(usize, usize) -> T::Vector<S> {
        let first = &self.data[self.start + row * self.pitch + column..];
        let len = self.len;
        assert!(first.len() >= (A * A - 1) * len + lanes::<T, S>(simd));
        #[inline(always)]
        // SAFETY: in bounds by the assertion.
        move |i, j| unsafe { load(simd, first.as_ptr().add((i * A + j) * len)) }
    }
}

/// Whether the last row of a tile's outputs, and the last column, lie outside the image. Those alone depend on the last
/// row or column of points, which then needs no product. That saves a sixth of the work on an image of 7 × 7.
pub type Cut = [bool; 2];

/// The GEMMs of one block of tiles.
struct Products<'a, T: Real> {
    side: usize,
    filter: &'a Packed<T>,
    cuts: &'a [Cut],
    /// The columns of the tiles, their pitch, and that of the products.
    inputs: usize,
    input_pitch: usize,
    pitch: usize,
    /// The GEMM of the tiles that need each kind of point: inner, in the last column, in the last row, and in both.
    in_cache: [Option<InCache<'a, T>>; 4],
}

impl<'a, T: Real> Products<'a, T> {
    fn new(tiles: &Points<T>, side: usize, filter: &'a Packed<T>, columns: usize, cuts: &'a [Cut]) -> Self {
        assert_eq!(cuts.len(), tiles.rows);
        let pitch = pitch_of(columns);
        let in_cache = from_fn(|kind| {
            let rows: SmallVec<[_; 64]> = (0..cuts.len()).filter(|&row| is_needed(kind, cuts[row])).collect();
            InCache::new(filter, &rows, tiles.pitch, pitch)
        });
        Self { side, filter, cuts, inputs: tiles.columns, input_pitch: tiles.pitch, pitch, in_cache }
    }

    fn write(&self, point: usize, tiles: &[T], out: &mut [T]) -> Result {
        let Self { inputs, input_pitch, pitch, .. } = *self;
        let is_last = |at: usize| usize::from(at + 1 == self.side);
        let kind = 2 * is_last(point / self.side) + is_last(point % self.side);
        if let Some(in_cache) = &self.in_cache[kind]
            && pool::available() == 1
        {
            in_cache.matmul(tiles, point, out);
            if kind > 0 {
                let unneeded = out.chunks_mut(pitch).zip(self.cuts).filter(|&(_, &cut)| !is_needed(kind, cut));
                unneeded.for_each(|(row, _)| row.fill(T::zero()));
            }
            return Ok(());
        }
        let rows = |pitch: usize| Grid::line(self.cuts.len(), pitch as isize);
        let tiles = Matrix::new(tiles, 0, rows(input_pitch), Grid::line(inputs, 1));
        gemm::matmul(&tiles, Rhs::Packed(self.filter, point), Epilogue::default(), Output::new(out, 0, rows(pitch)))
    }
}

/// Whether a tile needs the points of one of the kinds of [`Products::in_cache`].
#[inline]
fn is_needed(kind: usize, [lacks_row, lacks_column]: Cut) -> bool {
    !((kind & 2 != 0 && lacks_row) || (kind & 1 != 0 && lacks_column))
}
