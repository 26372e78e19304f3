//! Writes a model as the messages of `onnx.proto`.

use std::io::Write;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use remx_tensor::{Result, Tensor, ensure};

use super::model::{Attr, Declaration, Len, Model, Node, Subgraph, type_code};
use crate::proto::*;

/// The version of ONNX's operator set that models use.
pub const OPSET: i64 = 18;
/// The oldest version of the file format that has that set.
const IR_VERSION: i64 = 8;
/// Protocol Buffers' limit, less room for the fields round the graph.
const MAX_GRAPH_BYTES: usize = (1 << 31) - 64;

impl Model {
    /// Writes the file.
    ///
    /// prost encodes a message into memory, where it would be a second copy of the weights. So the three fields that
    /// lead down to those are appended to their messages here, and the weights go straight from where they are.
    pub fn write(&self, to: &mut dyn Write) -> Result {
        let graph = GraphProto {
            node: self.nodes.iter().map(node).collect(),
            name: "model".into(),
            input: self.inputs.iter().map(value_info).collect(),
            output: self.outputs.iter().map(value_info).collect(),
            value_info: self.internals.iter().map(value_info).collect(),
        };
        let headers: Vec<_> = self.initializers.iter().map(|(name, tensor)| initializer_header(name, tensor)).collect();
        let header_bytes: usize = headers.iter().map(Vec::len).sum();
        let weight_bytes: usize = self.initializers.iter().map(|(_, tensor)| byte_len(tensor)).sum();
        let total = graph.encoded_len() + header_bytes + weight_bytes;
        ensure!(total < MAX_GRAPH_BYTES, "the model takes {total} bytes, but an ONNX file holds only 2 GiB");

        let model = ModelProto {
            ir_version: IR_VERSION,
            producer_name: "remx".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            opset_import: vec![OperatorSetIdProto { version: OPSET }],
        };
        to.write_all(&model.encode_to_vec())?;
        to.write_all(&field_header(ModelProto::GRAPH, total))?;
        to.write_all(&graph.encode_to_vec())?;
        for (header, (_, tensor)) in headers.iter().zip(&self.initializers) {
            to.write_all(header)?;
            tensor.with_bytes(|bytes| to.write_all(bytes))??;
        }
        Ok(())
    }
}

/// The start of a field whose `len` bytes are written later.
fn field_header(tag: u32, len: usize) -> Vec<u8> {
    let mut header = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut header);
    encode_varint(len as u64, &mut header);
    header
}

/// An initializer, as a field of the graph, up to where its elements start.
fn initializer_header(name: &str, tensor: &Tensor) -> Vec<u8> {
    let dims = tensor.shape().iter().map(|&len| len as i64).collect();
    let mut fields =
        TensorProto { dims, data_type: type_code(tensor.dtype()) as i32, name: name.into() }.encode_to_vec();
    fields.extend(field_header(TensorProto::RAW_DATA, byte_len(tensor)));
    [field_header(GraphProto::INITIALIZER, fields.len() + byte_len(tensor)), fields].concat()
}

fn byte_len(tensor: &Tensor) -> usize {
    tensor.size() * tensor.dtype().size()
}

fn node(Node { call, outputs, subgraphs }: &Node) -> NodeProto {
    let graphs = subgraphs.iter().map(|(name, graph)| graph_attribute(name, &outputs[0], graph));
    NodeProto {
        input: call.inputs.clone(),
        output: outputs.clone(),
        name: outputs[0].clone(),
        op_type: call.op.into(),
        attribute: call.attrs.iter().map(|(name, attr)| attribute(name, attr)).chain(graphs).collect(),
    }
}

fn graph_attribute(name: &str, owner: &str, subgraph: &Subgraph) -> AttributeProto {
    let graph = GraphProto {
        node: subgraph.nodes.iter().map(node).collect(),
        name: format!("{owner}/{name}"),
        input: subgraph.inputs.iter().map(value_info).collect(),
        output: subgraph.outputs.iter().map(value_info).collect(),
        ..GraphProto::default()
    };
    AttributeProto { name: name.into(), r#type: AttributeProto::GRAPH, g: Some(graph), ..AttributeProto::default() }
}

fn attribute(name: &str, attr: &Attr) -> AttributeProto {
    let named = AttributeProto { name: name.into(), ..AttributeProto::default() };
    match attr {
        Attr::Int(value) => AttributeProto { r#type: AttributeProto::INT, i: Some(*value), ..named },
        Attr::Text(text) => AttributeProto { r#type: AttributeProto::STRING, s: Some(text.as_bytes().into()), ..named },
        Attr::Float(bits) => AttributeProto { r#type: AttributeProto::FLOAT, f: Some(f32::from_bits(*bits)), ..named },
        Attr::Texts(texts) => {
            let strings = texts.iter().map(|text| text.as_bytes().into()).collect();
            AttributeProto { r#type: AttributeProto::STRINGS, strings, ..named }
        }
        Attr::Ints(values) => AttributeProto { r#type: AttributeProto::INTS, ints: values.clone(), ..named },
    }
}

fn value_info(declaration: &Declaration) -> ValueInfoProto {
    let dimension = |len: &Len| match len {
        Len::Fixed(len) => Dimension { dim_value: Some(*len), dim_param: None },
        Len::Named(name) => Dimension { dim_value: None, dim_param: Some(name.clone()) },
        Len::Unknown => Dimension::default(),
    };
    let shape = TensorShapeProto { dim: declaration.shape.iter().map(dimension).collect() };
    let tensor_type = TensorTypeProto { elem_type: type_code(declaration.dtype) as i32, shape };
    ValueInfoProto { name: declaration.name.clone(), r#type: TypeProto { tensor_type } }
}
