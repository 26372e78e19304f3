//! Checks a model, and gives it one plain form: values are numbered, functions are inlined, constants are read, and
//! each node is spelled as in the latest operator set.

use std::collections::BTreeSet;

use remx_tensor::{Attrs, DType, Result, Tensor, bail, ensure, interrupt, invalid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::{ModelFile, Port, dtype_of};
use super::messages::{self, Attribute};
use super::operators::{Reads, Row};
use super::upgrade::{REWRITTEN, Spelling};

/// How deep subgraphs may lie in each other, and calls of functions.
const MAX_NESTED_GRAPHS: usize = 8;
const MAX_NESTED_CALLS: usize = 32;
/// Functions that call each other could make a small file stand for any number of nodes.
const MAX_NODES: usize = 1 << 20;

/// The attributes whose integer is the code of a type.
const TYPE_ATTRS: [&str; 7] =
    ["to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision", "stash_type"];

pub type ValueId = usize;

#[derive(Default)]
pub struct Value {
    pub name: String,
    pub constant: Option<Tensor>,
    /// It is a constant that the model has learnt, as far as one can tell.
    pub is_weight: bool,
    /// Some node takes it as a setting, such as a scale of quantisation, which training has to leave alone.
    pub is_fixed: bool,
    /// How often it is read, by nodes or as an output.
    pub uses: usize,
}

pub struct Node {
    pub row: &'static Row,
    pub attrs: Attrs,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<ValueId>,
    /// The subgraphs, by the names of their attributes.
    pub bodies: Vec<(String, Graph)>,
}

impl Node {
    pub fn input(&self, at: usize) -> Option<ValueId> {
        self.inputs.get(at).copied().flatten()
    }

    pub fn body(&self, name: &str) -> Result<&Graph> {
        let found = self.bodies.iter().find(|body| body.0 == name);
        found.map(|body| &body.1).ok_or_else(|| invalid!("the required subgraph {name} is missing"))
    }
}

pub struct Graph {
    pub inputs: Vec<ValueId>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
    pub output_types: Vec<Option<DType>>,
}

pub struct Resolved {
    pub graph: Graph,
    pub values: Vec<Value>,
}

pub fn resolve(file: &ModelFile) -> Result<Resolved> {
    let functions = file.model.functions.iter();
    let functions = functions.map(|function| ([&function.domain, &function.name, &function.overload], function));
    let mut resolver = Resolver { file, functions: functions.collect(), values: Vec::new(), nodes: 0 };
    let missing: Vec<_> = resolver.missing_operators().into_iter().collect();
    ensure!(missing.is_empty(), "remx lacks these operators: {}", missing.join(", "));

    let outermost = Scope { opset: opset(&file.model.opset_import).unwrap_or(i64::MAX), ..Scope::default() };
    let graph = resolver.graph(&file.graph, &outermost)?;
    Ok(Resolved { graph, values: resolver.values })
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn opset(imports: &[messages::OperatorSet]) -> Option<i64> {
    imports.iter().find(|set| is_standard(&set.domain)).map(|set| set.version)
}

/// What the names in a graph or a function mean.
#[derive(Default)]
struct Scope<'s, 'm> {
    /// An input that a call of a function leaves out is `None`.
    names: FxHashMap<&'m str, Option<ValueId>>,
    /// The graph that a subgraph lies in.
    parent: Option<&'s Scope<'s, 'm>>,
    /// The attributes of the call of a function.
    attributes: FxHashMap<&'m str, &'m Attribute>,
    opset: i64,
    graphs: usize,
    calls: usize,
}

impl<'m> Scope<'_, 'm> {
    fn find(&self, name: &str) -> Result<Option<ValueId>> {
        match (self.names.get(name), self.parent) {
            _ if name.is_empty() => Ok(None),
            (Some(&found), _) => Ok(found),
            (None, Some(parent)) => parent.find(name),
            (None, None) => bail!("'{name}' is used before any input, initializer or node defines it"),
        }
    }

    /// The attributes of a node, each with the value that it has in this call.
    fn attributes_of(&self, node: &'m messages::Node) -> Vec<(&'m str, &'m Attribute)> {
        let bound = |attribute: &'m Attribute| match attribute.ref_attr_name.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            name => Some((attribute.name.as_str(), *self.attributes.get(name)?)),
        };
        node.attribute.iter().filter_map(bound).collect()
    }
}

struct Resolver<'m> {
    file: &'m ModelFile,
    /// By domain, name and overload.
    functions: FxHashMap<[&'m String; 3], &'m messages::Function>,
    values: Vec<Value>,
    nodes: usize,
}

impl<'m> Resolver<'m> {
    fn function(&self, node: &'m messages::Node) -> Option<&'m messages::Function> {
        self.functions.get(&[&node.domain, &node.op_type, &node.overload]).copied()
    }

    fn missing_operators(&self) -> BTreeSet<String> {
        let mut missing = BTreeSet::new();
        let mut called = FxHashSet::default();
        let mut pending: Vec<_> = self.file.graph.node.iter().collect();
        while let Some(node) = pending.pop() {
            let name = &node.op_type;
            pending.extend(node.attribute.iter().flat_map(|attribute| &attribute.g).flat_map(|graph| &graph.node));
            if let Some(function) = self.function(node) {
                if called.insert(std::ptr::from_ref(function)) {
                    pending.extend(&function.node);
                }
            } else if !is_standard(&node.domain) {
                missing.insert(format!("{}.{name}", node.domain));
            } else if Row::find(name).is_err() && !REWRITTEN.contains(&name.as_str()) {
                missing.insert(name.clone());
            }
        }
        missing
    }

    fn add(&mut self, name: &str, constant: Option<Tensor>, is_weight: bool) -> ValueId {
        self.values.push(Value { name: name.into(), constant, is_weight, ..Value::default() });
        self.values.len() - 1
    }

    fn graph(&mut self, graph: &'m messages::Graph, outer: &Scope<'_, 'm>) -> Result<Graph> {
        ensure!(outer.graphs <= MAX_NESTED_GRAPHS, "subgraphs are nested deeper than the limit of {MAX_NESTED_GRAPHS}");
        ensure!(graph.sparse_initializer.is_empty(), "it has sparse initializers, which remx does not read");
        let mut scope = Scope {
            names: FxHashMap::default(),
            parent: Some(outer),
            attributes: outer.attributes.clone(),
            graphs: outer.graphs + 1,
            ..*outer
        };
        for stored in &graph.initializer {
            let name = &stored.name;
            let tensor = self.file.tensor(stored).map_err(|error| error.within(format_args!("tensor '{name}'")))?;
            // Exporters store plain numbers, such as an epsilon, as initializers with no axes.
            let is_weight = tensor.dtype().is_float() && tensor.rank() > 0 && tensor.size() > 0;
            scope.names.insert(name, Some(self.add(name, Some(tensor), is_weight)));
        }
        let stored: FxHashSet<_> = scope.names.keys().copied().collect();
        let mut inputs = Vec::new();
        for info in graph.input.iter().filter(|info| !stored.contains(info.name.as_str())) {
            let input = self.add(&info.name, None, false);
            ensure!(scope.names.insert(&info.name, Some(input)).is_none(), "two inputs are named '{}'", info.name);
            inputs.push(input);
        }

        let mut nodes = Vec::new();
        self.nodes(&graph.node, &mut scope, &mut nodes)?;
        let mut outputs = Vec::new();
        for info in &graph.output {
            let Some(output) = scope.find(&info.name)? else { bail!("the output '{}' has no value", info.name) };
            self.values[output].uses += 1;
            outputs.push(output);
        }
        let output_types = graph.output.iter().map(|info| dtype_of(Port::of(info).type_code.into()).ok()).collect();
        Ok(Graph { inputs, nodes, outputs, output_types })
    }

    fn nodes(&mut self, nodes: &'m [messages::Node], scope: &mut Scope<'_, 'm>, into: &mut Vec<Node>) -> Result {
        for node in nodes {
            interrupt::check()?;
            self.nodes += 1;
            ensure!(self.nodes <= MAX_NODES, "it has more nodes than the limit of {MAX_NODES}");
            let name = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
            let outputs = self.node(node, scope, into);
            let outputs = outputs.map_err(|error| error.within(format_args!("{} '{name}'", node.op_type)))?;
            scope.names.extend(node.output.iter().map(String::as_str).zip(outputs));
        }
        Ok(())
    }

    /// Gives the value of each output.
    fn node(
        &mut self,
        node: &'m messages::Node,
        scope: &Scope<'_, 'm>,
        into: &mut Vec<Node>,
    ) -> Result<Vec<Option<ValueId>>> {
        let inputs = node.input.iter().map(|name| scope.find(name)).collect::<Result<Vec<_>>>()?;
        let attributes = scope.attributes_of(node);
        if let Some(function) = self.function(node) {
            return self.inline(function, inputs, attributes, scope, into);
        }
        let Some(last) = node.output.iter().rposition(|name| !name.is_empty()) else { return Ok(Vec::new()) };
        let names = &node.output[..=last];
        match (node.op_type.as_str(), &inputs[..], &attributes[..]) {
            ("Constant", [], [(_, value)]) => {
                let constant = self.constant(value)?;
                return Ok(vec![Some(self.add(&names[0], Some(constant), false))]);
            }
            ("Constant", ..) => bail!("it needs one attribute and no inputs"),
            // PyTorch stores equal weights once, and restores the others so. They have to be trained apart.
            ("Identity", &[Some(weight)], []) if self.values[weight].is_weight => {
                let copy = self.values[weight].constant.clone();
                return Ok(vec![Some(self.add(&names[0], copy, true))]);
            }
            ("Identity", [Some(_)], []) => return Ok(inputs),
            _ => {}
        }

        let mut spelling = Spelling { op: &node.op_type, attrs: Attrs::default(), constants: Vec::new(), inputs };
        let mut bodies = Vec::new();
        for (name, attribute) in attributes {
            if let Some(graph) = &attribute.g {
                bodies.push((name.to_owned(), self.graph(graph, scope)?));
            } else if node.op_type == "ConstantOfShape" && name == "value" {
                spelling.constants.push((1, self.constant(attribute)?));
            } else if let Some(text) = text_of(name, attribute).map_err(|error| error.within(name))? {
                spelling.attrs.set(name, text);
            }
        }
        spelling.upgrade(scope.opset)?;
        let Spelling { op, attrs, constants, mut inputs } = spelling;
        for (at, constant) in constants {
            inputs.resize(inputs.len().max(at + 1), None);
            inputs[at] = Some(self.add(&format!("{}_input{at}", names[0]), Some(constant), false));
        }
        while inputs.last() == Some(&None) && bodies.is_empty() {
            inputs.pop();
        }

        let row = Row::find(op)?;
        row.check_arity(&inputs.iter().map(Option::is_some).collect::<Vec<_>>(), names.len())?;
        if bodies.is_empty() {
            row.bind(&attrs).map(drop)?;
        }
        for (at, input) in inputs.iter().enumerate() {
            if let Some(input) = *input {
                self.values[input].uses += 1;
                self.values[input].is_fixed |= row.reads(at) == Reads::Fixed;
            }
        }
        let outputs: Vec<_> = names.iter().map(|name| self.add(name, None, false)).collect();
        into.push(Node { row, attrs, inputs, outputs: outputs.clone(), bodies });
        Ok(outputs.into_iter().map(Some).collect())
    }

    fn inline(
        &mut self,
        function: &'m messages::Function,
        inputs: Vec<Option<ValueId>>,
        attributes: Vec<(&'m str, &'m Attribute)>,
        caller: &Scope<'_, 'm>,
        into: &mut Vec<Node>,
    ) -> Result<Vec<Option<ValueId>>> {
        ensure!(caller.calls < MAX_NESTED_CALLS, "functions are nested deeper than the limit of {MAX_NESTED_CALLS}");
        ensure!(inputs.len() <= function.input.len(), "the function takes only {} inputs", function.input.len());
        let defaults = function.attribute_proto.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let inputs = inputs.into_iter().chain(std::iter::repeat(None));
        let mut scope = Scope {
            names: function.input.iter().map(String::as_str).zip(inputs).collect(),
            parent: None,
            attributes: defaults.chain(attributes).collect(),
            opset: opset(&function.opset_import).unwrap_or(caller.opset),
            graphs: caller.graphs,
            calls: caller.calls + 1,
        };
        self.nodes(&function.node, &mut scope, into)?;
        function.output.iter().map(|name| scope.find(name)).collect()
    }

    fn constant(&self, attribute: &Attribute) -> Result<Tensor> {
        match (&attribute.t, attribute.r#type) {
            (Some(stored), _) => self.file.tensor(stored),
            (None, Attribute::FLOAT) => Tensor::from_slice(&[attribute.f], &[]),
            (None, Attribute::INT) => Tensor::from_slice(&[attribute.i], &[]),
            (None, Attribute::FLOATS) => Tensor::vector(&attribute.floats),
            (None, Attribute::INTS) => Tensor::vector(&attribute.ints),
            _ => bail!("{} needs to be a dense tensor of numbers", attribute.name),
        }
    }
}

/// An attribute as MXNet would write it, but without spaces. A type that is left open gives none.
fn text_of(name: &str, attribute: &Attribute) -> Result<Option<String>> {
    fn tuple(items: impl Iterator<Item = String>) -> String {
        format!("({})", items.collect::<Vec<_>>().join(","))
    }
    let word = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).split_whitespace().collect::<String>();
    Ok(Some(match attribute.r#type {
        Attribute::INT if TYPE_ATTRS.contains(&name) && attribute.i == 0 => return Ok(None),
        Attribute::INT if TYPE_ATTRS.contains(&name) => dtype_of(attribute.i)?.to_string(),
        Attribute::INT => attribute.i.to_string(),
        Attribute::FLOAT => format!("{:?}", attribute.f),
        Attribute::STRING => word(&attribute.s),
        Attribute::INTS => tuple(attribute.ints.iter().map(i64::to_string)),
        Attribute::FLOATS => tuple(attribute.floats.iter().map(|number| format!("{number:?}"))),
        Attribute::STRINGS => tuple(attribute.strings.iter().map(word)),
        other => bail!("remx does not read attributes of ONNX's kind {other}"),
    }))
}
