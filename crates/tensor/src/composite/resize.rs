//! Bringing images to any size. The decomposition works on one axis at a time, with the channels innermost.

use remx_ir::composite::Resampling;
use remx_ir::primitive::Bounds;
use remx_ir::{Composite, DType, Layout, Result, Tuple, ensure};

use super::apply;
use crate::tensor::{Tensor, map, map_many, map_to};

impl Tensor {
    /// Images of shape (batch, channels, height, width), with another height and width.
    pub fn resize(&self, method: Resampling, size: [usize; 2]) -> Result<Self> {
        let [batch, channels, height, width] = self.dims("data")?;
        let is_possible = ![height, width, size[0], size[1]].contains(&0);
        ensure!(is_possible, "data of shape {} cannot be brought to the size {}", Tuple(self.shape()), Tuple(&size));
        if size == [height, width] {
            return Ok(self.clone());
        }
        let x = self.to_real()?;
        let form = (x.dtype(), Layout::channels_last(&[batch, channels, size[0], size[1]])?);
        apply(Composite::Resize { method, size }, &[&x], [form].into())?[0].cast(self.dtype())
    }
}

pub fn decompose(images: &Tensor, method: Resampling, size: [usize; 2]) -> Result<Tensor> {
    let resampled = |x: Tensor, axis: usize, len: usize| match method {
        _ if x.shape()[axis] == len => Ok(x),
        Resampling::Area => averaged(&x, axis, len),
        Resampling::Bilinear => interpolated(&x, axis, len, false),
        Resampling::BilinearAlignCorners => interpolated(&x, axis, len, true),
    };
    // Whole rows are cheap to gather, so columns are resampled, and planes transposed, when there are the fewest rows.
    let fewest = size[0].min(images.shape()[2]);
    let x = if images.layout().is_row_major() {
        resampled(images.clone(), 2, fewest)?.move_axis(1, 3)?.contiguous()?
    } else {
        resampled(images.move_axis(1, 3)?.contiguous()?, 1, fewest)?
    };
    resampled(resampled(x, 2, size[1])?, 1, size[0])?.move_axis(3, 1)
}

fn averaged(x: &Tensor, axis: usize, count: usize) -> Result<Tensor> {
    let len = x.shape()[axis];
    if len.is_multiple_of(count) {
        return x.replace_axes(axis..axis + 1, &[count, len / count])?.mean(&[axis + 1])?.squeeze(axis + 1);
    }
    let [start, size] = map_many([&Tensor::iota(count)?.along(0, 2)?], |[window]| {
        let [len, count] = [len, count].map(|number| number as i64);
        let start = (window * len).floor_div(count);
        [start, ((window + 1_i64) * len + (count - 1)).floor_div(count) - start]
    })?;
    let taps = Tensor::iota(len / count + 2)?;
    let shares = map_to(x.dtype(), [&taps, &size], |[tap, size]| tap.lt(size) / size)?;
    let shares = shares.reshape(&[shares.shape(), &vec![1; x.rank() - axis - 1]].concat())?;
    let windows = x.take(axis, &start.add(&taps)?, Bounds::Clip)?;
    windows.zip(&shares, |x, share| share.select(x * share, 0.0))?.sum(&[axis + 1])?.squeeze(axis + 1)
}

fn interpolated(x: &Tensor, axis: usize, count: usize, align_corners: bool) -> Result<Tensor> {
    let [from, to] = [x.shape()[axis], count].map(|len| len as f64);
    let source = map_to(DType::F64, [&Tensor::iota(count)?], |[at]| {
        if count == 1 {
            at
        } else if align_corners {
            at * (from - 1.0) / (to - 1.0)
        } else {
            ((at + 0.5) * from / to - 0.5).max(0.0)
        }
    })?;
    let [before, after, fraction] = map_many([&source], |[at]| [at.floor(), at.ceil(), at - at.floor()])?;
    let before = x.take(axis, &before, Bounds::Clip)?;
    let after = x.take(axis, &after, Bounds::Clip)?;
    let fraction = fraction.cast(x.dtype())?.along(axis, x.rank())?;
    map([&before, &after, &fraction], |[before, after, fraction]| before + (after - before) * fraction)
}
