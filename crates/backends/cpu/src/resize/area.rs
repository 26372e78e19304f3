//! Adaptive average pooling, which resizes by the mean of a window, and its gradient.
//!
//! The rows under a row of windows are summed into one line, whatever the order of the channels, and the windows are
//! then summed along that.

use std::ops::Range;

use remx_ir::{Element, Result};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::simd::Real;
use remx_kernels::{Aligned, vectorized};
use remx_runtime::{Operand, Output};

use super::Planes;

/// The `index`th of `count` windows along an axis.
fn window(len: usize, count: usize, index: usize) -> Range<usize> {
    index * len / count..((index + 1) * len).div_ceil(count)
}

fn add<T: Real>(sums: &mut [T], terms: &[T]) {
    vectorized!(for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum += term;
    });
}

pub fn forward<T: Real + Element>(images: &Operand, out: &mut Output) -> Result {
    let planes = Planes::of(images.layout);
    let Planes { height, width, depth, .. } = planes;
    let x = images.values::<T>();
    let layout = out.layout;
    let [rows, columns] = [layout.shape[2], layout.shape[3]];
    let line_len = width * depth;
    let lines = planes.count * rows;
    let per_task = GRAIN.div_ceil(height.div_ceil(rows) * line_len);
    let out = Disjoint::new(out.values::<T>());
    pool::try_for_each(lines.div_ceil(per_task), |task| {
        let mut line = Aligned::<T>::zeroed(line_len)?;
        for index in task * per_task..lines.min((task + 1) * per_task) {
            let [plane, row] = [index / rows, index % rows];
            let down = window(height, rows, row);
            line.fill(T::zero());
            for source in down.clone() {
                add(&mut line, &x[(plane * height + source) * line_len..]);
            }
            let start = planes.offset(layout, plane, row) as usize;
            for column in 0..columns {
                let across = window(width, columns, column);
                let area = T::nearest((down.len() * across.len()) as f64);
                // SAFETY: the output is channels-last, and each window of a plane belongs to one task.
                let means = unsafe { out.slice(start + column * planes.channels, depth) };
                let pixels = &line[across.start * depth..across.end * depth];
                if let [mean] = means {
                    *mean = pixels.iter().fold(T::zero(), |sum, &term| sum + term) / area;
                    continue;
                }
                means.fill(T::zero());
                pixels.chunks(depth).for_each(|pixel| add(means, pixel));
                means.iter_mut().for_each(|mean| *mean /= area);
            }
        }
        Ok(())
    })
}

/// The output is laid out as the images were. `grad` may have any strides.
pub fn backward<T: Real + Element>(grad: &Operand, out: &mut Output) -> Result {
    let planes = Planes::of(out.layout);
    let Planes { height, width, depth, .. } = planes;
    let layout = grad.layout;
    let dy = grad.buffer.as_slice::<T>();
    let [rows, columns] = [layout.shape[2], layout.shape[3]];
    let line_len = width * depth;
    let plane_len = height * line_len;
    let per_task = GRAIN.div_ceil(plane_len);
    let out = Disjoint::new(out.values::<T>());
    pool::try_for_each(planes.count.div_ceil(per_task), |task| {
        let mut line = Aligned::<T>::zeroed(line_len)?;
        let mut shares = Aligned::<T>::zeroed(depth)?;
        for plane in task * per_task..planes.count.min((task + 1) * per_task) {
            // SAFETY: each plane belongs to one task.
            let dx = unsafe { out.slice(plane * plane_len, plane_len) };
            dx.fill(T::zero());
            for row in 0..rows {
                let down = window(height, rows, row);
                let start = grad.start as isize + planes.offset(layout, plane, row);
                line.fill(T::zero());
                for column in 0..columns {
                    let across = window(width, columns, column);
                    let area = T::nearest((down.len() * across.len()) as f64);
                    let first = start + column as isize * layout.strides[3];
                    for (share, channel) in shares.iter_mut().zip(0..) {
                        *share = dy[(first + channel * layout.strides[1]) as usize] / area;
                    }
                    let pixels = &mut line[across.start * depth..across.end * depth];
                    match shares[..] {
                        [share] => pixels.iter_mut().for_each(|sum| *sum += share),
                        _ => pixels.chunks_mut(depth).for_each(|pixel| add(pixel, &shares)),
                    }
                }
                for target in down {
                    add(&mut dx[target * line_len..], &line);
                }
            }
        }
        Ok(())
    })
}
