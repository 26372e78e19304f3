//! Operators whose results have as many elements as they find.

use std::cmp::Ordering;

use super::prelude::*;

operators! {
    Compress "x condition -> x" Compress Opaque = Compress::lower;
    NonMaxSuppression "boxes scores most?:fixed overlap?:fixed least?:fixed -> int64" Suppression Opaque =
        Suppression::lower;
    NonZero "x -> int64" Plain Opaque = |_, call| nonzero(&call[0]);
    Unique "x -> x int64 int64 int64" Unique Opaque = Unique::lower;
}

/// The data and an axis of it, or else the data as a vector.
fn along(x: &Tensor, axis: Option<isize>) -> Result<(Tensor, usize)> {
    axis.map_or_else(|| Ok((x.flatten()?, 0)), |axis| Ok((x.clone(), x.axis(axis)?)))
}

#[derive(Attrs)]
struct Compress {
    axis: Option<isize>,
}

impl Compress {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let (x, axis) = along(&call[0], self.axis)?;
        x.take(axis, &call[1].nonzero()?, Bounds::Raise)
    }
}

fn nonzero(x: &Tensor) -> Result<Tensor> {
    let strides: Vec<_> = Layout::row_major(x.shape())?.strides.iter().map(|&stride| stride as i64).collect();
    let lens: Vec<_> = x.shape().iter().map(|&len| len as i64).collect();
    let operands = [&x.nonzero()?, &Tensor::vector(&strides)?.along(0, 2)?, &Tensor::vector(&lens)?.along(0, 2)?];
    map(operands, |[flat, stride, len]| (flat / stride).modulo(len))
}

#[derive(Attrs)]
struct Unique {
    axis: Option<isize>,
    #[attr(default = true)]
    sorted: bool,
}

/// The positions of `count` rows of elements, in sorted groups of equal rows. NaN is the largest value, and equals
/// itself.
fn groups<T: Element>(rows: &Tensor, count: usize) -> Result<Vec<Vec<usize>>> {
    let elements = rows.to_vec::<T>()?;
    let width = elements.len() / count.max(1);
    let compare = |a: &usize, b: &usize| {
        let is_nan = |x: &T| x.partial_cmp(x).is_none();
        let pairs = elements[a * width..][..width].iter().zip(&elements[b * width..]);
        let mut orders = pairs.map(|(a, b)| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order = fallible::collect(0..count)?;
    order.sort_by(compare);
    fallible::collect(order.chunk_by(|a, b| compare(a, b).is_eq()).map(<[_]>::to_vec))
}

impl Unique {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let (x, axis) = along(&call[0], self.axis)?;
        let len = x.shape()[axis];
        let rows = x.move_axis(axis, 0)?;
        let mut groups = match x.dtype().widened() {
            DType::I64 => groups::<i64>(&rows, len)?,
            DType::U64 => groups::<u64>(&rows, len)?,
            _ => groups::<f64>(&rows, len)?,
        };
        if !self.sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut inverse = fallible::filled(0_i64, len)?;
        for (number, group) in groups.iter().enumerate() {
            group.iter().for_each(|&at| inverse[at] = number as i64);
        }
        let firsts = Tensor::vector(&fallible::collect(groups.iter().map(|group| group[0] as i64))?)?;
        let counts = Tensor::vector(&fallible::collect(groups.iter().map(|group| group.len() as i64))?)?;
        Ok(smallvec![x.take(axis, &firsts, Bounds::Clip)?, firsts, Tensor::vector(&inverse)?, counts])
    }
}

#[derive(Attrs)]
struct Suppression {
    /// Whether a box is a centre and a size, and not two opposite corners.
    #[attr(default)]
    center_point_box: bool,
}

/// The ends of a box along each of its two axes.
type Extent = [[f32; 2]; 2];

fn intersection_over_union(a: &Extent, b: &Extent) -> f32 {
    let area = |extent: &Extent| extent.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared = area(&[0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

impl Suppression {
    fn extent(&self, numbers: &[f32]) -> Extent {
        [0, 1].map(|axis| match (numbers[axis], numbers[axis + 2]) {
            (centre, size) if self.center_point_box => [centre - size / 2.0, centre + size / 2.0],
            (a, b) => [a.min(b), a.max(b)],
        })
    }

    /// A row of image, class and box for each box that stays.
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let [images, classes, count] = call[1].dims("scores")?;
        let shapes = [0, 1].map(|at| Tuple(call[at].shape()));
        ensure!(
            call[0].shape() == [images, count, 4],
            "boxes of shape {} do not fit scores of {}",
            shapes[0],
            shapes[1]
        );
        let most = call.number::<i64>(2)?.unwrap_or(0).max(0) as usize;
        let overlap = call.number::<f32>(3)?.unwrap_or(0.0);
        let least = call.number::<f32>(4)?;
        let boxes = fallible::collect(call[0].to_vec()?.chunks(4).map(|numbers| self.extent(numbers)))?;

        let mut rows = Vec::new();
        for (list, scores) in call[1].to_vec::<f32>()?.chunks(count.max(1)).enumerate() {
            let image = list / classes;
            let boxes = &boxes[image * count..];
            let mut candidates =
                fallible::collect((0..count).filter(|&at| least.is_none_or(|least| scores[at] > least)))?;
            candidates.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let mut kept = Vec::<usize>::new();
            for candidate in candidates {
                if kept.len() == most {
                    break;
                }
                interrupt::check()?;
                if kept.iter().all(|&better| intersection_over_union(&boxes[better], &boxes[candidate]) <= overlap) {
                    kept.push(candidate);
                    fallible::push(&mut rows, [image, list % classes, candidate].map(|number| number as i64))?;
                }
            }
        }
        Tensor::from_slice(rows.as_flattened(), &[rows.len(), 3])
    }
}
