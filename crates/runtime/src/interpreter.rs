//! Runs a plan by launching its nodes one at a time.
//!
//! It has no arena. Each buffer is freed after its last reader, and the allocator hands the same memory, still in the
//! cache, to the next node.

use std::ops::Range;
use std::sync::Arc;

use remx_ir::{Node, NodeMemory, Origin, Phase, Plan, Result};
use smallvec::SmallVec;

use crate::frame::Slot;
use crate::profile::{Label, Subject};
use crate::{Device, Executable, Frame, Observer, Operand, Output, dispatch, interrupt};

/// The [`Executable`] that needs nothing of a device but [`Device::launch`].
pub struct PlanInterpreter {
    device: &'static dyn Device,
    plan: Arc<Plan>,
    backward_start: usize,
}

impl PlanInterpreter {
    /// An executable for a plan that was compiled for this device.
    pub fn new(device: &'static dyn Device, plan: Arc<Plan>) -> Self {
        Self { device, backward_start: plan.graph.backward_start(), plan }
    }

    #[inline]
    fn run_node<'a>(&self, node: &Node, memory: &NodeMemory, frame: &mut Frame<'a>) -> Result {
        // For each output, the input that it is written over, and its buffer.
        let mut targets = SmallVec::<[(Option<usize>, Slot<'a>); 2]>::new();
        for (output, candidates) in node.outputs.iter().zip(&memory.overwrites) {
            let take = |&input: &usize| {
                let slot = frame.take_for_writing(node.inputs[input].value, output.bytes(), self.device.id())?;
                Some((Some(input), slot))
            };
            targets.push(candidates.iter().find_map(take).unwrap_or_default());
        }

        let inputs: SmallVec<[Operand; 8]> = node.inputs.iter().map(|view| frame.operand(view)).collect();
        let device = dispatch::runner(self.device, &node.operation, &inputs)?;
        let mut outputs = SmallVec::<[Output; 2]>::new();
        for (view, (holds, slot)) in node.outputs.iter().zip(&mut targets) {
            if holds.is_none() {
                // SAFETY: the buffer enters the frame only after `dispatch::run` has filled it.
                let buffer = unsafe { dispatch::allocate(device, &node.operation, view.dtype, &view.layout) }?;
                *slot = Slot::Shared(Arc::new(buffer), 0);
            }
            let buffer = slot.buffer_mut().expect("nothing else can see an output");
            outputs.push(Output { dtype: view.dtype, layout: &view.layout, buffer, holds: *holds });
        }
        dispatch::run(device, &node.operation, &inputs, &mut outputs)?;
        drop(inputs);
        drop(outputs);

        for (view, (_, slot)) in node.outputs.iter().zip(targets) {
            frame.set(view.value, slot);
        }
        for &value in &memory.frees {
            frame.unbind(value);
        }
        Ok(())
    }

    /// Runs some adjacent nodes of one phase.
    pub fn run_nodes(&self, positions: Range<usize>, frame: &mut Frame, mut observer: Option<Observer>) -> Result {
        let mut position = positions.start;
        let backward = position >= self.backward_start;
        // The nodes of one operator's call are one span in the profile.
        for call in self.plan.graph.nodes[positions].chunk_by(|a, b| a.origin == b.origin) {
            let mut run_call = || {
                for node in call {
                    if position > 0 {
                        interrupt::check()?;
                    }
                    self.run_node(node, &self.plan.memory[position], frame)?;
                    position += 1;
                    if let Some(observer) = &mut observer {
                        observer(frame)?;
                    }
                }
                Result::Ok(())
            };
            match call[0].origin {
                Origin { operator: "", .. } => run_call()?,
                origin => Label { origin, backward }.timed(Subject::Graph, run_call)?,
            }
        }
        Ok(())
    }
}

impl Executable for PlanInterpreter {
    fn run(&self, phase: Phase, frame: &mut Frame, observer: Option<Observer>) -> Result {
        let positions = match phase {
            Phase::Forward => 0..self.backward_start,
            Phase::Backward => self.backward_start..self.plan.graph.nodes.len(),
        };
        self.run_nodes(positions, frame, observer)
    }
}
