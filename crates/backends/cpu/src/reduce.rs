//! Runs a program on every element and folds its results along some axes, without storing them.
//!
//! The blocks that fall on the same outputs make a tile. They are combined element by element into one block, which
//! is folded at the end. A long tile is cut into parts by its size alone, so that threads cannot change a sum.

use remx_ir::primitive::Reducer;
use remx_ir::{DType, Layout, Program, Result};
use remx_kernels::fold::fold;
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::{Aligned, vectorized};
use remx_runtime::interrupt::Watch;
use remx_runtime::{Operand, Output};

use crate::interpreter::{BLOCK, Interpreter};
use crate::lanes::Lane;
use crate::space::{Axis, Block, Space};

/// Tiles are cut until there are about this many pieces of work.
const TARGET_PIECES: usize = 32;
/// The most blocks in a part, which bounds the rounding error of a sum.
const MAX_PART_LEN: usize = 4096;
/// Where a part has one output and no more blocks than this, each block is folded at once, which saves a pass.
const MAX_ROW_LEN: usize = 64;
/// Operands that broadcast against each other, as in a product of integer matrices, can make a reduction far longer than
/// a pass over memory. From this size on it can be interrupted.
const MIN_WATCHED_ELEMENTS: usize = 1 << 28;

pub fn run<T: Lane>(
    program: &Program,
    how: Reducer,
    shape: &[usize],
    inputs: &[Operand],
    outputs: &mut [Output],
) -> Result {
    let layout = outputs[0].layout;
    if shape.contains(&0) {
        outputs.iter_mut().for_each(|out| out.values().fill(T::identity(how)));
        return Ok(());
    }
    let row_major = Layout::row_major(shape)?;
    let layouts = inputs.iter().map(|input| input.layout);
    let guide = layouts.clone().find(|input| *input.shape == *shape && !input.is_broadcast()).unwrap_or(&row_major);
    let space = Space::new(guide, layouts.chain([layout]), BLOCK);

    let is_kept = |axis: &Axis| axis.output_stride() != 0;
    let is_folded = |axis: &Axis| axis.output_stride() == 0;
    let tiles = space.count(is_kept);
    let steps = space.count(is_folded);
    let block_len = space.origin().len();
    let parts =
        (TARGET_PIECES / tiles).min(steps * block_len / GRAIN).max(steps.div_ceil(MAX_PART_LEN)).clamp(1, steps);
    let size = layout.size();
    let count = outputs.len();
    // SAFETY: each piece below writes its own partial results.
    let mut partials = unsafe { Aligned::<T>::uninit(count * parts * size) }?;
    let shared = Disjoint::new(&mut partials);
    let per_task = GRAIN.div_ceil(steps / parts * block_len);
    let folds_at_once = space.rows().block == 1 && is_folded(space.columns()) && steps / parts <= MAX_ROW_LEN;
    let totals_len = if folds_at_once { 1 } else { block_len };
    let watch = (row_major.size() >= MIN_WATCHED_ELEMENTS).then(Watch::begin);
    pool::try_for_each((tiles * parts).div_ceil(per_task), |task| -> Result {
        watch.as_ref().map_or(Ok(()), Watch::check)?;
        let mut interpreter = Interpreter::<T>::new(program, inputs, &space, count)?;
        // SAFETY: each piece fills the totals before it adds to them.
        let mut totals = unsafe { Aligned::<T>::uninit(count * totals_len) }?;
        for piece in task * per_task..(tiles * parts).min((task + 1) * per_task) {
            let tile = space.advance(space.origin(), piece / parts, is_kept);
            let part = piece % parts;
            totals.fill(T::identity(how));
            space.visit(&tile, steps * part / parts..steps * (part + 1) / parts, is_folded, |block| {
                interpreter.run(block);
                for (output, totals) in totals.chunks_mut(totals_len).enumerate() {
                    interpreter.prefetcher.prefetch_share();
                    match folds_at_once {
                        true => totals[0] = totals[0].combine(how, fold_block(how, interpreter.output(output, block))),
                        false => accumulate(how, totals, interpreter.output(output, block)),
                    }
                }
            });
            for (output, totals) in totals.chunks_mut(totals_len).enumerate() {
                let start = (output * parts + part) * size + tile.output_offset();
                // SAFETY: a tile's outputs are its own, and each part has its own copy of them.
                let write = |at: usize, total| unsafe { shared.slice(start + at, 1)[0] = total };
                if folds_at_once { write(0, totals[0]) } else { finish(how, &space, &tile, totals, write) }
            }
        }
        Ok(())
    })?;
    for (out, partials) in outputs.iter_mut().zip(partials.chunks_mut(parts * size)) {
        out.values().copy_from_slice(fold_rows(how, partials, size));
    }
    Ok(())
}

/// Gives a loop the reducer as a constant, so that it vectorises.
macro_rules! specialized {
    ($how:ident, $body:expr) => {
        specialized!($how, $body, Sum Product Max Min)
    };
    ($how:ident, $body:expr, $($variant:ident)*) => {
        vectorized!(match $how {
            $(Reducer::$variant => {
                let $how = Reducer::$variant;
                $body
            })*
        })
    };
}

fn accumulate<T: Lane>(how: Reducer, totals: &mut [T], values: &[T]) {
    specialized!(
        how,
        for (total, &value) in totals.iter_mut().zip(values) {
            *total = total.combine(how, value);
        }
    );
}

fn fold_block<T: Lane>(how: Reducer, values: &[T]) -> T {
    specialized!(how, fold_row(how, values))
}

/// Integers may be combined in any order, so the compiler vectorises their plain loop.
#[inline(always)]
fn fold_row<T: Lane>(how: Reducer, values: &[T]) -> T {
    if const { matches!(T::DTYPE, DType::F32 | DType::F64) } {
        return fold(values, T::identity(how), |a, b| a.combine(how, b));
    }
    let mut total = T::identity(how);
    for &value in values {
        total = total.combine(how, value);
    }
    total
}

/// Folds rows into the first, half onto half.
fn fold_rows<T: Lane>(how: Reducer, mut rows: &mut [T], width: usize) -> &[T] {
    while rows.len() > width {
        let (first, second) = rows.split_at_mut((rows.len() / width).div_ceil(2) * width);
        accumulate(how, first, second);
        rows = first;
    }
    rows
}

/// Folds the totals of a tile along its folded axes, and gives each result with its offset from the tile's first.
fn finish<T: Lane>(how: Reducer, space: &Space, tile: &Block, totals: &mut [T], write: impl Fn(usize, T)) {
    let down = space.rows().output_stride() as usize;
    let across = space.columns().output_stride() as usize;
    let totals = &mut totals[..tile.len()];
    let rows = if down == 0 { fold_rows(how, totals, tile.columns) } else { totals }.chunks(tile.columns).enumerate();
    if across == 0 {
        specialized!(
            how,
            for (row, values) in rows {
                write(row * down, fold_row(how, values));
            }
        );
    } else {
        for (row, values) in rows {
            values.iter().enumerate().for_each(|(column, &value)| write(row * down + column * across, value));
        }
    }
}
