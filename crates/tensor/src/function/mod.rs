//! Tensor code that has been traced and compiled, with its gradient, for one signature of its inputs on one device.

mod cache;
mod frontend;
mod gradient;

use std::sync::Arc;

pub(crate) use cache::{CallPlan, CallSignature, PlanCache};
use frontend::Tracer;
use gradient::Gradient;
use remx_compiler::Options;
use remx_ir::{Donation, Graph, Layout, Node, Phase, Plan, Primitive, Result, ValueId, View};
use remx_runtime::{Buffer, DeviceId, Executable, Frame, registry};
use smallvec::{SmallVec, smallvec};

use crate::effect::{Change, Effect};
use crate::random;
use crate::tape::{Backward, GradFn, Grads};
use crate::tensor::{Tensor, Tensors};
use crate::trace::{self, Settings, Trace};

/// An executable, and the meaning of the values at its edges. Threads may share it.
///
/// Its results are the outputs of the traced code, and then the values of that code's effects.
pub struct Function {
    plan: Arc<Plan>,
    executable: Box<dyn Executable>,
    constants: Vec<(ValueId, Tensor)>,
    keys: Vec<ValueId>,
    /// The input that each effect changes, and how.
    effects: Vec<(usize, Change)>,
    seeds: Vec<Option<View>>,
    gradients: Vec<Gradient>,
    bytes: usize,
}

/// About how much memory a plan and its constants take.
fn footprint(plan: &Plan, constants: &[(ValueId, Tensor)]) -> usize {
    let graph = &plan.graph;
    let behind = |node: &Node| {
        let program = match node.primitive() {
            Some(Primitive::Map(program, _) | Primitive::Reduce(program, ..)) => &program.instructions[..],
            _ => &[],
        };
        size_of_val(program) + size_of_val(&node.inputs[..])
    };
    let constants = constants.iter().filter_map(|(_, constant)| constant.operand());
    size_of_val(&graph.nodes[..])
        + size_of_val(&plan.memory[..])
        + (graph.inputs.len() + graph.results().count()) * size_of::<View>()
        + graph.nodes.iter().map(behind).sum::<usize>()
        + constants.map(|constant| constant.buffer.bytes()).sum::<usize>()
}

impl Function {
    /// Compiles what `body` does to dense tensors with these types and layouts. The inputs that require a gradient get
    /// a backward pass.
    pub fn compile(
        device: DeviceId,
        inputs: &[Tensor],
        options: &Options,
        body: impl FnOnce(&[Tensor]) -> Result<(Tensors, Vec<Effect>)>,
    ) -> Result<Self> {
        Self::compile_with(device, inputs, options, body, |_, _| Vec::new())
    }

    /// [`Self::compile`]. `prepare` may change the traced graph, and gives the inputs that results may be written over.
    pub(crate) fn compile_with(
        device: DeviceId,
        inputs: &[Tensor],
        options: &Options,
        body: impl FnOnce(&[Tensor]) -> Result<(Tensors, Vec<Effect>)>,
        prepare: impl FnOnce(&mut Graph, &[(usize, Change)]) -> Vec<Donation>,
    ) -> Result<Self> {
        let mut trace = Trace { is_for_gpu: !device.is_cpu(), ..Trace::default() };
        let settings = Settings { logs_gradients: inputs.iter().any(Tensor::requires_grad), ..Settings::DEFAULT };
        let placeholders: Vec<_> = trace.extend(settings, || inputs.iter().map(placeholder_for).collect());
        let (outputs, effects) = trace.extend(settings, || body(&placeholders))?;
        let results = outputs.iter().chain(effects.iter().map(|effect| &effect.value));
        trace.graph.outputs = trace.extend(settings, || results.map(trace::view).collect::<Result<_>>())?;
        let effects: Vec<_> = effects.iter().map(|effect| (effect.input, effect.change)).collect();

        let (mut tracer, mut graph) = Tracer::new(trace, placeholders, outputs.into_vec());
        let donations = prepare(&mut graph, &effects);
        let device = registry::device(device)?;
        let supports = |node: &Node| device.supports(node);
        let plan = Arc::new(remx_compiler::compile(graph, &mut tracer, &supports, &donations, options)?);

        let Tracer { trace: Trace { mut constants, keys, .. }, seeds, gradients, .. } = tracer;
        let mut is_read = vec![false; plan.graph.value_count];
        for view in plan.graph.nodes.iter().flat_map(|node| &node.inputs).chain(plan.graph.results()) {
            is_read[view.value] = true;
        }
        constants.retain(|(value, _)| is_read[*value]);
        let executable = device.compile(plan.clone())?;
        let bytes = footprint(&plan, &constants);
        Ok(Self { plan, executable, constants, keys, effects, seeds, gradients, bytes })
    }

    /// What the device was given.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether it draws random numbers.
    pub fn is_random(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Whether a gradient flows through one of the outputs.
    pub fn is_differentiable(&self, output: usize) -> bool {
        matches!(self.seeds.get(output), Some(Some(_)))
    }

    /// About how much memory it takes. A cache asks all its entries for this whenever it gains one.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Runs the forward pass. Gives the outputs, the effects, and what [`Self::backward`] needs.
    pub fn forward(&self, inputs: &[Tensor]) -> Result<(Tensors, Vec<Effect>, Frame<'static>)> {
        let mut frame = self.bind(inputs)?;
        self.run(&mut frame)?;
        let mut outputs: Tensors = self.results(&frame).flatten().collect();
        let values = outputs.drain(self.output_count()..);
        let effects = self.effects.iter().zip(values).map(|(&(input, change), value)| Effect { input, value, change });
        let effects = effects.collect();
        Ok((outputs, effects, frame.share(&self.plan.saved)))
    }

    /// Runs the backward pass of a call, on what its forward pass left.
    pub fn backward(&self, call: &Backward, mut frame: Frame) -> Result<Grads> {
        for (output, seed) in self.seeds.iter().enumerate() {
            if let Some(seed) = seed {
                bind(&mut frame, seed.value, &call.grad(output)?.arranged(seed.layout.clone())?)?;
            }
        }
        let graph = &self.plan.graph;
        let mut grads: Grads = smallvec![None; call.inputs()];
        if call.is_previewed() {
            let mut awaited: Vec<_> = self.gradients.iter().collect();
            let mut preview_ready = |frame: &Frame| {
                for gradient in awaited.extract_if(.., |gradient| gradient.is_ready(graph, frame)) {
                    let grad = &mut grads[gradient.input];
                    *grad = gradient.read(graph, frame)?;
                    grad.iter().try_for_each(|grad| call.preview(gradient.input, grad))?;
                }
                Ok(())
            };
            self.executable.run(Phase::Backward, &mut frame, Some(&mut preview_ready))?;
        } else {
            self.executable.run(Phase::Backward, &mut frame, None)?;
        }
        for gradient in &self.gradients {
            if grads[gradient.input].is_none() {
                grads[gradient.input] = gradient.read(graph, &frame)?;
            }
        }
        Ok(grads)
    }

    /// A frame with the inputs, the constants and new random keys.
    #[inline]
    pub(crate) fn bind<'a>(&self, inputs: &[Tensor]) -> Result<Frame<'a>> {
        let mut frame = Frame::new(self.plan.graph.value_count);
        for (view, input) in self.plan.graph.inputs.iter().zip(inputs) {
            bind(&mut frame, view.value, input)?;
        }
        for (value, constant) in &self.constants {
            bind(&mut frame, *value, constant)?;
        }
        for &value in &self.keys {
            frame.bind(value, Arc::new(Buffer::copy_of(&random::next_key())?), 0);
        }
        Ok(frame)
    }

    /// Runs the forward pass on a frame.
    #[inline]
    pub(crate) fn run(&self, frame: &mut Frame) -> Result {
        self.executable.run(Phase::Forward, frame, None)
    }

    /// The results of a forward pass. There is none for one that was written into a donated buffer.
    #[inline]
    pub(crate) fn results(&self, frame: &Frame) -> impl Iterator<Item = Option<Tensor>> {
        self.plan.graph.outputs.iter().map(|view| tensor_in(frame, view)).collect::<SmallVec<[_; 2]>>().into_iter()
    }

    /// The number of results that are not effects.
    #[inline]
    pub(crate) fn output_count(&self) -> usize {
        self.plan.graph.outputs.len() - self.effects.len()
    }

    /// The input that each effect changes, and how.
    #[inline]
    pub(crate) fn effects(&self) -> &[(usize, Change)] {
        &self.effects
    }
}

fn placeholder_for(input: &Tensor) -> Tensor {
    trace::placeholder(input.dtype(), input.layout().clone()).with_grad_fn(input.grad_fn().map(|_| GradFn::leaf()))
}

#[inline]
fn bind(frame: &mut Frame, value: ValueId, tensor: &Tensor) -> Result {
    frame.bind(value, tensor.buffer()?, tensor.layout().offset);
    Ok(())
}

#[inline]
fn tensor_in(frame: &Frame, view: &View) -> Option<Tensor> {
    let (buffer, offset) = frame.get(view)?;
    Some(Tensor::from_buffer(view.dtype, Layout { offset, ..view.layout.clone() }, buffer.clone()))
}
