//! Random numbers as tensors. Each call takes one key, and each element a stream of its own under that key, so that a
//! result depends neither on the threads nor on whether it was compiled. No gradient flows through any of them.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::fmt::Debug;
use std::ops::Range;

use remx_kernels::philox;
use remx_kernels::pool::{self, GRAIN};
use remx_tensor::primitive::Distribution;

use crate::domain::Domain;
use crate::host::LoopBody;
use crate::prelude::*;

/// As many random bits as one element asks for.
pub(crate) struct Stream {
    key: [u64; 2],
    position: u64,
    /// The words at the last position, and how many of them have been used.
    words: [u32; 4],
    used: usize,
}

impl Stream {
    /// The positions of an element's bits are this far apart, which is more than any array has elements.
    const STRIDE: u64 = 1 << 40;

    /// The stream of one element under a key from [`random::key`].
    pub(crate) fn new(key: &[u64], element: usize) -> Self {
        Self { key: [key[0], key[1]], position: element as u64, words: [0; 4], used: 4 }
    }

    /// Shows `visit` the stream of each of some elements. Their first bits are made together, which is faster.
    fn for_each(key: &[u64], elements: Range<usize>, mut visit: impl FnMut(usize, &mut Self)) {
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

    fn bits(&mut self) -> u64 {
        if self.used == self.words.len() {
            self.words = philox::bits(self.key[0], self.key[1], self.position);
            self.used = 0;
            // Carrying the overflow round keeps a very long stream from repeating.
            let (next, wrapped) = self.position.overflowing_add(Self::STRIDE);
            self.position = next + u64::from(wrapped) * (Self::STRIDE / 2 + 1);
        }
        self.used += 2;
        u64::from(self.words[self.used - 2]) << 32 | u64::from(self.words[self.used - 1])
    }

    /// Uniform between 0 and 1, and never either.
    pub(crate) fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
    }

    /// Uniform among the numbers below `count`, by Lemire's method (2019).
    pub(crate) fn below(&mut self, count: u64) -> u64 {
        loop {
            let product = u128::from(self.bits()) * u128::from(count);
            if product as u64 >= count || product as u64 >= count.wrapping_neg() % count {
                return (product >> 64) as u64;
            }
        }
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (TAU * self.uniform()).cos()
    }

    /// Gamma with a scale of one, by the method of Marsaglia and Tsang (2000).
    pub(crate) fn gamma(&mut self, shape: f64) -> f64 {
        if shape < 0.0 || !shape.is_finite() {
            return if shape > 0.0 { shape } else { f64::NAN };
        }
        if shape < 1.0 {
            return self.gamma(shape + 1.0) * self.uniform().powf(shape.recip());
        }
        let d = shape - 1.0 / 3.0;
        loop {
            let z = self.normal();
            let v = (1.0 + z / (9.0 * d).sqrt()).powi(3);
            if v > 0.0 && self.uniform().ln() < 0.5 * z * z + d * (1.0 - v + v.ln()) {
                return d * v;
            }
        }
    }

    /// The number of `trials` uniform points below `p`. Their median is a beta sample, which halves the problem.
    fn binomial(&mut self, mut trials: i64, mut p: f64) -> i64 {
        let mut successes = 0;
        while trials > 0 && p > 0.0 {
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

    /// Counts how often each outcome comes up. The last has what the `shares` of the others leave of `total`.
    pub(crate) fn multinomial(&mut self, mut trials: i64, shares: &[f64], mut total: f64, counts: &mut [i64]) {
        for (count, &share) in counts.iter_mut().zip(shares) {
            *count = self.binomial(trials, (share / total.max(share)).max(0.0));
            trials -= *count;
            total -= share;
        }
        counts[shares.len()] = trials;
    }

    /// Poisson: by inversion for a small mean, and otherwise by Hörmann's transformed rejection (1993).
    pub(crate) fn poisson(&mut self, mean: f64) -> f64 {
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

/// Fills an array, each element from its own stream and its position. `draw` also sees the `F64` inputs whole.
fn fill<A: Debug + Send + Sync + 'static, T: Element>(
    name: &'static str,
    attrs: A,
    shape: &[usize],
    inputs: &[&Tensor],
    draw: fn(&A, &mut Stream, usize, &[&[f64]]) -> T,
) -> Result<Tensor> {
    let mut all = vec![random::key()?];
    for input in inputs {
        all.push(input.detach().cast(DType::F64)?);
    }
    let all: Vec<_> = all.iter().collect();
    let filled =
        Tensor::host(name, LoopBody { attrs, run: draw }, &all, &[(T::DTYPE, shape)], |body, inputs, outputs| {
            let key = inputs[0].values();
            let inputs: Vec<_> = inputs[1..].iter().map(Operand::values).collect();
            let per_task = GRAIN / 32;
            pool::for_each_chunk(outputs[0].values::<T>(), per_task, |task, values| {
                let first = task * per_task;
                Stream::for_each(key, first..first + values.len(), |at, stream| {
                    values[at - first] = (body.run)(&body.attrs, stream, at, &inputs);
                });
            });
            Ok(())
        })?;
    Ok(filled[0].clone())
}

/// One `F64` sample for each element of a shape, to which the parameters broadcast.
pub(crate) fn each<const N: usize>(
    name: &'static str,
    shape: &[usize],
    parameters: [&Tensor; N],
    draw: fn(&mut Stream, [f64; N]) -> f64,
) -> Result<Tensor> {
    // A single number is read in place, and not written out for every element.
    let spread = |x: &&Tensor| x.broadcast_to(shape).map(|all| if x.size() == 1 { (*x).clone() } else { all });
    let parameters = parameters.iter().map(spread).collect::<Result<Vec<_>>>()?;
    let parameters: Vec<_> = parameters.iter().collect();
    fill(name, LoopBody { attrs: (), run: draw }, shape, &parameters, |body, stream, at, inputs| {
        (body.run)(stream, std::array::from_fn(|input| *inputs[input].get(at).unwrap_or(&inputs[input][0])))
    })
}

/// Samples of the exponential distribution with a mean of one, in the real type that suits `dtype`.
pub(crate) fn exponential(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    random::sample(Distribution::Uniform, dtype, shape)?.map(|u| -(-u).log1p())
}

/// `I64` samples from `low` up to, but not including, `high`.
pub(crate) fn integers(low: i64, high: i64, shape: &[usize]) -> Result<Tensor> {
    ensure!(low < high, "low is {low}, but needs to be less than high, which is {high}");
    fill("sample_integers", low..high, shape, &[], |range, stream, _, _| {
        range.start.wrapping_add_unsigned(stream.below(range.end.abs_diff(range.start)))
    })
}

/// The `I64` numbers below `len` in a random order.
pub(crate) fn permutation(len: usize) -> Result<Tensor> {
    let order =
        Tensor::host("sample_permutation", (), &[&random::key()?], &[(DType::I64, &[len])], |(), inputs, outputs| {
            let key = inputs[0].values();
            let order = outputs[0].values::<i64>();
            Stream::for_each(key, 0..order.len(), |at, stream| {
                order[at] = at as i64;
                order.swap(at, stream.below(at as u64 + 1) as usize);
            });
            Ok(())
        })?;
    Ok(order[0].clone())
}

/// `count` distinct `I64` numbers below `len`, in a random order, in time proportional to `count`.
pub(crate) fn distinct(len: usize, count: usize) -> Result<Tensor> {
    if count > len / 8 {
        return permutation(len)?.narrow(0, 0, count);
    }
    let outputs = [(DType::I64, &[count][..])];
    let drawn = Tensor::host("sample_distinct", len, &[&random::key()?], &outputs, |&len, inputs, outputs| {
        let drawn = outputs[0].values::<i64>();
        // The first steps of a shuffle, which notes only the numbers that have moved.
        let mut moved = HashMap::new();
        fallible::reserve_entries(&mut moved, drawn.len())?;
        Stream::for_each(inputs[0].values(), 0..drawn.len(), |at, stream| {
            let other = at + stream.below((len - at) as u64) as usize;
            let displaced = moved.get(&at).copied().unwrap_or(at);
            drawn[at] = moved.insert(other, displaced).unwrap_or(other) as i64;
        });
        Ok(())
    })?;
    Ok(drawn[0].clone())
}

/// Replaces the last axis, of weights, with `count` `I64` positions along it, drawn in proportion to the weights.
pub(crate) fn categorical(weights: &Tensor, count: usize) -> Result<Tensor> {
    let last = weights.axis(-1)?;
    let classes = weights.shape()[last];
    let shape = [&weights.shape()[..last], &[count]].concat();
    ensure!(classes > 0, "there are no outcomes to draw from");
    let weights = Domain::NotNegative.check_parameter(&weights.cast(DType::F64)?, "a probability")?;
    let totals = weights.scan(Reducer::Sum, last)?;
    let whole =
        Domain::Positive.check_parameter(&totals.narrow(last, classes - 1, 1)?, "the sum of the probabilities")?;
    let shares = totals.div(&whole)?;
    fill("sample_categorical", [classes, count], &shape, &[&shares], |&[classes, count], stream, at, inputs| {
        let shares = &inputs[0][at / count * classes..][..classes - 1];
        let point = stream.uniform();
        shares.partition_point(|&share| share < point) as i64
    })
}
