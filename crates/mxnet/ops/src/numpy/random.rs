//! Samplers whose parameters are each a number or an array. A gradient reaches those of the continuous ones.

use remx_kernels::random::Stream;
use remx_tensor::operator::Attribute;
use remx_tensor::primitive::Distribution;

use crate::domain::Domain;
use crate::prelude::*;
use crate::random::{gamma, samplers};

/// Makes samples of a type and a shape from the parameters.
type Draw = fn(DType, &[usize], &[Tensor]) -> Result<Tensor>;

/// The shape of the samples.
struct Size {
    lens: Dims,
    /// Whether these axes come before those of the parameters, which MXNet 2.0 marks with a first length of -2.
    is_batch: bool,
}

impl Attribute for Size {
    fn parse(text: &str) -> Option<Self> {
        let lens = List::<i64>::parse(text)?;
        let is_batch = lens.first() == Some(&-2);
        let lens = lens[usize::from(is_batch)..].iter().map(|&len| len.try_into().ok()).collect::<Option<_>>()?;
        Some(Self { lens, is_batch })
    }

    fn expected() -> String {
        Dims::expected()
    }
}

struct Sampler {
    /// The name and the domain of each parameter, and its value unless it is an input.
    parameters: List<(&'static str, Domain, Option<f64>)>,
    size: Option<Size>,
    dtype: DType,
    draw: Draw,
}

impl Signature for Sampler {
    fn count(&self, input: usize) -> usize {
        usize::from(input < self.parameters.iter().filter(|parameter| parameter.2.is_none()).count())
    }

    fn output_type(&self, _: usize) -> Typing {
        Typing::Fixed(self.dtype)
    }
}

impl Operator for Sampler {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let real = self.dtype.real();
        let mut inputs = args.iter();
        let mut parameters = Tensors::new();
        for &(name, domain, number) in &self.parameters {
            let value = match number.ok_or_else(|| inputs.next()) {
                Ok(number) if domain.contains(number) => Tensor::full(real, &[], number)?,
                Ok(number) => return Err(Error::value(format_args!("{name} is {number}, but needs to be {domain}"))),
                Err(Some(array)) if domain == Domain::Any => array.cast(real)?,
                Err(Some(array)) => domain.assert(array, format!("{name} needs to be {domain}"))?.cast(real)?,
                Err(None) => bail!("{name} is missing"),
            };
            parameters.push(value);
        }
        let joint = args.iter().try_fold(Shape::new(), |shape, input| broadcast_shapes(&shape, input.shape()))?;
        let shape = match &self.size {
            Some(size) if size.is_batch => size.lens.iter().chain(&joint).copied().collect(),
            Some(size) => Layout::row_major(&joint)?.broadcast_to(&size.lens)?.shape.clone(),
            None => joint,
        };
        Ok((self.draw)(self.dtype, &shape, &parameters)?.cast(self.dtype)?.into())
    }
}

/// A row reads `name (input: parameter Domain, ...) = draw;`, with `batch` before the `=` if `size` is only the
/// first axes.
macro_rules! samplers {
    ($(
        $(#[doc = $doc:expr])* $name:ident ($($input:ident: $parameter:ident $domain:ident),+)
        $($batch:ident)? = $draw:expr;
    )*) => {$(
        const _: () = {
            #[derive(Attrs)]
            struct Given {
                $(
                    /// A parameter of the distribution. If it is `None`, the next input gives it.
                    $parameter: Option<f64>,
                )+
                /// The shape of the result. By default, that of the parameters.
                size: Option<Size>,
                /// Where the result lives.
                _ctx: Option<Context>,
                /// The type of the result. By default, `float32`.
                dtype: Option<DType>,
            }
            member!($(#[doc = $doc])* $name ($($input),+) Given => |given| Sampler {
                parameters: smallvec![$((stringify!($parameter), Domain::$domain, given.$parameter)),+],
                size: given.size.map(|size| Size { is_batch: size.is_batch || stringify!($($batch)?) == "batch", ..size }),
                dtype: given.dtype.unwrap_or_default(),
                draw: $draw,
            });
        };
    )*};
}

fn uniform(dtype: DType, shape: &[usize], ends: &[Tensor]) -> Result<Tensor> {
    let noise = random::sample(Distribution::Uniform, dtype, shape)?;
    // Rounding to a narrow type could reach the upper end, which is excluded.
    map([&noise, &ends[0], &ends[1]], |[u, low, high]| {
        let sample = low + u * (high - low);
        sample.stored_as(dtype).eq(high).select(low, sample)
    })
}

fn normal(dtype: DType, shape: &[usize], parameters: &[Tensor]) -> Result<Tensor> {
    shifted(&random::sample(Distribution::Normal, dtype, shape)?, parameters)
}

fn shifted(noise: &Tensor, parameters: &[Tensor]) -> Result<Tensor> {
    map([noise, &parameters[0], &parameters[1]], |[noise, loc, scale]| loc + noise * scale)
}

/// A function of noise that is uniform between 0 and 1, and never either.
fn from_uniform(shape: &[usize], f: for<'p> fn(Expr<'p>) -> Expr<'p>) -> Result<Tensor> {
    samplers::open_uniform(shape)?.map(f)
}

samplers! {
    /// Samples that are uniform from `low` up to, but not including, `high`.
    _npi_uniform (input1: low Any, input2: high Any) = uniform;
    /// Uniform samples, with the axes of `size` before those of the parameters.
    _npi_uniform_n (input1: low Any, input2: high Any) batch = uniform;
    /// Samples from a normal distribution.
    _npi_normal (input1: loc Any, input2: scale NotNegative) = normal;
    /// Normal samples, with the axes of `size` before those of the parameters.
    _npi_normal_n (input1: loc Any, input2: scale NotNegative) batch = normal;
    /// Samples from a logistic distribution.
    _npi_logistic (input1: loc Any, input2: scale NotNegative) =
        |_, shape, given| shifted(&from_uniform(shape, |u| (u / (1.0 - u)).log())?, given);
    /// Samples from a Gumbel distribution.
    _npi_gumbel (input1: loc Any, input2: scale NotNegative) =
        |_, shape, given| shifted(&from_uniform(shape, |u| -(-u.log()).log())?, given);
    /// Samples from a Laplace distribution.
    _npi_laplace (input1: loc Any, input2: scale NotNegative) = |_, shape, given| {
        shifted(&from_uniform(shape, |u| (2.0 * u.min(1.0 - u)).log().copysign(u - 0.5))?, given)
    };
    /// Samples from a gamma distribution.
    _npi_gamma (input1: shape NotNegative, input2: scale NotNegative) =
        |_, shape, given| gamma::standard(shape, &given[0])?.mul(&given[1]);
    /// Samples from an exponential distribution.
    _npi_exponential (input1: scale NotNegative) =
        |dtype, shape, given| samplers::exponential(dtype, shape)?.mul(&given[0]);
    /// Samples from a Rayleigh distribution.
    _npi_rayleigh (input1: scale NotNegative) =
        |dtype, shape, given| samplers::exponential(dtype, shape)?.zip(&given[0], |e, scale| (2.0 * e).sqrt() * scale);
    /// Samples from a Weibull distribution.
    _npi_weibull (input1: a Positive) =
        |_, shape, given| from_uniform(shape, |u| -u.log())?.zip(&given[0], |e, a| e.pow(1.0 / a));
    /// Samples from a Pareto distribution that starts at 0.
    _npi_pareto (input1: a Positive) =
        |dtype, shape, given| samplers::exponential(dtype, shape)?.zip(&given[0], |e, a| (e / a).expm1());
    /// Samples from 0 to 1 whose density is `a · x^(a - 1)`.
    _npi_powerd (input1: a Positive) =
        |_, shape, given| samplers::open_uniform(shape)?.zip(&given[0], |u, a| u.pow(1.0 / a));
}

#[derive(Attrs)]
struct Chance {
    /// The probability of a one. If this and `logit` are `None`, the input gives either.
    prob: Option<f64>,
    /// Its logit.
    logit: Option<f64>,
    /// The shape of the result. By default, that of the input.
    size: Option<Size>,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// The type of the result. By default, `float32`.
    dtype: Option<DType>,
    /// Whether the logit is given.
    is_logit: bool,
}

fn below(shape: &[usize], probability: &Tensor) -> Result<Tensor> {
    map_to(DType::Bool, [&samplers::open_uniform(shape)?, &probability.detach()], |[u, probability]| u.lt(probability))
}

member!(
    /// Ones with a given probability, and otherwise zeros.
    _npi_bernoulli (input1) Chance => |chance| Sampler {
        parameters: if chance.is_logit {
            smallvec![("logit", Domain::Any, chance.logit)]
        } else {
            smallvec![("prob", Domain::Probability, chance.prob)]
        },
        size: chance.size,
        dtype: chance.dtype.unwrap_or_default(),
        draw: if chance.is_logit {
            |_, shape, given| below(shape, &given[0].map(|logit| logit.sigmoid())?)
        } else {
            |_, shape, given| below(shape, &given[0])
        },
    }
);

#[derive(Attrs)]
struct Between {
    /// The lowest value.
    low: i64,
    /// The upper bound, which is excluded.
    high: i64,
    /// The shape of the result.
    #[attr(default)]
    shape: Dims,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// The type of the result.
    #[attr(default = DType::I64)]
    dtype: DType,
}

rows! {
    /// Integers that are uniform from `low` up to, but not including, `high`.
    _npi_random_randint () Between = |given, _| {
        let fits = |end: i64| with_element!(given.dtype, T => T::from_i64(end).cast::<i64>() == end);
        ensure!(fits(given.low) && fits(given.high.saturating_sub(1)), "the range does not fit in {}", given.dtype);
        samplers::integers(given.low, given.high, &given.shape)?.cast(given.dtype)
    }, Traced;
}

/// Random positions among the rows of an array, or below a number.
#[derive(Attrs)]
#[op(
    "_npi_choice",
    inputs(input1(when = self.a.is_none()), input2(when = self.weighted)),
    output_types = [Fixed(DType::I64)]
)]
struct Choice {
    /// The number of positions. If it is `None`, that of the rows of the first input.
    a: Option<usize>,
    /// The shape of the result.
    #[attr(default)]
    size: Dims,
    /// Where the result lives.
    _ctx: Option<Context>,
    /// Whether a position may be drawn again.
    #[attr(default = true)]
    replace: bool,
    /// Whether the last input gives the probability of each position.
    #[attr(default = false)]
    weighted: bool,
}

impl Operator for Choice {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let len = self.a.map_or_else(|| args[0].axis(0).map(|axis| args[0].shape()[axis]), Ok)?;
        let count = Layout::row_major(&self.size)?.size();
        let weights = if self.weighted { args.last() } else { None };
        ensure!(weights.is_none_or(|weights| weights.shape() == [len]), "p needs to be a vector of length {len}");
        ensure!(count <= len || (self.replace && len > 0), "{count} positions cannot be drawn from {len}");
        let drawn = match (weights, self.replace) {
            _ if count == 0 => Tensor::iota(0)?,
            (None, true) => samplers::integers(0, len as i64, &[count])?,
            (None, false) => samplers::distinct(len, count)?,
            (Some(weights), true) => samplers::categorical(weights, count)?,
            // Each position waits for a time that is exponential at its own rate, and the first to arrive win.
            (Some(weights), false) => {
                let rates = Domain::NotNegative.assert(&weights.detach(), "p cannot be negative")?;
                let times = from_uniform(&[len], |u| -u.log())?.div(&rates)?;
                let first = times.argsort(0, false, count)?;
                let waited = times.take(0, &first, Bounds::Clip)?;
                let waited = Domain::Finite.assert(&waited, format!("p needs {count} entries that are not zero"))?;
                first.zip(&waited, |at, waited| waited.ge(0.0).select(at, 0.0))?
            }
        };
        Ok(drawn.reshape(&self.size)?.into())
    }
}

/// How often each outcome comes up in `n` trials, along a last axis.
#[derive(Attrs)]
#[op("_npi_multinomial", inputs(a(when = self.pvals.is_none())), output_types = [Fixed(DType::I64)])]
struct Multinomial {
    /// The number of trials.
    n: usize,
    /// The probability of each outcome, in place of the input. The last has whatever the others leave.
    pvals: Option<List<f64>>,
    /// The shape of the experiments.
    #[attr(default)]
    size: Dims,
}

impl Operator for Multinomial {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let shares =
            self.pvals.as_ref().map_or_else(|| args[0].detach().cast(DType::F64), |all| Tensor::vector(all))?;
        let shape = [&self.size[..], &shares.dims::<1>("pvals")?].concat();
        let inputs = [&random::key()?, &shares];
        Tensor::host(
            "sample_multinomial",
            self.n as i64,
            &inputs,
            &[(DType::I64, &shape)],
            |&trials, inputs, outputs| {
                let Some((_, shares)) = inputs[1].values::<f64>().split_last() else { return Ok(()) };
                if !shares.iter().all(|&share| share >= 0.0) || shares.iter().sum::<f64>() > 1.0 + 1e-6 {
                    return Err(Error::value("pvals cannot be negative, nor sum to more than 1"));
                }
                for (experiment, counts) in outputs[0].values::<i64>().chunks_mut(shares.len() + 1).enumerate() {
                    Stream::new(inputs[0].values(), experiment).multinomial(trials, shares, 1.0, counts);
                }
                Ok(())
            },
        )
    }
}
