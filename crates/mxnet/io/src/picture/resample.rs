//! Resampling, with OpenCV's kernels and its placing of pixels. Only `Area` smooths what it shrinks.

use std::array::from_fn;
use std::f32::consts::PI;

use num_traits::Float;
use remx_kernels::vectorized;
use remx_tensor::operator::Attribute;
use remx_tensor::{Result, fallible};

use super::geometry::{Size, Window};

/// How values between pixels are found. The order is that of OpenCV's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    /// The pixel that a position falls in.
    Nearest,
    /// A line through two pixels along each axis.
    Linear,
    /// A cubic through four.
    Cubic,
    /// The mean of what a new pixel covers.
    Area,
    /// A Lanczos window of eight.
    Lanczos,
}

impl Attribute for Interpolation {
    fn parse(text: &str) -> Option<Self> {
        Self::ALL.get(usize::parse(text)?).copied()
    }

    fn expected() -> String {
        "0 (nearest), 1 (linear), 2 (cubic), 3 (area) or 4 (Lanczos)".into()
    }
}

impl Interpolation {
    /// Each at the position of its code.
    pub const ALL: [Self; 5] = [Self::Nearest, Self::Linear, Self::Cubic, Self::Area, Self::Lanczos];

    /// The number of pixels that are read around a position.
    pub(super) fn span(self) -> usize {
        [1, 2, 4, 2, 8][self as usize]
    }

    /// The first of the pixels that are read around a position, and their weights.
    #[inline]
    pub(super) fn around(self, position: f64) -> (isize, [f32; 8]) {
        let first = if self == Self::Nearest { position.round() } else { position.floor() + 1.0 };
        let first = first - (self.span() / 2) as f64;
        let mut weights = [0.0; 8];
        for (tap, weight) in weights[..self.span()].iter_mut().enumerate() {
            let distance = (first + tap as f64 - position).abs() as f32;
            *weight = match self {
                Self::Nearest => 1.0,
                Self::Linear | Self::Area => 1.0 - distance,
                Self::Cubic if distance <= 1.0 => (1.25 * distance - 2.25) * distance * distance + 1.0,
                Self::Cubic => -0.75 * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
                Self::Lanczos if distance < 1e-6 => 1.0,
                Self::Lanczos => (PI * distance).sin() * (PI * distance / 4.0).sin() * 4.0 / (PI * distance).powi(2),
            };
        }
        let total: f32 = if self == Self::Lanczos { weights.iter().sum() } else { 1.0 };
        (first as isize, weights.map(|weight| weight / total))
    }
}

/// A type that pictures are resized in.
pub trait Sample: Copy {
    /// The type of its weighted sums.
    type Sum: Float + From<f32> + From<Self>;

    /// The nearest value to a sum.
    fn from_sum(sum: Self::Sum) -> Self;

    /// The mean of a square of pixels. Bytes round a half upwards, as OpenCV's do.
    fn mean(square: [Self; 4]) -> Self;

    /// [`Resampling::apply`] for this type. A generic function would be compiled in the crate that calls it, which may
    /// be optimised for size, and then does not vectorise.
    fn resample(plan: &Resampling, source: &[Self], channels: usize, result: &mut [Self]) -> Result;
}

impl Sample for u8 {
    type Sum = f32;

    #[inline(always)]
    fn from_sum(sum: f32) -> Self {
        // Adding 2^23 leaves the nearest integer in the low bits. Unlike a cast, it vectorises.
        (sum.clamp(0.0, 255.0) + 8_388_608.0).to_bits() as u8
    }

    #[inline(always)]
    fn mean([a, b, c, d]: [Self; 4]) -> Self {
        ((u16::from(a) + u16::from(b) + u16::from(c) + u16::from(d) + 2) / 4) as u8
    }

    #[inline(never)]
    fn resample(plan: &Resampling, source: &[Self], channels: usize, result: &mut [Self]) -> Result {
        plan.mix(source, channels, result)
    }
}

macro_rules! real_samples {
    ($($real:ty),*) => {$(
        impl Sample for $real {
            type Sum = Self;

            #[inline(always)]
            fn from_sum(sum: Self) -> Self {
                sum
            }

            #[inline(always)]
            fn mean([a, b, c, d]: [Self; 4]) -> Self {
                (0.25 * a + 0.25 * c) + (0.25 * b + 0.25 * d)
            }

            #[inline(never)]
            fn resample(plan: &Resampling, source: &[Self], channels: usize, result: &mut [Self]) -> Result {
                plan.mix(source, channels, result)
            }
        }
    )*};
}

real_samples!(f32, f64);

/// What each new pixel along an axis reads: `count` adjacent old ones. Those beyond an edge repeat the edge.
struct Taps {
    count: usize,
    firsts: Vec<usize>,
    weights: Vec<f32>,
}

impl Taps {
    fn new(from: usize, to: usize, places: std::ops::Range<usize>, how: Interpolation, shrinks: bool) -> Result<Self> {
        let averages = how == Interpolation::Area && shrinks;
        let growth = to as f64 / from as f64;
        let step = 1.0 / growth;
        let span = if averages { step.ceil() as usize + 1 } else { how.span() };
        let count = span.min(from);
        let weights = fallible::filled(0.0, places.len().saturating_mul(count))?;
        let mut taps = Self { count, firsts: fallible::with_capacity(places.len())?, weights };
        for (place, weights) in places.map(|place| place as f64).zip(taps.weights.chunks_exact_mut(count)) {
            let start = place * step;
            let pixel = start.floor();
            let (first, around) = how.around(match how {
                Interpolation::Nearest => pixel,
                Interpolation::Area if averages => pixel,
                Interpolation::Area => pixel + (place + 1.0 - (pixel + 1.0) * growth).max(0.0).fract(),
                _ => (place + 0.5) * step - 0.5,
            });
            let covered = |at: f64| ((at + 1.0).min(start + step) - at.max(start)).max(0.0) * growth;
            let kept_first = first.clamp(0, (from - count) as isize) as usize;
            #[expect(clippy::needless_range_loop, reason = "an average has more taps than `around`")]
            for tap in 0..span {
                let old = (first + tap as isize).clamp(0, from as isize - 1) as usize;
                weights[old - kept_first] += if averages { covered(pixel + tap as f64) as f32 } else { around[tap] };
            }
            taps.firsts.push(kept_first);
        }
        Ok(taps)
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.firsts.iter().copied().zip(self.weights.chunks_exact(self.count))
    }
}

/// A plan for resizing pictures of one size.
pub struct Resampling {
    width: usize,
    rows: Taps,
    columns: Taps,
    /// The window, if each of its pixels is the mean of a square of four.
    halved: Option<Window>,
}

impl Resampling {
    /// Plans a window of the picture that resizing `from` to `to` gives. No size may be zero.
    pub fn new(from: Size, to: Size, window: Window, how: Interpolation) -> Result<Self> {
        let shrinks = to[0] <= from[0] && to[1] <= from[1];
        let [rows, columns] = from_fn(|axis| {
            let start = window.corner[axis];
            Taps::new(from[axis], to[axis], start..start + window.size[axis], how, shrinks)
        });
        let halves = from == to.map(|len| 2 * len) && matches!(how, Interpolation::Linear | Interpolation::Area);
        Ok(Self { width: from[1], rows: rows?, columns: columns?, halved: halves.then_some(window) })
    }

    /// The same plan for a part of a picture that is `width` pixels wide. The source then starts at that part's corner.
    pub fn within_rows_of(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// Resizes one picture.
    pub fn apply<T: Sample>(&self, source: &[T], channels: usize, result: &mut [T]) -> Result {
        T::resample(self, source, channels, result)
    }

    /// Each new row is mixed from old rows, and then narrowed while it is in the cache.
    fn mix<T: Sample>(&self, source: &[T], channels: usize, result: &mut [T]) -> Result {
        if let Some(window) = self.halved {
            return self.halve(window, source, channels, result);
        }
        let Taps { count, firsts, .. } = &self.columns;
        let start = firsts[0] * channels;
        let end = (firsts[firsts.len() - 1] + count) * channels;
        let zero: T::Sum = 0.0.into();
        let mut mixed = fallible::filled(zero, end - start + LANES)?;
        let mut narrowed = fallible::filled(zero, firsts.len() * channels + LANES)?;
        vectorized!({
            for ((first, weights), row) in self.rows.iter().zip(result.chunks_exact_mut(firsts.len() * channels)) {
                for (tap, &weight) in weights.iter().enumerate() {
                    let old = &source[(first + tap) * self.width * channels..][start..end];
                    let terms = mixed.iter_mut().zip(old.iter().map(|&value| times::<T>(value.into(), weight)));
                    if tap == 0 {
                        terms.for_each(|(sum, term)| *sum = term);
                    } else {
                        terms.for_each(|(sum, term)| *sum = *sum + term);
                    }
                }
                match (*count, channels) {
                    // Constants let the compiler unroll the commonest cases.
                    (1, 1) => self.narrow::<T>(&mixed, 1, 1, &mut narrowed),
                    (2, 1) => self.narrow::<T>(&mixed, 2, 1, &mut narrowed),
                    (1, 3) => self.narrow::<T>(&mixed, 1, 3, &mut narrowed),
                    (2, 3) => self.narrow::<T>(&mixed, 2, 3, &mut narrowed),
                    (4, 3) => self.narrow::<T>(&mixed, 4, 3, &mut narrowed),
                    _ => self.narrow::<T>(&mixed, *count, channels, &mut narrowed),
                }
                row.iter_mut().zip(&narrowed).for_each(|(value, &sum)| *value = T::from_sum(sum));
            }
        });
        Ok(())
    }

    /// The square that starts at every old pixel is averaged, in vectors, and every other mean is kept.
    fn halve<T: Sample>(&self, window: Window, source: &[T], channels: usize, result: &mut [T]) -> Result {
        let [top, left] = window.corner.map(|at| 2 * at);
        let len = (2 * window.size[1] - 1) * channels;
        let mut means = fallible::filled(T::from_sum(0.0.into()), len)?;
        vectorized!(for (index, row) in result.chunks_exact_mut(window.size[1] * channels).enumerate() {
            let corner =
                |y: usize, x: usize| &source[((top + 2 * index + y) * self.width + left + x) * channels..][..len];
            let [a, b, c, d] = [corner(0, 0), corner(0, 1), corner(1, 0), corner(1, 1)];
            for (at, mean) in means[..len].iter_mut().enumerate() {
                *mean = T::mean([a[at], b[at], c[at], d[at]]);
            }
            match channels {
                1 => keep_every_other(&means, 1, row),
                3 => keep_every_other(&means, 3, row),
                _ => keep_every_other(&means, channels, row),
            }
        });
        Ok(())
    }

    /// Channels go a vector at a time, from the last. So what spills over into the next pixel is written again.
    #[inline(always)]
    fn narrow<T: Sample>(&self, row: &[T::Sum], count: usize, channels: usize, result: &mut [T::Sum]) {
        let Taps { firsts, weights, .. } = &self.columns;
        let start = firsts[0];
        for channel in (0..channels.div_ceil(LANES)).rev().map(|vector| vector * LANES) {
            for (place, (first, weights)) in firsts.iter().zip(weights.chunks_exact(count)).enumerate() {
                let old = &row[(first - start) * channels + channel..][..(count - 1) * channels + LANES];
                let mut sums: [T::Sum; LANES] = from_fn(|lane| times::<T>(old[lane], weights[0]));
                for tap in 1..count {
                    sums = from_fn(|lane| sums[lane] + times::<T>(old[tap * channels + lane], weights[tap]));
                }
                result[place * channels + channel..][..LANES].copy_from_slice(&sums);
            }
        }
    }
}

#[inline(always)]
fn keep_every_other<T: Copy>(pixels: &[T], channels: usize, kept: &mut [T]) {
    let pairs = pixels.chunks_exact(2 * channels);
    let (others, last) = kept.split_at_mut(kept.len() - channels);
    last.copy_from_slice(pairs.remainder());
    for (pixel, pair) in others.chunks_exact_mut(channels).zip(pairs) {
        pixel.copy_from_slice(&pair[..channels]);
    }
}

const LANES: usize = 4;

#[inline(always)]
fn times<T: Sample>(value: T::Sum, weight: f32) -> T::Sum {
    value * weight.into()
}
