//! Finds the programs of integers that give the same results in 32 bits as in 64. A vector then has twice the lanes,
//! and `I32` operands are read where they lie.

use remx_ir::program::{Binary, Instruction, Unary};
use remx_ir::{DType, Program};
use remx_runtime::{Operand, Output};
use smallvec::SmallVec;

/// Whether a program in `I64` may be computed in `i32`.
pub fn fits_i32(program: &Program, inputs: &[Operand], outputs: &[Output]) -> bool {
    let mut widths = SmallVec::<[u32; 16]>::new();
    for instruction in &program.instructions {
        let Some(width) = width(instruction, &widths, inputs) else { return false };
        widths.push(width);
    }
    let keeps_only_low_bits = |dtype: DType| dtype != DType::Bool && dtype.size() <= 4;
    let mut results = program.outputs.iter().zip(outputs);
    results.all(|(&register, out)| widths[usize::from(register)] <= i32::BITS || keeps_only_low_bits(out.dtype))
}

/// The bits that hold an instruction's value with its sign, if `i32` gets the low 32 of them right.
fn width(instruction: &Instruction, widths: &[u32], inputs: &[Operand]) -> Option<u32> {
    use Binary::*;
    let of = |register: u16| widths[usize::from(register)];
    let widest = instruction.operands().iter().map(|&operand| of(operand)).max().unwrap_or(0);
    let width = match *instruction {
        Instruction::Input(input) => stored_width(inputs[usize::from(input)].dtype)?,
        Instruction::Constant(value) => i64::BITS + 1 - value.cast::<i64>().unsigned_abs().leading_zeros(),
        // The low bits of these depend only on the low bits of their operands.
        Instruction::Unary(Unary::Neg, _) | Instruction::Binary(Add | Sub, _) => widest + 1,
        Instruction::Unary(Unary::BitNot | Unary::Detach, _) | Instruction::Binary(BitAnd | BitOr | BitXor, _) => {
            widest
        }
        Instruction::Unary(Unary::As(dtype), _) if dtype != DType::Bool => stored_width(dtype)?,
        Instruction::Binary(Mul, [a, b]) => of(a) + of(b),
        Instruction::Select([condition, ..]) if of(condition) <= i32::BITS => widest,
        // The rest need whole operands.
        _ if widest > i32::BITS => return None,
        Instruction::Unary(Unary::Sign | Unary::As(_), _) | Instruction::Binary(Eq | Ne | Lt | Le, _) => 2,
        Instruction::Unary(Unary::Abs, _) | Instruction::Binary(Div | FloorDiv, _) => widest + 1,
        Instruction::Binary(Max | Min | Mod | Rem, _) => widest,
        _ => return None,
    };
    Some(width.min(i64::BITS))
}

fn stored_width(dtype: DType) -> Option<u32> {
    match dtype {
        DType::Bool => Some(2),
        DType::I8 => Some(8),
        DType::U8 => Some(9),
        DType::I16 => Some(16),
        DType::U16 => Some(17),
        DType::I32 => Some(32),
        _ => None,
    }
}
