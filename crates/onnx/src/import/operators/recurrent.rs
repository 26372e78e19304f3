//! Recurrent layers, whose steps are written out one by one.

use super::indexing::reversed_sequences;
use super::pointwise::{elu, softplus};
use super::prelude::*;

operators! {
    GRU "x w r bias? lengths? hidden? -> x x" Recurrent = |own, call| own.lower(call, Cell::Gru);
    LSTM "x w r bias? lengths? hidden? memory? peepholes? -> x x x" Recurrent = |own, call| own.lower(call, Cell::Lstm);
    RNN "x w r bias? lengths? hidden? -> x x" Recurrent = |own, call| own.lower(call, Cell::Plain);
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gru,
    Lstm,
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Reverse,
    Bidirectional,
}

#[derive(Attrs)]
struct Recurrent {
    #[attr(default)]
    activation_alpha: List<f64>,
    #[attr(default)]
    activation_beta: List<f64>,
    #[attr(default)]
    activations: List<String>,
    clip: Option<f64>,
    #[attr(default = Direction::Forward)]
    direction: Direction,
    hidden_size: Option<usize>,
    #[attr(default)]
    input_forget: bool,
    /// Whether the batch comes first.
    #[attr(default)]
    layout: bool,
    #[attr(default)]
    linear_before_reset: bool,
}

/// A function of a gate, and of its alpha and beta.
type Function = for<'p> fn(Expr<'p>, f64, f64) -> Expr<'p>;

/// The functions by name, each with the defaults of the parameters that it has.
const FUNCTIONS: [(&str, Function, &[f64]); 11] = [
    ("Affine", |x, alpha, beta| x * alpha + beta, &[1.0, 0.0]),
    ("Elu", |x, alpha, _| elu(x, alpha), &[1.0]),
    ("HardSigmoid", |x, alpha, beta| (x * alpha + beta).clamp(0.0, 1.0), &[0.2, 0.5]),
    ("LeakyRelu", |x, alpha, _| x.lt(0.0).select(x * alpha, x), &[0.01]),
    ("Relu", |x, _, _| x.relu(), &[]),
    ("ScaledTanh", |x, alpha, beta| (x * beta).tanh() * alpha, &[1.0, 1.0]),
    ("Sigmoid", |x, _, _| x.sigmoid(), &[]),
    ("Softplus", |x, _, _| softplus(x), &[]),
    ("Softsign", |x, _, _| x / (1.0 + x.abs()), &[]),
    ("Tanh", |x, _, _| x.tanh(), &[]),
    ("ThresholdedRelu", |x, alpha, _| x.gt(alpha).select(x, 0.0), &[1.0]),
];

#[derive(Clone, Copy)]
struct Activation {
    function: Function,
    alpha: f64,
    beta: f64,
    clip: Option<f64>,
}

impl Activation {
    fn of(self, x: Expr) -> Expr {
        (self.function)(self.clip.map_or(x, |bound| x.clamp(-bound, bound)), self.alpha, self.beta)
    }
}

/// The weights of one direction that each step needs.
struct Layer<'a> {
    options: &'a Recurrent,
    cell: Cell,
    units: usize,
    activations: &'a [Activation],
    weight: Tensor,
    bias: Tensor,
    peepholes: Option<Tensors>,
}

impl Recurrent {
    /// Those of all the directions.
    fn activations(&self, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
        let given: Vec<_> = self.activations.iter().map(String::as_str).collect();
        let names = if given.is_empty() { defaults.repeat(directions) } else { given };
        ensure!(names.len() >= defaults.len() * directions, "it needs {} activations", defaults.len() * directions);
        let mut alphas = self.activation_alpha.iter().copied();
        let mut betas = self.activation_beta.iter().copied();
        let mut activations = Vec::new();
        for name in names {
            let Some(&(_, function, own)) = FUNCTIONS.iter().find(|known| known.0.eq_ignore_ascii_case(name)) else {
                bail!("there is no activation {name}");
            };
            let alpha = own.first().map_or(0.0, |&default| alphas.next().unwrap_or(default));
            let beta = own.get(1).map_or(0.0, |&default| betas.next().unwrap_or(default));
            activations.push(Activation { function, alpha, beta, clip: self.clip });
        }
        Ok(activations)
    }

    fn lower(&self, call: &Call, cell: Cell) -> Result<Outputs> {
        let (gates, defaults): (usize, &[&str]) = match cell {
            Cell::Plain => (1, &["Tanh"]),
            Cell::Gru => (3, &["Sigmoid", "Tanh"]),
            Cell::Lstm => (4, &["Sigmoid", "Tanh", "Tanh"]),
        };
        let directions = if self.direction == Direction::Bidirectional { 2 } else { 1 };
        let activations = self.activations(defaults, directions)?;
        let batch_second = |x: &Tensor| if self.layout { x.swap_axes(0, 1) } else { Ok(x.clone()) };
        let x = batch_second(&call[0])?;
        let [_, batch, _] = x.dims("X")?;
        let [.., units] = call[2].dims::<3>("R")?;
        let width = gates * units;
        let fits = call[2].shape()[..2] == [directions, width] && self.hidden_size.is_none_or(|stated| stated == units);
        ensure!(fits, "R of shape {} does not fit the direction and hidden_size", Tuple(call[2].shape()));
        call[1].dims::<3>("W")?;
        let lengths = call.get(4);

        let mut results = vec![Vec::new(); if cell == Cell::Lstm { 3 } else { 2 }];
        for direction in 0..directions {
            let own = |stacked: &Tensor| stacked.narrow(stacked.axis(0)?, direction, 1)?.squeeze(0);
            let biases = call.get(3).map_or_else(|| Tensor::zeros(x.dtype(), &[2 * width]), own)?;
            let biases = biases.flatten()?.split(0, [width; 2])?;
            let layer = Layer {
                options: self,
                cell,
                units,
                activations: &activations[direction * defaults.len()..],
                weight: own(&call[2])?,
                bias: biases[1].clone(),
                peepholes: call.get(7).map(|stacked| own(stacked)?.flatten()?.split(0, [units; 3])).transpose()?,
            };
            let first_state = |at: usize| match call.get(at) {
                Some(stacked) => own(&batch_second(stacked)?)?.broadcast_to(&[batch, units]),
                None => Tensor::zeros(x.dtype(), &[batch, units]),
            };
            let states = (5..4 + results.len()).map(first_state).collect::<Result<_>>()?;
            let turned = |x: &Tensor| match lengths {
                _ if direction == 0 && self.direction != Direction::Reverse => Ok(x.clone()),
                Some(lengths) => reversed_sequences(x, lengths, 0, 1),
                None => x.flip(0),
            };
            let projected = turned(&x)?.linear(&own(&call[1])?, Some(&biases[0]))?;
            let (y, states) = layer.run(&projected, states, lengths)?;
            results.iter_mut().zip([turned(&y)?].into_iter().chain(states)).for_each(|(all, new)| all.push(new));
        }
        let y = Tensor::stack(&results[0], 1)?;
        let y = if self.layout { y.move_axis(2, 0) } else { Ok(y) };
        [y].into_iter().chain(results[1..].iter().map(|states| batch_second(&Tensor::stack(states, 0)?))).collect()
    }
}

impl Layer<'_> {
    /// The hidden state after each step, which is zero beyond the end of a sequence, and the last states.
    fn run(&self, projected: &Tensor, mut states: Tensors, lengths: Option<&Tensor>) -> Result<(Tensor, Tensors)> {
        let steps = projected.shape()[0];
        if steps == 0 {
            return Ok((Tensor::zeros(projected.dtype(), &[0, projected.shape()[1], self.units])?, states));
        }
        let mut outputs = Vec::new();
        for (step, input) in projected.split(0, std::iter::repeat_n(1, steps))?.iter().enumerate() {
            let next = self.step(&input.squeeze(0)?, &states)?;
            let Some(lengths) = lengths else {
                outputs.push(next[0].clone());
                states = next;
                continue;
            };
            let is_running = map_to(DType::Bool, [&lengths.along(0, 2)?], |[len]| len.gt(step as i64))?;
            outputs.push(next[0].zip(&is_running, |new, is_running| is_running.select(new, 0.0))?);
            for (state, new) in states.iter_mut().zip(&next) {
                *state = map([new, &*state, &is_running], |[new, old, is_running]| is_running.select(new, old))?;
            }
        }
        Ok((Tensor::stack(&outputs, 0)?, states))
    }

    /// The projection of a state for some adjacent gates.
    fn recurrence(&self, state: &Tensor, first: usize, gates: usize) -> Result<Tensor> {
        let rows = |all: &Tensor| all.narrow(0, first * self.units, gates * self.units);
        state.linear(&rows(&self.weight)?, Some(&rows(&self.bias)?))
    }

    fn step(&self, input: &Tensor, states: &[Tensor]) -> Result<Tensors> {
        match self.cell {
            Cell::Plain => {
                Ok(input.zip(&self.recurrence(&states[0], 0, 1)?, |x, h| self.activations[0].of(x + h))?.into())
            }
            Cell::Gru => self.gru(input, &states[0]).map(Into::into),
            Cell::Lstm => self.lstm(input, &states[0], &states[1]),
        }
    }

    fn gru(&self, input: &Tensor, hidden: &Tensor) -> Result<Tensor> {
        let [gate, squash] = [self.activations[0], self.activations[1]];
        let of_input = input.split(1, [2 * self.units, self.units])?;
        let gates =
            of_input[0].zip(&self.recurrence(hidden, 0, 2)?, |x, h| gate.of(x + h))?.split(1, [self.units; 2])?;
        let [update, reset] = [&gates[0], &gates[1]];
        let of_state = if self.options.linear_before_reset {
            self.recurrence(hidden, 2, 1)?.mul(reset)?
        } else {
            self.recurrence(&hidden.mul(reset)?, 2, 1)?
        };
        map([&of_input[1], &of_state, update, hidden], |[x, h, update, hidden]| {
            (1.0 - update) * squash.of(x + h) + update * hidden
        })
    }

    fn lstm(&self, input: &Tensor, hidden: &Tensor, memory: &Tensor) -> Result<Tensors> {
        let [gate, squash, last] = [0, 1, 2].map(|at| self.activations[at]);
        // The gates are in the order input, output, forget, candidate, and the peepholes in that of the first three.
        let gates = self.recurrence(hidden, 0, 4)?.add(input)?.split(1, [self.units; 4])?;
        let peeping = |at: usize, memory: &Tensor| match &self.peepholes {
            Some(weights) => map([&gates[at], &weights[at], memory], |[sum, weight, memory]| sum + weight * memory),
            None => Ok(gates[at].clone()),
        };
        let operands = [&peeping(0, memory)?, &peeping(2, memory)?, &gates[3], memory];
        let memory = map(operands, |[input, forget, candidate, memory]| {
            let kept = if self.options.input_forget { 1.0 - gate.of(input) } else { gate.of(forget) };
            kept * memory + gate.of(input) * squash.of(candidate)
        })?;
        // Only the gates are clipped.
        let last = Activation { clip: None, ..last };
        let hidden = peeping(1, &memory)?.zip(&memory, |output, memory| gate.of(output) * last.of(memory))?;
        Ok(smallvec![hidden, memory])
    }
}
