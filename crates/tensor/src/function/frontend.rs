//! The two stages of compilation that run tensor code: differentiation, and the decomposition of composites.

use remx_compiler::Frontend;
use remx_ir::{Graph, Node, Operation, Phase, Result, ValueId, View};
use remx_runtime::profile::Label;

use super::gradient::Gradient;
use crate::composite;
use crate::tape::{self, GradFn, Pass};
use crate::tensor::Tensor;
use crate::trace::{self, GradientLog, Settings, Trace};

/// A traced forward pass, whose graph the compiler has.
pub struct Tracer {
    pub trace: Trace,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The first output of each composite that was traced, and so has its gradient already.
    traced_composites: Vec<ValueId>,
    /// Where the gradient of each output goes in, if it has one.
    pub seeds: Vec<Option<View>>,
    /// What the results of the graph's backward pass are.
    pub gradients: Vec<Gradient>,
}

impl Tracer {
    /// Also gives the graph.
    pub fn new(mut trace: Trace, inputs: Vec<Tensor>, outputs: Vec<Tensor>) -> (Self, Graph) {
        let mut graph = std::mem::take(&mut trace.graph);
        graph.gradient_barriers = trace.gradients.barriers();
        let composites = graph.nodes.iter().filter(|node| matches!(node.operation, Operation::Composite(_)));
        let traced_composites = composites.map(|node| node.outputs[0].value).collect();
        (Self { trace, inputs, outputs, traced_composites, seeds: Vec::new(), gradients: Vec::new() }, graph)
    }

    /// The composites that the compiler has found.
    fn found_composites(&self, graph: &Graph) -> Vec<Node> {
        let is_found = |node: &&Node| {
            matches!(node.operation, Operation::Composite(_))
                && self.traced_composites.binary_search(&node.outputs[0].value).is_err()
        };
        graph.nodes.iter().filter(is_found).cloned().collect()
    }
}

impl Frontend for Tracer {
    fn differentiate(&mut self, graph: Graph) -> Result<Graph> {
        if !self.outputs.iter().any(Tensor::requires_grad) {
            return Ok(graph);
        }
        let found = self.found_composites(&graph);
        let log = std::mem::take(&mut self.trace.gradients);
        let forward_nodes = graph.nodes.len();
        self.trace.graph = graph;
        let gradients = self.trace.extend(Settings::DEFAULT, || -> Result<_> {
            let detours = found.iter().map(|node| detour_through(node, &log)).collect::<Result<Vec<_>>>()?;
            let detours: Vec<_> = detours.into_iter().flatten().collect();
            let mut seeds = vec![None; self.outputs.len()];
            for (seed, output) in seeds.iter_mut().zip(&self.outputs).filter(|(_, output)| output.requires_grad()) {
                *seed = Some(trace::placeholder(output.dtype(), output.packed_layout(output.shape())?));
            }
            self.seeds = seeds.iter().map(|seed| seed.as_ref().map(trace::view).transpose()).collect::<Result<_>>()?;
            let grads = tape::differentiate(&self.inputs, &self.outputs, &seeds, Pass::default(), &detours)?;
            let present = grads.iter().enumerate().filter_map(|(input, grad)| Some((input, grad.as_ref()?)));
            present.map(|(input, grad)| Ok((input, trace::view(grad)?))).collect()
        })?;
        let mut graph = std::mem::take(&mut self.trace.graph);
        for node in &mut graph.nodes[forward_nodes..] {
            node.phase = Phase::Backward;
        }
        self.gradients = Gradient::add_all(&mut graph, gradients, !self.trace.is_for_gpu);
        Ok(graph)
    }

    fn decompose(&mut self, node: &Node, graph: &mut Graph) -> Result<Vec<View>> {
        self.trace.graph = std::mem::take(graph);
        let results = self.trace.extend(Settings { keeps_composites: false, ..Settings::DEFAULT }, || {
            let inputs: Vec<_> = node.inputs.iter().cloned().map(trace::tensor_of).collect();
            let results = composite::decompose(&node.operation, &inputs.iter().collect::<Vec<_>>())?;
            let conform = |(result, output): (&Tensor, &View)| {
                trace::view(&result.cast(output.dtype)?.arranged(output.layout.clone())?)
            };
            results.iter().zip(&node.outputs).map(conform).collect()
        });
        *graph = std::mem::take(&mut self.trace.graph);
        results
    }
}

/// For a composite that was found, the gradient rule of the node that it replaced, and the one to follow instead.
fn detour_through(node: &Node, log: &GradientLog) -> Result<Option<(GradFn, GradFn)>> {
    let Operation::Composite(found) = &node.operation else { return Ok(None) };
    let Some(replaced) = log.producers.get(&node.outputs[0].value) else { return Ok(None) };
    let inputs = node.inputs.iter().map(|view| operand_on_tape(view, log)).collect::<Result<Vec<_>>>()?;
    let mut outputs = [replaced.detach()];
    let label = Label { origin: node.origin, backward: false };
    label.scope(|| composite::record_gradient(found.clone(), &mut outputs, &inputs.iter().collect::<Vec<_>>()));
    Ok(replaced.grad_fn().cloned().zip(outputs[0].grad_fn().cloned()))
}

/// The tensor for a view that some traced node read, perhaps by broadcasting, with the gradient that it had there.
fn operand_on_tape(view: &View, log: &GradientLog) -> Result<Tensor> {
    let is_same = |operand: &&Tensor| {
        let layout = operand.layout().broadcast_to(view.shape());
        layout.is_ok_and(|layout| layout.offset == view.layout.offset && layout.matches(&view.layout))
    };
    match log.operands.get(&view.value).and_then(|operands| operands.iter().find(is_same)) {
        Some(operand) => operand.broadcast_to(view.shape()),
        None => Ok(trace::tensor_of(view.clone())),
    }
}
