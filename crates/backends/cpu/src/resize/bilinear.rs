//! Bilinear interpolation of images with few channels: two rows are mixed into a line, and then its pixels.

use remx_ir::composite::Resampling;
use remx_ir::{Element, Result};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::simd::Real;
use remx_kernels::{Aligned, vectorized};
use remx_runtime::{Operand, Output};

use super::Planes;

/// The neighbours of a point along an axis, and how far it is from the first.
struct Between<T> {
    before: usize,
    after: usize,
    fraction: T,
}

impl<T: Real> Between<T> {
    /// Where the `index`th of `count` points lies among `len` pixels.
    fn new(method: Resampling, len: usize, count: usize, index: usize) -> Self {
        let [from, to, at] = [len, count, index].map(|number| number as f64);
        let at = match method {
            _ if count == 1 => 0.0,
            Resampling::BilinearAlignCorners => at * (from - 1.0) / (to - 1.0),
            _ => ((at + 0.5) * from / to - 0.5).max(0.0),
        };
        let [before, after] = [at.floor(), at.ceil()].map(|pixel| (pixel as usize).min(len - 1));
        Self { before, after, fraction: T::nearest(at.fract()) }
    }

    #[inline(always)]
    fn mix(&self, before: T, after: T) -> T {
        before + (after - before) * self.fraction
    }
}

pub fn forward<T: Real + Element>(method: Resampling, images: &Operand, out: &mut Output) -> Result {
    let Planes { height, width, depth, channels, .. } = Planes::of(images.layout);
    let x = images.values::<T>();
    let [batch, _, rows, columns] = std::array::from_fn(|axis| out.layout.shape[axis]);
    let across: Vec<_> = (0..columns).map(|column| Between::<T>::new(method, width, columns, column)).collect();
    let [line_len, out_len] = [width * depth, columns * channels];
    let per_task = GRAIN.div_ceil(out_len.max(1));
    let out = Disjoint::new(out.values::<T>());
    pool::try_for_each((batch * rows).div_ceil(per_task), |task| {
        let mut line = Aligned::<T>::zeroed(line_len)?;
        for index in task * per_task..(batch * rows).min((task + 1) * per_task) {
            let down = Between::<T>::new(method, height, rows, index % rows);
            // SAFETY: the output is channels-last, and each of its rows belongs to one task.
            let pixels = unsafe { out.slice(index * out_len, out_len) };
            for channel in 0..channels {
                if channel % depth == 0 {
                    let plane = (index / rows * channels + channel) / depth;
                    let [upper, lower] = [down.before, down.after].map(|row| &x[(plane * height + row) * line_len..]);
                    vectorized!(for ((mixed, &upper), &lower) in line.iter_mut().zip(upper).zip(lower) {
                        *mixed = down.mix(upper, lower);
                    });
                }
                let line = &line[channel % depth..];
                for (out, point) in pixels[channel..].iter_mut().step_by(channels).zip(&across) {
                    *out = point.mix(line[point.before * depth], line[point.after * depth]);
                }
            }
        }
        Ok(())
    })
}
