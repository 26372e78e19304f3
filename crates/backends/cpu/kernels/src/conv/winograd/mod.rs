//! Winograd's algorithm for 3 × 3 filters with stride one (Lavin and Gray, 2016).
//!
//! The image is cut into tiles of `M × M` outputs. Tiles and filters are transformed to `A × A` points, where the
//! convolution is one GEMM for each point: tiles × inputs times inputs × outputs. That takes 2.25 or 4 times
//! fewer multiplications. The filter's gradient is the transpose of the same steps.
//!
//! Tiles go through in blocks. Where the transformed filter is small, each thread takes whole blocks, which stay in its
//! own cache. Otherwise the threads share each block's steps, so that each reads only a part of the filter. A large
//! filter that is not kept is transformed a block of output channels at a time, and so never leaves the cache.
//!
//! A tile whose outputs would spoil each other is left out, and computed directly afterwards: see [`uneven`].

/// Calls `body` for each of some rows and each vector of some columns, on all threads.
macro_rules! each_vector {
    ($rows:expr, $columns:expr, |$simd:ident, $row:ident| $prepare:expr, |$prepared:pat_param, $column:ident| $body:expr) => {{
        let rows: usize = $rows;
        let columns: usize = $columns;
        let tasks = (rows * columns / 512).clamp(1, 4 * pool::available()).min(rows);
        pool::for_each(tasks, |task| {
            pool::account(part(rows, tasks, task).len() * columns * A * A * TRANSFORM_COST);
            dispatch!(level(), $simd => for $row in part(rows, tasks, task) {
                let $prepared = $prepare;
                for $column in (0..columns).step_by(lanes::<T, _>($simd)) {
                    $body;
                }
            })
        })
    }};
}

mod filters;
mod gradient;
mod matrices;
mod outputs;
mod patches;
mod points;
mod uneven;

use std::array::from_fn;
use std::ops::Range;

use fearless_simd::prelude::*;
use matrices::transform;
pub use matrices::{Matrices, Tiling};
use outputs::{Images, Places};
use patches::{OUTSIDE, Patch, PatchSource, Pixels};
use points::{Cut, Points};
use uneven::UnevenTiles;

use super::descriptor::{Conv, Filter};
use super::{TRANSFORM_COST, direct};
use crate::gemm::{Epilogue, Packed};
use crate::partition::part;
use crate::simd::{Real, dispatch, lanes, level, load_padded, splat, store};
use crate::{Aligned, Result, pool};

/// The elements of a block that one thread keeps to itself, and of one that the threads share.
const PER_THREAD_BLOCK: usize = 1 << 17;
const SHARED_BLOCK: usize = 1 << 21;
/// The fewest tiles that repay reading a transformed filter.
const MIN_TILES_PER_BLOCK: usize = 30;
/// The most elements of a transformed filter that each thread reads whole. One that is kept may be larger, if there
/// is a full block for every thread.
const SMALL_FILTER: usize = 1 << 20;
const SMALL_PREPARED_FILTER: usize = 1 << 22;
/// Images of this many elements are prefetched by the transforms, this many tiles ahead.
const MIN_PREFETCHED: usize = 1 << 17;
const PREFETCH_DISTANCE: usize = 2;

impl<const M: usize, const A: usize> Tiling<M, A>
where
    Self: Matrices<M, A>,
{
    pub fn tiles(conv: &Conv) -> usize {
        let [_, height, width] = conv.windows.axes;
        conv.windows.batch * height.output.div_ceil(M) * width.output.div_ceil(M)
    }

    /// The image that a tile lies in, and the row and the column of its first output.
    #[inline(always)]
    fn corner(conv: &Conv, tile: usize) -> [usize; 3] {
        let [_, height, width] = conv.windows.axes;
        let across = width.output.div_ceil(M);
        let down = height.output.div_ceil(M);
        [tile / across / down, tile / across % down * M, tile % across * M]
    }

    fn cut(conv: &Conv, tile: usize) -> Cut {
        let [_, height, width] = conv.windows.axes;
        let [_, top, left] = Self::corner(conv, tile);
        [top + M > height.output, left + M > width.output]
    }

    /// The offset of each row and each column of pixels under a tile, where the image has them: `N` of each, in the
    /// input or in the output.
    #[inline(always)]
    fn pixels<const N: usize>(conv: &Conv, tile: usize, of_input: bool) -> Pixels<N> {
        let [_, height, width] = conv.windows.axes;
        let [image, top, left] = Self::corner(conv, tile);
        let [(rows, above), (columns, before)] =
            [height, width].map(|axis| if of_input { (axis.input, axis.pad) } else { (axis.output, 0) });
        let channels = if of_input { conv.in_channels } else { conv.out_channels };
        let inside = |at: usize, pad: usize, len: usize| at.checked_sub(pad).filter(|&at| at < len);
        Pixels {
            rows: from_fn(|i| {
                inside(top + i, above, rows).map_or(OUTSIDE, |row| (image * rows + row) * columns * channels)
            }),
            columns: from_fn(|j| inside(left + j, before, columns).map_or(OUTSIDE, |column| column * channels)),
        }
    }

    /// The pixels under a tile, or zeros if it is uneven.
    #[inline(always)]
    fn even_patch<'a, T: Real, S: Simd>(
        simd: S,
        conv: &Conv,
        x: &'a PatchSource<T>,
        tile: usize,
        uneven: &UnevenTiles,
    ) -> Patch<'a, T, A> {
        let [_, height, width] = conv.windows.axes;
        let [_, top, left] = Self::corner(conv, tile);
        let outputs = [M.min(height.output - top), M.min(width.output - left)];
        let patch = x.patch(Self::pixels::<A>(conv, tile, true));
        if uneven::is_even(simd, &patch, conv.in_channels, outputs) {
            return patch;
        }
        uneven.add(tile);
        x.patch(Pixels::NONE)
    }

    fn transform_input<T: Real>(
        conv: &Conv,
        x: &PatchSource<T>,
        tiles: Range<usize>,
        uneven: &UnevenTiles,
        new_columns: Option<usize>,
    ) -> Result<Points<T>> {
        let mut points = Points::<T>::with_room(A * A, tiles.len(), conv.in_channels, new_columns)?;
        let pitch = points.pitch;
        let len = points.len;
        let to = points.writer();
        each_vector!(
            tiles.len(),
            conv.in_channels,
            |simd, row| (
                Self::even_patch(simd, conv, x, tiles.start + row, uneven),
                Self::prefetch_offset(conv, tiles.start + row, true)
            ),
            |(ref pixels, next), column| {
                if let Some(next) = next {
                    pixels.prefetch(column as isize + next);
                }
                let first = to.as_ptr().wrapping_add(row * pitch + column);
                // SAFETY: each row belongs to one task, and has room for whole vectors.
                transform::<T, _, A, A>(
                    simd,
                    &Self::INPUT,
                    pixels.reader(simd, column),
                    #[inline(always)]
                    |i, j, value| unsafe { store::<T, _>(value, first.add((i * A + j) * len)) },
                );
            }
        );
        Ok(points)
    }

    /// Cuts the tiles into nearly equal blocks of at most about `elements` at all points together.
    fn blocks(conv: &Conv, elements: usize) -> usize {
        Self::tiles(conv)
            .div_ceil((elements / (A * A * (conv.in_channels + conv.out_channels))).max(MIN_TILES_PER_BLOCK))
    }

    /// Writes `epilogue(x ⋆ filter)`, where `prepared` is the whole of the transformed filter.
    pub fn forward<T: Real>(
        conv: &Conv,
        x: &[T],
        filter: Filter<T>,
        prepared: Option<&Packed<T>>,
        epilogue: Epilogue<T>,
        y: &mut [T],
    ) -> Result {
        let all = Self::tiles(conv);
        let x = &PatchSource::new(x, conv.in_channels)?;
        let y = Images::new(y, epilogue);
        let threads = pool::available();
        let filter_len = A * A * conv.in_channels * conv.out_channels;
        let small = filter_len <= SMALL_FILTER;
        let own = Self::blocks(conv, PER_THREAD_BLOCK);
        let rounds = all / (MIN_TILES_PER_BLOCK * threads);
        let is_per_thread = small || (prepared.is_some() && filter_len <= SMALL_PREPARED_FILTER && rounds > 0);
        let fresh = (small && prepared.is_none())
            .then(|| Self::transform_filter(conv, filter, 0..conv.out_channels))
            .transpose()?;
        let blocks = if small && own >= threads {
            own.next_multiple_of(threads)
        } else if is_per_thread && !small {
            rounds * threads
        } else {
            Self::blocks(conv, SHARED_BLOCK)
        };
        let uneven = UnevenTiles::default();
        let run = |block| {
            let tiles = part(all, blocks, block);
            let cuts: Vec<_> = tiles.clone().map(|tile| Self::cut(conv, tile)).collect();
            let whole = prepared.or(fresh.as_ref());
            if let Some(whole) = whole
                && pool::available() == 1
            {
                let input = Self::transform_input(conv, x, tiles.clone(), &uneven, Some(conv.out_channels))?;
                let sums = input.multiply_in_place(A, whole, conv.out_channels, &cuts)?;
                Self::transform_output(conv, &sums, tiles.start, 0, &y);
                return Ok(());
            }
            let input = Self::transform_input(conv, x, tiles.clone(), &uneven, None)?;
            let finish = |filter: &Packed<T>, outputs: Range<usize>| {
                let sums = input.multiply(A, filter, outputs.len(), &cuts)?;
                Self::transform_output(conv, &sums, tiles.start, outputs.start, &y);
                Ok(())
            };
            if let Some(whole) = whole {
                return finish(whole, 0..conv.out_channels);
            }
            let channel_blocks = Self::channel_blocks(conv);
            pool::try_spread(channel_blocks.len(), |index| {
                let outputs = channel_blocks[index].clone();
                finish(&Self::transform_filter(conv, filter, outputs.clone())?, outputs)
            })
        };
        if is_per_thread { pool::try_spread(blocks, run) } else { (0..blocks).try_for_each(run) }?;

        uneven.for_each_batch::<M>(conv, |tiles, of_tiles| {
            let patches = uneven::gather(x, tiles.iter().map(|&tile| Self::pixels::<A>(conv, tile, true)))?;
            let mut sums = Aligned::zeroed(tiles.len() * M * M * conv.out_channels)?;
            direct::forward(of_tiles, &patches, filter, None, Epilogue::default(), &mut sums)?;
            each_vector!(
                tiles.len(),
                conv.out_channels,
                |simd, row| Places::of(&Self::pixels::<M>(conv, tiles[row], false), None),
                |places, channel| {
                    let at = |i: usize, j: usize| ((row * M + i) * M + j) * conv.out_channels + channel;
                    let tile = from_fn(|i| from_fn(|j| load_padded(simd, &sums, at(i, j))));
                    // SAFETY: each tile belongs to one task.
                    unsafe { y.store(simd, &tile, &places, channel..conv.out_channels) };
                }
            );
            Ok(())
        })
    }

    fn transform_output<T: Real>(conv: &Conv, sums: &Points<T>, first_tile: usize, first_output: usize, y: &Images<T>) {
        each_vector!(
            sums.rows,
            sums.columns,
            |simd, row| Places::of(
                &Self::pixels::<M>(conv, first_tile + row, false),
                Self::prefetch_offset(conv, first_tile + row, false)
            ),
            |places, column| {
                let mut tile = [[splat(simd, T::zero()); M]; M];
                transform::<T, _, M, A>(
                    simd,
                    &Self::OUTPUT,
                    sums.reader::<_, A>(simd, row, column),
                    #[inline(always)]
                    |i, j, value| tile[i][j] = value,
                );
                // SAFETY: these channels of a tile belong to one task.
                unsafe { y.store(simd, &tile, &places, first_output + column..first_output + sums.columns) };
            }
        );
    }

    /// How far on the tile to prefetch lies, in the input or in the output, if that is large.
    #[inline(always)]
    fn prefetch_offset(conv: &Conv, tile: usize, of_input: bool) -> Option<isize> {
        let [_, height, width] = conv.windows.axes;
        let (rows, columns, channels) = if of_input {
            (height.input, width.input, conv.in_channels)
        } else {
            (height.output, width.output, conv.out_channels)
        };
        let offset = |[image, top, left]: [usize; 3]| (((image * rows + top) * columns + left) * channels) as isize;
        let is_large = conv.windows.batch * rows * columns * channels >= MIN_PREFETCHED;
        is_large.then(|| offset(Self::corner(conv, tile + PREFETCH_DISTANCE)) - offset(Self::corner(conv, tile)))
    }
}
