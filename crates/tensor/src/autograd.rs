//! Gradients of arrays: the backward pass through the recorded graph.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use remx_ir::{Result, Tuple, bail, ensure};
use remx_runtime::registry;
use rustc_hash::FxHashSet;

use crate::array::{Array, ArrayData, History};
pub use crate::array::{Call, GradReq, Origin, Origins, Variable};
pub use crate::delivery::{Target, Watcher, deliver, watch};
use crate::effect::Effect;
use crate::mode::Mode;
use crate::operator::{Definition, Op};
use crate::tape::{self, GradFn, Pass};
use crate::tensor::Tensor;

/// Runs `body` with recording on, in training mode.
pub fn record<R>(body: impl FnOnce() -> R) -> R {
    Mode { recording: true, training: true, ..Mode::current() }.scope(body)
}

/// A result to differentiate, and its own gradient, for which ones are the default.
pub type Head<'a> = (&'a Array, Option<&'a Array>);

/// Computes the gradients of all the variables that the heads depend on, and stores them as each has asked.
pub fn backward(heads: &[Head], retain: bool) -> Result {
    let ancestors = Ancestors::of(heads)?;
    let variables: Vec<_> = ancestors.variables.iter().filter(|variable| variable.wants_gradient()).collect();
    ensure!(!variables.is_empty(), "the result depends on no array that has a gradient. Call attach_grad on an input");
    let targets: Vec<_> =
        variables.iter().map(|variable| (variable.grad_fn.clone(), &variable.grad, variable.request)).collect();
    registry::batched(|| ancestors.differentiate(heads, retain, |seeds| deliver(seeds, &targets, retain)))?;
    for variable in variables {
        variable.is_fresh.store(true, Relaxed);
    }
    Ok(())
}

/// Stands in a history for the call that made a differentiable gradient. Its inputs are the heads of that call.
static GRADIENT: Definition = Definition::internal("autograd.grad");

/// The gradients of the heads with respect to some recorded arrays, as new arrays.
pub fn grad(heads: &[Head], of: &[&Array], pass: Pass) -> Result<Vec<Array>> {
    let ancestors = Ancestors::of(heads)?;
    let mut grad_fns = Vec::new();
    for (index, array) in of.iter().enumerate() {
        let Some(History { grad_fn, origin }) = array.history() else {
            bail!("variable {index} is not part of a recorded graph. Call attach_grad on it first");
        };
        let is_reachable = ancestors.seen.contains(&origin.id());
        ensure!(is_reachable, "variable {index} is unreachable: the result does not depend on it");
        grad_fns.push(grad_fn.unwrap_or_else(GradFn::leaf));
    }
    let origins = heads.iter().flat_map(|head| [Some(head.0), head.1]).flatten().map(Array::origin).collect();
    let call = pass.differentiable.then(|| Call::new(Op::marker(&GRADIENT), origins, Vec::new()));
    let grads = ancestors.differentiate(heads, pass.retain, |seeds| tape::gradients(seeds, &grad_fns, pass))?;

    let mut results = Vec::new();
    for (index, (array, grad)) in of.iter().zip(grads).enumerate() {
        let grad = grad.map_or_else(|| Tensor::zeros(array.dtype(), &array.shape()), Ok)?;
        let history = call.as_ref().map(|call| History::of_call(call, index, &grad));
        results.push(Array::new(grad, array.context())?.with_history(history));
    }
    Ok(results)
}

/// Everything in the recorded graph that some heads depend on.
#[derive(Default)]
struct Ancestors {
    seen: FxHashSet<usize>,
    variables: Vec<Arc<Variable>>,
    calls: Vec<Arc<Call>>,
    deferred: Vec<(ArrayData, Effect)>,
}

impl Ancestors {
    fn of(heads: &[Head]) -> Result<Self> {
        let Some(pending) = heads.iter().map(|head| head.0.origin()).collect::<Option<Vec<_>>>() else {
            bail!(
                "cannot differentiate an array that is not in a computational graph. Compute it inside \
                 autograd.record() from an array that has had attach_grad, and to go backward twice, \
                 give the first pass retain_graph=True"
            );
        };
        let mut ancestors = Self::default();
        let behind_gradients = ancestors.visit(pending, true);
        ancestors.visit(behind_gradients, false);
        Ok(ancestors)
    }

    /// Adds what some origins depend on. A gradient depends on the variables of the result that it was taken of, but a
    /// pass from it does not use that result up. So while calls are `owned`, this stops there and gives what is left.
    fn visit(&mut self, mut pending: Vec<Origin>, owned: bool) -> Vec<Origin> {
        let mut left = Vec::new();
        while let Some(origin) = pending.pop() {
            if !self.seen.insert(origin.id()) {
                continue;
            }
            let call = match origin {
                Origin::Variable(variable) => {
                    self.variables.push(variable);
                    continue;
                }
                Origin::Call(call, _) => call,
            };
            if let Some(record) = &*call.record.lock() {
                let stops = owned && std::ptr::eq(call.op().definition(), &raw const GRADIENT);
                let next = if stops { &mut left } else { &mut pending };
                next.extend(record.inputs.iter().flatten().cloned());
                if owned {
                    self.deferred.extend_from_slice(&record.deferred);
                }
            }
            if owned {
                self.variables.extend(call.retained.lock().iter().map(|(_, variable)| variable.clone()));
                self.calls.push(call);
            }
        }
        left
    }

    /// Runs a reverse pass from the heads, and then makes the updates that waited for it.
    fn differentiate<R>(
        &self,
        heads: &[Head],
        retain: bool,
        pass: impl FnOnce(Vec<(GradFn, Tensor)>) -> Result<R>,
    ) -> Result<R> {
        let grad_fn_of = |array: &Array| array.history().and_then(|history| history.grad_fn);
        let mut seeds = Vec::new();
        for &(head, grad) in heads {
            let ones = Tensor::full(head.dtype(), &head.shape(), 1_i64)?;
            let seed = match grad {
                Some(grad) => head_gradient(&ones, grad.read()?.with_grad_fn(grad_fn_of(grad)))?,
                None => ones.to_device(head.context().device_id())?,
            };
            seeds.extend(grad_fn_of(head).map(|grad_fn| (grad_fn, seed)));
        }
        let grads = Mode { recording: false, ..Mode::current() }.scope(|| pass(seeds))?;
        for (array, effect) in &self.deferred {
            array.apply(effect)?;
        }
        if !retain {
            for call in &self.calls {
                let record = call.record.lock().take();
                drop(record);
            }
            for variable in &self.variables {
                variable.is_freed.store(variable.request == GradReq::Null, Relaxed);
            }
        }
        Ok(grads)
    }
}

/// Checks the gradient that a user gives for a result.
pub fn head_gradient(result: &Tensor, grad: Tensor) -> Result<Tensor> {
    let [given, needed] = [grad.shape(), result.shape()].map(Tuple);
    ensure!(grad.size() == result.size(), "a head gradient has shape {given}, but its output has {needed}");
    grad.reshape(result.shape())?.cast(result.dtype())
}
