//! Finishes and stores the outputs of a tile, which may reach outside the image.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::patches::Pixels;
use crate::epilogue::{Epilogue, apply_residual};
use crate::pool::Disjoint;
use crate::simd::{Real, clamp, lanes, load, load_padded, prefetch, splat, store, store_clipped};

/// The most outputs of a tile.
const MAX_OUTPUTS: usize = 16;

/// The output images, and what is done to their sums.
pub struct Images<'a, T> {
    y: Disjoint<'a, T>,
    len: usize,
    epilogue: Epilogue<'a, T>,
}

/// Where the outputs of a tile of `M × M` lie.
pub struct Places<const M: usize> {
    /// For each that is inside the image, its position in the tile and its offset.
    inside: [(usize, usize); MAX_OUTPUTS],
    count: usize,
    /// How far on the tile that is to be prefetched lies.
    next: Option<isize>,
}

impl<const M: usize> Places<M> {
    #[inline(always)]
    pub fn of(pixels: &Pixels<M>, next: Option<isize>) -> Self {
        let mut places = Self { inside: [(0, 0); MAX_OUTPUTS], count: 0, next };
        for position in 0..M * M {
            if let Some(at) = pixels.at(position / M, position % M) {
                places.inside[places.count] = (position, at);
                places.count += 1;
            }
        }
        places
    }
}

impl<'a, T: Real> Images<'a, T> {
    pub fn new(y: &'a mut [T], epilogue: Epilogue<'a, T>) -> Self {
        assert!(epilogue.residual.is_none_or(|residual| residual.len() == y.len()));
        Self { len: y.len(), y: Disjoint::new(y), epilogue }
    }

    /// Finishes and stores the first vector of some channels of each output of a tile.
    ///
    /// # Safety
    /// No other task may have these channels of this tile.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const M: usize>(
        &self,
        simd: S,
        tile: &[[T::Vector<S>; M]; M],
        places: &Places<M>,
        channels: Range<usize>,
    ) {
        let Epilogue { scale, shift, residual, gates, clamp: bounds } = self.epilogue;
        let mut factor = splat(simd, T::one());
        let mut term = splat(simd, T::neg_zero());
        if let Some(scale) = scale {
            factor = load_padded(simd, scale, channels.start);
        }
        if let Some(shift) = shift {
            term = load_padded(simd, shift, channels.start);
        }
        let (low, high) = bounds.unwrap_or((T::neg_infinity(), T::infinity()));
        let low = splat(simd, low);
        let high = splat(simd, high);
        let inside = &places.inside[..places.count];
        let tile = tile.as_flattened();
        if channels.len() < lanes::<T, S>(simd) {
            for &(position, pixel) in inside {
                let at = pixel + channels.start;
                let mut sum = tile[position].mul_add(factor, term);
                if let Some(residual) = residual {
                    sum = apply_residual::<T, S>(simd, sum, load_padded(simd, residual, at), gates);
                }
                // SAFETY: the caller's promise.
                store_clipped::<T, S>(clamp::<T, S>(sum, low, high), unsafe { self.y.slice(at, channels.len()) });
            }
            return;
        }
        assert!(inside.last().is_none_or(|&(_, pixel)| pixel + channels.end <= self.len));
        let y = self.y.as_ptr().wrapping_add(channels.start);
        let residual = residual.map(|all| all.as_ptr().wrapping_add(channels.start));
        for &(position, at) in inside {
            if let Some(next) = places.next {
                for start in residual.into_iter().chain([y.cast_const()]) {
                    prefetch(start.wrapping_add(at).wrapping_offset(next));
                }
            }
            let mut sum = tile[position % (M * M)].mul_add(factor, term);
            // SAFETY: the caller's promise. The offsets rise, and the last is in bounds by the assertion.
            unsafe {
                if let Some(residual) = residual {
                    sum = apply_residual::<T, S>(simd, sum, load(simd, residual.add(at)), gates);
                }
                store::<T, S>(clamp::<T, S>(sum, low, high), y.add(at));
            }
        }
    }
}
