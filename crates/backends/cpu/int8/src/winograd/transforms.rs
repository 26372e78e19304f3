//! The three transforms of F(4 × 4, 3 × 3) at the points 0, ±1, ±2 and infinity, along one axis, in whole numbers.
//!
//! The filter's transform has fractions, so it is multiplied by 24. Its last row would then outgrow 16 bits, and leaves
//! a factor of 4 to the output's transform. Sums of products wrap, which loses only their highest bits.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8};

/// The outputs along each side of a tile, and the inputs under them.
pub const OUTPUTS: usize = 4;
pub const INPUTS: usize = 6;

/// Outputs come 24² = 9 · 2⁶ times too large. The 9 has an inverse modulo 2³², and the 2⁶ costs as many bits.
const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
const LOST_BITS: u32 = 6;
/// The largest sum that is exact.
pub const MAX_SUM: i32 = i32::MAX >> LOST_BITS;

/// Along both axes, it takes bytes to at most 100 · 255.
#[inline(always)]
pub fn input<S: Simd>([a, b, c, d, e, f]: [i16x16<S>; INPUTS]) -> [i16x16<S>; INPUTS] {
    let even = [e - (c << 2), e - c];
    let odd = [d - (b << 2), d - b];
    let twice = odd[1] + odd[1];
    let first = ((a - c) << 2) + even[1];
    let last = f - d - (twice + twice);
    [first, even[0] + odd[0], even[0] - odd[0], even[1] + twice, even[1] - twice, last]
}

/// Along both axes, it takes bytes to at most 144 · 128.
#[inline(always)]
pub fn filter<S: Simd>([a, b, c]: [i16x16<S>; 3]) -> [i16x16<S>; INPUTS] {
    let even = a + c * 4;
    [a * 6, (a + b + c) * -4, (a - b + c) * -4, even + b * 2, even - b * 2, c * 6]
}

#[inline(always)]
pub fn output<S: Simd>([a, b, c, d, e, f]: [i32x8<S>; INPUTS]) -> [i32x8<S>; OUTPUTS] {
    let sums = [b + c, d + e];
    let differences = [b - c, d - e];
    let twice = differences[1] + differences[1];
    [a + sums[0] + sums[1], differences[0] + twice, sums[0] + (sums[1] << 2), differences[0] + ((twice + f) << 2)]
}

/// The sums that come of [`output`] along both axes, if they lie within [`MAX_SUM`].
#[inline(always)]
pub fn unscale<S: Simd>(outputs: i32x8<S>) -> i32x8<S> {
    (outputs * INVERSE_OF_NINE) >> LOST_BITS
}
