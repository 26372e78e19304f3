//! The gradients of a function's inputs, among the results of its backward pass.

use remx_ir::{Graph, Layout, Node, Origin, Phase, Primitive, Result, View};
use remx_runtime::Frame;
use remx_runtime::profile::{Label, Subject};

use super::tensor_in;
use crate::tensor::{LowRank, Tensor};

/// Where a backward pass leaves the gradient of one input.
pub struct Gradient {
    pub input: usize,
    /// Its place in [`Graph::gradients`].
    position: usize,
    /// If it is [left as two factors](LowRank), which lie there in turn: how it views their product, and who asked for it.
    factored: Option<(Layout, Origin)>,
}

impl Gradient {
    /// Makes results of the gradients of some inputs. The GEMMs that are left to be done later become dead.
    pub fn add_all(graph: &mut Graph, gradients: Vec<(usize, View)>, may_factor: bool) -> Vec<Self> {
        graph.gradients = gradients.iter().map(|(_, view)| view.clone()).collect();
        let producers = graph.producers();
        let uses = graph.use_counts();
        graph.gradients.clear();
        let add = |(input, view): (usize, View)| {
            let position = graph.gradients.len();
            if let Some(node) = producers[view.value].map(|at| &graph.nodes[at])
                && may_factor
                && uses[view.value] == 1
                && is_low_rank(node)
            {
                graph.gradients.extend_from_slice(&node.inputs);
                return Self { input, position, factored: Some((view.layout, node.origin)) };
            }
            graph.gradients.push(view);
            Self { input, position, factored: None }
        };
        gradients.into_iter().map(add).collect()
    }

    /// Whether the pass has come as far as this gradient.
    pub fn is_ready(&self, graph: &Graph, frame: &Frame) -> bool {
        let count = if self.factored.is_some() { 2 } else { 1 };
        graph.gradients[self.position..][..count].iter().all(|view| frame.get(view).is_some())
    }

    /// The gradient, if it is ready.
    #[inline]
    pub fn read(&self, graph: &Graph, frame: &Frame) -> Result<Option<Tensor>> {
        let result = |offset: usize| tensor_in(frame, &graph.gradients[self.position + offset]);
        let Some((layout, origin)) = &self.factored else { return Ok(result(0)) };
        let Some((lhs, rhs)) = result(0).zip(result(1)) else { return Ok(None) };
        let product = LowRank::tensor(lhs, rhs, Label { origin: *origin, backward: true }, Subject::Graph)?;
        Ok(Some(product.view(layout.clone())))
    }
}

fn is_low_rank(node: &Node) -> bool {
    let (Some(Primitive::Gemm(sums)), [lhs, rhs]) = (node.primitive(), &node.inputs[..]) else { return false };
    node.phase == Phase::Backward
        && sums.epilogue.is_identity()
        && lhs.dtype == node.outputs[0].dtype
        && LowRank::suits(lhs.shape(), rhs.shape())
}
