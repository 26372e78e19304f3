//! MXNet's JSON for symbols. Graphs of every release are read, and those of 1.9.1 are written.
//!
//! Reading takes time and memory in proportion to the text. The limits that ensure it are far above any real model.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use remx_tensor::operator::{Attribute, Definition, List};
use remx_tensor::{Attrs, Error, Mode, Op, Result, Tuple, ensure, invalid};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::symbol::USER_ATTRS;
use crate::{Entry, Node, Symbol, control, onednn};

const VERSION: i64 = 10901;

/// How deep graphs may lie inside the nodes of other graphs.
const MAX_NESTING: usize = 16;
/// The most attributes of one node.
const MAX_ATTRS: usize = 1024;
/// All the nodes together may have this many outputs, and one more for each byte of the text.
const FREE_OUTPUTS: usize = 1 << 16;

/// The functions of `mx.np` that MXNet saves as custom operators, and the operators that they are here.
const FALLBACKS: [(&str, &str); 3] = [
    ("resize_fallback", "_npi_resize"),
    ("unravel_index_fallback", "_npi_unravel_index"),
    ("mvn_fallback", "_npi_multivariate_normal"),
];

type Strings = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct SavedGraph {
    nodes: Vec<SavedNode>,
    #[serde(skip_deserializing)]
    arg_nodes: Vec<usize>,
    #[serde(skip_deserializing)]
    node_row_ptr: Vec<usize>,
    heads: Vec<Vec<usize>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attrs: BTreeMap<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
struct SavedNode {
    op: String,
    name: String,
    #[serde(default, skip_serializing_if = "Strings::is_empty")]
    attrs: Strings,
    #[serde(default, skip_serializing)]
    attr: Strings,
    #[serde(default, skip_serializing)]
    param: Strings,
    inputs: Vec<Vec<usize>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    subgraphs: Vec<SavedGraph>,
}

/// What holds for all the graphs of a file.
struct Reading {
    version: i64,
    /// Whether it writes an unknown length as 0, where this thread takes that for an empty axis.
    zero_is_unknown: bool,
    /// The outputs of the nodes so far, and their limit.
    outputs: usize,
    most_outputs: usize,
}

/// Counts a graph that is being read. The count is the thread's, because an attribute can hold the JSON of a graph too.
struct Level;

thread_local! {
    static LEVELS: Cell<usize> = const { Cell::new(0) };
}

impl Level {
    fn enter() -> Result<Self> {
        ensure!(LEVELS.get() <= MAX_NESTING, "subgraphs are nested deeper than the limit of {MAX_NESTING}");
        LEVELS.set(LEVELS.get() + 1);
        Ok(Self)
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        LEVELS.set(LEVELS.get() - 1);
    }
}

impl Symbol {
    /// Reads a graph that any release of MXNet wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        // A file that was written from a C string may end in its terminator.
        let text = text.trim_end_matches(['\0', '\n', '\r', ' ']);
        let saved: SavedGraph =
            serde_json::from_str(text).map_err(|error| invalid!("this is not a symbol's JSON: {error}"))?;
        let version = saved.attrs.get("mxnet_version").and_then(|pair| pair.get(1)?.as_i64()).unwrap_or(800);
        let zero_is_unknown =
            Mode::current().numpy_shapes && version < 20000 && !saved.attrs.contains_key("is_np_shape");
        saved.load(&mut Reading { version, zero_is_unknown, outputs: 0, most_outputs: FREE_OUTPUTS + text.len() })
    }

    /// Writes the graph. `numpy_shapes` marks it as one where 0 in a shape means an empty axis.
    pub fn to_json(&self, numpy_shapes: bool) -> Result<String> {
        let mut graph = self.saved()?;
        graph.attrs.insert("mxnet_version".into(), json!(["int", VERSION]));
        graph.attrs.extend(numpy_shapes.then(|| ("is_np_shape".into(), json!(["int", 1]))));
        serde_json::to_string_pretty(&graph).map_err(Error::external)
    }

    fn saved(&self) -> Result<SavedGraph> {
        let nodes = self.nodes();
        let numbers: FxHashMap<_, _> = nodes.iter().enumerate().map(|(number, node)| (node.id(), number)).collect();
        // The third number counts the writes to a state up to this use.
        let mut writes = FxHashMap::<usize, usize>::default();
        let mut refer = |entry: &Entry, aux: bool| {
            let count = writes.entry(entry.node.id()).or_default();
            *count += usize::from(aux && entry.node.op.is_none());
            vec![numbers[&entry.node.id()], entry.output, *count]
        };
        let mut saved = Vec::new();
        let mut node_row_ptr = vec![0];
        for node in &nodes {
            let (op, ports) = node.op.as_ref().map_or(("null", Vec::new()), |op| (op.name(), op.inputs()));
            ensure!(
                node.op.is_none() || Definition::find(op).is_ok(),
                "node '{}' cannot be saved: it is not an operator",
                node.name
            );
            let inputs = node.inputs.iter().zip(ports).map(|(input, port)| refer(input, port.aux)).collect();
            saved.push(SavedNode {
                op: op.into(),
                name: node.name.clone(),
                attrs: node.attrs(),
                inputs,
                subgraphs: node.op.iter().flat_map(control::subgraphs).map(Self::saved).collect::<Result<_>>()?,
                ..SavedNode::default()
            });
            let outputs = node.op.as_ref().map_or(1, |op| op.saved_outputs());
            node_row_ptr.push(node_row_ptr[node_row_ptr.len() - 1] + outputs);
        }
        let arg_nodes = (0..nodes.len()).filter(|&number| nodes[number].op.is_none()).collect();
        let heads = self.outputs.iter().map(|head| refer(head, false)).collect();
        Ok(SavedGraph { nodes: saved, arg_nodes, node_row_ptr, heads, attrs: BTreeMap::new() })
    }
}

impl SavedGraph {
    fn load(self, file: &mut Reading) -> Result<Symbol> {
        let _level = Level::enter()?;
        let mut nodes = Vec::new();
        for node in self.nodes {
            let name = node.name.clone();
            nodes.push(node.load(&nodes, file).map_err(|error| error.within(format_args!("node '{name}'")))?);
        }
        ensure!(!self.heads.is_empty(), "the graph has no outputs");
        Ok(Symbol { outputs: self.heads.iter().map(|head| entry(&nodes, head)).collect::<Result<_>>()? })
    }
}

fn entry(nodes: &[Arc<Node>], reference: &[usize]) -> Result<Entry> {
    let &[number, output, ..] = reference else {
        return Err(invalid!("{reference:?} does not name a node and an output"));
    };
    let node = nodes.get(number).ok_or_else(|| invalid!("node {number} is used before it is defined"))?;
    ensure!(output < node.outputs(), "output {output} of '{}' is used, but it has only {}", node.name, node.outputs());
    Ok(Entry { node: node.clone(), output })
}

impl SavedNode {
    fn load(self, earlier: &[Arc<Node>], file: &mut Reading) -> Result<Arc<Node>> {
        let Reading { version, zero_is_unknown, most_outputs, .. } = *file;
        let mut attrs: Strings = self.param.into_iter().chain(self.attr).chain(self.attrs).collect();
        ensure!(attrs.len() <= MAX_ATTRS, "its {} attributes are more than the limit of {MAX_ATTRS}", attrs.len());
        let mut inputs = self.inputs.iter().map(|input| entry(earlier, input)).collect::<Result<Vec<_>>>()?;
        let for_inputs = if version < VERSION { hide_plain_attrs(&mut attrs, self.op != "null") } else { Vec::new() };
        if self.op == "null" {
            ensure!(inputs.is_empty(), "a variable cannot have inputs");
            if zero_is_unknown && let Some(text) = attrs.get_mut("__shape__") {
                match List::<i64>::parse(text) {
                    Some(lens) if lens.is_empty() => *text = "None".into(),
                    Some(lens) => {
                        let lens: Vec<_> = lens.iter().map(|&len| if len == 0 { -1 } else { len }).collect();
                        *text = Tuple(&lens).to_string();
                    }
                    None => {}
                }
            }
            return Ok(Node::new(self.name, None, inputs, attrs));
        }
        let outdated = match self.op.as_str() {
            "argmax" | "argmin" if version < 905 => Some(("axis", "-1")),
            "Pooling" if version >= 20000 => Some(("output_size", "None")),
            _ => None,
        };
        attrs.retain(|name, value| outdated != Some((name, value)));
        let fallback = FALLBACKS
            .iter()
            .find(|known| self.op == "Custom" && attrs.get("op_type").is_some_and(|kind| kind == known.0));
        let name = fallback.map_or(&self.op[..], |known| known.1);
        attrs.retain(|name, _| fallback.is_none() || name != "op_type");
        // MXNet let an operator that has no attributes be given any, and saved them.
        let takes_none = Definition::find(name)?.attrs.is_some_and(<[_]>::is_empty);
        let own = if takes_none { Attrs::default() } else { attrs.iter().collect() };
        let subgraphs = self.subgraphs.into_iter().map(|graph| graph.load(file)).collect::<Result<Vec<_>>>()?;
        let op = match onednn::dequantize(name, &own, &inputs) {
            Some(op) => op,
            None if subgraphs.is_empty() => Op::new(name, own),
            None => control::nest(name, own, subgraphs),
        }?;
        file.outputs += op.outputs();
        ensure!(file.outputs <= most_outputs, "the outputs pass the limit of {most_outputs} for a file of this size");
        let ports = op.inputs();
        for port in ports.iter().skip(inputs.len()).take_while(|port| version < 900 && port.aux) {
            inputs.push(Entry {
                node: Node::new(format!("{}_{}", self.name, port.name), None, vec![], attrs.clone()),
                output: 0,
            });
        }
        op.check_arity(inputs.len()).map_err(|error| error.within(op.name()))?;
        for (port, Entry { node, .. }) in ports.iter().zip(&inputs).filter(|pair| pair.1.node.op.is_none()) {
            if version < 904
                && node.attr("__init__").is_none()
                && let Some(init) = port.initializer()
            {
                node.set_attr("__init__", &init)?;
            }
            for (_, name, value) in for_inputs.iter().filter(|moved| moved.0 == port.name) {
                node.set_attr(name, value)?;
            }
        }
        Ok(Node::new(self.name, Some(op), inputs, attrs))
    }
}

/// Renames `lr_mult` and its like to `__lr_mult__`. An operator's `weight_lr_mult` is taken out and returned, with the
/// name of the input that it belongs to.
fn hide_plain_attrs(attrs: &mut Strings, of_operator: bool) -> Vec<(String, String, String)> {
    let mut for_inputs = Vec::new();
    for (name, value) in std::mem::take(attrs) {
        let plain = USER_ATTRS.iter().find_map(|plain| Some((name.strip_suffix(plain)?, format!("__{plain}__"))));
        match plain {
            Some(("", hidden)) => drop(attrs.insert(hidden, value)),
            Some((input, hidden)) if of_operator && input.ends_with('_') => {
                for_inputs.push((input[..input.len() - 1].to_owned(), hidden, value));
            }
            _ => drop(attrs.insert(name, value)),
        }
    }
    for_inputs
}
