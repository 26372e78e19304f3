//! Quantizes a graph for inference, in three steps.
//!
//! 1. [`quantize_layers`] gives each convolution and fully connected layer an `int8` weight. The graph then runs, and
//!    finds the range of each layer's data anew on every call.
//! 2. [`quantize_weights`] computes those weights.
//! 3. [`calibrate`] fixes the ranges, so that data is rounded in the epilogue of the layer that makes it.
//!
//! Nodes keep their names, so a value has the same name in the quantized graph as in the original.

mod calibrate;
mod rounding;
mod values;
mod weights;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use calibrate::{Signedness, Statistics, calibrate};
use remx_tensor::operator::Definition;
use remx_tensor::{Attrs, DType, Op, Result, Storage, Tensor, Tuple};
pub use weights::quantize_weights;
pub(crate) use weights::{batch_norm_as_affine, largest_magnitudes};

use crate::{Entry, Node, Symbol, control, onednn};

/// Tensors by the names of their variables.
pub type Parameters = HashMap<String, Tensor>;

/// The operators that may add a residual.
pub(crate) const ADDITIONS: [&str; 3] = ["elemwise_add", "broadcast_add", "_npi_add"];

const CONV: &str = "_remx_quantized_conv";
const DENSE: &str = "_remx_quantized_fully_connected";
const EMBEDDING: &str = "_remx_quantized_embedding";

/// How the name of a quantized weight ends, and its variable's attribute for whether each channel has a scale.
const SUFFIX: &str = "_quantize";
const BY_CHANNEL: &str = "__by_channel__";

/// The most products of two bytes whose sum is sure to fit `i32`.
const MAX_TERMS: usize = i32::MAX as usize / (255 * 127);

/// What to quantize.
#[derive(Default)]
pub struct Options {
    /// The nodes that stay as they are.
    pub excluded_nodes: HashSet<String>,
    /// The operators that stay as they are, by any of their names.
    pub excluded_operators: Vec<String>,
    /// Whether a fully connected layer has a scale for each output, as a convolution always has, or one for all.
    pub by_channel: bool,
    /// Whether the tables of embeddings are quantized too.
    pub embeddings: bool,
}

/// What became of a node that has weights.
pub struct Layer {
    /// Its name.
    pub name: String,
    /// Its operator in the original graph.
    pub operator: &'static str,
    /// The name of the value whose range calibration has to find for it.
    pub data: Option<String>,
    /// Why it was not quantized.
    pub obstacle: Option<String>,
}

/// The operator on integers that stands for a `Convolution`, a `FullyConnected` or an `Embedding`.
pub(crate) fn quantized_layer(op: &Op, attrs: Attrs) -> Result<Op> {
    let name = match op.name() {
        "Convolution" | "Convolution_v1" => CONV,
        "FullyConnected" => DENSE,
        _ => EMBEDDING,
    };
    Op::new(name, attrs)
}

/// A copy of a graph whose layers read `int8` weights, and what became of each layer.
pub fn quantize_layers(graph: &Symbol, parameters: &Parameters, options: &Options) -> Result<(Symbol, Vec<Layer>)> {
    let graph = graph.rewrite(graph.nodes(), |node, inputs| {
        let unfused = onednn::unfused(node, &inputs).filter(|_| !options.excludes(node));
        unfused.map_or_else(|| node.copy(&node.name, inputs), |calls| calls.outputs)
    });
    let mut layers = Vec::new();
    let mut weights = HashMap::<String, [Entry; 2]>::new();
    let quantized = graph.try_rewrite(|node, mut inputs| {
        let Some(op) = node.op.as_ref().filter(|op| has_weights(op)) else { return Ok(node.copy(&node.name, inputs)) };
        let mut layer = Layer { name: node.name.clone(), operator: op.name(), data: None, obstacle: None };
        let weight = match options.weight_of(node, op, parameters) {
            Ok(weight) => weight,
            Err(obstacle) => {
                layers.push(Layer { obstacle: Some(obstacle), ..layer });
                return Ok(node.copy(&node.name, inputs));
            }
        };
        layer.data = (op.name() != "Embedding").then(|| node.inputs[0].name());
        layers.push(layer);

        let name = format!("{}{SUFFIX}", node.inputs[1].node.name);
        if !weights.contains_key(&name) {
            let integers = variable(&name, DType::I8, weight.shape())?;
            let by_channel = options.by_channel || op.name() != "FullyConnected";
            integers.node.set_attr(BY_CHANNEL, &by_channel.to_string())?;
            let scale = variable(&format!("{name}_scale"), DType::F32, &weight.shape()[..1])?;
            weights.insert(name.clone(), [integers, scale]);
        }
        inputs.splice(1..2, weights[&name].clone());
        let mut attrs = op.attrs().clone();
        if op.name() != "Embedding" && values::is_never_negative(&node.inputs[0]) {
            attrs.set("unsigned", "True");
        }
        Ok(vec![call(&node.name, quantized_layer(op, attrs)?, inputs)])
    })?;
    Ok((quantized, layers))
}

fn has_weights(op: &Op) -> bool {
    let is_layer = matches!(
        op.name(),
        "Convolution" | "Convolution_v1" | "FullyConnected" | "Embedding" | "Deconvolution" | "RNN"
    );
    is_layer || control::subgraphs(op).any(|body| body.nodes().iter().flat_map(|node| &node.op).any(has_weights))
}

impl Options {
    fn excludes(&self, node: &Node) -> bool {
        let Some(op) = &node.op else { return false };
        let is_named = |name: &String| {
            // MXNet fused layers before it quantized them, so programs know them by these names.
            let plain = match name.trim_start_matches("_sg_mkldnn_").trim_start_matches("_sg_onednn_") {
                "conv" => "Convolution",
                "fully_connected" => "FullyConnected",
                _ => name,
            };
            Definition::find(plain).is_ok_and(|definition| definition.name == op.name())
        };
        self.excluded_nodes.contains(&node.name) || self.excluded_operators.iter().any(is_named)
    }

    /// The weight of a layer, or why it cannot be quantized.
    fn weight_of<'a>(
        &self,
        node: &Node,
        op: &Op,
        parameters: &'a Parameters,
    ) -> std::result::Result<&'a Tensor, String> {
        match op.name() {
            _ if self.excludes(node) => return Err("it is excluded".into()),
            "Embedding" if !self.embeddings => return Err("only quantize_mode='full' takes embeddings".into()),
            "Convolution" | "Convolution_v1" | "FullyConnected" | "Embedding" => {}
            "Deconvolution" | "RNN" => return Err(format!("{} has no int8 form", op.name())),
            _ => return Err("its layers lie in a subgraph".into()),
        }
        let source = &node.inputs[1].node;
        let weight = parameters.get(&source.name).filter(|_| source.op.is_none());
        let weight = weight.ok_or_else(|| format!("its weight, '{}', is not among the parameters", source.name))?;
        if weight.dtype() != DType::F32 {
            return Err(format!("its weight is {}, and not float32", weight.dtype()));
        }
        if weight.storage() != Storage::Dense || weight.rank() < 2 || weight.size() == 0 {
            return Err("its weight is sparse or empty".into());
        }
        let terms = weight.size() / weight.shape()[0];
        if terms > MAX_TERMS {
            return Err(format!("a sum of its {terms} products could overflow int32"));
        }
        Ok(weight)
    }
}

fn variable(name: &str, dtype: DType, shape: &[usize]) -> Result<Entry> {
    let entry = Symbol::variable(name).single()?.clone();
    entry.node.set_attr("__dtype__", &(dtype as usize).to_string())?;
    entry.node.set_attr("__shape__", &Tuple(shape).to_string())?;
    Ok(entry)
}

fn call(name: &str, op: Op, inputs: Vec<Entry>) -> Entry {
    let attrs = op.attrs().iter().map(|(name, value)| (name.into(), value.into())).collect();
    Entry { node: Node::new(name.into(), Some(op), inputs, attrs), output: 0 }
}

impl Symbol {
    /// [`Self::rewrite`] of every node, which stops at the first error.
    fn try_rewrite(&self, mut make: impl FnMut(&Arc<Node>, Vec<Entry>) -> Result<Vec<Entry>>) -> Result<Self> {
        let mut outcome = Ok(());
        let graph = self.rewrite(self.nodes(), |node, inputs| {
            if outcome.is_ok() {
                match make(node, inputs) {
                    Ok(outputs) => return outputs,
                    Err(error) => outcome = Err(error.within(format_args!("layer '{}'", node.name))),
                }
            }
            node.copy(&node.name, Vec::new())
        });
        outcome.map(|()| graph)
    }
}
