//! One step of a recurrent layer, and of its gradient (backpropagation through time): a product with the weight of the
//! hidden state, and one pass over the gates.

use std::array::from_fn;

use crate::gemm::thin::{Kernel, Strided};
use crate::gemm::{self, Epilogue, Matrix, Output, Packed, Rhs};
use crate::math::{sigmoid, tanh};
use crate::pool::{self, Disjoint, GRAIN};
use crate::simd::{Simd, dispatch, level};
use crate::{Aligned, Grid, Result};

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

impl Gates {
    /// How many numbers a step saves for its gradient, for each unit of the state. Elman's cell saves its output. An
    /// LSTM saves its gates and its old memory. A GRU saves its gates, the state's share of the candidate, and its old state.
    pub fn saved_per_unit(self) -> usize {
        if matches!(self, Self::Relu | Self::Tanh) { 1 } else { 5 }
    }
}

/// A layer in one direction. No size is zero.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    /// The kind of its cell.
    pub gates: Gates,
    /// The weight of the hidden state, with a row for each unit of each gate.
    pub weight: &'a [f32],
    /// The units of the state.
    pub size: usize,
    /// The examples of a step.
    pub batch: usize,
    /// The length of the sequence.
    pub steps: usize,
}

/// The states of each example, or their gradients. Only an LSTM has a memory.
#[expect(missing_docs, reason = "the names say it")]
pub struct States<'a> {
    pub hidden: &'a mut [f32],
    pub memory: &'a mut [f32],
}

impl<'a> Layer<'a> {
    /// The units of all the gates.
    fn units(&self) -> usize {
        self.weight.len() / self.size
    }

    fn weight(&self) -> Strided<'a, f32> {
        Strided::row_major(self.weight, self.units(), self.size)
    }

    /// Shows `run` the part of each array that belongs to one example, on all threads if there is enough to do.
    fn for_each_example<const N: usize>(&self, arrays: [&mut [f32]; N], run: impl Fn(usize, [&mut [f32]; N]) + Sync) {
        let lens = arrays.each_ref().map(|array| array.len() / self.batch);
        let arrays = arrays.map(Disjoint::new);
        let per_task = (GRAIN / 4).div_ceil(self.units());
        pool::for_each(self.batch.div_ceil(per_task), |task| {
            for example in task * per_task..self.batch.min((task + 1) * per_task) {
                // SAFETY: each example belongs to one task.
                run(example, from_fn(|at| unsafe { arrays[at].slice(example * lens[at], lens[at]) }));
            }
        });
    }
}

/// The product of each step's rows with one matrix.
struct Product<'a> {
    rows: usize,
    rhs: Strided<'a, f32>,
    thin: Option<Kernel>,
    packed: Option<Packed<f32>>,
    sums: Aligned<f32>,
}

impl<'a> Product<'a> {
    fn new(layer: &Layer, rhs: Strided<'a, f32>) -> Result<Self> {
        const MIN_STEPS_TO_PACK: usize = 16;
        let [(k, _), (n, _)] = rhs.axes;
        let is_long = layer.steps >= MIN_STEPS_TO_PACK;
        let thin = Kernel::choose([(layer.batch, k as isize), (k, 1)], rhs.axes).filter(|_| !is_long);
        let packed = (thin.is_none() && layer.steps > 1).then(|| Packed::new(1, |_| matrix(rhs))).transpose()?;
        Ok(Self { rows: layer.batch, rhs, thin, packed, sums: Aligned::zeroed(layer.batch * n)? })
    }

    fn of(&mut self, lhs: &[f32]) -> Result<&mut [f32]> {
        let [(k, _), (n, _)] = self.rhs.axes;
        if let Some(kernel) = self.thin {
            kernel.matmul(Strided::row_major(lhs, self.rows, k), self.rhs, &mut self.sums)?;
        } else {
            let rhs = match &self.packed {
                Some(packed) => Rhs::Packed(packed, 0),
                None => Rhs::Plain(&matrix(self.rhs)),
            };
            let out = Output::row_major(&mut self.sums, self.rows, n);
            gemm::matmul(&Matrix::row_major(lhs, self.rows, k), rhs, Epilogue::default(), out)?;
        }
        Ok(&mut self.sums)
    }
}

fn matrix(Strided { data, start, axes }: Strided<f32>) -> Matrix<f32> {
    Matrix::new(data, start, Grid::new([axes[0]]), Grid::new([axes[1]]))
}

/// The forward pass of a layer.
pub struct Forward<'a> {
    layer: Layer<'a>,
    bias: &'a [f32],
    product: Product<'a>,
}

impl<'a> Forward<'a> {
    /// Takes the bias of the hidden state too.
    pub fn new(layer: Layer<'a>, bias: &'a [f32]) -> Result<Self> {
        Ok(Self { layer, bias, product: Product::new(&layer, layer.weight().transposed())? })
    }

    /// Updates the states, from the projection of each example's input. `saved` is empty if no gradient will follow.
    pub fn step(&mut self, of_input: &[f32], states: &mut States, saved: &mut [f32]) -> Result {
        let Self { layer, bias, .. } = *self;
        let of_state = self.product.of(states.hidden)?;
        layer.for_each_example(
            [of_state, states.hidden, states.memory, saved],
            |example, [h, hidden, memory, saved]| {
                let x = &of_input[example * h.len()..][..h.len()];
                let (of_gates, of_states) = saved.split_at_mut(saved.len().min(h.len()));
                dispatch!(level(), simd => {
                    add(h, bias);
                    if !of_states.is_empty() {
                        match layer.gates {
                            Gates::Lstm => of_states.copy_from_slice(memory),
                            _ => {
                                of_states[..layer.size].copy_from_slice(&h[2 * layer.size..]);
                                of_states[layer.size..].copy_from_slice(hidden);
                            }
                        }
                    }
                    apply_gates(simd, layer.gates, x, h, States { hidden, memory });
                });
                of_gates.copy_from_slice(&h[..of_gates.len()]);
            },
        );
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

/// The first `N` parts of this length.
#[inline(always)]
fn parts<const N: usize>(values: &[f32], len: usize) -> [&[f32]; N] {
    from_fn(|part| &values[part * len..][..len])
}

#[inline(always)]
fn parts_mut<const N: usize>(mut values: &mut [f32], len: usize) -> [&mut [f32]; N] {
    from_fn(|_| values.split_off_mut(..len).expect("there is a part for each gate"))
}

/// Takes the projections of the input and of the state, and leaves the values of the gates in the latter.
#[inline(always)]
fn apply_gates<S: Simd>(simd: S, gates: Gates, x: &[f32], h: &mut [f32], States { hidden, memory }: States) {
    let size = hidden.len();
    match gates {
        Gates::Relu => {
            for (h, x) in h.iter_mut().zip(x) {
                *h = if x + *h <= 0.0 { 0.0 } else { x + *h };
            }
            hidden.copy_from_slice(h);
        }
        Gates::Tanh => {
            for (h, x) in h.iter_mut().zip(x) {
                *h = tanh(simd, x + *h);
            }
            hidden.copy_from_slice(h);
        }
        Gates::Gru => {
            add(&mut h[..2 * size], x);
            squash(simd, &mut h[..2 * size]);
            let [reset, update, candidate] = parts_mut(h, size);
            for ((candidate, x), reset) in candidate.iter_mut().zip(&x[2 * size..]).zip(&*reset) {
                *candidate = tanh(simd, x + reset * *candidate);
            }
            for ((hidden, candidate), update) in hidden.iter_mut().zip(&*candidate).zip(&*update) {
                *hidden = candidate + update * (*hidden - candidate);
            }
        }
        Gates::Lstm => {
            add(h, x);
            squash(simd, &mut h[..2 * size]);
            squash(simd, &mut h[3 * size..]);
            let [input, forget, candidate, output] = parts_mut(h, size);
            for (((memory, candidate), input), forget) in memory.iter_mut().zip(candidate).zip(&*input).zip(&*forget) {
                *candidate = tanh(simd, *candidate);
                *memory = forget * *memory + input * *candidate;
            }
            for ((hidden, memory), output) in hidden.iter_mut().zip(&*memory).zip(&*output) {
                *hidden = output * tanh(simd, *memory);
            }
        }
    }
}

/// The backward pass of a layer, which takes the steps in the opposite order.
pub struct Backward<'a> {
    layer: Layer<'a>,
    product: Product<'a>,
}

impl<'a> Backward<'a> {
    /// Packs the weight, if the sequence repays that.
    pub fn new(layer: Layer<'a>) -> Result<Self> {
        Ok(Self { layer, product: Product::new(&layer, layer.weight())? })
    }

    /// Takes the gradients of the states back over a step, whose output has the gradient `dy`. Writes that of the
    /// input's projection to `dx`, and for a GRU, where it differs, that of the state's projection to `dh`.
    pub fn step(&mut self, saved: &[f32], dy: &[f32], states: &mut States, dx: &mut [f32], dh: &mut [f32]) -> Result {
        let layer = self.layer;
        let saved_len = layer.size * layer.gates.saved_per_unit();
        layer.for_each_example([states.hidden, states.memory, dx, dh], |example, [hidden, memory, dx, dh]| {
            dispatch!(level(), simd => {
                add(hidden, &dy[example * layer.size..]);
                gate_gradients(simd, layer.gates, &saved[example * saved_len..], States { hidden, memory }, dx, dh)
            });
        });
        if layer.gates == Gates::Gru {
            add(states.hidden, self.product.of(dh)?);
        } else {
            states.hidden.copy_from_slice(self.product.of(dx)?);
        }
        Ok(())
    }
}

/// Leaves in `states` the gradients that reach the old states directly, and not through the weight.
#[inline(always)]
fn gate_gradients<S: Simd>(simd: S, gates: Gates, saved: &[f32], states: States, dx: &mut [f32], dh: &mut [f32]) {
    let States { hidden, memory } = states;
    let size = hidden.len();
    match gates {
        Gates::Relu => {
            for ((dx, &grad), &y) in dx.iter_mut().zip(&*hidden).zip(saved) {
                *dx = if y > 0.0 { grad } else { 0.0 };
            }
        }
        Gates::Tanh => {
            for ((dx, grad), y) in dx.iter_mut().zip(&*hidden).zip(saved) {
                *dx = grad * (1.0 - y * y);
            }
        }
        Gates::Gru => {
            let [reset, update, candidate, of_state, old] = parts(saved, size);
            let [d_reset, d_update, d_candidate] = parts_mut(dx, size);
            let [d_gates, d_of_state] =
                dh.get_disjoint_mut([0..2 * size, 2 * size..3 * size]).expect("a GRU has three gates");
            for at in 0..size {
                let grad = hidden[at];
                d_candidate[at] = grad * (1.0 - update[at]) * (1.0 - candidate[at] * candidate[at]);
                d_update[at] = grad * (old[at] - candidate[at]) * update[at] * (1.0 - update[at]);
                hidden[at] = grad * update[at];
            }
            for at in 0..size {
                d_reset[at] = d_candidate[at] * of_state[at] * reset[at] * (1.0 - reset[at]);
                d_of_state[at] = d_candidate[at] * reset[at];
            }
            d_gates.copy_from_slice(&dx[..2 * size]);
        }
        Gates::Lstm => {
            let [input, forget, candidate, output, old] = parts(saved, size);
            let [d_input, d_forget, d_candidate, d_output] = parts_mut(dx, size);
            let memory = &mut memory[..size];
            for at in 0..size {
                let squashed = tanh(simd, forget[at] * old[at] + input[at] * candidate[at]);
                d_output[at] = hidden[at] * squashed * output[at] * (1.0 - output[at]);
                memory[at] += hidden[at] * output[at] * (1.0 - squashed * squashed);
            }
            for at in 0..size {
                let grad = memory[at];
                d_input[at] = grad * candidate[at] * input[at] * (1.0 - input[at]);
                d_forget[at] = grad * old[at] * forget[at] * (1.0 - forget[at]);
                d_candidate[at] = grad * input[at] * (1.0 - candidate[at] * candidate[at]);
                memory[at] = grad * forget[at];
            }
        }
    }
}
