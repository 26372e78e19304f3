//! Graphs as users build them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use remx_tensor::autograd::Origin;
use remx_tensor::{Array, Attrs, Op, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

/// The attributes that users write without underscores, as old releases also stored them.
pub(crate) const USER_ATTRS: [&str; 5] = ["ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"];

/// A variable, or a call of an operator.
pub struct Node {
    /// Its name, which need not be unique.
    pub name: String,
    /// The operator, unless this is a variable.
    pub op: Option<Op>,
    /// What the operator is applied to.
    pub inputs: Vec<Entry>,
    /// The operator's attributes, and those that users add.
    attrs: Mutex<BTreeMap<String, String>>,
}

/// One output of a node.
#[derive(Clone)]
pub struct Entry {
    /// The node.
    pub node: Arc<Node>,
    /// Which of its outputs.
    pub output: usize,
}

/// A list of outputs, and through them the graph that they depend on.
#[derive(Clone, Default)]
pub struct Symbol {
    /// The outputs.
    pub outputs: Vec<Entry>,
}

/// Frees a long chain in a loop, where recursion would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.inputs);
        while let Some(entry) = pending.pop() {
            if let Some(mut node) = Arc::into_inner(entry.node) {
                pending.append(&mut node.inputs);
            }
        }
    }
}

impl Node {
    pub(crate) fn new(name: String, op: Option<Op>, inputs: Vec<Entry>, attrs: BTreeMap<String, String>) -> Arc<Self> {
        Arc::new(Self { name, op, inputs, attrs: Mutex::new(attrs) })
    }

    /// Tells this node from all others that are alive.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The number of outputs.
    pub fn outputs(&self) -> usize {
        self.op.as_ref().map_or(1, |op| op.outputs())
    }

    /// A copy of all the attributes.
    pub fn attrs(&self) -> BTreeMap<String, String> {
        self.attrs.lock().clone()
    }

    /// One attribute.
    pub fn attr(&self, name: &str) -> Option<String> {
        self.attrs.lock().get(name).cloned()
    }

    /// Sets an attribute for the user. The operator's own cannot be changed.
    pub fn set_attr(&self, name: &str, value: &str) -> Result {
        let own = self.op.as_ref().is_some_and(|op| op.definition().has_attr(name));
        ensure!(!own, "{name} of '{}' cannot be changed once the symbol is made", self.name);
        self.attrs.lock().insert(name.into(), value.into());
        Ok(())
    }

    pub(crate) fn copy(&self, name: &str, inputs: Vec<Entry>) -> Vec<Entry> {
        Self::new(name.into(), self.op.clone(), inputs, self.attrs()).entries().collect()
    }

    pub(crate) fn entries(self: &Arc<Self>) -> impl Iterator<Item = Entry> {
        (0..self.outputs()).map(|output| Entry { node: self.clone(), output })
    }
}

impl Entry {
    /// The name in a list of outputs.
    pub fn name(&self) -> String {
        let Some(op) = &self.node.op else { return self.node.name.clone() };
        format!("{}_{}", self.node.name, op.output_name(self.output))
    }
}

impl Symbol {
    /// An input of the graph.
    pub fn variable(name: &str) -> Self {
        Self::of(&Node::new(name.into(), None, Vec::new(), BTreeMap::new()))
    }

    fn of(node: &Arc<Node>) -> Self {
        Self { outputs: node.entries().collect() }
    }

    /// Applies an operator. An input that is `None` or left off becomes a variable, named after the node.
    pub fn apply(op: Op, name: &str, inputs: &[Option<&Self>]) -> Result<Self> {
        Self::apply_with(op, name, inputs, Vec::new())
    }

    /// Renames `lr_mult` and its like, which users write beside an operator's attributes, to `__lr_mult__`.
    pub fn hide_user_attrs(attrs: &mut Attrs) {
        for name in USER_ATTRS {
            attrs.remove(name).into_iter().for_each(|value| attrs.set(&format!("__{name}__"), value));
        }
    }

    /// [`Self::apply`] with the user's own attributes, which the node and its new variables carry.
    pub fn apply_with(op: Op, name: &str, inputs: &[Option<&Self>], extra: Vec<(String, String)>) -> Result<Self> {
        let own = op.attrs().iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        let attrs: BTreeMap<_, _> = extra.into_iter().chain(own).collect();
        let ports = op.inputs();
        let mut entries = Vec::new();
        op.check_arity(inputs.len().max(ports.len())).map_err(|error| op.blame(Some(name), error))?;
        for (index, port) in ports.iter().enumerate() {
            let entry = match inputs.get(index).copied().flatten() {
                Some(given) => given.single().map_err(|error| op.blame(Some(name), error.within(&port.name)))?.clone(),
                None => {
                    Entry { node: Node::new(format!("{name}_{}", port.name), None, vec![], attrs.clone()), output: 0 }
                }
            };
            if let (Some(init), None) = (port.initializer(), &entry.node.op) {
                entry.node.attrs.lock().entry("__init__".into()).or_insert(init);
            }
            entries.push(entry);
        }
        Ok(Self::of(&Node::new(name.into(), Some(op), entries, attrs)))
    }

    /// All the outputs of several symbols.
    pub fn group<'a>(symbols: impl IntoIterator<Item = &'a Self>) -> Self {
        Self { outputs: symbols.into_iter().flat_map(|symbol| symbol.outputs.iter().cloned()).collect() }
    }

    /// The only output.
    pub fn single(&self) -> Result<&Entry> {
        let [only] = &self.outputs[..] else {
            bail!("the symbol has {} outputs where one is needed. Choose one, as in symbol[0]", self.outputs.len());
        };
        Ok(only)
    }

    /// The node that all the outputs come from, if there is one.
    pub fn node(&self) -> Option<&Arc<Node>> {
        let first = &self.outputs.first()?.node;
        self.outputs.iter().all(|entry| Arc::ptr_eq(&entry.node, first)).then_some(first)
    }

    /// Every node after its inputs, in the depth-first order that gives MXNet its order of arguments.
    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes_within(|_| true)
    }

    /// [`Self::nodes`], without going on to the inputs of a node that is not `inside`.
    fn nodes_within(&self, inside: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        let mut order = Vec::new();
        let mut seen = FxHashSet::default();
        let mut stack = vec![(None, self.outputs.iter())];
        while let Some((node, inputs)) = stack.last_mut() {
            match inputs.next() {
                Some(Entry { node, .. }) if seen.insert(node.id()) => {
                    stack.push((Some(node), if inside(node) { node.inputs.iter() } else { [].iter() }));
                }
                Some(_) => {}
                None => {
                    order.extend(node.cloned());
                    stack.pop();
                }
            }
        }
        order
    }

    /// The variables in order, each with whether it is an auxiliary state.
    pub fn variables(&self) -> Vec<(Arc<Node>, bool)> {
        let nodes = self.nodes();
        let mut states = FxHashSet::default();
        for node in &nodes {
            let may_have_states =
                |op: &&Op| op.ports().is_some() || op.definition().inputs.iter().any(|input| input.aux);
            let ports = node.op.as_ref().filter(may_have_states).map(Op::inputs).unwrap_or_default();
            states.extend(ports.iter().zip(&node.inputs).filter(|pair| pair.0.aux).map(|pair| pair.1.node.id()));
        }
        let variables = nodes.into_iter().filter(|node| node.op.is_none());
        variables.map(|node| (states.contains(&node.id()), node)).map(|(aux, node)| (node, aux)).collect()
    }

    /// Every output of every node.
    pub fn internals(&self) -> Self {
        Self { outputs: self.nodes().iter().flat_map(Node::entries).collect() }
    }

    /// The inputs of the nodes that give the outputs.
    pub fn children(&self) -> Self {
        let mut seen = FxHashSet::default();
        let nodes = self.outputs.iter().filter(|entry| seen.insert(entry.node.id()));
        Self { outputs: nodes.flat_map(|entry| entry.node.inputs.iter().cloned()).collect() }
    }

    /// A copy of the whole graph, in which `replace` may stand something else in for a variable.
    /// `name` renames the node that gives the outputs.
    pub fn substitute(&self, name: Option<&str>, mut replace: impl FnMut(&Arc<Node>) -> Option<Entry>) -> Self {
        let head = self.node().map(|node| node.id());
        self.rewrite(self.nodes(), |node, inputs| {
            if node.op.is_none()
                && let Some(replacement) = replace(node)
            {
                return vec![replacement];
            }
            match name {
                Some(name) if head == Some(node.id()) => node.copy(name, inputs),
                _ => node.copy(&node.name, inputs),
            }
        })
    }

    /// The same outputs, of a copy of their node under another name.
    pub fn renamed(&self, name: &str) -> Result<Self> {
        let Some(node) = self.node() else { bail!("a group of symbols has no name") };
        let copies = node.copy(name, node.inputs.clone());
        Ok(Self { outputs: self.outputs.iter().map(|entry| copies[entry.output].clone()).collect() })
    }

    /// A copy without the casts that automatic mixed precision puts in.
    pub fn without_amp_casts(&self) -> Self {
        self.rewrite(self.nodes(), |node, inputs| match node.op.as_ref().map(Op::name) {
            Some("amp_cast" | "amp_multicast") if inputs.len() == node.outputs() => inputs,
            _ => node.copy(&node.name, inputs),
        })
    }

    /// A copy of the calls that were made in the scope of a subgraph, with a new variable for each value that they
    /// take from elsewhere. Also gives those values, in the order of the copy's variables.
    pub fn cut(&self, scope: &str) -> (Self, Self) {
        self.cut_where(|node| node.op.is_some() && node.attr("__subgraph_name__").is_some_and(|own| own == scope))
    }

    /// [`Self::cut`] for the calls that are `inside`.
    pub(crate) fn cut_where(&self, inside: impl Fn(&Node) -> bool + Copy) -> (Self, Self) {
        let mut sources = FxHashMap::default();
        let body = self.rewrite(self.nodes_within(inside), |node, inputs| {
            if inside(node) {
                return node.copy(&node.name, inputs);
            }
            let attrs = if node.op.is_none() { node.attrs() } else { BTreeMap::new() };
            let stand_in = |source: Entry| {
                let node = Node::new(source.name(), None, Vec::new(), attrs.clone());
                sources.insert(node.id(), (source, node.clone()));
                Entry { node, output: 0 }
            };
            node.entries().map(stand_in).collect()
        });
        let outputs = body.variables().iter().map(|(node, _)| sources[&node.id()].0.clone()).collect();
        (body, Self { outputs })
    }

    /// Builds a new graph. `make` gives what stands for the outputs of a node, from what stands for its inputs.
    pub(crate) fn rewrite(
        &self,
        nodes: Vec<Arc<Node>>,
        mut make: impl FnMut(&Arc<Node>, Vec<Entry>) -> Vec<Entry>,
    ) -> Self {
        let mut made = FxHashMap::<usize, Vec<Entry>>::default();
        let find = |made: &FxHashMap<usize, Vec<Entry>>, entries: &[Entry]| {
            entries.iter().filter_map(|entry| Some(made.get(&entry.node.id())?[entry.output].clone())).collect()
        };
        for node in &nodes {
            made.insert(node.id(), make(node, find(&made, &node.inputs)));
        }
        Self { outputs: find(&made, &self.outputs) }
    }

    /// The graph that autograd recorded for an array. Variables and constants become `var0`, `var1` and so on.
    pub fn recorded(array: &Array) -> Result<Self> {
        let Some(head) = array.origin() else { bail!("the array is not part of a recorded graph") };
        let mut nodes = FxHashMap::<usize, Arc<Node>>::default();
        let mut count = 0..;
        let mut variable = || Node::new(format!("var{}", count.next().unwrap_or(0)), None, Vec::new(), BTreeMap::new());
        let output_of = |origin: &Origin| if let Origin::Call(_, output) = origin { *output } else { 0 };
        let mut pending = vec![head.clone()];
        while let Some(origin) = pending.last().cloned() {
            let call = if let Origin::Call(call, _) = &origin {
                call.inputs().map(|inputs| (call.op(), inputs))
            } else {
                None
            };
            let node = match call {
                None => variable(),
                Some((op, inputs)) => {
                    if let Some(next) = inputs.iter().flatten().find(|input| !nodes.contains_key(&input.id())) {
                        pending.push(next.clone());
                        continue;
                    }
                    let entries = inputs.iter().map(|input| match input {
                        Some(input) => Entry { node: nodes[&input.id()].clone(), output: output_of(input) },
                        None => Entry { node: variable(), output: 0 },
                    });
                    let attrs = op.attrs().iter().map(|(name, value)| (name.into(), value.into())).collect();
                    Node::new(format!("node_{}", nodes.len()), Some(op.clone()), entries.collect(), attrs)
                }
            };
            nodes.insert(origin.id(), node);
            pending.pop();
        }
        Ok(Self { outputs: vec![Entry { node: nodes[&head.id()].clone(), output: output_of(&head) }] })
    }
}
