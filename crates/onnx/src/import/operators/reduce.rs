//! Computation along axes: reductions, running totals and ranks.

use super::prelude::*;
use super::shape::without;
use super::{axes_or_all, limits};

macro_rules! reductions {
    ($($name:ident = $fold:expr;)*) => {
        operators! { $($name "x axes?:value -> x" Reduce = |own, call| own.lower(call, $fold);)* }
    };
}

reductions! {
    ReduceL1 = |x, axes| x.map(|x| x.abs())?.sum(axes);
    ReduceL2 = |x, axes| x.map(|x| x.square())?.sum(axes)?.map(|sum| sum.sqrt());
    ReduceLogSum = |x, axes| x.sum(axes)?.map(|sum| sum.log());
    ReduceLogSumExp = log_sum_exp;
    ReduceMax = |x, axes| extreme(x, Reducer::Max, axes);
    ReduceMean = |x, axes| x.mean(axes);
    ReduceMin = |x, axes| extreme(x, Reducer::Min, axes);
    ReduceProd = |x, axes| x.reduce(Reducer::Product, axes);
    ReduceSum = |x, axes| x.sum(axes);
    ReduceSumSquare = |x, axes| x.map(|x| x.square())?.sum(axes);
}

operators! {
    ArgMax "x -> int64" Position = |own, call| own.lower(&call[0], true);
    ArgMin "x -> int64" Position = |own, call| own.lower(&call[0], false);
    CumProd "x axis:value -> x" Running = |own, call| own.lower(call, Reducer::Product);
    CumSum "x axis:value -> x" Running = |own, call| own.lower(call, Reducer::Sum);
    LogCumSumExp "x -> x" Axis = |own, call| log_cum_sum_exp(&call[0], call[0].axis(own.axis)?);
    TopK "x k:value -> x int64" TopK = TopK::lower;
}

#[derive(Attrs)]
struct Reduce {
    #[attr(default = true)]
    keepdims: bool,
    #[attr(default)]
    noop_with_empty_axes: bool,
}

impl Reduce {
    fn lower(&self, call: &Call, fold: fn(&Tensor, &[usize]) -> Result<Tensor>) -> Result<Tensor> {
        let x = &call[0];
        let given = call.list(1)?;
        let axes =
            if given.is_empty() && self.noop_with_empty_axes { Dims::new() } else { axes_or_all(&given, x.rank())? };
        // The terms of a sum need not fit 16 bits.
        let wide = if x.dtype().is_float() { x.to_real()? } else { x.clone() };
        let folded = fold(&wide, &axes)?.cast(x.dtype())?;
        if self.keepdims { Ok(folded) } else { folded.reshape(&without(x.shape(), &axes)) }
    }
}

/// The maximum of no elements is the least value of their type, and their minimum the greatest.
fn extreme(x: &Tensor, how: Reducer, axes: &[usize]) -> Result<Tensor> {
    if x.size() == 0 {
        return Tensor::full(x.dtype(), &x.reduced_shape(axes), limits(x.dtype())[usize::from(how == Reducer::Min)]);
    }
    x.reduce(how, axes)
}

fn log_sum_exp(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let x = x.to_real()?;
    let shift = extreme(&x.detach(), Reducer::Max, axes)?.map(|top| top.abs().lt(f64::INFINITY).select(top, 0.0))?;
    x.zip(&shift, |x, shift| (x - shift).exp())?.sum(axes)?.zip(&shift, |sum, shift| sum.log() + shift)
}

#[derive(Attrs)]
struct Axis {
    #[attr(default)]
    axis: isize,
}

/// Each round doubles the number of elements that a total covers.
fn log_cum_sum_exp(x: &Tensor, axis: usize) -> Result<Tensor> {
    let len = x.shape()[axis];
    let mut totals = x.to_real()?;
    let mut covered = 1;
    while covered < len {
        let earlier = totals.narrow(axis, 0, len - covered)?;
        let joined = totals.narrow(axis, covered, len - covered)?.zip(&earlier, |a, b| {
            // Equal infinities have no difference.
            let top = a.max(b).detach();
            let [a, b] = [a, b].map(|x| x.eq(top).select(top.abs().lt(f64::INFINITY).select(x - top, 0.0), x - top));
            top + (a.exp() + b.exp()).log()
        })?;
        totals = Tensor::concat(&[totals.narrow(axis, 0, covered)?, joined], axis)?;
        covered *= 2;
    }
    totals.cast(x.dtype())
}

#[derive(Attrs)]
struct Position {
    #[attr(default)]
    axis: isize,
    #[attr(default = true)]
    keepdims: bool,
    #[attr(default)]
    select_last_index: bool,
}

impl Position {
    fn lower(&self, x: &Tensor, of_largest: bool) -> Result<Tensor> {
        let axis = x.axis(self.axis)?;
        let found = if self.select_last_index {
            let last = x.shape()[axis] as i64 - 1;
            x.flip(axis)?.argsort(axis, of_largest, 1)?.map(|at| at.lift(last) - at)?
        } else {
            x.argsort(axis, of_largest, 1)?
        };
        if self.keepdims { Ok(found) } else { found.squeeze(axis) }
    }
}

#[derive(Attrs)]
struct Running {
    #[attr(default)]
    exclusive: bool,
    #[attr(default)]
    reverse: bool,
}

impl Running {
    fn lower(&self, call: &Call, how: Reducer) -> Result<Tensor> {
        let axis = call[0].axis(call.number::<i64>(1)?.unwrap_or_default() as isize)?;
        let len = call[0].shape()[axis];
        let turned = |x: &Tensor| if self.reverse { x.flip(axis) } else { Ok(x.clone()) };
        let mut x = turned(&call[0])?;
        if self.exclusive && len > 0 {
            let identity = Tensor::full(x.dtype(), &x.reduced_shape(&[axis]), i64::from(how == Reducer::Product))?;
            x = Tensor::concat(&[identity, x.narrow(axis, 0, len - 1)?], axis)?;
        }
        turned(&x.scan(how, axis)?)
    }
}

#[derive(Attrs)]
struct TopK {
    #[attr(default = -1)]
    axis: isize,
    #[attr(default = true)]
    largest: bool,
    /// Without this, any order is allowed.
    _sorted: Hint,
}

impl TopK {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let axis = call[0].axis(self.axis)?;
        let indices = call[0].argsort(axis, self.largest, call.len(1)?.unwrap_or_default())?;
        Ok(smallvec![call[0].take_along(axis, &indices, Bounds::Clip)?, indices])
    }
}
