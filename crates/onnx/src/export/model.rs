//! A model, as the exporter builds it.

use remx_tensor::{DType, Tensor};
use rustc_hash::FxHashSet;

/// The attribute of a node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Attr {
    Int(i64),
    Ints(Vec<i64>),
    Text(&'static str),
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
    /// The name of each node's operator, in order.
    pub fn operators(&self) -> impl Iterator<Item = &'static str> {
        self.nodes.iter().map(|node| node.call.op)
    }

    /// Drops what no output depends on.
    pub(crate) fn prune(&mut self) {
        let mut needed: FxHashSet<_> = self.outputs.iter().map(|output| output.name.clone()).collect();
        self.nodes.reverse();
        self.nodes.retain(|node| {
            let is_needed = node.outputs.iter().any(|name| needed.contains(name));
            if is_needed {
                needed.extend(node.call.inputs.iter().cloned());
            }
            is_needed
        });
        self.nodes.reverse();
        self.initializers.retain(|(name, _)| needed.contains(name));
        let mut made: FxHashSet<_> = self.nodes.iter().flat_map(|node| &node.outputs).collect();
        self.internals.retain(|internal| made.remove(&internal.name));
    }
}
