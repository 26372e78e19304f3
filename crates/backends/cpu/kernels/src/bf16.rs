//! Conversions between `f32` and bfloat16, which is the upper half of an `f32`, and which kernels take as `u16`.
//!
//! They round to the nearest, and a tie to even. They keep denormals, unlike the instructions made for this, and so give
//! the same on every CPU.

use crate::vectorized;

/// Converts to `f32`, which is exact.
pub fn widen(from: &[u16], to: &mut [f32]) {
    vectorized!(to.iter_mut().zip(from).for_each(|(to, &from)| *to = f32::from_bits(u32::from(from) << 16)));
}

/// Converts to bfloat16.
pub fn narrow(from: &[f32], to: &mut [u16]) {
    vectorized!(to.iter_mut().zip(from).for_each(|(to, &from)| *to = (nearest(from) >> 16) as u16));
}

/// Converts to bfloat16 and back.
pub fn round(from: &[f32], to: &mut [f32]) {
    vectorized!(to.iter_mut().zip(from).for_each(|(to, &from)| *to = f32::from_bits(nearest(from) & 0xffff_0000)));
}

/// Bits whose upper half is the nearest bfloat16.
#[inline(always)]
fn nearest(value: f32) -> u32 {
    const QUIET: u32 = 1 << 22;
    let bits = value.to_bits();
    if value.is_nan() { bits | QUIET } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) }
}
