//! Random integers, classes and orders.

use std::collections::HashMap;

use remx_kernels::random::Stream;

use super::distributions::requested_shape;
use super::samplers::{categorical, integers, permutation};
use crate::prelude::*;
use crate::tensor::creation::is_open;
use crate::tensor::ordering::positions_as;
use crate::tensor::reshape::at_least_vector;

/// Integers that are uniform from `low` up to, but not including, `high`.
#[derive(Attrs)]
#[op(
    "_random_randint",
    alias = "random_randint",
    needs_inferred_shape = is_open(&self.shape),
    output_types = [Fixed(self.dtype.unwrap_or(DType::I32))]
)]
struct RandInt {
    /// The lowest value.
    low: i64,
    /// The upper bound.
    high: i64,
    /// The shape of the result. By default it is inferred, or there is one sample.
    #[attr(default)]
    shape: List<i64>,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// The type of the result. By default, `int32`.
    dtype: Option<DType>,
}

impl Operator for RandInt {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let low = self.low;
        let high = self.high;
        let dtype = self.dtype.unwrap_or(DType::I32);
        ensure!(!dtype.is_float(), "dtype is {dtype}, but needs to be a type of integer");
        let holds = |value: i64| with_element!(dtype, T => T::from_i64(value).cast::<i64>() == value);
        let draws = integers(low, high, &requested_shape(&self.shape, args)?)?;
        ensure!(holds(low) && holds(high - 1), "{dtype} cannot hold every number from {low} up to {high}");
        Ok(draws.cast(dtype)?.into())
    }
}

/// Puts the slices along the first axis in a random order.
#[derive(Attrs)]
#[op("_shuffle", alias = "shuffle", inputs(data))]
struct Shuffle {}

impl Operator for Shuffle {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        Ok(x.take(0, &permutation(x.shape()[x.axis(0)?])?, Bounds::Clip)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

/// Draws classes, with the probabilities along the last axis. Those that do not sum to one are taken as proportions.
#[derive(Attrs)]
#[op(
    "_sample_multinomial",
    alias = "sample_multinomial",
    inputs(data),
    outputs = 1 + usize::from(self.get_prob),
    output_types = [Fixed(self.dtype), Shared]
)]
struct Multinomial {
    /// The shape of the samples for each distribution. By default there is one.
    #[attr(default)]
    shape: Dims,
    /// Also give the logarithm of each sample's probability, which has a gradient.
    #[attr(default = false)]
    get_prob: bool,
    /// The type of the samples.
    #[attr(default = DType::I32)]
    dtype: DType,
}

impl Operator for Multinomial {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let weights = &args[0];
        let last = args[0].axis(-1)?;
        let shaped = |x: Tensor| at_least_vector(x.replace_axes(last..last + 1, &self.shape)?);
        let classes = categorical(weights, Layout::row_major(&self.shape)?.size())?;
        let mut outputs: Outputs = shaped(positions_as(self.dtype, &classes, weights.shape()[last])?)?.into();
        if self.get_prob {
            outputs.push(shaped(weights.take_along(last, &classes, Bounds::Clip)?.map(|p| p.log())?)?);
        }
        Ok(outputs)
    }
}

/// Counts how often each outcome comes up in `n` trials, with the probabilities along the last axis of `p`. Those that
/// do not sum to one are taken as proportions. The result has the other axes of `p`, then `shape`, then the outcomes.
#[derive(Attrs)]
#[op(
    "_npx__random_multinomial",
    inputs(n, p(dtype = Any)),
    output_types = [self.dtype.map_or(Typing::Shared, Typing::Fixed)]
)]
struct Counts {
    /// The shape of the experiments for each distribution. By default there is one.
    #[attr(default)]
    shape: Dims,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// The type of the result. By default, that of `n`.
    dtype: Option<DType>,
}

impl Operator for Counts {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let last = args[1].axis(-1)?;
        let outcomes = args[1].shape()[last];
        ensure!(outcomes > 0, "there are no outcomes to draw from");
        let batch = broadcast_shapes(args[0].shape(), &args[1].shape()[..last])?;
        let trials = args[0].detach().cast(DType::F64)?.broadcast_to(&batch)?;
        let weights = args[1].detach().cast(DType::F64)?.broadcast_to(&[&batch[..], &[outcomes]].concat())?;
        let shape = [&batch[..], &self.shape, &[outcomes]].concat();
        let inputs = [&random::key()?, &trials, &weights];
        let counts = Tensor::host("sample_counts", outcomes, &inputs, &[(DType::I64, &shape)], sample_counts)?;
        Ok(counts[0].cast(self.dtype.unwrap_or(args[0].dtype()))?.into())
    }
}

fn sample_counts(&outcomes: &usize, inputs: &[Operand], outputs: &mut [Output]) -> Result {
    let trials = inputs[1].values::<f64>();
    let counts = outputs[0].values::<i64>();
    let repeats = counts.len() / outcomes / trials.len().max(1);
    for (experiment, counts) in counts.chunks_exact_mut(outcomes).enumerate() {
        interrupt::check()?;
        let n = trials[experiment / repeats];
        if n < 0.0 || n.fract() != 0.0 {
            return Err(Error::value(format_args!("n is {n}, but needs to be a whole number that is not negative")));
        }
        let weights = &inputs[2].values::<f64>()[experiment / repeats * outcomes..][..outcomes];
        let total: f64 = weights.iter().sum();
        let is_valid = total.is_finite() && weights.iter().all(|&weight| weight >= 0.0);
        // The last outcome that is possible takes the trials that are left.
        let Some(last) = weights.iter().rposition(|&weight| weight > 0.0).filter(|_| is_valid) else {
            return Err(Error::value("p needs finite numbers that are not negative, and not all zero"));
        };
        Stream::new(inputs[0].values(), experiment).multinomial(n as i64, &weights[..last], total, counts);
    }
    Ok(())
}

/// Draws rows of distinct classes, where class `k` has a probability of `log((k + 2) / (k + 1)) / log(range_max + 1)`.
/// The second output says how many draws each row took.
#[derive(Attrs)]
#[op("_sample_unique_zipfian", outputs = 2, output_types = [Fixed(DType::I64)])]
struct UniqueZipfian {
    /// The number of classes.
    range_max: usize,
    /// The number of rows, and of classes in each.
    shape: Dims,
}

impl Operator for UniqueZipfian {
    fn lower(&self, _: &Args) -> Result<Outputs> {
        let classes = self.range_max;
        let &[rows, count] = &self.shape[..] else {
            bail!("shape is {}, but needs 2 dimensions", Tuple(&self.shape));
        };
        ensure!(count <= classes, "{count} distinct classes cannot be drawn from {classes}");
        let outputs = [(DType::I64, &[rows, count][..]), (DType::I64, &[rows])];
        Tensor::host("sample_unique_zipfian", classes, &[&random::key()?], &outputs, |&classes, inputs, outputs| {
            let [rows, count] = [0, 1].map(|axis| outputs[0].shape()[axis]);
            let span = (classes as f64).ln_1p();
            for row in 0..rows {
                let mut stream = Stream::new(inputs[0].values(), row);
                let mut seen = HashMap::new();
                fallible::reserve_entries(&mut seen, count)?;
                while seen.len() < count {
                    let class = ((stream.uniform() * span).exp_m1() as i64).min(classes as i64 - 1);
                    outputs[0].values()[row * count + seen.len()] = class;
                    outputs[1].values::<i64>()[row] += 1;
                    seen.insert(class, ());
                }
            }
            Ok(())
        })
    }
}
