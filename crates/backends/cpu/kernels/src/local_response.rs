//! Local response normalisation with the usual power of 3/4, which takes only two square roots.

use fearless_simd::prelude::*;

use crate::pool::{self, GRAIN};
use crate::simd::{MAX_LANES, Simd, dispatch, lanes, level, load, load_padded, splat, store, store_clipped};
use crate::{Aligned, Result};

/// The elements of channels-last pixels that are padded at a time, and stay in the L1 cache.
const STAGED: usize = 2048;

/// `x / (constant + weight · s)^(3/4)`, where `s` sums the squares of the channels within `reach` of each.
#[derive(Clone, Copy, Debug)]
pub struct LocalResponse {
    /// The number of channels.
    pub channels: usize,
    /// The distance between the channels of a pixel: one, or the pixels of an image.
    pub stride: usize,
    /// How many channels on each side count.
    pub reach: usize,
    /// The constant term.
    pub constant: f32,
    /// The factor of the squares.
    pub weight: f32,
}

impl LocalResponse {
    /// Normalises images that are not empty.
    pub fn forward(&self, x: &[f32], y: &mut [f32]) -> Result {
        if self.stride == 1 {
            return self.channels_last(x, y);
        }
        let planes_per_task = GRAIN.div_ceil(self.stride);
        pool::for_each_chunk(y, planes_per_task * self.stride, |task, planes| {
            for (plane, y) in (task * planes_per_task..).zip(planes.chunks_mut(self.stride)) {
                let channel = plane % self.channels;
                let before = self.reach.min(channel);
                let after = self.reach.min(self.channels - 1 - channel);
                let window = &x[(plane - before) * self.stride..];
                dispatch!(level(), simd => self.normalize(simd, window, before + 1 + after, before, y));
            }
        });
        Ok(())
    }

    /// Copies pixels apart, with zeros between them, so that every window is whole.
    fn channels_last(&self, x: &[f32], y: &mut [f32]) -> Result {
        let Self { channels, reach, .. } = *self;
        let pitch = channels + reach;
        let pixels = STAGED.div_ceil(pitch);
        let task_len = GRAIN.next_multiple_of(pixels * channels);
        let y = pool::Disjoint::new(y);
        pool::try_for_each(x.len().div_ceil(task_len), |task| {
            let x = &x[task * task_len..x.len().min((task + 1) * task_len)];
            // SAFETY: each task has its own pixels.
            let y = unsafe { y.slice(task * task_len, x.len()) };
            let len = (pixels * pitch).next_multiple_of(MAX_LANES);
            let mut padded = Aligned::zeroed(len + 2 * reach)?;
            let mut results = Aligned::zeroed(len)?;
            for (x, y) in x.chunks(pixels * channels).zip(y.chunks_mut(pixels * channels)) {
                for (pixel, padded) in x.chunks(channels).zip(padded[reach..].chunks_mut(pitch)) {
                    padded[..channels].copy_from_slice(pixel);
                }
                dispatch!(level(), simd => self.normalize(simd, &padded, 2 * reach + 1, reach, &mut results));
                for (pixel, results) in y.chunks_mut(channels).zip(results.chunks(pitch)) {
                    pixel.copy_from_slice(&results[..channels]);
                }
            }
            Ok(())
        })
    }

    /// Fills `y` from windows of `taps` channels that start at the same offsets in `x`. Its own is tap `centre`.
    #[inline(always)]
    fn normalize<S: Simd>(&self, simd: S, x: &[f32], taps: usize, centre: usize, y: &mut [f32]) {
        let Self { stride, constant, weight, .. } = *self;
        let lanes = lanes::<f32, S>(simd);
        assert!(centre < taps && (taps - 1) * stride + y.len() <= x.len());
        macro_rules! normalized {
            (|$offset:ident| $load:expr) => {{
                let mut squares = splat::<f32, S>(simd, 0.0);
                for tap in 0..taps {
                    let $offset = tap * stride;
                    let value = $load;
                    squares = value.mul_add(value, squares);
                }
                let root = squares.mul_add(splat::<f32, S>(simd, weight), splat::<f32, S>(simd, constant)).sqrt();
                let $offset = centre * stride;
                $load / (root * root.sqrt())
            }};
        }
        let whole = y.len() - y.len() % lanes;
        for at in (0..whole).step_by(lanes) {
            // SAFETY: the vector ends within `y`, and so within `x` at each tap, by the assertion.
            unsafe {
                let result = normalized!(|offset| load::<f32, S>(simd, x.as_ptr().add(at + offset)));
                store::<f32, S>(result, y.as_mut_ptr().add(at));
            }
        }
        if whole < y.len() {
            let result = normalized!(|offset| load_padded::<f32, S>(simd, x, whole + offset));
            store_clipped::<f32, S>(result, &mut y[whole..]);
        }
    }
}
