//! Activation functions that are chosen by an attribute.

use std::f64::consts::FRAC_1_SQRT_2;

use remx_tensor::primitive::Distribution;

use crate::prelude::*;
use crate::tensor::unary::softsign;

#[derive(Choice, Clone, Copy)]
enum Function {
    Relu,
    Sigmoid,
    Softrelu,
    Softsign,
    Tanh,
    LogSigmoid,
    Mish,
}

/// `log(1 + exp(x))`. Beyond 40 that is `x` to the last bit, and `exp` would overflow.
pub(crate) fn softrelu(x: Expr<'_>) -> Expr<'_> {
    x.gt(40.0).select(x, x.min(40.0).exp().log1p())
}

/// Applies an activation function to each element.
#[derive(Attrs)]
#[op("Activation", alias = "_npx_activation", inputs(data))]
pub(crate) struct Activation {
    /// The function. `softrelu` is `log(1 + exp(x))`, and `mish` is `x · tanh(softrelu(x))`.
    act_type: Function,
}

impl Operator for Activation {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let y = args[0].map(|x| match self.act_type {
            Function::Relu => x.relu(),
            Function::Sigmoid => x.sigmoid(),
            Function::Softrelu => softrelu(x),
            Function::Softsign => softsign(x),
            Function::Tanh => x.tanh(),
            Function::LogSigmoid => -softrelu(-x),
            Function::Mish => x * softrelu(x).tanh(),
        })?;
        Ok(y.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Leak {
    Leaky,
    Prelu,
    Rrelu,
    Elu,
    Selu,
    Gelu,
}

/// The constants that make SELU keep a mean of zero and a variance of one (Klambauer et al., 2017).
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

/// Applies a rectifier that lets some of a negative input through.
#[derive(Attrs)]
#[op(
    "LeakyReLU",
    alias = "_npx_leaky_relu",
    inputs(data, gamma(when = self.act_type == Leak::Prelu, init = r#"["Constant", {"value": 0.25}]"#)),
    outputs = 1 + usize::from(self.act_type == Leak::Rrelu),
    output_names = ["output", "mask"]
)]
struct LeakyReLU {
    /// `leaky` has a fixed slope, `prelu` a learnt one, and `rrelu` a random one in training, which it
    /// gives as a second output.
    #[attr(default = Leak::Leaky)]
    act_type: Leak,
    /// The slope of `leaky`, and the factor of `elu`.
    #[attr(default = 0.25)]
    slope: f64,
    /// The lowest slope of `rrelu`.
    #[attr(default = 0.125)]
    lower_bound: f64,
    /// The highest slope of `rrelu`.
    #[attr(default = 0.334)]
    upper_bound: f64,
}

fn leaky<'p>(x: Expr<'p>, slope: impl IntoExpr<'p>) -> Expr<'p> {
    x.gt(0.0).select(x, x * slope)
}

fn elu(x: Expr<'_>, factor: f64) -> Expr<'_> {
    x.gt(0.0).select(x, x.min(0.0).expm1() * factor)
}

/// Below zero MXNet's gradient is `scale · (alpha + y)`, where the derivative is `scale · alpha + y`. Its own tests ask
/// for that, and so training follows the same path.
fn selu(x: &Tensor) -> Result<Tensor> {
    Ok(x.detach().map(|x| elu(x, SELU_ALPHA) * SELU_SCALE)?.with_gradient(&[x], Keep::Outputs, |call| {
        Ok(grads![call.grad(0)?.zip(&call.output(0), |g, y| g * SELU_SCALE * y.gt(0.0).select(1.0, SELU_ALPHA + y))?])
    }))
}

/// A vector of slopes lies along the channels, and slopes of more axes along the first axes.
fn spread_slopes(slopes: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let own = slopes.rank();
    let rank = shape.len();
    match own {
        1 if rank > 1 => slopes.along(1, rank),
        _ => slopes.replace_axes(own..own, &vec![1; rank.saturating_sub(own)])?.broadcast_to(shape),
    }
}

impl LeakyReLU {
    /// The output of `rrelu`, and the factor of each element.
    fn randomized(&self, x: &Tensor, training: bool) -> Result<Outputs> {
        let draws = if training {
            random::sample(Distribution::Uniform, x.dtype(), x.shape())?
        } else {
            Tensor::full(x.dtype(), &[], 0.5)?
        };
        let low = self.lower_bound;
        let high = self.upper_bound;
        let factors = x.detach().zip(&draws, |x, draw| x.gt(0.0).select(1.0, low + draw * (high - low)))?;
        Ok(smallvec![x.mul(&factors)?, factors])
    }
}

impl Operator for LeakyReLU {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let y = match self.act_type {
            Leak::Leaky => x.map(|x| leaky(x, self.slope)),
            Leak::Prelu => x.zip(&spread_slopes(&args[1], x.shape())?, |x, slope| leaky(x, slope)),
            Leak::Rrelu => return self.randomized(x, args.mode.training),
            Leak::Elu => x.map(|x| elu(x, self.slope)),
            Leak::Selu => selu(x),
            Leak::Gelu => x.map(|x| 0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())),
        }?;
        Ok(y.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        // A vector of slopes has one for each channel, or one for all. Slopes of more axes broadcast.
        let data = facts.input(0);
        let gamma = facts.input(1);
        if data.rank().is_some() && gamma.rank().is_none_or(|rank| rank == 1) && gamma.dim(0) != Some(1) {
            facts.require(1, [if data.rank() > Some(1) { data.dim(1) } else { gamma.dim(0).or(Some(1)) }])?;
        }
        facts.same([0])
    }
}
