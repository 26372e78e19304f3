//! The interpreter of programs. Each instruction is a precompiled loop over a block, so that the cost of decoding it
//! is shared by hundreds of elements, and intermediate values never leave the L1 cache.

use std::slice;

use bytemuck::{cast_slice, cast_slice_mut};
use remx_ir::program::{Binary, Instruction, Register};
use remx_ir::{DType, Element, Program, Result, with_element};
use remx_kernels::in_place::{self, Arithmetic};
use remx_kernels::simd::{MAX_LANES, Simd, dispatch, level};
use remx_kernels::{Aligned, vectorized};
use remx_runtime::Operand;
use smallvec::{SmallVec, smallvec};

use crate::convert::convert;
use crate::lanes::{self, Lane};
use crate::prefetch::Prefetcher;
use crate::space::{Block, Space};
use crate::superinstructions::{self, Step};

/// The elements of a block. A few blocks of `f32` fit the L1 cache together.
pub const BLOCK: usize = 512;

/// The state of one instruction.
#[derive(Clone, Copy)]
struct RegisterState<T> {
    /// Where the result is computed.
    slot: *mut T,
    /// Where the result is: in its slot, or in an input that can be read as it lies.
    value: *const T,
}

/// An input that is read from its operand.
struct Source<'a, T> {
    register: usize,
    operand: usize,
    /// The operand's buffer, or nothing if that has another type.
    data: &'a [T],
    start: isize,
    /// Down the rows of a block, and across its columns.
    strides: [isize; 2],
    /// The offset and the length of the block that is in the slot. A broadcast block is loaded once.
    loaded: (isize, usize),
}

/// An input that lies where an output goes.
struct InPlaceInput {
    register: usize,
    output: usize,
    copies: bool,
}

pub struct Interpreter<'a, T: Lane> {
    program: &'a Program,
    /// Empty if every step is plain.
    steps: Vec<Step>,
    inputs: &'a [Operand<'a>],
    registers: SmallVec<[RegisterState<T>; 16]>,
    sources: SmallVec<[Source<'a, T>; 4]>,
    in_place_inputs: SmallVec<[InPlaceInput; 2]>,
    pub prefetcher: Prefetcher<T>,
    _scratch: Aligned<T>,
}

impl<'a, T: Lane> Interpreter<'a, T> {
    /// The caller takes `more_shares` of the [`Prefetcher`] after each block.
    #[inline]
    pub fn new(program: &'a Program, inputs: &'a [Operand<'a>], space: &Space, more_shares: usize) -> Result<Self> {
        let (slots, count) = assign_slots(program);
        let len = (space.rows().block * space.columns().block).next_multiple_of(16);
        // SAFETY: an instruction writes its block before any later one reads it.
        let mut scratch = unsafe { Aligned::<T>::uninit(count * len) }?;
        let is_worth_fusing = T::DTYPE == DType::F32 && space.count(|_| true) > 1;
        let steps = if is_worth_fusing { superinstructions::fuse(program) } else { Vec::new() };
        let mut registers = SmallVec::new();
        let mut sources = SmallVec::<[Source<T>; 4]>::new();
        let mut shares = more_shares;
        let start = scratch.as_mut_ptr();
        for (register, (instruction, &slot)) in program.instructions.iter().zip(&slots).enumerate() {
            let slot = start.wrapping_add(usize::from(slot) * len);
            registers.push(RegisterState { slot, value: slot.cast_const() });
            match *instruction {
                // SAFETY: each slot is `len` elements of the scratch space.
                Instruction::Constant(value) => unsafe { slice::from_raw_parts_mut(slot, len) }.fill(value.cast()),
                Instruction::Input(operand) => {
                    let operand = usize::from(operand);
                    let input = &inputs[operand];
                    let data = if input.dtype == T::DTYPE { input.buffer.as_slice() } else { &[] };
                    let strides = [space.rows(), space.columns()].map(|axis| axis.strides[operand]);
                    sources.push(Source {
                        register,
                        operand,
                        data,
                        start: input.start as isize,
                        strides,
                        loaded: (0, 0),
                    });
                }
                _ => shares += usize::from(steps.get(register) != Some(&Step::Absorbed)),
            }
        }
        // A single pass reads without a pause, and prefetching would only add a third to its time.
        let mut prefetcher = Prefetcher::new(len, if shares == 1 && more_shares == 0 { 0 } else { shares });
        for &Source { operand, data, start, .. } in sources.iter().filter(|source| source.strides[1] == 1) {
            let size = inputs[operand].layout.size().min(data.len());
            prefetcher.follow(operand, data.as_ptr().wrapping_offset(start), size);
        }
        Ok(Self {
            program,
            steps,
            inputs,
            registers,
            sources,
            in_place_inputs: SmallVec::new(),
            prefetcher,
            _scratch: scratch,
        })
    }

    /// Takes an input from the block that an output is about to be written over. It is copied only if it is still
    /// needed by then.
    pub fn read_in_place(&mut self, input: usize, output: usize) {
        if let Some(at) = self.sources.iter().position(|source| source.operand == input) {
            let writer = usize::from(self.program.outputs[output]);
            let may_read_it = as_arithmetic::<T>(&self.program.instructions[writer]).is_some();
            let copies = self.program.done_with(input) > writer + usize::from(may_read_it);
            self.in_place_inputs.push(InPlaceInput { register: self.sources.remove(at).register, output, copies });
        }
    }

    /// Has an output computed straight into `to`, if an instruction computes it.
    ///
    /// # Safety
    /// `to` must be exclusive, and valid for the `len` elements of the next block until its outputs have been read.
    #[inline]
    pub unsafe fn set_destination(&mut self, output: usize, to: *mut T, len: usize) {
        for input in self.in_place_inputs.iter().filter(|input| input.output == output) {
            let register = &mut self.registers[input.register];
            match input.copies {
                // SAFETY: the caller's promise, and a slot holds a whole block.
                true => unsafe { register.slot.copy_from_nonoverlapping(to, len) },
                false => register.value = to,
            }
        }
        let at = usize::from(self.program.outputs[output]);
        if !self.program.instructions[at].operands().is_empty() {
            self.registers[at] = RegisterState { slot: to, value: to };
        }
    }

    /// An output of the block that ran last.
    #[inline]
    pub fn output(&self, output: usize, block: &Block) -> &[T] {
        // SAFETY: `run` left a whole block behind each output.
        unsafe { slice::from_raw_parts(self.registers[usize::from(self.program.outputs[output])].value, block.len()) }
    }

    #[inline]
    pub fn run(&mut self, block: &Block) {
        let registers = &mut self.registers[..];
        let offsets = &block.offsets[..];
        let len = block.len();
        self.prefetcher.start(offsets);
        for source in &mut self.sources[..] {
            let register = &mut registers[source.register];
            let start = source.start + offsets[source.operand];
            let [down, across] = source.strides;
            let adjacent = len == 1 || (across == 1 && (block.rows == 1 || down == block.columns as isize));
            if adjacent && !source.data.is_empty() {
                register.value = source.data[start as usize..][..len].as_ptr();
                continue;
            }
            if source.loaded.0 != start || source.loaded.1 < len {
                // SAFETY: a slot holds a whole block.
                let slot = unsafe { slice::from_raw_parts_mut(register.slot, len) };
                load_block(&self.inputs[source.operand], start, source.strides, block.columns, slot);
                source.loaded = (start, len);
            }
            register.value = register.slot;
        }
        dispatch!(level(), simd => self.interpret(simd, len));
    }

    #[inline(always)]
    fn interpret<S: Simd>(&mut self, simd: S, len: usize) {
        let registers = &self.registers[..];
        for (at, (instruction, register)) in self.program.instructions.iter().zip(registers).enumerate() {
            let step = self.steps.get(at);
            if matches!(instruction, Instruction::Input(_) | Instruction::Constant(_))
                || matches!(step, Some(Step::Absorbed))
            {
                continue;
            }
            self.prefetcher.prefetch_share();
            if const { matches!(T::DTYPE, DType::F32) }
                && let Some(Step::Blend(blend)) = step
            {
                let factors = blend.factors.map(|factor| registers[usize::from(factor)].value.cast());
                // SAFETY: each holds a whole block, and blocks are the same or apart.
                unsafe { in_place::blend::<f32, S>(simd, blend.subtracts, factors, register.slot.cast(), len) };
                continue;
            }
            if let Some((op, operands)) = as_arithmetic::<T>(instruction) {
                let operands = operands.map(|operand| registers[usize::from(operand)].value.cast());
                // SAFETY: as above.
                unsafe { in_place::binary::<f32, S>(simd, op, operands, register.slot.cast(), len) };
                continue;
            }
            // SAFETY: the earlier values that a step reads hold a whole block.
            let read = |index: u16| unsafe { slice::from_raw_parts(registers[usize::from(index)].value, len) };
            // SAFETY: a slot holds a whole block, and no value that is still needed lives there.
            let out = unsafe { slice::from_raw_parts_mut(register.slot, len) };
            match step {
                Some(&Step::Rectify(rectifier, x)) => rectifier.apply(cast_slice(read(x)), cast_slice_mut(out)),
                _ => lanes::compute(simd, instruction, read, out),
            }
        }
    }
}

/// An instruction that can write over one of its operands, with those.
#[inline(always)]
fn as_arithmetic<T: Lane>(instruction: &Instruction) -> Option<(Arithmetic, [Register; 2])> {
    match *instruction {
        _ if const { !matches!(T::DTYPE, DType::F32) } => None,
        Instruction::Binary(Binary::Add, operands) => Some((Arithmetic::Add, operands)),
        Instruction::Binary(Binary::Sub, operands) => Some((Arithmetic::Sub, operands)),
        Instruction::Binary(Binary::Mul, operands) => Some((Arithmetic::Mul, operands)),
        _ => None,
    }
}

#[inline(never)]
fn load_block<T: Lane>(input: &Operand, start: isize, strides: [isize; 2], columns: usize, out: &mut [T]) {
    let is_one_run = strides[1] == 1 && (out.len() == columns || strides[0] == columns as isize);
    let columns = if is_one_run { out.len() } else { columns };
    match input.dtype == T::DTYPE {
        true => vectorized!(load::<T, T>(input.buffer.as_slice(), start, strides, columns, out)),
        false => with_element!(input.dtype, From => {
            load::<From, T>(input.buffer.as_slice(), start, strides, columns, out)
        }),
    }
}

#[inline(always)]
fn load<From: Element, T: Lane>(data: &[From], mut start: isize, strides: [isize; 2], columns: usize, out: &mut [T]) {
    for row in out.chunks_exact_mut(columns) {
        match strides[1] {
            0 => row.fill(data[start as usize].cast()),
            1 if From::DTYPE != T::DTYPE && columns >= MAX_LANES => convert(&data[start as usize..], row),
            1 => row.iter_mut().zip(&data[start as usize..][..columns]).for_each(|(to, from)| *to = from.cast()),
            step => row.iter_mut().zip(0..).for_each(|(to, i)| *to = data[(start + i * step) as usize].cast()),
        }
        start += strides[0];
    }
}

/// Gives each instruction a block of scratch space, and counts the blocks. An intermediate value's block is used again
/// after its last reader. Inputs and constants keep theirs, which may serve the next block as well.
#[inline]
fn assign_slots(program: &Program) -> (SmallVec<[u16; 16]>, usize) {
    let instructions = &program.instructions;
    if instructions.len() <= 4 {
        return ((0..instructions.len() as u16).collect(), instructions.len());
    }
    let mut last_read: SmallVec<[usize; 32]> = smallvec![usize::MAX; instructions.len()];
    for (at, instruction) in instructions.iter().enumerate() {
        instruction.operands().iter().for_each(|&operand| last_read[usize::from(operand)] = at);
    }
    program.outputs.iter().for_each(|&output| last_read[usize::from(output)] = usize::MAX);
    let mut slots = SmallVec::<[u16; 16]>::new();
    let mut free = SmallVec::<[u16; 16]>::new();
    let mut count = 0;
    for (at, instruction) in instructions.iter().enumerate() {
        let reused = if instruction.operands().is_empty() { None } else { free.pop() };
        slots.push(reused.unwrap_or(count));
        count += u16::from(reused.is_none());
        for operand in instruction.operands().iter().map(|&operand| usize::from(operand)) {
            if last_read[operand] == at && !instructions[operand].operands().is_empty() {
                last_read[operand] = usize::MAX;
                free.push(slots[operand]);
            }
        }
    }
    (slots, count.into())
}
