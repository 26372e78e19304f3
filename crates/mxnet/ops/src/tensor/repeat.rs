//! Operators that repeat elements.

use super::reshape::distinct_axes;
use crate::prelude::*;

/// Repeats axes of length one, up to a shape.
#[derive(Attrs)]
#[op("broadcast_to", inputs(data))]
struct BroadcastTo {
    /// The shape of the result, in which 0 keeps the input's length, also under NumPy's shapes.
    #[attr(default)]
    shape: Dims,
}

impl Operator for BroadcastTo {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let mut shape = self.shape.clone();
        for (len, &own) in shape.iter_mut().rev().zip(args[0].shape().iter().rev()) {
            if *len == 0 {
                *len = own;
            }
        }
        Ok(args[0].dense()?.broadcast_to(&shape)?.into())
    }
}

/// Repeats the given axes, which have length one.
#[derive(Attrs)]
#[op("broadcast_axis", alias = "broadcast_axes", inputs(data))]
struct BroadcastAxis {
    /// The axes.
    #[attr(default)]
    axis: List<isize>,
    /// The new length of each.
    #[attr(default)]
    size: Dims,
}

fn broadcast_axes(x: &Tensor, axes: &[isize], lens: &[usize]) -> Result<Outputs> {
    ensure!(axes.len() == lens.len(), "there are {} lengths for {} axes", lens.len(), axes.len());
    let mut shape = Shape::from(x.shape());
    distinct_axes(x, axes)?.into_iter().zip(lens).for_each(|(axis, &len)| shape[axis] = len);
    Ok(x.dense()?.broadcast_to(&shape)?.into())
}

impl Operator for BroadcastAxis {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        broadcast_axes(&args[0], &self.axis, &self.size)
    }
}

/// Repeats the axes of `lhs` that have length one, up to the shape of `rhs`.
#[derive(Attrs)]
#[op("broadcast_like", alias = "_npx_broadcast_like", inputs(lhs, rhs))]
struct BroadcastLike {
    /// Repeat only these axes.
    lhs_axes: Option<List<isize>>,
    /// The axes of `rhs` that give their lengths.
    rhs_axes: Option<List<isize>>,
}

impl Operator for BroadcastLike {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let like = &args[1];
        match (&self.lhs_axes, &self.rhs_axes) {
            (None, None) => Ok(x.dense()?.broadcast_to(like.shape())?.into()),
            (Some(own), Some(other)) if !own.is_empty() => {
                let lens = other.iter().map(|&axis| Ok(like.shape()[like.axis(axis)?])).collect::<Result<Dims>>()?;
                broadcast_axes(x, own, &lens)
            }
            _ => bail!("lhs_axes and rhs_axes must both name axes, or both be None"),
        }
    }
}

/// Inserts an axis of `count` copies at `at`, and merges it with the old axis `axis`, which is beside it.
fn repeat_beside(x: &Tensor, axis: usize, at: usize, count: usize) -> Result<Tensor> {
    let mut shape = Shape::from(x.shape());
    shape.insert(at, count);
    x.expand_dims(at)?.broadcast_to(&shape)?.merge_axes(axis..axis + 2)
}

/// Repeats each element along an axis.
#[derive(Attrs)]
#[op("repeat", inputs(data))]
struct Repeat {
    /// How many times each element is given.
    repeats: usize,
    /// The axis. Without one, the array is flattened first.
    axis: Option<isize>,
}

impl Operator for Repeat {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let (x, axis) = along_or_flat(&args[0], self.axis)?;
        Ok(repeat_beside(&x, axis, axis + 1, self.repeats)?.into())
    }
}

/// An array and one of its axes; or for no axis, the flattened array.
pub(crate) fn along_or_flat(x: &Tensor, axis: Option<isize>) -> Result<(Tensor, usize)> {
    axis.map_or_else(|| Ok((x.flatten()?, 0)), |axis| Ok((x.clone(), x.axis(axis)?)))
}

/// Repeats the whole array along each axis.
#[derive(Attrs)]
#[op("tile", inputs(data))]
struct Tile {
    /// The number of copies along each of the last axes. Axes are added in front if there are too few.
    reps: Dims,
}

impl Operator for Tile {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        ensure!(
            args.mode.numpy_shapes || !self.reps.contains(&0),
            "reps is {}, but needs to be positive. For an empty axis, turn on NumPy's shapes with mx.np_shape()",
            Tuple(&self.reps)
        );
        let x = args[0].dense()?.replace_axes(0..0, &vec![1; self.reps.len().saturating_sub(args[0].rank())])?;
        // From the last axis back, so that the larger copies move long rows.
        let mut counts = (x.rank() - self.reps.len()..x.rank()).zip(&self.reps).rev();
        Ok(counts.try_fold(x, |x, (axis, &count)| repeat_beside(&x, axis, axis, count))?.into())
    }
}
