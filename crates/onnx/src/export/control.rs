//! Loops and branches, written out flat.
//!
//! A body is traced once, between a marker that begins it and one that ends it. The end reads a token that the
//! beginning gives, and the beginning takes all that the body reads from outside. So in a depth-first order, exactly
//! the nodes of the body lie between the two, and `subgraphs.rs` makes them the attribute of a `Loop` or an `If`.

use remx_symbol::{Entry, Flow, Nested};
use remx_tensor::operator::{Port, Signature};
use remx_tensor::{Args, DType, Facts, Op, Operator, Outputs, Result, Tensor, Tensors, Tuple, ensure, map_to};

use super::rewrite::{apply, marker, rewrite};

const TOKEN: (DType, &[usize]) = (DType::I64, &[1]);

fn form(x: &Tensor) -> (DType, &[usize]) {
    (x.dtype(), x.shape())
}

/// A condition as a `Bool` scalar. Without one, it holds.
fn truth(condition: Option<&Tensor>) -> Result<Tensor> {
    let Some(x) = condition else { return Tensor::full(DType::Bool, &[], 1_i64) };
    ensure!(x.size() == 1, "the condition has shape {}, but needs one element", Tuple(x.shape()));
    map_to(DType::Bool, [x], |[x]| x.ne(0_i64))?.reshape(&[])
}

/// Begins a loop of up to `steps`. It gives a token, the states as a step finds them, and a row of each sequence.
pub fn begin_loop(
    steps: usize,
    condition: Option<&Tensor>,
    states: &[Tensor],
    sequences: &[Tensor],
) -> Result<Tensors> {
    for x in sequences {
        ensure!(x.shape().first() == Some(&steps), "data of shape {} does not have {steps} steps", Tuple(x.shape()));
    }
    let limits = [Tensor::full(DType::I64, &[], steps as i64)?, truth(condition)?];
    let rows = sequences.iter().map(|x| (x.dtype(), &x.shape()[1..]));
    let outputs: Vec<_> = [TOKEN].into_iter().chain(states.iter().map(form)).chain(rows).collect();
    marker("onnx.begin_loop", &limits.iter().chain(states).chain(sequences).collect::<Vec<_>>(), &outputs)
}

/// Ends a loop. It gives the last states, and each result of all the steps, with zeros for those that were not taken.
pub fn end_loop(
    token: &Tensor,
    steps: usize,
    condition: Option<&Tensor>,
    states: &[Tensor],
    results: &[Tensor],
) -> Result<Tensors> {
    let shapes: Vec<_> = results.iter().map(|x| [&[steps], x.shape()].concat()).collect();
    let stacked = results.iter().zip(&shapes).map(|(x, shape)| (x.dtype(), &shape[..]));
    let outputs: Vec<_> = states.iter().map(form).chain(stacked).collect();
    let name = if condition.is_some() { "onnx.end_while" } else { "onnx.end_for" };
    marker(name, &[token, &truth(condition)?].into_iter().chain(states).chain(results).collect::<Vec<_>>(), &outputs)
}

/// What an output of a [`Boundary`] has its shape and type from.
#[derive(Clone, Copy)]
enum Source {
    Token,
    /// Two inputs, which have to agree.
    Same(usize, usize),
    Row(usize),
    Stacked(usize),
}

type Lower = Box<dyn Fn(&Args) -> Result<Outputs> + Send + Sync>;

/// The operator at one end of a body. Shapes are inferred through it in both directions.
struct Boundary {
    inputs: usize,
    sources: Vec<Source>,
    lower: Lower,
}

impl Signature for Boundary {
    fn ports(&self) -> Option<Vec<Port>> {
        Some((0..self.inputs).map(|at| Port { name: format!("arg{at}"), aux: false, init: None }).collect())
    }

    fn outputs(&self) -> usize {
        self.sources.len()
    }
}

impl Operator for Boundary {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        for source in &self.sources {
            if let &Source::Same(a, b) = source {
                let [a, b] = [a, b].map(|at| args[at].dtype());
                ensure!(a == b, "it cannot be exported, since one of its values is both {a} and {b}");
            }
        }
        (self.lower)(args)
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        for (output, &source) in self.sources.iter().enumerate() {
            let shape = match source {
                Source::Token => TOKEN.1.into(),
                Source::Same(a, b) => {
                    let mut shape = facts.input(a);
                    let other = facts.input(b);
                    let agree = shape.learn(&other).is_some();
                    ensure!(agree, "it cannot be exported, since one of its values has the shapes {shape} and {other}");
                    shape.learn(&facts.output(output));
                    facts.require(a, shape.clone())?;
                    facts.require(b, shape.clone())?;
                    shape
                }
                Source::Row(at) if facts.input(at).rank() == Some(1) && !facts.mode.numpy_shapes => [1].into(),
                Source::Row(at) => facts.input(at).splice(0, 1, &[]),
                Source::Stacked(at) => facts.input(at).splice(0, 0, &[None]),
            };
            facts.produce(output, shape)?;
        }
        Ok(())
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        for (dtype, source) in outputs.iter_mut().zip(&self.sources) {
            *dtype = match *source {
                Source::Token => Some(TOKEN.0),
                Source::Same(at, _) | Source::Row(at) | Source::Stacked(at) => inputs[at],
            };
        }
        true
    }
}

/// A call of an operator that holds graphs.
struct Inliner<'a> {
    op: &'a Op,
    nested: &'a Nested,
    name: &'a str,
    inputs: &'a [Entry],
}

/// The outputs of a call, with the nodes of its bodies in the graph itself.
pub fn inline(op: &Op, nested: &Nested, name: &str, inputs: &[Entry]) -> Result<Vec<Entry>> {
    let inliner = Inliner { op, nested, name, inputs };
    match nested.flow {
        Flow::Foreach { sequences } => inliner.repeat(sequences, None),
        Flow::While { most_steps } => inliner.repeat(0, Some(most_steps)),
        Flow::Cond => inliner.branch(),
        Flow::Call => inliner.body(0, inputs),
    }
}

impl Inliner<'_> {
    fn body(&self, number: usize, inputs: &[Entry]) -> Result<Vec<Entry>> {
        let (symbol, arguments) = self.nested.body(number, inputs);
        rewrite(symbol, &arguments)
    }

    fn boundary(&self, inputs: &[&[Entry]], sources: Vec<Source>, lower: Lower) -> Result<Vec<Entry>> {
        let inputs = inputs.concat();
        let boundary = Boundary { inputs: inputs.len(), sources, lower };
        apply(Op::internal(self.op.definition(), boundary), self.name, inputs)
    }

    /// A loop along its first inputs or, if it has `most_steps`, one with a condition.
    fn repeat(&self, sequences: usize, most_steps: Option<usize>) -> Result<Vec<Entry>> {
        let first: Vec<_> = self.nested.states.iter().map(|&state| self.inputs[state].clone()).collect();
        let states = first.len();
        let results = self.nested.results;
        // What says how long the loop goes on.
        let guide = |inputs: &[Entry]| match most_steps {
            Some(_) => self.body(0, inputs),
            None => Ok(self.inputs[..1].to_vec()),
        };
        let steps = move |guide: &Tensor| most_steps.map_or_else(|| guide.axis(0).map(|at| guide.shape()[at]), Ok);

        let begin = move |args: &Args| {
            let condition = most_steps.map(|_| &args[0]);
            let (states, others) = args[1..].split_at(states);
            let mut outputs = begin_loop(steps(&args[0])?, condition, states, &others[..sequences])?;
            for row in outputs[1 + states.len()..].iter_mut().filter(|row| row.rank() == 0 && !args.mode.numpy_shapes) {
                *row = row.flatten()?;
            }
            Ok(outputs)
        };
        let mut sources = vec![Source::Token];
        sources.extend((1..=states).map(|at| Source::Same(at, at)));
        sources.extend((0..sequences).map(|at| Source::Row(1 + states + at)));
        let begun = self.boundary(&[&guide(self.inputs)?, &first, self.inputs], sources, Box::new(begin))?;

        let mut inside = self.inputs.to_vec();
        inside[..sequences].clone_from_slice(&begun[1 + states..]);
        self.set_states(&mut inside, &begun[1..]);
        let mut outputs = self.body(usize::from(most_steps.is_some()), &inside)?;
        outputs.rotate_left(results);
        self.set_states(&mut inside, &outputs);

        let end = move |args: &Args| {
            let condition = most_steps.map(|_| &args[1]);
            let (states, others) = args[2..].split_at(states);
            end_loop(&args[0], steps(&args[1])?, condition, states, &others[..results])
        };
        let mut sources: Vec<_> = (2..2 + states).map(|at| Source::Same(at, at + states + results)).collect();
        sources.extend((0..results).map(|at| Source::Stacked(2 + states + at)));
        let mut ended = self.boundary(&[&begun[..1], &guide(&inside)?, &outputs, &first], sources, Box::new(end))?;
        ended.rotate_right(results);
        Ok(ended)
    }

    fn set_states(&self, inputs: &mut [Entry], values: &[Entry]) {
        for (&state, value) in self.nested.states.iter().zip(values) {
            inputs[state] = value.clone();
        }
    }

    fn branch(&self) -> Result<Vec<Entry>> {
        let results = self.nested.results;
        let begin_then = |args: &Args| marker("onnx.begin_then", &[&truth(args.first())?], &[TOKEN]);
        let begin_else = |args: &Args| marker("onnx.begin_else", &args.iter().collect::<Vec<_>>(), &[TOKEN]);
        let end = move |args: &Args| {
            let forms: Vec<_> = args[1..=results].iter().map(form).collect();
            marker("onnx.end_if", &args[..=results].iter().collect::<Vec<_>>(), &forms)
        };
        let condition = self.body(0, self.inputs)?;
        let then = self.body(1, self.inputs)?;
        let other = self.body(2, self.inputs)?;
        let token = self.boundary(&[&condition, self.inputs], vec![Source::Token], Box::new(begin_then))?;
        let token = self.boundary(&[&token, &then], vec![Source::Token], Box::new(begin_else))?;
        let sources = (1..=results).map(|at| Source::Same(at, at + results)).collect();
        self.boundary(&[&token, &other, &then], sources, Box::new(end))
    }
}
