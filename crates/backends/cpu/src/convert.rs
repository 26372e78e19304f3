//! Conversions of adjacent elements, which give exactly what [`Element::cast`] gives.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use remx_ir::{DType, Element, f16};
use remx_kernels::{bf16, vectorized};

/// Converts as many elements as `to` has.
#[inline]
pub fn convert<From: Element, To: Element>(from: &[From], to: &mut [To]) {
    let from = &from[..to.len()];
    if const { matches!((From::DTYPE, To::DTYPE), (DType::F16, DType::F32)) } {
        cast_slice::<_, f16>(from).convert_to_f32_slice(cast_slice_mut(to));
    } else if const { matches!((From::DTYPE, To::DTYPE), (DType::F32, DType::F16)) } {
        cast_slice_mut::<_, f16>(to).convert_from_f32_slice(cast_slice(from));
    } else if const { matches!((From::DTYPE, To::DTYPE), (DType::BF16, DType::F32)) } {
        bf16::widen(cast_slice(from), cast_slice_mut(to));
    } else if const { matches!((From::DTYPE, To::DTYPE), (DType::F32, DType::BF16)) } {
        bf16::narrow(cast_slice(from), cast_slice_mut(to));
    } else if const { is_common(From::DTYPE, To::DTYPE) || is_common(To::DTYPE, From::DTYPE) } {
        convert_with_simd(from, to);
    } else {
        cast_each(from, to);
    }
}

/// Whether programs that compute in `lane` often have operands that are `stored`. Only these pairs are compiled for
/// each instruction set.
const fn is_common(lane: DType, stored: DType) -> bool {
    use DType::*;
    matches!(
        (lane, stored),
        (F32, Bool | I8 | U8 | I32 | I64) | (F64, F32 | I32 | I64) | (I32, Bool | I8 | U8 | I64) | (I64, Bool)
    )
}

#[inline(never)]
fn convert_with_simd<From: Element, To: Element>(from: &[From], to: &mut [To]) {
    use DType::*;
    if const { matches!((From::DTYPE, To::DTYPE), (F32 | F64, I8 | U8 | I32 | I64)) } {
        if !vectorized!(try_truncate(from, to)) {
            cast_each(from, to);
        }
    } else {
        vectorized!(cast_each(from, to));
    }
}

#[inline(always)]
fn cast_each<From: Element, To: Element>(from: &[From], to: &mut [To]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = from.cast();
    }
}

/// Converts floats to integers if all lie within `i32`, and says whether they do. A cast that saturates would not
/// vectorise.
#[inline(always)]
fn try_truncate<From: Element, To: Element>(from: &[From], to: &mut [To]) -> bool {
    let limit = From::from_i64(1 << 31);
    let mut are_within = true;
    for &value in from {
        are_within &= (value < limit) & (value > From::from_i64(-1 << 31));
    }
    if !are_within {
        return false;
    }
    for (to, from) in to.iter_mut().zip(from) {
        // SAFETY: it is finite, and within `i32`.
        let whole: i32 = unsafe {
            match From::DTYPE {
                DType::F32 => from.cast::<f32>().to_int_unchecked(),
                _ => from.cast::<f64>().to_int_unchecked(),
            }
        };
        *to = whole.cast();
    }
    true
}
