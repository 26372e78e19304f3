//! One step of a recurrent layer on a few examples, as one kernel: the product with the state, and then the gates.

use crate::Result;
use crate::gemm::thin::{Kernel, Strided};
use crate::math::{sigmoid, tanh};
use crate::simd::{Simd, dispatch, level};

/// The kind of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gates {
    /// Elman's cell with ReLU.
    Relu,
    /// Elman's cell with tanh.
    Tanh,
    /// Input, forget, candidate and output.
    Lstm,
    /// Reset, update and candidate.
    Gru,
}

/// A layer's cell, and its states for a batch that is not empty.
pub struct Cell<'a> {
    /// Its kind.
    pub gates: Gates,
    /// The weight for the hidden state, with a row for each unit of each gate.
    pub weight: &'a [f32],
    /// The bias for the hidden state.
    pub bias: &'a [f32],
    /// The hidden state of each example.
    pub hidden: &'a mut [f32],
    /// The cell state of each example, which only an LSTM has.
    pub memory: &'a mut [f32],
    /// Room for each unit of each gate of each example.
    pub scratch: &'a mut [f32],
}

impl Cell<'_> {
    /// Updates the states, from the projection of each example's input.
    pub fn step(&mut self, of_input: &[f32]) -> Result {
        let units = self.bias.len();
        let size = self.weight.len() / units;
        let states = Strided::row_major(&*self.hidden, self.hidden.len() / size, size);
        Kernel::Dot.matmul(states, Strided::row_major(self.weight, units, size).transposed(), self.scratch)?;
        let examples = self.scratch.chunks_mut(units).zip(of_input.chunks(units)).zip(self.hidden.chunks_mut(size));
        let mut memories = self.memory.chunks_mut(size);
        for ((of_state, of_input), hidden) in examples {
            let memory = memories.next().unwrap_or_default();
            dispatch!(level(), simd => {
                add(of_state, self.bias);
                apply_gates(simd, self.gates, of_input, of_state, hidden, memory)
            });
        }
        Ok(())
    }
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

#[inline(always)]
fn squash<S: Simd>(simd: S, gates: &mut [f32]) {
    for gate in gates {
        *gate = sigmoid(simd, *gate);
    }
}

#[inline(always)]
fn apply_gates<S: Simd>(simd: S, gates: Gates, x: &[f32], h: &mut [f32], hidden: &mut [f32], memory: &mut [f32]) {
    let size = hidden.len();
    match gates {
        Gates::Relu => {
            for ((hidden, x), h) in hidden.iter_mut().zip(x).zip(&*h) {
                *hidden = if x + h <= 0.0 { 0.0 } else { x + h };
            }
        }
        Gates::Tanh => {
            for ((hidden, x), h) in hidden.iter_mut().zip(x).zip(&*h) {
                *hidden = tanh(simd, x + h);
            }
        }
        Gates::Gru => {
            add(&mut h[..2 * size], x);
            squash(simd, &mut h[..2 * size]);
            let [reset, update, h_new, x_new] =
                [&h[..size], &h[size..][..size], &h[2 * size..][..size], &x[2 * size..][..size]];
            for at in 0..size {
                let candidate = tanh(simd, x_new[at] + reset[at] * h_new[at]);
                hidden[at] = candidate + update[at] * (hidden[at] - candidate);
            }
        }
        Gates::Lstm => {
            add(h, x);
            squash(simd, &mut h[..2 * size]);
            squash(simd, &mut h[3 * size..]);
            let [input, forget, candidate, output] =
                [&h[..size], &h[size..][..size], &h[2 * size..][..size], &h[3 * size..][..size]];
            let memory = &mut memory[..size];
            for at in 0..size {
                memory[at] = forget[at] * memory[at] + input[at] * tanh(simd, candidate[at]);
            }
            for at in 0..size {
                hidden[at] = output[at] * tanh(simd, memory[at]);
            }
        }
    }
}
