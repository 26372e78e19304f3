//! Operators that give the same elements another shape or another order of axes.

use crate::prelude::*;

/// Gives the elements another shape.
///
/// Some entries of `shape` are codes, which read the input's lengths from left to right: 0 copies one, -1 is whatever
/// is left over, -2 copies all the rest, -3 merges two, and -4 splits one into the next two entries.
#[derive(Attrs)]
#[op("Reshape", alias = "reshape", inputs(data))]
struct Reshape {
    /// The new shape, with codes.
    #[attr(default)]
    shape: List<i64>,
    /// Read the codes from right to left.
    #[attr(default = false)]
    reverse: bool,
    /// The oldest form of `shape`, in which 0 is what is left over.
    #[attr(default)]
    target_shape: List<i64>,
    /// With `target_shape`, keep the length of the first axis.
    #[attr(default = false)]
    keep_highest: bool,
}

impl Reshape {
    /// The new lengths, as far as they follow from the old ones.
    fn resolve(&self, from: &[Option<usize>]) -> Result<List<Option<usize>>> {
        let old_form = self.target_shape.iter().enumerate().map(|(axis, &len)| match len {
            _ if axis == 0 && self.keep_highest => 0,
            0 => -1,
            len => len,
        });
        let mut codes: List<i64> = if self.shape.is_empty() { old_form.collect() } else { self.shape.clone() };
        let misfit = || {
            invalid!("shape {} does not fit data of shape {}", Tuple(&self.shape), Partial::from_iter(from.to_vec()))
        };
        let mut old = List::from_slice(from);
        if self.reverse {
            codes.reverse();
            old.reverse();
        }
        let mut codes = codes.into_iter();
        let mut old = old.into_iter();
        let mut new = List::new();
        let mut rest = None;
        while let Some(code) = codes.next() {
            let mut take = || old.next().ok_or_else(misfit);
            match code {
                0 => new.push(take()?),
                -1 if rest.is_none() => {
                    rest = Some(new.len());
                    new.push(Some(1));
                    old.next();
                }
                -2 => new.extend(old.by_ref()),
                -3 => new.push(take()?.zip(take()?).map(|(a, b)| a * b)),
                -4 => {
                    let whole = take()?;
                    let parts = codes.next().zip(codes.next()).ok_or_else(misfit)?;
                    let part = |own: i64, other: i64| {
                        if own >= 0 {
                            Some(own as usize)
                        } else if other > 0 {
                            whole.map(|whole| whole / other as usize)
                        } else {
                            None
                        }
                    };
                    let a = part(parts.0, parts.1);
                    let b = part(parts.1, parts.0);
                    ensure!(whole.is_none() || a.zip(b).and_then(|(a, b)| a.checked_mul(b)) == whole, "{}", misfit());
                    new.extend([a, b]);
                }
                1.. => {
                    new.push(Some(code as usize));
                    old.next();
                }
                _ => return Err(misfit()),
            }
        }
        let size = |lens: &[Option<usize>]| Partial::from_iter(lens.iter().copied()).size_from(0);
        if let Some(rest) = rest {
            new[rest] = size(from).zip(size(&new)).map(|(whole, known)| whole.checked_div(known).unwrap_or(0));
        }
        if self.reverse {
            new.reverse();
        }
        Ok(new)
    }
}

impl Operator for Reshape {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let from: List<_> = args[0].shape().iter().copied().map(Some).collect();
        let shape: Shape = self.resolve(&from)?.into_iter().map(|len| len.unwrap_or(usize::MAX)).collect();
        Ok(args[0].dense()?.reshape(&shape)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if facts.is_call() {
            return Ok(());
        }
        let data = facts.input(0);
        let Some(from) = data.dims() else { return Ok(()) };
        facts.produce(0, Partial::from_iter(self.resolve(from)?))?;
        // One unknown length of the input follows from the size of the output.
        let known: usize = from.iter().flatten().product();
        let unknown = from.iter().filter(|len| len.is_none()).count();
        if let Some(size) = facts.output(0).size_from(0)
            && known > 0
            && unknown == 1
        {
            facts.require(0, from.iter().map(|len| len.unwrap_or(size / known)).collect::<Partial>())?;
        }
        Ok(())
    }
}

/// Gives `lhs` the shape of `rhs`, or replaces a range of its axes with a range of those of `rhs`.
#[derive(Attrs)]
#[op("reshape_like", alias = "_npx_reshape_like", inputs(lhs, rhs))]
struct ReshapeLike {
    /// The first axis of `lhs` to replace.
    lhs_begin: Option<isize>,
    /// The axis of `lhs` before which to stop.
    lhs_end: Option<isize>,
    /// The first axis of `rhs` to take.
    rhs_begin: Option<isize>,
    /// The axis of `rhs` before which to stop.
    rhs_end: Option<isize>,
}

impl Operator for ReshapeLike {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let range = |x: &Tensor, begin: Option<isize>, end: Option<isize>| {
            let place = |at: isize| if at < 0 { at + x.rank() as isize } else { at } as usize;
            let range = begin.map_or(0, place)..end.map_or(x.rank(), place);
            x.shape()
                .get(range.clone())
                .map(|_| range)
                .ok_or_else(|| invalid!("shape {} has no such range of axes", Tuple(x.shape())))
        };
        let lens = &args[1].shape()[range(&args[1], self.rhs_begin, self.rhs_end)?];
        Ok(args[0].dense()?.replace_axes(range(&args[0], self.lhs_begin, self.lhs_end)?, lens)?.into())
    }
}

/// Merges every axis after the first into one.
#[derive(Attrs)]
#[op("Flatten", alias = "flatten", alias = "_npx_batch_flatten", inputs(data))]
struct Flatten {}

impl Operator for Flatten {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(args[0].dense()?.flatten_from(1)?.into())
    }
}

/// Inserts an axis of length one.
#[derive(Attrs)]
#[op("expand_dims", inputs(data))]
struct ExpandDims {
    /// The position of the new axis in the result.
    axis: isize,
}

impl Operator for ExpandDims {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(args[0].expand_dims(Tensor::axis_among(self.axis, args[0].rank() + 1)?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if let Some(rank) = facts.input(0).rank() {
            facts
                .produce(0, facts.input(0).splice(Tensor::axis_among(self.axis, rank + 1)? as isize, 0, &[Some(1)]))?;
        }
        facts.require(0, facts.output(0).splice(self.axis, 1, &[]))
    }
}

/// Removes axes of length one. A single element keeps the shape `(1,)`.
#[derive(Attrs)]
#[op("squeeze", inputs(data))]
struct Squeeze {
    /// The axes to remove, or all that can be.
    axis: Option<List<isize>>,
}

impl Operator for Squeeze {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0].dense()?;
        let axes = self.axis.as_ref().map(|axes| distinct_axes(x, axes)).transpose()?;
        ensure!(
            axes.iter().flatten().all(|&axis| x.shape()[axis] == 1),
            "shape {} is not 1 at every given axis",
            Tuple(x.shape())
        );
        let stays = |&axis: &usize| axes.as_ref().map_or(x.shape()[axis] != 1, |axes| !axes.contains(&axis));
        Ok(at_least_vector(x.reshape(&(0..x.rank()).filter(stays).map(|axis| x.shape()[axis]).collect::<Shape>())?)?
            .into())
    }
}

/// Axes as users give them, of which none may be repeated.
pub(crate) fn distinct_axes(x: &Tensor, axes: &[isize]) -> Result<Dims> {
    let resolved = axes.iter().map(|&axis| x.axis(axis)).collect::<Result<Dims>>()?;
    ensure!(
        (1..axes.len()).all(|at| !resolved[..at].contains(&resolved[at])),
        "the axes {} name one twice",
        Tuple(axes)
    );
    Ok(resolved)
}

/// The older operators give the shape `(1,)` where NumPy has no axes.
pub(crate) fn at_least_vector(x: Tensor) -> Result<Tensor> {
    if x.rank() == 0 { x.reshape(&[1]) } else { Ok(x) }
}

/// Puts the axes in another order.
#[derive(Attrs)]
#[op("transpose", inputs(data))]
struct Transpose {
    /// The input axis for each axis of the result. By default they are reversed.
    #[attr(default)]
    axes: List<isize>,
}

impl Transpose {
    fn order(&self, rank: usize) -> Result<Dims> {
        if self.axes.is_empty() {
            return Ok((0..rank).rev().collect());
        }
        self.axes.iter().map(|&axis| Tensor::axis_among(axis, rank)).collect()
    }
}

impl Operator for Transpose {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(args[0].dense()?.permute(&self.order(args[0].rank())?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if facts.is_call() {
            return Ok(());
        }
        let data = facts.input(0);
        let output = facts.output(0);
        let Some(rank) = data.rank().or(output.rank()) else { return Ok(()) };
        let order = self.order(rank)?;
        facts.produce(0, order.iter().map(|&axis| data.dim(axis as isize)).collect::<Partial>())?;
        facts.require(
            0,
            (0..rank).map(|axis| output.dim(order.iter().position(|&at| at == axis)? as isize)).collect::<Partial>(),
        )
    }
}

/// Exchanges two axes.
#[derive(Attrs)]
#[op("SwapAxis", alias = "swapaxes", inputs(data))]
struct SwapAxis {
    /// One axis.
    #[attr(default = 0)]
    dim1: isize,
    /// The other.
    #[attr(default = 0)]
    dim2: isize,
}

impl Operator for SwapAxis {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(args[0].dense()?.swap_axes(args[0].axis(self.dim1)?, args[0].axis(self.dim2)?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let swapped =
            |shape: Partial| shape.with(self.dim1, shape.dim(self.dim2)).with(self.dim2, shape.dim(self.dim1));
        facts.produce(0, swapped(facts.input(0)))?;
        facts.require(0, swapped(facts.output(0)))
    }
}

/// `Reshape`, with the new shape and its codes as an input.
#[derive(Attrs)]
#[op("_contrib_dynamic_reshape", inputs(data, shape(dtype = Any)))]
struct DynamicReshape {}

impl Operator for DynamicReshape {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        ensure!(args[1].rank() == 1, "shape needs to be a vector, but has shape {}", Tuple(args[1].shape()));
        let shape = List::from_vec(args[1].to_vec()?);
        Reshape { shape, reverse: false, target_shape: List::new(), keep_highest: false }.lower(args)
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
