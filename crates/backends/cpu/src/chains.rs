//! Runs a plan with some of its layers [chained](remx_kernels::conv::chain), so that the images between them are never
//! stored whole. A chain is maximum pooling or a depthwise convolution with the convolution before it, and the latter
//! also with a pointwise convolution after it. Its results are exactly those of its nodes.

use std::ops::Range;
use std::sync::Arc;

use remx_ir::primitive::Reducer;
use remx_ir::{DType, Graph, Node, Phase, Plan, Primitive, Result, View, invalid};
use remx_kernels::conv::Conv;
use remx_kernels::conv::chain::{self, Layer, Weights};
use remx_runtime::profile::{Label, Subject};
use remx_runtime::{Buffer, Executable, Frame, Observer, Operand, PlanInterpreter, interrupt};
use smallvec::{SmallVec, smallvec};

use crate::{Cpu, gemm, image};

/// A smaller image stays in the cache anyway.
const MIN_IMAGE_BYTES: usize = 128 << 10;

/// The positions of the nodes of a chain.
type Chain = SmallVec<[usize; 3]>;

pub fn compile(plan: Arc<Plan>) -> Box<dyn Executable> {
    let chains = find_chains(&plan);
    let whole = PlanInterpreter::new(&Cpu, plan.clone());
    if chains.is_empty() {
        return Box::new(whole);
    }
    let mut chained: Vec<usize> = chains.iter().flatten().copied().collect();
    chained.sort_unstable();
    let mut chains = chains.into_iter().peekable();
    let mut forward = Vec::new();
    let mut done = 0;
    for position in chained {
        forward.push(Step::Nodes(done..position));
        forward.extend(chains.next_if(|chain| chain.last() == Some(&position)).map(Step::Chain));
        done = position + 1;
    }
    forward.push(Step::Nodes(done..plan.graph.backward_start()));
    Box::new(Chained { plan, forward, whole })
}

/// The chains of the forward phase, in the order of their last nodes. That is where each runs.
fn find_chains(plan: &Plan) -> Vec<Chain> {
    let nodes = &plan.graph.nodes[..plan.graph.backward_start()];
    let is_centre = |node: &Node| sizes_of(node).is_some_and(|sizes| sizes.groups > 1);
    if !plan.donations.is_empty() || !nodes.iter().any(is_centre) {
        return Vec::new();
    }
    let readers = only_readers(&plan.graph);
    let producers = plan.graph.producers();
    let mut is_taken = vec![false; nodes.len()];
    let mut chains = Vec::new();
    for centre in (0..nodes.len()).filter(|&position| is_centre(&nodes[position])) {
        let mut chain: Chain = smallvec![centre];
        if let Some(before) = producers[nodes[centre].inputs[0].value]
            && readers[before] == Some(centre)
            && !is_taken[before]
            && sizes_of(&nodes[before]).is_some_and(|sizes| sizes.groups == 1)
        {
            chain.insert(0, before);
        }
        if let Some(after) = readers[centre]
            && matches!(nodes[centre].primitive(), Some(Primitive::Conv(..)))
            && sizes_of(&nodes[after]).is_some_and(|sizes| sizes.groups == 1 && sizes.windows.taps() == 1)
        {
            chain.push(after);
        }
        if chain.len() > 1 && can_wait(plan, &chain) {
            chain.iter().for_each(|&position| is_taken[position] = true);
            chains.push(chain);
        }
    }
    chains.sort_by_key(|chain| chain[chain.len() - 1]);
    chains
}

/// The sizes of a node that can be a layer of a chain.
fn sizes_of(node: &Node) -> Option<Conv> {
    let sizes = match node.primitive()? {
        Primitive::Conv(form, sums) if sums.dtype == DType::F32 => {
            image::sizes(form, node.inputs[0].shape(), node.outputs[0].shape())
        }
        Primitive::Pool(form, Reducer::Max) => {
            let windows = image::windows(form, node.inputs[0].shape(), node.outputs[0].shape());
            let channels = node.inputs[0].shape()[1];
            Conv { windows, in_channels: channels, out_channels: channels, groups: channels }
        }
        _ => return None,
    };
    let is_f32 = node.inputs.iter().chain(&node.outputs).all(|view| view.dtype == DType::F32);
    (is_f32 && chain::can_chain::<f32>(&sizes)).then_some(sizes)
}

/// For each node whose output is large and has one use, as the first input of a forward node, the position of that.
fn only_readers(graph: &Graph) -> Vec<Option<usize>> {
    let mut uses = vec![0; graph.value_count];
    for view in graph.nodes.iter().flat_map(|node| &node.inputs).chain(graph.results()) {
        uses[view.value] += 1;
    }
    let producers = graph.producers();
    let mut readers = vec![None; graph.nodes.len()];
    for (position, node) in graph.nodes[..graph.backward_start()].iter().enumerate() {
        if let Some(image) = node.inputs.first()
            && let Some(producer) = producers[image.value]
            && (uses[image.value] == 1 && image.bytes() >= MIN_IMAGE_BYTES)
            && *image == graph.nodes[producer].outputs[0]
        {
            readers[producer] = Some(position);
        }
    }
    readers
}

/// Whether all that a chain reads is still there at its last node.
fn can_wait(plan: &Plan, chain: &Chain) -> bool {
    let others = (chain[0]..chain[chain.len() - 1]).filter(|position| !chain.contains(position));
    let inputs = || chain.iter().flat_map(|&position| &plan.graph.nodes[position].inputs);
    others.flat_map(|position| &plan.memory[position].frees).all(|&freed| inputs().all(|view| view.value != freed))
}

struct Chained {
    plan: Arc<Plan>,
    forward: Vec<Step>,
    /// It runs the nodes that are in no chain.
    whole: PlanInterpreter,
}

enum Step {
    Nodes(Range<usize>),
    Chain(Chain),
}

impl Executable for Chained {
    fn run(&self, phase: Phase, frame: &mut Frame, observer: Option<Observer>) -> Result {
        if phase == Phase::Backward || observer.is_some() {
            return self.whole.run(phase, frame, observer);
        }
        self.forward.iter().try_for_each(|step| match step {
            Step::Nodes(positions) => self.whole.run_nodes(positions.clone(), frame, None),
            Step::Chain(chain) => {
                interrupt::check()?;
                let label = Label { origin: self.plan.graph.nodes[chain[0]].origin, backward: false };
                label.timed(Subject::Graph, || self.run_chain(chain, frame))
            }
        })
    }
}

impl Chained {
    fn run_chain(&self, chain: &Chain, frame: &mut Frame) -> Result {
        let nodes = &self.plan.graph.nodes;
        let out = &nodes[chain[chain.len() - 1]].outputs[0];
        // SAFETY: the buffer enters the frame only after the chain has filled it.
        let mut buffer = unsafe { Buffer::uninit(DType::F32, out.layout.size()) }?;
        compute(chain.iter().map(|&position| &nodes[position]).collect(), frame, buffer.as_mut_slice())?;
        frame.bind(out.value, Arc::new(buffer), 0);
        for &value in chain.iter().flat_map(|&position| &self.plan.memory[position].frees) {
            frame.unbind(value);
        }
        Ok(())
    }
}

fn compute(nodes: SmallVec<[&Node; 3]>, frame: &Frame, y: &mut [f32]) -> Result {
    let mut prepared = SmallVec::<[_; 3]>::new();
    for node in &nodes {
        prepared.push(match node.primitive() {
            Some(Primitive::Conv(form, _)) => image::prepared::<f32>(form, &operand(frame, &node.inputs[1]))?,
            _ => None,
        });
    }
    let mut layers = SmallVec::<[_; 3]>::new();
    for (node, prepared) in nodes.iter().zip(&prepared) {
        let sizes = sizes_of(node).ok_or_else(|| invalid!("the CPU cannot chain {}", node.operation))?;
        let mut weights = None;
        if let Some(Primitive::Conv(_, sums)) = node.primitive() {
            let inputs: SmallVec<[_; 6]> = node.inputs.iter().map(|view| operand(frame, view)).collect();
            let epilogue = gemm::epilogue(&sums.epilogue, &inputs, &node.outputs[0].layout, 1)?;
            weights = Some(Weights { filter: image::filter(&inputs[1]), prepared: prepared.as_deref(), epilogue });
        }
        layers.push(Layer { sizes, weights });
    }
    Ok(chain::forward(&layers, operand(frame, &nodes[0].inputs[0]).values(), y)?)
}

/// A view as a kernel's input. The images inside a chain have no buffer.
fn operand<'a>(frame: &'a Frame, view: &'a View) -> Operand<'a> {
    let (buffer, start) = frame.get(view).map_or((Buffer::empty(), 0), |(buffer, start)| (&**buffer, start));
    Operand { dtype: view.dtype, layout: &view.layout, buffer, start }
}
