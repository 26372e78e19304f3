//! A GEMM that is a single block, for a caller that has already cut its work to fit the cache and shared it out.
//!
//! Winograd's algorithm has dozens of these for each block of tiles, and choosing the blocking of each would add a
//! tenth to its time. The sums are those of [`matmul`](super::matmul).

use smallvec::SmallVec;

use super::blocking::max_kc;
use super::microkernel::{MicroKernel, Tiles};
use super::pack::Packed;
use crate::pool;
use crate::simd::{Real, dispatch, level};

/// Multiplies the same rows of row-major matrices by the matrices of a [`Packed`].
pub struct InCache<'a, T: Real> {
    rhs: &'a Packed<T>,
    /// The offset of each row in the LHS, and in the output.
    lhs_rows: SmallVec<[isize; 64]>,
    out_rows: SmallVec<[isize; 64]>,
}

impl<'a, T: Real> InCache<'a, T> {
    /// For some rising rows of matrices with these pitches. There is none if the GEMM should have several blocks.
    pub fn new(rhs: &'a Packed<T>, rows: &[usize], lhs_pitch: usize, out_pitch: usize) -> Option<Self> {
        let panels = rhs.panels;
        assert!(rows.is_sorted());
        let offsets = |pitch: usize| rows.iter().map(|row| (row * pitch) as isize).collect();
        let fits = panels.k <= max_kc(panels) && rows.len() * panels.k <= panels.block_len() / 2;
        fits.then(|| Self { rhs, lhs_rows: offsets(lhs_pitch), out_rows: offsets(out_pitch) })
    }

    /// Writes the product with the matrix of this index.
    pub fn matmul(&self, lhs: &[T], index: usize, out: &mut [T]) {
        let panels = self.rhs.panels;
        let lhs_rows = &self.lhs_rows[..];
        let out_rows = &self.out_rows[..];
        let (Some(&lhs_row), Some(&out_row)) = (lhs_rows.last(), out_rows.last()) else { return };
        assert!(lhs_row as usize + panels.k <= lhs.len() && out_row as usize + panels.n <= out.len());
        pool::account(lhs_rows.len() * panels.k * panels.n);
        let runs = [(0, panels.k)];
        dispatch!(level(), simd => {
            let tiles = Tiles::new::<T, _>(simd, lhs_rows.len(), panels.width);
            let prefetch_bytes = tiles.share_of(panels.width * size_of::<T>());
            for panel in 0..panels.count() {
                let rhs = self.rhs.starting_at(index, panel).as_ptr();
                let columns = panels.columns_of(panel);
                let mut kernel = MicroKernel {
                    lhs: lhs.as_ptr(),
                    runs: &runs,
                    k_stride: 1,
                    kc: panels.k,
                    rhs,
                    prefetch_at: rhs.wrapping_add(panels.k * panels.width_of(panel)),
                    prefetch_bytes,
                    out: out.as_mut_ptr().wrapping_add(columns.start),
                    columns: columns.len(),
                    next_tiles: 0,
                    accumulates: false,
                    scale: None,
                    shift: None,
                    residual: None,
                    gates: false,
                    clamp: None,
                };
                // SAFETY: the rows are inside their slices by the assertion, and the panel is whole.
                unsafe { kernel.run(simd, tiles, lhs_rows, out_rows) };
            }
        });
    }
}
