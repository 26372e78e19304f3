//! Executors: graphs that are bound to arrays. Each run reads what those arrays hold then.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use remx::autograd::GradReq;
use remx::graph::{self, Binding, Entry, Monitor};

use crate::arrays::{NDArray, arrays_of, context};
use crate::calls::c_string;
use crate::prelude::*;
use crate::symbols::Symbol;

pub struct Executor {
    graph: graph::Symbol,
    executor: Mutex<graph::Executor>,
    /// The value and any gradient of each variable, for the executors that share them.
    pub arrays: BTreeMap<String, (Array, Option<Array>)>,
}

impl Object for Executor {}

impl Executor {
    pub fn new(
        graph: graph::Symbol,
        bindings: Vec<Binding>,
        context: Context,
        groups: &BTreeMap<String, Context>,
    ) -> Result<Self> {
        let mut arrays = BTreeMap::new();
        for ((variable, _), Binding { value, grad }) in graph.variables().iter().zip(&bindings) {
            arrays.insert(variable.name.clone(), (value.detach(), grad.as_ref().map(|(grad, _)| grad.detach())));
        }
        let mut executor = graph::Executor::new(&graph, bindings, context)?;
        executor.place_outputs(groups)?;
        Ok(Self { graph, executor: Mutex::new(executor), arrays })
    }
}

/// The device of each `ctx_group`.
pub(crate) fn groups(names: &[&str], dev_types: &[c_int], dev_ids: &[c_int]) -> Result<BTreeMap<String, Context>> {
    let devices = dev_types.iter().zip(dev_ids);
    names.iter().zip(devices).map(|(&name, (&kind, &id))| Ok((name.to_owned(), context(kind, id)?))).collect()
}

/// Is shown a value of a graph, and has to free it.
pub type ExecutorMonitorCallback = extern "C" fn(name: Text, value: Handle<NDArray>, callback_handle: Opaque);

pub(crate) fn monitor(callback: ExecutorMonitorCallback, handle: Opaque, inputs: bool) -> Monitor {
    let show = move |name: &str, _: &str, value| {
        let name = c_string(name);
        callback(Text(name.as_ptr()), NDArray::handle(Array::here(value)?), handle);
        Ok(())
    };
    Monitor { show: Arc::new(show), inputs, variables: true, gradients: true }
}

pub(crate) fn grad_req(code: u32) -> Result<GradReq> {
    match code {
        0 => Ok(GradReq::Null),
        1 | 2 => Ok(GradReq::Write),
        3 => Ok(GradReq::Add),
        _ => bail!("a request for a gradient is {code}, but needs to be from 0 to 3"),
    }
}

fn bindings(
    graph: &graph::Symbol,
    in_args: &[&NDArray],
    arg_grad_store: &[Option<&NDArray>],
    grad_req_type: &[u32],
    aux_states: &[&NDArray],
) -> Result<Vec<Binding>> {
    let variables = graph.variables();
    let aux_count = variables.iter().filter(|(_, is_aux)| *is_aux).count();
    let given = [in_args.len(), aux_states.len()];
    let needed = [variables.len() - aux_count, aux_count];
    ensure!(given == needed, "the numbers of arguments and auxiliary states are {given:?}, but need to be {needed:?}");

    let mut bindings = Vec::new();
    let mut next_arg = 0;
    let mut next_aux = 0;
    for (_, is_aux) in variables {
        if is_aux {
            bindings.push(Binding { value: aux_states[next_aux].array()?.detach(), grad: None });
            next_aux += 1;
        } else {
            let request = grad_req(grad_req_type[next_arg])?;
            let grad = arg_grad_store[next_arg].and_then(NDArray::held).map(|grad| (grad.detach(), request));
            bindings.push(Binding { value: in_args[next_arg].array()?.detach(), grad });
            next_arg += 1;
        }
    }
    Ok(bindings)
}

/// Binds an array to each argument and auxiliary state. An argument's gradient is not computed (`grad_req_type` 0),
/// written (1 or 2) or added (3) to its array in `arg_grad_store`, which for 0 may be null.
pub fn MXExecutorBind(
    symbol_handle: &Symbol,
    dev_type: c_int,
    dev_id: c_int,
    _len: u32,
    in_args: list![&NDArray; len],
    arg_grad_store: list![Option<&NDArray>; len],
    grad_req_type: list![u32; len],
    _aux_states_len: u32,
    aux_states: list![&NDArray; aux_states_len],
    out: Out<Handle<Executor>>,
) -> Result {
    let graph = symbol_handle.graph()?;
    let bindings = bindings(&graph, in_args, arg_grad_store, grad_req_type, aux_states)?;
    out.set(Handle::new(Executor::new(graph, bindings, context(dev_type, dev_id)?, &BTreeMap::new())?))
}

/// `MXExecutorBind`, with a device for each group of nodes, on which that group's outputs lie. Executors own no
/// memory between runs, so `shared_exec`, which may be null, has none to share.
pub fn MXExecutorBindEX(
    symbol_handle: &Symbol,
    dev_type: c_int,
    dev_id: c_int,
    _num_map_keys: u32,
    map_keys: list![&str; num_map_keys],
    map_dev_types: list![c_int; num_map_keys],
    map_dev_ids: list![c_int; num_map_keys],
    _len: u32,
    in_args: list![&NDArray; len],
    arg_grad_store: list![Option<&NDArray>; len],
    grad_req_type: list![u32; len],
    _aux_states_len: u32,
    aux_states: list![&NDArray; aux_states_len],
    _shared_exec: Option<&Executor>,
    out: Out<Handle<Executor>>,
) -> Result {
    let groups = groups(map_keys, map_dev_types, map_dev_ids)?;
    let graph = symbol_handle.graph()?;
    let bindings = bindings(&graph, in_args, arg_grad_store, grad_req_type, aux_states)?;
    out.set(Handle::new(Executor::new(graph, bindings, context(dev_type, dev_id)?, &groups)?))
}

/// Computes the outputs.
pub fn MXExecutorForward(handle: &Executor, is_train: c_int) -> Result {
    exclusive(&handle.executor)?.forward(is_train != 0)
}

/// Computes the gradients from those of the outputs, which are ones where none are given.
pub fn MXExecutorBackward(handle: &Executor, _len: u32, head_grads: list![&NDArray; len]) -> Result {
    exclusive(&handle.executor)?.backward(&arrays_of(head_grads)?)
}

/// New handles to the arrays that each forward pass writes.
pub fn MXExecutorOutputs(handle: &Executor, out_size: Out<u32>, out: Out<*mut Handle<NDArray>>) -> Result {
    let outputs = exclusive(&handle.executor)?.outputs().to_vec();
    out_size.set(outputs.len() as u32)?;
    out.set(lend(outputs.into_iter().map(NDArray::handle)))
}

/// The graph as text, with a line for each call.
pub fn MXExecutorPrint(handle: &Executor, out_str: Out<Text>) -> Result {
    let list = |entries: &[Entry]| entries.iter().map(Entry::name).collect::<Vec<_>>().join(", ");
    let mut text = String::new();
    for node in handle.graph.nodes() {
        if let Some(op) = &node.op {
            text += &format!("{} = {op:?} of {}\n", node.name, list(&node.inputs));
        }
    }
    out_str.set(lend_text(&format!("{text}outputs: {}\n", list(&handle.graph.outputs))))
}

/// From now on, runs the graph operator by operator and shows each output to a callback.
pub fn MXExecutorSetMonitorCallback(
    handle: &Executor,
    callback: Callback<ExecutorMonitorCallback>,
    callback_handle: Opaque,
) -> Result {
    MXExecutorSetMonitorCallbackEX(handle, callback, callback_handle, false)
}

/// `MXExecutorSetMonitorCallback`, which shows the inputs too if `monitor_all`.
pub fn MXExecutorSetMonitorCallbackEX(
    handle: &Executor,
    callback: Callback<ExecutorMonitorCallback>,
    callback_handle: Opaque,
    monitor_all: bool,
) -> Result {
    exclusive(&handle.executor)?.set_monitor(monitor(callback.0, callback_handle, monitor_all));
    Ok(())
}

/// Frees an executor.
pub fn MXExecutorFree(handle: Owned<Executor>) -> Result {
    handle.free()
}
