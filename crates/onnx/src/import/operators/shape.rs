//! Operators that read shapes, or rearrange elements.

use super::prelude::*;
use super::{axes_among, axes_or_all};

operators! {
    CenterCropPad "x shape:value -> x" Axes = center_crop_pad;
    Concat "x* -> x" Concat = |own, call| Tensor::concat(&call.from(0), call[0].axis(own.axis)?);
    DepthToSpace "x -> x" Blocks = Blocks::depth_to_space;
    Expand "x shape:value -> x" Plain = |_, call| {
        call[0].broadcast_to(&broadcast_shapes(call[0].shape(), &call.lens(1)?)?)
    };
    Flatten "x -> x" Flatten = |own, call| flattened(&call[0], own.axis);
    Pad "x pads:value constant?:fixed axes?:value -> x" Pad = Pad::lower;
    Reshape "x shape:value -> x" Reshape = Reshape::lower;
    Shape "x:shape -> int64" Span = Span::lower;
    Size "x:shape -> int64" Plain = |_, call| Tensor::from_slice(&[call[0].size() as i64], &[]);
    Slice "x starts:value ends:value axes?:value steps?:value -> x" Plain = |_, call| slice(call);
    SpaceToDepth "x -> x" Blocks = Blocks::space_to_depth;
    Split "x split?:value -> x*" Split = Split::lower;
    Squeeze "x axes?:value -> x" Plain = |_, call| squeeze(call);
    Tile "x repeats:value -> x" Plain = |_, call| tile(&call[0], &call.lens(1)?);
    Transpose "x -> x" Transpose = Transpose::lower;
    Unsqueeze "x axes:value -> x" Plain = |_, call| unsqueeze(call);
}

#[derive(Attrs)]
struct Concat {
    axis: isize,
}

#[derive(Attrs)]
struct Flatten {
    #[attr(default = 1)]
    axis: isize,
}

/// A matrix, whose columns are the axes from `axis` on.
pub fn flattened(x: &Tensor, axis: isize) -> Result<Tensor> {
    let axis = if axis == x.rank() as isize { x.rank() } else { x.axis(axis)? };
    x.flatten_from(axis)?.merge_axes(0..axis)
}

/// The shape without some axes.
pub fn without(shape: &[usize], axes: &[usize]) -> Shape {
    (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect()
}

#[derive(Attrs)]
struct Span {
    start: Option<i64>,
    end: Option<i64>,
}

impl Span {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let Slice { start, len, .. } = Slice::python(self.start, self.end, None, call[0].rank())?;
        Tensor::vector(&call[0].shape()[start..][..len].iter().map(|&len| len as i64).collect::<Vec<_>>())
    }
}

#[derive(Attrs)]
struct Reshape {
    #[attr(default)]
    allowzero: bool,
}

impl Reshape {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let wanted = call.list::<i64>(1)?;
        let misfit = || invalid!("data of shape {} cannot take the shape {}", Tuple(x.shape()), Tuple(&wanted));
        let open = wanted.iter().position(|&len| len == -1);
        let len = |(axis, &len): (usize, &i64)| match len {
            0 if !self.allowzero => x.shape().get(axis).copied(),
            _ if Some(axis) == open => Some(1),
            _ => usize::try_from(len).ok(),
        };
        let mut shape: Shape = wanted.iter().enumerate().map(len).collect::<Option<_>>().ok_or_else(misfit)?;
        if let Some(open) = open {
            let known = Layout::row_major(&shape)?.size();
            shape[open] = x.size().checked_div(known).ok_or_else(misfit)?;
        }
        if Layout::row_major(&shape)?.size() != x.size() {
            return Err(misfit());
        }
        x.reshape(&shape)
    }
}

fn squeeze(call: &Call) -> Result<Tensor> {
    let x = &call[0];
    let mut axes = axes_among(&call.list(1)?, x.rank())?;
    if axes.is_empty() {
        axes.extend((0..x.rank()).filter(|&axis| x.shape()[axis] == 1));
    }
    let fits = axes.iter().all(|&axis| x.shape()[axis] == 1);
    ensure!(fits, "the axes {} of shape {} need the length 1", Tuple(&axes), Tuple(x.shape()));
    x.reshape(&without(x.shape(), &axes))
}

fn unsqueeze(call: &Call) -> Result<Tensor> {
    let mut axes = axes_among(&call.list(1)?, call[0].rank() + call[1].size())?;
    axes.sort_unstable();
    axes.iter().try_fold(call[0].clone(), |x, &axis| x.expand_dims(axis))
}

#[derive(Attrs)]
struct Transpose {
    #[attr(default)]
    perm: List<i64>,
}

impl Transpose {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let rank = call[0].rank();
        call[0].permute(&if self.perm.is_empty() { (0..rank).rev().collect() } else { axes_among(&self.perm, rank)? })
    }
}

fn slice(call: &Call) -> Result<Tensor> {
    let x = &call[0];
    let starts = call.list::<i64>(1)?;
    let ends = call.list::<i64>(2)?;
    let axes = if call.get(3).is_some() { call.list(3)? } else { (0..starts.len() as i64).collect() };
    let steps = if call.get(4).is_some() { call.list(4)? } else { vec![1; starts.len()] };
    ensure!([&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()), "its bounds differ in number");
    let mut slices: List<_> = x.shape().iter().map(|&len| Slice::range(0, len)).collect();
    for (at, axis) in axes_among(&axes, x.rank())?.into_iter().enumerate() {
        let len = x.shape()[axis];
        // Unlike Python's, a backward slice that starts before the axis has its first element.
        slices[axis] = Slice::python(Some(starts[at].max(-(len as i64))), Some(ends[at]), Some(steps[at]), len)?;
    }
    x.slice(&slices)
}

#[derive(Attrs)]
struct Split {
    #[attr(default)]
    axis: isize,
    num_outputs: Option<usize>,
}

impl Split {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let axis = call[0].axis(self.axis)?;
        let len = call[0].shape()[axis];
        let lens = call.lens(1)?;
        if !lens.is_empty() {
            return call[0].split(axis, lens);
        }
        let count = self.num_outputs.unwrap_or(call.outputs).max(1);
        let each = len.div_ceil(count);
        call[0].split(axis, (0..count).map(|part| each.min(len.saturating_sub(part * each))))
    }
}

fn tile(x: &Tensor, repeats: &[usize]) -> Result<Tensor> {
    ensure!(repeats.len() == x.rank(), "repeats is {}, but data has shape {}", Tuple(repeats), Tuple(x.shape()));
    let pairs = || x.shape().iter().zip(repeats);
    let single: Shape = pairs().flat_map(|(&len, _)| [1, len]).collect();
    let repeated: Shape = pairs().flat_map(|(&len, &count)| [count, len]).collect();
    let shape: Shape = pairs().map(|(&len, &count)| len.saturating_mul(count)).collect();
    x.reshape(&single)?.broadcast_to(&repeated)?.reshape(&shape)
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum BlockOrder {
    #[choice("DCR")]
    DepthFirst,
    #[choice("CRD")]
    DepthLast,
}

#[derive(Attrs)]
struct Blocks {
    blocksize: usize,
    #[attr(default = BlockOrder::DepthFirst)]
    mode: BlockOrder,
}

impl Blocks {
    fn side(&self) -> Result<usize> {
        ensure!(
            (1..1 << 16).contains(&self.blocksize),
            "blocksize is {}, but needs to be from 1 to 2^16",
            self.blocksize
        );
        Ok(self.blocksize)
    }

    fn depth_to_space(&self, call: &Call) -> Result<Tensor> {
        let [batch, depth, height, width] = call[0].dims("data")?;
        let side = self.side()?;
        let channels = depth / (side * side);
        let blocks = match self.mode {
            BlockOrder::DepthFirst => call[0].replace_axes(1..2, &[side, side, channels])?.move_axis(3, 1)?,
            BlockOrder::DepthLast => call[0].replace_axes(1..2, &[channels, side, side])?,
        };
        blocks.permute(&[0, 1, 4, 2, 5, 3])?.reshape(&[batch, channels, height * side, width * side])
    }

    fn space_to_depth(&self, call: &Call) -> Result<Tensor> {
        let [_, _, height, width] = call[0].dims("data")?;
        let side = self.side()?;
        let blocks = call[0].replace_axes(2..4, &[height / side, side, width / side, side])?;
        let order = if self.mode == BlockOrder::DepthFirst { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        blocks.permute(&order)?.merge_axes(1..4)
    }
}

/// `x` with a margin before and after each axis, filled with `value`. A negative margin cuts off elements.
pub fn padded(x: &Tensor, margins: &[[i64; 2]], value: &Tensor) -> Result<Tensor> {
    let mut kept = List::new();
    let mut places = List::new();
    let mut shape = Shape::new();
    for (&len, &[before, after]) in x.shape().iter().zip(margins) {
        let total =
            i64::try_from(len as i128 + i128::from(before) + i128::from(after)).ok().filter(|&total| total >= 0);
        let Some(total) = total else { bail!("margins of {before} and {after} do not fit an axis of {len}") };
        let first = before.clamp(0, total);
        let count = (total - after.clamp(0, total) - first).max(0) as usize;
        kept.push(Slice::range(if count == 0 { 0 } else { before.min(0).unsigned_abs() as usize }, count));
        places.push(Slice::range(first as usize, count));
        shape.push(total as usize);
    }
    let x = x.slice(&kept)?;
    if *x.shape() == *shape {
        return Ok(x);
    }
    let mut whole = value.reshape(&[])?.cast(x.dtype())?.broadcast_to(&shape)?;
    if x.size() > 0 {
        whole.assign(&places, &x)?;
    }
    Ok(whole)
}

pub fn zero_padded(x: &Tensor, margins: &[[i64; 2]]) -> Result<Tensor> {
    padded(x, margins, &Tensor::zeros(x.dtype(), &[])?)
}

/// Reflects positions at the ends of an axis, with the period that says whether the last element repeats.
pub fn reflected(position: Expr, len: usize, repeats_edge: bool) -> Expr {
    let period = (2 * len as i64 - if repeats_edge { 0 } else { 2 }).max(1);
    let within = position.modulo(period);
    within.min(within.lift(period - i64::from(repeats_edge)) - within)
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Filling {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

#[derive(Attrs)]
struct Pad {
    #[attr(default = Filling::Constant)]
    mode: Filling,
}

impl Pad {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let pads = call.list::<i64>(1)?;
        let axes = axes_or_all(&call.list(3)?, x.rank())?;
        ensure!(
            pads.len() == 2 * axes.len(),
            "pads is {}, but needs two for each of {} axes",
            Tuple(&pads),
            axes.len()
        );
        let mut margins = vec![[0, 0]; x.rank()];
        for (at, &axis) in axes.iter().enumerate() {
            margins[axis] = [pads[at], pads[axes.len() + at]];
        }
        if self.mode == Filling::Constant {
            return call.get(2).map_or_else(|| zero_padded(x, &margins), |value| padded(x, &margins, value));
        }
        let cuts: Vec<_> = margins.iter().map(|pair| pair.map(|margin| margin.min(0))).collect();
        let mut x = zero_padded(x, &cuts)?;
        for (axis, pair) in margins.iter().enumerate().filter(|(_, pair)| pair[0] > 0 || pair[1] > 0) {
            let [before, after] = pair.map(|margin| margin.max(0));
            let len = x.shape()[axis];
            ensure!(len > 0, "an empty axis can only be padded with a constant");
            let sources = Tensor::iota(len.saturating_add(before as usize).saturating_add(after as usize))?;
            let sources = sources.map(|at| match self.mode {
                Filling::Reflect => reflected(at - before, len, false),
                Filling::Wrap => (at - before).modulo(len as i64),
                _ => at - before,
            })?;
            x = x.take(axis, &sources, Bounds::Clip)?;
        }
        Ok(x)
    }
}

#[derive(Attrs)]
struct Axes {
    #[attr(default)]
    axes: List<i64>,
}

fn center_crop_pad(own: &Axes, call: &Call) -> Result<Tensor> {
    let x = &call[0];
    let lens = call.lens(1)?;
    let axes = axes_or_all(&own.axes, x.rank())?;
    ensure!(lens.len() == axes.len(), "shape is {}, but needs {} lengths", Tuple(&lens), axes.len());
    let mut margins = vec![[0, 0]; x.rank()];
    for (&axis, &len) in axes.iter().zip(&lens) {
        let change = len as i64 - x.shape()[axis] as i64;
        margins[axis] = [change / 2, change - change / 2];
    }
    zero_padded(x, &margins)
}
