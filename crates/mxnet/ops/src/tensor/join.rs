//! Joining arrays, and splitting one.

use super::reshape::at_least_vector;
use crate::prelude::*;
use crate::sparse::{rows, sparse_or_dense};

/// Joins arrays along one of their axes.
#[derive(Attrs)]
#[op("Concat", alias = "concat", inputs(arg(count = self.num_args)))]
pub(crate) struct Concat {
    /// The number of arrays.
    num_args: usize,
    /// The axis, or `None` to flatten each array first.
    #[attr(default = Some(1))]
    dim: Option<isize>,
}

impl Operator for Concat {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let Some(dim) = self.dim else {
            return Ok(Tensor::concat(&args.iter().map(Tensor::flatten).collect::<Result<Tensors>>()?, 0)?.into());
        };
        let axis = joined_axis(args, dim)?;
        sparse_or_dense(args, || if axis == 0 { rows::concat(args) } else { Ok(None) }, || Tensor::concat(args, axis))
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        self.dim.map_or(Ok(()), |dim| infer_parts(facts, dim, 1))
    }
}

fn joined_axis(parts: &[Tensor], dim: isize) -> Result<usize> {
    parts.first().map_or(Ok(0), |first| first.axis(dim))
}

/// Up to `open` parts of unknown length share equally what the others leave.
fn infer_parts(facts: &mut Facts, dim: isize, open: usize) -> Result {
    if facts.is_call() {
        return Ok(());
    }
    let mut others = facts.output(0).with(dim, None);
    let parts = 0..facts.inputs();
    parts.clone().for_each(|part| _ = others.learn(&facts.input(part).with(dim, None)));
    parts.clone().try_for_each(|part| facts.require(part, others.clone()))?;
    let lens: Vec<_> = parts.map(|part| facts.input(part).dim(dim)).collect();
    facts.produce(0, others.with(dim, lens.iter().copied().sum()))?;
    let unknown: Vec<_> = (0..lens.len()).filter(|&part| lens[part].is_none()).collect();
    let rest = facts.output(0).dim(dim).and_then(|whole| whole.checked_sub(lens.iter().flatten().sum()));
    if unknown.len() > open {
        return Ok(());
    }
    let share = rest.and_then(|rest| rest.checked_div(unknown.len()));
    unknown.into_iter().try_for_each(|part| facts.require(part, others.with(dim, share)))
}

/// Joins the parameters of an RNN, as `Concat` does. It also infers the input weights of both directions.
#[derive(Attrs)]
#[op("_rnn_param_concat", alias = "_npi_rnn_param_concat", inputs(arg(count = self.num_args)))]
struct RnnParamConcat {
    /// The number of arrays.
    num_args: usize,
    /// The axis.
    #[attr(default = 1)]
    dim: isize,
}

impl Operator for RnnParamConcat {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(Tensor::concat(args, joined_axis(args, self.dim)?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        infer_parts(facts, self.dim, 2)
    }
}

/// Joins arrays of one shape along a new axis.
#[derive(Attrs)]
#[op("stack", inputs(arg(count = self.num_args)))]
struct Stack {
    /// The position of the new axis in the result.
    #[attr(default = 0)]
    axis: isize,
    /// The number of arrays.
    num_args: usize,
}

impl Operator for Stack {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(Tensor::stack(args, Tensor::axis_among(self.axis, args.first().map_or(0, Tensor::rank) + 1)?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let mut shape = facts.output(0).splice(self.axis, 1, &[]);
        (0..facts.inputs()).for_each(|part| _ = shape.learn(&facts.input(part)));
        (0..facts.inputs()).try_for_each(|part| facts.require(part, shape.clone()))?;
        let Some(rank) = shape.rank() else { return Ok(()) };
        let axis = Tensor::axis_among(self.axis, rank + 1)?;
        facts.produce(0, shape.splice(axis as isize, 0, &[Some(self.num_args)]))
    }
}

/// Cuts an axis into parts of these lengths. With `squeeze` the parts lose it, unless it is their only one.
fn cut(x: &Tensor, axis: usize, lens: impl IntoIterator<Item = usize>, squeeze: bool) -> Result<Outputs> {
    let squeezed = |part: Tensor| {
        let shape = Tuple(part.shape());
        ensure!(part.shape()[axis] == 1, "squeeze_axis needs length 1 along axis {axis}, but a part has shape {shape}");
        at_least_vector(part.squeeze(axis)?)
    };
    let parts = x.dense()?.split(axis, lens)?;
    if squeeze { parts.into_iter().map(squeezed).collect() } else { Ok(parts) }
}

/// Cuts an axis into equal parts.
#[derive(Attrs)]
#[op("SliceChannel", alias = "split", inputs(data), outputs = self.num_outputs, numbered_outputs = true)]
struct SliceChannel {
    /// The number of parts.
    num_outputs: usize,
    /// The axis.
    #[attr(default = 1)]
    axis: isize,
    /// Remove the axis from the parts, which must have length one there.
    #[attr(default = false)]
    squeeze_axis: bool,
}

impl Operator for SliceChannel {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let count = self.num_outputs;
        let axis = x.axis(self.axis)?;
        let shape = Tuple(x.shape());
        ensure!(
            count > 0 && x.shape()[axis].is_multiple_of(count),
            "axis {axis} of shape {shape} cannot be cut into {count} equal parts"
        );
        cut(x, axis, std::iter::repeat_n(x.shape()[axis] / count, count), self.squeeze_axis)
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if facts.is_call() || facts.input(0).known().is_some() {
            return Ok(());
        }
        let data = facts.input(0);
        let mut part = if self.squeeze_axis {
            data.splice(self.axis, 1, &[])
        } else {
            data.with(self.axis, data.dim(self.axis).and_then(|len| len.checked_div(self.num_outputs)))
        };
        (0..self.num_outputs).for_each(|output| _ = part.learn(&facts.output(output)));
        (0..self.num_outputs).try_for_each(|output| facts.produce(output, part.clone()))?;
        let Some(rank) = part.rank() else { return Ok(()) };
        facts.require(
            0,
            if self.squeeze_axis {
                part.splice(Tensor::axis_among(self.axis, rank + 1)? as isize, 0, &[Some(self.num_outputs)])
            } else {
                part.with(self.axis, part.dim(self.axis).map(|len| len * self.num_outputs))
            },
        )
    }
}

/// Cuts an axis at given positions, or into a number of parts.
#[derive(Attrs)]
#[op(
    "_split_v2",
    inputs(data),
    outputs = if self.sections > 0 { self.sections } else { self.indices.len() },
    numbered_outputs = true
)]
struct Split {
    /// Where each part starts. The last goes on to the end.
    indices: Dims,
    /// The axis.
    #[attr(default = 1)]
    axis: isize,
    /// Remove the axis from the parts, which must have length one there.
    #[attr(default = false)]
    squeeze_axis: bool,
    /// If not 0, the number of parts, in place of `indices`. The first are longer by one where they cannot be equal.
    #[attr(default = 0)]
    sections: usize,
}

impl Operator for Split {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let axis = args[0].axis(self.axis)?;
        let len = x.shape()[axis];
        let sections = self.sections;
        if sections > 0 {
            let lens = (0..sections).map(|part| len / sections + usize::from(part < len % sections));
            return cut(x, axis, lens, self.squeeze_axis);
        }
        let ends: Dims = self.indices.iter().map(|&at| if len == 0 { 0 } else { at }).chain([len]).collect();
        let fits = ends.len() > 1 && ends.is_sorted();
        ensure!(fits, "indices {} need to rise within an axis of length {len}", Tuple(&self.indices));
        let lens = ends.windows(2).map(|pair| pair[1] - pair[0]);
        cut(&x.narrow(axis, ends[0], len - ends[0])?, axis, lens, self.squeeze_axis)
    }
}
