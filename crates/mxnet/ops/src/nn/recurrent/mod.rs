//! The fused recurrent layers.
//!
//! Only the GEMM with the previous state runs step by step. The GEMM with the inputs, and the gradient of every
//! weight, are each one GEMM over the whole sequence. The steps are [tensor code](stepwise), or on the CPU a
//! [single loop](fused).

mod fused;
mod stepwise;

use remx_tensor::ir::composite::{Gates, RnnCell};

use super::dropout::dropout;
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

/// The recurrent part of one layer in one direction.
struct Sweep {
    cell: RnnCell,
    backwards: bool,
    /// The projections of the inputs, of shape (steps, batch, gates × units).
    of_inputs: Tensor,
    /// The weight and the bias of the hidden state.
    weight: Tensor,
    bias: Tensor,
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
        let sweep = Sweep {
            cell: self.cell(),
            backwards,
            of_inputs: of_inputs.replace_axes(0..1, &[steps, batch])?,
            weight: weights.state.clone(),
            bias: weights.state_bias.clone(),
        };
        if running.is_none() && weights.projection.is_none() && fused::is_applicable(&sweep) {
            return fused::run(&sweep, states);
        }
        stepwise::run(&sweep, states, weights.projection.as_ref(), running)
    }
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
