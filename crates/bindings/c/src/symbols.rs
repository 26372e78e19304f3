//! Symbols.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use remx::graph::{self, Entry};
use remx::operator::Definition;

use crate::operators::{AtomicSymbolCreator, build};
use crate::prelude::*;

pub struct Symbol(Mutex<State>);

#[derive(Clone)]
enum State {
    /// An operator and its attributes, which `MXSymbolCompose` has yet to give inputs.
    Atomic(&'static Definition, Attrs),
    Graph(graph::Symbol),
}

impl Object for Symbol {}

impl Symbol {
    pub fn handle(graph: graph::Symbol) -> Handle<Self> {
        Handle::new(Self(Mutex::new(State::Graph(graph))))
    }

    /// An operator that was never composed has variables for all its inputs.
    pub fn graph(&self) -> Result<graph::Symbol> {
        let state = self.0.lock().clone();
        match state {
            State::Atomic(definition, attrs) => apply(definition, attrs, "", &[], None),
            State::Graph(graph) => Ok(graph),
        }
    }

    /// The names of the variables, chosen by whether they are auxiliary states.
    pub fn names(&self, wanted: impl Fn(bool) -> bool) -> Result<Vec<String>> {
        let variables = self.graph()?.variables().into_iter();
        Ok(variables.filter(|(_, aux)| wanted(*aux)).map(|(node, _)| node.name.clone()).collect())
    }

    fn attrs(&self) -> Result<BTreeMap<String, String>> {
        let mut attrs = self.graph()?.node().map(|node| node.attrs()).unwrap_or_default();
        // `__lr_mult__` and its like can be read under both their names.
        for (name, value) in attrs.clone() {
            let plain = name.trim_matches('_');
            if stored_name(plain) == name {
                attrs.insert(plain.into(), value);
            }
        }
        Ok(attrs)
    }
}

fn stored_name(name: &str) -> String {
    let mut attrs = Attrs::default().with(name, "");
    graph::Symbol::hide_user_attrs(&mut attrs);
    attrs.iter().map(|pair| pair.0).collect()
}

/// The place of each of `keys` among `names`, or the first `count` places.
pub(crate) fn places(names: &[String], keys: Option<&[&str]>, count: usize) -> Result<Vec<usize>> {
    let Some(keys) = keys else {
        ensure!(count <= names.len(), "got {count} inputs, but there are only {} ({})", names.len(), names.join(", "));
        return Ok((0..count).collect());
    };
    let unknown = |key| invalid!("there is no input '{key}'. The inputs are {}", names.join(", "));
    keys.iter().map(|key| names.iter().position(|name| name == key).ok_or_else(|| unknown(key))).collect()
}

fn apply(
    definition: &'static Definition,
    attrs: Attrs,
    name: &str,
    args: &[graph::Symbol],
    keys: Option<&[&str]>,
) -> Result<graph::Symbol> {
    let op = build(definition, attrs, args.len())?;
    let ports: Vec<_> = op.inputs().into_iter().map(|port| port.name).collect();
    // The variables of a node without a name are called after their ports alone.
    let mut inputs: Vec<_> = ports.iter().map(|port| name.is_empty().then(|| graph::Symbol::variable(port))).collect();
    let places = places(&ports, keys, args.len()).map_err(|error| op.blame(Some(name), error))?;
    for (place, arg) in places.into_iter().zip(args) {
        inputs[place] = Some(arg.clone());
    }
    graph::Symbol::apply(op, name, &inputs.iter().map(Option::as_ref).collect::<Vec<_>>())
}

pub(crate) fn give_texts(texts: Vec<String>, count: Out<u32>, out: Out<*mut Text>) -> Result {
    count.set(texts.len() as u32)?;
    out.set(lend_texts(texts))
}

fn give_if_any(text: Option<&str>, out: Out<Text>, success: Out<c_int>) -> Result {
    success.set(text.is_some().into())?;
    out.set(text.map_or(Text(std::ptr::null()), lend_text))
}

/// A variable.
pub fn MXSymbolCreateVariable(name: &str, out: Out<Handle<Symbol>>) -> Result {
    out.set(Symbol::handle(graph::Symbol::variable(name)))
}

/// An operator with its attributes, to be given its inputs by `MXSymbolCompose`.
pub fn MXSymbolCreateAtomicSymbol(
    creator: &AtomicSymbolCreator,
    _num_param: u32,
    keys: list![&str; num_param],
    vals: list![&str; num_param],
    out: Out<Handle<Symbol>>,
) -> Result {
    let mut attrs = attrs_of(keys, vals);
    graph::Symbol::hide_user_attrs(&mut attrs);
    // The attributes are checked now, unless they depend on the inputs.
    if !creator.0.has_attr("num_args") {
        build(creator.0, attrs.clone(), 0)?;
    }
    out.set(Handle::new(Symbol(Mutex::new(State::Atomic(creator.0, attrs)))))
}

/// Gives a symbol its inputs, by name or, if `keys` is null, by position. For an operator, those left out become new
/// variables. For a graph, the inputs replace its arguments. `name` may be null.
pub fn MXSymbolCompose(
    sym: &Symbol,
    name: Option<&str>,
    _num_args: u32,
    keys: Option<list![&str; num_args]>,
    args: list![&Symbol; num_args],
) -> Result {
    let args = args.iter().map(|arg| arg.graph()).collect::<Result<Vec<_>>>()?;
    let state = sym.0.lock().clone();
    let composed = match state {
        State::Atomic(definition, attrs) => apply(definition, attrs, name.unwrap_or(""), &args, keys)?,
        State::Graph(graph) => {
            let names = sym.names(|aux| !aux || keys.is_some())?;
            let mut given = BTreeMap::<&str, Entry>::new();
            for (place, arg) in places(&names, keys, args.len())?.into_iter().zip(&args) {
                given.insert(&names[place], arg.single()?.clone());
            }
            graph.substitute(name.filter(|name| !name.is_empty()), |variable| given.get(&*variable.name).cloned())
        }
    };
    *sym.0.lock() = State::Graph(composed);
    Ok(())
}

/// The outputs of several symbols as one.
pub fn MXSymbolCreateGroup(
    _num_symbols: u32,
    symbols: list![&Symbol; num_symbols],
    out: Out<Handle<Symbol>>,
) -> Result {
    let graphs = symbols.iter().map(|symbol| symbol.graph()).collect::<Result<Vec<_>>>()?;
    out.set(Symbol::handle(graph::Symbol::group(&graphs)))
}

/// Reads a graph that any release of MXNet wrote.
pub fn MXSymbolCreateFromJSON(json: &str, out: Out<Handle<Symbol>>) -> Result {
    out.set(Symbol::handle(graph::Symbol::from_json(json)?))
}

/// `MXSymbolCreateFromJSON` from a file.
pub fn MXSymbolCreateFromFile(fname: &Path, out: Out<Handle<Symbol>>) -> Result {
    let bytes = remx::io::read_file(fname)?;
    let read = || graph::Symbol::from_json(str::from_utf8(&bytes).map_err(remx::Error::external)?);
    out.set(Symbol::handle(read().map_err(|error| error.within(format_args!("cannot load '{}'", fname.display())))?))
}

/// The graph as JSON.
pub fn MXSymbolSaveToJSON(symbol: &Symbol, out_json: Out<Text>) -> Result {
    out_json.set(lend_text(&symbol.graph()?.to_json(Mode::current().numpy_shapes)?))
}

/// `MXSymbolSaveToJSON` into a file, which is replaced only once the new one is whole.
pub fn MXSymbolSaveToFile(symbol: &Symbol, fname: &Path) -> Result {
    let json = symbol.graph()?.to_json(Mode::current().numpy_shapes)?;
    remx::io::write_atomically(fname, |file| Ok(file.write_all(json.as_bytes())?))
}

/// A copy of the whole graph.
pub fn MXSymbolCopy(symbol: &Symbol, out: Out<Handle<Symbol>>) -> Result {
    let copy = match &*symbol.0.lock() {
        State::Graph(graph) => State::Graph(graph.substitute(None, |_| None)),
        atomic => atomic.clone(),
    };
    out.set(Handle::new(Symbol(Mutex::new(copy))))
}

/// A copy of the graph. What MXNet's back ends fused ahead, remx fuses whenever a graph is run.
pub fn MXGenBackendSubgraph(sym_handle: &Symbol, backend: &str, ret_sym_handle: Out<Handle<Symbol>>) -> Result {
    let is_known = ["default", "MKLDNN", "ONEDNN"].contains(&backend);
    ensure!(is_known, "backend is '{backend}', but needs to be 'default', 'MKLDNN' or 'ONEDNN'");
    MXSymbolCopy(sym_handle, ret_sym_handle)
}

/// Frees a handle. Its nodes go with the last symbol or executor that has them.
pub fn MXSymbolFree(symbol: Owned<Symbol>) -> Result {
    symbol.free()
}

/// The name of the node that gives the outputs. A group has none, and `*success` is then 0.
pub fn MXSymbolGetName(symbol: &Symbol, out: Out<Text>, success: Out<c_int>) -> Result {
    give_if_any(symbol.graph()?.node().map(|node| &*node.name), out, success)
}

/// An attribute of that node, if it has it.
pub fn MXSymbolGetAttr(symbol: &Symbol, key: &str, out: Out<Text>, success: Out<c_int>) -> Result {
    give_if_any(symbol.attrs()?.get(key).map(String::as_str), out, success)
}

/// Sets an attribute of that node, other than those of its operator.
pub fn MXSymbolSetAttr(symbol: &Symbol, key: &str, value: &str) -> Result {
    match &mut *symbol.0.lock() {
        State::Atomic(_, attrs) => attrs.set(&stored_name(key), value),
        State::Graph(graph) => {
            graph.node().ok_or_else(|| invalid!("a group has no attributes"))?.set_attr(&stored_name(key), value)?;
        }
    }
    Ok(())
}

/// The attributes of that node, as `*out_size` pairs of a name and a value.
pub fn MXSymbolListAttrShallow(symbol: &Symbol, out_size: Out<u32>, out: Out<*mut Text>) -> Result {
    let attrs = symbol.attrs()?;
    out_size.set(attrs.len() as u32)?;
    out.set(lend_texts(attrs.into_iter().flat_map(<[_; 2]>::from)))
}

/// The names of the variables that are not auxiliary states.
pub fn MXSymbolListArguments(symbol: &Symbol, out_size: Out<u32>, out_str_array: Out<*mut Text>) -> Result {
    give_texts(symbol.names(|aux| !aux)?, out_size, out_str_array)
}

/// The names of the variables that operators update, such as BatchNorm's statistics.
pub fn MXSymbolListAuxiliaryStates(symbol: &Symbol, out_size: Out<u32>, out_str_array: Out<*mut Text>) -> Result {
    give_texts(symbol.names(|aux| aux)?, out_size, out_str_array)
}

/// The names of the outputs.
pub fn MXSymbolListOutputs(symbol: &Symbol, out_size: Out<u32>, out_str_array: Out<*mut Text>) -> Result {
    give_texts(symbol.graph()?.outputs.iter().map(Entry::name).collect(), out_size, out_str_array)
}

/// The number of outputs.
pub fn MXSymbolGetNumOutputs(symbol: &Symbol, output_count: Out<u32>) -> Result {
    output_count.set(symbol.graph()?.outputs.len() as u32)
}

/// One output, as a symbol.
pub fn MXSymbolGetOutput(symbol: &Symbol, index: u32, out: Out<Handle<Symbol>>) -> Result {
    out.set(Symbol::handle(graph::Symbol { outputs: vec![item(&symbol.graph()?.outputs, index)?.clone()] }))
}

/// Every output of every node.
pub fn MXSymbolGetInternals(symbol: &Symbol, out: Out<Handle<Symbol>>) -> Result {
    out.set(Symbol::handle(symbol.graph()?.internals()))
}

/// The inputs of the nodes that give the outputs.
pub fn MXSymbolGetChildren(symbol: &Symbol, out: Out<Handle<Symbol>>) -> Result {
    out.set(Symbol::handle(symbol.graph()?.children()))
}

pub(crate) fn item<T>(items: &[T], index: u32) -> Result<&T> {
    items.get(index as usize).ok_or_else(|| invalid!("index is {index}, but needs to be below {}", items.len()))
}
