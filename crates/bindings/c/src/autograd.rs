//! Automatic differentiation. Each thread has its own switches for recording and for training.
//!
//! A handle carries its array's place in the recorded graph, so pass the very handle that was marked or returned.

use remx::autograd::{self, Head};
use remx::graph;
use remx::tape::Pass;

use crate::arrays::{NDArray, arrays_of};
use crate::executors::grad_req;
use crate::prelude::*;
use crate::process::{IS_RECORDING, IS_TRAINING};
use crate::symbols::Symbol;

/// Sets whether this thread's calls of operators are recorded, and gives what held before.
pub fn MXAutogradSetIsRecording(is_recording: c_int, prev: Out<c_int>) -> Result {
    prev.set(IS_RECORDING.replace(is_recording != 0).into())
}

/// Sets whether operators such as Dropout behave as in training on this thread, and gives what held before.
pub fn MXAutogradSetIsTraining(is_training: c_int, prev: Out<c_int>) -> Result {
    prev.set(IS_TRAINING.replace(is_training != 0).into())
}

/// Whether this thread's calls are recorded.
pub fn MXAutogradIsRecording(curr: Out<bool>) -> Result {
    curr.set(IS_RECORDING.get())
}

/// Whether this thread's operators behave as in training.
pub fn MXAutogradIsTraining(curr: Out<bool>) -> Result {
    curr.set(IS_TRAINING.get())
}

/// Makes arrays variables. The gradient of each is not computed (`reqs_array` 0), written (1 or 2) or added (3) to its
/// array in `grad_handles`.
pub fn MXAutogradMarkVariables(
    _num_var: u32,
    var_handles: list![&NDArray; num_var],
    reqs_array: list![u32; num_var],
    grad_handles: list![&NDArray; num_var],
) -> Result {
    for ((variable, grad), &code) in var_handles.iter().zip(grad_handles).zip(reqs_array) {
        variable.array()?.mark_variable(grad.array()?, grad_req(code)?)?;
    }
    Ok(())
}

/// `MXAutogradBackward` from gradients of ones, which frees the recorded graph.
pub fn MXAutogradComputeGradient(num_output: u32, output_handles: list![&NDArray; num_output]) -> Result {
    MXAutogradBackward(num_output, output_handles, None, 0)
}

/// Stores the gradient of each variable that the outputs depend on. `ograd_handles`, or any handle in it, may be null
/// for ones. The recorded graph is freed unless `retain_graph`.
pub fn MXAutogradBackward(
    num_output: u32,
    output_handles: list![&NDArray; num_output],
    ograd_handles: Option<list![Option<&NDArray>; num_output]>,
    retain_graph: c_int,
) -> Result {
    MXAutogradBackwardEx(num_output, output_handles, ograd_handles, 0, &[], retain_graph, 0, 1, None, None)
}

/// `MXAutogradBackward` if there are no `var_handles`. Otherwise their gradients are new arrays, which with
/// `create_graph` can be differentiated in turn, and no variable's own gradient array changes.
///
/// The gradients are those of what was recorded, whatever `is_train` says.
pub fn MXAutogradBackwardEx(
    _num_output: u32,
    output_handles: list![&NDArray; num_output],
    ograd_handles: Option<list![Option<&NDArray>; num_output]>,
    _num_variables: u32,
    var_handles: list![&NDArray; num_variables],
    retain_graph: c_int,
    create_graph: c_int,
    is_train: c_int,
    grad_handles: Option<Out<*mut Handle<NDArray>>>,
    grad_stypes: Option<Out<*mut c_int>>,
) -> Result {
    ensure!(!output_handles.is_empty(), "num_output is 0, so there is nothing to differentiate");
    let mut heads: Vec<Head> = Vec::new();
    for (at, output) in output_handles.iter().enumerate() {
        let grad = ograd_handles.and_then(|grads| grads[at]).map(NDArray::array).transpose()?;
        heads.push((output.array()?, grad));
    }
    let mode = Mode { training: is_train != 0, ..Mode::current() };
    let pass = Pass { retain: retain_graph != 0, differentiable: create_graph != 0 };
    if var_handles.is_empty() {
        ensure!(!pass.differentiable, "create_graph needs var_handles, whose gradients it records");
        return mode.scope(|| autograd::backward(&heads, pass.retain));
    }
    let Some(grad_handles) = grad_handles else { bail!("grad_handles is a null pointer") };
    let grads = mode.scope(|| autograd::grad(&heads, &arrays_of(var_handles)?, pass))?;
    if let Some(grad_stypes) = grad_stypes {
        grad_stypes.set(lend(grads.iter().map(|grad| grad.storage() as c_int)))?;
    }
    grad_handles.set(lend(grads.into_iter().map(NDArray::handle)))
}

/// The recorded calls that made an array, as a graph.
pub fn MXAutogradGetSymbol(handle: &NDArray, out: Out<Handle<Symbol>>) -> Result {
    out.set(Symbol::handle(graph::Symbol::recorded(handle.array()?)?))
}

/// A new handle to the gradient array of a variable, or null for any other array.
pub fn MXNDArrayGetGrad(handle: &NDArray, out: Out<Handle<NDArray>>) -> Result {
    out.set(handle.held().and_then(Array::grad).map_or(Handle::NULL, NDArray::handle))
}

/// A view of all the elements, through which no gradient flows.
pub fn MXNDArrayDetach(handle: &NDArray, out: Out<Handle<NDArray>>) -> Result {
    out.set(NDArray::handle(handle.held().map(Array::detach)))
}

/// Whether a backward pass has written a variable's gradient since this mark was last cleared.
pub fn MXNDArrayGetGradState(handle: &NDArray, out: Out<c_int>) -> Result {
    out.set(handle.array()?.has_fresh_grad().into())
}

/// Sets or clears that mark.
pub fn MXNDArraySetGradState(handle: &NDArray, state: c_int) -> Result {
    handle.array()?.set_fresh_grad(state != 0);
    Ok(())
}
