//! Builds the symbol of a resolved model. A node that nothing reads in the end, such as one that has become part of a
//! formula or of a layer, is simply never reached from the outputs.

use std::collections::{BTreeMap, BTreeSet};

use remx_symbol::{Entry, Symbol, compile};
use remx_tensor::{Attrs, Mode, Op, Outputs, Result, Tensor, Tuple, attrs, bail, ensure, interrupt, trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::{Description, Port, dtype_of};
use super::formula::{Operand, step_text, words};
use super::operators::{Call, Kind, Reads};
use super::resolve::{Graph, Node, Resolved, Value, ValueId};

/// A constant of up to this many elements is written into the node that reads it.
const MAX_LITERAL: usize = 64;
/// A value that takes more steps than this is computed as data.
const MAX_STEPS: usize = 512;

type Parameters = Vec<(String, Tensor)>;

pub fn translate(model: Resolved, description: &Description) -> Result<(Symbol, Parameters)> {
    let Resolved { graph, values } = model;
    let mut translator = Translator {
        states: values.iter().map(|_| State::default()).collect(),
        values,
        scopes: Vec::new(),
        names: description.inputs.iter().map(|port| port.name.clone()).collect(),
        parameters: FxHashMap::default(),
    };
    for (position, (&input, port)) in graph.inputs.iter().zip(&description.inputs).enumerate() {
        let variable =
            input_variable(port, position).map_err(|error| error.within(format_args!("input '{}'", port.name)))?;
        translator.states[input].entry = Some(variable);
    }
    translator.nodes(&graph)?;

    let mut outputs = Vec::new();
    for (&output, port) in graph.outputs.iter().zip(&description.outputs) {
        let entry = translator.entry(output)?;
        let is_named = entry.name() == format!("{}_output", port.name);
        outputs.extend(if is_named { vec![entry] } else { apply("_copy", attrs!(), &port.name, &[entry])? });
    }
    let symbol = Symbol { outputs };
    let variables = symbol.variables().into_iter();
    let parameters = variables.filter_map(|(node, _)| translator.parameters.remove_entry(&node.name)).collect();
    Ok((symbol, parameters))
}

fn variable(name: &str, attrs: &[(&str, String)]) -> Result<Entry> {
    let entry = Symbol::variable(name).outputs.swap_remove(0);
    attrs.iter().try_for_each(|(name, value)| entry.node.set_attr(name, value))?;
    Ok(entry)
}

/// A symbol lists its variables in the order of their first use, so each notes its position in the file.
fn input_variable(port: &Port, position: usize) -> Result<Entry> {
    ensure!(port.type_code != 0, "it is not a tensor, and remx has no sequences, maps or optional values");
    let mut attrs = vec![
        ("__dtype__", (dtype_of(port.type_code.into())? as usize).to_string()),
        ("__onnx_input__", position.to_string()),
    ];
    if let Some(shape) = &port.shape {
        let lens: Vec<_> = shape.iter().map(|len| len.map_or(-1, |len| len as i64)).collect();
        attrs.push(("__shape__", Tuple(&lens).to_string()));
    }
    variable(&port.name, &attrs)
}

/// The outputs of a new node.
pub fn apply(op: &str, attrs: Attrs, name: &str, inputs: &[Entry]) -> Result<Vec<Entry>> {
    let inputs: Vec<_> = inputs.iter().map(|entry| Symbol { outputs: vec![entry.clone()] }).collect();
    Ok(Symbol::apply(Op::new(op, attrs)?, name, &inputs.iter().map(Some).collect::<Vec<_>>())?.outputs)
}

/// What has become of a value.
#[derive(Clone, Default)]
struct State<'g> {
    entry: Option<Entry>,
    /// The number of subgraphs round its entry.
    depth: usize,
    producer: Option<&'g Node>,
    /// It follows from small constants and from shapes alone.
    is_static: bool,
}

/// The subgraphs of one node, while they are being built. Their variables are named by their positions.
struct Scope {
    /// The number of their own inputs.
    inputs: usize,
    /// The values from outside that they read, which follow those.
    captured: Vec<(ValueId, Entry)>,
}

pub struct Translator<'g> {
    pub values: Vec<Value>,
    states: Vec<State<'g>>,
    scopes: Vec<Scope>,
    /// Those of the variables so far.
    names: FxHashSet<String>,
    parameters: FxHashMap<String, Tensor>,
}

/// The inputs and the steps of an `_onnx_...` node, while they are being gathered.
#[derive(Default)]
struct Gathered {
    inputs: Vec<ValueId>,
    steps: Vec<String>,
    /// The number of each result of a step.
    results: BTreeMap<ValueId, usize>,
}

impl Gathered {
    fn input(&mut self, value: ValueId) -> Operand {
        Operand::Input(self.inputs.iter().position(|&known| known == value).unwrap_or_else(|| {
            self.inputs.push(value);
            self.inputs.len() - 1
        }))
    }
}

impl<'g> Translator<'g> {
    pub fn producer(&self, value: ValueId) -> Option<&'g Node> {
        self.states[value].producer
    }

    /// Whether a value is given by this operator of MXNet's.
    pub fn became(&self, value: ValueId, op: &str) -> bool {
        self.states[value].entry.as_ref().and_then(|entry| entry.node.op.as_ref()).is_some_and(|own| own.name() == op)
    }

    pub fn is_in_subgraph(&self) -> bool {
        !self.scopes.is_empty()
    }

    fn is_trained(&self, value: ValueId) -> bool {
        self.values[value].is_weight && !self.values[value].is_fixed
    }

    fn small_constant(&self, value: ValueId) -> Option<&Tensor> {
        self.values[value].constant.as_ref().filter(|constant| constant.size() <= MAX_LITERAL)
    }

    /// The constant, if it is to be written into the nodes that read it.
    pub fn literal(&self, value: ValueId) -> Option<&Tensor> {
        self.small_constant(value).filter(|_| !self.is_trained(value))
    }

    fn is_static(&self, value: ValueId) -> bool {
        self.states[value].is_static || self.small_constant(value).is_some()
    }

    /// What stands for a value in the graph that is being built.
    pub fn entry(&mut self, value: ValueId) -> Result<Entry> {
        if let Some(literal) = self.literal(value) {
            let attrs = attrs!(operands = Operand::Literal(literal.clone()));
            return Ok(apply("_onnx_Identity", attrs, &self.values[value].name, &[])?.swap_remove(0));
        }
        if self.states[value].depth < self.scopes.len()
            && let Some(scope) = self.scopes.last_mut()
        {
            if let Some((_, entry)) = scope.captured.iter().find(|known| known.0 == value) {
                return Ok(entry.clone());
            }
            let entry = variable(&(scope.inputs + scope.captured.len()).to_string(), &[])?;
            scope.captured.push((value, entry.clone()));
            return Ok(entry);
        }
        if let Some(entry) = &self.states[value].entry {
            return Ok(entry.clone());
        }
        let mut entry = self.parameter(value)?;
        if !self.is_trained(value) {
            entry = apply("_onnx_Constant", attrs!(), &self.values[value].name, &[entry])?.swap_remove(0);
        }
        Ok(self.states[value].entry.insert(entry).clone())
    }

    /// A new variable for a constant.
    pub fn parameter(&mut self, value: ValueId) -> Result<Entry> {
        let Value { name: wanted, constant: Some(constant), .. } = &self.values[value] else {
            bail!("'{}' has no value", self.values[value].name);
        };
        // Subgraphs and functions have names of their own, which may repeat.
        let mut name = wanted.clone();
        while !self.names.insert(name.clone()) {
            name = format!("{name}_{value}");
        }
        let dtype = (constant.dtype() as usize).to_string();
        self.parameters.insert(name.clone(), constant.clone());
        variable(&name, &[("__dtype__", dtype), ("__shape__", Tuple(constant.shape()).to_string())])
    }

    fn nodes(&mut self, graph: &'g Graph) -> Result {
        for node in &graph.nodes {
            interrupt::check()?;
            let outcome = self.node(node);
            let name = &self.values[node.outputs[0]].name;
            outcome.map_err(|error| error.within(format_args!("{} '{name}'", node.row.name)))?;
        }
        Ok(())
    }

    fn node(&mut self, node: &'g Node) -> Result {
        if let Some(constants) = self.fold(node)? {
            for (&output, constant) in node.outputs.iter().zip(constants) {
                self.values[output].constant = Some(constant);
            }
            return Ok(());
        }
        if node.row.name == "If"
            && let Some(condition) = node.input(0).and_then(|condition| self.literal(condition))
        {
            let branch = if condition.item::<f64>()? == 0.0 { "else_branch" } else { "then_branch" };
            return self.inline(node, node.body(branch)?);
        }
        let is_known = |(at, input): (usize, &Option<ValueId>)| {
            input.is_none_or(|input| node.row.reads(at) == Reads::Shape || self.is_static(input))
        };
        let is_static = node.row.kind == Kind::Pure && node.inputs.iter().enumerate().all(is_known);
        let entries = if !node.bodies.is_empty() {
            self.with_subgraphs(node)?
        } else if let Some(entry) = self.native(node)? {
            vec![entry]
        } else {
            self.formula(node, node.attrs.clone(), &node.inputs)?
        };
        for (&output, entry) in node.outputs.iter().zip(entries) {
            self.states[output] =
                State { entry: Some(entry), depth: self.scopes.len(), producer: Some(node), is_static };
        }
        Ok(())
    }

    /// The results of a node that reads only constants, unless they would take more room than those.
    fn fold(&mut self, node: &Node) -> Result<Option<Outputs>> {
        let is_constant = |&input: &ValueId| self.values[input].constant.is_some() && !self.is_trained(input);
        if node.row.kind != Kind::Pure || !node.inputs.iter().flatten().all(is_constant) {
            return Ok(None);
        }
        let inputs = node.inputs.iter().map(|input| self.values[(*input)?].constant.clone()).collect();
        let call = Call { inputs, outputs: node.outputs.len(), mode: Mode::default() };
        let lowering = node.row.bind(&node.attrs)?;
        // A quantised weight is expanded once, and not on every run. It is then a weight like any other.
        if node.row.name == "DequantizeLinear" {
            self.values[node.outputs[0]].is_weight = call[0].rank() > 0 && call[0].size() > 0;
            return call.run(&lowering).map(Some);
        }
        // A trace computes only what is small. An error may lie in a branch that is never taken, so it has to wait.
        let Ok((results, _)) = trace::trace(|| call.run(&lowering)) else { return Ok(None) };
        let room = call.inputs.iter().flatten().map(Tensor::size).fold(MAX_LITERAL, usize::max);
        Ok(results.iter().all(|result| !result.is_traced() && result.size() <= room).then_some(results))
    }

    /// Puts the branch that an `If` always takes in its place.
    fn inline(&mut self, node: &Node, branch: &'g Graph) -> Result {
        let fits = branch.inputs.is_empty() && branch.outputs.len() == node.outputs.len();
        ensure!(fits, "a branch needs no inputs and {} outputs", node.outputs.len());
        self.nodes(branch)?;
        for (&output, &result) in node.outputs.iter().zip(&branch.outputs) {
            if let Some(literal) = self.literal(result) {
                self.values[output].constant = Some(literal.clone());
            } else {
                let entry = Some(self.entry(result)?);
                self.states[output] = State { entry, depth: self.scopes.len(), ..State::default() };
            }
        }
        Ok(())
    }

    /// Each subgraph becomes JSON in an attribute, and what they read from outside becomes further inputs.
    fn with_subgraphs(&mut self, node: &'g Node) -> Result<Vec<Entry>> {
        let mut attrs = node.attrs.clone();
        let mut is_opaque = false;
        self.scopes.push(Scope { inputs: node.bodies[0].1.inputs.len(), captured: Vec::new() });
        for (name, body) in &node.bodies {
            for (at, &input) in body.inputs.iter().enumerate() {
                let entry = Some(variable(&at.to_string(), &[])?);
                self.states[input] = State { entry, depth: self.scopes.len(), ..State::default() };
            }
            self.nodes(body)?;
            let outputs = body.outputs.iter().map(|&output| self.entry(output)).collect::<Result<_>>()?;
            let symbol = Symbol { outputs };
            is_opaque |= compile(&symbol).is_opaque();
            attrs.set(name, symbol.to_json(true)?);
        }
        let captured = self.scopes.pop().map(|scope| scope.captured).unwrap_or_default();

        // The first result of a loop's body is its condition.
        let types = node.bodies[0].1.output_types.iter().skip(usize::from(node.row.name == "Loop"));
        let types: Vec<_> = types.map(|dtype| dtype.map_or("None", |dtype| dtype.name())).collect();
        let attrs = attrs.with("types", Tuple(&types)).with("opaque", is_opaque).with("captured", captured.len());
        let inputs: Vec<_> = node.inputs.iter().copied().chain(captured.iter().map(|known| Some(known.0))).collect();
        self.formula(node, attrs, &inputs)
    }

    /// The node as an `_onnx_...` operator.
    fn formula(&mut self, node: &Node, mut attrs: Attrs, inputs: &[Option<ValueId>]) -> Result<Vec<Entry>> {
        let mut gathered = Gathered::default();
        let mut operands = Vec::new();
        for (at, &input) in inputs.iter().enumerate() {
            if let Some(input) = input
                && node.row.reads(at) == Reads::Value
            {
                self.gather_steps(input, &mut gathered);
            }
            operands.push(self.operand(input, node.row.reads(at) == Reads::Value, &mut gathered));
        }
        attrs.set("operands", words(&operands));
        if !gathered.steps.is_empty() {
            attrs.set("steps", gathered.steps.join("; "));
        }
        if node.outputs.len() > 1 {
            attrs.set("outputs", node.outputs.len().to_string());
        }
        let entries = gathered.inputs.iter().map(|&input| self.entry(input)).collect::<Result<Vec<_>>>()?;
        apply(&format!("_onnx_{}", node.row.name), attrs, &self.values[node.outputs[0]].name, &entries)
    }

    /// `ahead` says that its value is needed while the node is traced.
    fn operand(&self, input: Option<ValueId>, ahead: bool, gathered: &mut Gathered) -> Operand {
        let Some(input) = input else { return Operand::Absent };
        let literal = if ahead { self.small_constant(input) } else { self.literal(input) };
        match (literal, gathered.results.get(&input)) {
            (Some(literal), _) => Operand::Literal(literal.clone()),
            (None, Some(&result)) if ahead => Operand::Result(result),
            _ => gathered.input(input),
        }
    }

    /// Adds the steps that compute a value, if it is static.
    fn gather_steps(&self, value: ValueId, gathered: &mut Gathered) {
        // Values are numbered in the order of their nodes, so each node is known by its first output.
        let mut needed = BTreeSet::new();
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            let Some(node) = self.producer(value).filter(|_| self.states[value].is_static) else { continue };
            if !gathered.results.contains_key(&value) && needed.insert(node.outputs[0]) {
                let read = (0..node.inputs.len()).filter(|&at| node.row.reads(at) != Reads::Shape);
                pending.extend(read.filter_map(|at| node.input(at)));
            }
            if needed.len() > MAX_STEPS {
                return;
            }
        }
        for node in needed.into_iter().filter_map(|value| self.producer(value)) {
            let operand = |at: usize| self.operand(node.input(at), node.row.reads(at) != Reads::Shape, gathered);
            let operands: Vec<_> = (0..node.inputs.len()).map(operand).collect();
            gathered.steps.push(step_text(node.row, &operands, &node.attrs, node.outputs.len()));
            for &output in &node.outputs {
                gathered.results.insert(output, gathered.results.len());
            }
        }
    }
}
