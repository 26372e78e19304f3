//! The fused recurrent layers.
//!
//! Only the GEMM with the previous state runs step by step. The GEMM with the inputs, and the gradient of every
//! weight, are each one GEMM over the whole sequence. Small steps that need no gradient run as one loop on the CPU.

use std::sync::{Arc, OnceLock};

use remx_kernels::recurrent;
use remx_tensor::ir::composite::{Gates, RnnCell};

use super::dropout::dropout;
use crate::host::is_for_cpu;
use crate::prelude::*;

#[derive(Choice, Clone, Copy, PartialEq)]
enum Cell {
    RnnRelu,
    RnnTanh,
    Lstm,
    Gru,
}

/// Runs a stack of recurrent layers over data of shape (steps, batch, features).
///
/// `parameters` is a vector: first the weights of each layer and direction (for the input, for the state, and for any
/// projection), then their biases (for the input and for the state). The gates of an LSTM are in the order input,
/// forget, candidate, output, and those of a GRU in the order reset, update, candidate.
#[derive(Attrs)]
#[op(
    "RNN",
    alias = "_npx_rnn",
    inputs(
        data,
        parameters,
        state,
        state_cell(when = self.mode == Cell::Lstm),
        sequence_length(when = self.use_sequence_length, dtype = Follows)
    ),
    outputs = if self.state_outputs { 1 + self.states() } else { 1 },
    output_names = ["output", "state_output", "statecell_output"]
)]
struct Rnn {
    /// The number of hidden units.
    state_size: usize,
    /// The number of layers.
    num_layers: usize,
    /// Each layer also reads the sequence backwards, and the two outputs are joined.
    #[attr(default = false)]
    bidirectional: bool,
    /// The kind of cell.
    mode: Cell,
    /// The dropout between layers in training.
    #[attr(default = 0.0)]
    p: f64,
    /// Also give the last states.
    #[attr(default = false)]
    state_outputs: bool,
    /// The size that an LSTM's output is projected to.
    projection_size: Option<usize>,
    /// The lowest value of an LSTM's cell state.
    lstm_state_clip_min: Option<f64>,
    /// The highest value of an LSTM's cell state.
    lstm_state_clip_max: Option<f64>,
    /// Clipping turns NaN into the lowest value.
    #[attr(default = false)]
    lstm_state_clip_nan: bool,
    /// Take the length of each sequence as an input. Beyond it the output is zero, and the state stays.
    #[attr(default = false)]
    use_sequence_length: bool,
}

/// The parameters of one layer in one direction.
struct Weights {
    input: Tensor,
    state: Tensor,
    projection: Option<Tensor>,
    input_bias: Tensor,
    state_bias: Tensor,
}

/// A linear map that is applied once at each step, and whose weight's gradient is one GEMM over all the steps.
struct Stepwise {
    weight: Tensor,
    bias: Option<Tensor>,
    /// Stand-ins for the results, through which their gradients are collected.
    collectors: Tensors,
    inputs: Vec<Tensor>,
    all_inputs: Arc<OnceLock<Tensor>>,
}

impl Stepwise {
    fn new(weight: &Tensor, bias: Option<&Tensor>, steps: usize, batch: usize) -> Result<Self> {
        let all_inputs = Arc::<OnceLock<Tensor>>::default();
        let rows = Tensor::zeros(weight.dtype(), &[steps * batch, weight.shape()[0]])?;
        let inputs = all_inputs.clone();
        let parameters: List<_> = [weight].into_iter().chain(bias).collect();
        let rows = rows.with_gradient(&parameters, Keep::Nothing, move |call| {
            let grad = call.grad(0)?;
            let inputs = if call.pass().differentiable { None } else { inputs.get() };
            let weight = inputs.map(|inputs| grad.t()?.matmul(inputs)).transpose()?;
            Ok(grads![weight, call.if_needed(1, || grad.sum_to(call.shape(1)))?])
        });
        let collectors = rows.split(0, vec![batch; steps])?;
        let inputs = vec![rows; steps];
        Ok(Self { weight: weight.clone(), bias: bias.map(Tensor::detach), collectors, inputs, all_inputs })
    }

    fn apply(&mut self, step: usize, x: &Tensor) -> Result<Tensor> {
        self.inputs[step] = x.detach();
        let y = x.detach().linear(&self.weight.detach(), self.bias.as_ref())?;
        Ok(y.with_gradient(&[x, &self.weight, &self.collectors[step]], Keep::Only(&[0, 1]), |call| {
            let grad = call.grad(0)?;
            // Higher orders need the weight's gradient to be linked to each step's input.
            let weight = call.pass().differentiable.then(|| grad.t()?.matmul(&call.input(0))).transpose()?;
            Ok(grads![call.if_needed(0, || grad.matmul(&call.input(1)))?, weight, grad])
        }))
    }

    fn finish(self) -> Result {
        if self.weight.requires_grad() && !self.inputs.is_empty() {
            let all = Tensor::concat(&self.inputs, 0)?;
            self.all_inputs.get_or_init(|| all);
        }
        Ok(())
    }
}

impl Rnn {
    fn directions(&self) -> usize {
        1 + usize::from(self.bidirectional)
    }

    fn states(&self) -> usize {
        1 + usize::from(self.mode == Cell::Lstm)
    }

    /// The features that one direction gives.
    fn width(&self) -> usize {
        self.projection_size.unwrap_or(self.state_size)
    }

    /// The units of all the gates of a cell.
    fn gate_units(&self) -> usize {
        match self.mode {
            Cell::RnnRelu | Cell::RnnTanh => self.state_size,
            Cell::Gru => 3 * self.state_size,
            Cell::Lstm => 4 * self.state_size,
        }
    }

    fn check(&self) -> Result {
        let sizes = [("state_size", self.state_size, 30), ("projection_size", self.width(), 30)];
        for (name, size, bits) in sizes.into_iter().chain([("num_layers", self.num_layers, 16)]) {
            ensure!((1..1 << bits).contains(&size), "{name} is {size}, but needs to be from 1 to 2^{bits}");
        }
        ensure!((0.0..=1.0).contains(&self.p), "p is {}, but needs to be from 0 to 1", self.p);
        let clips = self.lstm_state_clip_min.is_some() || self.lstm_state_clip_max.is_some();
        let is_plain = self.projection_size.is_none() && !clips;
        ensure!(is_plain || self.mode == Cell::Lstm, "projection and clipping are only for mode='lstm'");
        Ok(())
    }

    /// The shapes in the vector of parameters, in order.
    fn parameter_shapes(&self, features: usize) -> Vec<Dims> {
        let cells = self.num_layers * self.directions();
        let units = self.gate_units();
        let weights = (0..cells).flat_map(|cell| {
            let features = if cell < self.directions() { features } else { self.directions() * self.width() };
            let projection = self.projection_size.map(|size| smallvec![size, self.state_size]);
            [smallvec![units, features], smallvec![units, self.width()]].into_iter().chain(projection)
        });
        weights.chain(vec![smallvec![units]; 2 * cells]).collect()
    }

    fn unpack(&self, parameters: &Tensor, features: usize) -> Result<Vec<Weights>> {
        let shapes = self.parameter_shapes(features);
        let cells = self.num_layers * self.directions();
        let parts = parameters.split(0, shapes.iter().map(|shape| shape.iter().product()))?;
        let parts = parts.iter().zip(&shapes).map(|(part, shape)| part.reshape(shape)).collect::<Result<Vec<_>>>()?;
        let (weights, biases) = parts.split_at(parts.len() - 2 * cells);
        let cells = weights.chunks(weights.len() / cells).zip(biases.chunks(2)).map(|(weights, biases)| Weights {
            input: weights[0].clone(),
            state: weights[1].clone(),
            projection: weights.get(2).cloned(),
            input_bias: biases[0].clone(),
            state_bias: biases[1].clone(),
        });
        Ok(cells.collect())
    }

    fn cell(&self) -> RnnCell {
        RnnCell {
            gates: match self.mode {
                Cell::RnnRelu => Gates::Relu,
                Cell::RnnTanh => Gates::Tanh,
                Cell::Lstm => Gates::Lstm,
                Cell::Gru => Gates::Gru,
            },
            clip_min: self.lstm_state_clip_min.unwrap_or(f64::NEG_INFINITY),
            clip_max: self.lstm_state_clip_max.unwrap_or(f64::INFINITY),
            clip_nan: self.lstm_state_clip_nan && self.lstm_state_clip_min.is_some(),
        }
    }

    /// Whether [`Self::sweep_in_one_loop`] applies, and launching each step's kernels would take longer than they run.
    fn runs_as_one_loop(&self, of_inputs: &Tensor, weights: &Weights, states: &Tensors) -> bool {
        const MAX_GATES: usize = 1 << 11;
        let batch = states[0].shape()[0];
        let is_small = batch == 1 || (batch * self.gate_units() <= MAX_GATES && self.state_size <= 128);
        let clips = self.lstm_state_clip_min.is_some() || self.lstm_state_clip_max.is_some();
        let is_plain = weights.projection.is_none() && !clips && of_inputs.dtype() == DType::F32;
        let mut operands = [of_inputs, &weights.state, &weights.state_bias].into_iter().chain(states);
        is_small && is_plain && is_for_cpu() && !operands.any(Tensor::requires_grad)
    }

    /// [`Self::sweep`] as a host step, from the projections of the inputs. It has no gradient.
    fn sweep_in_one_loop(
        &self,
        of_inputs: &Tensor,
        weights: &Weights,
        states: &mut Tensors,
        backwards: bool,
    ) -> Result<Tensor> {
        let [steps, batch, _] = of_inputs.dims("data")?;
        let gates = match self.mode {
            Cell::RnnRelu => recurrent::Gates::Relu,
            Cell::RnnTanh => recurrent::Gates::Tanh,
            Cell::Lstm => recurrent::Gates::Lstm,
            Cell::Gru => recurrent::Gates::Gru,
        };
        let shape = [steps, batch, self.state_size];
        let inputs: Vec<_> = [of_inputs, &weights.state, &weights.state_bias].into_iter().chain(&*states).collect();
        let mut outputs = vec![(DType::F32, &shape[1..]); states.len()];
        outputs.push((DType::F32, &shape[..]));
        *states = Tensor::host("rnn_layer", (gates, backwards), &inputs, &outputs, run_steps)?;
        Ok(states.remove(self.states()))
    }

    /// Runs one layer in one direction. `running` says which sequences have not ended at each step.
    fn sweep(
        &self,
        x: &Tensor,
        weights: &Weights,
        states: &mut Tensors,
        running: Option<&Tensor>,
        backwards: bool,
    ) -> Result<Tensor> {
        let [steps, batch, _] = x.dims("data")?;
        if steps * batch == 0 {
            return Tensor::zeros(x.dtype(), &[steps, batch, self.width()]);
        }
        let of_inputs = x.merge_axes(0..2)?.linear(&weights.input, Some(&weights.input_bias))?;
        if running.is_none() && self.runs_as_one_loop(&of_inputs, weights, states) {
            return self.sweep_in_one_loop(&of_inputs.replace_axes(0..1, &[steps, batch])?, weights, states, backwards);
        }
        let of_inputs = of_inputs.split(0, vec![batch; steps])?;
        let mut recurrence = Stepwise::new(&weights.state, Some(&weights.state_bias), steps, batch)?;
        let projection = weights.projection.as_ref().map(|weight| Stepwise::new(weight, None, steps, batch));
        let mut projection = projection.transpose()?;
        let mut outputs = vec![states[0].clone(); steps];
        for step in (0..steps).map(|count| if backwards { steps - 1 - count } else { count }) {
            interrupt::check()?;
            let mut next = of_inputs[step].rnn_cell(&recurrence.apply(step, &states[0])?, states, self.cell())?;
            if let Some(projection) = &mut projection {
                next[0] = projection.apply(step, &next[0])?;
            }
            if let Some(running) = running {
                let running = running.narrow(0, step, 1)?.squeeze(0)?;
                for (new, old) in next.iter_mut().zip(&*states) {
                    *new = map([new, old, &running], |[new, old, running]| running.select(new, old))?;
                }
            }
            outputs[step] = next[0].clone();
            *states = next;
        }
        [recurrence].into_iter().chain(projection).try_for_each(Stepwise::finish)?;
        let y = Tensor::concat(&outputs, 0)?.replace_axes(0..1, &[steps, batch])?;
        running.map_or(Ok(y.clone()), |running| y.zip(running, |y, running| running.select(y, 0.0)))
    }
}

/// Takes the projections of the inputs, the weight and the bias for the state, and the states. Gives the last states,
/// and then the output of every step.
fn run_steps(&(gates, backwards): &(recurrent::Gates, bool), inputs: &[Operand], outputs: &mut [Output]) -> Result {
    let [steps, batch, units] = std::array::from_fn(|axis| inputs[0].shape()[axis]);
    let (states, y) = outputs.split_at_mut(outputs.len() - 1);
    for (state, first) in states.iter_mut().zip(&inputs[3..]) {
        state.values::<f32>().copy_from_slice(first.values());
    }
    let (hidden, memory) = states.split_at_mut(1);
    let mut cell = recurrent::Cell {
        gates,
        weight: inputs[1].values(),
        bias: inputs[2].values(),
        hidden: hidden[0].values(),
        memory: memory.first_mut().map(Output::values).unwrap_or_default(),
        scratch: &mut fallible::filled(0.0, batch * units)?,
    };
    let of_inputs = inputs[0].values::<f32>();
    let y = y[0].values::<f32>();
    for step in (0..steps).map(|count| if backwards { steps - 1 - count } else { count }) {
        interrupt::check()?;
        cell.step(&of_inputs[step * batch * units..][..batch * units])?;
        y[step * cell.hidden.len()..][..cell.hidden.len()].copy_from_slice(cell.hidden);
    }
    Ok(())
}

impl Operator for Rnn {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [steps, _, features] = args[0].dims("data")?;
        let first = &args[2..2 + self.states()];
        first.iter().chain([&args[1]]).try_for_each(|other| args[0].check_same_dtype(other))?;
        let cells = self.unpack(&args[1].to_real()?, features)?;
        let first = first.iter().map(|state| state.to_real()?.split(0, vec![1; cells.len()]));
        let mut states = first.collect::<Result<Vec<_>>>()?;
        let running = args.get(2 + self.states()).map(|lengths| {
            let at = Tensor::iota(steps)?.along(0, 3)?;
            let lengths = lengths.detach().cast(DType::I64)?.along(1, 3)?;
            map_to(DType::Bool, [&at, &lengths], |[at, length]| at.lt(length))
        });
        let running = running.transpose()?;
        let mut x = args[0].to_real()?;
        for layer in 0..self.num_layers {
            if layer > 0 && self.p > 0.0 && args.mode.training {
                x = dropout(&x, self.p, x.shape())?;
            }
            let mut outputs = Tensors::new();
            for direction in 0..self.directions() {
                let cell = layer * self.directions() + direction;
                let mut own = states.iter().map(|all| all[cell].squeeze(0)).collect::<Result<_>>()?;
                outputs.push(self.sweep(&x, &cells[cell], &mut own, running.as_ref(), direction == 1)?);
                states.iter_mut().zip(own).for_each(|(all, last)| all[cell] = last);
            }
            x = Tensor::concat(&outputs, 2)?;
        }
        let last = states.iter().take(self.outputs() - 1).map(|states| Tensor::stack(states, 0));
        [Ok(x)].into_iter().chain(last).map(|output| output?.cast(args[0].dtype())).collect()
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        self.check()?;
        facts.require(0, Partial::of_rank(3))?;
        let data = facts.input(0);
        let cells = Some(self.num_layers * self.directions());
        let size = |shape: &Dims| shape.iter().fold(1_usize, |size, &len| size.saturating_mul(len));
        let total = |features| self.parameter_shapes(features).iter().map(size).fold(0, usize::saturating_add);
        facts.require(1, [data.dim(2).map(total)])?;
        for (state, len) in [self.width(), self.state_size].into_iter().enumerate().take(self.states()) {
            facts.require(2 + state, [cells, data.dim(1), Some(len)])?;
            facts.produce(1 + state, [cells, data.dim(1), Some(len)])?;
        }
        facts.require(2 + self.states(), [data.dim(1)])?;
        facts.produce(0, data.with(2, Some(self.directions() * self.width())))
    }
}
