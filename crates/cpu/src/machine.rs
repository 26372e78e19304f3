//! The interpreter of programs. Each instruction is a precompiled loop over a block, so that the cost of decoding it
//! is shared by hundreds of elements, and intermediate values never leave the first-level cache.

use std::slice;

use remx_base::program::Instruction;
use remx_base::{Element, Operand, Program, Result, with_element};
use remx_kernels::Aligned;
use remx_kernels::simd::{Simd, dispatch, level};
use smallvec::{SmallVec, smallvec};

use crate::lanes::{self, Lane};
use crate::lookahead::Lookahead;
use crate::space::{Block, Space};

/// The elements of a block. A few blocks of `f32` fit the first-level cache together.
pub const BLOCK: usize = 512;

/// The state of one instruction.
#[derive(Clone, Copy)]
struct Cell<T> {
    /// Where the result is computed.
    home: *mut T,
    /// Where the result is: at home, or in an input that can be read as it lies.
    value: *const T,
    /// For an input, the offset and the length of the block that is at home. A broadcast block is loaded once.
    loaded: (isize, usize),
    /// For an input, whether the caller gives each block.
    supplied: bool,
}

/// The instruction of an input that lies where an output goes.
struct Supply {
    output: usize,
    at: usize,
    copies: bool,
}

pub struct Machine<'a, T: Lane> {
    program: &'a Program,
    inputs: &'a [Operand<'a>],
    space: &'a Space,
    cells: SmallVec<[Cell<T>; 8]>,
    supplies: SmallVec<[Supply; 2]>,
    pub lookahead: Lookahead<T>,
    _scratch: Aligned<T>,
}

impl<'a, T: Lane> Machine<'a, T> {
    #[inline]
    pub fn new(program: &'a Program, inputs: &'a [Operand<'a>], space: &'a Space) -> Result<Self> {
        let (homes, count) = assign_homes(program);
        let len = (space.rows().block * space.columns().block).next_multiple_of(16);
        let mut scratch = Aligned::<T>::for_overwrite(count * len)?;
        let start = scratch.as_mut_ptr();
        let cell = |(instruction, &home): (&Instruction, &u16)| {
            let home = start.wrapping_add(usize::from(home) * len);
            if let Instruction::Constant(value) = instruction {
                // SAFETY: each home is `len` elements of the scratch space.
                unsafe { slice::from_raw_parts_mut(home, len) }.fill(value.cast());
            }
            Cell { home, value: home.cast_const(), loaded: (0, 0), supplied: false }
        };
        let cells = program.instructions.iter().zip(&homes).map(cell).collect();
        let mut lookahead = Lookahead::default();
        for (index, input) in inputs.iter().enumerate() {
            if input.dtype == T::DTYPE && space.columns().strides[index] == 1 {
                let data = input.buffer.as_slice::<T>();
                lookahead.follow(
                    program,
                    space,
                    index,
                    data.as_ptr().wrapping_add(input.start),
                    input.layout.size().min(data.len()),
                );
            }
        }
        Ok(Self { program, inputs, space, cells, supplies: SmallVec::new(), lookahead, _scratch: scratch })
    }

    /// Takes an input from the block that an output is about to be written over. It is copied only if it is still needed
    /// by then.
    pub fn supply(&mut self, input: usize, output: usize) {
        let is_input = |instruction: &Instruction| *instruction == Instruction::Input(input as u16);
        if let Some(at) = self.program.instructions.iter().position(is_input) {
            let copies = self.program.done_with(input) > usize::from(self.program.outputs[output]);
            self.cells[at].supplied = true;
            self.supplies.push(Supply { output, at, copies });
        }
    }

    /// Has an output computed straight into `to`, if an instruction computes it.
    ///
    /// # Safety
    /// `to` must be exclusive, and valid for the `len` elements of the next block until its outputs have been read.
    #[inline]
    pub unsafe fn direct(&mut self, output: usize, to: *mut T, len: usize) {
        for supply in self.supplies.iter().filter(|supply| supply.output == output) {
            let cell = &mut self.cells[supply.at];
            match supply.copies {
                // SAFETY: the caller's promise, and a home holds a whole block.
                true => unsafe { cell.home.copy_from_nonoverlapping(to, len) },
                false => cell.value = to,
            }
        }
        let at = usize::from(self.program.outputs[output]);
        if !self.program.instructions[at].operands().is_empty() {
            (self.cells[at].home, self.cells[at].value) = (to, to);
        }
    }

    /// An output of the block that ran last.
    #[inline]
    pub fn output(&self, output: usize, block: &Block) -> &[T] {
        // SAFETY: `run` left a whole block behind each output.
        unsafe { slice::from_raw_parts(self.cells[usize::from(self.program.outputs[output])].value, block.len()) }
    }

    pub fn run(&mut self, block: &Block) {
        dispatch!(level(), simd => self.interpret(simd, block));
    }

    #[inline(always)]
    fn interpret<S: Simd>(&mut self, simd: S, block: &Block) {
        let len = block.len();
        self.lookahead.start(block);
        let (cells, offsets) = (&mut self.cells[..], &block.offsets[..]);
        let (down, across) = (&self.space.rows().strides[..], &self.space.columns().strides[..]);
        for (at, instruction) in self.program.instructions.iter().enumerate() {
            let (before, [cell, ..]) = cells.split_at_mut(at) else { return };
            // SAFETY: earlier values hold a whole block.
            let read = |register: u16| unsafe { slice::from_raw_parts(before[usize::from(register)].value, len) };
            // SAFETY: a home holds a whole block, and no value that is still needed lives there.
            let out = unsafe { slice::from_raw_parts_mut(cell.home, len) };
            match *instruction {
                Instruction::Input(_) if cell.supplied => {}
                Instruction::Input(index) => {
                    let index = usize::from(index);
                    let input = &self.inputs[index];
                    let start = input.start as isize + offsets[index];
                    let strides = [down[index], across[index]];
                    let adjacent = strides[1] == 1 && (block.rows == 1 || strides[0] == block.columns as isize);
                    if input.dtype == T::DTYPE && (adjacent || len == 1) {
                        cell.value = input.buffer.as_slice::<T>()[start as usize..][..len].as_ptr();
                        continue;
                    }
                    if cell.loaded.0 != start || cell.loaded.1 < len {
                        match input.dtype == T::DTYPE {
                            true => load::<T, T>(input.buffer.as_slice(), start, strides, block.columns, out),
                            false => convert(input, start, strides, block.columns, out),
                        }
                        cell.loaded = (start, len);
                    }
                    cell.value = cell.home;
                }
                Instruction::Constant(_) => {}
                _ => {
                    self.lookahead.fetch_share();
                    lanes::compute(simd, instruction, read, out);
                }
            }
        }
    }
}

#[inline(never)]
fn convert<T: Lane>(input: &Operand, start: isize, strides: [isize; 2], columns: usize, out: &mut [T]) {
    with_element!(input.dtype, From => load::<From, T>(input.buffer.as_slice(), start, strides, columns, out));
}

#[inline(always)]
fn load<From: Element, T: Lane>(data: &[From], mut start: isize, strides: [isize; 2], columns: usize, out: &mut [T]) {
    for row in out.chunks_exact_mut(columns) {
        match strides[1] {
            0 => row.fill(data[start as usize].cast()),
            1 => row.iter_mut().zip(&data[start as usize..][..columns]).for_each(|(to, from)| *to = from.cast()),
            step => row.iter_mut().zip(0..).for_each(|(to, i)| *to = data[(start + i * step) as usize].cast()),
        }
        start += strides[0];
    }
}

/// Gives each instruction a block of scratch space, and counts the blocks. An intermediate value's block is used again
/// after its last reader. Inputs and constants keep theirs, which may serve the next block as well.
#[inline]
fn assign_homes(program: &Program) -> (SmallVec<[u16; 16]>, usize) {
    let instructions = &program.instructions;
    if instructions.len() <= 4 {
        return ((0..instructions.len() as u16).collect(), instructions.len());
    }
    let mut last_read: SmallVec<[usize; 32]> = smallvec![usize::MAX; instructions.len()];
    for (at, instruction) in instructions.iter().enumerate() {
        instruction.operands().iter().for_each(|&operand| last_read[usize::from(operand)] = at);
    }
    program.outputs.iter().for_each(|&output| last_read[usize::from(output)] = usize::MAX);
    let (mut homes, mut free, mut count) = (SmallVec::<[u16; 16]>::new(), SmallVec::<[u16; 16]>::new(), 0);
    for (at, instruction) in instructions.iter().enumerate() {
        let reused = if instruction.operands().is_empty() { None } else { free.pop() };
        homes.push(reused.unwrap_or(count));
        count += u16::from(reused.is_none());
        for operand in instruction.operands().iter().map(|&operand| usize::from(operand)) {
            if last_read[operand] == at && !instructions[operand].operands().is_empty() {
                last_read[operand] = usize::MAX;
                free.push(homes[operand]);
            }
        }
    }
    (homes, count.into())
}
