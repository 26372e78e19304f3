//! Runs a program on every element, in one pass over memory.

use std::mem::MaybeUninit;

use remx_ir::program::{Binary, Instruction, Register, Unary};
use remx_ir::{DType, Program, Result, with_element};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::simd::{dispatch, level};
use remx_runtime::{Operand, Output};
use smallvec::SmallVec;

use crate::convert::convert;
use crate::interpreter::{BLOCK, Interpreter};
use crate::lanes::{self, Lane};
use crate::narrow::fits_i32;
use crate::space::Space;

/// The most instructions of a program that can run without an interpreter.
const MAX_TINY_INSTRUCTIONS: usize = 8;

/// Computes in the type `wide`. An output's buffer may be longer than its layout.
#[inline]
pub fn run(program: &Program, wide: DType, inputs: &[Operand], outputs: &mut [Output]) -> Result {
    if outputs[0].layout.size() == 0 {
        return Ok(());
    }
    if wide == DType::I64 && outputs[0].layout.size() > BLOCK && fits_i32(program, inputs, outputs) {
        return run_blocks::<i32>(program, inputs, outputs);
    }
    with_wide!(wide, T => run_in::<T>(program, inputs, outputs))
}

fn run_in<T: Lane>(program: &Program, inputs: &[Operand], outputs: &mut [Output]) -> Result {
    if const { matches!(T::DTYPE, DType::F32) }
        && let [out] = outputs
        && is_tiny(program, inputs, out)
    {
        run_tiny(program, inputs, &mut out.buffer.as_mut_slice()[..out.layout.size()]);
        return Ok(());
    }
    run_blocks::<T>(program, inputs, outputs)
}

/// Whether a short program reads one block of `F32`, laid out as its result is. Setting up an interpreter would then
/// take several times as long as the arithmetic.
#[inline]
fn is_tiny(program: &Program, inputs: &[Operand], out: &Output) -> bool {
    let last = program.instructions.len() - 1;
    for input in inputs {
        if input.dtype != DType::F32 || !input.layout.matches(out.layout) {
            return false;
        }
    }
    last < MAX_TINY_INSTRUCTIONS
        && (usize::from(program.outputs[0]) == last && !program.instructions[last].operands().is_empty())
        && (out.dtype == DType::F32 && out.holds.is_none() && out.layout.size() <= BLOCK)
}

#[inline(always)]
fn run_tiny(program: &Program, inputs: &[Operand], out: &mut [f32]) {
    let mut scratch = [const { MaybeUninit::<[f32; BLOCK]>::uninit() }; MAX_TINY_INSTRUCTIONS];
    let mut values: [&[f32]; MAX_TINY_INSTRUCTIONS] = [&[]; MAX_TINY_INSTRUCTIONS];
    let len = out.len();
    for (at, (instruction, slot)) in program.instructions.iter().zip(&mut scratch).enumerate() {
        let slot = if at + 1 == program.instructions.len() { out.as_mut_ptr() } else { slot.as_mut_ptr().cast() };
        // SAFETY: each instruction has its own slot, which is written before it is read.
        let slot = unsafe { std::slice::from_raw_parts_mut(slot, len) };
        match *instruction {
            Instruction::Input(input) => {
                let input = &inputs[usize::from(input)];
                values[at] = &input.buffer.as_slice()[input.start..][..len];
                continue;
            }
            Instruction::Constant(value) => slot.fill(value.cast()),
            // Were the loop inside the dispatch, it would begin by loading the constants of every function.
            _ => {
                let read = |register: Register| values[usize::from(register)];
                dispatch!(level(), simd => lanes::compute(simd, instruction, read, slot));
            }
        }
        values[at] = slot;
    }
}

#[inline(never)]
fn run_blocks<T: Lane>(program: &Program, inputs: &[Operand], outputs: &mut [Output]) -> Result {
    let layout = outputs[0].layout;
    let space = Space::new(layout, inputs.iter().map(|input| input.layout).chain([layout]), BLOCK);
    assert!(outputs.iter().all(|out| out.buffer.bytes() >= layout.size() * out.dtype.size()));
    let outputs: SmallVec<[_; 2]> =
        outputs.iter_mut().map(|out| (out.dtype, out.holds, Disjoint::new(out.buffer.as_mut_slice::<u8>()))).collect();
    let outputs = &outputs[..];
    let count = space.count(|_| true);
    let work = layout.size().saturating_mul(weight(program));
    let per_task = if work < 2 * GRAIN { count } else { count.div_ceil(task_count(work)) };
    pool::try_for_each(count.div_ceil(per_task), |task| {
        let mut interpreter = Interpreter::<T>::new(program, inputs, &space, 0)?;
        for (index, (_, holds, bytes)) in outputs.iter().enumerate().filter(|(_, output)| output.0 == T::DTYPE) {
            holds.inspect(|&input| interpreter.read_in_place(input, index));
            interpreter.prefetcher.follow(inputs.len(), bytes.as_ptr().cast(), layout.size());
        }
        let own = task * per_task..count.min((task + 1) * per_task);
        space.visit(
            &space.origin(),
            own,
            |_| true,
            |block| {
                let offset = block.output_offset();
                let len = block.len();
                // A reference here would invalidate the interpreter's pointers to the same bytes.
                let part = |bytes: &Disjoint<u8>, size: usize| {
                    std::ptr::slice_from_raw_parts_mut(bytes.as_ptr().wrapping_add(offset * size), len * size)
                };
                for (index, (_, _, bytes)) in outputs.iter().enumerate().filter(|(_, output)| output.0 == T::DTYPE) {
                    // SAFETY: the outputs have no gaps, so that a block is a range of them, which no other task has.
                    unsafe { interpreter.set_destination(index, part(bytes, size_of::<T>()).cast(), len) };
                }
                interpreter.run(block);
                for (index, (dtype, _, bytes)) in outputs.iter().enumerate() {
                    let values = interpreter.output(index, block);
                    let to = part(bytes, dtype.size());
                    if !std::ptr::addr_eq(values, to) {
                        // SAFETY: as above, and the values lie elsewhere.
                        store(values, *dtype, unsafe { &mut *to });
                    }
                }
            },
        );
        Ok(())
    })
}

/// A few tasks for each thread, and as many for one as for another.
fn task_count(work: usize) -> usize {
    let threads = pool::available();
    let tasks = (work / GRAIN).min(8 * threads);
    if tasks > threads { tasks - tasks % threads } else { tasks }
}

/// How many times as long a program takes as a plain one does, such as a sum of two arrays.
fn weight(program: &Program) -> usize {
    use Binary::{Atan2, FloorDiv, Hypot, Mod, Pow, Rem};
    use Unary::*;
    let cost = |instruction: &Instruction| match instruction {
        Instruction::Constant(_) => 0,
        Instruction::Unary(Neg | Abs | Sign | Sqrt | BitNot | As(_) | Detach, _) => 1,
        Instruction::Unary(Floor | Ceil | Trunc | Round | RoundEven, _) => 1,
        Instruction::Unary(Exp | Expm1 | Log | Log1p | Tanh | Sigmoid | Erf, _) => 6,
        Instruction::Unary(..) | Instruction::Binary(Pow | Atan2 | Hypot | Rem | Mod | FloorDiv, _) => 18,
        _ => 1,
    };
    (program.instructions.iter().map(cost).sum::<usize>() / 6).max(1)
}

fn store<T: Lane>(values: &[T], dtype: DType, bytes: &mut [u8]) {
    with_element!(dtype, To => convert::<T, To>(values, bytemuck::cast_slice_mut(bytes)));
}
