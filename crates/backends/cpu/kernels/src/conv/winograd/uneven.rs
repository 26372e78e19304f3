//! The tiles that Winograd's algorithm would get wrong, and their direct convolution.
//!
//! The transforms mix all the pixels under a tile, so each output takes on the rounding error of the largest, and any
//! NaN, even from outside its own window. That shows only where one window is far smaller than the rest of the tile.

use std::sync::Mutex;

use fearless_simd::prelude::*;

use super::patches::{Patch, PatchSource, Pixels};
use crate::conv::descriptor::Conv;
use crate::simd::{Real, lanes, splat};
use crate::window::{Axis, Windows};
use crate::{Aligned, Result};

/// The most that a tile's sum of squares may be, over that of any of its windows. The magnitudes are then within about
/// 256 times each other, which keeps an output's error near 1e-4 of its own window's scale at worst.
const MAX_ENERGY_RATIO: f64 = (1 << 16) as f64;

/// The most elements that are gathered for one direct convolution.
const MAX_GATHERED_ELEMENTS: usize = 1 << 18;

/// Whether a patch can go through the transforms. Only the windows of the first `outputs` rows and columns count.
#[inline(always)]
pub fn is_even<T: Real, S: Simd, const A: usize>(
    simd: S,
    patch: &Patch<T, A>,
    channels: usize,
    outputs: [usize; 2],
) -> bool {
    let lanes = lanes::<T, S>(simd);
    let mut squares = [[splat(simd, T::zero()); A]; A];
    let mut total = splat(simd, T::zero());
    for (i, row) in squares.iter_mut().enumerate() {
        let mut sums = *row;
        for first in (0..channels).step_by(lanes) {
            // The last vector overlaps the one before, and not the next pixel.
            let read = patch.reader(simd, first.min(channels - lanes));
            for (j, sum) in sums.iter_mut().enumerate() {
                let values = read(i, j);
                *sum = values.mul_add(values, *sum);
            }
        }
        *row = sums;
        let mut row_total = sums[0];
        for &sum in &sums[1..] {
            row_total += sum;
        }
        total += row_total;
    }
    let total = total.reduce_sum();
    if !total.is_finite() {
        return false;
    }
    let floor = total * T::nearest(1.0 / MAX_ENERGY_RATIO);
    // Every window holds one of the four pixels in the middle, which nearly always settles it.
    let mut is_settled = true;
    for at in 0..4 {
        is_settled &= squares[A / 2 - at / 2][A / 2 - at % 2].reduce_sum() >= floor;
    }
    if is_settled {
        return true;
    }
    let mut energies = [[T::zero(); A]; A];
    for (energy, sum) in energies.as_flattened_mut().iter_mut().zip(squares.as_flattened()) {
        *energy = sum.reduce_sum();
    }
    windows_reach(&energies, outputs, floor)
}

fn windows_reach<T: Real, const A: usize>(energies: &[[T; A]; A], [rows, columns]: [usize; 2], floor: T) -> bool {
    let window = |top: usize, left: usize| {
        energies[top..top + 3].iter().flat_map(|row| &row[left..left + 3]).fold(T::zero(), |sum, &energy| sum + energy)
    };
    (0..rows).all(|top| (0..columns).all(|left| window(top, left) >= floor))
}

/// The tiles that the transforms have left out.
#[derive(Default)]
pub struct UnevenTiles(Mutex<Vec<usize>>);

impl UnevenTiles {
    #[cold]
    pub fn add(&self, tile: usize) {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).push(tile);
    }

    /// Gives `compute` some of the tiles at a time, in an order that does not depend on the threads, and the convolution
    /// that has each as an image of its own.
    pub fn for_each_batch<const M: usize>(
        self,
        conv: &Conv,
        mut compute: impl FnMut(&[usize], &Conv) -> Result,
    ) -> Result {
        let mut tiles = self.0.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        tiles.sort_unstable();
        let side = Axis { input: M + 2, output: M, size: 3, ..Axis::UNIT };
        let per_tile = side.input * side.input * conv.in_channels.max(conv.out_channels);
        tiles.chunks(MAX_GATHERED_ELEMENTS.div_ceil(per_tile).max(32)).try_for_each(|tiles| {
            let windows = Windows { batch: tiles.len(), axes: [Axis::UNIT, side, side] };
            compute(tiles, &Conv { windows, ..*conv })
        })
    }
}

/// Copies of some patches, as a batch of images with zeros where they reach outside.
pub fn gather<T: Real, const N: usize>(
    source: &PatchSource<T>,
    patches: impl ExactSizeIterator<Item = Pixels<N>>,
) -> Result<Aligned<T>> {
    let channels = source.channels;
    let mut images = Aligned::zeroed(patches.len() * N * N * channels)?;
    for (image, pixels) in images.chunks_exact_mut(N * N * channels).zip(patches) {
        for (position, pixel) in image.chunks_exact_mut(channels).enumerate() {
            if let Some(at) = pixels.at(position / N, position % N) {
                pixel.copy_from_slice(&source.image[at..][..channels]);
            }
        }
    }
    Ok(images)
}
