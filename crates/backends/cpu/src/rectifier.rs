//! The [superinstruction](crate::superinstructions) for activations of the form `select(x > threshold, x, f(x))`.

use remx_ir::program::{Binary, Instruction, Register, Unary};
use remx_kernels::math;
use remx_kernels::simd::{Simd, dispatch, level};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rectifier {
    threshold: f32,
    below: Curve,
}

/// The function up to the threshold. Its argument is first limited to the threshold, unless it is linear.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Curve {
    /// `x · slope`.
    Linear(f32),
    /// `expm1(x) · factor`.
    Exponential(f32),
    /// `log1p(exp(x))`.
    Softplus,
}

impl Rectifier {
    /// The rectifier whose last instruction this is, and its argument.
    pub fn ending_in(last: &Instruction, instructions: &[Instruction]) -> Option<(Self, Register)> {
        let at = |register: Register| instructions[usize::from(register)];
        let constant = |register| match at(register) {
            Instruction::Constant(value) => Some(value.cast::<f32>()),
            _ => None,
        };
        let argument = |function: Unary, register| match at(register) {
            Instruction::Unary(op, argument) if op == function => Some(argument),
            _ => None,
        };
        let Instruction::Select([condition, x, below]) = *last else { return None };
        let threshold = match at(condition) {
            Instruction::Binary(Binary::Lt, [threshold, compared]) if compared == x => threshold,
            _ => return None,
        };
        let is_limited = |register| at(register) == Instruction::Binary(Binary::Min, [x, threshold]);
        let below = match at(below) {
            Instruction::Binary(Binary::Mul, [value, slope]) if value == x => Curve::Linear(constant(slope)?),
            Instruction::Binary(Binary::Mul, [value, factor]) if is_limited(argument(Unary::Expm1, value)?) => {
                Curve::Exponential(constant(factor)?)
            }
            Instruction::Unary(Unary::Log1p, value) if is_limited(argument(Unary::Exp, value)?) => Curve::Softplus,
            _ => return None,
        };
        let threshold = constant(threshold)?;
        threshold.is_finite().then_some((Self { threshold, below }, x))
    }

    #[inline(never)]
    pub fn apply(self, x: &[f32], out: &mut [f32]) {
        dispatch!(level(), simd => self.sweep(simd, x, out));
    }

    #[inline(always)]
    fn sweep<S: Simd>(self, simd: S, x: &[f32], out: &mut [f32]) {
        // Where the limit would change an argument, the curve is not chosen.
        let choose = |x: f32, below: f32| if x > self.threshold { x } else { below };
        match self.below {
            Curve::Linear(slope) => {
                for (out, &x) in out.iter_mut().zip(x) {
                    *out = choose(x, x * slope);
                }
            }
            Curve::Exponential(factor) => {
                for (out, &x) in out.iter_mut().zip(x) {
                    *out = choose(x, math::expm1(simd, x) * factor);
                }
            }
            // In one loop, the chain of steps that wait for each other would be too long to overlap with the next.
            Curve::Softplus => {
                for (out, &x) in out.iter_mut().zip(x) {
                    *out = math::exp(simd, x);
                }
                for (out, &x) in out.iter_mut().zip(x) {
                    *out = choose(x, math::ln_1p(simd, *out));
                }
            }
        }
    }
}
