//! Branches and loops. A subgraph is an attribute with a symbol's JSON, whose variables are named by their positions:
//! first its own inputs, and then the `captured` values from outside, which are the node's last operands.

use remx_symbol::{Graph, Symbol, compile};
use remx_tensor::operator::Attribute;

use super::prelude::*;

operators! {
    If "condition:value captured?* -> unknown*" If Impure = If::lower;
    Loop "steps? condition? states?* -> unknown*" Loop Opaque = Loop::lower;
    Scan "states* -> unknown*" Scan Impure = Scan::lower;
}

struct Body {
    graph: Graph,
    op: Op,
    /// The position of each variable.
    places: Vec<usize>,
}

impl Attribute for Body {
    fn parse(text: &str) -> Option<Self> {
        let symbol = Symbol::from_json(text).ok()?;
        let places = symbol.variables().iter().map(|(node, _)| node.name.parse().ok()).collect::<Option<_>>()?;
        Some(Self { graph: Graph::new(&symbol), op: compile(&symbol), places })
    }

    fn expected() -> String {
        "the JSON of a symbol whose variables are numbered".into()
    }
}

impl Body {
    fn select(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let selected: Option<_> = self.places.iter().map(|&place| inputs.get(place).cloned()).collect();
        selected.ok_or_else(|| invalid!("a subgraph needs more than its {} inputs", inputs.len()))
    }

    fn run(&self, inputs: &[Tensor], mode: Mode) -> Result<Outputs> {
        interrupt::check()?;
        Ok(self.op.apply(&self.select(inputs)?, mode, None)?.0)
    }

    /// For each output from `first` on, a stack of no results. Only inference can give their shapes.
    fn no_results(&self, inputs: &[Tensor], first: usize, mode: Mode) -> Result<Vec<Tensor>> {
        let (shapes, types): (Vec<Partial>, Vec<_>) =
            self.select(inputs)?.iter().map(|x| (x.shape().into(), Some(x.dtype()))).unzip();
        let found = self.graph.infer(&shapes, &types, Mode { numpy_shapes: true, ..mode })?.outputs;
        let empty = |(shape, dtype): &(Partial, DType)| {
            Tensor::zeros(*dtype, &[&[0], &shape.known().unwrap_or_default()[..]].concat())
        };
        found.iter().skip(first).map(empty).collect()
    }
}

/// The inputs from `first` on that are the node's own, and the captured values.
fn split_inputs(call: &Call, first: usize, captured: usize) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let mut own = call.from(first);
    let Some(count) = own.len().checked_sub(captured) else { bail!("it has fewer than {captured} operands") };
    let captured = own.split_off(count);
    Ok((own, captured))
}

/// Joins the results that each step gave, output by output.
fn stacked(steps: &[Vec<Tensor>]) -> Result<Vec<Tensor>> {
    let column = |output: usize| steps.iter().map(|results| results[output].clone()).collect::<Vec<_>>();
    (0..steps[0].len()).map(|output| Tensor::stack(&column(output), 0)).collect()
}

#[derive(Attrs)]
struct If {
    then_branch: Body,
    else_branch: Body,
    captured: usize,
}

impl If {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let branch = if call.number::<f64>(0)? == Some(0.0) { &self.else_branch } else { &self.then_branch };
        branch.run(&split_inputs(call, 1, self.captured)?.1, call.mode)
    }
}

#[derive(Attrs)]
struct Loop {
    body: Body,
    captured: usize,
}

impl Loop {
    /// The body takes the number of the step, the condition and the states. It gives the last two, and its results.
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let (mut states, captured) = split_inputs(call, 2, self.captured)?;
        ensure!(
            self.body.op.outputs() > states.len(),
            "its body needs to give a condition and {} states",
            states.len()
        );
        let most = call.number::<i64>(0)?.unwrap_or(i64::MAX);
        let mut goes_on = call.number::<i64>(1)? != Some(0);
        let inputs_of = |step: i64, states: &[Tensor]| -> Result<_> {
            let counters = [Tensor::from_slice(&[step], &[])?, Tensor::full(DType::Bool, &[], 1_i64)?];
            Ok([&counters[..], states, &captured].concat())
        };
        let mut steps = Vec::new();
        while goes_on && (steps.len() as i64) < most {
            let outputs = self.body.run(&inputs_of(steps.len() as i64, &states)?, call.mode)?;
            goes_on = outputs[0].item::<i64>().map_err(|error| error.within("the condition"))? != 0;
            let (next, results) = outputs[1..].split_at(states.len());
            states = next.to_vec();
            fallible::push(&mut steps, results.to_vec())?;
        }
        let results = if steps.is_empty() {
            self.body.no_results(&inputs_of(0, &states)?, 1 + states.len(), call.mode)?
        } else {
            stacked(&steps)?
        };
        Ok(states.into_iter().chain(results).collect())
    }
}

#[derive(Attrs)]
struct Scan {
    body: Body,
    captured: usize,
    num_scan_inputs: usize,
    #[attr(default)]
    scan_input_axes: List<isize>,
    #[attr(default)]
    scan_input_directions: List<bool>,
    #[attr(default)]
    scan_output_axes: List<isize>,
    #[attr(default)]
    scan_output_directions: List<bool>,
}

impl Scan {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let (mut states, captured) = split_inputs(call, 0, self.captured)?;
        ensure!((1..=states.len()).contains(&self.num_scan_inputs), "num_scan_inputs does not fit its inputs");
        let mut sequences = states.split_off(states.len() - self.num_scan_inputs);
        ensure!(self.body.op.outputs() >= states.len(), "its body needs to give {} states", states.len());
        for (at, x) in sequences.iter_mut().enumerate() {
            *x = x.move_axis(x.axis(self.scan_input_axes.get(at).copied().unwrap_or(0))?, 0)?;
            if self.scan_input_directions.get(at) == Some(&true) {
                *x = x.flip(0)?;
            }
        }
        let len = sequences[0].shape()[0];
        let rows = sequences.iter().map(|x| x.split(0, std::iter::repeat_n(1, len))).collect::<Result<Vec<_>>>()?;

        let mut steps = Vec::new();
        for step in 0..len {
            let items = rows.iter().map(|rows| rows[step].squeeze(0)).collect::<Result<Vec<_>>>()?;
            let outputs = self.body.run(&[&states[..], &items, &captured].concat(), call.mode)?;
            let (next, results) = outputs.split_at(states.len());
            states = next.to_vec();
            steps.push(results.to_vec());
        }
        let mut results = if steps.is_empty() {
            let items =
                sequences.iter().map(|x| Tensor::zeros(x.dtype(), &x.shape()[1..])).collect::<Result<Vec<_>>>()?;
            self.body.no_results(&[&states[..], &items, &captured].concat(), states.len(), call.mode)?
        } else {
            stacked(&steps)?
        };
        for (at, y) in results.iter_mut().enumerate() {
            if self.scan_output_directions.get(at) == Some(&true) {
                *y = y.flip(0)?;
            }
            *y = y.move_axis(0, y.axis(self.scan_output_axes.get(at).copied().unwrap_or(0))?)?;
        }
        Ok(states.into_iter().chain(results).collect())
    }
}
