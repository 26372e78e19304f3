//! Constant folding at run time: keeps what a plan computes from its weights alone, for as long as those stay.
//!
//! - Mixed precision narrows each `f32` weight before its GEMM. The narrow copy hangs off the weight's buffer until that
//!   is written, and the packed form hangs off the copy.
//! - An inference BatchNorm becomes a scale and a shift in an epilogue. They are kept here, with the buffers that they
//!   were computed from. A buffer that is shared never changes, so they hold while the plan is given those same buffers.

use std::sync::{Arc, Mutex};

use remx_ir::{Node, Phase, Plan, Primitive, Result, View};
use remx_runtime::profile::{Label, Subject};
use remx_runtime::{Buffer, Executable, Frame, Observer, Operand, dispatch};
use smallvec::SmallVec;

use crate::{Cpu, widen};

/// No larger buffer is held, since its array would have to be copied for the next write.
const MAX_HELD_BYTES: usize = 64 << 10;

/// Takes the nodes that can be folded out of a plan, and leaves the others to `compile_rest`.
pub fn compile(plan: Arc<Plan>, compile_rest: impl FnOnce(Arc<Plan>) -> Box<dyn Executable>) -> Box<dyn Executable> {
    let roles = find_roles(&plan);
    if roles.iter().all(Option::is_none) {
        return compile_rest(plan);
    }
    let mut rest = Arc::unwrap_or_clone(plan);
    let mut casts = Vec::new();
    let mut factors = Vec::new();
    let nodes = std::mem::take(&mut rest.graph.nodes).into_iter().zip(std::mem::take(&mut rest.memory));
    for ((node, memory), role) in nodes.zip(roles) {
        match role {
            Some(Role::Cast) => casts.push(node),
            Some(Role::Factors) => factors.push(node),
            None => {
                rest.graph.nodes.push(node);
                rest.memory.push(memory);
            }
        }
    }
    Box::new(Folded { casts, factors, kept: Mutex::default(), rest: compile_rest(Arc::new(rest)) })
}

/// What a pointwise function of a plan's inputs gives to a GEMM or a convolution.
#[derive(Clone, Copy)]
enum Role {
    /// Its RHS, in 16 bits.
    Cast,
    /// Operands of its epilogue, with an element for each channel.
    Factors,
}

fn find_roles(plan: &Plan) -> Vec<Option<Role>> {
    let nodes = &plan.graph.nodes;
    let mut roles = vec![None; nodes.len()];
    // A donated input is about to be written.
    if !plan.donations.is_empty() {
        return roles;
    }
    let is_inference = plan.graph.gradients.is_empty();
    let producers = plan.graph.producers();
    for layer in nodes.iter().filter(|node| node.primitive().and_then(Primitive::accumulator).is_some()) {
        for (operand, view) in layer.inputs.iter().enumerate().skip(1) {
            let Some(position) = producers[view.value] else { continue };
            let node = &nodes[position];
            let Some(Primitive::Map(program, _)) = node.primitive() else { continue };
            if node.phase != Phase::Forward || node.inputs.iter().any(|input| producers[input.value].is_some()) {
                continue;
            }
            let out = &node.outputs[0];
            if operand > 1 {
                if is_inference && out.shape().len() == 1 && out.bytes() <= MAX_HELD_BYTES {
                    roles[position] = Some(Role::Factors);
                }
            } else if program.is_identity() && node.inputs[0].dtype == out.dtype.real() && widen::is_half(out.dtype) {
                roles[position] = Some(Role::Cast);
            }
        }
    }
    roles
}

struct Folded {
    casts: Vec<Node>,
    factors: Vec<Node>,
    /// An entry for each of `factors`, from the second run on, since many plans run only once. The lock is only ever
    /// tried: its holder may be a thread that a fork left behind.
    kept: Mutex<Vec<Option<Kept>>>,
    rest: Box<dyn Executable>,
}

type Buffers = SmallVec<[Arc<Buffer>; 2]>;

/// The results of a node, and the buffer and the start of each input that gave them.
struct Kept {
    inputs: SmallVec<[(Arc<Buffer>, usize); 5]>,
    outputs: Buffers,
}

impl Kept {
    fn of(node: &Node, frame: &Frame, outputs: Buffers) -> Option<Self> {
        let hold = |view| {
            let (buffer, start) = input(frame, view);
            (buffer.bytes() <= MAX_HELD_BYTES && !buffer.is_exported()).then(|| (buffer.clone(), start))
        };
        Some(Self { inputs: node.inputs.iter().map(hold).collect::<Option<_>>()?, outputs })
    }

    fn holds(&self, node: &Node, frame: &Frame) -> bool {
        let given = node.inputs.iter().map(|view| input(frame, view));
        given.zip(&self.inputs).all(|(given, held)| Arc::ptr_eq(given.0, &held.0) && given.1 == held.1)
    }
}

impl Executable for Folded {
    fn run(&self, phase: Phase, frame: &mut Frame, observer: Option<Observer>) -> Result {
        if phase == Phase::Forward {
            self.bind_casts(frame)?;
            self.bind_factors(frame)?;
        }
        self.rest.run(phase, frame, observer)
    }
}

impl Folded {
    fn bind_casts(&self, frame: &mut Frame) -> Result {
        for cast in &self.casts {
            let from = operand(frame, &cast.inputs[0]);
            let to = &cast.outputs[0];
            let narrow = || dispatch::compute_one(&Cpu, &cast.operation, &[from], to.dtype, &to.layout);
            let key = (from.start, from.layout.clone(), to.dtype, to.layout.clone());
            let narrowed = match from.buffer.derived(key, narrow)? {
                Some(kept) => kept,
                None => Arc::new(narrow()?),
            };
            frame.bind(to.value, narrowed, 0);
        }
        Ok(())
    }

    fn bind_factors(&self, frame: &mut Frame) -> Result {
        let mut entries = self.kept.try_lock().ok();
        for (position, node) in self.factors.iter().enumerate() {
            let outputs = match entries.as_mut().and_then(|entries| entries.get_mut(position)) {
                Some(Some(kept)) if kept.holds(node, frame) => kept.outputs.clone(),
                Some(entry) => {
                    let outputs = compute(node, frame)?;
                    *entry = Kept::of(node, frame, outputs.clone());
                    outputs
                }
                None => compute(node, frame)?,
            };
            for (view, buffer) in node.outputs.iter().zip(outputs) {
                frame.bind(view.value, buffer, 0);
            }
        }
        if let Some(entries) = &mut entries {
            entries.resize_with(self.factors.len(), || None);
        }
        Ok(())
    }
}

fn compute(node: &Node, frame: &Frame) -> Result<Buffers> {
    let inputs: SmallVec<[_; 5]> = node.inputs.iter().map(|view| operand(frame, view)).collect();
    let forms = node.outputs.iter().map(|view| (view.dtype, &view.layout));
    let label = Label { origin: node.origin, backward: false };
    let buffers = label.timed(Subject::Graph, || dispatch::compute(&Cpu, &node.operation, &inputs, forms))?;
    Ok(buffers.into_iter().map(Arc::new).collect())
}

fn input<'a>(frame: &'a Frame, view: &View) -> (&'a Arc<Buffer>, usize) {
    frame.get(view).expect("the inputs of a plan are bound before it runs")
}

fn operand<'a>(frame: &'a Frame, view: &'a View) -> Operand<'a> {
    let (buffer, start) = input(frame, view);
    Operand { dtype: view.dtype, layout: &view.layout, buffer, start }
}
