//! A model, as the exporter builds it.

use remx_tensor::{DType, Tensor};
use rustc_hash::FxHashSet;

/// The attribute of a node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Attr {
    Int(i64),
    Ints(Vec<i64>),
    /// The bits of an `f32`.
    Float(u32),
    Text(&'static str),
    Texts(Vec<&'static str>),
}

impl Attr {
    pub fn float(value: f64) -> Self {
        Self::Float((value as f32).to_bits())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub op: &'static str,
    pub inputs: Vec<String>,
    pub attrs: Vec<(&'static str, Attr)>,
}

pub struct Node {
    pub call: Call,
    pub outputs: Vec<String>,
    /// The attributes that are graphs.
    pub subgraphs: Vec<(&'static str, Subgraph)>,
}

/// The body of a loop, or a branch.
pub struct Subgraph {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Declaration>,
    pub outputs: Vec<Declaration>,
}

pub enum Len {
    Fixed(i64),
    Named(String),
    Unknown,
}

/// The type and shape of a value.
pub struct Declaration {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Len>,
}

/// An ONNX model.
#[derive(Default)]
pub struct Model {
    pub(crate) nodes: Vec<Node>,
    pub(crate) initializers: Vec<(String, Tensor)>,
    pub(crate) inputs: Vec<Declaration>,
    pub(crate) outputs: Vec<Declaration>,
    pub(crate) internals: Vec<Declaration>,
}

/// ONNX's code for a type.
pub fn type_code(dtype: DType) -> i64 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::U16 => 4,
        DType::I16 => 5,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::F64 => 11,
        DType::U32 => 12,
        DType::U64 => 13,
        DType::BF16 => 16,
    }
}

impl Model {
    /// The name of each node's operator, in order, without those in the bodies of loops and branches.
    pub fn operators(&self) -> impl Iterator<Item = &'static str> {
        self.nodes.iter().map(|node| node.call.op)
    }

    /// Drops what no output depends on.
    pub(crate) fn prune(&mut self) {
        let mut needed = FxHashSet::default();
        keep_needed(&mut self.nodes, &self.outputs, &mut needed);
        self.initializers.retain(|(name, _)| needed.contains(name));
        let mut made: FxHashSet<_> = self.nodes.iter().flat_map(|node| &node.outputs).collect();
        self.internals.retain(|internal| made.remove(&internal.name));
    }
}

/// Keeps the nodes that some outputs depend on, and adds the names that they read.
fn keep_needed(nodes: &mut Vec<Node>, outputs: &[Declaration], needed: &mut FxHashSet<String>) {
    needed.extend(outputs.iter().map(|output| output.name.clone()));
    nodes.reverse();
    nodes.retain_mut(|node| {
        let is_needed = node.outputs.iter().any(|name| needed.contains(name));
        if is_needed {
            needed.extend(node.call.inputs.iter().cloned());
            for (_, subgraph) in &mut node.subgraphs {
                keep_needed(&mut subgraph.nodes, &subgraph.outputs, needed);
            }
        }
        is_needed
    });
    nodes.reverse();
}
