//! Keeps the casts that mixed precision makes of weights.
//!
//! A plan narrows each `f32` weight before its GEMM. The narrow copy hangs off the weight's buffer until that is written,
//! and the packed form hangs off the copy, so inference makes each of them once.

use std::sync::Arc;

use remx_ir::{Node, Phase, Plan, Primitive, Result};
use remx_runtime::{Buffer, Executable, Frame, Observer, Operand, Output};

use crate::widen;

/// Takes the casts of weights out of a plan, and leaves the other nodes to `compile_rest`.
pub fn compile(plan: Arc<Plan>, compile_rest: impl FnOnce(Arc<Plan>) -> Box<dyn Executable>) -> Box<dyn Executable> {
    let is_kept = find_casts(&plan);
    if !is_kept.contains(&true) {
        return compile_rest(plan);
    }
    let mut rest = Arc::unwrap_or_clone(plan);
    let mut casts = Vec::new();
    let nodes = std::mem::take(&mut rest.graph.nodes).into_iter().zip(std::mem::take(&mut rest.memory));
    for ((node, memory), is_kept) in nodes.zip(is_kept) {
        if is_kept {
            casts.push(node);
        } else {
            rest.graph.nodes.push(node);
            rest.memory.push(memory);
        }
    }
    Box::new(WithKeptCasts { casts, rest: compile_rest(Arc::new(rest)) })
}

/// For each node, whether it only narrows an input of the plan into the RHS of a GEMM or a convolution.
fn find_casts(plan: &Plan) -> Vec<bool> {
    let nodes = &plan.graph.nodes;
    let mut is_kept = vec![false; nodes.len()];
    // A donated input is about to be written.
    if !plan.donations.is_empty() {
        return is_kept;
    }
    let producers = plan.graph.producers();
    for node in nodes.iter().filter(|node| node.primitive().and_then(Primitive::accumulator).is_some()) {
        let Some(position) = producers[node.inputs[1].value] else { continue };
        let cast = &nodes[position];
        if let (Some(Primitive::Map(program, _)), [from], [to]) =
            (cast.primitive(), &cast.inputs[..], &cast.outputs[..])
        {
            let narrows = program.is_identity() && from.dtype == to.dtype.real() && widen::is_half(to.dtype);
            is_kept[position] = narrows && cast.phase == Phase::Forward && producers[from.value].is_none();
        }
    }
    is_kept
}

struct WithKeptCasts {
    casts: Vec<Node>,
    rest: Box<dyn Executable>,
}

impl Executable for WithKeptCasts {
    fn run(&self, phase: Phase, frame: &mut Frame, observer: Option<Observer>) -> Result {
        if phase == Phase::Forward {
            for cast in &self.casts {
                frame.bind(cast.outputs[0].value, result_of(cast, frame)?, 0);
            }
        }
        self.rest.run(phase, frame, observer)
    }
}

fn result_of(cast: &Node, frame: &Frame) -> Result<Arc<Buffer>> {
    let from = &cast.inputs[0];
    let to = &cast.outputs[0];
    let (buffer, start) = frame.get(from).expect("the inputs of a plan are bound before it runs");
    let narrow = || {
        // SAFETY: the conversion writes every element.
        let mut narrow = unsafe { Buffer::uninit(to.dtype, to.layout.size()) }?;
        let mut output = Output { dtype: to.dtype, layout: &to.layout, buffer: &mut narrow, holds: None };
        widen::convert(&Operand { dtype: from.dtype, layout: &from.layout, buffer, start }, &mut output)?;
        Ok(narrow)
    };
    match buffer.derived((start, from.layout.clone(), to.dtype, to.layout.clone()), narrow)? {
        Some(kept) => Ok(kept),
        None => narrow().map(Arc::new),
    }
}
