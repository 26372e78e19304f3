//! The loops that a program's instructions stand for, in each of the four wide types and in `i32`.

use bytemuck::{cast_slice, cast_slice_mut};
use remx_ir::primitive::Reducer;
use remx_ir::program::{Binary, Instruction, Register, Unary};
use remx_ir::{DType, Element, with_element};
use remx_kernels::math;
use remx_kernels::simd::Simd;

use crate::{elementary, special};

/// A type that programs are computed in. The loops are inlined into callers that are compiled for each SIMD level.
pub trait Lane: Element {
    fn unary<S: Simd>(simd: S, op: Unary, x: &[Self], out: &mut [Self]);
    fn binary(op: Binary, a: &[Self], b: &[Self], out: &mut [Self]);
    fn combine(self, how: Reducer, other: Self) -> Self;
    fn identity(how: Reducer) -> Self;
}

/// Computes an instruction that has operands, whose values `read` gives.
#[inline(always)]
pub fn compute<'a, T: Lane, S: Simd>(simd: S, what: &Instruction, read: impl Fn(Register) -> &'a [T], out: &mut [T]) {
    match *what {
        Instruction::Unary(op, x) => T::unary(simd, op, read(x), out),
        Instruction::Binary(op, [a, b]) => T::binary(op, read(a), read(b), out),
        Instruction::Select([condition, yes, no]) => select(read(condition), read(yes), read(no), out),
        Instruction::Input(_) | Instruction::Constant(_) => {}
    }
}

#[inline(always)]
fn each<T: Copy>(x: &[T], out: &mut [T], f: impl Fn(T) -> T) {
    for (out, &x) in out.iter_mut().zip(x) {
        *out = f(x);
    }
}

#[inline(always)]
fn pairs<T: Copy>(a: &[T], b: &[T], out: &mut [T], f: impl Fn(T, T) -> T) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = f(a, b);
    }
}

#[inline(always)]
fn select<T: Lane>(condition: &[T], yes: &[T], no: &[T], out: &mut [T]) {
    for (((out, &condition), &yes), &no) in out.iter_mut().zip(condition).zip(yes).zip(no) {
        *out = if condition != T::default() { yes } else { no };
    }
}

#[inline(always)]
fn truth<T: Lane>(holds: bool) -> T {
    if holds { T::from_i64(1) } else { T::default() }
}

#[inline(never)]
fn rare_unary<T: Lane>(op: Unary, x: &[T], out: &mut [T]) {
    match op {
        Unary::Detach => out.copy_from_slice(x),
        Unary::As(DType::BF16) if T::DTYPE == DType::F32 => {
            remx_kernels::bf16::round(cast_slice(x), cast_slice_mut(out))
        }
        Unary::As(dtype) => with_element!(dtype, Stored => each(x, out, |x| x.cast::<Stored>().cast())),
        _ if T::DTYPE == DType::F32 => elementary::unary(op, cast_slice(x), cast_slice_mut(out)),
        _ if T::DTYPE == DType::F64 => elementary::unary_f64(op, cast_slice(x), cast_slice_mut(out)),
        _ => each(x, out, |x| T::from_f64(special::unary(op, x.cast()))),
    }
}

/// The instructions that read the same in every type.
#[inline(always)]
fn common_binary<T: Lane>(op: Binary, a: &[T], b: &[T], out: &mut [T]) {
    match op {
        Binary::Add => pairs(a, b, out, |a, b| a.combine(Reducer::Sum, b)),
        Binary::Mul => pairs(a, b, out, |a, b| a.combine(Reducer::Product, b)),
        Binary::Max => pairs(a, b, out, |a, b| a.combine(Reducer::Max, b)),
        Binary::Min => pairs(a, b, out, |a, b| a.combine(Reducer::Min, b)),
        Binary::Eq => pairs(a, b, out, |a, b| truth(a == b)),
        Binary::Ne => pairs(a, b, out, |a, b| truth(a != b)),
        Binary::Lt => pairs(a, b, out, |a, b| truth(a < b)),
        Binary::Le => pairs(a, b, out, |a, b| truth(a <= b)),
        _ if T::DTYPE == DType::F32 => elementary::binary(op, cast_slice(a), cast_slice(b), cast_slice_mut(out)),
        _ => pairs(a, b, out, |a, b| T::from_f64(special::binary(op, a.cast(), b.cast()))),
    }
}

macro_rules! floats {
    ($($T:ty),*) => {$(
        impl Lane for $T {
            #[inline(always)]
            fn unary<S: Simd>(simd: S, op: Unary, x: &[Self], out: &mut [Self]) {
                let single = Self::DTYPE == DType::F32;
                match op {
                    Unary::Neg => each(x, out, |x| -x),
                    Unary::Abs => each(x, out, Self::abs),
                    Unary::Sign => each(x, out, |x| if x > 0.0 { 1.0 } else if x < 0.0 { -1.0 } else { x.abs() }),
                    Unary::Sqrt => each(x, out, Self::sqrt),
                    Unary::Floor => each(x, out, Self::floor),
                    Unary::Ceil => each(x, out, Self::ceil),
                    Unary::Trunc => each(x, out, Self::trunc),
                    Unary::Round => each(x, out, Self::round),
                    Unary::RoundEven => each(x, out, Self::round_ties_even),
                    Unary::Exp if single => each(x, out, #[inline(always)] |x| math::exp(simd, x.cast()).cast()),
                    Unary::Log if single => each(x, out, #[inline(always)] |x| math::ln(simd, x.cast()).cast()),
                    Unary::Tanh if single => each(x, out, #[inline(always)] |x| math::tanh(simd, x.cast()).cast()),
                    Unary::Sigmoid if single => each(x, out, #[inline(always)] |x| math::sigmoid(simd, x.cast()).cast()),
                    Unary::Erf if single => each(x, out, #[inline(always)] |x| math::erf(simd, x.cast()).cast()),
                    _ => rare_unary(op, x, out),
                }
            }

            #[inline(always)]
            fn binary(op: Binary, a: &[Self], b: &[Self], out: &mut [Self]) {
                match op {
                    Binary::Sub => pairs(a, b, out, |a, b| a - b),
                    Binary::Div => pairs(a, b, out, |a, b| a / b),
                    Binary::CopySign => pairs(a, b, out, Self::copysign),
                    _ => common_binary(op, a, b, out),
                }
            }

            #[inline(always)]
            fn combine(self, how: Reducer, other: Self) -> Self {
                match how {
                    Reducer::Sum => self + other,
                    Reducer::Product => self * other,
                    Reducer::Max => if self >= other || self.is_nan() { self } else { other },
                    Reducer::Min => if self <= other || self.is_nan() { self } else { other },
                }
            }

            fn identity(how: Reducer) -> Self {
                [0.0, 1.0, Self::NEG_INFINITY, Self::INFINITY][how as usize]
            }
        }
    )*};
}

floats!(f32, f64);

/// `a / b` as `divide` gives it, or zero if `b` is. No instruction divides vectors of integers, but `f64` is exact for
/// `i32`.
#[inline(always)]
fn quotient<T: Lane>(a: T, b: T, divide: impl Fn(T, T) -> T) -> T {
    if T::DTYPE != DType::I32 {
        return if b == T::default() { b } else { divide(a, b) };
    }
    let ratio = a.cast::<f64>() / b.cast::<f64>();
    let within = if ratio < f64::from(i32::MAX) + 1.0 { ratio } else { i32::MIN.into() };
    let within = if b == T::default() { 0.0 } else { within };
    // SAFETY: only a divisor of zero, and the lowest number over -1, give a ratio outside `i32`.
    unsafe { within.to_int_unchecked::<i32>() }.cast()
}

macro_rules! integers {
    ($($T:ty),*) => {$(
        impl Lane for $T {
            #[inline(always)]
            fn unary<S: Simd>(_: S, op: Unary, x: &[Self], out: &mut [Self]) {
                match op {
                    Unary::Neg => each(x, out, Self::wrapping_neg),
                    Unary::Abs => each(x, out, |x| x.abs_diff(0) as Self),
                    Unary::Sign => each(x, out, |x| x.cmp(&0) as i64 as Self),
                    Unary::BitNot => each(x, out, |x| !x),
                    Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round | Unary::RoundEven => out.copy_from_slice(x),
                    _ => rare_unary(op, x, out),
                }
            }

            #[inline(always)]
            fn binary(op: Binary, a: &[Self], b: &[Self], out: &mut [Self]) {
                use Binary::*;
                let negative = |x: Self| x.cmp(&0).is_lt();
                let divide = |a: Self, b: Self| {
                    let whole = quotient(a, b, Self::wrapping_div);
                    (whole, if b == 0 { 0 } else { a.wrapping_sub(whole.wrapping_mul(b)) })
                };
                let floor_divide = |a, b| match divide(a, b) {
                    (whole, rest) if (rest != 0) & (negative(rest) != negative(b)) => (whole - 1, rest + b),
                    exact => exact,
                };
                match op {
                    Sub => pairs(a, b, out, Self::wrapping_sub),
                    Div => pairs(a, b, out, |a, b| divide(a, b).0),
                    Rem => pairs(a, b, out, |a, b| divide(a, b).1),
                    FloorDiv => pairs(a, b, out, |a, b| floor_divide(a, b).0),
                    Mod => pairs(a, b, out, |a, b| floor_divide(a, b).1),
                    Pow => pairs(a, b, out, |a, b| match u64::try_from(b) {
                        Ok(exponent) if exponent >> 32 == 0 => a.wrapping_pow(exponent as u32),
                        Ok(exponent) => {
                            let high = a.wrapping_pow(1 << 16).wrapping_pow(1 << 16).wrapping_pow((exponent >> 32) as u32);
                            high.wrapping_mul(a.wrapping_pow(exponent as u32))
                        }
                        // Only the parity of a negative exponent shows in the whole part.
                        Err(_) => (a as f64).powi(if b % 2 == 0 { -2 } else { -1 }) as Self,
                    }),
                    ShiftRight => pairs(a, b, out, |a, b| a.unbounded_shr(u32::try_from(b).unwrap_or(u32::MAX))),
                    BitAnd => pairs(a, b, out, |a, b| a & b),
                    BitOr => pairs(a, b, out, |a, b| a | b),
                    BitXor => pairs(a, b, out, |a, b| a ^ b),
                    ShiftLeft => pairs(a, b, out, |a, b| a.unbounded_shl(u32::try_from(b).unwrap_or(u32::MAX))),
                    Gcd => pairs(a, b, out, |a, b| special::bitwise(op, a.cast(), b.cast()).cast()),
                    _ => common_binary(op, a, b, out),
                }
            }

            #[inline(always)]
            fn combine(self, how: Reducer, other: Self) -> Self {
                match how {
                    Reducer::Sum => self.wrapping_add(other),
                    Reducer::Product => self.wrapping_mul(other),
                    Reducer::Max => self.max(other),
                    Reducer::Min => self.min(other),
                }
            }

            fn identity(how: Reducer) -> Self {
                [0, 1, Self::MIN, Self::MAX][how as usize]
            }
        }
    )*};
}

integers!(i32, i64, u64);
