//! The choice of SIMD instructions, and the element types that heavy kernels are written for.

use std::sync::LazyLock;

use bytemuck::Pod;
use fearless_simd::prelude::*;
pub use fearless_simd::{Level, Simd, dispatch};
use num_traits::Float;

static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    match std::env::var("REMX_SIMD").as_deref() {
        Ok("portable") => Level::baseline(),
        #[cfg(target_arch = "x86_64")]
        Ok("avx2") => best.as_avx2().map_or(best, Level::Avx2),
        _ => best,
    }
});

/// The best instructions that this CPU has. `REMX_SIMD=avx2` or `portable` holds them back.
#[inline]
pub fn level() -> Level {
    *LEVEL
}

/// The name of the instruction set in use.
pub fn name() -> &'static str {
    match dispatch!(level(), simd => lanes::<f32, _>(simd)) {
        16 => "avx512",
        8 => "avx2",
        _ if cfg!(target_arch = "aarch64") => "neon",
        _ => "portable",
    }
}

/// About the size of a core's L2 cache. CPUs with wider vectors have larger ones.
pub(crate) fn l2_bytes() -> usize {
    dispatch!(level(), simd => lanes::<f32, _>(simd)) << 16
}

/// Compiles a plain loop once for each instruction set, so that the compiler vectorises it, and runs the best.
#[macro_export]
macro_rules! vectorized {
    ($body:expr) => {
        $crate::simd::dispatch!($crate::simd::level(), _ => $body)
    };
}

/// `f32` or `f64`.
pub trait Real: Float + Pod + Send + Sync + std::ops::AddAssign + SimdFloatElement {
    /// The widest vector of this type.
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;

    /// The nearest value.
    fn nearest(value: f64) -> Self;

    /// `exp`, in a form that vectorises.
    fn exponential<S: Simd>(self, simd: S) -> Self;
}

impl Real for f32 {
    type Vector<S: Simd> = S::f32s;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn exponential<S: Simd>(self, simd: S) -> Self {
        crate::math::exp(simd, self)
    }
}

impl Real for f64 {
    type Vector<S: Simd> = S::f64s;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn exponential<S: Simd>(self, simd: S) -> Self {
        crate::math::double::exp(simd, self)
    }
}

/// The most lanes that any vector has.
pub const MAX_LANES: usize = 16;

#[inline(always)]
pub(crate) fn lanes<T: Real, S: Simd>(_: S) -> usize {
    T::Vector::<S>::LEN
}

#[inline(always)]
pub(crate) fn splat<T: Real, S: Simd>(simd: S, value: T) -> T::Vector<S> {
    SimdFrom::<T, S>::simd_from(simd, value)
}

/// # Safety
/// A whole vector must be readable at `from`.
#[inline(always)]
pub(crate) unsafe fn load<T: Real, S: Simd>(simd: S, from: *const T) -> T::Vector<S> {
    // SAFETY: the caller's promise.
    unsafe {
        std::hint::assert_unchecked(!from.is_null());
        T::Vector::<S>::from_slice(simd, std::slice::from_raw_parts(from, lanes::<T, S>(simd)))
    }
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store<T: Real, S: Simd>(value: T::Vector<S>, to: *mut T) {
    // SAFETY: the caller's promise.
    value.store_slice(unsafe { std::slice::from_raw_parts_mut(to, T::Vector::<S>::LEN) });
}

/// The vector at `data[at..]`, with zeros in the lanes past the end of `data`.
#[inline(always)]
pub(crate) fn load_padded<T: Real, S: Simd>(simd: S, data: &[T], at: usize) -> T::Vector<S> {
    #[cold]
    fn padded<T: Real>(rest: &[T]) -> [T; MAX_LANES] {
        std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or_default())
    }
    let lanes = lanes::<T, S>(simd);
    match data.get(at..at + lanes) {
        Some(whole) => T::Vector::<S>::from_slice(simd, whole),
        None => T::Vector::<S>::from_slice(simd, &padded(&data[at..])[..lanes]),
    }
}

/// [`load_padded`], which makes no test if the vector is known to be `WHOLE`.
///
/// # Safety
/// If `WHOLE`, a vector must fit at `at`.
#[inline(always)]
pub(crate) unsafe fn load_within<T: Real, S: Simd, const WHOLE: bool>(simd: S, data: &[T], at: usize) -> T::Vector<S> {
    // SAFETY: the caller's promise.
    if WHOLE { unsafe { load(simd, data.as_ptr().add(at)) } } else { load_padded(simd, data, at) }
}

/// Stores as many lanes as fit at the start of `to`.
#[inline(always)]
pub(crate) fn store_clipped<T: Real, S: Simd>(value: T::Vector<S>, to: &mut [T]) {
    match to.get_mut(..T::Vector::<S>::LEN) {
        Some(whole) => value.store_slice(whole),
        None => to.copy_from_slice(&value.as_slice()[..to.len()]),
    }
}

/// Whether loading or storing some lanes of a vector is as fast as moving all of them, as it is with AVX-512.
pub(crate) const fn has_lane_masks<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && size_of::<S::f32s>() == 64
}

/// The mask of the 32-bit words in the first `len` lanes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn word_mask<T>(len: usize) -> u16 {
    ((1_u32 << (len * size_of::<T>() / 4)) - 1) as u16
}

/// Loads the first `len` lanes, and zeroes the others, if the CPU [`has_lane_masks`]. Otherwise it loads them all.
///
/// # Safety
/// Those lanes must be readable at `from`.
#[inline(always)]
pub(crate) unsafe fn load_masked<T: Real, S: Simd>(simd: S, from: *const T, len: usize) -> T::Vector<S> {
    debug_assert!(has_lane_masks::<S>() || len == lanes::<T, S>(simd));
    #[cfg(target_arch = "x86_64")]
    if const { has_lane_masks::<S>() } {
        // SAFETY: the caller's promise, and vectors of this size are those of AVX-512.
        return unsafe {
            let words = std::arch::x86_64::_mm512_maskz_loadu_ps(word_mask::<T>(len), from.cast());
            load(simd, (&raw const words).cast::<T>())
        };
    }
    // SAFETY: the caller's promise.
    unsafe { load(simd, from) }
}

/// The store that matches [`load_masked`].
///
/// # Safety
/// The lanes must be writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store_masked<T: Real, S: Simd>(value: T::Vector<S>, to: *mut T, len: usize) {
    debug_assert!(has_lane_masks::<S>() || len == T::Vector::<S>::LEN);
    #[cfg(target_arch = "x86_64")]
    if const { has_lane_masks::<S>() } {
        use std::arch::x86_64::{_mm512_loadu_ps, _mm512_mask_storeu_ps};
        // SAFETY: the caller's promise, and vectors of this size are those of AVX-512.
        return unsafe {
            _mm512_mask_storeu_ps(to.cast(), word_mask::<T>(len), _mm512_loadu_ps(value.as_slice().as_ptr().cast()))
        };
    }
    // SAFETY: the caller's promise.
    unsafe { store::<T, S>(value, to) }
}

/// Clamps each lane, and keeps NaN.
#[inline(always)]
pub(crate) fn clamp<T: Real, S: Simd>(value: T::Vector<S>, low: T::Vector<S>, high: T::Vector<S>) -> T::Vector<S> {
    // These instructions give their second operand where either is NaN.
    if const { cfg!(target_arch = "x86_64") && size_of::<S::f32s>() > 16 } {
        return high.min(low.max(value));
    }
    let raised = value.simd_lt(low).select(low, value);
    raised.simd_gt(high).select(high, raised)
}

/// Runs a statement for each index below a constant of at most six, unrolled, so that constants fold away and arrays stay in
/// registers.
macro_rules! unrolled {
    ($index:ident < $count:ident, $body:expr) => {
        unrolled!($index < $count, $body, 0 1 2 3 4 5)
    };
    ($index:ident < $count:ident, $body:expr, $($value:literal)*) => {{$(
        if $value < $count {
            let $index = $value % $count;
            $body;
        }
    )*}};
}
pub(crate) use unrolled;

/// Has a vector computed by this point of the program. With only 16 registers, the compiler's own order of a long run
/// of products spills their sums.
#[inline(always)]
pub(crate) fn pin<T: Real, S: Simd>(vector: T::Vector<S>) -> T::Vector<S> {
    #[cfg(target_arch = "x86_64")]
    if const { size_of::<T::Vector<S>>() == 32 } {
        use std::arch::x86_64::__m256;
        use std::mem::transmute_copy;

        #[target_feature(enable = "avx")]
        #[inline]
        fn in_register(mut bits: __m256) -> __m256 {
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) bits, options(nostack, preserves_flags)) };
            bits
        }
        // SAFETY: vectors of this size are those of AVX2, and plain bits.
        return unsafe { transmute_copy(&in_register(transmute_copy(&vector))) };
    }
    vector
}

/// Asks for a cache line to be brought into the L2 cache. Any address is allowed.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// [`prefetch`] for the `index`th `len` elements from `start`.
#[inline(always)]
pub(crate) fn prefetch_part<T>(start: *const T, len: usize, index: usize) {
    for at in (0..len).step_by(64 / size_of::<T>()) {
        prefetch(start.wrapping_add(index * len + at));
    }
}
