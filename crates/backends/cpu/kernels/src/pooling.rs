//! Sum and maximum pooling of channels-last images, and their gradients. Padding takes no part in either.

use fearless_simd::prelude::*;

use crate::epilogue::Epilogue;
use crate::simd::{Real, dispatch, lanes, level, load_padded, splat, store_clipped};
use crate::window::{self, Fold, Indirection, TapOffsets, Windows};
use crate::{Result, pool};

struct Sum;

impl<T: Real> Fold<T> for Sum {
    #[inline(always)]
    fn step<S: Simd>(total: T::Vector<S>, x: T::Vector<S>, _: T::Vector<S>) -> T::Vector<S> {
        total + x
    }
}

struct Max;

impl<T: Real> Fold<T> for Max {
    fn identity() -> T {
        T::neg_infinity()
    }

    #[inline(always)]
    fn step<S: Simd>(total: T::Vector<S>, x: T::Vector<S>, _: T::Vector<S>) -> T::Vector<S> {
        x.is_nan().select(x, x.simd_gt(total).select(x, total))
    }
}

/// The sum of each window.
pub fn sum<T: Real>(windows: &Windows, channels: usize, x: &[T], y: &mut [T]) -> Result {
    window::fold::<T, Sum>(&Indirection::forward(windows, channels)?, x, &[], Epilogue::default(), y);
    Ok(())
}

/// The gradient of [`sum`].
pub fn sum_gradient<T: Real>(windows: &Windows, channels: usize, dy: &[T], dx: &mut [T]) -> Result {
    window::fold::<T, Sum>(&Indirection::backward(windows, channels)?, dy, &[], Epilogue::default(), dx);
    Ok(())
}

/// The largest value in each window, or NaN if there is one.
pub fn max<T: Real>(windows: &Windows, channels: usize, x: &[T], y: &mut [T]) -> Result {
    window::fold::<T, Max>(&Indirection::forward(windows, channels)?, x, &[], Epilogue::default(), y);
    Ok(())
}

/// The gradient of [`max`], which goes to the first of a window's largest values.
pub fn max_gradient<T: Real>(windows: &Windows, channels: usize, x: &[T], y: &[T], dy: &[T], dx: &mut [T]) -> Result {
    let table = Indirection::forward(windows, channels)?;
    let line_len = table.width() * channels;
    pool::for_each_chunk(dx, table.image_len, |image, dx| {
        dx.fill(T::zero());
        let x = &x[image * table.image_len..][..table.image_len];
        let mut down = Vec::new();
        for line in 0..table.lines_per_image() {
            table.down(line, &mut down);
            let start = (image * table.lines_per_image() + line) * line_len;
            dispatch!(level(), simd => route_line(simd, &table, &down, x, [&y[start..], &dy[start..]], dx));
        }
    });
    Ok(())
}

#[inline(always)]
fn route_line<T: Real, S: Simd>(
    simd: S,
    table: &Indirection,
    down: &[TapOffsets],
    x: &[T],
    [y, dy]: [&[T]; 2],
    dx: &mut [T],
) {
    let channels = table.channels;
    let zero = splat(simd, T::zero());
    for pixel in 0..table.width() {
        for channel in (0..channels).step_by(lanes::<T, S>(simd)) {
            let largest = load_padded(simd, y, pixel * channels + channel);
            let mut unspent = load_padded(simd, dy, pixel * channels + channel);
            for down in down {
                for across in table.across(pixel) {
                    let at = down.pixel + across.pixel;
                    let wins = load_padded(simd, x, at + channel).simd_eq(largest);
                    let total = load_padded(simd, dx, at + channel) + wins.select(unspent, zero);
                    store_clipped::<T, S>(total, &mut dx[at + channel..at + channels]);
                    unspent = wins.select(zero, unspent);
                }
            }
        }
    }
}
