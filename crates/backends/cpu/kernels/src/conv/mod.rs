//! Convolution of channels-last images in one to three dimensions, and its two gradients.
//!
//! A cost model ranks the algorithms from the sizes alone, so that a first call never stalls. [`chain`] runs several
//! layers together.

pub mod chain;

#[cfg(target_arch = "x86_64")]
pub mod bf16;
mod col2im;
mod depthwise;
mod descriptor;
mod dilated;
mod direct;
mod grouped;
mod sliding;
mod winograd;

use std::sync::OnceLock;

use descriptor::Transposed;
pub use descriptor::{Conv, Filter};
use smallvec::{SmallVec, smallvec};
use winograd::Tiling;

use crate::gemm::{Epilogue, Packed};
use crate::simd::{MAX_LANES, Real};
use crate::window::Axis;
use crate::{Aligned, Result};

/// A way to compute a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// An implicit GEMM, which reads the patches where they lie.
    Direct,
    /// Vectors of channels, for one input and one output to a group.
    Depthwise,
    /// Winograd's algorithm on tiles of 2 × 2.
    Winograd2,
    /// Winograd's algorithm on tiles of 4 × 4.
    Winograd4,
}

/// What is kept of one filter between calls: its rearrangement for each algorithm that has been used with it.
#[derive(Default)]
pub struct Prepared<T: Real> {
    direct: OnceLock<Packed<T>>,
    depthwise: OnceLock<Aligned<T>>,
    dilated: OnceLock<Transposed<T>>,
    winograd2: OnceLock<Packed<T>>,
    winograd4: OnceLock<Packed<T>>,
}

fn cached<V>(slot: Option<&OnceLock<V>>, make: impl FnOnce() -> Result<V>) -> Result<Option<&V>> {
    slot.map(|slot| get_or_make(slot, make)).transpose()
}

/// The value is made outside the cell's lock, which a fork could otherwise leave held.
fn get_or_make<V>(slot: &OnceLock<V>, make: impl FnOnce() -> Result<V>) -> Result<&V> {
    slot.get().map_or_else(|| make().map(|value| slot.get_or_init(|| value)), Ok)
}

/// What other work costs, counted in multiplications: transforming an element of a tile, fetching a weight that is
/// not in the cache, and writing out a transformed one.
const TRANSFORM_COST: usize = 14;
const FETCH_COST: usize = 20;
const WRITE_COST: usize = 20;

/// Double precision is chosen for its accuracy, of which Winograd's algorithm would lose some.
const fn is_f32<T>() -> bool {
    size_of::<T>() == 4
}

impl Conv {
    /// The algorithms that can compute this, from the cheapest, with or without weights that are [`Prepared`].
    pub fn algorithms<T: Real>(&self, prepared: bool) -> SmallVec<[Algorithm; 3]> {
        if self.groups == self.in_channels && self.groups == self.out_channels {
            return smallvec![Algorithm::Depthwise];
        }
        let [depth, sides @ ..] = self.windows.axes;
        let fits_winograd =
            |axis: &Axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1) && axis.pad <= 2 && axis.input > 0;
        if !is_f32::<T>()
            || depth != Axis::UNIT
            || !sides.iter().all(fits_winograd)
            || self.groups > 1
            || self.windows.output_pixels() == 0
            || self.in_channels.min(self.out_channels) < MAX_LANES
        {
            return smallvec![Algorithm::Direct];
        }
        let weights = self.in_channels * self.out_channels;
        let winograd = |points: usize, tiles: usize| {
            let per_weight = tiles + if prepared { FETCH_COST } else { WRITE_COST };
            points * (per_weight * weights + tiles * (self.in_channels + self.out_channels) * TRANSFORM_COST)
        };
        let mut costs = [
            (9 * (self.windows.output_pixels() + FETCH_COST) * weights, Algorithm::Direct),
            (winograd(16, Tiling::<2, 4>::tiles(self)), Algorithm::Winograd2),
            (winograd(36, Tiling::<4, 6>::tiles(self)), Algorithm::Winograd4),
        ];
        costs.sort_by_key(|pair| pair.0);
        costs.map(|pair| pair.1).into()
    }

    /// Writes `epilogue(x ⋆ filter)`, by one of [`Self::algorithms`]. Weights that are used many times bring their own
    /// [`Prepared`].
    pub fn forward<T: Real>(
        &self,
        algorithm: Algorithm,
        x: &[T],
        filter: Filter<T>,
        prepared: Option<&Prepared<T>>,
        epilogue: Epilogue<T>,
        y: &mut [T],
    ) -> Result {
        match algorithm {
            Algorithm::Depthwise => {
                let pack = || depthwise::pack(self, filter);
                match cached(prepared.map(|all| &all.depthwise), pack)? {
                    Some(taps) => depthwise::forward(self, x, taps, epilogue, y),
                    None => depthwise::forward(self, x, &pack()?, epilogue, y),
                }
            }
            Algorithm::Winograd2 if const { is_f32::<T>() } => {
                let whole = || Tiling::<2, 4>::transform_filter(self, filter, 0..self.out_channels);
                let transformed = cached(prepared.map(|all| &all.winograd2), whole)?;
                Tiling::<2, 4>::forward(self, x, filter, transformed, epilogue, y)
            }
            Algorithm::Winograd4 if const { is_f32::<T>() } => {
                let whole = || Tiling::<4, 6>::transform_filter(self, filter, 0..self.out_channels);
                let transformed = cached(prepared.map(|all| &all.winograd4), whole)?;
                Tiling::<4, 6>::forward(self, x, filter, transformed, epilogue, y)
            }
            _ if dilated::is_applicable(self) => {
                dilated::forward(self, x, filter, prepared.map(|all| &all.dilated), epilogue, y)
            }
            _ if grouped::is_applicable(self) => grouped::forward(self, x, filter, epilogue, y),
            _ => {
                let packed = cached(prepared.map(|all| &all.direct), || direct::pack(self, filter))?;
                direct::forward(self, x, filter, packed, epilogue, y)
            }
        }
    }

    /// Writes the gradient of the input, through an epilogue. This is also the transposed convolution.
    pub fn input_gradient<T: Real>(
        &self,
        algorithm: Algorithm,
        dy: &[T],
        filter: Filter<T>,
        epilogue: Epilogue<T>,
        dx: &mut [T],
    ) -> Result {
        match (algorithm, self.as_forward(filter)) {
            (Algorithm::Winograd2 | Algorithm::Winograd4, Some((conv, filter))) => {
                let filter = Filter { output: filter.input, input: filter.output, ..filter };
                conv.forward(algorithm, dy, filter, None, epilogue, dx)
            }
            (Algorithm::Depthwise, Some((conv, filter))) => conv.forward(algorithm, dy, filter, None, epilogue, dx),
            (Algorithm::Depthwise, None) => {
                depthwise::pack(self, filter).and_then(|taps| depthwise::input_gradient(self, dy, &taps, epilogue, dx))
            }
            (_, Some((conv, filter))) if dilated::is_applicable(&conv) => dilated::forward(
                &conv,
                dy,
                Filter { output: filter.input, input: filter.output, ..filter },
                None,
                epilogue,
                dx,
            ),
            _ if grouped::suits_input_gradient(self) => grouped::input_gradient(self, dy, filter, epilogue, dx),
            _ if col2im::is_applicable(self) => col2im::input_gradient(self, dy, filter, epilogue, dx),
            _ => direct::input_gradient(self, dy, filter, epilogue, dx),
        }
    }

    /// With stride one, the input's gradient is a convolution of the output's, with the taps in reverse.
    fn as_forward<'a, T>(&self, mut filter: Filter<'a, T>) -> Option<(Self, Filter<'a, T>)> {
        let mut windows = self.windows;
        for (axis, stride) in windows.axes.iter_mut().zip(&mut filter.taps) {
            if axis.stride != 1 {
                return None;
            }
            let pad = ((axis.size - 1) * axis.dilation).checked_sub(axis.pad)?;
            *axis = Axis { input: axis.output, output: axis.input, pad, ..*axis };
            filter.start = filter.start.wrapping_add_signed((axis.size - 1) as isize * *stride);
            *stride = -*stride;
        }
        let conv = Self { windows, in_channels: self.out_channels, out_channels: self.in_channels, ..*self };
        Some((conv, filter))
    }

    /// Writes the gradient of the weights, as taps × inputs of a group × outputs.
    pub fn weight_gradient<T: Real>(&self, algorithm: Algorithm, x: &[T], dy: &[T], dw: &mut [T]) -> Result {
        match algorithm {
            Algorithm::Depthwise => depthwise::weight_gradient(self, x, dy, dw),
            Algorithm::Winograd2 if const { is_f32::<T>() } => Tiling::<2, 4>::weight_gradient(self, x, dy, dw),
            Algorithm::Winograd4 if const { is_f32::<T>() } => Tiling::<4, 6>::weight_gradient(self, x, dy, dw),
            _ if dilated::is_applicable(self) => dilated::weight_gradient(self, x, dy, dw),
            _ if grouped::is_applicable(self) => grouped::weight_gradient(self, x, dy, dw),
            _ => direct::weight_gradient(self, x, dy, dw),
        }
    }
}
