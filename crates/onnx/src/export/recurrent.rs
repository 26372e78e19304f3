//! The stand-in for `RNN`, whose trace does not grow with the number of steps.
//!
//! A plain layer is one `LSTM`, `GRU` or `RNN` node, and any other is a `Loop`. Those nodes have no projection and do
//! not clip the cell's state, they leave open what follows the end of a sequence, and ONNX Runtime lacks them in `F64`.

use remx_tensor::ir::composite::{Gates, RnnCell};
use remx_tensor::operator::Table;
use remx_tensor::{Args, Attrs, DType, Op, Outputs, Result, Tensor, Tensors, invalid, map, map_to};

use super::builder::{Builder, Value};
use super::control::{begin_loop, end_loop};
use super::exporter::Part;
use super::model::Attr;
use super::rewrite::marker;

/// The attributes of `RNN` that matter in inference.
#[derive(Attrs)]
struct Stack {
    state_size: usize,
    num_layers: usize,
    #[attr(default = false)]
    bidirectional: bool,
    mode: String,
    projection_size: Option<usize>,
    lstm_state_clip_min: Option<f64>,
    lstm_state_clip_max: Option<f64>,
    #[attr(default = false)]
    lstm_state_clip_nan: bool,
}

/// One direction of one layer. The pairs are for the input and for the state.
struct Direction {
    weights: [Tensor; 2],
    projection: Option<Tensor>,
    biases: [Tensor; 2],
}

pub fn lower(op: &Op, args: &Args) -> Result<Outputs> {
    let stack = Stack::read(op.attrs())?;
    let cell = stack.cell()?;
    let count = 1 + usize::from(cell.gates == Gates::Lstm);
    args[1..2 + count].iter().try_for_each(|other| args[0].check_same_dtype(other))?;
    let mut x = args[0].to_real()?;
    let [steps, _, features] = x.dims("data")?;
    let running = args.get(2 + count).map(|lengths| {
        let operands = [Tensor::iota(steps)?.along(0, 3)?, lengths.cast(DType::I64)?.along(1, 3)?];
        map_to(DType::Bool, operands.each_ref(), |[step, length]| step.lt(length))
    });
    let running = running.transpose()?;
    let clips = stack.lstm_state_clip_min.or(stack.lstm_state_clip_max).is_some();
    let is_plain = !clips && stack.projection_size.is_none() && running.is_none() && x.dtype() == DType::F32;

    let directions = stack.unpack(&args[1].to_real()?, features, layout(cell.gates).1.len())?;
    let mut last = vec![Vec::new(); count];
    for (number, layer) in directions.chunks(stack.directions()).enumerate() {
        let own = |states: &Tensor| states.to_real()?.narrow(0, number * layer.len(), layer.len());
        let first = args[2..2 + count].iter().map(own).collect::<Result<Vec<_>>>()?;
        let (y, states) = if is_plain {
            as_node(&x, layer, &first, cell.gates)?
        } else {
            as_loops(&x, layer, &first, cell, running.as_ref())?
        };
        last.iter_mut().zip(states).for_each(|(all, state)| all.push(state));
        x = y;
    }
    let outputs = [Ok(x)].into_iter().chain(last.iter().map(|layers| Tensor::concat(layers, 0)));
    outputs.take(op.outputs()).map(|output| output?.cast(args[0].dtype())).collect()
}

impl Stack {
    fn directions(&self) -> usize {
        if self.bidirectional { 2 } else { 1 }
    }

    fn cell(&self) -> Result<RnnCell> {
        let gates = self.mode.trim_start_matches("rnn_").parse().map_err(|_| invalid!("mode is {}", self.mode))?;
        let clip_min = self.lstm_state_clip_min.unwrap_or(f64::NEG_INFINITY);
        let clip_max = self.lstm_state_clip_max.unwrap_or(f64::INFINITY);
        Ok(RnnCell { gates, clip_min, clip_max, clip_nan: self.lstm_state_clip_nan && clip_min.is_finite() })
    }

    /// Cuts up the vector of parameters, in which the biases follow all the weights.
    fn unpack(&self, parameters: &Tensor, features: usize, gates: usize) -> Result<Vec<Direction>> {
        let count = self.num_layers * self.directions();
        let units = gates * self.state_size;
        let width = self.projection_size.unwrap_or(self.state_size);
        let first_bias = parameters.size() - 2 * count * units;
        let mut start = 0;
        let mut matrix = |rows: usize, columns: usize| {
            start += rows * columns;
            parameters.narrow(0, start - rows * columns, rows * columns)?.reshape(&[rows, columns])
        };
        let direction = |number: usize| {
            let features = if number < self.directions() { features } else { self.directions() * width };
            let bias = |which: usize| parameters.narrow(0, first_bias + (2 * number + which) * units, units);
            Ok(Direction {
                weights: [matrix(units, features)?, matrix(units, width)?],
                projection: self.projection_size.map(|size| matrix(size, self.state_size)).transpose()?,
                biases: [bias(0)?, bias(1)?],
            })
        };
        (0..count).map(direction).collect()
    }
}

/// The marker of a kind of layer, and MXNet's number for each of ONNX's gates.
fn layout(gates: Gates) -> (&'static str, &'static [usize]) {
    match gates {
        Gates::Relu => ("onnx.rnn_relu", &[0]),
        Gates::Tanh => ("onnx.rnn_tanh", &[0]),
        Gates::Gru => ("onnx.gru", &[1, 0, 2]),
        Gates::Lstm => ("onnx.lstm", &[0, 3, 1, 2]),
    }
}

/// The output and the last states of a layer that ONNX has an operator for.
fn as_node(x: &Tensor, layer: &[Direction], first: &[Tensor], gates: Gates) -> Result<(Tensor, Tensors)> {
    let (name, order) = layout(gates);
    let [steps, batch, _] = x.dims("data")?;
    let size = first[0].shape()[2];
    // The gates of some parameters of each direction, in ONNX's order.
    let joined = |pick: fn(&Direction) -> &[Tensor]| {
        let mut rows = Vec::new();
        for parameter in layer.iter().flat_map(pick) {
            for gate in order {
                rows.push(parameter.narrow(0, gate * size, size)?);
            }
        }
        let all = Tensor::concat(&rows, 0)?;
        all.replace_axes(0..1, &[layer.len(), all.shape()[0] / layer.len()])
    };
    let parameters = [joined(|own| &own.weights[..1])?, joined(|own| &own.weights[1..])?, joined(|own| &own.biases)?];
    let shape = [steps, layer.len(), batch, size];
    let shapes = [&shape[..]].into_iter().chain(first.iter().map(Tensor::shape));
    let inputs: Vec<_> = [x].into_iter().chain(&parameters).chain(first).collect();
    let mut outputs = marker(name, &inputs, &shapes.map(|shape| (x.dtype(), shape)).collect::<Vec<_>>())?;
    Ok((outputs.remove(0).swap_axes(1, 2)?.merge_axes(2..4)?, outputs))
}

/// The same for any layer. `running` says which sequences have not ended at each step.
fn as_loops(
    x: &Tensor,
    layer: &[Direction],
    first: &[Tensor],
    cell: RnnCell,
    running: Option<&Tensor>,
) -> Result<(Tensor, Tensors)> {
    let [steps, batch, _] = x.dims("data")?;
    let mut outputs = Vec::new();
    let mut last = vec![Vec::new(); first.len()];
    for (number, Direction { weights, projection, biases }) in layer.iter().enumerate() {
        let in_order = |x: &Tensor| if number == 0 { Ok(x.clone()) } else { x.flip(0) };
        let of_inputs =
            x.merge_axes(0..2)?.linear(&weights[0], Some(&biases[0]))?.replace_axes(0..1, &[steps, batch])?;
        let sequences = [&of_inputs].into_iter().chain(running).map(in_order).collect::<Result<Vec<_>>>()?;
        let states = first.iter().map(|all| all.narrow(0, number, 1)?.squeeze(0)).collect::<Result<Vec<_>>>()?;

        let inside = begin_loop(steps, None, &states, &sequences)?;
        let (states, rows) = inside[1..].split_at(first.len());
        let mut next = rows[0].rnn_cell(&states[0].linear(&weights[1], Some(&biases[1]))?, states, cell)?;
        if let Some(projection) = projection {
            next[0] = next[0].linear(projection, None)?;
        }
        let mut y = next[0].clone();
        if let Some(runs) = rows.get(1) {
            y = y.zip(runs, |y, runs| runs.select(y, 0.0))?;
            for (state, before) in next.iter_mut().zip(states) {
                *state = map([state, before, runs], |[after, before, runs]| runs.select(after, before))?;
            }
        }
        let ended = end_loop(&inside[0], steps, None, &next, &[y])?;

        outputs.push(in_order(&ended[first.len()])?);
        last.iter_mut().zip(ended).for_each(|(all, state)| all.push(state));
    }
    Ok((Tensor::concat(&outputs, 2)?, last.iter().map(|states| Tensor::stack(states, 0)).collect::<Result<_>>()?))
}

impl Builder {
    pub fn recurrent_layer(&mut self, marker: &str, inputs: &[Value], outputs: &[Part]) -> Vec<Value> {
        let [directions, size] = [0, 2].map(|axis| inputs[2].shape[axis].0[0]);
        let direction = if directions == 2 { "bidirectional" } else { "forward" };
        let mut attrs = vec![("hidden_size", Attr::Int(size)), ("direction", Attr::Text(direction))];
        let activations = |name| ("activations", Attr::Texts(vec![name; directions as usize]));
        let (op, special) = match marker {
            "onnx.lstm" => ("LSTM", None),
            "onnx.gru" => ("GRU", Some(("linear_before_reset", Attr::Int(1)))),
            "onnx.rnn_relu" => ("RNN", Some(activations("Relu"))),
            _ => ("RNN", Some(activations("Tanh"))),
        };
        attrs.extend(special);
        let mut call = Self::call(op, &inputs.iter().collect::<Vec<_>>(), attrs);
        // The lengths of the sequences are left out.
        call.inputs.insert(4, String::new());
        let names = self.push_all(call, outputs.len(), Vec::new());
        names.into_iter().zip(outputs).map(|(name, output)| output.value(name)).collect()
    }
}
