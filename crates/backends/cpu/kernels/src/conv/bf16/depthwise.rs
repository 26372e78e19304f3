//! Depthwise convolution, which has no pairs to multiply. It uses the multiply-adds of `f32`, and widens as it loads: a
//! shift gives the even channels of a vector, and a mask the odd ones.

use std::arch::x86_64::*;

use crate::conv::direct::Padded;
use crate::conv::{Conv, Filter};
use crate::gemm::bf16::{DEPTH, MAX_NR, Place, Sink, Sums, is_available, mask_of};
use crate::partition::part;
use crate::pool::{self, GRAIN};
use crate::{Aligned, Grid, Result};

/// The pixels that are summed in registers together.
const TILE: usize = 8;
/// The most pixels whose sums the epilogue takes at once.
const STRIP: usize = 4 * TILE;

/// The weights as taps × channels.
pub fn pack(conv: &Conv, filter: Filter<u16>) -> Result<Aligned<u16>> {
    let taps = Grid::new(conv.windows.axes.iter().zip(filter.taps).map(|(axis, stride)| (axis.size, stride)));
    let mut packed = Aligned::zeroed(taps.count() * conv.groups)?;
    for (tap, weights) in packed.chunks_mut(conv.groups).enumerate() {
        let first = filter.start.wrapping_add_signed(taps.at(tap));
        for (weight, channel) in weights.iter_mut().zip(0..) {
            *weight = filter.data[first.wrapping_add_signed(channel * filter.output)];
        }
    }
    Ok(packed)
}

pub fn forward(conv: &Conv, image: &Padded<u16>, weights: &[u16], sink: &mut Sink) -> Result {
    let channels = conv.groups;
    let (pixels, taps) = image.patch_grids(conv, (1, 1));
    let place = Place::row_major(pixels.count(), channels);
    sink.assert_holds(&place, channels);
    assert!(is_available() && weights.len() == taps.count() * channels);
    assert!((pixels.extent().1 + taps.extent().1) as usize + channels <= image.data().len());
    let mut tap_offsets = Aligned::zeroed(taps.count())?;
    taps.fill(0, &mut tap_offsets);

    let tiles = pixels.count().div_ceil(TILE);
    let work = pixels.count() * weights.len();
    let tasks = (work / (8 * GRAIN)).clamp(1, tiles.min(pool::available()));
    let sink = &*sink;
    pool::try_for_each(tasks, |task| {
        let tiles = part(tiles, tasks, task);
        let end = pixels.count().min(tiles.end * TILE);
        pool::account((end - tiles.start * TILE) * weights.len());
        let mut sums = Aligned::<Sums>::zeroed(STRIP)?;
        for first in (tiles.start * TILE..end).step_by(STRIP) {
            let len = STRIP.min(end - first);
            // A last tile is filled up with the image's first window.
            let mut windows = [0; STRIP];
            let mut out_rows = [0; STRIP];
            pixels.fill(first, &mut windows[..len]);
            place.rows.fill(first, &mut out_rows[..len]);
            for panel in (0..channels).step_by(MAX_NR) {
                let columns = panel..channels.min(panel + MAX_NR);
                for channel in columns.clone().step_by(DEPTH) {
                    let kernel = Kernel {
                        image: image.data()[channel..].as_ptr(),
                        taps: &tap_offsets,
                        weights: weights[channel..].as_ptr(),
                        channels,
                        mask: mask_of(channels - channel),
                    };
                    for (windows, sums) in
                        windows.as_chunks().0.iter().zip(sums.as_chunks_mut().0).take(len.div_ceil(TILE))
                    {
                        // SAFETY: the assertions above.
                        unsafe { kernel.tile(windows, sums, channel - panel) };
                    }
                }
                // SAFETY: likewise, and this task alone has these pixels.
                unsafe { sink.store(&sums, &place, &out_rows[..len], columns) };
            }
        }
        Ok(())
    })
}

/// A vector of channels, at the first of which `image` and `weights` point.
struct Kernel<'a> {
    image: *const u16,
    taps: &'a [isize],
    weights: *const u16,
    channels: usize,
    mask: __mmask32,
}

impl Kernel<'_> {
    /// Writes the sums of these windows, from a column on.
    ///
    /// # Safety
    /// The channels that the mask picks must be readable at each tap of the windows and of the weights.
    #[target_feature(enable = "avx512bw")]
    unsafe fn tile(&self, windows: &[isize; TILE], sums: &mut [Sums; TILE], column: usize) {
        let load = |from: *const u16| {
            // SAFETY: the caller's promise.
            let pairs = unsafe { _mm512_maskz_loadu_epi16(self.mask, from.cast()) };
            let even = _mm512_slli_epi32::<16>(pairs);
            let odd = _mm512_and_si512(pairs, _mm512_set1_epi32(-1 << 16));
            [_mm512_castsi512_ps(even), _mm512_castsi512_ps(odd)]
        };
        let mut totals = [[_mm512_setzero_ps(); 2]; TILE];
        for (tap, &offset) in self.taps.iter().enumerate() {
            let weights = load(self.weights.wrapping_add(tap * self.channels));
            let image = self.image.wrapping_offset(offset);
            for pixel in 0..TILE {
                let values = load(image.wrapping_offset(windows[pixel]));
                for parity in 0..2 {
                    totals[pixel][parity] = _mm512_fmadd_ps(values[parity], weights[parity], totals[pixel][parity]);
                }
            }
        }
        let lower = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        let upper = _mm512_add_epi32(lower, _mm512_set1_epi32(8));
        for pixel in 0..TILE {
            let [even, odd] = totals[pixel];
            let to = sums[pixel][column..][..DEPTH].as_mut_ptr();
            // SAFETY: two vectors fill that slice.
            unsafe {
                _mm512_storeu_ps(to, _mm512_permutex2var_ps(even, lower, odd));
                _mm512_storeu_ps(to.add(DEPTH / 2), _mm512_permutex2var_ps(even, upper, odd));
            }
        }
    }
}
