//! One trace of a graph, at one size of its inputs.

use std::sync::Arc;

use remx_symbol::{Entry, Graph, Node};
use remx_tensor::ir::View;
use remx_tensor::operator::Site;
use remx_tensor::trace::{self, Trace};
use remx_tensor::{DType, Error, Layout, Mode, Partial, Result, Shape, Tensor, Tensors, ensure, invalid};
use rustc_hash::FxHashMap;

use super::Request;

pub struct Probe {
    /// The shape of each input.
    pub shapes: Vec<Shape>,
    pub trace: Trace,
    /// Each call in the graph, with the number of IR nodes that were traced up to its end.
    pub calls: Vec<(Arc<Node>, usize)>,
    pub variables: Vec<(String, View)>,
    pub outputs: Vec<View>,
    /// The shape of each of the graph's values, with the node that gives it.
    pub values: Vec<(Arc<Node>, Shape)>,
    /// How many axes those have.
    pub axes: usize,
    /// How many of those are longer than one. Operators take short cuts along the others.
    pub long_axes: usize,
}

impl Probe {
    /// The most elements that a value of the graph has.
    pub fn largest_value(&self) -> usize {
        let size = |shape: &Shape| shape.iter().fold(1_usize, |size, &len| size.saturating_mul(len.max(1)));
        self.values.iter().map(|(_, shape)| size(shape)).max().unwrap_or(0)
    }
}

/// Says which node an error came from.
pub fn blame(node: &Node, error: Error) -> Error {
    match &node.op {
        Some(op) => op.blame(Some(&node.name), error),
        None => error.within(format_args!("variable '{}'", node.name)),
    }
}

/// For each node, its outputs or, if they have no shapes, the name of the variable that is to blame.
type Values<'a> = FxHashMap<usize, std::result::Result<Tensors, &'a str>>;

fn find<'a>(values: &Values<'a>, entries: &[Entry]) -> std::result::Result<Vec<Tensor>, &'a str> {
    entries
        .iter()
        .map(|entry| Ok(values[&entry.node.id()].as_ref().map_err(|name| *name)?[entry.output].clone()))
        .collect()
}

/// Values without data, if all their shapes are known.
fn placeholders(forms: Vec<Option<(Shape, DType)>>) -> Result<Option<Tensors>> {
    let make = |(shape, dtype): (Shape, DType)| Ok(trace::placeholder(dtype, Layout::row_major(&shape)?));
    forms.into_iter().collect::<Option<Vec<_>>>().map(|forms| forms.into_iter().map(make).collect()).transpose()
}

impl Request<'_> {
    pub fn probe(&self, shapes: Vec<Shape>) -> Result<Probe> {
        let mode = Mode { numpy_shapes: Mode::current().numpy_shapes, ..Mode::default() };
        let nodes = self.symbol.nodes();
        let internals = self.symbol.internals();
        if let Some(node) = nodes.iter().find(|node| node.op.as_ref().is_some_and(|op| op.is_opaque())) {
            return Err(blame(node, invalid!("it cannot be exported, since it cannot be traced without data")));
        }
        let known = |(variable, _): (Arc<Node>, bool)| {
            let input = self.inputs.iter().zip(&shapes).find(|(input, _)| input.name == variable.name);
            let input = input.map(|(input, shape)| (shape[..].into(), Some(input.dtype)));
            let parameter = self.parameters.get(&*variable.name).map(|x| (x.shape().into(), Some(x.dtype())));
            input.or(parameter).unwrap_or_default()
        };
        let (given, types): (Vec<Partial>, Vec<_>) = self.symbol.variables().into_iter().map(known).unzip();
        let inferred = Graph::new(&internals).infer(&given, &types, mode)?.outputs;
        let mut forms = FxHashMap::<usize, Vec<Option<(Shape, DType)>>>::default();
        for (entry, (shape, dtype)) in internals.outputs.iter().zip(inferred) {
            forms.entry(entry.node.id()).or_default().push(shape.known().map(|shape| (shape, dtype)));
        }

        let mut values = Values::default();
        let mut calls = Vec::new();
        let mut variables = Vec::new();
        let (outputs, trace) = trace::trace_primitives(|| {
            for node in &nodes {
                let forms = forms.remove(&node.id()).unwrap_or_default();
                let results = match (&node.op, find(&values, &node.inputs)) {
                    (Some(op), Ok(inputs)) => {
                        let inferred_shape = forms.first().and_then(|form| Some(&form.as_ref()?.0[..]));
                        let site = Site { name: &node.name, inferred_shape, out: None };
                        let (results, effects) = op.apply(&inputs, mode, Some(site))?;
                        ensure!(effects.is_empty(), "{} '{}': ONNX cannot change an input", op.name(), node.name);
                        calls.push((node.clone(), trace::node_count()));
                        Ok(results)
                    }
                    // A label may have a shape only once it has been flattened for its loss, which then stands for it.
                    (_, inputs) => {
                        let name = inputs.err().unwrap_or(&node.name);
                        let stand_ins = placeholders(forms)?;
                        for value in stand_ins.iter().flatten() {
                            variables.push((name.to_owned(), trace::view(value)?));
                        }
                        stand_ins.ok_or(name)
                    }
                };
                values.insert(node.id(), results);
            }
            let unknown = |name| invalid!("'{name}' is no parameter, so it needs a shape as an input");
            find(&values, &self.symbol.outputs).map_err(unknown)?.iter().map(trace::view).collect()
        })?;
        let shapes_of = |node: &Arc<Node>| -> Vec<_> {
            values[&node.id()].iter().flatten().map(|value| (node.clone(), Shape::from(value.shape()))).collect()
        };
        let values: Vec<_> = nodes.iter().flat_map(shapes_of).collect();
        let lens = || values.iter().flat_map(|(_, shape)| shape.iter());
        let axes = lens().count();
        let long_axes = lens().filter(|&&len| len > 1).count();
        Ok(Probe { shapes, trace, calls, variables, outputs, values, axes, long_axes })
    }
}
