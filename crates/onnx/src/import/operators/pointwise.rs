//! Functions of single elements.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use remx_tensor::program::{Binary, Unary};

use super::prelude::*;

macro_rules! of_one {
    ($($name:ident = |$x:ident| $body:expr;)*) => {
        operators! { $($name "x -> x" Plain = |_, call| call[0].map(|$x| $body);)* }
    };
}

macro_rules! of_two {
    ($($name:ident = |$a:ident, $b:ident| $body:expr;)*) => {
        operators! { $($name "a b -> a" Plain = |_, call| call[0].zip(&call[1], |$a, $b| $body);)* }
    };
}

macro_rules! tests {
    ($($name:ident = |$a:ident, $b:ident| $body:expr;)*) => {
        operators! {
            $($name "a b -> bool" Plain = |_, call| map_to(DType::Bool, [&call[0], &call[1]], |[$a, $b]| $body);)*
        }
    };
}

of_one! {
    Abs = |x| x.abs();
    Acos = |x| x.acos();
    Acosh = |x| x.acosh();
    Asin = |x| x.asin();
    Asinh = |x| x.asinh();
    Atan = |x| x.atan();
    Atanh = |x| x.atanh();
    BitwiseNot = |x| x.unary(Unary::BitNot);
    Ceil = |x| x.ceil();
    Cos = |x| x.cos();
    Cosh = |x| x.cosh();
    Erf = |x| x.erf();
    Exp = |x| x.exp();
    Expm1 = |x| x.expm1();
    Floor = |x| x.floor();
    HardSwish = |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0);
    Log = |x| x.log();
    Log1p = |x| x.log1p();
    Mish = |x| x * softplus(x).tanh();
    Neg = |x| -x;
    Not = |x| x.eq(0.0);
    Reciprocal = |x| 1.0 / x;
    Relu = |x| x.relu();
    Round = |x| x.round_even();
    Sigmoid = |x| x.sigmoid();
    Sign = |x| x.sign();
    Sin = |x| x.sin();
    Sinh = |x| x.sinh();
    Softplus = |x| softplus(x);
    Softsign = |x| x / (1.0 + x.abs());
    Sqrt = |x| x.sqrt();
    Tan = |x| x.tan();
    Tanh = |x| x.tanh();
}

of_two! {
    Add = |a, b| a + b;
    BitwiseAnd = |a, b| a.binary(Binary::BitAnd, b);
    BitwiseOr = |a, b| a.binary(Binary::BitOr, b);
    BitwiseXor = |a, b| a.binary(Binary::BitXor, b);
    Div = |a, b| a / b;
    Mul = |a, b| a * b;
    PRelu = |x, slope| x.lt(0.0).select(x * slope, x);
    Pow = |a, b| a.pow(b);
    Sub = |a, b| a - b;
}

tests! {
    And = |a, b| a.ne(0.0) * b.ne(0.0);
    Equal = |a, b| a.eq(b);
    Greater = |a, b| a.gt(b);
    GreaterOrEqual = |a, b| a.ge(b);
    Less = |a, b| a.lt(b);
    LessOrEqual = |a, b| a.le(b);
    Or = |a, b| a.ne(0.0).max(b.ne(0.0));
    Xor = |a, b| a.ne(0.0).ne(b.ne(0.0));
}

operators! {
    BitCast "x -> to" Cast = |own, call| bit_cast(&call[0], own.to);
    BitShift "x count -> x" Shift = Shift::lower;
    Cast "x -> to" Cast = |own, call| call[0].cast(own.to);
    CastLike "x like:shape -> like" CastLike = |_, call| call[0].cast(call[1].dtype());
    Celu "x -> x" Alpha = |own, call| call[0].map(|x| elu(x / own.alpha, 1.0) * own.alpha);
    Clip "x min? max? -> x" Plain = |_, call| clip(call);
    Elu "x -> x" Alpha = |own, call| call[0].map(|x| elu(x, own.alpha));
    GeGLU "a b -> a" Gelu = |own, call| call[0].zip(&call[1], |gate, x| own.of(gate) * x);
    Gelu "x -> x" Gelu = |own, call| call[0].map(|x| own.of(x));
    HardSigmoid "x -> x" Line = |own, call| call[0].map(|x| (x * own.alpha + own.beta).clamp(0.0, 1.0));
    Identity "x -> x" Plain = |_, call| Ok(call[0].clone());
    IsInf "x -> bool" IsInf = IsInf::lower;
    IsNaN "x -> bool" Plain = |_, call| map_to(DType::Bool, [&call[0]], |[x]| x.is_nan());
    LeakyRelu "x -> x" Leak = |own, call| call[0].map(|x| x.lt(0.0).select(x * own.alpha, x));
    Max "x* -> x" Plain = |_, call| fold(call, |a, b| a.max(b));
    Mean "x* -> x" Plain = |_, call| fold(call, |a, b| a + b)?.map(|sum| sum / call.inputs.len() as f64);
    Min "x* -> x" Plain = |_, call| fold(call, |a, b| a.min(b));
    Mod "a b -> a" Mod = |own, call| call[0].zip(&call[1], |a, b| if own.fmod { a.fmod(b) } else { a.modulo(b) });
    Selu "x -> x" Selu = |own, call| call[0].map(|x| elu(x, own.alpha) * own.gamma);
    Shrink "x -> x" Shrink = Shrink::lower;
    Sum "x* -> x" Plain = |_, call| fold(call, |a, b| a + b);
    SwiGLU "a b -> a" Alpha = |own, call| call[0].zip(&call[1], |gate, x| gate * (gate * own.alpha).sigmoid() * x);
    Swish "x -> x" Alpha = |own, call| call[0].map(|x| x * (x * own.alpha).sigmoid());
    ThresholdedRelu "x -> x" Alpha = |own, call| call[0].map(|x| x.gt(own.alpha).select(x, 0.0));
    Where "condition x y -> x" Plain = |_, call| choose(call);
}

/// Beyond 40 this is `x` to the last bit, and `exp` would overflow.
pub fn softplus(x: Expr) -> Expr {
    x.gt(40.0).select(x, x.min(40.0).exp().log1p())
}

pub fn elu(x: Expr, factor: f64) -> Expr {
    x.gt(0.0).select(x, x.min(0.0).expm1() * factor)
}

fn fold(call: &Call, f: for<'p> fn(Expr<'p>, Expr<'p>) -> Expr<'p>) -> Result<Tensor> {
    call.from(1).iter().try_fold(call[0].clone(), |result, x| result.zip(x, f))
}

fn clip(call: &Call) -> Result<Tensor> {
    let bound = |at| call.get(at).map(|bound| bound.reshape(&[])?.cast(call[0].dtype())).transpose();
    let raised = bound(1)?.map_or(Ok(call[0].clone()), |low| call[0].zip(&low, |x, low| x.max(low)))?;
    bound(2)?.map_or(Ok(raised.clone()), |high| raised.zip(&high, |x, high| x.min(high)))
}

/// A constant goes into the program, and then needs no operand where that is fused, as into attention.
fn choose(call: &Call) -> Result<Tensor> {
    let constant = |at: usize| {
        let is_number = call[at].rank() == 0 && call[at].dtype().is_float() && call.is_known(at);
        if is_number { call.number::<f64>(at) } else { Ok(None) }
    };
    match (constant(1)?, constant(2)?) {
        (Some(x), _) => call[2].zip(&call[0], |y, holds| holds.select(x, y)),
        (None, Some(y)) => call[1].zip(&call[0], |x, holds| holds.select(x, y)),
        (None, None) => map([&call[1], &call[2], &call[0]], |[x, y, holds]| holds.select(x, y)),
    }
}

fn bit_cast(x: &Tensor, to: DType) -> Result<Tensor> {
    ensure!(x.dtype().size() == to.size(), "{} and {to} differ in width", x.dtype());
    let results = Tensor::host("bit_cast", (), &[&x.detach()], &[(to, x.shape())], |(), inputs, outputs| {
        let width = inputs[0].dtype.size();
        let bytes = &inputs[0].buffer.as_slice::<u8>()[inputs[0].start * width..][..inputs[0].layout.size() * width];
        outputs[0].buffer.as_mut_slice::<u8>()[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    });
    Ok(results?.swap_remove(0))
}

#[derive(Attrs)]
struct Alpha {
    #[attr(default = 1.0)]
    alpha: f64,
}

#[derive(Attrs)]
struct Leak {
    #[attr(default = 0.01)]
    alpha: f64,
}

#[derive(Attrs)]
struct Line {
    #[attr(default = 0.2)]
    alpha: f64,
    #[attr(default = 0.5)]
    beta: f64,
}

#[derive(Attrs)]
struct Selu {
    #[attr(default = 1.673_263_192_176_818_8)]
    alpha: f64,
    #[attr(default = 1.050_701_022_148_132_3)]
    gamma: f64,
}

#[derive(Attrs)]
struct Mod {
    #[attr(default)]
    fmod: bool,
}

/// Saturation and rounding are only for 8-bit floats.
#[derive(Attrs)]
struct Cast {
    to: DType,
    _saturate: Hint,
    _round_mode: Hint,
}

#[derive(Attrs)]
struct CastLike {
    _saturate: Hint,
    _round_mode: Hint,
}

#[derive(Choice, Clone, Copy)]
enum Approximation {
    None,
    Tanh,
}

#[derive(Attrs)]
struct Gelu {
    #[attr(default = Approximation::None)]
    approximate: Approximation,
}

impl Gelu {
    fn of<'p>(&self, x: Expr<'p>) -> Expr<'p> {
        let odd_part = match self.approximate {
            Approximation::None => (x * FRAC_1_SQRT_2).erf(),
            Approximation::Tanh => (FRAC_2_PI.sqrt() * (x + 0.044715 * x.pow(3.0))).tanh(),
        };
        0.5 * x * (1.0 + odd_part)
    }
}

#[derive(Attrs)]
struct IsInf {
    #[attr(default = true)]
    detect_negative: bool,
    #[attr(default = true)]
    detect_positive: bool,
}

impl IsInf {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        // Nothing equals NaN.
        let sought = |is_sought: bool, value: f64| if is_sought { value } else { f64::NAN };
        map_to(DType::Bool, [&call[0]], |[x]| {
            x.eq(sought(self.detect_negative, f64::NEG_INFINITY)).max(x.eq(sought(self.detect_positive, f64::INFINITY)))
        })
    }
}

#[derive(Attrs)]
struct Shrink {
    #[attr(default = 0.0)]
    bias: f64,
    #[attr(default = 0.5)]
    lambd: f64,
}

impl Shrink {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        map_to(call[0].dtype(), [&call[0].to_real()?], |[x]| {
            x.lt(-self.lambd).select(x + self.bias, x.gt(self.lambd).select(x - self.bias, 0.0))
        })
    }
}

#[derive(Choice, Clone, Copy)]
enum Direction {
    #[choice("LEFT")]
    Left,
    #[choice("RIGHT")]
    Right,
}

#[derive(Attrs)]
struct Shift {
    direction: Direction,
}

impl Shift {
    /// A count that is negative, or not below the width, leaves only what the sign extends to.
    fn lower(&self, call: &Call) -> Result<Tensor> {
        ensure!(!call[0].dtype().is_float(), "it takes integers, not {}", call[0].dtype());
        let bits = 8 * call[0].dtype().size() as i64;
        call[0].zip(&call[1], |x, count| {
            let is_within = count.ge(0_i64) * count.lt(bits);
            match self.direction {
                Direction::Left => is_within.select(x.binary(Binary::ShiftLeft, count), 0_i64),
                Direction::Right => is_within.select(x.binary(Binary::ShiftRight, count), -x.lt(0_i64)),
            }
        })
    }
}
