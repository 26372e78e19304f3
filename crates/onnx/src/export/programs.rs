//! Pointwise programs. An instruction that ONNX lacks is written as a formula of those that it has.

use std::f64::consts::{LN_2, LN_10, PI};

use remx_tensor::program::{Binary, Instruction, Unary};
use remx_tensor::{DType, Expr, Program, Result, Tensor, bail};
use rustc_hash::FxHashMap;

use super::builder::{Builder, Value, varies};
use super::model::Attr;
use super::size::Size;

/// One program at each probe, and the values that are translated so far.
///
/// A program keeps equal instructions once, so where two sizes happen to be equal, its registers are numbered
/// differently. The programs are therefore followed back from their outputs, and a value has a register in each.
struct Walk<'a> {
    programs: &'a [&'a Program],
    inputs: &'a [Value],
    wide: DType,
    done: FxHashMap<Vec<u16>, Value>,
}

impl Walk<'_> {
    fn instructions(&self, registers: &[u16]) -> Vec<Instruction> {
        self.programs.iter().zip(registers).map(|(program, &at)| program.instructions[usize::from(at)]).collect()
    }

    /// The number at each probe, if the registers hold constants.
    fn numbers(&self, registers: &[u16]) -> Option<Vec<f64>> {
        let number = |instruction| if let Instruction::Constant(x) = instruction { Some(x.cast()) } else { None };
        self.instructions(registers).into_iter().map(number).collect()
    }

    fn widened(&mut self, graph: &mut Builder, registers: Vec<u16>) -> Result<Value> {
        let value = self.value(graph, registers)?;
        Ok(graph.cast(&value, self.wide))
    }

    fn value(&mut self, graph: &mut Builder, registers: Vec<u16>) -> Result<Value> {
        if let Some(value) = self.done.get(&registers) {
            return Ok(value.clone());
        }
        let all = self.instructions(&registers);
        let operand = |at: usize| Vec::from_iter(all.iter().map(|instruction| instruction.operands()[at]));
        let constant = |at: usize| self.numbers(&operand(at)).filter(|x| x.iter().all(|y| *y == x[0])).map(|x| x[0]);
        let result = match all[0] {
            first if all.iter().any(|other| other.renamed(|_| 0) != first.renamed(|_| 0)) => {
                graph.number(&self.numbers(&registers).ok_or_else(|| varies("its computation"))?, self.wide)?
            }
            Instruction::Input(input) => self.inputs[usize::from(input)].clone(),
            Instruction::Constant(number) => graph.constant(Tensor::full(self.wide, &[], number)?)?,
            Instruction::Unary(op, _) => {
                let x = self.widened(graph, operand(0))?;
                graph.unary(op, &x)?
            }
            Instruction::Binary(Binary::Max, _) if self.wide.is_float() && constant(0) == Some(0.0) => {
                let x = self.widened(graph, operand(1))?;
                graph.pointwise("Relu", &[&x])
            }
            Instruction::Binary(op, _) => {
                let needs_no_guard = op == Binary::Div && constant(1).is_some_and(|divisor| divisor >= 1.0);
                let a = self.widened(graph, operand(0))?;
                let b = self.widened(graph, operand(1))?;
                if needs_no_guard { graph.pointwise("Div", &[&a, &b]) } else { graph.binary(op, &a, &b)? }
            }
            Instruction::Select(_) => {
                let condition = self.value(graph, operand(0))?;
                let condition = graph.cast(&condition, DType::Bool);
                let yes = self.widened(graph, operand(1))?;
                let no = self.widened(graph, operand(2))?;
                graph.pointwise("Where", &[&condition, &yes, &no])
            }
        };
        self.done.insert(registers, result.clone());
        Ok(result)
    }
}

impl Builder {
    /// The outputs of a program, which is given at each probe, in the type `wide`. Comparisons give `Bool` instead.
    pub fn program(&mut self, programs: &[&Program], inputs: &[Value], wide: DType) -> Result<Vec<Value>> {
        let mut walk = Walk { programs, inputs, wide, done: FxHashMap::default() };
        let registers = |output: usize| programs.iter().map(|program| program.outputs[output]).collect();
        (0..programs[0].outputs.len()).map(|output| walk.value(self, registers(output))).collect()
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
