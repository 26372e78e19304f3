//! The loop that depthwise convolution and pooling share: each pixel folds the pixels that an indirection table lists.
//!
//! A small window keeps one vector of channels of all its weights in registers, and sweeps along a run of pixels.
//! A larger one keeps the totals of a few pixels and vectors there instead.

use fearless_simd::prelude::*;

use super::indirection::{Indirection, LONG_RUN, SHORT_RUN, TapOffsets};
use crate::epilogue::{Epilogue, apply_residual};
use crate::pool::{self, GRAIN};
use crate::simd::{Real, clamp, dispatch, lanes, level, load, load_within, prefetch, splat, store, store_clipped};

/// The most taps of a window that is swept.
const MAX_SWEPT_TAPS: usize = 9;

/// How the pixels under a window combine.
pub trait Fold<T: Real>: Sync {
    /// Whether [`Self::step`] looks at the filter.
    const WEIGHTED: bool = false;

    fn identity() -> T {
        T::zero()
    }

    fn step<S: Simd>(total: T::Vector<S>, x: T::Vector<S>, weight: T::Vector<S>) -> T::Vector<S>;

    /// Combines the totals of two parts of a window.
    #[inline(always)]
    fn join<S: Simd>(a: T::Vector<S>, b: T::Vector<S>) -> T::Vector<S> {
        if Self::WEIGHTED { a + b } else { Self::step::<S>(a, b, b) }
    }
}

/// Writes every pixel of `out` as the fold of the pixels of `x` that `table` lists for it.
pub fn fold<T: Real, F: Fold<T>>(table: &Indirection, x: &[T], filter: &[T], epilogue: Epilogue<T>, out: &mut [T]) {
    assert!(x.len() == table.batch * table.image_len && (!F::WEIGHTED || filter.len() == table.filter_len));
    let line_len = table.width() * table.channels;
    assert_eq!(out.len(), table.batch * table.lines_per_image() * line_len);
    let lines_per_task = (GRAIN / 2).div_ceil(line_len.max(1));
    pool::for_each_chunk(out, lines_per_task * line_len, |task, out| {
        pool::account(out.len() * (table.filter_len / table.channels));
        let mut down = Vec::new();
        for (line, out) in (task * lines_per_task..).zip(out.chunks_mut(line_len)) {
            table.down(line, &mut down);
            let residual = epilogue.residual.map(|all| &all[line * line_len..][..line_len]);
            let line = Line { table, down: &down, x, filter, epilogue: Epilogue { residual, ..epilogue } };
            dispatch!(level(), simd => line.run::<_, F>(simd, out));
        }
    });
}

struct Line<'a, T> {
    table: &'a Indirection,
    down: &'a [TapOffsets],
    x: &'a [T],
    filter: &'a [T],
    epilogue: Epilogue<'a, T>,
}

impl<T: Real> Line<'_, T> {
    #[inline(always)]
    fn run<S: Simd, F: Fold<T>>(&self, simd: S, out: &mut [T]) {
        let lanes = lanes::<T, S>(simd);
        let channels = self.table.channels;
        if self.table.filter_len <= MAX_SWEPT_TAPS * channels && channels >= lanes {
            for &(first, count) in &self.table.sweeps {
                macro_rules! by_taps {
                    ($($taps:literal)*) => {
                        match self.down.len() * self.table.across(first).len() {
                            $($taps => self.specialized::<S, F, $taps>(simd, (first, count), out),)*
                            _ => (0..count).for_each(|at| {
                                self.run_blocks::<S, F>(simd, (first + at * self.table.period, 1), out)
                            }),
                        }
                    };
                }
                by_taps!(1 2 3 4 6 9);
            }
        } else {
            self.table.runs.iter().for_each(|&run| self.run_blocks::<S, F>(simd, run, out));
        }
    }

    /// Gives each number of taps a function of its own, in which the weights have the registers to themselves.
    #[inline(never)]
    fn specialized<S: Simd, F: Fold<T>, const TAPS: usize>(&self, simd: S, run: (usize, usize), out: &mut [T]) {
        simd.vectorize(
            #[inline(always)]
            || self.sweep::<S, F, TAPS>(simd, run, out),
        );
    }

    /// Computes every channel of a run of pixels that each have `TAPS` taps. The last vector steps back to end with
    /// the channels.
    #[inline(always)]
    fn sweep<S: Simd, F: Fold<T>, const TAPS: usize>(&self, simd: S, (first, count): (usize, usize), out: &mut [T]) {
        let lanes = lanes::<T, S>(simd);
        let Indirection { channels, period, step, .. } = *self.table;
        let Self { x, filter, epilogue: Epilogue { scale, shift, residual, gates, clamp: bounds }, .. } = *self;
        let mut offsets = [TapOffsets { pixel: 0, weight: 0 }; TAPS];
        let mut slots = offsets.iter_mut();
        let across = self.table.across(first);
        for down in self.down {
            across.iter().zip(&mut slots).for_each(|(across, entry)| {
                *entry = TapOffsets { pixel: down.pixel + across.pixel, weight: down.weight + across.weight }
            });
        }
        let pixels = offsets.map(|entry| entry.pixel);
        let pitch = period * channels;
        assert!(first * channels + (count - 1) * pitch + channels <= out.len());
        let (low, high) = bounds.unwrap_or((T::neg_infinity(), T::infinity()));
        let low = splat(simd, low);
        let high = splat(simd, high);
        let identity = splat(simd, F::identity());
        for channel in (0..channels.div_ceil(lanes)).map(|vector| (vector * lanes).min(channels - lanes)) {
            let mut factor = splat(simd, T::one());
            let mut term = splat(simd, T::neg_zero());
            for (vector, given) in [(&mut factor, scale), (&mut term, shift)] {
                if let Some(given) = given {
                    *vector = T::Vector::<S>::from_slice(simd, &given[channel..channel + lanes]);
                }
            }
            // SAFETY: the table leads to pixels and taps of slices whose lengths `fold` checked, and the line holds the
            // run by the assertion.
            unsafe {
                let mut weights = [identity; TAPS];
                for tap in 0..if F::WEIGHTED { TAPS } else { 0 } {
                    weights[tap] = load(simd, filter.as_ptr().add(offsets[tap].weight + channel));
                }
                let mut x = x.as_ptr().add(channel);
                let mut at = first * channels + channel;
                for _ in 0..count {
                    // Two chains of steps hide some of each other's latency.
                    let mut totals = [identity; 2];
                    for tap in 0..TAPS {
                        totals[tap % 2] = F::step::<S>(totals[tap % 2], load(simd, x.add(pixels[tap])), weights[tap]);
                    }
                    let mut total = F::join::<S>(totals[0], totals[1]).mul_add(factor, term);
                    if let Some(residual) = residual {
                        prefetch(residual.as_ptr().wrapping_add(at + out.len()));
                        total = apply_residual::<T, S>(simd, total, load(simd, residual.as_ptr().add(at)), gates);
                    }
                    // The next line's pixels, which the CPU cannot foresee.
                    prefetch(out.as_ptr().wrapping_add(at + out.len()));
                    store::<T, S>(clamp::<T, S>(total, low, high), out.as_mut_ptr().add(at));
                    x = x.wrapping_add(step);
                    at += pitch;
                }
            }
        }
    }

    #[inline(never)]
    fn run_blocks<S: Simd, F: Fold<T>>(&self, simd: S, (first, count): (usize, usize), out: &mut [T]) {
        let lanes = lanes::<T, S>(simd);
        let channels = self.table.channels;
        simd.vectorize(
            #[inline(always)]
            || {
                let mut channel = 0;
                while channel < channels {
                    channel += match (count, (channels - channel) / lanes) {
                        (LONG_RUN, 2..) => self.block::<S, F, LONG_RUN, 2, true>(simd, first, channel, out),
                        (LONG_RUN, _) => self.block::<S, F, LONG_RUN, 1, false>(simd, first, channel, out),
                        (SHORT_RUN, 2..) => self.block::<S, F, SHORT_RUN, 2, true>(simd, first, channel, out),
                        (SHORT_RUN, _) => self.block::<S, F, SHORT_RUN, 1, false>(simd, first, channel, out),
                        (_, 6..) => self.block::<S, F, 1, 6, true>(simd, first, channel, out),
                        (_, 2..) => self.block::<S, F, 1, 2, true>(simd, first, channel, out),
                        _ => self.block::<S, F, 1, 1, false>(simd, first, channel, out),
                    };
                }
            },
        );
    }

    /// Computes `N` vectors of channels for a run of `P` pixels, and says how many channels that is. Unless they are
    /// `WHOLE`, the last lanes may belong to the next pixel, and are dropped.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]
    fn block<S: Simd, F: Fold<T>, const P: usize, const N: usize, const WHOLE: bool>(
        &self,
        simd: S,
        first: usize,
        channel: usize,
        out: &mut [T],
    ) -> usize {
        let lanes = lanes::<T, S>(simd);
        let Indirection { channels, period, step, .. } = *self.table;
        let mut totals = [[splat(simd, F::identity()); P]; N];
        let across = self.table.across(first);
        for down in self.down {
            for across in across {
                for v in 0..N {
                    let at = down.pixel + across.pixel + channel + v * lanes;
                    let tap = down.weight + across.weight + channel + v * lanes;
                    // SAFETY: the table leads to pixels and taps of slices whose lengths `fold` checked.
                    unsafe {
                        let weight =
                            if F::WEIGHTED { load_within::<T, S, WHOLE>(simd, self.filter, tap) } else { totals[v][0] };
                        for p in 0..P {
                            totals[v][p] = F::step::<S>(
                                totals[v][p],
                                load_within::<T, S, WHOLE>(simd, self.x, at + p * step),
                                weight,
                            );
                        }
                    }
                }
            }
        }
        for v in 0..N {
            let channel = channel + v * lanes;
            let at = |p: usize| (first + p * period) * channels + channel;
            self.epilogue.apply(simd, &mut totals[v], channel, at);
            for p in 0..P {
                store_clipped::<T, S>(
                    totals[v][p],
                    &mut out[at(p)..][..if WHOLE { lanes } else { channels - channel }],
                );
            }
        }
        N * lanes
    }
}
