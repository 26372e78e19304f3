//! What becomes of the sums: they are converted to `f32`, go through a chain of steps, and are stored.
//!
//! Each step rounds as a pointwise kernel would, with no fused multiply-add, so that fusion changes no result.

use std::f32::consts::FRAC_1_SQRT_2;

use bytemuck::Pod;
use remx_kernels::math::erf;
use remx_kernels::pool::Disjoint;
use remx_kernels::simd::{dispatch, level, prefetch};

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
    /// `0.5 · x · (1 + erf(x / √2))`.
    Gelu,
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
    /// Whether part of a panel is read and written as fast as the whole.
    const HAS_MASKS: bool = false;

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

    /// `len` elements of one or four bytes, which must be readable, and then zeros.
    #[inline(always)]
    unsafe fn read<T: Pod>(from: *const T, len: usize) -> [T; PANEL] {
        let mut values = [T::zeroed(); PANEL];
        // SAFETY: the caller's promise.
        unsafe { copy(from, values.as_mut_ptr(), len) };
        values
    }

    /// Writes the first `len` of such elements, for which there must be room.
    #[inline(always)]
    unsafe fn write<T: Pod>(values: [T; PANEL], to: *mut T, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy(values.as_ptr(), to, len) }
    }

    /// Clamps `len` channels of a pixel, and writes them as bytes, for which there must be room.
    #[inline(always)]
    unsafe fn write_bytes<const PANELS: usize>(row: [Self; PANELS], low: f32, high: f32, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { write_each_panel(row, low, high, to, len) }
    }
}

/// [`Lanes::write_bytes`], a panel at a time.
#[inline(always)]
pub unsafe fn write_each_panel<L: Lanes, const PANELS: usize>(
    row: [L; PANELS],
    low: f32,
    high: f32,
    to: *mut u8,
    len: usize,
) {
    for (panel, x) in row.iter().enumerate() {
        let bytes = x.clamp(L::splat(low), L::splat(high)).bytes();
        // SAFETY: the caller's promise.
        unsafe { L::write(bytes, to.add(panel * PANEL), panel_len::<PANELS>(panel, len)) };
    }
}

/// The usual lengths are stated, so that their copies are single instructions.
#[inline(always)]
unsafe fn copy<T>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            PANEL => to.copy_from_nonoverlapping(from, PANEL),
            8 => to.copy_from_nonoverlapping(from, 8),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}

/// The channels of one panel in a strip of `len`. Only the last can fall short.
#[inline(always)]
fn panel_len<const PANELS: usize>(panel: usize, len: usize) -> usize {
    if panel + 1 < PANELS { PANEL } else { len - panel * PANEL }
}

/// Where sums belong: to `channels` channels of some pixels, which are counted from a first.
#[derive(Clone, Copy)]
pub struct Place {
    pub first_pixel: usize,
    pub first_channel: usize,
    pub channels: usize,
}

/// The steps, and the output that their results go to.
///
/// The steps that most layers start and end with are kept apart, because after a short sum, choosing each anew would
/// take longer than the multiplications.
pub struct Epilogue<'a> {
    scale_and_shift: Option<[&'a [f32]; 2]>,
    middle: &'a [Step<'a>],
    factor: f32,
    low: f32,
    high: f32,
    kind: Kind,
    /// The channels of a pixel of the output.
    pitch: usize,
    out: Disjoint<'a, u8>,
}

impl<'a> Epilogue<'a> {
    /// Checks that the output and the operands of the steps have room for these pixels of `pitch` channels.
    pub fn new(steps: &'a [Step<'a>], kind: Kind, pixels: usize, pitch: usize, out: &'a mut [u8]) -> Self {
        let len = pixels * pitch;
        assert!(out.len() >= len * if kind == Kind::Bytes { 1 } else { 4 });
        assert!(steps.iter().all(|step| match step {
            Step::Scale(vector) | Step::Shift(vector) => vector.len() >= pitch,
            Step::Residual(Values::F32(all), _) => all.len() >= len,
            Step::Residual(Values::U8(all), _) => all.len() >= len,
            Step::Residual(Values::I8(all), _) => all.len() >= len,
            _ => true,
        }));
        let (scale_and_shift, rest) = match *steps {
            [Step::Scale(scale), Step::Shift(shift), ref rest @ ..] => (Some([scale, shift]), rest),
            _ => (None, steps),
        };
        let (middle, factor, low, high) = match *rest {
            [ref middle @ .., Step::Mul(factor), Step::Clamp(low, high)] => (middle, factor, low, high),
            [ref middle @ .., Step::Clamp(low, high)] => (middle, 1.0, low, high),
            _ => (rest, 1.0, f32::NEG_INFINITY, f32::INFINITY),
        };
        Self { scale_and_shift, middle, factor, low, high, kind, pitch, out: Disjoint::new(out) }
    }

    /// Asks for the residual of a tile, which then arrives while the tile is summed.
    #[inline(always)]
    pub fn prefetch<const ROWS: usize, const PANELS: usize>(&self, place: Place, pixels: &[usize; ROWS]) {
        let first = place.first_pixel * self.pitch + place.first_channel;
        let bytes = |all: *const u8| pixels.iter().for_each(|pixel| prefetch(all.wrapping_add(first + pixel)));
        let floats = |all: *const f32| {
            for pixel in pixels {
                (0..PANELS).for_each(|panel| prefetch(all.wrapping_add(first + pixel + panel * PANEL)));
            }
        };
        match self.middle.first() {
            Some(Step::Residual(Values::F32(all), _)) => floats(all.as_ptr()),
            Some(Step::Residual(Values::U8(all), _)) => bytes(all.as_ptr()),
            Some(Step::Residual(Values::I8(all), _)) => bytes(all.as_ptr().cast()),
            _ => {}
        }
    }

    /// Runs the steps on a tile of sums, and stores the results.
    ///
    /// # Safety
    /// The place must lie in the output and end in the last panel, and nothing else may use it meanwhile. The CPU must
    /// have the instructions of `L`.
    #[inline(always)]
    pub unsafe fn finish<L: Lanes, const ROWS: usize, const PANELS: usize>(
        &self,
        sums: &[[Sums; PANELS]; ROWS],
        place: Place,
        pixels: &[usize; ROWS],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if !L::HAS_MASKS && place.channels == PANELS * PANEL {
                // In this copy of the code, the length of each panel is a constant.
                return self.run::<L, ROWS, PANELS>(sums, Place { channels: PANELS * PANEL, ..place }, pixels);
            }
            self.run::<L, ROWS, PANELS>(sums, place, pixels);
        }
    }

    #[inline(always)]
    unsafe fn run<L: Lanes, const ROWS: usize, const PANELS: usize>(
        &self,
        sums: &[[Sums; PANELS]; ROWS],
        place: Place,
        pixels: &[usize; ROWS],
    ) {
        let pitch = self.pitch;
        let first = place.first_pixel * pitch + place.first_channel;
        let out = self.out.as_ptr();
        let len = |panel: usize| panel_len::<PANELS>(panel, place.channels);
        let at = |row: usize, panel: usize| first + pixels[row] + panel * PANEL;
        let mut tile = [[L::splat(0.0); PANELS]; ROWS];

        // A closure would not be compiled for the caller's instruction set.
        macro_rules! each {
            (|$row:ident, $panel:ident| $body:expr) => {
                for $row in 0..ROWS {
                    for $panel in 0..PANELS {
                        $body;
                    }
                }
            };
        }
        macro_rules! update {
            (|$x:ident| $new:expr) => {
                update!(|$x, row, panel| $new)
            };
            (|$x:ident, $row:ident, $panel:ident| $new:expr) => {
                each!(|$row, $panel| {
                    let $x = tile[$row][$panel];
                    tile[$row][$panel] = $new;
                })
            };
        }
        macro_rules! vector {
            ($all:ident, $panel:ident) => {
                L::of_floats(&L::read($all.as_ptr().add(place.first_channel + $panel * PANEL), len($panel)))
            };
        }
        macro_rules! add_residual {
            ($all:ident, $widen:ident, $factor:ident) => {
                update!(|x, row, panel| {
                    x.add(L::$widen(&L::read($all.as_ptr().add(at(row, panel)), len(panel))).mul(L::splat($factor)))
                })
            };
        }

        // SAFETY: the caller's promise, and `new` has checked the lengths.
        unsafe {
            if self.kind == Kind::Sums {
                each!(|row, panel| L::write(sums[row][panel], out.cast::<i32>().add(at(row, panel)), len(panel)));
                return;
            }
            each!(|row, panel| tile[row][panel] = L::of_sums(&sums[row][panel]));
            if let Some([scale, shift]) = self.scale_and_shift {
                update!(|x, row, panel| x.mul(vector!(scale, panel)).add(vector!(shift, panel)));
            }
            for step in self.middle {
                match *step {
                    Step::Scale(factors) => update!(|x, row, panel| x.mul(vector!(factors, panel))),
                    Step::Shift(terms) => update!(|x, row, panel| x.add(vector!(terms, panel))),
                    Step::Mul(factor) => update!(|x| x.mul(L::splat(factor))),
                    Step::Add(term) => update!(|x| x.add(L::splat(term))),
                    Step::Clamp(low, high) => update!(|x| x.clamp(L::splat(low), L::splat(high))),
                    Step::Residual(Values::F32(all), factor) => add_residual!(all, of_floats, factor),
                    Step::Residual(Values::U8(all), factor) => add_residual!(all, of_unsigned, factor),
                    Step::Residual(Values::I8(all), factor) => add_residual!(all, of_signed, factor),
                    Step::Gelu => {
                        let mut floats = [[[0.0; PANEL]; PANELS]; ROWS];
                        each!(|row, panel| floats[row][panel] = tile[row][panel].floats());
                        gelu(floats.as_flattened_mut().as_flattened_mut());
                        each!(|row, panel| tile[row][panel] = L::of_floats(&floats[row][panel]));
                    }
                }
            }
            let Self { factor, low, high, .. } = *self;
            update!(|x| x.mul(L::splat(factor)));
            if self.kind == Kind::Bytes {
                for (row, &values) in tile.iter().enumerate() {
                    L::write_bytes(values, low, high, out.add(at(row, 0)), place.channels);
                }
            } else {
                update!(|x| x.clamp(L::splat(low), L::splat(high)));
                each!(|row, panel| L::write(
                    tile[row][panel].floats(),
                    out.cast::<f32>().add(at(row, panel)),
                    len(panel)
                ));
            }
        }
    }
}

/// With the error function that a pointwise kernel uses, so that the results are the same.
#[inline(never)]
fn gelu(values: &mut [f32]) {
    dispatch!(level(), simd => for x in values {
        *x = 0.5 * *x * (1.0 + erf(simd, *x * FRAC_1_SQRT_2));
    });
}
