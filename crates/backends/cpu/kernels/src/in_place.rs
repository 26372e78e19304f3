//! Pointwise arithmetic whose result may be written over an operand.
//!
//! The loops are written in vectors. Left to the compiler, operands that may overlap get a scalar loop, or gathers.

use crate::simd::{Real, Simd, lanes, load, store};

/// Writes a function of some operands, which `$body` computes for vectors and for single numbers alike.
macro_rules! each {
    ($simd:ident, $operands:ident, $out:ident, $len:ident, |[$($x:ident),+]| $body:expr) => {{
        let lanes = lanes::<T, S>($simd);
        let [$($x),+] = $operands;
        for at in (0..$len / lanes).map(|vector| vector * lanes) {
            $(let $x = load::<T, S>($simd, $x.add(at));)+
            store::<T, S>($body, $out.add(at));
        }
        for at in $len - $len % lanes..$len {
            $(let $x = $x.add(at).read();)+
            $out.add(at).write($body);
        }
    }};
}

/// A function of two numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
}

/// Writes `a ∘ b`.
///
/// # Safety
/// Each pointer must be valid for `len` elements. `out` may be one of the operands, but not overlap one otherwise.
#[inline(always)]
pub unsafe fn binary<T: Real, S: Simd>(simd: S, op: Arithmetic, operands: [*const T; 2], out: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Arithmetic::Add => each!(simd, operands, out, len, |[a, b]| a + b),
            Arithmetic::Sub => each!(simd, operands, out, len, |[a, b]| a - b),
            Arithmetic::Mul => each!(simd, operands, out, len, |[a, b]| a * b),
        }
    }
}

/// Writes `a · b + c · d`, or the difference if it `subtracts`. Each operation rounds.
///
/// # Safety
/// As for [`binary`].
#[inline(always)]
pub unsafe fn blend<T: Real, S: Simd>(simd: S, subtracts: bool, factors: [*const T; 4], out: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if subtracts {
            each!(simd, factors, out, len, |[a, b, c, d]| a * b - c * d)
        } else {
            each!(simd, factors, out, len, |[a, b, c, d]| a * b + c * d)
        }
    }
}
