//! Executors over new arrays of zeros, from the shapes of some arguments.

use std::collections::BTreeMap;
use std::ffi::c_char;

use remx::autograd::GradReq;
use remx::graph::{Binding, Graph};
use remx::{Partial, Storage, Tuple};

use crate::arrays::{NDArray, context};
use crate::executors::{Executor, groups};
use crate::prelude::*;
use crate::symbols::{Symbol, places};

/// An array that a variable needs, for its value or its gradient.
#[derive(Clone, Copy)]
struct Need<'a> {
    shape: &'a [usize],
    dtype: DType,
    storage: Storage,
    context: Context,
}

impl Need<'_> {
    fn zeros(self) -> Result<Array> {
        Array::new(Tensor::zeros_stored(self.storage, self.dtype, self.shape)?, self.context)
    }

    /// A weight's array: that of the shared executor, if it has one.
    fn shared(self, name: &str, lent: Option<&Array>) -> Result<Array> {
        let Some(lent) = lent else { return self.zeros() };
        let fits = (&lent.shape()[..], lent.dtype()) == (self.shape, self.dtype);
        ensure!(
            fits,
            "'{name}' needs {} of shape {}, but the shared executor has {lent:?}",
            self.dtype,
            Tuple(self.shape)
        );
        Ok(lent.detach())
    }

    /// Any other array: a view of the buffer's if that has room, or else a new one that takes its place there.
    fn buffered(self, key: String, buffer: &mut BTreeMap<String, Array>) -> Result<Array> {
        let kind = (self.dtype, self.storage, self.context);
        if let Some(old) = buffer.get(&key).filter(|old| (old.dtype(), old.storage(), old.context()) == kind) {
            if old.shape()[..] == *self.shape {
                return Ok(old.detach());
            }
            if self.storage == Storage::Dense && old.size() >= remx::Layout::row_major(self.shape)?.size() {
                return old.view(0, self.shape);
            }
        }
        let array = self.zeros()?;
        buffer.insert(key, array.detach());
        Ok(array)
    }
}

/// A value for each variable, from those that are given by name. As in MXNet, other names are passed over, so that one
/// list serves several graphs.
fn by_name<V, T>(
    names: &[String],
    keys: &[&str],
    values: &[V],
    read: impl Fn(&V) -> Result<T>,
) -> Result<Vec<Option<T>>> {
    let value = |name: &String| keys.iter().position(|key| key == name).map(|at| read(&values[at])).transpose();
    names.iter().map(value).collect()
}

/// The request for each argument: from one text for all, a text for each, or texts by name.
fn requests(arguments: &[String], count: u32, names: Option<&[&str]>, texts: Option<&[&str]>) -> Result<Vec<GradReq>> {
    let Some(texts) = texts else { return Ok(vec![GradReq::Null; arguments.len()]) };
    if let Some(names) = names {
        let named = by_name(arguments, names, texts, |text| GradReq::named(text))?;
        return Ok(named.into_iter().map(|request| request.unwrap_or(GradReq::Null)).collect());
    }
    if count == 0 {
        return Ok(vec![GradReq::named(texts[0])?; arguments.len()]);
    }
    ensure!(texts.len() == arguments.len(), "there are {count} requests for {} arguments", arguments.len());
    texts.iter().map(|text| GradReq::named(text)).collect()
}

fn storage(code: c_int) -> Result<Storage> {
    Storage::ALL.get(code.max(0) as usize).copied().ok_or_else(|| invalid!("{code} is not the code of a storage type"))
}

/// Infers the shapes that are not given, makes the arrays and binds them.
///
/// Shape `i` is the items of `provided_arg_shape_data` from `provided_arg_shape_idx[i]` up to the next. The requests
/// for gradients are `null`, `write` or `add`: one for all arguments if their count is 0, one for each if they have no
/// names, and none if they are a null pointer. `arg_grads` has null for an argument without a gradient. An array lies
/// on the device of its `ctx_group`, if that is among `g2c_keys`.
///
/// The arguments in `shared_arg_name_list`, their gradients and all auxiliary states are those of `shared_exec_handle`,
/// unless that is null. If `*shared_buffer_len` is not negative, it counts the named arrays of a buffer, from which the
/// other arrays are taken where they fit. The updated lists then have new handles to those and to the arrays that were
/// made, and `*shared_buffer_len` their number.
pub unsafe fn MXExecutorSimpleBindEx64(
    symbol_handle: &Symbol,
    dev_type: c_int,
    dev_id: c_int,
    _num_g2c_keys: u32,
    g2c_keys: list![&str; num_g2c_keys],
    g2c_dev_types: list![c_int; num_g2c_keys],
    g2c_dev_ids: list![c_int; num_g2c_keys],
    provided_grad_req_list_len: u32,
    provided_grad_req_names: Option<list![&str; provided_grad_req_list_len]>,
    provided_grad_req_types: Option<list![&str; provided_grad_req_list_len.max(1)]>,
    _num_provided_arg_shapes: u32,
    provided_arg_shape_names: list![&str; num_provided_arg_shapes],
    provided_arg_shape_data: list![i64; items_len(provided_arg_shape_idx)],
    provided_arg_shape_idx: list![u32; indptr_len(num_provided_arg_shapes)],
    _num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: list![&str; num_provided_arg_dtypes],
    provided_arg_dtypes: list![c_int; num_provided_arg_dtypes],
    _num_provided_arg_stypes: u32,
    provided_arg_stype_names: list![&str; num_provided_arg_stypes],
    provided_arg_stypes: list![c_int; num_provided_arg_stypes],
    _num_shared_arg_names: u32,
    shared_arg_name_list: list![&str; num_shared_arg_names],
    shared_buffer_len: Out<c_int>,
    shared_buffer_name_list: *const *const c_char,
    shared_buffer_handle_list: *const *mut c_void,
    updated_shared_buffer_name_list: Option<Out<*mut Text>>,
    updated_shared_buffer_handle_list: Option<Out<*mut Handle<NDArray>>>,
    num_in_args: Out<u32>,
    in_args: Out<*mut Handle<NDArray>>,
    arg_grads: Out<*mut Handle<NDArray>>,
    num_aux_states: Out<u32>,
    aux_states: Out<*mut Handle<NDArray>>,
    shared_exec_handle: Option<&Executor>,
    out: Out<Handle<Executor>>,
) -> Result {
    let symbol = symbol_handle.graph()?;
    let graph = Graph::new(&symbol);
    let names = symbol_handle.names(|_| true)?;
    let context = context(dev_type, dev_id)?;
    let groups = groups(g2c_keys, g2c_dev_types, g2c_dev_ids)?;
    let arguments = symbol_handle.names(|is_aux| !is_aux)?;
    let requests = requests(&arguments, provided_grad_req_list_len, provided_grad_req_names, provided_grad_req_types)?;

    let mode = Mode { numpy_shapes: Mode::current().numpy_shapes, ..Mode::default() };
    let lens = rows(provided_arg_shape_data, provided_arg_shape_idx, "provided_arg_shape_idx")?;
    let shapes =
        by_name(&names, provided_arg_shape_names, &lens, |lens| Ok(Partial::from_mxnet(lens, mode.numpy_shapes)))?;
    let shapes = Vec::from_iter(shapes.into_iter().map(Option::unwrap_or_default));
    let types = by_name(&names, provided_arg_dtype_names, provided_arg_dtypes, |&code| DType::from_code(code.into()))?;
    let storages = by_name(&names, provided_arg_stype_names, provided_arg_stypes, |&code| storage(code))?;
    let inferred = graph.infer(&shapes, &types, mode)?.variables;
    let sparse_grads = graph.row_sparse_gradients(&storages);

    // SAFETY: the caller has put the count there.
    let buffer_len = unsafe { shared_buffer_len.get() };
    let [keys, handles] = [shared_buffer_name_list as *mut c_void, shared_buffer_handle_list as *mut c_void];
    // SAFETY: the caller's two lists are as long as that count says.
    let keys: Vec<&str> = unsafe { pointers(&keys, buffer_len.max(0), "shared_buffer_name_list") }?;
    // SAFETY: as for the names.
    let handles: Vec<&NDArray> = unsafe { pointers(&handles, buffer_len.max(0), "shared_buffer_handle_list") }?;
    let mut buffer = BTreeMap::new();
    for (key, handle) in keys.into_iter().zip(handles) {
        buffer.insert(key.to_owned(), handle.array()?.detach());
    }

    let mut requests = requests.into_iter();
    let mut bindings = Vec::new();
    let [mut args, mut grads, mut states] = [const { Vec::new() }; 3];
    for (at, (variable, is_aux)) in symbol.variables().into_iter().enumerate() {
        let name = &variable.name;
        let Some(shape) = inferred[at].0.known() else {
            // A misspelt name is the likeliest cause.
            places(&names, Some(provided_arg_shape_names), 0)?;
            bail!("the shape of '{name}' cannot be inferred from those of [{}]", provided_arg_shape_names.join(", "));
        };
        let declared = variable.attr("__storage_type__").and_then(|code| code.parse().ok()).unwrap_or(0);
        let group = variable.attr("__ctx_group__").or_else(|| variable.attr("ctx_group"));
        let need = Need {
            shape: &shape,
            dtype: inferred[at].1,
            storage: storages[at].map_or_else(|| storage(declared), Ok)?,
            context: group.and_then(|group| groups.get(&group).copied()).unwrap_or(context),
        };
        let is_weight = is_aux || shared_arg_name_list.contains(&name.as_str());
        let lent = shared_exec_handle.and_then(|shared| shared.arrays.get(name));
        let mut make = |need: Need, key: String, lent: Option<&Array>| {
            if is_weight { need.shared(&key, lent) } else { need.buffered(key, &mut buffer) }
        };
        let value = make(need, name.clone(), lent.map(|(value, _)| value))?;
        let request = if is_aux { None } else { requests.next().filter(|&request| request != GradReq::Null) };
        let mut grad = None;
        if request.is_some() {
            let storage = if sparse_grads[at] { Storage::RowSparse } else { Storage::Dense };
            let lent = lent.and_then(|(_, grad)| grad.as_ref());
            grad = Some(make(Need { storage, ..need }, format!("grad of {name}"), lent)?);
        }
        if is_aux {
            states.push(Some(value.detach()));
        } else {
            args.push(Some(value.detach()));
            grads.push(grad.as_ref().map(Array::detach));
        }
        bindings.push(Binding { value, grad: grad.zip(request) });
    }
    let executor = Executor::new(symbol, bindings, context, &groups)?;

    if buffer_len >= 0 {
        let Some((keys, handles)) = updated_shared_buffer_name_list.zip(updated_shared_buffer_handle_list) else {
            bail!("an updated list of the shared buffer is a null pointer");
        };
        shared_buffer_len.set(buffer.len() as c_int)?;
        keys.set(lend_texts(buffer.keys()))?;
        handles.set(lend(buffer.into_values().map(NDArray::handle)))?;
    }
    num_in_args.set(args.len() as u32)?;
    num_aux_states.set(states.len() as u32)?;
    for (list, arrays) in [(in_args, args), (arg_grads, grads), (aux_states, states)] {
        list.set(lend(arrays.into_iter().map(|array| array.map_or(Handle::NULL, NDArray::handle))))?;
    }
    out.set(Handle::new(executor))
}

/// `MXExecutorSimpleBindEx64` with 32-bit lengths.
pub unsafe fn MXExecutorSimpleBindEx(
    symbol_handle: &Symbol,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: list![&str; num_g2c_keys],
    g2c_dev_types: list![c_int; num_g2c_keys],
    g2c_dev_ids: list![c_int; num_g2c_keys],
    provided_grad_req_list_len: u32,
    provided_grad_req_names: Option<list![&str; provided_grad_req_list_len]>,
    provided_grad_req_types: Option<list![&str; provided_grad_req_list_len.max(1)]>,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: list![&str; num_provided_arg_shapes],
    provided_arg_shape_data: list![c_int; items_len(provided_arg_shape_idx)],
    provided_arg_shape_idx: list![u32; indptr_len(num_provided_arg_shapes)],
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: list![&str; num_provided_arg_dtypes],
    provided_arg_dtypes: list![c_int; num_provided_arg_dtypes],
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: list![&str; num_provided_arg_stypes],
    provided_arg_stypes: list![c_int; num_provided_arg_stypes],
    num_shared_arg_names: u32,
    shared_arg_name_list: list![&str; num_shared_arg_names],
    shared_buffer_len: Out<c_int>,
    shared_buffer_name_list: *const *const c_char,
    shared_buffer_handle_list: *const *mut c_void,
    updated_shared_buffer_name_list: Option<Out<*mut Text>>,
    updated_shared_buffer_handle_list: Option<Out<*mut Handle<NDArray>>>,
    num_in_args: Out<u32>,
    in_args: Out<*mut Handle<NDArray>>,
    arg_grads: Out<*mut Handle<NDArray>>,
    num_aux_states: Out<u32>,
    aux_states: Out<*mut Handle<NDArray>>,
    shared_exec_handle: Option<&Executor>,
    out: Out<Handle<Executor>>,
) -> Result {
    let lens = numbers(provided_arg_shape_data, "a length")?;
    // SAFETY: the caller's promise about the shared buffer is passed on.
    unsafe {
        MXExecutorSimpleBindEx64(
            symbol_handle,
            dev_type,
            dev_id,
            num_g2c_keys,
            g2c_keys,
            g2c_dev_types,
            g2c_dev_ids,
            provided_grad_req_list_len,
            provided_grad_req_names,
            provided_grad_req_types,
            num_provided_arg_shapes,
            provided_arg_shape_names,
            &lens,
            provided_arg_shape_idx,
            num_provided_arg_dtypes,
            provided_arg_dtype_names,
            provided_arg_dtypes,
            num_provided_arg_stypes,
            provided_arg_stype_names,
            provided_arg_stypes,
            num_shared_arg_names,
            shared_arg_name_list,
            shared_buffer_len,
            shared_buffer_name_list,
            shared_buffer_handle_list,
            updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list,
            num_in_args,
            in_args,
            arg_grads,
            num_aux_states,
            aux_states,
            shared_exec_handle,
            out,
        )
    }
}

/// `MXExecutorSimpleBindEx64` with unsigned lengths.
pub unsafe fn MXExecutorSimpleBind(
    symbol_handle: &Symbol,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: list![&str; num_g2c_keys],
    g2c_dev_types: list![c_int; num_g2c_keys],
    g2c_dev_ids: list![c_int; num_g2c_keys],
    provided_grad_req_list_len: u32,
    provided_grad_req_names: Option<list![&str; provided_grad_req_list_len]>,
    provided_grad_req_types: Option<list![&str; provided_grad_req_list_len.max(1)]>,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: list![&str; num_provided_arg_shapes],
    provided_arg_shape_data: list![u32; items_len(provided_arg_shape_idx)],
    provided_arg_shape_idx: list![u32; indptr_len(num_provided_arg_shapes)],
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: list![&str; num_provided_arg_dtypes],
    provided_arg_dtypes: list![c_int; num_provided_arg_dtypes],
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: list![&str; num_provided_arg_stypes],
    provided_arg_stypes: list![c_int; num_provided_arg_stypes],
    num_shared_arg_names: u32,
    shared_arg_name_list: list![&str; num_shared_arg_names],
    shared_buffer_len: Out<c_int>,
    shared_buffer_name_list: *const *const c_char,
    shared_buffer_handle_list: *const *mut c_void,
    updated_shared_buffer_name_list: Option<Out<*mut Text>>,
    updated_shared_buffer_handle_list: Option<Out<*mut Handle<NDArray>>>,
    num_in_args: Out<u32>,
    in_args: Out<*mut Handle<NDArray>>,
    arg_grads: Out<*mut Handle<NDArray>>,
    num_aux_states: Out<u32>,
    aux_states: Out<*mut Handle<NDArray>>,
    shared_exec_handle: Option<&Executor>,
    out: Out<Handle<Executor>>,
) -> Result {
    let lens = numbers(provided_arg_shape_data, "a length")?;
    // SAFETY: the caller's promise about the shared buffer is passed on.
    unsafe {
        MXExecutorSimpleBindEx64(
            symbol_handle,
            dev_type,
            dev_id,
            num_g2c_keys,
            g2c_keys,
            g2c_dev_types,
            g2c_dev_ids,
            provided_grad_req_list_len,
            provided_grad_req_names,
            provided_grad_req_types,
            num_provided_arg_shapes,
            provided_arg_shape_names,
            &lens,
            provided_arg_shape_idx,
            num_provided_arg_dtypes,
            provided_arg_dtype_names,
            provided_arg_dtypes,
            num_provided_arg_stypes,
            provided_arg_stype_names,
            provided_arg_stypes,
            num_shared_arg_names,
            shared_arg_name_list,
            shared_buffer_len,
            shared_buffer_name_list,
            shared_buffer_handle_list,
            updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list,
            num_in_args,
            in_args,
            arg_grads,
            num_aux_states,
            aux_states,
            shared_exec_handle,
            out,
        )
    }
}
