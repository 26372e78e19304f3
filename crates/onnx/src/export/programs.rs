//! Pointwise programs. An instruction that ONNX lacks is written as a formula of those that it has.

use std::f64::consts::{LN_2, LN_10, PI};

use remx_tensor::program::{Binary, Instruction, Unary};
use remx_tensor::{DType, Expr, Program, Result, Tensor, bail};

use super::builder::{Builder, Value, varies};
use super::model::Attr;
use super::size::Size;

impl Builder {
    /// The outputs of a program, which is given at each probe, in the type `wide`. Comparisons give `Bool` instead.
    pub fn program(&mut self, programs: &[&Program], inputs: &[Value], wide: DType) -> Result<Vec<Value>> {
        let first = programs[0];
        let mut values = Vec::<Value>::new();
        let is_zero = |register: u16| {
            let zero =
                |at: Option<&Instruction>| matches!(at, Some(Instruction::Constant(x)) if x.cast::<f64>() == 0.0);
            programs.iter().all(|program| zero(program.instructions.get(usize::from(register))))
        };
        for (at, &instruction) in first.instructions.iter().enumerate() {
            let all = || programs.iter().map(|program| program.instructions.get(at));
            let value = |register: u16| &values[usize::from(register)];
            let result = match instruction {
                _ if all().any(|other| other != Some(&instruction)) => {
                    let number = |x: Option<&Instruction>| match x {
                        Some(Instruction::Constant(x)) => Ok(x.cast()),
                        _ => Err(varies("its computation")),
                    };
                    self.number(&all().map(number).collect::<Result<Vec<_>>>()?, wide)?
                }
                Instruction::Input(input) => inputs[usize::from(input)].clone(),
                Instruction::Constant(number) => self.constant(Tensor::full(wide, &[], number)?)?,
                Instruction::Unary(op, x) => {
                    let x = self.cast(value(x), wide);
                    self.unary(op, &x)?
                }
                Instruction::Binary(Binary::Max, [zero, x]) if is_zero(zero) && wide.is_float() => {
                    let x = self.cast(value(x), wide);
                    self.pointwise("Relu", &[&x])
                }
                Instruction::Binary(op, operands) => {
                    let [a, b] = operands.map(|operand| self.cast(value(operand), wide));
                    self.binary(op, &a, &b)?
                }
                Instruction::Select([condition, yes, no]) => {
                    let [yes, no] = [yes, no].map(|operand| self.cast(value(operand), wide));
                    let condition = self.cast(value(condition), DType::Bool);
                    self.pointwise("Where", &[&condition, &yes, &no])
                }
            };
            values.push(result);
        }
        Ok(first.outputs.iter().map(|&output| values[usize::from(output)].clone()).collect())
    }

    /// A number that differs between the probes: a count, its square root, or the reciprocal of one of those.
    pub fn number(&mut self, values: &[f64], dtype: DType) -> Result<Value> {
        for power in [1, -1, 2, -2] {
            let count = |x: &f64| x.powi(power);
            let is_whole = |x: &f64| (count(x) - count(x).round()).abs() <= count(x).abs() * 1e-6;
            let size = Size::of(values, |x| count(x).round() as i64);
            if values.iter().all(|x| is_whole(x) && (power % 2 != 0 || *x >= 0.0)) && self.formula(size).is_some() {
                let mut number = self.size(size)?;
                number = self.cast(&number, dtype);
                if power % 2 == 0 {
                    number = self.pointwise("Sqrt", &[&number]);
                }
                if power < 0 {
                    number = self.pointwise("Reciprocal", &[&number]);
                }
                return Ok(number);
            }
        }
        Err(varies("a constant"))
    }

    /// Applies a formula to values of one wide type.
    pub fn evaluate<const N: usize>(
        &mut self,
        inputs: [&Value; N],
        formula: impl for<'p> FnOnce([Expr<'p>; N]) -> Expr<'p>,
    ) -> Result<Value> {
        let writer = remx_tensor::Builder::default();
        let program = writer.finish([formula(std::array::from_fn(|input| writer.input(input)))]);
        Ok(self.program(&[&program], &inputs.map(Value::clone), inputs[0].dtype)?.swap_remove(0))
    }

    fn unary(&mut self, op: Unary, x: &Value) -> Result<Value> {
        use Unary::*;
        let whole = !x.dtype.is_float();
        let name = match op {
            Detach => return Ok(x.clone()),
            As(dtype) => {
                let stored = self.cast(x, dtype);
                return Ok(self.cast(&stored, x.dtype));
            }
            Neg => "Neg",
            Abs => "Abs",
            Sign => "Sign",
            BitNot if whole => "BitwiseNot",
            Floor | Ceil | Trunc | Round | RoundEven if whole => return Ok(x.clone()),
            _ if whole => {
                let real = self.cast(x, DType::F64);
                let result = self.unary(op, &real)?;
                return Ok(self.cast(&result, x.dtype));
            }
            Sqrt => "Sqrt",
            Exp => "Exp",
            Log => "Log",
            Sin => "Sin",
            Cos => "Cos",
            Tan => "Tan",
            Asin => "Asin",
            Acos => "Acos",
            Atan => "Atan",
            Sinh => "Sinh",
            Cosh => "Cosh",
            Tanh => "Tanh",
            Asinh => "Asinh",
            Acosh => "Acosh",
            Atanh => "Atanh",
            Sigmoid => "Sigmoid",
            Erf => "Erf",
            Floor => "Floor",
            Ceil => "Ceil",
            RoundEven => "Round",
            Trunc => return self.evaluate([x], |[x]| x.lt(0.0).select(x.ceil(), x.floor())),
            Round => return self.evaluate([x], |[x]| x.trunc() + x.sign() * (x - x.trunc()).abs().ge(0.5)),
            Cbrt => return self.evaluate([x], |[x]| x.sign() * x.abs().pow(1.0 / 3.0)),
            Log2 => return self.evaluate([x], |[x]| x.log() / LN_2),
            Log10 => return self.evaluate([x], |[x]| x.log() / LN_10),
            // These two keep their precision near zero.
            Expm1 => return self.evaluate([x], |[x]| (x / 2.0).tanh() * (x.exp() + 1.0)),
            Log1p => {
                return self.evaluate([x], |[x]| {
                    let sum = x + 1.0;
                    let kept = x + 1.0 - 1.0;
                    x.abs().lt(0.5).select(sum.log() + (x - kept) / sum, sum.log())
                });
            }
            ErfInv | Gamma | LogGamma | Polygamma(_) | BitNot => bail!("ONNX has no function like {op:?}"),
        };
        Ok(self.pointwise(name, &[x]))
    }

    fn binary(&mut self, op: Binary, a: &Value, b: &Value) -> Result<Value> {
        use Binary::*;
        let whole = !a.dtype.is_float();
        let name = match op {
            Add => "Add",
            Sub => "Sub",
            Mul => "Mul",
            // A runtime may crash on an integer divided by zero, which has to give zero.
            Div if whole => {
                let divisor = self.evaluate([b], |[b]| b.select(b, 1_i64))?;
                let quotient = self.pointwise("Div", &[a, &divisor]);
                return self.evaluate([&quotient, b], |[quotient, b]| b.select(quotient, 0_i64));
            }
            Div => "Div",
            Pow => "Pow",
            Max => "Max",
            Min => "Min",
            Eq => return Ok(self.pointwise("Equal", &[a, b]).typed(DType::Bool)),
            Lt => return Ok(self.pointwise("Less", &[a, b]).typed(DType::Bool)),
            Le => return Ok(self.pointwise("LessOrEqual", &[a, b]).typed(DType::Bool)),
            Ne => {
                let equal = self.binary(Eq, a, b)?;
                return Ok(self.pointwise("Not", &[&equal]));
            }
            Rem if whole => return self.evaluate([a, b], |[a, b]| b.select(a - a / b * b, 0_i64)),
            Rem => {
                let shape = self.pointwise("Add", &[a, b]).shape;
                return Ok(self.node("Mod", &[a, b], vec![("fmod", Attr::Int(1))]).shaped(&shape));
            }
            Mod => {
                return self.evaluate([a, b], |[a, b]| {
                    let rest = a.fmod(b);
                    (rest.sign() * b.sign()).lt(0_i64).select(rest + b, rest)
                });
            }
            FloorDiv => return self.evaluate([a, b], |[a, b]| b.select(((a - a.modulo(b)) / b).round_even(), a / b)),
            BitAnd if whole => "BitwiseAnd",
            BitOr if whole => "BitwiseOr",
            BitXor if whole => "BitwiseXor",
            // ONNX shifts only unsigned numbers.
            ShiftLeft => return self.evaluate([a, b], |[a, b]| a * a.lift(2_i64).pow(b)),
            ShiftRight => return self.evaluate([a, b], |[a, b]| a.floor_div(a.lift(2_i64).pow(b))),
            CopySign => return self.evaluate([a, b], |[a, b]| b.min(1.0 / b).lt(0.0).select(-a.abs(), a.abs())),
            Hypot => {
                return self.evaluate([a, b], |[a, b]| {
                    let long = a.abs().max(b.abs());
                    let short = a.abs().min(b.abs());
                    long * (long.eq(short).select(1.0, short / long).square() + 1.0).sqrt()
                });
            }
            Atan2 => {
                return self.evaluate([a, b], |[y, x]| {
                    let angle = y.select((y / x).abs().atan(), 0.0);
                    x.lt(0.0).select(PI - angle, angle).copysign(y)
                });
            }
            Gcd | BitAnd | BitOr | BitXor => bail!("ONNX has no function like {op:?} for {}", a.dtype),
        };
        Ok(self.pointwise(name, &[a, b]))
    }
}
