//! Integers that may differ from probe to probe. Two are the same formula if they are equal at every probe.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use remx_tensor::Layout;

/// The most traces that are translated in step.
pub const MAX_PROBES: usize = 96;

/// A length, a stride or an offset, at each probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size(pub [i64; MAX_PROBES]);

impl Size {
    pub const ZERO: Self = Self([0; MAX_PROBES]);
    pub const ONE: Self = Self([1; MAX_PROBES]);

    /// Reads a number off each probe. Fewer than [`MAX_PROBES`] are repeated.
    pub fn of<T>(probes: &[T], read: impl Fn(&T) -> i64) -> Self {
        Self(std::array::from_fn(|probe| read(&probes[probe % probes.len()])))
    }

    /// The number, if it is always the same.
    pub fn fixed(self) -> Option<i64> {
        self.always(|value| value == self.0[0]).then_some(self.0[0])
    }

    pub fn always(self, holds: impl Fn(i64) -> bool) -> bool {
        self.0.into_iter().all(holds)
    }

    /// Whether this is always from 0 up to, but not including, `end`.
    pub fn is_below(self, end: Self) -> bool {
        self.always(|value| value >= 0) && (end - self).always(|room| room > 0)
    }

    pub fn divides(self, other: Self) -> bool {
        other % self == Self::ZERO
    }

    pub fn abs(self) -> Self {
        Self(self.0.map(i64::abs))
    }

    /// The smaller of the two, at each probe.
    pub fn min(self, other: Self) -> Self {
        Self(std::array::from_fn(|probe| self.0[probe].min(other.0[probe])))
    }

    /// The number `limit` for which this is always `min(len, limit)`.
    pub fn limit_on(self, len: Self) -> Option<i64> {
        self.0.into_iter().max().filter(|&limit| len.min(limit.into()) == self)
    }

    pub fn product(lens: &[Self]) -> Self {
        lens.iter().fold(Self::ONE, |product, &len| product * len)
    }

    /// Whole `[a, b, c]` for which this is always `(a · term + b) / c`.
    pub fn line_through(self, term: Self) -> Option<[i64; 3]> {
        let other = (1..MAX_PROBES).find(|&probe| term.0[probe] != term.0[0])?;
        let rise = self.0[other] - self.0[0];
        let run = term.0[other] - term.0[0];
        let common = gcd(rise.abs(), run.abs()) * run.signum();
        let a = rise / common;
        let c = run / common;
        let rest = |probe: usize| self.0[probe].checked_mul(c)?.checked_sub(term.0[probe].checked_mul(a)?);
        let b = rest(0)?;
        let fits = (1..MAX_PROBES).all(|probe| rest(probe) == Some(b));
        // Some line goes through any two points, so it takes a third, or the origin, to confirm it.
        let has_third = !term.always(|value| value == term.0[0] || value == term.0[other]);
        (fits && (has_third || b == 0)).then_some([a, b, c])
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self([value; MAX_PROBES])
    }
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

macro_rules! arithmetic {
    ($($Op:ident $op:ident $each:expr),*) => {$(
        impl $Op for Size {
            type Output = Self;

            fn $op(self, other: Self) -> Self {
                Self(std::array::from_fn(|probe| $each(self.0[probe], other.0[probe])))
            }
        }
    )*};
}

arithmetic!(Add add i64::saturating_add, Sub sub i64::saturating_sub, Mul mul i64::saturating_mul);
// An axis may be empty at some probes.
arithmetic!(Div div |a: i64, b| a.checked_div(b).unwrap_or(0), Rem rem |a: i64, b| a.checked_rem(b).unwrap_or(a));

/// A [`Layout`] at each probe.
#[derive(Clone, Debug)]
pub struct Strided {
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
    pub offset: Size,
}

impl Strided {
    /// Gives `None` if the ranks differ.
    pub fn of(layouts: &[&Layout]) -> Option<Self> {
        let axes = 0..layouts[0].shape.len();
        layouts.iter().all(|layout| layout.shape.len() == axes.end).then(|| Self {
            shape: axes.clone().map(|axis| Size::of(layouts, |layout| layout.shape[axis] as i64)).collect(),
            strides: axes.map(|axis| Size::of(layouts, |layout| layout.strides[axis] as i64)).collect(),
            offset: Size::of(layouts, |layout| layout.offset as i64),
        })
    }

    pub fn row_major(shape: &[Size]) -> Self {
        let strides = (0..shape.len()).map(|axis| Size::product(&shape[axis + 1..])).collect();
        Self { shape: shape.to_vec(), strides, offset: Size::ZERO }
    }

    /// The layout, if it is always the same.
    pub fn fixed(&self) -> Option<Layout> {
        let stride = |(len, stride): (Size, Size)| if len == Size::ONE { Some(0) } else { stride.fixed() };
        Some(Layout {
            shape: self.shape.iter().map(|len| Some(len.fixed()? as usize)).collect::<Option<_>>()?,
            strides: self.axes().map(|axis| Some(stride(axis)? as isize)).collect::<Option<_>>()?,
            offset: self.offset.fixed()? as usize,
        })
    }

    /// The length and stride of each axis.
    pub fn axes(&self) -> impl Iterator<Item = (Size, Size)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The same, with length one along the axes that only repeat.
    pub fn unrepeated(&self) -> Self {
        let shape = self.axes().map(|(len, stride)| if stride == Size::ZERO { Size::ONE } else { len }).collect();
        Self { shape, ..self.clone() }
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let (shape, strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, offset: self.offset }
    }

    /// The axes that are longer than one, from the slowest in memory to the fastest.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.shape.len()).filter(|&axis| self.shape[axis] != Size::ONE).collect();
        order.sort_by_key(|&axis| -self.strides[axis].0[0].abs());
        order
    }
}
