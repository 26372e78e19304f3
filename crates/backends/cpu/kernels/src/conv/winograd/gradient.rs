//! The gradient of the filter, which is the transpose of the forward steps.

use std::ops::Range;

use fearless_simd::Simd;

use super::matrices::{Matrices, Tiling, transform};
use super::patches::PatchSource;
use super::points::Points;
use super::uneven::{self, UnevenTiles};
use super::{SHARED_BLOCK, SMALL_FILTER};
use crate::conv::descriptor::Conv;
use crate::conv::{TRANSFORM_COST, direct};
use crate::gemm::{self, Epilogue, Packed, Rhs};
use crate::partition::{part, sum_of_parts};
use crate::pool::{self, Disjoint};
use crate::simd::{Real, dispatch, lanes, level, load, load_padded, prefetch, splat, store, store_clipped};
use crate::{Aligned, Result};

/// The fewest tiles that repay a gradient of their own.
const MIN_TILES_PER_PART: usize = 96;

impl<const M: usize, const A: usize> Tiling<M, A>
where
    Self: Matrices<M, A>,
{
    /// Writes the gradient of the filter, as taps × inputs × outputs. A small one is summed in parts, so that no
    /// transformed tile has to pass from one core to another.
    pub fn weight_gradient<T: Real>(conv: &Conv, x: &[T], dy: &[T], dw: &mut [T]) -> Result {
        let x = PatchSource::new(x, conv.in_channels)?;
        let dy = PatchSource::new(dy, conv.out_channels)?;
        let is_small = A * A * conv.in_channels * conv.out_channels <= SMALL_FILTER;
        let parts = if is_small { 1 << (Self::tiles(conv) / MIN_TILES_PER_PART).clamp(1, 16).ilog2() } else { 1 };
        let uneven = UnevenTiles::default();
        let sum_part = |index, sums: &mut [T]| Self::sum_tiles(conv, [&x, &dy], parts, index, &uneven, sums);
        if parts == 1 {
            sum_part(0, dw)?;
        } else {
            let sums = sum_of_parts(parts, dw.len(), sum_part)?;
            dw.copy_from_slice(&sums[..dw.len()]);
        }

        uneven.for_each_batch::<M>(conv, |tiles, of_tiles| {
            let patches = uneven::gather(&x, tiles.iter().map(|&tile| Self::pixels::<A>(conv, tile, true)))?;
            let grads = uneven::gather(&dy, tiles.iter().map(|&tile| Self::pixels::<M>(conv, tile, false)))?;
            let mut terms = Aligned::zeroed(dw.len())?;
            direct::weight_gradient(of_tiles, &patches, &grads, &mut terms)?;
            for (sum, &term) in dw.iter_mut().zip(terms.iter()) {
                *sum += term;
            }
            Ok(())
        })
    }

    /// Writes the gradient that comes from the `index`th of some parts of the tiles.
    fn sum_tiles<T: Real>(
        conv: &Conv,
        [x, dy]: [&PatchSource<T>; 2],
        parts: usize,
        index: usize,
        uneven: &UnevenTiles,
        dw: &mut [T],
    ) -> Result {
        let inputs = conv.in_channels;
        let channel_blocks = Self::channel_blocks(conv);
        let gradient = Gradient::new(conv, dw);
        let blocks = Self::blocks(conv, SHARED_BLOCK).div_ceil(parts);
        for block in 0..blocks {
            let tiles = part(Self::tiles(conv), parts * blocks, index * blocks + block);
            let input = Self::transform_input(conv, x, tiles.clone(), uneven, None)?;
            pool::try_spread(channel_blocks.len(), |channel_block| {
                let first = channel_blocks[channel_block].start;
                let outputs = channel_blocks[channel_block].len();
                // SAFETY: the transform below writes every vector.
                let mut grad = unsafe { Packed::<T>::uninit(A * A, tiles.len(), outputs) }?;
                let writer = grad.writer();
                each_vector!(
                    tiles.len(),
                    outputs,
                    |simd, row| dy.patch(Self::pixels::<M>(conv, tiles.start + row, false)),
                    |pixels, column| {
                        // SAFETY: each row belongs to one task.
                        let mut write = unsafe { writer.at(simd, row, column) };
                        transform::<T, _, A, M>(
                            simd,
                            &Self::OUTPUT_TRANSPOSED,
                            pixels.reader(simd, first + column),
                            #[inline(always)]
                            |i, j, value| write(i * A + j, value),
                        );
                    }
                );
                let mut sums = Points::<T>::new(A * A, inputs, outputs)?;
                sums.fill(|point, out| {
                    gemm::matmul(&input.matrix(point).transposed(), Rhs::Packed(&grad, point), Epilogue::default(), out)
                })?;
                each_vector!(inputs, outputs, |simd, row| row * conv.out_channels + first, |start, column| {
                    let mut taps = [splat(simd, T::zero()); 9];
                    transform::<T, _, 3, A>(
                        simd,
                        &Self::FILTER_TRANSPOSED,
                        sums.reader::<_, A>(simd, row, column),
                        #[inline(always)]
                        |i, j, value| taps[i * 3 + j] = value,
                    );
                    // SAFETY: these outputs of an input belong to one task.
                    unsafe { gradient.store(simd, taps, start + column..start + outputs, block > 0) };
                });
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// A filter's gradient, as taps × inputs × outputs.
struct Gradient<'a, T> {
    dw: Disjoint<'a, T>,
    tap_len: usize,
    outputs: usize,
}

impl<'a, T: Real> Gradient<'a, T> {
    fn new(conv: &Conv, dw: &'a mut [T]) -> Self {
        let tap_len = conv.in_channels * conv.out_channels;
        assert_eq!(dw.len(), 9 * tap_len);
        Self { dw: Disjoint::new(dw), tap_len, outputs: conv.out_channels }
    }

    /// Stores the first vector of some elements of each tap, or `adds` it to them.
    ///
    /// # Safety
    /// The elements must lie within a tap, and no other task may have them.
    #[inline(always)]
    unsafe fn store<S: Simd>(&self, simd: S, mut taps: [T::Vector<S>; 9], elements: Range<usize>, adds: bool) {
        let Self { tap_len, outputs, .. } = *self;
        // SAFETY: the caller's promise.
        unsafe {
            if elements.len() < lanes::<T, S>(simd) {
                for (tap, &value) in taps.iter().enumerate() {
                    let total = self.dw.slice(tap * tap_len + elements.start, elements.len());
                    store_clipped::<T, S>(if adds { value + load_padded(simd, total, 0) } else { value }, total);
                }
                return;
            }
            let first = self.dw.as_ptr().add(elements.start);
            if adds {
                for (tap, value) in taps.iter_mut().enumerate() {
                    *value += load(simd, first.add(tap * tap_len));
                }
            }
            for (tap, &value) in taps.iter().enumerate() {
                prefetch(first.wrapping_add(tap * tap_len + outputs));
                store::<T, S>(value, first.add(tap * tap_len));
            }
        }
    }
}
