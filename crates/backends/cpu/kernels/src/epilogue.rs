//! The epilogue that GEMM, convolution and pooling fuse into their stores.

use fearless_simd::prelude::*;

use crate::simd::{Real, clamp, load_padded, splat};

/// What happens to a sum before it is stored: `clamp(sum · scale + shift + residual)`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a, T> {
    /// A factor for each column.
    pub scale: Option<&'a [T]>,
    /// A term for each column.
    pub shift: Option<&'a [T]>,
    /// A term for each element, laid out as the output's slice is.
    pub residual: Option<&'a [T]>,
    /// Whether the residual is not added, but zeroes each sum where it is not positive.
    pub gates: bool,
    /// The lowest and highest result. NaN stays NaN.
    pub clamp: Option<(T, T)>,
}

impl<T> Epilogue<'_, T> {
    /// The epilogue of the columns from `first` on.
    pub(crate) fn skip_columns(self, first: usize) -> Self {
        Self { scale: self.scale.map(|s| &s[first..]), shift: self.shift.map(|s| &s[first..]), ..self }
    }
}

impl<T: Real> Epilogue<'_, T> {
    /// Finishes rows of sums that are stored already, in a pass for each part.
    pub fn apply_to_rows(self, columns: usize, sums: &mut [T]) {
        if let Some(scale) = self.scale {
            for row in sums.chunks_mut(columns) {
                row.iter_mut().zip(scale).for_each(|(sum, &factor)| *sum *= factor);
            }
        }
        if let Some(shift) = self.shift {
            for row in sums.chunks_mut(columns) {
                row.iter_mut().zip(shift).for_each(|(sum, &term)| *sum += term);
            }
        }
        if let Some(residual) = self.residual {
            let pairs = sums.iter_mut().zip(residual);
            if self.gates {
                pairs.for_each(|(sum, &gate)| *sum = if gate > T::zero() { *sum } else { T::zero() });
            } else {
                pairs.for_each(|(sum, &term)| *sum += term);
            }
        }
        if let Some((low, high)) = self.clamp {
            for sum in sums {
                let raised = if *sum < low { low } else { *sum };
                *sum = if raised > high { high } else { raised };
            }
        }
    }

    /// Finishes vectors that all start at one column, each at its own offset in the output.
    #[inline(always)]
    pub(crate) fn apply<S: Simd, const N: usize>(
        &self,
        simd: S,
        sums: &mut [T::Vector<S>; N],
        column: usize,
        offset: impl Fn(usize) -> usize,
    ) {
        macro_rules! each {
            (|$sum:ident, $index:pat_param| $body:expr) => {
                for index in 0..N {
                    let $sum = &mut sums[index];
                    let $index = index;
                    $body;
                }
            };
        }
        if let Some(scale) = self.scale {
            let scale = load_padded(simd, scale, column);
            each!(|sum, _| *sum *= scale);
        }
        if let Some(shift) = self.shift {
            let shift = load_padded(simd, shift, column);
            each!(|sum, _| *sum += shift);
        }
        if let Some(residual) = self.residual {
            each!(|sum, index| *sum =
                apply_residual::<T, S>(simd, *sum, load_padded(simd, residual, offset(index)), self.gates));
        }
        if let Some((low, high)) = self.clamp {
            each!(|sum, _| *sum = clamp::<T, S>(*sum, splat(simd, low), splat(simd, high)));
        }
    }
}

/// Adds a residual to sums, or if it `gates`, zeroes those where it is not positive.
#[inline(always)]
pub(crate) fn apply_residual<T: Real, S: Simd>(
    simd: S,
    sums: T::Vector<S>,
    residual: T::Vector<S>,
    gates: bool,
) -> T::Vector<S> {
    let zero = splat(simd, T::zero());
    if gates { residual.simd_gt(zero).select(sums, zero) } else { sums + residual }
}
