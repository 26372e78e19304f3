//! The kernels on bytes that multiply nothing.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::window::Windows;
use remx_kernels::{Aligned, Result, vectorized};

use crate::stage::padded_len;

/// The largest of each window of a channels-last image of `u8`, or of `i8` if `is_signed`. Padding takes no part, and a
/// window that holds nothing else gives the lowest value.
pub fn max_pool(windows: &Windows, channels: usize, x: &[u8], is_signed: bool, y: &mut [u8]) -> Result {
    if is_signed {
        max_pool_of(windows, channels, i8::MIN, cast_slice(x), cast_slice_mut(y))
    } else {
        max_pool_of(windows, channels, u8::MIN, x, y)
    }
}

/// A pixel is too short for a loop over bytes. So the rows under a line become one, and that meets itself shifted by
/// each tap. The pixels at which windows start are then picked from it.
fn max_pool_of<T: Pod + Ord + Send + Sync>(
    windows: &Windows,
    channels: usize,
    lowest: T,
    x: &[T],
    y: &mut [T],
) -> Result {
    let [depth, height, width] = windows.axes;
    let line_len = width.output * channels;
    let input_len = width.input * channels;
    let lines = y.len() / line_len;
    let lines_per_task = (2 * GRAIN).div_ceil(line_len);
    let y = Disjoint::new(y);
    pool::try_for_each(lines.div_ceil(lines_per_task), |task| {
        let mut rows = Aligned::zeroed(padded_len(&width).saturating_mul(channels))?;
        let mut maxima = Aligned::zeroed(((width.output - 1) * width.stride + 1) * channels)?;
        for line in task * lines_per_task..lines.min((task + 1) * lines_per_task) {
            let plane = line / height.output;
            rows.fill(lowest);
            for z in (0..depth.size).filter_map(|tap| depth.source(plane % depth.output, tap)) {
                for row in (0..height.size).filter_map(|tap| height.source(line % height.output, tap)) {
                    let start = ((plane / depth.output * depth.input + z) * height.input + row) * input_len;
                    raise(&mut rows[width.pad * channels..], &x[start..][..input_len]);
                }
            }
            let len = maxima.len();
            maxima.copy_from_slice(&rows[..len]);
            for tap in 1..width.size {
                raise(&mut maxima, &rows[tap * width.dilation * channels..]);
            }
            // SAFETY: each task has its own lines.
            let y = unsafe { y.slice(line * line_len, line_len) };
            for (y, maxima) in y.chunks_mut(channels).zip(maxima.chunks(width.stride * channels)) {
                y.copy_from_slice(&maxima[..channels]);
            }
        }
        Ok(())
    })
}

fn raise<T: Copy + Ord>(maxima: &mut [T], x: &[T]) {
    vectorized!(maxima.iter_mut().zip(x).for_each(|(maximum, &x)| *maximum = x.max(*maximum)));
}
