//! What becomes of the sums: they are converted to `f32`, go through a chain of steps, and are stored.
//!
//! Each step rounds as a pointwise kernel would, with no fused multiply-add, so that fusion changes no result.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::Pod;
use remx_kernels::pool::Disjoint;

use crate::{PANEL, Sums};

/// Elements that are laid out as the output is.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Values<'a> {
    F32(&'a [f32]),
    U8(&'a [u8]),
    I8(&'a [i8]),
}

/// One step of an epilogue.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// Multiplies by a factor for each channel.
    Scale(&'a [f32]),
    /// Adds a term for each channel.
    Shift(&'a [f32]),
    /// Multiplies by a number.
    Mul(f32),
    /// Adds a number.
    Add(f32),
    /// Raises to the first bound, and then lowers to the second. NaN is kept.
    Clamp(f32, f32),
    /// Adds a multiple of a term for each element.
    Residual(Values<'a>, f32),
}

/// What the output holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The sums themselves, for which there are no steps.
    Sums,
    /// The results of the steps.
    Floats,
    /// The nearest integers, with ties to even, which the steps must keep within `u8` or `i8`. NaN gives zero.
    Bytes,
}

/// A value for each channel of a panel.
pub trait Lanes: Copy {
    fn of_floats(values: &[f32; PANEL]) -> Self;
    fn of_sums(sums: &Sums) -> Self;
    fn of_unsigned(bytes: &[u8; PANEL]) -> Self;
    fn of_signed(bytes: &[i8; PANEL]) -> Self;
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn clamp(self, low: Self, high: Self) -> Self;
    fn floats(self) -> [f32; PANEL];
    fn bytes(self) -> [u8; PANEL];

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self::of_floats(&[value; PANEL])
    }
}

/// Where the sums of a block go.
pub struct Tile<'a> {
    pub steps: &'a [Step<'a>],
    pub kind: Kind,
    pub out: &'a Disjoint<'a, u8>,
    /// The channels of a pixel of the output, and those among them that the sums belong to.
    pub pitch: usize,
    pub channels: Range<usize>,
    pub first_pixel: usize,
}

impl Tile<'_> {
    /// Runs the steps on the sums of some pixels, and stores the results.
    ///
    /// # Safety
    /// Nothing else may use that part of the output meanwhile.
    pub unsafe fn finish(&self, sums: &[Sums]) {
        #[cfg(target_arch = "x86_64")]
        if crate::x86::has_avx2() {
            // SAFETY: the caller's promise, and the CPU has AVX2.
            return unsafe { crate::x86::finish(self, sums) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.finish_with::<[f32; PANEL]>(sums) }
    }

    /// # Safety
    /// As for [`Self::finish`].
    #[inline(always)]
    pub unsafe fn finish_with<L: Lanes>(&self, sums: &[Sums]) {
        const ROWS: usize = 4;
        // SAFETY: the caller's promise.
        if unsafe { self.requantize::<L>(sums) } {
            return;
        }
        let mut at = self.first_pixel * self.pitch + self.channels.start;
        let (groups, rest) = sums.as_chunks::<ROWS>();
        // SAFETY: the caller's promise.
        unsafe {
            for sums in groups {
                self.finish_rows::<L, ROWS>(sums, at);
                at += ROWS * self.pitch;
            }
            for sums in rest {
                self.finish_rows::<L, 1>(&[*sums], at);
                at += self.pitch;
            }
        }
    }

    /// Runs the steps between two quantized convolutions with their operands in registers, and says if it did. After a
    /// short sum, choosing each step anew would take longer than the multiplications.
    #[inline(always)]
    unsafe fn requantize<L: Lanes>(&self, sums: &[Sums]) -> bool {
        let [Step::Scale(scale), Step::Shift(shift), ref residual @ .., Step::Mul(factor), Step::Clamp(low, high)] =
            *self.steps
        else {
            return false;
        };
        if self.kind != Kind::Bytes || self.channels.len() != PANEL || sums.is_empty() {
            return false;
        }
        let scale = L::of_floats(&panel_at(scale, self.channels.start));
        let shift = L::of_floats(&panel_at(shift, self.channels.start));
        let first = self.first_pixel * self.pitch + self.channels.start;
        let last = first + (sums.len() - 1) * self.pitch;
        // SAFETY: the caller's promise. This checks that the last row lies within the output.
        unsafe { self.out.slice(last, PANEL) };
        let out = self.out.as_ptr();
        let pitch = self.pitch;
        macro_rules! each_row {
            (|$x:ident, $at:pat_param| $sum:expr) => {
                for (row, sums) in sums.iter().enumerate() {
                    let at = first + row * pitch;
                    let ($x, $at) = (L::of_sums(sums).mul(scale).add(shift), at);
                    let bytes = $sum.mul(L::splat(factor)).clamp(L::splat(low), L::splat(high)).bytes();
                    // SAFETY: the caller's promise, and the check above.
                    unsafe { out.add(at).cast::<[u8; PANEL]>().write(bytes) };
                }
            };
        }
        match *residual {
            [] => each_row!(|x, _| x),
            [Step::Residual(Values::U8(all), step)] => {
                each_row!(|x, at| x.add(L::of_unsigned(&panel_at(all, at)).mul(L::splat(step))));
            }
            _ => return false,
        }
        true
    }

    #[inline(always)]
    unsafe fn finish_rows<L: Lanes, const ROWS: usize>(&self, sums: &[Sums; ROWS], at: usize) {
        let pitch = self.pitch;
        let mut rows = [L::splat(0.0); ROWS];
        // A closure would not be compiled for the caller's instruction set.
        macro_rules! each_row {
            (|$row:pat_param, $x:pat_param| $new:expr) => {
                for (index, value) in rows.iter_mut().enumerate() {
                    let ($row, $x) = (index, *value);
                    *value = $new;
                }
            };
        }
        each_row!(|row, _| L::of_sums(&sums[row]));
        for step in self.steps {
            match *step {
                Step::Scale(factors) => {
                    let factors = L::of_floats(&panel_at(factors, self.channels.start));
                    each_row!(|_, x| x.mul(factors));
                }
                Step::Shift(terms) => {
                    let terms = L::of_floats(&panel_at(terms, self.channels.start));
                    each_row!(|_, x| x.add(terms));
                }
                Step::Mul(factor) => each_row!(|_, x| x.mul(L::splat(factor))),
                Step::Add(term) => each_row!(|_, x| x.add(L::splat(term))),
                Step::Clamp(low, high) => each_row!(|_, x| x.clamp(L::splat(low), L::splat(high))),
                Step::Residual(Values::F32(all), factor) => {
                    each_row!(|row, x| x.add(L::of_floats(&panel_at(all, at + row * pitch)).mul(L::splat(factor))));
                }
                Step::Residual(Values::U8(all), factor) => {
                    each_row!(|row, x| x.add(L::of_unsigned(&panel_at(all, at + row * pitch)).mul(L::splat(factor))));
                }
                Step::Residual(Values::I8(all), factor) => {
                    each_row!(|row, x| x.add(L::of_signed(&panel_at(all, at + row * pitch)).mul(L::splat(factor))));
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.kind {
                Kind::Sums => self.store(sums, at),
                Kind::Floats => {
                    let mut floats = [[0.0; PANEL]; ROWS];
                    for (floats, values) in floats.iter_mut().zip(&rows) {
                        *floats = values.floats();
                    }
                    self.store(&floats, at);
                }
                Kind::Bytes => {
                    let mut bytes = [[0; PANEL]; ROWS];
                    for (bytes, values) in bytes.iter_mut().zip(&rows) {
                        *bytes = values.bytes();
                    }
                    self.store(&bytes, at);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store<T: Pod, const ROWS: usize>(&self, rows: &[[T; PANEL]; ROWS], at: usize) {
        let size = size_of::<T>();
        // The usual widths are stated, so that their copies are single instructions.
        macro_rules! copy {
            ($width:expr) => {
                for (row, values) in rows.iter().enumerate() {
                    // SAFETY: the caller's promise.
                    let to = unsafe { self.out.slice((at + row * self.pitch) * size, $width * size) };
                    to.copy_from_slice(bytemuck::cast_slice(&values[..$width]));
                }
            };
        }
        match self.channels.len() {
            PANEL => copy!(PANEL),
            8 => copy!(8),
            width => copy!(width),
        }
    }
}

/// The elements from `at` on, with zeros past the end of `data`.
#[inline(always)]
fn panel_at<T: Pod>(data: &[T], at: usize) -> [T; PANEL] {
    #[cold]
    fn padded<T: Pod>(rest: &[T]) -> [T; PANEL] {
        from_fn(|lane| rest.get(lane).copied().unwrap_or(T::zeroed()))
    }
    match data[at..].first_chunk() {
        Some(whole) => *whole,
        None => padded(&data[at..]),
    }
}

impl Lanes for [f32; PANEL] {
    #[inline(always)]
    fn of_floats(values: &Self) -> Self {
        *values
    }

    #[inline(always)]
    fn of_sums(sums: &Sums) -> Self {
        sums.map(|sum| sum as f32)
    }

    #[inline(always)]
    fn of_unsigned(bytes: &[u8; PANEL]) -> Self {
        bytes.map(f32::from)
    }

    #[inline(always)]
    fn of_signed(bytes: &[i8; PANEL]) -> Self {
        bytes.map(f32::from)
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        from_fn(|lane| self[lane] + other[lane])
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        from_fn(|lane| self[lane] * other[lane])
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        from_fn(|lane| {
            let raised = if self[lane] < low[lane] { low[lane] } else { self[lane] };
            if raised > high[lane] { high[lane] } else { raised }
        })
    }

    #[inline(always)]
    fn floats(self) -> Self {
        self
    }

    #[inline(always)]
    fn bytes(self) -> [u8; PANEL] {
        self.map(|x| x.round_ties_even() as i32 as u8)
    }
}
