//! The transform of a filter, whole or a block of output channels at a time.

use std::ops::Range;

use super::matrices::{Matrices, Tiling, transform};
use crate::conv::TRANSFORM_COST;
use crate::conv::descriptor::{Conv, Filter, Transposed};
use crate::gemm::Packed;
use crate::partition::part;
use crate::simd::{MAX_LANES, Real, dispatch, lanes, level, load, prefetch};
use crate::{Grid, Result, copy, pool};

/// The elements of the part of a transformed filter that is made, used and dropped at one go.
const CHANNEL_BLOCK: usize = 1 << 17;

impl<const M: usize, const A: usize> Tiling<M, A>
where
    Self: Matrices<M, A>,
{
    /// The filter of some outputs at each point, as inputs × outputs.
    pub fn transform_filter<T: Real>(conv: &Conv, filter: Filter<T>, outputs: Range<usize>) -> Result<Packed<T>> {
        let filter =
            Filter { start: filter.start.wrapping_add_signed(outputs.start as isize * filter.output), ..filter };
        let inputs = conv.in_channels;
        let outputs = outputs.len();
        let copy;
        let filter = if filter.output == 1 && outputs.is_multiple_of(MAX_LANES) {
            filter
        } else {
            copy = Transposed::new(conv, filter, outputs)?;
            copy.filter()
        };
        let elements = Grid::new([(3, filter.taps[1]), (3, filter.taps[2]), (inputs, filter.input), (outputs, 1)]);
        assert!(copy::fits(elements, filter.start, filter.data.len()));
        // SAFETY: the transform below writes every vector.
        let mut packed = unsafe { Packed::<T>::uninit(A * A, inputs, outputs) }?;
        let writer = packed.writer();
        each_vector!(
            inputs,
            outputs,
            |simd, row| filter,
            |Filter { data, start, input, taps: [_, down, across], .. }, column| {
                let first = data.as_ptr().wrapping_add(start + column).wrapping_offset(row as isize * input);
                // SAFETY: each row belongs to one task.
                let mut write = unsafe { writer.at(simd, row, column) };
                transform::<T, _, A, 3>(
                    simd,
                    &Self::FILTER,
                    #[inline(always)]
                    move |i, j| {
                        let tap = first.wrapping_offset(i as isize * down + j as isize * across);
                        prefetch(tap.wrapping_offset(input));
                        // SAFETY: the filter is inside its slice by the assertion, and its rows are whole vectors.
                        unsafe { load(simd, tap) }
                    },
                    #[inline(always)]
                    |i, j, value| write(i * A + j, value),
                );
            }
        );
        Ok(packed)
    }

    /// Cuts the output channels into blocks whose transformed filters are small.
    pub(super) fn channel_blocks(conv: &Conv) -> Vec<Range<usize>> {
        let width = (CHANNEL_BLOCK / (A * A * conv.in_channels)).max(1).next_multiple_of(4 * MAX_LANES);
        (0..conv.out_channels).step_by(width).map(|first| first..conv.out_channels.min(first + width)).collect()
    }
}
