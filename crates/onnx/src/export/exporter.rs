//! Walks the traces of all the probes in step, and keeps track of what each slot holds.
//!
//! A step whose inputs are known, and which is the same at every probe, is computed here. So a BatchNorm comes out as
//! one factor and one term.

use std::mem::discriminant;
use std::sync::Arc;

use remx_tensor::ir::{self, Operation, Primitive, View};
use remx_tensor::runtime::{dispatch, registry};
use remx_tensor::{DType, DeviceId, Layout, Operand, Result, Tensor, bail, ensure, interrupt};
use rustc_hash::FxHashMap;

use super::Request;
use super::axes::OpenAxis;
use super::builder::{Builder, Value, varies};
use super::model::{Declaration, Len, Model, Node};
use super::probe::{Probe, blame};
use super::rewrite::MARKER;
use super::size::{Size, Strided};
use super::subgraphs::Scope;

/// A constant is not computed ahead if it would be larger than its inputs and than this.
const MAX_FOLDED_ELEMENTS: usize = 1 << 12;
/// A constant that holds sizes gets a formula for each element, if it has no more than this.
const MAX_VARYING_ELEMENTS: usize = 32;

/// A [`View`] at each probe.
#[derive(Clone)]
pub struct Part {
    slot: usize,
    pub dtype: DType,
    pub layout: Strided,
}

impl Part {
    fn of<'a, T>(probes: &'a [T], view: impl Fn(&'a T) -> &'a View) -> Result<Self> {
        let &View { value: slot, dtype, .. } = view(&probes[0]);
        let layout = Strided::of(&probes.iter().map(|probe| &view(probe).layout).collect::<Vec<_>>());
        let alike = probes.iter().all(|probe| (view(probe).value, view(probe).dtype) == (slot, dtype));
        match layout {
            Some(layout) if alike => Ok(Self { slot, dtype, layout }),
            _ => Err(varies("its computation")),
        }
    }

    pub fn shape(&self) -> &[Size] {
        &self.layout.shape
    }

    /// A value of the model with its type and shape.
    pub fn value(&self, name: String) -> Value {
        Value { name, dtype: self.dtype, shape: self.shape().to_vec() }
    }

    /// The same with these of its axes, in this order.
    pub fn permuted(&self, order: &[usize]) -> Self {
        Self { layout: self.layout.permuted(order), ..*self }
    }
}

enum Slot {
    /// A parameter with its name, or something else that is known already and the same at every probe.
    Known(Option<String>, Tensor),
    /// A constant of the traces that differs between them.
    Varying(Vec<Tensor>),
    /// A value of the model, and how the trace takes it to be stored.
    Computed(Value, Box<Strided>),
    /// A variable that was not given.
    Missing(String),
}

#[derive(Default)]
pub struct Exporter {
    pub graph: Builder,
    /// The loops and branches that have begun, from the outermost on.
    pub scopes: Vec<Scope>,
    slots: FxHashMap<usize, Slot>,
    initializers: FxHashMap<(usize, Layout), Value>,
    axis_names: FxHashMap<Size, String>,
}

impl Request<'_> {
    pub fn translate(&self, open: &[OpenAxis]) -> Result<Model> {
        let mut probes = self.probes(open)?;
        // A graph that fails here may take time or memory in proportion to its lengths, even to be traced.
        let model = self.translate_probes(open, &probes)?;
        if open.is_empty() {
            return Ok(model);
        }
        drop(model);
        self.add_extremes(open, &mut probes)?;
        self.translate_probes(open, &probes)
    }

    fn translate_probes(&self, open: &[OpenAxis], probes: &[Probe]) -> Result<Model> {
        let mut exporter = Exporter::default();
        let first = &probes[0];
        for (call, (node, end)) in first.calls.iter().enumerate() {
            if probes.iter().any(|probe| probe.calls[call].1 != *end) {
                return Err(blame(node, varies("its number of steps")));
            }
        }
        for OpenAxis { name, places, .. } in open {
            let (input, axis) = places[0];
            exporter.axis_names.insert(Size::of(probes, |probe| probe.shapes[input][axis] as i64), name.clone());
        }
        exporter.bind(self, probes)?;
        let names: Vec<_> = self.output_names.iter().map(|name| exporter.graph.claim(name)).collect();
        let needed = needed_steps(probes);
        let mut start = 0;
        for (node, end) in &first.calls {
            interrupt::check()?;
            exporter.graph.scope.clone_from(&node.name);
            for at in (std::mem::replace(&mut start, *end)..*end).filter(|&at| needed[at]) {
                let steps: Vec<_> = probes.iter().map(|probe| &probe.trace.graph.nodes[at]).collect();
                exporter.step(&steps).map_err(|error| blame(node, error))?;
            }
        }
        for (index, (name, entry)) in names.into_iter().zip(&self.symbol.outputs).enumerate() {
            let value = Part::of(probes, |probe| &probe.outputs[index]).and_then(|part| exporter.read(&part));
            exporter.output(name, &value.map_err(|error| blame(&entry.node, error))?);
        }
        exporter.graph.model.prune();
        Ok(exporter.graph.model)
    }
}

/// Which steps the outputs depend on. ONNX's random numbers need no key.
fn needed_steps(probes: &[Probe]) -> Vec<bool> {
    let graph = &probes[0].trace.graph;
    let mut slots = vec![false; graph.value_count];
    probes[0].outputs.iter().for_each(|output| slots[output.value] = true);
    let mut needed = vec![false; graph.nodes.len()];
    for (at, step) in graph.nodes.iter().enumerate().rev() {
        let is_filled = |output: usize| {
            let mut views = probes.iter().filter_map(|probe| probe.trace.graph.nodes[at].outputs.get(output));
            views.any(|view| view.layout.size() > 0)
        };
        needed[at] = step.outputs.iter().enumerate().any(|(output, view)| slots[view.value] && is_filled(output));
        if needed[at] && !matches!(step.primitive(), Some(Primitive::Random(_))) {
            step.inputs.iter().for_each(|input| slots[input.value] = true);
        }
    }
    needed
}

/// The name of a host step, which is empty for any other.
fn host_name(step: &ir::Node) -> &str {
    if let Operation::Host(call) = &step.operation { &call.name } else { "" }
}

fn same(a: &Tensor, b: &Tensor) -> Result<bool> {
    Ok(a.shape() == b.shape() && a.with_bytes(|a| b.with_bytes(|b| a == b))??)
}

fn all_same(tensors: &[Tensor]) -> Result<bool> {
    tensors[1..].iter().try_fold(true, |all, tensor| Ok(all && same(tensor, &tensors[0])?))
}

/// The tensors with length one along the axes where none of them changes.
fn without_repeats(mut tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
    // What is only broadcast is never written out, since at the longest probes it would not fit in memory.
    for axis in 0..tensors[0].rank() {
        if tensors.iter().all(|x| x.layout().strides[axis] == 0 || x.shape()[axis] == 1) {
            tensors = tensors.iter().map(|x| x.narrow(axis, 0, 1)).collect::<Result<_>>()?;
        }
    }
    for axis in 0..tensors[0].rank() {
        let firsts = tensors.iter().map(|x| x.narrow(axis, 0, 1)).collect::<Result<Vec<_>>>()?;
        let repeats = |(x, first): (&Tensor, &Tensor)| same(x, &first.broadcast_to(x.shape())?);
        if tensors.iter().zip(&firsts).map(repeats).collect::<Result<Vec<_>>>()?.iter().all(|&yes| yes) {
            tensors = firsts;
        }
    }
    Ok(tensors)
}

impl Exporter {
    /// Fills the slots of the variables and of the constants.
    fn bind(&mut self, request: &Request, probes: &[Probe]) -> Result {
        let mut inputs = Vec::new();
        for (at, input) in request.inputs.iter().enumerate() {
            let known = probes[0].variables.iter().any(|(name, _)| *name == input.name);
            ensure!(known, "the graph has no variable '{}'", input.name);
            let shape = (0..input.axes.len()).map(|axis| Size::of(probes, |probe| probe.shapes[at][axis] as i64));
            let value = Value { name: self.graph.claim(&input.name), dtype: input.dtype, shape: shape.collect() };
            self.graph.learn(&value);
            self.graph.model.inputs.push(self.declare(&value));
            inputs.push(value);
        }
        for (name, view) in &probes[0].variables {
            let input = request.inputs.iter().position(|input| input.name == *name).map(|at| &inputs[at]);
            let slot = match (input, request.parameters.get(&**name)) {
                (Some(value), _) => Slot::Computed(value.clone(), Strided::row_major(&value.shape).into()),
                (None, Some(tensor)) => Slot::Known(Some(name.clone()), tensor.clone()),
                (None, None) => Slot::Missing(name.clone()),
            };
            self.slots.insert(view.value, slot);
        }
        for (at, (slot, first)) in probes[0].trace.constants.iter().enumerate() {
            let tensors = probes.iter().map(|probe| Some(probe.trace.constants.get(at)?.1.clone()));
            let tensors = tensors.collect::<Option<Vec<_>>>().ok_or_else(|| varies("the graph"))?;
            let known = tensors.iter().all(|x| x.layout().matches(first.layout())) && all_same(&tensors)?;
            self.slots.insert(*slot, if known { Slot::Known(None, first.clone()) } else { Slot::Varying(tensors) });
        }
        Ok(())
    }

    pub fn declare(&self, value: &Value) -> Declaration {
        let named = |len: &Size| self.axis_names.get(len).cloned().map_or(Len::Unknown, Len::Named);
        let shape = value.shape.iter().map(|len| len.fixed().map_or_else(|| named(len), Len::Fixed)).collect();
        Declaration { name: value.name.clone(), dtype: value.dtype, shape }
    }

    fn output(&mut self, name: String, value: &Value) {
        let declaration = self.declare(&Value { name: name.clone(), ..value.clone() });
        self.graph.model.outputs.push(declaration);
        let call = Builder::call("Identity", &[value], vec![]);
        self.graph.model.nodes.push(Node { call, outputs: vec![name], subgraphs: Vec::new() });
    }

    fn step(&mut self, steps: &[&ir::Node]) -> Result {
        let form = |step: &ir::Node| (step.primitive().map(discriminant), step.inputs.len(), step.outputs.len());
        if steps.iter().any(|step| form(step) != form(steps[0]) || host_name(step) != host_name(steps[0])) {
            return Err(varies("its computation"));
        }
        let inputs = (0..steps[0].inputs.len()).map(|at| Part::of(steps, |step| &step.inputs[at]));
        let outputs = (0..steps[0].outputs.len()).map(|at| Part::of(steps, |step| &step.outputs[at]));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        if let Some(results) = self.fold(steps, &inputs, &outputs)? {
            self.slots.extend(outputs.iter().zip(results).map(|(part, result)| (part.slot, Slot::Known(None, result))));
            return Ok(());
        }
        let results = match steps.iter().map(|step| step.primitive()).collect::<Option<Vec<_>>>() {
            Some(primitives) => self.primitive(&primitives, &inputs, &outputs)?,
            None => self.host_step(host_name(steps[0]), &inputs, &outputs)?,
        };
        for (Part { slot, layout, .. }, value) in outputs.iter().zip(results) {
            let stored = if value.shape == layout.shape { layout.clone() } else { Strided::row_major(&value.shape) };
            self.graph.learn(&value);
            self.graph.model.internals.push(self.declare(&value));
            self.slots.insert(*slot, Slot::Computed(value, stored.into()));
        }
        Ok(())
    }

    /// The results of a step, if they are constants that are worth storing.
    fn fold(&self, steps: &[&ir::Node], inputs: &[Part], outputs: &[Part]) -> Result<Option<Vec<Tensor>>> {
        let Some(tensors) = inputs.iter().map(|input| self.known(input)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        if host_name(steps[0]).starts_with(MARKER) || outputs.iter().any(|output| output.layout.fixed().is_none()) {
            return Ok(None);
        }
        let buffers = tensors.iter().map(Tensor::buffer).collect::<Result<Vec<_>>>()?;
        // Kernels rely on the very strides that were traced, also along axes of length one.
        let run = |step: &ir::Node| -> Result<Vec<Tensor>> {
            let operands = step.inputs.iter().zip(&tensors).zip(&buffers).map(|((view, tensor), buffer)| Operand {
                dtype: view.dtype,
                layout: &view.layout,
                buffer,
                start: tensor.layout().offset,
            });
            let layouts = step.outputs.iter().map(|view| (view.dtype, &view.layout));
            let results = dispatch::compute(
                registry::device(DeviceId::Cpu)?,
                &step.operation,
                &operands.collect::<Vec<_>>(),
                layouts.clone(),
            )?;
            let wrap = |((dtype, layout), buffer): ((_, &Layout), _)| {
                Tensor::from_buffer(dtype, layout.clone(), Arc::new(buffer))
            };
            Ok(layouts.zip(results).map(wrap).collect())
        };
        let read: usize =
            inputs.iter().map(|input| Size::product(&input.layout.unrepeated().shape).0[0] as usize).sum();
        match &steps[0].operation {
            // A function may have taken in sizes that do not show, so only its results can tell.
            Operation::Host(_) => {
                let mut all = steps.iter().map(|step| run(step)).collect::<Result<Vec<_>>>()?;
                for output in 0..outputs.len() {
                    let results: Vec<_> = all.iter().map(|results| results[output].clone()).collect();
                    all_same(&results)?.then_some(()).ok_or_else(|| varies("a constant"))?;
                }
                Ok(all.pop())
            }
            Operation::Primitive(Primitive::Random(_)) => Ok(None),
            operation if steps.iter().any(|step| step.operation != *operation) => Ok(None),
            _ if steps[0].outputs[0].layout.size() > read.max(MAX_FOLDED_ELEMENTS) => Ok(None),
            _ => run(steps[0]).map(Some),
        }
    }

    /// What a view holds, if that is known already and always the same.
    pub fn known(&self, part: &Part) -> Option<Tensor> {
        let Slot::Known(_, whole) = self.slots.get(&part.slot)? else { return None };
        let layout = part.layout.fixed()?;
        let layout = Layout { offset: whole.layout().offset + layout.offset, ..layout };
        Some(Tensor::from_buffer(part.dtype, layout, whole.buffer().ok()?))
    }

    /// The value that a view stands for.
    pub fn read(&mut self, part: &Part) -> Result<Value> {
        let value = self.read_unrepeated(part)?;
        self.graph.expand(&value, part.shape())
    }

    pub fn read_all(&mut self, parts: &[Part]) -> Result<Vec<Value>> {
        parts.iter().map(|part| self.read(part)).collect()
    }

    /// [`Self::read`] for a reader that broadcasts: axes that only repeat may have length one.
    pub fn read_unrepeated(&mut self, part: &Part) -> Result<Value> {
        if Size::product(part.shape()) == Size::ZERO {
            let lens: Vec<_> = part.shape().iter().map(|len| len.fixed().unwrap_or(1) as usize).collect();
            let empty = self.graph.constant(Tensor::zeros(part.dtype, &lens)?)?;
            let lens = self.graph.sizes(part.shape())?;
            return Ok(self.graph.node("Expand", &[&empty, &lens], vec![]).shaped(part.shape()));
        }
        let part = Part { layout: part.layout.unrepeated(), ..*part };
        match &self.slots[&part.slot] {
            Slot::Computed(value, stored) => self.graph.view(value, stored, &part.layout),
            Slot::Known(name, whole) => {
                let name = name.clone();
                let whole = whole.clone();
                if let Some(tensor) = self.known(&part) {
                    return self.initializer(part.slot, name, tensor);
                }
                let stored = Strided::of(&[whole.layout()]).ok_or_else(|| varies("a constant"))?;
                let value = self.initializer(part.slot, name, whole)?;
                self.graph.view(&value, &Strided { offset: Size::ZERO, ..stored }, &part.layout)
            }
            Slot::Varying(tensors) => {
                let tensors = without_repeats(tensors.clone())?;
                if all_same(&tensors)? {
                    return self.graph.constant(tensors[0].clone());
                }
                self.varying(&tensors)
            }
            Slot::Missing(name) => bail!("it reads '{name}', which is neither among the inputs nor the parameters"),
        }
    }

    /// A small constant that holds sizes, such as a shape.
    fn varying(&mut self, tensors: &[Tensor]) -> Result<Value> {
        let first = &tensors[0];
        if first.size() > MAX_VARYING_ELEMENTS || tensors.iter().any(|x| x.shape() != first.shape()) {
            return Err(varies("a constant"));
        }
        let mut elements = Vec::new();
        for at in 0..first.size() {
            let element = tensors.iter().map(|x| x.flatten()?.narrow(0, at, 1)).collect::<Result<Vec<_>>>()?;
            let number = if all_same(&element)? {
                self.graph.constant(element[0].clone())?
            } else {
                self.graph.number(&element.iter().map(Tensor::item).collect::<Result<Vec<_>>>()?, first.dtype())?
            };
            elements.push(self.graph.reshape(&number, &[Size::ONE])?);
        }
        let all = match &elements[..] {
            [only] => only.clone(),
            _ => self.graph.concat(&elements.iter().collect::<Vec<_>>(), 0).shaped(&[(first.size() as i64).into()]),
        };
        self.graph.reshape(&all, &first.shape().iter().map(|&len| Size::from(len as i64)).collect::<Vec<_>>())
    }

    fn initializer(&mut self, slot: usize, name: Option<String>, tensor: Tensor) -> Result<Value> {
        let key = (slot, tensor.layout().clone());
        let value = match (self.initializers.get(&key), name) {
            (Some(value), _) => value.clone(),
            (None, Some(name)) => self.graph.initializer(&name, tensor),
            (None, None) => self.graph.constant(tensor)?,
        };
        self.initializers.insert(key, value.clone());
        Ok(value)
    }
}
