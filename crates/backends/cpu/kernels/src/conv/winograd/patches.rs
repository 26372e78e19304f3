//! The patches of pixels under a tile, which may reach outside the image.

use fearless_simd::prelude::*;

use crate::simd::{MAX_LANES, Real, load, prefetch};
use crate::{Aligned, Result};

/// An offset that leaves any sum of two beyond every slice.
pub const OUTSIDE: usize = usize::MAX / 4;

/// The pixels of a patch, each at the sum of its row's offset and its column's.
pub struct Pixels<const N: usize> {
    pub rows: [usize; N],
    pub columns: [usize; N],
}

impl<const N: usize> Pixels<N> {
    /// A patch that lies wholly outside, and so reads as zeros.
    pub const NONE: Self = Self { rows: [OUTSIDE; N], columns: [OUTSIDE; N] };

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> Option<usize> {
        Some(self.rows[row] + self.columns[column]).filter(|&at| at < OUTSIDE)
    }
}

/// An image from which a whole vector can be read at any channel of any pixel, with no test.
pub struct PatchSource<'a, T: Real> {
    pub image: &'a [T],
    pub channels: usize,
    /// Padded stand-ins, one after the other: zeros for the pixels outside, and a copy of the last pixel.
    spare: Aligned<T>,
}

impl<'a, T: Real> PatchSource<'a, T> {
    pub fn new(image: &'a [T], channels: usize) -> Result<Self> {
        assert!(channels >= MAX_LANES && image.len() >= channels);
        let mut spare = Aligned::zeroed(2 * channels + MAX_LANES + MAX_LANES)?;
        spare[channels + MAX_LANES..][..channels].copy_from_slice(&image[image.len() - channels..]);
        Ok(Self { image, channels, spare })
    }

    #[inline(always)]
    pub fn patch<const N: usize>(&self, pixels: Pixels<N>) -> Patch<'_, T, N> {
        let Self { image, channels, ref spare } = *self;
        let mut starts = [[spare.as_ptr(); N]; N];
        for (i, starts) in starts.iter_mut().enumerate() {
            for (j, start) in starts.iter_mut().enumerate() {
                match pixels.at(i, j) {
                    Some(at) if at + 2 * channels <= image.len() => *start = image[at..].as_ptr(),
                    Some(_) => *start = spare[channels + MAX_LANES..].as_ptr(),
                    None => {}
                }
            }
        }
        Patch { starts, source: self }
    }
}

/// Where each pixel of a patch starts.
pub struct Patch<'a, T: Real, const N: usize> {
    starts: [[*const T; N]; N],
    source: &'a PatchSource<'a, T>,
}

impl<T: Real, const N: usize> Patch<'_, T, N> {
    /// Fetches what lies at an offset from each pixel but those of the first two columns, which overlap the last patch.
    #[inline(always)]
    pub fn prefetch(&self, offset: isize) {
        for row in &self.starts {
            row[2..].iter().for_each(|start| prefetch(start.wrapping_offset(offset)));
        }
    }

    /// A vector of channels of each pixel.
    #[inline(always)]
    pub fn reader<S: Simd>(&self, simd: S, channel: usize) -> impl Fn(usize, usize) -> T::Vector<S> {
        assert!(channel < self.source.channels);
        #[inline(always)]
        // SAFETY: each pixel is followed by at least a vector's worth of its slice.
        move |i, j| unsafe { load(simd, self.starts[i][j].add(channel)) }
    }
}
