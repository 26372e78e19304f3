//! Samples of distributions. Each element has a stream of Philox bits of its own under a key, so that a result does not
//! depend on the threads.

use std::f64::consts::TAU;
use std::ops::Range;

use crate::philox;
use crate::pool::{self, GRAIN};

/// As many random bits as one element asks for.
pub struct Stream {
    key: [u64; 2],
    position: u64,
    /// The words at the last position, and how many of them have been used.
    words: [u32; 4],
    used: usize,
}

impl Stream {
    /// The positions of an element's bits are this far apart, which is more than any array has elements.
    const STRIDE: u64 = 1 << 40;

    /// Up to this mean a binomial count is found by inversion. With twice this, the chance of none could be below
    /// 1e-17.
    const MAX_INVERTED_MEAN: f64 = 16.0;

    /// The stream of one element under a key of two words.
    pub fn new(key: &[u64], element: usize) -> Self {
        Self { key: [key[0], key[1]], position: element as u64, words: [0; 4], used: 4 }
    }

    /// Shows `visit` the stream of each of some elements. Their first bits are made together, which is faster.
    #[inline]
    pub fn for_each(key: &[u64], elements: Range<usize>, mut visit: impl FnMut(usize, &mut Self)) {
        const BATCH: usize = 64;
        let mut batch = [[0; 4]; BATCH];
        for first in elements.clone().step_by(BATCH) {
            let batch = &mut batch[..BATCH.min(elements.end - first)];
            philox::fill(key[0], key[1], first as u64, batch);
            for (element, &words) in (first..).zip(&*batch) {
                let position = element as u64 + Self::STRIDE;
                visit(element, &mut Self { key: [key[0], key[1]], position, words, used: 0 });
            }
        }
    }

    #[inline(always)]
    fn bits(&mut self) -> u64 {
        if self.used == self.words.len() {
            self.words = words_at(self.key, self.position);
            self.used = 0;
            // Carrying the overflow round keeps a very long stream from repeating.
            let (next, wrapped) = self.position.overflowing_add(Self::STRIDE);
            self.position = next + u64::from(wrapped) * (Self::STRIDE / 2 + 1);
        }
        let [a, b, c, d] = self.words;
        let [high, low] = if self.used == 0 { [a, b] } else { [c, d] };
        self.used += 2;
        u64::from(high) << 32 | u64::from(low)
    }

    /// Uniform between 0 and 1, and never either.
    #[inline(always)]
    pub fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
    }

    /// Uniform among the numbers below `count`.
    #[inline(always)]
    pub fn below(&mut self, count: u64) -> u64 {
        loop {
            if let Some(number) = scale_bits(self.bits(), count) {
                return number;
            }
        }
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * cos_of_turns(self.uniform())
    }

    /// Gamma with a scale of one, by the method of Marsaglia and Tsang (2000).
    pub fn gamma(&mut self, shape: f64) -> f64 {
        if shape < 0.0 || !shape.is_finite() {
            return if shape > 0.0 { shape } else { f64::NAN };
        }
        if shape < 1.0 {
            return self.gamma(shape + 1.0) * self.uniform().powf(shape.recip());
        }
        let d = shape - 1.0 / 3.0;
        let spread = (9.0 * d).sqrt().recip();
        loop {
            let z = self.normal();
            let v = (1.0 + z * spread).powi(3);
            if v <= 0.0 {
                continue;
            }
            // The first test, which needs no logarithm, settles nine cases in ten.
            let u = self.uniform();
            if u < 1.0 - 0.0331 * z.powi(4) || u.ln() < 0.5 * z * z + d * (1.0 - v + v.ln()) {
                return d * v;
            }
        }
    }

    /// The number of `trials` uniform points below `p`. Their median is a beta sample, which halves the problem until
    /// few enough are expected for inversion.
    fn binomial(&mut self, mut trials: i64, mut p: f64) -> i64 {
        let mut successes = 0;
        while trials > 0 && p > 0.0 {
            if trials as f64 * p.min(1.0 - p) < Self::MAX_INVERTED_MEAN {
                let rare = self.binomial_by_inversion(trials, p.min(1.0 - p));
                return successes + if p <= 0.5 { rare } else { trials - rare };
            }
            let rank = trials / 2 + 1;
            let lower = self.gamma(rank as f64);
            let median = lower / (lower + self.gamma((trials - rank + 1) as f64));
            if median <= p {
                successes += rank;
                trials -= rank;
                p = (p - median) / (1.0 - median);
            } else {
                trials = rank - 1;
                p /= median;
            }
        }
        successes
    }

    /// For a small mean, and a `p` of at most a half.
    fn binomial_by_inversion(&mut self, trials: i64, p: f64) -> i64 {
        let odds = p / (1.0 - p);
        let mut rest = self.uniform();
        let mut chance = match i32::try_from(trials) {
            Ok(few @ ..1024) => (1.0 - p).powi(few),
            _ => (trials as f64 * (-p).ln_1p()).exp(),
        };
        let mut count = 0;
        // Rounding may leave a rest that the whole tail does not make up.
        while rest > chance && chance > 1e-17 && count < trials {
            rest -= chance;
            chance *= odds * (trials - count) as f64 / (count + 1) as f64;
            count += 1;
        }
        count
    }

    /// Counts how often each outcome comes up. The last has what the `shares` of the others leave of `total`.
    pub fn multinomial(&mut self, mut trials: i64, shares: &[f64], mut total: f64, counts: &mut [i64]) {
        for (count, &share) in counts.iter_mut().zip(shares) {
            *count = self.binomial(trials, (share / total.max(share)).max(0.0));
            trials -= *count;
            total -= share;
        }
        counts[shares.len()] = trials;
    }

    /// Poisson: by inversion for a small mean, and otherwise by Hörmann's transformed rejection (1993).
    pub fn poisson(&mut self, mean: f64) -> f64 {
        if mean < 0.0 || !mean.is_finite() {
            return if mean > 0.0 { mean } else { f64::NAN };
        }
        if mean < 10.0 {
            let mut rest = self.uniform();
            let mut chance = (-mean).exp();
            let mut count = 0.0;
            // Rounding may leave a rest that the whole tail does not make up.
            while rest > chance && chance > 1e-17 {
                rest -= chance;
                count += 1.0;
                chance *= mean / count;
            }
            return count;
        }
        // The test below cancels terms of the size of the mean. Here that loses more than the normal limit does.
        if mean > 1e12 {
            return (mean + mean.sqrt() * self.normal()).round();
        }
        let b = 0.931 + 2.53 * mean.sqrt();
        let a = 0.02483 * b - 0.059;
        let area = 1.1239 + 1.1328 / (b - 3.4);
        let sure = 0.9277 - 3.6224 / (b - 2.0);
        loop {
            let u = self.uniform() - 0.5;
            let v = self.uniform();
            let margin = 0.5 - u.abs();
            let count = ((2.0 * a / margin + b) * u + mean + 0.43).floor();
            let height = || (v * area / (a / (margin * margin) + b)).ln();
            if margin >= 0.07 && v <= sure
                || count >= 0.0 && height() <= count * mean.ln() - mean - libm::lgamma(count + 1.0)
            {
                return count;
            }
        }
    }
}

/// The cosine of a share of a turn, from 0 to 1. libm's branches on its argument, which here cannot be predicted.
#[inline(always)]
fn cos_of_turns(turns: f64) -> f64 {
    // The series of the sine, of an angle within a quarter turn of zero.
    const TERMS: [f64; 10] = {
        let mut terms = [1.0; 10];
        let mut at = 1;
        while at < terms.len() {
            terms[at] = -terms[at - 1] / (2 * at * (2 * at + 1)) as f64;
            at += 1;
        }
        terms
    };
    let angle = TAU * ((turns - 0.5).abs() - 0.25);
    let square = angle * angle;
    let pairs = TERMS.as_chunks::<2>().0.iter().rev();
    angle * pairs.fold(0.0, |sum, [low, high]| sum * (square * square) + (low + high * square))
}

/// Kept out of line, so that a stream which seldom needs more bits stays in registers.
#[inline(never)]
fn words_at([seed, stream]: [u64; 2], position: u64) -> [u32; 4] {
    philox::bits(seed, stream, position)
}

/// Fills a slice, each element from its own stream and its position.
#[inline]
pub fn fill<T: Send>(key: &[u64], out: &mut [T], draw: impl Fn(&mut Stream, usize) -> T + Sync) {
    let per_task = GRAIN / 32;
    pool::for_each_chunk(out, per_task, |task, values| {
        let first = task * per_task;
        Stream::for_each(key, first..first + values.len(), |at, stream| values[at - first] = draw(stream, at));
    });
}

/// Samples of [`Stream::uniform`].
pub fn open_uniform(key: &[u64], out: &mut [f64]) {
    fill(key, out, |stream, _| stream.uniform());
}

/// Samples that are uniform in a range, which is not empty.
pub fn integers(key: &[u64], range: &Range<i64>, out: &mut [i64]) {
    let count = range.end.abs_diff(range.start);
    fill(key, out, |stream, _| range.start.wrapping_add_unsigned(stream.below(count)));
}

/// The positions of a slice in a random order, by the shuffle of Fisher and Yates.
pub fn permutation(key: &[u64], order: &mut [i64]) {
    let mut batch = [[0; 4]; 256];
    for first in (0..order.len()).step_by(batch.len()) {
        let positions = first..order.len().min(first + batch.len());
        philox::fill(key[0], key[1], first as u64, &mut batch[..positions.len()]);
        for (at, &[high, low, ..]) in positions.zip(&batch) {
            // The first bits of an element's stream nearly always do, and the rest of it is then never set up.
            let count = at as u64 + 1;
            let partner = scale_bits(u64::from(high) << 32 | u64::from(low), count);
            order[at] = at as i64;
            order.swap(at, partner.unwrap_or_else(|| Stream::new(key, at).below(count)) as usize);
        }
    }
}

/// A number below `count`, by Lemire's method (2019), unless these bits would make some more likely than others.
#[inline(always)]
fn scale_bits(bits: u64, count: u64) -> Option<u64> {
    let product = u128::from(bits) * u128::from(count);
    let is_fair = product as u64 >= count || product as u64 >= count.wrapping_neg() % count;
    is_fair.then_some((product >> 64) as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_cosine_is_right_all_round() {
        for turns in (0..=1000).map(|step| f64::from(step) / 1000.0) {
            assert!((super::cos_of_turns(turns) - (super::TAU * turns).cos()).abs() < 2e-15);
        }
    }
}
