//! Even partitions of a range, and parallel sums over them whose order does not depend on the number of threads.

use std::ops::Range;

use crate::pool::{self, Disjoint, GRAIN};
use crate::simd::Real;
use crate::{Aligned, Result, vectorized};

/// Has each part write `size` sums of its own, and gives their totals as the first `size` elements.
pub(crate) fn sum_of_parts<T: Real>(
    parts: usize,
    size: usize,
    write: impl Fn(usize, &mut [T]) -> Result + Sync,
) -> Result<Aligned<T>> {
    // SAFETY: each part writes all its sums, as the output of a kernel.
    let mut sums = unsafe { Aligned::uninit(parts * size) }?;
    let shared = Disjoint::new(&mut sums);
    // SAFETY: each part has its own sums.
    pool::try_spread(parts, |index| write(index, unsafe { shared.slice(index * size, size) }))?;
    let (totals, others) = sums.split_at_mut(size);
    pool::for_each_chunk(totals, GRAIN / 4, |chunk, totals| {
        vectorized!(for sums in others.chunks(size) {
            totals.iter_mut().zip(&sums[chunk * GRAIN / 4..]).for_each(|(total, &sum)| *total += sum);
        })
    });
    Ok(sums)
}

/// The `index`th of `parts` nearly equal ranges.
#[inline]
pub fn part(total: usize, parts: usize, index: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}
