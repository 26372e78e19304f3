//! Operators that hold graphs of their own: loops, branches, and a plain call.
//!
//! Each body is compiled once and run as often as the data says. Its steps go on the tape like any other call, so
//! these operators need no gradients. Shapes and types are inferred through the bodies, in both directions.

use remx_tensor::operator::{Change, Definition, Dims, Hint, InputInfo, Port, Signature, Table, register};
use remx_tensor::{Args, Attrs, DType, Facts, Mode, Op, Operator, Outputs, Partial, Result, Tensor, Tuple};
use remx_tensor::{bail, ensure, interrupt};

use crate::infer::Inferred;
use crate::memo::Memo;
use crate::{Graph, Symbol, compile, onednn};

#[derive(Attrs)]
struct Foreach {
    /// The number of inputs, with the body.
    _num_args: Hint,
    /// The number of results and states.
    num_outputs: usize,
    /// The number of results of each step.
    num_out_data: usize,
    /// Which of the body's variables each state is.
    in_state_locs: Dims,
    /// Which of the body's variables each sequence is.
    in_data_locs: Dims,
    /// Which of the body's variables each other input is.
    remain_locs: Dims,
}

#[derive(Attrs)]
struct WhileLoop {
    /// The number of inputs, with the condition and the body.
    _num_args: Hint,
    /// The number of results and loop variables.
    num_outputs: usize,
    /// The number of results of each step.
    num_out_data: usize,
    /// The most steps, which is also the length of the results.
    max_iterations: usize,
    /// Which input each of the condition's variables is.
    cond_input_locs: Dims,
    /// Which input each of the body's variables is.
    func_input_locs: Dims,
    /// Which of the body's variables each loop variable is.
    func_var_locs: Dims,
}

#[derive(Attrs)]
struct Cond {
    /// The number of inputs, with the condition and the branches.
    _num_args: Hint,
    /// The number of results.
    num_outputs: usize,
    /// Which input each of the condition's variables is.
    cond_input_locs: Dims,
    /// Which input each of the first branch's variables is.
    then_input_locs: Dims,
    /// Which input each of the second branch's variables is.
    else_input_locs: Dims,
}

const DATA: &[InputInfo] = &[InputInfo { list: true, ..InputInfo::plain("data") }];

macro_rules! needing_subgraphs {
    ($($name:literal, $table:ty, $doc:literal;)*) => {$(
        register!(Definition {
            name: $name,
            aliases: &[],
            doc: $doc,
            inputs: DATA,
            attrs: Some(<$table>::ATTRS),
            build: |_| bail!("it needs subgraphs. Use mx.sym.contrib.{}", &$name[1..]),
        });
    )*};
}

needing_subgraphs! {
    "_foreach", Foreach, "Runs a graph on each position along the first axis of some arrays, and carries states along.";
    "_while_loop", WhileLoop, "Runs a graph for as long as another gives a number that is not zero.";
    "_cond", Cond, "Runs one of two graphs, as a third decides.";
}

register!(Definition {
    name: "_CachedOp",
    aliases: &["_CachedOpThreadSafe"],
    doc: "Runs the graph whose JSON is the attribute `subgraph`, with an input for each of its `list_inputs`.",
    inputs: DATA,
    attrs: None,
    build: |attrs| Ok(Box::new(Nested::call(Symbol::from_json(&attrs.require::<String>("subgraph")?)?)?)),
});

/// The operator of this name that holds these graphs.
pub fn nest(name: &str, attrs: Attrs, subgraphs: Vec<Symbol>) -> Result<Op> {
    Op::define_with(Definition::find(name)?, attrs, |attrs| {
        if let (true, [body]) = (onednn::is_fused(name), &subgraphs[..]) {
            return onednn::build(attrs, body);
        }
        Ok(Box::new(match (name, &subgraphs[..]) {
            ("_foreach", [body]) => Nested::foreach(&Foreach::read(attrs)?, body)?,
            ("_while_loop", [cond, body]) => Nested::while_loop(&WhileLoop::read(attrs)?, cond, body)?,
            ("_cond", [cond, then, other]) => Nested::cond(&Cond::read(attrs)?, [cond, then, other])?,
            ("_CachedOp", [body]) => Nested::call(body.clone())?,
            _ => bail!("it cannot have {} subgraphs", subgraphs.len()),
        }))
    })
}

/// The graphs that an operator holds.
pub fn subgraphs(op: &Op) -> impl Iterator<Item = &Symbol> {
    let bodies = op.downcast::<Nested>().into_iter().flat_map(|nested| &nested.bodies);
    bodies.map(|body| &body.symbol).chain(onednn::subgraph(op))
}

/// A graph, and which of the operator's inputs each of its variables is.
struct Body {
    symbol: Symbol,
    graph: Graph,
    op: Op,
    places: Dims,
    /// Inference visits each call several times, so without these its time would multiply with each level of nesting.
    shapes: Memo<Known, Inferred<(Partial, DType)>>,
    types: Memo<Types, Inferred<Option<DType>>>,
}

type Types = Vec<Option<DType>>;
type Known = (Vec<Partial>, Types, Mode);

impl Body {
    fn new(symbol: &Symbol, places: Dims, outputs: usize) -> Result<Self> {
        let graph = Graph::new(symbol);
        let given = symbol.outputs.len();
        graph.check_inputs(places.len())?;
        ensure!(given == outputs, "a subgraph has {given} outputs, but needs {outputs}");
        Ok(Self { symbol: symbol.clone(), graph, op: compile(symbol), places, shapes: Memo::new(), types: Memo::new() })
    }

    /// [`Graph::infer`], from what is known of the operator's inputs, and of any of the graph's own outputs.
    fn infer(
        &self,
        inputs: &[Partial],
        outputs: &[Partial],
        types: &[Option<DType>],
        mode: Mode,
    ) -> Result<Inferred<(Partial, DType)>> {
        let known = ([&self.select(inputs)[..], outputs].concat(), self.select(types), mode);
        self.shapes.get(known, |(shapes, types, _)| self.graph.infer(shapes, types, mode))
    }

    fn infer_types(&self, types: &[Option<DType>]) -> Result<Inferred<Option<DType>>> {
        self.types.get(self.select(types), |types| self.graph.infer_types(types))
    }

    fn select<T: Clone>(&self, inputs: &[T]) -> Vec<T> {
        self.places.iter().map(|&place| inputs[place].clone()).collect()
    }
}

/// How an operator runs the graphs that it holds.
#[derive(Clone, Copy)]
pub enum Flow {
    /// A loop along the first axis of some inputs.
    Foreach {
        /// How many of the first inputs are walked along.
        sequences: usize,
    },
    /// A loop with a condition.
    While {
        /// The most steps, which is also the length of the results.
        most_steps: usize,
    },
    /// One of two branches.
    Cond,
    /// A plain call.
    Call,
}

/// An operator that holds graphs.
pub struct Nested {
    /// How it runs them.
    pub flow: Flow,
    /// The condition comes first, if there is one.
    bodies: Vec<Body>,
    inputs: usize,
    /// The number of outputs that are not states. A loop stacks those of its steps.
    pub results: usize,
    /// The inputs that the remaining outputs of each step replace.
    pub states: Dims,
}

impl Nested {
    /// One of its graphs, of which any condition is the first, and the inputs that its variables stand for.
    pub fn body<T: Clone>(&self, number: usize, inputs: &[T]) -> (&Symbol, Vec<T>) {
        let body = &self.bodies[number];
        (&body.symbol, body.select(inputs))
    }

    fn new(flow: Flow, bodies: Vec<Body>, results: usize, states: Dims) -> Result<Self> {
        let places = || bodies.iter().flat_map(|body| &body.places);
        let inputs = places().max().map_or(0, |last| last.saturating_add(1));
        ensure!(inputs <= places().count(), "its subgraphs use input {}, but have fewer variables", inputs - 1);
        let outputs = bodies.last().map_or(0, |body| body.graph.outputs.len());
        let fits = results.checked_add(states.len()) == Some(outputs);
        ensure!(fits, "{results} results and {} states do not make {outputs} outputs", states.len());
        Ok(Self { flow, bodies, inputs, results, states })
    }

    fn foreach(attrs: &Foreach, body: &Symbol) -> Result<Self> {
        let Foreach { in_data_locs: data, in_state_locs: states, remain_locs: others, .. } = attrs;
        let variables = [&data[..], states, others].concat();
        let mut places: Dims = (0..variables.len()).collect();
        places.sort_unstable_by_key(|&input| variables[input]);
        let each_once = places.iter().map(|&input| variables[input]).eq(0..places.len());
        ensure!(each_once && !data.is_empty(), "it needs data, and each of its body's variables once: {variables:?}");
        let flow = Flow::Foreach { sequences: data.len() };
        let body = Body::new(body, places, attrs.num_outputs)?;
        Self::new(flow, vec![body], attrs.num_out_data, (data.len()..data.len() + states.len()).collect())
    }

    fn while_loop(attrs: &WhileLoop, cond: &Symbol, body: &Symbol) -> Result<Self> {
        let cond = Body::new(cond, attrs.cond_input_locs.clone(), 1)?;
        let body = Body::new(body, attrs.func_input_locs.clone(), attrs.num_outputs)?;
        let Some(states) = attrs.func_var_locs.iter().map(|&variable| body.places.get(variable).copied()).collect()
        else {
            bail!("func_var_locs names a variable that the body does not have");
        };
        Self::new(Flow::While { most_steps: attrs.max_iterations }, vec![cond, body], attrs.num_out_data, states)
    }

    fn cond(attrs: &Cond, [cond, then, other]: [&Symbol; 3]) -> Result<Self> {
        let bodies = vec![
            Body::new(cond, attrs.cond_input_locs.clone(), 1)?,
            Body::new(then, attrs.then_input_locs.clone(), attrs.num_outputs)?,
            Body::new(other, attrs.else_input_locs.clone(), attrs.num_outputs)?,
        ];
        Self::new(Flow::Cond, bodies, attrs.num_outputs, Dims::new())
    }

    fn call(body: Symbol) -> Result<Self> {
        let outputs = body.outputs.len();
        Self::new(
            Flow::Call,
            vec![Body::new(&body, (0..body.variables().len()).collect(), outputs)?],
            outputs,
            Dims::new(),
        )
    }

    fn sequences(&self) -> usize {
        if let Flow::Foreach { sequences } = self.flow { sequences } else { 0 }
    }

    /// Each body, and whether its outputs are the operator's own, which a condition's are not.
    fn roles(&self) -> impl Iterator<Item = (&Body, bool)> {
        self.bodies.iter().enumerate().map(|(at, body)| (body, at > 0 || self.bodies.len() == 1))
    }

    /// Runs a body on the current inputs, and passes on its changes to them.
    fn run(&self, body: usize, inputs: &mut [Tensor], args: &Args) -> Result<Outputs> {
        let body = &self.bodies[body];
        interrupt::check()?;
        let (outputs, effects) = body.op.apply(&body.select(inputs), args.mode, None)?;
        for effect in effects {
            let input = body.places[effect.input];
            if input >= self.sequences() && !self.states.contains(&input) {
                args.change(input, &effect.value, effect.change);
                if matches!(effect.change, Change::Replace) {
                    inputs[input] = effect.value;
                }
            }
        }
        Ok(outputs)
    }

    fn holds(&self, inputs: &mut [Tensor], args: &Args) -> Result<bool> {
        let value = self.run(0, inputs, args)?[0].item::<f64>().map_err(|error| error.within("the condition"))?;
        Ok(value != 0.0)
    }

    /// Takes up to `length` steps, each after `prepare` has allowed it. Results are padded to that length with zeros.
    fn repeat(
        &self,
        args: &Args,
        length: usize,
        mut prepare: impl FnMut(usize, &mut [Tensor]) -> Result<bool>,
    ) -> Result<Outputs> {
        let mut inputs = args.to_vec();
        let mut columns = vec![Vec::new(); self.results];
        let mut steps = 0;
        while steps < length && prepare(steps, &mut inputs)? {
            let mut outputs = self.run(self.bodies.len() - 1, &mut inputs, args)?.into_iter();
            columns.iter_mut().zip(outputs.by_ref()).for_each(|(column, result)| column.push(result));
            self.states.iter().zip(outputs).for_each(|(&state, value)| inputs[state] = value);
            steps += 1;
        }
        let stack = |column: &Vec<Tensor>| {
            let taken = Tensor::stack(column, 0).map_err(|error| error.within("the results of two steps"))?;
            let rest = Tensor::zeros(taken.dtype(), &[&[length - steps], &taken.shape()[1..]].concat())?;
            if steps == length { Ok(taken) } else { Tensor::concat(&[taken, rest], 0) }
        };
        let results = if steps == 0 { self.no_results(args, length) } else { columns.iter().map(stack).collect() }?;
        Ok(results.into_iter().chain(self.states.iter().map(|&state| inputs[state].clone())).collect())
    }

    /// The results of a loop that took no step, whose shapes only inference can give.
    fn no_results(&self, args: &Args, length: usize) -> Result<Outputs> {
        let body = &self.bodies[self.bodies.len() - 1];
        let shapes: Vec<_> =
            args.iter().enumerate().map(|(at, x)| self.step_shape(at, x.shape().into(), args.mode)).collect();
        let types: Vec<_> = args.iter().map(|x| Some(x.dtype())).collect();
        let found = body.infer(&shapes, &[], &types, args.mode)?.outputs;
        let zeros = |(shape, dtype): &(Partial, DType)| {
            Tensor::zeros(*dtype, &[&[length], &shape.known().unwrap_or_default()[..]].concat())
        };
        found[..self.results].iter().map(zeros).collect()
    }

    /// The shape that an input has inside the bodies.
    fn step_shape(&self, input: usize, shape: Partial, mode: Mode) -> Partial {
        match shape.rank() {
            _ if input >= self.sequences() => shape,
            Some(1) if !mode.numpy_shapes => [1].into(),
            _ => shape.splice(0, 1, &[]),
        }
    }
}

impl Signature for Nested {
    /// Only a plain call has auxiliary states. MXNet lists those of a loop or a branch as arguments, and saves them so.
    fn ports(&self) -> Option<Vec<Port>> {
        let port = |name, aux| Port { name, aux, init: None };
        Some(match self.flow {
            Flow::Call => {
                self.bodies[0].symbol.variables().iter().map(|(node, aux)| port(node.name.clone(), *aux)).collect()
            }
            _ => (0..self.inputs).map(|at| port(format!("arg{at}"), false)).collect(),
        })
    }

    fn outputs(&self) -> usize {
        self.results + self.states.len()
    }

    fn output_name(&self, index: usize) -> String {
        match self.flow {
            Flow::Call => self.bodies[0].symbol.outputs[index].name(),
            _ if self.outputs() == 1 => "output".into(),
            _ => format!("output{index}"),
        }
    }
}

impl Operator for Nested {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        match self.flow {
            Flow::Foreach { sequences } => {
                let length = args[0].shape()[args[0].axis(0)?];
                let rows = |x: &Tensor| {
                    let shape = Tuple(x.shape());
                    ensure!(x.shape().first() == Some(&length), "data of shape {shape} does not have {length} steps");
                    x.split(0, std::iter::repeat_n(1, length))
                };
                let rows = args[..sequences].iter().map(rows).collect::<Result<Vec<_>>>()?;
                self.repeat(args, length, |step, inputs| {
                    for (input, rows) in inputs.iter_mut().zip(&rows) {
                        // As with `x[i]`, an element of a vector keeps one axis unless shapes are NumPy's.
                        let row = &rows[step];
                        *input = if row.rank() > 1 || args.mode.numpy_shapes { row.squeeze(0)? } else { row.clone() };
                    }
                    Ok(true)
                })
            }
            Flow::While { most_steps } => self.repeat(args, most_steps, |_, inputs| self.holds(inputs, args)),
            Flow::Cond => {
                let mut inputs = args.to_vec();
                self.run(if self.holds(&mut inputs, args)? { 1 } else { 2 }, &mut inputs, args)
            }
            Flow::Call => self.run(0, &mut args.to_vec(), args),
        }
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if facts.is_call() {
            return Ok(());
        }
        let length = match self.flow {
            Flow::Foreach { sequences } => Some((0..sequences).find_map(|input| facts.input(input).dim(0))),
            Flow::While { most_steps } => Some(Some(most_steps)),
            Flow::Cond | Flow::Call => None,
        };
        let stacked = |shape: &Partial| length.map_or_else(|| shape.clone(), |length| shape.splice(0, 0, &[length]));
        let types: Vec<_> = (0..self.inputs).map(|input| facts.dtype(input)).collect();
        let outputs: Vec<_> = match self.flow {
            Flow::Call => (0..self.results).map(|output| facts.output(output)).collect(),
            _ => Vec::new(),
        };
        for (body, gives_outputs) in self.roles() {
            let shapes: Vec<_> = (0..self.inputs).map(|at| self.step_shape(at, facts.input(at), facts.mode)).collect();
            let found = body.infer(&shapes, &outputs, &types, facts.mode)?;
            for (&input, (shape, _)) in body.places.iter().zip(found.variables) {
                if input >= self.sequences() {
                    facts.require(input, shape)?;
                } else if facts.input(input).rank() != Some(1) {
                    facts.require(input, stacked(&shape))?;
                }
            }
            if !gives_outputs {
                continue;
            }
            for (output, (shape, _)) in found.outputs.into_iter().enumerate() {
                let Some(state) = output.checked_sub(self.results).map(|state| self.states[state]) else {
                    facts.produce(output, stacked(&shape))?;
                    continue;
                };
                facts.require(state, shape)?;
                facts.require(state, facts.output(output))?;
                facts.produce(output, facts.input(state))?;
            }
        }
        Ok(())
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        for (body, gives_outputs) in self.roles() {
            let Ok(found) = body.infer_types(inputs) else { continue };
            body.places.iter().zip(found.variables).for_each(|(&input, dtype)| inputs[input] = inputs[input].or(dtype));
            if gives_outputs {
                for (output, dtype) in outputs.iter_mut().zip(found.outputs) {
                    *output = output.or(dtype);
                }
            }
        }
        true
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
