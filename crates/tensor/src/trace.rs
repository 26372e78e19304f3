//! Tracing: tensor code runs on placeholders, and the operations that it applies become the nodes of a graph.

use std::cell::{Cell, RefCell};

use remx_ir::{DType, Error, Graph, Layout, Node, Operation, Phase, Result, ValueId, View, invalid};
use remx_runtime::profile::{self, Label};
use remx_runtime::{DeviceId, interrupt, with_cell};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::placement;
use crate::tensor::{Source, Tensor, Tensors};

/// Operations on constants alone are computed at once, up to this many elements.
const MAX_FOLDED_ELEMENTS: usize = 1 << 16;

/// What a piece of tensor code did.
#[derive(Default)]
pub struct Trace {
    /// Its inputs are the placeholders, the constants and the random keys, in the order in which they were met.
    pub graph: Graph,
    /// The inputs that hold data from outside.
    pub constants: Vec<(ValueId, Tensor)>,
    /// The inputs that need a new random key on each run, in the order of their draws.
    pub keys: Vec<ValueId>,
    pub(crate) gradients: GradientLog,
    /// Whether the graph will run on a GPU. Its constants are folded on the host all the same.
    pub(crate) is_for_gpu: bool,
}

/// How the tape runs through the values of a graph, which tells how to differentiate a composite that is found in it.
#[derive(Default)]
pub(crate) struct GradientLog {
    /// For each value that has a gradient, the first tensor that was given its rule.
    pub producers: FxHashMap<ValueId, Tensor>,
    /// For each value, the views of it that nodes read with a gradient.
    pub operands: FxHashMap<ValueId, Vec<Tensor>>,
    /// The values that some node read without a gradient.
    detached: FxHashSet<ValueId>,
    /// The values whose gradient an operator stated.
    stated: FxHashSet<ValueId>,
}

impl GradientLog {
    /// The values through which the tape does not carry the derivative of what the graph computes.
    pub fn barriers(&self) -> Vec<ValueId> {
        let has_gradient = |value: &&ValueId| self.producers.contains_key(value) || self.operands.contains_key(value);
        let mut barriers: Vec<_> = self.detached.iter().filter(has_gradient).chain(&self.stated).copied().collect();
        barriers.sort_unstable();
        barriers.dedup();
        barriers
    }
}

/// What a trace writes down.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub folds_constants: bool,
    pub keeps_composites: bool,
    pub logs_gradients: bool,
}

impl Settings {
    pub const DEFAULT: Self = Self { folds_constants: true, keeps_composites: true, logs_gradients: false };
}

thread_local! {
    static SETTINGS: Cell<Option<Settings>> = const { Cell::new(None) };
    static CURRENT: RefCell<Trace> = RefCell::default();
}

/// Whether this thread is tracing.
#[inline]
pub fn is_active() -> bool {
    SETTINGS.get().is_some()
}

/// A number for the call of an operator that begins now, which no other call with nodes in this trace has.
#[inline]
pub(crate) fn call_number() -> u32 {
    if is_active() { CURRENT.with_borrow(|trace| trace.graph.nodes.len() as u32) } else { 0 }
}

/// Traces `body`. Placeholders, and tensors made from them, mean nothing outside it.
pub fn trace<R>(body: impl FnOnce() -> Result<R>) -> Result<(R, Trace)> {
    let mut trace = Trace::default();
    Ok((trace.extend(Settings::DEFAULT, body)?, trace))
}

/// [`trace`] for an exporter. Composites are decomposed, and operations on constants alone are written down too, so that
/// none hides a size in its result.
pub fn trace_primitives<R>(body: impl FnOnce() -> Result<R>) -> Result<(R, Trace)> {
    let mut trace = Trace::default();
    let settings = Settings { folds_constants: false, keeps_composites: false, ..Settings::DEFAULT };
    Ok((trace.extend(settings, body)?, trace))
}

impl Trace {
    /// Adds what `body` does to this trace.
    pub(crate) fn extend<R>(&mut self, settings: Settings, body: impl FnOnce() -> R) -> R {
        /// Exchanges a trace with the thread's, and back.
        struct Swap<'a>(&'a mut Trace);
        impl Drop for Swap<'_> {
            fn drop(&mut self) {
                CURRENT.with_borrow_mut(|current| std::mem::swap(current, self.0));
            }
        }
        drop(Swap(self));
        let _restore = Swap(self);
        // Folded constants stay on the host.
        let body = || placement::scope(DeviceId::Cpu, body);
        with_cell(&SETTINGS, Some(settings), || interrupt::masked(|| profile::paused(body)))
    }

    fn new_input(&mut self, dtype: DType, layout: Layout) -> View {
        let view = self.graph.new_value(dtype, layout);
        self.graph.inputs.push(view.clone());
        view
    }
}

/// The number of nodes traced so far.
pub fn node_count() -> usize {
    CURRENT.with_borrow(|trace| trace.graph.nodes.len())
}

/// A new input of the graph, with no data.
pub fn placeholder(dtype: DType, layout: Layout) -> Tensor {
    tensor_of(CURRENT.with_borrow_mut(|trace| trace.new_input(dtype, layout)))
}

/// A [`placeholder`] for a random key.
pub(crate) fn key_placeholder(layout: Layout) -> Tensor {
    CURRENT.with_borrow_mut(|trace| {
        let key = trace.new_input(DType::U64, layout);
        trace.keys.push(key.value);
        tensor_of(key)
    })
}

/// The tensor that stands for a view of the graph.
pub(crate) fn tensor_of(view: View) -> Tensor {
    Tensor::new(view.dtype, view.layout, Source::Traced(view.value))
}

/// Where the graph finds a tensor. One that has data becomes a constant.
pub fn view(tensor: &Tensor) -> Result<View> {
    if let Some(value) = tensor.traced_value() {
        return Ok(View { value, dtype: tensor.dtype(), layout: tensor.layout().clone() });
    }
    let constant = tensor.dense()?.detach();
    Ok(CURRENT.with_borrow_mut(|trace| {
        let view = trace.new_input(constant.dtype(), constant.layout().clone());
        trace.constants.push((view.value, constant));
        view
    }))
}

pub(crate) fn no_data() -> Error {
    invalid!("the values of an array are not known while a graph is being built")
}

/// Whether an operation becomes a node, and is not computed.
#[inline]
pub(crate) fn captures(inputs: &[&Tensor], outputs: &[(DType, Layout)]) -> bool {
    SETTINGS.get().is_some_and(|settings| {
        !settings.folds_constants
            || inputs.iter().any(|input| input.is_traced())
            || outputs.iter().any(|(_, layout)| layout.size() > MAX_FOLDED_ELEMENTS)
    })
}

/// Whether a composite that is captured stays one node. It does not in a trace that has to be made of primitives.
pub(crate) fn keeps_composites() -> bool {
    SETTINGS.get().is_some_and(|settings| settings.keeps_composites)
}

/// Whether the call is lowered to run on the CPU, and not for a GPU or an exporter. It may then take a way that suits
/// only the CPU, such as a host step in the place of tensor code.
pub fn is_for_cpu() -> bool {
    if !is_active() {
        return placement::current().is_cpu();
    }
    keeps_composites() && !CURRENT.with_borrow(|trace| trace.is_for_gpu)
}

#[inline]
fn logs_gradients() -> bool {
    SETTINGS.get().is_some_and(|settings| settings.logs_gradients)
}

/// Adds a node.
pub(crate) fn capture(
    operation: Operation,
    inputs: &[&Tensor],
    forms: impl Iterator<Item = (DType, Layout)>,
) -> Result<Tensors> {
    let views: Vec<_> = inputs.iter().copied().map(view).collect::<Result<_>>()?;
    CURRENT.with_borrow_mut(|trace| {
        if logs_gradients() {
            for (&input, view) in inputs.iter().zip(&views) {
                if input.requires_grad() {
                    trace.gradients.operands.entry(view.value).or_default().push(input.clone());
                } else {
                    trace.gradients.detached.insert(view.value);
                }
            }
        }
        let outputs = forms.map(|(dtype, layout)| trace.graph.new_value(dtype, layout)).collect();
        let node = Node { operation, inputs: views, outputs, phase: Phase::Forward, origin: Label::current().origin };
        let results = node.outputs.iter().cloned().map(tensor_of).collect();
        trace.graph.nodes.push(node);
        Ok(results)
    })
}

/// Notes that some tensors have been given the derivative of what computed them as their gradient rule.
#[inline]
pub(crate) fn log_derivative(outputs: &[Tensor]) {
    if !logs_gradients() {
        return;
    }
    CURRENT.with_borrow_mut(|trace| {
        for output in outputs.iter().filter(|output| output.requires_grad()) {
            if let Some(value) = output.traced_value() {
                trace.gradients.producers.entry(value).or_insert_with(|| output.clone());
            }
        }
    });
}

/// Notes that some tensors have been given a gradient rule that need not be their derivative.
#[inline]
pub(crate) fn log_stated_gradient(outputs: &[Tensor]) {
    if logs_gradients() {
        CURRENT.with_borrow_mut(|trace| trace.gradients.stated.extend(outputs.iter().filter_map(Tensor::traced_value)));
    }
}
