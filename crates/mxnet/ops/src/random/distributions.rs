//! The distributions with real parameters. Each is one row, which gives three operators: `_random_NAME` takes its
//! parameters as numbers, `_random_NAME_like` takes its shape from an array, and `_sample_NAME` takes arrays of them.

use remx_tensor::primitive::Distribution;

use super::samplers::{each, exponential};
use crate::domain::Domain;
use crate::prelude::*;
use crate::tensor::creation::{is_open, shape_or_inferred};

/// Draws samples of a shape, in a type at least as wide as the one given, for parameters that broadcast to the shape.
type Law = fn(&[Tensor], DType, &[usize]) -> Result<Tensor>;

enum Form {
    Numbers { values: Vec<f64>, shape: List<i64>, dtype: Option<DType> },
    Like { values: Vec<f64> },
    Arrays { shape: Dims, dtype: Option<DType> },
}

struct Draw(Law, Form);

impl Signature for Draw {
    fn needs_inferred_shape(&self) -> bool {
        matches!(&self.1, Form::Numbers { shape, .. } if is_open(shape))
    }

    fn output_type(&self, _: usize) -> Typing {
        match &self.1 {
            Form::Numbers { dtype, .. } | Form::Arrays { dtype, .. } => Typing::Fixed(dtype.unwrap_or_default()),
            Form::Like { .. } => Typing::Shared,
        }
    }
}

/// The shape that a `shape` attribute asks for. Without one, and with nothing to infer it from, there is one sample.
pub(super) fn requested_shape(shape: &[i64], args: &Args) -> Result<Shape> {
    let shape = shape_or_inferred(shape, args)?;
    Ok(if shape.is_empty() && !args.mode.numpy_shapes { smallvec![1] } else { shape })
}

impl Operator for Draw {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let numbers =
            |values: &[f64]| values.iter().map(|&x| Tensor::full(DType::F64, &[], x)).collect::<Result<Tensors>>();
        let (parameters, dtype, shape) = match &self.1 {
            Form::Numbers { values, shape, dtype } => {
                (numbers(values)?, dtype.unwrap_or_default(), requested_shape(shape, args)?)
            }
            Form::Like { values } => (numbers(values)?, args[0].dtype(), args[0].shape().into()),
            Form::Arrays { shape, dtype } => {
                let spread = |x: &Tensor| x.detach().replace_axes(x.rank()..x.rank(), &vec![1; shape.len()]);
                (
                    args.iter().map(spread).collect::<Result<_>>()?,
                    dtype.unwrap_or_default(),
                    [args[0].shape(), shape].concat().into(),
                )
            }
        };
        ensure!(dtype.is_float(), "the samples would be {dtype}, but need a floating-point dtype");
        Ok(self.0(&parameters, dtype, &shape)?.cast(dtype)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        match &self.1 {
            Form::Numbers { shape, .. } if shape.is_empty() => Ok(()),
            Form::Numbers { shape, .. } => facts.produce(0, Partial::from_mxnet(shape, facts.mode.numpy_shapes)),
            Form::Like { .. } => facts.all_same(),
            Form::Arrays { .. } => facts.require(1, facts.input(0)).and_then(|()| facts.require(0, facts.input(1))),
        }
    }
}

/// A row names the three operators, then each parameter as an attribute and as an input, then says how to draw.
macro_rules! distributions {
    ($(
        #[doc = $doc:literal]
        $($random:ident)|+, $like:ident, $($sample:ident)|+;
        $(#[doc = $meaning:literal] $name:ident / $input:ident = $default:literal,)+
        |$dtype:pat_param, $shape:ident| $draw:expr;
    )*) => {$(
        const _: () = {
            #[derive(Attrs)]
            struct Numbers {
                $(#[doc = $meaning] #[attr(default = $default)] $name: f64,)+
                /// The shape of the result. By default it is inferred, or there is one sample.
                #[attr(default)]
                shape: List<i64>,
                /// Where the result lives.
                _ctx: Option<Context>,
                /// The type of the result. By default, `float32`.
                dtype: Option<DType>,
            }

            #[derive(Attrs)]
            struct Like {
                $(#[doc = $meaning] #[attr(default = $default)] $name: f64,)+
            }

            const LAW: Law = |parameters, $dtype, $shape| {
                let [$($name),+] = parameters else { bail!("it has the wrong number of parameters") };
                $draw
            };

            member!(
                #[doc = $doc]
                $($random)|+ () Numbers => |it| {
                    Draw(LAW, Form::Numbers { values: vec![$(it.$name),+], shape: it.shape, dtype: it.dtype })
                }
            );
            member!(
                #[doc = $doc]
                /// They have the shape and the type of an array.
                $like (data) Like => |it| Draw(LAW, Form::Like { values: vec![$(it.$name),+] })
            );
            member!(
                #[doc = $doc]
                /// Each element of the inputs gives one distribution, from which `shape` samples are drawn.
                $($sample)|+ ($($input),+) PerElement => |it| Draw(LAW, Form::Arrays { shape: it.shape, dtype: it.dtype })
            );
        };
    )*};
}

#[derive(Attrs)]
struct PerElement {
    /// The shape of the samples for each distribution. By default there is one.
    #[attr(default)]
    shape: Dims,
    /// The type of the result. By default, `float32`.
    dtype: Option<DType>,
}

distributions! {
    /// Samples that are uniform from `low` up to, but not including, `high`.
    _random_uniform | random_uniform | uniform, _random_uniform_like, _sample_uniform | sample_uniform;
    /// The lowest value.
    low / low = 0.0,
    /// The upper bound.
    high / high = 1.0,
    |dtype, shape| {
        let draws = random::sample(Distribution::Uniform, dtype, shape)?;
        let low = low.cast(draws.dtype())?;
        let high = high.cast(draws.dtype())?;
        map([&draws, &low, &high], |[u, low, high]| {
            // Rounding can carry a draw up to the bound itself.
            let x = low + u * (high - low);
            x.eq(high).select(low, x)
        })
    };

    /// Samples from a normal distribution.
    _random_normal | random_normal | normal, _random_normal_like, _sample_normal | sample_normal;
    /// The mean.
    loc / mu = 0.0,
    /// The standard deviation.
    scale / sigma = 1.0,
    |dtype, shape| {
        let scale = Domain::NotNegative.check_parameter(&scale.cast(dtype.real())?, "the scale")?;
        let draws = random::sample(Distribution::Normal, dtype, shape)?;
        map([&draws, &loc.cast(dtype.real())?, &scale], |[z, loc, scale]| loc + z * scale)
    };

    /// Samples from a gamma distribution.
    _random_gamma | random_gamma, _random_gamma_like, _sample_gamma | sample_gamma;
    /// The shape parameter.
    alpha / alpha = 1.0,
    /// The scale.
    beta / beta = 1.0,
    |_, shape| {
        let alpha = Domain::Positive.check_parameter(alpha, "alpha")?;
        let beta = Domain::NotNegative.check_parameter(beta, "beta")?;
        each("sample_gamma", shape, [&alpha, &beta], |stream, [alpha, beta]| stream.gamma(alpha) * beta)
    };

    /// Samples from an exponential distribution.
    _random_exponential | random_exponential, _random_exponential_like, _sample_exponential | sample_exponential;
    /// The rate, which is one over the mean.
    lam / lam = 1.0,
    |dtype, shape| {
        let rate = Domain::Positive.check_parameter(lam, "lam")?;
        exponential(dtype, shape)?.div(&rate.cast(dtype.real())?)
    };

    /// Samples from a Poisson distribution, as floating-point numbers.
    _random_poisson | random_poisson, _random_poisson_like, _sample_poisson | sample_poisson;
    /// The mean.
    lam / lam = 1.0,
    |_, shape| {
        let mean = Domain::NotNegative.check_parameter(lam, "lam")?;
        each("sample_poisson", shape, [&mean], |stream, [mean]| stream.poisson(mean))
    };

    /// Samples of how many of `n` trials succeed, as floating-point numbers.
    _random_binomial | random_binomial, _random_binomial_like, _sample_binomial | sample_binomial;
    /// The number of trials.
    n / n = 1.0,
    /// The probability that a trial succeeds.
    p / p = 0.5,
    |_, shape| {
        let n = Domain::NotNegative.check_parameter(n, "n")?;
        let p = Domain::Probability.check_parameter(p, "p")?;
        each("sample_binomial", shape, [&n, &p], |stream, [n, p]| {
            if !n.is_finite() || p.is_nan() {
                return f64::NAN;
            }
            let mut counts = [0; 2];
            stream.multinomial(n as i64, &[p], 1.0, &mut counts);
            counts[0] as f64
        })
    };

    /// Samples of how many trials fail before `k` have succeeded, as floating-point numbers.
    _random_negative_binomial | random_negative_binomial, _random_negative_binomial_like,
    _sample_negative_binomial | sample_negative_binomial;
    /// The number of successes.
    k / k = 1.0,
    /// The probability that a trial succeeds.
    p / p = 1.0,
    |_, shape| {
        let p = Domain::PositiveProbability.check_parameter(p, "p")?;
        let k = Domain::NotNegative.check_parameter(k, "k")?;
        each("sample_negative_binomial", shape, [&k, &p], |stream, [k, p]| {
            let mean = stream.gamma(k) * (1.0 - p) / p;
            stream.poisson(mean)
        })
    };

    /// Samples from a negative binomial distribution with mean `mu` and variance `mu + alpha · mu²`.
    _random_generalized_negative_binomial | random_generalized_negative_binomial,
    _random_generalized_negative_binomial_like,
    _sample_generalized_negative_binomial | sample_generalized_negative_binomial;
    /// The mean.
    mu / mu = 1.0,
    /// The dispersion. With 0 the distribution is Poisson's.
    alpha / alpha = 1.0,
    |_, shape| {
        let mu = Domain::NotNegative.check_parameter(mu, "mu")?;
        let alpha = Domain::NotNegative.check_parameter(alpha, "alpha")?;
        each("sample_generalized_negative_binomial", shape, [&mu, &alpha], |stream, [mu, alpha]| {
            let mean = if alpha == 0.0 { mu } else { stream.gamma(alpha.recip()) * alpha * mu };
            stream.poisson(mean)
        })
    };
}
