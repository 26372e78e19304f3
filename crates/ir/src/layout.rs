//! Shapes, and where the elements of a shape lie in a buffer. A view is a new layout over the same buffer.

use std::fmt::{self, Display};

use smallvec::{SmallVec, smallvec};

use crate::{Error, ErrorKind, Result, bail};

/// The length of each axis.
pub type Shape = SmallVec<[usize; 4]>;
/// The distance in elements between neighbours along each axis.
pub type Strides = SmallVec<[isize; 4]>;

/// Prints a list as Python prints a tuple.
pub struct Tuple<'a, T>(pub &'a [T]);

impl<T: Display> Display for Tuple<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
    }
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Shape::from_slice(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            bail!("shapes {} and {} cannot be broadcast together", Tuple(a), Tuple(b));
        }
    }
    Ok(shape)
}

/// Evenly spaced positions along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first position.
    pub start: usize,
    /// How many there are.
    pub len: usize,
    /// The distance from each to the next.
    pub step: isize,
}

impl Slice {
    /// Adjacent positions.
    pub fn range(start: usize, len: usize) -> Self {
        Self { start, len, step: 1 }
    }

    /// What Python's `start:stop:step` selects from `len` positions.
    pub fn python(start: Option<i64>, stop: Option<i64>, step: Option<i64>, len: usize) -> Result<Self> {
        let step = step.unwrap_or(1).max(-i64::MAX);
        let len = len as i64;
        if step == 0 {
            bail!("the step of a slice cannot be zero");
        }
        let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
        let place = |at: i64| (if at < 0 { at + len } else { at }).clamp(low, high);
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let (start, stop) = (start.map_or(first, place), stop.map_or(last, place));
        let count = (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        Ok(Self {
            start: if count == 0 { 0 } else { start as usize },
            len: count,
            step: if count > 1 { step as isize } else { 1 },
        })
    }

    /// Whether every position is below `len`.
    pub fn fits(&self, len: usize) -> bool {
        let last = self.start as i128 + (self.len as i128 - 1) * self.step as i128;
        self.len == 0 || (self.start < len && (0..len as i128).contains(&last))
    }
}

/// Element `i` of a tensor lies at `offset + Σ i[axis] · strides[axis]`.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The length of each axis.
    pub shape: Shape,
    /// The stride of each axis.
    pub strides: Strides,
    /// Where the first element lies.
    pub offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copy_axes(&self.shape), strides: copy_axes(&self.strides), offset: self.offset }
    }
}

/// Clones a shape or its strides. A copy that is made element by element stalls the wide loads that next move it, which
/// adds a twentieth to a call on small arrays.
#[inline(always)]
pub fn copy_axes<T: Copy>(axes: &SmallVec<[T; 4]>) -> SmallVec<[T; 4]> {
    if axes.spilled() {
        return SmallVec::from_slice(axes);
    }
    // SAFETY: a vector that has not spilled owns no allocation, and its elements are `Copy`.
    unsafe { std::ptr::read(axes) }
}

impl Layout {
    /// The last axis varies fastest, and there are no gaps.
    #[inline]
    pub fn row_major(shape: &[usize]) -> Result<Self> {
        Self::ordered(shape, 0..shape.len())
    }

    /// A layout without gaps, whose axes vary ever faster in this order.
    #[inline]
    pub fn ordered(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Result<Self> {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut stride = 1_isize;
        for axis in order.rev() {
            strides[axis] = stride;
            let len = isize::try_from(shape[axis].max(1)).ok();
            stride = len.and_then(|len| stride.checked_mul(len)).ok_or_else(|| too_large(shape))?;
        }
        Ok(Self { shape: Shape::from_slice(shape), strides, offset: 0 })
    }

    /// Axis 1 varies fastest, as the image kernels want it.
    pub fn channels_last(shape: &[usize]) -> Result<Self> {
        Self::ordered(shape, [0].into_iter().chain(2..shape.len()).chain([1]))
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The length and stride of each axis.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + Clone {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements follow each other in row-major order.
    #[inline]
    pub fn is_row_major(&self) -> bool {
        Self::follow_on(self.axes()) || self.size() == 0
    }

    /// Whether the elements fill a range of the buffer, in some order of the axes.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.is_row_major() || Self::follow_on(self.order().into_iter().map(|i| (self.shape[i], self.strides[i])))
    }

    #[inline]
    fn follow_on(axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> bool {
        let next = |expected, (len, stride)| (len == 1 || stride == expected).then(|| expected * len as isize);
        axes.rev().try_fold(1, next).is_some()
    }

    /// Whether some element stands for several.
    pub fn is_broadcast(&self) -> bool {
        self.axes().any(|(len, stride)| len > 1 && stride == 0)
    }

    /// Whether both put each element at the same distance from the first.
    #[inline]
    pub fn matches(&self, other: &Self) -> bool {
        if self.shape.len() != other.shape.len() {
            return false;
        }
        for ((len, stride), (other_len, other_stride)) in self.axes().zip(other.axes()) {
            if len != other_len || (stride != other_stride && len != 1) {
                return false;
            }
        }
        true
    }

    /// The axes, from the slowest in memory to the fastest.
    pub fn order(&self) -> Shape {
        let mut order: Shape = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        order
    }

    /// The same elements with axis `order[i]` as axis `i`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let (shape, strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, offset: self.offset }
    }

    /// The elements in a slice of each leading axis. The slices must fit.
    pub fn sliced(&self, slices: &[Slice]) -> Self {
        let mut layout = self.clone();
        for (axis, slice) in slices.iter().enumerate() {
            if slice.len > 0 {
                layout.offset = layout.offset.wrapping_add_signed(slice.start as isize * self.strides[axis]);
            }
            layout.shape[axis] = slice.len;
            layout.strides[axis] *= slice.step;
        }
        layout
    }

    /// Repeats the elements along new leading axes, and along axes of length one.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let fits = self.shape.iter().rev().zip(shape.iter().rev()).all(|(&len, &to)| len == to || len == 1);
        if !fits || self.shape.len() > shape.len() {
            bail!("shape {} cannot be broadcast to {}", Tuple(&self.shape), Tuple(shape));
        }
        let mut layout = Self { offset: self.offset, ..Self::row_major(shape)? };
        let own = self.axes().rev().map(|(len, stride)| if len == 1 { 0 } else { stride });
        layout.strides.iter_mut().rev().zip(own.chain(std::iter::repeat(0))).for_each(|(to, from)| *to = from);
        Ok(layout)
    }

    /// The same elements, in row-major order, under another shape of the same size, if strides can describe that.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Option<Self>> {
        let mut layout = Self { offset: self.offset, ..Self::row_major(shape)? };
        if self.is_row_major() {
            return Ok(Some(layout));
        }
        // New axes are cut from the inner end of a run, which grows by old axes for as long as they follow on.
        let mut old = self.axes().rev().filter(|&(len, _)| len != 1);
        let mut left = 1;
        let mut stride = 1;
        for (&len, to) in shape.iter().zip(&mut layout.strides).rev() {
            while left % len != 0 {
                match old.next() {
                    Some(next) if left == 1 => (left, stride) = next,
                    Some((more, next)) if next == stride * left as isize => left *= more,
                    _ => return Ok(None),
                }
            }
            *to = stride;
            left /= len;
            stride *= len as isize;
        }
        Ok(Some(layout))
    }
}

#[cold]
fn too_large(shape: &[usize]) -> Error {
    let count: f64 = shape.iter().map(|&len| len.max(1) as f64).product();
    Error::new(
        ErrorKind::Memory,
        format_args!("shape {} is too large: it needs at least {count:.0} bytes", Tuple(shape)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(layout: &Layout) -> Vec<isize> {
        layout.axes().fold(vec![layout.offset as isize], |starts, (len, stride)| {
            starts.iter().flat_map(|start| (0..len as isize).map(move |i| start + i * stride)).collect()
        })
    }

    #[test]
    fn a_reshaped_view_visits_the_same_elements() {
        let image = Layout::channels_last(&[2, 6, 4, 3]).unwrap();
        for shape in [&[2, 6, 12][..], &[2, 2, 3, 1, 6, 2], &[1, 2, 6, 4, 3]] {
            assert_eq!(offsets(&image.reshaped(shape).unwrap().unwrap()), offsets(&image));
        }
        assert_eq!(image.reshaped(&[2, 72]).unwrap(), None);
    }

    #[test]
    fn slices_follow_python() {
        let slice = |start, stop, step| Slice::python(start, stop, step, 5).unwrap();
        assert_eq!(slice(None, None, Some(-2)), Slice { start: 4, len: 3, step: -2 });
        assert_eq!(slice(Some(-9), Some(-1), None), Slice::range(0, 4));
        assert_eq!(slice(Some(4), Some(2), None).len, 0);
    }
}
